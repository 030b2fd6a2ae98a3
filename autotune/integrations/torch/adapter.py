"""PyTorch as `compiler.runtime.frameworks` asks for it."""

from autotune.compiler.runtime.frameworks import Adapter
from autotune.integrations.torch import autograd, gpu, ops, tensors


class _TorchAdapter:
    to_numpy = staticmethod(tensors.to_numpy)
    from_numpy = staticmethod(tensors.from_numpy)
    mark_written = staticmethod(tensors.mark_written)
    layout_key = staticmethod(tensors.layout_key)
    type_and_strides = staticmethod(tensors.type_and_strides)
    direct_call = staticmethod(tensors.TensorCall)
    device_array = staticmethod(gpu.GpuTensor)
    needs_gradient = staticmethod(autograd.needs_gradient)
    recorded = staticmethod(autograd.recorded)
    register_operator = staticmethod(ops.register_torch_op)


ADAPTER: Adapter = _TorchAdapter()
