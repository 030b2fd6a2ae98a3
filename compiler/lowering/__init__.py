"""Lowering joins a definition and its schedule into loop IR, by a short list of passes.

Read `lower` below, which lists them. The main one is `nests`, which uses `loops`, `reads`,
`storage` and `reduction`. The other files each handle one feature, such as `split_k`.
"""

from dataclasses import replace

from autotune.compiler.errors import ScheduleError
from autotune.compiler.ir.loopir import Program, Scope
from autotune.compiler.lowering.hoist import hoist_invariants
from autotune.compiler.lowering.nests import build_nests
from autotune.compiler.lowering.prefetch import insert_prefetches, prefetch_next_blocks
from autotune.compiler.lowering.registers import promote_registers
from autotune.compiler.lowering.rounding import round_up_tails
from autotune.compiler.lowering.tidy import tidy_loops
from autotune.compiler.lowering.transpose import transpose_loads
from autotune.compiler.schedule.footprint import MAX_STACK_BYTES
from autotune.compiler.schedule.plan import Plan
from autotune.compiler.schedule.tile_legality import unfinished_tiles


def lower(plan: Plan) -> Program:
    _check_launch(plan)
    _check_dynamic_axes(plan)
    program = build_nests(tidy_loops(round_up_tails(plan)))
    packers = tuple((place, _finished(plan, packer)) for place, packer in program.packers)
    return replace(_finished(plan, program), packers=packers)


def _finished(plan: Plan, program: Program) -> Program:
    program = promote_registers(program)
    program = hoist_invariants(program)
    if any(nest.prefetch for nest in plan.nests):
        program = insert_prefetches(program)
    if any(nest.next_lines for nest in plan.nests):
        program = prefetch_next_blocks(program)
    program = transpose_loads(program)
    stack = sum(buffer.nbytes for buffer in program.buffers(Scope.LOCAL))
    check_room(stack, MAX_STACK_BYTES, "on the stack")
    return program


def _check_launch(plan: Plan) -> None:
    """Check that each root stage can be a GPU launch.

    This is no legality rule, since it holds only once the whole schedule is written.
    """
    if not plan.on_gpu:
        return
    for root in plan.roots:
        if (root.stage.reducer and not root.stage.scatter) or not root.parallel:
            raise ScheduleError(
                f"cannot lower the schedule for a GPU: {root.name!r} cannot be launched. Bind the "
                "outermost loop of an elementwise stage to blocks, and compute every other stage "
                "inside it."
            )
    if reason := next(unfinished_tiles(plan), None):
        raise ScheduleError(f"cannot lower the schedule for a GPU: {reason}")


def _check_dynamic_axes(plan: Plan) -> None:
    for root in plan.roots:
        for axis in root.stage.ragged:
            first = next(x for x in root.loops if any(p.axis == axis for p in x.pieces))
            if first.needs_constant_extent:
                raise ScheduleError(
                    f"cannot lower the schedule: the loops over {axis!r} need its extent. "
                    "Split it, and keep the outermost piece serial, parallel or bound to blocks."
                )


def check_room(needed: int, limit: int, place: str) -> None:
    if needed > limit:
        raise ScheduleError(
            f"cannot lower the schedule: it keeps {needed} bytes {place}, and the limit is "
            f"{limit}. Split the kept axes, and attach stages further in."
        )
