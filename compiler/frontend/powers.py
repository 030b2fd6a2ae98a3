"""`**`, from multiplications where it can be."""

import math
from dataclasses import replace

from autotune.compiler.errors import InvalidTypeError
from autotune.compiler.frontend.promotion import choice, convert, literal, operation, result_dtype
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.formula import Term, walk

MAX_MULTIPLIED = 64  # a whole exponent up to this becomes multiplications


def power(base: Term, exponent: Term) -> Term:
    """A power of dynamic extents alone is a Python number at each size, and so is weak."""
    if base.weak and exponent.weak:
        leaves = {term.op for term in walk([base, exponent]) if not term.args}
        if "extent" in leaves and leaves <= {"extent", "const"}:
            is_whole = not exponent.dtype.is_float and exponent.bounds[0] >= 0
            found = _power(base if is_whole else convert(base, DType.f64), exponent)
            return replace(found, weak=True)
    return _power(base, exponent)


def _power(base: Term, exponent: Term) -> Term:
    dtype, _ = result_dtype([base, exponent])
    base = convert(base, dtype)
    number = exponent.detail if exponent.op == "const" else math.nan
    if not dtype.is_float and not number >= 0:
        raise InvalidTypeError("an integer's power is a constant of 0 or more. Use astype('f32').")
    if number < 0 and (number == -0.5 or number % 1 == 0) and -number <= MAX_MULTIPLIED:
        inverse = half_power(base) if number == -0.5 else _power(base, literal(-number))
        return operation("div", literal(1), inverse)
    if number == 0.5:  # as in NumPy and PyTorch
        return operation("sqrt", base)
    if number % 1 == 0 and (abs(number) <= MAX_MULTIPLIED or not dtype.is_float):
        return _multiplied(base, int(number))
    exponent = convert(exponent, dtype)
    return operation("pow", base, exponent).hashed_as(_by_logarithm(base, exponent))


def half_power(base: Term) -> Term:
    """As C's `pow(base, 0.5)`, which is not the square root at -0 and at minus infinity."""
    is_edge = operation("or", *(operation("eq", base, literal(n)) for n in (0, -math.inf)))
    root = operation("sqrt", choice(is_edge, operation("abs", base), base))
    return root.hashed_as(operation("sqrt", base))


def _multiplied(base: Term, count: int) -> Term:
    if count < 2:
        return base if count else convert(literal(1), base.dtype)
    half = _multiplied(base, count // 2)
    square = operation("mul", half, half)
    return operation("mul", square, base) if count % 2 else square


def _by_logarithm(base: Term, exponent: Term) -> Term:
    zero, one, size = literal(0), literal(1), operation("abs", base)
    result = operation("exp", operation("mul", exponent, operation("log", size)))
    result = choice(operation("eq", size, one), one, result)
    half = operation("mul", exponent, literal(0.5))
    even, whole = (operation("eq", operation("floor", each), each) for each in (half, exponent))
    negative = choice(even, result, choice(whole, operation("neg", result), literal(math.nan)))
    result = choice(operation("lt", base, zero), negative, result)
    return choice(convert(exponent, DType.bool), result, one)
