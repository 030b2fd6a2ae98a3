"""TFLite's operators that select boxes or rows by their values."""

from __future__ import annotations

import math

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import lookups, rows, selecting, shapes
from autotune.compiler.graph.importers.tflite.entry import Context
from autotune.compiler.ir.dtypes import DType

MEAN, ROOT = 1, 2  # of the schema's combiners


def non_max_suppression(
    _: Context,
    boxes: Node,
    scores: Node,
    limit: Node,
    overlap: Node,
    floor: Node,
    sigma: Node | None = None,
) -> list[Node]:
    """The indices, with `sigma` their scores too, and their number. Zeros fill the rest."""
    where, size = boxes.builder.where, limit.value.item()
    if boxes.shape != (*scores.shape, 4) or size < 0:
        raise InvalidValueError(f"it takes up to {size} of {boxes.type}, by {scores.type}")

    def decay(own: Node) -> Node:
        soft = (
            where(sigma > 0, (-0.5 / sigma * own * own).apply("exp"), 1) if sigma else own * 0 + 1
        )
        return where(own >= overlap, math.nan, soft)

    given = (
        shapes.expanded(boxes, 0),
        shapes.expanded(scores, 0, 1),
        limit.astype(DType.i64).reshape(),
    )
    flat, ranks, last = selecting.suppressed(*given, floor, decay)
    kept = (flat, last) if sigma else (flat,)
    count = rows.reduce("sum", (ranks >= 0).astype(DType.i32), [0], keepdims=False)
    return [*(ranks.apply("scatter", own, size=size, reduce="sum") for own in kept), count]


def sparse_embedding(
    op: Context, ids: Node, indices: Node, shape: Node, weights: Node, table: Node
) -> Node:
    """The weighted rows that `ids` name, combined along the last axis of a sparse array."""
    places, leading = lookups.columns(indices)[:-1], shape.numbers()[:-1]

    def summed(values: Node) -> Node:
        zeros = table.builder.constant(0, table.dtype).broadcast(*leading, *values.shape[1:])
        return lookups.scattered(zeros, places, values, "sum")

    each = shapes.along(weights, 0, table.rank)
    total, combiner = summed(lookups.take(table, ids, 0) * each), op.options.Combiner()
    if combiner not in (MEAN, ROOT):
        return total
    divisor = summed(each) if combiner == MEAN else summed(each * each).apply("sqrt")
    return table.builder.where(summed(each * 0 + 1) > 0, total / divisor, 0)
