"""A model's weights as its kernels read them. Each is held once, for all the model's builds."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np

from autotune.compiler.ir.dtypes import Array
from autotune.compiler.ir.loopir import CACHE_LINE
from autotune.compiler.runtime.arrays import ALIGNED_BYTES, aligned


@dataclass(frozen=True, eq=False)
class WeightData:
    digest: str
    data: Array  # read-only bytes


class WeightPool:
    def __init__(self) -> None:
        self._held = WeakValueDictionary[str, Array]()

    def add(self, array: Array) -> WeightData:
        """A large array is not copied merely to align it."""
        if not array.flags.c_contiguous or (
            array.ctypes.data % CACHE_LINE and array.nbytes < ALIGNED_BYTES
        ):
            np.copyto(copy := aligned(array.shape, array.dtype), array)
            array = copy
        (view := array.reshape(-1).view(np.uint8)).flags.writeable = False
        return self.find(hashlib.sha256(view.data).hexdigest(), lambda: view)

    def find(self, digest: str, make: Callable[[], Array]) -> WeightData:
        if (data := self._held.get(digest)) is None:
            data = self._held[digest] = make()
        return WeightData(digest, data)
