"""A processor as a target: its vectors, registers, caches and threads."""

from __future__ import annotations

import functools
import os
import platform
import re
from dataclasses import dataclass, replace
from pathlib import Path

import llvmlite.binding as llvm

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.system.quotas import cpu_quota
from autotune.compiler.targets.machine import MODELS, MachineModel

COLD_WEIGHTS = "cold-weights"  # a cache state: only the constants have left the caches
MAX_THREADS = 256  # the pool has a slot for each

# The features that name a kind of machine in its records. LLVM's own list grows with its version.
_KEY_FEATURES = ("sse4.2", "avx", "avx2", "fma", "avx512f", "avx512bw", "neon", "sve")
_ARM_FEATURES = {"asimddp": "dotprod", "i8mm": "i8mm"}  # from Linux's names to LLVM's
_USUAL_CACHES = (32 << 10, 512 << 10, 16 << 20)  # where the system does not tell


@dataclass(frozen=True)
class CpuTarget:
    triple: str
    cpu: str  # LLVM's name
    features: frozenset[str]
    model: str = "generic"
    threads: int = 1
    caches: tuple[int, int, int] = _USUAL_CACHES  # bytes: L1 and L2 of one core, the last level
    lacks: frozenset[str] = frozenset()  # features of `cpu` that a hypervisor may have hidden

    usual_cache = "warm"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        if "avx512bw" in self.features:
            return 64
        return 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and "avx512bw" not in self.features else 32

    @property
    def machine(self) -> MachineModel:
        return MODELS.get(self.cpu, MachineModel())

    @property
    def converts_f16(self) -> bool:
        return not self.is_x86 or "f16c" in self.features

    @property
    def key(self) -> str:
        """The key of this target's tuning records."""
        features = "+".join(name for name in _KEY_FEATURES if name in self.features)
        return f"cpu:{self.model}:{features}:threads={self.threads}"


def cpu_target(*threads: object) -> CpuTarget:
    """This machine's processor. The thread counts that are not None must agree."""
    counts = sorted({_thread_count(count, "threads") for count in threads if count is not None})
    if len(counts) > 1:
        raise InvalidValueError(f"the target and threads= disagree: they ask for {counts}.")
    return replace(_host(), threads=counts[0] if counts else _default_threads())


def usable_cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return max(1, int(min(cores, cpu_quota(), MAX_THREADS)))


def _default_threads() -> int:
    setting = os.environ.get("AUTOTUNE_NUM_THREADS", "").strip()
    return _thread_count(setting, "AUTOTUNE_NUM_THREADS") if setting else usable_cores()


def _thread_count(value: object, source: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", str(value)) or not 1 <= int(str(value)) <= MAX_THREADS:
        raise InvalidValueError(f"{source} is a number from 1 to {MAX_THREADS}, not {value!r}.")
    return int(str(value))


@functools.cache
def _host() -> CpuTarget:
    llvm.initialize_native_target()
    features = dict(llvm.get_host_cpu_features())
    listed = _first_core().get("Features", "").split()
    features |= {name: True for own, name in _ARM_FEATURES.items() if own in listed}
    return CpuTarget(
        triple=llvm.get_process_triple(),
        cpu=llvm.get_host_cpu_name(),
        features=frozenset(name for name, present in features.items() if present),
        model=_model(),
        caches=_caches(),
        lacks=frozenset(name for name, present in features.items() if not present),
    )


def _first_core() -> dict[str, str]:
    text = _read(Path("/proc/cpuinfo")).split("\n\n")[0]
    return dict(re.findall(r"(?m)^(.*?)\s*: *(.*)$", text))


def _model() -> str:
    # Hypervisors give one name to several generations, so the family and model numbers are added.
    facts = _first_core()
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    numbers = ".".join(facts[key] for key in keys if key in facts) or llvm.get_host_cpu_name()
    return f"{' '.join(facts.get('model name', platform.machine()).split())} ({numbers})"


def _caches() -> tuple[int, int, int]:
    sizes = dict(enumerate(_USUAL_CACHES, 1))
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        size = _read(folder / "size")
        if size.endswith("K") and _read(folder / "type") != "Instruction":
            sizes[int(_read(folder / "level"))] = int(size[:-1]) << 10
    return sizes[1], sizes[2], sizes[3]


def _read(path: Path) -> str:
    """A file of system facts, which not every system has."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
