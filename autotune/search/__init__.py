"""Strategies that choose which configs to measure. They know nothing of compilers or databases.

Read `strategy` (the interface) and `baseline` (the simplest two). `guided` is the default: it ranks
candidates with the cost model in `model`, `boosting` and `process`, and takes some from Optuna in
`crossover`. `proposer` is Optuna alone, and `listed` is the space of `autotune.minimize`.
"""

import importlib
import numbers

from autotune.compiler.errors import InvalidValueError, unknown
from autotune.search.strategy import Problem, Strategy

# Named by module, so that Optuna and XGBoost load only when they are used.
STRATEGIES = {
    "default": ("autotune.search.guided", "GuidedSearch"),
    "optuna": ("autotune.search.proposer", "OptunaSearch"),
    "xgboost": ("autotune.search.guided", "ModelSearch"),
    "random": ("autotune.search.baseline", "RandomSearch"),
    "exhaustive": ("autotune.search.baseline", "ExhaustiveSearch"),
}


def check_search(name: str, seed: int) -> None:
    if name not in STRATEGIES:
        raise InvalidValueError(unknown("strategy", str(name), STRATEGIES))
    if not isinstance(seed, numbers.Integral):
        raise InvalidValueError(f"seed is a whole number, not {seed!r}.")


def check_trials(trials: int) -> None:
    if not isinstance(trials, numbers.Integral) or isinstance(trials, bool) or trials < 1:
        raise InvalidValueError(f"trials is a whole number of 1 or more, not {trials!r}.")


def make_strategy(name: str, problem: Problem) -> Strategy:
    module, attribute = STRATEGIES[name]
    strategy: Strategy = getattr(importlib.import_module(module), attribute)(problem)
    return strategy
