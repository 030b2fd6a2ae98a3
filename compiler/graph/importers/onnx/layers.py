"""ONNX's products, convolutions and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import shapes, windows
from autotune.compiler.graph.composites.windows import Window
from autotune.compiler.graph.importers.onnx.context import Context
from autotune.compiler.ir.dtypes import DType


def gemm(
    _: Context,
    a: Node,
    b: Node,
    c: Any = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    left = shapes.moved(a, -1, -2) if transA and a.rank > 1 else a
    product = left.apply("matmul", b.transpose(1, 0) if transB else b)
    if not (a.dtype.is_float or (alpha % 1 == 0 and (beta % 1 == 0 or not c))):
        product, c = product.astype(DType.f64), c and c.astype(DType.f64)
    product = product if alpha == 1 else product * alpha
    return (product + (c if beta == 1 else c * beta) if c and beta else product).astype(a.dtype)


def conv(op: Context, x: Node, weight: Node, bias: Any = None, **attributes: Any) -> Node:
    window = conv_window(x, weight, **attributes)
    return _biased(op.importer.conv(x, weight, window), bias)


def conv_window(
    x: Node, weight: Node, *, group: int = 1, kernel_shape: Any = None, **sliding: Any
) -> Window:
    _check_weight(x.shape[1] == weight.shape[1] * group, weight, group, kernel_shape)
    return _window(x.shape, weight.shape[2:], **sliding)


def transposed_conv(
    _: Context,
    x: Node,
    weight: Node,
    bias: Any = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    output_shape: Any = None,
    output_padding: Any = None,
    auto_pad: str = "NOTSET",
    **sliding: Any,
) -> Node:
    _check_weight(x.shape[1] == weight.shape[0], weight, group, kernel_shape)
    slides = _window(x.shape, weight.shape[2:], **sliding).slides
    lengths, margins = [], []
    for place, slide in enumerate(slides):
        extra = output_padding[place] if output_padding else 0
        full = (slide.length - 1) * slide.stride + slide.reach + extra
        same = min(slide.length * slide.stride, full) if auto_pad.startswith("SAME") else 0
        cropped = same or full - slide.before - slide.after
        lengths.append(output_shape[place - len(slides)] if output_shape else cropped)
        gap = max(full - lengths[-1], 0)
        before = gap // 2 if auto_pad == "SAME_UPPER" else gap - gap // 2
        margins.append((before if output_shape or same else slide.before, 0))
    steps = [s.stride for s in slides], [s.dilation for s in slides]
    window = Window.of((1, *lengths, 1), weight.shape[2:], *steps, "nhwc").padded(margins)
    apart = shapes.moved(weight.reshape(group, weight.shape[0] // group, *weight.shape[1:]), 1, -1)
    found = windows.transposed_conv(shapes.moved(x, 1, -1), shapes.merged(apart, 0, 2), window)
    return _biased(shapes.moved(found, -1, 1), bias)


def max_pool(
    _: Context, x: Node, *, kernel_shape: Any, storage_order: int = 0, **sliding: Any
) -> Node:
    return windows.pool("max", x, _pooling(x, kernel_shape, **sliding))


def average_pool(
    _: Context, x: Node, *, kernel_shape: Any, count_include_pad: int = 0, **sliding: Any
) -> Node:
    window = _pooling(x, kernel_shape, **sliding)
    as_padded = _pooling(x, kernel_shape, **sliding | {"ceil_mode": 0})
    return windows.average_pool(x, window, as_padded if count_include_pad else None)


def lp_pool(_: Context, x: Node, *, kernel_shape: Any = None, p: int = 2, **sliding: Any) -> Node:
    window, power = _pooling(x, kernel_shape or x.shape[2:], **sliding), x.builder.map
    total = windows.pool("sum", power("power", x.apply("abs"), p), window)
    return power("power", total, 1 / p)


def _check_weight(has_channels: bool, weight: Node, group: int, size: Any) -> None:
    if not has_channels or weight.shape[0] % group or (size and tuple(size) != weight.shape[2:]):
        raise InvalidValueError(
            f"its weight, {weight.type}, does not fit its input's channels, group={group} and "
            f"kernel_shape={size}."
        )


def _biased(x: Node, bias: Node | None) -> Node:
    if bias and bias.shape != x.shape[1:2]:
        raise InvalidValueError(f"its bias, {bias.type}, does not fit {x.shape[1]} filters.")
    return x + shapes.along(bias, 1, x.rank) if bias else x


def _pooling(x: Node, size: Sequence[int], ceil_mode: int = 0, **sliding: Any) -> Window:
    window = _window(x.shape, size, **sliding)
    return window.rounded_up() if ceil_mode else window


def _window(
    shape: Sequence[int],
    size: Sequence[int],
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    auto_pad: str = "NOTSET",
) -> Window:
    ones = [1] * len(size)
    window = Window.of(shape, size, strides or ones, dilations or ones, "nchw")
    if auto_pad.startswith("SAME"):
        return window.same(more_before=auto_pad == "SAME_LOWER")
    if not pads:
        return window
    return window.padded([*zip(pads[: len(size)], pads[len(size) :], strict=True)])
