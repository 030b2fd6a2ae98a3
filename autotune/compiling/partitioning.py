"""Dividing an ATen graph between kernels and PyTorch.

PyTorch's own nodes keep their order, so that random operators draw what they do in eager mode.
Views that it reads or returns stay with it too, so that they share memory as they do there.
"""

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from autotune.compiler.graph.importers.aten import capturing
from autotune.compiler.graph.importers.aten.capturing import is_item
from autotune.compiler.graph.importers.sizes import Size
from autotune.compiling import fallbacks, support
from autotune.compiling.support import is_view, tensor_operands

Node = Any


@dataclass
class Part:
    """Nodes that run as one model. It is called with its `inputs`, and then its `sizes`."""

    nodes: list[Node]
    inputs: list[Node] = field(default_factory=list)
    sizes: list[str] = field(default_factory=list)  # symbols that no input's shape has by itself
    outputs: list[Node] = field(default_factory=list)

    def in_pytorch(self, given: Sequence[Any]) -> list[Any]:
        values = dict(zip(self.inputs, given, strict=False))
        sizes = dict[Any, int](zip(self.sizes, given[len(self.inputs) :], strict=True))
        for node, tensor in values.items():
            sizes |= zip(map(capturing.size_of, node.meta["val"].shape), tensor.shape, strict=True)

        def value(node: Node) -> Any:
            return (
                values[node]
                if node in values
                else Size(capturing.size_of(node.meta["val"])).at(sizes)
            )

        for node in self.nodes:
            arguments, named = torch.fx.map_arg((node.args, node.kwargs), value)
            values[node] = node.target(*arguments, **named)
        return [values[node] for node in self.outputs]


def partitioned(module: Any, runner: Callable[[Part], Callable[..., Sequence[Any]]]) -> Any:
    """The module, with a call of a runner in place of each part."""
    sources = _sources(module.graph)
    hints = {name: size.node.hint for name, (_, _, size) in sources.items()}
    ours = _supported(module.graph, hints)
    _leave_views(module.graph, ours)
    steps = [*_steps(_needed(module.graph, ours), ours)]
    graph, copies = torch.fx.Graph(), dict[Node, Node]()

    def size(name: str) -> Node:
        node, axis, _ = sources[name]
        return copies[node] if axis is None else graph.call_method("size", (copies[node], axis))

    for step in steps:
        if isinstance(step, Part):
            given = [*(copies[own] for own in step.inputs), *map(size, step.sizes)]
            call = graph.call_function(_as_function(runner(step)), tuple(given))
            for place, own in enumerate(step.outputs):
                copies[own] = graph.call_function(operator.getitem, (call, place))
        else:
            copies[step] = graph.node_copy(step, copies.__getitem__)
    return torch.fx.GraphModule(module, graph)


def _as_function(run: Callable[..., Sequence[Any]]) -> Callable[..., Sequence[Any]]:
    def kernels(*given: Any) -> Sequence[Any]:
        return run(*given)

    return kernels


def _sources(graph: Any) -> dict[str, tuple[Node, int | None, Any]]:
    """For each symbol that a call gives: an input, its axis if that is a tensor, and the size."""
    found: dict[str, tuple[Node, int | None, Any]] = {}
    for node in graph.find_nodes(op="placeholder"):
        value = node.meta.get("val")
        for axis, size in enumerate(value.shape) if torch.is_tensor(value) else [(None, value)]:
            is_known = isinstance(size, torch.SymInt) and size.node.hint is not None
            if is_known and str(name := capturing.size_of(size)).isidentifier():
                found.setdefault(str(name), (node, axis, size))
    return found


def _supported(graph: Any, sizes: dict[str, int]) -> set[Node]:
    ours: set[Node] = set()
    for node in graph.nodes:
        if is_item(node):
            ours |= {node} if node.args[0] in ours else set()
        elif node.op == "call_function" and any(map(torch.is_tensor, support.values_of(node))):
            if reason := support.reason_against(node, sizes):
                fallbacks.note(capturing.operator_of(node).rsplit(".", 1)[0], reason)
            else:
                ours.add(node)
    return ours


def _leave_views(graph: Any, ours: set[Node]) -> None:
    """Give PyTorch its own copy of each view that it reads."""
    for node in reversed([*graph.nodes]):
        if node in ours and is_view(node) and (theirs := [u for u in node.users if u not in ours]):
            with graph.inserting_after(node):
                copy = graph.node_copy(node)
            for user in theirs:
                user.replace_input_with(node, copy)


def _needed(graph: Any, ours: Collection[Node]) -> list[Node]:
    """Without the arithmetic on sizes that only kernels read, and views that nothing does."""
    wanted = set()
    for node in reversed(graph.nodes):
        is_size = isinstance(node.meta.get("val"), torch.SymInt) and node.op != "placeholder"
        if node in wanted or not (is_size or node in ours):
            wanted |= {node, *(tensor_operands(node) if node in ours else node.all_input_nodes)}
    return [node for node in graph.nodes if node in wanted]


def _steps(nodes: Sequence[Node], ours: Collection[Node]) -> Iterator[Part | Node]:
    """A part grows until one of its nodes needs a result of PyTorch's that waits for the part."""
    part, waiting, needed = dict[Node, None](), dict[Node, None](), set(nodes)
    device = None

    def finish() -> Iterator[Part | Node]:
        def is_output(node: Node) -> bool:
            readers = (u for u in node.users if u in needed and u not in part)
            return any(u not in ours or node in tensor_operands(u) for u in readers)

        if part:
            yield _part([*part], [*filter(is_output, part)])
        yield from waiting
        part.clear()
        waiting.clear()

    for node in nodes:
        if node not in ours:
            is_free = not (part and (waiting or any(own in part for own in node.all_input_nodes)))
            if node.op in ("placeholder", "get_attr") or (is_free and not node.is_impure()):
                yield node
            else:
                waiting[node] = None
        elif is_item(node) and node.args[0] not in part:
            continue  # it was taken with its source
        else:
            is_held_up = any(own in waiting for own in tensor_operands(node))
            if is_held_up or support.device_of(node) != device:
                yield from finish()
            items = (
                user for user in node.users if is_item(user) and user in ours and user in needed
            )
            part |= dict.fromkeys([node, *items])
            device = support.device_of(node)
    yield from finish()


def _part(nodes: list[Node], outputs: list[Node]) -> Part:
    own = set(nodes)
    inputs = [*dict.fromkeys(x for node in nodes for x in tensor_operands(node) if x not in own)]
    given = {capturing.size_of(n) for node in inputs for n in node.meta["val"].shape}
    used = dict.fromkeys(name for node in nodes for name in support.symbols_of(node))
    return Part(nodes, inputs, [name for name in used if name not in given], outputs)
