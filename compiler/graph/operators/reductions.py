"""Operators along axes. Each is a built-in one."""

from typing import Any

import numpy as np

from autotune.compiler.dtypes import Array
from autotune.compiler.formula import reductions
from autotune.compiler.graph.operators.operator import Kind, Operator
from autotune.compiler.operators import rows, selection


def _log_softmax(x: Array, axis: int) -> Any:
    gaps = x.astype("f8") - x.astype("f8").max(axis, keepdims=True)
    return gaps - np.log(np.exp(gaps).sum(axis, keepdims=True))


def _topk(x: Array, k: int, axis: int) -> Any:
    """Sorted in reverse and then turned round, so NaN comes first and ties keep their order."""
    rising = x.shape[axis] - 1 - np.argsort(np.flip(x, axis), axis, stable=True)
    order = np.flip(rising, axis).take(np.arange(k), axis)
    return np.take_along_axis(x, order, axis), order


OPERATORS = {
    **{
        name: Operator(Kind.REDUCE, getattr(reductions, name), getattr(np, name), built_in=True)
        for name in ("sum", "prod", "mean", "max", "min", "any", "all", "argmax", "argmin")
    },
    "softmax": Operator(
        Kind.REDUCE, rows.softmax, lambda x, axis: np.exp(_log_softmax(x, axis)), True
    ),
    "log_softmax": Operator(Kind.REDUCE, rows.log_softmax, _log_softmax, built_in=True),
    "topk": Operator(Kind.ALONE, selection.topk, _topk, built_in=True),
}
