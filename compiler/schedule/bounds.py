"""Bounds inference: which region of a producer one iteration of a consumer's loop needs.

The consumer is the stage in whose loop the producer is computed. It reads the producer directly, or
through other stages inside that loop. A region is a box, so it joins all of those reads.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile

from autotune.compiler.ir.definition import Axis, Input, Stage
from autotune.compiler.ir.expr import Expr, Index
from autotune.compiler.ir.extents import least, most
from autotune.compiler.ir.indices import as_clamped

MAX_OVERHANG = 256  # elements of padding; each one can give the tiles at a border another size


@dataclass(frozen=True)
class Interval:
    """The positions from `form + low` to `form + high`, for each point of the consumer.

    The form is linear in the consumer's axes, with positive factors and no offset. Positions that
    lie outside the array are never needed.
    """

    form: Index
    low: int = 0
    high: int = 0

    @property
    def halo(self) -> int:
        return self.high - self.low

    @property
    def axis(self) -> str | None:
        """The consumer's axis, if the interval is just that axis's own position."""
        return None if self.low or self.high else self.form.variable

    def span(self, spans: Mapping[str, int]) -> int:
        """How many positions it covers over a box of the consumer's points."""
        return max(1 + self.halo + sum(n * (spans[axis] - 1) for axis, n in self.form.terms), 0)


Region = Mapping[str, Interval]  # by a stage's axis; an axis that is left out is needed whole


def own_region(axes: Iterable[Axis]) -> Region:
    """The consumer's region in terms of itself, at a loop that divides these axes."""
    return {axis.name: Interval(axis.index) for axis in axes}


def needed(source: Input | Stage, readers: Iterable[tuple[Stage, Region]]) -> list[Interval | None]:
    """What the readers need of each dimension, over their own regions. None is all of it."""
    found: list[set[Interval | None]] = [set() for _ in source.shape]
    for reader, region in readers:
        for read in (read for read in reader.reads if read.source.name == source.name):
            for own, index, extent in zip(found, read.indices, source.shape, strict=True):
                own.add(_read_interval(index, extent, reader, region))
    return [*map(_joined, found)]


def stage_region(stage: Stage, readers: Iterable[tuple[Stage, Region]]) -> Region:
    # A wide reducer's state lies along the last axis, so a reader of less still needs all of it.
    readers = list(readers)
    is_cut = any(reader.shape != stage.shape for reader, _ in readers)
    axes = stage.kept[:-1] if stage.reducer and stage.reducer.wide and is_cut else stage.kept
    pairs = zip(axes, needed(stage, readers), strict=False)
    return {axis.name: interval for axis, interval in pairs if interval}


def output_region(output: Stage, consumer: Stage) -> Region:
    """No stage reads an output, so its axes follow the consumer's while their extents agree."""
    pairs = zip(output.kept, consumer.kept, strict=False)
    same = takewhile(lambda pair: pair[0].extent == pair[1].extent, pairs)
    return {own.name: Interval(theirs.index) for own, theirs in same}


def composed(region: Region, consumer: Stage, outer: Region) -> Region:
    """A region in terms of `consumer`, restated in the terms that `outer` gives for `consumer`."""
    found = ((axis, _restated(interval, consumer, outer)) for axis, interval in region.items())
    return {axis: interval for axis, interval in found if interval.form.terms}


def exact_axes(region: Region, stage: Stage, consumer: Stage) -> dict[str, str]:
    """The stage's axes that are one with an axis of the consumer, each with that axis."""
    extents = {axis.name: axis.extent for axis in consumer.axes}
    own = ((axis, region[axis.name].axis) for axis in stage.kept if axis.name in region)
    return {axis.name: theirs for axis, theirs in own if theirs and extents[theirs] == axis.extent}


def _read_interval(index: Expr, extent: int, reader: Stage, region: Region) -> Interval | None:
    form = index if isinstance(index, Index) else as_clamped(index, extent)
    if form is None or not extent or any(n < 0 and axis in region for axis, n in form.terms):
        return None
    moving = own_region(axis for axis in reader.axes if axis.name in region)
    own = _restated(Interval(Index(0, form.terms), form.offset, form.offset), reader, moving)
    if form is not index:  # beyond either end, a clamped read takes the element at that end
        last = Interval(own.form).span({axis.name: axis.extent for axis in reader.axes}) - 1
        if max(-own.low, most(own.high + last - extent), own.low, -own.high) > MAX_OVERHANG:
            return None
        own = Interval(own.form, min(own.low, least(extent - 1 - last)), max(own.high, 0))
    return _restated(own, reader, region) if own.form.terms else None


def _restated(interval: Interval, stage: Stage, region: Region) -> Interval:
    """An interval over a stage's axes, in terms of that stage's region."""
    form, low, high = Index(), interval.low, interval.high
    for axis in stage.axes:
        if factor := interval.form.factor(axis.name):
            own = region.get(axis.name) or Interval(Index(), 0, most(axis.extent) - 1)
            ends = (own.low * factor, own.high * factor)
            form, low, high = form.plus(own.form, factor), low + min(ends), high + max(ends)
    return Interval(form, low, high)


def _joined(intervals: set[Interval | None]) -> Interval | None:
    known = [interval for interval in intervals if interval]
    if len(known) < len(intervals) or len({interval.form for interval in known}) != 1:
        return None
    return Interval(known[0].form, min(i.low for i in known), max(i.high for i in known))
