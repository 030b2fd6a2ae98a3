"""PyTorch, CuPy and PyCUDA arrays as a kernel sees them. None of the three is imported here."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from autotune.compiler.cuda.driver import current_ordinal, open_device, ordinal_of
from autotune.compiler.dtypes import ArrayType, DType
from autotune.compiler.errors import InvalidTypeError, InvalidValueError


class DeviceArray(ABC):
    """A view of one library's array. What it makes is of that library, on that device."""

    ordinal: int
    pointer: int
    contiguous: bool

    def __init__(self, array: Any, dtype: str) -> None:
        self.array, self.type = array, ArrayType(DType.named(dtype), tuple(array.shape))

    def overlaps(self, other: DeviceArray) -> bool:
        ends = self.pointer + self.type.nbytes, other.pointer + other.type.nbytes
        return self.pointer < ends[1] and other.pointer < ends[0]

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
        super().__init__(array, str(array.dtype).removeprefix("torch."))
        self.torch = sys.modules["torch"]
        if not array.is_cuda:
            raise InvalidValueError(
                f"the tensor is on {array.device}, and this kernel is for a GPU."
            )
        if array.requires_grad and self.torch.is_grad_enabled():
            raise InvalidValueError("the tensor requires grad, and kernels have none. Detach it.")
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
        super().__init__(array, array.dtype.name)
        self.cupy = sys.modules["cupy"]
        self.ordinal, self.pointer = array.device.id, array.data.ptr
        self.contiguous = array.flags.c_contiguous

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
        super().__init__(array, array.dtype.name)
        self.pointer = array.ptr if array.size else 0
        self.ordinal = ordinal_of(self.pointer) if array.size else current_ordinal()
        self.contiguous = array.flags.c_contiguous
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
    if hasattr(value, "__cuda_array_interface__"):
        raise InvalidTypeError(f"GPU arrays come from PyTorch, CuPy or PyCUDA, not {type(value)}.")
    return None
