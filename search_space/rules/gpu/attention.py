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
from autotune.compiler.ir.loopir import GPU_LOAD_BYTES
from autotune.compiler.schedule.plan import Role
from autotune.compiler.transforms.attention import attention_in
from autotune.search_space.defaults import gpu
from autotune.search_space.knobs import switch
from autotune.search_space.rules.gpu.attention_blocks import MATRIX_LANES, Blocks, Shape, blocks_of
from autotune.search_space.rules.gpu.attention_tiles import KEYS
from autotune.search_space.rules.gpu.products import (
    MAX_UNROLLED,
    MAX_WORKSPACE_BYTES,
    choose_slots,
    part_counts,
)
from autotune.search_space.rules.tile_keys import MEANING
from autotune.search_space.sketch import Sketch, StageConfig

TILES = (32, 64, 128)  # keys
MAX_SLOTS = 3


def tile_attention(sketch: Sketch) -> None:
    if not (found := attention_in(sketch.definition)):
        return
    sizes = (size for size in TILES if size <= max(power_of_two(most(found.keys)), TILES[0]))
    every = (blocks_of(sketch.definition, size, sketch.gpu) for size in sizes)
    options = {own.tiles.tile: own for own in every if own.tiles.axes and own.shapes(matrix=False)}
    if tile := sketch.decisions.choose(KEYS, [0, *options], partial(_default, options), MEANING):
        _Launch(sketch, options[tile]).schedule()


def _default(options: dict[int, Blocks]) -> int:
    """The usual tile, unless the usual block would then have a multiprocessor to itself."""
    first, *_ = options.values()
    usual = options.get(gpu.KEY_TILE, first)
    matrix = usual.can_use_tensor_cores
    needed = usual.shared_bytes(gpu.attention_block(usual.rows, matrix=matrix), 2, matrix=matrix)
    is_roomy = 2 * needed <= usual.gpu.shared_bytes
    return (usual if is_roomy and matrix == first.can_use_tensor_cores else first).tiles.tile


class _Launch:
    def __init__(self, sketch: Sketch, blocks: Blocks) -> None:
        self.sketch, self.blocks, self.tiles = sketch, blocks, blocks.tiles
        self.choose = partial(sketch.choose, self.tiles.online)

    def schedule(self) -> None:
        sketch, tiles = self.sketch, self.tiles
        meaning = "whether a warp's matrix instruction multiplies"
        matrix = self.choose(
            "tensor_cores", switch(self.blocks.can_use_tensor_cores), True, meaning
        )
        shape = self._choose_shape(matrix)
        (over,), online = tiles.online.reduced, tiles.online.name
        task = self.blocks.spans(tiles.root.name, shape, matrix)
        parts = self._choose_parts(task)
        each, room = ceil_div(most(over.extent), parts), sketch.gpu.shared_bytes
        counts = range(1, min(MAX_SLOTS, each) + 1) if tiles.copies else [1]
        fitting = (n for n in counts if self.blocks.shared_bytes(shape, n, matrix=matrix) <= room)
        slots = choose_slots(sketch, self.choose, max(fitting, default=1), 2)

        sketch.edit(tiles.definition(shape[0], self.blocks.columns(shape, matrix), matrix=matrix))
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
            configs[copy.name] = own = self.blocks.copy(copy, shape, matrix)
            own.at, own.pipeline_stages = (step, slots) if self.blocks.moves(copy) else (once, 1)
            own.padding = GPU_LOAD_BYTES // copy.dtype.size
        sketch.tiled = frozenset(configs)
        for name, own in (*configs.items(), (tiles.root.name, root)):
            sketch.configs[name], own.closed = own, True

    def _choose_shape(self, matrix: bool) -> Shape:
        shapes = self.blocks.shapes(matrix=matrix)
        wanted = gpu.attention_block(self.blocks.rows, matrix=matrix)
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
        limit = min(gpu.MAX_BLOCKS, MAX_WORKSPACE_BYTES // size) // most(blocks)
        counts = part_counts(steps, min(steps // 2, limit))
        wanted = gpu.key_parts(self.sketch, blocks)
        return self.choose("parts", counts, wanted, "pieces of the keys for different blocks")

    def _thread_tile(
        self, stage: str, shape: Shape, matrix: bool, *, of_weights: bool = False
    ) -> StageConfig:
        tiles, (_, down, across), own = self.tiles, shape, StageConfig()
        names, spans = tiles.axes[stage], self.blocks.spans(stage, shape, matrix)
        if tiles.columns.name in names and not of_weights:
            own.vector, own.lanes = names[tiles.columns.name], self.blocks.lanes(across, matrix)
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
