"""The arctangent, written once for traced values and for a graph's nodes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from autotune.compiler.frontend import functions
from autotune.compiler.frontend.promotion import common, convert
from autotune.compiler.frontend.values import (
    Operand,
    Value,
    differentiated_as,
    elementwise,
    frozen,
    term_of,
)
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.formula import Term

TERMS = 11  # of the series, which is then exact to f64 for arguments up to tan(pi / 16)


def atan2(y: Operand, x: Operand) -> Any:
    """As numpy.atan2."""

    def apply(name: str, *args: Any) -> Any:
        return args[0] == args[1] if name == "equal" else getattr(functions, name)(*args)

    def rule(*pair: Term) -> Term:
        dtype = common(pair)[0].averaged
        rise, run = (Value(Term("convert", (convert(own, dtype),), dtype)) for own in pair)
        return term_of(differentiated_as(angle(apply, rise, run, dtype), _turned, rise, run))

    return elementwise(rule, y, x)


def _turned(y: Value, x: Value) -> Any:
    """The angle, and a series for the turn from there. Its own branches would lose the slope."""
    rise, run = frozen(y), frozen(x)
    turn = (run * y - rise * x) / (run * x + rise * y)
    start = frozen(atan2(rise, run))
    return start + (turn - turn * turn * turn / 3)


def angle(apply: Callable[..., Any], y: Any, x: Any, dtype: DType) -> Any:
    """`apply` takes the name of an elementwise function, and then its operands."""
    rise, run = apply("abs", y), apply("abs", x)
    slope = apply("minimum", rise, run) / apply("maximum", rise, run)
    slope = apply("where", apply("equal", rise, run), apply("sign", run), slope)
    for _ in range(2):  # each iteration halves the angle
        slope = slope / (1 + apply("sqrt", 1 + slope * slope))
    terms, squared = TERMS if dtype is DType.f64 else TERMS // 2, slope * slope
    series: Any = 1 / (2 * terms + 1)
    for term in reversed(range(terms)):
        series = 1 / (2 * term + 1) - squared * series
    found = 4 * slope * series
    found = apply("where", rise > run, math.pi / 2 - found, found)
    found = apply(
        "where", 1 / x < 0, math.pi - found, apply("where", x < 0, math.pi - found, found)
    )
    return apply("where", (y < 0) | (1 / y < 0), -found, found)
