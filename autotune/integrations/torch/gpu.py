"""PyTorch's tensors on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.runtime.cuda.arrays import DeviceArray
from autotune.integrations.torch.tensors import is_dense, tensor_type
from autotune.integrations.torch.tracing import is_recorded, refuse_recording


class GpuTensor(DeviceArray):
    def __init__(self, tensor: Any) -> None:
        if not is_dense(array := tensor):
            raise InvalidTypeError("the tensor is sparse or nested, and kernels take dense ones.")
        self.array, self.type = array, tensor_type(array)
        if not array.is_cuda:
            raise InvalidValueError(
                f"the tensor is on {array.device}, and this kernel is for a GPU."
            )
        refuse_recording(array)
        size = self.type.dtype.size
        self.strides = None if array.is_neg() else tuple(n * size for n in array.stride())
        self.ordinal, self.pointer = array.device.index, array.data_ptr()
        self.contiguous = array.is_contiguous() and not array.is_neg()
        # torch.compile's code calls this too. The public API builds an object, costing
        # microseconds.
        self.current_stream = partial(torch._C._cuda_getCurrentRawStream, self.ordinal)
        self.is_recorded = is_recorded
        # Autograd must not use values that it saved before they were overwritten.
        self.mark_written = torch.autograd.graph.increment_version

    def address_getter(self, wanted: ArrayType) -> Callable[[Any], int]:
        device, shape = self.array.device, wanted.shape
        kind, dtype, grad_enabled = torch.Tensor, self._dtype(wanted), torch.is_grad_enabled

        def address(array: Any) -> Any:
            try:
                return (
                    isinstance(array, kind)
                    and array.shape == shape
                    and array.dtype is dtype
                    and array.device == device
                    and array.is_contiguous()
                    and not (array.is_neg() or (array.requires_grad and grad_enabled()))
                    and array.data_ptr()
                )
            except RuntimeError:  # it is sparse or nested
                return 0

        return address

    def maker(self, wanted: ArrayType) -> Callable[[Any], tuple[Any, int]]:
        shape, dtype = wanted.shape, self._dtype(wanted)
        return lambda like: (array := like.new_empty(shape, dtype=dtype), array.data_ptr())

    def _dtype(self, wanted: ArrayType) -> Any:
        return getattr(torch, wanted.dtype.value)

    def packed(self) -> DeviceArray:
        return GpuTensor(self.array.resolve_neg().contiguous())
