"""TFLite's slicing, joining, padding, reshaping and scattering."""

from __future__ import annotations

import math
from itertools import count
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import lookups, rows, shapes
from autotune.compiler.graph.importers.tflite.entry import Context
from autotune.compiler.ir.dtypes import DType


def listed(options: Any, field: str) -> list[Any]:
    length = getattr(options, f"{field}Length")()
    return getattr(options, f"{field}AsNumpy")().tolist() if length else []


def pairs(margins: Node) -> Any:
    return margins.value.reshape(-1, 2).tolist()


def reshape(op: Context, x: Node, shape: Node | None = None) -> Node:
    if shape and shape.rank == 1 and not shape.dtype.is_float:
        return x.reshape(*shape.numbers())
    stored = listed(op.options, "NewShape")
    return x.reshape(*([] if stored == [0] else stored))  # old files store [0] for a scalar


def plain_slice(_: Context, x: Node, begin: Node, size: Node) -> Node:
    starts = lookups.columns(begin)
    for axis, (start, length) in enumerate(zip(starts, size.numbers(), strict=True)):
        if length == x.shape[axis]:
            continue
        if length >= 0 and not start.is_constant:
            x = lookups.window(x, start, length, axis)
            continue
        first = start.value.item()
        end = first + length if length >= 0 else x.shape[axis]
        if not 0 <= first <= end <= x.shape[axis]:
            raise InvalidValueError(f"{first}:{end} is outside axis {axis} of {x.type}.")
        x = shapes.sliced(x, {axis: slice(first, end)})
    return x


def strided_slice(op: Context, x: Node, begin: Node, end: Node, strides: Node) -> Node:
    options, steps = op.options, strides.numbers()
    names = ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")
    masks = [getattr(options, f"{name}Mask")() for name in names]
    axis, gone = 0, list[int]()
    for place, start, stop, step in zip(count(), *map(lookups.columns, (begin, end)), steps):
        no_start, no_stop, dots, new, shrinks = (mask >> place & 1 for mask in masks)
        if dots:
            later = range(place + 1, len(steps))
            axis = x.rank - sum(not masks[3] >> n & 1 for n in later) - 1
        elif new:
            x = shapes.expanded(x, axis)
        elif shrinks:
            index = lookups.from_the_front(start * 0 if no_start else start, x.shape[axis])
            x, gone = lookups.window(x, index, 1, axis), [*gone, axis]
        elif options.Offset() and not (start.is_constant or no_start or no_stop):
            x = lookups.window(x, start, len(range(0, stop.value.item(), step)), axis, step)
        else:
            first = None if no_start else start.value.item()
            last = None if no_stop else stop.value.item()
            if options.Offset() and last is not None:
                last += slice(first, None, step).indices(x.shape[axis])[0]
            x = shapes.sliced(x, {axis: slice(first, last, step)})
        axis += 1
    return shapes.squeezed(x, gone)


