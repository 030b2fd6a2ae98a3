"""Elementwise functions. Each takes values, tensors or numbers, and broadcasts."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from autotune.compiler.frontend.promotion import choice, operation
from autotune.compiler.frontend.values import (
    Operand,
    Tensor,
    Value,
    differentiated_as,
    elementwise,
    hashed_as,
)


def _primitive(op: str) -> Callable[[Operand], Any]:
    def function(x: Operand) -> Any:
        return elementwise(partial(operation, op), x)

    function.__name__ = function.__qualname__ = op
    function.__doc__ = f"As {'math' if op == 'erf' else 'numpy'}.{op}."
    return function


abs, floor, ceil, round = map(_primitive, ("abs", "floor", "ceil", "round"))
sqrt, exp, expm1, log, log1p = map(_primitive, ("sqrt", "exp", "expm1", "log", "log1p"))
tanh, erf, sin, cos = map(_primitive, ("tanh", "erf", "sin", "cos"))


def where(condition: Operand, then: Operand, otherwise: Operand) -> Any:
    """`then` where the condition holds, and `otherwise` elsewhere."""
    return elementwise(choice, condition, then, otherwise)


def maximum(one: Operand, other: Operand) -> Any:
    """The larger, or NaN if either is."""
    return elementwise(partial(operation, "maximum"), one, other)


def minimum(one: Operand, other: Operand) -> Any:
    """The smaller, or NaN if either is."""
    return elementwise(partial(operation, "minimum"), one, other)


def cast(x: Operand, dtype: Any) -> Any:
    """`x.astype(dtype)`, for numbers too."""
    return elementwise(lambda term: term, x).astype(dtype)


def clip(x: Operand, low: Operand, high: Operand) -> Any:
    return minimum(maximum(x, low), high)


def rsqrt(x: Operand) -> Any:
    return 1 / sqrt(x)


def sigmoid(x: Operand) -> Any:
    return differentiated_as(1 / (1 + exp(-x)), _sigmoid_without_overflow, x)


def _sigmoid_without_overflow(x: Value) -> Any:
    small = exp(where(x < 0, x, -x))
    return where(x < 0, small, 1) / (1 + small)


def exp2(x: Operand) -> Any:
    return hashed_as(_primitive("exp2")(x), exp(x * math.log(2)))


def log2(x: Operand) -> Any:
    return hashed_as(_primitive("log2")(x), log(x) / math.log(2))


def sign(x: Operand) -> Any:
    if isinstance(x, Tensor | Value) and x.dtype.kind == "u":  # -1 would widen it
        return minimum(x, 1)
    return differentiated_as(_sign(x), _flat_sign, x)


def _sign(x: Operand) -> Any:
    return where(x > 0, 1, where(x < 0, -1, x))


def _flat_sign(x: Value) -> Any:
    return floor(_sign(x))  # whose slope is 0 at 0 too


def isnan(x: Operand) -> Any:
    return x != x


def isinf(x: Operand) -> Any:
    return abs(x) == math.inf


def isfinite(x: Operand) -> Any:
    return abs(x) < math.inf
