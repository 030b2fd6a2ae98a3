"""Tensorizes a loop with a dot product, which turns a word of terms into one."""

from __future__ import annotations

from dataclasses import replace
from typing import NoReturn

from autotune.compiler.errors import ScheduleError
from autotune.compiler.schedule.plan import Loop, Piece, Plan, Role
from autotune.compiler.targets.dot_products import DOT_PRODUCTS, DotProduct
from autotune.compiler.transforms.dot_products import match, with_dot_products


def with_dot_product(plan: Plan, loop: Loop, row: DotProduct) -> Plan:
    def refuse(reason: str) -> NoReturn:
        raise ScheduleError(f"cannot tensorize {loop.name!r} with {row.name!r}: {reason}")

    nest, definition = plan[loop.stage], plan.definition
    stage = next(own for own in definition.stages if own.name == nest.name)
    ways = {name: match(definition, stage, own) for name, own in DOT_PRODUCTS.items()}
    fitting = {name: how for name, how in ways.items() if how and not any(how.shifts)}
    if row.name not in fitting:
        refuse(f"it cannot sum these terms exactly. Those that can: {', '.join(fitting) or 'none'}")
    own = nest.loops[nest.depth(loop.name)]
    axis, others = own.pieces[0].axis, [each for each in nest.loops if each is not own]
    strides = [piece.stride for each in others for piece in each.pieces if piece.axis == axis]
    is_free = own.reduced and own.role is Role.SERIAL and not (own.pieces[1:] or plan.attached(own))
    divides = min(strides, default=0) == row.depth and not any(n % row.depth for n in strides)
    if not (is_free and own.pieces[0].stride == 1 and divides):
        refuse(f"it takes the inner loop of a reduced axis that is split by {row.depth}.")

    def in_words(piece: Piece) -> Piece:
        return replace(piece, stride=piece.stride // row.depth) if piece.axis == axis else piece

    loops = tuple(replace(each, pieces=tuple(map(in_words, each.pieces))) for each in others)
    edited = with_dot_products(definition, nest.name, axis, fitting[row.name])
    return plan.with_nest(replace(nest, loops=loops)).with_definition(edited)