def split(op: Context, axis: Node, x: Node) -> list[Node]:
    place = axis.value.item()
    return shapes.split(x, [x.shape[place] // len(op.results)] * len(op.results), place)


def split_sized(_: Context, x: Node, sizes: Node, axis: Node) -> list[Node]:
    place, given = axis.value.item(), sizes.numbers()
    return shapes.split(x, [x.shape[place] - sum(given) - 1 if n < 0 else n for n in given], place)


def unpack(op: Context, x: Node) -> list[Node]:
    axis = op.options.Axis()
    return [shapes.squeezed(own, [axis]) for own in shapes.split(x, [1] * len(op.results), axis)]


def mirror_pad(op: Context, x: Node, margins: Node) -> Node:
    return shapes.extended(x, pairs(margins), ("reflect", "symmetric")[op.options.Mode()])


def spread_pad(op: Context, x: Node, fill: Node) -> Node:
    names = ("EdgePaddingLow", "EdgePaddingHigh", "InteriorPadding")
    low, high, inside = (listed(op.options, name) for name in names)
    wide = shapes.dilated(x, [gap + 1 for gap in inside], fill)
    return shapes.padded(wide, [*zip(low, high, strict=True)], fill)


def space_to_depth(op: Context, x: Node) -> Node:
    (n, h, w, c), b = x.shape, op.options.BlockSize()
    blocks = x.reshape(n, h // b, b, w // b, b, c)
    return blocks.transpose(0, 1, 3, 2, 4, 5).reshape(n, h // b, w // b, b * b * c)


def depth_to_space(op: Context, x: Node) -> Node:
    (n, h, w, c), b = x.shape, op.options.BlockSize()
    c //= b * b
    return x.reshape(n, h, w, b, b, c).transpose(0, 1, 3, 2, 4, 5).reshape(n, h * b, w * b, c)


def space_to_batch(_: Context, x: Node, block: Node, margins: Node) -> Node:
    sizes = block.numbers()
    x, last = shapes.padded(x, [(0, 0), *pairs(margins), (0, 0)]), 2 * len(sizes) + 1
    image = [n // size for n, size in zip(x.shape[1:-1], sizes, strict=True)]
    apart = (x.shape[0], *(n for pair in zip(image, sizes, strict=True) for n in pair), x.shape[-1])
    order = (*range(2, last, 2), 0, *range(1, last, 2), last)
    count = x.shape[0] * math.prod(sizes)
    return x.reshape(*apart).transpose(*order).reshape(count, *image, x.shape[-1])


def batch_to_space(_: Context, x: Node, block: Node, crops: Node) -> Node:
    sizes = block.numbers()
    order = (len(sizes), *(n for a in range(len(sizes)) for n in (len(sizes) + 1 + a, a)), -1)
    image = map(math.prod, zip(x.shape[1:-1], sizes, strict=True))
    count = x.shape[0] // math.prod(sizes)
    x = x.reshape(*sizes, count, *x.shape[1:]).transpose(*order).reshape(count, *image, x.shape[-1])
    return shapes.padded(x, [(0, 0), *((-a, -b) for a, b in pairs(crops)), (0, 0)])


def gather(op: Context, x: Node, indices: Node) -> Node:
    batch = op.options.BatchDims()
    if batch < 0:
        batch += indices.rank
    return lookups.take(x, indices, op.options.Axis(), batch)


def one_hot(op: Context, indices: Node, depth: Node, on: Node, off: Node) -> Node:
    return lookups.one_hot(indices, depth.value.item(), op.options.Axis(), on, off)


def reverse_sequence(op: Context, x: Node, lengths: Node) -> Node:
    return lookups.reversed_prefixes(x, lengths, op.options.SeqDim(), op.options.BatchDim())


def select(_: Context, condition: Node, then: Node, otherwise: Node) -> Node:
    """A vector chooses along the first axis."""
    leading = shapes.along(condition, 0, then.rank) if then.rank else condition.reshape()
    return then.builder.where(leading, then, otherwise)


def diagonal_matrix(_: Context, x: Node) -> Node:
    square = shapes.expanded(x, -1).broadcast(*x.shape, x.shape[-1])
    return x.builder.where(lookups.diagonals(square).equals(0), square, 0)


def set_diagonal(_: Context, x: Node, diagonal: Node) -> Node:
    long = shapes.picked(diagonal, x.builder.counting(x.shape[-1]), diagonal.rank - 1)
    return x.builder.where(lookups.diagonals(x).equals(0), shapes.expanded(long, -2), x)


def scatter(_: Context, indices: Node, updates: Node, shape: Node) -> Node:
    zeros = updates.builder.constant(0, updates.dtype).broadcast(*shape.numbers())
    return lookups.scattered(zeros, lookups.columns(indices), updates, "sum")


def sparse_to_dense(_: Context, indices: Node, shape: Node, values: Node, rest: Node) -> Node:
    places = indices if indices.rank == 2 else indices.reshape(-1, 1)
    ground, updates = rest.reshape().broadcast(*shape.numbers()), values.broadcast(places.shape[0])
    return lookups.scattered(ground, lookups.columns(places), updates, None)


def segments(how: str, _: Context, x: Node, ids: Node, number: Node | None = None) -> Node:
    total = (number or x.builder.map("maximum", rows.reduce("max", ids, [0]), -1) + 1).value.item()
    ends: Any = (np.finfo if x.dtype.is_float else np.iinfo)(x.dtype.numpy)
    empty = {"sum": 0, "prod": 1, "max": ends.min, "min": ends.max}[how]
    ground = x.builder.constant(empty, x.dtype).broadcast(total, *x.shape[ids.rank :])
    return lookups.scattered(ground, [ids], x, how)


def bucketize(op: Context, x: Node) -> Node:
    ends = x.builder.constant(listed(op.options, "Boundaries"), DType.f64)
    below = shapes.expanded(x.astype(DType.f64), -1) >= ends
    return rows.reduce("sum", below.astype(DType.i32), [-1], keepdims=False)
