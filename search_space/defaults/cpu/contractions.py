"""The defaults for a contraction: the register tile with the fewest cycles, and blocks for L2."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import product

from autotune.compiler.ir.definition import Stage
from autotune.compiler.ir.expr import axes_in
from autotune.compiler.ir.extents import is_dynamic, least, most
from autotune.compiler.ir.integers import ceil_div, power_of_two
from autotune.compiler.schedule.plan import MAX_VERSIONS
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.transforms.borders import interior_of
from autotune.search_space.analysis.contraction import (
    TEMPORARIES,
    Contraction,
    TileAxes,
    contraction_of,
)
from autotune.search_space.analysis.costs import cost, instructions, readers
from autotune.search_space.analysis.operands import Operand
from autotune.search_space.analysis.strides import HORIZONTAL_REDUCE
from autotune.search_space.defaults.cpu.tasks import is_worth_sharing
from autotune.search_space.sketch import Preferences, Sizes, Sketch, StageConfig

ROWS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14)
VECTORS = (1, 2, 3, 4, 6, 7, 8)
SAMPLED_SIZES = 48  # of a dynamic axis, over which a tile's cycles are averaged
MAX_MULTIPLY_ADDS = 450  # in a tile and its tails; more builds slowly and ran no faster

# From tuning runs on a two-core Zen 3.
COPY_CYCLES = 6  # for a vector that comes from beyond the L2 cache and is stored again
SHUFFLED = 3  # the cost in loads of a strided vector, if its neighbours are loaded too
REREAD = 0.4  # a panel's vector from the L2 cache, in multiply-adds, if no other tile shares it
PANEL_PREFETCH = 4096  # bytes
STREAMED_ROWS, FEW_ROWS, MANY_ROWS = 6, 16, 256  # for prefetching, from MiniLM's layers in turn
PACKED_FROM = 8  # tiles that share a panel, from which packing it pays
LONG_SUM = 2048  # terms, beyond which a panel no longer stays in the L2 cache beside others
PACKED_DEPTH = 256  # on a Skylake, 1.2x as fast as packing a large operand whole
TASKS_PER_THREAD = 2
UNEVEN = 1.05  # the busiest thread's columns over the mean, beyond which tasks are halved
UNEVEN_ROWS = 1.2  # the same for a small layer's rows
SMALL_WINDOW = 5  # a small depthwise layer's time over its estimate, which leaves out its copies
LARGE_COPY = 64 << 20  # bytes; a larger whole copy takes too much memory for each call
MAX_PANEL_BYTES = 320 << 10  # what a task's copies may take of its stack
SHORT_SUM = 8  # words, such as a block of weights, that are unrolled whole
MAX_WIDENING = 3  # instructions, for each vector of a narrow copy
LONG_SIDE = 256  # pixels; borders are then too rare to pay for a padded copy


@lru_cache(maxsize=1024)
def tile_shapes(
    contraction: Contraction, axes: TileAxes, target: CpuTarget, *, rereads: bool = False
) -> list[tuple[int, int]]:
    """The (rows, vectors) of each tile that fits the registers and its axes, the best first."""
    lanes = target.vector_bytes // contraction.element_bytes if axes.lanes == axes.columns else 1
    extents = contraction.extents
    shapes = [
        (rows, vectors)
        for rows, vectors in product(ROWS, VECTORS)
        if contraction.registers(axes, rows, vectors) <= target.registers
        and rows <= most(extents.get(axes.rows or "", 1))
        and (vectors - 1) * lanes < most(extents[axes.columns])
    ]
    rereads = rereads or is_dynamic(extents.get(axes.rows or ""))  # or few rows would look best
    wait = REREAD if rereads and contraction.sides else 0
    # A stencil's tile may leave no room for temporaries, but is then ranked last.
    spare = TEMPORARIES if contraction.cost > 1 and not contraction.sides else 0

    def rank(shape: tuple[int, int]) -> tuple[bool, float]:
        spills = contraction.registers(axes, *shape) + spare > target.registers
        return spills, cycles(contraction, axes, shape, target) * (1 + wait / shape[0])

    return sorted(shapes, key=rank)


def cycles(
    contraction: Contraction, axes: TileAxes, shape: tuple[int, int], target: CpuTarget
) -> float:
    """Estimated cycles on one core, with operands packed if that helps."""
    machine, extents, total = target.machine, contraction.extents, 0.0
    lanes = target.vector_bytes // contraction.element_bytes

    def tiles(axis: str | None, unroll: int) -> list[tuple[float, int]]:
        """How many tiles there are of each unroll factor: the full ones, and the tail."""
        width = lanes if axis == axes.lanes else 1
        if axis and is_dynamic(extents[axis]):
            return _usual_tiles(extents[axis], unroll, width)
        full, rest = divmod(extents[axis], unroll * width) if axis else (1, 0)
        return [
            (count, n) for count, n in ((full, unroll), (1, ceil_div(rest, width))) if count and n
        ]

    steps = math.prod(
        ceil_div(extents[a], lanes if a == axes.lanes else 1) for a in contraction.reduced
    )
    others = math.prod(extents[a] for a in contraction.kept if a not in (axes.rows, axes.columns))
    ending = HORIZONTAL_REDUCE if axes.lanes in contraction.reduced else 1
    for (down, rows), (across, vectors) in product(
        tiles(axes.rows, shape[0]), tiles(axes.columns, shape[1])
    ):
        loads = sum(
            (rows if axes.rows in operand.axes else 1)
            * (vectors if axes.columns in operand.axes else 1)
            * (SHUFFLED if any(form.factor(axes.lanes) > 1 for form in operand.dimensions) else 1)
            for operand in contraction.operands
        )
        busy = max(
            rows * vectors / machine.pipes, machine.latency, 1.1 * loads / machine.load_ports
        )
        tile = steps * (busy + 0.02 * loads) + rows * vectors * ending + 2 * machine.latency
        total += others * down * across * tile
    width = lanes * (shape[1] if axes.lanes == axes.columns else 1)
    half_lines = width < min(2 * lanes, extents[axes.lanes])
    return total * (1.25 if half_lines else 1.0)


def _usual_tiles(extent: int, unroll: int, width: int) -> list[tuple[float, int]]:
    """The tiles of a dynamic axis: their mean over its sizes, each scaled to the typical one."""
    low, high, counts = least(extent), most(extent), defaultdict[int, float](float)
    for size in (sizes := range(low, high + 1, (high - low) // SAMPLED_SIZES | 1)):
        (full, rest), weight = divmod(size, unroll * width), int(extent) / size / len(sizes)
        counts[unroll] += weight * full
        whole, last = divmod(ceil_div(rest, width), MAX_VERSIONS)
        counts[MAX_VERSIONS] += weight * whole
        counts[last] += weight
    return [(count, factor) for factor, count in counts.items() if count and factor]


def vector_axis(sketch: Sketch, contraction: Contraction, options: Sequence[str]) -> str:
    """The axis whose best tile takes the fewest cycles, with the copies and stores it forces."""
    target, stage = sketch.cpu, contraction.stage
    lanes, points = target.vector_bytes // contraction.element_bytes, math.prod(stage.shape)
    reader = readers(sketch.definition)[stage.name][0]

    def estimate(vector: str) -> float:
        axes = contraction.tile_axes[vector]
        forced = (o for o in contraction.operands if o.price(vector) > 1)
        copied = sum(o.elements for o in forced if not is_constant(sketch, o))
        total = cycles(contraction, axes, tile_shapes(contraction, axes, target)[0], target)
        if vector in contraction.kept[:-1] and not _only_reduced(sketch, stage):
            total += points * (lanes - 1) / lanes  # the results are stored lane by lane
        if vector == contraction.kept[-1] and _only_reduced(sketch, stage):
            total += math.prod(reader.shape) * HORIZONTAL_REDUCE * len(reader.fields)
        return total + COPY_CYCLES * copied / lanes

    return min(options, key=estimate)


def _only_reduced(sketch: Sketch, stage: Stage) -> bool:
    own = readers(sketch.definition)[stage.name]
    return len(own) == 1 and bool(own[0].reducer) and not contraction_of(own[0])


def is_constant(sketch: Sketch, operand: Operand) -> bool:
    names = {read.source.name for read in operand.reads}
    return len(names) == 1 and names <= set(sketch.definition.constants)


def panel_prefetch(sketch: Sketch, contraction: Contraction, operand: Operand) -> tuple[int, int]:
    """The distance along packed panels, and the lines of their next block.

    With few rows, a product streams its weights. With more, it has time to fetch the next ones.
    """
    rows = contraction.stage.points / operand.elements
    if operand.nbytes <= sketch.cpu.caches[1] // 2 or rows > MANY_ROWS:
        return 0, 0
    return PANEL_PREFETCH if rows <= STREAMED_ROWS else 0, 2 if rows <= FEW_ROWS else 1


def stays_narrow(sketch: Sketch, contraction: Contraction, operand: Operand) -> bool:
    """Widening in registers costs a little in each tile, and saves memory and its bandwidth."""
    is_float = operand.narrowest.value.dtype.is_float
    few_rows = contraction.stage.points / operand.elements <= FEW_ROWS
    is_cheap = operand.cost - operand.narrowest.cost <= MAX_WIDENING
    is_window = contraction.slides and not contraction.sides  # whose few weights save nothing
    return (
        is_constant(sketch, operand) and is_cheap and not is_window and (few_rows or not is_float)
    )


def block_depth(sketch: Sketch, contraction: Contraction) -> int:
    """The terms that are summed at a time, or 0 for all. A task can pack a shorter panel itself."""
    if not contraction.sides:
        return 0
    stage, depth, (rows, columns) = contraction.stage, contraction.depth, contraction.sides
    packed = [o for o in contraction.operands if rows not in o.axes and not is_constant(sketch, o)]
    if packed and sketch[stage].vector == columns and not contraction.slides:
        height, vectors = tile_shapes(contraction, contraction.tile_axes[columns], sketch.cpu)[0]
        together = [*filter(contraction_of, readers(sketch.definition)[stage.name][0].producers)]
        panels = len(together) * depth * vectors * sketch.cpu.vector_bytes
        if panels > MAX_PANEL_BYTES and PACKED_FROM * height <= contraction.extents[rows] < depth:
            return PACKED_DEPTH
    return LONG_SUM // 4 if depth > LONG_SUM else 0


def terms(contraction: Contraction, room: int) -> int:
    """A few terms of a long sum, unless they would spill. Or a window whole, or one of its rows."""
    extents = [contraction.extents[axis] for axis in contraction.reduced]
    most = 4 if not contraction.temporaries else 2 if contraction.dot_product else 1
    window, few = math.prod(extents[-2:]), min(extents[-1], most)
    if contraction.dot_product and contraction.depth <= min(room, SHORT_SUM):
        return contraction.depth
    return few if contraction.sides else window if window <= room else extents[-1]


def most_terms(contraction: Contraction, own: StageConfig) -> int:
    """How many terms can be unrolled before the tile's code is too large."""
    tails = sum(bool(int(contraction.extents[axis]) % own.tile(axis)) for axis in own.unroll)
    size = math.prod(own.unroll.values()) * 1.5**tails
    each = max(cost(contraction.stage) - sum(o.cost for o in contraction.operands), 2) / 2
    return max(int(min(MAX_MULTIPLY_ADDS / (size * each), 256 / math.prod(own.unroll.values()))), 1)


