"""One budget for the workloads of a model. Each slice of trials goes where it should save most."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from autotune.compiler.errors import Error
from autotune.compiler.workloads.workload import Workload
from autotune.db.records import Trial
from autotune.db.store import Store
from autotune.measure.checker.memory import check_fits
from autotune.measure.errors import FarmError, MeasureError, NoDeviceError
from autotune.measure.measurer import MeasureBackend
from autotune.measure.workers.jobs import Task, cache_state
from autotune.models.network import Network
from autotune.records import DatabaseError
from autotune.tuner.allocation import SLICE, GainEstimate, guessed_seconds, saving_rate
from autotune.tuner.budget import PATIENCE, Budget
from autotune.tuner.loop import Result, Tuner


@dataclass(eq=False)
class ScheduledTask:
    workload: Workload
    tuner: Tuner
    estimate: GainEstimate
    result: Result | None = None  # with every new trial
    failure: str | None = None
    exhausted: bool = False


@dataclass
class TaskScheduler:
    tasks: list[ScheduledTask] = field(default_factory=list)

    @staticmethod
    def of(
        backend: MeasureBackend,
        task: Task,
        network: Network,
        store: Store,
        strategy: str,
        seed: int,
        cache: str | None = None,
    ) -> TaskScheduler:
        """With no `cache`, each layer is timed in the state in which the model finds it."""
        calls, size = network.calls, network.weight_bytes
        tasks = [
            Task(own, task.target, cache or cache_state(own, task.target, size)) for own in calls
        ]
        tuners = [Tuner(store, backend.measurer(own), strategy, int(seed)) for own in tasks]
        estimates = (GainEstimate(count, guessed_seconds(own)) for own, count in calls.items())
        return TaskScheduler([*map(ScheduledTask, calls, tuners, estimates)])

    @property
    def done(self) -> int:
        return sum(each.tuner.done for each in self.tasks)

    def run(
        self, budget: Budget, on_slice: Callable[[ScheduledTask], None] = lambda _: None
    ) -> Result:
        """Time the defaults first, as time allows, to learn the loads. Then tune in slices."""
        for scheduled in sorted(self.tasks, key=lambda each: -each.estimate.load):
            scheduled.tuner.history.refresh()
            if scheduled.tuner.done or budget.seconds_left > 0 or not self.done:
                _advance(scheduled, 0 if scheduled.tuner.done else 1, budget)
        while not (stopped := budget.spent(self.done)):
            candidates = [
                each
                for each in self.tasks
                if not each.exhausted and (budget.trials or each.estimate.since_best < PATIENCE)
            ]
            if not candidates:
                break
            scheduled = max(candidates, key=lambda each: saving_rate(each.estimate))
            most = SLICE * scheduled.tuner.measurer.width
            if scheduled.tuner.done > SLICE:
                most *= 2
            _advance(scheduled, budget.trials_left(self.done, most), budget)
            on_slice(scheduled)
        self.tasks.sort(key=lambda each: -each.estimate.load)
        return self._result(stopped or "no workload has more to gain")

    def _result(self, stopped: str) -> Result:
        results = {each.workload.key: each.result for each in self.tasks if each.result}
        if not results:
            raise MeasureError(f"no workload could be tuned. The first: {self.tasks[0].failure}")
        every: list[Trial] = [trial for each in self.tasks for trial in each.tuner.new]
        return replace(next(iter(results.values())), trials=every, stopped=stopped, buckets=results)


def _advance(scheduled: ScheduledTask, trials: int, whole: Budget) -> None:
    """Give a task up to `trials` more trials. Its failure does not stop the other tasks."""
    tuner, start = scheduled.tuner, time.monotonic()
    before, budget = tuner.done, Budget(tuner.done + trials, None)
    budget.seconds = max(whole.seconds_left, 1e-9)
    try:
        check_fits(scheduled.workload)
        scheduled.result = tuner.run(budget)
    except (FarmError, NoDeviceError, DatabaseError):
        raise
    except Error as error:
        scheduled.failure, scheduled.exhausted = str(error), True
        return
    made, seconds, old = tuner.done - before, scheduled.result.best.seconds or 0, scheduled.estimate
    scheduled.exhausted = made < trials
    scheduled.estimate = replace(
        old,
        seconds=seconds,
        since_best=tuner.store.trials_after_best(tuner.history.key),
        last_gain=1 - seconds / old.seconds if made > 1 else 0,
        trial_seconds=(time.monotonic() - start) / made if made > 1 else None,
    )
