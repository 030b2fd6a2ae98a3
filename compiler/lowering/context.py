"""Where the code that is being emitted stands: the bounds that the loops leave of each axis."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from autotune.compiler.ir.expr import Expr, Index
from autotune.compiler.ir.extents import grain, is_dynamic, least, most
from autotune.compiler.lowering.builder import Builder
from autotune.compiler.schedule.bounds import Interval
from autotune.compiler.schedule.plan import Loop, loop_extents

ZERO = Index()


@dataclass(frozen=True)
class TileBounds:
    """The part of an axis that the loops inside have left to cover."""

    start: Index
    size: Index
    # Every value that `size` can take. Only a dynamic axis leaves a range, and makes it `ragged`.
    sizes: frozenset[int] | range
    span: int  # the size of a full tile, which storage is laid out for
    gap: Index | None = None  # the distance between iterations that are unrolled `apart`
    shift: Index = ZERO  # how far `gap` has moved `start` from its position in a dense tile
    own: Index = ZERO  # how far this GPU thread's number has moved `start`

    @staticmethod
    def whole(extent: int, start: Index = ZERO) -> TileBounds:
        if not is_dynamic(extent):
            return TileBounds(start, Index(extent), frozenset([extent]), extent)
        step = grain(extent)
        sizes = range(max(least(extent), step), most(extent) + 1, step)
        return TileBounds(start, Index.sized(extent), sizes, most(extent))

    @property
    def ragged(self) -> bool:
        return isinstance(self.sizes, range)

    @property
    def least(self) -> int:
        return self.sizes[0] if isinstance(self.sizes, range) else min(self.sizes)

    @property
    def most(self) -> int:
        return self.sizes[-1] if isinstance(self.sizes, range) else max(self.sizes)

    @property
    def grain(self) -> int:
        """A number that divides every size."""
        return math.gcd(*(self.sizes[:2] if isinstance(self.sizes, range) else self.sizes))

    @staticmethod
    def swept(interval: Interval, axis_bounds: Mapping[str, TileBounds]) -> TileBounds:
        """The positions that an interval covers over these bounds of its consumer's axes."""
        if interval.axis:
            return axis_bounds[interval.axis]
        start, size, sizes = Index(interval.low), Index(interval.halo + 1), {interval.halo + 1}
        ragged = any(axis_bounds[axis].ragged for axis, _ in interval.form.terms)
        for axis, factor in interval.form.terms:
            bounds = axis_bounds[axis]
            start, size = start.plus(bounds.start, factor), size.plus(bounds.size.plus(-1), factor)
            theirs = (bounds.least, bounds.most) if ragged else bounds.sizes
            sizes = {each + factor * (own - 1) for each in sizes for own in theirs}
        span = interval.span({axis: bounds.span for axis, bounds in axis_bounds.items()})
        every = range(min(sizes), max(sizes) + 1) if ragged else frozenset(sizes)
        return TileBounds(start, size, every, span)

    def clipped(self, code: Builder, extent: int, below: int, above: int) -> TileBounds:
        """The part inside an axis, which these bounds overhang by at most `below` and `above`."""
        if below <= 0 and above <= 0:
            return self
        start, end = self.start, self.start.plus(self.size)
        step = math.gcd(*(factor for _, factor in start.terms))

        def overhangs(limit: int, at_zero: int) -> set[int]:
            if not step:
                return {max(at_zero, 0)}
            return {0, *range((at_zero - 1) % step + 1, limit + 1, step)}

        sizes: frozenset[int] | range = range(1, self.most + 1)
        if not (self.ragged or is_dynamic(extent)):
            sizes = frozenset(
                size - low - high
                for size in self.sizes
                for low in overhangs(below, -start.offset)
                for high in overhangs(above, start.offset + size - extent)
                if size > low + high
            )
        start = code.extreme(max, start, ZERO) if below > 0 else start
        end = code.extreme(min, end, Index.sized(extent)) if above > 0 else end
        return TileBounds(start, end.plus(start, -1), sizes, self.span)

    def part(self, start: Index, size: int, stride: int) -> TileBounds:
        span = min(self.span, stride)
        return TileBounds(start, Index(size), frozenset([size]), span, None, self.shift, self.own)

    def ragged_part(self, start: Index, size: Index, sizes: range, stride: int) -> TileBounds:
        part = self.part(start, sizes[-1], stride)
        return replace(part, size=size, sizes=sizes) if len(sizes) > 1 else part


class Limit(NamedTuple):
    """Where the loops over a stage's bounded axis stop."""

    end: Index
    exact: bool  # every point before it is inside the array: see `masks.inside_domain`


class _Starts(dict[str, Index]):
    def __missing__(self, name: str) -> Index:
        """A dynamic extent has the same value in every context."""
        if not name.startswith("$"):
            raise KeyError(name)
        return Index.of(name)


@dataclass(frozen=True)
class LoopContext:
    """A point in a stage's loop nest: the bounds that the enclosing loops leave of each axis."""

    axis_bounds: Mapping[str, TileBounds]
    vector: str | None = None  # the vectorized axis
    lanes: int = 1
    # The current iteration of each enclosing unrolled loop, by the loop's name.
    unrolled_iterations: Mapping[str, int] = field(default_factory=dict)
    # Whether this GPU thread has an element here. A thread with none repeats the last thread's.
    present: Expr | None = None
    interior: bool = False  # a partitioned loop has found that no point here is at a border
    limit: Limit | None = None  # of the bounded axis, in this stage and all those inside it

    @cached_property
    def starts(self) -> dict[str, Index]:
        return _Starts((axis, bounds.start) for axis, bounds in self.axis_bounds.items())

    @property
    def active(self) -> int:
        """How many lanes hold elements, at most."""
        return self.axis_bounds[self.vector].most if self.vector else 1

    @property
    def count(self) -> Index | None:
        """How many of them do, if that is known only at run time."""
        bounds = self.axis_bounds[self.vector] if self.vector else None
        return bounds.size if bounds and bounds.ragged else None

    def extents(self, loops: Sequence[Loop]) -> dict[str, int]:
        """The trip counts of the loops just inside this point, for full tiles."""
        return loop_extents(loops, {axis: bounds.span for axis, bounds in self.axis_bounds.items()})

    def least(self, form: Index) -> Index:
        """The least value that a linear form has within these bounds."""
        least = Index(0, form.terms).at(self.starts).plus(Index.sized(form.offset))
        for axis, factor in (t for t in form.terms if t[1] < 0 and t[0] in self.axis_bounds):
            least = least.plus(self.axis_bounds[axis].size.plus(-1), factor)
        return least

    def greatest(self, form: Index) -> Index:
        return ZERO.plus(self.least(ZERO.plus(form, -1)), -1)

    def moved(self, axis: str, bounds: TileBounds) -> LoopContext:
        return replace(self, axis_bounds={**self.axis_bounds, axis: bounds})

    def at_lane(self, lane: Index | int) -> LoopContext:
        """The scalar context for one lane of this context's vector."""
        assert self.vector
        bounds = self.axis_bounds[self.vector]
        moved = self.moved(self.vector, bounds.part(bounds.start.plus(lane), 1, 1))
        return replace(moved, vector=None, lanes=1)
