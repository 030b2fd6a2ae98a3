"""Element types, and array types built from them."""

from __future__ import annotations

import builtins
import math
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.compiler.errors import AxisError, InvalidTypeError, InvalidValueError, unknown
from autotune.compiler.ir.extents import Sizes, Symbol, evaluated, is_one, most, symbols_in, typical

Array = NDArray[Any]

MAX_RANK = 64  # NumPy's own limit
MAX_ELEMENTS = 2**56  # so that byte offsets fit in 63 bits


class DType(Enum):
    """An element type. A member's name counts bits; its value is NumPy's name."""

    bool = "bool"
    i8 = "int8"
    i16 = "int16"
    i32 = "int32"
    i64 = "int64"
    u8 = "uint8"
    u16 = "uint16"
    u32 = "uint32"
    u64 = "uint64"
    f16 = "float16"
    bf16 = "bfloat16"
    f32 = "float32"
    f64 = "float64"

    def __init__(self, numpy_name: str) -> None:
        self.size = int(numpy_name.lstrip(string.ascii_lowercase) or 8) // 8
        self.is_float = "float" in numpy_name
        self.is_narrow = self.is_float and self.size == 2  # f16 and bf16
        self.is_signed = numpy_name.startswith("int")

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.bf16:
            import ml_dtypes  # noqa: F401 - teaches NumPy the name
        return np.dtype(self.value)

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def lowest(self) -> float:
        return -math.inf if self.is_float else int(np.iinfo(self.stored.numpy).min)

    @cached_property
    def highest(self) -> float:
        if self is DType.bool:
            return 1
        return math.inf if self.is_float else int(np.iinfo(self.numpy).max)

    @property
    def stored(self) -> DType:
        """The type in memory, where a bool is a byte."""
        return DType.u8 if self is DType.bool else self

    @property
    def computed(self) -> DType:
        """The type that arithmetic uses: f16 and bf16 widen at the load, and round at the store."""
        return DType.f32 if self.is_narrow else self.stored

    @property
    def accumulated(self) -> DType:
        """The type of NumPy's sums and products."""
        if self.is_float:
            return self
        return DType.u64 if self.name[0] == "u" else DType.i64

    @property
    def averaged(self) -> DType:
        """The type of NumPy's means and variances."""
        return self if self.is_float else DType.f64

    @staticmethod
    def holding(low: float, high: float) -> DType | None:
        """The narrowest integer type that holds this range, since a vector has more of those."""
        wider = (DType.integer(size, signed=low < 0) for size in (1, 2, 4, 8))
        fitting = (dtype for dtype in wider if dtype.lowest <= low and high <= dtype.highest)
        return next(fitting, None)

    @staticmethod
    def integer(size: int, *, signed: builtins.bool) -> DType:
        return DType[f"{'i' if signed else 'u'}{size * 8}"]

    @staticmethod
    def named(name: str) -> DType:
        """The dtype with our name or NumPy's, in any letter case."""
        name = name.lower()
        for dtype in DType:
            if name in (dtype.name, dtype.value):
                return dtype
        raise InvalidTypeError(unknown("dtype", name, DType.__members__))


@dataclass(frozen=True)
class ArrayType:
    """The dtype and shape of an array, such as `f32[64,128256]`."""

    dtype: DType
    shape: tuple[int, ...]

    @staticmethod
    def of(array: Array) -> ArrayType:
        return ArrayType(DType.named(array.dtype.name), array.shape)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.elements * self.dtype.size

    @property
    def typical(self) -> ArrayType:
        """With each dynamic extent at its typical size."""
        return ArrayType(self.dtype, tuple(map(typical, self.shape)))

    @property
    def largest(self) -> ArrayType:
        return ArrayType(self.dtype, tuple(map(most, self.shape)))

    def at(self, sizes: Sizes) -> ArrayType:
        return ArrayType(self.dtype, tuple(evaluated(extent, sizes) for extent in self.shape))

    def __str__(self) -> str:
        return f"{self.dtype.name}[{','.join(map(str, self.shape))}]"


def symbols_of(types: Iterable[ArrayType]) -> tuple[Symbol, ...]:
    return symbols_in(*(extent for array in types for extent in array.shape))


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """As NumPy's, for dynamic extents too."""
    found = []
    for extents in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        first, *others = {extent for extent in extents if not is_one(extent)} or [1]
        if others:
            raise InvalidValueError(f"the shapes {list(shapes)} do not broadcast together.")
        found.append(first)
    return tuple(found[::-1])


def checked_axes(array: ArrayType, axis: object, *, only_one: bool = False) -> tuple[int, ...]:
    """The axes that NumPy's `axis=` names, in order and counted from the front."""
    rank = len(array.shape)
    if axis is None:
        return tuple(range(rank))
    several = isinstance(axis, tuple) and not only_one
    given: tuple[Any, ...] = axis if several and isinstance(axis, tuple) else (axis,)
    if not all(isinstance(a, int | np.integer) and not isinstance(a, bool) for a in given):
        kinds = "an integer" if only_one else "an integer, a tuple of integers"
        raise InvalidTypeError(f"axis is {kinds} or None, not {axis!r}.")
    if rank == 0 and not several and axis in (0, -1):  # NumPy allows these on a scalar
        return ()
    for one in given:
        if not -rank <= one < rank:
            raise AxisError(f"axis {one} is out of bounds for {array}, which has rank {rank}.")
    axes = tuple(sorted(int(one) % rank for one in given))
    if len(set(axes)) < len(axes):
        raise InvalidValueError(f"axis={axis} names an axis twice.")
    return axes
