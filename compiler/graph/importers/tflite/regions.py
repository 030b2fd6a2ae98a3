"""The StableHLO operators that have a subgraph for how two elements combine or compare.

A subgraph is for scalars, and is elementwise, so it applies to whole arrays as it is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import lookups, rows, shapes, sorting, windows
from autotune.compiler.graph.importers.tflite.entry import Context
from autotune.compiler.graph.importers.tflite.moving import listed
from autotune.compiler.graph.importers.tflite.stablehlo import margins_of, window_indices
from autotune.compiler.graph.importers.translation import UnsupportedError
from autotune.compiler.ir.dtypes import DType

Body = Callable[..., list[Node]]
_KINDS = {
    **dict.fromkeys(("ADD", "STABLEHLO_ADD"), "sum"),
    **dict.fromkeys(("MUL", "STABLEHLO_MULTIPLY"), "prod"),
    **dict.fromkeys(("MAXIMUM", "STABLEHLO_MAXIMUM", "LOGICAL_OR"), "max"),
    **dict.fromkeys(("MINIMUM", "STABLEHLO_MINIMUM", "LOGICAL_AND"), "min"),
}
_OF_BOOLS = {"STABLEHLO_OR": "max", "STABLEHLO_AND": "min"}
_WINDOW_FUNCTIONS = {1: "sum", 2: "prod", 3: "min", 4: "max", 5: "min", 6: "max"}


def _kind_of(op: Context, index: int, dtype: DType) -> str | None:
    """The reduction that a subgraph stands for, if it is one plain operator."""
    kinds = _KINDS | _OF_BOOLS if dtype is DType.bool else _KINDS
    return kinds.get(op.importer.only_operator(index))


def _reduced(
    body: Body, kind: str | None, arrays: Sequence[Node], first: Sequence[Node]
) -> list[Node]:
    """Along the last axis. Any other body joins neighbours, until one element is left."""
    if kind:
        arrays = [rows.reduce(kind, own, [-1]) for own in arrays]
    rest = list[list[Node]]()
    while (count := arrays[0].shape[-1]) > 1:
        parts = (slice(0, count - 1, 2), slice(1, None, 2), slice(count - 1, None))
        even, odd, last = ([shapes.sliced(own, {-1: part}) for own in arrays] for part in parts)
        arrays, rest = body(*even, *odd), [last, *rest] if count % 2 else rest
    found = [own.reshape() for own in first]
    for later in [arrays, *rest] if count else []:
        found = body(*found, *later)
    return [own.broadcast(*arrays[0].shape[:-1], 1).reshape(*arrays[0].shape[:-1]) for own in found]


def _with_last(x: Node, axes: Sequence[int]) -> Node:
    """These axes as one, after the others."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    return shapes.merged(x.transpose(*kept, *axes), len(kept), x.rank)


def reduce(op: Context, *given: Node) -> list[Node]:
    index, axes, count = (
        op.options.BodySubgraphIndex(),
        listed(op.options, "Dimensions"),
        len(given) // 2,
    )
    arrays = [_with_last(own, sorted(axes)) for own in given[:count]]
    body = partial(op.importer.subgraph, index)
    return _reduced(body, _kind_of(op, index, given[0].dtype), arrays, given[count:])


def reduce_window(op: Context, *given: Node) -> list[Node]:
    index, count, rank = op.options.BodySubgraphIndex(), len(given) // 2, given[0].rank
    names = ("WindowDimensions", "WindowStrides", "WindowDilations", "BaseDilations")
    *window, gaps = (listed(op.options, name) or [1] * rank for name in names)
    margins, first = margins_of(listed(op.options, "Padding"), rank), given[count:]
    pairs = zip(given[:count], first, strict=True)
    arrays = [shapes.padded(shapes.dilated(x, gaps, fill), margins, fill) for x, fill in pairs]
    body = partial(op.importer.subgraph, index)
    return _over_windows(body, _kind_of(op, index, given[0].dtype), arrays, first, *window)


def plain_reduce_window(op: Context, x: Node, first: Node, *window: Node) -> list[Node]:
    """TFLite's own REDUCE_WINDOW, which names its function."""
    if not (kind := _WINDOW_FUNCTIONS.get(op.options.ReduceFunction())):
        raise UnsupportedError("its function is not known")

    def body(one: Node, other: Node) -> list[Node]:
        return [one.apply(lookups.JOINS[kind], other)]

    return _over_windows(body, kind, [x], [first], *(own.numbers() for own in window))


def _over_windows(
    body: Body, kind: str | None, arrays: Sequence[Node], first: Sequence[Node], *window: Any
) -> list[Node]:
    x, (size, stride, dilation) = arrays[0], window
    slides = windows.Window.of((1, *x.shape, 1), size, stride, dilation, "nhwc")
    counts = [max(slide.count, 0) for slide in slides.slides]
    if kind in ("sum", "max") and x.dtype.is_float and x.rank and math.prod(counts):
        pooled = windows.pool(kind, x.reshape(1, *x.shape, 1), slides)
        return body(first[0].reshape(), pooled.reshape(*counts))
    for axis, (slide, count) in reversed([*enumerate(zip(slides.slides, counts, strict=True))]):
        starts = shapes.places(x, count).reshape(count, 1) * slide.stride
        places = starts + shapes.places(x, slide.size) * slide.dilation
        arrays = [shapes.picked(own, places, axis) for own in arrays]
    inside = range(1, 2 * x.rank, 2)
    return _reduced(body, kind, [_with_last(own, inside) for own in arrays], first)


def scatter(op: Context, x: Node, indices: Node, updates: Node) -> Node:
    names = ("UpdateWindowDims", "InsertedWindowDims", "ScatterDimsToOperandDims")
    inner, inserted, named = (listed(op.options, name) for name in names)
    index, sizes = op.options.UpdateComputationSubgraphIndex(), (updates.shape[a] for a in inner)
    if not (kind := _kind_of(op, index, x.dtype)) and op.importer.only_operator(index) != "":
        raise UnsupportedError("its subgraph does not just add, multiply, compare or replace")
    spans = {axis: -1 if axis in inserted else next(sizes) for axis in range(x.rank)}
    places = window_indices(indices, op.options.IndexVectorDim(), named, inner, spans)
    return lookups.scattered(x, [own.broadcast(*updates.shape) for own in places], updates, kind)


def sort(op: Context, *arrays: Node) -> list[Node]:
    axis = op.options.Dimension()

    def before(one: list[Node], other: list[Node]) -> Any:
        pairs = (own for pair in zip(one, other, strict=True) for own in pair)
        return op.importer.subgraph(op.options.ComparatorSubgraphIndex(), *pairs)[0]

    found = sorting.sorted_by(before, [shapes.moved(own, axis, -1) for own in arrays])
    return [shapes.moved(own, -1, axis) for own in found]
