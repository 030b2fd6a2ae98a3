"""A model's backends for PyTorch's tensors, which kernels read and write where they lie."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import torch

from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.ir.loopir import GPU_LOAD_BYTES
from autotune.compiler.runtime.cpu.chain import Step
from autotune.compiler.runtime.cpu.loader import share_openmp
from autotune.compiler.targets import Target
from autotune.compiler.targets.cuda import CudaTarget
from autotune.integrations.torch.tensors import from_numpy
from autotune.models.backends.base import Backend, Handle
from autotune.models.backends.host import HostBackend


def backend_for(target: Target) -> Backend:
    if isinstance(target, CudaTarget):
        from autotune.models.backends.gpu import GpuBackend  # which needs the driver

        base: Any = GpuBackend
        device = torch.device("cuda", target.ordinal)
    else:
        share_openmp(torch._C.__file__)
        base, device = HostBackend, torch.device("cpu")

    class OnTensors(base):  # type: ignore[misc]
        """The handle of an input or a result is a contiguous tensor."""

        def chained(self, steps: Sequence[Step]) -> Callable[..., object]:
            chain = super().chained(steps)
            return lambda *tensors: chain(*[own.data_ptr() for own in tensors])

        def maker(self, array: ArrayType) -> Callable[[], Handle]:
            dtype = getattr(torch, array.dtype.value)
            return partial(torch.empty, array.shape, dtype=dtype, device=device)

        def put(self, inputs: Sequence[Any]) -> Sequence[Handle]:
            if base is HostBackend:
                return inputs
            return [own.clone() if own.data_ptr() % GPU_LOAD_BYTES else own for own in inputs]

        def results(
            self, handles: Sequence[Handle], types: Sequence[ArrayType], inputs: Sequence[Handle]
        ) -> list[Any]:
            found, taken = [], {*map(id, inputs)}
            for own, array in zip(handles, types, strict=True):
                if not isinstance(own, torch.Tensor):  # a constant
                    own = from_numpy(self.fetch(own, array).copy()).to(device)
                elif id(own) in taken:
                    own = own.clone()
                taken.add(id(own))
                # Autograd treats a view differently, so the shape is changed in place.
                found.append(own if own.shape == array.shape else own.resize_(array.shape))
            return found

    return cast(Backend, OnTensors(target))


@contextmanager
def on_default_stream(device: Any) -> Iterator[list[Any]]:
    """A model's kernels use a GPU's default stream. The block lists the tensors that it makes."""
    theirs, ours, made = (
        torch.cuda.current_stream(device),
        torch.cuda.default_stream(device),
        list[Any](),
    )
    if theirs == ours:
        yield made
        return
    ours.wait_stream(theirs)
    with torch.cuda.stream(ours):
        yield made
    theirs.wait_stream(ours)
    for tensor in made:
        tensor.record_stream(theirs)
