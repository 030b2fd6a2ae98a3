"""Tidies a plan: shares out cooperative copies, unfuses serial loops, drops unit loops, and
blocks long float reductions.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from autotune.compiler.schedule.cooperative import cooperative_loops, is_dense_run
from autotune.compiler.schedule.plan import MAX_RUN, Loop, Nest, Plan, Role, Tail, split_tile

MAX_TILE_RUN = 32768  # replaces MAX_RUN in a GPU's register tile, which has room for one state


def tidy_loops(plan: Plan) -> Plan:
    plan = replace(plan, nests=tuple(_shared_out(plan, nest) for nest in plan.nests))
    for step in (_unfused, _without_unit_loops, _blocked):
        nests = (replace(nest, loops=tuple(step(plan, nest))) for nest in plan.nests)
        plan = replace(plan, nests=tuple(nests))
    return plan


def _shared_out(plan: Plan, nest: Nest) -> Nest:
    if not nest.cooperative or is_dense_run(plan, nest):
        return nest
    return replace(nest, loops=cooperative_loops(plan, nest), cooperative=False)


def _unfused(plan: Plan, nest: Nest) -> Iterator[Loop]:
    """Turn fused serial loops into nests. The innermost keeps the name, and the attached stages."""
    for loop in nest.loops:
        if loop.role is Role.SERIAL:
            for place, piece in enumerate(loop.pieces[:-1]):
                name = f"{loop.name}.{place}"
                yield replace(loop, name=name, pieces=(piece,), partitioned=False)
            loop = replace(loop, pieces=loop.pieces[-1:])
        yield loop


def _without_unit_loops(plan: Plan, nest: Nest) -> Iterator[Loop]:
    extents, needed = plan.extents(nest), None
    rounded = [loop for loop in nest.loops if loop.tail is Tail.ROUND_UP]
    if rounded and all(extents[loop.name] == 1 for loop in rounded):
        needed = rounded[0]  # or the stage would lose its tail strategy
    return (
        loop
        for loop in nest.loops
        if extents[loop.name] != 1
        or plan.attached(loop)
        or loop.partitioned
        or loop.role is Role.THREADS
        or (loop.is_task_loop and not nest.at)
        or loop is needed
        or _takes_ragged_tail(nest, loop)
    )


def _takes_ragged_tail(nest: Nest, loop: Loop) -> bool:
    """A reduction's tile cannot take the tail of a dynamic axis by itself, nor can a root's."""
    is_ragged = loop.role is Role.SERIAL and loop.pieces[0].axis in nest.stage.ragged
    return is_ragged and (loop.reduced or not nest.at)


def _blocked(plan: Plan, nest: Nest) -> Iterator[Loop]:
    """Split an inexact reduction's long loops, so that no accumulator exceeds `longest_run`."""
    extents, longest, scan = plan.extents(nest), longest_run(nest), nest.stage.scan
    reducer = None if nest.stage.scatter else scan.reducer if scan else nest.stage.reducer
    around = split_tile(nest.loops)[0]
    for depth, loop in enumerate(nest.loops):
        sizes: list[int] = []
        adds = loop.pieces[0].axis == scan.axis if scan else loop.reduced
        if reducer and not reducer.exact and adds and loop.role is Role.SERIAL:
            inside = 1 if nest.two_pass else run_of(around[depth + 1 :], extents)
            size = longest // inside if 0 < 2 * inside <= longest else longest
            while extents[loop.name] > size * math.prod(sizes):
                sizes, size = [size, *sizes], longest
        names = [f"{loop.name}.run{level}" for level in range(len(sizes))]
        yield from loop.split(sizes, [*names, loop.name]) if sizes else [loop]


def longest_run(nest: Nest) -> int:
    return MAX_TILE_RUN if nest.rounds_up else MAX_RUN


def run_of(loops: Sequence[Loop], extents: Mapping[str, int]) -> int:
    """The combined trip count of the leading reduced loops, up to the first kept one."""
    return math.prod(extents[loop.name] for loop in takewhile(lambda x: x.reduced, loops))
