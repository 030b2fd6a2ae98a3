"""Indexing an array: what is known to be in bounds, and what needs a bounds check at run time."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autotune.compiler.errors import InvalidTypeError, OutOfRangeError
from autotune.compiler.frontend.promotion import common, convert, literal
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.extents import is_dynamic, larger, smaller
from autotune.compiler.ir.formula import Term, constant
from autotune.compiler.ir.source_locations import current_line, located_error


class Walk(NamedTuple):
    """A `range` whose start or length is dynamic."""

    start: int
    length: int
    step: int


def walk_of(extent: int, part: slice) -> range | Walk:
    """The positions that a slice takes of an axis, by Python's rules."""
    if not any(map(is_dynamic, (extent, part.start, part.stop))):
        return range(extent)[part]
    step = 1 if part.step is None else part.step
    ends = (0, extent) if step > 0 else (-1, extent - 1)

    def position(given: int | None, otherwise: int) -> int:
        if given is None:
            return otherwise
        own = given + extent if given < 0 else given
        return smaller(larger(own, ends[0]), ends[1])

    first, last = ends if step > 0 else ends[::-1]
    start, stop = position(part.start, first), position(part.stop, last)
    length = -((start - stop) // step)
    if is_dynamic(start) or is_dynamic(length):
        return Walk(start, length, step) if length > 0 else range(0)
    return range(start, start + length * step, step)


def length_of(walk: range | Walk) -> int:
    return walk.length if isinstance(walk, Walk) else len(walk)


def read(array: Term, indices: Sequence[Term]) -> Term:
    """An element. Only a plain number counts from the end when it is negative.

    A linear index that leaves its axis is a mistake unless a `where` avoids it, which is not known
    yet. So the message is stored as the term's name, for `resolve_static_checks`.
    """
    checked, message = [], None
    for place, (index, extent) in enumerate(zip(_whole(array, indices), array.shape, strict=True)):
        low, high = index.bounds
        if index.op == "const" and low < 0 and extent + low >= 0:
            end = low + extent
            index = literal(end) if is_dynamic(end) else constant(end, DType.i64)
        elif index.linear and not _within(index, extent):
            where = " at one end" if low < high else ""
            cause = (
                f"index {place} is {low if low < 0 else high}{where}, and "
                f"that axis of the shape {list(array.shape)} has {extent} elements. To pad, write "
                "x.get(i, j, fill=0)."
            )
            message = message or str(located_error(OutOfRangeError, cause, current_line()))
            if not index.axes and (low < 0 or low >= extent):
                raise OutOfRangeError(cause)
        checked.append(index)
    if all(map(_within, checked, array.shape)):
        return Term("read", (array, *checked), array.dtype, weak=array.weak)
    spoiled = constant(math.nan if array.dtype.is_float else 0, array.dtype)
    return Term("fetch", (array, spoiled, *checked), array.dtype, True, array.weak, message)


def fetch(array: Term, indices: Sequence[Term], fill: Term) -> Term:
    """An element, or `fill` if an index is out of bounds."""
    if common([array, fill])[0] is not array.dtype:
        raise InvalidTypeError(f"the fill must fit the array's dtype, {array.dtype.name}.")
    args = (array, convert(fill, array.dtype), *_whole(array, indices))
    return Term("fetch", args, array.dtype, False, array.weak)


def _within(index: Term, extent: int) -> bool:
    never_used = any(not axis.detail for axis in index.axes)
    return never_used or index.is_within(extent)


def _whole(array: Term, indices: Sequence[Term]) -> list[Term]:
    if len(indices) != len(array.shape):
        raise OutOfRangeError(
            f"{len(indices)} indices were given for the shape {list(array.shape)}."
        )
    for index in indices:
        if index.dtype.is_float or index.dtype is DType.bool:
            raise InvalidTypeError(
                f"an index is an integer, not {index.dtype.name}. See // and astype."
            )
    return [convert(index, DType.i64) for index in indices]


def view(
    shape: tuple[int, ...], key: tuple[Any, ...]
) -> tuple[list[int], Callable[[Sequence[Any]], list[Any]]]:
    """The shape that NumPy's basic indexing gives, and the indices of each of its elements."""
    parts = spelled_out(shape, key)
    extents = iter(shape)
    walks = [p if p is None else _walk(p, next(extents)) for p in parts]
    kept = [walk for walk in walks if walk is None or isinstance(walk, range | Walk)]

    def pick(point: Sequence[Any]) -> list[Any]:
        own, indices = iter(point), []
        for walk in walks:
            if isinstance(walk, range | Walk):
                index = next(own) if walk.step == 1 else next(own) * walk.step
                indices.append(
                    index + walk.start if is_dynamic(walk.start) or walk.start else index
                )
            elif walk is None:
                next(own)
            else:
                indices.append(walk)
        return indices

    return [1 if walk is None else length_of(walk) for walk in kept], pick


def spelled_out(shape: tuple[int, ...], key: tuple[Any, ...]) -> list[Any]:
    """The key with slices in place of `...`, and of the axes that it leaves out."""
    used = sum(part is not None and part is not ... for part in key)
    if used > len(shape):
        raise OutOfRangeError(f"{used} indices were given for the shape {list(shape)}.")
    gap = next((place for place, part in enumerate(key) if part is ...), len(key))
    return [*key[:gap], *[slice(None)] * (len(shape) - used), *key[gap + 1 :]]


def _walk(part: Any, extent: int) -> Any:
    return walk_of(extent, part) if isinstance(part, slice) else part
