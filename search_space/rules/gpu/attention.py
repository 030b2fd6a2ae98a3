"""Attention in one launch, as in FlashAttention-2. No score reaches global memory.

for each block: a tile of queries, and all their keys or one part of them
  all threads copy the queries
  for each tile of keys that the mask leaves   <- all threads copy keys and values, a step ahead
    scores, maximum, exponentials, total and weighted sum, in each thread's registers
    rescale the state, and add the tile's

Queries lie along thread.y. Keys, and then the result's columns, lie along thread.x. With tensor
cores that is four threads wide, so a warp has whole rows and its exponentials stay in registers.
"""

from __future__ import annotations

import math
from functools import partial

from autotune.compiler.ir.definition import Stage
from autotune.compiler.ir.extents import grain, most
from autotune.compiler.ir.integers import ceil_div, power_of_two
from autotune.compiler.ir.loopir import GPU_LOAD_BYTES, WARP
from autotune.compiler.schedule.plan import Role
from autotune.compiler.targets.cuda import AMPERE
from autotune.compiler.transforms.attention import attention_in
from autotune.search_space.defaults import gpu
from autotune.search_space.knobs import powers, switch
from autotune.search_space.rules.gpu.attention_tiles import KEYS, Copy, Tiles, tiles_of
from autotune.search_space.rules.gpu.products import (
    MAX_BLOCKS,
    MAX_UNROLLED,
    MAX_WORKSPACE_BYTES,
    shared_copy,
)
from autotune.search_space.rules.tile_keys import MEANING
from autotune.search_space.sketch import Sketch, StageConfig

TILES = (32, 64, 128)  # keys
MAX_ROWS, MAX_COLUMNS, MAX_THREADS, MAX_SLOTS = 128, 256, 256, 3  # of a block
MAX_SCORES, MAX_SUMS = 32, 64  # of one thread; it holds the sums twice, for a tile and for all
SPARE_SHARED_BYTES = 6 << 10  # for warps to combine their maxima and totals
MATRIX_WIDTH, MATRIX_LANES = 4, 2  # the threads along a row of an instruction's sums, and theirs

Shape = tuple[int, int, int]  # a block's rows, and its threads along the rows and along the keys


def tile_attention(sketch: Sketch) -> None:
    if not (found := attention_in(sketch.definition)):
        return
    sizes = (size for size in TILES if size <= max(power_of_two(most(found.keys)), TILES[0]))
    every = (_Launch(sketch, tiles_of(sketch.definition, size)) for size in sizes)
    launches = {own.tiles.tile: own for own in every if own.tiles.axes and own.shapes(matrix=False)}
    wanted = partial(_default_tile, launches)
    if tile := sketch.decisions.choose(KEYS, [0, *launches], wanted, MEANING):
        launches[tile].schedule()


def _default_tile(launches: dict[int, _Launch]) -> int:
    """The usual one, unless the usual block would then have a multiprocessor to itself."""
    first, *_ = launches.values()
    usual = launches.get(gpu.KEY_TILE, first)
    matrix = usual.can_use_tensor_cores
    needed = usual.shared_bytes(gpu.attention_block(usual.rows, matrix=matrix), 2, matrix=matrix)
    is_roomy = 2 * needed <= usual.sketch.gpu.shared_bytes
    return (usual if is_roomy and matrix == first.can_use_tensor_cores else first).tiles.tile


