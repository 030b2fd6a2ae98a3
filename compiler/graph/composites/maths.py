"""Elementwise functions and activations."""

import math
from typing import Any

import numpy as np

from autotune.compiler.frontend.angles import angle
from autotune.compiler.graph.building import Node
from autotune.compiler.ir.dtypes import DType


def clip(x: Node, low: Any, high: Any) -> Node:
    return x.builder.map("clip", x, low, high)


def rsqrt(x: Node) -> Node:
    return 1 / x.apply("sqrt")


def square(x: Node) -> Node:
    return x * x


def leaky_relu(x: Node, slope: Any) -> Node:
    return x.builder.where(x < 0, x * slope, x)


def elu(x: Node, alpha: float = 1) -> Node:
    return x.builder.where(x < 0, x.apply("expm1") * alpha, x)


def softplus(x: Node) -> Node:
    return x.apply("relu") + (-x.apply("abs")).apply("exp").apply("log1p")


def hard_swish(x: Node) -> Node:
    return x * clip(x * (1 / 6) + 0.5, 0, 1)


def gelu(x: Node, approximate: bool) -> Node:
    if approximate:  # (1 + tanh(u)) / 2 is the sigmoid of 2u, which is cheaper
        return x * (x * (1 + 0.044715 * x * x) * math.sqrt(8 / math.pi)).apply("sigmoid")
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).apply("erf"))


def power(x: Node, y: Node) -> Node:
    """The result has `x`'s dtype. An exponent that this dtype cannot hold is not rounded to it."""
    own = y.astype(x.dtype)
    if y.dtype is x.dtype or (y.is_constant and np.array_equal(own.value, y.value)):
        return x.apply("power", own)

    def in_dtype(wide: DType) -> Node:
        return x.astype(wide).apply("power", y.astype(wide)).astype(x.dtype)

    if x.dtype.is_float or not y.dtype.is_float:
        return in_dtype(DType.f64 if x.dtype.is_float else DType.i64)
    return x.builder.where(y.apply("floor").equals(y), in_dtype(DType.i64), in_dtype(DType.f64))


def hyperbolic(x: Node, *, odd: bool) -> Node:
    """sinh or cosh, as a product of two halves, which is finite wherever they are."""
    grown = (x.apply("abs") * 0.5).apply("expm1")
    root = grown + 1
    if not odd:
        return root * 0.5 * root + 0.5 / (root * root)
    return x.apply("sign") * (grown * 0.5) * (1 + 1 / root) * (root + 1 / root)


def log_of_sum(x: Node, less_one: Node) -> Node:
    """For asinh and acosh: `log(x + sqrt(x * x ± 1))`, given that sum less one."""
    return x.builder.where(x > 2.0**30, x.apply("log") + math.log(2), less_one.apply("log1p"))


def divide(x: Node, y: Node) -> Node:
    """Integers are rounded toward zero, as in C."""
    if x.dtype.is_float:
        return x / y
    floor = x.apply("floor_divide", y)
    return floor + ((floor < 0) & (floor * y).differs(x)).astype(x.dtype)


def floor_divide(x: Node, y: Node) -> Node:
    """Floats are divided in f64, as in LiteRT."""
    if not x.dtype.is_float:
        return x.apply("floor_divide", y)
    return (x.astype(DType.f64) / y.astype(DType.f64)).apply("floor").astype(x.dtype)


def remainder(x: Node, y: Node, *, toward_zero: bool = False) -> Node:
    """With the sign of `y`, as in Python; or, if the quotient goes `toward_zero`, of `x`."""
    if not x.dtype.is_float:
        return x - (divide if toward_zero else floor_divide)(x, y) * y
    rest = x.apply("fmod", y)
    return rest if toward_zero else x.builder.where(rest.apply("sign") * y < 0, rest + y, rest)


def atan2(y: Node, x: Node) -> Node:
    def apply(name: str, *args: Node) -> Node:
        return x.builder.apply(name, *args)

    found: Node = angle(apply, y, x, x.dtype)
    return found
