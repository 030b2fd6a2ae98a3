"""var and std: a (count, mean, squares) reducer, fed by two passes over each cached tile."""

from functools import partial

from autotune.compiler.definition import Indices, Stage
from autotune.compiler.dtypes import DType
from autotune.compiler.expr import Const, Expr, cast, maximum, multiply_add, op, where
from autotune.compiler.operators.axes import AxisReduction, Rows
from autotune.compiler.operators.operator import Accuracy
from autotune.compiler.operators.reducers import averaged, total
from autotune.compiler.reducer import Reducer, Values, make_reducer


def _moments(dtype: DType) -> Reducer:
    zero = Const(0, dtype)

    def combine(a: Values, b: Values) -> Values:
        """Chan, Golub and LeVeque's update, in an order that an empty side cannot overflow."""
        count, gap = a[0] + b[0], b[1] - a[1]
        shift = gap * (b[0] / where(count > 0, count, 1.0))
        return count, a[1] + shift, multiply_add(shift, gap * a[0], a[2] + b[2])

    def reciprocal(count: Expr) -> Expr:
        return Const(1, dtype) / cast(maximum(count, 1), dtype)  # a GPU thread's tile can be empty

    def add_square(state: Values, operands: Values) -> Values:
        gap = operands[0] - operands[1]
        return (multiply_add(gap, gap, state[0]),)

    squares = make_reducer(
        [dtype, dtype],
        {"squares": zero},
        lambda a, b: (a[0] + b[0],),
        lift=lambda operands: add_square((zero,), operands),
        step=add_square,
        exact=False,
    )
    return make_reducer(
        [dtype],
        {"count": zero, "mean": zero, "squares": zero},
        combine,
        lift=lambda x: (Const(1, dtype), x[0], x[0] - x[0]),
        finish=lambda state: (state[2],),
        exact=False,
    ).with_two_pass(
        first=total(dtype),
        prepare=lambda summed, count: (summed[0] * reciprocal(count[0]),),
        second=squares,
        state=lambda mean, squared, count: (cast(count[0], dtype), mean[0], squared[0]),
        matters=None,
    )


def _spread(rows: Rows, ddof: float, *, root: bool) -> Stage:
    result = averaged(rows.dtype)
    dtype = result.computed

    # Measured from the row's first element, partial means stay small however far the data is from
    # zero, so their rounding does not leak into the squares.
    def centred(kept: Indices, reduced: Indices) -> Values:
        return (rows.element(kept, reduced, dtype) - rows.first(kept, dtype),)

    squares = rows.reduce(_moments(dtype), centred)

    def element(i: Indices) -> Expr:
        variance = squares[i] / max(rows.length - ddof, 0)
        return op("sqrt", variance) if root else variance

    return rows.output("finish", result, element)


OPERATORS = (
    AxisReduction("var", partial(_spread, root=False), Accuracy.ROUNDED, own_options=("ddof",)),
    AxisReduction("std", partial(_spread, root=True), Accuracy.ROUNDED, own_options=("ddof",)),
)
