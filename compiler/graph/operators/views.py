"""Operators that only move elements, or count them."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from autotune.compiler.errors import OutOfRangeError
from autotune.compiler.frontend.functions import cast, clip, where
from autotune.compiler.frontend.indexing import Walk
from autotune.compiler.frontend.values import Tensor, Value, broadcast_element, compute
from autotune.compiler.graph.operators.operator import Kind, Operator
from autotune.compiler.ir.dtypes import Array, broadcast_shapes
from autotune.compiler.ir.extents import is_one, typical

Shape = Sequence[int]


def runs(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes with the same elements in both shapes. Unit axes are in none."""
    ours, theirs = ([a for a, n in enumerate(shape) if not is_one(n)] for shape in (old, new))
    while ours and theirs and 0 not in old:
        before, after = [ours.pop(0)], [theirs.pop(0)]
        while (gap := math.prod(old[a] for a in before) - math.prod(new[a] for a in after)) != 0:
            if typical(gap) > 0 or not ours:
                after.append(theirs.pop(0))
            else:
                before.append(ours.pop(0))
        yield before, after


def _reshape(x: Tensor, shape: Shape) -> Any:
    def element(*point: Value) -> Any:
        indices: list[Any] = [0] * x.ndim
        for before, after in runs(x.shape, shape):
            flat: Any = point[after[0]]
            for axis in after[1:]:
                flat = flat * shape[axis] + point[axis]
            for axis in before[:0:-1]:
                flat, indices[axis] = flat // x.shape[axis], flat % x.shape[axis]
            indices[before[0]] = flat
        return x.get(*indices, fill=False) if not x.size else x[tuple(indices)]

    return compute(shape, element)


def _transpose(x: Tensor, order: Shape) -> Any:
    back = np.argsort(order).tolist()
    return compute([x.shape[a] for a in order], lambda *point: x[tuple(point[a] for a in back)])


def _slice(walk: range | Walk) -> slice:
    stop = walk.stop if isinstance(walk, range) else walk.start + (walk.length - 1) * walk.step
    stop = stop if isinstance(walk, range) else stop + (1 if walk.step > 0 else -1)
    return slice(walk.start, stop if stop >= 0 else None, walk.step) if walk else slice(0)


def _sliced(x: Tensor, walks: Sequence[range | Walk]) -> Any:
    return x[tuple(map(_slice, walks))]


def _pad(x: Tensor, margins: Sequence[tuple[int, int]], fill: float) -> Any:
    def element(*point: Value) -> Any:
        moved = (index - before for index, (before, _) in zip(point, margins, strict=True))
        return x.get(*moved, fill=fill)

    return compute([n + sum(pair) for n, pair in zip(x.shape, margins, strict=True)], element)


def _concatenate(*parts: Tensor, axis: int) -> Any:
    *starts, total = accumulate((part.shape[axis] for part in parts), initial=0)

    def element(*point: Value) -> Any:
        found = None
        for start, part in zip(starts, parts, strict=True):
            own = part.get(*point[:axis], point[axis] - start, *point[axis + 1 :], fill=False)
            found = own if found is None else where(point[axis] < start, found, own)
        return found

    return compute((*parts[0].shape[:axis], total, *parts[0].shape[axis + 1 :]), element)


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


def _broadcast(x: Tensor, shape: Shape) -> Any:
    return compute(shape, lambda *point: broadcast_element(x, point))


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
    "reshape": (Kind.MOVE, _reshape, lambda x, shape: x.reshape(shape)),
    "transpose": (Kind.MOVE, _transpose, lambda x, order: x.transpose(order)),
    "slice": (Kind.PICK, _sliced, lambda x, walks: x[np.ix_(*walks)]),
    "broadcast": (Kind.PICK, _broadcast, np.broadcast_to),
    "pad": (Kind.PICK, _pad, lambda x, margins, fill: np.pad(x, margins, constant_values=fill)),
    "concatenate": (Kind.PICK, _concatenate, lambda *own, axis: np.concatenate(own, axis)),
    "gather": (Kind.PICK, _gather, _gathered),
    "iota": (Kind.PICK, _iota, None),
    "extents": (Kind.PICK, _extents, None),
}
OPERATORS = {
    n: Operator(kind, define, True, view=view) for n, (kind, define, view) in _VIEWS.items()
}
