"""A Python function on a GPU's arrays: those of its caller, or views of the tuner's memory."""

from __future__ import annotations

import importlib
import operator
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from autotune.compiler.errors import InvalidTypeError, WrongResultError
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.runtime.arrays import check_type
from autotune.compiler.runtime.base import BaseKernel, Usage
from autotune.compiler.runtime.cuda.arrays import DeviceArray, device_array
from autotune.compiler.runtime.cuda.driver import Device
from autotune.compiler.runtime.cuda.pycuda_context import pycuda_on
from autotune.compiler.runtime.frameworks import DYNAMO, is_compiling, uncompiled
from autotune.compiler.workloads.workload import Workload
from autotune.extern.results import check_arguments, each_result


class GpuFunctionKernel(BaseKernel):
    def __init__(self, workload: Workload, function: Callable[..., Any], takes_out: bool) -> None:
        self.workload, self.usage = workload, Usage()
        self.function, self.takes_out = function, takes_out
        # Set by a first call: quick tests of the inputs, and makers of outputs that are like them.
        self._getters: list[Callable[[Any], int]] = []
        self._makers: list[Callable[[Any], tuple[Any, int]]] = []

    def __call__(self, *arrays: Any, out: Any = None, **scalars: float) -> Any:
        if DYNAMO in sys.modules and is_compiling():
            return uncompiled(self.__call__)(*arrays, out=out, **scalars)
        self.usage.calls += 1
        is_usual = len(arrays) == len(self._getters) > 0 and not scalars
        if not (is_usual and all(map(operator.call, self._getters, arrays))):
            arrays = self._packed(arrays, scalars)
        if self.takes_out:
            made = tuple(make(arrays[0])[0] for make in self._makers)
            result = made if self.workload.computation.several else made[0]
            self.function(*arrays, out=result, **scalars)
        else:
            result = self.function(*arrays, **scalars)
        if out is None:
            return result
        copy_results(result, out, self.workload)
        return out

    def _packed(self, arrays: Sequence[Any], scalars: dict[str, float]) -> tuple[Any, ...]:
        workload = self.workload
        check_arguments(workload, arrays, scalars)
        views = [*map(_view, arrays, workload.inputs)]
        self._makers = [*map(views[0].maker, workload.outputs)] if self.takes_out else []
        self._getters = [*map(views[0].address_getter, workload.inputs)]
        return tuple((view if view.contiguous else view.packed()).array for view in views)


def copy_results(result: Any, out: Any, workload: Workload) -> None:
    outs = out if workload.computation.several else [out]
    if not (isinstance(outs, tuple | list) and len(outs) == len(workload.outputs)):
        raise InvalidTypeError(f"out must be a tuple of {len(workload.outputs)} arrays.")
    results = each_result(result, workload).items()
    for (name, given), target, expected in zip(results, outs, workload.outputs, strict=True):
        if not (view := device_array(given)) or view.type != expected:
            found = view.type if view else f"of type {type(given).__name__}"
            raise WrongResultError(f"{name} is {found}, and should be {expected} on the GPU")
        _view(target, expected).assign((view if view.contiguous else view.packed()).array)


def _view(array: Any, expected: ArrayType) -> DeviceArray:
    if not (view := device_array(array)):
        raise InvalidTypeError(
            "on a GPU, a Python kernel takes the arrays of PyTorch, CuPy or PyCUDA, not "
            f"{type(array).__name__}."
        )
    check_type(view.type, expected, "the array")
    return view


class FunctionLauncher:
    """Runs the function on the tuner's memory. With no outputs given, its results are dropped."""

    def __init__(self, kernel: GpuFunctionKernel, device: Device, library: str) -> None:
        self._kernel, self.device = kernel, device
        self._array_at = lru_cache(None)(lambda *place: _array_at(library, device, *place))

    def launch(
        self, pointers: Sequence[int], stream: int = 0, scalars: Sequence[float] = ()
    ) -> None:
        kernel, workload = self._kernel, self._kernel.workload
        count, several = len(workload.inputs), workload.computation.several
        with pycuda_on(self.device):  # PyTorch and CuPy follow the thread's current context
            arrays = [*map(self._array_at, pointers, (*workload.inputs, *workload.outputs))]
            inputs, outs = arrays[:count], tuple(arrays[count:])
            out = outs if several or not outs else outs[0]
            floats = dict(zip(workload.scalars, scalars, strict=True))
            try:
                if kernel.takes_out:
                    kernel.function(*inputs, out=out, **floats)
                elif outs:
                    copy_results(kernel.function(*inputs, **floats), out, workload)
                else:
                    kernel.function(*inputs, **floats)
            except Exception:
                self.device.wait()  # raises if a fault has ruined the context for later trials
                raise


def _array_at(library: str, device: Device, pointer: int, array: ArrayType) -> Any:
    if library == "pycuda":
        gpuarray = importlib.import_module("pycuda.gpuarray")
        return gpuarray.GPUArray(array.shape, array.dtype.numpy, gpudata=pointer)
    # The interface has no name for bf16, so the memory goes as bytes.
    interface = {"shape": (array.nbytes,), "typestr": "|u1", "data": (pointer, False), "version": 2}
    memory = SimpleNamespace(__cuda_array_interface__=interface)
    module = importlib.import_module(library)
    if library == "cupy":
        return module.asarray(memory).view(array.dtype.numpy).reshape(array.shape)
    tensor = module.as_tensor(memory, device=f"cuda:{device.ordinal}")
    return tensor.view(getattr(module, array.dtype.value)).reshape(array.shape)
