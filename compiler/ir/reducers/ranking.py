"""The reducer of top-k: argmax's (index, value), with a longer state.

The state is a sorted list along one extra kept axis. Most tiles of the row beat nothing in the
list, and cost one comparison. A CPU inserts the few elements that do; a GPU's warp queues them, and
sorts the queue by a bitonic sort. Two lists are combined by a bitonic merge.
"""

from collections.abc import Callable
from dataclasses import replace

from autotune.compiler.ir.definition import Axis, Stage
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import (
    Const,
    Expr,
    Index,
    Op,
    cast,
    equal,
    inside,
    minimum,
    nearest,
    op,
)
from autotune.compiler.ir.extents import is_dynamic, most
from autotune.compiler.ir.integers import ceil_div, power_of_two
from autotune.compiler.ir.reducer import Function, Reducer, Values, Wide, make_reducer
from autotune.compiler.ir.reducers.extremes import beats, index_dtype, pick
from autotune.compiler.ir.reducers.folds import largest

MAX_COUNT = 64  # the lanes of the widest vector
MIN_WIDTH = 8  # a tile fills a register, however few elements are wanted

_PLACE = Op("place", (), DType.i32)  # a value's position in the list


def top_k_stage(
    name: str, axes: tuple[Axis, ...], length: int, count: int, element: Callable[[Expr], Expr]
) -> Stage:
    """A stage whose first `count` places along a last axis hold the best elements' indices."""
    width = max(power_of_two(count), MIN_WIDTH)
    place, tile = Axis("place", width), Axis("k", ceil_div(length, width), reduced=True)
    start = Index().plus(tile.index, width)
    position = read = start.plus(place.index)
    real: Expr = Const(True, DType.bool)
    if is_dynamic(length):
        value, real = element(nearest(read, length)), inside(read, length)
    elif length < width:
        value, real = element(minimum(read, length - 1)), cast(read, DType.i32) < length
    elif length % width:  # the last tile is shifted inwards, and masks the overlap
        back = minimum(Index(length - width).plus(start, -1), 0)
        position = back + read  # type: ignore[assignment]
        value, real = element(position), cast(place.index, DType.i32) >= cast(-back, DType.i32)
    else:
        value = element(read)
    index = index_dtype(value.dtype, most(length) + width)
    operands = (cast(position, index), value, real)
    reducer = _sorted_list(value.dtype, index, width, count)
    return Stage(name, (*axes, place, tile), operands, reducer)


def _sorted_list(dtype: DType, index: DType, width: int, count: int) -> Reducer:
    nothing = (Const(index.highest, index), largest(dtype).identity[0])

    def lift(operands: Values) -> Values:
        state = pick(operands[2], operands, nothing)
        for size in (2 << level for level in range(width.bit_length() - 1)):
            state = _bitonic_merge(_compare_exchange(state, size - 1, size // 2), size // 4)
        return state

    def combine(a: Values, b: Values) -> Values:
        backwards = _permuted(b, width - 1, width - 1)
        return _bitonic_merge(pick(_precedes(a, backwards), a, backwards), width // 2)

    def displaces(new: Values, old: Values) -> Expr:
        return (beats(new[1], old[1]) | equal(old[0], index.highest)) & new[2]

    def insert(state: Values, new: Values) -> Values:
        before = tuple(Op("previous", (field,), field.dtype) for field in state)
        moved = pick(displaces(new, before) & (_PLACE > 0), before, new)
        return pick(displaces(new, state), moved, state)

    def matters(threshold: Values, operands: Values) -> Values:
        return (displaces(operands, threshold),)

    operands, identity = [index, dtype, DType.bool], {"index": nothing[0], "value": nothing[1]}
    reducer = make_reducer(operands, identity, combine, lift=lift, exact=True)
    traced = (Function.trace(body, reducer.dtypes, operands) for body in (matters, insert))
    threshold = Function.trace(lambda state: _permuted(state, 0, count - 1), reducer.dtypes)
    return replace(reducer, wide=Wide(threshold, *traced))


def _precedes(a: Values, b: Values) -> Expr:
    return beats(a[1], b[1]) | (~beats(b[1], a[1]) & (a[0] < b[0]))


def _bitonic_merge(state: Values, distance: int) -> Values:
    """Sort each bitonic run of `2 * distance` places."""
    return (
        _bitonic_merge(_compare_exchange(state, distance, distance), distance // 2)
        if distance
        else state
    )


def _compare_exchange(state: Values, flip: int, later: int) -> Values:
    """Compare and exchange the positions `p` and `p ^ flip`. The one with bit `later` set loses."""
    other = _permuted(state, -1, flip)
    return pick(op("xor", _precedes(state, other), equal(_PLACE & later, later)), state, other)


def _permuted(state: Values, keep: int, flip: int) -> Values:
    """Position `p` gets the state at `(p & keep) ^ flip`."""
    masks = (Const(keep, DType.i32), Const(flip, DType.i32))
    return tuple(Op("permute", (*masks, value), value.dtype) for value in state)
