"""PyTorch's tracers and autograd, neither of which can see into a kernel."""

from __future__ import annotations

import sys
from typing import Any

import torch

from autotune.compiler.errors import InvalidValueError


def is_recorded() -> bool:
    """A quick test of whether a tracer, vmap or forward-mode autograd may be active."""
    return bool(
        torch.autograd.forward_ad._current_level >= 0
        or torch.utils._python_dispatch.is_in_torch_dispatch_mode()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


def refuse_recording(tensor: Any) -> None:
    """Raise if anything would record this use of the tensor, and so miss what the kernel does."""
    if tensor.requires_grad and torch.is_grad_enabled():
        raise InvalidValueError(
            "the tensor requires grad, and this call has no gradient: it has out=, or runs a "
            "model's file or a kernel with its own source. Detach it, or use torch.no_grad()."
        )
    refuse_transforms(tensor)


def refuse_transforms(tensor: Any) -> None:
    """Raise under a tracer or a transform, which would record only the result's allocation."""
    fx = sys.modules.get("torch.fx.experimental.proxy_tensor")
    refuse_tangent(tensor)
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    is_wrapped |= torch._is_functional_tensor(tensor)
    if is_wrapped or torch._C._is_tracing() or (fx and fx.get_proxy_mode()):
        raise InvalidValueError(
            "a trace or a transform cannot see into a kernel. Call the operator that "
            "kernel.register_torch_op gives; or, for a gradient, use torch.autograd."
        )


def refuse_tangent(tensor: Any) -> None:
    """Forward mode would treat the result as constant."""
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise InvalidValueError("the tensor has a tangent, and kernels have reverse mode alone.")
