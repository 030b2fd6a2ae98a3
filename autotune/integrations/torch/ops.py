"""A kernel as an operator of PyTorch's own, which torch.compile and torch.export leave whole."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

import torch

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.runtime.base import BaseKernel
from autotune.compiler.workloads.signatures import occurrences
from autotune.integrations.torch.autograd import needs_gradient, recorded
from autotune.integrations.torch.tracing import refuse_recording, refuse_tangent

_libraries: list[Any] = []  # an operator lives as long as its library object


def register_torch_op(name: str, kernel: BaseKernel) -> Any:
    """The operator takes the workload's arrays, and then perhaps its floats."""
    workload = kernel.workload
    if not (match := re.fullmatch(r"([A-Za-z_]\w*)::([A-Za-z_]\w*)", str(name), re.ASCII)):
        raise InvalidValueError(f"a PyTorch operator is named like myapp::top1, not {name!r}.")
    namespace, own = match.groups()
    if hasattr(getattr(torch.ops, namespace), own):
        raise InvalidValueError(f"PyTorch has an operator {name} already. Choose another name.")
    count, floats, several = len(workload.inputs), workload.scalars, workload.computation.several

    def run(*arguments: Any) -> Any:
        given = zip(floats, arguments[count:], strict=False)
        return kernel(*arguments[:count], **{n: value for n, value in given if value is not None})

    def describe(*arguments: Any) -> Any:
        found = occurrences(workload.signature).items()
        sizes = {symbol: own.size(arguments[own.place].shape) for symbol, own in found}
        results = []
        for output in workload.results:
            shape, dtype = output.at(sizes).shape, getattr(torch, output.dtype.value)
            results.append(arguments[0].new_empty(shape, dtype=dtype))
        return tuple(results) if several else results[0]

    @cache
    def backward(wanted: tuple[int, ...]) -> tuple[Any, tuple[int, ...]]:
        """It is an operator too, so that torch.compile can trace it."""
        other, places = kernel.backward(wanted)
        return other and register_torch_op(
            f"{name}_grad_{'_'.join(map(str, wanted))}", other
        ), places

    def with_autograd(keys: Any, *arguments: Any) -> Any:
        tensors, numbers = arguments[:count], arguments[count:]

        def below(*given: Any) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                rest = keys & torch._C._after_autograd_keyset
                return operator.default.redispatch(rest, *given, *numbers)

        def gradient(wanted: tuple[int, ...]) -> Any:
            other, places = backward(wanted)
            return other and (lambda *given: other(*given, *numbers)), places

        for tensor in tensors:
            refuse_tangent(tensor)
            if tensor.requires_grad and torch.is_grad_enabled() and not kernel.kernel_for:
                refuse_recording(tensor)
        return recorded(below, gradient, tensors) if needs_gradient(tensors) else below(*tensors)

    parameters = [f"Tensor {name}" for name in [*workload.operator.parameters][:count]]
    parameters += [f"float? {scalar}=None" for scalar in floats]
    results = ", ".join(["Tensor"] * len(workload.outputs))
    library = torch.library.Library(namespace, "FRAGMENT")
    schema = f"{own}({', '.join(parameters)}) -> ({results})"
    library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    for device in ("CPU", "CUDA"):
        library.impl(own, run, device)
    operator = getattr(getattr(torch.ops, namespace), own)
    library.impl(own, with_autograd, "Autograd", with_keyset=True)
    torch.library.register_fake(name, describe, lib=library)
    _libraries.append(library)
    return operator
