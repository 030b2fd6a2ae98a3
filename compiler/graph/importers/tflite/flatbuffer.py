"""A TFLite flatbuffer as plain data, with each index and size checked. No weight is copied."""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from autotune.compiler.graph.importers.source import ModelFileError
from autotune.compiler.graph.importers.tflite.sparse import Sparsity
from autotune.compiler.graph.quantization.packing import unpacked
from autotune.compiler.ir.dtypes import MAX_ELEMENTS, MAX_RANK, Array, ArrayType, DType
from autotune.compiler.ir.integers import ceil_div

SCHEMA_VERSION = 3
MAX_NAME = 200  # characters that are kept
_CODE_FIELD = 10  # where an opcode's vtable has `builtin_code`
_EMPTY_TABLE = struct.pack("<HHi", 4, 4, 4), 4  # so every field has its default


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name[0] != "_"}


BUILT_INS = _names(tflite.BuiltinOperator)
_TYPES = _names(tflite.TensorType) | {19: "INT2", 20: "UINT4"}  # newer than the `tflite` package
_PACKED = {"INT4": (DType.i8, 4), "UINT4": (DType.u8, 4), "INT2": (DType.i8, 2)}
_BLOCKWISE = 2  # of the schema's QuantizationDetails, also newer
_BLOCKWISE_FIELDS = (4, 6, 8)  # where its vtable has the scales, the zero points and the size
_DTYPES = {dtype.value.upper(): dtype for dtype in DType} | {"RESOURCE": DType.i32}
_OPTIONS = _names(tflite.BuiltinOptions), _names(tflite.BuiltinOptions2)


@dataclass(frozen=True)
class Scales:
    """A tensor's quantisation. In blocks, the scales and zero points are the numbers of tensors."""

    scale: Array | int
    zero: Array | int
    axis: int
    block: int = 0


@dataclass(frozen=True)
class Tensor:
    name: str
    type: ArrayType | None
    signature: tuple[int, ...]  # its shape, with -1 for an extent that may be another
    raw: Array | None  # its bytes, if it is a constant
    refusal: str | None  # why no operator can take it
    scales: Scales | None
    bits: int  # of an element, which is held in a byte if that is fewer than 8
    is_variable: bool  # it keeps its value from run to run

    @property
    def ends(self) -> tuple[int, int] | None:
        """The range of an integer of fewer than 8 bits."""
        low = -(2 ** (self.bits - 1)) if self.type and self.type.dtype.is_signed else 0
        return (low, low + 2**self.bits - 1) if self.bits < 8 else None

    @property
    def data(self) -> Array | None:
        if self.raw is None or not self.type:
            return None
        dtype, raw = self.type.dtype, self.raw
        whole = unpacked(raw, self.bits, signed=dtype.is_signed) if self.ends else raw
        return whole[: self.type.nbytes].view(dtype.numpy).reshape(self.type.shape)


@dataclass(frozen=True)
class Operator:
    kind: str
    version: int
    inputs: tuple[int, ...]  # -1 is one that is left out
    outputs: tuple[int, ...]
    tables: dict[str, tuple[bytes, int]]

    def options(self, name: str) -> Any:
        (options := getattr(tflite, name)()).Init(*self.tables.get(name, _EMPTY_TABLE))
        return options


@dataclass(frozen=True)
class Subgraph:
    tensors: list[Tensor]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: list[Operator]


@dataclass(frozen=True)
class File:
    subgraphs: list[Subgraph]
    aliases: dict[int, str]  # of the first one's inputs, from its signature


def decoded(data: bytes) -> File:
    if data[4:8] != b"TFL3":
        raise ModelFileError("it is no TFLite model: those have 'TFL3' at their fifth byte.")
    try:
        return _Decoding(data).file()
    except ModelFileError:
        raise
    except (struct.error, IndexError, TypeError, ValueError):
        raise ModelFileError(
            f"it is truncated or damaged: it points beyond its {len(data):,} bytes."
        ) from None


