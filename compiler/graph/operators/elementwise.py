"""Operators on single elements. Operands are computed in one dtype, but for a condition."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.frontend import functions
from autotune.compiler.frontend.arithmetic import held
from autotune.compiler.frontend.powers import half_power
from autotune.compiler.frontend.promotion import operation
from autotune.compiler.frontend.values import Value
from autotune.compiler.graph.operators.operator import Kind, Operator
from autotune.compiler.ir.dtypes import Array, ArrayType, DType, broadcast_shapes
from autotune.compiler.ir.formula import Term, walk
from autotune.compiler.ir.primitives import PRIMITIVES, converted

Table = dict[str, Callable[..., Any]]


def _clip(x: Any, low: Any, high: Any) -> Any:
    """NaN propagates, and each select compiles to one instruction."""
    raised = functions.where(x < low, low, x)
    return functions.where(raised > high, high, raised)


def _quantize(steps: Any, zero: int, low: int, high: int, dtype: DType) -> Any:
    """Round, add the zero point, and saturate. NaN gives `low`."""
    raised = functions.where(steps > low - zero, steps, low - zero)
    whole = functions.round(functions.where(raised < high - zero, raised, high - zero))
    return whole.astype("i32").astype(dtype.name) + zero


def _power(x: Any, y: Any) -> Any:
    if not x._term.dtype.is_float:
        return Value(operation("pow", x._term, y._term))
    return Value(half_power(x._term)) if (y._term.op, y._term.detail) == ("const", 0.5) else x**y


def _ordinal(x: Any) -> Any:
    return Value(Term("ordinal", (x._term,), DType.integer(held(x._term.dtype).size, signed=True)))


def _named(*names: str) -> Table:
    return {name: getattr(functions, name) for name in names}


_OF_FLOATS: Table = _named(
    "sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf", "sigmoid"
) | {
    "divide": operator.truediv,
    "fmod": lambda x, y: Value(operation("fmod", x._term, y._term)),
    "ordinal": _ordinal,
    "quantize": _quantize,
}
_OF_INTEGERS: Table = {
    "floor_divide": operator.floordiv, "and": operator.and_, "or": operator.or_,
    "xor": operator.xor, "invert": operator.invert, "left_shift": operator.lshift,
    "right_shift": operator.rshift,
}  # fmt: skip
_ROUNDING: Table = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "power": _power,
}  # fmt: skip
_EXACT: Table = _named("abs", "sign", "floor", "ceil", "round", "maximum", "minimum", "where") | {
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "negative": operator.neg,
    "relu": lambda x: functions.where(x < 0, 0, x),
    "clip": _clip,
    "cast": lambda x, dtype: x.astype(dtype.name),
}
OPERATORS = {
    name: Operator(Kind.MAP, define, exact=name in _EXACT)
    for name, define in (_OF_FLOATS | _OF_INTEGERS | _ROUNDING | _EXACT).items()
}


def result_type(name: str, types: Sequence[ArrayType], options: Any) -> ArrayType:
    dtypes, described = tuple(own.dtype for own in types), " and ".join(map(str, types))
    condition, values = (dtypes[:1], dtypes[1:]) if name == "where" else ((DType.bool,), dtypes)
    refused = _OF_INTEGERS if dtypes[-1].is_float else _OF_FLOATS
    if name in refused or condition != (DType.bool,) or len({*map(held, values)}) > 1:
        raise InvalidTypeError(f"{name} cannot take {described}.")
    try:
        shape = broadcast_shapes(*(own.shape for own in types))
    except ValueError:
        raise InvalidValueError(f"{described} do not broadcast together.") from None
    dtype = _terms(name, dtypes, options)[-1].dtype  # which refuses too many operands, or too few
    stays_bool = DType.bool in values and dtype is DType.i8 and name != "cast"
    return ArrayType(DType.bool if stays_bool else dtype, shape)


def evaluate(name: str, arrays: Sequence[Array], options: Any) -> Array:
    """Step by step in the dtypes that a kernel uses."""
    done: dict[Term, Array] = {}
    for term in _terms(name, tuple(ArrayType.of(array).dtype for array in arrays), options):
        args = [done[arg] for arg in term.args]
        if term.op in ("slot", "const"):
            found = arrays[term.detail] if term.op == "slot" else term.detail
        elif term.op in ("convert", "narrow"):
            found = converted(args[0], term.dtype if term.op == "narrow" else held(term.dtype))
        else:
            found = PRIMITIVES[term.op].numpy(*args)
        done[term] = np.asarray(found).astype(held(term.dtype).numpy, copy=False)
    return done[term]


@lru_cache(maxsize=1024)
def _terms(name: str, dtypes: tuple[DType, ...], options: Any) -> list[Term]:
    """The operator's definition, with its result last."""
    values = (Value(Term("slot", (), dtype, place)) for place, dtype in enumerate(dtypes))
    return walk([OPERATORS[name].define(*values, **dict(options))._term])
