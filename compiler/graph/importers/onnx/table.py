"""One entry for each ONNX operator that has a translation. Its attributes are its keywords."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import lookups, maths, rows, shapes
from autotune.compiler.graph.composites.einsum import einsum
from autotune.compiler.graph.composites.selecting import nonzero
from autotune.compiler.graph.importers.onnx import (
    control,
    layers,
    moving,
    quantized,
    random,
    recurrent,
    reducing,
    resizing,
    selecting,
)
from autotune.compiler.graph.importers.onnx.context import Context, dtype_of, numbers
from autotune.compiler.graph.importers.onnx.schemas import expanded
from autotune.compiler.graph.importers.translation import Translate, plain
from autotune.compiler.ir.dtypes import DType, broadcast_shapes


def _folding(name: str) -> Translate:
    return lambda _, *inputs: reduce(lambda one, other: one.apply(name, other), inputs)


def _cast(_: Context, x: Node, *, to: int, saturate: int = 1, round_mode: str = "") -> Node:
    return x.astype(dtype_of(to))


def _clip(_: Context, x: Node, low: Node | None = None, high: Node | None = None) -> Node:
    return maths.clip(x, low or x.dtype.lowest, high or x.dtype.highest)


def _is_infinite(_: Context, x: Node, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return x.equals(math.inf) & bool(detect_positive) | x.equals(-math.inf) & bool(detect_negative)


def _running(name: str) -> Translate:
    def translate(
        _: Context, x: Node, axis: Node, *, exclusive: bool = False, reverse: bool = False
    ) -> Node:
        return rows.running(name, x, axis.value.item(), exclusive, reverse).astype(x.dtype)

    return translate


def _leg(x: Node) -> Node:
    """The other leg of a right triangle with a hypotenuse of 1 and a leg of `x`."""
    return ((1 - x) * (1 + x)).apply("sqrt")


def _asinh(x: Node) -> Node:
    size = x.apply("abs")
    less_one = size + size / (1 / size + (1 + 1 / (x * x)).apply("sqrt"))
    return x.apply("sign") * maths.log_of_sum(size, less_one)


def _shrink(op: Context, x: Node, **attributes: Any) -> Node:
    found: Node = expanded(op, x.astype(x.dtype.averaged), **attributes)[0].astype(x.dtype)
    return found


_SAME_MEANING = {
    "Abs": "abs", "Add": "add", "And": "and", "BitwiseAnd": "and", "BitwiseNot": "invert",
    "BitwiseOr": "or", "BitwiseXor": "xor", "Ceil": "ceil", "Cos": "cos", "Equal": "equal",
    "Erf": "erf", "Exp": "exp", "Expm1": "expm1", "Floor": "floor", "Less": "less",
    "LessOrEqual": "less_equal", "Log": "log", "Log1p": "log1p", "MatMul": "matmul",
    "Mul": "multiply", "Neg": "negative", "Not": "invert", "Or": "or", "Relu": "relu",
    "Round": "round", "Sigmoid": "sigmoid", "Sign": "sign", "Sin": "sin", "Sqrt": "sqrt",
    "Sub": "subtract", "Tanh": "tanh", "Where": "where", "Xor": "xor",
}  # fmt: skip
_AS_FUNCTIONS = (
    "Attention", "CastLike", "CenterCropPad", "GeGLU", "Mish", "NegativeLogLikelihoodLoss",
    "RotaryEmbedding", "Selu", "SoftmaxCrossEntropyLoss", "Softsign", "SwiGLU", "Swish",
    "ThresholdedRelu",
)  # fmt: skip
_ELEMENTWISE: dict[str, Translate] = {
    "Acos": lambda _, x: maths.atan2(_leg(x), x),
    "Acosh": lambda _, x: maths.log_of_sum(
        x, x - 1 + (x - 1).apply("sqrt") * (x + 1).apply("sqrt")
    ),
    "Asin": lambda _, x: maths.atan2(x, _leg(x)),
    "Asinh": plain(_asinh),
    "Atan": lambda op, x: maths.atan2(x, op.constant(1, x.dtype)),
    "Atanh": lambda _, x: 0.5 * (x.apply("log1p") - (-x).apply("log1p")),
    "BitCast": lambda _, x, *, to: shapes.reinterpreted(x, dtype_of(to)),
    "BitShift": lambda _, x, y, *, direction: x.apply(f"{direction.lower()}_shift", y),
    "Cast": _cast,
    # The standard's body has alpha as an array of one element, which would give a scalar an axis.
    "Celu": lambda op, x, **alpha: expanded(op, x, **alpha)[0].reshape(*x.shape),
    "Clip": _clip,
    "Cosh": lambda _, x: maths.hyperbolic(x, odd=False),
    "Div": plain(maths.divide),
    "Elu": lambda _, x, *, alpha=1: maths.elu(x, alpha),
    "Gelu": lambda _, x, *, approximate="none": maths.gelu(x, approximate == "tanh"),
    "Greater": plain(operator.gt),
    "GreaterOrEqual": plain(operator.ge),
    "HardSigmoid": lambda _, x, *, alpha=0.2, beta=0.5: maths.clip(x * alpha + beta, 0, 1),
    "HardSwish": plain(maths.hard_swish),
    "IsInf": _is_infinite,
    "IsNaN": lambda _, x: x.differs(x),
    "LeakyRelu": lambda _, x, *, alpha=0.01: maths.leaky_relu(x, alpha),
    "Max": _folding("maximum"),
    "Mean": lambda _, *inputs: reduce(operator.add, inputs) / len(inputs),
    "Min": _folding("minimum"),
    "Mod": lambda _, x, y, *, fmod=0: maths.remainder(x, y, toward_zero=fmod),
    "PRelu": plain(maths.leaky_relu),
    "Pow": plain(maths.power),
    "Reciprocal": lambda _, x: 1 / x,
    "Shrink": _shrink,
    "Sinh": lambda _, x: maths.hyperbolic(x, odd=True),
    "Softplus": plain(maths.softplus),
    "Sum": _folding("add"),
    "Tan": lambda _, x: x.apply("sin") / x.apply("cos"),
}
_ROWS: dict[str, Translate] = {
    "ArgMax": reducing.location("argmax"),
    "ArgMin": reducing.location("argmin"),
    "BatchNormalization": reducing.batch_norm,
    "CumProd": _running("cumprod"),
    "CumSum": _running("cumsum"),
    "GroupNormalization": reducing.group_norm,
    "Hardmax": reducing.along_rows(reducing.hardmax),
    "InstanceNormalization": reducing.instance_norm,
    "LRN": reducing.response_norm,
    "LayerNormalization": reducing.layer_norm,
    "LogSoftmax": reducing.along_rows(lambda x, axis: x.apply("log_softmax", axis=axis)),
    "LpNormalization": reducing.lp_norm,
    "MeanVarianceNormalization": reducing.mean_variance_norm,
    "RMSNormalization": reducing.rms_norm,
    "ReduceL1": reducing.reduction("sum", lambda x: x.apply("abs")),
    "ReduceL2": reducing.reduction("sum", maths.square, "sqrt"),
    "ReduceLogSum": reducing.reduction("sum", after="log"),
    "ReduceLogSumExp": reducing.reduction("logsumexp"),
    "ReduceMax": reducing.reduction("max"),
    "ReduceMean": reducing.reduction("mean"),
    "ReduceMin": reducing.reduction("min"),
    "ReduceProd": reducing.reduction("prod"),
    "ReduceSum": reducing.reduction("sum"),
    "ReduceSumSquare": reducing.reduction("sum", maths.square),
    "Softmax": reducing.along_rows(lambda x, axis: x.apply("softmax", axis=axis)),
    "TopK": reducing.top,
}
_LAYERS: dict[str, Translate] = {
    "AveragePool": layers.average_pool,
    "Conv": layers.conv,
    "ConvTranspose": layers.transposed_conv,
    "Einsum": lambda _, *inputs, equation: einsum(equation, inputs),
    "Gemm": layers.gemm,
    "GlobalAveragePool": lambda _, x: rows.reduce("mean", x, range(2, x.rank)),
    "GlobalMaxPool": lambda _, x: rows.reduce("max", x, range(2, x.rank)),
    "LpPool": layers.lp_pool,
    "MaxPool": layers.max_pool,
    "Resize": resizing.resize,
    "Upsample": resizing.upsample,
}
_SHAPES: dict[str, Translate] = {
    "Concat": lambda _, *parts, axis: shapes.joined(parts, axis),
    "Constant": moving.constant,
    "ConstantOfShape": moving.filled,
    "DepthToSpace": moving.depth_to_space,
    "Dropout": moving.dropout,
    "Expand": lambda _, x, shape: x.broadcast(*broadcast_shapes(x.shape, shape.numbers())),
    "EyeLike": moving.eye,
    "Flatten": moving.flatten,
    "Identity": lambda _, x: x,
    "Pad": moving.pad,
    "Range": lambda _, *ends, stash_type=1: lookups.counted(*ends),
    "Reshape": moving.reshape,
    "Shape": lambda op, x, *, start=0, end=None: op.constant(x.shape[start:end], DType.i64),
    "Size": lambda op, x: op.constant(x.type.elements, DType.i64),
    "Slice": moving.sliced,
    "SpaceToDepth": moving.space_to_depth,
    "Split": moving.split,
    "Squeeze": lambda _, x, given=None, *, axes=None: shapes.squeezed(
        x, numbers(given or axes) or None
    ),
    "Tile": lambda _, x, times: shapes.tiled(x, times.numbers()),
    "Transpose": lambda _, x, *, perm=None: x.transpose(*perm or reversed(range(x.rank))),
    "Trilu": moving.triangle,
    "Unsqueeze": lambda _, x, given=None, *, axes=None: shapes.expanded(x, *numbers(given or axes)),
}
_LOOKUPS: dict[str, Translate] = {
    "Compress": selecting.compress,
    "Gather": moving.gather,
    "GatherElements": moving.gather_elements,
    "GatherND": moving.gather_nd,
    "NonMaxSuppression": selecting.non_max_suppression,
    "NonZero": lambda _, x: nonzero(x, 0),
    "OneHot": moving.one_hot,
    "ReverseSequence": lambda _, x, n, *, batch_axis=1, time_axis=0: lookups.reversed_prefixes(
        x, n, time_axis, batch_axis
    ),
    "Scatter": moving.scatter_elements,
    "ScatterElements": moving.scatter_elements,
    "ScatterND": moving.scatter_nd,
    "TensorScatter": moving.update_cache,
}
_SEQUENCES: dict[str, Translate] = {
    "ConcatFromSequence": control.join,
    "SequenceAt": lambda _, whole, place: whole.items()[place.value.item()],
    "SequenceConstruct": control.sequence,
    "SequenceEmpty": control.sequence,
    "SequenceErase": control.erase,
    "SequenceInsert": control.insert,
    "SequenceLength": lambda op, whole: op.constant(len(whole.items()), DType.i64),
    "SplitToSequence": control.split,
}

TABLE: dict[str, Translate] = {
    **{name: plain(ours) for name, ours in _SAME_MEANING.items()},
    **dict.fromkeys(_AS_FUNCTIONS, expanded),
    **_ELEMENTWISE | _ROWS | _LAYERS | _SHAPES | _LOOKUPS | _SEQUENCES | quantized.TABLE,
    **recurrent.TABLE | random.TABLE,
    "If": control.branch,
    "Loop": control.loop,
    "Scan": control.scan,
}
# Between DequantizeLinear and QuantizeLinear, these keep to integers. The others compute in f32.
ON_INTEGERS = {
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "MaxPool", "GlobalMaxPool", "ReduceMax"),
    *("ReduceMin", "Relu", "Clip", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather"),
    *("Identity", "Pad", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile"),
    *("Transpose", "Unsqueeze", "ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"),
    *(f"com.microsoft.{n}" for n in ("DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QGemm")),
}
LIMITS = {
    "com.microsoft.MatMulNBits": "2, 4 or 8 bits, and constant weights",
    **dict.fromkeys(_SEQUENCES, "only inside a model, and at constant places"),
    **dict.fromkeys(("BatchNormalization", "Dropout"), "not in training mode"),
    "If": "both branches give the same shapes, unless the condition is constant",
    "Loop": "one that stacks results or changes shapes needs a constant number of iterations",
    "MaxPool": "if its indices are not read",
    "Resize": "integers only to the nearest",
}
