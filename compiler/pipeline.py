"""The whole compiler in order: plan, loop IR, LLVM IR, machine code."""

from autotune.compiler.codegen.emitter import emit, workspace_layout
from autotune.compiler.codegen.machine import object_code
from autotune.compiler.dtypes import DType
from autotune.compiler.errors import InvalidTypeError
from autotune.compiler.loopir import Program
from autotune.compiler.lowering import lower
from autotune.compiler.plan import Plan
from autotune.compiler.runtime.loader import Binary
from autotune.compiler.target import Target


def compile_plan(plan: Plan, target: Target) -> Binary:
    return compile_program(lower(plan), target)


def compile_program(program: Program, target: Target) -> Binary:
    if not target.converts_f16 and any(b.dtype is DType.f16 for b in program.arguments):
        raise InvalidTypeError("f16 needs the F16C instructions, which this processor lacks.")
    return Binary(object_code(str(emit(program)), target), workspace_layout(program)[1])
