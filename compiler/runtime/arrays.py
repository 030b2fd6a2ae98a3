"""Making the arrays of a call, and checking those that are given."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autotune.compiler.dtypes import Array, ArrayType
from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.loopir import CACHE_LINE

ALIGNED_BYTES = 1 << 20  # aligning an output costs 2 µs, and saves about 6% of writing it


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An empty array that starts a cache line, so that no vector store straddles two."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)


def maker_of(array: ArrayType) -> Callable[[], Array]:
    make: Any = aligned if array.nbytes >= ALIGNED_BYTES else np.empty
    return partial(make, array.shape, array.dtype.numpy)


def check_type(found: ArrayType, expected: ArrayType, role: str) -> None:
    if found != expected:
        error = InvalidValueError if found.dtype is expected.dtype else InvalidTypeError
        raise error(f"{role} is {found}, and this kernel was built for {expected}.")
