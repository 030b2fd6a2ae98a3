"""Batches of trials: ask, build, check, time, store, and hold a contest."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from filelock import Timeout

from autotune.compiler.binary import Binary
from autotune.db.records import Trial
from autotune.db.store import Store
from autotune.measure.jobs import Failure
from autotune.measure.local import LocalMeasurer
from autotune.measure.lock import device_lock
from autotune.records import key_for
from autotune.search import make_strategy
from autotune.search.strategy import Foresight, Strategy
from autotune.search_space.knobs import Config
from autotune.search_space.users import template_of
from autotune.tuner.budget import PATIENCE, Budget
from autotune.tuner.standings import Standings
from autotune.tuner.transfer import make_problem

CONTEST_EVERY = (8, 16)  # trials: until there are as many as the second, and from then on
CEILING_NOISE = (0.02, 0.08)  # the least and the most that is put down to noise

OnTrial = Callable[[Trial, int], None]  # the trial, and how many its task now has


@dataclass(frozen=True)
class Result:
    best: Trial
    default: Trial
    trials: list[Trial]  # the new ones, in order
    stopped: str  # why
    foresight: Foresight
    unsettled: bool  # other programs kept a challenger from a fair contest
    buckets: Mapping[str, Result] = field(default_factory=dict)  # of a range, by their workloads


class Tuner:
    def __init__(self, store: Store, measurer: LocalMeasurer, strategy: str, seed: int) -> None:
        task = measurer.task
        self.store, self.measurer, self.strategy_name, self.seed = store, measurer, strategy, seed
        self.template = template_of(task.workload, task.target)
        self.template.plan(self.template.space.default)  # a user's mistake shows before any trial
        key = key_for(task.workload, task.target, self.template, task.cache)
        self.standings = Standings(store, key, self.template.space)
        self.new: list[Trial] = []
        self._compared: Config | None = None  # the last best that was held against the ceiling

    @property
    def done(self) -> int:
        """How many trials the task has, from any tuner."""
        return len(self.standings.trials)

    def run(self, budget: Budget, on_trial: OnTrial | None = None) -> Result:
        self.standings.refresh()
        strategy, stopped = None, budget.spent(self.done)
        if not stopped:
            self.measurer.start()
            problem = make_problem(self.store, self.standings.key, self.template, self.seed)
            strategy = make_strategy(self.strategy_name, problem)
        lock, going = device_lock(self.measurer.task.target.device), True
        while going:
            # The lock covers training and building too, as they would disturb another's timing.
            patience = budget.seconds_left if self.done else math.inf
            try:
                lock.acquire(timeout=-1 if patience == math.inf else max(patience, 0))
            except Timeout:
                break
            try:
                self.standings.refresh()
                stopped = self._round(strategy, budget, on_trial) if strategy else stopped
                going = not stopped
                self.standings.challenge(
                    partial(self.measurer.contest, to_win=True), last=not going
                )
            finally:
                lock.release()
        foresight = strategy.foresight if strategy else Foresight()
        best, default = self.standings.best_and_default()
        stopped = stopped or "its time was up"
        return Result(best, default, self.new, stopped, foresight, self.standings.unsettled)

    def _round(self, strategy: Strategy, budget: Budget, on_trial: OnTrial | None) -> str | None:
        """Measure the trials between two contests; or say why there are no more."""
        by_itself = budget.trials is None and not strategy.thorough
        if reason := budget.spent(self.done) or (by_itself and self._nothing_to_gain()):
            return reason
        before, drift = self.done, None
        until = before + CONTEST_EVERY[before >= CONTEST_EVERY[1]]
        progress = partial(budget.progress, since_best=by_itself * self.standings.since_best())
        while count := budget.trials_left(self.done, min(strategy.batch, until - self.done)):
            for trial in self.standings.trials:
                if self._is_news(strategy, trial):
                    strategy.tell(trial.config, trial.seconds and trial.steady_seconds)
            if not (configs := strategy.ask(count, progress(self.done))):
                return None if self.done > before else "every config has been tried"
            binaries, drift = self.measurer.build(configs), drift or self._drift()
            for config, built in zip(configs, binaries, strict=True):
                if budget.trials_left(self.done, 1):
                    self._keep(self._measure(config, built, drift), strategy, on_trial)
        return None

    def _is_news(self, strategy: Strategy, trial: Trial) -> bool:
        names = {knob.name for knob in self.template.space.knobs}
        told = trial.config.keys() == names and strategy.identity(trial.config) in strategy.told
        return not told and self.template.space.contains(trial.config)

    def _keep(self, trial: Trial, strategy: Strategy, on_trial: OnTrial | None) -> None:
        self.new.append(replace(trial, features=self.template.features(trial.config)))
        self.standings.add(self.new[-1])
        strategy.tell(trial.config, trial.seconds and trial.steady_seconds)
        if on_trial:
            on_trial(trial, self.done)

    def _nothing_to_gain(self) -> str | None:
        if self.standings.since_best() >= PATIENCE:
            return f"the last {PATIENCE} trials or more found nothing faster"
        best, definition = (
            self.store.best(self.standings.key),
            self.measurer.task.workload.definition,
        )
        if not best or best.config == self._compared or not definition.reads_all_inputs:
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

    def _drift(self) -> float:
        """How much slower the machine is now than when the default was first timed."""
        default = self.standings.trial_of(self.template.space.default)
        if not (default and default.seconds):
            return 1.0
        now = self.measurer.time_again(default.config)
        return 1.0 if isinstance(now, Failure) else now.seconds / default.steady_seconds

    def _measure(self, config: Config, built: Binary | Failure, drift: float) -> Trial:
        if isinstance(built, Failure):
            return Trial(config, built.status, reason=f"while building: {built.reason}")
        known, code = self.standings.trials, hashlib.sha256(built.code).hexdigest()[:32]
        if twin := next((trial for trial in known if trial.code == code), None):
            return replace(twin, config=config, contested=True)
        best = min((trial.steady_seconds for trial in known), default=math.inf)
        outcome = self.measurer.check_and_time(built, best * drift)
        if isinstance(outcome, Failure):
            return Trial(config, outcome.status, reason=outcome.reason, code=code)
        return Trial(config, "ok", outcome.seconds, outcome.spread, code=code, drift=drift)
