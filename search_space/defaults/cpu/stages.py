"""The defaults for any stage: whether it is inlined, and its register tile."""

import math

from autotune.compiler.ir.definition import Axis, Definition, Stage
from autotune.compiler.ir.expr import axes_in
from autotune.compiler.ir.integers import power_of_two
from autotune.compiler.ir.loopir import CACHE_LINE
from autotune.search_space.analysis.contraction import contraction_of, is_stencil
from autotune.search_space.analysis.costs import cost, readers, times_read
from autotune.search_space.analysis.strides import load_price, packed_read, transposed_axis
from autotune.search_space.sketch import Place, Preferences, Sketch

# From tuning runs on two cores of a Zen 2, a Zen 3 and a Zen 4.
SHORT = 32  # a row this short is quicker in one lane, and a column in registers than in strips
STORING = 4  # instructions that a stage's own loop and store cost, for each vector
EXPENSIVE = 8  # instructions from which a stage is stored rather than computed twice
STORED_BYTES = 1 << 20  # a larger stage at the root no longer stays in the L2 caches
TILE_COST = 200  # instructions; a larger tile hides no more latency
VECTORS, PACKED_ROWS = 4, 2
MAX_TRANSPOSED = 16  # a row this short is transposed whole, and a longer one in halves of it
REREAD_ELEMENTS = 2048  # the block that a two-pass reducer reads twice; it stays in L1


def inline(definition: Definition, stage: Stage, size: float) -> bool:
    """`size` counts the instructions and loads for one element."""
    if any(contraction_of(s) and not readers(definition)[s.name][1:] for s in stage.producers):
        return False  # storing it costs nothing, as the contraction would be stored in its place
    times = times_read(definition)[stage.name]
    is_cheap = size <= 3 and not any(map(is_stencil, readers(definition)[stage.name]))
    if (
        size <= EXPENSIVE
        and stage.type.nbytes > STORED_BYTES
        and _is_reduced_both_ways(definition, stage)
    ):
        return True  # it would be stored whole, and reading that costs as much as computing it
    return is_cheap or (times - 1) * size <= times + STORING


def _is_reduced_both_ways(definition: Definition, stage: Stage) -> bool:
    """Along its rows and down its columns, as in a norm's gradient."""
    waiting, seen, ways = [stage], {stage.name}, set[bool]()
    while waiting:
        for reader in readers(definition)[waiting.pop().name]:
            if reader.reduced and reader.points == stage.points:
                largest = max(reader.reads, key=lambda read: math.prod(read.source.shape))
                ways.add(load_price(largest, reader.reduced[-1].name, {}) == 1)
            elif not reader.reducer and reader.name not in seen:
                seen.add(reader.name)
                waiting.append(reader)
    return len(ways) > 1


def online(sketch: Sketch) -> bool:
    """One read pays if a row outgrows the L1 cache, unless a stored stage spares the second."""
    stages, times = sketch.definition.stages, times_read(sketch.definition)
    main = max((s for s in stages if s.reducer), key=lambda stage: sketch.works[stage.name])
    if any(not s.reducer and 1 < times[s.name] < 4 and cost(s) >= EXPENSIVE for s in stages):
        return False
    length = math.prod(axis.extent for axis in main.reduced)
    is_column = all(load_price(read, main.reduced[-1].name, {}) != 1 for read in main.reads)
    width = min(main.kept[-1].extent, 256) if is_column else 1
    size = min(read.dtype.size for read in main.reads)
    return length * width * size > sketch.cpu.caches[0]


def turns(sketch: Sketch, stage: Stage, usual: Axis, other: Axis) -> bool:
    """Whether lanes should run along `other`, with a short row in each."""
    reduces = any(stage.reducer for stage in sketch.definition.stages)
    if packed_read(stage) and usual.reduced:  # that axis is only one block of a row
        return False
    return reduces and usual.extent <= SHORT and other.extent > usual.extent and not other.reduced


def lanes(sketch: Sketch, stage: Stage) -> int:
    """The lanes of one register, in the dtype that the stage computes with."""
    floats = (read for read in stage.reads if read.dtype.is_float and axes_in(read))
    sizes = [value.dtype.computed.size for value in (*stage.values[-1:], *floats)]
    return sketch.cpu.vector_bytes // max(sizes)


