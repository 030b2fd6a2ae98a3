"""The matrix product, attention, and windows over any number of axes.

A window's `stride`, `dilation` and `padding` have an entry for each of those axes.
"""

from collections.abc import Sequence
from typing import Any

from autotune.compiler.frontend import images, reductions
from autotune.compiler.frontend.functions import exp, isnan, where
from autotune.compiler.frontend.matmul import matmul
from autotune.compiler.frontend.sliding import Slide, split_layout
from autotune.compiler.frontend.values import Tensor
from autotune.compiler.graph.operators.operator import Kind, Operator

Numbers = Sequence[int]


def slides_of(
    x: Tensor, size: Numbers, stride: Numbers, dilation: Numbers, padding: Any, layout: str
) -> list[Slide]:
    each = zip(split_layout(layout, x.shape)[2], size, stride, dilation, padding, strict=True)
    return [Slide(n, k, s, d, *margins).checked() for n, k, s, d, margins in each]


def _conv(x: Tensor, weight: Tensor, groups: int, layout: str, **sliding: Any) -> Any:
    size = split_layout(layout, weight.shape)[2]
    return images.convolved(x, weight, slides_of(x, size, layout=layout, **sliding), groups, layout)


def _max_pool(x: Tensor, layout: str, **sliding: Any) -> Any:
    return images.largest(x, slides_of(x, layout=layout, **sliding), layout)


def _sum_pool(x: Tensor, layout: str, **sliding: Any) -> Any:
    slides = slides_of(x, layout=layout, **sliding)
    return images.pooled(x, slides, layout, 0, lambda values, over, _: reductions.sum(values, over))


def _attend(scores: Tensor, values: Tensor, zero_nans: bool) -> Any:
    """`softmax(scores) @ values`. With `zero_nans`, a row whose softmax is NaN gives zeros."""
    last = scores.ndim - 1
    powers = exp(scores - reductions.nanmax(scores, last, keepdims=True))
    total = reductions.sum(powers, last, keepdims=True)
    mixed = matmul(powers, values) / total
    return where(isnan(total), 0, mixed) if zero_nans else mixed


OPERATORS = {
    "attend": Operator(Kind.ATTEND, _attend),
    "matmul": Operator(Kind.CONTRACT, matmul, built_in=True),
    "conv": Operator(Kind.CONTRACT, _conv),
    "max_pool": Operator(Kind.CONTRACT, _max_pool, exact=True),
    "sum_pool": Operator(Kind.CONTRACT, _sum_pool),
}
