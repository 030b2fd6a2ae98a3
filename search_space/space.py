"""A space: the configs that a function's decisions can lead to."""

from __future__ import annotations

import itertools
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from autotune.compiler.errors import InvalidTypeError, InvalidValueError, unknown
from autotune.search_space.knobs import (
    SHORT,
    Config,
    Decisions,
    IllegalError,
    Knob,
    Pick,
    Settings,
    Value,
    stage_of,
)

MAX_LISTED = 20_000  # combinations of fixed knobs; listing them takes a few tenths of a second
PROBES = 16  # random passes that look for the knobs which the default lacks
DRAWS = 60  # random draws for one sample, and then steps of a walk
MAX_REPEATS = 300  # duplicate samples in a row, after which the space counts as exhausted
COUNT_SECONDS = 3.0  # of processor time: as long as a person will wait for a description

Given = Mapping[str, object]


@dataclass(frozen=True)
class Count:
    configs: int
    exact: bool  # otherwise `configs` is an estimate
    knobs: tuple[Knob, ...]  # the default's; if `exact`, with the values that some config uses
    others: tuple[str, ...]  # knobs that only other configs have


@dataclass(frozen=True)
class Outcome:
    """Where one pass through the decisions led."""

    config: Config
    knobs: list[Knob]
    fixed: Config  # the decisions that had no choice
    result: Any = None  # what the space's function returned
    fault: str | None = None  # the rule that the config breaks

    @property
    def combinations(self) -> int:
        return math.prod(len(knob.values) for knob in self.knobs)


