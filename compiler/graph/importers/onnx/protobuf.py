"""An ONNX file as plain data, so that its weights are held only once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from autotune.compiler.graph.importers.onnx.weights import split
from autotune.compiler.graph.importers.source import ModelFileError, TensorSpec
from autotune.compiler.graph.quantization.packing import unpacked
from autotune.compiler.ir.dtypes import MAX_ELEMENTS, MAX_RANK, Array, ArrayType, DType
from autotune.compiler.ir.integers import ceil_div

_SPELLED = {"FLOAT32": "FLOAT", "FLOAT64": "DOUBLE"}
DTYPES = {
    getattr(onnx.TensorProto, _SPELLED.get(d.value.upper(), d.value.upper())): d for d in DType
}


# Each is held in a byte, and has this range.
FOUR_BITS = {
    onnx.TensorProto.INT4: (DType.i8, (-8, 7)),
    onnx.TensorProto.UINT4: (DType.u8, (0, 15)),
}


@dataclass(frozen=True)
class Reference:
    """A reference to an attribute of the function that a node is in."""

    name: str


@dataclass(frozen=True)
class Operator:
    kind: str  # with its domain, unless that is the default one
    name: str
    inputs: tuple[str, ...]  # "" is one that is left out
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    overload: str


@dataclass(frozen=True)
class Graph:
    """An ONNX graph, or a function, whose attributes may have `defaults`."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    operators: list[Operator]
    constants: dict[str, Array | None]  # None if sparse, or of a dtype that no kernel has
    types: dict[str, ArrayType]  # those that the file states in full
    defaults: dict[str, Any]
    opset: int | None


@dataclass(frozen=True)
class File:
    graph: Graph
    specs: list[TensorSpec]  # of the inputs, including those that have an initializer
    functions: dict[tuple[str, str], Graph]  # by kind and overload
    four_bit_types: dict[str, int]  # of the initializers that have one, by name
    data_files: tuple[str, ...]


def decoded(path: Path) -> File:
    try:
        message, weights = split(path)
        model = onnx.ModelProto.FromString(message)
    except DecodeError:
        raise ModelFileError("it is no ONNX model, or is truncated or damaged.") from None
    if not model.graph.output or (opset := _opset(model)) is None:
        raise ModelFileError("it is no ONNX model, or is truncated: it lacks outputs or an opset.")
    decoding = Decoding(path)
    graph = decoding.graph(model.graph, opset, weights)
    specs = [*map(spec_of, model.graph.input)]
    functions = {
        (_kind(f.domain, f.name), f.overload): decoding.function(f) for f in model.functions
    }
    return File(graph, specs, functions, decoding.four_bit_types, (*decoding.data_files,))


def spec_of(value: Any) -> TensorSpec:
    tensor = value.type.tensor_type
    extents = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    if len(extents) > MAX_RANK:
        raise ModelFileError(f"{value.name!r} has {len(extents)} axes, and {MAX_RANK} is the most.")
    dtype = DTYPES.get(tensor.elem_type)
    return TensorSpec(value.name, dtype, extents if tensor.HasField("shape") else None)


def type_of(spec: TensorSpec) -> ArrayType | None:
    shape: Any = spec.extents
    if not (spec.dtype and shape is not None and all(type(n) is int for n in shape)):
        return None
    return own if (own := ArrayType(spec.dtype, shape)).elements <= MAX_ELEMENTS else None


