"""Convolution, pooling and resizing, over any number of axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from autotune.compiler.frontend.sliding import Slide, arranged, split_layout
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import rows, shapes
from autotune.compiler.ir.dtypes import Array, DType
from autotune.compiler.ir.extents import is_dynamic, least


@dataclass(frozen=True)
class Window:
    """A sliding window over each of an image's spatial axes."""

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
        """A window with no padding."""
        each = zip(split_layout(layout, shape)[2], size, stride, dilation, strict=True)
        return Window(tuple(Slide(*own, 0, 0) for own in each), layout)

    def padded(self, margins: shapes.Margins) -> Window:
        pairs = zip(self.slides, margins, strict=True)
        return replace(self, slides=tuple(replace(s, before=a, after=b) for s, (a, b) in pairs))

    def same(self, *, more_before: bool = False) -> Window:
        return self.padded([slide.same[:: -1 if more_before else 1] for slide in self.slides])

    def rounded_up(self) -> Window:
        """With the padding that `ceil_mode` stands for."""
        margins = []
        for slide in (replace(own, ceil_mode=True) for own in self.slides):
            needed = (slide.count - 1) * slide.stride + slide.reach - slide.before - slide.length
            after = slide.reached if is_dynamic(slide.length) else max(needed, slide.after)
            margins.append((slide.before, after))
        return self.padded(margins)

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
    return x.apply("conv", weight, **conv_options(x, weight, window))


def conv_options(x: Node, weight: Node, window: Window) -> dict[str, Any]:
    return {"groups": _groups(x, weight, window.layout), **window.options}


def _groups(x: Node, weight: Node, layout: str) -> int:
    """The weight's channels lie where the input's do, and their numbers give the groups."""
    channels, own = (split_layout(layout, each.shape)[1] for each in (x, weight))
    return channels // own if own else 1


def pool(name: str, x: Node, window: Window) -> Node:
    """Pooling, where `name` is "max" or "sum"."""
    if all(
        s.size == s.length and not (s.before or s.after or s.dilation > 1) for s in window.slides
    ):
        return rows.reduce(name, x, split_layout(window.layout, range(x.rank))[2])
    return x.apply(f"{name}_pool", size=window.size, **window.options)


def average_pool(x: Node, window: Window, counted: Window | None = None) -> Node:
    """The divisor leaves out padding, except for the padding that `counted` has."""
    total, counts = pool("sum", x, window), np.ones((), x.dtype.computed.numpy)
    axes, by_size = split_layout(window.layout, range(x.rank))[2], []
    for axis, slide, wide in zip(axes, window.slides, (counted or window).slides, strict=True):
        low, high = (-wide.before, slide.length + wide.after) if counted else (0, slide.length)
        inside = _counts(x, slide, low, high)
        if is_dynamic(slide.length):
            by_size.append(shapes.along(inside, axis, x.rank))
        own = np.ones(1, counts.dtype) if is_dynamic(slide.length) else inside.value
        counts = np.multiply.outer(counts, own[:1] if (own == own[:1]).all() else own)
    counts = counts.reshape(arranged(window.layout, 1, 1, counts.shape))
    divisors = [own.astype(x.dtype.computed).astype(x.dtype) for own in by_size]
    return total / math.prod(divisors, start=x.builder.constant(counts, x.dtype))


def _counts(x: Node, slide: Slide, low: int, high: int) -> Node:
    """How many of each window's elements lie from `low` up to `high`, along its axis."""
    if least(-slide.before - low) >= 0 and least(high - slide.length - slide.after) >= 0:
        return x.builder.constant([slide.size], DType.i64)
    starts = shapes.places(x, slide.count, DType.i64) * slide.stride - slide.before
    steps = (-x.builder.map("floor_divide", starts - end, slide.dilation) for end in (low, high))
    first, last = (x.builder.map("clip", own, 0, slide.size) for own in steps)
    return last - first


def moving_sum(x: Node, axis: int, before: int, after: int) -> Node:
    """The sum of each element and its `before` and `after` neighbours along an axis."""
    if not x.shape[axis := x.axis(axis)]:
        return x
    lines = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
    window = Window.of(lines.shape, [before + 1 + after], [1], [1], "nhwc")
    options = window.padded([(before, after)]).options
    return lines.apply("sum_pool", size=window.size, **options).reshape(*x.shape)


