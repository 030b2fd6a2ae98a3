"""An object file for a CPU: the kernels, the thread pool, and one C function that calls them."""

from __future__ import annotations

import hashlib
from pathlib import Path

from autotune.compiler.codegen.binary import ENTRY, packer_name
from autotune.compiler.codegen.machine import linked, object_code
from autotune.compiler.codegen.pipeline import llvm_ir
from autotune.compiler.ir.loopir import CACHE_LINE, Program
from autotune.compiler.runtime.cpu.loader import pool_source
from autotune.compiler.targets.cpu import CpuTarget
from autotune.exporting.function import BASELINE, FUNCTION, ExportedFunction

# LLVM would take seconds to parse weights as text. It writes this and zeros, which they replace.
_MARKER = hashlib.sha256(b"data").hexdigest()


def object_file(name: str, function: ExportedFunction, target: CpuTarget) -> bytearray:
    support, data = _support(target), function.data
    kernels = [(llvm_ir(own, target), _names(n, own)) for n, own in function.kernels.items()]
    room = [(_room_for(len(data)), dict[str, str]())] if data else []
    module = linked([(support, {}), (str(function.module), {}), *kernels, *room])
    # Exports that have the same pool share one, so that their threads do not compete.
    version = hashlib.sha256(support.encode()).hexdigest()[:8]
    for value in [*module.functions, *module.global_variables]:
        if value.name in ("pool", "pool_once"):
            value.name, value.linkage = f"autotune_{value.name}_{version}", "weak_any"
        elif not value.is_declaration and value.name != FUNCTION:
            value.name, value.linkage = f"{name}.{value.name}", "internal"
    module.get_function(FUNCTION).name = name
    code = bytearray(object_code(str(module), target))
    if data:
        start = code.index(_MARKER.encode())
        code[start : start + len(data)] = data
    return code


def _names(name: str, program: Program) -> dict[str, str]:
    packers = (packer_name(place) for place, _ in program.packers)
    return {ENTRY: name} | {own: f"{name}.{own}" for own in packers}


def _room_for(size: int) -> str:
    """As `externally_initialized`, no load from it is folded."""
    marker, zeros = f"[{len(_MARKER)} x i8]", f"[{size} x i8]"
    return (
        f"@data = externally_initialized constant <{{ {marker}, {zeros} }}> "
        f'<{{ {marker} c"{_MARKER}", {zeros} zeroinitializer }}>, align {CACHE_LINE}'
    )


def _support(target: CpuTarget) -> str:
    text = pool_source(target) + Path(__file__).with_name("support.ll").read_text()
    name, attributes = ("cpuid.ll", BASELINE) if target.is_x86 else ("hwcap.ll", "nounwind")
    check = Path(__file__).with_name(name).read_text()
    return f"{text}{check}attributes #0 = {{ {attributes} }}"
