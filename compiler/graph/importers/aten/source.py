"""An ATen graph as a model's source."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from autotune.compiler.errors import Error, InvalidValueError
from autotune.compiler.graph.assumptions import Assumptions
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.importers.aten.context import Context
from autotune.compiler.graph.importers.aten.graphs import Call, Graph, Tensor
from autotune.compiler.graph.importers.aten.table import TABLE, entry_of
from autotune.compiler.graph.importers.sizes import Size
from autotune.compiler.graph.importers.source import (
    ModelFileError,
    Problem,
    Reading,
    Source,
    TensorSpec,
)
from autotune.compiler.graph.importers.translation import Translation, UnsupportedError
from autotune.compiler.ir.dtypes import Array, ArrayType, DType

UNKNOWN = "it is not supported"


class AtenSource(Source):
    def __init__(self, graph: Graph, weights: Mapping[str, Array]) -> None:
        self._graph, self._weights = graph, weights
        self.inputs, self.outputs = [*map(_spec, graph.inputs)], graph.outputs
        self.operators = Counter(entry_of(call.operator) for call in graph.calls)

    def unsupported(self) -> list[Problem]:
        named = ((entry_of(call.operator), call.name) for call in self._graph.calls)
        return [
            Problem(operator, name, UNKNOWN) for operator, name in named if operator not in TABLE
        ]

    def read(
        self,
        types: Sequence[ArrayType | None],
        assumptions: Assumptions | None = None,
        *,
        rewrites: bool = True,
    ) -> Reading:
        importer = _Importer(_symbols(self.inputs, types))

        def body(*inputs: Node) -> list[Node]:
            importer.values |= {
                n: importer.builder.constant(own) for n, own in self._weights.items()
            }
            importer.values |= zip((spec.name for spec in self.inputs), inputs, strict=True)
            for call in self._graph.calls:
                importer.translate(call)
            return [importer.value(name) for name in self.outputs]

        return importer.reading(types, body)


def refusal(call: Call, operands: Sequence[Tensor], sizes: Mapping[str, int]) -> str | None:
    """Why a call has no translation for these operands, if it has none. It is simply tried."""
    importer = _Importer(sizes)

    def body(*inputs: Node) -> list[Node]:
        importer.values |= zip((own.name for own in operands), inputs, strict=True)
        importer.translate(call)
        return []

    try:
        problems = importer.reading([*map(importer.type_of, operands)], body).problems
    except Error as error:
        return str(error)
    return problems[0].cause if problems else None


def _spec(tensor: Tensor) -> TensorSpec:
    extents = (n if isinstance(n, int) or n.isidentifier() else Size(n) for n in tensor.shape)
    return TensorSpec(tensor.name, DType.named(tensor.dtype), tuple(extents))


def _symbols(specs: Sequence[TensorSpec], types: Sequence[ArrayType | None]) -> dict[str, int]:
    pairs = [
        (own, size)
        for spec, array in zip(specs, types, strict=True)
        for own, size in zip(spec.extents or (), array.shape if array else (), strict=False)
        if isinstance(own, str)
    ]
    sizes = {own: size for own, size in pairs if not isinstance(own, Size)}
    for own, size in pairs:
        try:
            wanted = Size(own).at(sizes)
        except KeyError as error:
            raise ModelFileError(f"no input has the extent {error} by itself.") from None
        if wanted != size:
            raise InvalidValueError(
                f"the extent {own} is {wanted!r} in one input, and {size!r} in another."
            )
    return sizes


class _Importer(Translation):
    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__(None)
        self._sizes, self.values = sizes, dict[str, Node]()

    def value(self, name: str) -> Node:
        if name not in self.values:
            raise ModelFileError(f"the graph reads {name!r} before anything gives it.")
        return self.values[name]

    def type_of(self, tensor: Tensor) -> ArrayType:
        shape = (n if isinstance(n, int) else Size(n).at(self._sizes) for n in tensor.shape)
        return ArrayType(DType.named(tensor.dtype), tuple(shape))

    def translate(self, call: Call) -> None:
        wanted, operator = [*filter(None, call.results)], entry_of(call.operator)
        operands = [self.value(name) for name in tensors_in([call.arguments, call.named])]

        def declared() -> list[ArrayType | None]:
            try:
                return [*map(self.type_of, wanted)]
            except (Error, KeyError):
                return [None] * len(wanted)

        cause = None if operator in TABLE else UNKNOWN
        found = self.attempt(
            operator, call.name, operands, partial(self._results, call), declared, cause
        )
        self.values |= zip((own.name for own in wanted), found, strict=True)

    def _results(self, call: Call) -> list[Node]:
        types = [self.type_of(own) if own else None for own in call.results]
        named = {name: self._argument(own) for name, own in call.named.items()}
        translate = TABLE[entry_of(call.operator)]
        found = translate(Context(self.builder, types), *self._argument(call.arguments), **named)
        pairs = zip([found] if isinstance(found, Node) else found, types, strict=True)
        wanted = [(node, own) for node, own in pairs if own]
        for node, own in wanted:
            if not node or node.type != own:
                raise UnsupportedError(f"its result would not be {own}")
        return [node for node, _ in wanted]

    def _argument(self, given: Any) -> Any:
        match given:
            case list():
                return [*map(self._argument, given)]
            case {"tensor": name}:
                return self.values[name]
            case {"size": text}:
                return Size(text).at(self._sizes)
            case {"dtype": name}:
                return DType.named(name)
        return given


def tensors_in(argument: Any) -> list[str]:
    if isinstance(argument, dict) and "tensor" in argument:
        return [str(argument["tensor"])]
    parts = argument.values() if isinstance(argument, dict) else argument
    return (
        [n for own in parts for n in tensors_in(own)] if isinstance(argument, list | dict) else []
    )
