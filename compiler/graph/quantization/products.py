"""Exact matrix products and convolutions of integers that have zero points.

The first operand goes to the kernel as it is stored, or as u8 if it has 8 bits, since the fastest
instructions take that. Its zero point comes out as a multiple of the second operand's sums.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from autotune.compiler.frontend.sliding import split_layout
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.channels import ChannelsLast, channels_last
from autotune.compiler.graph.composites import rows, shapes
from autotune.compiler.graph.quantization.encoding import is_zero
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.extents import most
from autotune.compiler.targets.dot_products import WORD_BYTES

SMALL = 64  # weights up to this size, as 7-bit ones are, keep a pair of products within 16 bits


class Product(NamedTuple):
    """The product is `sums - zero`, in i32. `largest` bounds its size, which may not fit."""

    sums: Node
    zero: Node
    largest: float

    @property
    def value(self) -> Node:
        return self.sums if is_zero(self.zero) else self.sums - self.zero


def matmul(a: Node, a_zero: Node, b: Node, b_zero: Node) -> Product:
    """Both have two axes or more. The zero points are i32, and constant along the summed axis."""
    right, offset = _Weights(b, b_zero, [b.rank - 2]), _offset(a)
    sums = a.apply("integer_matmul", right.node, offsets=(offset, right.offset), limit=right.limit)
    return Product(sums, right.times(a_zero - offset, right.sums), _reach(a) * right.largest)


def conv(x: Node, x_zero: Node, weight: Node, zero: Node, **options: Any) -> Product:
    """`x` has a zero point for all images or for each, and the weight for all filters or each."""
    if options["layout"] == "nchw":  # a word's channels, and a pixel's results, then lie together
        x, weight = (channels_last(own, x.rank) for own in (x, weight))
        sums, each, largest = conv(x, x_zero, weight, zero, **options | {"layout": "nhwc"})
        return Product(
            ChannelsLast(sums), shapes.moved(each, -1, 1) if each.rank else each, largest
        )
    if _has_short_pixels(x, **options):
        x, weight, options = _pixels_joined(x, weight, **options)
    right, offset = _Weights(weight, zero, [*range(1, weight.rank)]), _offset(x)
    given = {"offsets": (offset, right.offset), "limit": right.limit, **options}
    sums = x.apply("integer_conv", right.node, x_zero.reshape(-1).astype(x.dtype), **given)
    each = right.times(x_zero - offset, lambda: along_channels(right.sums(), options["layout"]))
    return Product(sums, each, _reach(x) * right.largest)


def _has_short_pixels(x: Node, groups: int, dilation: Any, **_: Any) -> bool:
    is_dense = groups == 1 and dilation[-1] == 1
    return is_dense and x.shape[-1] in range(2, WORD_BYTES)


def _pixels_joined(
    x: Node, weight: Node, stride: Any, padding: Any, **options: Any
) -> tuple[Node, Node, dict[str, Any]]:
    """The same convolution of one channel, where each row has its pixels' channels side by side."""
    channels = x.shape[-1]
    x, weight = (shapes.expanded(shapes.merged(own, -2, own.rank), -1) for own in (x, weight))
    options["stride"] = (*stride[:-1], stride[-1] * channels)
    options["padding"] = (*padding[:-1], tuple(margin * channels for margin in padding[-1]))
    return x, weight, options


def along_channels(of_filters: Node, layout: str) -> Node:
    """A value for each of a weight's filters, with the rank of the weight and of the result."""
    return shapes.moved(of_filters, 0, split_layout(layout, range(of_filters.rank))[1])


class _Weights:
    """The second operand. `node - offset` is its value without the zero point."""

    def __init__(self, stored: Node, zero: Node, summed: list[int]) -> None:
        self.node, self.offset, self.limit, self._summed = stored, 0, 0, summed
        self.largest = _reach(stored) * math.prod(most(stored.shape[axis]) for axis in summed)
        if is_number := zero.is_constant and not zero.rank:
            self.offset = int(zero.value)
        else:
            wider = DType.i16 if stored.dtype.size == 1 else DType.i32
            self.node = stored.astype(wider) - zero.astype(wider)
        if not (self.node.is_constant and stored.type.elements):
            return
        values = self.node.value.astype(np.int32) - self.offset
        sizes = np.abs(values)
        self.largest = float(sizes.sum(tuple(summed), np.int64).max())
        self.limit = SMALL if sizes.max() <= SMALL else 0
        fits = DType.i8.lowest <= values.min() and values.max() <= DType.i8.highest
        if fits and not (is_number and stored.dtype is DType.i8 and not self.offset):
            self.node, self.offset = stored.builder.constant(values.astype(np.int8)), 0

    def sums(self) -> Node:
        if self.node.is_constant:  # NumPy is far quicker than folding the operator
            totals = self.node.value.sum(tuple(self._summed), np.int32, keepdims=True)
            total = self.node.builder.constant(totals)
        else:
            total = rows.reduce("sum", self.node.astype(DType.i32), self._summed).astype(DType.i32)
        count = math.prod(self.node.shape[axis] for axis in self._summed)
        return total - self.offset * count if self.offset else total

    @staticmethod
    def times(zero: Node, sums: Any) -> Node:
        return zero.builder.constant(0, DType.i32) if is_zero(zero) else zero * sums()


def _offset(x: Node) -> int:
    return int(DType.i8.lowest) if x.dtype is DType.i8 else 0


def _reach(x: Node) -> float:
    """How far a stored value can be from its zero point."""
    return x.dtype.highest - x.dtype.lowest
