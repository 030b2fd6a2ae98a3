"""ONNX's quantised operators, and those of `com.microsoft` that ONNX Runtime's quantiser writes.

A QLinear operator is its float one between dequantising and quantising, and so the same as a QDQ
pattern. Both become integer kernels in `graph.quantization`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import lookups, maths, rows, shapes, windows
from autotune.compiler.graph.importers.onnx import layers, moving, reducing
from autotune.compiler.graph.importers.onnx.context import Context, dtype_of
from autotune.compiler.graph.importers.onnx.protobuf import DTYPES, FOUR_BITS
from autotune.compiler.graph.importers.translation import Translate, UnsupportedError
from autotune.compiler.graph.quantization import products
from autotune.compiler.graph.quantization.encoding import Encoding, spanning
from autotune.compiler.graph.quantization.nodes import Quantized, by_blocks_of_bytes, quantized
from autotune.compiler.graph.quantization.packing import unpacked
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.integers import ceil_div

INT8_ACCURACY = 4  # the `accuracy_level` that lets MatMulNBits quantise its activations


def _real(stored: Node, scale: Node, zero: Node | None, axis: int = 0, block: int = 0) -> Quantized:
    if zero and zero.dtype is not stored.dtype:
        raise InvalidValueError(f"its zero point is {zero.type}, for values of {stored.type}")
    return Quantized(stored, Encoding.of(stored.shape, scale, zero, axis, block))


def _stored(x: Node, scale: Node, zero: Node | None, like: Node) -> Node:
    return quantized(x, Encoding.of(x.shape, scale, zero), (zero or like).dtype).stored


def _shaped(node: Node, name: str, *shape: int) -> Node:
    if node.type.elements != math.prod(shape):
        raise InvalidValueError(f"its {name} is {node.type}, and needs the shape {list(shape)}")
    return node.reshape(*shape)


def _filled(given: Sequence[Any], count: int) -> list[Any]:
    """With None for the last operands, which may be left out."""
    return [*given, *[None] * (count - len(given))]


def _quantize(
    op: Context,
    x: Node,
    scale: Node,
    zero: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Node:
    kind = op.importer.four_bit_types.get(op.operator.inputs[2]) if zero else output_dtype
    if (
        zero
        and output_dtype
        and output_dtype != kind
        and DTYPES.get(output_dtype) is not zero.dtype
    ):
        raise InvalidValueError(f"its zero point is {zero.type}, unlike its output_dtype")
    if kind in FOUR_BITS:
        dtype, ends = FOUR_BITS[kind]
    else:
        dtype, ends = zero.dtype if zero else dtype_of(kind) if kind else DType.u8, None
    if dtype.is_float:
        raise UnsupportedError(f"its zero point or output_dtype is {dtype.name}, and no integer")
    return quantized(x, Encoding.of(x.shape, scale, zero, axis, block_size), dtype, ends).stored


def _dequantize(
    _: Context,
    x: Node,
    scale: Node,
    zero: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Node:
    found = _real(x, scale, zero, axis, block_size)
    return found.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


def _quantize_dynamically(_: Context, x: Node) -> list[Node]:
    encoding = spanning(x)
    return [quantized(x, encoding, DType.u8).stored, encoding.scale, encoding.zero.astype(DType.u8)]


def _matrix(stored: Node, scale: Node | None, zero: Node | None, axis: int) -> Quantized:
    """An operand of a product. Its parameters are for the whole, or each row or column: `axis`."""
    if stored.rank == 1:
        stored = shapes.expanded(stored, axis)
    if zero and zero.dtype is not stored.dtype:
        raise InvalidValueError(f"its zero point is {zero.type}, for values of {stored.type}")
    scale = scale or stored.builder.constant(1, DType.f32)
    if all(own.rank <= 1 for own in (scale, zero) if own):
        return _real(stored, scale, zero, axis)
    zero = zero or stored.builder.constant(0, DType.i32)
    each = (shapes.with_rank(own, stored.rank) for own in (scale, zero))
    return Quantized(stored, Encoding(next(each).astype(DType.f32), next(each).astype(DType.i32)))


def _as_matmul(product: Node, a: Node, b: Node) -> Node:
    """Without the unit axes that `_matrix` gave to vectors."""
    return shapes.squeezed(product, [axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1])


def _matmul_integer(
    _: Context, a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None
) -> Node:
    left, right = _matrix(a, None, a_zero, -2), _matrix(b, None, b_zero, -1)
    if left.encoding.varies_along(-1) or right.encoding.varies_along(-2):
        raise InvalidValueError(
            "a zero point is for a row of its left operand, or a column of its right"
        )
    product = products.matmul(left.stored, left.encoding.zero, right.stored, right.encoding.zero)
    return _as_matmul(product.value, a, b)


def _matmul_to_float(
    _: Context,
    a: Node,
    b: Node,
    a_scale: Node,
    b_scale: Node,
    a_zero: Node | None = None,
    b_zero: Node | None = None,
    bias: Node | None = None,
) -> Node:
    product = _matrix(a, a_scale, a_zero, -2).apply("matmul", _matrix(b, b_scale, b_zero, -1))
    found = _as_matmul(product, a, b)
    return found + bias if bias else found


def _dynamic_matmul(
    op: Context, a: Node, b: Node, scale: Node, zero: Node | None = None, bias: Node | None = None
) -> Node:
    stored, a_scale, a_zero = _quantize_dynamically(op, a)
    return _matmul_to_float(op, stored, b, a_scale, scale, a_zero, zero, bias)


def _linear_matmul(
    op: Context, a: Node, a_scale: Node, a_zero: Node, b: Node, b_scale: Node, b_zero: Node,
    scale: Node, zero: Node,
) -> Node:  # fmt: skip
    return _stored(_matmul_to_float(op, a, b, a_scale, b_scale, a_zero, b_zero), scale, zero, a)


def _in_steps(bias: Node | None, x: Quantized, weight: Quantized, times: float = 1) -> Node | None:
    """An integer bias counts steps of the product's sums."""
    if bias and bias.dtype.is_float:
        raise InvalidValueError(f"its bias counts steps, and cannot be {bias.type}")
    steps = (x.encoding.scale * weight.encoding.scale * times).reshape(-1)
    return bias and Quantized(bias, Encoding.of(bias.shape, steps, axis=-1))


