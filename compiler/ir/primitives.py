"""One record for each primitive operation: its operands, its meaning, its cost and its error.

`codegen/` has the code for each. Whatever interprets rather than compiles uses `numpy`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from autotune.compiler.ir.dtypes import Array, DType


class Typing(Enum):
    SAME = auto()  # its result has the operands' dtype
    FLOAT = auto()  # integers become f64 first
    ROUNDING = auto()  # an integer is its own result
    INTEGER = auto()  # floats are refused
    COMPARISON = auto()  # its result is a bool


@dataclass(frozen=True)
class Primitive:
    numpy: Callable[..., Any]
    typing: Typing = Typing.SAME
    cost: float = 1  # in vector instructions, roughly
    slope: float | None = None  # the largest derivative, if bounded; it limits an error's growth
    symbol: str = ""  # Python's operator, for messages
    # From te's functions, the result's gradient, the result and the operands: the operands' own.
    # Those that choose an operand have none here, since they hand the gradient on unchanged.
    derivative: Callable[..., Any] | None = None


def converted(values: Array, dtype: DType) -> Array:
    """As `astype`, but a float saturates at the ends of an integer's range, and NaN gives 0."""
    if dtype.is_float or dtype is DType.bool or values.dtype.kind in "biu":
        return values.astype(dtype.numpy, copy=False)
    wide = values.astype(np.float64, copy=False)
    high = wide >= float(dtype.highest + 1)
    safe = np.where(high | (wide != wide), 0, np.maximum(wide, dtype.lowest))
    return np.where(high, np.array(dtype.highest, dtype.numpy), safe.astype(dtype.numpy))


def _erf(values: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(values), values.dtype)


def _tf32(values: Array) -> Array:
    """Round to 11 significant bits, with ties away from zero."""
    step = np.ldexp(1.0, np.maximum(np.frexp(values)[1], -125) - 11)
    rounded = np.copysign(np.floor(np.abs(values) / step + 0.5) * step, values)
    return np.asarray(rounded.astype(np.float32), values.dtype)


def _pow(base: Array, exponent: Array) -> Any:
    """An integer power wraps on overflow, and is rounded toward zero for a negative exponent."""
    if base.dtype.kind == "f":
        return np.float_power(base, exponent).astype(base.dtype)
    whole = base ** np.where(exponent < 0, exponent & 1, exponent)
    return np.where((exponent < 0) & (abs(base) != 1), 0, whole)


def _ordinal(values: Array) -> Any:
    """Integers that sort as the floats do, with NaN last."""
    bits = np.asarray(values + 0).view(f"i{values.itemsize}")
    highest = np.iinfo(bits.dtype).max
    return np.where(values != values, highest, np.where(bits < 0, bits ^ highest, bits))


def _of_pow(te: Any, g: Any, y: Any, base: Any, exponent: Any) -> Any:
    """As in PyTorch, a constant power of 0 or 1 has a gradient of 0, and not NaN."""
    return (
        te.where(exponent == 0, 0, g * exponent * base ** (exponent - 1)),
        te.where((base == 0) & (exponent >= 0), 0, g * y * te.log(base)),
    )


def _flat(te: Any, g: Any, y: Any, x: Any) -> Any:
    return [te.cast(0, g.dtype)]


