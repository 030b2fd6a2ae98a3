"""Whether a sum over weights of a few bits is split into blocks, bytes and the fields of a byte.

    sum(((w[n, k // 2] >> k % 2 * 4) & 15) * scale[n, k // 32] * x[k])
    ->  sum((w[n, 16 * b + j] & 15) * scale[n, b] * even[b, j] + (w[n, 16 * b + j] >> 4) * ...)

Lanes then run along the bytes, and each byte is loaded once and unpacked in registers.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, reduce

from autotune.compiler.ir.definition import Definition, Input, Read, Stage
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import (
    Const,
    Dot,
    Expr,
    Index,
    Op,
    axes_in,
    cast,
    op,
    rewrite_all,
    substitute,
)
from autotune.compiler.ir.extents import is_dynamic
from autotune.compiler.transforms.inlining import inlined
from autotune.compiler.transforms.merging import merged_axes
from autotune.compiler.transforms.splitting import with_blocks_first, with_terms_split
from autotune.search_space.analysis.contraction import contraction_of, has_sides
from autotune.search_space.analysis.operands import Operand
from autotune.search_space.analysis.strides import load_price, packed_read
from autotune.search_space.sketch import Sketch

UNPACK = "unpack"
MEANING = "whether its terms are split into blocks, packed integers and the fields of those"
MAX_FIELDS = 8  # of one integer
REUSED = 16  # times that an input is read, from which a copy in the order of the lanes pays


def unpack_weights(sketch: Sketch) -> None:
    for name in [name for name, stage in sketch.stages.items() if packed_read(stage)]:
        if not sketch.tiled and sketch.choose(
            sketch.stages[name], UNPACK, (False, True), True, MEANING
        ):
            known = {*sketch.stages}
            sketch.edit(_unpacked(sketch.definition, name))
            for copy in sketch.stages.keys() - known:
                sketch[copy].own_phase = True


@lru_cache(maxsize=256)
def _unpacked(definition: Definition, name: str) -> Definition:
    def on_stage(edit: Callable[[Stage], Stage], before: Definition) -> Definition:
        return before.edited(stage=lambda stage: edit(stage) if stage.name == name else stage)

    definition = with_blocks_first(definition, name)
    if any(isinstance(s.values[0], Dot) for s in definition.stages if s.name == name):
        return definition
    split = merged_axes(on_stage(lambda stage: _fields_added(with_terms_split(stage)), definition))
    # Inlining nothing makes equal subexpressions one, so that a byte is widened once.
    return on_stage(_copied, inlined(on_stage(_widened_first, split), ()))


def _fields_added(stage: Stage) -> Stage:
    """With the terms that come from one packed integer added up in the term itself."""
    packed = packed_read(stage)
    if not packed or has_sides(stage):  # a product's tile reads a copy that is unpacked already
        return stage
    for axis in stage.reduced:
        is_field = axis.name not in axes_in(packed) and not is_dynamic(axis.extent)
        if is_field and 1 < axis.extent <= MAX_FIELDS and len(stage.reduced) > 1:
            point = {each.name: each.index for each in stage.axes}
            points = (point | {axis.name: Index(field)} for field in range(axis.extent))
            term = reduce(operator.add, (substitute(stage.values, own)[0] for own in points))
            axes = tuple(each for each in stage.axes if each != axis)
            return replace(stage, axes=axes, values=(term,))
    return stage


def _widened_first(stage: Stage) -> Stage:
    """Shift and mask in 32 bits. On bytes, each field would need widening of its own."""

    def wide(value: Expr) -> Expr:
        match value:
            case Op("shift_right", (inner, count)):
                return op("shift_right", wide(inner), cast(count, DType.i32))
            case Op("and", (inner, Const(mask))) if mask >= 0:
                return wide(inner) & mask
        return cast(value, DType.i32)

    def edit(node: Expr) -> Expr | None:
        match node:
            case Op(
                "cast", (Op("shift_right" | "and", _, DType.u8 | DType.i8) as field,), DType.f32
            ):
                return cast(wide(field), DType.f32)
        return None

    return stage if has_sides(stage) else replace(stage, values=rewrite_all(stage.values, edit))


def _copied(stage: Stage) -> Stage:
    """With a copy of each small input that would be strided along the packed array's rows."""
    packed, copies = packed_read(stage), list[Stage]()
    last = packed.indices[-1] if packed else None
    lanes = next((a for a, n in last.terms if n == 1), None) if isinstance(last, Index) else None

    def copied(node: Expr) -> Expr | None:
        if not (isinstance(node, Read) and isinstance(node.source, Input) and lanes):
            return None
        operand = Operand(node, stage.axes)
        if load_price(node, lanes, {}) <= 1 or REUSED * operand.elements > stage.points:
            return node
        dimensions = sorted(operand.dimensions, key=lambda form: bool(form.factor(lanes)))
        copies.append(operand.copy(f"{stage.name}.copy{len(copies)}", dimensions))
        return copies[-1][tuple(dimensions)]

    values = stage.values if contraction_of(stage) else rewrite_all(stage.values, copied)
    return replace(stage, values=values) if copies else stage