def preferences(sketch: Sketch, contraction: Contraction) -> Preferences:
    target, own = sketch.cpu, sketch[contraction.stage]
    axes = contraction.tile_axes[own.vector]
    shape = (own.unroll.get(axes.rows or "", 1), own.unroll[axes.columns])
    # Dot products are so quick that with few rows, reading the weights takes longer.
    read = [own.narrowest for own in contraction.operands if contraction.dot_product]
    size = sum(int(own.elements) * own.value.dtype.size for own in read)
    is_small, work = _is_small_layer(sketch, contraction), cycles(contraction, axes, shape, target)
    work *= SMALL_WINDOW if is_small and not contraction.sides else 1
    parallel = target.threads > 1 and target.machine.pays_to_share(work, size)
    around = (
        s for s in sketch.inside(sketch.root_of(contraction.stage)) if s is not contraction.stage
    )
    threads = target.threads if parallel or is_worth_sharing(sketch, around) else 1
    depth = block_depth(sketch, contraction)
    wanted = Preferences(own.lanes, parallel=parallel, prefetch=0, depth=depth)
    tiles = {axis: ceil_div(contraction.extents[axis], own.tile(axis)) for axis in contraction.kept}
    sides = contraction.tile_sides(axes)
    rows, columns = (math.prod(tiles[axis] for axis in side) for side in sides)
    others, width = math.prod(tiles.values()) // (rows * columns), own.tile(axes.columns)
    consumer = sketch.stages[own.place.consumer] if own.place else contraction.stage
    together = sum(bool(contraction_of(stage)) for stage in sketch.children(consumer))
    panel = (depth or contraction.depth) * width * contraction.operands[-1].value.dtype.size
    half = MAX_PANEL_BYTES // 2 if depth == PACKED_DEPTH else target.caches[1] // 2
    room = min(half, MAX_PANEL_BYTES) / together if together > 1 else half
    across = min(power_of_two(max(int(room // panel), 1) + 1) // 2, power_of_two(columns))
    weights = (o for o in contraction.operands if is_constant(sketch, o) and axes.columns in o.axes)
    if not contraction.slides and any(panel_prefetch(sketch, contraction, o)[1] for o in weights):
        across = 1  # a thread waits for its first block alone
    down, count = power_of_two(rows), threads * TASKS_PER_THREAD if threads > 1 else 1
    while down * across > 1 and others * ceil_div(rows, down) * ceil_div(columns, across) < count:
        narrower = across > 1 and (down <= 4 * across or across * width > 64)
        down, across = (down, across // 2) if narrower or down == 1 else (down // 2, across)
    if others * ceil_div(rows, down) == 1 and not contraction.slides:
        while (
            across > 1 and ceil_div(columns, across * threads) * across * threads > UNEVEN * columns
        ):
            across //= 2
    if is_small and others == 1 and ceil_div(rows, threads) * threads <= UNEVEN_ROWS * rows:
        down, across = ceil_div(rows, threads), columns
    steps = spread(tiles, sides[0], down) | spread(tiles, sides[1], across)
    wanted.task = {axis: steps.get(axis, 1) * own.tile(axis) for axis in tiles}
    return wanted


def _is_small_layer(sketch: Sketch, contraction: Contraction) -> bool:
    """Whether it has constant weights, and its arrays stay in the L2 caches from layer to layer.

    Moving them between cores then costs as much as the arithmetic. If every such layer gives each
    thread one run of rows, a thread reads what it has just written.
    """
    weights = [own for own in contraction.operands if is_constant(sketch, own)]
    size, room = sum(o.nbytes for o in weights), sketch.cpu.caches[1]
    return bool(weights) and size <= room // 4 and sketch.bytes <= room


def spread(tiles: Sizes, axes: Sequence[str], count: int) -> Sizes:
    """Spread up to `count` tiles over the axes, innermost first, in near-equal blocks."""
    steps = {}
    for axis in reversed(axes):
        steps[axis] = ceil_div(tiles[axis], power_of_two(ceil_div(tiles[axis], count)))
        count = max(count // tiles[axis], 1)
    return steps


def copy(
    sketch: Sketch, contraction: Contraction, operand: Operand, values: Sequence[str], times: float
) -> str:
    """Where to copy an operand, of which a task's copy would repeat each element `times` times."""
    own, size = sketch[contraction.stage], operand.nbytes
    in_panels = own.vector in operand.axes and own.vector in contraction.kept
    has_fields = contraction.dot_product and operand.axes > axes_in(operand.source)
    if has_fields and "none" in values:  # a copy of packed weights would have a byte for each field
        return "none"
    if is_constant(sketch, operand) and (in_panels or operand.cost):
        return "whole"
    sides = contraction.tile_sides(contraction.tile_axes[own.vector])
    rows, columns = (
        math.prod(ceil_div(contraction.extents[a], own.tile(a)) for a in side) for side in sides
    )
    reused = in_panels and not operand.has_windows and rows >= PACKED_FROM
    reused = reused and bool(contraction.sides) and size > sketch.cpu.caches[0] // 2
    if (
        contraction.sides
        and not (in_panels or contraction.slides)
        and own.vector in contraction.kept
    ):
        # A transposed left operand gives a tile a few elements of each cache line.
        is_strided = operand.price(contraction.reduced[-1]) > 1
        reused = is_strided and columns >= PACKED_FROM and size > 2 * sketch.cpu.caches[0]
    work = operand.cost
    if not contraction.sides and all(
        contraction.extents[axis] >= LONG_SIDE for axis in contraction.slides
    ):
        work = instructions(*interior_of(Stage("", operand.over, (operand.value,))).values)
    if "none" in values and not (work or reused):
        return "none"
    if "local" in values and (times <= 2 or size > LARGE_COPY):
        return "local"
    return "none" if "none" in values and size > LARGE_COPY else "whole"
