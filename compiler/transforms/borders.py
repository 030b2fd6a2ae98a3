"""A stage away from its borders, where its clamps do nothing and its tests of indices agree."""

from dataclasses import dataclass
from functools import lru_cache

from autotune.compiler.ir.definition import Stage
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Const, Expr, Index, Op, Size, bottom_up, renewed
from autotune.compiler.ir.extents import is_dynamic, least, symbolic
from autotune.compiler.ir.hints import hinted
from autotune.compiler.ir.indices import as_quotient
from autotune.compiler.ir.reducer import Values
from autotune.compiler.ir.words import Element
from autotune.compiler.transforms.masks import as_form

BORDER_SHARE = 0.25  # of a form's range; a test that differs over more than this is no border


@dataclass(frozen=True)
class Interior:
    constraints: tuple[Index, ...]  # the interior is where each of these is 0 or more
    values: Values  # the stage's values there


@lru_cache(maxsize=256)
def interior_of(stage: Stage) -> Interior:
    extents = {axis.name: int(axis.extent) for axis in stage.axes}
    tightest: dict[object, Index] = {}  # by what a form has besides a constant

    def assume(*forms: Index) -> bool:
        """Add the constraints that these forms are 0 or more, if they hold nearly everywhere."""
        for form in forms:
            steps = [factor * (extents[axis] - 1) for axis, factor in form.terms]
            lowest = int(form.offset) + sum(step for step in steps if step < 0)
            if -lowest > BORDER_SHARE * sum(map(abs, steps)):
                return False
        for form in forms:
            key = form.terms, symbolic(form.offset) - least(form.offset)
            tightest[key] = min(tightest.get(key, form), form, key=lambda own: int(own.offset))
        return True

    def less(left: Index, right: Index) -> bool | None:
        """Whether `left < right` in the interior, if that is the same all over it."""
        if assume(right.plus(left, -1).plus(-1)):
            return True
        return False if assume(left.plus(right, -1)) else None

    def simplified(old: Expr, children: Values) -> Expr:
        node = renewed(old, children)
        if not isinstance(node, Op):
            return node
        known: bool | None = None
        match node.name, [as_form(child, stage) or child for child in children]:
            case "nearest" | "inside", [Index() as form, Const() | Size() as size]:
                end = hinted(size.extent) if isinstance(size, Size) else int(size.value)
                if assume(form, Index(end - 1).plus(form, -1)):
                    return form if node.name == "nearest" else Const(True, DType.bool)
            case "nearest" | "inside", [Op("add", (Index() as form, Element(count))), Const(end)]:
                if assume(form, Index(int(end) - count).plus(form, -1)):
                    return children[0] if node.name == "nearest" else Const(True, DType.bool)
            case "maximum" | "minimum", [Index() as left, Index() as right]:
                first, second = children[:: 1 if node.name == "maximum" else -1]
                if assume(left.plus(right, -1)):
                    return first
                if assume(right.plus(left, -1)):
                    return second
            case "maximum" | "minimum", [inner, Index(limit, ())] if quotient := as_quotient(inner):
                form, divisor = quotient
                above = form.plus(-limit * divisor)
                if assume(above if node.name == "maximum" else Index(divisor - 1).plus(above, -1)):
                    return inner
            case "lt", [Index() as left, Index() as right]:
                known = less(left, right)
            case "le", [Index() as left, Index() as right]:
                known = less(left, right.plus(1))
            case "eq" | "ne", [Index() as left, Index() as right]:
                if any(assume(b.plus(a, -1).plus(-1)) for a, b in ((left, right), (right, left))):
                    known = node.name == "ne"
            case "where", [Const(holds), _, _]:
                return children[1 if holds else 2]
            case "and" | "or", [Const(holds, DType.bool), other] | [
                other,
                Const(holds, DType.bool),
            ]:
                return other if bool(holds) == (node.name == "and") else Const(holds, DType.bool)
        return node if known is None else Const(known, DType.bool)

    values = bottom_up(stage.values, simplified)
    return Interior(tuple(f for f in tightest.values() if f.terms or is_dynamic(f.offset)), values)
