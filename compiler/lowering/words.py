"""Lowers a word. Elements that are neighbours in memory are computed as one wide vector."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Expr, Index, Op, bottom_up, cast, nodes, op, renewed
from autotune.compiler.ir.reducer import Values
from autotune.compiler.ir.words import Element, bits
from autotune.compiler.lowering.context import ZERO, LoopContext, TileBounds

_PLACE = "$element"  # the axis along a word


def word_at(word: Expr, at: LoopContext, values_at: Callable[..., Values]) -> Expr:
    (element,) = bottom_up(word.children, _with_axis)
    count, forms = word.dtype.size // element.dtype.size, _forms(element)

    def lowered(context: LoopContext, lanes: int) -> Expr:
        (value,) = values_at((element,), at=context)
        return value if value.lanes == lanes else op("pack", *[value] * lanes)

    varies = any(form.factor(at.vector) for form in forms)
    if not varies or all(f.factor(at.vector) == count * f.factor(_PLACE) for f in forms):
        words = at.axis_bounds[at.vector] if at.vector and varies else TileBounds.whole(1)
        sizes = range(count * words.least, count * words.most + 1, count)
        bounds = TileBounds.whole(count * words.span)
        bounds = bounds.ragged_part(ZERO, ZERO.plus(words.size, count), sizes, bounds.span)
        lanes = count * (at.lanes if varies else 1)
        along = replace(at.moved(_PLACE, bounds), vector=_PLACE, lanes=lanes)
        return bits(lowered(along, lanes), word.dtype)
    each = (at.moved(_PLACE, TileBounds.whole(1, Index(place))) for place in range(count))
    unsigned = DType.integer(element.dtype.size, signed=False)
    parts = (cast(bits(lowered(own, at.lanes), unsigned), word.dtype) for own in each)
    shifted = (op("shift_left", part, 8 * unsigned.size * n) for n, part in enumerate(parts))
    return reduce(operator.or_, shifted)


def _with_axis(old: Expr, children: Values) -> Expr:
    """With an axis in place of the `Element`, so that indices are linear forms again."""
    match node := renewed(old, children):
        case Element():
            return Index.of(_PLACE)
        case Op("mul", (Index() as form, Index(factor, ()))) if node is not old:
            return form.times(factor)
        case Op("add", (Index() as left, Index() as right)) if node is not old:
            return left.plus(right)
    return node


def _forms(value: Expr) -> list[Index]:
    return [node for node in nodes(value) if isinstance(node, Index)]
