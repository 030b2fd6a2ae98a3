"""`minimize`: the tuner's search on a black box."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

from autotune.compiler.errors import Error, InvalidTypeError, InvalidValueError
from autotune.search import check_search, check_trials, make_strategy
from autotune.search.listed import Given, ListedSpace
from autotune.search.strategy import KNOBS_BREADTH, KNOBS_SAMPLES, Problem, Strategy
from autotune.search_space.knobs import Config
from autotune.tuner.budget import Budget
from autotune.tuner.trials import Cost, Round, run_trials

STARTS = 4

Dict = TypeVar("Dict", bound=Given)
History = Iterable[Iterable[tuple[Given, float | None]]]


class SearchError(Error, RuntimeError):
    """Every config that was tried failed."""


def minimize(
    cost: Callable[[Any], float | None],
    configs: Iterable[Dict],
    trials: int = 50,
    seed: int = 0,
    history: History = (),
    *,
    strategy: str = "default",
    time_limit: float | str | None = None,
) -> Dict:
    """The fastest of the configs that `trials` calls of `cost` find. None is tried twice.

    `cost(config)` gives seconds, or None for a failure. `history` holds earlier runs on related
    problems, each a list of `(config, seconds or None)`. No call but the first starts after
    `time_limit`, which is seconds or a text such as "5m".
    """
    check_search(strategy, seed)
    check_trials(trials)
    budget = Budget(trials, time_limit)
    given = list(configs)
    if not given or not all(isinstance(config, Mapping) for config in given):
        raise InvalidTypeError("configs is a list of one or more dicts.")
    space = ListedSpace(given)
    search = make_strategy(strategy, listed_problem(space, int(seed), history))
    run_search(search, lambda config: _seconds(cost(dict(space.given(config)))), budget)
    timed = [
        (seconds, place, c) for place, (c, seconds) in enumerate(search.told.values()) if seconds
    ]
    if not timed:
        raise SearchError(f"all {len(search.told)} configs that were tried failed.")
    return cast(Dict, space.given(min(timed)[2]))


def listed_problem(space: ListedSpace, seed: int, history: History) -> Problem:
    """The search problem for a list of configs. The winner of each earlier run is tried first."""
    runs = [_checked(run) for run in history]
    orders = (sorted((t for t in run if t[1]), key=lambda trial: trial[1] or 0.0) for run in runs)
    winners = (
        next(filter(None, (space.own(config) for config, _ in order)), None) for order in orders
    )
    described = [[(space.describe(config), seconds) for config, seconds in run] for run in runs]
    return Problem(
        space,
        space.features,
        seed,
        [*filter(None, winners)][:STARTS],
        [*filter(None, described)],
        KNOBS_BREADTH,
        KNOBS_SAMPLES,
    )


def run_search(search: Strategy, cost: Callable[[Any], float | None], trials: int | Budget) -> None:
    """Run the tuning loop with `cost`, in this process, in place of a measurement."""
    budget = trials if isinstance(trials, Budget) else Budget(trials, None)

    def measure(configs: Sequence[Config]) -> Iterator[Cost]:
        for config in configs:
            if budget.trials_left(len(search.told), 1):
                yield config, cost(config)

    run_trials(search, measure, budget, Round(len(search.told), sys.maxsize, search.batch))


def _checked(run: Any) -> list[tuple[Given, float | None]]:
    trials = list(run) if isinstance(run, Iterable) else [run]
    for trial in trials:
        if not (isinstance(trial, Sequence) and len(trial) == 2 and isinstance(trial[0], Mapping)):
            raise InvalidTypeError(
                f"history is a list of runs, each a list of (config, seconds), not of {trial!r}."
            )
    return [(config, _seconds(seconds)) for config, seconds in trials]


def _seconds(value: Any) -> float | None:
    """Check a cost. None, NaN and infinity all mean failure, and give None."""
    if value is not None and (not hasattr(value, "__float__") or float(value) < 0):
        raise InvalidValueError(
            f"a cost is seconds, 0 or more, or None for a failure: not {value!r}."
        )
    return max(float(value), 1e-300) if value is not None and math.isfinite(value) else None
