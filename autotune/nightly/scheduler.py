"""A night's work in order: find the devices, check the incumbents, and then tune."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from autotune.compiler.errors import Error
from autotune.compiler.targets import Target
from autotune.compiler.workloads.workload import call_of
from autotune.db.nights import ALL_TRIALS, EXHAUSTED, OUT_OF_TIME, SMALL_SHARE, Nights, TaskResult
from autotune.db.records import Best
from autotune.db.store import Store
from autotune.measure.errors import FarmError, NoDeviceError
from autotune.measure.measurer import MeasureBackend, Measurer
from autotune.measure.workers.jobs import Task, cache_state
from autotune.nightly.clock import Clock
from autotune.nightly.job import Job
from autotune.nightly.task import NightlyTask
from autotune.nightly.task_list import TaskList
from autotune.records import DatabaseError
from autotune.report.words import name_of, progress_of
from autotune.tuner.allocation import LEAST_TRIALS, GainEstimate, quota, saving_rate

RESUME_WITHIN = timedelta(hours=12)  # after that, the next run is the next night's
CHECKING_SHARE = 0.5  # the most time that checks may take; the longest unchecked go first

Say = Callable[[str], None]
Rank = Callable[[GainEstimate], float]


class NightScheduler:
    def __init__(
        self, job: Job, store: Store, clock: Clock, say: Say, rank: Rank = saving_rate
    ) -> None:
        self.job, self._store, self._clock, self._say, self._rank = job, store, clock, say, rank
        self.nights = Nights(store.database)
        self.night, self.resumed = self.nights.begin(job.name, RESUME_WITHIN)
        self.nights.drop_unstarted(self.night)
        self.results = {(v.workload, v.target): v for v in self.nights.results(self.night)}
        self.tasks: list[NightlyTask] = []
        self._last: tuple[NightlyTask, Measurer] | None = None

    @property
    def has_work(self) -> bool:
        return any(c.wants_trials or (c.needs_check and not c.result.failure) for c in self.tasks)

    def work(self, backend: MeasureBackend, task_list: TaskList) -> None:
        """Check incumbents, time untimed defaults, and then tune in slices until the time is up."""
        self._gather(backend, task_list)
        self.nights.keep(self.night, self.results.values())
        reserve = self._clock.seconds_left * (1 - CHECKING_SHARE) if self.job.time_limit else 0
        unchecked = sorted(
            (c for c in self.tasks if c.needs_check),
            key=lambda c: (c.last_checked, -self._rank(c.estimate)),
        )
        while unchecked and self._clock.seconds_left > reserve:
            self._check(backend, unchecked.pop(0))
        for task in sorted(self._waiting(), key=lambda c: -c.estimate.load):
            untimed = not task.result.current  # a model's total and a strict library need a record
            if untimed and task.wants_trials and self._clock.seconds_left > reserve:
                self._tune(backend, task, most=1)
                if 0 < task.result.trials < task.quota and not self._clock.is_up():
                    task.result.failure = None  # where the default fails, another config may work
        while (waiting := self._waiting()) and not self._clock.is_up():
            task = max(waiting, key=lambda task: self._rank(task.estimate))
            if task in unchecked:
                unchecked.remove(task)
                self._check(backend, task)
            elif not task.result.current and task.quota < self.job.trials_per_night:
                self._tune(backend, task, most=LEAST_TRIALS)  # its quota rests on a guess so far
            else:
                self._tune(backend, task)
        while unchecked and not self._clock.is_up():
            self._check(backend, unchecked.pop(0))

    def close(self, ending: str) -> None:
        """Store how the night ended. To run out of time with no trial or check is a failure."""
        if ending == OUT_OF_TIME and not any(v.trials or v.after for v in self.results.values()):
            cause = f"nothing was measured: {self._obstacle()}"
            self._result("every workload", "any", 0).failure = cause
        for task in self.tasks:
            if task.exhausted:
                task.result.stopped = EXHAUSTED
            elif task.result.trials >= self.job.trials_per_night:
                task.result.stopped = ALL_TRIALS
            else:
                task.result.stopped = SMALL_SHARE if task.result.trials >= task.quota else ending
        self.nights.keep(self.night, self.results.values(), ending)

    def _obstacle(self) -> str:
        if not self._last:
            return "the time was up before the first trial. Raise time_limit."
        task, measurer = self._last
        try:
            with measurer.lock_device(0):
                return f"the time was up before {name_of(task.result)} ran. Raise time_limit."
        except Error as error:
            return str(error)

    def _waiting(self) -> list[NightlyTask]:
        """The tasks that want trials, with their quotas updated from the latest timings."""
        heaviest = defaultdict[str, float](float)
        for task in (each for each in self.tasks if not each.result.failure):
            heaviest[task.key.target] = max(heaviest[task.key.target], task.estimate.load)
        for task in self.tasks:
            load = heaviest[task.key.target]
            task.quota = quota(task.estimate, load, self.job.trials_per_night)
        return [task for task in self.tasks if task.wants_trials]

    def _gather(self, backend: MeasureBackend, task_list: TaskList) -> None:
        for text, cause in task_list.unreadable.items():
            self._result(text, "any", 0).failure = cause
        targets: dict[str, Target] = {}
        for text in self.job.targets:
            try:
                targets |= {target.key: target for target in backend.targets(text)}
            except NoDeviceError as error:
                self._result("every workload", text, 0).failure = str(error)
                self._say(f"{text}: {error}")
        records = defaultdict[tuple[str, str, str], list[Best]](list)
        for best in self._store.bests():
            records[call_of(best.key.workload), best.key.target, best.key.cache].append(best)
        for target in targets.values():
            for weighted in (each for each in task_list.tasks.values() if each.weight(target.key)):
                usual = cache_state(weighted.workload, target, weighted.model_bytes)
                task = Task(weighted.workload, target, self.job.cache or usual)
                result = self._result(
                    weighted.workload.key, target.key, weighted.weight(target.key)
                )
                result.layers = weighted.layers(target.key)
                own = records[call_of(result.workload), target.key, task.cache]
                with self._guarded(result, keep=False):
                    self.tasks.append(
                        NightlyTask(
                            task, result, self.job, self._store, self.night, self._clock, own
                        )
                    )

    def _check(self, backend: MeasureBackend, task: NightlyTask) -> None:
        if not task.result.failure:
            with self._guarded(task.result):
                task.check(self._measurer(backend, task))
            task.needs_check = False
            self._say(progress_of(task.result))

    def _tune(self, backend: MeasureBackend, task: NightlyTask, most: int | None = None) -> None:
        before = task.result.trials
        with self._guarded(task.result):
            task.tune(self._measurer(backend, task), most)
        if task.result.trials > before or task.result.failure:
            self._say(progress_of(task.result))

    def _result(self, workload: str, target: str, weight: float) -> TaskResult:
        result = self.results.setdefault((workload, target), TaskResult(workload, target, weight))
        result.weight = weight
        return result

    def _measurer(self, backend: MeasureBackend, task: NightlyTask) -> Measurer:
        """The task's measurer. The last one is reused, since it still has its inputs and builds."""
        if not (self._last and self._last[0] is task):
            self._last = task, backend.measurer(task.task)
            self._last[1].is_up = self._clock.is_up
        return self._last[1]

    @contextmanager
    def _guarded(self, result: TaskResult, *, keep: bool = True) -> Iterator[None]:
        """Record any failure in `result`, so that the other workloads go on."""
        try:
            yield
        except (FarmError, DatabaseError):
            raise
        except (NoDeviceError, TimeoutError) as error:  # the device is gone, or another holds it
            result.failure = str(error) or type(error).__name__
            affected = [] if self._clock.is_up() else self.tasks
            for task in affected:
                if task.result.target == result.target and (task.wants_trials or task.needs_check):
                    task.result.failure = task.result.failure or result.failure
        except Exception as error:
            if not self._clock.is_up():
                result.failure = str(error) or type(error).__name__
        if keep:
            self.nights.keep(self.night, [result])
