"""Operators on single elements. All operands have one dtype, but for the condition of `where`."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autotune.compiler.dtypes import Array, ArrayType, DType
from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.formula import functions
from autotune.compiler.formula.terms import Term
from autotune.compiler.formula.values import Value
from autotune.compiler.graph.operators.operator import Kind, Operator

Pair = tuple[Callable[..., Any], Callable[..., Any]]  # in te, and in NumPy


def _clip(x: Any, low: Any, high: Any) -> Any:
    """NaN stays, and each choice is one instruction."""
    raised = functions.where(x < low, low, x)
    return functions.where(raised > high, high, raised)


def _cast(x: Array, dtype: DType) -> Array:
    if dtype.is_float or dtype is DType.bool or x.dtype.kind in "biu":
        return x
    whole = np.nan_to_num(x.astype(np.longdouble))
    return np.asarray(np.clip(whole, dtype.lowest, dtype.highest))


_COMPARISONS: dict[str, Pair] = {
    "less": (operator.lt, np.less),
    "less_equal": (operator.le, np.less_equal),
    "equal": (operator.eq, np.equal),
    "not_equal": (operator.ne, np.not_equal),
}
_OF_FLOATS: dict[str, Pair] = {
    **{
        name: (getattr(functions, name), getattr(np, name))
        for name in ("sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos")
    },
    "erf": (functions.erf, np.vectorize(math.erf, [np.float64])),
    "sigmoid": (functions.sigmoid, lambda x: np.exp(-np.logaddexp(0, -x))),
    "divide": (operator.truediv, np.divide),
    "power": (operator.pow, np.power),
}
_OF_INTEGERS: dict[str, Pair] = {
    "floor_divide": (operator.floordiv, np.floor_divide),
    "and": (operator.and_, np.bitwise_and),
    "or": (operator.or_, np.bitwise_or),
    "xor": (operator.xor, np.bitwise_xor),
    "invert": (operator.invert, np.invert),
    "left_shift": (operator.lshift, np.left_shift),
    "right_shift": (operator.rshift, np.right_shift),
}
_OF_ANY: dict[str, Pair] = {
    **{
        name: (getattr(functions, name), getattr(np, name))
        for name in ("abs", "sign", "floor", "ceil", "round", "maximum", "minimum", "where")
    },
    "add": (operator.add, np.add),
    "subtract": (operator.sub, np.subtract),
    "multiply": (operator.mul, np.multiply),
    "negative": (operator.neg, np.negative),
    "relu": (lambda x: functions.where(x < 0, 0, x), lambda x: np.maximum(x, 0)),
    "clip": (_clip, np.clip),
    "cast": (lambda x, dtype: x.astype(dtype.name), _cast),
}

OPERATORS = {
    name: Operator(Kind.MAP, *pair)
    for name, pair in (_COMPARISONS | _OF_FLOATS | _OF_INTEGERS | _OF_ANY).items()
}


def result_type(name: str, types: Sequence[ArrayType], options: Mapping[str, Any]) -> ArrayType:
    dtype, described = types[-1].dtype, " and ".join(map(str, types))
    wanted = [DType.bool] * (name == "where") + [dtype] * (len(types) - (name == "where"))
    refused = _OF_INTEGERS if dtype.is_float else _OF_FLOATS
    if name in refused or [own.dtype for own in types] != wanted:
        raise InvalidTypeError(f"{name} cannot take {described}.")
    values = [Value(Term("slot", (), own.dtype, place)) for place, own in enumerate(types)]
    OPERATORS[name].define(*values, **options)  # which refuses too many operands, or too few
    try:
        shape = np.broadcast_shapes(*(own.shape for own in types))
    except ValueError:
        raise InvalidValueError(f"{described} do not broadcast together.") from None
    return ArrayType(DType.bool if name in _COMPARISONS else options.get("dtype", dtype), shape)
