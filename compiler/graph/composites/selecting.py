"""Operators whose results have a size that depends on the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import control, lookups, rows, shapes, sorting
from autotune.compiler.ir.dtypes import DType


def flat_nonzero(x: Node) -> Node:
    """As NumPy's flatnonzero. Two uses of one mask give one node, and so one extent."""

    def found() -> Node:
        mask = x.astype(DType.bool).reshape(x.type.elements)
        count = x.builder.measured(mask.apply("sum", axis=(0,), keepdims=False), x.type.elements)
        places = x.builder.where(mask, rows.running("cumsum", mask, 0, exclusive=True), -1)
        own = shapes.places(x, x.type.elements, DType.i64)
        return places.apply("scatter", own, size=count.item(), reduce="max")

    indices: Node = x.builder.once(("flat_nonzero", x.key), found)
    return indices


def nonzero(x: Node, axis: int) -> Node:
    """The coordinates of the elements that are not zero, along this axis of a matrix."""
    flat = flat_nonzero(x)
    if not x.rank:
        return shapes.sliced(shapes.expanded(flat, axis), {axis: slice(0)})
    return shapes.stacked(unravelled(flat, x.shape), axis)


def unravelled(flat: Node, shape: Sequence[int]) -> list[Node]:
    """As NumPy's unravel_index."""
    found = list[Node]()
    for extent in shape[:0:-1]:
        outer = flat.builder.map("floor_divide", flat, extent)
        found, flat = [flat - outer * extent, *found], outer
    return [flat, *found]


def unique(x: Node) -> list[Node]:
    """A vector's values in the order of first occurrence, and each element's place among them."""
    length = x.shape[0]
    order = sorting.argsort(sorting.keys_of(x).reshape(1, length)).reshape(length)
    values, places = shapes.picked(x, order, 0), shapes.places(x, length)
    begins = values.differs(shapes.picked(values, places - 1, 0)) | places.equals(0)
    runs = rows.running("cumsum", begins, 0) - 1
    firsts = shapes.picked(runs.apply("scatter", order, size=length, reduce="min"), runs, 0)
    first_of = order.apply("scatter", firsts, size=length, reduce="max")
    is_first = first_of.equals(places)
    ranks = rows.running("cumsum", is_first, 0, exclusive=True)
    return [shapes.picked(x, flat_nonzero(is_first), 0), shapes.picked(ranks, first_of, 0)]


def suppressed(
    corners: Node, scores: Node, limit: Node, floor: Node, decay: Callable[[Node], Node]
) -> list[Node]:
    """Greedy non-maximum suppression, for all batches and classes at once.

    `corners` is [batch, box, 4], and `scores` [batch, class, box]. Each class takes its best box,
    until it has `limit` or none is above `floor`. `decay` gives a factor for a box's score from its
    overlap with the one taken; NaN removes it.

    The results are, for each box that began above `floor`: its flat index in `scores`, its place
    among its class's choices or -1, and its last score.
    """
    builder, (batch, classes, count) = scores.builder, scores.shape
    where, flat = builder.where, flat_nonzero(scores > floor)
    group, places = (
        builder.map("floor_divide", flat, max(count, 1)),
        shapes.places(flat, flat.shape[0]),
    )
    image = builder.map("floor_divide", group, max(classes, 1))
    boxes = corners.apply("gather", image, flat - group * count, axis=0, checked=False)
    start = [shapes.picked(scores.reshape(-1), flat, 0), (places * 0 - 1).astype(DType.i64)]
    if not flat.shape[0]:
        return [flat, start[1], start[0]]

    def best(values: Node, reduce: str) -> Node:
        found = group.apply("scatter", values, size=batch * classes, reduce=reduce)
        return shapes.picked(found, group, 0)

    def is_live(own: Node, ranks: Node) -> Node:
        return (own > floor) & (ranks < 0)

    def keep_going(step: Node, own: Node, ranks: Node) -> Node:
        return (step < limit) & rows.reduce("any", is_live(own, ranks), [0], keepdims=False)

    def choose(step: Node, own: Node, ranks: Node) -> list[Node]:
        live = is_live(own, ranks)
        is_best = live & own.equals(best(where(live, own, -math.inf), "max"))
        taken = best(where(is_best, places, DType.i32.highest), "min")
        is_taken, factors = (
            taken.equals(places),
            decay(_overlap(boxes, shapes.picked(boxes, taken, 0))),
        )
        return [step + 1, where(live & ~is_taken, own * factors, own), where(is_taken, step, ranks)]

    _, last, ranks = control.loop([builder.constant(0, DType.i64), *start], keep_going, choose)
    return [flat, ranks, last]


def _overlap(one: Node, other: Node) -> Node:
    """Intersection over union, of boxes given by either pair of opposite corners."""

    def sides(box: Node) -> list[Node]:
        y0, x0, y1, x1 = lookups.columns(box)
        return [a.apply(end, b) for end in ("minimum", "maximum") for a, b in ((y0, y1), (x0, x1))]

    a, b = sides(one), sides(other)
    areas = [(own[2] - own[0]) * (own[3] - own[1]) for own in (a, b)]
    height, width = (
        (a[n + 2].apply("minimum", b[n + 2]) - a[n].apply("maximum", b[n])).apply("relu")
        for n in (0, 1)
    )
    both = height * width
    return one.builder.where(both > 0, both / (areas[0] + areas[1] - both), 0)
