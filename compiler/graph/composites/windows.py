"""Convolution, pooling and resizing, over any number of axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autotune.compiler.dtypes import Array
from autotune.compiler.formula.sliding import Slide, arranged, taken_apart
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import rows, shapes


@dataclass(frozen=True)
class Window:
    """How one slides along each of an image's axes."""

    slides: tuple[Slide, ...]
    layout: str

    @staticmethod
    def of(
        shape: Sequence[int],
        size: Sequence[int],
        stride: Sequence[int],
        dilation: Sequence[int],
        layout: str,
    ) -> Window:
        """With no padding."""
        each = zip(taken_apart(layout, shape)[2], size, stride, dilation, strict=True)
        return Window(tuple(Slide(*own, 0, 0) for own in each), layout)

    def padded(self, margins: shapes.Margins) -> Window:
        pairs = zip(self.slides, margins, strict=True)
        return replace(self, slides=tuple(replace(s, before=a, after=b) for s, (a, b) in pairs))

    def same(self, *, more_before: bool = False) -> Window:
        return self.padded([slide.same[:: -1 if more_before else 1] for slide in self.slides])

    def rounded_up(self) -> Window:
        """With the padding that `ceil_mode` stands for."""
        ends = (
            (s, (replace(s, ceil_mode=True).count - 1) * s.stride + s.reach) for s in self.slides
        )
        return self.padded([(s.before, max(end - s.before - s.length, s.after)) for s, end in ends])

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(slide.size for slide in self.slides)

    @property
    def options(self) -> dict[str, Any]:
        return {
            "stride": tuple(slide.stride for slide in self.slides),
            "dilation": tuple(slide.dilation for slide in self.slides),
            "padding": tuple((slide.before, slide.after) for slide in self.slides),
            "layout": self.layout,
        }


def conv(x: Node, weight: Node, window: Window) -> Node:
    """The weight's channels lie where the input's do, and their numbers give the groups."""
    channels, own = (taken_apart(window.layout, each.shape)[1] for each in (x, weight))
    return x.apply("conv", weight, groups=channels // own, **window.options)


def pool(name: str, x: Node, window: Window) -> Node:
    """By "max" or "sum"."""
    if all(
        s.size == s.length and not (s.before or s.after or s.dilation > 1) for s in window.slides
    ):
        return rows.reduce(name, x, taken_apart(window.layout, range(x.rank))[2])
    return x.apply(f"{name}_pool", size=window.size, **window.options)


def average_pool(x: Node, window: Window, counted: Window | None = None) -> Node:
    """Padding does not count, but for as much as `counted` has."""
    total, counts = pool("sum", x, window), np.ones((), x.dtype.computed.numpy)
    for slide, wide in zip(window.slides, (counted or window).slides, strict=True):
        starts = x.builder.counting(slide.count) * slide.stride - slide.before
        low, high = (-wide.before, slide.length + wide.after) if counted else (0, slide.length)
        first, last = (
            np.clip(-((starts - end) // slide.dilation), 0, slide.size) for end in (low, high)
        )
        own = last - first
        counts = np.multiply.outer(counts, own[:1] if (own == own[0]).all() else own)
    return total / x.builder.constant(
        counts.reshape(arranged(window.layout, 1, 1, counts.shape)), x.dtype
    )


def moving_sum(x: Node, axis: int, before: int, after: int) -> Node:
    """Of each element and so many neighbours along an axis."""
    axis = x.axis(axis)
    lines = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    window = Window.of(lines.shape, [before + 1 + after], [1], [1], "nhwc")
    return lines.apply(
        "sum_pool", size=window.size, **window.padded([(before, after)]).options
    ).reshape(*x.shape)


def transposed_conv(x: Node, weight: Node, window: Window) -> Node:
    """The gradient of a channels-last convolution with this window, whose result `x` is like.

    It is one convolution, with filters of their own for each place between two strides.
    """
    slides, last = window.slides, x.rank - 1
    filters, own, groups = weight.shape[0], weight.shape[-1], x.shape[-1] // weight.shape[-1]
    steps, taps = [s.stride for s in slides], [-(-s.reach // s.stride) for s in slides]
    weight = shapes.dilated(weight, [1, *(slide.dilation for slide in slides), 1])
    weight = shapes.padded(weight, [(0, 0), *((0, -s.reach % s.stride) for s in slides), (0, 0)])
    pairs = (n for pair in zip(taps, steps, strict=True) for n in pair)
    weight = weight.reshape(groups, filters // groups, *pairs, own)
    phases, offsets = range(3, 2 * last + 1, 2), range(2, 2 * last, 2)
    weight = shapes.flipped(weight, offsets).transpose(0, *phases, 1, *offsets, -1)
    full = Window.of(x.shape, taps, [1] * len(taps), [1] * len(taps), "nhwc")
    sums = conv(x, weight.reshape(-1, *taps, own), full.padded([(n - 1, n - 1) for n in taps]))
    count, *image, _ = sums.shape
    order = (axis for a in range(1, last) for axis in (a, a + last))
    woven = sums.reshape(count, *image, groups, *steps, -1).transpose(0, *order, last, -1)
    lengths = [*map(math.prod, zip(image, steps, strict=True))]
    margins = ((-s.before, s.before + s.length - n) for s, n in zip(slides, lengths, strict=True))
    return shapes.padded(woven.reshape(count, *lengths, filters), [(0, 0), *margins, (0, 0)])


def resampled(x: Node, axis: int, places: Array, weights: Array) -> Node:
    """Each element along the axis becomes a weighted sum. Both tables have a row for each term."""
    terms = [
        shapes.picked(x, own, axis)
        * shapes.along(x.builder.constant(weight, x.dtype), axis, x.rank)
        for own, weight in zip(places, weights, strict=True)
        if weight.any()
    ]
    return sum(terms[1:], terms[0])


def interpolated(x: Node, axis: int, sources: Array) -> Node:
    """In a straight line between the two neighbours of each of these fractional places."""
    low = np.floor(sources)
    return resampled(
        x, axis, np.stack([low, low + 1]), np.stack([1 - (sources - low), sources - low])
    )
