"""Lowering joins a definition and its schedule into loop IR, by a short list of passes."""

from autotune.compiler.errors import ScheduleError
from autotune.compiler.loopir import Program, Scope
from autotune.compiler.lowering.hoist import hoist_loads
from autotune.compiler.lowering.nests import build_nests
from autotune.compiler.lowering.prefetch import insert_prefetches
from autotune.compiler.lowering.registers import promote_registers
from autotune.compiler.lowering.tidy import tidy_loops
from autotune.compiler.lowering.transpose import transpose_loads
from autotune.compiler.plan import Plan

MAX_STACK_BYTES = 384 << 10  # a thread on macOS has 512 KiB
MAX_SHARED_BYTES = 48 << 10  # what every GPU gives a block without being asked


def lower(plan: Plan) -> Program:
    _check_launch(plan)
    program = build_nests(tidy_loops(plan))
    program = promote_registers(program)
    program = hoist_loads(program)
    program = insert_prefetches(program, plan.prefetch)
    program = transpose_loads(program)
    _check_room(program, Scope.LOCAL, MAX_STACK_BYTES, "on the stack")
    _check_room(program, Scope.SHARED, MAX_SHARED_BYTES, "in shared memory")
    return program


def _check_launch(plan: Plan) -> None:
    """A GPU kernel is one launch. No single step can be blamed for a schedule that is not."""
    loose = [nest.name for nest in plan.nests[:-1] if nest.at is None]
    if plan.on_gpu and (loose or not plan.output.parallel):
        raise ScheduleError(
            f"cannot lower the schedule for a GPU: bind the outermost loop of {plan.output.name!r} "
            f"to blocks, and compute every other stage inside it ({', '.join(loose) or 'done'})."
        )


def _check_room(program: Program, scope: Scope, limit: int, place: str) -> None:
    needed = sum(buffer.nbytes for buffer in program.buffers(scope))
    if needed > limit:
        raise ScheduleError(
            f"cannot lower the schedule: it keeps {needed} bytes {place}, and the limit is "
            f"{limit}. Split the kept axes, and attach stages further in."
        )
