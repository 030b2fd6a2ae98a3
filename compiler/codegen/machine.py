"""Runs LLVM: optimises a module and turns it into an object file or assembly."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import llvmlite.binding as llvm

from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget


def object_code(llvm_ir: str, target: Target) -> bytes:
    return bytes(_machine(target).emit_object(_optimized(llvm_ir, target)))


def assembly(llvm_ir: str, target: Target) -> str:
    text = str(_machine(target).emit_assembly(_optimized(llvm_ir, target)))
    return text if isinstance(target, CpuTarget) else _with_wide_abs(text)


def _with_wide_abs(ptx: str) -> str:
    """Driver 580 makes `abs.s16` of -32768 positive, if the result is then widened.

    LLVM finds an `abs` in any spelling, so only the PTX can avoid it.
    """
    wide = r"{ .reg .s32 %a; cvt.s32.s16 %a, \2; abs.s32 %a, %a; cvt.u16.u32 \1, %a; }"
    return re.sub(r"abs\.s16\s+(%\w+), (%\w+);", wide, ptx)


def linked(modules: Sequence[tuple[str, Mapping[str, str]]]) -> Any:
    """One module from several, each with new names for some of its functions."""
    whole = llvm.parse_assembly("")
    for text, names in modules:
        module = llvm.parse_assembly(text)
        for old, new in names.items():
            module.get_function(old).name = new
        whole.link_in(module)
    return whole


@functools.cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()  # for the `cpuid` of an export
    create = llvm.Target.from_triple(target.triple).create_target_machine
    if not isinstance(target, CpuTarget):
        return create(cpu=target.cpu, opt=2, codemodel="default")
    flags = [f"+{name}" for name in sorted(target.features)]
    flags += [f"-{name}" for name in sorted(target.lacks)]
    return create(cpu=target.cpu, features=",".join(flags), opt=2, reloc="pic", codemodel="small")


def _optimized(llvm_ir: str, target: Target) -> Any:
    machine = _machine(target)
    module = llvm.parse_assembly(llvm_ir)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    # The schedule has chosen the loops and the vectors, so only clean-up is left to do. LLVM's
    # standard pipeline took six times as long, for kernels that ran no faster.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module
