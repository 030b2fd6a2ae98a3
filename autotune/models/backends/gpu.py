"""A GPU as a model's backend. All of its work runs in order, on the default stream."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np

from autotune.compiler.codegen.binary import Binary
from autotune.compiler.errors import Error, OutOfMemoryError
from autotune.compiler.ir.dtypes import Array, ArrayType
from autotune.compiler.ir.integers import power_of_two
from autotune.compiler.runtime.cpu.chain import Step, chained
from autotune.compiler.runtime.cuda.driver import Device, current_ordinal, open_device
from autotune.compiler.runtime.cuda.launcher import launcher_for
from autotune.compiler.runtime.packing import Packing
from autotune.compiler.targets.cuda import CudaTarget
from autotune.models.backends.base import Handle
from autotune.models.weights import WeightData

SIZES_PER_DOUBLING = 8  # of blocks, so that arrays whose sizes vary can reuse each other's


class _Block:
    """GPU memory that returns to a free list when dropped, since freeing it would synchronise."""

    def __init__(self, pointer: int, spare: list[int]) -> None:
        self.pointer = pointer
        weakref.finalize(self, spare.append, pointer)

    def __int__(self) -> int:
        return self.pointer


class GpuBackend:
    def __init__(self, target: CudaTarget) -> None:
        self.target = target
        self._device = open_device(current_ordinal() if target.ordinal is None else target.ordinal)
        self._held, self._spare = ExitStack(), defaultdict[int, list[int]](list)
        self._constants = weakref.WeakValueDictionary[str, _Block]()
        weakref.finalize(self, _free, self._device, self._held).atexit = False

    def active(self) -> AbstractContextManager[object]:
        return self._device.current()

    def loaded(self, code: Binary) -> Packing:
        launch, place = launcher_for(self._device, code).launch, -1 - code.outputs

        def call(*handles: Handle) -> bool:
            launch([*map(int, handles)])
            return True

        def call_with_sizes(*own: Any) -> bool:
            launch([*map(int, own[:place] + own[place + 1 :])], 0, own[place].tolist())
            return True

        return Packing(call_with_sizes if code.symbols else call, {})

    def run_once(self, code: Binary, given: Array, result: Array) -> None:
        with self._device.memory(given.nbytes) as source, self._device.memory(result.nbytes) as out:
            self._device.upload(source, given)
            self.loaded(code)(source, out)
            self._device.download(result, out)

    def check_room(self, size: int) -> None:
        if size > (free := self._device.free_bytes()):
            raise OutOfMemoryError(
                f"the model's arrays need {size / 1e9:,.1f} GB, and GPU {self._device.ordinal} has "
                f"{free / 1e9:,.1f} GB free."
            )

    def chained(self, steps: Sequence[Step]) -> Callable[..., object]:
        return chained(steps)

    def maker(self, array: ArrayType) -> Callable[[], _Block]:
        return partial(self.arena, array.nbytes)

    def arena(self, size: int) -> _Block:
        size += -size % max(power_of_two(size) // SIZES_PER_DOUBLING // 2, 1)
        spare = self._spare[size]
        with suppress(IndexError):
            return _Block(spare.pop(), spare)
        return _Block(self._held.enter_context(self._device.memory(size)), spare)

    def put(self, inputs: Sequence[Array]) -> list[_Block]:
        blocks = [self.arena(array.nbytes) for array in inputs]
        for block, array in zip(blocks, inputs, strict=True):
            self._device.upload(block.pointer, array)
        return blocks

    def constant(self, weight: WeightData) -> _Block:
        held = self._constants.get(weight.digest)
        return held or self._constants.setdefault(weight.digest, self.put([weight.data])[0])

    def joined(self, parts: Sequence[_Block], array: ArrayType) -> _Block:
        whole, size = self.arena(array.nbytes), array.nbytes // max(len(parts), 1)
        for place, part in enumerate(parts):
            self._device.copy(whole.pointer + place * size, part.pointer, size)
        return whole

    def fixed(self, handle: _Block, start: int = 0, size: int | None = None) -> int:
        return handle.pointer + start

    def sizes(self, table: Array) -> Array:
        return table

    def fetch(self, handle: _Block, array: ArrayType) -> Array:
        self._device.download(found := np.empty(array.shape, array.dtype.numpy), handle.pointer)
        return found

    def results(
        self, handles: Sequence[_Block], types: Sequence[ArrayType], inputs: Sequence[Handle]
    ) -> list[Array]:
        return [*map(self.fetch, handles, types)]

    def wait(self) -> None:
        self._device.wait()


def _free(device: Device, held: ExitStack) -> None:
    with suppress(Error), device.current():  # after a fault or a fork there is nothing to free
        held.close()