class _Launch:
    def __init__(self, sketch: Sketch, tiles: Tiles) -> None:
        self.sketch, self.tiles = sketch, tiles
        self.choose = partial(sketch.choose, tiles.online)

    @property
    def rows(self) -> int:
        return min(power_of_two(most(self.tiles.rows.extent)), MAX_ROWS) if self.tiles.rows else 1

    @property
    def can_use_tensor_cores(self) -> bool:
        rows, features = self.tiles.instructions.values(), self.sketch.gpu.features
        return bool(rows and all(x.feature in features for x in rows) and self.shapes(matrix=True))

    def shapes(self, *, matrix: bool) -> list[Shape]:
        """Whole warps, whose tiles fit their registers and shared memory."""
        keys, room = self.tiles.tile, self.sketch.gpu.shared_bytes
        return [
            (rows, down, across)
            for rows in powers(16 if matrix else 1, max(self.rows, 16 if matrix else 1))
            for down in (powers(8, rows // 2) if matrix else powers(1, rows))
            for across in ([MATRIX_WIDTH] if matrix else powers(8, keys))
            if WARP <= down * across <= MAX_THREADS
            and rows * keys <= MAX_SCORES * down * across
            and rows * self._columns((rows, down, across), matrix) <= MAX_SUMS * down * across
            and self.shared_bytes((rows, down, across), 1, matrix=matrix) <= room
        ]

    def _lanes(self, across: int, matrix: bool) -> int:
        """How many neighbouring columns a thread has."""
        extent = self.tiles.columns.extent
        widest = MATRIX_LANES if matrix else min(4, power_of_two(ceil_div(most(extent), across)))
        return math.gcd(widest, grain(extent))

    def _columns(self, shape: Shape, matrix: bool) -> int:
        """A block's. If the result has more, several blocks each compute the scores."""
        unit = 4 * MATRIX_WIDTH if matrix else shape[2] * self._lanes(shape[2], matrix)
        extent = most(self.tiles.columns.extent)
        blocks = ceil_div(extent, MAX_COLUMNS // 2 if matrix else MAX_COLUMNS)
        return ceil_div(extent, blocks * unit) * unit

    def _spans(self, stage: str, shape: Shape, matrix: bool) -> dict[str, int]:
        return self.tiles.spans(stage, shape[0], self._columns(shape, matrix), matrix=matrix)

    def _moves(self, copy: Copy) -> bool:
        """Whether each tile has other elements of it."""
        own = self.tiles.axes[copy.stage]
        return own[KEYS] in copy.axes or own.get(self.tiles.online.reduced[0].name) in copy.axes

    def shared_bytes(self, shape: Shape, slots: int, *, matrix: bool) -> int:
        tiles, total = self.tiles, SPARE_SHARED_BYTES
        for copy in tiles.copies:
            *outer, inner = (self._spans(copy.stage, shape, matrix).get(a, 1) for a in copy.axes)
            size = math.prod(outer) * (inner * copy.dtype.size + GPU_LOAD_BYTES)
            total += size * (slots if self._moves(copy) else 1)
        if not (matrix and tiles.mixed.name in tiles.instructions):  # the exponentials
            total += shape[0] * (tiles.tile * tiles.mixed.values[0].dtype.size + GPU_LOAD_BYTES)
        return total

    def schedule(self) -> None:
        sketch, tiles = self.sketch, self.tiles
        meaning = "whether a warp's matrix instruction multiplies"
        matrix = self.choose("tensor_cores", switch(self.can_use_tensor_cores), True, meaning)
        shape = self._choose_shape(matrix)
        (over,), online = tiles.online.reduced, tiles.online.name
        task = self._spans(tiles.root.name, shape, matrix)
        parts = self._choose_parts(task)
        each, room = ceil_div(most(over.extent), parts), sketch.gpu.shared_bytes
        counts = range(1, min(MAX_SLOTS if sketch.gpu.architecture >= AMPERE else 1, each) + 1)
        fitting = [n for n in counts if self.shared_bytes(shape, n, matrix=matrix) <= room]
        meaning = "pipeline stages in shared memory; above 1, copies are asynchronous"
        slots = self.choose("slots", fitting if tiles.copies else [1], 2, meaning)

        sketch.edit(tiles.definition(shape[0], self._columns(shape, matrix), matrix=matrix))
        once, step = (online, f"{over.name}.block"), (online, f"{over.name}.term")
        step = step if each > 1 else once
        configs = {name: self._thread_tile(name, shape, matrix) for name in tiles.axes}
        if (split := f"{tiles.mixed.name}.split") in sketch.stages:
            configs[split] = self._thread_tile(tiles.mixed.name, shape, matrix, of_weights=True)
        root = configs.pop(tiles.root.name)
        root.parallel, root.task = True, {a.name: task.get(a.name, 1) for a in tiles.root.kept}
        for name, own in configs.items():
            own.at, own.rounds_up = step, True
            if name in tiles.stages and name != online and sketch.stages[name].reducer:
                self._reduce_in_order(sketch.stages[name], own, matrix)
        configs[online].at, configs[online].block = (tiles.root.name, "task"), {over.name: each}
        configs[online].part = {over.name: each} if parts > 1 else {}
        for copy in tiles.copies:
            spans, moves = self._spans(copy.stage, shape, matrix), self._moves(copy)
            sizes = {axis: spans[axis] for axis in copy.axes if axis in spans}
            configs[copy.name] = own = shared_copy(sizes, copy.lanes, shape[1] * shape[2])
            own.at, own.pipeline_stages = (step, slots) if moves else (once, 1)
            own.padding = GPU_LOAD_BYTES // copy.dtype.size
        sketch.tiled = frozenset(configs)
        for name, own in (*configs.items(), (tiles.root.name, root)):
            sketch.configs[name], own.closed = own, True

    def _choose_shape(self, matrix: bool) -> Shape:
        shapes, wanted = self.shapes(matrix=matrix), gpu.attention_block(self.rows, matrix=matrix)
        knobs = {
            "block_rows": "queries of a block's tile",
            "row_threads": "threads along its queries",
            "column_threads": "threads along its keys, and along its columns",
        }
        for place, (knob, meaning) in enumerate(knobs.items()):
            size = self.choose(knob, sorted({own[place] for own in shapes}), wanted[place], meaning)
            shapes = [own for own in shapes if own[place] == size]
        return shapes[0]

    def _choose_parts(self, task: dict[str, int]) -> int:
        tiles, steps = self.tiles, most(self.tiles.online.reduced[0].extent)
        blocks = math.prod(ceil_div(a.extent, task.get(a.name, 1)) for a in tiles.root.kept)
        size = math.prod(task.values()) * tiles.mixed.values[0].dtype.size
        limit = min(MAX_BLOCKS, MAX_WORKSPACE_BYTES // size) // most(blocks)
        counts = powers(1, max(min(steps // 2, limit), 1))
        counts = [n for n in counts if ceil_div(steps, n) * (n - 1) < steps]  # none is empty
        wanted = gpu.key_parts(self.sketch, blocks)
        return self.choose("parts", counts, wanted, "pieces of the keys for different blocks")

    def _thread_tile(
        self, stage: str, shape: Shape, matrix: bool, *, of_weights: bool = False
    ) -> StageConfig:
        tiles, (_, down, across), own = self.tiles, shape, StageConfig()
        names, spans = tiles.axes[stage], self._spans(stage, shape, matrix)
        if tiles.columns.name in names and not of_weights:
            own.vector, own.lanes = names[tiles.columns.name], self._lanes(across, matrix)
        else:
            own.vector, own.lanes = names[KEYS], MATRIX_LANES if matrix else 1
        own.threads[own.vector] = across, Role.THREAD_X
        if tiles.rows and tiles.rows.name in names:
            own.threads[names[tiles.rows.name]] = down, Role.THREAD_Y
        own.unroll = {axis: spans[axis] // own.tile(axis) for axis in own.threads}
        return own

    def _reduce_in_order(self, stage: Stage, own: StageConfig, matrix: bool) -> None:
        """A product takes its terms one after another, for all of a thread's tile."""
        if stage.reduced[-1].name in own.threads:
            return
        own.in_order, depth = True, stage.reduced[-1]
        own.instruction = self.tiles.instructions.get(stage.name) if matrix else None
        steps = max(MAX_UNROLLED // math.prod(own.unroll.values()), 1)
        if own.instruction:
            own.unroll[depth.name] = min(depth.extent // own.instruction.depth, steps)
        else:
            own.unroll[depth.name] = math.gcd(grain(depth.extent), power_of_two(steps) // 2 or 1, 8)
