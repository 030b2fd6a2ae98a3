"""NumPy's functions that only move elements, or count them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidTypeError, InvalidValueError, unknown
from autotune.compiler.frontend.functions import clip, minimum, where
from autotune.compiler.frontend.values import (
    Operand,
    Tensor,
    Value,
    asarray,
    broadcast_element,
    compute,
)
from autotune.compiler.ir.dtypes import ArrayType, broadcast_shapes, checked_axes
from autotune.compiler.ir.extents import is_dynamic, is_one, larger, least, typical

Shape = Sequence[int]
PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def runs(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes with the same elements in both shapes. Unit axes are in none."""
    ours, theirs = ([a for a, n in enumerate(shape) if not is_one(n)] for shape in (old, new))
    while ours and theirs and 0 not in old:
        before, after = [ours.pop(0)], [theirs.pop(0)]
        while is_dynamic(gap := _size(old, before) - _size(new, after)) or gap:
            if typical(gap) > 0 or not ours:
                after.append(theirs.pop(0))
            else:
                before.append(ours.pop(0))
        yield before, after


def _size(shape: Shape, axes: Sequence[int]) -> int:
    return math.prod(shape[axis] for axis in axes)


def resolved(array: ArrayType, shape: Shape) -> tuple[int, ...]:
    """The shape that a reshape gives, in which one extent may be -1."""
    is_free = [not is_dynamic(extent) and extent == -1 for extent in shape]
    known = math.prod(n for n, free in zip(shape, is_free, strict=True) if not free)
    rest = array.elements // max(known, 1) if any(is_free) else 0
    whole = tuple(rest if free else n for n, free in zip(shape, is_free, strict=True))
    if min(map(least, whole), default=0) < 0 or math.prod(whole) - array.elements != 0:
        raise InvalidValueError(f"{array} cannot take the shape {list(shape)}.")
    return whole


def reshape(x: Tensor, shape: Shape | int) -> Any:
    """As numpy.reshape."""
    x = asarray(x)
    whole = resolved(x.type, _shape_of(shape))

    def element(*point: Value) -> Any:
        indices: list[Any] = [0] * x.ndim
        for before, after in runs(x.shape, whole):
            flat: Any = point[after[0]]
            for axis in after[1:]:
                flat = flat * whole[axis] + point[axis]
            for axis in before[:0:-1]:
                flat, indices[axis] = flat // x.shape[axis], flat % x.shape[axis]
            indices[before[0]] = flat
        return x.get(*indices, fill=False) if not x.size else x[tuple(indices)]

    return compute(whole, element)


def transpose(x: Tensor, axes: Shape | None = None) -> Any:
    """As numpy.transpose."""
    x = asarray(x)
    order = range(x.ndim)[::-1] if axes is None else [_axis(x.type, axis) for axis in axes]
    if sorted(order) != [*range(x.ndim)]:
        raise InvalidValueError(f"{axes} is no order of the axes of {x.type}.")
    back = np.argsort(order).tolist()
    return compute([x.shape[a] for a in order], lambda *point: x[tuple(point[a] for a in back)])


def broadcast_to(x: Operand, shape: Shape | int) -> Any:
    """As numpy.broadcast_to."""
    own, whole = asarray(x) if isinstance(x, np.ndarray) else x, _shape_of(shape)
    if broadcast_shapes(getattr(own, "shape", ()), whole) != whole:
        raise InvalidValueError(f"{own} does not broadcast to {list(whole)}.")
    return compute(whole, lambda *point: broadcast_element(own, point))


def broadcast_tensors(operands: Sequence[Operand]) -> list[Tensor]:
    shape = broadcast_shapes(*(getattr(each, "shape", ()) for each in operands))

    def is_whole(each: Operand) -> bool:
        return isinstance(each, Tensor) and [*map(is_one, each.shape)] == [*map(is_one, shape)]

    return [each if is_whole(each) else broadcast_to(each, shape) for each in operands]


