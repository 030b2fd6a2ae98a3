"""Calling code that takes some inputs packed, with a cache for the packed forms of constants."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autotune.compiler.ir.dtypes import Array
from autotune.compiler.runtime.arrays import aligned


def frozen(array: Array) -> Array:
    """An immutable copy, whose memory is a `bytes` object."""
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    return np.ndarray(native.shape, native.dtype, native.tobytes())


class Packing:
    """Calls code that takes some inputs packed. One that is `frozen` is packed only once."""

    def __init__(
        self, call: Callable[..., bool], packers: Mapping[int, tuple[Callable[..., bool], int]]
    ) -> None:
        """`packers` maps an input's position to the code that packs it and its packed size."""
        self.call, self.packers = call, packers
        self._kept: dict[tuple[int, int], Array] = {}

    def __call__(self, *arguments: Any) -> bool:
        given = list(arguments)
        for place in self.packers:
            array = given[place]
            if (packed := self._kept.get(key := (place, id(array)))) is None:
                packed = self.packed(place, array)
                if type(array.base) is bytes and not array.flags.writeable:
                    self._kept[key] = packed
                    weakref.finalize(array, self._kept.pop, key, None)
            given[place] = packed
        return self.call(*given)

    def packed(self, place: int, array: Array) -> Array:
        """The array in the form that the code takes for the input at `place`."""
        if place not in self.packers:
            return array
        pack, size = self.packers[place]
        pack(array, result := aligned((size,), np.dtype(np.uint8)))
        return result
