"""ONNX's normalisations, reductions and ranking."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autotune.compiler.dtypes import DType
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import lookups, maths, rows, shapes, windows
from autotune.compiler.graph.readers.onnx.context import Context, Translate, dtype_of, numbers
from autotune.compiler.graph.readers.translation import UnsupportedError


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
    wide = x.astype(x.dtype.computed)
    centre, factor, bias = (
        shapes.along(own.astype(wide.dtype), 1, x.rank) for own in (mean, factor, bias)
    )
    return ((wide - centre) * factor + bias).astype(x.dtype)


def instance_norm(_: Context, x: Node, scale: Node, bias: Node, *, epsilon: float = 1e-5) -> Node:
    normal = rows.standardized(x.astype(x.dtype.computed), range(2, x.rank), epsilon)[0]
    return normal.astype(x.dtype) * shapes.along(scale, 1, x.rank) + shapes.along(bias, 1, x.rank)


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
    normal, *figures = rows.standardized(
        x.astype(x.dtype.computed), range(x.axis(axis), x.rank), epsilon
    )
    scaled = normal.astype(x.dtype) * scale
    return [
        scaled + bias if bias else scaled,
        *(own.astype(dtype_of(stash_type)) for own in figures),
    ]


def lp_norm(_: Context, x: Node, *, axis: int = -1, p: int = 2) -> Node:
    total = rows.reduce("sum", x.apply("abs") if p == 1 else x * x, [axis])
    return x.builder.where(total.equals(0), 0, x / (total if p == 1 else total.apply("sqrt")))


def response_norm(
    _: Context, x: Node, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Node:
    wide = x.astype(x.dtype.computed)
    squares = windows.moving_sum(wide * wide, 1, (size - 1) // 2, size // 2)
    return (wide * x.builder.map("power", bias + alpha / size * squares, -beta)).astype(x.dtype)


def along_rows(function: Any) -> Translate:
    """Before opset 13, a row is all the axes from `axis` on."""

    def translate(op: Context, x: Node, *, axis: int | None = None) -> Any:
        if op.opset >= 13:
            return function(x, x.axis(-1 if axis is None else axis))
        first = x.axis(1 if axis is None else axis)
        return function(x.reshape(*x.shape[:first], -1), first).reshape(*x.shape)

    return translate


def hardmax(x: Node, axis: int) -> Node:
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
        if name == "logsumexp":
            return _log_sum_exp(x.astype(x.dtype.averaged), along, bool(keepdims)).astype(x.dtype)
        found = rows.reduce(name, before(x) if before else x, along, bool(keepdims))
        return found.astype(x.dtype.averaged).apply(after).astype(x.dtype) if after else found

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
    def turned(own: Node) -> Node:
        return own if largest else -own if own.dtype.is_float else ~own

    values, indices = rows.top(turned(x), k.value.item(), axis)
    return [turned(values), indices]


def _log_sum_exp(x: Node, axes: Sequence[int], keepdims: bool) -> Node:
    top = rows.reduce("max", x, axes)
    top = x.builder.where(top.apply("abs") < x.dtype.highest, top, 0)
    found = top + rows.reduce("sum", (x - top).apply("exp"), axes).apply("log")
    return found if keepdims else shapes.squeezed(found, axes)