def _gemm(op: Context, *given: Any, alpha: float = 1, transA: int = 0, transB: int = 0) -> Node:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = _filled(given, 9)
    left = _real(a, a_scale if alpha == 1 else a_scale * alpha, a_zero)
    right = _real(b, b_scale, b_zero, 0 if transB else 1)
    bias = bias and bias.broadcast(*bias.shape[:-1], b.shape[0 if transB else 1])
    found = layers.gemm(op, left, right, _in_steps(bias, left, right), transA=transA, transB=transB)
    return _stored(found, scale, zero, a) if scale else found


def _conv_integer(
    _: Context,
    x: Node,
    weight: Node,
    x_zero: Node | None = None,
    zero: Node | None = None,
    **attributes: Any,
) -> Node:
    options = windows.conv_options(x, weight, layers.conv_window(x, weight, **attributes))
    one = x.builder.constant(1, DType.f32)
    left, right = (
        _real(x, one, x_zero and _shaped(x_zero, "data's zero point")),
        _real(weight, one, zero),
    )
    return products.conv(x, left.encoding.zero, weight, right.encoding.zero, **options).value


def _linear_conv(op: Context, *given: Any, **attributes: Any) -> Node:
    x, x_scale, x_zero, weight, w_scale, w_zero, scale, zero, bias = _filled(given, 9)
    left, right = _real(x, _shaped(x_scale, "data's scale"), x_zero), _real(weight, w_scale, w_zero)
    bias = bias and _shaped(bias, "bias", weight.shape[0])
    found = layers.conv(op, left, right, _in_steps(bias, left, right), **attributes)
    return _stored(found, scale, zero, x)


def _linear(translate: Translate, count: int = 1) -> Translate:
    """For `count` operands, each with its scale and zero point, and then those of the result."""

    def linear(op: Context, *given: Any, **attributes: Any) -> Node:
        *own, scale, zero = _filled(given, 3 * count + 2)
        operands = (_real(*own[first : first + 3]) for first in range(0, len(own), 3))
        return _stored(translate(op, *operands, **attributes), scale, zero, given[0])

    return linear


def _pooling(pool: Callable[..., Node]) -> Translate:
    def translate(op: Context, x: Node, *, channels_last: int = 0, **attributes: Any) -> Node:
        found = pool(op, shapes.moved(x, -1, 1) if channels_last else x, **attributes)
        return shapes.moved(found, 1, -1) if channels_last else found

    return _linear(translate)


def _softmax(op: Context, x: Node, *, opset: int, axis: int = -1) -> Any:
    along = reducing.along_rows(lambda own, axis: own.apply("softmax", axis=axis))
    return along(op._replace(opset=opset), x, axis=axis)


def _concat(_: Context, scale: Node, zero: Node, *given: Any, axis: int) -> Node:
    parts = (_real(*given[first : first + 3]) for first in range(0, len(given), 3))
    return shapes.joined([_stored(part, scale, zero, zero) for part in parts], axis)


