"""Slicing, joining, padding and reshaping."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.frontend.indexing import walk_of
from autotune.compiler.graph.building import Node
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.extents import is_dynamic, larger, smaller

MAX_JOINED = 8  # inputs of one concatenate, which tests each of them for each element
MAX_PARTS = 1 << 16

Margins = Sequence[Sequence[int]]


def places(beside: Node, count: int, dtype: DType = DType.i32) -> Node:
    if is_dynamic(count):
        return beside.builder.constant(0, dtype).apply("iota", count=count)
    return beside.builder.constant(beside.builder.counting(count), dtype)


def sliced(x: Node, parts: dict[int, slice]) -> Node:
    """Slice each axis that `parts` names, with Python's rules."""
    own = {x.axis(axis): part for axis, part in parts.items()}
    walks = (walk_of(extent, own.get(axis, slice(None))) for axis, extent in enumerate(x.shape))
    return x.apply("slice", walks=tuple(walks))


def flipped(x: Node, axes: Iterable[int]) -> Node:
    return sliced(x, {axis: slice(None, None, -1) for axis in axes})


def split(x: Node, sizes: Sequence[int], axis: int) -> list[Node]:
    if any(size < 0 for size in sizes) or sum(sizes) != x.shape[axis]:
        raise InvalidValueError(f"the sizes {list(sizes)} do not make up axis {axis} of {x.type}.")
    return [sliced(x, {axis: slice(*ends)}) for ends in pairwise(accumulate(sizes, initial=0))]


def chunks(x: Node, size: int, axis: int) -> list[Node]:
    """Split into chunks of `size` along an axis. The last may be shorter."""
    if len(starts := range(0, x.shape[axis], size)) > MAX_PARTS:
        raise InvalidValueError(
            f"an array is split in at most {MAX_PARTS:,} parts, not {len(starts):,}."
        )
    return [sliced(x, {axis: slice(start, start + size)}) for start in starts]


def squeezed(x: Node, axes: Iterable[int] | None = None) -> Node:
    gone = [a for a, n in enumerate(x.shape) if n == 1] if axes is None else [*map(x.axis, axes)]
    return x.reshape(*(extent for axis, extent in enumerate(x.shape) if axis not in gone))


def with_rank(x: Node, rank: int) -> Node:
    """Prepend unit axes, as broadcasting does."""
    return x.reshape(*[1] * (rank - x.rank), *x.shape)


def expanded(x: Node, *axes: int) -> Node:
    """With unit axes at these places of the result."""
    shape = [*x.shape]
    for axis in sorted(x.axis(axis, len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return x.reshape(*shape)


def reinterpreted(x: Node, dtype: DType) -> Node:
    """The same bytes. A last axis is added for a smaller dtype, and taken for a larger one."""
    found = (
        (expanded(x, -1) if dtype.size < x.dtype.size else x).rounded().apply("view", dtype=dtype)
    )
    return squeezed(found, [-1]) if dtype.size > x.dtype.size else found


def merged(x: Node, start: int, stop: int) -> Node:
    """With these axes as one. Unlike an extent of -1, it works if there are no elements."""
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])


def moved(x: Node, axis: int, place: int) -> Node:
    order = [other for other in range(x.rank) if other != x.axis(axis)]
    order.insert(x.axis(place), axis)
    return x.transpose(*order)


def along(x: Node, axis: int, rank: int) -> Node:
    """Append unit axes, so that `x` broadcasts against an array of `rank` from `axis` on."""
    return x.reshape(*x.shape, *[1] * (rank - axis % rank - x.rank))


def joined(parts: Sequence[Node], axis: int) -> Node:
    axis = parts[0].axis(axis)
    parts = [part for part in parts if part.shape[axis]] or parts[:1]
    if len({(p.dtype, p.shape[:axis], p.shape[axis + 1 :]) for p in parts}) > 1:
        raise InvalidValueError(f"cannot join {', '.join(str(p.type) for p in parts[:8])}.")
    if len(parts) > MAX_JOINED:
        starts = range(0, len(parts), MAX_JOINED)
        return joined([joined(parts[n : n + MAX_JOINED], axis) for n in starts], axis)
    return parts[0].builder.apply("concatenate", *parts, axis=axis)


def stacked(parts: Sequence[Node], axis: int) -> Node:
    return joined([expanded(part, axis) for part in parts], axis)


def tiled(x: Node, times: Sequence[int]) -> Node:
    pairs = [*zip(times, x.shape, strict=True)]
    spread = expanded(x, *range(0, 2 * x.rank, 2)).broadcast(*(n for pair in pairs for n in pair))
    return spread.reshape(*(count * extent for count, extent in pairs))


def padded(x: Node, margins: Margins, fill: Node | None = None) -> Node:
    """A negative margin takes elements away."""
    if fill is None or fill.is_constant:
        wide = x.apply("pad", margins=_wider(margins), fill=fill.value.item() if fill else False)
        return _cropped(wide, margins)
    inside = x.builder.constant(True).broadcast(*x.shape)
    return x.builder.where(padded(inside, margins), padded(x, margins), fill.reshape())


def extended(x: Node, margins: Margins, mode: Any) -> Node:
    """Padded with its own elements, by one of NumPy's modes."""
    x = _cropped(x, margins)
    for axis, pair in enumerate(_wider(margins)):
        length = x.shape[axis]
        if any(pair) and is_dynamic(length):
            x = picked(x, _folded_in(places(x, length + sum(pair)) - pair[0], length, mode), axis)
        elif any(pair):
            own = x.builder.counting(length + sum(pair))[:length]
            x = picked(x, np.pad(own, pair, mode), axis)
    return x


def _folded_in(positions: Node, length: int, mode: str) -> Node:
    """The element that `np.pad` puts at each position of a dynamic axis, or beyond its ends."""
    if mode == "edge":
        return positions
    period = {"wrap": length, "symmetric": 2 * length, "reflect": 2 * length - 2}[mode]
    own = positions - positions.builder.map("floor_divide", positions, period) * period
    back = period - own - (1 if mode == "symmetric" else 0)
    return own if mode == "wrap" else own.apply("minimum", back)


def picked(x: Node, indices: Any, axis: int) -> Node:
    """Gather along an axis at a node's or a table's indices. Those out of bounds are clamped."""
    if not isinstance(indices, Node):
        length = x.shape[axis]
        if not is_dynamic(length) and np.array_equal(indices, x.builder.counting(length)):
            return x
        indices = x.builder.constant(np.asarray(indices, "i4"))
    return x.apply("gather", indices, axis=axis, checked=False)


def dilated(x: Node, steps: Sequence[int], fill: Node | None = None) -> Node:
    """With `step - 1` elements between each two along each axis."""
    for axis, step in enumerate(steps):
        if step != 1:
            margins = [(0, 0)] * (x.rank + 1)
            margins[axis + 1] = (0, step - 1)
            wide = padded(expanded(x, axis + 1), margins, fill)
            x = sliced(merged(wide, axis, axis + 2), {axis: slice(1 - step)})
    return x


def _cropped(x: Node, margins: Margins) -> Node:
    pairs = enumerate(zip(margins, x.shape, strict=True))
    kept = {axis: slice(larger(-a, 0), larger(n + smaller(b, 0), 0)) for axis, ((a, b), n) in pairs}
    return sliced(x, kept)


def _wider(margins: Margins) -> tuple[tuple[int, int], ...]:
    return tuple((larger(before, 0), larger(after, 0)) for before, after in margins)
