"""PyTorch's tensors in the host's memory. Nothing is copied."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.ir.dtypes import Array, ArrayType, DType
from autotune.compiler.runtime.cpu.loader import Call, share_openmp
from autotune.compiler.runtime.hosts import ON_GPU
from autotune.compiler.workloads.workload import Workload
from autotune.integrations.torch.tracing import is_recorded, refuse_recording, refuse_transforms


def is_dense(tensor: Any) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def layout_key(tensor: Any) -> Any:
    return is_dense(tensor) and (tensor.shape, tensor.stride(), tensor.dtype)


def tensor_type(tensor: Any) -> ArrayType:
    return ArrayType(DType.named(str(tensor.dtype).removeprefix("torch.")), tuple(tensor.shape))


def type_and_strides(tensor: Any) -> tuple[ArrayType, tuple[int, ...]]:
    refuse_transforms(tensor)
    return tensor_type(tensor), tensor.stride()


def mark_written(tensor: Any) -> None:
    torch.autograd.graph.increment_version(tensor)


def to_numpy(tensor: Any, *, written: bool = False) -> Array:
    if tensor.is_cuda:
        raise InvalidTypeError(ON_GPU)
    refuse_recording(tensor)
    if written and tensor.is_neg():
        raise InvalidValueError("out is a negated view. Pass a plain tensor.")
    tensor = tensor.detach() if tensor.requires_grad else tensor
    share_openmp(torch._C.__file__)
    try:
        tensor = tensor.resolve_neg() if tensor.is_neg() else tensor
        if tensor.dtype is torch.bfloat16:
            return np.asarray(tensor.view(torch.int16).numpy().view(DType.bf16.numpy))
        return np.asarray(tensor.numpy())
    except (TypeError, RuntimeError) as error:
        raise InvalidTypeError(f"the tensor is no plain array in memory: {error}") from None


def from_numpy(result: Any) -> Any:
    array = np.asarray(result)
    if array.dtype.kind == "V":  # bf16 is the one dtype of ours that NumPy does not know
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class TensorCall:
    """Runs code on tensors where they lie, which is quicker than going through NumPy."""

    def __init__(self, workload: Workload) -> None:
        self._inputs, self._outputs = (
            [(array.shape, getattr(torch, array.dtype.value)) for array in arrays]
            for arrays in (workload.inputs, workload.outputs)
        )
        self._kinds = (torch.Tensor, torch.nn.Parameter)
        share_openmp(torch._C.__file__)

    def __call__(self, call: Call, tensors: Sequence[Any], scalars: Sequence[Array]) -> list[Any]:
        """Return the results, or do nothing and return [] if a tensor needs any conversion."""
        if is_recorded():
            return []
        for tensor, (shape, dtype) in zip(tensors, self._inputs, strict=True):
            if not (
                type(tensor) in self._kinds
                and tensor.is_cpu
                and tensor.layout is torch.strided
                and tensor.dtype is dtype
                and tensor.shape == shape
                and tensor.is_contiguous()
                and not (tensor.is_neg() or (tensor.requires_grad and torch.is_grad_enabled()))
            ):
                return []
        results = [tensors[0].new_empty(shape, dtype=dtype) for shape, dtype in self._outputs]
        inputs, outputs = [t.data_ptr() for t in tensors], [t.data_ptr() for t in results]
        return results if all(inputs) and all(outputs) and call(*inputs, *scalars, *outputs) else []
