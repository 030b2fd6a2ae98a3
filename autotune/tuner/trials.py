"""The tuning loop: ask for a batch of configs, measure them, and tell the strategy their costs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from autotune.search.strategy import Strategy
from autotune.search_space.knobs import Config
from autotune.tuner.budget import Budget

Cost = tuple[Config, float | None]  # seconds, or None for a failure
Measure = Callable[[Sequence[Config]], Iterable[Cost]]  # it may stop early when the time is up


@dataclass(frozen=True)
class Round:
    """A run of trials with nothing between them. Counts include the trials of earlier runs."""

    done: int  # when it starts
    until: int
    batch: int
    first: int = 0  # the count when the budget began
    since_best: int = 0  # trials with no new best, in a run that stops by itself
    is_over: Callable[[], bool] = lambda: False  # asked after each batch


def run_trials(strategy: Strategy, measure: Measure, budget: Budget, own: Round) -> bool:
    """Go on until the round or the budget ends. Return False if the configs ran out first."""
    done = own.done
    while count := budget.trials_left(done, min(own.batch, own.until - done)):
        if not (configs := strategy.ask(count, budget.progress(done, own.first, own.since_best))):
            return False
        for config, seconds in measure(configs):
            strategy.tell(config, seconds)
            done += 1
        if own.is_over():
            break
    return True