def concatenate(tensors: Sequence[Tensor], axis: int | None = 0) -> Any:
    """As numpy.concatenate. Each element tests its place against every part."""
    if isinstance(axis, Tensor):
        raise InvalidTypeError("concatenate takes its tensors as one list: concatenate([a, b]).")
    parts = [reshape(each, -1) if axis is None else asarray(each) for each in tensors]
    if not (parts and parts[0].ndim):
        raise InvalidValueError("concatenate needs one or more tensors, of one axis or more.")
    place, shape = _axis(parts[0].type, axis or 0), parts[0].shape
    others = [(own.ndim, own.shape[:place], own.shape[place + 1 :]) for own in parts]
    if any(own != others[0] for own in others):
        raise InvalidValueError(f"{parts[:8]} cannot be joined along axis {axis}.")
    *starts, total = accumulate((part.shape[place] for part in parts), initial=0)

    def element(*point: Value) -> Any:
        found = None
        for start, part in zip(starts, parts, strict=True):
            own = part.get(*point[:place], point[place] - start, *point[place + 1 :], fill=False)
            found = own if found is None else where(point[place] < start, found, own)
        return found

    return compute((*shape[:place], total, *shape[place + 1 :]), element)


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Any:
    """As numpy.stack."""
    if isinstance(axis, Tensor):
        raise InvalidTypeError("stack takes its tensors as one list: stack([a, b]).")
    if not (parts := [*map(asarray, tensors)]):
        raise InvalidValueError("stack needs one or more tensors.")
    place = _axis(ArrayType(parts[0].type.dtype, (1, *parts[0].shape)), axis)
    return concatenate([own[(*[slice(None)] * place, None)] for own in parts], place)


def pad(x: Tensor, pad_width: Any, mode: str = "constant", constant_values: Operand = False) -> Any:
    """As numpy.pad, with one number for `constant_values`."""
    x = asarray(x)
    try:
        margins = np.broadcast_to(np.array(pad_width, object), (x.ndim, 2)).tolist()
        is_valid = all(is_dynamic(n) or operator.index(n) >= 0 for pair in margins for n in pair)
    except (TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise InvalidValueError(
            f"pad_width is a number of 0 or more, a pair of them, or a pair for each axis of {x}: "
            f"not {pad_width!r}."
        )
    if isinstance(constant_values, Sequence):
        raise InvalidTypeError("constant_values is one number. For several, pad several times.")
    if mode not in PAD_MODES:
        raise InvalidValueError(unknown("mode of padding", str(mode), PAD_MODES))

    def element(*point: Value) -> Any:
        moved = [index - before for index, (before, _) in zip(point, margins, strict=True)]
        if mode == "constant":
            return x.get(*moved, fill=constant_values)
        axes = zip(moved, x.shape, margins, strict=True)
        return x[tuple(_folded_in(i, n, mode) if any(pair) else i for i, n, pair in axes)]

    return compute([n + sum(pair) for n, pair in zip(x.shape, margins, strict=True)], element)


def _folded_in(position: Any, length: int, mode: str) -> Any:
    if not length:
        raise InvalidValueError(f"an empty axis has no elements to pad with in the mode {mode}.")
    period = {"wrap": length, "symmetric": 2 * length, "reflect": 2 * length - 2}.get(mode)
    if period is None or is_one(length):
        return clip(position, 0, length - 1)
    own = position % period
    back = own if mode == "wrap" else minimum(own, period - own - (1 if mode == "symmetric" else 0))
    return clip(back, 0, length - 1)  # which changes nothing, but shows that no check is needed


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """As numpy.arange. The ends are Python's numbers, or extents."""
    start, stop = (0, start) if stop is None else (start, stop)
    if any(isinstance(each, Value | Tensor) for each in (start, stop, step)) or not step:
        raise InvalidTypeError("arange takes constants, as they give its shape, and no step of 0.")
    is_real = any(isinstance(each, float | np.floating) for each in (start, stop, step))
    count = math.ceil((stop - start) / step) if is_real else -((start - stop) // step)
    kind = dtype or ("f64" if is_real else "i64")
    return compute(larger(count, 0), lambda index: (start + index * step).astype(kind))


def _shape_of(shape: Any) -> tuple[int, ...]:
    given = shape if isinstance(shape, Sequence) else [shape]
    return tuple(extent if is_dynamic(extent) else operator.index(extent) for extent in given)


def _axis(array: ArrayType, axis: int) -> int:
    (place,) = checked_axes(array, operator.index(axis))
    return place
