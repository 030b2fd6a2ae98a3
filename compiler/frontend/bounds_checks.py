"""Bounds checks: a formula that is true if an out-of-range index affects the result.

A term is *invalid* at the points where its value depends on an out-of-range read.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import reduce

from autotune.compiler.errors import OutOfRangeError
from autotune.compiler.frontend.promotion import convert, literal, operation
from autotune.compiler.frontend.reductions import reduce_term
from autotune.compiler.frontend.storing import through_tensor
from autotune.compiler.frontend.values import Value
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.extents import extents_in
from autotune.compiler.ir.formula import REDUCING, Formula, Term, make_axis, substitute, walk
from autotune.compiler.ir.source_locations import located_error
from autotune.compiler.reference.evaluate import evaluate

MAX_COPIED_DEPTH = 32  # a deeper flag becomes a tensor, to stay well within `MAX_DEPTH`


def resolve_static_checks(formula: Formula) -> Formula:
    """Decide each check that needs no data now: raise if it fails, and otherwise remove it."""
    terms = walk(formula.outputs)
    suspects = [term for term in terms if term.op == "fetch" and term.name]
    # Most often all pass, and checking each alone is quadratic in a pipeline's length. A read
    # under an empty axis has no check to pass, and the digest says so.
    together = len(suspects) > 1 and all(term.detail for term in terms if term.op == "axis")
    all_pass = together and _fails(formula, set(suspects)) is False
    for suspect in suspects:
        if fails := False if all_pass else _fails(formula, {suspect}):
            raise located_error(OutOfRangeError, str(suspect.name), None)
        if fails is False:
            suspect.detail = False
    return formula


def _fails(formula: Formula, reads: Collection[Term]) -> bool | None:
    """Whether one of these reads spoils the result. None if it is unchecked, or needs a call."""
    guard = guard_of(formula, only=reads)
    terms = walk(guard.outputs) if guard else []
    given = (t for t in terms if t.op in ("input", "scalar") and t.table is None)
    if not guard or any(given) or any([*extents_in(term.detail)] for term in terms):
        return None
    return bool(evaluate(replace(guard, inputs=()), ())[0].value)


def guard_of(
    formula: Formula, *, by_row: bool = False, only: Collection[Term] = ()
) -> Formula | None:
    """The run-time bounds check: a formula of the same arguments that is true for a bad call.

    With `by_row`, it has a flag for each row of the outputs. With `only`, it checks those reads.
    It is None if no call can fail.
    """
    invalid: dict[Term, Term | None] = {}
    terms = walk(formula.outputs)
    reads = Counter(term.args[0] for term in terms if term.op in ("read", "fetch"))
    for term in terms:
        flag = _invalid(term, [invalid[arg] for arg in term.args], not only or term in only)
        if flag and term.op == "compute" and all(axis.detail for axis in flag.axes):
            is_costly_to_copy = reads[term] > 1 or flag.depth > MAX_COPIED_DEPTH
            flag = through_tensor(Value(flag))._term if is_costly_to_copy else flag
        invalid[term] = flag
    row = (make_axis(formula.outputs[0].shape[0], "row"),) if by_row else ()

    def in_row(output: Term) -> Term | None:
        flag = _somewhere(invalid[output], output.binds[len(row) :])
        return flag and substitute([flag], dict(zip(output.binds, row, strict=False)))[0]

    if (found := _either(map(in_row, formula.outputs))) is None:
        return None
    return Formula(formula.inputs, formula.scalars, (Term("compute", (found, *row), DType.bool),))


def _invalid(term: Term, inner: Sequence[Term | None], counts: bool) -> Term | None:
    """Where `term` is invalid, given that of each argument. A compute's uses its own axes."""
    if term.op == "where":  # the side that is not taken has no effect
        taken = term.args[0]
        return _either([inner[0], _both(taken, inner[1]), _both(operation("not", taken), inner[2])])
    if term.op == "scatter" and term.detail.checked and counts:
        inner = [*inner, _outside(term.args[-2], term.args[-1].detail)]
    if term.op in ("ranked", *REDUCING):
        return _somewhere(_either(inner), term.binds)
    if term.op not in ("read", "fetch"):
        return _either(inner)
    array = term.args[0]
    indices = term.args[2:] if term.op == "fetch" else term.args[1:]
    point = map(_nearest, indices, array.shape) if term.op == "fetch" else indices
    spoiled = inner[0] and substitute([inner[0]], dict(zip(array.binds, point, strict=True)))[0]
    if term.op == "read":
        return _either([spoiled, *inner[1:]])
    outside = _either(map(_outside, indices, array.shape))
    inside = outside and operation("not", outside)
    own = outside if term.detail and counts else None
    return _either([_both(inside, spoiled), own, *inner[1:]])


def _outside(index: Term, extent: int) -> Term | None:
    if index.is_within(extent):
        return None
    below, above = operation("lt", index, literal(0)), operation("le", literal(extent), index)
    return operation("or", below, above)


def _nearest(index: Term, extent: int) -> Term:
    """The nearest index in bounds, since a flag may read arrays there."""
    if not extent or index.is_within(extent):
        return index
    return operation("minimum", operation("maximum", index, literal(0)), literal(extent - 1))


def _somewhere(flag: Term | None, axes: Sequence[Term]) -> Term | None:
    if flag is None or not all(axis.detail for axis in axes):
        return None
    own = {axis: make_axis(axis.detail, "reduce") for axis in axes if axis in flag.axes}
    if not own:
        return flag
    flags = substitute([convert(flag, DType.i32)], own)
    return convert(reduce_term("max", list(own.values()), flags, DType.i32), DType.bool)


def _either(flags: Iterable[Term | None]) -> Term | None:
    real = list(dict.fromkeys(filter(None, flags)))
    return reduce(lambda one, other: operation("or", one, other), real) if real else None


def _both(condition: Term | None, flag: Term | None) -> Term | None:
    return operation("and", condition, flag) if condition and flag else flag
