"""Reading and writing at indices that come from data."""

import math
from collections.abc import Sequence
from typing import Any

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import maths, shapes
from autotune.compiler.graph.composites.shapes import places
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.extents import is_dynamic

JOINS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def from_the_front(indices: Node, extent: int) -> Node:
    """Negative indices count from the end."""
    wide = indices if extent <= indices.dtype.highest else indices.astype(DType.i64)
    return wide.builder.where(wide < 0, wide + extent, wide)


def gather(x: Node, indices: Sequence[Node], batch: int = 0) -> Node:
    """`x[i, j, ...]`, batched over the leading `batch` axes, which the indices have too."""
    rank = indices[0].rank
    leading = [shapes.along(places(x, n), axis, rank) for axis, n in enumerate(x.shape[:batch])]
    return x.apply("gather", *leading, *indices, axis=0, checked=True)


def take(x: Node, indices: Node, axis: int, batch: int = 0) -> Node:
    axis = x.axis(axis)
    if not batch:
        return x.apply("gather", indices, axis=axis, checked=True)
    return gather(x, [shapes.expanded(indices, *range(batch, axis))], axis)


def gather_elements(x: Node, indices: Node, axis: int) -> Node:
    return gather(x, coordinates(indices, x.axis(axis)))


def coordinates(indices: Node, axis: int) -> list[Node]:
    """Each element's own coordinates, with `indices` in place of the one along `axis`."""
    own = (shapes.along(places(indices, n), a, indices.rank) for a, n in enumerate(indices.shape))
    return [indices if a == axis else each for a, each in enumerate(own)]


def columns(indices: Node) -> list[Node]:
    """The entries along the last axis."""
    return [shapes.squeezed(own, [-1]) for own in shapes.chunks(indices, 1, -1)]


def one_hot(indices: Node, depth: int, axis: int, on: Node, off: Node) -> Node:
    spread = shapes.expanded(indices.astype(DType.i64), axis)
    hits = spread.equals(shapes.along(places(on, depth, DType.i64), axis, spread.rank))
    return on.builder.where(hits, on.reshape(), off.reshape())


def reversed_prefixes(x: Node, lengths: Node, axis: int, batch_axis: int) -> Node:
    """With the first elements along `axis` reversed: as many as `lengths` has for each batch."""
    own = shapes.along(places(x, x.shape[axis], DType.i64), axis, x.rank)
    ends = shapes.along(lengths.astype(DType.i64), batch_axis, x.rank)
    sources = x.builder.where(own < ends, ends - 1 - own, own)
    return gather_elements(x, sources.broadcast(*x.shape), axis)


def diagonals(x: Node) -> Node:
    """For each element of its last two axes, the column less the row."""
    height, width = x.shape[-2:]
    return places(x, width, DType.i64) - places(x, height, DType.i64).reshape(-1, 1)


def counted(start: Node, limit: Node, step: Node, real: Any = float) -> Node:
    """As Python's range, for floats too. The length is computed in the type `real`."""
    ends = [start.builder.as_extent(own) for own in (start, limit, step)]
    if ends[1] is not limit and all(own.is_constant and own.value % 1 == 0 for own in ends[::2]):
        return _counted(*(own.astype(DType.i64) for own in ends)).astype(start.dtype)
    if any(start.builder.known(own.atom) is None for own in (start, limit, step)):
        first, end, each = (own.reshape() for own in (start, limit, step))
        if start.dtype.is_float:
            length = ((end - first) / each).apply("ceil").astype(DType.i64)
        else:
            length = -(first.astype(DType.i64) - end.astype(DType.i64)).apply(
                "floor_divide", each.astype(DType.i64)
            )
        size = start.builder.measured(start.builder.map("maximum", length, 0)).item()
        return first + places(start, size, start.dtype.computed).astype(start.dtype) * each
    return _counted(start, limit, step, real)


def _counted(start: Node, limit: Node, step: Node, real: Any = float) -> Node:
    first, end, each = (own.value.item() for own in (start, limit, step))
    if is_dynamic(first) or is_dynamic(end):
        steps = places(start, max(-((first - end) // each), 0), start.dtype)
        return start.reshape() + (steps if each == 1 else steps * each)
    if start.dtype.is_float:
        count = math.ceil((real(end) - real(first)) / real(each))
    else:
        count = len(range(first, end, each))
    return start.builder.constant(first + each * start.builder.counting(max(count, 0)), start.dtype)


def window(x: Node, start: Node, size: int, axis: int, step: int = 1) -> Node:
    """A slice of `size` elements along an axis, from a start that may come from data."""
    offsets = places(x, size, DType.i64) * step
    return take(x, start.reshape().astype(DType.i64) + offsets, axis)


def updated(x: Node, update: Node, starts: Sequence[Node]) -> Node:
    """A dynamic update slice: `x` with one block replaced. `starts` are clamped so that it fits."""
    inside = x.builder.constant(True)
    for axis, (extent, size, start) in enumerate(zip(x.shape, update.shape, starts, strict=True)):
        if size < extent:
            first = maths.clip(start.astype(DType.i64), 0, extent - size)
            own = places(x, extent, DType.i64) - first
            inside &= shapes.along((own >= 0) & (own < size), axis, x.rank)
            update = update.apply("gather", own, axis=axis, checked=False) if size > 1 else update
    return x.builder.where(inside, update, x)


def scattered(x: Node, indices: Sequence[Node], updates: Node, how: str | None) -> Node:
    """With `x[i, j, ...]` replaced by the updates, or joined with them by a reduction.

    The last of several updates replaces. An index out of bounds changes nothing.
    """
    if how == "mean":
        ones = [x.builder.constant(1, x.dtype).broadcast(*own.shape) for own in (x, updates)]
        total = scattered(x, indices, updates, "sum")
        terms = scattered(ones[0], indices, ones[1], "sum")
        return total / terms if x.dtype.is_float else total.apply("floor_divide", terms)
    flat, valid, count = x.builder.constant(0, DType.i64), x.builder.constant(True), 1
    for index, extent in zip((own.astype(DType.i64) for own in indices), x.shape, strict=False):
        flat = flat * extent + index
        valid = valid & (index >= 0) & (index < extent)
        count *= extent
    where, size = x.builder.where, math.prod(x.shape[len(indices) :])
    flat, rows = where(valid, flat, -1).reshape(-1), x.reshape(count, size)
    if not flat.type.elements:
        return x
    updates = updates.reshape(flat.shape[0], size)
    if how is None:
        last = flat.apply("scatter", places(flat, flat.shape[0]), size=count, reduce="max")
        found = updates.apply("gather", last, axis=0, checked=False)
        return where(last.reshape(-1, 1) >= 0, found, rows).reshape(*x.shape)
    found = flat.apply("scatter", updates, size=count, reduce=how)
    return rows.apply(JOINS[how], found.astype(x.dtype)).reshape(*x.shape)
