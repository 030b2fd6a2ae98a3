"""Convolution and pooling, written as a user would write them. The arguments are PyTorch's."""

from collections.abc import Sequence
from typing import Any

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.frontend import reductions
from autotune.compiler.frontend.functions import maximum, minimum
from autotune.compiler.frontend.matmul import multiplicand, sum_of_products
from autotune.compiler.frontend.sliding import Slide, arranged, plane_of, slides, split_layout
from autotune.compiler.frontend.values import Tensor, Value, compute
from autotune.compiler.ir.extents import least


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "nchw",
    tf32: bool = False,
) -> Any:
    """As PyTorch's conv2d. With `layout="nhwc"`, the channels of `x` and `weight` come last."""
    both = slides(plane_of(layout, x), plane_of(layout, weight), stride, padding, dilation)
    return convolved(x, weight, both, groups, layout, bias, tf32)


def convolved(
    x: Tensor,
    weight: Tensor,
    along: Sequence[Slide],
    groups: int,
    layout: str,
    bias: Any = None,
    tf32: bool = False,
) -> Any:
    def total(place: Sequence[Any], tap: Sequence[Any]) -> Any:
        factors = multiplicand(x.get(place), tf32), multiplicand(weight[tuple(tap)], tf32)
        found = sum_of_products(*factors, tap[1:])
        return found if bias is None else found + bias[tap[0]]

    if bias is not None and getattr(bias, "shape", None) != weight.shape[:1]:
        filters = weight.shape[0]
        raise InvalidValueError(f"bias has an element for each of {filters} filters, not {bias}.")
    return over_windows(x, weight, along, groups, layout, total)


def over_windows(
    x: Tensor, weight: Tensor, along: Sequence[Slide], groups: int, layout: str, total: Any
) -> Any:
    """A convolution, where `total(place in x, tap of the weight)` sums over the tap's last axes."""
    count, channels, _ = split_layout(layout, x.shape)
    filters, own, size = split_layout(layout, weight.shape)
    if type(groups) is not int or groups < 1 or filters % groups or own * groups != channels:
        raise InvalidValueError(
            f"a convolution in {groups} group(s) needs the input's {channels} channels to be that "
            f"many times the weight's {own}, and its {filters} filters to divide among them."
        )
    each = max(filters // groups, 1)
    c, offsets = reductions.reduce_axis(own), [*map(reductions.reduce_axis, size)]

    def element(*point: Value) -> Any:
        n, o, pixel = split_layout(layout, point)
        channel = c if groups == 1 else (o if each == 1 else o // each) * own + c
        place = arranged(layout, n, channel, [*map(Slide.position, along, pixel, offsets)])
        return total(place, arranged(layout, o, c, offsets))

    return compute(arranged(layout, count, filters, [slide.count for slide in along]), element)


def max_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    layout: str = "nchw",
) -> Any:
    """As PyTorch's max_pool2d: NaN if any element of the window is."""
    both = slides(plane_of(layout, x), kernel_size, stride, padding, dilation, ceil_mode)
    return largest(x, both, layout)


def largest(x: Tensor, along: Sequence[Slide], layout: str) -> Any:
    lowest = x.type.dtype.lowest
    fill = bool(lowest) if x.dtype == bool else lowest
    return pooled(x, along, layout, fill, lambda values, over, _: reductions.max(values, over))


def avg_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "nchw",
) -> Any:
    """As PyTorch's avg_pool2d."""
    if not x.type.dtype.is_float:
        raise InvalidTypeError(f"avg_pool2d is for floats, not {x}.")
    both = slides(plane_of(layout, x), kernel_size, stride, padding, 1, ceil_mode)

    def counted(slide: Slide, place: Value) -> Any:
        low, high = (-slide.before, slide.length + slide.after)
        low, high = (low, high) if count_include_pad else (0, slide.length)
        spare = high - low - (slide.count - 1) * slide.stride - slide.size
        if least(-slide.before - low) >= 0 and least(spare) >= 0:
            return slide.size
        start = slide.position(place, 0)
        return minimum(start + slide.size, high) - maximum(start, low)

    def mean(values: Value, over: Any, pixel: Any) -> Any:
        rows, columns = map(counted, both, pixel)
        return reductions.sum(values, over) / (rows * columns)

    return pooled(x, both, layout, 0, mean)


def pooled(x: Tensor, along: Sequence[Slide], layout: str, fill: float, reduce: Any) -> Any:
    count, channels, _ = split_layout(layout, x.shape)
    offsets = tuple(reductions.reduce_axis(slide.size) for slide in along)

    def element(*point: Value) -> Any:
        n, c, pixel = split_layout(layout, point)
        place = arranged(layout, n, c, [*map(Slide.position, along, pixel, offsets)])
        return reduce(x.get(place, fill=fill), offsets, pixel)

    return compute(arranged(layout, count, channels, [slide.count for slide in along]), element)
