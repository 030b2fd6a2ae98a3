"""Operators that reduce one array over some of its axes, with NumPy's calling rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby
from typing import Any

import numpy as np

from autotune.compiler.definition import Definition, Indices, Input, Stage, compute, reduction
from autotune.compiler.dtypes import Array, ArrayType, DType, checked_axes
from autotune.compiler.errors import InvalidTypeError, InvalidValueError, unknown
from autotune.compiler.expr import Expr, Index, cast
from autotune.compiler.operators.operator import Computation, Inputs, Options
from autotune.compiler.reducer import Reducer, Values

_NUMBERS = (int, float, np.integer, np.floating, np.bool)


class Accuracy(Enum):
    """How closely a float result must match the reference. Integers always match exactly."""

    EXACT = auto()
    EXACT_ON_WHOLE_NUMBERS = auto()  # but for rounding the final result
    ROUNDED = auto()


@dataclass(frozen=True)
class Rows:
    """An input seen as kept and reduced axes, neighbours of one kind merged. It has both kinds."""

    input: Input
    is_reduced: tuple[bool, ...]

    @staticmethod
    def of(array: ArrayType, axes: tuple[int, ...]) -> Rows:
        kinds = [(place in axes, n) for place, n in enumerate(array.shape) if n != 1]
        merged = [
            (kind, math.prod(n for _, n in group)) for kind, group in groupby(kinds, lambda k: k[0])
        ]
        missing = [(kind, 1) for kind in (False, True) if kind not in dict(merged)]
        is_reduced, shape = zip(*missing, *merged, strict=True)
        return Rows(Input("x", ArrayType(array.dtype, shape)), is_reduced)

    def extents(self, *, reduced: bool) -> list[int]:
        pairs = zip(self.input.type.shape, self.is_reduced, strict=True)
        return [extent for extent, kind in pairs if kind == reduced]

    @property
    def dtype(self) -> DType:
        return self.input.type.dtype

    @property
    def length(self) -> int:
        """How many elements each output reduces."""
        return math.prod(self.extents(reduced=True))

    def element(self, kept: Indices, reduced: Indices, dtype: DType) -> Expr:
        sources = {False: iter(kept), True: iter(reduced)}
        return cast(self.input[tuple(next(sources[kind]) for kind in self.is_reduced)], dtype)

    def first(self, kept: Indices, dtype: DType) -> Expr:
        return self.element(kept, (Index(0),) * sum(self.is_reduced), dtype)

    def reduce(
        self, reducer: Reducer, operands: Callable[[Indices, Indices], Values] | None = None
    ) -> Stage:
        """The first stage. The operand is the element, unless `operands` says otherwise."""

        def element(kept: Indices, reduced: Indices) -> Values:
            return (self.element(kept, reduced, reducer.operand_dtypes[0]),)

        shapes = self.extents(reduced=False), self.extents(reduced=True)
        return reduction("T", *shapes, reducer, operands or element)

    def output(self, name: str, dtype: DType, element: Callable[[Indices], Expr]) -> Stage:
        """The final stage."""
        return compute(name, self.extents(reduced=False), lambda i: cast(element(i), dtype))


def _untamed(values: Array, length: int, rng: np.random.Generator) -> Array:
    return values


@dataclass(frozen=True, eq=False)
class AxisReduction:
    """An operator that NumPy has under the same name."""

    name: str
    stages: Callable[..., Stage]  # (rows, its own options) -> the final stage
    accuracy: Accuracy
    own_options: tuple[str, ...] = ()  # numbers that are 0 by default
    needs_elements: bool = False  # it has no answer for an empty row
    one_axis: bool = False  # `axis` is one axis, or None for the flattened array
    tamer: Callable[[Array, int, np.random.Generator], Array] = _untamed

    @property
    def has_axes(self) -> bool:
        return True

    def bind(self, given: Sequence[Any], named: Options) -> tuple[Inputs, Options]:
        if not all(isinstance(each, ArrayType) for each in given):
            raise InvalidValueError(
                f"{self.name} takes an array's type, and other arguments by name."
            )
        return tuple(given), named

    def resolve(self, inputs: Inputs, options: Options) -> Computation:
        normal = self._normalized(inputs, options)
        shape, axes = inputs[0].shape, _axes(len(inputs[0].shape), normal)
        rows = Rows.of(inputs[0], axes)
        final = self.stages(rows, **{name: normal.get(name, 0) for name in self.own_options})
        kept = [place for place in range(len(shape)) if "keepdims" in normal or place not in axes]
        output = ArrayType(final.type.dtype, tuple(1 if n in axes else shape[n] for n in kept))
        identifying = {name: value for name, value in normal.items() if name != "keepdims"}
        definition, freedom = Definition((rows.input,), (final,)), not self.one_axis
        return Computation(
            normal, identifying, definition, (output,), along=axes, any_order=freedom
        )

    def _normalized(self, inputs: Inputs, options: Options) -> dict[str, Any]:
        if len(inputs) != 1:
            raise InvalidTypeError(f"{self.name} takes one array, not {len(inputs)}.")
        allowed = ("axis", "keepdims", *self.own_options)
        for name in options.keys() - allowed:
            raise InvalidTypeError(f"{self.name}: {unknown('argument', name, allowed)}")
        (array,) = inputs
        axes = checked_axes(array, options.get("axis"), only_one=self.one_axis)
        if self.needs_elements and any(array.shape[axis] == 0 for axis in axes):
            raise InvalidValueError(
                f"{self.name} of {array} reduces an empty axis: it has no value."
            )
        normal: dict[str, Any] = {}
        if len(axes) < len(array.shape):
            normal["axis"] = axes[0] if len(axes) == 1 else axes
        for name in (*self.own_options, "keepdims"):
            value = options.get(name, 0)
            if not (isinstance(value, _NUMBERS) and -1e18 < value < 1e18):
                raise InvalidTypeError(f"{self.name}: {name} cannot be {value!r}.")
            if value:
                number = int(float(value)) if float(value).is_integer() else float(value)
                normal[name] = True if name == "keepdims" else number
        return normal

    def reference(self, arrays: tuple[Array, ...], options: Options) -> Array:
        """The result by NumPy alone, with floats in f64."""
        dtype = ArrayType.of(arrays[0]).dtype
        if dtype is DType.bf16:  # NumPy's own arithmetic, rather than an extension's
            arrays = (arrays[0].astype(np.float32),)
        if dtype.is_float and self.accuracy is not Accuracy.EXACT:
            options = {**options, "dtype": np.float64}
        return np.asarray(self.run_numpy(arrays, options))

    def run_numpy(self, arrays: tuple[Array, ...], options: Options) -> Any:
        return getattr(np, self.name)(*arrays, **options)

    def rows(self, array: Array, options: Options) -> tuple[Array, int]:
        """A view of an input with the axes that one output reads last, and how many they are."""
        axes = _axes(array.ndim, options)
        return np.moveaxis(array, axes, range(array.ndim - len(axes), array.ndim)), len(axes)

    def tame(self, values: Array, length: int, rng: np.random.Generator) -> Array:
        """Test data from random `values`, in which each of `length` elements can sway a result."""
        return self.tamer(values, length, rng)


def _axes(rank: int, options: Options) -> tuple[int, ...]:
    axis = options.get("axis", tuple(range(rank)))
    return axis if isinstance(axis, tuple) else (axis,)
