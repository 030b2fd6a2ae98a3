"""The first pass: leave only loops that do something, and cut long float runs into blocks."""

from collections.abc import Iterator
from dataclasses import replace

from autotune.compiler.batching import batch_dimensions
from autotune.compiler.plan import Loop, Nest, Plan, Role

# The most terms that one state absorbs in a row when its reducer rounds. Every reduced loop has
# its own state, so the error grows with this times the depth, not with the length of the axis.
MAX_RUN = 512


def tidy_loops(plan: Plan) -> Plan:
    for step in (_unfused, _without_single_turns, _blocked):
        for nest in plan.nests:
            plan = plan.with_nest(replace(nest, loops=tuple(step(plan, nest))))
    return plan


def _unfused(plan: Plan, nest: Nest) -> Iterator[Loop]:
    """A fused serial loop is its pieces, nested. The last keeps the name, and so its stages."""
    for loop in nest.loops:
        if loop.role is Role.SERIAL:
            for place, piece in enumerate(loop.pieces[:-1]):
                yield replace(loop, name=f"{loop.name}.{place}", pieces=(piece,))
            loop = replace(loop, pieces=loop.pieces[-1:])
        yield loop


def _without_single_turns(plan: Plan, nest: Nest) -> Iterator[Loop]:
    extents, needed = plan.extents(nest), _cuts_rows(plan, nest)
    return (
        loop
        for loop in nest.loops
        if extents[loop.name] != 1
        or plan.attached(loop)
        or (loop.shared_out and not nest.at)
        or loop is needed
    )


def _cuts_rows(plan: Plan, nest: Nest) -> Loop | None:
    """The stage's loop that meets a call's number of rows, unless one around the stage has."""
    place = batch_dimensions(plan.definition).get(nest.name) if plan.rows else None
    if place is None:
        return None
    inner, axis = nest, (rows := nest.stage.kept[place].name)
    while inner.at and (leader := plan.followed_axes(inner).get(axis)):
        host = plan[inner.at[0]]
        around = host.loops[: host.depth(inner.at[1]) + 1]
        if any(piece.axis == leader for loop in around for piece in loop.pieces):
            return None
        inner, axis = host, leader
    return next((loop for loop in nest.loops if any(p.axis == rows for p in loop.pieces)), None)


def _blocked(plan: Plan, nest: Nest) -> Iterator[Loop]:
    extents, reducer = plan.extents(nest), nest.stage.reducer
    for loop in nest.loops:
        levels = 0
        if reducer and not reducer.exact and loop.reduced and loop.role is Role.SERIAL:
            while extents[loop.name] > MAX_RUN ** (levels + 1):
                levels += 1
        if levels:
            names = [f"{loop.name}.run{level}" for level in range(levels)]
            yield from loop.split([MAX_RUN] * levels, [*names, loop.name])
        else:
            yield loop
