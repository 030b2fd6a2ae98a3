"""ONNX's normalisations, reductions and ranking."""

from __future__ import annotations

import math
from typing import Any

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import lookups, maths, rows, shapes, sorting, windows
from autotune.compiler.graph.importers.onnx.context import Context, dtype_of, numbers
from autotune.compiler.graph.importers.translation import Translate, UnsupportedError
from autotune.compiler.ir.dtypes import DType


def batch_norm(
    _: Context,
    x: Node,
    scale: Node,
    bias: Node,
    mean: Node,
    variance: Node,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0,
    training_mode: int = 0,
) -> Node:
    if training_mode:
        raise UnsupportedError("it is in training mode")
    scale, bias, mean, variance = (own.astype(DType.f64) for own in (scale, bias, mean, variance))
    factor = scale * maths.rsqrt(variance + epsilon)
    centre, factor, bias = (
        shapes.along(own.astype(x.dtype.computed).astype(x.dtype), 1, x.rank)
        for own in (mean, factor, bias)
    )
    return (x - centre) * factor + bias


def instance_norm(_: Context, x: Node, scale: Node, bias: Node, *, epsilon: float = 1e-5) -> Node:
    normal = rows.normalized("layer_norm", x, range(2, x.rank), epsilon)
    return normal * shapes.along(scale, 1, x.rank) + shapes.along(bias, 1, x.rank)


def group_norm(
    op: Context,
    x: Node,
    *scale_and_bias: Node,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Node:
    """Before opset 21, the scale and the bias have an element for each group."""
    groups = x.reshape(x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups)
    normal = rows.normalized("layer_norm", groups, [2], epsilon)
    normal = normal.reshape(*x.shape) if op.opset >= 21 else normal
    scale, bias = (shapes.along(own, 1, normal.rank) for own in scale_and_bias)
    return (normal * scale + bias).reshape(*x.shape)


def rms_norm(
    _: Context, x: Node, scale: Node, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Node:
    normal = rows.normalized("rms_norm", x, range(x.axis(axis), x.rank), epsilon)
    return normal.astype(scale.dtype) * scale


def layer_norm(
    _: Context,
    x: Node,
    scale: Node,
    bias: Any = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Node]:
    axes, wide = tuple(range(x.axis(axis), x.rank)), x.astype(x.dtype.computed)
    scaled = rows.normalized("layer_norm", x, axes, epsilon) * scale
    mean, variance = (wide.apply(name, axis=axes, keepdims=True) for name in ("mean", "var"))
    moments = (own.astype(dtype_of(stash_type)) for own in (mean, maths.rsqrt(variance + epsilon)))
    return [scaled + bias if bias else scaled, *moments]


def mean_variance_norm(
    _: Context, x: Node, *, axes: Any = (0, 2, 3), epsilon: float = 1e-9
) -> Node:
    """Its epsilon is added after the root. layer_norm's only keeps a constant row at zero."""
    axes = tuple(map(x.axis, axes or range(x.rank)))
    spread = x.apply("var", axis=axes, keepdims=True).apply("sqrt")
    return rows.normalized("layer_norm", x, axes, 1e-37) * (spread / (spread + epsilon))


def lp_norm(_: Context, x: Node, *, axis: int = -1, p: int = 2) -> Node:
    total = rows.reduce("sum", x.apply("abs") if p == 1 else x * x, [axis])
    return x.builder.where(total.equals(0), 0, x / (total if p == 1 else total.apply("sqrt")))


def response_norm(
    _: Context, x: Node, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Node:
    squares = windows.moving_sum(x * x, 1, (size - 1) // 2, size // 2)
    return x * x.builder.map("power", bias + alpha / size * squares, -beta)


def along_rows(function: Any) -> Translate:
    """Before opset 13, a row is all the axes from `axis` on."""

    def translate(op: Context, x: Node, *, axis: int | None = None) -> Any:
        if op.opset >= 13:
            return function(x, x.axis(-1 if axis is None else axis))
        first = x.axis(1 if axis is None else axis)
        return function(shapes.merged(x, first, x.rank), first).reshape(*x.shape)

    return translate


def hardmax(x: Node, axis: int) -> Node:
    if not x.type.elements:
        return x
    on, off = (x.builder.constant(n, x.dtype) for n in (1, 0))
    return lookups.one_hot(rows.locate("argmax", x, axis), x.shape[axis], axis, on, off)


def reduction(name: str, before: Any = None, after: Any = None) -> Translate:
    def translate(
        _: Context,
        x: Node,
        given: Any = None,
        *,
        axes: Any = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Any:
        along = numbers(given or axes) or range(0 if noop_with_empty_axes else x.rank)
        own = x.astype(x.dtype.averaged) if after or name == "logsumexp" else x
        found = rows.reduce(name, before(own) if before else own, along, bool(keepdims))
        return (found.apply(after) if after else found).astype(x.dtype)

    return translate


def location(name: str) -> Translate:
    def translate(
        _: Context, x: Node, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Node:
        found = rows.locate(name, shapes.flipped(x, [axis]) if select_last_index else x, axis)
        found = x.shape[axis] - 1 - found if select_last_index else found
        return shapes.expanded(found, axis) if keepdims else found

    return translate


def top(
    _: Context, x: Node, k: Node, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Node]:
    return (sorting.top if largest else sorting.bottom)(x, k.value.item(), axis)
