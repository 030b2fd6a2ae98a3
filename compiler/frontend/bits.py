"""`view`: the same bytes as another dtype, with the low byte of each element first."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.frontend.promotion import convert, dtype_of
from autotune.compiler.frontend.values import Tensor, Traced, Value, compute, elementwise
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.extents import grain
from autotune.compiler.ir.formula import Term


def view(x: Traced, dtype: Any) -> Any:
    """As NumPy's method. If the sizes differ, the last axis makes up for it."""
    source, wanted = x._term.dtype, dtype_of(dtype)
    if wanted is DType.bool is not source:
        raise InvalidTypeError("not every byte is a bool. Write x.view('u8') != 0.")
    if source.size == wanted.size:
        return _same_size(x, wanted)
    if not (isinstance(x, Tensor) and x.ndim) or grain(x.shape[-1]) * source.size % wanted.size:
        raise InvalidValueError(f"the last axis of {x} is no whole number of {wanted.name}.")
    old, new = (DType.integer(own.size, signed=False) for own in (source, wanted))
    whole, count = _same_size(x, old), max(old.size // new.size, new.size // old.size)

    def element(*point: Any) -> Any:
        *outer, place = point
        if old.size > new.size:
            shift = (place % count * (8 * new.size)).astype(old.name)
            return (whole[(*outer, place // count)] >> shift).astype(new.name)
        parts = (whole[(*outer, place * count + n)].astype(new.name) for n in range(count))
        return reduce(operator.or_, (part << 8 * old.size * n for n, part in enumerate(parts)))

    shape = (*x.shape[:-1], x.shape[-1] * old.size // new.size)
    return _same_size(compute(shape, element), wanted)


def _same_size(x: Traced | Value, dtype: DType) -> Any:
    def rule(term: Term) -> Term:
        is_plain = term.dtype is dtype or not (term.dtype.is_float or dtype.is_float)
        return convert(term, dtype) if is_plain else Term("bits", (term,), dtype)

    return elementwise(rule, x)
