"""A TFLite tensor's sparse form. Its axes, some split into blocks, are levels of a tree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from autotune.compiler.ir.dtypes import Array

MAX_DENSE_BYTES = 2 << 30
_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}
Level = int | tuple[Array, Array]  # a dense one's size; or each parent's run, and the indices


@dataclass(frozen=True)
class Sparsity:
    order: Sequence[int]  # for each level, its axis. Those after the last are inside blocks
    blocked: Sequence[int]  # for each of those, the axis that it is part of
    levels: Sequence[Level]

    @staticmethod
    def of(table: Any) -> Sparsity:
        order = table.TraversalOrderAsNumpy().tolist() if table.TraversalOrderLength() else []
        blocked = table.BlockMapAsNumpy().tolist() if table.BlockMapLength() else []
        return Sparsity(order, blocked, [_level(table.DimMetadata(n)) for n in range(len(order))])

    def dense(self, values: Array, shape: Sequence[int]) -> Array:
        """Raises IndexError or ValueError if the levels do not fit the values or the shape."""
        if np.prod(shape, dtype=float) * values.itemsize > MAX_DENSE_BYTES:
            raise ValueError(f"it has over {MAX_DENSE_BYTES >> 30} GiB when it is dense")
        nodes, coordinates = np.zeros(1, np.int64), dict[int, Array]()
        for axis, level in zip(self.order, self.levels, strict=True):
            starts = nodes * level if isinstance(level, int) else level[0][nodes]
            counts = (
                np.full(len(nodes), level)
                if isinstance(level, int)
                else level[0][nodes + 1] - starts
            )
            if counts.sum() > max(np.prod(shape), 1):
                raise ValueError("it has more elements than its shape")
            within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
            coordinates = {name: np.repeat(own, counts) for name, own in coordinates.items()}
            nodes = np.repeat(starts, counts) + within
            coordinates[axis] = within if isinstance(level, int) else level[1][nodes]
        for inner, axis in enumerate(self.blocked, len(shape)):
            size = self.levels[self.order.index(inner)]
            coordinates[axis] = coordinates[axis] * size + coordinates[inner]
        found = np.zeros(shape, values.dtype)
        found.flat[np.ravel_multi_index([coordinates[a] for a in range(len(shape))], shape)] = (
            values[nodes]
        )
        return found


def _level(own: Any) -> Level:
    if own.Format() == tflite.DimensionType.DENSE:
        return int(own.DenseSize())

    def numbers(kind: int, table: Any) -> Array:
        (vector := _VECTORS[kind]()).Init(table.Bytes, table.Pos)
        return np.asarray(vector.ValuesAsNumpy() if vector.ValuesLength() else (), np.int64)

    segments = numbers(own.ArraySegmentsType(), own.ArraySegments())
    return segments, numbers(own.ArrayIndicesType(), own.ArrayIndices())
