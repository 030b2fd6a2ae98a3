"""Translating a formula's elementwise operations into primitives, with no undefined behaviour."""

import math

import numpy as np

from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Const, Expr, Index, Size, cast, equal, is_nan, op, where
from autotune.compiler.ir.extents import symbolic
from autotune.compiler.ir.formula import Term
from autotune.compiler.ir.hints import hinted
from autotune.compiler.ir.intervals import Span, holds
from autotune.compiler.ir.primitives import COMPARISONS


def held(dtype: DType) -> DType:
    """The dtype of the expression that stands for a term."""
    return dtype if dtype is DType.bool else dtype.computed


def translated(term: Term, args: list[Expr]) -> Expr:
    dtype = held(term.dtype)
    if term.linear and all(isinstance(arg, Index) for arg in args):
        return _form(term, [arg for arg in args if isinstance(arg, Index)])
    match term.op, args:
        case "const", _:
            return Const(term.detail, dtype)
        case "extent", _:
            return Size(symbolic(hinted(term.detail)))
        case "convert", [value]:
            return _converted(value, term.args[0], dtype)
        case "narrow", [value]:
            return cast(cast(value, term.dtype), dtype)
        case "bits", [value]:
            return cast(op("bits", cast(value, term.args[0].dtype), dtype=term.dtype), dtype)
        case "where", [condition, then, otherwise]:
            return where(condition, then, otherwise)
        case "abs", [value] if not dtype.is_float:
            return where(value < 0, -value, value)
        case "floordiv" | "mod", [left, right]:
            return _divided(term, left, right)
        case "shift_left" | "shift_right", [value, count]:
            return _shifted(term, value, count)
        case name, _ if name in COMPARISONS:
            narrow = all(map(_is_short, term.args))
            return op(name, *(cast(a, DType.i32) if narrow else a for a in args), dtype=DType.bool)
    return op(term.op, *args, dtype=dtype)


def _is_short(term: Term) -> bool:
    """Whether the term is an i64 that fits in an i32, which has twice the lanes in a vector."""
    return term.dtype is DType.i64 and term.bounds[0] >= -(2**31) and term.bounds[1] < 2**31


def _form(term: Term, args: list[Index]) -> Index:
    match term.op, args:
        case "const", _:
            return Index(term.detail)
        case "mul", [left, right]:
            form, factor = (left, right.offset) if left.terms else (right, left.offset)
            return Index().plus(form, factor)
        case "neg", [value]:
            return Index().plus(value, -1)
    return args[0].plus(args[1], -1 if term.op == "sub" else 1)


def _converted(value: Expr, source: Term, dtype: DType) -> Expr:
    if dtype.is_float or dtype is DType.bool or not value.dtype.is_float:
        short = dtype.is_float and _is_short(source)
        return cast(cast(value, DType.i32) if short else value, dtype)
    if holds(dtype, _float_span(source)):
        return cast(value, dtype)
    # LLVM leaves a float beyond the integer's range undefined.
    if dtype.size <= 2:  # both ends are floats too, so that each select is one instruction
        number = where(is_nan(value), 0, value) if dtype.is_signed else value
        raised = where(number > dtype.lowest, number, dtype.lowest)
        return cast(where(raised < dtype.highest, raised, dtype.highest), dtype)
    end = float(dtype.highest + 1)
    below = float(np.nextafter(value.dtype.numpy.type(end), 0))
    safe = where(value < dtype.lowest, dtype.lowest, where(value > below, below, value))
    return where(value >= end, dtype.highest, cast(where(is_nan(value), 0, safe), dtype))


def _float_span(term: Term) -> Span:
    """Bounds that comparisons with constants give a float. A finite one also rules out NaN."""
    match term.op, term.args:
        case "round", (inner,):
            low, high = _float_span(inner)
            return low - 1, high + 1
        case "where", (Term("lt", (left, right)), then, Term("const", _, _, limit)):
            low, high = _float_span(then)
            if then is left and (right.op, right.detail) == ("const", limit):
                return min(low, limit), limit
            if then is right and (left.op, left.detail) == ("const", limit):
                return limit, max(high, limit)
    return -math.inf, math.inf


def _divided(term: Term, left: Expr, right: Expr) -> Expr:
    """Rounded down, and 0 for a divisor of 0, as in NumPy. The primitive divides as unsigned."""
    (low, _), (least, most) = (arg.bounds for arg in term.args)
    if low >= 0 and least > 0:
        narrow = DType.u32 if all(map(_is_short, term.args)) else left.dtype
        divisor = least if least == most else cast(right, narrow)
        quotient = cast(cast(left, narrow) / divisor, left.dtype)
        return quotient if term.op == "floordiv" else left - quotient * right
    unsigned, zero = DType.integer(left.dtype.size, signed=False), equal(right, 0)
    top, bottom = (cast(where(v < 0, -v, v), unsigned) for v in (left, where(zero, 1, right)))
    opposite = op("xor", left < 0, right < 0)
    size = cast(where(opposite, top + (bottom - 1), top) / bottom, left.dtype)
    quotient = where(opposite, -size, size)
    return where(zero, 0, quotient if term.op == "floordiv" else left - quotient * right)


def _shifted(term: Term, value: Expr, count: Expr) -> Expr:
    """A count beyond the width shifts every bit out, as in NumPy."""
    (low, high), last = term.args[1].bounds, 8 * value.dtype.size - 1
    if low >= 0 and high <= last:
        return op(term.op, value, count)
    signed = term.op == "shift_right" and value.dtype.is_signed
    emptied = op(term.op, value, last) if signed else 0
    return where((count >= 0) & (count <= last), op(term.op, value, count & last), emptied)
