"""Emits a stage's loops, tracks the bounds of each axis, and handles tails.

Each loop narrows the bounds of its axis. Extents are constants, so the bounds can have only a few
sizes, all known here. Before straight-line code, the emitter branches on the size: full tiles get
code with no mask, and each tail gets its own code with a constant mask.

A dynamic axis, whose extent the call gives, is first divided into chunks that have such sizes: see
`Batch`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from autotune.compiler.errors import ScheduleError
from autotune.compiler.ir.expr import Expr, Index, equal, minimum, op
from autotune.compiler.ir.integers import ceil_div, power_of_two
from autotune.compiler.ir.loopir import ROWS, Barrier, Batch
from autotune.compiler.lowering.builder import Builder
from autotune.compiler.schedule.bounds import Interval
from autotune.compiler.schedule.plan import Loop, Nest, Piece, Role, Tail, loop_extents, split_tile

ZERO = Index()


@dataclass(frozen=True)
class TileBounds:
    """The part of an axis that the loops inside have left to cover."""

    start: Index
    size: Index
    sizes: frozenset[int]  # every value that `size` can take
    span: int  # the size of a full tile, which storage is laid out for
    gap: Index | None = None  # the distance between iterations that are unrolled `apart`
    shift: Index = ZERO  # how far `gap` has moved `start` from its position in a dense tile
    own: Index = ZERO  # how far this GPU thread's number has moved `start`
    tile: int = 0  # on a dynamic axis, the largest tile along it; otherwise 0

    @staticmethod
    def whole(extent: int, start: Index = ZERO) -> TileBounds:
        return TileBounds(start, Index(extent), frozenset([extent]), extent)

    @staticmethod
    def batched(extent: int, rows: int, tile: int) -> TileBounds:
        """The bounds of a dynamic axis, which has `extent` elements in a call of `rows` rows."""
        size = ZERO.plus(Index.of(ROWS), extent // rows)
        return TileBounds(ZERO, size, frozenset(), extent, tile=tile)

    @staticmethod
    def swept(interval: Interval, axis_bounds: Mapping[str, TileBounds]) -> TileBounds:
        """The positions that an interval covers over these bounds of its consumer's axes."""
        if interval.axis:
            return axis_bounds[interval.axis]
        start, size, sizes = Index(interval.low), Index(interval.halo + 1), {interval.halo + 1}
        for axis, factor in interval.form.terms:
            bounds = axis_bounds[axis]
            start, size = start.plus(bounds.start, factor), size.plus(bounds.size.plus(-1), factor)
            sizes = {each + factor * (own - 1) for each in sizes for own in bounds.sizes}
        span = interval.span({axis: bounds.span for axis, bounds in axis_bounds.items()})
        return TileBounds(start, size, frozenset(sizes), span)

    def clipped(self, code: Builder, extent: int, below: int, above: int) -> TileBounds:
        """The part inside an axis, which these bounds overhang by at most `below` and `above`."""
        if below <= 0 and above <= 0:
            return self
        start, end = self.start, self.start.plus(self.size)
        grain = math.gcd(*(factor for _, factor in start.terms))

        def overhangs(most: int, at_zero: int) -> set[int]:
            if not grain:
                return {max(at_zero, 0)}
            return {0, *range((at_zero - 1) % grain + 1, most + 1, grain)}

        sizes = {
            size - low - high
            for size in self.sizes
            for low in overhangs(below, -start.offset)
            for high in overhangs(above, start.offset + size - extent)
            if size > low + high
        }
        start = code.extreme(max, start, ZERO) if below > 0 else start
        end = code.extreme(min, end, Index(extent)) if above > 0 else end
        return TileBounds(start, end.plus(start, -1), frozenset(sizes), self.span)

    def batch(self, piece: Piece) -> Batch:
        """How `piece` divides a dynamic axis into chunks."""
        tile = self.tile if piece.stride >= self.span else math.gcd(self.tile, piece.stride)
        return Batch(self.size.factor(ROWS), tile, piece.stride)

    def part(self, start: Index, size: int, stride: int) -> TileBounds:
        span = min(self.span, stride)
        return TileBounds(start, Index(size), frozenset([size]), span, None, self.shift, self.own)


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

    @cached_property
    def starts(self) -> dict[str, Index]:
        return {axis: bounds.start for axis, bounds in self.axis_bounds.items()}

    @property
    def active(self) -> int:
        """How many lanes hold elements."""
        return self.axis_bounds[self.vector].size.offset if self.vector else 1

    def extents(self, loops: Sequence[Loop]) -> dict[str, int]:
        """The trip counts of the loops just inside this point, for full tiles."""
        return loop_extents(loops, {axis: bounds.span for axis, bounds in self.axis_bounds.items()})

    def least(self, form: Index) -> Index:
        """The least value that a linear form has within these bounds."""
        least = form.at(self.starts)
        for axis, factor in (term for term in form.terms if term[1] < 0):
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


