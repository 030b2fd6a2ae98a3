"""Emits a stage's loops, and handles tails.

Each loop narrows the bounds of its axis. With a constant extent, the bounds can have only a few
sizes, all known here. Before straight-line code, the emitter branches on the size: full tiles get
code with no mask, and each tail gets its own code with a constant mask.

A dynamic axis has the same full tiles. A loop takes its tail a row or a vector at a time, and the
last vector has a mask that is computed at run time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, takewhile

from autotune.compiler.errors import ScheduleError
from autotune.compiler.ir.expr import Index, equal, minimum, op, where
from autotune.compiler.ir.integers import ceil_div, power_of_two
from autotune.compiler.ir.loopir import Barrier, Chunks
from autotune.compiler.lowering.builder import Builder
from autotune.compiler.lowering.context import ZERO, LoopContext, TileBounds
from autotune.compiler.schedule.plan import MAX_VERSIONS, Loop, Nest, Piece, Role, Tail, split_tile

MIN_BALANCED = 4  # rows of a tile; a shorter one has no tail of under half its rows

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

    def __init__(self, code: Builder, nest: Nest, block: Block, attached: Sequence[Nest]) -> None:
        """`attached` are the stages that are computed at the nest's loops."""
        self.code, self.block, self.on_gpu, loops = code, block, bool(block), nest.loops
        # A stage in whole tiles is the same for every tail, so branch on sizes only after it.
        self.eager = not any(other.rounds_up for other in attached)
        self.first: dict[str, Loop] = {}  # the outermost loop over each axis
        self.next: dict[Piece, Loop] = {}  # the next inner loop over each piece's axis
        for loop in reversed(loops):
            for piece in reversed(loop.pieces):
                if piece.axis in self.first:
                    self.next[piece] = self.first[piece.axis]
                self.first[piece.axis] = loop
        # By axis: the stride of its innermost unrolled loop. Sizes that round up to one multiple of
        # it can share code, since what lies inside that loop takes its size at run time.
        unrolled = (x for x in loops if x.role in (Role.UNROLL, Role.REPEAT, Role.MATRIX))
        self.widths = {loop.pieces[0].axis: loop.pieces[0].stride for loop in unrolled}
        # No loop over a tail may enclose split-K's counter, which each task must reach once, or a
        # scan's carry, which only a serial loop along the scan passes on.
        serial = {p.axis for x in loops if x.role is Role.SERIAL for p in x.pieces}
        holds_carry = nest.stage.scan is not None and nest.stage.scan.axis not in serial
        self.takes_tails_whole = holds_carry or any(other.parallel for other in attached)
        self.versioned = {p.axis for x in loops if x.tail is Tail.VERSION for p in x.pieces}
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
        if loop.role is Role.VECTOR:
            for settled in self._settle(at, [] if self.eager else [piece.axis]):
                yield replace(settled, vector=piece.axis, lanes=power_of_two(bounds.span))
        elif loop.role in (Role.UNROLL, Role.REPEAT):
            is_settled = self.eager or bounds.ragged
            for settled in self._settle(at, [] if is_settled else [piece.axis]):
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
            uneven = skew != ZERO or bounds.grain % piece.stride
            shifts = loop.tail is Tail.SHIFT and uneven
            yield from self._shifted(loop, at, skew) if shifts else self._peeled(loop, at)
        else:
            trip_count, _ = self.divmod(bounds.size.plus(piece.stride - 1), piece.stride)
            with self.code.loop(loop.name, trip_count) as iteration:
                yield at.moved(piece.axis, self.narrow(bounds, piece, iteration))

    def enter(
        self,
        loop: Loop,
        at: LoopContext,
        iteration: Index,
        chunks: Mapping[Piece, Chunks] | None = None,
    ) -> Iterator[LoopContext]:
        """Enter one iteration of a loop that the caller emits. `chunks` has its dynamic axes."""
        if not chunks:
            return self._enter(loop.pieces, at, iteration, at.extents([loop])[loop.name])
        numbers = {}
        for piece in loop.pieces[:0:-1]:
            if piece in chunks:
                count = self.code.index("chunks", chunks[piece].counts_at_run_time()[2])
                outer = self.code.index("q", iteration / count)
                numbers[piece] = self.code.index("chunk", iteration - outer * count)
            else:
                span = at.axis_bounds[piece.axis].span
                outer, numbers[piece] = self.divmod(iteration, ceil_div(span, piece.stride) or 1)
            iteration = outer
        numbers[loop.pieces[0]] = iteration

        def descend(own: Loop, here: LoopContext) -> Iterator[LoopContext]:
            (piece,) = own.pieces
            if piece in chunks:
                return self._enter_chunk(piece, chunks[piece], here, numbers[piece])
            return self.enter(own, here, numbers[piece])

        return walk(descend, [replace(loop, pieces=(piece,)) for piece in loop.pieces], at)

    def enter_part(self, loop: Loop, at: LoopContext, part: Index) -> Iterator[LoopContext]:
        """Enter one part of a split reduction. A dynamic axis is shared evenly at each size."""
        piece, *others = loop.pieces
        bounds, inner, grain = at.axis_bounds[piece.axis], self.next.get(piece), 0
        while inner and inner.role is Role.SERIAL:
            grain, inner = inner.pieces[0].stride, self.next.get(inner.pieces[0])
        if others or not (bounds.ragged and grain) or piece.stride % grain:
            yield from self.enter(loop, at, part)
            return
        code, step = self.code, grain * at.extents([loop])[loop.name]
        tiles, _ = self.divmod(bounds.size.plus(step - 1), step)
        start = ZERO.plus(code.index("tile", tiles * part), grain)
        size = code.extreme(min, bounds.size.plus(start, -1), ZERO.plus(tiles, grain))
        sizes = range(unit := math.gcd(bounds.grain, grain), piece.stride + 1, unit)
        with code.only_if(size > 0):
            yield at.moved(
                piece.axis, bounds.ragged_part(bounds.start.plus(start), size, sizes, piece.stride)
            )

    def _enter_chunk(
        self, piece: Piece, chunks: Chunks, at: LoopContext, number: Index
    ) -> Iterator[LoopContext]:
        """First come the chunks of full tiles, and then the leftovers."""
        code, whole = self.code, at.axis_bounds[piece.axis]
        tile, stride, grain = chunks.tile, chunks.stride, chunks.grain
        if tile == 1:
            yield from self.settled(piece, at.moved(piece.axis, self.narrow(whole, piece, number)))
            return
        tiles, full_chunks = (
            code.index("chunks", each) for each in chunks.counts_at_run_time()[:2]
        )
        with code.only_if(number < full_chunks if grain < tile else None):
            sizes = frozenset(range(tile, min(stride, whole.span) + 1, tile))
            bounds = whole.part(ZERO.plus(number, stride), tile, stride)
            if len(sizes) > 1:
                left = minimum(ZERO.plus(tiles, tile).plus(number, -stride), stride)
                bounds = replace(bounds, size=code.index(f"{piece.axis}.size", left), sizes=sizes)
            yield from self.settled(piece, at.moved(piece.axis, bounds))
        if grain < tile:
            with code.only_if(number >= full_chunks):
                start = ZERO.plus(tiles, tile).plus(number.plus(full_chunks, -1), grain)
                yield at.moved(piece.axis, whole.part(start, grain, stride))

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
        extent = ceil_div(bounds.span, piece.stride)
        own, rest = self.divmod(iteration, count // extent) if extent > 1 else (ZERO, iteration)
        inner = self.narrow(bounds, piece, own)
        can_be_empty = ceil_div(bounds.least, piece.stride) < extent
        has_elements = bounds.size > ZERO.plus(own, piece.stride)
        with self.code.only_if(has_elements if can_be_empty else None):
            for settled in self.settled(piece, at.moved(piece.axis, inner)):
                yield from self._enter(pieces[1:], settled, rest, count // extent)

    def _before_tile(self, piece: Piece) -> bool:
        return self.eager and piece in self.next and self.next[piece].needs_constant_extent

    def _unrolled(self, loop: Loop, at: LoopContext) -> Iterator[LoopContext]:
        (piece,) = loop.pieces
        bounds = at.axis_bounds[piece.axis]
        for iteration, offset in enumerate(range(0, bounds.most, piece.stride)):
            start, size = bounds.start.plus(offset), min(piece.stride, bounds.most - offset)
            inner = bounds.part(start, size, piece.stride)
            if bounds.ragged and bounds.least - offset < size:
                grain, left = math.gcd(bounds.grain, piece.stride), bounds.size.plus(-offset)
                if bounds.most - offset > size:
                    left = self.code.extreme(min, left, Index(size))
                sizes = range(max(bounds.least - offset, grain), size + 1, grain)
                inner = bounds.ragged_part(start, left, sizes, piece.stride)
            if bounds.gap:
                shift = Index(-offset).plus(bounds.gap, iteration)
                inner = replace(inner, start=inner.start.plus(shift), shift=shift)
            iterations = {**at.unrolled_iterations, loop.name: iteration}
            # Only the reader of a rounded-up tile comes here with no trip count settled.
            with self.code.only_if(bounds.size > offset if bounds.least <= offset else None):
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
        own = min(bounds.most, piece.stride)  # smaller in a dynamic axis's leftover chunk
        if bounds.grain % own:
            raise fixed_extent(piece.axis)
        if bounds.least < threads * piece.stride:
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
        if self._shares_last_tile(piece, bounds):
            yield from self._balanced(loop, at, full, rest)
            return
        is_one_tile = bounds.ragged and bounds.most <= stride  # so its start is known to be aligned
        if bounds.most >= stride:
            with self.code.loop(loop.name, full) as counter:
                iteration = ZERO if is_one_tile else counter
                inner = bounds.part(bounds.start.plus(iteration, stride), stride, stride)
                step = self.next[piece].pieces[0].stride
                if loop.name in self.spread and stride % step == 0:
                    start = bounds.start.plus(iteration, step)
                    inner = replace(inner, start=start, gap=ZERO.plus(full, step))
                yield at.moved(piece.axis, inner)
        if bounds.ragged:
            start = bounds.start if is_one_tile else bounds.start.plus(full, stride)
            yield from self._leftovers(piece.axis, at, start, rest, stride)
            return
        tails = {size % stride for size in bounds.sizes}
        for size in sorted(tails - {0}):
            tail = bounds.part(bounds.start.plus(full, stride), size, stride)
            with self.code.only_if(equal(rest, size) if len(tails) > 1 else None):
                yield at.moved(piece.axis, tail)

    def _shares_last_tile(self, piece: Piece, bounds: TileBounds) -> bool:
        has_versions = piece.axis in self.versioned and self.widths.get(piece.axis) == 1
        has_both = bounds.ragged and bounds.grain == 1 and bounds.most > piece.stride
        fits = MIN_BALANCED <= piece.stride <= MAX_VERSIONS + 1 and not self.takes_tails_whole
        return has_versions and has_both and fits

    def _balanced(
        self, loop: Loop, at: LoopContext, full: Index, rest: Index
    ) -> Iterator[LoopContext]:
        """A tail too short to keep the multipliers busy shares the last full tile's rows evenly."""
        code, (axis, stride) = self.code, (loop.pieces[0].axis, loop.pieces[0].stride)
        bounds, is_short = at.axis_bounds[axis], (rest > 0) & (rest < stride // 2) & (full > 0)
        shares = code.index("shares", where(is_short, Index(1), 0))
        full, rest = full.plus(shares, -1), rest.plus(shares, stride)
        with code.loop(loop.name, full) as iteration:
            yield at.moved(axis, bounds.part(bounds.start.plus(iteration, stride), stride, stride))
        with code.only_if(rest > 0), code.loop(f"{axis}.tail", shares.plus(1)) as step:
            size = code.index(f"{axis}.size", op("shift_right", rest.plus(step), shares))
            skipped = code.index("skipped", where(step > 0, rest.plus(size, -1), 0))
            start = bounds.start.plus(full, stride).plus(skipped)
            part = bounds.ragged_part(start, size, range(1, stride), stride)
            yield from self._versions(axis, at.moved(axis, part))

    def _leftovers(
        self, axis: str, at: LoopContext, start: Index, rest: Index, tile: int
    ) -> Iterator[LoopContext]:
        """The last `rest` elements of a dynamic axis. They fill no `tile`, and may be none."""
        code, bounds = self.code, at.axis_bounds[axis]
        grain = math.gcd(bounds.grain, tile)
        longest = min(tile - grain, bounds.most)
        at_once = self.widths.get(axis, tile) * (MAX_VERSIONS if axis in self.versioned else 1)
        if longest > at_once and not self.takes_tails_whole:
            grain = math.gcd(grain, at_once)
            trip_count, _ = self.divmod(rest.plus(at_once - 1), at_once)
            with code.loop(f"{axis}.tail", trip_count) as step:
                sizes, size = range(grain, at_once + 1, grain), rest.plus(step, -at_once)
                size = code.extreme(min, size, Index(at_once)) if len(sizes) > 1 else size
                part = bounds.ragged_part(start.plus(step, at_once), size, sizes, tile)
                yield from self._versions(axis, at.moved(axis, part))
        elif longest:
            with code.only_if(rest > 0):
                part = bounds.ragged_part(start, rest, range(grain, longest + 1, grain), tile)
                yield from self._versions(axis, at.moved(axis, part))

    def _versions(self, axis: str, at: LoopContext) -> Iterator[LoopContext]:
        """Branch on the size of an axis, until its unrolled loops have constant trip counts."""
        bounds = at.axis_bounds[axis]
        width = self.widths.get(axis, bounds.span) if bounds.ragged else 1
        groups = [[*own] for _, own in groupby(sorted(bounds.sizes), lambda n: ceil_div(n, width))]
        for first, *others in reversed(groups):
            last = max(others, default=first)
            sizes = range(first, last + 1, others[0] - first if others else 1)
            size, known = (
                bounds.size,
                bounds.ragged_part(bounds.start, bounds.size, sizes, bounds.span),
            )
            test = (size >= first) & (size <= last) if others else equal(size, first)
            with self.code.only_if(test if len(groups) > 1 else None):
                yield at.moved(axis, known)

    def _shifted(self, loop: Loop, at: LoopContext, skew: Index) -> Iterator[LoopContext]:
        """A loop over full tiles, with the first and last moved inside. Short axes are peeled."""
        (piece,) = loop.pieces
        bounds, stride = at.axis_bounds[piece.axis], piece.stride
        short = sorted(
            takewhile(stride.__gt__, bounds.sizes if bounds.ragged else sorted(bounds.sizes))
        )
        if bounds.most >= stride:
            trip_count, _ = self.divmod(bounds.size.plus(skew).plus(stride - 1), stride)
            with (
                self.code.only_if(bounds.size >= stride if short else None),
                self.code.loop(loop.name, trip_count) as iteration,
            ):
                offset = ZERO.plus(iteration, stride).plus(skew, -1)
                offset = self.code.extreme(min, offset, bounds.size.plus(-stride))
                offset = self.code.extreme(max, offset, ZERO) if skew != ZERO else offset
                yield at.moved(piece.axis, bounds.part(bounds.start.plus(offset), stride, stride))
        if short and bounds.ragged:
            with self.code.only_if(bounds.size < stride):
                yield from self._leftovers(piece.axis, at, bounds.start, bounds.size, stride)
            return
        for size in short:
            with self.code.only_if(equal(bounds.size, size) if len(bounds.sizes) > 1 else None):
                yield at.moved(piece.axis, bounds.part(bounds.start, size, stride))

    def settled(self, piece: Piece, at: LoopContext) -> Iterator[LoopContext]:
        """Inside an iteration of `piece`, branch on its size if a tile comes next."""
        return self._settle(at, [piece.axis] if self._before_tile(piece) else [])

    def narrow(self, bounds: TileBounds, piece: Piece, iteration: Index) -> TileBounds:
        """The bounds inside one iteration of `piece`."""
        stride, start = piece.stride, bounds.start.plus(iteration, piece.stride)
        if isinstance(bounds.sizes, range):
            if bounds.most <= stride:
                return bounds.ragged_part(bounds.start, bounds.size, bounds.sizes, stride)
            grain = math.gcd(bounds.grain, stride)
            size = self.code.extreme(min, bounds.size.plus(iteration, -stride), Index(stride))
            return bounds.ragged_part(start, size, range(grain, stride + 1, grain), stride)
        sizes = {size % stride or stride for size in bounds.sizes}
        sizes |= {stride for size in bounds.sizes if size > stride}
        inner = bounds.part(start, max(sizes), stride)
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
        for known in self._tiles(axes[0], at):
            yield from self._settle(known, axes[1:])

    def _tiles(self, axis: str, at: LoopContext) -> Iterator[LoopContext]:
        """The one tile of an axis. A reduction's must stay one, since it may be the first."""
        bounds, span = at.axis_bounds[axis], at.axis_bounds[axis].span
        if not bounds.ragged or self.first[axis].reduced or axis not in self.widths:
            yield from self._versions(axis, at)
            return
        if bounds.most == span:
            with self.code.only_if(equal(bounds.size, span)):
                yield at.moved(axis, bounds.part(bounds.start, span, span))
        with self.code.only_if(bounds.size < span if bounds.most == span else None):
            yield from self._leftovers(axis, at, bounds.start, bounds.size, span)


def fixed_extent(axis: str) -> ScheduleError:
    return ScheduleError(
        f"cannot lower the schedule: {axis!r} is dynamic, and may leave a thread only some of its "
        "neighbouring elements. Give each thread one element, or bind an outer piece to blocks."
    )
