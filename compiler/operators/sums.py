"""sum and mean."""

from autotune.compiler.definition import Stage
from autotune.compiler.dtypes import DType
from autotune.compiler.expr import cast
from autotune.compiler.operators.axes import AxisReduction, Rows
from autotune.compiler.operators.operator import Accuracy
from autotune.compiler.operators.reducers import accumulated, averaged, total


def _holding(rows: Rows) -> DType | None:
    """The narrowest integer that no row's sum can overflow, since narrow lanes are more lanes."""
    if rows.dtype.is_float:
        return None
    low, high = rows.dtype.lowest * rows.length, rows.dtype.highest * rows.length
    wider = (DType.integer(size, signed=rows.dtype.is_signed) for size in (1, 2, 4, 8))
    return next((dtype for dtype in wider if dtype.lowest <= low and high <= dtype.highest), None)


def _sum(rows: Rows) -> Stage:
    result = accumulated(rows.dtype)
    totals = rows.reduce(total(_holding(rows) or result.computed))
    return rows.output("finish", result, lambda i: totals[i])


def _mean(rows: Rows) -> Stage:
    result = averaged(rows.dtype)
    totals = rows.reduce(total(_holding(rows) or result.computed))
    return rows.output("finish", result, lambda i: cast(totals[i], result.computed) / rows.length)


OPERATORS = (
    AxisReduction("sum", _sum, Accuracy.EXACT_ON_WHOLE_NUMBERS),
    AxisReduction("mean", _mean, Accuracy.EXACT_ON_WHOLE_NUMBERS),
)
