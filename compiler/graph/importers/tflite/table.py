"""One entry for each TFLite operator that has a translation."""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import control, lookups, maths, rows, shapes
from autotune.compiler.graph.importers.tflite import layers, moving
from autotune.compiler.graph.importers.tflite.entry import Context, Entry
from autotune.compiler.graph.importers.tflite.moving import listed, pairs
from autotune.compiler.graph.importers.tflite.quantization import hybrid
from autotune.compiler.graph.importers.translation import Translate, UnsupportedError, plain
from autotune.compiler.ir.dtypes import DType

_FUSED = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH")  # in the schema's order
_IN_ORDER = (0, 1, 2)  # the data, the weights and the bias


def activated(x: Node, kind: int) -> Any:
    if not 0 <= kind < len(_FUSED):
        raise UnsupportedError(f"its fused activation is none of {', '.join(_FUSED)}")
    return TABLE[_FUSED[kind]].translate(None, x) if kind else x


def _reduction(name: str) -> Translate:
    return lambda op, x, axes: rows.reduce(name, x, axes.numbers(), op.options.KeepDims())


def _location(name: str) -> Translate:
    return lambda _, x, axis: rows.locate(name, x, axis.value.item())


def _cumsum(op: Context, x: Node, axis: Node) -> Node:
    exclusive, reverse = op.options.Exclusive(), op.options.Reverse()
    return rows.running_sum(x, axis.value.item(), exclusive=exclusive, reverse=reverse)


def _if(op: Context, condition: Node, *inputs: Node) -> list[Node]:
    places = op.options.ThenSubgraphIndex(), op.options.ElseSubgraphIndex()
    return control.branch(condition, *(partial(op.importer.subgraph, n, *inputs) for n in places))


def _while(op: Context, *state: Node) -> Any:
    importer, test, body = (
        op.importer,
        op.options.CondSubgraphIndex(),
        op.options.BodySubgraphIndex(),
    )
    step, invariant = partial(importer.subgraph, body), importer.invariant(body)
    return importer.loop(state, lambda *own: importer.subgraph(test, *own)[0], step, invariant)


def _embedding(op: Context, ids: Node, table: Node) -> Node:
    return lookups.take(hybrid(table) if op.results[0].is_float else table, ids, 0)


def _composite(op: Context, *inputs: Node) -> Any:
    return op.importer.subgraph(op.options.DecompositionSubgraphIndex(), *inputs)


def _whole_numbers(beside: Node, numbers: Any) -> Node:
    return beside.builder.constant(numbers, DType.i64)


