"""Scans of estimates along their first axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from autotune.compiler.ir.dtypes import Array, DType
from autotune.compiler.reference.estimates import Estimate, counts_exactly, epsilon, rounded
from autotune.compiler.reference.reducing import MAX_ROUNDINGS, State, joined, spread

Combine = Callable[[State, State], State]


def running_total(dtype: DType, terms: Estimate) -> Estimate:
    """A kernel adds runs of neighbours, whose sums are differences of these totals."""
    wide = np.longdouble if dtype is DType.f64 else terms.value.dtype
    value = np.cumsum(terms.value, 0, wide).astype(terms.value.dtype, copy=False)
    atol: Any = np.cumsum(np.broadcast_to(terms.atol, value.shape), 0) if terms.has_atol else 0.0
    if not dtype.is_float:
        return rounded(value, dtype, 0, atol)
    if terms.whole and counts_exactly(dtype, (exact := Estimate(value)).size.max()):
        return Estimate.exactly(exact.value)
    size = np.cumsum(terms.size, 0)
    share = terms.rtol + min(len(value), MAX_ROUNDINGS) * epsilon(dtype)
    return rounded(value, dtype, 0, atol + share * size + rounded(size, dtype, 0, 0).atol)


def running(combine: Combine, dtypes: list[DType], state: State) -> State:
    """Scan the pairs of neighbours, and then fill in the elements between them."""
    if (count := len(state[0].value)) < 2:
        return state

    def join(earlier: State, later: State) -> State:
        found = [spread(field, later[0].value.shape) for field in combine(earlier, later)]
        return _in_any_order(found, dtypes)

    odd = running(combine, dtypes, join(_part(state, 0, count - 1, 2), _part(state, 1, count, 2)))
    even = join(_part(odd, 0, (count - 1) // 2), _part(state, 2, count, 2))
    order = np.argsort(np.r_[0:count:2, 1:count:2], kind="stable")
    parts = zip(_part(state, 0, 1), even, odd, strict=True)
    return _carried([joined(own).moved(itemgetter(order)) for own in parts])


def shifted(identity: State, state: State) -> State:
    """The states before each element, from those after it."""
    first = (spread(own, (1, *state[0].value.shape[1:])) for own in identity)
    return [*map(joined, zip(first, _part(state, 0, -1), strict=True))]


def _part(state: State, *ends: int) -> State:
    return [field.moved(itemgetter(slice(*ends))) for field in state]


def _carried(state: State) -> State:
    """A kernel may pass through any of these states, so what overflows there reaches the rest."""
    lost = sum(np.broadcast_to(~np.isfinite(own.atol), own.value.shape) for own in state)
    if not np.any(lost):
        return state
    spoiled = np.where(np.logical_or.accumulate(lost, 0), math.inf, 0)
    return [Estimate(own.value, own.rtol, own.atol + spoiled, own.limit, False) for own in state]


def _in_any_order(state: State, dtypes: list[DType]) -> State:
    """A kernel groups the elements otherwise, so a field's overflow can reach the other fields.

    A product may also underflow there, before later factors would have raised it again. If they
    raise that small error beyond the root of the largest float, they overflow by themselves.
    """

    def is_unbounded(field: Estimate, dtype: DType) -> Any:
        if not (dtype.is_float and field.has_atol):
            return ~np.isfinite(field.atol)
        root = math.sqrt(np.finfo(dtype.computed.numpy).max)
        return ~np.isfinite(field.atol) | (field.atol > np.maximum(root, abs(field.value)))

    unbounded: Array = sum(map(is_unbounded, state, dtypes))
    spoiled = np.where(unbounded, math.inf, 0) if np.any(unbounded) else 0.0

    def widened(field: Estimate, dtype: DType) -> Estimate:
        may_underflow = dtype.is_float and not field.exact
        tiny = math.sqrt(np.finfo(dtype.computed.numpy).tiny) if may_underflow else 0.0
        atol = np.maximum(field.atol, tiny) + spoiled
        return Estimate(field.value, field.rtol, atol, field.limit, field.whole and not atol.any())

    return [*map(widened, state, dtypes)]