def _where(op: Context, condition: Node, *given: Node) -> Any:
    return _linear(lambda _, x, y: x.builder.where(condition, x, y), 2)(op, *given)


def _fields(packed: Node, bits: int, count: int) -> Node:
    """The first `count` fields of each row of a constant's bytes."""
    if bits not in (2, 4, 8) or packed.dtype is not DType.u8:
        raise UnsupportedError(f"it has {bits}-bit fields in {packed.type}, not 2, 4 or 8 in u8")
    if bits != 8 and not packed.is_constant:
        raise UnsupportedError("its packed weights are not constant")
    whole = packed if bits == 8 else packed.builder.constant(unpacked(packed.value, bits))
    return shapes.sliced(whole, {-1: slice(count)})


def _matmul_n_bits(
    op: Context,
    x: Node,
    packed: Node,
    scales: Node,
    zeros: Node | None = None,
    groups: Node | None = None,
    bias: Node | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Node:
    if block_size < 1 or x.shape[-1] != K:
        raise InvalidValueError(f"it has K={K} and block_size={block_size}, for data of {x.type}")
    count, is_whole = ceil_div(K, block_size), not (zeros and zeros.dtype.is_float)
    packed = _shaped(packed, "input B", N, count * ceil_div(block_size * bits, 8))
    stored, scales = _fields(packed, bits, K), _shaped(scales, "input scales", N, count)
    if zeros:
        zeros = _shaped(
            zeros, "input zero_points", N, ceil_div(count * bits, 8) if is_whole else count
        )
    zeros = _fields(zeros, bits, count) if zeros and is_whole else zeros
    zeros = zeros or op.constant(2 ** (bits - 1), DType.u8)
    left = x.astype(DType.f32)
    if groups or not is_whole:  # no kernel unpacks these, so the weights are dequantised at load
        blocks = (
            shapes.sliced(groups, {0: slice(K)})
            if groups
            else op.constant(np.arange(K) // block_size)
        )
        each = (lookups.take(own, blocks, 1) if own.rank else own for own in (zeros, scales))
        zero, scale = (own.astype(DType.f32) for own in each)
        found = left.apply("matmul", ((stored.astype(DType.f32) - zero) * scale).transpose(1, 0))
    else:
        weight: Any = _real(stored, scales, zeros, 1, block_size).transpose(1, 0)
        as_bytes = accuracy_level == INT8_ACCURACY
        found = by_blocks_of_bytes(left, weight) if as_bytes else left.apply("matmul", weight)
    return (found + bias.astype(DType.f32) if bias else found).astype(x.dtype)


def _gather_blocks(
    op: Context,
    table: Node,
    indices: Node,
    scales: Node,
    zeros: Node | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Node:
    if op.operator.inputs[0] not in op.importer.four_bit_types:  # its bytes hold several fields
        table = _fields(table, bits, table.shape[-1] * 8 // bits)
        zeros = _fields(zeros, bits, scales.shape[-1]) if zeros else None
        zeros = zeros or op.constant(2 ** (bits - 1), DType.u8)
    whole = _real(table, scales, zeros, quantize_axis, block_size)
    return moving.gather(op, whole, indices, axis=gather_axis).astype(scales.dtype)


_MICROSOFT: dict[str, Translate] = {
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "GatherBlockQuantized": _gather_blocks,
    "MatMulIntegerToFloat": _matmul_to_float,
    "MatMulNBits": _matmul_n_bits,
    "QGemm": _gemm,
    "QLinearAdd": _linear(lambda _, x, y: x + y, 2),
    "QLinearAveragePool": _pooling(layers.average_pool),
    "QLinearConcat": _concat,
    "QLinearGlobalAveragePool": _pooling(lambda _, x: rows.reduce("mean", x, range(2, x.rank))),
    "QLinearLeakyRelu": _linear(lambda _, x, *, alpha=0.01: maths.leaky_relu(x, alpha)),
    "QLinearMul": _linear(lambda _, x, y: x * y, 2),
    "QLinearSigmoid": _linear(lambda _, x: x.apply("sigmoid")),
    "QLinearSoftmax": _linear(_softmax),
    "QLinearWhere": _where,
    "QuantizeLinear": _quantize,
}
TABLE: dict[str, Translate] = {
    "ConvInteger": _conv_integer,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _quantize_dynamically,
    "MatMulInteger": _matmul_integer,
    "QLinearConv": _linear_conv,
    "QLinearMatMul": _linear_matmul,
    "QuantizeLinear": _quantize,
    **{f"com.microsoft.{name}": translate for name, translate in _MICROSOFT.items()},
}
