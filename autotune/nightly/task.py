"""One workload on one target through a night: checking its incumbent, and slices of tuning."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from autotune.db.nights import (
    BEHIND,
    REGRESSION,
    STALE,
    WRONG,
    Measurements,
    Night,
    Nights,
    TaskResult,
)
from autotune.db.records import Best
from autotune.db.store import Store
from autotune.measure.errors import MeasureError
from autotune.measure.measurer import Measurer, wait_for_device
from autotune.measure.timing.roofline import MEMORY
from autotune.measure.workers.jobs import Failure, Task
from autotune.nightly.clock import Clock
from autotune.nightly.job import Job
from autotune.nightly.verdicts import is_behind, judge, staleness
from autotune.records import key_for, upgraded
from autotune.search_space.users import template_of
from autotune.tuner.allocation import SLICE, GainEstimate, guessed_seconds
from autotune.tuner.budget import Budget
from autotune.tuner.history import TrialHistory
from autotune.tuner.loop import Tuner

CONFIRMATIONS = 3  # timings that must all show a regression


class NightlyTask:
    """A task's state in a night. It holds no space and no arrays, so large jobs stay small."""

    def __init__(
        self,
        task: Task,
        result: TaskResult,
        job: Job,
        store: Store,
        night: Night,
        clock: Clock,
        records: Sequence[Best],
    ) -> None:
        """`records` are of the task's call and target, for any template and any definition."""
        self.task, self.result, self._job, self._store, self._clock = (
            task,
            result,
            job,
            store,
            clock,
        )
        template, nights = template_of(task.workload, task.target), Nights(store.database)
        self.key = result.key = key_for(task.workload, task.target, template, task.cache, records)
        store.forget_errors(self.key)  # once a night, and not for each slice
        result.trials, result.failure = nights.trials_since(self.key, night), None
        result.default_config = template.space.default
        self.last_checked, self._earlier = nights.last_measurements(self.key, night)
        self.exhausted, self.quota = False, job.trials_per_night
        best = next((each for each in records if each.key == self.key), None)
        if best and template.space.contains(best.config):
            if not (result.before or result.trials):
                result.before = self._last_known(best)
        elif not result.verdict:
            if task.workload.operator.is_layer:  # two layers may differ in their digests alone
                records = [each for each in records if each.key.workload == self.key.workload]
            if cause := staleness(self.key, records):
                result.verdict, result.detail = STALE, cause
        self.needs_check = bool(result.before) and not result.verdict
        self.estimate = GainEstimate(result.weight, guessed_seconds(task.workload))
        self._update_estimate()

    @property
    def wants_trials(self) -> bool:
        return self.quota > self.result.trials and not (self.exhausted or self.result.failure)

    def check(self, measurer: Measurer) -> None:
        """Time the incumbent. A wrong one is barred, and a slowed one must win a new contest."""
        result, best = self.result, self._store.best(self.key)
        if not (best and measurer.template.space.contains(best.config)):
            return
        for _ in range(CONFIRMATIONS):
            if isinstance(found := self._measure(measurer, best), Failure):
                self._remove(measurer, found)
                self._update_estimate()
                return
            now = found
            verdict, grounds = judge(self._last_known(best), now)
            if verdict not in (REGRESSION, BEHIND):
                break
        result.before = result.after = now
        result.verdict, result.detail = verdict, grounds
        if verdict in (REGRESSION, BEHIND):
            result.detail = f"{grounds}. {self._rematch(measurer, now)}"
        self._update_estimate()

    def tune(self, measurer: Measurer, most: int | None = None) -> None:
        """Run one slice of trials, or at `most` that many."""
        result, start, before = self.result, time.monotonic(), self.result.after
        trials = min(most or SLICE * measurer.width, self.quota - result.trials)
        tuner = Tuner(self._store, measurer, self._job.strategy, self._job.seed, retries=False)
        tuner.history.refresh()
        budget = Budget(tuner.done + trials, None)
        budget.cancelled = self._clock.is_up
        try:
            result.unsettled = tuner.run(budget).unsettled
        finally:
            result.trials += len(tuner.new)
            best = self._store.best(self.key)
            usable = best and measurer.template.space.contains(best.config)
            if best and usable and not (before and before.config == best.config):
                result.after = _promoted(best)
        self.exhausted = len(tuner.new) < trials and not self._clock.is_up()
        if best and result.after is not before and not self._clock.is_up():
            self._time(measurer, best)
            if result.after and is_behind(result.after):
                self._rematch(measurer, result.after)
        if len(tuner.new) > 1:  # one trial says nothing of the gain or of a trial's cost
            speed_ups = [(each and each.speed_up) or 1 for each in (before, result.after)]
            self.estimate = replace(
                self.estimate,
                last_gain=1 - speed_ups[0] / speed_ups[1],
                trial_seconds=(time.monotonic() - start) / len(tuner.new),
            )
        self._update_estimate()

    def _rematch(self, measurer: Measurer, incumbent: Measurements) -> str:
        """Hold the contest again, and say what came of it."""
        history = TrialHistory(self._store, self.key, measurer.template.space)
        contest = partial(measurer.contest, to_win=True)
        with wait_for_device(measurer):
            history.rematch(contest, with_default=incumbent.default_seconds is not None)
        if (best := self._store.best(self.key)) and best.config != incumbent.config:
            self.result.after = _promoted(best)
            self._time(measurer, best)
            if history.is_default(best.config):
                return "The default won a new contest, and is restored"
            return "Another config won a new contest, and replaces it"
        if is_behind(incumbent) and history.is_barred(history.space.default):
            return "It stays, since a rollback has barred the default"
        if history.unsettled:
            return "It stays, since other programs spoiled a new contest"
        return "It stays, since no config clearly beat it in a new contest"

    def _time(self, measurer: Measurer, best: Best) -> None:
        if isinstance(measured := self._measure(measurer, best), Failure):
            self._remove(measurer, measured)
        else:
            self.result.after = measured

    def _measure(self, measurer: Measurer, best: Best) -> Measurements | Failure:
        """Time the best beside the default. It counts as a failure only if it also fails alone."""
        space, workload = measurer.template.space, self.task.workload
        default = space.default
        configs = [default] if upgraded(space, best.config) == default else [best.config, default]
        with wait_for_device(measurer):
            if isinstance(found := measurer.compare(configs, numpy=False), Failure):
                configs, found = configs[:1], measurer.compare(configs[:1], numpy=False)
                if isinstance(found, Failure):
                    return found
        limits, limit = found.roofline, found.roofline.limit_for(workload)
        # The time to read all the inputs is no ceiling for a kernel that may skip some.
        has_ceiling = limit and (limit != MEMORY or workload.reads_all_inputs)
        return Measurements(
            best.config,
            found.kernels[0].seconds,
            found.kernels[-1].seconds if configs[-1] == default else None,
            limits.seconds_for(workload) if has_ceiling else None,
            limits.fma_flops,
            limits.launch_seconds,
            found.kernels[0].spread,
        )

    def _remove(self, measurer: Measurer, failure: Failure) -> None:
        """Roll back until a config passes. A failure with an outside cause bars nothing."""
        result, space = self.result, measurer.template.space
        if not failure.is_kernels_fault:
            raise MeasureError(f"cannot time its best config: {failure.status}: {failure.reason}")
        result.verdict, result.detail = WRONG, f"{failure.status}: {failure.reason}"
        result.after = None
        if not (restored := self._store.roll_back(self.key, space.default)):
            raise MeasureError(f"its best config is {failure.status}, and there is no earlier one.")
        self._store.reopen(self.key)
        self._time(measurer, restored)

    def _last_known(self, best: Best) -> Measurements:
        earlier = self._earlier
        return earlier if earlier and earlier.config == best.config else _promoted(best)

    def _update_estimate(self) -> None:
        known = self.result.current
        self.estimate = replace(
            self.estimate,
            seconds=known.seconds if known else self.estimate.seconds,
            share=known.share if known else None,
            trials=self.result.trials,
            since_best=self._store.trials_after_best(self.key),
        )


def _promoted(best: Best) -> Measurements:
    return Measurements(best.config, best.seconds, best.default_seconds)
