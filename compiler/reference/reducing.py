"""Reductions of estimates along their first axis. A result can be reduced again, to join chunks."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autotune.compiler.ir.dtypes import Array, DType
from autotune.compiler.reference.estimates import Estimate, counts_exactly, epsilon, rounded
from autotune.compiler.reference.rules import propagated_error

# Kernels add in blocks, so the error stops growing with the length at about this many roundings.
MAX_ROUNDINGS = 256
RUN = 64  # NumPy adds along a first axis in order, so a longer sum would stray past that bound
FEW_ROUNDINGS = 8  # on terms of random sign, the roundings cancel as well
DEVIATIONS = 16  # no partial sum of such terms is more standard deviations from zero

State = Sequence[Estimate]


class Total:
    """A sum. Its own rounding is bounded once, at the end, from the magnitudes of all its terms."""

    def __init__(self, dtype: DType) -> None:
        self.dtype, self.count, self.whole = dtype, 0, True
        self.value: Array = np.zeros((), np.float64 if dtype.is_float else dtype.numpy)
        self.size: Array = np.zeros(())
        self.atol: Array = np.zeros(())

    def add(self, terms: Estimate) -> None:
        def summed(values: Array) -> Array:
            if (whole := len(values) - len(values) % RUN) > RUN:
                runs = values[:whole].reshape(whole // RUN, RUN, *values.shape[1:])
                rest = values[whole:].sum(0, values.dtype)
                return np.asarray(summed(runs.sum(1, values.dtype)) + rest)
            return np.asarray(values[0] if len(values) == 1 else values.sum(0, values.dtype))

        self.value = self.value + summed(terms.value)
        self.count, self.whole = self.count + len(terms.value), self.whole and terms.whole
        if self.dtype.is_float:
            size = summed(terms.size)
            self.size = self.size + size
            self.atol = self.atol + terms.rtol * size if terms.rtol else self.atol
        if terms.has_atol:
            self.atol = self.atol + summed(np.broadcast_to(terms.atol, terms.value.shape))

    def add_products(self, left: Estimate, right: Estimate, run: Sequence[int], rank: int) -> bool:
        """Sum over leading axes of extents `run`, before `rank` others. False if unbounded."""

        def summed(one: Any, other: Any) -> Array:
            return _contraction(np.asarray(one), np.asarray(other), run, rank)

        if not self.dtype.is_float:  # NumPy multiplies matrices of floats far faster
            sums = summed(left.value.astype(np.float64), right.value.astype(np.float64))
            self.value = self.value + sums.astype(self.value.dtype)
            self.count += math.prod(run)
            return left.exact and right.exact
        if not all(np.isfinite(each.atol).all() for each in (left, right)) or (
            (left.has_atol or right.has_atol) and math.inf in (left.limit, right.limit)
        ):
            return False
        size, count = summed(left.size, right.size), math.prod(run)
        self.value, self.size = self.value + summed(left.value, right.value), self.size + size
        self.count, self.whole = self.count + count, self.whole and left.whole and right.whole
        self.atol = self.atol + (left.rtol + right.rtol + epsilon(self.dtype)) * size
        for one, other in ((left, right), (right, left)):
            if one.has_atol:
                self.atol = self.atol + summed(one.atol, other.size + other.atol)
        return True

    def result(self, random: bool = False) -> Estimate:
        """`random` terms were drawn independently, so their errors cancel in any order."""
        reach, roundings = self.size, min(self.count, MAX_ROUNDINGS) * self.size
        if random:
            drift = Estimate(self.value).size
            reach = np.minimum(reach, drift + DEVIATIONS * reach / math.sqrt(self.count or 1))
            roundings = np.minimum(roundings, FEW_ROUNDINGS * self.size + MAX_ROUNDINGS * drift)
        if self.whole and counts_exactly(self.dtype, reach.max(initial=0)):
            return Estimate.exactly(self.value)
        atol = self.atol + roundings * epsilon(self.dtype)
        overflow = rounded(self.size, self.dtype, 0, 0).atol
        return rounded(self.value, self.dtype, 0, atol + overflow)


def total(dtype: DType, chunks: Iterable[Estimate], random: bool = False) -> Estimate:
    found = Total(dtype)
    for terms in chunks:
        found.add(terms)
    return found.result(random)


def _contraction(one: Array, other: Array, run: Sequence[int], rank: int) -> Array:
    """The sums of two arrays' products over their leading axes, as a batch of matrix products."""
    count, whole = len(run), len(run) + rank
    one, other = (each.reshape((1,) * (whole - each.ndim) + each.shape) for each in (one, other))
    shape = np.broadcast_shapes(one.shape[count:], other.shape[count:])
    # For each other axis: 0 if both arrays vary along it, 1 if only the first does, or else 2.
    pairs = zip(one.shape, other.shape, strict=True)
    kinds = [2 if a == 1 else (1 if b == 1 else 0) for a, b in pairs]
    order = sorted(range(count, whole), key=kinds.__getitem__)
    batch = math.prod(one.shape[axis] for axis in order if kinds[axis] == 0)
    left, right = (
        np.broadcast_to(each, (*run, *each.shape[count:]))
        .transpose(*range(count), *order)
        .reshape(math.prod(run), batch, -1)
        .swapaxes(0, 1)
        for each in (one, other)
    )
    sums = (left.swapaxes(1, 2) @ right).reshape([shape[axis - count] for axis in order])
    return np.asarray(sums.transpose(np.argsort(order)))


