"""ATen's products, attention, convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any

from autotune.compiler.graph import convolutions
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.channels import ChannelsLast, channels_last
from autotune.compiler.graph.composites import lookups, rows, shapes, windows
from autotune.compiler.graph.composites.windows import Window
from autotune.compiler.graph.importers.aten.context import Context
from autotune.compiler.graph.importers.translation import Translate, UnsupportedError

Numbers = Sequence[int]


def _addmm(op: Context, bias: Node, a: Node, b: Node, *, beta: Any, alpha: Any) -> Node:
    product = a.apply("matmul", b)
    product = product if alpha == 1 else product * alpha
    return product + (bias if beta == 1 else bias * beta) if beta else product


def _attention(
    op: Context,
    q: Node,
    k: Node,
    v: Node,
    dropout: float,
    causal: bool,
    *,
    attn_mask: Any,
    scale: Any,
) -> list[Any]:
    """It is spelled as the graph's passes find it. A query with no key gives zeros."""
    if dropout or op.results[1]:
        raise UnsupportedError("it is in training")

    def for_each_head(x: Node) -> Node:
        batch, groups, *rest = x.shape
        spread = shapes.expanded(x, 2).broadcast(batch, groups, q.shape[1] // groups, *rest)
        return shapes.merged(spread, 1, 3)

    where, wide = op.builder.where, q.dtype.computed
    q, k, v = (own.astype(wide) for own in (q, k, v))
    scores = q.apply("matmul", for_each_head(k).transpose(0, 1, 3, 2))
    scores *= 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    mask = attn_mask and attn_mask.astype(wide)
    if mask:
        mask = where(lookups.diagonals(scores) <= 0, mask, -math.inf) if causal else mask
        scores += mask
    elif causal:
        scores = where(lookups.diagonals(scores) <= 0, scores, -math.inf)
    found = scores.apply("softmax", axis=3).apply("matmul", for_each_head(v))
    if mask:
        found = where(rows.reduce("max", mask, [-1]).equals(-math.inf), 0, found)
    return [op.typed(found), None]


def _each(numbers: Numbers, count: int) -> Numbers:
    return [*numbers] * count if len(numbers) == 1 else numbers


def _window(shape: Numbers, size: Numbers, *steps: Numbers, layout: str = "nchw") -> Window:
    stride, padding, dilation = (_each(own or size, len(shape) - 2) for own in steps)
    window = Window.of(shape, _each(size, len(shape) - 2), stride, dilation, layout)
    return window.padded([(own, own) for own in padding])


def _convolution(op: Context, x: Node, weight: Node, bias: Node | None, *options: Any) -> Node:
    *steps, transposed, _, groups = options
    if transposed:
        inputs, each, *size = weight.shape
        grouped = weight.reshape(groups, inputs // groups, each, *size)
        taps = shapes.merged(shapes.moved(grouped, 1, -1), 0, 2)
        batch, channels, *plane = op.type.shape
        window = _window([batch, *plane, channels], size, *steps, layout="nhwc")
        found: Node = ChannelsLast(windows.transposed_conv(channels_last(x, x.rank), taps, window))
    else:
        found = convolutions.conv(x, weight, _window(x.shape, weight.shape[2:], *steps))
    return found + shapes.along(bias, 1, x.rank) if bias else found


def _max_pool(rank: int) -> Translate:
    def translate(op: Context, x: Node, *options: Any) -> list[Any]:
        if op.results[1]:
            raise UnsupportedError("its indices are read")
        *steps, ceil_mode = options
        images = x if x.rank == rank else shapes.expanded(x, 0)
        window = _window(images.shape, *steps)
        found = windows.pool("max", images, window.rounded_up() if ceil_mode else window)
        return [found if x is images else found.reshape(*op.type.shape), None]

    return translate


def _average_pool(rank: int) -> Translate:
    def translate(op: Context, x: Node, *options: Any) -> Node:
        *steps, ceil_mode, counts_padding, divisor = options
        found: Node
        images = x if x.rank == rank else shapes.expanded(x, 0)
        plain = _window(images.shape, *steps, [1])
        window = plain.rounded_up() if ceil_mode else plain
        if divisor:
            found = windows.pool("sum", images, window) / divisor
        else:
            found = windows.average_pool(images, window, plain if counts_padding else None)
        return found if x is images else found.reshape(*op.type.shape)

    return translate


TABLE: dict[str, Translate] = {
    **dict.fromkeys(("mm.default", "bmm.default"), lambda op, a, b: a.apply("matmul", b)),
    "addmm.default": _addmm,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "convolution": _convolution,
    **{f"max_pool{n}d_with_indices": _max_pool(n + 2) for n in (2, 3)},
    **{f"avg_pool{n}d": _average_pool(n + 2) for n in (2, 3)},
}
