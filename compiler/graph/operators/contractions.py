"""The matrix product, and windows over any number of axes.

A window's `stride`, `dilation` and `padding` have an entry for each of those axes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from autotune.compiler.dtypes import Array, ArrayType
from autotune.compiler.formula import images, reductions
from autotune.compiler.formula.matrices import matmul
from autotune.compiler.formula.sliding import Slide, taken_apart
from autotune.compiler.formula.values import Tensor
from autotune.compiler.graph.operators.operator import Kind, Operator

Numbers = Sequence[int]


def _slides(
    x: Tensor, size: Numbers, stride: Numbers, dilation: Numbers, padding: Any, layout: str
) -> list[Slide]:
    each = zip(taken_apart(layout, x.shape)[2], size, stride, dilation, padding, strict=True)
    return [Slide(n, k, s, d, *margins).checked() for n, k, s, d, margins in each]


def _conv(x: Tensor, weight: Tensor, groups: int, layout: str, **sliding: Any) -> Any:
    size = taken_apart(layout, weight.shape)[2]
    return images.convolved(x, weight, _slides(x, size, layout=layout, **sliding), groups, layout)


def _max_pool(x: Tensor, layout: str, **sliding: Any) -> Any:
    return images.largest(x, _slides(x, layout=layout, **sliding), layout)


def _sum_pool(x: Tensor, layout: str, **sliding: Any) -> Any:
    slides = _slides(x, layout=layout, **sliding)
    return images.pooled(x, slides, layout, 0, lambda values, over, _: reductions.sum(values, over))


def _windows(
    x: Array, fill: float, size: Numbers, stride: Numbers, dilation: Numbers, padding: Any
) -> Any:
    """Of channels-last data: by batch, place, channel, and place in the window."""
    padded = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=fill)
    reach = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
    every = sliding_window_view(padded, tuple(reach), tuple(range(1, x.ndim - 1)))
    return every[tuple(slice(None, None, step) for step in (1, *stride, 1, *dilation))]


def _convolved(x: Array, weight: Array, groups: int, layout: str, **sliding: Any) -> Any:
    axis = -1 if layout == "nhwc" else 1
    weight = np.moveaxis(weight, axis, 1).astype("f8")
    windows = _windows(np.moveaxis(x, axis, -1).astype("f8"), 0, weight.shape[2:], **sliding)
    places, depth = windows.shape[: x.ndim - 1], weight[0].size
    factors = windows.reshape(-1, groups, depth), weight.reshape(groups, -1, depth)
    sums = np.einsum("pgk,gok->pgo", *factors, optimize=True)
    return np.moveaxis(sums.reshape(*places, -1), -1, axis)


def _pooled(x: Array, join: np.ufunc, fill: float, layout: str, **sliding: Any) -> Any:
    axis = -1 if layout == "nhwc" else 1
    windows = _windows(np.moveaxis(x, axis, -1), fill, **sliding)
    return np.moveaxis(join.reduce(windows, tuple(range(x.ndim, windows.ndim))), -1, axis)


OPERATORS = {
    "matmul": Operator(Kind.CONTRACT, matmul, np.matmul, built_in=True),
    "conv": Operator(Kind.CONTRACT, _conv, _convolved),
    "max_pool": Operator(
        Kind.CONTRACT,
        _max_pool,
        lambda x, **options: _pooled(x, np.maximum, ArrayType.of(x).dtype.lowest, **options),
    ),
    "sum_pool": Operator(
        Kind.CONTRACT, _sum_pool, lambda x, **options: _pooled(x, np.add, 0, **options)
    ),
}
