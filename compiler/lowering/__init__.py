"""Lowering joins a definition and its schedule into loop IR, by a short list of passes."""

from autotune.compiler.errors import ScheduleError
from autotune.compiler.loopir import Program, Scope
from autotune.compiler.lowering.nests import build_nests
from autotune.compiler.lowering.prefetch import insert_prefetches
from autotune.compiler.lowering.registers import promote_registers
from autotune.compiler.lowering.tidy import tidy_loops
from autotune.compiler.lowering.transpose import transpose_loads
from autotune.compiler.plan import Plan

MAX_STACK_BYTES = 384 << 10  # a thread on macOS has 512 KiB


def lower(plan: Plan) -> Program:
    program = build_nests(tidy_loops(plan))
    program = promote_registers(program)
    program = insert_prefetches(program, plan.prefetch)
    program = transpose_loads(program)
    _check_stack(program)
    return program


def _check_stack(program: Program) -> None:
    needed = sum(buffer.nbytes for buffer in program.buffers(Scope.LOCAL))
    if needed > MAX_STACK_BYTES:
        raise ScheduleError(
            f"cannot lower the schedule: its stages keep {needed} bytes on the stack, and the "
            f"limit is {MAX_STACK_BYTES}. Split the kept axes, and attach stages further in."
        )
