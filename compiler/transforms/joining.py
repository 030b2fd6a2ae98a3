"""Fusing two reductions into one, so that their data is read once."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

from autotune.compiler.ir.definition import Definition, Read, Stage
from autotune.compiler.ir.expr import Const, Expr, Index, Op, nodes, op, where
from autotune.compiler.ir.fingerprint import fingerprint
from autotune.compiler.ir.reducer import Reducer, Values, make_reducer
from autotune.compiler.ir.reducers.moments import largest_and_exponentials, total_and_squares
from autotune.compiler.transforms.inlining import AsIfInlined, inlined

MAX_FIELDS = 6  # more states than this crowd the registers


def online(definition: Definition) -> Definition:
    """Fuse a reduction with the maximum or mean that it subtracts, as in online softmax."""
    for second in definition.stages:
        if found := _online_form(definition, second):
            return online(_joined(definition, *found, second))
    return definition


def side_by_side(definition: Definition, wanted: Callable[[Stage], bool]) -> Definition:
    """Fuse independent reductions that read one array in the same order into one tuple reducer."""
    plain = [stage for stage in definition.stages if _joinable(stage) and wanted(stage)]
    for first, second in combinations(plain, 2):
        assert first.reducer and second.reducer
        if (
            first.axes == second.axes
            and len(first.fields) + len(second.fields) <= MAX_FIELDS
            and not _walked(first).isdisjoint(_walked(second))
            and first.name not in _upstream(second)
        ):
            reducer = _both(first.reducer, second.reducer)
            both = replace(first, values=first.values + second.values, reducer=reducer)
            joined = _joined(definition, both, _after(len(first.fields), both), second)
            return side_by_side(inlined(joined, ()), wanted)  # which shares equal subexpressions
    return definition


def _joined(
    definition: Definition, both: Stage, reading: Callable[[Read], Expr], second: Stage
) -> Definition:
    """`both` replaces the stage of the same name, and `reading` rewrites the reads of `second`."""

    def redirect(read: Read) -> Expr:
        if read.source.name == second.name:
            return reading(read)
        return replace(read, source=both) if read.source.name == both.name else read

    return definition.edited(redirect).edited()


def _online_form(
    definition: Definition, second: Stage
) -> tuple[Stage, Callable[[Read], Expr]] | None:
    if not second.is_sum:
        return None
    count = math.prod(axis.extent for axis in second.reduced)
    through = AsIfInlined(definition)
    match through.opened(second.values[0], levels=4):
        case Op("exp", (Op("sub", (element, Read() as centre)),)):
            kind, make = "largest", largest_and_exponentials
        case Op(
            "mul", (Op("sub", (element, Op("div", (Read() as centre, Const(n))))) as gap, other)
        ) if n == count and through.same(gap, other):
            kind, make = "total", total_and_squares
        case _:
            return None
    first = centre.source
    if not (isinstance(first, Stage) and first.reducer and first.reducer.fields == (kind,)):
        return None
    own = tuple(axis.name if axis.extent != 1 else None for axis in second.kept)
    if first.scatter or first.axes != second.axes or centre.plain_axes != own:
        return None
    if not through.same(first.values[0], element):
        return None
    both = replace(first, reducer=make(element.dtype))

    def reading(read: Read) -> Expr:
        centre, summed = (Read(both, read.indices, field, read.dtype) for field in (0, 1))
        return where(op("abs", centre) < math.inf, summed, math.nan) if count else summed

    return both, reading


def _joinable(stage: Stage) -> bool:
    return bool(
        stage.reducer and not (stage.state_axes or stage.scatter or stage.reducer.wants_two_passes)
    )


def _walked(stage: Stage) -> set[tuple[str, int, str]]:
    """The stage's reads that move with a reduced axis, each as a key that equal reads share."""
    found = set()
    for read in stage.reads:
        parts = list(nodes(*read.indices))
        forms = (node for node in parts if isinstance(node, Index))
        moves = any(form.factor(axis.name) for form in forms for axis in stage.reduced)
        if moves and not any(isinstance(node, Read) for node in parts):
            found.add((read.source.name, read.field, fingerprint(read.indices)))
    return found


def _upstream(stage: Stage) -> set[str]:
    return {each.name for each in Definition((), (stage,)).stages}


def _after(skipped: int, both: Stage) -> Callable[[Read], Expr]:
    return lambda read: replace(read, source=both, field=read.field + skipped)


def _both(first: Reducer, second: Reducer) -> Reducer:
    fields, operands = len(first.fields), len(first.operand_dtypes)

    def step(own: Reducer, state: Values, new: Values) -> Values:
        return own.step(state, new) if own.step else own.combine(state, own.lift(new))

    stems = (name.rstrip("0123456789") for name in first.fields + second.fields)
    names = (f"{stem}{n}" for n, stem in enumerate(stems))
    return make_reducer(
        first.operand_dtypes + second.operand_dtypes,
        dict(zip(names, first.identity + second.identity, strict=True)),
        lambda a, b: first.combine(a[:fields], b[:fields]) + second.combine(a[fields:], b[fields:]),
        lift=lambda new: first.lift(new[:operands]) + second.lift(new[operands:]),
        step=lambda a, new: (
            step(first, a[:fields], new[:operands]) + step(second, a[fields:], new[operands:])
        ),
        exact=first.exact and second.exact,
    )
