"""The layers that torch.compile's backend runs for a module, so that they can be tuned."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.graph.assumptions import Assumptions
from autotune.compiler.graph.importers.aten.graphs import Graph
from autotune.compiler.graph.importers.aten.source import AtenSource
from autotune.compiler.ir.dtypes import symbols_of
from autotune.compiling.backend import compiled
from autotune.compiling.partition import InPytorch, Run
from autotune.integrations.torch.tensors import tensor_type
from autotune.models.network import Network, fixed_network, network_around
from autotune.models.ranges import generalized


def network_of(module: Any, examples: Any) -> Network:
    """Those of inference; and of a forward and a backward pass too, if it is in training mode.

    A copy of the module is called, and PyTorch computes its results.
    """
    if examples is None or not callable(module):
        raise InvalidTypeError("a module is tuned with example_inputs=, the arguments of a call.")
    given = () if isinstance(examples, Mapping) else examples
    named = examples if isinstance(examples, Mapping) else {}
    networks = list[Network]()

    def load(graph: Graph, source: AtenSource, device: Any) -> Run:
        def run(tensors: Sequence[Any]) -> list[Any]:
            types = tuple(map(tensor_type, tensors))
            if symbols_of(signature := generalized(source.inputs, types)):
                networks.append(network_around(source, signature, types))
            else:
                networks.append(fixed_network(source, types, Assumptions()))
            raise InPytorch

        return run

    def backend(graph: Any, inputs: Sequence[Any]) -> Any:
        return compiled(graph, inputs, load, strict=True)

    own = copy.deepcopy(getattr(module, "_orig_mod", module))
    arguments = given if isinstance(given, tuple | list) else [given]
    torch.compiler.reset()  # or the sizes of earlier calls would make this one's dynamic
    try:
        with torch.random.fork_rng():
            with torch.no_grad():
                torch.compile(own, backend=backend)(*arguments, **named)
            if getattr(own, "training", False):
                with torch.enable_grad():
                    _backward(torch.compile(own, backend=backend)(*arguments, **named), own)
    finally:
        torch.compiler.reset()
    if not (networks and (whole := networks[0].joined(networks[1:])).calls):
        raise InvalidValueError("the module has no workload to tune. See autotune.fallbacks().")
    return whole


def _backward(results: Any, module: Any) -> None:
    outputs = [
        own for own in torch.utils._pytree.tree_leaves(results) if getattr(own, "requires_grad", 0)
    ]
    parameters = [own for own in module.parameters() if own.requires_grad]
    if outputs and parameters:
        torch.autograd.grad(
            outputs, parameters, [*map(torch.ones_like, outputs)], allow_unused=True
        )
