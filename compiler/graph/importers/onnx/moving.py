"""ONNX's constants, slicing, joining, padding, reshaping and scattering."""

from __future__ import annotations

import math
from typing import Any

from autotune.compiler.errors import OutOfRangeError
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import lookups, maths, shapes
from autotune.compiler.graph.importers.onnx.context import Context, dtype_of, numbers
from autotune.compiler.graph.importers.translation import UnsupportedError
from autotune.compiler.ir.dtypes import DType

_REDUCTIONS = {"none": None, "add": "sum", "mul": "prod"} | {n: n for n in ("max", "min", "mean")}


def constant(op: Context, **one: Any) -> Node:
    ((name, value),) = one.items()
    if value is None or "string" in name:
        raise UnsupportedError("its data type is not supported, or it is sparse")
    dtype = DType.f32 if "float" in name else DType.i64 if "int" in name else None
    return op.constant(value, dtype)


def filled(op: Context, shape: Node, **value: Any) -> Node:
    return constant(op, **value or {"value_float": 0}).reshape().broadcast(*shape.numbers())


def eye(op: Context, x: Node, *, dtype: int | None = None, k: int = 0) -> Node:
    return lookups.diagonals(x).equals(k).astype(dtype_of(dtype) if dtype else x.dtype)


def triangle(op: Context, x: Node, k: Node | None = None, *, upper: int = 1) -> Node:
    gaps = lookups.diagonals(x) - (k.reshape() if k else 0)
    return x.builder.where(gaps >= 0 if upper else gaps <= 0, x, 0)


def reshape(_: Context, x: Node, shape: Node, *, allowzero: int = 0) -> Node:
    return x.reshape(*(n if n or allowzero else x.shape[a] for a, n in enumerate(shape.numbers())))


def flatten(_: Context, x: Node, *, axis: int = 1) -> Node:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def sliced(
    _: Context, x: Node, starts: Node, ends: Node, axes: Any = None, steps: Any = None
) -> Node:
    firsts = starts.numbers()
    along, strides = numbers(axes) or range(len(firsts)), numbers(steps) or [1] * len(firsts)
    each = zip(along, firsts, ends.numbers(), strides, strict=True)
    parts = {a: slice(max(first, -x.shape[a]), end, step) for a, first, end, step in each}
    return shapes.sliced(x, parts)


def split(
    op: Context,
    x: Node,
    sizes: Any = None,
    *,
    axis: int = 0,
    split: Any = None,
    num_outputs: int = 0,
) -> list[Node]:
    count = len(op.operator.outputs)
    each = -(-x.shape[axis] // count)
    even = [max(min(each, x.shape[axis] - place * each), 0) for place in range(count)]
    return shapes.split(x, numbers(sizes or split) or even, axis)


def pad(
    _: Context, x: Node, pads: Node, fill: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Node:
    margins, given = [(0, 0)] * x.rank, zip(*pads.value.reshape(2, -1).tolist(), strict=True)
    for axis, pair in zip(numbers(axes) or range(x.rank), given, strict=True):
        margins[axis] = pair
    if mode == "constant":
        return shapes.padded(x, margins, fill if fill and fill.type.elements else None)
    return shapes.extended(x, margins, {name: name for name in ("reflect", "edge", "wrap")}[mode])


def depth_to_space(_: Context, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    (n, _c, h, w), b, c = x.shape, blocksize, x.shape[1] // blocksize**2
    split, order = {"DCR": ((b, b, c), (3, 4, 1, 5, 2)), "CRD": ((c, b, b), (1, 4, 2, 5, 3))}[mode]
    return x.reshape(n, *split, h, w).transpose(0, *order).reshape(n, c, h * b, w * b)


def space_to_depth(_: Context, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    (n, c, h, w), b, order = x.shape, blocksize, {"DCR": (3, 5, 1), "CRD": (1, 3, 5)}[mode]
    blocks = x.reshape(n, c, h // b, b, w // b, b)
    return blocks.transpose(0, *order, 2, 4).reshape(n, c * b * b, h // b, w // b)


def gather(_: Context, x: Node, indices: Node, *, axis: int = 0) -> Node:
    if indices.is_constant and indices.type.elements == 1:  # a slice fuses with more
        place, axis = indices.value.item(), x.axis(axis)
        if not 0 <= (place := place + x.shape[axis] if place < 0 else place) < x.shape[axis]:
            raise OutOfRangeError(f"an index lies outside axis {axis} of {x.type}.")
        part = shapes.sliced(x, {axis: slice(place, place + 1)})
        return part.reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return lookups.take(x, lookups.from_the_front(indices, x.shape[axis]), axis)


def gather_elements(_: Context, x: Node, indices: Node, *, axis: int = 0) -> Node:
    return lookups.gather_elements(x, lookups.from_the_front(indices, x.shape[axis]), axis)


def gather_nd(_: Context, x: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    return lookups.gather(x, _columns(indices, x.shape[batch_dims:]), batch_dims)


def scatter_elements(
    _: Context, x: Node, indices: Node, updates: Node, *, axis: int = 0, reduction: str = "none"
) -> Node:
    places = lookups.coordinates(lookups.from_the_front(indices, x.shape[axis]), x.axis(axis))
    return lookups.scattered(x, places, updates, _REDUCTIONS[reduction])


def scatter_nd(
    _: Context, x: Node, indices: Node, updates: Node, *, reduction: str = "none"
) -> Node:
    return lookups.scattered(x, _columns(indices, x.shape), updates, _REDUCTIONS[reduction])


def update_cache(
    op: Context,
    cache: Node,
    update: Node,
    starts: Any = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Node:
    """TensorScatter: from each batch's start along `axis`, the update replaces the cache."""
    axis = cache.axis(axis)
    length, size = cache.shape[axis], update.shape[axis]
    own = shapes.along(shapes.places(cache, length, DType.i64), axis, cache.rank)
    own -= shapes.along(starts or op.constant(0, DType.i64), 0, cache.rank)
    if {"linear": False, "circular": True}[mode]:
        own = maths.remainder(own, op.constant(length, DType.i64))
    if not size:
        return cache
    leading = (shapes.places(cache, n, DType.i64) for n in cache.shape[:axis])
    places = [shapes.along(each, a, axis + 1) for a, each in enumerate(leading)]
    new = update.apply(
        "gather", *places, own.reshape(*own.shape[: axis + 1]), axis=0, checked=False
    )
    return cache.builder.where((own >= 0) & (own < size), new, cache)


def one_hot(_: Context, indices: Node, depth: Node, values: Node, *, axis: int = -1) -> Node:
    count, (off, on) = int(depth.value.item()), lookups.columns(values)
    places = lookups.from_the_front(indices.astype(DType.i64), count)
    return lookups.one_hot(places, count, axis, on, off)


def dropout(
    op: Context,
    x: Node,
    given_ratio: Any = None,
    training: Any = None,
    *,
    seed: int = 0,
    ratio: float = 0,
) -> list[Node]:
    if training and training.value.item() and (not given_ratio or given_ratio.value.item()):
        raise UnsupportedError("it is in training mode")
    return [x, op.constant(True).broadcast(*x.shape)]


def _columns(indices: Node, extents: tuple[int, ...]) -> list[Node]:
    return [*map(lookups.from_the_front, lookups.columns(indices), extents)]
