"""Each elementwise operation on estimates: NumPy's value, and how the errors pass through."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from autotune.compiler.ir.dtypes import Array, DType
from autotune.compiler.ir.primitives import PRIMITIVES, Typing, converted
from autotune.compiler.reference.estimates import (
    Estimate,
    Tolerance,
    counts_exactly,
    epsilon,
    rounded,
)

FUNCTION_ERROR = 16  # in epsilons; above the measured error of every math function


def apply(op: str, dtype: DType, args: Sequence[Estimate], roundings: float = 1) -> Estimate:
    """Apply `op`, whose result has `dtype`. Each rounding is charged `roundings` times."""
    unit = epsilon(dtype) * roundings
    if op in ("convert", "narrow"):
        return _converted(args[0], dtype, narrow=op == "narrow", unit=unit)
    if op == "where":
        return chosen(*args)
    primitive = PRIMITIVES[op]
    function, typing, slope = primitive.numpy, primitive.typing, primitive.slope
    if op == "ordinal":  # the bits are those of the kernel's dtype, and not of f64
        function = lambda x: primitive.numpy(x.astype(f"f{dtype.size}"))  # noqa: E731
    value = np.asarray(function(*(arg.value for arg in args)))
    a, b = args[0], args[-1]
    if op in ("add", "sub", "mul"):
        limit = a.limit * b.limit if op == "mul" else a.limit + b.limit
        if a.whole and b.whole and dtype.is_float and counts_exactly(dtype, limit):
            return Estimate(value, limit=limit, whole=True)
        if op == "mul":
            return rounded(value, dtype, a.rtol + b.rtol + unit, _product_atol(a, b), limit)
        return rounded(value, dtype, unit, a.error + b.error, limit)
    if op in ("neg", "abs") and dtype.is_float:
        return Estimate(value, a.rtol, a.atol, a.limit, a.whole)
    if op == "div":
        return rounded(value, dtype, a.rtol + b.rtol + unit, _quotient_atol(a, b, value))
    if typing is Typing.COMPARISON:
        return rounded(value, dtype, 0, _may_flip(a, b), 1)
    if slope:  # argument reduction adds an error that grows with the angle, up to a limit
        atol = slope * a.error + np.minimum(2.0**-26 * unit * (1 + a.size), FUNCTION_ERROR * unit)
        return rounded(value, dtype, FUNCTION_ERROR * unit, atol)
    if op == "tf32":
        return Estimate(
            value, 0, propagated_error(function, value, args), a.limit * (1 + 2**-10), a.whole
        )
    if op in ("maximum", "minimum") or typing is Typing.ROUNDING:
        whole = (typing is Typing.ROUNDING or (a.whole and b.whole)) and a.exact and b.exact
        atol = propagated_error(function, value, args)
        return Estimate(value, 0, atol, max(a.limit, b.limit) + 1, whole)
    if not dtype.is_float:
        unsure = reduce(np.logical_or, (arg.atol != 0 for arg in args))
        return rounded(value, dtype, 0, np.where(unsure, 1 if dtype is DType.bool else math.inf, 0))
    if op == "fmod":  # exact, but an operand's error can make the result jump by a whole divisor
        moved = a.error + np.where(b.error != 0, (a.size / b.size + 1) * b.error, 0)
        jumps = (moved > 0) & ((abs(value) <= moved) | (abs(value) + moved >= b.size))
        return rounded(value, dtype, 0, np.where(jumps, math.inf, moved))
    if op == "pow":
        return rounded(value, dtype, 2 * FUNCTION_ERROR * unit, _power_atol(a, b, value, dtype))
    if op not in ("exp", "exp2"):
        return rounded(value, dtype, FUNCTION_ERROR * unit, propagated_error(function, value, args))
    # A GPU rounds the argument once more, and results near the smallest float become zero.
    growth = np.expm1(a.error + unit * np.minimum(a.size, 1000))
    atol = np.where(value < math.inf, value, 0) * growth + 2 * np.finfo(dtype.computed.numpy).tiny
    return rounded(value, dtype, FUNCTION_ERROR * unit, atol)


def propagated_error(
    function: Callable[..., Any], value: Array, args: Sequence[Estimate]
) -> Tolerance:
    """How far a non-decreasing function can move, when its arguments move by their errors."""
    if all(arg.exact for arg in args):
        return 0.0
    low, high = (function(*(arg.value + sign * arg.error for arg in args)) for sign in (-1, 1))
    atol = np.maximum(high - 1.0 * value, 1.0 * value - low)
    if np.isfinite(atol).all() and all(np.isfinite(arg.atol).all() for arg in args):
        return atol
    same = (low == high) | ((low != low) & (high != high))
    anything = reduce(np.logical_or, (~np.isfinite(arg.atol) for arg in args))
    if np.ndim(anything) > np.ndim(atol):  # the function reduces the first axis
        anything = anything.any(axis=0)
    return np.where(anything, math.inf, np.where(same, 0, atol))


def chosen(condition: Estimate, then: Estimate, otherwise: Estimate) -> Estimate:
    value = np.where(condition.value, then.value, otherwise.value)
    atol: Tolerance = 0.0
    if then.has_atol or otherwise.has_atol:
        atol = np.where(condition.value, then.atol, otherwise.atol)
    if condition.has_atol:
        gap = np.abs(np.subtract(then.value, otherwise.value, dtype=np.float64))
        atol = np.where(condition.atol != 0, gap + then.error + otherwise.error, atol)
    rtol, limit = max(then.rtol, otherwise.rtol), max(then.limit, otherwise.limit)
    return Estimate(value, rtol, atol, limit, then.whole and otherwise.whole and condition.exact)


def reinterpreted(a: Estimate, source: DType, dtype: DType, *, is_stored: bool) -> Estimate:
    """The same bits as another dtype. A NaN, a rounded value or a computed zero has several."""
    found = Estimate.exactly(a.value.astype(source.numpy).view(dtype.numpy))
    unsure = (a.value != a.value) | (a.error != 0)
    unsure |= source.is_float and not is_stored and a.value == 0
    return (
        replace(found, atol=np.where(unsure, math.inf, 0), whole=False) if unsure.any() else found
    )


def _product_atol(a: Estimate, b: Estimate) -> Tolerance:
    atol = a.atol * b.atol if a.has_atol and b.has_atol else 0.0
    for one, other in ((a, b), (b, a)):
        if one.has_atol:
            atol = atol + one.atol * other.size
            if other.limit == math.inf:  # infinity, times what may be zero or of either sign
                unsure = np.isinf(other.value) & (one.atol >= one.size) & (one.atol > 0)
                # A kernel may skip a key whose weight is 0, and so never read a NaN there.
                unsure |= np.isnan(other.value) & (one.value == 0) & (one.atol > 0)
                atol = np.where(unsure, math.inf, atol)
    return atol


def _quotient_atol(a: Estimate, b: Estimate, value: Array) -> Tolerance:
    if not (a.has_atol or b.has_atol):
        return 0.0
    if not (b.has_atol or b.value.ndim) and 0 < abs(b.value) < math.inf:
        return a.atol / abs(b.value)
    size = np.where(np.isfinite(value), np.abs(value), 0)
    moved, room = a.atol + size * b.atol, np.abs(b.value) - b.atol
    settled = (b.value != b.value) | ((room == 0) & (b.atol == 0) & (a.atol <= a.size / 2))
    return np.where(room > 0, moved / room, np.where(settled, 0 * moved, math.inf))


def _power_atol(a: Estimate, b: Estimate, value: Array, dtype: DType) -> Tolerance:
    """A power is monotonic in each operand, unless the base may be on either side of zero."""
    atol: Tolerance = np.finfo(dtype.computed.numpy).tiny
    if a.exact and b.exact:
        return atol
    for one, other in itertools.product((-1, 1), repeat=2):
        corner = np.power(a.value + one * a.error, b.value + other * b.error)
        same = (corner == value) | ((corner != corner) & (value != value))
        atol = np.maximum(atol, np.where(same, 0, abs(corner - value)))
    return np.where((a.error > 0) & (a.error >= abs(a.value)), math.inf, atol)


def _may_flip(a: Estimate, b: Estimate) -> Tolerance:
    if a.exact and b.exact:
        return 0.0
    error, gap = a.error + b.error, np.abs(np.subtract(a.value, b.value, dtype=np.float64))
    return np.asarray(((gap <= error) & (error > 0)) | ~np.isfinite(error), np.float64)


def _converted(a: Estimate, dtype: DType, *, narrow: bool, unit: float) -> Estimate:
    if dtype is DType.bool:
        return rounded(a.value != 0, dtype, 0, _may_flip(a, Estimate.exactly(0)), 1)
    if narrow or (a.value.dtype.kind == "f" and not dtype.is_float):
        function = partial(_narrowed if narrow else converted, dtype=dtype)
        value = function(a.value)
        return rounded(value, dtype, 0, propagated_error(function, value, [a]))
    if not dtype.is_float:
        value = a.value.astype(dtype.numpy)
        wraps = a.has_atol and not (dtype.lowest < 0 and a.limit + np.max(a.atol) < dtype.highest)
        return rounded(value, dtype, 0, np.where(a.atol != 0, math.inf, 0) if wraps else a.atol)
    if a.exact:
        return Estimate.exactly(a.value.astype(dtype.computed.numpy))
    return rounded(a.value.astype(np.float64), dtype, a.rtol + unit, a.atol, a.limit)


def _narrowed(values: Array, dtype: DType) -> Array:
    return np.asarray(values).astype(dtype.numpy).astype(np.float64)
