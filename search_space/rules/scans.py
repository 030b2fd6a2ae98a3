"""A scan's phase: its tile, and whether tasks divide the scanned axis into parts.

Only the parts and the tile change a result's bits, so their defaults ignore the number of threads.
"""

from __future__ import annotations

import math
from functools import partial

from autotune.compiler.ir.definition import Axis, Stage
from autotune.compiler.ir.extents import grain, most
from autotune.compiler.ir.integers import ceil_div, power_of_two
from autotune.compiler.ir.loopir import GPU_LOAD_BYTES, WARP
from autotune.compiler.schedule.plan import MAX_RUN, Role
from autotune.search_space.defaults import gpu
from autotune.search_space.defaults.cpu.tasks import TASK_POINTS, is_worth_sharing
from autotune.search_space.knobs import powers, up_to
from autotune.search_space.rules.cpu.tile import MIN_PARALLEL_WORK, even_sizes
from autotune.search_space.sketch import Sketch

MAX_VECTORS = 8  # of a tile; beyond that, only the code grows
MAX_CARRY_BYTES, CARRY_BYTES = 32 << 10, 8 << 10  # for a task's columns, in each of three carries
SHORTEST_PART = 8  # tiles
# Parts read the operands twice. They pay if the cores have no other tasks, and enough to do.
FEW_TASKS, PART_POINTS, CPU_PARTS = 2, 1 << 17, 32
GPU_THREADS, GPU_PART_STEPS = 1 << 17, 16  # what fills a large device; a part's least tiles
UNROLL = "vectors in a tile"


def schedule_scans(sketch: Sketch) -> None:
    for stage in (stage for stage in sketch.definition.stages if stage.scan):
        assert stage.scan
        own, along = sketch[stage], stage.axis(stage.scan.axis)
        own.closed, own.vector = True, stage.kept[-1].name
        (_on_gpu if sketch.on_gpu else _on_cpu)(sketch, stage, along)


def _on_cpu(sketch: Sketch, stage: Stage, along: Axis) -> None:
    assert stage.scan
    own, last, choose = sketch[stage], stage.kept[-1], partial(sketch.choose, stage)
    sizes = [dtype.size for dtype in stage.scan.reducer.dtypes]
    full = min(sketch.cpu.vector_bytes // max(sizes), power_of_two(most(last.extent)))
    own.lanes = choose("lanes", sorted({ceil_div(full, 2), full}), full, "elements in a vector")
    counts = up_to(ceil_div(most(last.extent), own.lanes), powers(1, MAX_VECTORS))
    own.unroll[last.name] = choose("unroll", counts, max(4 // len(sizes), 1), UNROLL)

    room, wanted, points = MAX_CARRY_BYTES // sum(sizes), CARRY_BYTES // sum(sizes), along.extent
    for axis in (axis for axis in reversed(stage.kept) if axis is not along):
        values = even_sizes(most(axis.extent), own.tile(axis.name))
        is_column = stage.kept.index(axis) > stage.kept.index(along)
        if is_column:  # the carries have an element for each
            values = [size for size in values if size <= max(room, values[0])]
            halves = axis.extent // 2 if stage.points // along.extent <= wanted else wanted
            preferred = max(min(halves, wanted), sketch.cpu.machine.run_bytes // 64)
        else:
            preferred = ceil_div(TASK_POINTS, int(points))
        size = choose(f"task.{axis.name}", values, preferred, "elements of this axis in one task")
        own.task[axis.name], points = size, points * size
        room, wanted = (room // size, wanted // size) if is_column else (room, wanted)
    is_alone = sketch.tasks(stage) < FEW_TASKS and points >= 4 * PART_POINTS
    _divide(sketch, stage, along, min(int(points) // PART_POINTS, CPU_PARTS) if is_alone else 1)
    if sketch.works[stage.name] >= MIN_PARALLEL_WORK and sketch.tasks(stage) > 1:
        pays, meaning = is_worth_sharing(sketch, [stage]), "whether tasks go to the thread pool"
        own.parallel = choose("parallel", (False, True), pays, meaning)


def _on_gpu(sketch: Sketch, stage: Stage, along: Axis) -> None:
    """thread.x lies along the last axis. If that is not scanned, a thread walks down its column."""
    own, last, choose = sketch[stage], stage.kept[-1], partial(sketch.choose, stage)
    rows, widest = stage.points // last.extent, GPU_LOAD_BYTES // stage.type.dtype.size
    widths = [n for n in powers(1, 2 * widest) if grain(last.extent) % n == 0]
    wanted = widest if last is along else 1
    own.lanes = choose("lanes", widths, wanted, "neighbouring elements that a thread loads")
    longest = min(power_of_two(most(last.extent) // own.lanes), sketch.gpu.block_threads)
    wanted = WARP if last is along and rows * WARP >= GPU_THREADS else gpu.THREADS
    across = choose("column_threads", powers(1, longest), wanted, "threads along the last axis")
    own.threads[last.name] = across, Role.THREAD_X
    for axis in [axis for axis in stage.kept[:-1] if axis is not along][-1:]:
        room = min(sketch.gpu.block_threads // across, power_of_two(most(axis.extent)))
        wanted = max(gpu.THREADS // across, 1)
        down = choose("row_threads", powers(1, room), wanted, "threads along its rows")
        own.threads[axis.name] = down, Role.THREAD_Y
    counts = up_to(ceil_div(most(along.extent), own.tile(along.name)), powers(1, MAX_VECTORS))
    own.unroll[along.name] = choose("unroll", counts, gpu.LOADS, UNROLL)
    own.parallel, own.task = True, {a.name: own.tile(a.name) for a in stage.kept if a is not along}
    threads = sketch.tasks(stage) * math.prod(count for count, _ in own.threads.values())
    steps = int(along.extent) // own.tile(along.name) * own.unroll[along.name]
    _divide(sketch, stage, along, min(GPU_THREADS // int(threads), steps // GPU_PART_STEPS))


def _divide(sketch: Sketch, stage: Stage, along: Axis, wanted: int) -> None:
    own = sketch[stage]
    tiles = ceil_div(most(along.extent), own.tile(along.name))
    counts = powers(1, max(min(tiles // (2 if sketch.on_gpu else SHORTEST_PART), MAX_RUN), 1))
    meaning = "parts of the scanned axis; in parallel, a first phase finds each one's total"
    parts = sketch.choose(stage, "parts", counts, max(wanted, 1), meaning)
    own.task[along.name] = ceil_div(tiles, parts) * own.tile(along.name)
