"""The space of fixed knobs and constraints, as users write one. Only a small one is listed."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import Any

from autotune.search_space.knobs import Config, Decisions, IllegalError, Knob, Settings, Value
from autotune.search_space.space import Given, Space

# The most combinations that one search for a legal config tests. Each takes a few microseconds.
MAX_TESTED, MAX_TESTED_FOR_SAMPLE = 2_000_000, 2000
MAX_TESTED_FOR_MANY = 100_000  # by all the searches of one call, or to list a small space
DRAWS = 8  # random combinations for each sample, before the rest are found by backtracking
FEW_CONFIGS = 2000  # a space with no more is listed
FEW_VALUES = 32  # a mutation of a knob with more values than this prefers the near ones
LEAST_STEP = 0.01  # of a value's position; a smaller change of a huge knob would waste a trial

Constraints = Mapping[str, Callable[[Config], object]]


class Grid(Space):
    """The combinations of the knobs' values that keep every constraint."""

    def __init__(self, knobs: Sequence[Knob], constraints: Constraints) -> None:
        def generate(decisions: Decisions) -> None:
            config = {knob.name: decisions.take(knob) for knob in knobs}
            if broken := self._broken(config):
                raise IllegalError(broken)

        super().__init__(generate)
        self._knobs, self._tests, self.constraints = knobs, constraints, [*constraints]
        self._varied = [knob for knob in knobs if len(knob.values) > 1]
        self._values = {knob.name: knob.values for knob in knobs}

    @staticmethod
    def of(values: Mapping[str, Sequence[Value]], constraints: Constraints) -> Grid | None:
        """The grid whose default is the first legal combination, or None if none is found."""
        knobs = [Knob(name, tuple(own), own[0]) for name, own in values.items()]
        default = next(_Backtracking(values, constraints, MAX_TESTED).solutions(), None)
        if default is None:
            return None
        rising = (replace(k, values=tuple(sorted(k.values))) if k.ordered else k for k in knobs)
        return Grid([replace(knob, default=default[knob.name]) for knob in rising], constraints)

    def __iter__(self) -> Iterator[Config]:
        return _Backtracking(self._values, self._tests, math.inf).solutions()

    def sample(self, count: int, seed: int = 0) -> list[Config]:
        """Distinct configs. They are drawn evenly, unless few combinations are legal."""
        rng, (first, is_whole) = random.Random(seed), self._first
        if is_whole:
            return [*map(dict, rng.sample(first, min(count, len(first))))]
        draws = max(DRAWS * count, FEW_CONFIGS)
        drawn = map(self._combination, islice(_shuffled(self._bound, rng), draws))
        found = (config for config in drawn if not self._broken(config))
        distinct: dict[tuple[Value, ...], Config] = {}
        configs = chain(found, self._scattered(rng), map(dict, first))
        while len(distinct) < count and (config := next(configs, None)) is not None:
            distinct[tuple(config.values())] = config
        return [*distinct.values()]

    def mutate(self, config: Settings, rng: random.Random) -> Config | None:
        """Change one knob. If that breaks a constraint, a second one may move to mend it."""
        if not self._varied:
            return None
        others = [min(len(knob.values), FEW_VALUES) - 1 for knob in self._varied]
        (knob,) = rng.choices(self._varied, others)
        moved = {**config, knob.name: _another(knob, config[knob.name], rng)}
        if not self._broken(moved):
            return moved
        other = rng.choice(self._varied)
        moved[other.name] = _another(other, config[other.name], rng)
        return None if self._broken(moved) else moved

    def neighbours(self, config: Settings) -> list[Config]:
        own, found = self.outcome(config).config, dict[tuple[Value, ...], Config]()
        for knob in self._varied:
            for value in knob.neighbours(own[knob.name]):
                if legal := self._mended(own | {knob.name: value}, keep=knob):
                    found[tuple(legal.values())] = legal
        return [*found.values()]

    def refit(self, config: Given) -> Config | None:
        return self._mended(dict(self.outcome(config).config))

    @cached_property
    def _bound(self) -> int:
        return math.prod(len(knob.values) for knob in self._knobs)

    @cached_property
    def _first(self) -> tuple[list[Config], bool]:
        """The first configs, and whether they are all. Draws can miss so few."""
        search = _Backtracking(self._values, self._tests, MAX_TESTED_FOR_MANY)
        found = [*islice(search.solutions(), FEW_CONFIGS + 1)]
        return found or [self.default], len(found) <= FEW_CONFIGS and search.left > 0

    def _scattered(self, rng: random.Random) -> Iterator[Config]:
        """The legal configs that come next after random combinations. They may repeat."""
        left: float = MAX_TESTED_FOR_MANY
        while left > 0:
            search = _Backtracking(self._values, self._tests, MAX_TESTED_FOR_SAMPLE, rng)
            yield from islice(search.solutions(), 1)
            left -= MAX_TESTED_FOR_SAMPLE - search.left + len(self._values)

    def _combination(self, number: int) -> Config:
        config = {}
        for knob in self._knobs:
            number, place = divmod(number, len(knob.values))
            config[knob.name] = knob.values[place]
        return config

    def _broken(self, config: Config) -> str | None:
        for sentence, holds in self._tests.items():
            if not holds(config):
                return sentence
        return None

    def _mended(self, config: Config, keep: Knob | None = None) -> Config | None:
        """The config if it is legal, or else one that is a step away in one knob."""
        if not self._broken(config):
            return config
        others = (knob for knob in self._varied if knob is not keep)
        changed = (config | {k.name: v} for k in others for v in k.neighbours(config[k.name]))
        return next((each for each in changed if not self._broken(each)), None)


