"""TFLite's dense layers, convolutions, pooling, normalisation and resizing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import maths, rows, shapes, windows
from autotune.compiler.graph.composites.windows import Window
from autotune.compiler.graph.importers.tflite.entry import Context
from autotune.compiler.graph.importers.translation import UnsupportedError
from autotune.compiler.graph.quantization import products
from autotune.compiler.ir.dtypes import DType

SAME = 0  # of the schema's kinds of padding
L2_EPSILON = 1e-6  # LiteRT's


_FUSED: dict[str, Callable[[Node], Node]] = {  # in the schema's order
    "NONE": lambda x: x,
    "RELU": lambda x: x.apply("relu"),
    "RELU_N1_TO_1": lambda x: maths.clip(x, -1, 1),
    "RELU6": lambda x: maths.clip(x, 0, 6),
    "TANH": lambda x: x.apply("tanh"),
}


def activated(op: Context, x: Node) -> Node:
    if not 0 <= (kind := op.options.FusedActivationFunction()) < len(_FUSED):
        raise UnsupportedError(f"its fused activation is none of {', '.join(_FUSED)}")
    return [*_FUSED.values()][int(kind)](x)


def fake_quantize(op: Context, x: Node) -> Node:
    """Round to steps from a minimum to a maximum, which first move so that zero is a step."""
    own = op.options
    least, most = int(own.NarrowRange()), 2 ** own.NumBits() - 1
    if not (own.Min() < own.Max() and 2 <= own.NumBits() <= 16):
        raise InvalidValueError(f"it has {own.NumBits()} bits from {own.Min()} to {own.Max()}")
    scale = (np.float32(own.Max()) - np.float32(own.Min())) / np.float32(most - least)
    zero = np.float32(np.clip(np.floor(least - np.float32(own.Min()) / scale + 0.5), least, most))
    low, high = (float((end - zero) * scale) for end in (least, most))
    steps = ((maths.clip(x, low, high) - low) / float(scale) + 0.5).apply("floor")
    return steps * float(scale) + low


def dense(op: Context, x: Node, weight: Node, bias: Node | None = None) -> Node:
    if op.options.WeightsFormat():
        raise UnsupportedError("its weights are shuffled")
    rows = x if op.options.KeepNumDims() else x.reshape(-1, weight.shape[1])
    return _biased(rows.apply("matmul", weight.transpose(1, 0)), bias)


def batch_matmul(op: Context, a: Node, b: Node) -> Node:
    flags = op.options.AdjX(), op.options.AdjY()
    a, b = (shapes.moved(x, -1, -2) if flag else x for x, flag in zip((a, b), flags, strict=True))
    if (a.dtype, b.dtype, *op.results) == (DType.i8, DType.i8, DType.i32):  # with no scales
        zero = a.builder.constant(0, DType.i32)
        return products.matmul(a, zero, b, zero).value
    return a.apply("matmul", b)


def conv(op: Context, x: Node, weight: Node, bias: Node | None = None) -> Node:
    window = _window(op.options, x.shape, weight.shape[1:-1])
    return _biased(op.importer.conv(x, weight, window), bias)


def depthwise_conv(op: Context, x: Node, weight: Node, bias: Node | None = None) -> Node:
    return conv(op, x, weight.transpose(3, 1, 2, 0), bias)


def conv_3d(op: Context, x: Node, weight: Node, bias: Node | None = None) -> Node:
    return conv(op, x, shapes.moved(weight, -1, 0), bias)


def transposed(op: Context, shape: Node, weight: Node, x: Node, bias: Node | None = None) -> Node:
    window = _window(op.options, shape.numbers(), weight.shape[1:-1])
    return _biased(windows.transposed_conv(x, weight, window), bias)


def transposed_3d(
    op: Context, shape: Node, weight: Node, x: Node, bias: Node | None = None
) -> Node:
    return transposed(op, shape, shapes.moved(weight, 3, 0), x, bias)


def max_pool(op: Context, x: Node) -> Node:
    return windows.pool("max", x, _pooling(op.options, x))


def average_pool(op: Context, x: Node) -> Node:
    return windows.average_pool(x, _pooling(op.options, x))


def l2_pool(op: Context, x: Node) -> Node:
    return average_pool(op, x * x).apply("sqrt")


def softmax(op: Context, x: Node) -> Node:
    beta = op.options.Beta()
    return (x if beta == 1 else x * beta).apply("softmax", axis=x.axis(-1))


def l2_normalization(_: Context, x: Node) -> Node:
    return x / x.builder.map("maximum", rows.reduce("sum", x * x, [-1]).apply("sqrt"), L2_EPSILON)


def response_normalization(op: Context, x: Node) -> Node:
    own, radius = op.options, min(op.options.Radius(), x.shape[-1])
    squares = windows.moving_sum(x * x, -1, radius, radius)
    return x * x.builder.map("power", own.Bias() + own.Alpha() * squares, -own.Beta())


def bilinear(op: Context, x: Node, size: Node) -> Node:
    found = x if x.dtype.is_float else x.astype(DType.f64)
    in_fixed_point = x.dtype in (DType.i8, DType.i16)
    for axis, count in zip((1, 2), size.numbers(), strict=True):
        sources = (_fixed_point_sources if in_fixed_point else _sources)(op, x, axis, count)
        found = windows.interpolated(found, axis, sources - _half(op))
    return found if x.dtype.is_float else found + found.apply("sign") * 0.5  # which is then cast


def nearest(op: Context, x: Node, size: Node) -> Node:
    for axis, count in zip((1, 2), size.numbers(), strict=True):
        rounding = 0.5 if op.options.AlignCorners() else 0.0
        places = _sources(op, x, axis, count).astype("f8") + rounding
        x = shapes.picked(x, np.floor(places), axis)
    return x


def _half(op: Context) -> Any:
    return np.float32(0.5 if op.options.HalfPixelCenters() else 0.0)


def _sources(op: Context, x: Node, axis: int, count: int) -> Any:
    """In f32 as in LiteRT, since the rounding decides which neighbour is the nearest."""
    corner = 1 if op.options.AlignCorners() and count > 1 else 0
    scale = np.float32(x.shape[axis] - corner) / np.float32(max(count - corner, 1))
    return (x.builder.counting(count).astype("f4") + _half(op)) * scale


def _fixed_point_sources(op: Context, x: Node, axis: int, count: int) -> Any:
    """In steps of 1/1024, as LiteRT has them for signed integers."""
    corner = 1 if op.options.AlignCorners() and count > 1 else 0
    steps = max(count - corner, 1)
    scale = (1024 * (x.shape[axis] - corner) + steps // 2) // steps
    offset = scale // 2 if op.options.HalfPixelCenters() else 0
    return (x.builder.counting(count) * scale + offset) / 1024


def _biased(x: Node, bias: Node | None) -> Node:
    return x + bias.reshape(-1) if bias and bias.type.elements else x


def _pooling(options: Any, x: Node) -> Window:
    return _window(options, x.shape, (options.FilterHeight(), options.FilterWidth()))


def _window(options: Any, shape: Sequence[int], size: Sequence[int]) -> Window:
    axes = "DHW"[-len(size) :]
    stride = [getattr(options, f"Stride{axis}")() for axis in axes]
    dilation = [getattr(options, f"Dilation{axis}Factor", lambda: 1)() for axis in axes]
    window = Window.of(shape, size, stride, dilation, "nhwc")
    return window.same() if options.Padding() == SAME else window
