"""Operators that reduce one array over some of its axes, with NumPy's calling rules."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from autotune.compiler.definition import Definition, Indices, Input, Stage, compute, reduction
from autotune.compiler.dtypes import Array, ArrayType, DType
from autotune.compiler.errors import AxisError, InvalidTypeError, InvalidValueError, unknown
from autotune.compiler.expr import Expr, Index, cast
from autotune.compiler.operators.operator import Accuracy, Inputs, Options
from autotune.compiler.reducer import Reducer, Values

_NUMBERS = (int, float, np.integer, np.floating, np.bool)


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


@dataclass(frozen=True)
class AxisReduction:
    """An operator that NumPy has under the same name."""

    name: str
    stages: Callable[..., Stage]  # (rows, its own options) -> the final stage
    accuracy: Accuracy
    own_options: tuple[str, ...] = ()  # numbers that are 0 by default
    needs_elements: bool = False  # it has no answer for an empty row
    one_axis: bool = False  # `axis` is one axis, or None for the flattened array
    tamer: Callable[[Array, int, np.random.Generator], Array] = _untamed

    def normalize(self, inputs: Inputs, options: Options) -> dict[str, Any]:
        if len(inputs) != 1:
            raise InvalidTypeError(f"{self.name} takes one array, not {len(inputs)}.")
        allowed = ("axis", "keepdims", *self.own_options)
        for name in options.keys() - allowed:
            raise InvalidTypeError(f"{self.name}: {unknown('argument', name, allowed)}")
        (array,) = inputs
        axes = self._checked_axes(array, options.get("axis"))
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

    def _checked_axes(self, array: ArrayType, axis: object) -> tuple[int, ...]:
        rank = len(array.shape)
        if axis is None:
            return tuple(range(rank))
        several = isinstance(axis, tuple) and not self.one_axis
        given: tuple[Any, ...] = axis if several and isinstance(axis, tuple) else (axis,)
        if not all(isinstance(a, int | np.integer) and not isinstance(a, bool) for a in given):
            kinds = "an integer" if self.one_axis else "an integer, a tuple of integers"
            raise InvalidTypeError(f"{self.name}: axis is {kinds} or None, not {axis!r}.")
        if rank == 0 and not several and axis in (0, -1):  # NumPy allows these on a scalar
            return ()
        for one in given:
            if not -rank <= one < rank:
                raise AxisError(f"axis {one} is out of bounds for {array}, which has rank {rank}.")
        axes = tuple(sorted(int(one) % rank for one in given))
        if len(set(axes)) < len(axes):
            raise InvalidValueError(f"{self.name}: axis={axis} names an axis twice.")
        return axes

    def identifying(self, options: Options) -> Options:
        return {name: value for name, value in options.items() if name != "keepdims"}

    def output_shape(self, inputs: Inputs, options: Options) -> tuple[int, ...]:
        shape, axes = inputs[0].shape, _axes(len(inputs[0].shape), options)
        if options.get("keepdims"):
            return tuple(1 if place in axes else n for place, n in enumerate(shape))
        return tuple(n for place, n in enumerate(shape) if place not in axes)

    def define(self, inputs: Inputs, options: Options) -> Definition:
        rows = Rows.of(inputs[0], _axes(len(inputs[0].shape), options))
        own = {name: options.get(name, 0) for name in self.own_options}
        return Definition((rows.input,), self.stages(rows, **own))

    def reference(self, arrays: tuple[Array, ...], options: Options) -> Array:
        dtype = ArrayType.of(arrays[0]).dtype
        if dtype is DType.bf16:  # NumPy's own arithmetic, rather than an extension's
            arrays = (arrays[0].astype(np.float32),)
        if dtype.is_float and self.accuracy is not Accuracy.EXACT:
            options = {**options, "dtype": np.float64}
        return np.asarray(self.run_numpy(arrays, options))

    def run_numpy(self, arrays: tuple[Array, ...], options: Options) -> Any:
        return getattr(np, self.name)(*arrays, **options)

    def rows(self, array: Array, options: Options) -> tuple[Array, int]:
        axes = _axes(array.ndim, options)
        return np.moveaxis(array, axes, range(array.ndim - len(axes), array.ndim)), len(axes)

    def tame(self, values: Array, length: int, rng: np.random.Generator) -> Array:
        return self.tamer(values, length, rng)


def _axes(rank: int, options: Options) -> tuple[int, ...]:
    axis = options.get("axis", tuple(range(rank)))
    return axis if isinstance(axis, tuple) else (axis,)
