"""From the knobs and constraints that a user writes to a space, with errors that name a mistake."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.ir.source_locations import at_users_line
from autotune.compiler.workloads.workload import Workload
from autotune.search_space.grid import Grid
from autotune.search_space.knobs import Config, Value

MAX_KNOBS = 200
MAX_VALUES = 10_000_000  # of one knob

_Values = Mapping[str, Iterable[Value]]
_Test = Callable[[Config], object]
_Tests = Mapping[str, _Test] | Sequence[_Test]
Knobs = _Values | Callable[[Workload], _Values]
Constraints = _Tests | Callable[[Workload], _Tests]


def users_grid(owner: str, knobs: Knobs, constraints: Constraints, workload: Workload) -> Grid:
    with at_users_line():
        given = knobs(workload) if callable(knobs) else knobs
    tests = _named_tests(owner, constraints, workload)
    grid = Grid.of(knob_values(owner, given), {n: partial(_holds, t) for n, t in tests.items()})
    if grid is None:
        raise InvalidValueError(
            f"no config of {owner} for {workload} keeps its constraints: {'; '.join(tests)}."
        )
    return grid


def knob_values(owner: str, knobs: object) -> dict[str, tuple[Value, ...]]:
    """Each knob's distinct values, in the order given."""
    if not isinstance(knobs, Mapping) or len(knobs) > MAX_KNOBS:
        raise InvalidTypeError(
            f"the knobs of {owner} are a dict of up to {MAX_KNOBS} names and their values, such as "
            f"{{'tile': (8, 16)}}, not {knobs!r:.200}."
        )
    return {name: _values(owner, name, values) for name, values in knobs.items()}


def _values(owner: str, name: object, given: Any) -> tuple[Value, ...]:
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    own = tuple(islice(given, MAX_VALUES + 1)) if several else ()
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
    return own if isinstance(given, range) else tuple(dict.fromkeys(own))


def _fit(values: Sequence[Any]) -> bool:
    """Whether a record can hold these values."""
    large = (value for value in values if not (isinstance(value, str) or abs(value) < 2**63))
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
