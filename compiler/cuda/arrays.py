"""PyTorch, CuPy and PyCUDA arrays as a kernel sees them. None of the three is imported here."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from autotune.compiler.cuda.driver import current_ordinal, open_device, ordinal_of
from autotune.compiler.dtypes import ArrayType
from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.runtime.hosts import DLPACK_GPUS, refuse_grad, tensor_type
from autotune.compiler.runtime.strides import span_bytes


class DeviceArray(ABC):
    """A view of one library's array. What it makes is of that library, on that device."""

    ordinal: int
    pointer: int
    contiguous: bool
    strides: tuple[int, ...] | None  # in bytes; None if the memory does not hold the values

    def __init__(self, array: Any, own: ArrayType) -> None:
        self.array, self.type = array, own

    def overlaps(self, other: DeviceArray) -> bool:
        return self.pointer < other.end and other.pointer < self.end

    @property
    def end(self) -> int:
        dense = self.contiguous or not self.strides
        return self.pointer + (
            self.type.nbytes if dense else span_bytes(self.type, self.strides or ())
        )

    @abstractmethod
    def stream(self) -> int:
        """The caller's current stream on the array's device."""

    @abstractmethod
    def empty(self, wanted: ArrayType) -> Any: ...

    @abstractmethod
    def packed(self) -> Any:
        """A C-contiguous copy."""

    def assign(self, values: Any) -> None:
        with self._on_device():
            self.array[...] = values

    def _on_device(self) -> AbstractContextManager[object]:
        """While it is open, the library works on the array's device."""
        return nullcontext()


class _Torch(DeviceArray):
    def __init__(self, array: Any) -> None:
        super().__init__(array, tensor_type(array))
        self.torch = sys.modules["torch"]
        if not array.is_cuda:
            raise InvalidValueError(
                f"the tensor is on {array.device}, and this kernel is for a GPU."
            )
        refuse_grad(array)
        size = self.type.dtype.size
        self.strides = None if array.is_neg() else tuple(n * size for n in array.stride())
        self.ordinal, self.pointer = array.device.index, array.data_ptr()
        self.contiguous = array.is_contiguous() and not array.is_neg()

    def stream(self) -> int:
        return int(self.torch.cuda.current_stream(self.ordinal).cuda_stream)

    def empty(self, wanted: ArrayType) -> Any:
        return self.array.new_empty(wanted.shape, dtype=getattr(self.torch, wanted.dtype.value))

    def packed(self) -> Any:
        return self.array.resolve_neg().contiguous()


class _CuPy(DeviceArray):
    def __init__(self, array: Any) -> None:
        super().__init__(array, ArrayType.of(array))
        self.cupy = sys.modules["cupy"]
        self.ordinal, self.pointer = array.device.id, array.data.ptr
        self.contiguous, self.strides = array.flags.c_contiguous, array.strides

    def stream(self) -> int:
        return int(self.cupy.cuda.get_current_stream(self.ordinal).ptr)

    def empty(self, wanted: ArrayType) -> Any:
        with self._on_device():
            return self.cupy.empty(wanted.shape, wanted.dtype.numpy)

    def packed(self) -> Any:
        with self._on_device():
            return self.array.copy(order="C")

    def _on_device(self) -> AbstractContextManager[object]:
        guard: AbstractContextManager[object] = self.cupy.cuda.Device(self.ordinal)
        return guard


class _PyCuda(DeviceArray):
    """PyCUDA has no current stream, so its arrays use the default one."""

    def __init__(self, array: Any) -> None:
        super().__init__(array, ArrayType.of(array))
        self.pointer = array.ptr if array.size else 0
        self.ordinal = ordinal_of(self.pointer) if array.size else current_ordinal()
        self.contiguous, self.strides = array.flags.c_contiguous, array.strides
        if array.size and not open_device(self.ordinal).owns(self.pointer):
            raise InvalidValueError(
                "the array is not in its device's primary context. Import pycuda.autoprimaryctx "
                "rather than pycuda.autoinit."
            )

    def stream(self) -> int:
        return 0

    def empty(self, wanted: ArrayType) -> Any:
        with self._on_device():
            return type(self.array)(wanted.shape, wanted.dtype.numpy, self.array.allocator)

    def packed(self) -> Any:
        raise InvalidValueError("a PyCUDA array must be C-contiguous.")

    def _on_device(self) -> AbstractContextManager[object]:
        # PyCUDA frees memory through the context object that it was made under, so the caller's
        # own is better than ours, if it has the right one.
        context = sys.modules["pycuda.driver"].Context.get_current()
        theirs = context is not None and current_ordinal() == self.ordinal
        return nullcontext() if theirs else open_device(self.ordinal).current()


_LIBRARIES = (
    ("torch", "Tensor", _Torch),
    ("cupy", "ndarray", _CuPy),
    ("pycuda.gpuarray", "GPUArray", _PyCuda),
)


def device_array(value: object) -> DeviceArray | None:
    """The view of a GPU library's array, or None for anything else."""
    for module, name, view in _LIBRARIES:
        if module in sys.modules and isinstance(value, getattr(sys.modules[module], name)):
            return view(value)
    place = getattr(value, "__dlpack_device__", None)
    if place and place()[0] in DLPACK_GPUS:  # a result needs a library that can allocate it
        for module, _, view in _LIBRARIES[:2]:
            if module in sys.modules:
                return view(sys.modules[module].from_dlpack(value))
        raise InvalidTypeError(f"import PyTorch or CuPy, which can take {type(value)} by DLPack.")
    if hasattr(value, "__cuda_array_interface__"):
        raise InvalidTypeError(
            f"GPU arrays come from PyTorch, CuPy or PyCUDA, or by DLPack, not from {type(value)}."
        )
    return None
