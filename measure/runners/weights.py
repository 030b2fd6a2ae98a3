"""Timing a layer as a model runs it: with its weights packed beforehand, and cold if it is large.

Every candidate is called this way, so that one that packs pays for no more Python than the others.
"""

from collections.abc import Iterator, Sequence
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


class PreparedWeights:
    """Calls a kernel on the next copy of its constants. Its other arrays stay warm."""

    def __init__(self, call: Call, constants: Sequence[int], cache_bytes: int) -> None:
        """The copies fill a cache of that size twice. With 0 there is one, which stays warm."""
        self._code = call if isinstance(call, Packing) else Packing(call, {})
        self._constants, self._bytes = constants, min(2 * cache_bytes, MAX_BYTES)
        self._copies: dict[int, Iterator[Array]] = {}

    def __call__(self, *arguments: Any) -> bool:
        given = list(arguments)
        for place, copies in (self._copies or self._copied(arguments)).items():
            given[place] = next(copies)
        return self._code.call(*given)

    def _copied(self, arguments: Sequence[Any]) -> dict[int, Iterator[Array]]:
        packed = {n: self._code.packed(n, arguments[n]).reshape(-1) for n in self._constants}
        size = sum(own.nbytes for own in packed.values())
        count = min(ceil_div(self._bytes, max(size, 1)), MAX_COPIES) or 1
        for place, own in packed.items():
            rows = aligned((count, own.size + -own.size % CACHE_LINE), own.dtype)[:, : own.size]
            np.copyto(rows, own)
            self._copies[place] = cycle(rows)
        return self._copies
