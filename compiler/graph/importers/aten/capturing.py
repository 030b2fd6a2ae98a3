"""From the nodes of PyTorch's FX graphs to plain data."""

import operator
from typing import Any

import torch

from autotune.compiler.graph.importers.aten.elementwise import COMPARISONS
from autotune.compiler.graph.importers.aten.graphs import KEPT_ELEMENTS, Call, Tensor
from autotune.compiler.graph.importers.aten.table import TABLE, entry_of
from autotune.compiler.ir.dtypes import Array, DType

# Arguments that only say what kind of tensor the result is, which its type does too.
_OF_THE_RESULT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


def operator_of(node: Any) -> str:
    """Its name in the table, if it is ATen's."""
    name = str(node.target) if isinstance(node.target, torch._ops.OpOverload) else ""
    return name.removeprefix("aten.") or str(getattr(node.target, "__name__", node.target))


def is_known(node: Any) -> bool:
    is_aten = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"
    return is_aten and entry_of(operator_of(node)) in TABLE and not node.target._schema.is_mutable


def is_item(node: Any) -> bool:
    """Whether it takes one of another node's results."""
    return node.op == "call_function" and node.target is operator.getitem


def name_of(node: Any) -> str:
    return f"{node.args[0].name}.{node.args[1]}" if is_item(node) else str(node.name)


def size_of(size: Any) -> int | str:
    expression = size.node.expr if isinstance(size, torch.SymInt) else size
    return str(expression) if getattr(expression, "free_symbols", None) else int(expression)


def described(name: str, value: Any) -> Tensor:
    return Tensor(name=name, dtype=_named(value.dtype), shape=[*map(size_of, value.shape)])


def weight_of(name: str, tensor: Any) -> tuple[Tensor, Array]:
    """The array shares the tensor's memory."""
    own = tensor.detach().resolve_neg()
    is_brain_float = own.dtype is torch.bfloat16
    array = own.view(torch.int16).numpy().view(DType.bf16.numpy) if is_brain_float else own.numpy()
    values = own.flatten().tolist() if own.numel() <= KEPT_ELEMENTS else None
    return described(name, own).model_copy(update={"values": values}), array


def call_of(node: Any) -> Call:
    """Its arguments are in the order of its schema, with their defaults."""
    formals = node.target._schema.arguments if is_known(node) else []
    given = dict(zip((own.name for own in formals), node.args, strict=False)) | node.kwargs
    kept = [own for own in formals if not (own.kwarg_only and own.name in _OF_THE_RESULT)]
    values = {own.name: _plain(given.get(own.name, own.default_value)) for own in kept}
    named = {own.name: values.pop(own.name) for own in kept if own.kwarg_only}
    if formals and entry_of(operator_of(node)) in COMPARISONS:
        operands = (_example(own) for own in node.args[:2])
        named["common"] = {"dtype": _named(torch.result_type(*operands))}
    arguments = [*values.values()] if formals else _plain(node.all_input_nodes)
    if isinstance(found := node.meta.get("val"), tuple | list):
        read = {user.args[1] for user in node.users if is_item(user) and user.users}
        pairs = enumerate(found)
        results = [
            described(f"{node.name}.{n}", own) if n in read and torch.is_tensor(own) else None
            for n, own in pairs
        ]
    else:
        results = [described(node.name, found) if torch.is_tensor(found) else None]
    return Call(
        name=node.name,
        operator=operator_of(node),
        arguments=arguments,
        named=named,
        results=results,
    )


def _named(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _example(operand: Any) -> Any:
    own = operand.meta["val"] if isinstance(operand, torch.fx.Node) else operand
    return 0 if isinstance(own, torch.SymInt) else own


def _plain(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return [*map(_plain, argument)]
    if isinstance(argument, torch.fx.Node):
        if torch.is_tensor(value := argument.meta.get("val")):
            return {"tensor": name_of(argument)}
        argument = value
    if isinstance(argument, torch.SymInt):
        return {"size": own} if isinstance(own := size_of(argument), str) else own
    is_plain = argument is None or isinstance(argument, int | float | str)
    return argument if is_plain else {"other": type(argument).__name__}
