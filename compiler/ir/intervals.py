"""Interval arithmetic: the lowest and the highest value that an integer can take."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.compiler.ir.dtypes import DType

Span = tuple[float, float]


def interval(op: str, spans: Sequence[Span]) -> Span | None:
    """The span of a primitive's result before it wraps around, if its operands' spans give one."""
    match op, spans:
        case "where", [_, (a, b), (c, d)]:
            return min(a, c), max(b, d)
        case "add", [(a, b), (c, d)]:
            return a + c, b + d
        case "sub", [(a, b), (c, d)]:
            return a - d, b - c
        case "neg", [(a, b)]:
            return -b, -a
        case "abs", [(a, b)]:
            return 0, max(-a, b)
        case "mul", [(a, b), (c, d)]:
            return min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
        case "floordiv", [(a, b), (c, d)] if c > 0:
            return min(a // c, a // d), max(b // c, b // d)
        case "mod", [_, (c, d)] if c > 0:
            return 0, d - 1
        case "and", [(a, b), (c, d)] if max(a, c) >= 0:
            return 0, min(high for low, high in spans if low >= 0)
        case "maximum", [(a, b), (c, d)]:
            return max(a, c), max(b, d)
        case "minimum", [(a, b), (c, d)]:
            return min(a, c), min(b, d)
    return None


def holds(dtype: DType, span: Span) -> bool:
    return dtype.lowest <= span[0] and span[1] <= dtype.highest


def wrapped(span: Span | None, dtype: DType) -> Span:
    """The span as a value of this dtype has it. One that may wrap around could be anything."""
    return span if span and holds(dtype, span) else (dtype.lowest, dtype.highest)