def transposed_conv(x: Node, weight: Node, window: Window) -> Node:
    """The gradient of a channels-last convolution with this window; `x` has its output's shape.

    Each output position modulo the stride is a phase, and uses its own subset of the weight's taps.
    Phases whose taps align are one convolution. No weight is padded, as 0 * NaN would spread.
    """
    slides, last, count = window.slides, x.rank - 1, x.shape[0]
    filters, groups = weight.shape[0], _groups(x, weight, "nhwc")
    spans = [n + (s.reach - 1) // s.stride for n, s in zip(x.shape[1:-1], slides, strict=True)]

    def sums(runs: Sequence[list[range]]) -> Node:
        """By batch, place, group, phase and filter, for a run of phases along each first axis."""
        if (axis := len(runs)) < len(slides):
            parts = [sums([*runs, own]) for own in _phases(slides[axis])]
            return shapes.joined(parts, last + 1 + axis)
        sizes, phases = [len(run[0]) for run in runs], [*map(len, runs)]
        shape = (count, *spans, groups, *phases, filters // groups)
        if not all(sizes):
            return x.builder.constant(0, x.dtype).broadcast(*shape)
        own = weight
        for axis, run in enumerate(runs, 1):
            own = shapes.picked(own, [taps[n] for n in range(len(run[0])) for taps in run], axis)
        pairs = (n for pair in zip(sizes, phases, strict=True) for n in pair)
        own = own.reshape(groups, filters // groups, *pairs, weight.shape[-1])
        between, offsets = range(3, 2 * last + 1, 2), range(2, 2 * last, 2)
        own = shapes.flipped(own, offsets).transpose(0, *between, 1, *offsets, -1)
        gaps, margins = [], []
        for slide, run, length, span in zip(slides, runs, x.shape[1:-1], spans, strict=True):
            first, final = (tap * slide.dilation // slide.stride for tap in (run[0][0], run[0][-1]))
            gaps.append(slide.dilation // math.gcd(slide.dilation, slide.stride))
            margins.append((final, span - length - first))
        full = Window.of(x.shape, sizes, [1] * len(sizes), gaps, "nhwc").padded(margins)
        return conv(x, shapes.merged(own, 0, last + 1), full).reshape(*shape)

    order = (axis for a in range(1, last) for axis in (a, a + last))
    woven = sums([]).transpose(0, *order, last, -1)
    lengths = [span * slide.stride for span, slide in zip(spans, slides, strict=True)]
    margins = ((-s.before, s.before + s.length - n) for s, n in zip(slides, lengths, strict=True))
    return shapes.padded(woven.reshape(count, *lengths, filters), [(0, 0), *margins, (0, 0)])


def _phases(slide: Slide) -> list[list[range]]:
    """The taps of each phase, in runs of neighbours whose taps read the same elements."""
    stride, taps = slide.stride, dict[int, range]()
    period = stride // math.gcd(stride, slide.dilation)
    for tap in range(min(period, slide.size)):
        taps[tap * slide.dilation % stride] = range(tap, slide.size, period)
    every = (taps.get(phase, range(0)) for phase in range(stride))
    alike = groupby(every, lambda own: (len(own), own.start * slide.dilation // stride))
    return [[*run] for _, run in alike]


def resampled(x: Node, axis: int, places: Array, weights: Array) -> Node:
    """Each element along the axis becomes a weighted sum. Both tables have a row for each term."""
    terms = [
        shapes.picked(x, own, axis)
        * shapes.along(x.builder.constant(weight, x.dtype), axis, x.rank)
        for own, weight in zip(places, weights, strict=True)
        if weight.any() or not weight.size
    ]
    return sum(terms[1:], terms[0])


def interpolated(x: Node, axis: int, sources: Array) -> Node:
    """Linear interpolation along an axis, at the fractional positions `sources`."""
    low = np.floor(sources)
    fraction = sources - low
    return resampled(x, axis, np.stack([low, low + 1]), np.stack([1 - fraction, fraction]))
