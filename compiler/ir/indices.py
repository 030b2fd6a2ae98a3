"""Splitting a computed index into its affine part, which has constant strides, and the rest."""

from collections import Counter
from collections.abc import Sequence

from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Const, Expr, Index, Op, Size, bottom_up, leaves_first, renewed
from autotune.compiler.ir.hints import hinted


def split_affine(index: Expr) -> tuple[Index, list[tuple[Expr, int]]]:
    """A linear form, and the computed values whose multiples are added to it."""
    form, computed, multiples = Index(), [], Counter({id(index): 1})
    # In this order, a shared node has all its multiples when its turn comes.
    for node in reversed([*leaves_first(index, enters=_is_arithmetic)]):
        if not (times := multiples[id(node)]):
            continue
        match node:
            case Index():
                form = form.plus(node, times)
            case Const(number):
                form = form.plus(int(number), times)
            case Op("add" | "sub" as name, (left, right)):
                multiples[id(left)] += times
                multiples[id(right)] += times if name == "add" else -times
            case Op("mul", (value, Index(factor, ()))) | Op("mul", (Index(factor, ()), value)):
                multiples[id(value)] += times * factor
            case _:
                computed.append((node, times))
    return form, computed[::-1]


def _is_arithmetic(node: Expr) -> bool:
    return isinstance(node, Op) and node.name in ("add", "sub", "mul")


def as_quotient(value: Expr) -> tuple[Index, int] | None:
    """The form and the divisor, if the value is a linear form divided by a number."""
    match value:
        case Op(
            "cast",
            (Op("div", (Op("cast", (Index() as form,)), Const(divisor)), DType.u32),),
            DType.i64,
        ):
            return form, int(divisor)
    return None


def as_nearest(value: Expr) -> tuple[Index, Index] | None:
    """The form and the axis's extent, if the value is `nearest` of a linear form."""
    match value:
        case Op("nearest", (Index() as form, Const(extent))):
            return form, Index(int(extent))
        case Op("nearest", (Index() as form, Index() as extent)):
            return form, extent
    return None


def as_clamped(value: Expr, extent: int) -> Index | None:
    """The form, if the value is a linear form that is clamped to an axis of this extent."""
    match value:
        case Index():
            return value
        case Op("nearest", (inner, Const(end))) if end == extent:
            return as_clamped(inner, extent)
        case Op("nearest", (inner, Size(end))) if hinted(end) == extent:
            return as_clamped(inner, extent)
        case Op("maximum" | "minimum" as name, (inner, Index(end, ()))) | Op(
            "maximum" | "minimum" as name, (Index(end, ()), inner)
        ) if end == (0 if name == "maximum" else extent - 1):
            return as_clamped(inner, extent)
    return None


def with_sizes_folded(values: Sequence[Expr]) -> tuple[Expr, ...]:
    """Each dynamic extent as a term of an `Index`, so that `i + n` is linear in the loop IR."""

    def fold(old: Expr, children: tuple[Expr, ...]) -> Expr:
        match node := renewed(old, children):
            case Size(extent):
                return Index.sized(extent)
            case Op("add" | "sub" as name, (Index() as left, Index() as right)) if node is not old:
                return left.plus(right, 1 if name == "add" else -1)
        return node

    return bottom_up(values, fold)
