"""Shape arithmetic on dynamic extents, folded while a graph is built as that on constants is.

Such a value is a small NumPy array of Python objects: ints, bools and `Extent`s.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotune.compiler.graph import ir
from autotune.compiler.graph.operators import OPERATORS
from autotune.compiler.ir.dtypes import Array, ArrayType, DType
from autotune.compiler.ir.extents import (
    UnknownExtentError,
    is_dynamic,
    larger,
    least,
    most,
    smaller,
)

MAX_VALUES = 128  # in one array: two for each axis, as padding has

_ON_ELEMENTS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": lambda one, other: one // other if other else 0,
    "negative": operator.neg,
    "abs": abs,
    "maximum": larger,
    "minimum": smaller,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": lambda one, other: not one - other,
    "not_equal": lambda one, other: bool(one - other),
    "where": lambda condition, then, otherwise: then if condition else otherwise,
    "cast": lambda value, dtype: bool(value) if dtype is DType.bool else value,
}


def as_objects(values: Sequence[Any], shape: tuple[int, ...]) -> Array:
    array = np.empty(len(values), object)
    array[:] = values
    return array.reshape(shape)


def folded(value: ir.Apply, operands: Sequence[Array], found: ir.Type) -> Array | None:
    """The operator's result, or None if it must wait for the call."""
    if not isinstance(found, ArrayType) or found.dtype.is_float:
        return None
    if is_dynamic(found.elements) or found.elements > MAX_VALUES:
        return None
    try:
        result = _computed(value.operator, operands, dict(value.options))
    except UnknownExtentError:  # such as a comparison that the bounds do not decide
        return None
    if result is None:
        return None
    values, dtype = np.asarray(result, object).reshape(-1).tolist(), found.dtype
    fits = all(dtype.lowest <= least(own) and most(own) <= dtype.highest for own in values)
    return as_objects(values, found.shape) if fits else None


def _computed(name: str, operands: Sequence[Array], options: dict[str, Any]) -> Any:
    if name == "gather" and any(own.dtype == object for own in operands[1:]):
        return None
    if view := OPERATORS[name].view:
        return view(*operands, **options) if name not in ("pad", "view") else None
    objects = [own.astype(object) for own in operands]
    if name in ("sum", "prod"):
        return getattr(np, name)(*objects, **options)
    if name not in _ON_ELEMENTS:
        return None
    return np.frompyfunc(lambda *own: _ON_ELEMENTS[name](*own, **options), len(objects), 1)(
        *objects
    )
