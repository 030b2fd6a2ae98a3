"""softmax and the norms: chains of reductions along a row, written as a user would write them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.frontend import functions, reductions
from autotune.compiler.frontend.functions import exp, log, rsqrt, where
from autotune.compiler.frontend.values import Tensor, as_shift
from autotune.compiler.ir.dtypes import checked_axes
from autotune.compiler.operators.traced import TracedOperator

F32_EPSILON = float(np.finfo(np.float32).eps)  # PyTorch's default for rms_norm


def softmax(x: Tensor, axis: Any = -1) -> Any:
    """`exp(x) / sum(exp(x))` along `axis`."""
    axes = _axes(x, axis)
    if not x.size:
        return x
    # A NaN need not reach the maximum, since it reaches the sum.
    powers = exp(x - as_shift(reductions.nanmax(x, axes, keepdims=True)))
    return powers * (1 / reductions.sum(powers, axes, keepdims=True))


def log_softmax(x: Tensor, axis: Any = -1) -> Any:
    """`log(softmax(x))` along `axis`, with no underflow."""
    axes = _axes(x, axis)
    if not x.size:
        return x
    gaps = x - as_shift(reductions.nanmax(x, axes, keepdims=True))
    return gaps - log(reductions.sum(exp(gaps), axes, keepdims=True))


def logsumexp(x: Tensor, axis: Any = -1, keepdims: bool = False) -> Any:
    """`log(sum(exp(x)))` along `axis`, with no overflow."""
    axes = _axes(x, axis)
    if not x.size:
        return log(reductions.sum(x, axes, keepdims=keepdims))
    top = as_shift(reductions.max(x, axes, keepdims=True))
    total = reductions.sum(exp(x - top), axes, keepdims=True)
    result = where(functions.isinf(top), top, top + log(total))
    return result if keepdims or not axes else result[_first(x, axes, 0)]


def layer_norm(
    x: Tensor, weight: Any = None, bias: Any = None, eps: float = 1e-5, axis: Any = -1
) -> Any:
    """`(x - mean) / sqrt(var + eps) * weight + bias` along `axis`, or along all of `weight`'s."""
    axes = _axes(x, axis, weight)
    # Subtracting the row's first element keeps precision far from zero, and zeroes a constant row.
    near = x - as_shift(x[_first(x, axes, slice(1))]) if axes else x - x
    gaps = near - reductions.mean(near, axes, keepdims=True)
    result = gaps * rsqrt(reductions.mean(gaps * gaps, axes, keepdims=True) + eps)
    return _scaled(result, axes, weight, bias)


def rms_norm(x: Tensor, weight: Any = None, eps: float = F32_EPSILON, axis: Any = -1) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight` along `axis`, or along all of `weight`'s."""
    axes = _axes(x, axis, weight)
    return _scaled(x * rsqrt(reductions.mean(x * x, axes, keepdims=True) + eps), axes, weight, None)


def _axes(x: Tensor, axis: Any, weight: Any = None) -> tuple[int, ...]:
    array = x.type
    if not array.dtype.is_float:
        raise InvalidTypeError(f"this operator is for floats, not {array}.")
    axes = checked_axes(array, axis)
    if isinstance(weight, Tensor) and isinstance(axis, int) and axes:
        return tuple(range(max(axes[0] - weight.ndim + 1, 0), axes[0] + 1))
    return axes


def _first(x: Tensor, axes: tuple[int, ...], index: Any) -> tuple[Any, ...]:
    return tuple(index if place in axes else slice(None) for place in range(x.ndim))


def _scaled(normal: Any, axes: tuple[int, ...], weight: Any, bias: Any) -> Any:
    """The result has the input's dtype, whatever those of the weight and the bias are."""
    shape = getattr(normal, "shape", ())
    wanted = tuple(shape[place] for place in axes)
    spread = tuple(slice(None) if place in axes else None for place in range(len(shape)))
    result = normal
    for name, array in (("weight", weight), ("bias", bias)):
        if array is None:
            continue
        if getattr(array, "shape", None) != wanted:
            raise InvalidValueError(
                f"{name} has the shape of the axes, {list(wanted)}, not {array}."
            )
        result = result * array[spread] if name == "weight" else result + array[spread]
    return result if result.dtype == normal.dtype else result.astype(normal.dtype)


_FUNCTIONS: tuple[Callable[..., Any], ...] = (softmax, log_softmax, logsumexp, layer_norm, rms_norm)
OPERATORS = tuple(TracedOperator(f.__name__, f, built_in=True) for f in _FUNCTIONS)
