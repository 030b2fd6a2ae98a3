"""Masks that are linear in a stage's axes, and so can rule out whole tiles."""

from functools import lru_cache

from autotune.compiler.ir.definition import Stage
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import SHORT, Const, Expr, Index, Op
from autotune.compiler.ir.extents import most


def constraints(condition: Expr, stage: Stage, *, holds: bool = True) -> list[Index]:
    """Forms that are all 0 or more wherever the condition `holds`, or wherever it does not."""
    match condition:
        case Op("not", (inner,)):
            return constraints(inner, stage, holds=not holds)
        case Op("and" | "or" as name, parts, DType.bool) if holds == (name == "and"):
            return [form for part in parts for form in constraints(part, stage, holds=holds)]
        case Op("lt" | "le" as name, sides):
            left, right = (_number(side) or as_form(side, stage) for side in sides)
            if left and right:
                gap = right.plus(left, -1).plus(-1 if name == "lt" else 0)
                return [gap if holds else Index(-1).plus(gap, -1)]
    return []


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
    if not stage.reducer or stage.reducer.lift.results != stage.reducer.lift.parameters:
        return []
    pairs = zip(stage.values, stage.reducer.identity, strict=True)
    first, *others = (where_not(value, identity.value, stage) for value, identity in pairs)
    return [form for form in first if all(form in own for own in others)]


def _number(value: Expr) -> Index | None:
    is_whole = isinstance(value, Const) and value.dtype in (DType.i32, DType.i64)
    return Index(int(value.value)) if isinstance(value, Const) and is_whole else None


def as_form(value: Expr, stage: Stage) -> Index | None:
    """A comparison narrows the indices that fit in 32 bits. Other casts may wrap around."""
    match value:
        case Op("cast", (Index() as form,), DType.i32):
            reach = sum(abs(n) * most(stage.axis(axis).extent) for axis, n in form.terms)
            return form if abs(form.offset) + reach < 2 * SHORT else None
    return value if isinstance(value, Index) else None