# By thread axis: this thread's index, and the number of threads.
Block = Mapping[Role, tuple[Index, int]]
Descend = Callable[[Loop, LoopContext], Iterator[LoopContext]]


def walk(descend: Descend, loops: Sequence[Loop], at: LoopContext) -> Iterator[LoopContext]:
    """Emit nested loops with `descend`, and yield the context of each innermost body."""
    if not loops:
        yield at
        return
    for inner in descend(loops[0], at):
        yield from walk(descend, loops[1:], inner)


class LoopEmitter:
    """Emits one stage's loops. Its methods yield a context inside each body that they open."""

    def __init__(
        self, code: Builder, loops: Sequence[Loop], block: Block, attached: Sequence[Nest]
    ) -> None:
        """`attached` are the stages that are computed at these loops."""
        self.code, self.block, self.on_gpu = code, block, bool(block)
        # A stage in whole tiles is the same for every tail, so branch on sizes only after it.
        self.eager = not any(nest.rounds_up for nest in attached)
        self.first: dict[str, Loop] = {}  # the outermost loop over each axis
        self.next: dict[Piece, Loop] = {}  # the next inner loop over each piece's axis
        for loop in reversed(loops):
            for piece in reversed(loop.pieces):
                if piece.axis in self.first:
                    self.next[piece] = self.first[piece.axis]
                self.first[piece.axis] = loop
        # A reduced loop that is unrolled apart keeps the elements in order only if each iteration
        # has its own accumulator. That is so when no other loop lies between the enclosing loop and
        # the tile.
        around, tile = split_tile(loops)
        apart = [loop for loop in tile if loop.apart and not (block or attached)]
        self.spread = {
            loop.name
            for loop in around
            if self.next.get(loop.pieces[-1]) in apart and (not loop.reduced or loop == around[-1])
        }

    def begin(self, at: LoopContext) -> Iterator[LoopContext]:
        """Enter the stage."""
        axes = [axis for axis, loop in self.first.items() if loop.needs_constant_extent]
        return self._settle(at, axes)

    def iterate(self, loop: Loop, at: LoopContext, skew: Index = ZERO) -> Iterator[LoopContext]:
        """Emit one loop in the calling thread. With a shifted tail, tiles start `skew` early."""
        piece = loop.pieces[0]
        bounds = at.axis_bounds[piece.axis]
        if bounds.tile and len(loop.pieces) == 1:
            yield from self._batched(loop, at)
        elif loop.role is Role.VECTOR:
            for settled in self._settle(at, [] if self.eager else [piece.axis]):
                yield replace(settled, vector=piece.axis, lanes=power_of_two(bounds.span))
        elif loop.role in (Role.UNROLL, Role.REPEAT):
            for settled in self._settle(at, [] if self.eager else [piece.axis]):
                yield from self._unrolled(loop, settled)
        elif loop.role is Role.THREADS:
            (own, threads), count = self.block[loop.role], at.extents([loop])[loop.name]
            with self.code.only_if(own < count if count < threads else None):
                yield from self.enter(loop, at, own)
        elif loop.threaded:
            yield self._threaded(loop, at)
        elif len(loop.pieces) > 1:
            with self.code.loop(loop.name, Index(at.extents([loop])[loop.name])) as iteration:
                yield from self.enter(loop, at, iteration)
        elif self._before_tile(piece):
            uneven = skew != ZERO or any(size % piece.stride for size in bounds.sizes)
            shifts = loop.tail is Tail.SHIFT and uneven
            yield from self._shifted(loop, at, skew) if shifts else self._peeled(loop, at)
        else:
            trip_count, _ = self.divmod(bounds.size.plus(piece.stride - 1), piece.stride)
            with self.code.loop(loop.name, trip_count) as iteration:
                yield at.moved(piece.axis, self.narrow(bounds, piece, iteration))

    def enter(self, loop: Loop, at: LoopContext, iteration: Index) -> Iterator[LoopContext]:
        """Enter one iteration of a loop that the caller emits."""
        return self._enter(loop.pieces, at, iteration, at.extents([loop])[loop.name])

    def enter_batch(self, piece: Piece, at: LoopContext, iteration: Index) -> Iterator[LoopContext]:
        """Enter one chunk of a dynamic axis: first those of full tiles, then the leftovers."""
        code, whole = self.code, at.axis_bounds[piece.axis]
        batch, axes = whole.batch(piece), [piece.axis] if self._before_tile(piece) else []
        tile, stride, grain = batch.tile, batch.stride, batch.grain
        tiles, full_chunks = (code.index("batch", each) for each in batch.counts_at_run_time()[:2])
        with code.only_if(iteration < full_chunks if grain < tile else None):
            sizes = frozenset(range(tile, min(stride, whole.span) + 1, tile))
            bounds = whole.part(ZERO.plus(iteration, stride), tile, stride)
            if len(sizes) > 1:
                left = minimum(ZERO.plus(tiles, tile).plus(iteration, -stride), stride)
                bounds = replace(bounds, size=code.index(f"{piece.axis}.size", left), sizes=sizes)
            yield from self._settle(at.moved(piece.axis, bounds), axes)
        if grain < tile:
            with code.only_if(iteration >= full_chunks):
                start = ZERO.plus(tiles, tile).plus(iteration.plus(full_chunks, -1), grain)
                yield at.moved(piece.axis, whole.part(start, grain, stride))

    def _batched(self, loop: Loop, at: LoopContext) -> Iterator[LoopContext]:
        (piece,) = loop.pieces
        if loop.role is not Role.SERIAL:
            raise fixed_extent(piece.axis)
        batch = at.axis_bounds[piece.axis].batch(piece)
        chunks = self.code.index("batch", batch.counts_at_run_time()[2])
        with self.code.loop(loop.name, chunks) as iteration:
            yield from self.enter_batch(piece, at, iteration)

    def divmod(self, value: Index, divisor: int) -> tuple[Index, Index]:
        if divisor == 1:
            return value, ZERO
        if not value.terms:
            return Index(value.offset // divisor), Index(value.offset % divisor)
        quotient = self.code.index("q", op("div", value, divisor))
        return quotient, value.plus(quotient, -divisor)

    def _enter(
        self, pieces: Sequence[Piece], at: LoopContext, iteration: Index, count: int
    ) -> Iterator[LoopContext]:
        if not pieces:
            yield at
            return
        piece, bounds = pieces[0], at.axis_bounds[pieces[0].axis]
        if bounds.tile:
            raise fixed_extent(piece.axis)
        extent = ceil_div(bounds.span, piece.stride)
        own, rest = self.divmod(iteration, count // extent) if extent > 1 else (ZERO, iteration)
        inner = self.narrow(bounds, piece, own)
        can_be_empty = ceil_div(min(bounds.sizes), piece.stride) < extent
        has_elements = bounds.size > ZERO.plus(own, piece.stride)
        with self.code.only_if(has_elements if can_be_empty else None):
            for settled in self.settled(piece, at.moved(piece.axis, inner)):
                yield from self._enter(pieces[1:], settled, rest, count // extent)

    def _before_tile(self, piece: Piece) -> bool:
        return self.eager and piece in self.next and self.next[piece].needs_constant_extent

    def _unrolled(self, loop: Loop, at: LoopContext) -> Iterator[LoopContext]:
        (piece,) = loop.pieces
        bounds = at.axis_bounds[piece.axis]
        for iteration, offset in enumerate(range(0, bounds.size.offset, piece.stride)):
            size = min(piece.stride, bounds.size.offset - offset)
            inner = bounds.part(bounds.start.plus(offset), size, piece.stride)
            if bounds.gap:
                shift = Index(-offset).plus(bounds.gap, iteration)
                inner = replace(inner, start=inner.start.plus(shift), shift=shift)
            iterations = {**at.unrolled_iterations, loop.name: iteration}
            yield replace(at.moved(piece.axis, inner), unrolled_iterations=iterations)
            if loop.role is Role.REPEAT and not self.on_gpu:
                # Otherwise LLVM hoists later loads and spills the accumulators.
                self.code.add(Barrier())

    def _threaded(self, loop: Loop, at: LoopContext) -> LoopContext:
        (piece,) = loop.pieces
        bounds = at.axis_bounds[piece.axis]
        iteration, threads = self.block[loop.role]
        present = at.present
        if threads == 1:
            return at
        own = min(max(bounds.sizes), piece.stride)  # smaller in a dynamic axis's leftover chunk
        if any(size % own for size in bounds.sizes):
            raise fixed_extent(piece.axis)
        if min(bounds.sizes) < threads * piece.stride:
            count, _ = self.divmod(bounds.size, own)
            inside = iteration < count
            present = self.code.let("present", present & inside if present else inside)
            iteration = self.code.index(loop.name, minimum(iteration, count.plus(-1)))
        inner = bounds.part(bounds.start.plus(iteration, piece.stride), own, piece.stride)
        inner = replace(inner, own=bounds.own.plus(iteration, piece.stride))
        return replace(at.moved(piece.axis, inner), present=present)

    def _peeled(self, loop: Loop, at: LoopContext) -> Iterator[LoopContext]:
        """A loop over the full tiles, and then the tail."""
        (piece,) = loop.pieces
        bounds, stride = at.axis_bounds[piece.axis], piece.stride
        full, rest = self.divmod(bounds.size, stride)
        if max(bounds.sizes) >= stride:
            with self.code.loop(loop.name, full) as iteration:
                inner = bounds.part(bounds.start.plus(iteration, stride), stride, stride)
                step = self.next[piece].pieces[0].stride
                if loop.name in self.spread and stride % step == 0:
                    start = bounds.start.plus(iteration, step)
                    inner = replace(inner, start=start, gap=ZERO.plus(full, step))
                yield at.moved(piece.axis, inner)
        tails = {size % stride for size in bounds.sizes}
        for size in sorted(tails - {0}):
            tail = bounds.part(bounds.start.plus(full, stride), size, stride)
            with self.code.only_if(equal(rest, size) if len(tails) > 1 else None):
                yield at.moved(piece.axis, tail)

    def _shifted(self, loop: Loop, at: LoopContext, skew: Index) -> Iterator[LoopContext]:
        """A loop over full tiles, with the first and last moved inside. Short axes are peeled."""
        (piece,) = loop.pieces
        bounds, stride = at.axis_bounds[piece.axis], piece.stride
        short = sorted(size for size in bounds.sizes if size < stride)
        if max(bounds.sizes) >= stride:
            trip_count, _ = self.divmod(bounds.size.plus(skew).plus(stride - 1), stride)
            with (
                self.code.only_if(bounds.size >= stride if short else None),
                self.code.loop(loop.name, trip_count) as iteration,
            ):
                offset = ZERO.plus(iteration, stride).plus(skew, -1)
                offset = self.code.extreme(min, offset, bounds.size.plus(-stride))
                offset = self.code.extreme(max, offset, ZERO) if skew != ZERO else offset
                yield at.moved(piece.axis, bounds.part(bounds.start.plus(offset), stride, stride))
        for size in short:
            with self.code.only_if(equal(bounds.size, size) if len(bounds.sizes) > 1 else None):
                yield at.moved(piece.axis, bounds.part(bounds.start, size, stride))

    def settled(self, piece: Piece, at: LoopContext) -> Iterator[LoopContext]:
        """Inside an iteration of `piece`, branch on its size if a tile comes next."""
        return self._settle(at, [piece.axis] if self._before_tile(piece) else [])

    def narrow(self, bounds: TileBounds, piece: Piece, iteration: Index) -> TileBounds:
        """The bounds inside one iteration of `piece`."""
        stride = piece.stride
        sizes = {size % stride or stride for size in bounds.sizes}
        sizes |= {stride for size in bounds.sizes if size > stride}
        inner = bounds.part(bounds.start.plus(iteration, stride), max(sizes), stride)
        if len(sizes) == 1:
            return inner
        left = minimum(bounds.size.plus(iteration, -stride), stride)
        size = self.code.index(f"{piece.axis}.size", left)
        return replace(inner, size=size, sizes=frozenset(sizes))

    def _settle(self, at: LoopContext, axes: Sequence[str]) -> Iterator[LoopContext]:
        """Branch on each possible size, until the bounds of `axes` have constant sizes."""
        if not axes:
            yield at
            return
        bounds = at.axis_bounds[axes[0]]
        if bounds.tile:
            raise fixed_extent(axes[0])
        for size in sorted(bounds.sizes, reverse=True):
            known = at.moved(axes[0], bounds.part(bounds.start, size, bounds.span))
            with self.code.only_if(equal(bounds.size, size) if len(bounds.sizes) > 1 else None):
                yield from self._settle(known, axes[1:])


def fixed_extent(axis: str) -> ScheduleError:
    return ScheduleError(
        f"cannot vary the schedule's rows: the loops over {axis!r} need its extent. Split it, and "
        "keep the outermost piece serial, parallel or bound to blocks."
    )
