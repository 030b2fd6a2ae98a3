"""Where values live: buffers laid over a region of a stage's kept axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from autotune.compiler.errors import ScheduleError
from autotune.compiler.ir.definition import Indices, Stage
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Index
from autotune.compiler.ir.extents import is_dynamic, most
from autotune.compiler.ir.loopir import Buffer, Load, Scope
from autotune.compiler.lowering.builder import Builder
from autotune.compiler.lowering.context import ZERO, LoopContext, TileBounds
from autotune.compiler.schedule.layout import ROW_MAJOR, Layout, Level


@dataclass(frozen=True)
class Storage:
    """One buffer for each field, over a region that has bounds for each dimension.

    A reduction's partial states are stored here too: there are `copies` of the region, one per
    unrolled accumulator, and `lanes` elements at each point for a vectorized reduced loop.
    """

    buffers: tuple[Buffer, ...]
    region: tuple[TileBounds, ...]
    copies: int = 1
    lanes: int = 1
    layout: Layout = ROW_MAJOR
    team: Index = ZERO  # the copy in use: that of a group of threads, or of a pipeline stage
    private: tuple[int, ...] = ()  # dimensions of which a GPU thread holds only its own elements
    ahead: int = 0  # the prefetch distance of each access, in bytes
    next_lines: int = 0  # see `Nest.next_lines`
    # In elements, for a caller's array that has gaps, another order, or dynamic extents.
    strides: tuple[int, ...] = ()
    code: Builder | None = None  # for an index that the layout divides at run time
    # In a rolling buffer: the dimension that wraps around, and what gives a position's slot.
    fold: tuple[int, Callable[[Index, int], Index]] | None = None
    # A state's first `row_fields` buffers lack the dimensions `state_axes`.
    row_fields: int = 0
    state_axes: tuple[int, ...] = ()

    @staticmethod
    def allocate(
        code: Builder,
        fields: Mapping[str, DType],
        region: Sequence[TileBounds],
        scope: Scope,
        copies: int = 1,
        lanes: int = 1,
    ) -> Storage:
        length = math.prod(bounds.span for bounds in region) * copies * lanes
        buffers = (
            Buffer(code.unique(name), dtype, length, scope) for name, dtype in fields.items()
        )
        return Storage(tuple(buffers), tuple(region), copies, lanes, code=code)

    def reusing(self, code: Builder, purpose: object) -> Storage:
        """Code is emitted again for each tail around it. Those versions share their buffers."""
        if self.buffers[0].scope is not Scope.LOCAL:
            return self
        key = (purpose, *((buffer.dtype, buffer.length) for buffer in self.buffers))
        return replace(self, buffers=code.reused.setdefault(key, self.buffers))

    def strided(self, strides: tuple[int, ...]) -> Storage:
        pairs = zip(self.region, strides, strict=True)
        length = 1 + sum((bounds.span - 1) * most(step) for bounds, step in pairs)
        return replace(self, buffers=(replace(self.buffers[0], length=length),), strides=strides)

    def laid_out(self, layout: Layout) -> Storage:
        length = layout.elements([bounds.span for bounds in self.region]) * self.copies * self.lanes
        buffers = tuple(replace(each, length=length) for each in self.buffers)
        return replace(self, buffers=buffers, layout=layout)

    def for_states_of(self, stage: Stage) -> Storage:
        """The storage with each of a reduction's fields held only along its own axes."""
        if not (stage.state_axes and stage.reducer and (count := stage.reducer.row_fields)):
            return self
        axes = tuple(n for n, axis in enumerate(stage.kept) if axis.name in stage.state_axes)
        repeats = math.prod(self.region[dimension].span for dimension in axes)
        short = (replace(each, length=each.length // repeats) for each in self.buffers[:count])
        buffers = (*short, *self.buffers[count:])
        return replace(self, buffers=buffers, row_fields=count, state_axes=axes)

    def prefetched(self, ahead: int, next_lines: int = 0) -> Storage:
        """Each element of a tile asks for it again."""
        if (ahead, next_lines) not in self._prefetched:
            self._prefetched[ahead, next_lines] = replace(self, ahead=ahead, next_lines=next_lines)
        return self._prefetched[ahead, next_lines]

    @cached_property
    def _prefetched(self) -> dict[tuple[int, int], Storage]:
        return {}

    @cached_property
    def _levels(self) -> list[Level]:
        return self.layout.levels(len(self.region))

    def at(self, indices: Indices, context: LoopContext, copy: Index = ZERO) -> tuple[Load, ...]:
        """The access to each field at `indices`, which are affine in the context's axes."""
        whole = self._access(self._levels, indices, context, copy)
        if len(self.buffers) == 1 and not self.row_fields:
            return (whole,)
        fields = [replace(whole, buffer=each) for each in self.buffers[self.row_fields :]]
        if not self.row_fields:
            return tuple(fields)
        levels = [level for level in self._levels if level.dimension not in self.state_axes]
        row = self._access(levels, indices, context, copy)
        return *(replace(row, buffer=each) for each in self.buffers[: self.row_fields]), *fields

    def _access(
        self, levels: Sequence[Level], indices: Indices, context: LoopContext, copy: Index
    ) -> Load:
        offset, stride = copy.plus(self.team), 0
        for level in levels:
            dimension, split = level.dimension or 0, level.modulus or level.divisor > 1
            index, bounds = indices[dimension], self.region[dimension]
            position = index.at(context.starts).plus(bounds.start, -1)
            if dimension in self.private:
                position = position.plus(context.axis_bounds[index.terms[0][0]].own, -1)
            if bounds.gap:  # storage is dense even if the loop that fills it is unrolled apart
                position = position.plus(context.axis_bounds[index.terms[0][0]].shift, -1)
            moves = index.factor(context.vector)
            if self.fold and self.fold[0] == dimension:
                if moves or split:
                    raise ScheduleError(
                        "cannot lower the schedule: a vector would lie along the axis that a "
                        "rolling buffer wraps around, or a layout would split it. Slide along an "
                        "outer axis."
                    )
                position = self.fold[1](position, bounds.span)
            if split:
                position = self._digit(level, position, moves * (context.active - 1))
                moves = moves if level.divisor == 1 else 0
            length = level.length(bounds.span)
            step, span = (self.strides[dimension], 1) if self.strides else (1, length)
            offset = position.times(step).plus(offset, span)
            stride = stride * span + moves * step
        shape: tuple[int, int, int | Index]
        if self.lanes > 1:
            offset, shape = ZERO.plus(offset, self.lanes), (self.lanes, self.lanes, 1)
        else:
            gap = Index.sized(stride) if is_dynamic(stride) else stride
            shape = (context.lanes, context.active, gap) if stride else (1, 1, 1)
        has_room = stride == 1 and self._has_room(levels[-1], offset, context.lanes)
        count = context.count if stride and self.lanes == 1 and not has_room else None
        return Load(
            self.buffers[0], offset, *shape, self.ahead, count=count, next_lines=self.next_lines
        )

    def _has_room(self, last: Level, offset: Index, lanes: int) -> bool:
        """Whether a tail's spare lanes fall on unused cells of its own row, and so need no mask."""
        if self.buffers[0].scope is not Scope.LOCAL or self.private:
            return False
        row = last.length(self.region[last.dimension or 0].span)
        return math.gcd(lanes, row, offset.offset, *dict(offset.terms).values()) == lanes

    def _digit(self, level: Level, position: Index, reach: int) -> Index:
        """A level's index for a vector from `position` to `position + reach`."""
        width = level.modulus if level.divisor == 1 else level.divisor
        grain = math.gcd(width, *(factor for _, factor in position.terms))
        if not 0 <= position.offset % grain + reach < grain:
            raise ScheduleError(
                f"cannot lower the schedule: a stage is stored in panels of {width}, so every "
                "vector along that axis must lie within one."
            )
        digit = self._quotient(position, level.divisor)
        if level.modulus:
            digit = digit.plus(self._quotient(digit, level.modulus), -level.modulus)
        return digit

    def _quotient(self, position: Index, divisor: int) -> Index:
        whole = tuple((name, n // divisor) for name, n in position.terms if n % divisor == 0)
        if len(whole) == len(position.terms):
            return Index(position.offset // divisor, whole)
        assert self.code
        return self.code.index("panel", position / divisor)
