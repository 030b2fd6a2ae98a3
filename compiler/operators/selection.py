"""topk."""

from typing import Any

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.frontend.functions import cast
from autotune.compiler.frontend.reductions import ranked, reduce_axis
from autotune.compiler.frontend.values import Tensor, Value, compute
from autotune.compiler.ir.dtypes import checked_axes
from autotune.compiler.ir.extents import least
from autotune.compiler.ir.reducers.ranking import MAX_COUNT
from autotune.compiler.operators.traced import TracedOperator


def topk(x: Tensor, k: int, axis: int = -1) -> Any:
    """The `k` largest along `axis` and their indices: NaN first, descending, ties in order."""
    array = x.type
    if axis is None or not x.ndim:
        raise InvalidValueError(f"topk needs one axis of {array}, not {axis}.")
    (place,) = checked_axes(array, axis, only_one=True)
    length = x.shape[place]
    if type(k) is not int or not 0 <= k <= min(least(length), MAX_COUNT):
        raise InvalidValueError(
            f"topk: k is a whole number from 0 to {MAX_COUNT}, and at most the axis's length of "
            f"{least(length)}."
        )

    def element(*point: Value) -> Any:
        def along(index: Value) -> Any:
            return x[(*point[:place], index, *point[place + 1 :])]

        if not k:
            return cast(0, x.dtype), cast(0, "i64")
        over = reduce_axis(length)
        index = ranked(along(over), over, point[place])
        return along(index), index

    return compute((*x.shape[:place], k, *x.shape[place + 1 :]), element)


OPERATORS = (TracedOperator("topk", topk, built_in=True),)
