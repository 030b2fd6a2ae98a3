"""Sorting and selecting along the last axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import control, lookups, rows, shapes
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.extents import is_dynamic, most
from autotune.compiler.ir.reducers.ranking import MAX_COUNT

DIGIT_BITS = 4  # of a radix sort's pass, which keeps a count of each digit for each element


def top(x: Node, k: int, axis: int) -> list[Node]:
    """The k largest values and their indices: NaN first, descending, and ties in order.

    Beyond what the operator topk takes, they are selected and then sorted, in linear time.
    """
    axis = x.axis(axis)
    if k > x.shape[axis]:
        raise InvalidValueError(f"its k is more than the {x.shape[axis]} elements of the axis")
    if not (is_dynamic(k) or k > MAX_COUNT):
        return x.apply("topk", k=k, axis=axis).items()
    last = shapes.moved(x, axis, -1)
    keys = ~keys_of(last).reshape(math.prod(last.shape[:-1]), last.shape[-1])
    chosen = _smallest(keys, k)
    found = _along(chosen, argsort(_along(keys, chosen))).reshape(*last.shape[:-1], k)
    indices = shapes.moved(found, -1, axis).astype(DType.i64)
    return [lookups.gather_elements(x, indices, axis), indices]


def bottom(x: Node, k: int, axis: int) -> list[Node]:
    """As `top`, for the k smallest: ascending, with NaN last."""
    values, indices = top(~(x.apply("ordinal") if x.dtype.is_float else x), k, axis)
    return [lookups.gather_elements(x, indices, axis) if x.dtype.is_float else ~values, indices]


def keys_of(x: Node) -> Node:
    """Unsigned integers that sort as the values do, with NaN last."""
    whole = x.astype(x.dtype.computed).apply("ordinal") if x.dtype.is_float else x
    keys = whole.astype(DType.integer(whole.dtype.size, signed=False))
    return keys ^ 1 << 8 * keys.dtype.size - 1 if whole.dtype.is_signed else keys


def argsort(keys: Node) -> Node:
    """A stable radix sort of each row of a matrix of unsigned integers, as i32 indices."""
    digits = shapes.places(keys, 1 << DIGIT_BITS)

    def by_one_digit(step: Node, order: Node) -> list[Node]:
        shifted = _along(keys, order).apply("right_shift", (step * DIGIT_BITS).astype(keys.dtype))
        digit = (shifted & digits.shape[0] - 1).astype(DType.i32)
        hits = shapes.expanded(digit, -1).equals(digits)
        earlier = _counted(hits, 1)
        smaller = rows.running("cumsum", hits.apply("sum", axis=(1,), keepdims=False), 1, True)
        equal = _along(earlier, shapes.expanded(digit, -1)).reshape(*keys.shape)
        return [_moved_to(_along(smaller, digit).astype(DType.i32) + equal, order, keys.shape[1])]

    start = shapes.places(keys, keys.shape[1]).broadcast(*keys.shape)
    return control.repeated(keys.builder, 8 * keys.dtype.size // DIGIT_BITS, [start], by_one_digit)[
        0
    ]


def _smallest(keys: Node, count: int) -> Node:
    """The indices of each row's smallest keys, in order. Their bound is found a bit at a time."""
    width, builder = 8 * keys.dtype.size, keys.builder

    def how_many(mask: Node) -> Node:
        return mask.apply("sum", axis=(1,), keepdims=True).astype(DType.i32)

    def next_bit(step: Node, bound: Node) -> list[Node]:
        tried = bound | builder.map("left_shift", 1, (width - 1 - step).astype(keys.dtype))
        return [builder.where(how_many(keys < tried) < count, tried, bound)]

    start = builder.constant(0, keys.dtype).broadcast(keys.shape[0], 1)
    (bound,) = control.repeated(builder, width, [start], next_bit)
    below, tied = keys < bound, keys.equals(bound)
    taken = below | (tied & (_counted(tied, 1) < count - how_many(below)))
    places = builder.where(taken, _counted(taken, 1), -1)
    return _moved_to(places, shapes.places(keys, keys.shape[1]).broadcast(*keys.shape), count)


def sorted_by(
    before: Callable[[list[Node], list[Node]], Node], arrays: Sequence[Node]
) -> list[Node]:
    """The arrays in the stable order that a comparison of their elements gives.

    It is a bitonic network with every comparison ascending, so that any length will do.
    """
    length, builder = arrays[0].shape[-1], arrays[0].builder
    phases = range(1, max(most(length) - 1, 0).bit_length() + 1)
    masks = [m for p in phases for m in (2**p - 1, *(2**n for n in reversed(range(p - 1))))]
    places, table = shapes.places(arrays[0], length), builder.constant(masks or [0], DType.i32)

    def exchanged(step: Node, *own: Node) -> list[Node]:
        partner = places ^ shapes.picked(table, step, 0)
        others = [shapes.picked(each, partner, each.rank - 1) for each in own]
        is_earlier = ~before([*own[1:]], others[1:]) & (others[0] < own[0])
        is_first = before(others[1:], [*own[1:]]) | is_earlier
        moves = (partner < length) & is_first.equals(places < partner)
        return [builder.where(moves, *pair) for pair in zip(others, own, strict=True)]

    return control.repeated(
        builder, len(masks), [places.broadcast(*arrays[0].shape), *arrays], exchanged
    )[1:]


def _counted(mask: Node, axis: int) -> Node:
    """How many elements before each one are true."""
    return rows.running("cumsum", mask, axis, exclusive=True).astype(DType.i32)


def _along(x: Node, indices: Node) -> Node:
    coordinates = lookups.coordinates(indices, x.rank - 1)
    return x.apply("gather", *coordinates, axis=0, checked=False)


def _moved_to(places: Node, values: Node, length: int) -> Node:
    """Rows of this length, with each value at its place. A negative place is left out."""
    count = places.shape[0]
    starts = shapes.places(places, count, DType.i64).reshape(-1, 1) * length
    flat = places.builder.where(places < 0, -1, starts + places.astype(DType.i64))
    return flat.apply("scatter", values, size=count * length, reduce="max").reshape(count, length)
