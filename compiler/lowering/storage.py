"""Where values live: buffers laid over a region of a stage's kept axes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from autotune.compiler.definition import Indices
from autotune.compiler.dtypes import DType
from autotune.compiler.expr import Index
from autotune.compiler.loopir import Buffer, Load, Scope
from autotune.compiler.lowering.builder import Builder
from autotune.compiler.lowering.cursor import ZERO, Cursor, Window


@dataclass(frozen=True)
class Storage:
    """One buffer for each field, over one window for each dimension.

    Reduced pieces that run side by side need a partial state each: `copies` of the region for the
    unrolled ones, and `lanes` elements at each point for a vector.
    """

    buffers: tuple[Buffer, ...]
    region: tuple[Window, ...]
    copies: int = 1
    lanes: int = 1
    innermost: int | None = None  # the dimension that is moved to the end
    team: Index = ZERO  # the copy that belongs to this part of a GPU block
    private: tuple[int, ...] = ()  # dimensions of which a GPU thread holds only its own elements
    ahead: int = 0  # bytes that each access prefetches
    strides: tuple[int, ...] = ()  # in elements, for an input that has gaps or another order

    @staticmethod
    def allocate(
        code: Builder,
        fields: Mapping[str, DType],
        region: Sequence[Window],
        scope: Scope,
        copies: int = 1,
        lanes: int = 1,
    ) -> Storage:
        length = math.prod(window.span for window in region) * copies * lanes
        buffers = (
            Buffer(code.unique(name), dtype, length, scope) for name, dtype in fields.items()
        )
        return Storage(tuple(buffers), tuple(region), copies, lanes)

    def strided(self, strides: tuple[int, ...]) -> Storage:
        length = 1 + sum((w.span - 1) * step for w, step in zip(self.region, strides, strict=True))
        return replace(self, buffers=(replace(self.buffers[0], length=length),), strides=strides)

    def at(self, indices: Indices, cursor: Cursor, copy: Index = ZERO) -> tuple[Load, ...]:
        """Each field at `indices`, which are forms over the cursor's axes."""
        offset, stride = copy.plus(self.team), 0
        for dimension in sorted(range(len(indices)), key=lambda each: each == self.innermost):
            index, window = indices[dimension], self.region[dimension]
            position = index.at(cursor.starts).plus(window.start, -1)
            if dimension in self.private:
                position = position.plus(cursor.windows[index.terms[0][0]].own, -1)
            if window.gap:  # storage is dense even where the copies that fill it are apart
                position = position.plus(cursor.windows[index.terms[0][0]].shift, -1)
            step, span = (self.strides[dimension], 1) if self.strides else (1, window.span)
            offset = ZERO.plus(position, step).plus(offset, span)
            stride = stride * span + index.factor(cursor.vector) * step
        if self.lanes > 1:
            offset, shape = ZERO.plus(offset, self.lanes), (self.lanes, self.lanes, 1)
        else:
            shape = (cursor.lanes, cursor.active, stride) if stride else (1, 1, 1)
        return tuple(Load(buffer, offset, *shape, self.ahead) for buffer in self.buffers)
