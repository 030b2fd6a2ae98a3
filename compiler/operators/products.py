"""prod."""

import math

import numpy as np

from autotune.compiler.definition import Stage
from autotune.compiler.dtypes import Array, DType
from autotune.compiler.expr import Const, Expr, equal, is_nan, multiply_add, op, where
from autotune.compiler.operators.axes import AxisReduction, Rows
from autotune.compiler.operators.operator import Accuracy
from autotune.compiler.operators.reducers import accumulated, folding
from autotune.compiler.reducer import Reducer, Values, make_reducer


def _float_product(dtype: DType) -> Reducer:
    """A product in which a zero factor beats a partial product that overflowed.

    Otherwise `prod(arange(1000.0))` would be NaN, as the lanes without the zero reach infinity.
    `least` finds the zero, and `poison` turns NaN only if a factor itself is infinite or NaN.
    """

    def lesser(kept: Expr, new: Expr) -> Expr:
        return where(new < kept, new, kept)

    def finish(state: Values) -> Values:
        product, least, poison = state
        return (where(is_nan(product) & equal(least, poison), 0.0, product),)

    return make_reducer(
        [dtype],
        {"product": Const(1, dtype), "least": Const(math.inf, dtype), "poison": Const(0, dtype)},
        lambda a, b: (a[0] * b[0], lesser(a[1], b[1]), a[2] + b[2]),
        lift=lambda x: (x[0], op("abs", x[0]), x[0] * 0),
        step=lambda a, x: (a[0] * x[0], lesser(a[1], op("abs", x[0])), multiply_add(x[0], 0, a[2])),
        finish=finish,
        exact=False,
    )


def _prod(rows: Rows) -> Stage:
    result = accumulated(rows.dtype)
    if result.is_float:
        products = rows.reduce(_float_product(result.computed))
    else:
        products = rows.reduce(folding("product", Const(1, result), lambda a, b: a * b, exact=True))
    return rows.output("finish", result, lambda i: products[i])


def _factors(values: Array, length: int, rng: np.random.Generator) -> Array:
    """Factors whose product neither overflows nor collapses to zero."""
    if values.dtype.kind == "b":
        return rng.random(values.shape, np.float32) * length > 0.7
    if values.dtype.kind in "iu":
        return values | 1
    kept = rng.random(values.shape, np.float32) * length < 2
    return np.where(kept, values, np.copysign(values.dtype.type(1), values))


OPERATORS = (AxisReduction("prod", _prod, Accuracy.ROUNDED, tamer=_factors),)
