"""The StableHLO operators that move elements or multiply them, as their specification has them."""

from __future__ import annotations

import math
import operator
import string
from collections.abc import Sequence
from typing import Any

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import lookups, maths, random, shapes, windows
from autotune.compiler.graph.composites.einsum import einsum
from autotune.compiler.graph.importers.tflite.entry import Context
from autotune.compiler.graph.importers.tflite.moving import listed
from autotune.compiler.graph.importers.translation import UnsupportedError
from autotune.compiler.ir.dtypes import DType

TOTAL_ORDER, THREEFRY = 2, 2  # of the schema's kinds of comparison, and of its generators
_COMPARISONS = (Node.equals, Node.differs, operator.ge, operator.gt, operator.le, operator.lt)


def compare(op: Context, x: Node, y: Node) -> Any:
    if x.dtype.is_float and op.options.CompareType() == TOTAL_ORDER:
        x, y = map(_in_total_order, (x, y))
    return _COMPARISONS[op.options.ComparisonDirection()](x, y)


def _in_total_order(x: Node) -> Node:
    bits = shapes.reinterpreted(x, DType.integer(x.dtype.size, signed=True))
    return x.builder.where(bits < 0, bits ^ bits.dtype.highest, bits)


def cube_root(x: Node) -> Node:
    """In f64, as 1/3 is too far from any f32."""
    root = x.builder.map("power", x.astype(DType.f64).apply("abs"), 1 / 3)
    return x.apply("sign") * root.astype(x.dtype)


def broadcast(op: Context, x: Node) -> Node:
    axes, (shape,) = listed(op.options, "BroadcastDimensions"), op.shapes
    in_order = x.transpose(*sorted(range(x.rank), key=axes.__getitem__))
    others = (axis for axis in range(len(shape)) if axis not in axes)
    return shapes.expanded(in_order, *others).broadcast(*shape)


def iota(op: Context) -> Node:
    axis, (shape,), zero = op.options.IotaDimension(), op.shapes, op.importer.builder.constant(0)
    return shapes.along(shapes.places(zero, shape[axis]), axis, len(shape)).broadcast(*shape)


def plain_slice(op: Context, x: Node) -> Node:
    ends = (listed(op.options, name) for name in ("StartIndices", "LimitIndices", "Strides"))
    return shapes.sliced(x, dict(enumerate(map(slice, *ends))))


def dynamic_slice(op: Context, x: Node, *starts: Node) -> Node:
    for axis, (start, size) in enumerate(
        zip(starts, listed(op.options, "SliceSizes"), strict=True)
    ):
        x = lookups.window(
            x, maths.clip(start.astype(DType.i64), 0, x.shape[axis] - size), size, axis
        )
    return x


def window_indices(
    indices: Node,
    vector_axis: int,
    named: Sequence[int],
    inner: Sequence[int],
    windows: dict[int, int],
    limits: Sequence[int] = (),
) -> list[Node]:
    """For a gather's result or a scatter's updates: each element's index along each operand's axis.

    The entries along `vector_axis` are the starts along the axes `named`; `limits` clamp them.
    `windows` has the size of the window along each axis, and `inner` the places of those axes that
    are not left out. The other places take the remaining axes of `indices`.
    """
    whole = shapes.expanded(indices, -1) if vector_axis == indices.rank else indices
    starts = lookups.columns(shapes.moved(whole, vector_axis, -1).astype(DType.i64))
    rank, found = whole.rank - 1 + len(inner), []
    places = dict(zip((axis for axis, size in windows.items() if size >= 0), inner, strict=True))
    for axis, size in windows.items():
        own = indices.builder.constant(0, DType.i64).reshape(*[1] * rank)
        if axis in named:
            own = shapes.expanded(starts[named.index(axis)], *inner)
            own = maths.clip(own, 0, limits[axis]) if limits else own
        if axis in places:
            own += shapes.along(shapes.places(own, size, DType.i64), places[axis], rank)
        found.append(own)
    return found


def gather(op: Context, x: Node, indices: Node) -> Node:
    names = ("OffsetDims", "CollapsedSliceDims", "StartIndexMap", "SliceSizes")
    inner, collapsed, named, sizes = (listed(op.options, name) for name in names)
    spans = {axis: -1 if axis in collapsed else size for axis, size in enumerate(sizes)}
    limits = [*map(operator.sub, x.shape, sizes)]
    places = window_indices(indices, op.options.IndexVectorDim(), named, inner, spans, limits)
    return x.apply("gather", *places, axis=0, checked=False)


def dot_general(op: Context, x: Node, y: Node) -> Node:
    batch, theirs, summed, their_summed = (
        listed(op.options, f"{side}{kind}Dimensions")
        for kind in ("Batching", "Contracting")
        for side in ("Lhs", "Rhs")
    )
    left, right = string.ascii_lowercase[: x.rank], [*string.ascii_uppercase[: y.rank]]
    for one, other in zip(batch + summed, theirs + their_summed, strict=True):
        right[other] = left[one]
    kept = [left[a] for a in batch] + [c for c in left if c not in right]
    equation = f"{left},{''.join(right)}->{''.join(kept + [c for c in right if c.isupper()])}"
    return einsum(equation, [own.astype(op.results[0]) for own in (x, y)])


def convolution(op: Context, x: Node, weight: Node) -> Node:
    options, count = op.options, x.rank - 2

    def order(side: str, first: str, last: str) -> list[int]:
        ends = (getattr(options, f"{side}{name}Dimension")() for name in (first, last))
        return [next(ends), *listed(options, f"{side}SpatialDimensions"), next(ends)]

    steps = ("WindowStrides", "LhsDilation", "RhsDilation")
    stride, gaps, dilation = (listed(options, name) or [1] * count for name in steps)
    margins = margins_of(listed(options, "Padding"), count)
    x = x.astype(op.results[0]).transpose(*order("Input", "Batch", "Feature"))
    x = shapes.padded(shapes.dilated(x, [1, *gaps, 1]), [(0, 0), *margins, (0, 0)])
    weight = weight.astype(op.results[0]).transpose(
        *order("Kernel", "OutputFeature", "InputFeature")
    )
    backwards = enumerate(listed(options, "WindowReversal"), 1)
    weight = shapes.flipped(weight, [axis for axis, is_reversed in backwards if is_reversed])
    if (groups := options.BatchGroupCount()) > 1:  # each group of the batch has its own filters
        x = shapes.merged(
            shapes.moved(x.reshape(groups, -1, *x.shape[1:]), 0, -2), count + 1, count + 3
        )
    window = windows.Window.of(x.shape, weight.shape[1:-1], stride, dilation, "nhwc")
    places = order("Output", "Batch", "Feature")
    return windows.conv(x, weight, window).transpose(*map(places.index, range(x.rank)))


def margins_of(flat: Sequence[int], count: int) -> list[tuple[int, int]]:
    return [*zip(flat[::2], flat[1::2], strict=True)] or [(0, 0)] * count


def random_bits(op: Context, state: Node) -> list[Node]:
    """A state of two numbers uses its key as the counter's high half."""
    if op.options.Algorithm() == THREEFRY:
        raise UnsupportedError("its generator is Threefry, and not Philox")
    dtype, shape = op.results[1], op.shapes[1]
    whole = shapes.picked(state, [0, 1, 2 if state.shape == (3,) else 0], 0)
    words, after = random.bits(whole, math.prod(shape) * max(dtype.size // 4, 1))
    bits = words.apply("view", dtype=dtype) if dtype.size >= 4 else words
    return [shapes.sliced(after, {0: slice(state.shape[0])}), bits.reshape(*shape)]
