"""A kernel as an operator of PyTorch's own, which torch.compile and torch.export leave whole."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from typing import Any

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.workloads.signatures import occurrences
from autotune.compiler.workloads.workload import Workload
from autotune.integrations.torch.tracing import refuse_grad

_libraries: list[Any] = []  # an operator lives as long as its library object


def register_torch_op(name: str, kernel: Callable[..., Any], workload: Workload) -> Any:
    """The operator takes the workload's arrays, and then perhaps its floats."""
    torch = importlib.import_module("torch")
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

    def without_derivative(keys: Any, *arguments: Any) -> Any:
        """Otherwise autograd and torch.func would take its result for a constant."""
        for tensor in arguments[:count]:
            refuse_grad(tensor)
        with torch._C._AutoDispatchBelowAutograd():
            return operator.default.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

    parameters = [f"Tensor {name}" for name in [*workload.operator.parameters][:count]]
    parameters += [f"float? {scalar}=None" for scalar in floats]
    results = ", ".join(["Tensor"] * len(workload.outputs))
    library = torch.library.Library(namespace, "FRAGMENT")
    schema = f"{own}({', '.join(parameters)}) -> ({results})"
    library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    for device in ("CPU", "CUDA"):
        library.impl(own, run, device)
    operator = getattr(getattr(torch.ops, namespace), own)
    library.impl(own, without_derivative, "Autograd", with_keyset=True)
    torch.library.register_fake(name, describe, lib=library)
    _libraries.append(library)
    return operator
