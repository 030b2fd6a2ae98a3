"""The matrix product, written as a user would write it."""

from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.frontend import reductions
from autotune.compiler.frontend.values import Tensor, Value, asarray, compute
from autotune.compiler.ir.dtypes import DType, broadcast_shapes
from autotune.compiler.ir.extents import is_one
from autotune.compiler.ir.formula import Term


def matmul(
    a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False, tf32: bool = False
) -> Any:
    """As numpy.matmul. `transpose_a` and `transpose_b` swap an operand's last two axes first.

    f16 and bf16 are summed in f32. `tf32` rounds f32 operands to 11 bits, for tensor cores.
    """
    a, b = (asarray(each) if isinstance(each, np.ndarray) else each for each in (a, b))
    if not all(isinstance(each, Tensor) and each.ndim for each in (a, b)):
        raise InvalidValueError(f"matmul needs two arrays of one axis or more, not {a} and {b}.")
    rows, depth = _sides(a, transpose_a)
    columns, other = _sides(b, not transpose_b)
    if depth != other:
        raise InvalidValueError(
            f"matmul sums over {depth} elements of {a} and {other} of {b}. They must be as many."
        )
    try:
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise InvalidValueError(f"the batches of {a} and {b} do not broadcast together.") from None
    k = reductions.reduce_axis(depth)

    def factor(x: Tensor, leading: tuple[Value, ...], own: list[Value], k_first: bool) -> Any:
        pairs = zip(leading[len(leading) - len(x.shape[:-2]) :], x.shape[:-2], strict=True)
        outer = (0 if is_one(extent) else index for index, extent in pairs)
        return multiplicand(x[(*outer, *([k, *own] if k_first else [*own, k]))], tf32)

    def element(*point: Value) -> Any:
        leading, rest = point[: len(batch)], list(point[len(batch) :])
        left = factor(a, leading, rest[: len(rows)], transpose_a)
        return sum_of_products(left, factor(b, leading, rest[len(rows) :], not transpose_b), k)

    return compute((*batch, *rows, *columns), element)


Tensor.__matmul__, Tensor.__rmatmul__ = matmul, lambda b, a: matmul(a, b)


def multiplicand(value: Value, tf32: bool) -> Value:
    if tf32 and value.dtype != np.float32:
        raise InvalidTypeError(f"tf32 is a way to multiply f32 arrays, not {value.dtype}.")
    return Value(Term("tf32", (value._term,), DType.f32)) if tf32 else value


def sum_of_products(left: Any, right: Any, axis: Any) -> Any:
    """Integers and bools keep their dtype, as in NumPy's products of arrays."""
    total = reductions.sum(product := left * right, axis=axis)
    return total if total.dtype == product.dtype else total.astype(product.dtype)


def _sides(x: Tensor, summed_first: bool) -> tuple[tuple[int, ...], int]:
    """The extent that an operand gives the result, if it is a matrix, and the one summed over."""
    if x.ndim == 1:
        return (), x.shape[0]
    height, width = x.shape[-2:]
    return ((width,), height) if summed_first else ((height,), width)
