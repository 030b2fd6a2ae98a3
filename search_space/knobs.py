"""Knobs: the named choices that a template leaves open."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeGuard, TypeVar, cast

from autotune.compiler.errors import Error
from autotune.compiler.ir.extents import is_dynamic

Value = int | float | str | bool
Config = dict[str, Value]
Settings = Mapping[str, Value]
Pick = Callable[[Sequence[Value]], Value]

SHORT = 256  # values; no built-in knob has more

V = TypeVar("V", bound=Value)
Preferred: TypeAlias = V | Callable[[], V]  # a function is called only if the value is needed


@dataclass(frozen=True)
class Knob:
    """One tunable choice. Numeric values rise, so that neighbours in the list behave alike."""

    name: str
    values: tuple[Value, ...]
    default: Value
    meaning: str = ""

    @cached_property
    def ordered(self) -> bool:
        return {*map(type, self.values)} <= {int, float}

    def place(self, value: Any) -> int:
        """A value's position. A user's knob may have millions of numbers, which are bisected."""
        if len(self.values) > SHORT and self.ordered:
            return min(bisect_left(self.values, value), len(self.values) - 1)
        return self.values.index(value)

    def nearest(self, wanted: object) -> Value | None:
        if len(self.values) <= SHORT or not self.ordered:
            return nearest(self.values, wanted)
        return self.values[self.place(wanted)] if type(wanted) in (int, float) else None

    def allows(self, value: object) -> bool:
        return value == (own := self.nearest(value)) and type(value) is type(own)

    def neighbours(self, value: Value) -> list[Value]:
        """The other values, nearest first. An ordered knob reaches two steps each way."""
        place, reach = self.place(value), 2 if self.ordered else len(self.values)
        near = range(max(place - reach, 0), min(place + reach + 1, len(self.values)))
        return [self.values[other] for other in sorted(near, key=lambda n: abs(n - place))[1:]]

    def encode(self, value: Value) -> float:
        """A number for the cost model."""
        if isinstance(value, str):
            return float(self.place(value))
        return math.copysign(math.log2(1 + abs(value)), value)

    @staticmethod
    def distance(one: Value, other: Value) -> float:
        """The log2 distance between two numbers. Values of other kinds are equal or far apart."""
        if type(one) is int and type(other) is int:
            return abs(math.log2((1 + one) / (1 + other)))
        return 0.0 if one == other else 100.0


def powers(low: int, high: int) -> list[int]:
    """The powers of two from `low` to `high`."""
    return [1 << shift for shift in range(low.bit_length() - 1, high.bit_length())]


def up_to(limit: int, values: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted(value for value in values if value <= limit))


def switch(offered: bool) -> tuple[bool, ...]:
    """The values of a knob that is off, and can be turned on if it is `offered`."""
    return (False, True) if offered else (False,)


class IllegalError(Error):
    """The decisions so far lead to no config. The message is the rule that they break."""


class Decisions:
    """One pass through a space's knobs. Which knobs come later may depend on the earlier values.

    A knob takes the value nearest to the `given` one. Failing that, it takes what `pick` says, or
    its default.
    """

    def __init__(self, given: Mapping[str, object], pick: Pick | None = None) -> None:
        self.given, self._pick = given, pick
        self.config: Config = {}
        self.knobs: list[Knob] = []
        self.fixed: Config = {}  # the decisions that had no choice

    def take(self, knob: Knob) -> Value:
        value = knob.nearest(self.given.get(knob.name))
        if value is None:
            value = self._pick(knob.values) if self._pick else knob.default
        self.config[knob.name] = value
        self.knobs.append(knob)
        return value

    def choose(self, name: str, values: Sequence[V], preferred: Preferred[V], meaning: str) -> V:
        """Declare a knob and take its value. A single value is no knob."""
        if any(map(is_dynamic, values)):  # a config holds numbers, so a hint gives its own
            values = [*dict.fromkeys(map(_plain, values))]
        if len(values) == 1:
            self.fixed[name] = values[0]
            return values[0]
        default = nearest(values, self.given.get(name))
        if default is None:
            default = values[0] if self._pick else nearest_preferred(values, preferred)
        return cast(V, self.take(Knob(name, tuple(values), default, meaning)))


def nearest(values: Sequence[V], wanted: object) -> V | None:
    """The value that equals `wanted`, or among sizes the nearest on a log scale."""
    if wanted in values:
        return values[values.index(wanted)]
    if _is_size(wanted) and all(map(_is_size, values)):
        return min(values, key=lambda own: Knob.distance(own, wanted))
    return None


def _is_size(value: object) -> TypeGuard[int]:
    return type(value) is int and value >= 0


def nearest_preferred(values: Sequence[V], preferred: Preferred[V]) -> V:
    wanted = preferred() if callable(preferred) else preferred
    found = nearest([*map(_plain, values)], _plain(wanted))
    return _plain(values[0]) if found is None else found


def _plain(value: V) -> V:
    return cast(V, int(value)) if is_dynamic(value) else value


def stage_of(knob: str) -> str:
    """The stage that a knob such as `blur_x.at` decides about; empty if it names none."""
    return knob.partition(".")[0] if "." in knob else ""


def shares_work(knob: str) -> bool:
    """Whether a knob says how work is shared among cores or blocks."""
    sharing = {"parallel", "parts", "task", "share", "ranges"}
    return not sharing.isdisjoint(knob.split(".")[1:] or [knob])
