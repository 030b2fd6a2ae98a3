"""Which nodes of an ATen graph kernels take."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx.experimental.symbolic_shapes import free_symbols

from autotune.compiler.graph.importers.aten import capturing
from autotune.compiler.graph.importers.aten.source import UNKNOWN, refusal

DEVICES = ("cpu", "cuda")


def values_of(node: Any) -> list[Any]:
    """The examples of its results."""
    found = node.meta.get("val")
    return [*found] if isinstance(found, tuple | list) else [found]


def tensor_operands(node: Any) -> list[Any]:
    """Its sizes are no operands, since they follow from the shapes of the graph's inputs."""
    return [
        own
        for own in node.all_input_nodes
        if not isinstance(own.meta.get("val"), torch.SymInt | int)
    ]


def symbols_of(node: Any) -> Iterator[str]:
    for value in (each for own in (node, *node.all_input_nodes) for each in values_of(own)):
        sizes = value.shape if torch.is_tensor(value) else [value]
        yield from (str(s) for n in sizes if isinstance(n, torch.SymInt) for s in free_symbols(n))


def is_view(node: Any) -> bool:
    own = node.args[0] if capturing.is_item(node) else node
    return bool(getattr(own.target, "is_view", False))


def device_of(node: Any) -> Any:
    return next(own.device for own in values_of(node) if torch.is_tensor(own))


def reason_against(node: Any, sizes: Mapping[str, int]) -> str | None:
    """Why it stays in PyTorch, if it does. `sizes` has an example of each known symbol."""
    if not capturing.is_known(node):
        return UNKNOWN
    operands = tensor_operands(node)
    read = [user for user in node.users if capturing.is_item(user)] or [node]
    tensors = [own.meta.get("val") for own in (*operands, *read)]
    if not all(torch.is_tensor(own) and own.layout is torch.strided for own in tensors):
        return "an operand is no dense tensor, and no whole number"
    if not sizes.keys() >= {*symbols_of(node)}:
        return "a size depends on the data"
    if len({own.device for own in tensors}) > 1 or tensors[0].device.type not in DEVICES:
        return "its tensors are not all on the CPU, or all on one NVIDIA GPU"
    if any(capturing.size_of(n) == 0 for own in tensors for n in own.shape):
        return "a tensor is empty"
    if not (
        is_view(node) or all(map(is_non_overlapping_and_dense_or_false, tensors[len(operands) :]))
    ):
        return "its result has gaps between its elements"
    types = [capturing.described(capturing.name_of(own), own.meta["val"]) for own in operands]
    return refusal(capturing.call_of(node), types, sizes)
