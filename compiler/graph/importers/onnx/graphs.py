"""An ONNX file's graphs and functions as the graph IR."""

from __future__ import annotations

import inspect
from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import onnx

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.assumptions import Assumptions
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.importers.onnx import schemas
from autotune.compiler.graph.importers.onnx.context import Context
from autotune.compiler.graph.importers.onnx.protobuf import File, Graph, Operator, Reference
from autotune.compiler.graph.importers.onnx.table import TABLE
from autotune.compiler.graph.importers.source import ModelFileError, Problem, Reading, Source
from autotune.compiler.graph.importers.translation import Translation, UnsupportedError
from autotune.compiler.ir.dtypes import ArrayType

OLDEST_OPSET, NEWEST_OPSET = 11, 29  # outside them, only an operator that is unchanged is read
READ_FROM = {"Scan": 9}  # an older opset, whose operator the later ones only extend

Scope = ChainMap[str, Any]


class OnnxSource(Source):
    def __init__(self, file: File) -> None:
        self._file, self.outputs, self.data_files = file, file.graph.outputs, file.data_files
        self.inputs = [spec for spec in file.specs if spec.name in file.graph.inputs]
        self.optional = frozenset(spec.name for spec in file.specs).difference(file.graph.inputs)
        graphs = [own for graph in (file.graph, *file.functions.values()) for own in _graphs(graph)]
        every = [own for graph in graphs for own in graph.operators]
        self._read = {name for own in every for name in own.inputs if name}
        self._read.update(name for graph in graphs for name in graph.outputs)
        self._plain = [own for own in every if (own.kind, own.overload) not in file.functions]
        self.operators = Counter(own.kind for own in self._plain)

    def also_taking(self, names: frozenset[str]) -> OnnxSource:
        file, graph = self._file, self._file.graph
        inputs = tuple(s.name for s in file.specs if s.name in names or s.name in graph.inputs)
        constants = {name: own for name, own in graph.constants.items() if name not in names}
        return OnnxSource(replace(file, graph=replace(graph, inputs=inputs, constants=constants)))

    def unsupported(self) -> list[Problem]:
        causes = ((own, _refusal(own.kind, self._file.graph.opset)) for own in self._plain)
        return [Problem(own.kind, own.name, cause) for own, cause in causes if cause]

    def read(
        self,
        types: Sequence[ArrayType | None],
        assumptions: Assumptions | None = None,
        *,
        rewrites: bool = True,
    ) -> Reading:
        importer, main = _Importer(self._file, self._read, assumptions), self._file.graph
        importer.rewrites = rewrites
        return importer.reading(types, partial(importer.graph, Scope(), {}, main.opset, main))


def _graphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for inner in (value for own in graph.operators for value in own.attributes.values()):
        if isinstance(inner, Graph):
            yield from _graphs(inner)


@cache
def _refusal(kind: str, opset: int) -> str | None:
    if kind not in TABLE:
        return "it is not supported"
    if "." in kind:  # another domain has its own versions
        return None
    if not (schema := schemas.schema_of(kind, opset)):
        return f"opset {opset} does not have it, as far as onnx {onnx.__version__} knows"
    oldest = schemas.schema_of(kind, READ_FROM.get(kind, OLDEST_OPSET))
    if oldest and not oldest.deprecated and schema.since_version < oldest.since_version:
        return (
            f"opset {opset} is before {OLDEST_OPSET}, which onnx.version_converter can raise it to"
        )
    if schema.since_version > NEWEST_OPSET:
        return f"it changed in opset {schema.since_version}, and {NEWEST_OPSET} is the newest known"
    return None


class _Importer(Translation):
    def __init__(self, file: File, read: set[str], assumptions: Assumptions | None) -> None:
        super().__init__(assumptions)
        self._functions, self.four_bit_types, self._read = file.functions, file.four_bit_types, read

    def call(
        self, function: Graph, opset: int, inputs: Sequence[Any], given: dict[str, Any]
    ) -> list[Node]:
        left_out = [None] * (len(function.inputs) - len(inputs))
        given, opset = function.defaults | given, function.opset or opset
        return self.graph(Scope(), given, opset, function, *inputs, *left_out)

    def graph(
        self, outer: Scope, given: dict[str, Any], opset: Any, graph: Graph, *inputs: Any
    ) -> list[Node]:
        """Translate a graph. `given` has the attributes of the enclosing function."""
        scope = outer.new_child(graph.constants | dict(zip(graph.inputs, inputs, strict=True)))
        run = partial(self.graph, scope, given, opset)

        def value(name: str) -> Any:
            if name not in scope:
                raise ModelFileError(f"the model reads {name!r} before anything has written it.")
            return scope[name]

        for name, array in graph.constants.items():
            refusal = "its data type is not supported, or it is sparse" if array is None else None
            make = partial(self.builder.constant, array)
            (scope[name],) = self.attempt("initializer", name, (), make, lambda: [None], refusal)
        with self.nested():
            for own in map(partial(_resolved, given), graph.operators):
                operands = [value(name) if name else None for name in own.inputs]
                translate = partial(self._translated, Context(self, own, opset, run), operands)
                declared = partial(_declared, graph, own, opset, operands)
                is_function = (own.kind, own.overload) in self._functions
                refusal = None if is_function else _refusal(own.kind, opset)
                found = self.attempt(own.kind, own.name, operands, translate, declared, refusal)
                scope.update(zip(own.outputs, found, strict=False))
        return [*map(value, graph.outputs)]

    def _translated(self, op: Context, operands: list[Any]) -> list[Node]:
        own = op.operator
        if function := self._functions.get((own.kind, own.overload)):
            found: Any = self.call(function, op.opset, operands, own.attributes)
        else:
            translate = TABLE[own.kind]
            known = _parameters(translate)
            for name in own.attributes:
                if known and name not in known:
                    raise UnsupportedError(f"its attribute {name} is not supported")
            try:
                _signature(translate).bind(op, *operands, **own.attributes)
            except TypeError as error:
                raise InvalidValueError(
                    f"it is malformed: with {len(operands)} input(s), {error}"
                ) from None
            found = translate(op, *operands, **own.attributes)
        results = [found] if isinstance(found, Node) else list(found)
        if self._read.intersection(own.outputs[len(results) :]):
            raise UnsupportedError(f"it has {len(results)} result(s) here, not {len(own.outputs)}")
        return results


_signature = cache(inspect.signature)


@cache
def _parameters(translate: Any) -> set[str]:
    """The parameter names of a translation; empty if it takes any attribute."""
    own = _signature(translate).parameters.values()
    return set() if any(p.kind is p.VAR_KEYWORD for p in own) else {p.name for p in own}


def _resolved(given: dict[str, Any], own: Operator) -> Operator:
    """With the function's attributes in place of references. One that it lacks is left out."""
    attributes = {
        name: given[value.name] if isinstance(value, Reference) else value
        for name, value in own.attributes.items()
        if not isinstance(value, Reference) or value.name in given
    }
    return replace(own, attributes=attributes)


def _declared(graph: Graph, own: Operator, opset: int, operands: list[Any]) -> list[Any]:
    """The types of an operator's results, by the file or else by its schema."""
    inferred: dict[str, Any] = {}
    with suppress(*schemas.ERRORS):
        inferred = schemas.inferred(own, opset, operands)
    return [graph.types.get(name) or inferred.get(name) for name in own.outputs]
