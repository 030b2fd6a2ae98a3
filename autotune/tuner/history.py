"""One task's trials, and which of them is the best: only a contest changes that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from autotune.db.records import Best, Key, Trial, config_text
from autotune.db.store import Store
from autotune.measure.errors import MeasureError
from autotune.measure.timing.timer import Timing, is_loser
from autotune.measure.workers.jobs import Failure
from autotune.records import upgraded
from autotune.search_space.knobs import Config
from autotune.search_space.space import Space

CHALLENGERS = 4
BENEFIT_OF_DOUBT = 1.1  # one timing is noisy, so a trial this much slower still gets its contest

Contest = Callable[[Sequence[Config]], list[Timing] | Failure]


class TrialHistory:
    def __init__(self, store: Store, key: Key, space: Space) -> None:
        self.store, self.key, self.space = store, key, space
        self.trials: list[Trial] = []
        self._barred: list[Config] = []
        self._upgrades: dict[str, Config] = {}  # by stored text, since an upgrade takes many passes
        self.unsettled = False  # other programs spoiled the last contest

    def refresh(self) -> None:
        """Take in what other tuners have stored."""
        self.trials, barred = self.store.trials(self.key), self.store.barred(self.key)
        self._barred = [self._upgraded(config) for config in barred]

    def add(self, trial: Trial) -> None:
        self.store.add(self.key, trial)
        self.trials.append(trial)
        if len(self.trials) == 1:  # the default is usable as soon as it is measured
            self._incumbent()

    def usable(self) -> list[Trial]:
        allowed = (trial for trial in self.trials if not self.is_barred(trial.config))
        return [trial for trial in allowed if self.space.contains(trial.config)]

    def trial_of(self, config: Config) -> Trial | None:
        """The trial of this config, or else of one that an earlier release spelled differently."""
        exact = (trial for trial in self.trials if trial.config == config)
        same = (trial for trial in self.trials if self._upgraded(trial.config) == config)
        return next(exact, None) or next(same, None)

    def is_barred(self, config: Config) -> bool:
        return bool(self._barred) and self._upgraded(config) in self._barred

    def is_default(self, config: Config) -> bool:
        return self._upgraded(config) == self.space.default

    def challenge(self, contest: Contest, *, last: bool) -> None:
        """Time the best challengers beside the incumbent and the default. Promote a clear winner.

        The `last` contest marks every waiting trial as contested, so that a finished job is stable.
        """
        best = self._incumbent()
        incumbent = best and self.trial_of(best.config)
        if not (best and incumbent):
            return
        default = self.trial_of(self.space.default)
        contestants = [incumbent]
        if default and default.seconds and not self.is_default(incumbent.config):
            contestants.append(default)
        # The incumbent's first timing may have been lucky; its contest says what it really does.
        incumbent_seconds = incumbent.steady_seconds
        if default and default.seconds and best.default_seconds:
            incumbent_seconds = max(
                incumbent_seconds, default.steady_seconds * best.seconds / best.default_seconds
            )
        waiting = [
            trial for trial in self.usable() if not (trial.contested or trial in contestants)
        ]
        close = (
            trial
            for trial in waiting
            if trial.steady_seconds < BENEFIT_OF_DOUBT * incumbent_seconds
        )
        challengers = sorted(close, key=lambda trial: trial.steady_seconds)[:CHALLENGERS]
        challengers = [
            trial
            for trial in challengers
            if not is_loser(trial.steady_seconds, challengers[0].steady_seconds)
        ]
        if challengers:
            contestants += challengers
            self._hold_contest(contest, [trial.config for trial in contestants])
            if not self.unsettled:  # otherwise they are contested again later
                settled = waiting if last else challengers
                self.store.mark_contested(self.key, [trial.config for trial in settled])

    def rematch(self, contest: Contest, *, with_default: bool) -> None:
        """Time the incumbent again beside its fastest rivals, however they fared before.

        The default needs no trial to take part, but the caller must have checked it.
        """
        self.refresh()
        if not (best := self._incumbent()):
            return
        contestants, default = [best.config], self.space.default
        if with_default and not self.is_default(best.config):
            contestants.append(default)
        others = (t for t in self.usable() if t.seconds and t.config != best.config)
        rivals = (trial for trial in others if not self.is_default(trial.config))
        fastest = sorted(rivals, key=lambda trial: trial.steady_seconds)[:CHALLENGERS]
        contestants += (trial.config for trial in fastest)
        if len(contestants) > 1:
            self._hold_contest(contest, contestants)

    def best_and_default(self, hint: str = "") -> tuple[Trial, Trial]:
        """The best trial and the default's, as timed in the contest that promoted the best.

        If there is none it raises, and adds `hint` if the first trial's result was wrong.
        """
        best = self._incumbent()
        winner = best and self.trial_of(best.config)
        if not (best and winner):
            reason = self.trials[0].reason if self.trials else "there was no time for any"
            reason = (
                f"{reason}{hint}" if self.trials and self.trials[0].status == "wrong" else reason
            )
            raise MeasureError(f"no config of {self.key.workload} worked. The first: {reason}")
        # If the default has changed since a run finished, its first trial is the one it had.
        default = self.trial_of(self.space.default) or self.trials[0]
        default = replace(default, seconds=best.default_seconds or default.seconds)
        return replace(winner, seconds=best.seconds), default

    def _hold_contest(self, contest: Contest, contestants: list[Config]) -> None:
        """The first contestant is the incumbent. If the contest fails, it stays."""
        timings, self.unsettled = contest(contestants), False
        if isinstance(timings, Failure):
            return
        timed, self.unsettled = (
            list(zip(contestants, timings, strict=True)),
            timings[0].slowdown > 1,
        )
        allowed = ((config, own) for config, own in timed if not self.is_barred(config))
        if winners := [(config, own) for config, own in allowed if own.beats(timings[0])]:
            winner, timing = min(winners, key=lambda each: each[1].seconds)
            default = (own.seconds for config, own in timed if self.is_default(config))
            self.store.promote(self.key, winner, timing.seconds, next(default, None))

    def _incumbent(self) -> Best | None:
        """The best so far. With none, the first trial that is right becomes it."""
        best = self.store.best(self.key)
        if best and self.space.contains(best.config):
            return best
        for trial in self.usable():
            if trial.seconds:
                default = trial.seconds if self.is_default(trial.config) else None
                self.store.promote(self.key, trial.config, trial.seconds, default)
                return self.store.best(self.key)
        return None

    def _upgraded(self, config: Config) -> Config:
        if (stored := config_text(config)) not in self._upgrades:
            self._upgrades[stored] = upgraded(self.space, config)
        return self._upgrades[stored]
