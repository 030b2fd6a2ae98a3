"""Gives tensors NumPy's methods. They are written with tensors, so `values` cannot define them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.frontend import bits, functions, reductions, scans, shapes
from autotune.compiler.frontend.values import Tensor, Traced
from autotune.compiler.ir.dtypes import checked_axes

Function = Callable[..., Any]
_REDUCTIONS = ("sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin", "any", "all")


def _with_dtype(function: Function) -> Function:
    """`np.sum(x)` calls the method, with `dtype` and `out`."""

    @wraps(function)
    def method(x: Any, *given: Any, dtype: Any = None, out: Any = None, **named: Any) -> Any:
        if out is not None:
            raise InvalidTypeError("a tensor is never written to, so there is no out=.")
        found = function(x if dtype is None else x.astype(dtype), *given, **named)
        return found if dtype is None else found.astype(dtype)

    return method


def _spread(given: Sequence[Any]) -> Any:
    """`x.reshape(2, 3)` is `x.reshape((2, 3))`."""
    is_whole = len(given) == 1 and (given[0] is None or isinstance(given[0], Sequence))
    return given[0] if is_whole else given


def _reshape(x: Tensor, *shape: Any, order: str = "C") -> Any:
    if order != "C":
        raise InvalidTypeError("a tensor is reshaped in row-major order alone.")
    return shapes.reshape(x, _spread(shape))


def _swapaxes(x: Tensor, one: int, other: int) -> Any:
    ((first,), (second,)) = (checked_axes(x.type, axis, only_one=True) for axis in (one, other))
    swap = {first: second, second: first}
    return shapes.transpose(x, [swap.get(axis, axis) for axis in range(x.ndim)])


def _squeeze(x: Tensor, axis: Any = None) -> Any:
    gone = [a for a in checked_axes(x.type, axis) if axis is not None or x.shape[a] == 1]
    if any(x.shape[a] != 1 for a in gone):
        raise InvalidValueError(f"only an axis of one element is squeezed, not {axis} of {x}.")
    return shapes.reshape(x, [extent for a, extent in enumerate(x.shape) if a not in gone])


def _flatten(x: Tensor, order: Any = "C") -> Any:
    if order != "C":
        raise InvalidTypeError("flatten joins all the axes, as in NumPy. For some, use reshape.")
    return shapes.reshape(x, -1)


def _view(x: Traced, dtype: Any, *more: Any) -> Any:
    if more or isinstance(dtype, int | tuple):
        raise InvalidTypeError("view takes a dtype, as in NumPy. For a shape, use reshape.")
    return bits.view(x, dtype)


def _clip(x: Traced, min: Any = None, max: Any = None) -> Any:
    raised = x if min is None else functions.maximum(x, min)
    return raised if max is None else functions.minimum(raised, max)


def add_methods() -> None:
    of_any = {name: _with_dtype(getattr(reductions, name)) for name in _REDUCTIONS}
    for name, method in (of_any | {"view": _view, "clip": _with_dtype(_clip)}).items():
        setattr(Traced, name, method)
    of_tensors: dict[str, Function] = {
        "cumsum": _with_dtype(scans.cumsum),
        "cumprod": _with_dtype(scans.cumprod),
        "reshape": _reshape,
        "transpose": lambda x, *axes: shapes.transpose(x, _spread(axes) or None),
        "swapaxes": _swapaxes,
        "squeeze": _squeeze,
        "flatten": _flatten,
        "ravel": _flatten,
    }
    for name, method in of_tensors.items():
        setattr(Tensor, name, method)
