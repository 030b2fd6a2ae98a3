"""Tiled sums of products: each block takes one tile of the results through shared memory.

for each block: a tile of the results, or one part of its sum
  for each step of the depth            <- all threads copy both operands, some steps ahead
    each thread's register tile, by multiply-adds or by the warp's matrix instruction
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from autotune.compiler.ir import extents
from autotune.compiler.ir.definition import Stage
from autotune.compiler.ir.integers import ceil_div, power_of_two
from autotune.compiler.ir.loopir import GPU_LOAD_BYTES, WARP
from autotune.compiler.schedule.plan import Role
from autotune.compiler.targets.cuda import AMPERE
from autotune.search_space.defaults import gpu
from autotune.search_space.knobs import IllegalError, powers, switch
from autotune.search_space.rules.gpu.implicit_gemm import COLUMNS, DEPTH, ROWS, Factor, flat_of
from autotune.search_space.sketch import Sizes, Sketch, StageConfig

SIDES = (16, 256)  # the least and the most of a block's tile
MAX_SUMS = 64  # 32-bit accumulator registers of a thread; tensor cores can have twice as many
SPARE_REGISTERS = 64  # of a thread, for operands and addresses
BLOCK_REGISTERS = 64 << 10
MAX_LOADS = 32  # of one operand, by one thread in one step
MAX_UNROLLED = 256  # vector multiply-adds in one iteration of the inner loop over the depth
MAX_SLOTS = 6
SHORTEST_PART = 256  # terms
MAX_WORKSPACE_BYTES = 32 << 20  # for the parts' sums: about two waves of the largest tile


def tile_products(sketch: Sketch) -> None:
    for name, at in [(name, own.at) for name, own in sketch.configs.items() if own.closed]:
        if at and name not in sketch.tiled:
            _Product(sketch, sketch.stages[name], at[0])


class _Product:
    def __init__(self, sketch: Sketch, stage: Stage, root: str) -> None:
        self.sketch, self.stage = sketch, stage
        self.flat = flat = flat_of(sketch.definition, stage.name, root)
        self.choose, row = partial(sketch.choose, stage), flat.instruction
        values = switch(bool(row and row.feature in sketch.gpu.features))
        meaning = "whether a warp's matrix instruction multiplies"
        self.matrix = row if self.choose("tensor_cores", values, True, meaning) else None
        wanted = gpu.block_tile(sketch, flat.extents, flat.kept, (ROWS, COLUMNS))
        self.tile = {
            axis: self.choose(
                f"block_{side}", self._sizes(axis, *SIDES), size, f"{side} of a block's tile"
            )
            for axis, side, size in zip((ROWS, COLUMNS), ("rows", "columns"), wanted, strict=True)
        }
        self._choose_threads()
        deep = self.matrix.depth if self.matrix else 1
        depths = [n for n in self._sizes(DEPTH, 8, 128) if n >= deep and self._copies_are_small(n)]
        if not depths:
            raise IllegalError("a thread's share of each copy is small")
        size, matrix = max(own.stored.dtype.size for own in flat.factors), bool(self.matrix)
        wanted_depth = gpu.depth(sketch, self.tile[ROWS], self.tile[COLUMNS], size, matrix=matrix)
        meaning = "terms of both operands that shared memory holds for one step"
        self.tile[DEPTH] = depth = self.choose("depth", depths, wanted_depth, meaning)
        steps = ceil_div(flat.extents[DEPTH], depth)
        each = ceil_div(steps, parts := self._choose_parts(steps))
        slots = choose_slots(
            sketch, self.choose, min(MAX_SLOTS, int(each)), gpu.pipeline_stages(matrix=matrix)
        )
        multiple = depth if extents.is_dynamic(steps) else depth * each * parts
        self.pads_depth = bool(flat.extents[DEPTH] % multiple)
        sketch.edit(flat.definition(self.tile[ROWS], self.tile[COLUMNS], multiple))
        output = sketch.configs[root] = self._thread_tile()
        output.parallel, output.task = True, {axis: self.tile.get(axis, 1) for axis in flat.kept}
        sums = sketch.configs[stage.name] = self._thread_tile()
        vectors = math.prod(sums.unroll.values())
        sums.at, sums.instruction = (root, "task"), self.matrix
        sums.rounds_up = sums.in_order = True
        sums.unroll[DEPTH] = min(depth // deep, max(MAX_UNROLLED // vectors, 1))
        sums.block, sums.part = {DEPTH: depth}, {DEPTH: depth * each} if parts > 1 else {}
        for place, factor in enumerate(flat.factors):
            sketch.configs[f"{stage.name}.copy{place}"] = self._copy(factor, slots)

    def _sizes(self, axis: str, least: int, most: int) -> list[int]:
        return powers(
            least, min(max(power_of_two(extents.most(self.flat.extents[axis])), 16), most)
        )

    def _choose_threads(self) -> None:
        """Whole warps, in which each thread's sums fit its registers."""
        rows, columns = self.tile[ROWS], self.tile[COLUMNS]
        words = rows * columns * ceil_div(self.stage.values[0].dtype.size, 4)
        own_rows, own_columns = self.matrix.thread_tile if self.matrix else (1, 1)
        least = (own_rows, 2 * own_columns if self.matrix else 1)  # two instructions share a load
        shapes = [
            (down, across)
            for down in powers(8, min(rows // least[0], 64))
            for across in powers(4, min(columns // least[1], 32))
            if WARP <= down * across <= self.sketch.gpu.block_threads
            and words <= down * across * MAX_SUMS * (2 if self.matrix else 1)
            and words + down * across * SPARE_REGISTERS <= BLOCK_REGISTERS
        ]
        if not shapes:
            raise IllegalError("a thread's sums fit its registers")
        wanted = gpu.block_shape(rows, columns, matrix=bool(self.matrix))
        down = self.choose(
            "row_threads", sorted({n for n, _ in shapes}), wanted[0], "threads along its rows"
        )
        widths = [across for own, across in shapes if own == down]
        across = self.choose("column_threads", widths, wanted[1], "threads along its columns")
        self.shape, self.threads = {ROWS: down, COLUMNS: across}, down * across

    def _copies_are_small(self, depth: int) -> bool:
        tile = self.tile | {DEPTH: depth}
        return all(
            tile[each.side] * depth <= MAX_LOADS * self.threads * each.lanes
            and each.lanes <= tile[each.inner]
            for each in self.flat.factors
        )

    def _choose_parts(self, steps: int) -> int:
        flat = self.flat
        if extents.is_dynamic(flat.extents[DEPTH]):
            return 1
        size = self.tile[ROWS] * self.tile[COLUMNS] * self.stage.values[0].dtype.size
        tiles = math.prod(ceil_div(flat.extents[a], self.tile.get(a, 1)) for a in flat.kept)
        blocks = min(gpu.MAX_BLOCKS, MAX_WORKSPACE_BYTES // size)
        most = min(flat.extents[DEPTH] // SHORTEST_PART, 256, blocks // extents.most(tiles))
        counts = part_counts(steps, most)
        wanted = math.ceil(gpu.BUSY * self.sketch.gpu.processors / tiles)
        return self.choose(
            "parts", counts, wanted, "split-K factor: pieces of the sum for different blocks"
        )

    def _thread_tile(self) -> StageConfig:
        """A thread's columns are neighbours, so multiply-adds load them as one vector."""
        own = {axis: self.tile[axis] // threads for axis, threads in self.shape.items()}
        right = next(factor for factor in self.flat.factors if factor.side == COLUMNS)
        widest = GPU_LOAD_BYTES // right.operand.value.dtype.size if right.inner == COLUMNS else 1
        lanes = math.gcd(
            2 if self.matrix else widest, extents.grain(self.flat.extents[COLUMNS]), own[COLUMNS]
        )
        return StageConfig(
            vector=COLUMNS,
            lanes=lanes,
            unroll={ROWS: own[ROWS], COLUMNS: own[COLUMNS] // lanes},
            threads={
                ROWS: (self.shape[ROWS], Role.THREAD_Y),
                COLUMNS: (self.shape[COLUMNS], Role.THREAD_X),
            },
        )

    def _copy(self, factor: Factor, slots: int) -> StageConfig:
        inner, outer = factor.inner, DEPTH if factor.inner == factor.side else factor.side
        singly = self.flat.contraction.dot_product and inner == DEPTH and self.pads_depth
        lanes = 1 if singly else factor.lanes  # a vector of clamped words would be loaded by bytes
        own = shared_copy({a: self.tile[a] for a in (outer, inner)}, lanes, self.threads)
        own.at, own.pipeline_stages = (self.stage.name, f"{DEPTH}.block"), slots
        # Padding keeps the lines that a warp reads in different banks.
        padding = self.matrix.warp[0] if self.matrix else 0
        own.padding = GPU_LOAD_BYTES // factor.stored.dtype.size if inner == DEPTH else padding
        return own


def choose_slots(sketch: Sketch, choose: Callable[..., int], most: int, wanted: int) -> int:
    counts = range(1, (most if sketch.gpu.architecture >= AMPERE else 1) + 1)
    meaning = "pipeline stages in shared memory; above 1, copies are asynchronous"
    return choose("slots", counts, wanted, meaning)


def part_counts(steps: int, most: int) -> list[int]:
    """The split-K factors up to `most` that leave no part empty."""
    return [n for n in powers(1, max(most, 1)) if ceil_div(steps, n) * (n - 1) < steps]


def shared_copy(tile: Sizes, lanes: int, threads: int) -> StageConfig:
    """A copy of a matrix to shared memory by all of a block's threads, with coalesced loads."""
    (outer, rows), (inner, columns) = tile.items()
    lanes = math.gcd(lanes, columns)
    across = min(columns // lanes, threads)
    down = min(threads // across, rows)
    return StageConfig(
        vector=inner,
        lanes=lanes,
        unroll={outer: ceil_div(rows, down), inner: ceil_div(columns, across * lanes)},
        threads={outer: (down, Role.THREADS), inner: (across, Role.THREADS)},
    )