class Space:
    """The legal configs of a template. Each one compiles, runs and gives the right result."""

    constraints: Sequence[str] = ()  # the rules that a user has given to tie knobs

    def __init__(
        self,
        generate: Callable[[Decisions], Any],
        max_listed: int = MAX_LISTED,
        upgrade: Callable[[Given, Space], Given] | None = None,
    ) -> None:
        """`generate` declares knobs as it goes, and raises `IllegalError` if a rule is broken.

        `upgrade` rewrites a config of an earlier release. A space that has one also takes configs
        that leave knobs out, as the earlier ones do.
        """
        self._generate, self._max_listed, self._upgrade = generate, max_listed, upgrade
        self._cached = lru_cache(512)(lambda items: self._decide(dict(items)))

    @property
    def default(self) -> Config:
        return dict(self._default.config)

    @property
    def knobs(self) -> Sequence[Knob]:
        """The default's knobs. Other configs may have others."""
        return self._default.knobs

    @property
    def size(self) -> int:
        """The number of configs; an upper bound if the space is too large to list."""
        return self._bound if self.listed is None else len(self.listed)

    @cached_property
    def listed(self) -> list[Config] | None:
        limit = self._max_listed
        return list(self) if self._default.combinations <= limit and self._bound <= limit else None

    def __iter__(self) -> Iterator[Config]:
        return (outcome.config for outcome in self._outcomes() if not outcome.fault)

    def outcome(self, config: Given) -> Outcome:
        """The config nearest to a given one. Knobs that it leaves out take their defaults."""
        config = self._upgrade(config, self) if self._upgrade else config
        if "_default" in vars(self) and config == self._default.config:
            return self._default
        return self._cached(
            frozenset(item for item in config.items() if isinstance(item[1], Value))
        )

    def count(self, seconds: float = COUNT_SECONDS) -> Count:
        """Count the configs. If that takes too long, use Knuth's estimate from random passes."""
        start, rng = time.process_time(), random.Random(0)
        seen: list[Outcome] = []
        for outcome in self._outcomes():
            seen += [] if outcome.fault else [outcome]
            if time.process_time() > start + seconds / 2:
                break
        else:
            used = {item for outcome in seen for item in outcome.config.items()}
            knobs = (
                replace(knob, values=tuple(v for v in knob.values if (knob.name, v) in used))
                for knob in self.knobs
            )
            return Count(len(seen), True, tuple(knobs), self._others(seen))
        seen = [self._decide({}, rng.choice)]
        while time.process_time() < start + seconds:
            seen.append(self._decide({}, rng.choice))
        total = sum(outcome.combinations for outcome in seen if not outcome.fault)
        return Count(max(total // len(seen), 1), False, tuple(self.knobs), self._others(seen))

    def sample(self, count: int, seed: int = 0) -> list[Config]:
        """Distinct configs of random decisions: `count` of them, unless the space has fewer."""
        rng = random.Random(seed)
        if self.listed is not None:
            return [dict(c) for c in rng.sample(self.listed, min(count, len(self.listed)))]
        found: dict[frozenset[object], Config] = {}
        config, repeats = self.default, 0
        while len(found) < count and repeats < MAX_REPEATS:
            config = self._draw(rng, config)
            repeats = repeats + 1 if frozenset(config.items()) in found else 0
            found[frozenset(config.items())] = dict(config)
        return list(found.values())

    def neighbours(self, config: Settings) -> list[Config]:
        """The configs that differ in one knob, and in others only as far as they then must."""
        own, found = self.outcome(config), dict[frozenset[object], Config]()
        for knob in own.knobs:
            for value in knob.neighbours(own.config[knob.name]):
                if legal := self._legal(own.config | {knob.name: value}):
                    found[frozenset(legal.items())] = legal
        return list(found.values())

    def mutate(self, config: Settings, rng: random.Random) -> Config | None:
        """A random config near this one, or None if the change is illegal.

        It changes one stage's decisions, or the same decision of every stage.
        """
        own = self.outcome(config)
        if not (knobs := [knob for knob in own.knobs if knob.values[1:]]):
            return None
        first, kind = rng.choice(knobs), rng.random()
        stage, moved = stage_of(first.name), dict(own.config)
        moved[first.name] = value = rng.choice(first.neighbours(moved[first.name]))
        if kind < 0.2:  # the later decisions follow it, as their defaults would
            moved = dict(itertools.islice(moved.items(), own.knobs.index(first) + 1))
        elif kind < 0.4 and stage:
            decision = first.name.removeprefix(stage)
            moved |= {n: value for n in moved if n.removeprefix(stage_of(n)) == decision}
        elif kind < 0.7:
            same = [knob for knob in knobs if stage_of(knob.name) == stage]
            for knob in rng.choices(same, k=rng.randint(1, 2)):
                moved[knob.name] = rng.choice(knob.neighbours(own.config[knob.name]))
        return self._legal(moved)

    def encode(self, config: Settings) -> dict[str, float]:
        own = self.outcome(config)
        return {knob.name: knob.encode(own.config[knob.name]) for knob in own.knobs}

    def contains(self, config: object) -> bool:
        return isinstance(config, Mapping) and self._fault(config) is None

    def check(self, config: object) -> Config:
        """The config with every knob, or an error that says why it is not in this space."""
        if not isinstance(config, Mapping):
            raise InvalidTypeError(f"a config maps knob names to values; {config!r} does not.")
        if fault := self._fault(config):
            raise InvalidValueError(f"the config is not in this workload's space: {fault}")
        return dict(self.outcome(config).config)

    def edited(self, changes: Given) -> Config:
        """The default with some knobs changed. Later knobs follow, if the space lets them."""
        return self.check(changes if self._upgrade else {**self.default, **changes})

    def refit(self, config: Given) -> Config | None:
        """A config from another space, carried over by knob name, if a near one is legal."""
        return self._legal(self.outcome(config).config)

    def adopt(self, changes: Given) -> Config:
        """The default with changes from another space: all of them, or as many as are legal."""
        taken: dict[str, object] = {}
        for change in (changes, *({name: value} for name, value in changes.items())):
            taken = taken if self.outcome({**taken, **change}).fault else {**taken, **change}
        return dict(self.outcome(taken).config) if taken else self.default

    def default_given(self, given: Given) -> Outcome:
        """If the preferred values are illegal, a knob falls back to its first, the safest."""
        preferred = self._cached(frozenset(given.items()))
        one = (self._decide({k.name: k.values[0], **given}) for k in reversed(preferred.knobs))
        legal = (each for each in itertools.chain([preferred], one) if not each.fault)
        return next(legal, None) or self._decide(given, lambda values: values[0])

    @cached_property
    def _default(self) -> Outcome:
        return self.default_given({})

    @cached_property
    def _bound(self) -> int:
        rng = random.Random(0)
        passes = (self._default, *(self._decide({}, rng.choice) for _ in range(PROBES)))
        knobs = sorted(
            (k for outcome in passes for k in outcome.knobs), key=lambda k: len(k.values)
        )
        return math.prod({knob.name: len(knob.values) for knob in knobs}.values())

    def _decide(self, given: Given, pick: Pick | None = None) -> Outcome:
        decisions = Decisions(given, pick)
        try:
            result, fault = self._generate(decisions), None
        except IllegalError as error:
            result, fault = None, str(error)
        return Outcome(decisions.config, decisions.knobs, decisions.fixed, result, fault)

    def _outcomes(self) -> Iterator[Outcome]:
        """Every pass, depth first."""
        given: Config = {}
        while True:
            yield (outcome := self._decide(given, lambda values: values[0]))
            given = dict(outcome.config)
            for knob in reversed(outcome.knobs):
                if (later := knob.place(given.pop(knob.name)) + 1) < len(knob.values):
                    given[knob.name] = knob.values[later]
                    break
            else:
                return

    def _others(self, outcomes: list[Outcome]) -> tuple[str, ...]:
        names = {name for outcome in outcomes for name in outcome.config}
        return tuple(sorted(names - self._default.config.keys()))

    def _draw(self, rng: random.Random, last: Config) -> Config:
        """A fresh draw. Where few are legal, a random walk from the `last` one."""
        for _ in range(DRAWS):
            if not (outcome := self._decide({}, rng.choice)).fault:
                return outcome.config
        for _ in range(DRAWS):
            last = self.mutate(last, rng) or last
        return last

    def _legal(self, config: Given) -> Config | None:
        outcome = self.outcome(config)
        return None if outcome.fault else dict(outcome.config)

    def _fault(self, config: Given) -> str | None:
        try:
            config = self._upgrade(config, self) if self._upgrade else config
        except InvalidValueError as error:
            return str(error)
        own, default = self.outcome(config), self._default.config
        knobs = {name: Knob(name, (value,), value) for name, value in own.fixed.items()}
        knobs |= {knob.name: knob for knob in own.knobs}
        for name, value in config.items():
            # In an edited default, the edit may have taken a later knob or its value away.
            if name in default and (value, type(value)) == (default[name], type(default[name])):
                continue
            if name not in knobs:
                return _unknown_knob(str(name), own.config)
            if not knobs[name].allows(value):
                return f"{name} is {value!r}, not one of {_listed(knobs[name].values)}."
        for name in (name for name in own.config if name not in config and not self._upgrade):
            return f"it has no value for {name!r}."
        return own.fault and f"it breaks the constraint that {own.fault}."


def _listed(values: Sequence[Value]) -> str:
    if len(values) <= SHORT:
        return str([*values])
    return f"the {len(values):,} values from {values[0]!r} to {values[-1]!r}"


def _unknown_knob(name: str, config: Config) -> str:
    """A near name is sought in the knob's own stage, as another stage's would mislead."""
    stage, stages = stage_of(name), dict.fromkeys(filter(None, map(stage_of, config)))
    if not (stage and stages):
        return unknown("knob", name, config)
    if stage not in stages:
        return (
            f"unknown knob {name!r}, of an {unknown('tunable stage', stage, stages)}. A stage that "
            "is always inlined has no knobs, and a reduction is named for its kind."
        )
    own = {n.removeprefix(f"{stage}."): v for n, v in config.items() if stage_of(n) == stage}
    made = " ".join(f"{stage}.{decision}={value}" for decision, value in own.items())
    return (
        f"stage {stage!r} has an {unknown('knob', name.removeprefix(f'{stage}.'), own)}. "
        f"Other values may bring in other knobs; this config has {made}."
    )
