"""A TFLite file's subgraphs as the graph IR."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.assumptions import Assumptions
from autotune.compiler.graph.building import MAX_COUNT, Node
from autotune.compiler.graph.importers.source import (
    ModelFileError,
    Problem,
    Reading,
    Source,
    TensorSpec,
)
from autotune.compiler.graph.importers.tflite.entry import Context
from autotune.compiler.graph.importers.tflite.flatbuffer import File, Operator, Subgraph, Tensor
from autotune.compiler.graph.importers.tflite.layers import activated
from autotune.compiler.graph.importers.tflite.quantization import (
    lacks_scales,
    real_operands,
    stored_result,
)
from autotune.compiler.graph.importers.tflite.table import REASONS, TABLE
from autotune.compiler.graph.importers.translation import Translation
from autotune.compiler.ir.dtypes import Array, ArrayType, DType


class TfliteSource(Source):
    def __init__(self, file: File) -> None:
        self._graphs, main = file.subgraphs, file.subgraphs[0]
        self.inputs = [_spec_of(main.tensors[n], file.aliases.get(n)) for n in main.inputs]
        self.outputs = [main.tensors[place].name for place in main.outputs]
        ends = (main.tensors[place] for place in (*main.inputs, *main.outputs))
        self.quantization = {
            end.name: (np.ravel(own.scale).item(), np.ravel(own.zero)[0].item())
            for end in ends
            if (own := end.scales) and np.size(own.scale) == 1 and not own.block
        }
        self.operators = Counter(own.kind for graph in self._graphs for own in graph.operators)

    def unsupported(self) -> list[Problem]:
        main = self._graphs[0]
        causes = ((n, own, _refusal(main, own)) for n, own in enumerate(main.operators))
        return [Problem(own.kind, _name(main, n), cause) for n, own, cause in causes if cause]

    def read(
        self,
        types: Sequence[ArrayType | None],
        assumptions: Assumptions | None = None,
        *,
        rewrites: bool = True,
    ) -> Reading:
        importer = _Importer(self._graphs, assumptions)
        importer.rewrites = rewrites
        return importer.reading(types, partial(importer.subgraph, 0))


def _spec_of(tensor: Tensor, alias: str | None) -> TensorSpec:
    extents, own = tuple(None if n < 0 else n for n in tensor.signature), tensor.type
    dtype, usual = (own.dtype, own.shape) if own else (None, None)
    return TensorSpec(tensor.name, dtype, extents, usual, alias)


def _name(graph: Subgraph, place: int) -> str:
    """An operator has no name, so use its output's. Converters join fused names with ";"."""
    own = graph.operators[place]
    name = graph.tensors[own.outputs[0]].name.partition(";")[0] if own.outputs else ""
    return name or f"{own.kind} {place}"


def _at_rest(variable: Tensor) -> Array:
    """Its first value. LiteRT heeds a zero point only for i8."""
    assert variable.type
    if (own := variable.type).elements > MAX_COUNT:
        raise ModelFileError(f"a variable has at most 2^24 elements, unlike {variable.name!r}.")
    zero = np.ravel(variable.scales.zero)[0] if variable.scales and own.dtype is DType.i8 else 0
    return np.full(own.shape, zero).astype(own.dtype.numpy)


def _refusal(graph: Subgraph, operator: Operator) -> str | None:
    if not (entry := TABLE.get(operator.kind)):
        return ": ".join(filter(None, ["it is not supported", REASONS.get(operator.kind)]))
    if operator.version > entry.version:
        return f"it is version {operator.version}, and those up to {entry.version} are known"
    tensors = [graph.tensors[n] for n in (*operator.inputs, *operator.outputs) if n >= 0]
    refusal = next((tensor.refusal for tensor in tensors if tensor.refusal), None)
    return refusal or (None if entry.as_stored else lacks_scales(tensors))


class _Importer(Translation):
    def __init__(self, graphs: Sequence[Subgraph], assumptions: Assumptions | None) -> None:
        super().__init__(assumptions)
        self._graphs, self.handles = graphs, dict[object, int]()

    def only_operator(self, index: int) -> str | None:
        """What a subgraph applies to its two inputs. It is empty if that gives the second."""
        graph = self._graph(index)
        if len(graph.inputs) == 2 and graph.outputs == graph.inputs[1:]:
            return ""
        match graph.operators:
            case [own] if (
                sorted(own.inputs) == sorted(graph.inputs) and own.outputs == graph.outputs
            ):
                return own.kind
        return None

    def invariant(self, index: int) -> list[bool]:
        graph = self._graph(index)
        return [given == kept for given, kept in zip(graph.inputs, graph.outputs, strict=True)]

    def subgraph(self, index: int, *inputs: Node) -> list[Node]:
        graph = self._graph(index)
        values = dict(zip(graph.inputs, inputs, strict=True))

        def value(place: int) -> Node:
            if (tensor := graph.tensors[place]).is_variable and not tensor.refusal:
                self.variables.declare((index, place), _at_rest(tensor))
                return self.variables.read((index, place))
            if place not in values:
                values[place] = self._stored(graph.tensors[place])
            return values[place]

        with self.nested():
            for place, own in enumerate(graph.operators):
                given = [None if n < 0 else value(n) for n in own.inputs]
                types = [graph.tensors[n].type for n in own.outputs]
                translate = partial(self._translated, index, own, given)
                name, refusal = _name(graph, place), _refusal(graph, own)
                found = self.attempt(own.kind, name, given, translate, types.copy, refusal)
                values.update(zip(own.outputs, found, strict=True))
        return [*map(value, graph.outputs)]

    def _graph(self, index: int) -> Subgraph:
        if not 0 <= index < len(self._graphs):
            raise InvalidValueError(f"it names subgraph {index}, of {len(self._graphs)}.")
        return self._graphs[index]

    def _stored(self, tensor: Tensor) -> Node:
        if (data := tensor.data) is not None:
            return self.builder.constant(data)
        if tensor.refusal or not (own := tensor.type):
            return self.unknown(tensor.type)
        if own.elements:
            raise ModelFileError(f"the model reads {tensor.name!r}, which nothing has written.")
        return self.builder.constant(np.empty(own.shape), own.dtype)

    def _translated(self, index: int, own: Operator, given: list[Any]) -> list[Node]:
        graph = self._graph(index)
        entry, outputs = TABLE[own.kind], [graph.tensors[n] for n in own.outputs]
        options: Any = own.options(f"{entry.options}Options") if entry.options else None
        tensors = [None if n < 0 else graph.tensors[n] for n in own.inputs]

        def assign(place: int, value: Node) -> None:
            if not ((tensor := tensors[place]) and tensor.is_variable):
                raise InvalidValueError(f"its input {place} is its state, and is no variable")
            self.variables.write(
                (index, own.inputs[place]), stored_result(entry, graph, tensor, value)
            )

        types = [tensor.type for tensor in outputs if tensor.type]
        declared = [t.dtype for t in types], [t.shape for t in types]
        context = Context(self, options, *declared, (index, own.outputs), assign)
        found = entry.translate(context, *real_operands(entry, graph, tensors, given))
        if hasattr(options, "FusedActivationFunction") and not entry.recurs:
            found = activated(context, found)
        results = [found] if isinstance(found, Node) else found
        if len(results) != len(outputs):
            raise InvalidValueError(f"it gives {len(results)} results, not {len(outputs)}.")
        return [stored_result(entry, graph, *pair) for pair in zip(outputs, results, strict=True)]
