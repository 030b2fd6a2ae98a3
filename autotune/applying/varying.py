"""Noticing an extent that changes from call to call, such as the keys of a decoding loop."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

from autotune.compiler.errors import Error
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.ir.extents import Symbol
from autotune.compiler.ir.integers import bucket_of
from autotune.compiler.workloads.workload import Workload

# So many sizes in one bucket get code of their own. A model's fixed layers seldom have more.
FIXED_SIZES = 3
RECENT = 16  # calls of one operator that a new one is compared with

Types = tuple[ArrayType, ...]


class VaryingExtents:
    def __init__(self) -> None:
        self._recent = defaultdict[Hashable, deque[Types]](lambda: deque(maxlen=RECENT))
        self._sizes = defaultdict[Hashable, set[int]](set)
        self._ranged: dict[Hashable, Workload | None] = {}

    def range_for(self, workload: Workload) -> tuple[Workload, int] | None:
        """Note a call. If its bucket has seen enough other sizes, give that and the call's size."""
        inputs = workload.inputs
        kind = (workload.operator, workload.arguments, *((a.dtype, len(a.shape)) for a in inputs))
        found = [*filter(None, (_generalised(inputs, other) for other in self._recent[kind]))]
        self._recent[kind].appendleft(inputs)
        for signature, size, earlier in found:
            if (key := (kind, signature)) not in self._ranged:
                self._sizes[key] |= {size, earlier}
                if len(self._sizes[key]) > FIXED_SIZES:
                    self._ranged[key] = _traced(workload, signature)
            if ranged := self._ranged.get(key):
                outputs = tuple(
                    own.at(dict.fromkeys(ranged.symbols, size)) for own in ranged.results
                )
                return (ranged, size) if outputs == workload.outputs else None
        return None


def _generalised(types: Types, earlier: Types) -> tuple[Types, int, int] | None:
    """Types with one range that holds both calls, and their sizes of it.

    The extents that differ must all differ by as much, as `n` and `n+1` do.
    """
    pairs = [[*zip(a.shape, b.shape, strict=True)] for a, b in zip(types, earlier, strict=True)]
    changed = [(new, old) for own in pairs for new, old in own if new != old]
    if len({new - old for new, old in changed}) != 1:
        return None
    size, before = min(changed)
    if not min(size, before) or bucket_of(size) != bucket_of(before):
        return None
    n = Symbol("n", *bucket_of(size)).extent
    shapes = (tuple(new if new == old else n + new - size for new, old in own) for own in pairs)
    ranged = (replace(array, shape=shape) for array, shape in zip(types, shapes, strict=True))
    return tuple(ranged), size, before


def _traced(workload: Workload, signature: Types) -> Workload | None:
    with suppress(Error):  # the function needs the extent as a number
        if (ranged := workload.with_inputs(signature)).computation.symbolic:
            return ranged
    return None
