"""A C or C++ function as a kernel. It is built into a shared library, with our entry point."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

from autotune.compiler.errors import BuildError, InvalidValueError, MissingToolError
from autotune.compiler.runtime.cpu.loader import foreign_call
from autotune.compiler.runtime.cuda.driver import Device
from autotune.compiler.runtime.cuda.launcher import Launchable
from autotune.compiler.runtime.kernel import Kernel
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workloads.workload import Workload
from autotune.extern.native import ALIGNMENT, Argument, NativeCall, NativeOperator
from autotune.search_space.knobs import Settings

CPP_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++")
# Hidden symbols keep a function called `gamma` or `index` from being taken for the C library's.
FLAGS = ("-O3", "-march=native", "-shared", "-fPIC", "-fvisibility=hidden")
C_FLAGS = ("-Werror=implicit-function-declaration", "-Werror=int-conversion")
ENTRY = "autotune_entry"
OMP_PAUSE_SOFT = 1  # from omp.h
CALL_HINT = (
    "The call has the reference's arrays, the outputs and its floats, but no whole numbers. "
    "For another list, give arguments=."
)

_USES_OPENMP = re.compile(rb"pragma\s+omp\s+parallel|<omp\.h>")


@dataclass(frozen=True, eq=False, kw_only=True)
class COperator(NativeOperator):
    @property
    def targets(self) -> tuple[str, ...]:
        return ("cpu",)

    def recipe(self, workload: Workload, config: Settings) -> CRecipe:
        call = self.native_call(workload, config)
        is_cpp = self.path.suffix.lower() in CPP_SUFFIXES
        compiler = os.environ.get("CXX" if is_cpp else "CC") or ("c++" if is_cpp else "cc")
        entry = _entry(call, workload)
        return CRecipe(call, entry, tuple(shlex.split(compiler)), is_cpp)


@dataclass(frozen=True)
class CRecipe:
    call: NativeCall
    entry: str
    tools: tuple[str, ...]
    is_cpp: bool

    is_native = writes_out = True

    def compile(self, target: Target) -> bytes:
        call = self.call
        flags = [*FLAGS, *(() if self.is_cpp else C_FLAGS)]
        if any(_USES_OPENMP.search(data) for _, data in call.source.files):
            flags.append("-fopenmp")
        flags += (f"-D{name}={value}" for name, value in call.macros)
        with call.source.copied() as copy:
            entry = copy.main.with_name(ENTRY + (".cpp" if self.is_cpp else ".c"))
            entry.write_bytes(os.fsencode(self.entry))
            library = copy.scratch / "kernel.so"
            files = [str(entry), "-o", str(library)]
            command = [*self.tools, *flags, *copy.include_flags, *files, *call.flags, "-lm"]
            try:
                done = subprocess.run(
                    command,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    errors="replace",
                    env=os.environ | {"LC_ALL": "C"},
                )
            except (FileNotFoundError, PermissionError) as error:
                raise MissingToolError(
                    f"cannot run the compiler {self.tools[0]!r}: {error.strerror}. Install one, "
                    f"or name it in {'CXX' if self.is_cpp else 'CC'}."
                ) from None
            if done.returncode:
                refusal = copy.error(done.stderr)
                raise (
                    BuildError(f"{refusal}\n{CALL_HINT}")
                    if "<the call" in str(refusal)
                    else refusal
                )
            return library.read_bytes()

    def kernel(self, workload: Workload, target: Target, code: bytes) -> Kernel:
        assert isinstance(target, CpuTarget)
        with tempfile.TemporaryDirectory(prefix="autotune-") as folder:
            (path := Path(folder, "kernel.so")).write_bytes(code)
            try:
                with _keeping_float_modes():
                    library = ctypes.CDLL(str(path))  # never unloaded, as it may start threads
            except OSError as error:
                cause = str(error).removeprefix(f"{path}: ")
                raise BuildError(f"cannot load {self.call.function}: {cause}") from None
        if pause := getattr(library, "omp_pause_resource_all", None):
            _pause_before_forks(_address(pause))
        address = _address(library[ENTRY])
        return Kernel(
            workload, foreign_call(address, target.threads, len(workload.outputs), library)
        )

    def launcher(self, workload: Workload, device: Device, code: bytes) -> Launchable:
        raise InvalidValueError(f"{workload.name} is for a CPU.")


def _entry(call: NativeCall, workload: Workload) -> str:
    """The source that is compiled: the user's file, and then `entry.c`."""
    if re.search(r'["\n\r\\]', name := Path(call.source.files[0][0]).name):
        raise InvalidValueError(f"C cannot include a file that is called {name!r}.")
    inputs, floats = len(workload.inputs), [0] if workload.scalars else []
    sizes = [*(a.nbytes for a in workload.inputs), *floats, *(a.nbytes for a in workload.outputs)]
    return Template(Path(__file__).with_name("entry.c").read_text()).substitute(
        source=name,
        entry=ENTRY,
        function=call.function,
        names=", ".join(each.name for each in call.arguments),
        arguments=", ".join(_expression(each, inputs, bool(floats)) for each in call.arguments),
        count=len(sizes),
        first_output=len(sizes) - len(workload.outputs),
        sizes=", ".join(map(str, sizes)),
        alignment=ALIGNMENT,
    )


@contextmanager
def _keeping_float_modes() -> Iterator[None]:
    """A library that is linked with -ffast-math makes its loader flush subnormals to zero."""
    libm, saved = ctypes.CDLL(None), ctypes.create_string_buffer(256)  # more than any fenv_t
    libm.fegetenv(saved)
    try:
        yield
    finally:
        libm.fesetenv(saved)


@functools.cache
def _pause_before_forks(address: int) -> None:
    """GNU's OpenMP hangs in the child of a fork, unless its threads were ended first."""
    pause = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(address)
    os.register_at_fork(before=lambda: pause(OMP_PAUSE_SOFT))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _expression(argument: Argument, inputs: int, has_floats: bool) -> str:
    """A call's floats come as one more array, between its inputs and its outputs."""
    if argument.array is not None:
        after_floats = has_floats and argument.array >= inputs
        return f"autotune_array({argument.array + 1 if after_floats else argument.array})"
    if argument.scalar is not None:
        return f"((double *)autotune_arrays[{inputs}])[{argument.scalar}]"
    return repr(argument.number if isinstance(argument.number, float) else int(argument.number))
