"""Lowers a register tile's products to a warp's matrix instruction, fed by `ldmatrix`.

`ldmatrix` loads four squares, each of 8 lines of 16 bytes, and gives each thread 4 bytes of each.
The loop IR calls it "squares", or "turned_squares" if it transposes them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from autotune.compiler.ir.definition import Read
from autotune.compiler.ir.expr import Expr, Index, Op, op
from autotune.compiler.ir.loopir import Intrinsic, Load, pick_lanes
from autotune.compiler.lowering.context import ZERO, LoopContext, TileBounds
from autotune.compiler.lowering.reduction import Reduction
from autotune.compiler.lowering.storage import Storage
from autotune.compiler.lowering.threads import Threads
from autotune.compiler.schedule.matching import operands
from autotune.compiler.schedule.plan import Loop, Role
from autotune.compiler.targets.instructions import Digit, Fragment, offsets

LINES = 8  # of a square

Place = Callable[[Index, Index], Index]  # (square, line) to an offset along a kept axis


@dataclass(frozen=True)
class TensorCores:
    threads: Threads
    storages: Mapping[str, Storage]

    def __call__(
        self, reduction: Reduction, loops: Sequence[Loop], at: LoopContext, state: Storage
    ) -> None:
        """`loops` are the matrix loop and the kept ones inside it."""
        code, threads, depth = reduction.code, self.threads, loops[0].pieces[0].axis
        across, down = (
            next(loop.pieces[0] for loop in loops if loop.role is role)
            for role in (Role.THREAD_X, Role.THREAD_Y)
        )
        (width, height), lanes = threads.shape, across.stride
        instruction = reduction.nest.instruction
        assert instruction
        (warp_rows, warp_columns), (tall, wide) = instruction.warp, instruction.thread_tile
        factors = operands(reduction.nest.stage, instruction)
        *reads, last = sorted(factors, key=lambda read: across.axis in read.plain_axes)

        def row(square: Index, line: Index) -> Index:
            return line.plus(square, height).plus(threads.warp[1], warp_rows)

        def column(square: Index, line: Index) -> Index:
            """With one lane, a thread's two columns are in two consecutive unrolled iterations."""
            pair, odd = reduction.loop_emitter.divmod(line, wide) if lanes == 1 else (line, ZERO)
            first = pair.plus(square, wide * width).plus(threads.warp[0], warp_columns * lanes)
            return first.plus(odd, width)

        rows = at.axis_bounds[down.axis].span // height
        points = [state.at(reduction.point, here)[0] for here in reduction.points(loops, at)]
        count = len(points) // rows  # vectors in one row of this thread's tile
        lefts = [_Operand(self, reduction, each, at, down.axis, depth, row, True) for each in reads]
        right = _Operand(self, reduction, last, at, across.axis, depth, column, lanes == 2)
        # Four squares are the right operands of two instructions.
        size, twice = instruction.right.size, Digit("n", 2, instruction.shape[1])
        both = replace(instruction.right, lanes=(twice, *instruction.right.lanes))
        fours = (right.load(both, "n", j) for j in range(0, count * lanes // wide, 2))
        columns = [pick_lanes(four, first, size) for four in fours for first in (0, size)]
        for i, left in product(range(0, rows, tall), lefts):
            own = left.load(instruction.left, "m", i)
            for j, theirs in enumerate(columns):
                part = slice(wide * j // lanes, wide * (j + 1) // lanes)
                places = [p for h in range(i, i + tall) for p in points[h * count :][:count][part]]
                before = op("pack", *(pick_lanes(p, n) for p in places for n in range(lanes)))
                sums = Intrinsic(
                    instruction.name, (own, theirs, before), before.dtype, before.lanes
                )
                after = code.let("sums", sums)
                firsts = range(0, after.lanes, lanes)
                code.assign(places, [pick_lanes(after, n, lanes) for n in firsts])


@dataclass(frozen=True)
class _Operand:
    cores: TensorCores
    reduction: Reduction
    read: Read
    at: LoopContext
    kept: str
    depth: str
    place: Place
    dense: bool  # a square's lines are neighbours along the kept axis

    def load(self, fragment: Fragment, axis: str, first: int) -> Expr:
        """Load a fragment of four squares, two deep by two along `axis`, from square `first`."""
        code, divmod = self.reduction.code, self.reduction.loop_emitter.divmod
        dtype, lane, each = fragment.dtype, self.cores.threads.lane, fragment.size
        if self.cores.storages[self.read.source.name].private:
            return self._held(fragment, first)
        # The square and line whose address this thread supplies.
        number, line = divmod(lane, LINES)
        major, minor = divmod(number, 2)
        square, deep = (major, minor) if fragment.lanes[0].axis == axis else (minor, major)
        square, deep = square.plus(first), ZERO.plus(deep, each)
        straight = self._load(self.place(square, line), deep, self.depth, each)
        transposed = self._load(self.place(square, ZERO), deep.plus(line), self.kept, each)
        if straight.stride == 1 and straight.alignment == each:
            value: Expr = Op("squares", (straight,), dtype, each)
        elif (
            self.dense
            and dtype.size == 2
            and transposed.stride == 1
            and transposed.alignment == each
        ):
            value = Op("turned_squares", (transposed,), dtype, each)
        else:  # each thread fetches its own elements
            line, word = divmod(lane, fragment.threads[-1].extent)
            start = ZERO.plus(word, fragment.threads[-1].stride)
            elements = (
                self._load(self.place(Index(first + kept // LINES), line), start.plus(k))
                for kept, k in zip(*(offsets(fragment.lanes, a) for a in (axis, "k")), strict=True)
            )
            value = op("pack", *elements)
        rounds = fragment.conversion != "cast"  # the instruction itself only widens
        return code.let("squares", op(fragment.conversion, value) if rounds else value)

    def _held(self, fragment: Fragment, first: int) -> Expr:
        """A left fragment from the thread's own registers, where an earlier product's sums lay."""
        word, height = fragment.lanes[-1].extent, self.cores.threads.shape[1]
        starts = [*zip(*(offsets(fragment.lanes, axis) for axis in "mk"), strict=True)][::word]
        words = (
            self._load(Index((first + m // LINES) * height), Index(k), self.depth, word)
            for m, k in starts
        )
        return op("pack", *(pick_lanes(each, lane) for each in words for lane in range(word)))

    def _load(self, kept: Index, deep: Index, vector: str | None = None, lanes: int = 1) -> Load:
        axis_bounds = dict(self.at.axis_bounds)
        for axis, offset in ((self.kept, kept), (self.depth, deep)):
            axis_bounds[axis] = TileBounds.whole(lanes, axis_bounds[axis].start.plus(offset))
        indices = tuple(index for index in self.read.indices if isinstance(index, Index))
        return self.cores.storages[self.read.source.name].at(
            indices, LoopContext(axis_bounds, vector, lanes)
        )[self.read.field]
