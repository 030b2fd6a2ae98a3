"""What the `onnx` package knows of an operator: its results' types, and its body as a function."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.importers.onnx.context import Context
from autotune.compiler.graph.importers.onnx.protobuf import (
    DTYPES,
    Decoding,
    Operator,
    spec_of,
    type_of,
)
from autotune.compiler.graph.importers.translation import UnsupportedError
from autotune.compiler.ir.dtypes import ArrayType

ERRORS = (
    *(AttributeError, LookupError, RuntimeError, TypeError, ValueError),
    *(onnx.checker.ValidationError, onnx.shape_inference.InferenceError),
)
NUMBERS = {dtype: number for number, dtype in DTYPES.items()}


def schema_of(kind: str, opset: int) -> Any:
    try:
        return onnx.defs.get_schema(kind, min(opset, onnx.defs.onnx_opset_version()))
    except (onnx.defs.SchemaError, TypeError):
        return None


def inferred(
    own: Operator, opset: int, operands: Sequence[Node | None]
) -> dict[str, ArrayType | None]:
    types = {name: _proto(each) for name, each in zip(own.inputs, operands, strict=True) if each}
    found = onnx.shape_inference.infer_node_outputs(schema_of(own.kind, opset), _node(own), types)
    values = (onnx.helper.make_value_info(name, each) for name, each in found.items())
    return {value.name: type_of(spec_of(value)) for value in values}


def expanded(op: Context, *operands: Node | None, **attributes: Any) -> Any:
    """The translation of an operator that the standard defines by other operators."""
    schema = schema_of(op.operator.kind, op.opset)
    fixed = schema.function_opset_versions
    versions = sorted({*fixed, *schema.context_dependent_function_opset_versions})
    version = max((each for each in versions if each <= op.opset), default=versions[0])
    try:
        node = _node(op.operator).SerializeToString()
        types = [_proto(x).SerializeToString() for x in operands]
        body = (
            schema.get_function_with_opset_version(version)
            if version in fixed
            else schema.get_context_dependent_function_with_opset_version(version, node, types)
        )
    except ERRORS as error:
        raise UnsupportedError(f"onnx cannot spell it out: {error}") from None
    function = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise UnsupportedError("onnx cannot spell it out for these operands")
    defaults = (each.default_value for each in schema.attributes.values())
    function.attribute_proto.extend(each for each in defaults if each.name)
    del function.output[len(op.operator.outputs) :]
    for place, name in enumerate(op.operator.outputs):  # it defines only those that are asked for
        function.output[place] = function.output[place if name else 0]
    for inner in function.node:
        inner.name = op.operator.name
    op.importer.expansion_depth += 1
    try:
        return op.importer.call(Decoding(Path()).function(function), version, operands, attributes)
    finally:
        op.importer.expansion_depth -= 1


def _node(own: Operator) -> Any:
    return onnx.helper.make_node(own.kind, own.inputs, own.outputs, **own.attributes)


def _proto(node: Node | None) -> Any:
    if not node:
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(NUMBERS[node.dtype], node.shape)
