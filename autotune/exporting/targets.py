"""The target of an export: a device of this machine, or a kind of processor by name."""

from dataclasses import replace

from autotune.compiler.errors import InvalidValueError, unknown
from autotune.compiler.ir.loopir import STATIC_SHARED_BYTES
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget, cpu_target
from autotune.compiler.targets.cuda import CudaTarget

_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
# The levels of the x86-64 psABI. An export leaves out the features that it cannot check.
_V2 = "sse3 ssse3 sse4.1 sse4.2 popcnt cx16 sahf"
_V3 = f"{_V2} avx avx2 bmi bmi2 f16c fma lzcnt movbe"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
# For each name: its triple, LLVM's processor, and its features.
PROCESSORS = {
    "x86-64-v2": (_X86, "x86-64-v2", _V2),
    "x86-64-v3": (_X86, "x86-64-v3", _V3),
    "x86-64-v3+vnni": (_X86, "x86-64-v3", f"{_V3} avxvnni"),
    "x86-64-v4": (_X86, "x86-64-v4", _V4),
    "x86-64-v4+vnni": (_X86, "x86-64-v4", f"{_V4} avx512vnni"),
    "aarch64": (_ARM, "generic", "neon"),
    "aarch64+dotprod": (_ARM, "generic", "neon dotprod"),
    "aarch64+i8mm": (_ARM, "generic", "neon dotprod i8mm"),
}


def export_target(text: str, threads: int | None) -> Target:
    kind, _, name = "".join(text.lower().split()).partition(":")
    if kind == "cpu" and name and not name.startswith("threads"):
        if name not in PROCESSORS:
            raise InvalidValueError(unknown("processor", name, PROCESSORS))
        triple, cpu, features = PROCESSORS[name]
        return CpuTarget(
            triple, cpu, frozenset(features.split()), name, cpu_target(threads).threads
        )
    if isinstance(found := find_target(text, threads), CudaTarget):
        # A launch in an export asks for no dynamic shared memory.
        return replace(found, shared_bytes=min(found.shared_bytes, STATIC_SHARED_BYTES))
    return found