class _Decoding:
    def __init__(self, data: bytes) -> None:
        self._data, self._model = data, tflite.Model.GetRootAs(data)
        # Tables can share their parts, so a small file could stand for a huge one.
        self._room = len(data)

    def file(self) -> File:
        if (version := self._model.Version()) != SCHEMA_VERSION:
            raise ModelFileError(f"its schema is version {version}, not {SCHEMA_VERSION}.")
        self._codes = self._each(self._model, "OperatorCodes", self._code)
        self._buffers = self._each(self._model, "Buffers", self._buffer)
        if not (subgraphs := self._each(self._model, "Subgraphs", self._subgraph)):
            raise ModelFileError("it has no subgraph.")
        signatures = self._each(self._model, "SignatureDefs", self._aliases)
        return File(subgraphs, next(filter(None, signatures), {}))

    def _each(self, table: Any, field: str, read: Callable[[Any], Any] = int) -> list[Any]:
        self._spend(count := getattr(table, f"{field}Length")())
        return [read(getattr(table, field)(place)) for place in range(count)]

    def _spend(self, count: int) -> None:
        self._room -= count
        if self._room < 0:
            raise ModelFileError("it is truncated or damaged: its lists are longer than it is.")

    def _text(self, raw: bytes | None) -> str:
        self._spend(len(raw or b"") // MAX_NAME)
        return (raw or b"")[:MAX_NAME].decode(errors="replace")

    def _code(self, code: Any) -> tuple[str, int]:
        """The larger of its two fields counts. The package's accessor ignores a small new one."""
        number = max(code.DeprecatedBuiltinCode(), code._tab.GetSlot(_CODE_FIELD, 0, Int32Flags))
        kind = BUILT_INS.get(number, f"builtin operator {number}")
        custom_name = self._text(code.CustomCode())
        if kind == "CUSTOM":
            kind += f" {custom_name}"
        return kind, code.Version()

    def _buffer(self, buffer: Any) -> Array:
        if buffer.Offset() > 1:  # it lies after the flatbuffer; 1 is a writer's placeholder
            if buffer.Offset() + buffer.Size() > len(self._data):
                raise IndexError
            return np.frombuffer(self._data, np.uint8, buffer.Size(), buffer.Offset())
        return np.asarray(buffer.DataAsNumpy() if buffer.DataLength() else (), np.uint8)

    def _aliases(self, signature: Any) -> dict[int, str]:
        pairs = self._each(signature, "Inputs", lambda own: (own.TensorIndex(), own.Name()))
        return {} if signature.SubgraphIndex() else {n: self._text(name) for n, name in pairs}

    def _subgraph(self, graph: Any) -> Subgraph:
        tensors = self._each(graph, "Tensors", self._tensor)

        def places(table: Any, field: str, least: int = 0) -> tuple[int, ...]:
            return tuple(_index(n, tensors, "tensor", least) for n in self._each(table, field))

        def operator(own: Any) -> Operator:
            kind, version = self._codes[_index(own.OpcodeIndex(), self._codes, "opcode")]
            kinds = own.BuiltinOptionsType(), own.BuiltinOptions2Type()
            given = zip(_OPTIONS, kinds, (own.BuiltinOptions(), own.BuiltinOptions2()), strict=True)
            tables = {names.get(n, ""): (t.Bytes, t.Pos) for names, n, t in given if t}
            inputs, outputs = places(own, "Inputs", -1), places(own, "Outputs")
            return Operator(kind, version, inputs, outputs, tables)

        operators = self._each(graph, "Operators", operator)
        return Subgraph(tensors, places(graph, "Inputs"), places(graph, "Outputs"), operators)

    def _tensor(self, tensor: Any) -> Tensor:
        name, shape = self._text(tensor.Name()), tuple(self._each(tensor, "Shape"))
        if len(shape) > MAX_RANK or min(shape, default=0) < 0:
            raise ModelFileError(f"the tensor {name!r} has the shape {list(shape[:MAX_RANK])}.")
        kind = _TYPES.get(tensor.Type(), f"type {tensor.Type()}")
        dtype, bits = _PACKED.get(kind, (_DTYPES.get(kind), 0))
        bits, details = bits or 8 * (dtype.size if dtype else 1), tensor.Quantization()
        details = None if not dtype or dtype.is_float or dtype is DType.bool else details
        own = ArrayType(dtype, shape) if dtype else None
        if own and own.elements > MAX_ELEMENTS:
            raise ModelFileError(f"the tensor {name!r}, {own}, is larger than any memory.")
        refusals = {
            "its kind of quantisation is not known": details
            and details.DetailsType() not in (0, _BLOCKWISE),
            f"it has a tensor of {kind}": not dtype,
            "it has a sparse tensor of under 8 bits": (sparse := tensor.Sparsity()) and bits < 8,
        }
        place, data = tensor.Buffer(), None
        if place and own and sparse and bits >= 8:
            data = _dense(name, own, sparse, self._buffers[_index(place, self._buffers, "buffer")])
        elif place and own and not sparse:
            raw = self._buffers[_index(place, self._buffers, "buffer")]
            size = ceil_div(own.elements * bits, 8)
            if 0 < raw.size < size:
                raise ModelFileError(f"the tensor {name!r} is {own}, and has {raw.size:,} bytes.")
            data = raw[:size] if raw.size else None
        signature = tuple(self._each(tensor, "ShapeSignature"))
        signature = signature if len(signature) == len(shape) else shape
        refusal = next((cause for cause, holds in refusals.items() if holds), None)
        scales, is_variable = details and _scales(details), tensor.IsVariable()
        return Tensor(name, own, signature, data, refusal, scales, bits, is_variable)


def _dense(name: str, array: ArrayType, sparsity: Any, raw: Array) -> Array:
    try:
        found = Sparsity.of(sparsity).dense(raw.view(array.dtype.numpy), array.shape)
    except (AttributeError, LookupError, ValueError) as error:
        raise ModelFileError(f"the sparse tensor {name!r} is damaged: {error}.") from None
    return found.reshape(-1).view(np.uint8)


def _scales(own: Any) -> Scales | None:
    """A lone scale of 0 is the schema's way to say that there is none."""
    if own.DetailsType() == _BLOCKWISE and (table := own.Details()):
        scale, zero, size = (table.GetSlot(field, 0, Int32Flags) for field in _BLOCKWISE_FIELDS)
        return Scales(scale, zero, -1, size)
    if not own.ScaleLength() or own.ScaleAsNumpy().tolist() == [0]:
        return None
    zero = own.ZeroPointAsNumpy() if own.ZeroPointLength() else np.zeros(1, np.int64)
    return Scales(own.ScaleAsNumpy(), zero, own.QuantizedDimension())


def _index(place: int, items: list[Any], kind: str, least: int = 0) -> int:
    if not least <= place < len(items):
        raise ModelFileError(f"it is damaged: it names {kind} {place}, and has {len(items)}.")
    return place
