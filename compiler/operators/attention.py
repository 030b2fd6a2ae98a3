"""Attention, written as a user would write it. The search space tiles it as it does theirs."""

import math
from typing import Any

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.frontend import reductions
from autotune.compiler.frontend.functions import cast, exp, where
from autotune.compiler.frontend.values import (
    Tensor,
    Value,
    as_shift,
    broadcast_element,
    compute,
    differentiated_as,
)
from autotune.compiler.ir.extents import is_dynamic, is_one, least
from autotune.compiler.operators.traced import TracedOperator


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Any = None, causal: bool = False, scale: Any = None
) -> Any:
    """`softmax(q @ k.T * scale) @ v`, for arrays of [batch, heads, tokens, width].

    If `k` and `v` have fewer heads, each serves a group of `q`'s. `causal` aligns the last query
    with the last key. A `mask` of bools says which keys count, and one of floats is added to the
    scores. A query that is left with no key gives zeros.
    """
    _check(q, k, v, mask)
    (batch, heads, queries, width), keys = q.shape, k.shape[2]
    shape, group = (batch, heads, queries, v.shape[3]), heads // max(k.shape[1], 1)
    if not (keys and math.prod(shape)):
        return compute(shape, lambda *_: 0).astype(q.dtype)
    factor = (width or 1) ** -0.5 if scale is None else scale
    d, key = reductions.reduce_axis(width), reductions.reduce_axis(keys)

    def score(b: Value, h: Value, i: Value, j: Value) -> Any:
        found = reductions.sum(q[b, h, i, d] * k[b, h // group, j, d], axis=d) * factor
        if mask is not None:
            own = broadcast_element(mask, (b, h, i, j))
            found = where(own, found, -math.inf) if mask.dtype == bool else found + own
        is_masked = causal and not is_one(queries)
        return where(j <= i + (keys - queries), found, -math.inf) if is_masked else found

    scores = compute((batch, heads, queries, keys), score, "scores")
    # A NaN need not reach the maximum, unless that tells a query with no key from the others.
    may_be_empty = mask is not None or (causal and least(keys - queries) < 0)
    top = (reductions.max if may_be_empty else reductions.nanmax)(scores, 3, keepdims=True)
    powers = exp(scores - as_shift(top))
    if may_be_empty:
        differentiated_as(powers, _finite_power, scores, top)
    total = reductions.sum(powers, 3)

    def element(b: Value, h: Value, i: Value, c: Value) -> Any:
        mixed = reductions.sum(powers[b, h, i, key] * v[b, h // group, key, c], axis=key)
        result = mixed / total[b, h, i]
        if may_be_empty:
            is_empty = top[b, h, i, 0] == -math.inf
            if mask is None and is_dynamic(keys - queries):  # as a call of fixed sizes has it
                is_empty = is_empty & (cast(keys - queries, "i64") < 0)
            result = where(is_empty, 0, result)
        return result if result.dtype == q.dtype else result.astype(q.dtype)

    return compute(shape, element)


def _finite_power(score: Value, top: Value) -> Any:
    """A query with no key has a result of zero whatever these are, but a NaN would spread back."""
    return exp(where(top == -math.inf, 0, score - top))


def _check(q: Tensor, k: Tensor, v: Tensor, mask: Any) -> None:
    if not all(isinstance(each, Tensor) and each.ndim == 4 for each in (q, k, v)):
        raise InvalidValueError(
            f"attention takes three arrays of [batch, heads, tokens, width], not {q}, {k} and {v}."
        )
    if not (q.type.dtype.is_float and q.dtype == k.dtype == v.dtype):
        raise InvalidTypeError(f"attention is for floats of one dtype, not {q}, {k} and {v}.")
    (batch, heads, queries, width), (_, groups, keys, _) = q.shape, k.shape
    if (k.shape[0], k.shape[3], v.shape[:3]) != (batch, width, k.shape[:3]):
        raise InvalidValueError(
            f"in attention, k has q's batch and width, and v has k's batch, heads and tokens: not "
            f"{q}, {k} and {v}."
        )
    if heads != groups and (not groups or heads % groups):
        raise InvalidValueError(f"the {heads} heads of q do not divide into k's {groups} groups.")
    if mask is None:
        return
    if not (isinstance(mask, Tensor) and (mask.dtype == bool or mask.type.dtype.is_float)):
        raise InvalidTypeError(f"mask is an array of bools or of floats, not {mask}.")
    scores = (batch, heads, queries, keys)
    pairs = zip(mask.shape[::-1], scores[::-1], strict=False)
    if mask.ndim > 4 or any(own not in (1, wanted) for own, wanted in pairs):
        raise InvalidValueError(f"the mask {mask} does not broadcast to {list(scores)}.")


OPERATORS = (TracedOperator("attention", attention, built_in=True),)
