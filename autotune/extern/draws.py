"""Random inputs for a kernel of which only the types are known."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotune.compiler.ir.dtypes import Array, ArrayType, DType

MOST = 1000  # in an array of 32 or 64 bits, whose sums and products should seldom overflow

Ranges = Mapping[int, range]  # of the integer inputs at these places


class Kind(NamedTuple):
    name: str
    floats: Callable[[Array], Any]  # from normal samples
    last: float  # an extreme at the end, which a maximum or a minimum that skips its tail misses


def _fractions(samples: Array) -> Any:
    return np.tanh(samples) * 0.45 + 0.5


# Whole numbers have exact sums and many ties.
SIGNED = (
    Kind("random values", np.positive, 6),
    Kind("small whole numbers", lambda x: np.copysign(np.float32(1) + (abs(x) > 0.7), x), -3),
)
POSITIVE = (
    Kind("values from 0 to 1", _fractions, 0.99),
    Kind("others from 0 to 1", _fractions, 0.01),
)


def data_range(dtype: DType) -> range:
    low, high = int(dtype.lowest), int(dtype.highest)
    return range(low, high + 1) if dtype.size <= 2 else range(max(low, -MOST), MOST + 1)


def drawn(inputs: Sequence[ArrayType], kind: Kind, ranges: Ranges | None = None) -> list[Array]:
    """Integers that have no range stay below the shortest axis, so that they are valid indices."""
    rng, arrays = np.random.default_rng([*kind.name.encode()]), []
    shortest = min((extent for each in inputs for extent in each.shape if extent > 1), default=2)
    for place, each in enumerate(inputs):
        dtype, last = each.dtype, kind.last
        if dtype.is_float:
            real = np.float64 if dtype is DType.f64 else np.float32
            array = np.array(kind.floats(rng.standard_normal(each.shape, real)), dtype.numpy)
        else:
            own = (ranges or {}).get(place, range(min(shortest, int(dtype.highest) + 1)))
            array = np.array(rng.integers(own.start, own.stop, each.shape, dtype.numpy))
            last = own[-1] if kind.last > 0.5 else own[0]
        if array.size > 1:
            array.flat[-1] = last
        arrays.append(array)
    return arrays