def transposed(sketch: Sketch, stage: Stage) -> Axis | None:
    """The axis that must be unrolled, for strided lanes to become a transpose in registers."""
    vector = sketch[stage].vector
    if stage in sketch.definition.outputs and vector != stage.kept[-1].name:
        return stage.kept[-1]
    return transposed_axis(stage, vector, sketch.layouts)


def reads_columns(sketch: Sketch, stage: Stage) -> bool:
    """Whether none of a stage's reads walks memory along its lanes."""
    return all(load_price(read, sketch[stage].vector, sketch.layouts) != 1 for read in stage.reads)


def is_column_sweep(sketch: Sketch, stage: Stage) -> bool:
    """Whether a reduction walks down columns of memory that are too long to finish in registers."""
    if not stage.reducer or stage.axis(sketch[stage].vector).reduced or transposed(sketch, stage):
        return False
    if packed_read(stage):  # unpacking takes longer than the loads
        return False
    inner = (r for r in stage.reads if isinstance(r.source, Stage) and r.source.reducer)
    is_nested = any(axis.name in axes_in(read) for read in inner for axis in stage.reduced)
    return math.prod(axis.extent for axis in stage.reduced) > SHORT and not is_nested


def has_long_columns(sketch: Sketch, place: Place) -> bool:
    """Whether a stage moves with its consumer's rows, and serves a long column of them."""
    consumer, followed = sketch.stages[place.consumer], place.axes.values()
    column = math.prod(axis.extent for axis in consumer.kept if axis.name not in followed)
    vector = sketch[consumer].vector
    return vector in followed and vector == consumer.kept[-1].name and column > SHORT


def strip(sketch: Sketch) -> int:
    """The elements of each row that a task takes, as it walks down columns."""
    return sketch.cpu.machine.run_bytes // 8


def preferences(sketch: Sketch, stage: Stage) -> Preferences:
    vector, width, vectors = stage.axis(sketch[stage].vector), lanes(sketch, stage), VECTORS
    if stage in sketch.definition.outputs and stage.type.dtype.size < 4:
        width, vectors = 2 * width, VECTORS // 2  # two registers narrow into one
    vectors = min(vectors, max(power_of_two(int(TILE_COST / (cost(stage) + 2)) + 1) // 2, 1))
    wanted = Preferences(width, passes=2 if stage.reducer and stage.reducer.wants_two_passes else 1)
    heavy = (each for each in sketch.definition.stages if sketch.is_heavy(each))
    registers = sketch.cpu.registers
    if turned := transposed(sketch, stage):
        is_short = turned.extent <= MAX_TRANSPOSED
        wanted.unroll[turned.name] = turned.extent if is_short else MAX_TRANSPOSED // 2
        vectors = max(CACHE_LINE // sketch.cpu.vector_bytes, 2 if is_short else 1)
    elif not vector.reduced and any(transposed(sketch, each) for each in heavy):
        vectors = 2  # as wide as the transposes
    elif vector.reduced or not stage.reducer:
        vectors = min(power_of_two(vector.extent // (4 * width)), vectors)
    elif not is_column_sweep(sketch, stage) and 2 * vectors * len(stage.fields) < registers:
        vectors *= 2  # a short column has no other chain of steps to overlap with
    wanted.unroll[vector.name] = vectors
    if packed_read(stage):  # several results share the loads of the other operand
        across = {stage.kept[-1].name: PACKED_ROWS, vector.name: 2}
        wanted.unroll = across if vector.reduced else {vector.name: VECTORS}
        return wanted
    if wanted.passes == 2:
        wanted.depth = REREAD_ELEMENTS // (1 if vector.reduced else width * vectors)
    if is_column_sweep(sketch, stage):
        wanted.unroll[stage.reduced[-1].name] = terms = 4 if cost(stage) < EXPENSIVE else 1
        wanted.depth = 16 if wanted.passes == 2 else terms
        wanted.task = {vector.name: strip(sketch)}
    return wanted