_DERIVATIVES: dict[str, Callable[..., Any]] = {
    "add": lambda te, g, y, a, b: [g, g],
    "sub": lambda te, g, y, a, b: [g, -g],
    "mul": lambda te, g, y, a, b: [g * b, g * a],
    "div": lambda te, g, y, a, b: [g / b, -(g / b) * y],
    "neg": lambda te, g, y, x: [-g],
    "abs": lambda te, g, y, x: [te.where(x > 0, g, te.where(x < 0, -g, 0))],
    "pow": _of_pow,
    "sqrt": lambda te, g, y, x: [g * 0.5 / y],
    "exp": lambda te, g, y, x: [g * y],
    "exp2": lambda te, g, y, x: [g * y * math.log(2)],
    "expm1": lambda te, g, y, x: [g * te.exp(x)],
    "log": lambda te, g, y, x: [g / x],
    "log2": lambda te, g, y, x: [g / (x * math.log(2))],
    "log1p": lambda te, g, y, x: [g / (1 + x)],
    "tanh": lambda te, g, y, x: [g * (1 - y * y)],
    "erf": lambda te, g, y, x: [g * te.exp(-(x * x)) * (2 / math.sqrt(math.pi))],
    "sin": lambda te, g, y, x: [g * te.cos(x)],
    "cos": lambda te, g, y, x: [-g * te.sin(x)],
    "tf32": lambda te, g, y, x: [g],
    **dict.fromkeys(("floor", "ceil", "round"), _flat),
}
PRIMITIVES = {
    "add": Primitive(np.add),
    "sub": Primitive(np.subtract),
    "mul": Primitive(np.multiply),
    "neg": Primitive(np.negative),
    "abs": Primitive(np.abs),
    "maximum": Primitive(np.maximum, cost=3),
    "minimum": Primitive(np.minimum, cost=3),
    "pow": Primitive(_pow, cost=55),
    "where": Primitive(np.where),
    "div": Primitive(np.divide, Typing.FLOAT, cost=4),
    "fmod": Primitive(np.fmod, Typing.FLOAT, cost=20),
    "sqrt": Primitive(np.sqrt, Typing.FLOAT, cost=5),
    "exp": Primitive(np.exp, Typing.FLOAT, cost=13),
    "exp2": Primitive(np.exp2, Typing.FLOAT, cost=14),
    "expm1": Primitive(np.expm1, Typing.FLOAT, cost=15),
    "log": Primitive(np.log, Typing.FLOAT, cost=28),
    "log2": Primitive(np.log2, Typing.FLOAT, cost=32),
    "log1p": Primitive(np.log1p, Typing.FLOAT, cost=35),
    "tanh": Primitive(np.tanh, Typing.FLOAT, cost=22, slope=1),
    "erf": Primitive(_erf, Typing.FLOAT, cost=40, slope=1.13),
    "sin": Primitive(np.sin, Typing.FLOAT, cost=40, slope=1),
    "cos": Primitive(np.cos, Typing.FLOAT, cost=40, slope=1),
    "tf32": Primitive(_tf32, Typing.FLOAT, cost=4),
    "ordinal": Primitive(_ordinal, Typing.FLOAT, cost=5),
    "floor": Primitive(np.floor, Typing.ROUNDING),
    "ceil": Primitive(np.ceil, Typing.ROUNDING),
    "round": Primitive(np.rint, Typing.ROUNDING),
    "floordiv": Primitive(np.floor_divide, Typing.INTEGER, symbol="//"),
    "mod": Primitive(np.remainder, Typing.INTEGER, symbol="%"),
    "and": Primitive(np.bitwise_and, Typing.INTEGER, symbol="&"),
    "or": Primitive(np.bitwise_or, Typing.INTEGER, symbol="|"),
    "xor": Primitive(np.bitwise_xor, Typing.INTEGER, symbol="^"),
    "not": Primitive(np.invert, Typing.INTEGER, symbol="~"),
    "shift_left": Primitive(np.left_shift, Typing.INTEGER, symbol="<<"),
    "shift_right": Primitive(np.right_shift, Typing.INTEGER, symbol=">>"),
    "lt": Primitive(np.less, Typing.COMPARISON),
    "le": Primitive(np.less_equal, Typing.COMPARISON),
    "eq": Primitive(np.equal, Typing.COMPARISON),
    "ne": Primitive(np.not_equal, Typing.COMPARISON),
    "cast": Primitive(np.asarray, cost=0.5),  # its result is then given its dtype
}
PRIMITIVES |= {n: replace(PRIMITIVES[n], derivative=own) for n, own in _DERIVATIVES.items()}
COMPARISONS = {name for name, own in PRIMITIVES.items() if own.typing is Typing.COMPARISON}
