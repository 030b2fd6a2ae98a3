"""A read's adjoint: what the iterations that read each element of an array add up to.

It sums over the axes that the read lacks, inverts affine indices, and is otherwise a scatter.
"""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from autotune.compiler.frontend import reductions
from autotune.compiler.frontend.functions import where
from autotune.compiler.frontend.gradients.solving import Solution
from autotune.compiler.frontend.scatters import scattered
from autotune.compiler.frontend.storing import stored
from autotune.compiler.frontend.values import Tensor, Value, compute, term_of
from autotune.compiler.ir.extents import is_one
from autotune.compiler.ir.formula import Term, make_axis, substitute


def adjoint_of_array(read: Term, adjoint: Value, loops: Sequence[Term]) -> Tensor:
    """A tensor of the array's shape, given the adjoint of a read in each iteration of `loops`."""
    indices = read.args[2:] if read.op == "fetch" else read.args[1:]
    return _gathered(read.args[0].shape, indices, adjoint._term, loops)


def _gathered(
    shape: Sequence[int], indices: Sequence[Term], adjoint: Term, loops: Sequence[Term]
) -> Tensor:
    axes = [make_axis(extent, "compute") for extent in shape]
    point = [0 if is_one(axis.detail) else Value(axis) for axis in axes]
    solution = Solution(loops, indices, point)
    is_certain = {a for a, own in solution.values.items() if _is_settled(a, own, solution.summed)}
    for place in solution.unsolved:
        if not indices[place].axes <= is_certain:
            return _by_scatter(shape, indices, adjoint, loops, solution.unsolved)
        (index,) = substitute([indices[place]], solution.values)
        solution.conditions.append(Value(index) == point[place])
    element = _total(adjoint, loops, solution)
    return Tensor(Term("compute", (element, *axes), element.dtype))


def _is_settled(axis: Term, value: Term, summed: Sequence[Term]) -> bool:
    return value.is_within(axis.detail) and value.axes.isdisjoint(summed)


def _total(adjoint: Term, loops: Sequence[Term], solution: Solution) -> Term:
    values, summed = dict(solution.values), [*solution.summed]
    absent = [axis for axis in loops if axis not in values]
    for axis in (axis for axis in absent if axis in adjoint.axes):
        summed.append(values.setdefault(axis, make_axis(axis.detail, "reduce")))
    risky = {axis for axis, own in values.items() if not own.is_within(axis.detail)}
    conditions = [*solution.conditions]
    for axis in (axis for axis in values if axis in risky - adjoint.axes):
        conditions.append((Value(values[axis]) >= 0) & (Value(values[axis]) < axis.detail))
    inner = [own for own in conditions if not own._term.axes.isdisjoint(summed)]
    found = _masked(adjoint, values, risky, inner)
    if summed:
        found = reductions.sum(found, tuple(map(Value, summed)))
    if not is_one(repeats := math.prod(a.detail for a in absent if a not in adjoint.axes)):
        found = found * repeats
    return term_of(_only(found, [own for own in conditions if own._term.axes.isdisjoint(summed)]))


def _masked(term: Term, values: dict[Term, Term], risky: set[Term], conditions: list[Any]) -> Any:
    """The term at these values of its axes: 0 if a risky one leaves its axis, or a condition fails.

    Only one factor of a product is masked, so that a convolution's gradient is a convolution.
    """
    if term.op == "mul" and (risky or conditions):
        for own, other in (term.args, term.args[::-1]):
            if other.axes.isdisjoint(risky):
                return _masked(own, values, risky, conditions) * _masked(other, values, set(), [])
    if term.axes.isdisjoint(risky):
        return _only(Value(substitute([term], values)[0]), conditions)
    at = [Value(values[axis]) for axis in term.free]
    return _only(stored(term, term.free).get(*at, fill=0), conditions)


def _only(value: Any, conditions: Sequence[Any]) -> Any:
    return where(reduce(operator.and_, conditions), value, 0) if conditions else value


def _by_scatter(
    shape: Sequence[int],
    indices: Sequence[Term],
    adjoint: Term,
    loops: Sequence[Term],
    unsolved: Sequence[int],
) -> Tensor:
    """The unsolved indices, and all that share an axis with them, together choose a table's row."""
    places, axes = set(unsolved), set[Term]()
    while not (wanted := {axis for place in places for axis in indices[place].axes}) <= axes:
        axes = wanted
        places |= {place for place, index in enumerate(indices) if index.axes & axes}
    over = [axis for axis in loops if axis in axes]
    rows, columns = sorted(places), [n for n in range(len(shape)) if n not in places]

    def flat(point: Sequence[Any]) -> Any:
        return reduce(lambda row, n: row * shape[n] + point[n], rows[1:], point[rows[0]])

    at = [*map(Value, indices)]
    inside = [(at[n] >= 0) & (at[n] < shape[n]) for n in rows if not indices[n].is_within(shape[n])]
    row = where(reduce(operator.and_, inside), flat(at), -1) if inside and rows[1:] else flat(at)
    own_shape = [*(axis.detail for axis in over), *(shape[n] for n in columns)]
    values = _gathered(own_shape, [*over, *(indices[n] for n in columns)], adjoint, loops)
    size = math.prod(shape[n] for n in rows)
    table = scattered(stored(row._term, over), values, size, "sum", checked=False)
    found: Tensor = compute(shape, lambda *p: table[(flat(p), *(p[n] for n in columns))])
    return found
