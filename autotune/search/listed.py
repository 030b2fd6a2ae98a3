"""A space that is a list of dicts, about which nothing else is known."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from autotune.search_space.knob_features import ABSENT, KnobFeatures, label
from autotune.search_space.knobs import Config, Knob, Settings

Given = Mapping[Any, Any]


class ListedSpace:
    """A list of dicts as a space. Its configs hold each value's position, so any type will do."""

    default = None

    def __init__(self, configs: Sequence[Given], *, derived: bool = True) -> None:
        """With `derived`, features also say how numbers factor, and give their products."""
        names = dict.fromkeys(name for config in configs for name in config)
        labels = [tuple(label(config.get(name, ABSENT)) for name in names) for config in configs]
        self._values = {name: sorted({row[n] for row in labels}) for n, name in enumerate(names)}
        self._positions = [{v: n for n, v in enumerate(values)} for values in self._values.values()]
        self._names = [str(place) for place in range(len(names))]
        self._given: dict[tuple[Any, ...], Given] = {}
        for row, config in zip(labels, configs, strict=True):
            self._given.setdefault(self._key(row), config)
        self._configs: list[Config] = [dict(zip(self._names, k, strict=True)) for k in self._given]
        self._places = np.array(list(self._given), np.int32, order="F")  # scanned by column
        self._neighbours: dict[tuple[Any, ...], list[Config]] = {}
        self.knobs = [
            Knob(own, tuple(range(len(values))), 0)
            for own, values in zip(self._names, self._values.values(), strict=True)
        ]
        values = {name: [value for _, value in own] for name, own in self._values.items()}
        self.describe = KnobFeatures(values, derived=derived)

    def __iter__(self) -> Iterator[Config]:
        return iter(self._configs)

    def given(self, config: Settings) -> Given:
        return self._given[tuple(config.values())]

    def own(self, given: Given) -> Config | None:
        """The config with the same values, if there is one."""
        key = self._key(label(given.get(name, ABSENT)) for name in self._values)
        return dict(zip(self._names, key, strict=True)) if key in self._given else None

    def sample(self, count: int, seed: int = 0) -> list[Config]:
        return random.Random(seed).sample(self._configs, min(count, len(self._configs)))

    def neighbours(self, config: Settings) -> list[Config]:
        """The configs that differ in the fewest knobs: one, if the list has any such."""
        if (key := tuple(config.values())) not in self._neighbours:
            differences = (self._places != np.array(key, np.int32)).sum(axis=1, dtype=np.int16)
            fewest = differences[differences > 0].min(initial=len(self._names))
            places = np.flatnonzero(differences == fewest)
            self._neighbours[key] = [self._configs[place] for place in places]
        return self._neighbours[key]

    def mutate(self, config: Settings, rng: random.Random) -> Config | None:
        return rng.choice(near) if (near := self.neighbours(config)) else None

    def refit(self, config: Mapping[str, object]) -> Config | None:
        reach = [len(knob.values) for knob in self.knobs]
        gaps = np.abs(self._places - np.array([config[name] for name in self._names])) / reach
        return self._configs[int(gaps.sum(axis=1).argmin())]

    def features(self, config: Settings) -> dict[str, float]:
        return self.describe(self.given(config))

    def _key(self, labels: Iterable[tuple[bool, Any]]) -> tuple[Any, ...]:
        """Each value's position, or None for one that the list lacks."""
        return tuple(map(dict.get, self._positions, labels))
