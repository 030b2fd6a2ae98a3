"""One entry for each TFLite operator that has a translation."""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import (
    lookups,
    maths,
    random,
    rows,
    selecting,
    shapes,
    sorting,
)
from autotune.compiler.graph.importers.tflite import (
    layers,
    moving,
    recurrent,
    regions,
    stablehlo,
    stateful,
)
from autotune.compiler.graph.importers.tflite.entry import Context, Entry
from autotune.compiler.graph.importers.tflite.moving import listed, pairs
from autotune.compiler.graph.importers.tflite.quantization import hybrid
from autotune.compiler.graph.importers.tflite.selecting import non_max_suppression, sparse_embedding
from autotune.compiler.graph.importers.translation import Translate, plain
from autotune.compiler.ir.dtypes import DType

_IN_ORDER = (0, 1, 2)  # the data, the weights and the bias


def _reduction(name: str) -> Translate:
    return lambda op, x, axes: rows.reduce(name, x, axes.numbers(), op.options.KeepDims())


def _location(name: str) -> Translate:
    return lambda _, x, axis: rows.locate(name, x, axis.value.item())


def _cumsum(op: Context, x: Node, axis: Node) -> Node:
    way = op.options.Exclusive(), op.options.Reverse()
    return rows.running("cumsum", x, axis.value.item(), *way)


def _if(op: Context, condition: Node, *inputs: Node) -> list[Node]:
    places = op.options.ThenSubgraphIndex(), op.options.ElseSubgraphIndex()
    bodies = (partial(op.importer.subgraph, place, *inputs) for place in places)
    return list(op.importer.branch(condition, *bodies))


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
    "FAKE_QUANT": Entry(2, layers.fake_quantize, "FakeQuant"),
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
    "REDUCE_WINDOW": Entry(1, regions.plain_reduce_window, "ReduceWindow", as_stored=True),
    "SOFTMAX": Entry(4, layers.softmax, "Softmax"),
    "SUM": Entry(2, _reduction("sum"), "Reducer"),
    "TOPK_V2": Entry(3, lambda _, x, k: sorting.top(x, k.value.item(), -1), as_stored=True),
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
    "BITCAST": Entry(1, lambda op, x: shapes.reinterpreted(x, op.results[0])),
    "BROADCAST_ARGS": Entry(
        1, lambda _, a, b: _whole_numbers(a, np.broadcast_shapes(a.numbers(), b.numbers()))
    ),
    "BROADCAST_TO": Entry(5, lambda _, x, shape: x.broadcast(*shape.numbers())),
    "CONCATENATION": Entry(
        7, lambda op, *parts: shapes.joined(parts, op.options.Axis()), "Concatenation"
    ),
    "DENSIFY": Entry(1, lambda _, x: x),  # a sparse tensor is made dense as it is read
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
    "EMBEDDING_LOOKUP_SPARSE": Entry(1, sparse_embedding, "EmbeddingLookupSparse"),
    "GATHER": Entry(8, moving.gather, "Gather"),
    "GATHER_ND": Entry(6, lambda _, x, indices: lookups.gather(x, lookups.columns(indices))),
    "NON_MAX_SUPPRESSION_V4": Entry(1, non_max_suppression),
    "NON_MAX_SUPPRESSION_V5": Entry(1, non_max_suppression),
    "ONE_HOT": Entry(1, moving.one_hot, "OneHot"),
    "REVERSE_SEQUENCE": Entry(1, moving.reverse_sequence, "ReverseSequence"),
    "SCATTER_ND": Entry(1, moving.scatter),
    "SEGMENT_SUM": Entry(1, partial(moving.segments, "sum")),
    "SPARSE_TO_DENSE": Entry(3, moving.sparse_to_dense),
    "UNIQUE": Entry(1, plain(selecting.unique), "Unique"),
    "UNSORTED_SEGMENT_MAX": Entry(1, partial(moving.segments, "max")),
    "UNSORTED_SEGMENT_MIN": Entry(1, partial(moving.segments, "min")),
    "UNSORTED_SEGMENT_PROD": Entry(1, partial(moving.segments, "prod")),
    "UNSORTED_SEGMENT_SUM": Entry(1, partial(moving.segments, "sum")),
    "WHERE": Entry(2, plain(selecting.nonzero, 1)),
}
_CONTROL = {
    "ASSIGN_VARIABLE": Entry(1, stateful.assign),
    "CALL_ONCE": Entry(1, stateful.call_once, "CallOnce"),
    "READ_VARIABLE": Entry(1, stateful.read),
    "VAR_HANDLE": Entry(1, stateful.handle, "VarHandle"),
    "IF": Entry(1, _if, "If"),
    "WHILE": Entry(1, _while, "While"),
}

