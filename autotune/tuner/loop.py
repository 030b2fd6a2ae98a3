"""Tuning one task on a device: rounds of trials that are stored, and a contest after each."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from autotune.db.records import Trial, config_text
from autotune.db.store import Store
from autotune.extern.results import output_hint
from autotune.measure.errors import NoDeviceError
from autotune.measure.measurer import Measurer, wait_for_device
from autotune.measure.timing.timer import CLEAR_GAIN
from autotune.measure.workers.jobs import Baseline, Failure
from autotune.records import key_for
from autotune.search import make_strategy
from autotune.search.strategy import RankAccuracy, Strategy
from autotune.search_space.knobs import Config
from autotune.tuner.budget import PATIENCE, Budget
from autotune.tuner.history import TrialHistory
from autotune.tuner.transfer import make_problem
from autotune.tuner.trials import Cost, Round, run_trials

# Trials between contests, for each device. The later interval applies once a task has that many.
EARLY_CONTEST_EVERY, LATE_CONTEST_EVERY = 8, 16
DOUBLE_BATCHES_FROM = 32  # trials; one batch then teaches less, and a larger one builds sooner
SAME_ERRORS = 24  # if so many trials all fail alike, the fault is in the source, not in a config
CEILING_NOISE = (0.02, 0.08)  # the bounds on the relative noise that is allowed for

OnTrial = Callable[[Trial, int], None]  # the trial, and how many its task now has


@dataclass(frozen=True)
class Result:
    best: Trial
    default: Trial
    trials: list[Trial]  # the new ones, in order
    stopped: str  # why
    foresight: RankAccuracy
    unsettled: bool  # other programs kept a challenger from a fair contest
    buckets: Mapping[str, Result] = field(default_factory=dict)  # a range's or a model's workloads


class Tuner:
    def __init__(
        self, store: Store, measurer: Measurer, strategy: str, seed: int, *, retries: bool = True
    ) -> None:
        """With `retries`, a task whose stored trials all failed starts again."""
        task = measurer.task
        self.store, self.measurer, self.strategy_name, self.seed = store, measurer, strategy, seed
        self.template = measurer.template
        measurer.tunable.builder(self.template.space.default)  # a user's mistake shows at once
        records = store.bests(workload=task.workload.key)
        key = key_for(task.workload, task.target, self.template, task.cache, records)
        if retries:
            store.forget_errors(key)
        self.history = TrialHistory(store, key, self.template.space)
        self.new: list[Trial] = []
        self._told: set[str] = set()  # stored configs that the strategy has seen
        self._compared: Config | None = None  # the last best that was held against the ceiling

    @property
    def done(self) -> int:
        """How many trials the task has, from any tuner."""
        return len(self.history.trials)

    def run(self, budget: Budget, on_trial: OnTrial | None = None) -> Result:
        self.history.refresh()
        strategy, stopped = None, budget.spent(self.done)
        if not stopped:
            self.measurer.start()
            problem = make_problem(self.store, self.history.key, self.template, self.seed)
            strategy, self._told = make_strategy(self.strategy_name, problem), set()
        self.measurer.is_up, first, rounds = budget.is_up, self.done, 0
        try:
            while not (rounds and stopped):
                # The lock covers training and building too, which would disturb another's timing.
                with wait_for_device(self.measurer):
                    rounds += 1
                    self.history.refresh()
                    if strategy:
                        stopped = self._round(strategy, budget, first, on_trial)
                    contest = partial(self.measurer.contest, to_win=True)
                    self.history.challenge(contest, last=bool(stopped))
        except NoDeviceError as error:
            # If the time is up anyway, the stored trials are the result. A cancelled run that never
            # got the device still fails, so that a nightly job reports it.
            if not (budget.is_up() and self.done and (rounds or not budget.cancelled())):
                raise
            stopped = f"its time was up while it waited ({str(error).rstrip('.')})"
        foresight = strategy.rank_accuracy if strategy else RankAccuracy()
        best, default = self.history.best_and_default(output_hint(self.measurer.task.workload))
        return Result(best, default, self.new, str(stopped), foresight, self.history.unsettled)

    def _round(
        self, strategy: Strategy, budget: Budget, first: int, on_trial: OnTrial | None
    ) -> str | None:
        """Measure the trials between two contests, or return why there will be no more."""
        stops_early = budget.trials is None and not strategy.thorough
        if reason := budget.spent(self.done) or (stops_early and self._nothing_to_gain()):
            return reason
        errors = [trial.status == "error" and trial.reason for trial in self.history.trials]
        if len(errors) >= SAME_ERRORS and len({*errors}) == 1 and errors[0]:
            return "every config has the same error"
        before, width = self.done, self.measurer.width
        is_late = before >= width * LATE_CONTEST_EVERY
        until = before + width * (LATE_CONTEST_EVERY if is_late else EARLY_CONTEST_EVERY)
        since_best = self.store.trials_after_best(self.history.key) if stops_early else 0
        batch = max(strategy.batch, 2 * width) * (2 if before >= DOUBLE_BATCHES_FROM else 1)

        def measure(configs: Sequence[Config]) -> Iterator[Cost]:
            for trial in self._measure(configs, budget):
                self._keep(trial, on_trial)
                yield trial.config, trial.seconds and trial.steady_seconds

        def is_over() -> bool:
            """A clear winner need not wait for the end of a long round."""
            times = [trial.steady_seconds for trial in self.history.trials]
            return is_late and CLEAR_GAIN * min(times[before:], default=math.inf) < min(
                times[:before]
            )

        self._tell_stored(strategy)
        has_more = run_trials(
            strategy, measure, budget, Round(before, until, batch, first, since_best, is_over)
        )
        return None if has_more or self.done > before else "every config has been tried"

    def _tell_stored(self, strategy: Strategy) -> None:
        """Tell the strategy of the trials that earlier runs and other tuners have stored."""
        space = self.template.space
        for trial in self.history.trials:
            if (stored := config_text(trial.config)) not in self._told:
                self._told.add(stored)
                if space.contains(trial.config):
                    strategy.tell(space.check(trial.config), trial.seconds and trial.steady_seconds)

    def _keep(self, trial: Trial, on_trial: OnTrial | None) -> None:
        self.new.append(replace(trial, features=self.template.features(trial.config)))
        self.history.add(self.new[-1])
        self._told.add(config_text(trial.config))
        if on_trial:
            on_trial(trial, self.done)

    def _nothing_to_gain(self) -> str | None:
        if self.store.trials_after_best(self.history.key) >= PATIENCE:
            return f"the last {PATIENCE} trials or more found nothing faster"
        best = self.store.best(self.history.key)
        workload = self.measurer.task.workload
        if not best or best.config == self._compared or not workload.reads_all_inputs:
            return None
        self._compared, found = best.config, self.measurer.share_of_ceiling(best.config)
        if isinstance(found, Failure):
            return None
        share, noise = found[0], min(max(found[1], CEILING_NOISE[0]), CEILING_NOISE[1])
        return (
            f"the best is within the noise of the ceiling ({share:.0%})"
            if share + noise >= 1
            else None
        )

    def _measure(self, configs: Sequence[Config], budget: Budget) -> Iterator[Trial]:
        """Yield the trials one by one, to be stored. Identical machine code is timed only once."""
        binaries, known = self.measurer.build(configs), self.history.trials
        codes = [
            None if isinstance(b, Failure) else hashlib.sha256(b.code).hexdigest()[:32]
            for b in binaries
        ]
        taken = {trial.code for trial in known}
        own = [
            n
            for n, code in enumerate(codes)
            if not code or not (code in taken or code in codes[:n])
        ]

        def measured(place: int, baseline: Baseline | None) -> Trial | None:
            config, built, code = configs[place], binaries[place], codes[place]
            if not budget.trials_left(self.done, 1):
                return None
            if isinstance(built, Failure):
                return Trial(config, built.status, reason=f"while building: {built.reason}")
            best = min((trial.steady_seconds for trial in known), default=math.inf)
            found = self.measurer.check_and_time(built, best, baseline)
            if isinstance(found, Failure):
                return Trial(config, found.status, reason=found.reason, code=code)
            return Trial(config, "ok", found.seconds, found.spread, code=code, drift=found.drift)

        # The default goes first and alone, since all other times are taken beside it.
        default_first = configs[0] == self.template.space.default and own[:1] == [0]
        groups = [own[:1], own[1:]] if default_first else [own]
        for places in filter(None, groups):
            yield from filter(
                None, self.measurer.each(partial(measured, baseline=self._baseline()), places)
            )
        for place in (n for n in range(len(configs)) if n not in own):
            twin = next((trial for trial in known if trial.code == codes[place]), None)
            if twin and budget.trials_left(self.done, 1):
                yield replace(twin, config=configs[place], contested=True)

    def _baseline(self) -> Baseline | None:
        default = self.history.trial_of(self.template.space.default)
        if not (default and default.seconds):
            return None
        (built,) = self.measurer.build([default.config])
        return (
            None
            if isinstance(built, Failure)
            else Baseline(built, default.steady_seconds, self.done)
        )
