"""What a strategy is given, and the bookkeeping that every strategy needs."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Protocol

from autotune.search_space.knobs import Config, Knob, Settings

Identity = frozenset[object]
Features = Mapping[str, float]
Run = Sequence[tuple[Features, float | None]]  # one problem's trials; None is a failure

DISTINCT = 1.05  # two timings closer than this have no order worth predicting
# A problem's breadth and samples where a config is only knobs, which take microseconds to describe.
KNOBS_BREADTH, KNOBS_SAMPLES = 48, 512


class Searchable(Protocol):
    """What a strategy sees of a space, which may be too large to list."""

    @property
    def knobs(self) -> Sequence[Knob]: ...

    @property
    def default(self) -> Config | None: ...

    def __iter__(self) -> Iterator[Config]: ...

    def sample(self, count: int, seed: int = 0) -> list[Config]: ...

    def mutate(self, config: Settings, rng: random.Random) -> Config | None: ...

    def refit(self, config: Mapping[str, object]) -> Config | None: ...


@dataclass(frozen=True)
class Problem:
    space: Searchable
    features: Callable[[Settings], Features]
    seed: int = 0
    starts: Sequence[Config] = ()  # worth measuring first, such as the winners of similar problems
    history: Sequence[Run] = ()  # earlier runs on related problems, the most alike first
    breadth: int = 8  # candidates that can be bred and described for each trial
    samples: int = 0  # random candidates for each batch; none where a random config is mostly poor


@dataclass
class RankAccuracy:
    """Of the pairs of trials in one batch whose times differ, how many the model ranked right."""

    right: int = 0
    pairs: int = 0


class Strategy(ABC):
    """Ask for configs, and tell what they cost. No config that was told is asked again."""

    batch = 8  # the preferred number of configs for one `ask`
    thorough = False  # if true, the tuner never stops early for lack of gains

    def __init__(self, problem: Problem) -> None:
        self.problem, self.space = problem, problem.space
        self.rng = random.Random(problem.seed)
        self.told: dict[Identity, tuple[Config, float | None]] = {}
        self._forecasts: list[dict[Identity, float]] = []

    def ask(self, count: int, progress: float) -> list[Config]:
        """Up to `count` new configs; none once the space is used up.

        `progress` is the share of the budget that is spent.
        """
        default = [] if self.space.default is None else [self.space.default]
        chosen = self.unmeasured([*default, *self.propose(count, progress)])[:count]
        for draws in (count, count + len(self.told)):  # the second sample must hold new configs
            if len(chosen) < count:
                chosen = self.unmeasured([*chosen, *self.fresh(draws)])[:count]
        predictions = zip(map(self.identity, chosen), self.predict(chosen), strict=False)
        self._forecasts.append(dict(predictions))
        return chosen

    def tell(self, config: Config, seconds: float | None) -> None:
        self.told[self.identity(config)] = (config, seconds)

    @abstractmethod
    def propose(self, count: int, progress: float) -> list[Config]:
        """The configs to measure next, best first. Random ones make up for too few."""

    def predict(self, configs: Sequence[Config]) -> Sequence[float]:
        """The cost model's score for each config, if there is a model. Higher is faster."""
        return ()

    @property
    def rank_accuracy(self) -> RankAccuracy:
        found = RankAccuracy()
        for forecast in self._forecasts:
            timed = [(self.told[k][1], score) for k, score in forecast.items() if k in self.told]
            ordered = sorted((seconds, score) for seconds, score in timed if seconds)
            for (quick, high), (slow, low) in combinations(ordered, 2):
                if slow > DISTINCT * quick and high != low:
                    found.pairs += 1
                    if high > low:
                        found.right += 1
        return found

    def identity(self, config: Settings) -> Identity:
        return frozenset(config.items())

    def fresh(self, count: int) -> list[Config]:
        return self.space.sample(count, seed=self.rng.getrandbits(32))

    def unmeasured(self, configs: Iterable[Config]) -> list[Config]:
        """The distinct configs that have not been told, in their order."""
        distinct = {self.identity(config): config for config in configs}
        return [config for identity, config in distinct.items() if identity not in self.told]
