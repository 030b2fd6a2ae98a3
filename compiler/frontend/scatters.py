"""Scatters: reductions in which the data says which result each element joins."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidTypeError, InvalidValueError, OutOfRangeError, unknown
from autotune.compiler.frontend.promotion import convert
from autotune.compiler.frontend.values import (
    Operand,
    Tensor,
    Value,
    asarray,
    compute,
    extent_of,
    term_of,
)
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.formula import Scattering, Term, make_axis

KINDS = ("sum", "prod", "max", "min")


def scatter(ids: Tensor, values: Operand, size: int, reduce: str = "sum") -> Any:
    """The tensor of `size` rows in which row `ids[i]` joins `values[i]`, for each `i`.

    `ids` may have several axes, and `values` more, or none. A row that no index names holds the
    reduction's identity. An index out of range is an error.
    """
    ids, values = (
        asarray(own) if isinstance(own, np.ndarray | list) else own for own in (ids, values)
    )
    return scattered(ids, values, size, reduce, checked=True)


def scattered(ids: Tensor, values: Operand, size: int, reduce: str, *, checked: bool) -> Any:
    """Unless it is `checked`, an index out of range is skipped."""
    if reduce not in KINDS:
        raise InvalidValueError(unknown("way to reduce a scatter", str(reduce), KINDS))
    if not isinstance(ids, Tensor) or ids.dtype.kind not in "iu":
        raise InvalidTypeError(f"a scatter's indices are a tensor of integers, not {ids!r}.")
    shape = values.shape if isinstance(values, Tensor) else ()
    if shape and shape[: ids.ndim] != ids.shape:
        raise InvalidValueError(
            f"a scatter's values begin with the shape of its indices, {list(ids.shape)}, or are "
            f"one number: not {values}."
        )
    if checked and ids.size and not extent_of(size):
        raise OutOfRangeError("every index is out of range in a scatter of size 0.")
    over = [make_axis(extent, "reduce") for extent in ids.shape or (1,)]
    source = tuple(map(Value, over[: ids.ndim]))

    def element(row: Value, *columns: Value) -> Value:
        value = term_of(values[(*source, *columns)] if shape else values)
        result = value.dtype.accumulated if reduce in ("sum", "prod") else value.dtype
        dtype = DType.i32 if result is DType.bool else result
        args = (*over, convert(value, dtype), convert(term_of(ids[source]), DType.i64), row._term)
        term = Term("scatter", args, dtype, Scattering(reduce, len(over), checked))
        return Value(term) > 0 if result is DType.bool else Value(term)

    return compute((extent_of(size), *shape[ids.ndim :]), element)
