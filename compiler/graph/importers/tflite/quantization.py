"""A TFLite tensor's quantisation, and how each operator treats it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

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
        Quantized(node, _encoding(graph, own, node))
        if node and own and _is_real(entry, own)
        else node
        for own, node in zip(tensors, given, strict=True)
    ]
    if not entry.weighted:
        return found
    data, weights, bias = entry.weighted
    x, weight, own = found[data], found[weights], tensors[weights]
    if not (x and isinstance(weight, Quantized) and own and own.scales):
        return found
    if not isinstance(x, Quantized):
        axes = [-1] if entry.by_rows else range(1, x.rank)
        found[data], found[weights] = quantized(x, spanning(x, axes), DType.u8), hybrid(weight)
    elif given[bias:] and (sums := given[bias]) and sums.type.elements and not sums.dtype.is_float:
        steps = (x.encoding.scale * weight.encoding.scale).reshape(-1)
        found[bias] = Quantized(sums, Encoding.of(sums.shape, steps, axis=-1))
    return found


def hybrid(weight: Node) -> Node:
    """Weights for a float result. Old converters called those u8, though they are signed."""
    if not (isinstance(weight, Quantized) and weight.stored.dtype is DType.u8):
        return weight
    signed = replace(weight.encoding, zero=weight.builder.constant(0, DType.i32))
    return Quantized(weight.stored.astype(DType.i8), signed)


def stored_result(entry: Entry, graph: Subgraph, tensor: Tensor, node: Node) -> Node:
    """A result in its tensor's dtype. The file also says what an index or a cast comes out as."""
    assert tensor.type
    dtype = tensor.type.dtype
    if _is_real(entry, tensor):
        return quantized(node, _encoding(graph, tensor, node), dtype, tensor.ends).stored
    if entry.weighted and dtype is DType.i32 and isinstance(node, Quantized):  # the sums themselves
        return node.stored - node.encoding.zero
    return node.astype(dtype)


def _is_real(entry: Entry, tensor: Tensor) -> bool:
    """Whether the tensor's scales count. Those of an index, an axis or a plain i32 do not."""
    is_narrow = tensor.type and tensor.type.dtype.size <= 2
    return bool(tensor.scales and not entry.as_stored and (is_narrow or entry.converts))


def lacks_scales(tensors: Sequence[Tensor]) -> str | None:
    """Why an operator on real numbers cannot take these tensors, if only some are quantised."""
    narrow = (t for t in tensors if t.type and t.type.dtype in (DType.i8, DType.u8, DType.i16))
    bare = next((tensor for tensor in narrow if not tensor.scales), None)
    is_mixed = bare and any(tensor.scales for tensor in tensors)
    return (
        f"it is quantised, and its tensor {bare.name!r} has no scale, or one of 0"
        if bare and is_mixed
        else None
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
