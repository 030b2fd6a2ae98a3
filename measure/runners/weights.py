"""Timing a layer as a model runs it: with its weights packed beforehand, and cold if it is large.

Every candidate is called this way, so that one that packs pays for no more Python than the others.
"""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np

from autotune.compiler.ir.dtypes import Array
from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.ir.loopir import CACHE_LINE
from autotune.compiler.runtime.arrays import aligned
from autotune.compiler.runtime.cpu.loader import Call
from autotune.compiler.runtime.packing import Packing

MAX_BYTES = 128 << 20  # of the copies, which each candidate has to write
MAX_COPIES = 4096


def on_prepared_weights(call: Call, constants: Mapping[int, Array], cache_bytes: int) -> Call:
    """A call that takes the next copy of its `constants`, which go by position.

    The copies fill a cache of that size twice. With 0 bytes there is one, which stays warm.
    """
    code = call if isinstance(call, Packing) else Packing(call, {})
    packed = {place: code.packed(place, own).reshape(-1) for place, own in constants.items()}
    size = sum(own.nbytes for own in packed.values())
    count = min(ceil_div(min(2 * cache_bytes, MAX_BYTES), max(size, 1)), MAX_COPIES) or 1
    turns = [(place, cycle(_copies(own, count))) for place, own in packed.items()]

    def on_next_copy(*arguments: Any) -> bool:
        given = [*arguments]
        for place, copies in turns:
            given[place] = next(copies)
        return code.call(*given)

    return on_next_copy


def _copies(array: Array, count: int) -> Array:
    """A row for each, which starts a cache line."""
    rows = aligned((count, array.size + -array.size % CACHE_LINE), array.dtype)[:, : array.size]
    np.copyto(rows, array)
    return rows
