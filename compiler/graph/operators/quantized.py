"""Products of quantised arrays: exact ones of integers, and those with packed weights in blocks.

Packed weights lie in panels of columns, as `quantization.packing` makes them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autotune.compiler.frontend import images, reductions
from autotune.compiler.frontend.functions import maximum, minimum
from autotune.compiler.frontend.matmul import matmul, sum_of_products
from autotune.compiler.frontend.sliding import split_layout
from autotune.compiler.frontend.values import Tensor, Value, compute
from autotune.compiler.graph.operators.contractions import slides_of
from autotune.compiler.graph.operators.operator import Kind, Operator

_Table = dict[str, Callable[..., Any]]


def _factor(stored: Any, offset: int, limit: int = 0) -> Any:
    """A `limit` that the values are known to keep lets the compiler use a faster instruction."""
    value = stored.astype("i32") - offset if offset else stored.astype("i32")
    return minimum(maximum(value, -limit), limit) if limit else value


def _integer_matmul(a: Tensor, b: Tensor, offsets: tuple[int, int], limit: int) -> Any:
    return matmul(_factor(a, offsets[0]), _factor(b, offsets[1], limit))


def _integer_conv(
    x: Tensor,
    weight: Tensor,
    fill: Tensor,
    offsets: tuple[int, int],
    limit: int,
    groups: int,
    layout: str,
    **sliding: Any,
) -> Any:
    """`fill` has the value of the padding, for all images or for each."""

    def total(place: Sequence[Any], tap: Sequence[Any]) -> Any:
        source = x.get(place, fill=fill[0 if fill.shape == (1,) else place[0]])
        factors = _factor(source, offsets[0]), _factor(weight[tuple(tap)], offsets[1], limit)
        return sum_of_products(*factors, tap[1:])

    slides = slides_of(x, split_layout(layout, weight.shape)[2], layout=layout, **sliding)
    return images.over_windows(x, weight, slides, groups, layout, total)


def _unpacking_matmul(x: Tensor, words: Tensor, scales: Tensor, *zeros: Tensor, bits: int) -> Any:
    """`x[row, block, word, field]` by weights that are dequantised from the fields of `words`."""
    block, word, field = map(reductions.reduce_axis, x.shape[1:])

    def element(row: Value, panel: Value, column: Value) -> Any:
        stored = (words[panel, block, word, column] >> field * bits) & (2**bits - 1)
        weight = stored.astype("f32") - _zero(zeros, bits, panel, block, column)
        term = x[row, block, word, field] * (weight * scales[panel, block, column])
        return reductions.sum(term, (block, word, field))

    return compute((x.shape[0], scales.shape[0], scales.shape[2]), element)


def _block_matmul(
    x: Tensor,
    sums: Tensor,
    steps: Tensor,
    packed: Tensor,
    scales: Tensor,
    *zeros: Tensor,
    bits: int,
) -> Any:
    """`x[row, block, word, field, byte]` is i8, and each of its blocks has a sum and a scale.

    Each block's products are summed as integers, and then scaled.
    """
    block, word, field, byte = map(reductions.reduce_axis, x.shape[1:])

    def element(row: Value, panel: Value, column: Value) -> Any:
        stored = packed[panel, block, word, column * x.shape[-1] + byte]
        stored = (stored >> field * bits) & (2**bits - 1)
        factors = x[row, block, word, field, byte].astype("i32"), stored.astype("i32")
        total = sum_of_products(*factors, (word, field, byte)).astype("f32")
        total = total - _zero(zeros, bits, panel, block, column) * sums[row, block]
        return reductions.sum(total * scales[panel, block, column] * steps[row, block], block)

    return compute((x.shape[0], scales.shape[0], scales.shape[2]), element)


def _zero(zeros: Sequence[Tensor], bits: int, *point: Value) -> Any:
    """With no array of zero points, each is in the middle of the range."""
    return zeros[0][point].astype("f32") if zeros else 2 ** (bits - 1)


INTEGER_PRODUCTS: _Table = {"integer_matmul": _integer_matmul, "integer_conv": _integer_conv}
_PACKED: _Table = {"unpacking_matmul": _unpacking_matmul, "block_matmul": _block_matmul}
OPERATORS = {
    name: Operator(Kind.CONTRACT, own) for name, own in (INTEGER_PRODUCTS | _PACKED).items()
}
