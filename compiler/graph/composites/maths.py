"""Elementwise functions and activations."""

import math
from typing import Any

from autotune.compiler.dtypes import DType
from autotune.compiler.graph.building import Node

ATAN_TERMS = 11  # of its series, which is then exact to f64 for arguments up to tan(pi / 16)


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
    if x.dtype.is_float:
        return x.apply("power", y.astype(x.dtype))
    exact = power(x.astype(DType.f64), y)  # but for its last bits, which could lose a whole unit
    return (exact * (1 + 2.0**-44)).astype(x.dtype)


def divide(x: Node, y: Node) -> Node:
    """Integers are rounded toward zero, as in C."""
    if x.dtype.is_float:
        return x / y
    floor = x.apply("floor_divide", y)
    return floor + ((floor < 0) & (floor * y).differs(x)).astype(x.dtype)


def floor_divide(x: Node, y: Node) -> Node:
    return (x / y).apply("floor") if x.dtype.is_float else x.apply("floor_divide", y)


def remainder(x: Node, y: Node, *, toward_zero: bool = False) -> Node:
    """With the sign of `y`, as in Python; or, if the quotient goes `toward_zero`, of `x`."""
    if not x.dtype.is_float:
        return x - (divide if toward_zero else floor_divide)(x, y) * y
    where, top, bottom = x.builder.where, x.astype(DType.f64), y.astype(DType.f64)
    whole = (top / bottom).apply("abs").apply("floor") * top.apply("sign")
    rest = where(whole.equals(0), top, top - whole * bottom.apply("abs"))
    if not toward_zero:
        rest = where(rest.apply("sign") * bottom < 0, rest + bottom, rest)
    return rest.astype(x.dtype)


def atan2(y: Node, x: Node) -> Node:
    where, rise, run = x.builder.where, y.apply("abs"), x.apply("abs")
    slope = rise.apply("minimum", run) / rise.apply("maximum", run)
    slope = where(rise.equals(run), run.apply("sign"), slope)
    for _ in range(2):  # each turn halves the angle
        slope = slope / (1 + (1 + slope * slope).apply("sqrt"))
    terms, squared = ATAN_TERMS if x.dtype is DType.f64 else ATAN_TERMS // 2, slope * slope
    series: Any = 1 / (2 * terms + 1)
    for term in reversed(range(terms)):
        series = 1 / (2 * term + 1) - squared * series
    angle = 4 * slope * series
    angle = where(rise > run, math.pi / 2 - angle, angle)
    angle = where(1 / x < 0, math.pi - angle, where(x < 0, math.pi - angle, angle))
    return where((y < 0) | (1 / y < 0), -angle, angle)
