"""A CUDA C kernel: its launch shape for a config, and compiling it with PyCUDA and nvcc."""

from __future__ import annotations

import importlib
import math
import numbers
import re
import shutil
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune.compiler.errors import InvalidValueError, MissingToolError
from autotune.compiler.operators.operator import Inputs, Options
from autotune.compiler.runtime.base import BaseKernel
from autotune.compiler.runtime.cuda.driver import Device, NoGpuError, current_ordinal, open_device
from autotune.compiler.runtime.cuda.launcher import Launchable
from autotune.compiler.runtime.cuda.pycuda_context import import_pycuda
from autotune.compiler.targets import Target
from autotune.compiler.targets.cuda import CudaTarget
from autotune.compiler.workloads.workload import Workload
from autotune.extern.callbacks import call_back, placeholders
from autotune.extern.cuda_launch import CudaCKernel, CudaCLauncher, CudaModule, LaunchShape
from autotune.extern.native import NativeCall, NativeOperator
from autotune.search_space.knobs import Settings

Extents = int | Sequence[int] | Callable[..., int | Sequence[int]]

# nvcc passes paths and -D values through a shell, and splits them at commas.
_UNSAFE_IN_PATH = re.compile(r'["$`\\\n,]')


@dataclass(frozen=True, eq=False, kw_only=True)
class CudaOperator(NativeOperator):
    grid: Extents
    block: Extents
    shared_bytes: int | Callable[..., int]

    @property
    def targets(self) -> tuple[str, ...]:
        return ("cuda",)

    def read_source(self, inputs: Inputs, options: Options) -> tuple[Any, object]:
        source, identity = super().read_source(inputs, options)
        shape = (tuple(own) if isinstance(own, list) else own for own in self._shape.values())
        return source, [identity, *map(self._identity, shape)]

    def recipe(self, workload: Workload, config: Settings) -> CudaRecipe:
        call, arrays = self.native_call(workload, config), placeholders(workload.inputs)
        paths = (call.source.root, *call.source.folders) if call.source.folders else ()
        for path in filter(_UNSAFE_IN_PATH.search, (call.source.files[0][0], *paths)):
            raise InvalidValueError(f'nvcc cannot take a path with " $ ` \\ or a comma: {path!r}.')
        named = {"config": dict(config), **workload.computation.identifying, **config}
        grid, block, shared = (
            call_back(role, own, arrays, named) if callable(own) else own
            for role, own in self._shape.items()
        )
        if not (isinstance(shared, numbers.Integral) and int(shared) >= 0):
            raise InvalidValueError(f"shared_bytes is a whole number, not {shared!r}.")
        shape = LaunchShape(_extents("grid", grid), _extents("block", block), int(shared))
        return CudaRecipe(call, shape)

    @property
    def _shape(self) -> dict[str, Any]:
        return {"grid": self.grid, "block": self.block, "shared_bytes": self.shared_bytes}


@dataclass(frozen=True)
class CudaRecipe:
    call: NativeCall
    shape: LaunchShape

    is_native = writes_out = True
    tools = ("nvcc",)

    def compile(self, target: Target) -> bytes:
        assert isinstance(target, CudaTarget)
        if target.simulated:
            raise InvalidValueError(f"'cuda-sim' cannot run {self.call.function}. Use 'cuda'.")
        device = open_device(current_ordinal() if target.ordinal is None else target.ordinal)
        module = _compiled(self.call, device.architecture)
        module.parameters(self.call)  # a mistake in the arguments shows now
        # Configs that differ only in their launch are different kernels.
        return module.encoded(repr((self.shape, self.call.arguments)))

    def kernel(self, workload: Workload, target: Target, code: bytes) -> BaseKernel:
        assert isinstance(target, CudaTarget)
        return CudaCKernel(workload, lambda own: self.launcher(workload, own, code), target.ordinal)

    def launcher(self, workload: Workload, device: Device, code: bytes) -> Launchable:
        return CudaCLauncher(device, CudaModule.decoded(code), self.call, self.shape)


def _compiled(call: NativeCall, architecture: int) -> CudaModule:
    try:
        pycuda = import_pycuda()
    except NoGpuError as error:
        raise MissingToolError(str(error)) from None
    if not shutil.which("nvcc"):
        raise MissingToolError("nvcc is not on the PATH. Add the CUDA toolkit's bin folder to it.")
    with call.source.copied() as copy, warnings.catch_warnings(action="ignore"):
        lines = [f"#define {name} {value}" for name, value in call.macros]
        options = ["--keep", "--keep-dir", str(copy.scratch), *copy.include_flags, *call.flags]
        try:
            cubin = importlib.import_module("pycuda.compiler").compile(
                "\n".join([*lines, f'#include "{copy.main}"\n']),
                options=options,
                no_extern_c=True,
                arch=f"sm_{architecture}",
                cache_dir=False,
            )
        except pycuda.CompileError as error:
            if left := re.fullmatch(r"nvcc compilation of (.+/kernel\.cu) failed", error.msg):
                shutil.rmtree(Path(left[1]).parent, ignore_errors=True)
            raise copy.error(f"{error.stderr}\n{error.stdout}") from None
        return CudaModule(bytes(cubin), min(copy.scratch.glob("*.ptx")).read_bytes())


def _extents(role: str, given: Any) -> tuple[int, int, int]:
    own = tuple(given) if isinstance(given, tuple | list) else (given,)
    whole = all(isinstance(n, numbers.Real) and n % 1 == 0 and 0 < float(n) < 2**31 for n in own)
    if not (1 <= len(own) <= 3 and whole):
        raise InvalidValueError(f"{role} is one to three whole numbers above 0, not {given!r}.")
    x, y, z = (*map(math.floor, own), 1, 1)[:3]
    return x, y, z
