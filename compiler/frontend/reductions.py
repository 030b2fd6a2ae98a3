"""Reductions, of a value over reduce axes or of a tensor over numbered axes."""

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.frontend.functions import maximum, sqrt, where
from autotune.compiler.frontend.promotion import convert, literal, operation
from autotune.compiler.frontend.values import (
    Operand,
    Tensor,
    Value,
    compute,
    differentiated_as,
    extent_of,
    frozen,
    term_of,
)
from autotune.compiler.ir.dtypes import DType, checked_axes
from autotune.compiler.ir.extents import is_dynamic
from autotune.compiler.ir.formula import Fold, Term, make_axis, substitute

Rule = Callable[[Sequence[Term], Sequence[Term]], Any]  # (axes, operands) -> what the user gets


def reduce_axis(extent: int) -> Value:
    """An index from 0 up to `extent`, for a reduction to run over. Several may use one."""
    return Value(make_axis(extent_of(extent), "reduce"))


def reduced(rule: Rule, operands: Sequence[Operand], axis: Any, keepdims: bool = False) -> Any:
    """`rule` over reduce axes; or, for tensors, over numbered axes as in NumPy."""
    tensors = [each for each in operands if isinstance(each, Tensor) and each.shape]
    given = list(axis) if isinstance(axis, tuple | list) else [axis]
    if tensors or (isinstance(operands[0], Tensor) and not isinstance(given[0], Value)):
        return _of_tensors(rule, operands, axis, keepdims)
    axes = [each._term for each in given if isinstance(each, Value) and each._term.name == "reduce"]
    if not axes or len(set(axes)) < len(given):
        raise InvalidTypeError(
            "a value is reduced over axis=k, or a tuple of different ones, from te.reduce_axis(n)."
        )
    # The reduction gets fresh axes, since the user may reduce over the same axis elsewhere.
    own = {axis: make_axis(axis.detail, "reduce") for axis in axes}
    return rule(list(own.values()), substitute(map(term_of, operands), own))


def _of_tensors(rule: Rule, tensors: Sequence[Any], axis: Any, keepdims: bool) -> Any:
    given = axis if isinstance(axis, tuple) else [axis]
    numbered = not builtins.any(isinstance(each, Value) for each in given)
    if not numbered or len({getattr(tensor, "shape", None) for tensor in tensors}) > 1:
        raise InvalidTypeError(
            "tensors of one shape are reduced over numbered axes, and their elements over reduce "
            "axes: te.sum(x, axis=1), or te.sum(x[i, k], axis=k)."
        )
    shape = tensors[0].shape
    places = checked_axes(tensors[0].type, axis)
    kept = [place for place in range(len(shape)) if keepdims or place not in places]

    def element(*point: Value) -> Any:
        over = {place: reduce_axis(shape[place]) for place in places}
        indices = dict(zip(kept, point, strict=True)) | over
        elements = [tensor[tuple(indices[n] for n in range(len(shape)))] for tensor in tensors]
        return reduced(rule, elements, tuple(over.values()) or reduce_axis(1))

    return compute([1 if place in places else shape[place] for place in kept], element)


def reduce_term(
    kind: str | Fold, axes: Sequence[Term], operands: Sequence[Term], dtype: DType
) -> Term:
    return Term("reduce", (*axes, *operands), dtype, (kind, len(axes)))


def _accumulating(kind: str) -> Rule:
    def rule(axes: Sequence[Term], operands: Sequence[Term]) -> Value:
        dtype = operands[0].dtype.accumulated
        return Value(reduce_term(kind, axes, [convert(operands[0], dtype)], dtype))

    return rule


def _choosing(kind: str) -> Rule:
    def rule(axes: Sequence[Term], operands: Sequence[Term]) -> Any:
        if not builtins.all(axis.detail for axis in axes):
            raise InvalidValueError(f"{kind} of an empty axis has no value.")
        (operand,) = operands
        value = convert(operand, DType.i32) if operand.dtype is DType.bool else operand
        if not kind.startswith("arg"):
            return Value(convert(reduce_term(kind, axes, [value], value.dtype), operand.dtype))
        flat = axes[0]
        for axis in axes[1:]:
            flat = operation("add", operation("mul", flat, literal(axis.detail)), axis)
        return Value(reduce_term(kind, axes, [flat, value], DType.i64))

    return rule


def sum(x: Operand, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(_accumulating("sum"), [x], axis, keepdims)


def prod(x: Operand, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduced(_accumulating("prod"), [x], axis, keepdims)


def mean(x: Operand, axis: Any = None, *, keepdims: bool = False) -> Any:
    def rule(axes: Sequence[Term], operands: Sequence[Term]) -> Any:
        (term,) = operands
        terms = [term if term.dtype.is_float else convert(term, DType.f64)]
        return _accumulating("sum")(axes, terms) / math.prod(axis.detail for axis in axes)

    return reduced(rule, [x], axis, keepdims)


def var(x: Operand, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    if not (isinstance(ddof, int | float) and abs(ddof) < 1e18):
        raise InvalidTypeError(f"ddof cannot be {ddof!r}.")

    def rule(axes: Sequence[Term], operands: Sequence[Term]) -> Any:
        value = convert(operands[0], operands[0].dtype.averaged)
        # Measured from the row's first element, partial means stay small however far the data is
        # from zero, so their rounding does not leak into the squares.
        (first,) = substitute([value], dict.fromkeys(axes, literal(0)))
        near = differentiated_as(Value(value) - Value(first), _less, Value(value), Value(first))
        squares = reduce_term("squares", axes, [near._term], value.dtype)
        count = math.prod(axis.detail for axis in axes)
        return Value(squares) / (maximum if is_dynamic(count) else builtins.max)(count - ddof, 0)

    return reduced(rule, [x], axis, keepdims)


def _less(value: Value, shift: Value) -> Any:
    return value - frozen(shift)


def std(x: Operand, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    variance = var(x, axis, ddof=ddof, keepdims=keepdims)
    return differentiated_as(sqrt(variance), _root_that_is_flat_at_zero, variance)


def _root_that_is_flat_at_zero(x: Value) -> Any:
    """As in PyTorch, a constant row has a gradient of 0, and not NaN."""
    return where(x == 0, 0, sqrt(x))


def max(x: Operand, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The maximum, or NaN if any element is NaN."""
    return reduced(_choosing("max"), [x], axis, keepdims)


def nanmax(x: Operand, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The maximum of floats. It skips NaN, which makes each step one instruction."""
    return reduced(_choosing("nanmax"), [x], axis, keepdims)


def min(x: Operand, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The minimum, or NaN if any element is NaN."""
    return reduced(_choosing("min"), [x], axis, keepdims)


def argmax(x: Operand, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The first NaN, or else the first largest. Several axes count as one, flattened."""
    return reduced(_choosing("argmax"), [x], axis, keepdims)


def argmin(x: Operand, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The first NaN, or else the first smallest. Several axes count as one, flattened."""
    return reduced(_choosing("argmin"), [x], axis, keepdims)


def any(x: Operand, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum(x.astype(bool), axis, keepdims=keepdims) > 0


def all(x: Operand, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum(~x.astype(bool), axis, keepdims=keepdims) == 0


def ranked(x: Value, axis: Value, rank: Value) -> Value:
    """Where along `axis` the element of this rank is: NaN first, then descending, ties in order."""
    own = make_axis(axis._term.detail, "reduce")
    (value,) = substitute([x._term], {axis._term: own})
    value = convert(value, DType.u8) if value.dtype is DType.bool else value
    return Value(Term("ranked", (own, value, rank._term), DType.i64))
