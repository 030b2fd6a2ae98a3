"""max and min, any and all, argmax and argmin."""

from collections.abc import Callable
from functools import partial

import numpy as np

from autotune.compiler.definition import Indices, Stage
from autotune.compiler.dtypes import Array, DType
from autotune.compiler.expr import Const, Expr, cast, equal, is_nan, minimum, where
from autotune.compiler.operators.axes import AxisReduction, Rows
from autotune.compiler.operators.operator import Accuracy
from autotune.compiler.operators.reducers import largest, smallest
from autotune.compiler.reducer import Reducer, Values, make_reducer

Extreme = Callable[[DType], Reducer]


def _value(rows: Rows, *, extreme: Extreme) -> Stage:
    found = rows.reduce(extreme(rows.dtype.computed))
    return rows.output("finish", rows.dtype, lambda i: found[i])


def _truth(rows: Rows, *, extreme: Extreme) -> Stage:
    flag = DType.integer(rows.dtype.computed.size, signed=False)  # as wide as the element's lanes

    def truth(kept: Indices, reduced: Indices) -> Values:
        element = rows.element(kept, reduced, rows.dtype.computed)
        return (cast(cast(element, DType.bool), flag),)

    found = rows.reduce(extreme(flag), truth)
    return rows.output("finish", DType.bool, lambda i: found[i])


def first_extreme(extreme: Extreme, dtype: DType, index: DType) -> Reducer:
    """The (index, value) of the first extreme element, where NaN is beyond every number.

    The identity has index 0: the worst value wins only when every element has it.
    """
    values = extreme(dtype)

    def beats(new: Expr, old: Expr) -> Expr:
        no_better = new <= old if extreme is largest else new >= old
        return ~no_better & ~is_nan(old) if dtype.is_float else ~no_better

    def pick(take: Expr, new: Values, old: Values) -> Values:
        return where(take, new[0], old[0]), where(take, new[1], old[1])

    def combine(a: Values, b: Values) -> Values:
        return pick(beats(b[1], a[1]) | (~beats(a[1], b[1]) & (b[0] < a[0])), b, a)

    def position(operands: Values) -> Values:
        at, value, best = operands
        found = equal(value, best) | is_nan(value) if dtype.is_float else equal(value, best)
        return (where(found, at, index.highest),)

    first = make_reducer(
        [index, dtype],
        {"value": values.identity[0]},
        values.combine,
        lift=lambda operands: operands[1:],
        exact=True,
    )
    locate = make_reducer(
        [index, dtype, dtype],
        {"index": Const(index.highest, index)},
        lambda a, b: (minimum(a[0], b[0]),),
        lift=position,
        exact=True,
    )
    return make_reducer(
        [index, dtype],
        {"index": Const(0, index), "value": values.identity[0]},
        combine,
        step=lambda state, new: pick(beats(new[1], state[1]), new, state),
        exact=True,
    ).with_two_pass(
        first=first,
        prepare=lambda best, count: best,
        second=locate,
        state=lambda best, at, count: (at[0], best[0]),
        matters=lambda state, best: (beats(best[0], state[1]),),
    )


def _index(rows: Rows, *, extreme: Extreme) -> Stage:
    """Two stages: `T` reduces each row to (index, value), and `choose` keeps the index."""
    dtype = rows.dtype.computed
    # Indices as wide as the values share their masks; they are wider only if they must be.
    candidates = (
        DType.integer(size, signed=size > 2) for size in (1, 2, 4, 8) if size >= dtype.size
    )
    index = next(candidate for candidate in candidates if rows.length <= candidate.highest)

    def operands(kept: Indices, reduced: Indices) -> Values:
        return cast(reduced[0], index), rows.element(kept, reduced, dtype)

    best = rows.reduce(first_extreme(extreme, dtype, index), operands)
    return rows.output("choose", DType.i64, lambda i: best.results(i)[0])


def _rarely(truth: bool, values: Array, length: int, rng: np.random.Generator) -> Array:
    """Rows of which about half have no element with the given truth."""
    rare = rng.random(values.shape, np.float32) * length < 0.7
    zero, one = values.dtype.type(0), values.dtype.type(1)
    return np.where(rare == truth, np.where(values == zero, one, values), zero)


_exact = partial(AxisReduction, accuracy=Accuracy.EXACT)
OPERATORS = (
    _exact("max", partial(_value, extreme=largest), needs_elements=True),
    _exact("min", partial(_value, extreme=smallest), needs_elements=True),
    _exact("any", partial(_truth, extreme=largest), tamer=partial(_rarely, True)),
    _exact("all", partial(_truth, extreme=smallest), tamer=partial(_rarely, False)),
    _exact("argmax", partial(_index, extreme=largest), needs_elements=True, one_axis=True),
    _exact("argmin", partial(_index, extreme=smallest), needs_elements=True, one_axis=True),
)
