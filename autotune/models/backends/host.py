"""The processor as a model's backend."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from autotune.compiler.errors import OutOfMemoryError
from autotune.compiler.ir.dtypes import Array, ArrayType
from autotune.compiler.runtime.arrays import aligned, maker_of
from autotune.compiler.runtime.cpu.chain import Step, chained, chained_natively
from autotune.compiler.runtime.cpu.loader import load
from autotune.compiler.runtime.packing import Packing
from autotune.compiler.system.quotas import memory_left
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.models.backends.base import Code
from autotune.models.weights import WeightData

_NOTHING = nullcontext()


def _bytes_of(array: Array) -> Any:
    return array.reshape(-1).view(np.uint8)


class HostBackend:
    """The processor, or a GPU that is simulated on it. A handle is an array of any shape."""

    def __init__(self, target: Target) -> None:
        self.target, self._native = target, isinstance(target, CpuTarget)

    def active(self) -> AbstractContextManager[object]:
        return _NOTHING

    def loaded(self, code: Code) -> Packing:
        if isinstance(self.target, CpuTarget):
            call = load(code, self.target.threads)
            return call if isinstance(call, Packing) else Packing(call, {})
        from autotune.compiler.runtime.cuda.kernel import simulated

        return Packing(simulated(code, self.target), {})

    def run_once(self, code: Code, given: Array, result: Array) -> None:
        self.loaded(code)(given, result)

    def check_room(self, size: int) -> None:
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if size > (memory := min(physical, memory_left())):
            raise OutOfMemoryError(
                f"the model's arrays need {size / 1e9:,.1f} GB, and this process can have "
                f"{memory / 1e9:,.1f} GB."
            )

    def chained(self, steps: Sequence[Step]) -> Callable[..., object]:
        return (chained_natively if self._native else chained)(steps)

    def maker(self, array: ArrayType) -> Callable[[], Array]:
        return maker_of(array)

    def arena(self, size: int) -> Array:
        return aligned((size,), np.dtype(np.uint8))

    def put(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return inputs

    def constant(self, weight: WeightData) -> Array:
        return weight.data

    def joined(self, parts: Sequence[Array], array: ArrayType) -> Array:
        return np.frombuffer(bytearray().join(map(_bytes_of, parts)), array.dtype.numpy)

    def fixed(self, handle: Array, start: int = 0, size: int | None = None) -> Any:
        part = _bytes_of(handle)[start:][:size]
        return part.ctypes.data if self._native else part

    def sizes(self, table: Array) -> Any:
        return self.fixed(table)

    def fetch(self, handle: Array, array: ArrayType) -> Array:
        return np.ndarray(array.shape, array.dtype.numpy, handle)

    def results(
        self, handles: Sequence[Array], types: Sequence[ArrayType], inputs: Sequence[Array]
    ) -> list[Array]:
        found, taken = [], [*map(id, inputs)]
        for handle, array in zip(handles, types, strict=False):
            if id(handle) in taken or not handle.flags.writeable:
                handle = self.fetch(handle, array).copy()
            taken.append(id(handle))
            found.append(handle if handle.shape == array.shape else handle.reshape(array.shape))
        return found

    def wait(self) -> None:
        """Nothing to do: calls on the host are synchronous."""
