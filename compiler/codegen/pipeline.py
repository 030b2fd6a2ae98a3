"""The whole compiler in order: plan, loop IR, LLVM IR, machine code."""

from collections.abc import Sequence

from autotune.compiler.codegen.binary import ENTRY, Binary
from autotune.compiler.codegen.cpu import emit_cpu
from autotune.compiler.codegen.emitter import workspace_layout
from autotune.compiler.codegen.machine import assembly, object_code
from autotune.compiler.codegen.nvptx import UNALIGNED_ENTRY, emit_nvptx, grid_of, shared_bytes
from autotune.compiler.errors import InvalidTypeError, ScheduleError
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.loopir import Program
from autotune.compiler.lowering import check_room, lower
from autotune.compiler.schedule.plan import Plan
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.targets.dot_products import DOT_PRODUCTS
from autotune.compiler.targets.instructions import INSTRUCTIONS


def compile_plan(plan: Plan, target: Target) -> Binary:
    return compile_program(lower(plan), target, (ENTRY, UNALIGNED_ENTRY))


def compile_program(program: Program, target: Target, entries: Sequence[str] = (ENTRY,)) -> Binary:
    text, workspace = llvm_ir(program, target, entries), workspace_layout(program)[1]
    facts = (workspace, len(program.outputs), program.symbols)
    if isinstance(target, CpuTarget):
        packed = tuple((place, program.arguments[place].nbytes) for place, _ in program.packers)
        return Binary(object_code(text, target), *facts, packed=packed)
    launches = tuple(map(grid_of, program.launches))
    launching = (launches, target.architecture, tuple(entries))
    return Binary(assembly(text, target).encode(), *facts, *launching)


def llvm_ir(program: Program, target: Target, entries: Sequence[str] = (ENTRY,)) -> str:
    check_fits(program, target)
    if not isinstance(target, CpuTarget):
        return emit_nvptx(program, target.architecture, entries)
    arguments = (b for each in (program, *dict(program.packers).values()) for b in each.arguments)
    if not target.converts_f16 and any(buffer.dtype is DType.f16 for buffer in arguments):
        raise InvalidTypeError("f16 needs the F16C instructions, which this processor lacks.")
    return emit_cpu(program)


def check_fits(program: Program, target: Target) -> None:
    if isinstance(target, CpuTarget) == program.on_gpu:
        raise ScheduleError(
            f"cannot compile the schedule for {target.key}: a GPU needs a loop bound to blocks, "
            "and a CPU has none."
        )
    for name in program.instructions:
        if (
            feature := (INSTRUCTIONS.get(name) or DOT_PRODUCTS[name]).feature
        ) not in target.features:
            raise ScheduleError(
                f"cannot compile the schedule for {target.key}: the instruction {name!r} needs "
                f"{feature}, which that target lacks. Unroll the loop instead of tensorizing it."
            )
    if not isinstance(target, CpuTarget):
        needed = max(map(shared_bytes, program.launches), default=0)
        check_room(needed, target.shared_bytes, "in shared memory")
