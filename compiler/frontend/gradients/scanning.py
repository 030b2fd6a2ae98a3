"""A scan's gradient, which is a linear recurrence in the other direction.

With `h[t] = combine(h[t - 1], s[t])`, what later steps give to the adjoint of `h[t - 1]` is the
Jacobian of `combine` by its first state, transposed, times the adjoint of `h[t]`.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

from autotune.compiler.frontend import scans
from autotune.compiler.frontend.folds import MAX_FIELDS
from autotune.compiler.frontend.functions import where
from autotune.compiler.frontend.gradients.elements import NoGradientError, read_adjoints
from autotune.compiler.frontend.gradients.separating import field_tensors, separated
from autotune.compiler.frontend.storing import element_of, stored
from autotune.compiler.frontend.values import Tensor, Value
from autotune.compiler.ir.formula import Fold, Term, constant, substitute, walk

Jacobian = dict[tuple[int, int], Value]  # by the field of an operand, and that of the result


def of_scan(scan: Term, adjoints: Mapping[int, Value]) -> dict[int, Any]:
    """From the adjoints of some fields' results, those of the elements' fields."""
    own, *operands, along = scan.args
    kind, _, reverse, exclusive = scan.detail
    axes = scan.free
    backwards: Any = {"axis": axes.index(along), "reverse": not reverse}
    if kind == "sum":
        totals = scans.cumsum(stored(adjoints[0]._term, axes), exclusive=exclusive, **backwards)
        return {0: element_of(totals, axes)}
    earlier = field_tensors(replace(scan, detail=scan.detail._replace(exclusive=True)))
    elements = [stored(each, axes) for each in substitute(operands, {own: along})]
    left, right = ([element_of(t, axes)._term for t in side] for side in (earlier, elements))
    combined = _combined(kind, left, right) if scan.fold else [(Value(*left) * Value(*right))._term]
    by_state, by_element = _jacobian(combined, left), _jacobian(combined, right)
    added = dict(adjoints) if exclusive else _times(by_state, adjoints)
    later = _recurrence(by_state, added, axes, backwards)
    totals = later if exclusive else _sums([*later.items(), *adjoints.items()])
    # The first element is the first state, whatever the derivative beside the identity is.
    is_first = Value(along) == (along.detail - 1 if reverse else 0)
    found = _times(by_element, totals)
    return {n: where(is_first, totals.get(n, 0), found.get(n, 0)) for n in found | totals}


def _combined(fold: Fold, left: Sequence[Term], right: Sequence[Term]) -> list[Term]:
    done = dict(zip(fold.left + fold.right, (*left, *right), strict=True))
    for term in walk(roots := separated(fold.combined)):
        if term not in done:
            done[term] = replace(term, args=tuple(done[arg] for arg in term.args))
    return [done[root] for root in roots]


def _jacobian(combined: Sequence[Term], state: Sequence[Term]) -> Jacobian:
    def is_active(term: Term) -> bool:
        is_constant = bool(term.for_gradients) or (term.op == "read" and term not in state)
        return term.dtype.is_float and bool(term.args) and not is_constant

    return {
        (state.index(read), place): slope
        for place, result in enumerate(combined)
        for read, slope in read_adjoints(
            [(result, Value(constant(1, result.dtype.computed)))], is_active
        )
    }


def _times(matrix: Mapping[tuple[int, int], Any], vector: Mapping[int, Any]) -> dict[int, Any]:
    return _sums((row, own * vector[n]) for (row, n), own in matrix.items() if n in vector)


def _sums(terms: Iterable[tuple[int, Any]]) -> dict[int, Any]:
    found: dict[int, Any] = {}
    for place, term in terms:
        found[place] = found[place] + term if place in found else term
    return found


def _recurrence(
    matrix: Jacobian, added: Mapping[int, Value], axes: Sequence[Term], backwards: Any
) -> dict[int, Any]:
    """Each `v` before its step of `v = matrix @ v + added`, from 0. Certain zeros are left out."""
    fields = sorted({*added, *(place for pair in matrix for place in pair)})
    entries = {*matrix, *((n, n) for n in fields)}
    for middle, row, column in product(fields, repeat=3):  # those of any product of such matrices
        if {(row, middle), (middle, column)} <= entries:
            entries.add((row, column))
    if not added:
        return {}
    places: list[Any] = [*sorted(entries), *fields]
    if len(places) > MAX_FIELDS:
        raise NoGradientError(
            f"it has no gradient: that of its reducer needs a state of {len(places)} values, and "
            f"a state has at most {MAX_FIELDS}."
        )

    def composed(first: Sequence[Any], second: Sequence[Any]) -> tuple[Any, ...]:
        p, q = (dict[Any, Any](zip(places, own, strict=True)) for own in (first, second))

        def entry(row: int, column: int) -> Any:
            middles = (n for n in fields if {(row, n), (n, column)} <= entries)
            return reduce(operator.add, (q[row, n] * p[n, column] for n in middles))

        def element(row: int) -> Any:
            return sum((q[row, n] * p[n] for n in fields if (row, n) in entries), q[row])

        return tuple(entry(*own) if isinstance(own, tuple) else element(own) for own in places)

    zero = Value(constant(0, next(iter(added.values()))._term.dtype))
    given = dict[Any, Value]([*matrix.items(), *added.items()])
    operands: list[Tensor] = [stored(given.get(own, zero)._term, axes) for own in places]
    identity = tuple(float(isinstance(own, tuple) and own[0] == own[1]) for own in places)
    states = scans.scan(composed, identity)(*operands, exclusive=True, **backwards)
    return {n: element_of(own, axes) for n, own in zip(fields, states[len(entries) :], strict=True)}
