"""Signatures of workloads, and the distances between them. Only a workload's text is read."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass
from itertools import groupby

from autotune.compiler.frontend.workload_text import Call

OTHER_OPTIONS = 1.0  # how far apart calls are whose `k` or `ddof` differs, in doublings of a size


@dataclass(frozen=True)
class Signature:
    """Calls of one `kind` can lend each other a config."""

    kind: tuple[object, ...]
    sizes: tuple[int, ...]
    options: str

    @staticmethod
    def of(call: Call, *, has_axes: bool) -> Signature:
        """With `has_axes`, adjacent axes are merged if both are kept or both are reduced."""
        options, shapes = dict(call.options), [array.typical.shape for array in call.arrays]
        axis = options.pop("axis", None)
        pattern: object = (axis, *map(len, shapes))
        if has_axes and shapes:
            along: Container[object]
            if axis is None:
                along = range(len(shapes[0]))
            else:
                along = axis if isinstance(axis, tuple) else (axis,)
            runs = groupby(enumerate(shapes[0]), lambda each: each[0] in along)
            merged = [(reduced, math.prod(n for _, n in run)) for reduced, run in runs]
            pattern, shapes = tuple(kind for kind, _ in merged), [tuple(n for _, n in merged)]
        kind = (call.name, *(array.dtype for array in call.arrays), pattern)
        return Signature(kind, tuple(n for shape in shapes for n in shape), repr(options))

    def distance(self, other: Signature) -> float:
        """How far apart two calls of one kind are, in doublings of a size."""
        pairs = zip(self.sizes, other.sizes, strict=True)
        apart = sum(abs(math.log2(max(own, 1) / max(theirs, 1))) for own, theirs in pairs)
        return apart if self.options == other.options else apart + OTHER_OPTIONS


def target_distance(theirs: str, ours: str) -> int | None:
    """0 for the same target, 1 for another thread count, 2 for another model; None for CPU/GPU."""
    if theirs.startswith("cpu") != ours.startswith("cpu"):
        return None
    if theirs == ours:
        return 0
    return 1 if _model(theirs) == _model(ours) else 2


def threads_of(target: str) -> int | None:
    count = target.rpartition(":threads=")[2]
    return max(int(count), 1) if count.isascii() and count.isdigit() and len(count) < 5 else None


def _model(target: str) -> str:
    return target.partition(":threads=")[0]
