"""The shapes that a GPU block can have for tiled attention, and what each needs."""

from __future__ import annotations

import math
from functools import cache, lru_cache

from autotune.compiler.ir.definition import Definition
from autotune.compiler.ir.extents import grain, most
from autotune.compiler.ir.integers import ceil_div, power_of_two
from autotune.compiler.ir.loopir import GPU_LOAD_BYTES, WARP
from autotune.compiler.targets.cuda import CudaTarget
from autotune.search_space.knobs import powers
from autotune.search_space.rules.gpu.attention_tiles import KEYS, Copy, Tiles
from autotune.search_space.rules.gpu.products import shared_copy
from autotune.search_space.sketch import StageConfig

MAX_ROWS, MAX_COLUMNS, MAX_THREADS = 128, 256, 256  # of a block
MAX_SCORES, MAX_SUMS = 32, 64  # of one thread; it holds the sums twice, for a tile and for all
MAX_LOADS = 128  # of one operand, by one thread for one tile
SPARE_SHARED_BYTES = 6 << 10  # for warps to combine their maxima and totals
MATRIX_WIDTH, MATRIX_LANES = 4, 2  # the threads along a row of an instruction's sums, and theirs

Shape = tuple[int, int, int]  # a block's rows, and its threads along the rows and along the keys


class Blocks:
    """In each method, `matrix` says whether tensor cores multiply."""

    def __init__(self, definition: Definition, tile: int, gpu: CudaTarget) -> None:
        self.tiles, self.gpu, self.shapes = Tiles(definition, tile), gpu, cache(self._shapes)

    @property
    def rows(self) -> int:
        return min(power_of_two(most(self.tiles.rows.extent)), MAX_ROWS) if self.tiles.rows else 1

    @property
    def can_use_tensor_cores(self) -> bool:
        rows, features = self.tiles.instructions.values(), self.gpu.features
        return bool(rows and all(x.feature in features for x in rows) and self.shapes(matrix=True))

    def _shapes(self, *, matrix: bool) -> list[Shape]:
        """Whole warps, whose tiles fit their registers and shared memory."""
        keys, room = self.tiles.tile, self.gpu.shared_bytes
        return [
            (rows, down, across)
            for rows in powers(16 if matrix else 1, max(self.rows, 16 if matrix else 1))
            for down in (powers(8, rows // 2) if matrix else powers(1, rows))
            for across in ([MATRIX_WIDTH] if matrix else powers(8, keys))
            if WARP <= down * across <= MAX_THREADS
            and rows * keys <= MAX_SCORES * down * across
            and rows * self.columns((rows, down, across), matrix) <= MAX_SUMS * down * across
            and self.shared_bytes((rows, down, across), 1, matrix=matrix) <= room
            and all(
                math.prod(self.copy(copy, (rows, down, across), matrix).unroll.values())
                <= MAX_LOADS
                for copy in self.tiles.copies
            )
        ]

    def lanes(self, across: int, matrix: bool) -> int:
        """How many neighbouring columns a thread has."""
        extent = self.tiles.columns.extent
        widest = MATRIX_LANES if matrix else min(4, power_of_two(ceil_div(most(extent), across)))
        return math.gcd(widest, grain(extent))

    def columns(self, shape: Shape, matrix: bool) -> int:
        """A block's. If the result has more, several blocks each compute the scores."""
        unit = 4 * MATRIX_WIDTH if matrix else shape[2] * self.lanes(shape[2], matrix)
        extent = most(self.tiles.columns.extent)
        blocks = ceil_div(extent, MAX_COLUMNS // 2 if matrix else MAX_COLUMNS)
        return ceil_div(extent, blocks * unit) * unit

    def spans(self, stage: str, shape: Shape, matrix: bool) -> dict[str, int]:
        return self.tiles.spans(stage, shape[0], self.columns(shape, matrix), matrix=matrix)

    def copy(self, copy: Copy, shape: Shape, matrix: bool) -> StageConfig:
        spans = self.spans(copy.stage, shape, matrix)
        sizes = {axis: spans[axis] for axis in copy.axes if axis in spans}
        return shared_copy(sizes, copy.lanes, shape[1] * shape[2])

    def moves(self, copy: Copy) -> bool:
        """Whether each tile has other elements of it."""
        own = self.tiles.axes[copy.stage]
        return own[KEYS] in copy.axes or own.get(self.tiles.online.reduced[0].name) in copy.axes

    def shared_bytes(self, shape: Shape, slots: int, *, matrix: bool) -> int:
        tiles, total = self.tiles, SPARE_SHARED_BYTES
        for copy in tiles.copies:
            *outer, inner = (self.spans(copy.stage, shape, matrix).get(a, 1) for a in copy.axes)
            size = math.prod(outer) * (inner * copy.dtype.size + GPU_LOAD_BYTES)
            total += size * (slots if self.moves(copy) else 1)
        if not (matrix and tiles.mixed.name in tiles.instructions):  # the exponentials
            total += shape[0] * (tiles.tile * tiles.mixed.values[0].dtype.size + GPU_LOAD_BYTES)
        return total


blocks_of = lru_cache(maxsize=64)(Blocks)
