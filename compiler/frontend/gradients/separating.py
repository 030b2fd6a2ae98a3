"""A formula in the form that is differentiated: each reducer has a tensor to itself."""

import math
from collections.abc import Sequence
from dataclasses import replace

from autotune.compiler.frontend.storing import element_of, through_tensor
from autotune.compiler.frontend.values import Tensor, Value, term_of
from autotune.compiler.ir.extents import is_dynamic
from autotune.compiler.ir.formula import (
    Scanning,
    Term,
    constant,
    make_axis,
    substitute,
    walk,
)


def separated(roots: Sequence[Term]) -> list[Term]:
    """The same values. Indices are not checked, since a gradient reads outside their `where`."""
    separation = _Separation()
    for term in walk(roots):  # in this order, nothing recurses deeply
        separation.of(term)
    return [*map(separation.of, roots)]


class _Separation:
    def __init__(self) -> None:
        self._done: dict[Term, Term] = {}
        self._fields: dict[Term, list[Term]] = {}  # of each scan or reduction with a state

    def of(self, term: Term) -> Term:
        if term not in self._done:
            self._done[term] = self._rebuilt(term) if term.args else term
        return self._done[term]

    def _rebuilt(self, term: Term) -> Term:
        if (form := term.for_gradients) and form.function:
            return self.of(term_of(form.function(*map(Value, form.operands))))
        if term.op == "result":
            self.of(term.args[0])
            return replace(self._fields[term.args[0]][int(term.detail)], for_gradients=form)
        own = replace(term, args=tuple(map(self.of, term.args)), released=None)
        if term.op == "fetch" and term.detail:
            array, _, *indices = own.args
            args = (array, constant(0, term.dtype), *indices)
            return replace(own, args=args, detail=False, name=None)
        if term.op == "scan" or (term.op == "reduce" and (term.fold or term.detail[0] == "prod")):
            self._fields[term] = _scanned(own) if term.op == "scan" else _as_last_of_scan(own)
            return self._fields[term][0]
        return through_tensor(Value(own))._term if term.binds and term.op != "compute" else own


def field_tensors(scan: Term) -> list[Tensor]:
    """A tensor for each field of a scan's state, over the scan's free axes."""
    own = {axis: make_axis(axis.detail, "compute") for axis in scan.free}
    (state,) = substitute([scan], own)
    slots = enumerate(state.fold.left if state.fold else ())
    fields = [Term("result", (state,), slot.dtype, place) for place, slot in slots] or [state]
    return [Tensor(Term("compute", (each, *own.values()), each.dtype)) for each in fields]


def _scanned(scan: Term) -> list[Term]:
    return [element_of(tensor, scan.free)._term for tensor in field_tensors(scan)]


def _as_last_of_scan(reduction: Term) -> list[Term]:
    """The chain rule needs each partial result of a reducer that has no rule of its own."""
    axes, operands = reduction.binds, reduction.args[len(reduction.binds) :]
    count = math.prod(axis.detail for axis in axes)
    if not (is_dynamic(count) or count):
        return [*reduction.fold.identity] if reduction.fold else [constant(1, reduction.dtype)]
    own, along = make_axis(count, "reduce"), make_axis(count, "compute")
    flat, places = Value(own), {}
    for axis in axes[:0:-1]:
        flat, places[axis] = flat // axis.detail, (flat % axis.detail)._term
    args = (own, *substitute(operands, {**places, axes[0]: flat._term}), along)
    scan = Term("scan", args, reduction.dtype, Scanning(reduction.detail[0], 1, False, False))
    return substitute(_scanned(scan), {along: term_of(count - 1)})
