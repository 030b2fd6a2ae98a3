"""Strategies that choose which configs to measure. They know nothing of compilers or databases."""

import importlib

from autotune.search.strategy import Problem, Strategy

# Named by module, so that Optuna and XGBoost load only when they are used.
STRATEGIES = {
    "default": ("autotune.search.guided", "GuidedSearch"),
    "random": ("autotune.search.baseline", "RandomSearch"),
}


def make_strategy(name: str, problem: Problem) -> Strategy:
    module, attribute = STRATEGIES[name]
    strategy: Strategy = getattr(importlib.import_module(module), attribute)(problem)
    return strategy
