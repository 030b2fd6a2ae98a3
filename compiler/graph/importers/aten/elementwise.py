"""ATen's elementwise operators."""

import math
from collections.abc import Callable
from typing import Any

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import maths
from autotune.compiler.graph.importers.aten.context import Context
from autotune.compiler.graph.importers.translation import Translate, UnsupportedError
from autotune.compiler.ir.dtypes import DType


def _promoting(function: Callable[..., Node] | str) -> Translate:
    def translate(op: Context, *operands: Any) -> Node:
        first, *others = map(op.typed, operands)
        return (
            first.apply(function, *others)
            if isinstance(function, str)
            else function(first, *others)
        )

    return translate


def _scaled(name: str) -> Translate:
    def translate(op: Context, x: Any, y: Any, alpha: Any = 1) -> Node:
        return op.typed(x).apply(name, op.typed(y) if alpha == 1 else op.typed(y) * alpha)

    return translate


def _compared(name: str, *, swapped: bool = False) -> Translate:
    def translate(op: Context, *operands: Any, common: DType) -> Node:
        x, y = (op.typed(each, common).rounded() for each in operands[:: -1 if swapped else 1])
        return x.apply(name, y)

    return translate


def _dividing(function: Callable[[Node, Node], Node]) -> Translate:
    def translate(op: Context, x: Any, y: Any) -> Node:
        if not op.dtype.is_float and (isinstance(y, Node) or not y):
            raise UnsupportedError("an integer divisor may be zero, which PyTorch reports")
        return function(op.typed(x), op.typed(y))

    return translate


def _div(op: Context, x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode and op.dtype.is_float:
        raise UnsupportedError("it rounds a quotient of floats")
    return _dividing(maths.floor_divide if rounding_mode == "floor" else maths.divide)(op, x, y)


def _pow(op: Context, x: Any, y: Any) -> Node:
    if not isinstance(y, Node) and abs(y) == 0.5:
        return op.typed(x).apply("sqrt") if y > 0 else maths.rsqrt(op.typed(x))
    return maths.power(op.typed(x), op.typed(y))


def _clamp(op: Context, x: Node, low: Any = None, high: Any = None) -> Node:
    x = op.typed(x)
    if all(isinstance(end, int | float) and end == end for end in (low, high)):
        return maths.clip(x, op.typed(low), op.typed(high))
    x = x if low is None else x.apply("maximum", op.typed(low))
    return x if high is None else x.apply("minimum", op.typed(high))


def _sign(x: Node) -> Node:
    return (
        x.builder.where(x.differs(x), 0, x.apply("sign")) if x.dtype.is_float else x.apply("sign")
    )


def _trunc(x: Node) -> Node:
    return x.builder.where(x < 0, x.apply("ceil"), x.apply("floor"))


def _elu(op: Context, x: Node, alpha: float, scale: float, input_scale: float) -> Node:
    return op.builder.where(x > 0, x * scale, (x * input_scale).apply("expm1") * (alpha * scale))


def _isinf(op: Context, x: Node) -> Node:
    return x.apply("abs").equals(math.inf) if x.dtype.is_float else x.differs(x)


_SAME_NAME = "sqrt exp expm1 log log1p tanh sin cos erf sigmoid abs floor ceil round relu"
_FUNCTIONS: dict[str, Callable[..., Node] | str] = {
    **{name: name for name in (*_SAME_NAME.split(), "maximum", "minimum")},
    **{f"{kind}_{n}": n for kind in ("bitwise", "logical") for n in ("and", "or", "xor")},
    "bitwise_not": "invert",
    "logical_not": "invert",
    "neg": "negative",
    "mul": "multiply",
    "sign": _sign,
    "trunc": _trunc,
    "rsqrt": maths.rsqrt,
    "reciprocal": lambda x: 1 / x,
    "log2": lambda x: x.apply("log") * (1 / math.log(2)),
    "log10": lambda x: x.apply("log") * (1 / math.log(10)),
    "tan": lambda x: x.apply("sin") / x.apply("cos"),
    "sinh": lambda x: maths.hyperbolic(x, odd=True),
    "cosh": lambda x: maths.hyperbolic(x, odd=False),
    "atan2": maths.atan2,
    "leaky_relu": maths.leaky_relu,
}
COMPARISONS: dict[str, Translate] = {
    "eq": _compared("equal"),
    "ne": _compared("not_equal"),
    "lt": _compared("less"),
    "le": _compared("less_equal"),
    "gt": _compared("less", swapped=True),
    "ge": _compared("less_equal", swapped=True),
}
TABLE: dict[str, Translate] = {
    **{name: _promoting(function) for name, function in _FUNCTIONS.items()},
    **COMPARISONS,
    "add": _scaled("add"),
    "sub": _scaled("subtract"),
    "div": _div,
    "remainder": _dividing(maths.remainder),
    "fmod": _dividing(lambda x, y: maths.remainder(x, y, toward_zero=True)),
    "pow": _pow,
    "clamp": _clamp,
    "hardtanh": _clamp,
    "elu": _elu,
    "gelu": lambda op, x, approximate: maths.gelu(x, approximate == "tanh"),
    "isnan": lambda op, x: x.differs(x),
    "isinf": _isinf,
    "where.self": lambda op, condition, x, y: op.builder.where(condition, op.typed(x), op.typed(y)),
}