_RECURRENT = {
    name: Entry(version, translate, options, limit, converts=True, recurs=name != "SVDF")
    for name, version, translate, options, limit in (
        (
            "BIDIRECTIONAL_SEQUENCE_LSTM",
            3,
            recurrent.bidirectional_lstm,
            "BidirectionalSequenceLSTM",
            "",
        ),
        (
            "BIDIRECTIONAL_SEQUENCE_RNN",
            3,
            recurrent.bidirectional_rnn,
            "BidirectionalSequenceRNN",
            "",
        ),
        ("LSTM", 4, recurrent.lstm, "LSTM", "not its basic kernel"),
        ("RNN", 3, recurrent.rnn, "RNN", ""),
        ("SVDF", 4, recurrent.svdf, "SVDF", ""),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", 5, recurrent.lstm, "UnidirectionalSequenceLSTM", ""),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", 3, recurrent.rnn, "SequenceRNN", ""),
    )
}
_RANDOM = {
    "MULTINOMIAL": Entry(1, stateful.multinomial, "Random"),
    "RANDOM_STANDARD_NORMAL": Entry(1, stateful.drawing(random.normal), "Random"),
    "RANDOM_UNIFORM": Entry(1, stateful.drawing(random.uniform), "Random"),
}
_SAME_IN_STABLEHLO = {
    "ABS": "abs", "ADD": "add", "AND": "and", "COSINE": "cos", "EXPONENTIAL": "exp",
    "FLOOR": "floor", "LOG": "log", "LOGISTIC": "sigmoid", "MAXIMUM": "maximum",
    "MINIMUM": "minimum", "MULTIPLY": "multiply", "NEGATE": "negative", "OR": "or",
    "SELECT": "where", "SHIFT_LEFT": "left_shift", "SUBTRACT": "subtract", "TANH": "tanh",
}  # fmt: skip
_STABLEHLO = {
    **{name: Entry(1, plain(ours)) for name, ours in _SAME_IN_STABLEHLO.items()},
    "BROADCAST_IN_DIM": Entry(1, stablehlo.broadcast, "StablehloBroadcastInDim"),
    "CBRT": Entry(1, plain(stablehlo.cube_root)),
    "CLAMP": Entry(1, lambda _, low, x, high: x.apply("maximum", low).apply("minimum", high)),
    "COMPARE": Entry(1, stablehlo.compare, "StablehloCompare"),
    "COMPOSITE": Entry(1, _composite, "StableHLOComposite"),
    "CONCATENATE": Entry(
        1, lambda op, *parts: shapes.joined(parts, op.options.Dimension()), "StablehloConcatenate"
    ),
    "CONVERT": Entry(1, lambda _, x: x),
    "CONVOLUTION": Entry(1, stablehlo.convolution, "StablehloConvolution"),
    "DIVIDE": Entry(1, plain(maths.divide)),
    "DOT_GENERAL": Entry(1, stablehlo.dot_general, "StablehloDotGeneral"),
    "DYNAMIC_SLICE": Entry(1, stablehlo.dynamic_slice, "StablehloDynamicSlice"),
    "DYNAMIC_UPDATE_SLICE": Entry(1, lambda _, x, update, *at: lookups.updated(x, update, at)),
    "GATHER": Entry(1, stablehlo.gather, "StablehloGather"),
    "IOTA": Entry(1, stablehlo.iota, "StablehloIota"),
    "PAD": Entry(1, moving.spread_pad, "StablehloPad"),
    "POWER": Entry(1, plain(maths.power)),
    "REDUCE": Entry(1, regions.reduce, "StablehloReduce"),
    "REDUCE_WINDOW": Entry(1, regions.reduce_window, "StablehloReduceWindow"),
    "REMAINDER": Entry(1, lambda _, x, y: maths.remainder(x, y, toward_zero=True)),
    "RESHAPE": Entry(1, lambda op, x: x.reshape(*op.shapes[0])),
    "RNG_BIT_GENERATOR": Entry(1, stablehlo.random_bits, "StablehloRngBitGenerator", "only Philox"),
    "RSQRT": Entry(1, plain(maths.rsqrt)),
    "SCATTER": Entry(
        1,
        regions.scatter,
        "StablehloScatter",
        "one operand, which it adds, multiplies, compares or replaces",
    ),
    "SLICE": Entry(1, stablehlo.plain_slice, "StablehloSlice"),
    "SORT": Entry(1, regions.sort, "StablehloSort"),
    "TRANSPOSE": Entry(
        1, lambda op, x: x.transpose(*listed(op.options, "Permutation")), "StablehloTranspose"
    ),
    "WHILE": Entry(1, _while, "StablehloWhile"),
}
# These fill with zeros, add, or may meet several scales. The others of their kind only move bytes.
_OF_REALS = ("CONCATENATION", "EMBEDDING_LOOKUP", "PACK", "PAD", "PADV2", "SPACE_TO_BATCH_ND")
_MOVING = {
    name: replace(entry, as_stored=name not in _OF_REALS, keeps_steps=True)
    for name, entry in (_SHAPES | _LOOKUPS | _CONTROL).items()
}
TABLE = _ELEMENTWISE | _ROWS | _LAYERS | _MOVING | _RECURRENT | _RANDOM
TABLE |= {f"STABLEHLO_{name}": replace(own, as_stored=True) for name, own in _STABLEHLO.items()}
_LACKING = {
    "no kernel has complex numbers": "COMPLEX_ABS IMAG REAL RFFT2D",
    "a hash table is no array": (
        "HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_LOOKUP HASHTABLE_SIZE"
    ),
    "no kernel has strings": "SKIP_GRAM",
    "it hashes bytes with FarmHash": "LSH_PROJECTION",
    "its code is not in the file": "CUSTOM DELEGATE STABLEHLO_CUSTOM_CALL",
    "LiteRT has no kernel that says what it means": "CALL CONCAT_EMBEDDINGS",
    "it is a marker in the schema, and no operator": "PLACEHOLDER_FOR_GREATER_OP_CODES",
}
REASONS = {name: reason for reason, names in _LACKING.items() for name in names.split()}
