"""Masks that are linear in a stage's axes, and so can rule out whole tiles.

The offset of a form here may be a `Hint`.
"""

from functools import lru_cache

from autotune.compiler.ir.definition import Stage
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import SHORT, Const, Expr, Index, Op, Size, bottom_up, renewed
from autotune.compiler.ir.extents import is_dynamic, least, most
from autotune.compiler.ir.hints import hinted
from autotune.compiler.ir.reducer import Values


def constraints(condition: Expr, stage: Stage, *, holds: bool = True) -> list[Index]:
    """Forms that are all 0 or more wherever the condition `holds`, or wherever it does not."""
    forms, waiting, seen = [], [(condition, holds)], set[tuple[int, bool]]()
    while waiting:
        node, holds = waiting.pop()
        if (id(node), holds) in seen:
            continue
        seen.add((id(node), holds))
        match node:
            case Op("not", (inner,)):
                waiting.append((inner, not holds))
            case Op("and" | "or" as name, parts, DType.bool) if holds == (name == "and"):
                waiting += [(part, holds) for part in parts[::-1]]
            case Op("lt" | "le" as name, sides):
                left, right = (_as_bound(side, stage) for side in sides)
                if left and right:
                    gap = right.plus(left, -1).plus(-1 if name == "lt" else 0)
                    forms.append(gap if holds else Index(-1).plus(gap, -1))
    return forms


def where_not(value: Expr, constant: float, stage: Stage) -> list[Index]:
    """Forms that are all 0 or more wherever the value differs from a constant."""
    match value:
        case Op("where", (condition, other, Const(own))) if own == constant:
            return constraints(condition, stage) + where_not(other, constant, stage)
        case Op("where", (condition, Const(own), other)) if own == constant:
            return constraints(condition, stage, holds=False) + where_not(other, constant, stage)
    return []


@lru_cache(maxsize=256)
def support(stage: Stage) -> list[Index]:
    """Forms that are all 0 or more at each point of a reduction that can change its state."""
    if (
        stage.scatter
        or not stage.reducer
        or stage.reducer.lift.results != stage.reducer.lift.parameters
    ):
        return []
    pairs = zip(stage.values, stage.reducer.identity, strict=True)
    first, *others = (where_not(value, identity.value, stage) for value, identity in pairs)
    return [form for form in first if all(form in own for own in others)]


def _as_bound(value: Expr, stage: Stage) -> Index | None:
    """`as_form`, for numbers and dynamic extents too."""

    def bound(node: Expr, children: tuple[Index | None, ...]) -> Index | None:
        match node, children:
            case Const(number, DType.i32 | DType.i64), _:
                return Index(int(number))
            case Size(extent), _:
                return Index(hinted(extent))
            case Op("add" | "sub" as name, _, DType.i64), (left, right):
                return left and right and left.plus(right, 1 if name == "add" else -1)
            case Op("cast", (inner,), DType.i32), (form,) if inner.dtype is DType.i64:
                return form if form and _is_short(form, stage) else None
        return as_form(node, stage)

    return bottom_up([value], bound)[0]


def _is_short(form: Index, stage: Stage) -> bool:
    reach = sum(abs(n) * most(stage.axis(axis).extent) for axis, n in form.terms)
    return max(-least(form.offset), most(form.offset)) + reach < 2 * SHORT


def as_value(form: Index) -> Expr:
    """A form of this module, for a stage's values."""
    return Index(0, form.terms) + form.offset if is_dynamic(form.offset) else form


def as_form(value: Expr, stage: Stage) -> Index | None:
    """A comparison narrows the indices that fit in 32 bits. Other casts may wrap around."""
    match value:
        case Op("cast", (Index() as form,), DType.i32):
            return form if _is_short(form, stage) else None
    return value if isinstance(value, Index) else None


def inside_domain(stage: Stage, values: Values) -> Values:
    """The values where the domain's first form holds, with no clamp or test that it decides."""

    def simplified(old: Expr, children: Values) -> Expr:
        match node := renewed(old, children):
            case Op("inside" | "nearest" as name, (Index() as form, end)):
                extent = _as_bound(end, stage)
                if extent and extent.plus(-1).plus(form, -1) == stage.domain[0]:
                    return form if name == "nearest" else Const(True, DType.bool)
            case Op("where", (Const(True), then, _)):
                return then
        return node

    return bottom_up(values, simplified)
