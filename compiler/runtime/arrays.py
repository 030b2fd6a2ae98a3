"""Making the arrays of a call, and checking those that are given."""

import math
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.ir.dtypes import Array, ArrayType
from autotune.compiler.ir.loopir import CACHE_LINE

ALIGNED_BYTES = 1 << 20  # aligning an output costs 2 µs, and saves about 6% of writing it
# glibc maps an array of 32 MiB afresh, and its page faults took three times as long as writing it.
RECYCLED_BYTES = range(30 << 20, (256 << 20) + 1)

_spare = deque[Array](maxlen=2)  # buffers to reuse; one pool per process, like malloc's heap


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An empty array that starts a cache line, so that no vector store straddles two."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)


def maker_of(array: ArrayType) -> Callable[[], Array]:
    make: Any = aligned if array.nbytes >= ALIGNED_BYTES else np.empty
    make = _recycled if array.nbytes in RECYCLED_BYTES else make
    return partial(make, array.shape, array.dtype.numpy)


class _Lease:
    """The base of an array and of all its views. When the last is freed, the memory is reused."""

    def __init__(self, memory: Array) -> None:
        # The finalizer also holds the memory, but drops it at exit, when a thread may still write.
        self.__array_interface__, self._memory = memory.__array_interface__, memory
        weakref.finalize(self, _spare.append, memory).atexit = False


def _recycled(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    size, memory = math.prod(shape) * dtype.itemsize, None
    with suppress(IndexError):
        memory = _spare.pop()
    if memory is None or not size <= memory.size <= 2 * size:
        memory = aligned((size,), np.dtype(np.uint8))
    return np.asarray(_Lease(memory))[:size].view(dtype).reshape(shape)


def check_type(found: ArrayType, expected: ArrayType, role: str) -> None:
    if found != expected:
        error = InvalidValueError if found.dtype is expected.dtype else InvalidTypeError
        raise error(f"{role} is {found}, and this kernel expects {expected}.")


def check_inputs(found: Iterable[ArrayType], expected: Sequence[ArrayType]) -> None:
    for place, (given, wanted) in enumerate(zip(found, expected, strict=True), 1):
        check_type(given, wanted, f"input {place} of {len(expected)}")