class Decoding:
    def __init__(self, path: Path) -> None:
        self._path, self._contents = path, cache(Path.read_bytes)
        self.four_bit_types: dict[str, int] = {}
        self.data_files: dict[str, None] = {}

    def graph(
        self, graph: Any, opset: int | None = None, weights: Mapping[int, Array] = {}
    ) -> Graph:
        """`weights` has the bytes that `split` took out of some initializers."""
        listed = enumerate(graph.initializer)
        constants = {each.name: self._tensor(each, weights.get(n)) for n, each in listed}
        constants |= {each.values.name: None for each in graph.sparse_initializer}
        specs = map(spec_of, (*graph.value_info, *graph.output))
        return Graph(
            tuple(each.name for each in graph.input if each.name not in constants),
            tuple(each.name for each in graph.output),
            [*map(self._operator, graph.node)],
            constants,
            {spec.name: own for spec in specs if (own := type_of(spec))},
            {},
            opset,
        )

    def function(self, function: Any) -> Graph:
        inputs, outputs = tuple(function.input), tuple(function.output)
        defaults = self._named(function.attribute_proto)
        operators = [*map(self._operator, function.node)]
        return Graph(inputs, outputs, operators, {}, {}, defaults, _opset(function))

    def _operator(self, node: Any) -> Operator:
        name = node.name or next(iter(node.output), "")
        kind, attributes = _kind(node.domain, node.op_type), self._named(node.attribute)
        return Operator(kind, name, (*node.input,), (*node.output,), attributes, node.overload)

    def _named(self, attributes: Any) -> dict[str, Any]:
        return {each.name: self._attribute(each) for each in attributes}

    def _attribute(self, own: Any) -> Any:
        """An attribute's value, or None if it is of a kind that no translation takes."""
        if own.ref_attr_name:
            return Reference(own.ref_attr_name)
        kinds = onnx.AttributeProto
        getters: dict[int, Any] = {
            kinds.FLOAT: lambda: own.f,
            kinds.STRINGS: lambda: [each.decode(errors="replace") for each in own.strings],
            kinds.INT: lambda: own.i,
            kinds.STRING: lambda: own.s.decode(errors="replace"),
            kinds.FLOATS: lambda: list(own.floats),
            kinds.INTS: lambda: list(own.ints),
            kinds.TENSOR: lambda: self._tensor(own.t),
            kinds.GRAPH: lambda: self.graph(own.g),
        }
        return getters[own.type]() if own.type in getters else None

    def _tensor(self, tensor: Any, raw: Array | None = None) -> Array | None:
        narrow, _ = FOUR_BITS.get(tensor.data_type, (None, None))
        if not (dtype := narrow or DTYPES.get(tensor.data_type)):
            return None
        own = ArrayType(dtype, tuple(tensor.dims))
        size = ceil_div(own.elements, 2) if narrow else own.nbytes
        self.four_bit_types |= {tensor.name: tensor.data_type} if narrow else {}
        try:
            if min(own.shape, default=0) < 0:
                raise ValueError
            if tensor.data_location == tensor.EXTERNAL:
                where = {entry.key: entry.value for entry in tensor.external_data}
                raw = self._external(tensor.name, own, size, where)
            if raw is not None and narrow:
                raw = unpacked(raw, 4, signed=dtype.is_signed)[: own.elements]
            if raw is not None:
                return raw.view(dtype.numpy).reshape(own.shape)
            array = np.asarray(onnx.numpy_helper.to_array(tensor))
            return array.astype(dtype.numpy) if narrow else array.view(dtype.numpy)  # bf16 is bits
        except ModelFileError:
            raise
        except (ValueError, OverflowError):
            raise ModelFileError(f"the data of {tensor.name!r} is not that of {own}.") from None

    def _external(self, name: str, own: ArrayType, size: int, where: dict[str, str]) -> Array:
        """A download cache keeps a model and its data as links into one other folder."""
        location = where.get("location", "")
        file = (self._path.parent / location).resolve()
        folders = self._path.parent.resolve(), self._path.resolve().parent
        plain = not (Path(location).is_absolute() or ".." in Path(location).parts)
        if not (plain and any(map(file.is_relative_to, folders))):
            raise ModelFileError(
                f"the data of {name!r}, {location!r}, is outside the model's folder."
            )
        if not file.is_file():
            raise ModelFileError(f"the data of {name!r}, {location!r}, is not beside it.")
        offset, length = int(where.get("offset", 0)), int(where.get("length", 0)) or size
        if length != size or not 0 <= offset <= file.stat().st_size - length:
            raise ModelFileError(f"{location!r} is truncated, or does not hold {name!r}, {own}.")
        self.data_files[location] = None
        return np.frombuffer(self._contents(file), np.uint8, size, offset)


def _kind(domain: str, name: str) -> str:
    return name if domain in ("", "ai.onnx") else f"{domain}.{name}"


def _opset(holder: Any) -> int | None:
    versions = (each.version for each in holder.opset_import if each.domain in ("", "ai.onnx"))
    return next(versions, None)
