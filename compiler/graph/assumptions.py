"""What a graph assumes of the sizes that come from its data, such as a count of nonzeros.

Each such size is an extent with bounds. A run measures it, and starts again on another graph if it
lies outside them.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.ir.extents import Symbol, least, most, symbols_in
from autotune.compiler.ir.integers import bucket_of

PREFIX = "measured_"  # of each size's name
Seen = Mapping[str, int]  # the sizes that a run has measured in its data, by name
NONE_SEEN: Seen = MappingProxyType({})
FIRST_BUCKET = (2, 1024)  # wide, since nothing says what to expect until a run has measured it


class UnmeasuredError(InvalidValueError):
    """Reading stops here: the graph so far must run, to show the size that the rest needs."""


class OtherSizeError(InvalidValueError):
    """A run has measured a size that its graph does not serve."""

    seen: Seen


@dataclass(frozen=True)
class Assumptions:
    seen: Seen = field(default_factory=dict)
    narrowed: Mapping[str, int] = field(default_factory=dict)  # where a whole bucket will not do
    shared: bool = False  # sizes that were seen to be equal are one extent
    exact: bool = False  # each size is a constant

    def extent(self, name: str, limit: float) -> int | None:
        """None if the very size is wanted, and no run has shown it."""
        size = self.seen.get(name)
        if self.exact or (size is not None and size < FIRST_BUCKET[0]):
            return size  # 0 and 1 change what operators mean
        if self.shared and size is not None:
            name = next(other for other, own in self.seen.items() if own == size)
            limit = math.inf  # which is not the same for all of them
        low, high = bucket_of(size) if size and size > FIRST_BUCKET[1] else FIRST_BUCKET
        end = int(min(high, limit))
        return self.narrowed.get(name, Symbol(name, min(low, end), end).extent)

    def size(self, symbol: Symbol) -> int:
        """The size that a range must keep as it narrows."""
        return min(max(self.seen.get(symbol.name, symbol.low), symbol.low), symbol.high)


def name_of(node: str, number: int) -> str:
    """The same in every graph of a model, whichever other sizes that measures."""
    return f"{PREFIX}{zlib.crc32(f'{node} {number}'.encode()):08x}"


def served(extents: Mapping[str, int | None], seen: Seen) -> dict[Symbol, int] | None:
    """The size of each symbol, if a graph with these extents serves the sizes seen."""
    sizes: dict[Symbol, int] = {}
    for name in extents.keys() & seen.keys():
        extent, size = extents[name], seen[name]
        if extent is None or not least(extent) <= size <= most(extent):
            return None
        if any(sizes.setdefault(symbol, size) != size for symbol in symbols_in(extent)):
            return None
    return sizes
