"""A scatter's phase: parts of its elements with a table each, and tasks that own rows of a table.

Only the parts change a result's bits, so their default ignores the number of threads.
"""

from __future__ import annotations

import math
from functools import partial

from autotune.compiler.ir.definition import Axis, Stage
from autotune.compiler.ir.extents import grain, most
from autotune.compiler.ir.integers import ceil_div, power_of_two
from autotune.compiler.ir.loopir import CACHE_LINE, GPU_LOAD_BYTES
from autotune.compiler.schedule.plan import Role
from autotune.compiler.transforms.scatters import PART, longest, privatized, tables_name
from autotune.search_space.analysis.costs import instructions
from autotune.search_space.defaults import gpu
from autotune.search_space.defaults.cpu.tasks import is_worth_sharing
from autotune.search_space.knobs import powers, up_to
from autotune.search_space.rules.cpu.tile import MIN_PARALLEL_WORK, even_sizes
from autotune.search_space.rules.scans import GPU_THREADS, MAX_VECTORS, UNROLL
from autotune.search_space.sketch import Sketch

MAX_CPU_PARTS, CPU_PARTS, MAX_GPU_PARTS = 64, 16, 8192
SHORTEST_PART, PART_POINTS = 16, 1 << 15  # elements at least; and by default on a CPU, points
TABLE_SHARE = 40  # by default, a CPU's part has this many elements for each row of its table
MAX_RANGES = 64  # of a CPU's table; each range's task reads all the indices
VECTOR_INDEX_COST = 4  # instructions from which indices are computed in vectors
SMALL_TABLE_BYTES = 4 << 10  # smaller tables are padded, so that cores share no cache line


def schedule_scatters(sketch: Sketch) -> None:
    for name in [name for name, stage in sketch.stages.items() if stage.scatter]:
        whole = sketch.stages[name]
        if (parts := _choose_parts(sketch, whole)) > 1:
            sketch.edit(privatized(sketch.definition, name, parts, interleaved=sketch.on_gpu))
        stage = sketch.stages[tables_name(name) if parts > 1 else name]
        assert stage.scatter
        own, rows = sketch[stage], stage.axis(stage.scatter.axis)
        columns = [axis for axis in stage.kept if axis is not rows and axis.name != PART]
        own.closed, own.task = True, {PART: 1} if parts > 1 else {}
        (_on_gpu if sketch.on_gpu else _on_cpu)(sketch, whole, stage, rows, columns)
        own.block = {axis.name: own.tile(axis.name) for axis in stage.reduced}  # they go outside


def _choose_parts(sketch: Sketch, stage: Stage) -> int:
    assert stage.scatter
    count, size = math.prod(axis.extent for axis in stage.reduced), math.prod(stage.shape)
    rows = max(stage.axis(stage.scatter.axis).extent, 1)
    limit = min(most(longest(stage).extent) // SHORTEST_PART, 4 * most(count) // most(rows))
    if sketch.on_gpu:
        limit, wanted = (
            min(limit, MAX_GPU_PARTS),
            min(count / rows, GPU_THREADS * rows / max(size, 1)),
        )
    else:
        limit = min(limit, MAX_CPU_PARTS)
        wanted = min(count / rows / TABLE_SHARE, stage.points / PART_POINTS, CPU_PARTS)
    meaning = "parts of the elements, each with a table of its own"
    counts = powers(1, max(limit, 1) if size else 1)
    return sketch.choose(stage, "tables", counts, max(int(wanted), 1), meaning)


def _on_cpu(sketch: Sketch, whole: Stage, stage: Stage, rows: Axis, columns: list[Axis]) -> None:
    assert stage.scatter and stage.reducer
    own, choose = sketch[stage], partial(sketch.choose, whole)
    size, elements = max(dtype.size for dtype in stage.reducer.dtypes), stage.reduced[-1]
    if columns:
        vector, width = columns[-1], size
    else:  # along the rows, vectors only clear the table
        computes = instructions(*stage.values) >= VECTOR_INDEX_COST
        meaning = "whether a vector of elements is computed at once, before each joins its row"
        in_lanes = choose("element_lanes", (False, True), computes, meaning)
        vector, width = elements if in_lanes else rows, max(size, 4)
    own.vector = vector.name
    own.lanes = min(sketch.cpu.vector_bytes // width, power_of_two(most(vector.extent)))
    unrolled = vector if columns else elements
    counts = up_to(
        max(ceil_div(most(unrolled.extent), own.tile(unrolled.name)), 1), powers(1, MAX_VECTORS)
    )
    own.unroll[unrolled.name] = choose(
        "unroll", counts, 1 if vector is elements else MAX_VECTORS, UNROLL
    )
    if stage is not whole and math.prod(whole.shape) * size < SMALL_TABLE_BYTES:
        own.padding = 2 * CACHE_LINE // size
    if sketch.works[stage.name] < MIN_PARALLEL_WORK:
        return
    pays = is_worth_sharing(sketch, [stage])
    own.parallel = choose("share", (False, True), pays, "whether tasks go to the thread pool")
    if own.parallel:
        # Every task reads all of its part's indices, so a core takes one task where it can.
        missing = ceil_div(sketch.cpu.threads, sketch.tasks(stage))
        ranges = choose(
            "ranges",
            powers(1, min(MAX_RANGES, power_of_two(most(rows.extent)))),
            missing,
            "ranges of rows, each with its own tasks",
        )
        own.task[rows.name] = max(ceil_div(most(rows.extent), ranges), 1)
        for axis in columns[-1:]:
            sizes = even_sizes(most(axis.extent), own.tile(axis.name))
            own.task[axis.name] = choose("columns", sizes, sizes[-1], "columns in one task")


def _on_gpu(sketch: Sketch, whole: Stage, stage: Stage, rows: Axis, columns: list[Axis]) -> None:
    """A thread owns some columns of a range of one table, so nothing is atomic."""
    assert stage.reducer
    own, choose, room = sketch[stage], partial(sketch.choose, whole), gpu.THREADS
    own.vector = (columns or stage.reduced)[-1].name
    for axis in columns[-1:]:
        widest = GPU_LOAD_BYTES // max(dtype.size for dtype in stage.reducer.dtypes)
        widths = [n for n in powers(1, widest) if grain(axis.extent) % n == 0]
        own.lanes = choose("width", widths, 1, "neighbouring columns that a thread takes")
    threaded = [*columns[-1:], *(axis for axis in stage.kept if axis.name == PART)]
    for axis, role in zip(threaded, (Role.THREAD_X, Role.THREAD_Y), strict=False):
        count = min(room, power_of_two(max(most(axis.extent) // own.width(axis.name), 1)))
        own.threads[axis.name], room = (count, role), room // count
    own.parallel = True
    own.task = {axis.name: own.tile(axis.name) for axis in stage.kept if axis is not rows}
    threads = max(sketch.tasks(stage), 1) * gpu.THREADS // room
    counts = powers(1, min(power_of_two(max(most(rows.extent), 1)), MAX_GPU_PARTS))
    wanted = max(min(GPU_THREADS // int(threads), int(rows.extent) // 64), 1)
    ranges = choose("ranges", counts, wanted, "ranges of rows, each with its own blocks")
    own.task[rows.name] = max(ceil_div(most(rows.extent), ranges), 1)
    elements = stage.reduced[-1]
    steps = up_to(max(most(elements.extent), 1), powers(1, MAX_VECTORS))
    own.unroll[elements.name] = choose("unroll_elements", steps, gpu.LOADS, "elements in a step")
