"""Optuna's TPE sampler as a source of candidates."""

import math

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from autotune.search_space.knobs import Config
from autotune.search_space.space import Space

STARTUP_TRIALS = 8  # one batch: the sampler is only asked once there is something to learn from


class Proposer:
    """A study in memory over the positions of knob values. The database is the only record."""

    def __init__(self, space: Space, seed: int) -> None:
        self.space = space
        self.distributions: dict[str, BaseDistribution] = {
            knob.name: IntDistribution(0, len(knob.values) - 1)
            if knob.ordered
            else CategoricalDistribution(range(len(knob.values)))
            for knob in space.knobs
        }
        sampler = optuna.samplers.TPESampler(n_startup_trials=STARTUP_TRIALS, seed=seed % 2**32)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # or it announces the study
        self.study = optuna.create_study(sampler=sampler)
        optuna.logging.set_verbosity(verbosity)

    def tell(self, config: Config, seconds: float) -> None:
        places = {knob.name: knob.values.index(config[knob.name]) for knob in self.space.knobs}
        self.study.add_trial(
            optuna.trial.create_trial(
                params=places, distributions=self.distributions, value=math.log(seconds)
            )
        )

    def propose(self, count: int) -> list[Config]:
        """Legal configs. The sampler knows no constraints, so its choices are refitted."""
        found = []
        for _ in range(count):
            trial = self.study.ask(self.distributions)
            self.study.tell(trial, state=optuna.trial.TrialState.FAIL)  # asked, but not measured
            chosen = {knob.name: knob.values[trial.params[knob.name]] for knob in self.space.knobs}
            found.append(self.space.refit(chosen))
        return [config for config in found if config]
