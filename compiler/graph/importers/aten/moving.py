"""ATen's operators that make, move or look up elements."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import lookups, shapes
from autotune.compiler.graph.importers.aten.context import Context, axes_of
from autotune.compiler.graph.importers.translation import Translate, UnsupportedError
from autotune.compiler.ir.dtypes import DType, broadcast_shapes
from autotune.compiler.ir.extents import is_dynamic

NO_END = 2**62  # PyTorch writes the largest integer for a slice that runs to the end


def _reshaped(op: Context, x: Node, *_: Any) -> Node:
    return x.reshape(*op.type.shape)


def _spread(op: Context, value: Any) -> Node:
    return op.typed(value).broadcast(*op.type.shape)


def _part(start: int | None, end: int | None, step: int) -> slice:
    is_open = end is None or (not is_dynamic(end) and end >= NO_END)
    return slice(start, None if is_open else end, step)


def _slice(op: Context, x: Node, dim: int, start: Any, end: Any, step: int) -> Node:
    return shapes.sliced(x, {dim: _part(start, end, step)})


def _select(op: Context, x: Node, dim: int, index: int) -> Node:
    place = index + x.shape[dim] if index < 0 else index
    return shapes.sliced(x, {dim: slice(place, place + 1)}).reshape(*op.type.shape)


def _slice_scatter(
    op: Context, x: Node, new: Node, dim: int, start: Any, end: Any, step: int
) -> Node:
    axis, first = x.axis(dim), start or 0
    first = max(first + x.shape[axis], 0) if first < 0 else first

    def placed(own: Node) -> Node:
        wide = shapes.dilated(own, [step if a == axis else 1 for a in range(x.rank)])
        ends = (first, x.shape[axis] - first - wide.shape[axis])
        return shapes.padded(wide, [ends if a == axis else (0, 0) for a in range(x.rank)])

    line = [n if a == axis else 1 for a, n in enumerate(new.shape)]
    return op.builder.where(
        placed(op.typed(True, DType.bool).broadcast(*line)), placed(op.typed(new)), x
    )


def _pad(op: Context, x: Node, pad: Sequence[int], value: Any) -> Node:
    margins = [*zip(pad[::2], pad[1::2], strict=True), *[(0, 0)] * (x.rank - len(pad) // 2)]
    return shapes.padded(x, margins[::-1], op.typed(value).rounded())


def _repeat(op: Context, x: Node, times: Sequence[int]) -> Node:
    return shapes.tiled(shapes.with_rank(x, len(times)), times)


def _arange(op: Context, start: Any, end: Any, step: Any) -> Node:
    wide = DType.f64 if op.dtype.is_float else DType.i64
    first = op.typed(start, wide)
    return op.typed(first + shapes.places(first, op.type.shape[0], wide) * step)


def _index_select(op: Context, x: Node, dim: int, index: Node) -> Node:
    return lookups.take(x if x.rank else x.reshape(1), index, dim).reshape(*op.type.shape)


def _gather(op: Context, x: Node, dim: int, index: Node, sparse_grad: bool) -> Node:
    x, index = (own if own.rank else own.reshape(1) for own in (x, index))
    return lookups.gather_elements(x, index, dim).reshape(*op.type.shape)


def _indexed_first(x: Node, indices: Sequence[Node | None]) -> tuple[Node, list[Node], int]:
    """With the indexed axes first; the indices; and where their shape stands in the result."""
    axes = [axis for axis, own in enumerate(indices) if own]
    given = [own for own in indices if own]
    if any(own.dtype.size == 1 for own in given):
        raise UnsupportedError("it is indexed by a mask")
    moved = x.transpose(*axes, *(axis for axis in range(x.rank) if axis not in axes))
    positive = [*map(lookups.from_the_front, given, moved.shape)]
    return moved, positive, axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0


def _order(rank: int, middle: int, place: int) -> list[int]:
    """What moves the first `middle` axes to `place`."""
    return [*range(middle, middle + place), *range(middle), *range(middle + place, rank)]


def _index(op: Context, x: Node, indices: Sequence[Node | None]) -> Node:
    moved, given, place = _indexed_first(x, indices)
    found = lookups.gather(moved, given)
    return found.transpose(*_order(found.rank, max(own.rank for own in given), place))


def _checked(index: Node, extent: int) -> Node:
    """A scatter skips an index that is out of range, but looking it up is an error."""
    return lookups.take(shapes.places(index, extent), index, 0)


def _index_put(op: Context, x: Node, indices: Any, values: Node, accumulate: bool) -> Node:
    moved, given, place = _indexed_first(x, indices)
    middle = broadcast_shapes(*(own.shape for own in given))
    shape = (*middle, *moved.shape[len(given) :])
    order = _order(len(shape), len(middle), place)
    updates = op.typed(values).broadcast(*(shape[axis] for axis in order))
    updates = updates.transpose(*map(order.index, range(len(shape))))
    safe = [_checked(own, n).broadcast(*middle) for own, n in zip(given, moved.shape, strict=False)]
    found = lookups.scattered(moved, safe, updates, "sum" if accumulate else None)
    axes = sorted(range(x.rank), key=lambda axis: axis >= len(indices) or not indices[axis])
    return found.transpose(*map(axes.index, range(x.rank)))


def _scatter(op: Context, x: Node, dim: int, index: Node, new: Any, how: str | None = None) -> Node:
    new = op.typed(new)
    new = shapes.sliced(new, dict(enumerate(map(slice, index.shape)))) if new.rank else new
    places = lookups.coordinates(_checked(index, x.shape[dim]), x.axis(dim))
    spread = [own.broadcast(*index.shape) for own in (*places, new)]
    return lookups.scattered(x, spread[:-1], spread[-1], how)


def _scatter_reduce(op: Context, *given: Any, include_self: bool) -> Node:
    x, dim, index, new, how = given
    if not include_self or how == "mean":
        raise UnsupportedError("it takes a mean, or leaves out its first operand")
    return _scatter(op, x, dim, index, new, how.removeprefix("a"))


TABLE: dict[str, Translate] = {
    **dict.fromkeys(("view.default", "squeeze", "unsqueeze", "alias", "clone"), _reshaped),
    "lift_fresh_copy": _reshaped,
    "expand": lambda op, x, *_, **__: _spread(op, x),
    "_to_copy": _spread,
    "copy": lambda op, x, source, *_: _spread(op, source),
    "full": lambda op, size, value: _spread(op, value),
    "full_like": lambda op, x, value: _spread(op, value),
    "scalar_tensor": _spread,
    "arange.start_step": _arange,
    "permute": lambda op, x, order: x.transpose(*order),
    "slice.Tensor": _slice,
    "select.int": _select,
    "slice_scatter": _slice_scatter,
    "split_with_sizes": lambda op, x, sizes, dim: shapes.split(x, sizes, x.axis(dim)),
    "cat": lambda op, parts, dim: shapes.joined([*map(op.typed, parts)], dim),
    "flip": lambda op, x, dims: shapes.flipped(x, axes_of(x, dims) if dims else []),
    "repeat": _repeat,
    "constant_pad_nd": _pad,
    "embedding": lambda op, table, ids, *_: lookups.take(table, ids, 0),
    "index_select": _index_select,
    "gather": _gather,
    "index.Tensor": _index,
    "index_put": _index_put,
    "scatter.src": _scatter,
    "scatter.value": _scatter,
    "scatter_add": partial(_scatter, how="sum"),
    "scatter_reduce": _scatter_reduce,
}
