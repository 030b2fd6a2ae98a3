"""A Python function as a kernel: NumPy, Numba, Triton, CuPy or any other."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from autotune.compiler.ir.dtypes import Array, ArrayType
from autotune.compiler.operators.operator import Inputs, Options
from autotune.compiler.runtime.arrays import check_inputs
from autotune.compiler.runtime.base import BaseKernel, Usage
from autotune.compiler.runtime.cpu.loader import conformity
from autotune.compiler.runtime.cuda.driver import Device
from autotune.compiler.runtime.cuda.launcher import Launchable
from autotune.compiler.runtime.frameworks import DYNAMO, is_compiling, uncompiled
from autotune.compiler.runtime.hosts import on_arrays
from autotune.compiler.runtime.kernel import Kernel
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workloads.workload import Workload
from autotune.db.records import config_text
from autotune.extern.functions import Reach
from autotune.extern.operator import ExternOperator, source_of
from autotune.extern.results import as_outputs, check_arguments
from autotune.search_space.knobs import Config, Settings

Function = Callable[..., Any]

# The arrays that a function is given on a GPU, by a package that it uses. The first one counts.
GPU_ARRAYS = {"torch": "torch", "triton": "torch", "cupy": "cupy", "pycuda": "pycuda"}


@dataclass(frozen=True, eq=False, kw_only=True)
class PythonOperator(ExternOperator):
    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.knobs, Mapping):
            try:
                self._signature.bind_partial(**self.knobs)
            except TypeError as error:
                raise self._at_def(f"each knob is passed by name, but {error}.") from None
        _ = self.parameters

    def read_source(self, inputs: Inputs, options: Options) -> tuple[Any, object]:
        reach = Reach(self.body, self.module)
        arrays = (GPU_ARRAYS[name] for name in GPU_ARRAYS if name in reach.modules)
        takes_out = "out" in self._signature.parameters
        return _Source(self.body, takes_out, next(arrays, "torch")), reach.identity

    def recipe(self, workload: Workload, config: Settings) -> PythonRecipe:
        return PythonRecipe(source_of(workload), dict(config))

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.body)

    def _declared(self) -> dict[str, inspect.Parameter]:
        """All but `out` and the knobs. If those depend on the workload, they are keyword-only."""

        def is_left_out(own: inspect.Parameter) -> bool:
            listed = (
                own.kind is own.KEYWORD_ONLY if callable(self.knobs) else own.name in self.knobs
            )
            # A workload cannot hold a word or an object, so such a parameter keeps its default.
            is_plain = own.default is own.empty or isinstance(
                own.default, int | float | tuple | None
            )
            return listed or own.kind is own.VAR_KEYWORD or not is_plain

        parameters = self._signature.parameters.items()
        return {name: own for name, own in parameters if name != "out" and not is_left_out(own)}


@dataclass(eq=False)
class _Source:
    """A function, which is pickled at most once, and unpickled only where it is called."""

    given: Function | bytes = field(repr=False)
    takes_out: bool
    gpu_arrays: str

    def __reduce__(self) -> tuple[object, ...]:
        return _Source, (self.packed, self.takes_out, self.gpu_arrays)

    @cached_property
    def packed(self) -> bytes:
        from autotune.extern.shipping import packed  # applying a record needs no cloudpickle

        return self.given if isinstance(self.given, bytes) else packed(self.given)

    @property
    def function(self) -> Function:
        if not isinstance(self.given, bytes):
            return self.given
        from autotune.extern.shipping import unpacked

        return unpacked(self.given)


@dataclass(frozen=True)
class PythonRecipe:
    source: _Source
    config: Config

    is_native = False
    tools = ()

    @property
    def writes_out(self) -> bool:
        return self.source.takes_out

    def compile(self, target: Target) -> bytes:
        return config_text(self.config).encode()

    def kernel(self, workload: Workload, target: Target, code: bytes) -> BaseKernel:
        if isinstance(target, CpuTarget):
            return PythonKernel(workload, self._bound(workload), self.writes_out)
        from autotune.extern.python_gpu import GpuFunctionKernel

        return GpuFunctionKernel(workload, self._bound(workload), self.writes_out)

    def launcher(self, workload: Workload, device: Device, code: bytes) -> Launchable:
        from autotune.extern.python_gpu import FunctionLauncher, GpuFunctionKernel

        kernel = GpuFunctionKernel(workload, self._bound(workload), self.writes_out)
        return FunctionLauncher(kernel, device, self.source.gpu_arrays)

    def _bound(self, workload: Workload) -> Function:
        return partial(self.source.function, **workload.options, **self.config)


class PythonKernel(BaseKernel):
    """The function is given what it was checked on: contiguous NumPy arrays."""

    def __init__(self, workload: Workload, function: Function, takes_out: bool) -> None:
        self.workload, self.usage = workload, Usage()
        self._function, self._takes_out = function, takes_out
        self._conform = conformity(workload.inputs)

    def __call__(self, *arrays: Any, out: Any = None, **scalars: float) -> Any:
        if DYNAMO in sys.modules and is_compiling():
            return uncompiled(self.__call__)(*arrays, out=out, **scalars)
        self.usage.calls += 1
        if self._takes_out or out is not None:
            return self._writing(*arrays, out=out, **scalars)
        if not scalars and self._conform(*arrays):
            return self._function(*arrays)
        check_arguments(self.workload, arrays, scalars)
        return on_arrays(lambda own, _: self._function(*self._packed(own), **scalars), arrays, None)

    def _packed(self, arrays: Sequence[Array]) -> list[Array]:
        pairs = list(zip(arrays, self.workload.inputs, strict=True))
        check_inputs(map(ArrayType.of, arrays), self.workload.inputs)
        return [np.asarray(array, expected.dtype.numpy, order="C") for array, expected in pairs]

    @cached_property
    def _writing(self) -> Kernel:
        """The function as the code of an ordinary kernel, which sees to `out`."""
        workload, function, takes_out = self.workload, self._function, self._takes_out
        count, first_out = len(workload.inputs), -len(workload.outputs)
        names, several = [*workload.scalars], workload.computation.several

        def call(*arguments: Array) -> bool:
            inputs, outs = arguments[:count], arguments[first_out:]
            scalars = dict(zip(names, arguments[count].tolist(), strict=True)) if names else {}
            for out in outs:
                for array in inputs:
                    if np.may_share_memory(out, array):
                        return False
            if takes_out:
                function(*inputs, out=outs if several else outs[0], **scalars)
                return True
            results = as_outputs(function(*inputs, **scalars), workload).values()
            for out, result in zip(outs, results, strict=True):
                out[...] = result
            return True

        return Kernel(workload, call)
