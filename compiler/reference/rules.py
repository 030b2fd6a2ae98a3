"""Each elementwise operation on estimates: NumPy's value, and how the errors pass through."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from autotune.compiler.dtypes import Array, DType
from autotune.compiler.formula.promotion import COMPARISONS
from autotune.compiler.reference.estimates import Estimate, Slack, counts_exactly, rounded, spacing
from autotune.compiler.ufuncs import OPERATIONS

FUNCTION_ERROR = 16  # spacings; above what each function is measured to have
_GENTLE = {"tanh": 1.0, "erf": 1.13, "sin": 1.0, "cos": 1.0}  # each with its steepest slope
_STEPS = ("floor", "ceil", "round")
_FUNCTIONS = OPERATIONS | {"div": np.divide, "floordiv": np.floor_divide, "mod": np.remainder}


def apply(op: str, dtype: DType, args: Sequence[Estimate], care: float = 1) -> Estimate:
    """`op`, whose result has `dtype`. Each rounding counts `care` times."""
    unit = spacing(dtype) * care
    if op in ("convert", "narrow"):
        return _converted(args[0], dtype, narrow=op == "narrow", unit=unit)
    if op == "where":
        return chosen(*args)
    function = _FUNCTIONS[op]
    value = np.asarray(function(*(arg.value for arg in args)))
    a, b = args[0], args[-1]
    if op in ("add", "sub", "mul"):
        limit = a.limit * b.limit if op == "mul" else a.limit + b.limit
        if a.whole and b.whole and dtype.is_float and counts_exactly(dtype, limit):
            return Estimate(value, limit=limit, whole=True)
        if op == "mul":
            return rounded(value, dtype, a.share + b.share + unit, _of_product(a, b), limit)
        return rounded(value, dtype, unit, a.error + b.error, limit)
    if op in ("neg", "abs") and dtype.is_float:
        return Estimate(value, a.share, a.slack, a.limit, a.whole)
    if op == "div":
        return rounded(value, dtype, a.share + b.share + unit, _of_quotient(a, b, value))
    if op in COMPARISONS:
        return rounded(value, dtype, 0, _in_doubt(a, b), 1)
    if op in _GENTLE:
        slack = _GENTLE[op] * a.error + unit * unit * (1 + a.size)  # sin is reduced in steps
        return rounded(value, dtype, FUNCTION_ERROR * unit, slack)
    if op == "tf32":
        return Estimate(value, 0, swing(function, value, args), a.limit * (1 + 2**-10), a.whole)
    if op in ("maximum", "minimum", *_STEPS):
        whole = (op in _STEPS or (a.whole and b.whole)) and a.exact and b.exact
        slack = swing(function, value, args)
        return Estimate(value, 0, slack, max(a.limit, b.limit) + 1, whole)
    if not dtype.is_float:
        unsure = reduce(np.logical_or, (arg.slack != 0 for arg in args))
        return rounded(value, dtype, 0, np.where(unsure, 1 if dtype is DType.bool else math.inf, 0))
    if op != "exp":
        return rounded(value, dtype, FUNCTION_ERROR * unit, swing(function, value, args))
    # A GPU rounds the argument once more, and results near the smallest float become zero.
    growth = np.expm1(a.error + unit * np.minimum(a.size, 1000))
    slack = np.where(value < math.inf, value, 0) * growth + 2 * np.finfo(dtype.computed.numpy).tiny
    return rounded(value, dtype, FUNCTION_ERROR * unit, slack)


def swing(function: Callable[..., Any], value: Array, args: Sequence[Estimate]) -> Slack:
    """How far a function that never falls can move, when its arguments move by their errors."""
    if all(arg.exact for arg in args):
        return 0.0
    low, high = (function(*(arg.value + sign * arg.error for arg in args)) for sign in (-1, 1))
    slack = np.maximum(high - 1.0 * value, 1.0 * value - low)
    if np.isfinite(slack).all() and all(np.isfinite(arg.slack).all() for arg in args):
        return slack
    same = (low == high) | ((low != low) & (high != high))
    anything = reduce(np.logical_or, (~np.isfinite(arg.slack) for arg in args))
    if np.ndim(anything) > np.ndim(slack):  # the function reduces the first axis
        anything = anything.any(axis=0)
    return np.where(anything, math.inf, np.where(same, 0, slack))


def chosen(condition: Estimate, then: Estimate, otherwise: Estimate) -> Estimate:
    value = np.where(condition.value, then.value, otherwise.value)
    slack: Slack = 0.0
    if then.has_slack or otherwise.has_slack:
        slack = np.where(condition.value, then.slack, otherwise.slack)
    if condition.has_slack:
        gap = np.abs(np.subtract(then.value, otherwise.value, dtype=np.float64))
        slack = np.where(condition.slack != 0, gap + then.error + otherwise.error, slack)
    share, limit = max(then.share, otherwise.share), max(then.limit, otherwise.limit)
    return Estimate(value, share, slack, limit, then.whole and otherwise.whole and condition.exact)


def _of_product(a: Estimate, b: Estimate) -> Slack:
    slack = a.slack * b.slack
    for one, other in ((a, b), (b, a)):
        if one.has_slack:
            slack = slack + one.slack * other.size
            if other.limit == math.inf:  # infinity, times what may be zero or of either sign
                unsure = np.isinf(other.value) & (one.slack >= one.size) & (one.slack > 0)
                slack = np.where(unsure, math.inf, slack)
    return slack


def _of_quotient(a: Estimate, b: Estimate, value: Array) -> Slack:
    if not (a.has_slack or b.has_slack):
        return 0.0
    size = np.where(np.isfinite(value), np.abs(value), 0)
    moved, room = a.slack + size * b.slack, np.abs(b.value) - b.slack
    settled = (b.value != b.value) | ((room == 0) & (b.slack == 0) & (a.slack <= a.size / 2))
    return np.where(room > 0, moved / room, np.where(settled, 0 * moved, math.inf))


def _in_doubt(a: Estimate, b: Estimate) -> Slack:
    if a.exact and b.exact:
        return 0.0
    error, gap = a.error + b.error, np.abs(np.subtract(a.value, b.value, dtype=np.float64))
    return np.asarray(((gap <= error) & (error > 0)) | ~np.isfinite(error), np.float64)


def _converted(a: Estimate, dtype: DType, *, narrow: bool, unit: float) -> Estimate:
    if dtype is DType.bool:
        return rounded(a.value != 0, dtype, 0, _in_doubt(a, Estimate.exactly(0)), 1)
    if narrow or (a.value.dtype.kind == "f" and not dtype.is_float):
        function = partial(_narrowed if narrow else _saturated, dtype)
        value = function(a.value)
        return rounded(value, dtype, 0, swing(function, value, [a]))
    if not dtype.is_float:
        value = a.value.astype(dtype.numpy)
        wraps = a.has_slack and not (dtype.lowest < 0 and a.limit + np.max(a.slack) < dtype.highest)
        return rounded(value, dtype, 0, np.where(a.slack != 0, math.inf, 0) if wraps else a.slack)
    if a.exact:
        return Estimate.exactly(a.value.astype(dtype.computed.numpy))
    return rounded(a.value.astype(np.float64), dtype, a.share + unit, a.slack, a.limit)


def _narrowed(dtype: DType, values: Array) -> Array:
    return np.asarray(values, np.float32).astype(dtype.numpy).astype(np.float64)


def _saturated(dtype: DType, values: Array) -> Array:
    high = values >= float(dtype.highest + 1)
    safe = np.where(high | (values != values), 0, np.maximum(values, dtype.lowest))
    return np.where(high, np.array(dtype.highest, dtype.numpy), safe.astype(dtype.numpy))
