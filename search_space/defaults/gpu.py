"""The defaults for a GPU. Their sizes are from searches around them on an H200."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

from autotune.compiler.ir.definition import Stage
from autotune.compiler.ir.integers import ceil_div, power_of_two
from autotune.compiler.ir.loopir import GPU_LOAD_BYTES, WARP
from autotune.search_space.analysis.contraction import Contraction
from autotune.search_space.analysis.costs import times_read
from autotune.search_space.analysis.strides import contiguous_axes
from autotune.search_space.analysis.sweep import Sweep
from autotune.search_space.sketch import Place, Sketch, StageConfig, long_axes

THREADS = 256  # in a block
LOADS = 4  # in flight for each thread
SHORT_ROW_THREADS = 8  # for each of many short rows, where a warp's shuffles outlast its loads
DEPTH = 64  # terms in a step of a product, if its blocks are too few to hide each other's waits
WINDOW = 7  # steps; so few are unrolled whole
BLOCKS_PER_PROCESSOR = 4  # when a reduction is split to fill the device
MAX_BLOCKS = 4096  # of a split reduction, counting its parts: a few waves of the largest GPU
BUSY = 0.7  # the share of the multiprocessors that a product's tiles should keep busy
BLOCK_POINTS = 16 << 10  # one block finishes fewer points before a second launch could start
ROW_BYTES = 256  # of a thread's registers, for the rows that it keeps
KEY_TILE = QUERY_TILE = 64  # of attention
MAX_HELD = 4096  # elements of a row that its threads hold between them
MAX_RECOMPUTED = 400  # instructions and loads for each element, which cost less than a launch


def inline(sketch: Sketch, times: float, size: float) -> bool:
    """A stage is stored if it can stay in registers, or if it is too dear to compute again."""
    return times * size <= MAX_RECOMPUTED and not (times <= 3 and rows_fit(sketch))


def _rows(sketch: Sketch) -> tuple[Stage, int, int] | None:
    """The largest reduction, with the threads that share one of its rows, and its blocks."""
    reductions = [stage for stage in sketch.definition.stages if stage.reducer]
    if not (main := max(reductions, key=lambda stage: stage.points, default=None)):
        return None
    along = contiguous_axes(sketch.definition, on_gpu=True)[main.name]
    width = math.gcd(lanes(main), along.extent)
    columns = _columns(sketch, main, along.extent // width, width, along_rows=along.reduced)
    rows = max(THREADS // columns, 1) * (1 if along.reduced else width)
    return main, columns, ceil_div(math.prod(main.shape), rows)


def splits_rows(sketch: Sketch) -> bool:
    """Whether there are so few rows that each reduction should be a launch, and be split."""
    if not (found := _rows(sketch)):
        return False
    main, _, blocks = found
    return blocks < sketch.gpu.processors and main.points > blocks * BLOCK_POINTS


def rows_fit(sketch: Sketch, length: int = 1) -> bool:
    """Whether a thread's share of each row that is read several times fits its registers.

    The rows are those of the largest reduction, and must have `length` elements or more.
    """
    if not (found := _rows(sketch)) or splits_rows(sketch):
        return False
    (main, columns, _), times = found, times_read(sketch.definition)
    along = contiguous_axes(sketch.definition, on_gpu=True)[main.name]
    if (terms := math.prod(axis.extent for axis in main.reduced)) < length:
        return False
    own = ceil_div(terms, columns)
    own *= 1 if along.reduced else math.gcd(lanes(main), along.extent)
    reread = (array for array in sketch.definition.arrays if 2 <= times[array.name] <= 9)
    kept = (array for array in reread if 2 * math.prod(array.shape) > main.points)
    return own * sum(dtype.size for array in kept for dtype in array.fields.values()) <= ROW_BYTES


def at(sketch: Sketch, stage: Stage, options: Mapping[str, Place]) -> str:
    """Inside its consumer, unless a thread would hold a whole column, or the rows are too few."""
    for where, place in options.items():
        free = [a.extent for a in stage.kept if a.name not in place.axes and a.extent != 1]
        whole = math.prod(free)  # threads divide only one of these axes
        most = WARP if sketch[stage].vector in place.axes or free[1:] else MAX_HELD
        consumer = sketch.stages[place.consumer]
        is_pointwise = long_axes(consumer.axes) <= place.level
        alone = is_pointwise and not (stage.reducer and sketch.children(consumer))
        shares = alone or sketch[consumer].place or not splits_rows(sketch)
        if shares and (whole <= most or rows_fit(sketch, whole)):
            return where
    return "root"


def tiled(contraction: Contraction, *, alone: bool) -> bool:
    """Whether a product should be a launch of its own, with tiles in shared memory."""
    assert contraction.sides
    sides = (
        math.prod(contraction.extents[a] for a in contraction.side(s)) for s in contraction.sides
    )
    return alone or min(*sides, 2 * contraction.depth) >= WARP


@lru_cache(maxsize=256)
def lanes(stage: Stage) -> int:
    """A whole load of the narrowest array that it reads, also through elementwise stages."""
    earlier = (lanes(s) for s in stage.producers if not s.reducer)
    return max([GPU_LOAD_BYTES // min((r.dtype.size for r in stage.reads), default=4), *earlier])


def column_threads(sketch: Sketch, root: Stage, main: Stage, width: int) -> int:
    along, sweep = main.axis(sketch[main].vector), sketch.lone_sweep(main)
    vectors, along_rows = along.extent // width, along.name not in sketch.root_axes(main)
    if not sweep:
        if vectors <= LOADS:  # the root's own rows may be longer
            whole = (a.extent // width for a in root.kept if a not in sketch.task_axes(root))
            vectors = max([vectors, *whole])
        columns = _columns(sketch, main, vectors, width, along_rows=along_rows)
        return columns if main.reducer or along_rows else 1
    if not along_rows:
        results = math.prod(main.shape) // width
        plenty = 2 * results >= sketch.gpu.processors * sketch.gpu.resident_threads
        return THREADS // min(THREADS if plenty else WARP, power_of_two(vectors))
    spread = vectors if main.reduced[1:] else max(vectors // LOADS, min(vectors, WARP))
    many = math.prod(main.shape) * SHORT_ROW_THREADS >= 2 * sketch.gpu.processors * THREADS
    if many and vectors < LOADS * WARP and not main.reduced[1:]:
        spread = min(spread, SHORT_ROW_THREADS)
    return 1 if stages_rows(sweep, width) else min(power_of_two(spread), THREADS)


def _columns(sketch: Sketch, main: Stage, vectors: int, width: int, *, along_rows: bool) -> int:
    if not along_rows:  # threads reduce together only if the results are too few
        plenty = math.prod(main.shape) // width >= sketch.gpu.processors * THREADS
        return 1 if plenty else THREADS // WARP
    if vectors <= LOADS:
        return 1
    return min(power_of_two(max(vectors // LOADS, min(vectors, WARP))), 2 * THREADS)


def stages_rows(sweep: Sweep, width: int) -> bool:
    """Short rows that wide loads cannot divide evenly go through shared memory."""
    narrow = width * sweep.element_bytes < GPU_LOAD_BYTES and sweep.contiguous is sweep.columns
    many = len(sweep.stage.reduced) == 1 and sweep.rows.extent >= THREADS
    return narrow and many and 2 < sweep.columns.extent // width <= WARP


def unroll(sweep: Sweep | None, own: StageConfig, steps: int) -> int:
    if own.two_pass and not sweep:  # its code is long, and appears twice
        return LOADS // 2
    if stages_rows(sweep, own.lanes) if sweep else steps <= WINDOW:
        return steps
    return LOADS * (2 if sweep and own.lanes == 1 else 1)


def row_unroll(sketch: Sketch, root: Stage, loads: int) -> int:
    blocks = math.prod(ceil_div(axis.extent, sketch[root].tile(axis.name)) for axis in root.kept)
    plenty = blocks > 2 * LOADS * BLOCKS_PER_PROCESSOR * sketch.gpu.processors
    return max(LOADS // loads, 1) if plenty else 1


def parts(sketch: Sketch, stage: Stage, blocks: int) -> int:
    wanted = BLOCKS_PER_PROCESSOR * sketch.gpu.processors
    few = blocks < sketch.gpu.processors and stage.points > blocks * BLOCK_POINTS
    pays = 2 * blocks < wanted if sketch.lone_sweep(stage) else few
    return ceil_div(wanted, blocks) if pays else 1


def block_tile(
    sketch: Sketch, extents: Mapping[str, int], kept: Sequence[str], sides: tuple[str, str]
) -> tuple[int, int]:
    """The largest tile that still gives most multiprocessors a block."""
    for tile in ((128, 128), (128, 64), (64, 64), (64, 32)):
        sizes = dict(zip(sides, tile, strict=True))
        blocks = math.prod(ceil_div(extents[axis], sizes.get(axis, 1)) for axis in kept)
        if blocks >= BUSY * sketch.gpu.processors:
            return tile
    return 32, 32


def pipeline_stages(*, matrix: bool) -> int:
    return 4 if matrix else 2


def depth(sketch: Sketch, rows: int, columns: int, element_bytes: int, *, matrix: bool) -> int:
    """The largest tile is shallow, so that two of its blocks share a multiprocessor."""
    term_bytes = pipeline_stages(matrix=matrix) * (rows + columns) * element_bytes
    shallow = 32 if matrix and element_bytes == 2 else 16
    fits = 3 * DEPTH * term_bytes <= 2 * sketch.gpu.shared_bytes  # with room for its padding
    return DEPTH if fits and min(rows, columns) < 128 else shallow


def block_shape(rows: int, columns: int, *, matrix: bool) -> tuple[int, int]:
    if matrix:  # four warps, or eight for the largest tile
        return 16, 16 if columns >= 128 else 8
    return 16 if rows > 32 else 8, 16 if columns > 32 else 8


def attention_block(queries: int, *, matrix: bool) -> tuple[int, int, int]:
    """A block's queries, and its threads along them and along the keys."""
    rows = min(max(queries, 16 if matrix else 1), QUERY_TILE)
    if matrix:  # each warp has one instruction's rows
        return rows, rows // 2, 4
    down = min(rows, 16) if rows > 8 else 1 if rows < 4 else 4
    return rows, down, 16 if down == 16 else THREADS // 2 // down


def key_parts(sketch: Sketch, blocks: int) -> int:
    """Keys are split only if the queries leave multiprocessors idle, as in decoding."""
    wanted = BLOCKS_PER_PROCESSOR * sketch.gpu.processors
    return ceil_div(wanted, blocks) if blocks < sketch.gpu.processors else 1
