"""What each primitive operation means in NumPy, for whatever interprets rather than compiles."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autotune.compiler.dtypes import Array

_ERF = np.frompyfunc(math.erf, 1, 1)


def _erf(values: Array) -> Array:
    return np.asarray(_ERF(values), values.dtype)


def _tf32(values: Array) -> Array:
    """To 11 significant bits, with ties away from zero."""
    step = np.ldexp(1.0, np.maximum(np.frexp(values)[1], -125) - 11)
    rounded = np.copysign(np.floor(np.abs(values) / step + 0.5) * step, values)
    return np.asarray(rounded.astype(np.float32), values.dtype)


_SAME_NAME = (
    "abs", "ceil", "copysign", "cos", "exp", "expm1", "floor", "log", "log1p", "maximum", "minimum",
    "sin", "sqrt", "tanh", "where",
)  # fmt: skip

OPERATIONS: dict[str, Callable[..., Any]] = {name: getattr(np, name) for name in _SAME_NAME} | {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "round": np.rint,
    "erf": _erf,
    "tf32": _tf32,
}
