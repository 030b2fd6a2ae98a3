"""A TFLite tensor's quantisation, and how each operator treats it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.importers.tflite.entry import Entry
from autotune.compiler.graph.importers.tflite.flatbuffer import Subgraph, Tensor
from autotune.compiler.graph.quantization.encoding import Encoding, spanning
from autotune.compiler.graph.quantization.nodes import Quantized, quantized
from autotune.compiler.ir.dtypes import Array, DType


def real_operands(
    entry: Entry, graph: Subgraph, tensors: Sequence[Tensor | None], given: Sequence[Node | None]
) -> list[Node | None]:
    """The operands as the real numbers that they stand for.

    A float that meets quantised weights is quantised first, row by row, as LiteRT's hybrid kernels
    do. A bias is in the steps of the sums, whatever its tensor says.
    """
    found = [
        Quantized(node, _encoding(graph, tensor, node))
        if node and tensor and tensor.scales
        else node
        for tensor, node in zip(tensors, given, strict=True)
    ]
    if not entry.weighted:
        return found
    data, weights, bias = entry.weighted
    x, weight = found[data], found[weights]
    if x and isinstance(weight, Quantized) and (own := tensors[weights]) and own.scales:
        if not isinstance(x, Quantized):
            axes = [-1] if entry.by_rows else range(1, x.rank)
            found[data] = quantized(x, spanning(x, axes), DType.u8)
        elif (stored := given[bias] if given[bias:] else None) and not stored.dtype.is_float:
            steps = (x.encoding.scale * weight.encoding.scale).reshape(-1)
            found[bias] = Quantized(stored, Encoding.of(stored.shape, steps, axis=-1))
    return found


def stored_result(graph: Subgraph, tensor: Tensor, node: Node) -> Node:
    """A result in its tensor's dtype. The file also says what an index or a cast comes out as."""
    assert tensor.type
    if not tensor.scales:
        return node.astype(tensor.type.dtype)
    encoding = _encoding(graph, tensor, node)
    return quantized(node, encoding, tensor.type.dtype, tensor.ends).stored


def lacks_scales(tensors: Sequence[Tensor]) -> str | None:
    """Why an operator on real numbers cannot take these tensors, if only some are quantised."""
    narrow = (t for t in tensors if t.type and t.type.dtype in (DType.i8, DType.u8, DType.i16))
    bare = next((tensor for tensor in narrow if not tensor.scales), None)
    is_mixed = bare and any(tensor.scales for tensor in tensors)
    return (
        f"it is quantised, and its tensor {bare.name!r} has no scale" if bare and is_mixed else None
    )


def _encoding(graph: Subgraph, tensor: Tensor, node: Node) -> Encoding:
    assert tensor.scales and tensor.type
    own, dtype, shape = tensor.scales, tensor.type.dtype, node.shape
    low, high = tensor.ends or (dtype.lowest, dtype.highest)
    try:
        scale, zero = (_array(graph, each) for each in (own.scale, own.zero))
        if not own.block and (scale < 0).any():
            raise InvalidValueError("its quantisation has a negative scale")
        if not low <= zero.min() <= zero.max() <= high:
            raise InvalidValueError(f"its zero points are not all from {low} to {high}")
        if isinstance(own.scale, int) and scale.size > 1:
            if own.block < 1 or not shape or scale.size % math.prod(shape[:-1]):
                raise InvalidValueError(f"it has {scale.size} scales, and block size {own.block}")
            scale, zero = (a.reshape(*shape[:-1], -1) if a.size > 1 else a for a in (scale, zero))
        axis = 0 if len(shape) == 1 else own.axis  # old converters gave a bias its weight's axis
        parameters = node.builder.constant(scale), node.builder.constant(zero.astype(np.int32))
        return Encoding.of(shape, *parameters, axis, own.block)
    except InvalidValueError as error:
        raise InvalidValueError(f"the tensor {tensor.name!r} is wrong: {error}") from None


def _array(graph: Subgraph, given: Array | int) -> Array:
    """A block-wise tensor names other tensors for its parameters."""
    if not isinstance(given, int):
        return given
    if given < 0:
        return np.zeros(1, np.int32)
    if given >= len(graph.tensors) or (data := graph.tensors[given].data) is None:
        raise InvalidValueError(f"its quantisation names tensor {given}, which is no constant")
    return data
