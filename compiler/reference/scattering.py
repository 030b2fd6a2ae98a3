"""Scatters of estimates: each element along the first axis joins the row that its index names."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autotune.compiler.ir.dtypes import Array, DType
from autotune.compiler.reference.estimates import Estimate, counts_exactly, epsilon, rounded
from autotune.compiler.reference.reducing import DEVIATIONS
from autotune.compiler.reference.rules import propagated_error

_UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


class Scatter:
    """An index out of range is skipped. A row takes its elements one by one, so each rounds."""

    def __init__(self, kind: str, dtype: DType, ids: Estimate, size: int) -> None:
        self._kind, self._dtype, self._ids, self._size = kind, dtype, ids, size

    def of(self, values: Estimate) -> Estimate:
        kind, dtype = self._kind, self._dtype
        start = {"sum": 0, "prod": 1, "max": dtype.lowest, "min": dtype.highest}[kind]
        value = self._joined(kind, values.value, start)
        if kind in ("max", "min"):
            unbounded = ~np.isfinite(values.atol)
            known = Estimate(values.value, values.rtol, np.where(unbounded, 0, values.atol))
            atol = propagated_error(lambda own: self._joined(kind, own, start), value, [known])
            atol = atol + self._anything_if(unbounded, values)
        elif not dtype.is_float:
            atol = self._anything_if(values.atol != 0, values)
        else:
            atol = self._sum_error(value, values) if kind == "sum" else self._product_error(values)
        if self._ids.has_atol:
            atol = atol + self._misplaced(values)
        return rounded(value, dtype, 0, atol) if np.any(atol) else Estimate.exactly(value)

    def _joined(self, kind: str, values: Array, start: float = 0, shift: int = 0) -> Array:
        table, ids = np.full((self._size + 1, *values.shape[1:]), start, values.dtype), self._ids
        rows = ids.value + shift
        _UFUNCS[kind].at(table, np.where((rows >= 0) & (rows < self._size), rows, -1), values)
        return table[:-1]

    def _total(self, each: Any, like: Estimate, shift: int = 0) -> Array:
        terms = np.broadcast_to(np.asarray(each, np.float64), like.value.shape)
        return self._joined("sum", terms, 0, shift)

    def _anything_if(self, unsure: Any, like: Estimate) -> Any:
        return np.where(self._total(unsure, like), math.inf, 0) if np.any(unsure) else 0.0

    def _sum_error(self, value: Array, terms: Estimate) -> Any:
        size, count, dtype = self._total(terms.size, terms), self._total(1, terms), self._dtype
        reach = np.minimum(size, abs(value) + DEVIATIONS * size / np.sqrt(np.maximum(count, 1)))
        if terms.whole and counts_exactly(dtype, reach.max(initial=0)):
            return 0.0
        inherited = 0.0 if terms.exact else self._total(terms.error, terms)
        return inherited + count * epsilon(dtype) * size + rounded(size, dtype, 0, 0).atol

    def _product_error(self, factors: Estimate) -> Any:
        size, info = factors.size, np.finfo(self._dtype.computed.numpy)
        nonzero = np.where(size > 0, size, 1)
        exact, widest, above, below = (
            self._joined("prod", own, 1)
            for own in (size, size + factors.error, np.maximum(size, 1), np.minimum(nonzero, 1))
        )
        if factors.whole and counts_exactly(self._dtype, above.max(initial=0)):
            return 0.0
        atol = widest - exact + self._total(1, factors) * epsilon(self._dtype) * exact
        return np.where((above > info.max / 2) | (below < 2 * info.tiny), math.inf, atol)

    def _misplaced(self, values: Estimate) -> Any:
        """An index that rounding could change moves its element to a neighbouring row."""
        if not np.max(self._ids.atol) <= 1:
            return math.inf
        unsure = np.broadcast_to(self._ids.atol != 0, self._ids.value.shape)
        weight = values.size + values.error if self._kind == "sum" else math.inf
        moved = np.where(unsure.reshape(-1, *[1] * (values.value.ndim - 1)), weight, 0)
        return sum(self._total(moved, values, shift) for shift in (-1, 0, 1))
