"""ONNX's operators whose results have a size that depends on the data."""

from __future__ import annotations

import math

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import lookups, rows, selecting, shapes
from autotune.compiler.graph.importers.onnx.context import Context
from autotune.compiler.ir.dtypes import DType


def compress(_: Context, x: Node, condition: Node, *, axis: int | None = None) -> Node:
    whole = x.reshape(x.type.elements) if axis is None else x
    return lookups.take(whole, selecting.flat_nonzero(condition), axis or 0)


def non_max_suppression(
    op: Context,
    boxes: Node,
    scores: Node,
    limit: Node | None = None,
    overlap: Node | None = None,
    floor: Node | None = None,
    *,
    center_point_box: int = 0,
) -> Node:
    (batch, classes, count), builder = scores.shape, scores.builder
    if boxes.shape != (batch, count, 4):
        raise InvalidValueError(f"its boxes {boxes.type} do not go with its scores {scores.type}")
    if center_point_box:
        centres, sizes = shapes.chunks(boxes, 2, -1)
        boxes = shapes.joined([centres - sizes / 2, centres + sizes / 2], -1)
    flat, ranks, _ = selecting.suppressed(
        boxes,
        scores,
        limit.reshape() if limit else op.constant(0, DType.i64),
        floor.reshape() if floor else op.constant(-math.inf, scores.dtype),
        lambda own: builder.where(
            own > (overlap.reshape() if overlap else 0), math.nan, own * 0 + 1
        ),
    )
    is_taken, group = ranks >= 0, builder.map("floor_divide", flat, max(count, 1))
    sizes = group.apply("scatter", is_taken, size=batch * classes, reduce="sum")
    starts = shapes.picked(rows.running("cumsum", sizes, 0, exclusive=True), group, 0)
    total = builder.measured(rows.reduce("sum", sizes, [0]), scores.type.elements).item()
    chosen = builder.where(is_taken, starts + ranks, -1).apply(
        "scatter", flat, size=total, reduce="max"
    )
    return shapes.stacked(selecting.unravelled(chosen, scores.shape), 1)