_ELEMENTWISE = {
    "ABS": Entry(5, plain("abs")),
    "ADD": Entry(6, plain("add"), "Add"),
    "ADD_N": Entry(1, lambda _, *inputs: reduce(operator.add, inputs)),
    "ATAN2": Entry(1, plain(maths.atan2)),
    "BITWISE_XOR": Entry(1, plain("xor")),
    "BUCKETIZE": Entry(1, moving.bucketize, "Bucketize"),
    "CAST": Entry(10, lambda _, x: x, as_stored=True),
    "CEIL": Entry(1, plain("ceil")),
    "COS": Entry(2, plain("cos")),
    "DEQUANTIZE": Entry(10, lambda _, x: x, converts=True),
    "DIV": Entry(2, plain(maths.divide), "Div"),
    "ELU": Entry(1, plain(maths.elu)),
    "EQUAL": Entry(5, plain("equal")),
    "EXP": Entry(2, plain("exp")),
    "FLOOR": Entry(1, plain("floor")),
    "FLOOR_DIV": Entry(3, plain(maths.floor_divide), as_stored=True),
    "FLOOR_MOD": Entry(2, plain(maths.remainder), as_stored=True),
    "GELU": Entry(3, lambda op, x: maths.gelu(x, op.options.Approximate()), "Gelu"),
    "GREATER": Entry(3, plain(operator.gt)),
    "GREATER_EQUAL": Entry(3, plain(operator.ge)),
    "HARD_SWISH": Entry(1, plain(maths.hard_swish)),
    "LEAKY_RELU": Entry(2, lambda op, x: maths.leaky_relu(x, op.options.Alpha()), "LeakyRelu"),
    "LESS": Entry(3, plain("less")),
    "LESS_EQUAL": Entry(2, plain("less_equal")),
    "LOG": Entry(2, plain("log")),
    "LOGICAL_AND": Entry(1, plain("and")),
    "LOGICAL_NOT": Entry(1, plain("invert")),
    "LOGICAL_OR": Entry(1, plain("or")),
    "LOGISTIC": Entry(3, plain("sigmoid")),
    "MAXIMUM": Entry(4, plain("maximum")),
    "MINIMUM": Entry(4, plain("minimum")),
    "MUL": Entry(8, plain("multiply"), "Mul"),
    "NEG": Entry(1, plain("negative"), as_stored=True),
    "NOT_EQUAL": Entry(4, plain("not_equal")),
    "POW": Entry(1, plain(maths.power)),
    "PRELU": Entry(1, plain(maths.leaky_relu)),
    "QUANTIZE": Entry(6, lambda _, x: x, converts=True),
    "RELU": Entry(3, plain("relu")),
    "RELU6": Entry(3, plain(maths.clip, 0, 6)),
    "RELU_0_TO_1": Entry(1, plain(maths.clip, 0, 1)),
    "RELU_N1_TO_1": Entry(1, plain(maths.clip, -1, 1)),
    "RIGHT_SHIFT": Entry(
        1, lambda _, x, n: x.apply("right_shift", maths.clip(n, 0, 8 * x.dtype.size - 1))
    ),
    "ROUND": Entry(1, plain("round")),
    "RSQRT": Entry(3, plain(maths.rsqrt)),
    "SELECT": Entry(4, moving.select, as_stored=True),
    "SELECT_V2": Entry(2, plain("where"), as_stored=True),
    "SIGN": Entry(2, plain("sign")),
    "SIN": Entry(2, plain("sin")),
    "SQRT": Entry(2, plain("sqrt")),
    "SQUARE": Entry(1, plain(maths.square)),
    "SQUARED_DIFFERENCE": Entry(2, lambda _, x, y: maths.square(x - y)),
    "STABLEHLO_ADD": Entry(1, plain("add"), as_stored=True),
    "STABLEHLO_MAXIMUM": Entry(1, plain("maximum"), as_stored=True),
    "STABLEHLO_MINIMUM": Entry(1, plain("minimum"), as_stored=True),
    "STABLEHLO_MULTIPLY": Entry(1, plain("multiply"), as_stored=True),
    "SUB": Entry(5, plain("subtract"), "Sub"),
    "TANH": Entry(3, plain("tanh")),
}
_ROWS = {
    "ARG_MAX": Entry(3, _location("argmax"), as_stored=True),
    "ARG_MIN": Entry(3, _location("argmin"), as_stored=True),
    "CUMSUM": Entry(1, _cumsum, "Cumsum"),
    "L2_NORMALIZATION": Entry(2, layers.l2_normalization, "L2Norm"),
    "LOCAL_RESPONSE_NORMALIZATION": Entry(
        1, layers.response_normalization, "LocalResponseNormalization"
    ),
    "LOG_SOFTMAX": Entry(2, lambda _, x: x.apply("log_softmax", axis=x.axis(-1))),
    "MEAN": Entry(3, _reduction("mean"), "Reducer"),
    "REDUCE_ALL": Entry(1, _reduction("all"), "Reducer"),
    "REDUCE_ANY": Entry(1, _reduction("any"), "Reducer"),
    "REDUCE_MAX": Entry(3, _reduction("max"), "Reducer", keeps_steps=True),
    "REDUCE_MIN": Entry(3, _reduction("min"), "Reducer", keeps_steps=True),
    "REDUCE_PROD": Entry(2, _reduction("prod"), "Reducer"),
    "SOFTMAX": Entry(4, layers.softmax, "Softmax"),
    "SUM": Entry(2, _reduction("sum"), "Reducer"),
    "TOPK_V2": Entry(3, lambda _, x, k: rows.top(x, k.value.item(), -1), as_stored=True),
}
_LAYERS = {
    "AVERAGE_POOL_2D": Entry(3, layers.average_pool, "Pool2D"),
    "BATCH_MATMUL": Entry(5, layers.batch_matmul, "BatchMatMul", weighted=_IN_ORDER, by_rows=True),
    "CONV_2D": Entry(8, layers.conv, "Conv2D", weighted=_IN_ORDER),
    "CONV_3D": Entry(1, layers.conv_3d, "Conv3D"),
    "CONV_3D_TRANSPOSE": Entry(1, layers.transposed_3d, "Conv3D"),
    "DEPTHWISE_CONV_2D": Entry(7, layers.depthwise_conv, "DepthwiseConv2D", weighted=_IN_ORDER),
    "FULLY_CONNECTED": Entry(17, layers.dense, "FullyConnected", weighted=_IN_ORDER, by_rows=True),
    "L2_POOL_2D": Entry(1, layers.l2_pool, "Pool2D"),
    "MAX_POOL_2D": Entry(3, layers.max_pool, "Pool2D", keeps_steps=True),
    "RESIZE_BILINEAR": Entry(4, layers.bilinear, "ResizeBilinear", as_stored=True),
    "RESIZE_NEAREST_NEIGHBOR": Entry(4, layers.nearest, "ResizeNearestNeighbor", as_stored=True),
    "TRANSPOSE_CONV": Entry(5, layers.transposed, "TransposeConv", weighted=(2, 1, 3)),
}
_SHAPES = {
    "BATCH_TO_SPACE_ND": Entry(4, moving.batch_to_space),
    "BROADCAST_ARGS": Entry(
        1, lambda _, a, b: _whole_numbers(a, np.broadcast_shapes(a.numbers(), b.numbers()))
    ),
    "BROADCAST_TO": Entry(5, lambda _, x, shape: x.broadcast(*shape.numbers())),
    "CONCATENATION": Entry(
        7, lambda op, *parts: shapes.joined(parts, op.options.Axis()), "Concatenation"
    ),
    "DEPTH_TO_SPACE": Entry(2, moving.depth_to_space, "DepthToSpace"),
    "DILATE": Entry(1, lambda _, x, steps, fill: shapes.dilated(x, steps.numbers(), fill)),
    "EXPAND_DIMS": Entry(1, lambda _, x, axis: shapes.expanded(x, axis.value.item())),
    "FILL": Entry(5, lambda _, shape, value: value.reshape().broadcast(*shape.numbers())),
    "MATRIX_DIAG": Entry(1, moving.diagonal_matrix),
    "MATRIX_SET_DIAG": Entry(1, moving.set_diagonal),
    "MIRROR_PAD": Entry(3, moving.mirror_pad, "MirrorPad"),
    "PACK": Entry(5, lambda op, *parts: shapes.stacked(parts, op.options.Axis()), "Pack"),
    "PAD": Entry(6, lambda _, x, margins, fill=None: shapes.padded(x, pairs(margins), fill)),
    "PADV2": Entry(6, lambda _, x, margins, fill=None: shapes.padded(x, pairs(margins), fill)),
    "RANGE": Entry(2, plain(lookups.counted, np.float32)),
    "RANK": Entry(1, lambda _, x: _whole_numbers(x, x.rank)),
    "RESHAPE": Entry(1, moving.reshape, "Reshape"),
    "REVERSE_V2": Entry(4, lambda _, x, axes: shapes.flipped(x, axes.numbers())),
    "SHAPE": Entry(1, lambda _, x: _whole_numbers(x, x.shape)),
    "SLICE": Entry(8, moving.plain_slice),
    "SPACE_TO_BATCH_ND": Entry(4, moving.space_to_batch),
    "SPACE_TO_DEPTH": Entry(2, moving.space_to_depth, "SpaceToDepth"),
    "SPLIT": Entry(5, moving.split),
    "SPLIT_V": Entry(3, moving.split_sized),
    "SQUEEZE": Entry(
        2, lambda op, x: shapes.squeezed(x, listed(op.options, "SqueezeDims") or None), "Squeeze"
    ),
    "STABLEHLO_PAD": Entry(1, moving.spread_pad, "StablehloPad"),
    "STRIDED_SLICE": Entry(8, moving.strided_slice, "StridedSlice"),
    "TILE": Entry(3, lambda _, x, times: shapes.tiled(x, times.numbers())),
    "TRANSPOSE": Entry(9, lambda _, x, order: x.transpose(*order.numbers())),
    "UNPACK": Entry(6, moving.unpack, "Unpack"),
    "ZEROS_LIKE": Entry(1, lambda _, x: x.builder.constant(0, x.dtype).broadcast(*x.shape)),
}
_LOOKUPS = {
    "DYNAMIC_UPDATE_SLICE": Entry(
        6, lambda _, x, update, starts: lookups.updated(x, update, lookups.columns(starts))
    ),
    "EMBEDDING_LOOKUP": Entry(6, _embedding),
    "GATHER": Entry(8, moving.gather, "Gather"),
    "GATHER_ND": Entry(6, lambda _, x, indices: lookups.gather(x, lookups.columns(indices))),
    "ONE_HOT": Entry(1, moving.one_hot, "OneHot"),
    "REVERSE_SEQUENCE": Entry(1, moving.reverse_sequence, "ReverseSequence"),
    "SCATTER_ND": Entry(1, moving.scatter),
    "SEGMENT_SUM": Entry(1, partial(moving.segments, "sum"), limit="only with constant segments"),
    "SPARSE_TO_DENSE": Entry(3, moving.sparse_to_dense),
    "UNSORTED_SEGMENT_MAX": Entry(1, partial(moving.segments, "max")),
    "UNSORTED_SEGMENT_MIN": Entry(1, partial(moving.segments, "min")),
    "UNSORTED_SEGMENT_PROD": Entry(1, partial(moving.segments, "prod")),
    "UNSORTED_SEGMENT_SUM": Entry(1, partial(moving.segments, "sum")),
}
_CONTROL = {
    "IF": Entry(1, _if, "If"),
    "STABLEHLO_COMPOSITE": Entry(1, _composite, "StableHLOComposite"),
    "WHILE": Entry(1, _while, "While"),
}

# These fill with zeros, add, or may meet several scales. The others of their kind only move bytes.
_OF_REALS = ("CONCATENATION", "EMBEDDING_LOOKUP", "PACK", "PAD", "PADV2", "SPACE_TO_BATCH_ND")
_MOVING = {
    name: replace(entry, as_stored=name not in _OF_REALS, keeps_steps=True)
    for name, entry in (_SHAPES | _LOOKUPS | _CONTROL).items()
}
TABLE = _ELEMENTWISE | _ROWS | _LAYERS | _MOVING
