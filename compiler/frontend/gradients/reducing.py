"""The adjoint of what a reduction or a scatter joins, given that of its result."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

from autotune.compiler.frontend import reductions
from autotune.compiler.frontend.functions import where
from autotune.compiler.frontend.storing import stored, through_tensor
from autotune.compiler.frontend.values import Value, term_of
from autotune.compiler.ir.formula import Term, substitute


def of_reduction(reduction: Term, adjoint: Value) -> Any:
    """The first of several equal extremes takes the whole gradient."""
    kind, over = reduction.detail[0], tuple(map(Value, reduction.binds))
    element = Value(reduction.args[-1])
    if kind == "sum":
        return adjoint
    if kind == "squares":
        return (element - through_tensor(reductions.mean(element, over))) * (adjoint * 2)
    locate = reductions.argmin if kind == "min" else reductions.argmax
    return where(_number(reduction) == through_tensor(locate(element, over)), adjoint, 0)


def of_scatter(scatter: Term, adjoint: Value, result: Value) -> Any:
    value, row, rows = scatter.args[-3:]
    kind, element = scatter.detail.kind, Value(value)

    def at_own_row(whole: Value) -> Any:
        point = [Value(row if axis is rows else axis) for axis in scatter.free]
        return stored(whole._term, scatter.free).get(*point, fill=0)

    def joined(values: Any, how: str) -> Any:
        own, detail = term_of(values), scatter.detail._replace(kind=how, checked=False)
        other = replace(scatter, args=(*scatter.binds, own, row, rows), dtype=own.dtype)
        fresh = {axis: replace(axis) for axis in scatter.binds}
        args = (*fresh.values(), *substitute(other.args[len(fresh) :], fresh))
        return at_own_row(Value(replace(other, args=args, detail=detail)))

    if kind == "sum":
        return at_own_row(adjoint)
    if kind == "prod":  # the product of the others, with no division by a zero
        is_zero = element == 0
        factor = where(is_zero, 1, element)
        others_are_zero = joined(is_zero.astype("i32"), "sum") > is_zero.astype("i32")
        return where(others_are_zero, 0, at_own_row(adjoint) * (joined(factor, "prod") / factor))
    count, number = math.prod(axis.detail for axis in scatter.binds), _number(scatter)
    wins = (element == at_own_row(result)) | (element != element)
    first = joined(where(wins, number, count).astype("i64"), "min")
    return where(number == first, at_own_row(adjoint), 0)


def _number(term: Term) -> Any:
    """Each element's place among those that the term joins."""
    first, *others = term.binds
    return reduce(lambda flat, axis: flat * axis.detail + Value(axis), others, Value(first))
