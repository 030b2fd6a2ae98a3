"""Batches of trials: ask, build, check, time, store, and promote what wins a contest."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from filelock import Timeout

from autotune.compiler.binary import Binary
from autotune.db.records import Best, Trial, config_text
from autotune.db.store import Store
from autotune.measure.jobs import Failure
from autotune.measure.local import LocalMeasurer, MeasureError
from autotune.measure.lock import device_lock
from autotune.records import key_for
from autotune.search import make_strategy
from autotune.search.strategy import Strategy
from autotune.search_space.knobs import Config
from autotune.search_space.templates import template_for
from autotune.tuner.budget import Budget
from autotune.tuner.transfer import make_problem

BATCH = 8
CHALLENGERS = 3
# Timings taken at different moments drift, so a trial that looked this much slower still gets
# its contest.
BENEFIT_OF_DOUBT = 1.1

OnTrial = Callable[[Trial, int], None]  # the trial, and how many its task now has


@dataclass(frozen=True)
class Result:
    best: Trial
    default: Trial
    trials: list[Trial]  # the new ones, in order


class Tuner:
    def __init__(self, store: Store, measurer: LocalMeasurer, strategy: str, seed: int) -> None:
        task = measurer.task
        self.store, self.measurer, self.strategy_name, self.seed = store, measurer, strategy, seed
        self.template = template_for(task.workload.definition, task.target)
        self.space = self.template.space
        self.key = key_for(task.workload, task.target, self.template, task.cache)
        self.known: list[Trial] = []  # every trial of this key, stored by any tuner
        self.new: list[Trial] = []

    def run(self, budget: Budget, on_trial: OnTrial | None = None) -> Result:
        self.known = self.store.trials(self.key)
        strategy = None
        if budget.trials_left(len(self.known), 1):
            self.measurer.start()
            problem = make_problem(self.store, self.key, self.template, self.seed)
            strategy = make_strategy(self.strategy_name, problem)
        lock, going = device_lock(self.measurer.task.target.device), True
        while going:
            # The lock covers training and building too, as they would disturb another's timing.
            patience = budget.seconds_left if self.known else math.inf
            try:
                lock.acquire(timeout=-1 if patience == math.inf else max(patience, 0))
            except Timeout:
                break
            try:
                self.known = self.store.trials(self.key)
                going = strategy is not None and self._batch(strategy, budget, on_trial)
                self._contest(last=not going)
            finally:
                lock.release()
        return self._result()

    def _batch(self, strategy: Strategy, budget: Budget, on_trial: OnTrial | None) -> bool:
        """Measure some new configs, and say whether there were any."""
        count = budget.trials_left(len(self.known), BATCH)
        if not count:
            return False
        for trial in self._usable():
            if strategy.identity(trial.config) not in strategy.told:
                strategy.tell(trial.config, trial.seconds)
        configs = strategy.ask(count, budget.progress(len(self.known)))
        for config, built in zip(configs, self.measurer.build(configs), strict=True):
            if not budget.trials_left(len(self.known), 1):
                break
            trial = replace(self._measure(config, built), features=self.template.features(config))
            self.store.add(self.key, trial)
            self.known.append(trial)
            self.new.append(trial)
            if len(self.known) == 1:
                self._incumbent()
            if on_trial:
                on_trial(trial, len(self.known))
        return bool(configs)

    def _measure(self, config: Config, built: Binary | Failure) -> Trial:
        if isinstance(built, Failure):
            return Trial(config, built.status, reason=f"while building: {built.reason}")
        code = hashlib.sha256(built.code).hexdigest()[:32]
        if twin := next((trial for trial in self.known if trial.code == code), None):
            return replace(twin, config=config, contested=True)
        best = min((trial.seconds for trial in self.known if trial.seconds), default=math.inf)
        outcome = self.measurer.check_and_time(built, best)
        if isinstance(outcome, Failure):
            return Trial(config, outcome.status, reason=outcome.reason, code=code)
        return Trial(config, "ok", outcome.seconds, outcome.spread, code=code)

    def _usable(self) -> list[Trial]:
        return [trial for trial in self.known if self.space.contains(trial.config)]

    def _trial_of(self, config: Config) -> Trial | None:
        return next((trial for trial in self.known if trial.config == config), None)

    def _incumbent(self) -> Best | None:
        """The best so far. With none, the first trial that is right becomes it: the default."""
        best = self.store.best(self.key)
        if best and self.space.contains(best.config):
            return best
        for trial in self._usable():
            if trial.seconds:
                default = trial.seconds if trial.config == self.space.default else None
                self.store.promote(self.key, trial.config, trial.seconds, default)
                return self.store.best(self.key)
        return None

    def _contest(self, *, last: bool) -> None:
        """Time the likeliest challengers beside the incumbent, and promote a clear winner."""
        if not (best := self._incumbent()):
            return
        holders = [self._trial_of(best.config), self._trial_of(self.space.default)]
        incumbent, *_ = anchors = _distinct([trial for trial in holders if trial and trial.seconds])
        bar = BENEFIT_OF_DOUBT * max(best.seconds, incumbent.seconds or 0.0)
        waiting = [t for t in self._usable() if not t.contested and t not in anchors]
        close = [trial for trial in waiting if trial.seconds and trial.seconds < bar]
        challengers = sorted(close, key=lambda trial: trial.seconds or 0.0)[:CHALLENGERS]
        if not challengers:
            return
        field = [*anchors, *challengers]
        timings = self.measurer.contest([trial.config for trial in field])
        if not isinstance(timings, Failure):  # otherwise nothing is proven, and the incumbent stays
            winners = [place for place, timing in enumerate(timings) if timing.beats(timings[0])]
            if winners:
                place = min(winners, key=lambda place: timings[place].seconds)
                default = timings[len(anchors) - 1].seconds if anchors[-1] == holders[1] else None
                self.store.promote(self.key, field[place].config, timings[place].seconds, default)
        # After the last contest nothing waits, so running a finished job again changes nothing.
        settled = waiting if last else challengers
        self.store.mark_contested(self.key, [trial.config for trial in settled])

    def _result(self) -> Result:
        """The best and the default carry the timings of the contest that promoted the best."""
        best = self._incumbent()
        # If the default has changed since a run finished, its first trial is the one it had.
        default = self._trial_of(self.space.default) or next(iter(self.known), None)
        winner = best and self._trial_of(best.config)
        if not (best and winner and default):
            reason = self.known[0].reason if self.known else "none was measured"
            raise MeasureError(f"no config of {self.key.workload} worked. The first: {reason}")
        default = replace(default, seconds=best.default_seconds or default.seconds)
        return Result(replace(winner, seconds=best.seconds), default, self.new)


def _distinct(trials: list[Trial]) -> list[Trial]:
    return list({config_text(trial.config): trial for trial in trials}.values())
