"""A C or C++ function as a kernel. It is built into a shared library, with our entry point."""

from __future__ import annotations

import ctypes
import os
import re
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from autotune.compiler.errors import BuildError, InvalidValueError, MissingToolError
from autotune.compiler.runtime.cpu.loader import foreign_call
from autotune.compiler.runtime.cuda.driver import Device
from autotune.compiler.runtime.cuda.launcher import Launchable
from autotune.compiler.runtime.kernel import Kernel
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workloads.workload import Workload
from autotune.extern.native import Argument, NativeCall, NativeOperator
from autotune.search_space.knobs import Settings

CPP_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++")
# Hidden symbols keep a function called `gamma` or `index` from being taken for the C library's.
FLAGS = ("-O3", "-march=native", "-shared", "-fPIC", "-fvisibility=hidden")
C_FLAGS = ("-Werror=implicit-function-declaration", "-Werror=int-conversion")
ENTRY = "autotune_entry"

_USES_OPENMP = re.compile(rb"pragma\s+omp\s+parallel|<omp\.h>")
# The compiler checks the call against the user's declaration, and converts each number.
_ENTRY = """\
#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __cplusplus
struct autotune_pointer {{
    void *autotune_address;
    template <class autotune_T> operator autotune_T *() {{ return (autotune_T *)autotune_address; }}
}};
#define autotune_array(place) autotune_pointer{{autotune_arrays[place]}}
extern "C"
#else
#define autotune_array(place) autotune_arrays[place]
#endif
__attribute__((__visibility__("default"))) void {entry}(
    void **autotune_arrays, void *autotune_workspace, void *autotune_pool, long autotune_threads
) {{
#ifdef _OPENMP
    int autotune_before = omp_get_max_threads();
    omp_set_num_threads((int)autotune_threads);
#endif
#line 1 "<the call {function}({names})>"
    {function}({arguments});
#ifdef _OPENMP
    omp_set_num_threads(autotune_before);
#endif
}}
"""


@dataclass(frozen=True, eq=False, kw_only=True)
class COperator(NativeOperator):
    @property
    def targets(self) -> tuple[str, ...]:
        return ("cpu",)

    def recipe(self, workload: Workload, config: Settings) -> CRecipe:
        call = self.native_call(workload, config)
        is_cpp = self.path.suffix.lower() in CPP_SUFFIXES
        compiler = os.environ.get("CXX" if is_cpp else "CC") or ("c++" if is_cpp else "cc")
        inputs, has_floats = len(workload.inputs), bool(workload.scalars)
        values = ", ".join(_expression(each, inputs, has_floats) for each in call.arguments)
        names = ", ".join(each.name for each in call.arguments)
        entry = _ENTRY.format(entry=ENTRY, function=self.name, names=names, arguments=values)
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
            entry = copy.scratch / ("entry.cpp" if self.is_cpp else "entry.c")
            entry.write_text(self.entry)
            library = copy.scratch / "kernel.so"
            files = ["-include", str(copy.main), str(entry), "-o", str(library)]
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
                raise copy.error(done.stderr)
            return library.read_bytes()

    def kernel(self, workload: Workload, target: Target, code: bytes) -> Kernel:
        assert isinstance(target, CpuTarget)
        with tempfile.TemporaryDirectory(prefix="autotune-") as folder:
            (path := Path(folder, "kernel.so")).write_bytes(code)
            try:
                library = ctypes.CDLL(str(path))  # never unloaded, as it may have started threads
            except OSError as error:
                cause = str(error).removeprefix(f"{path}: ")
                raise BuildError(f"cannot load {self.call.function}: {cause}") from None
        address = ctypes.cast(library[ENTRY], ctypes.c_void_p).value or 0
        return Kernel(
            workload, foreign_call(address, target.threads, len(workload.outputs), library)
        )

    def launcher(self, workload: Workload, device: Device, code: bytes) -> Launchable:
        raise InvalidValueError(f"{workload.name} is for a CPU.")


def _expression(argument: Argument, inputs: int, has_floats: bool) -> str:
    """A call's floats come as one more array, between its inputs and its outputs."""
    if argument.array is not None:
        after_floats = has_floats and argument.array >= inputs
        return f"autotune_array({argument.array + 1 if after_floats else argument.array})"
    if argument.scalar is not None:
        return f"((double *)autotune_arrays[{inputs}])[{argument.scalar}]"
    return repr(argument.number if isinstance(argument.number, float) else int(argument.number))
