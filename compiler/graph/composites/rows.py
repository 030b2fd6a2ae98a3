"""Reductions, normalisation and ranking."""

import math
from collections.abc import Iterable

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import maths, shapes
from autotune.compiler.graph.composites.lookups import gather_elements
from autotune.compiler.graph.composites.shapes import places
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.extents import is_dynamic, most
from autotune.compiler.ir.reducers.ranking import MAX_COUNT


def reduce(name: str, x: Node, axes: Iterable[int], keepdims: bool = True) -> Node:
    """A reduction that keeps the dtype, and gives its identity for an empty axis."""
    own = tuple(sorted({x.axis(axis) for axis in axes}))
    count, dtype = math.prod(x.shape[axis] for axis in own), x.dtype
    if count <= 1:
        nothing = {"min": dtype.highest, "prod": 1, "all": 1}.get(name, 0)
        nothing = dtype.lowest if name in ("max", "logsumexp") else nothing
        shape = (1 if axis in own else extent for axis, extent in enumerate(x.shape))
        found = x if count else x.builder.constant(nothing, dtype).broadcast(*shape)
        return found if keepdims else shapes.squeezed(found, own)
    if name == "logsumexp":
        return shapes.squeezed(x.apply(name, axis=own, keepdims=True), () if keepdims else own)
    if name == "mean" and not dtype.is_float:
        total = x.apply("sum", axis=own, keepdims=keepdims)
        return maths.divide(total, x.builder.constant(count, total.dtype)).astype(dtype)
    return x.apply(name, axis=own, keepdims=keepdims).astype(dtype)


def locate(name: str, x: Node, axis: int) -> Node:
    """argmax or argmin."""
    return x.apply(name, axis=x.axis(axis), keepdims=False)


def normalized(name: str, x: Node, axes: Iterable[int], eps: float) -> Node:
    """Apply layer_norm or rms_norm."""
    return x.apply(name, axis=tuple(sorted({*map(x.axis, axes)})), eps=eps)


def running_sum(x: Node, axis: int, *, exclusive: bool, reverse: bool) -> Node:
    """A prefix sum in log n doubling steps, so the work grows as n log n."""
    axis = x.axis(axis)

    def shifted(own: Node, step: int) -> Node:
        if is_dynamic(length := x.shape[axis]):  # the step may be longer than the axis
            margin, part = ((0, step), slice(step, None)) if reverse else ((step, 0), slice(length))
            wide = shapes.padded(own, [margin if a == axis else (0, 0) for a in range(x.rank)])
            return shapes.sliced(wide, {axis: part})
        margin = (-step, step) if reverse else (step, -step)
        return shapes.padded(own, [margin if a == axis else (0, 0) for a in range(x.rank)])

    total = shifted(x, 1) if exclusive and x.shape[axis] else x
    for power in range(max(most(x.shape[axis]) - 1, 0).bit_length()):
        total = total + shifted(total, 1 << power)
    return total


def top(x: Node, k: int, axis: int) -> list[Node]:
    """The k largest values and their indices. For k over 64, all pairs are compared."""
    axis, length = x.axis(axis), x.shape[axis]
    if k <= MAX_COUNT or k > length:
        return x.apply("topk", k=k, axis=axis).items()
    last = shapes.moved(x, axis, -1)
    own, other, order = shapes.expanded(last, -1), shapes.expanded(last, -2), places(x, length)
    own_nan, other_nan = own.differs(own), other.differs(other)
    tied = (other.equals(own) | (own_nan & other_nan)) & (order < order.reshape(-1, 1))
    ahead = (other > own) | (other_nan & ~own_nan) | tied
    ranks = reduce("sum", ahead.astype(DType.i32), [-1], keepdims=False)
    hits = shapes.expanded(ranks, -2).equals(places(x, k).reshape(-1, 1))
    indices = shapes.moved(locate("argmax", hits.astype(DType.i32), -1), -1, axis)
    return [gather_elements(x, indices, axis), indices]