def extreme(kind: str, dtype: DType, state: State) -> State:
    """max and min of (values,), or argmax and argmin of (indices, values)."""
    values = state[-1]
    function: Callable[..., Any] = np.max if kind.endswith("max") else np.min
    function = np.fmax.reduce if kind == "nanmax" else function
    best = function(values.value, axis=0)
    atol = propagated_error(lambda each: function(each, axis=0), best, [values])
    found = Estimate(best, 0, atol, values.limit, values.whole)
    if len(state) == 1:
        return [found]
    indices = state[0]
    ties = (values.value == best) | (values.value != values.value)
    index = np.where(ties, indices.value, np.iinfo(np.int64).max).min(axis=0)
    if values.exact and indices.exact:
        return [rounded(index, dtype, 0, 0.0), found]
    # A kernel may pick any element that its own rounding could make the best.
    gap = np.abs(np.subtract(values.value, best, dtype=np.float64))
    near = ties | (gap <= values.error + atol) | ~np.isfinite(values.error + atol)
    reach = np.where(near, np.abs(indices.value - index) + indices.atol, 0).max(axis=0)
    return [rounded(index, dtype, 0, reach.astype(np.float64)), found]


def product(dtype: DType, state: State) -> State:
    """Reduce a `product_state`: the factors, their magnitudes above one, and those below."""
    factors, above, below = state
    value, count = factors.value.prod(axis=0, dtype=factors.value.dtype), len(factors.value)
    ends = [Estimate(each.value.prod(axis=0)) for each in (above, below)]
    if not dtype.is_float:
        unsure = np.broadcast_to(factors.atol != 0, factors.value.shape).any(axis=0)
        return [rounded(value, dtype, 0, np.where(unsure, math.inf, 0)), *ends]
    size = Estimate(value).size
    atol = (factors.size + factors.atol).prod(axis=0) - factors.size.prod(axis=0)
    # In some order of its factors, it may overflow or underflow on the way.
    info = np.finfo(dtype.computed.numpy)
    unsafe = (ends[0].value > info.max / 2) | (ends[1].value < 2 * info.tiny)
    atol = np.where(unsafe, math.inf, atol + count * (factors.rtol + epsilon(dtype)) * size)
    return [rounded(value, dtype, 0, atol), *ends]


def product_state(factors: Estimate) -> State:
    size = np.where(factors.size > 0, factors.size, 1)
    return [factors, Estimate(np.maximum(size, 1)), Estimate(np.minimum(size, 1))]


def halving(combine: Callable[[State, State], State], state: State) -> State:
    """Join the two halves until one state is left."""
    while (count := len(state[0].value)) > 1:
        half = count // 2
        left, right, odd = (
            [field.moved(lambda values, part=part: values[part]) for field in state]  # type: ignore[misc]
            for part in (slice(half), slice(half, 2 * half), slice(2 * half, None))
        )
        shape = left[0].value.shape
        state = [spread(field, shape) for field in combine(left, right)]
        state = list(map(joined, zip(state, odd, strict=True))) if count % 2 else state
    return [field.moved(lambda values: values[0]) for field in state]


def spread(estimate: Estimate, shape: tuple[int, ...]) -> Estimate:
    if estimate.value.shape == shape and np.shape(estimate.atol) in (shape, ()):
        return estimate
    return estimate.moved(lambda values: np.broadcast_to(values, shape))


def joined(parts: Sequence[Estimate]) -> Estimate:
    """One after another, along the first axis."""
    atol = 0.0
    if any(part.has_atol for part in parts):
        atol = np.concatenate([np.broadcast_to(p.atol, p.value.shape) for p in parts])  # type: ignore[assignment]
    rtol, limit = max(part.rtol for part in parts), max(part.limit for part in parts)
    value = np.concatenate([part.value for part in parts])
    return Estimate(value, rtol, atol, limit, all(part.whole for part in parts))


def ranks(values: Array, count: int) -> Array:
    """The indices of the first `count` along the last axis: NaN, then descending, ties in order."""
    keys = -values if values.dtype.kind == "f" else ~values
    is_nan = keys != keys
    keys = np.where(is_nan, -math.inf, keys) if is_nan.any() else keys
    last = np.partition(keys, count - 1, axis=-1)[..., count - 1 : count]
    rows, columns = np.nonzero((keys <= last).reshape(-1, keys.shape[-1]))
    own = [each.reshape(-1, keys.shape[-1])[rows, columns] for each in (keys, ~is_nan)]
    order = columns[np.lexsort((*own, rows))]
    starts = np.searchsorted(rows, np.arange(last.size))
    return np.asarray(order[starts[:, None] + np.arange(count)].reshape(*keys.shape[:-1], count))