class _Backtracking:
    """Finds legal combinations in order, by conflict-directed backjumping.

    A constraint that fails has read only some knobs, so trying other values of the rest is skipped.
    """

    def __init__(
        self,
        values: Mapping[str, Sequence[Value]],
        constraints: Constraints,
        most: float,
        rng: random.Random | None = None,
    ) -> None:
        """It tests `most` combinations at most. With `rng`, each knob starts at a random value."""
        self._values, self._tests, self.left = [*values.items()], constraints.values(), most
        self._starts = [rng.randrange(len(own)) if rng else 0 for own in values.values()]
        self._config = {name: own[0] for name, own in values.items()}

    def solutions(self, depth: int = 0) -> Generator[Config, None, set[str]]:
        """Vary the knobs from `depth` on. Return the earlier ones whose change could find more."""
        if depth == len(self._values):
            self.left -= 1
            if broken := next((test for test in self._tests if not test(self._config)), None):
                return _knobs_read(broken, self._config)
            yield dict(self._config)
            return set(self._config)
        (name, values), conflicts = self._values[depth], set[str]()
        for step in range(len(values)):
            self._config[name] = values[(self._starts[depth] + step) % len(values)]
            found = (yield from self.solutions(depth + 1)) if self.left > 0 else set()
            if name not in found:
                return found
            conflicts |= found
        return conflicts - {name}


class _Watched(Mapping[str, Value]):
    """A config that notes which knobs are read."""

    def __init__(self, config: Config) -> None:
        self._config, self.read = config, set[str]()

    def __getitem__(self, name: str) -> Value:
        self.read.add(name)
        return self._config[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._config)

    def __len__(self) -> int:
        return len(self._config)


def _knobs_read(test: Callable[[Any], object], config: Config) -> set[str]:
    """The knobs that a failed test depends on. If it needs a real dict, that may be any."""
    watched = _Watched(config)
    try:
        return set(config) if test(watched) else watched.read
    except Exception:
        return set(config)


def _shuffled(count: int, rng: random.Random) -> Iterator[int]:
    """The numbers below `count` in a random order: Fisher-Yates, storing only what has moved."""
    moved: dict[int, int] = {}
    for place in range(count):
        other = rng.randrange(place, count)
        yield moved.get(other, other)
        moved[other] = moved.pop(place, place)


def _another(knob: Knob, value: Value, rng: random.Random) -> Value:
    count, place = len(knob.values), knob.place(value)
    if count <= FEW_VALUES or not knob.ordered:
        return knob.values[(place + rng.randrange(1, count)) % count]
    least = max(place * LEAST_STEP, 1)
    step = int(least * (max(place, count - 1 - place) / least) ** rng.random())  # log-uniform
    return knob.values[rng.choice([n for n in (place - step, place + step) if 0 <= n < count])]
