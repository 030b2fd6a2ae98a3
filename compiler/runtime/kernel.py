"""A compiled workload as a function of NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.compiler.dtypes import Array, ArrayType
from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.runtime.loader import Call
from autotune.compiler.workload import Workload


class Kernel:
    """`kernel(x)` returns the result, and `kernel(x, out=y)` writes it to `y`."""

    origin, reason = "built", "its config was given"  # a Library sets its own

    def __init__(self, workload: Workload, call: Call) -> None:
        self.workload, self._call = workload, call
        self._inputs = [
            (n, array.shape, array.dtype.numpy) for n, array in enumerate(workload.inputs)
        ]
        self._shape, self._dtype = workload.output.shape, workload.output.dtype.numpy

    def __repr__(self) -> str:
        return f"<Kernel {self.workload}, {self.origin}>"

    def __call__(self, *arrays: Any, out: Array | None = None) -> Any:
        if len(arrays) != len(self._inputs):
            raise InvalidTypeError(
                f"{self.workload} takes {len(self._inputs)} array(s) and perhaps out=, "
                f"not {len(arrays)} positional arguments."
            )
        for place, shape, dtype in self._inputs:
            array = arrays[place]
            if not (
                type(array) is np.ndarray
                and array.dtype is dtype
                and array.shape == shape
                and array.flags.c_contiguous
            ):
                arrays = tuple(map(_conformed, arrays, self.workload.inputs))
                break
        if out is None:
            result = np.empty(self._shape, self._dtype)
            self._call(*arrays, result)
            return result if self._shape else result[()]
        ready = (
            type(out) is np.ndarray
            and out.dtype is self._dtype
            and out.shape == self._shape
            and out.flags.carray
        )
        if not (ready and self._call(*arrays, out)):
            self._check_out(out)
            out[...] = self(*arrays)
        return out

    def _check_out(self, out: object) -> None:
        if not isinstance(out, np.ndarray):
            raise InvalidTypeError(f"out must be a NumPy array, not {type(out).__name__}.")
        check_type(ArrayType.of(out), self.workload.output, "out")
        if not out.flags.writeable:
            raise InvalidValueError("out is read-only.")


def as_array(value: object) -> Array:
    """`value` as a plain array, unless that would change its meaning."""
    if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
        raise InvalidTypeError("a masked array would lose its mask. Pass x.filled(...) instead.")
    if hasattr(value, "__cuda_array_interface__"):
        raise InvalidTypeError("the array is on a GPU. Use target='cuda', or copy it to the host.")
    return np.asarray(value)


def _conformed(value: object, expected: ArrayType) -> Array:
    """`value` in row-major order and native byte order, copied if need be."""
    array = as_array(value)
    check_type(ArrayType.of(array), expected, "the input")
    return np.asarray(array, expected.dtype.numpy, order="C")


def check_type(found: ArrayType, expected: ArrayType, role: str) -> None:
    if found != expected:
        error = InvalidValueError if found.dtype is expected.dtype else InvalidTypeError
        raise error(f"{role} is {found}, and this kernel was built for {expected}.")
