"""From the knobs and constraints that a user writes to a space, with errors that name a mistake."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.ir.source_locations import at_users_line
from autotune.compiler.schedule import Schedule
from autotune.compiler.schedule.plan import Plan
from autotune.compiler.workloads.workload import Workload
from autotune.search_space.grid import Grid
from autotune.search_space.knob_features import KnobFeatures
from autotune.search_space.knobs import Config, Settings, Value

MAX_KNOBS = 200
MAX_VALUES = 10_000_000  # of one knob

_Values = Mapping[str, Iterable[Value]]
_Test = Callable[[Config], object]
_Tests = Mapping[str, _Test] | Sequence[_Test]
Knobs = _Values | Callable[[Workload], _Values]
Constraints = _Tests | Callable[[Workload], _Tests]


@dataclass
class KnobTemplate:
    """A template whose space is a user's knobs, and whose features are their values."""

    name: str
    version: int
    workload: Workload
    knobs: Knobs
    constraints: Constraints

    @cached_property
    def space(self) -> Grid:
        with at_users_line():
            given = self.knobs(self.workload) if callable(self.knobs) else self.knobs
        tests = _named_tests(self.name, self.constraints, self.workload)
        located = {sentence: partial(_holds, test) for sentence, test in tests.items()}
        if (grid := Grid.of(knob_values(self.name, given), located)) is None:
            raise InvalidValueError(
                f"no config of {self.name} for {self.workload} keeps its constraints, which "
                f"demand that {'; and that '.join(tests)}."
            )
        return grid

    def plan(self, config: Settings) -> Plan:
        """The unscheduled definition. A kernel with its own source has none, so this raises."""
        return Schedule(self.workload.definition).plan

    def features(self, config: Settings) -> dict[str, float]:
        return self._knob_features(config) | self._sizes

    @cached_property
    def _knob_features(self) -> KnobFeatures:
        return KnobFeatures({knob.name: knob.values for knob in self.space.knobs})

    @cached_property
    def _sizes(self) -> dict[str, float]:
        inputs = self.workload.inputs
        sizes = {f"{n}.{axis}": e for n, a in enumerate(inputs) for axis, e in enumerate(a.shape)}
        sizes["input_bytes"] = sum(array.nbytes for array in inputs)
        return {f"workload.{name}": math.log2(1 + size) for name, size in sizes.items()}


def knob_values(owner: str, knobs: object) -> dict[str, tuple[Value, ...]]:
    """Each knob's distinct values, in the order given."""
    if not isinstance(knobs, Mapping) or len(knobs) > MAX_KNOBS:
        raise InvalidTypeError(
            f"the knobs of {owner} are a dict of up to {MAX_KNOBS} names and their values, such as "
            f"{{'tile': (8, 16)}}, not {knobs!r:.200}."
        )
    return {name: _values(owner, name, values) for name, values in knobs.items()}


class _Checked(tuple[Value, ...]):
    """Values that have been checked, which takes a while if there are millions."""


def _values(owner: str, name: object, given: Any) -> tuple[Value, ...]:
    if isinstance(given, _Checked):
        return given
    listed = given.tolist() if isinstance(given, np.ndarray) else given
    several = isinstance(listed, Iterable) and not isinstance(listed, str | bytes)
    own = tuple(islice(listed, MAX_VALUES + 1)) if several else ()
    kinds = {*map(type, own)}
    if any(issubclass(kind, np.generic) for kind in kinds):
        own = tuple(value.item() if isinstance(value, np.generic) else value for value in own)
        kinds = {*map(type, own)}
    numbers = own if str not in kinds else [v for v in own if not isinstance(v, str)]
    plain = all(kind in (int, float, bool) or issubclass(kind, str) for kind in kinds)
    if not (isinstance(name, str) and 0 < len(own) <= MAX_VALUES and plain and _fit(numbers)):
        raise InvalidValueError(
            f"the knob {name!r} of {owner} needs 1 to {MAX_VALUES:,} values that are numbers "
            f"(finite, and within 64 bits if whole), bools or strings, not {given!r:.200}. For "
            "any other object, list names and look it up."
        )
    return _Checked(own if isinstance(given, range) else dict.fromkeys(own))


def _fit(values: Sequence[float]) -> bool:
    """Whether a record can hold these numbers."""
    large = (value for value in values if not abs(value) < 2**63)
    return all(isinstance(value, float) and math.isfinite(value) for value in large)


def _named_tests(owner: str, given: Constraints, workload: Workload) -> Mapping[str, _Test]:
    form = (
        f"the constraints of {owner} are a list of tests of a config, or a dict that names each, "
        "such as {'it fits': lambda config: config['tile'] < 64}; or a function from a workload "
        "to either"
    )
    try:
        with at_users_line():
            tests = given(workload) if callable(given) else given
    except InvalidTypeError as error:  # most likely a test was given by itself
        raise InvalidTypeError(f"{form}. With a workload: {error}") from None
    if isinstance(tests, list | tuple):
        tests = {f"test {number} holds": test for number, test in enumerate(tests, 1)}
    if not (isinstance(tests, Mapping) and all(map(callable, tests.values()))):
        raise InvalidTypeError(f"{form}. They are not {tests!r:.200}.")
    return {str(sentence): test for sentence, test in tests.items()}


def _holds(test: _Test, config: Config) -> bool:
    try:
        return bool(test(config))
    except Exception:
        with at_users_line():  # which costs more than most tests do
            raise
