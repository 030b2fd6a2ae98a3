"""Online reducers for variance and softmax. Each can also reduce a cached tile in two passes."""

import math
from dataclasses import replace

from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import (
    Const,
    Expr,
    cast,
    equal,
    is_nan,
    maximum,
    multiply_add,
    op,
    where,
)
from autotune.compiler.ir.reducer import Reducer, Values, make_reducer
from autotune.compiler.ir.reducers.folds import largest_number, total


def moments(dtype: DType) -> Reducer:
    """(count, mean, the sum of squares about that mean)."""
    zero = Const(0, dtype)

    def combine(a: Values, b: Values) -> Values:
        """Chan, Golub and LeVeque's update, ordered so that an empty side causes no overflow."""
        count, gap = a[0] + b[0], b[1] - a[1]
        shift = gap * (b[0] / where(count > 0, count, 1.0))
        return count, a[1] + shift, multiply_add(shift, gap * a[0], a[2] + b[2])

    return make_reducer(
        [dtype],
        {"count": zero, "mean": zero, "squares": zero},
        combine,
        lift=lambda x: (Const(1, dtype), x[0], x[0] - x[0]),
        finish=lambda state: (state[2],),
        exact=False,
    ).with_two_pass(
        first=total(dtype),
        prepare=lambda summed, count: (summed[0] * _reciprocal(count[0], dtype),),
        second=_squares(dtype),
        state=lambda mean, squared, count: (cast(count[0], dtype), mean[0], squared[0]),
        matters=None,
    )


def total_and_squares(dtype: DType) -> Reducer:
    """(total, the sum of squares about the mean, count). The total is what `total` would give."""
    zero, one = Const(0, dtype), Const(1, dtype)

    def combine(a: Values, b: Values) -> Values:
        gap = b[0] / maximum(b[2], 1) - a[0] / maximum(a[2], 1)
        weight = a[2] * b[2] / maximum(a[2] + b[2], 1)
        return a[0] + b[0], multiply_add(gap * weight, gap, a[1] + b[1]), a[2] + b[2]

    return make_reducer(
        [dtype],
        {"total": zero, "squares": zero, "count": zero},
        combine,
        lift=lambda x: (x[0], x[0] - x[0], one),
        exact=False,
    ).with_two_pass(
        first=total(dtype),
        prepare=lambda summed, count: (summed[0] * _reciprocal(count[0], dtype), summed[0]),
        second=_squares(dtype, known=2),
        state=lambda known, squared, count: (known[1], squared[0], cast(count[0], dtype)),
        matters=None,
    )


def _rescaling(a: Values, b: Values) -> Values:
    """Combine two states of a maximum, and then sums that are measured from it."""
    scale = where(equal(a[0], b[0]), 1, op("exp", -op("abs", a[0] - b[0])))
    rises = b[0] > a[0]
    pairs = zip(a[1:], b[1:], strict=True)
    sums = (multiply_add(where(rises, x, y), scale, where(rises, y, x)) for x, y in pairs)
    return maximum(a[0], b[0]), *sums


def rescaled_sums(dtype: DType) -> Reducer:
    """Joins tiles of attention: a row's maximum and total, and a weighted sum for each column."""
    zero = Const(0, dtype)
    identity = {"largest": Const(-math.inf, dtype), "total": zero, "mixed": zero}
    return replace(make_reducer([dtype] * 3, identity, _rescaling, exact=False), row_fields=2)


def largest_and_exponentials(dtype: DType) -> Reducer:
    """(largest, the sum of `exp(x - largest)`). The sum is valid only if `largest` is finite."""

    def tile_state(known: Values, summed: Values, count: Values) -> Values:
        return where(is_nan(summed[0]), math.nan, known[0]), summed[0]

    return make_reducer(
        [dtype],
        {"largest": Const(-math.inf, dtype), "total": Const(0, dtype)},
        _rescaling,
        lift=lambda x: (x[0], Const(1, dtype)),
        exact=False,
    ).with_two_pass(
        first=largest_number(dtype),  # skips NaN, but the sum propagates it
        prepare=lambda most, count: (most[0], where(op("abs", most[0]) < math.inf, most[0], 0)),
        second=total(dtype).lifting("total", [dtype] * 3, lambda x: (op("exp", x[0] - x[2]),)),
        state=tile_state,
        matters=None,
    )


def _reciprocal(count: Expr, dtype: DType) -> Expr:
    return Const(1, dtype) / cast(maximum(count, 1), dtype)  # a GPU thread's tile can be empty


def _squares(dtype: DType, known: int = 1) -> Reducer:
    """The sum of squared differences between each element and the first of the `known` values."""

    def add_square(state: Values, operands: Values) -> Values:
        gap = operands[0] - operands[1]
        return (multiply_add(gap, gap, state[0]),)

    return make_reducer(
        [dtype] * (1 + known),
        {"squares": Const(0, dtype)},
        total(dtype).combine,
        lift=lambda operands: add_square((Const(0, dtype),), operands),
        step=add_square,
        exact=False,
    )
