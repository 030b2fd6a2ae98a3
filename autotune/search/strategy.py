"""What a strategy is given, and the bookkeeping that every strategy needs."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from autotune.search_space.knobs import Config, Settings
from autotune.search_space.space import Space

Features = Mapping[str, float]
Run = Sequence[tuple[Features, float | None]]  # one problem's trials; None is a failure


@dataclass(frozen=True)
class Problem:
    space: Space
    features: Callable[[Settings], Features]
    seed: int = 0
    starts: Sequence[Config] = ()  # worth measuring first, such as the winners of similar problems
    history: Sequence[Run] = ()  # earlier runs on related problems


class Strategy(ABC):
    """Ask for configs, and tell what they cost. No config that was told is asked again."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.space = problem, problem.space
        self.rng = random.Random(problem.seed)
        self.told: dict[tuple[object, ...], tuple[Config, float | None]] = {}

    def ask(self, count: int, progress: float) -> list[Config]:
        """Up to `count` new configs; none once the space is used up.

        `progress` is the share of the budget that is spent.
        """
        chosen = self.unmeasured([self.space.default, *self.propose(count, progress)])[:count]
        for draws in (count, count + len(self.told)):  # the second cannot all have been told
            if len(chosen) < count:
                chosen = self.unmeasured([*chosen, *self.fresh(draws)])[:count]
        return chosen

    def tell(self, config: Config, seconds: float | None) -> None:
        self.told[self.identity(config)] = (config, seconds)

    @abstractmethod
    def propose(self, count: int, progress: float) -> list[Config]:
        """The configs to measure next, best first. Random ones make up for too few."""

    def identity(self, config: Settings) -> tuple[object, ...]:
        return tuple(config[knob.name] for knob in self.space.knobs)

    def fresh(self, count: int) -> list[Config]:
        return self.space.sample(count, seed=self.rng.getrandbits(32))

    def unmeasured(self, configs: Iterable[Config]) -> list[Config]:
        """The distinct configs that have not been told, in their order."""
        distinct = {self.identity(config): config for config in configs}
        return [config for identity, config in distinct.items() if identity not in self.told]
