"""Bounds a reduced loop by a linear mask, so that it skips the tiles with nothing to reduce."""

from __future__ import annotations

from autotune.compiler.ir.expr import Index
from autotune.compiler.lowering.context import ZERO, LoopContext
from autotune.compiler.lowering.loops import LoopEmitter
from autotune.compiler.schedule.plan import Loop, Nest, Role
from autotune.compiler.transforms.masks import support


def unmasked(loop_emitter: LoopEmitter, nest: Nest, loop: Loop, at: LoopContext) -> LoopContext:
    """Cut from a reduced loop's ends the iterations that the mask empties. One is always left."""
    code, (piece, *others) = loop_emitter.code, loop.pieces
    bounds, stride = at.axis_bounds[piece.axis], piece.stride
    is_plain = loop.reduced and loop.role is Role.SERIAL and not (others or bounds.gap)
    if not is_plain or bounds.grain % stride or bounds.most <= stride:
        return at
    if loop_emitter.on_gpu and not nest.rounds_up:  # threads that share barriers must all agree
        return at
    if not (forms := [form for form in support(nest.stage) if form.factor(piece.axis)]):
        return at
    first, last = ZERO, loop_emitter.divmod(bounds.size, stride)[0].plus(-1)
    initial = at.moved(piece.axis, bounds.part(bounds.start, stride, stride))
    for form in forms:
        margin, step = initial.greatest(form), form.factor(piece.axis) * stride
        if step < 0:
            steps, _ = loop_emitter.divmod(code.extreme(max, margin, ZERO), -step)
            last = code.extreme(min, last, steps)
        else:
            short = code.extreme(max, Index(step - 1).plus(margin, -1), ZERO)
            first = code.extreme(max, first, loop_emitter.divmod(short, step)[0])
    first = code.extreme(min, first, last) if first != ZERO else first
    size = Index(stride).plus(last.plus(first, -1), stride)
    sizes = range(stride, bounds.most + 1, stride)
    cut = bounds.ragged_part(bounds.start.plus(first, stride), size, sizes, bounds.span)
    return at.moved(piece.axis, cut)
