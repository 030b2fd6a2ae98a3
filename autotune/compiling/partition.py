"""A part of an ATen graph, run as a model."""

import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from autotune.compiler.errors import Error, NotTunedError, OutOfMemoryError, OutOfRangeError
from autotune.compiler.graph.importers.aten import capturing
from autotune.compiler.graph.importers.aten.graphs import Call, Graph, Tensor
from autotune.compiler.graph.importers.aten.source import AtenSource
from autotune.compiler.ir.dtypes import Array
from autotune.compiling import fallbacks, support
from autotune.compiling.partitioning import Part
from autotune.compiling.tensors import on_default_stream
from autotune.compiling.weights import Snapshot

Run = Callable[[Sequence[Any]], list[Any]]  # from contiguous tensors to new ones
Load = Callable[[Graph, AtenSource, Any], Run]  # for a device
Order = tuple[int, ...] | None  # a tensor's axes from the slowest to the fastest, unless in order

# Weights that have changed are packed again once they have lasted so many calls. That is none after
# their first change, and grows with each later one, so that packing never takes most of the time.
PATIENCE = 4


class InPytorch(Error):
    """A `Run` raises this to leave one call to PyTorch."""


class Partition:
    def __init__(self, part: Part, weights: Collection[Any], load: Load, *, strict: bool) -> None:
        """`weights` are the inputs that seldom change. With `strict` they are always packed."""
        self._part, self._load, self._strict = part, load, strict
        self._device = support.device_of(part.nodes[0])
        self._orders = [_order(node.meta["val"]) for node in part.inputs]
        self._results = [_inverse(_order(node.meta["val"])) for node in part.outputs]
        packs = self._device.type == "cpu"  # a GPU reads its weights as they lie
        self._weights = [n for n, node in enumerate(part.inputs) if packs and node in weights]
        self._others = [n for n in range(len(part.inputs)) if n not in self._weights]
        self._lock = threading.Lock()
        self._snapshot: Snapshot | None = None
        self._changes, self._calls = 0, 0  # of the weights; and since the last of those
        self._runs: dict[bool, Run | None] = {}  # with packed weights, and without

    def __call__(self, *given: Any) -> Sequence[Any]:
        try:
            run, places = self._choose(given)
            if run and self._device.type == "cpu":
                return self._run(run, places, given)
            if run:
                with on_default_stream(self._device) as made:
                    made += self._run(run, places, given)
                return made
        except (NotTunedError, OutOfMemoryError, OutOfRangeError):
            raise
        except InPytorch:
            pass
        except Error as error:
            fallbacks.note(f"the operators from {self._part.nodes[0].name} on", str(error))
            self._runs, self._weights = {False: None}, []
        return self._part.in_pytorch(given)

    def _choose(self, given: Sequence[Any]) -> tuple[Run | None, Sequence[int]]:
        """What runs this call, and the places of the inputs that it takes."""
        with self._lock:
            if is_packed := bool(self._weights):
                weights = [given[place] for place in self._weights]
                if not (self._snapshot and self._snapshot.matches(weights)):
                    self._changes, self._calls = self._changes + 1, 0
                    self._snapshot = Snapshot(weights)
                    self._runs.pop(True, None)
                self._calls += 1
                is_packed = self._strict or self._calls >= PATIENCE ** (self._changes - 2)
            if is_packed not in self._runs:
                packed = {place: given[place] for place in self._weights if is_packed}
                self._runs[is_packed] = self._load(*self._source(packed), self._device)
            return self._runs[is_packed], self._others if is_packed else range(len(self._orders))

    def _run(self, run: Run, places: Sequence[int], given: Sequence[Any]) -> list[Any]:
        orders = self._orders
        moved = (given[n].permute(orders[n]) if orders[n] else given[n] for n in places)
        tensors = [own.contiguous() for own in moved]
        for size in given[len(orders) :]:
            tensors.append(torch.empty((0, size), dtype=torch.bool, device=self._device))
        pairs = zip(run(tensors), self._results, strict=True)
        return [_permuted(own, order) if order else own for own, order in pairs]

    def _source(self, packed: dict[int, Any]) -> tuple[Graph, AtenSource]:
        """A tensor is taken and given with its axes in the order in which they lie in memory."""
        part, inputs, calls, outputs = self._part, [], [], []
        weights, arrays = [], dict[str, Array]()
        for place, node in enumerate(part.inputs):
            own = capturing.described(name := capturing.name_of(node), node.meta["val"])
            if place in packed:
                own, arrays[name] = capturing.weight_of(name, packed[place])
                weights.append(own)
            elif order := self._orders[place]:
                inputs.append(stored := _stored(own, order))
                calls.append(_permute(stored, _inverse(order), own))
            else:
                inputs.append(own)
        inputs += (Tensor(name=f"{own}.size", dtype="bool", shape=[0, own]) for own in part.sizes)
        calls += (capturing.call_of(node) for node in part.nodes if not capturing.is_item(node))
        for node, back in zip(part.outputs, self._results, strict=True):
            own = capturing.described(capturing.name_of(node), node.meta["val"])
            if order := _inverse(back):
                calls.append(_permute(own, order, own := _stored(own, order)))
            outputs.append(own.name)
        graph = Graph(inputs=inputs, weights=weights, calls=calls, outputs=outputs)
        return graph, AtenSource(graph, arrays)


def _order(tensor: Any) -> Order:
    def example(size: Any) -> int:
        return int(size.node.hint if isinstance(size, torch.SymInt) else size)

    steps = [*map(example, tensor.stride())]
    moving = [a for a, n in enumerate(tensor.shape) if example(n) != 1 and steps[a]]
    by_step = iter(sorted(moving, key=lambda axis: -steps[axis]))
    order = tuple(next(by_step) if axis in moving else axis for axis in range(len(steps)))
    return None if [*order] == sorted(order) else order


def _inverse(order: Order) -> Order:
    return order and tuple(map(order.index, range(len(order))))


def _permuted(tensor: Any, order: Order) -> Any:
    """In place, since autograd treats a view differently."""
    moved = tensor.permute(order)
    return tensor.as_strided_(moved.shape, moved.stride())


def _stored(tensor: Tensor, order: Sequence[int]) -> Tensor:
    shape = [tensor.shape[axis] for axis in order]
    return Tensor(name=f"{tensor.name}.stored", dtype=tensor.dtype, shape=shape)


def _permute(source: Tensor, order: Order, result: Tensor) -> Call:
    arguments = [{"tensor": source.name}, [*(order or ())]]
    return Call(name=result.name, operator="permute.default", arguments=arguments, results=[result])
