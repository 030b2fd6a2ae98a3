"""Operators that only move elements, or count them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.compiler.errors import OutOfRangeError
from autotune.compiler.frontend import bits, shapes
from autotune.compiler.frontend.functions import cast, clip, where
from autotune.compiler.frontend.indexing import Walk
from autotune.compiler.frontend.values import Tensor, Value, broadcast_element, compute
from autotune.compiler.graph.operators.operator import Kind, Operator
from autotune.compiler.ir.dtypes import Array, DType, broadcast_shapes

Shape = Sequence[int]


def _slice(walk: range | Walk) -> slice:
    stop = walk.stop if isinstance(walk, range) else walk.start + (walk.length - 1) * walk.step
    stop = stop if isinstance(walk, range) else stop + (1 if walk.step > 0 else -1)
    return slice(walk.start, stop if stop >= 0 else None, walk.step) if walk else slice(0)


def _sliced(x: Tensor, walks: Sequence[range | Walk]) -> Any:
    return x[tuple(map(_slice, walks))]


def _pad(x: Tensor, margins: Sequence[tuple[int, int]], fill: float) -> Any:
    return shapes.pad(x, margins or 0, constant_values=fill)


def _gather(x: Tensor, *indices: Tensor, axis: int, checked: bool) -> Any:
    """`x[:, i, j]`, for arrays of indices. If they are not `checked`, they are clamped."""
    middle, end = broadcast_shapes(*(own.shape for own in indices)), axis + len(indices)

    def element(*point: Value) -> Any:
        inner, rest = point[axis : axis + len(middle)], point[axis + len(middle) :]
        found = [broadcast_element(own, inner).astype("i64") for own in indices]
        if not checked:
            found = [clip(own, 0, n - 1) for own, n in zip(found, x.shape[axis:end], strict=True)]
        return x[(*point[:axis], *found, *rest)]

    return compute((*x.shape[:axis], *middle, *x.shape[end:]), element)


def _gathered(x: Array, *indices: Array, axis: int, checked: bool) -> Any:
    pairs = zip(indices, x.shape[axis:], strict=False)
    near = [np.clip(own.astype("i8"), 0, extent - 1) for own, extent in pairs]
    if checked and not all(map(np.array_equal, near, indices)):
        raise OutOfRangeError(f"an index lies outside the shape {list(x.shape)}.")
    return x[(*[slice(None)] * axis, *near)]


def _view(x: Tensor, dtype: DType) -> Any:
    return bits.view(x, dtype.name)


def _iota(start: Tensor, count: int) -> Any:
    """`start`, `start + 1` and so on, for a dynamic count. A constant one is a table."""
    return compute(count, lambda index: start[()] + index.astype(start.dtype))


def _extents(zero: Tensor, values: Sequence[int], shape: Shape) -> Any:
    """An array that has dynamic extents among its values."""

    def element(*point: Value) -> Any:
        flat = sum(index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(point))
        found = cast(values[0], zero.dtype)
        for place, value in enumerate(values[1:], 1):
            found = where(flat == place, cast(value, zero.dtype), found)
        return found

    return compute(shape, element)


GENERATORS = {"broadcast", "iota", "extents"}  # they are so cheap that any reader can include them
_VIEWS: dict[str, tuple[Kind, Any, Any]] = {
    "reshape": (Kind.MOVE, shapes.reshape, lambda x, shape: x.reshape(shape)),
    "transpose": (
        Kind.MOVE,
        lambda x, order: shapes.transpose(x, order),
        lambda x, order: x.transpose(order),
    ),
    "slice": (Kind.PICK, _sliced, lambda x, walks: x[np.ix_(*walks)]),
    "broadcast": (Kind.PICK, shapes.broadcast_to, np.broadcast_to),
    "pad": (Kind.PICK, _pad, lambda x, margins, fill: np.pad(x, margins, constant_values=fill)),
    "concatenate": (
        Kind.PICK,
        lambda *own, axis: shapes.concatenate(own, axis),
        lambda *own, axis: np.concatenate(own, axis),
    ),
    "gather": (Kind.PICK, _gather, _gathered),
    "view": (Kind.PICK, _view, lambda x, dtype: np.array(x, order="C").view(dtype.numpy)),
    "iota": (Kind.PICK, _iota, None),
    "extents": (Kind.PICK, _extents, None),
}
OPERATORS = {
    n: Operator(kind, define, True, view=view) for n, (kind, define, view) in _VIEWS.items()
}
