"""A kernel's call as a node of autograd's graph. Its backward is another kernel's call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from autotune.compiler.errors import InvalidValueError

# From the places of the inputs that need a gradient: what computes those that have one, and their
# places. It takes the inputs, and then a gradient for each float result.
Gradient = Callable[[tuple[int, ...]], tuple[Callable[..., Any] | None, tuple[int, ...]]]


def needs_gradient(arrays: Sequence[Any]) -> bool:
    return bool(torch.is_grad_enabled()) and any(getattr(a, "requires_grad", 0) for a in arrays)


def recorded(run: Callable[..., Any], gradient: Gradient, arrays: Sequence[Any]) -> Any:
    if torch._C._are_functorch_transforms_active():
        raise InvalidValueError("torch.func cannot differentiate a kernel. Use torch.autograd.")
    return KernelCall.apply(run, gradient, *arrays)


class KernelCall(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, run: Callable[..., Any], gradient: Gradient, *arrays: Any) -> Any:
        context.save_for_backward(*(own if torch.is_tensor(own) else None for own in arrays))
        context.others = [None if torch.is_tensor(own) else own for own in arrays]
        found = run(*arrays)
        results = found if isinstance(found, tuple) else [found]
        context.gradient, context.floats = gradient, [own.is_floating_point() for own in results]
        return found

    @staticmethod
    def backward(context: Any, *given: Any) -> tuple[Any, ...]:
        pairs = zip(context.saved_tensors, context.others, strict=True)
        arrays = [other if tensor is None else tensor for tensor, other in pairs]
        wanted = (place for place, needs in enumerate(context.needs_input_grad[2:]) if needs)
        run, places = context.gradient(tuple(wanted))
        seeds = (seed for seed, is_float in zip(given, context.floats, strict=True) if is_float)
        found = run(*arrays, *seeds) if run else ()
        by_place = dict(zip(places, found if isinstance(found, tuple) else [found], strict=True))
        return None, None, *map(by_place.get, range(len(arrays)))
