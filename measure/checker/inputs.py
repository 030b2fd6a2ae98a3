"""The inputs that candidates are checked on: random data, and edge cases at tile boundaries."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autotune.compiler.ir.dtypes import Array, ArrayType, DType
from autotune.compiler.ir.formula import Formula, Term, walk
from autotune.measure.checker.memory import fenced

CHUNK = 1 << 20  # elements made at a time, to bound the temporaries
MAX_EDGE_VALUES = 384  # the most elements that an edge case replaces in one input
OUTLIER = 8.0  # large enough to dominate a sum of exponentials, small enough not to overflow it
WHOLE, ANY_SIZE = "small whole numbers", "integers of any size"

SCALES = "scales that leave sums of bytes unsaturated"
BYTE_SCALE = 2.0**-8  # it takes a product of two random bytes to a few dozen steps
# Each kind of input maps normal samples to its floats. The fallback kinds are for formulas that
# overflow on the plain ones; few formulas overflow on all of them.
_PLAIN: dict[str, Callable[[Array], Any]] = {
    "random values": lambda x: x,
    "values from 0 to 1": lambda x: np.tanh(x) * 0.45 + 0.5,
    ANY_SIZE: lambda x: x,
}
_FALLBACK: dict[str, Callable[[Array], Any]] = {
    "signs": lambda x: np.copysign(1, x),
    "small values": lambda x: np.tanh(x) / 64,
    "tiny positive values": lambda x: (np.tanh(x) + 1.1) * 2.0**-16,
    "values from 2 to 60": lambda x: np.tanh(x) * 29 + 31,
    "ones": np.ones_like,
    "zeros": np.zeros_like,
}


@dataclass(frozen=True)
class EdgeCase:
    """Values that replace a few elements of an array."""

    array: Array
    places: Array  # in the flattened array
    values: Array


@dataclass(frozen=True)
class TestInput:
    """The inputs of one call. Its edge cases are written into the arrays only inside `applied`."""

    kind: str
    arrays: tuple[Array, ...]
    case_name: str = ""
    edge_cases: tuple[EdgeCase, ...] = ()
    scalars: Mapping[str, float] = field(default_factory=dict)  # in place of the workload's floats

    @property
    def name(self) -> str:
        return f"{self.kind}, with {self.case_name}" if self.case_name else self.kind

    @contextmanager
    def applied(self) -> Iterator[tuple[Array, ...]]:
        saved = [edge_case.array.take(edge_case.places) for edge_case in self.edge_cases]
        for edge_case in self.edge_cases:
            edge_case.array.put(edge_case.places, edge_case.values)
        yield self.arrays
        for edge_case, values in zip(self.edge_cases, saved, strict=True):
            edge_case.array.put(edge_case.places, values)


class InputGenerator:
    """Makes test inputs for one formula. Inputs that hold indices are always in range.

    With `special`, they include NaN, infinity and huge integers.
    """

    def __init__(self, formula: Formula, seed: int = 0, *, special: bool = True) -> None:
        self._formula, self._seed, self._terms = formula, seed, walk(formula.outputs)
        self._rng, self._ranges = np.random.default_rng(seed), _index_ranges(self._terms)
        self._extents = [term.detail for term in self._terms if term.op == "axis"] or [1]
        self._reducers = [t.detail[0] if t.op == "reduce" else t.op for t in self._terms]
        self._special = special
        self._requantized_terms = _requantized_terms(formula, self._terms)

    def plain(self) -> list[TestInput]:
        """The test inputs that are always used. The first is ordinary data, as a user has it."""
        kinds = ["random values"]
        roots = (t for t in self._terms if t.op in ("log", "log2", "log1p", "sqrt", "pow"))
        never_negative = _never_negative(self._terms)
        if not all(never_negative[term.args[0]] for term in roots):
            kinds.insert(0, "values from 0 to 1")
        values = (term.dtype for term in self._formula.inputs if term not in self._ranges)
        if self._special and any(dtype.size > 1 and not dtype.is_float for dtype in values):
            kinds.append(ANY_SIZE)
        if self._requantized_terms:
            kinds.append(SCALES)
        if any(t.op in ("scan", "scatter") and t.detail[0] != "sum" for t in self._terms):
            kinds.append("signs")  # long products of the other kinds vanish or overflow
        whole = self._drawn(WHOLE)
        floats = [array for array in whole if ArrayType.of(array).dtype.is_float]
        ties = (self._edge_case(a, [OUTLIER, -OUTLIER], a.size // 8) for a in floats)
        test_inputs = [TestInput(kind, self._drawn(kind)) for kind in kinds]
        test_inputs.append(TestInput(WHOLE, whole, "ties at tile edges", tuple(ties)))
        if {"max", "min", "argmax", "argmin", "ranked"}.intersection(self._reducers):
            for case_name, sign in (("a high value last", 1), ("a low value last", -1)):
                edge_cases = (
                    self._last(array, sign) for array in self._values(whole) if array.size
                )
                test_inputs.append(TestInput(WHOLE, whole, case_name, tuple(edge_cases)))
        return test_inputs + self._not_finite(WHOLE, whole)

    def fallbacks(self) -> Iterator[list[TestInput]]:
        """Yield each fallback kind of input, plain and with outliers in about half the rows."""
        count = max(math.prod(self._formula.outputs[0].shape) // 2, 1)
        for kind in _FALLBACK:
            arrays, replacement = self._drawn(kind), 0 if kind == "ones" else 3
            edge_cases = (
                self._edge_case(array, [replacement], count) for array in self._values(arrays)
            )
            with_outliers = TestInput(kind, arrays, "exceptions at tile edges", tuple(edge_cases))
            yield [TestInput(kind, arrays), with_outliers, *self._not_finite(kind, arrays)]

    def fill(self, kind: str, arrays: Sequence[Array]) -> None:
        """Fill the arrays with one kind of input. Every call gives the same values."""
        rng = np.random.default_rng([self._seed, zlib.crc32(kind.encode())])
        for term, array in zip(self._formula.inputs, arrays, strict=True):
            flat = array.reshape(-1)
            for start in range(0, flat.size, CHUNK):
                count = min(CHUNK, flat.size - start)
                flat[start : start + CHUNK] = self._draw(rng, count, kind, term)

    def _drawn(self, kind: str) -> tuple[Array, ...]:
        types = (ArrayType(term.dtype, term.shape) for term in self._formula.inputs)
        made = [fenced(t) if kind == WHOLE else np.empty(t.shape, t.dtype.numpy) for t in types]
        self.fill(kind, made)
        return tuple(made)

    def _draw(self, rng: np.random.Generator, count: int, kind: str, term: Term) -> Any:
        dtype, low, high = term.dtype, term.dtype.lowest, term.dtype.highest
        if term in self._ranges and not dtype.is_float:
            return rng.integers(0, max(min(self._ranges[term], int(high) + 1), 1), count)
        if kind == WHOLE:  # no zeros, so that every element shows in a sum
            if dtype is DType.bool:
                choices: tuple[int, ...] = (0, 1)
            else:
                choices = (1, 2) if low == 0 else (-2, -1, 1, 2)
            return np.array(choices, dtype.numpy).take(rng.integers(0, len(choices), count, "u1"))
        if dtype.is_float:
            real = np.float64 if dtype is DType.f64 else np.float32
            if kind == SCALES:
                return rng.standard_normal(count, real) * BYTE_SCALE / self._requantized_terms**0.5
            return (_PLAIN | _FALLBACK)[kind](rng.standard_normal(count, real))
        if kind in ("ones", "zeros"):
            return int(kind == "ones")
        if dtype.size == 1 or kind == ANY_SIZE:
            drawn = rng.integers(int(low), int(high), count, dtype.numpy, endpoint=True)
        else:  # they are likely to be lengths or labels, so they stay on the scale of some axis
            drawn = rng.integers(
                0, np.minimum(rng.choice(self._extents, count), min(high, 2**62)) + 1
            )
        return drawn | 1 if kind == "signs" and dtype is not DType.bool else drawn

    def _values(self, arrays: Sequence[Array]) -> list[Array]:
        """The arrays that hold data rather than indices."""
        pairs = zip(self._formula.inputs, arrays, strict=True)
        return [array for term, array in pairs if term not in self._ranges]

    def _not_finite(self, kind: str, arrays: tuple[Array, ...]) -> list[TestInput]:
        floats = [array for array in arrays if ArrayType.of(array).dtype.is_float]
        # A user's reducer may treat NaN and infinity differently in each order of reduction.
        if not (self._special and floats) or any(term.fold for term in self._terms):
            return []
        largest = max(floats, key=lambda array: array.size)
        count = min(MAX_EDGE_VALUES // 8, largest.size // max((*largest.shape, 1)) // 4)
        cases = {"NaN and infinity at tile edges": ([math.inf, math.nan, -math.inf], count)}
        if count < 3:  # in so few rows, the special values would mask each other
            cases = {"infinity last": ([-math.inf], 1), "NaN at tile edges": ([1, math.nan], 4)}
        return [
            TestInput(kind, arrays, case_name, (self._edge_case(largest, *own),))
            for case_name, own in cases.items()
        ]

    def _edge_case(self, array: Array, values: Sequence[float], count: int) -> EdgeCase:
        """Put `values` at the last element, and at others that mostly lie on tile boundaries."""
        count = min(count, MAX_EDGE_VALUES, array.size)
        places = self._places(array.shape, count)
        places[:1] = array.size - 1
        places = np.unique(places)[::-1]
        return EdgeCase(array, places, np.resize(np.array(values).astype(array.dtype), places.size))

    def _last(self, array: Array, sign: int) -> EdgeCase:
        """Put extreme values at the end of each axis in some rows, and the most extreme last."""
        dtype, shape = ArrayType.of(array).dtype, array.shape
        rows = (self._places(shape, MAX_EDGE_VALUES // 8, axis) for axis in range(len(shape)))
        places = np.unique(np.concatenate([[array.size - 1], *rows]))
        limit = dtype.highest if sign > 0 else dtype.lowest
        end = 2 * sign * OUTLIER if dtype.is_float else limit
        values = np.full(places.size, end if dtype is DType.bool else end - sign, array.dtype)
        values[-1] = end
        return EdgeCase(array, places, values)

    def _places(self, shape: Sequence[int], count: int, at_end: int | None = None) -> Array:
        rng, places = self._rng, np.zeros(count, np.int64)
        for axis, extent in enumerate(shape if count else ()):
            on_edge, anywhere = rng.choice(_edges(extent), count), rng.integers(0, extent, count)
            along = np.where(rng.random(count) < 0.7, on_edge, anywhere)
            places = places * extent + (extent - 1 if axis == at_end else along)
        return places


def _edges(length: int) -> Array:
    """The positions on either side of the first and the last boundary of power-of-two tiles."""
    steps = 1 << np.arange(length.bit_length())
    found = np.r_[steps - 1, steps, length // steps * steps, length // steps * steps - 1]
    return np.asarray(found[found < length])


def _requantized_terms(formula: Formula, terms: list[Term]) -> int:
    """The terms of the longest integer sum, if floats may scale it into a narrow integer; or 0."""
    sums = (term for term in terms if term.op == "reduce" and term.detail[0] == "sum")
    has_scales = any(term.dtype.is_float for term in formula.inputs)
    is_narrow = any(
        term.dtype in (DType.i8, DType.u8, DType.i16, DType.u16) for term in formula.outputs
    )
    counts = (
        math.prod(axis.detail for axis in term.binds) for term in sums if not term.dtype.is_float
    )
    return max(counts, default=0) if has_scales and is_narrow else 0


def _index_ranges(terms: list[Term]) -> dict[Term, int]:
    """For each input that indices come from, the extent of the shortest axis that they index."""
    ranges: dict[Term, int] = {}
    uses = [(t.args[-2], t.args[-1].detail) for t in terms if t.op == "scatter"]
    for fetch in (term for term in terms if term.op == "fetch"):
        uses += zip(fetch.args[2:], fetch.args[0].shape, strict=True)
    for index, extent in uses:
        for source in (term for term in walk([index]) if term.op == "input"):
            ranges[source] = min(extent, ranges.get(source, extent))
    return ranges


def _never_negative(terms: list[Term]) -> dict[Term, bool]:
    known: dict[Term, bool] = {}
    for term in terms:
        args = [known[arg] for arg in term.args]
        sources = {arg.args[0] if arg.op == "read" else arg for arg in term.args}
        known[term] = (
            term.op in ("exp", "abs", "sqrt", "scalar", "axis")
            or (term.op == "const" and term.detail >= 0)
            or (term.op == "mul" and len(sources) == 1)
            or (term.op in ("add", "mul", "div", "convert", "narrow", "reduce") and all(args))
            or (term.op in ("read", "compute") and args[0])
        )
    return known
