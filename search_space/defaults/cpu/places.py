"""The defaults for where a stage is computed: as deep as can be, if the cores get enough tasks."""

import math
from collections.abc import Mapping

from autotune.compiler.ir.definition import Stage
from autotune.compiler.ir.extents import is_dynamic
from autotune.compiler.ir.integers import ceil_div
from autotune.search_space.analysis.contraction import contraction_of
from autotune.search_space.analysis.costs import readers
from autotune.search_space.analysis.sweep import sweep_of
from autotune.search_space.defaults.cpu import contractions, memory, stages, tasks
from autotune.search_space.sketch import Place, Sketch, long_axes

TYPICAL_TILE = (4, 16)  # a contraction's rows and columns, before they are chosen
SHORT_ROW = 600  # elements


def at(sketch: Sketch, stage: Stage, options: Mapping[str, Place]) -> str:
    if not (place := options.get("step") or options.get("task")):
        return "root"
    consumer, deepest = sketch.stages[place.consumer], "step" if "step" in options else "task"
    if sketch[stage].online:  # a step of its reader would repeat the scores for each column
        return "task"
    is_pointwise = long_axes(consumer.axes) <= set(place.axes.values())
    if not is_pointwise and _sweeps_large_operands(sketch, stage):
        return "root"
    task, contraction = options.get("task"), contraction_of(stage)
    if not task or (is_pointwise and not stage.reducer):
        return deepest
    alone = is_pointwise and task.consumer == place.consumer and not sketch.children(consumer)
    if _too_few(sketch, stage, task):
        return "task" if alone else "root"
    own = math.prod(axis.extent for axis in stage.kept if axis.name not in task.axes)
    is_reduced = any(reader.reducer for reader in readers(sketch.definition)[stage.name])
    if stages.has_long_columns(sketch, task) and own > stages.SHORT and not is_reduced:
        return "root"  # a strip of it would be too narrow, to fit the stack
    if contraction:
        return "task" if contractions.block_depth(sketch, contraction) else deepest
    lone_sweep = alone and sweep_of(stage) and len(readers(sketch.definition)[stage.name]) == 1
    return "task" if lone_sweep or _in_strips(sketch, stage, task) else deepest


def _in_strips(sketch: Sketch, stage: Stage, task: Place) -> bool:
    """Whether a step would walk down a long column, one narrow tile wide."""
    return stages.is_column_sweep(sketch, stage) or stages.has_long_columns(sketch, task)


def in_output(sketch: Sketch, stage: Stage, place: Place | None) -> bool:
    """The output's lines are fetched anyway, unless its stores can bypass the caches."""
    if not place:
        return True
    output, vector = sketch.definition.output, sketch[stage].vector
    if vector in place.axes or vector != stage.kept[-1].name:
        return not place.level
    row = math.prod(axis.extent for axis in stage.kept if axis.name not in place.axes)
    if is_dynamic(row) and row <= SHORT_ROW:  # a masked store would stall the load that follows
        return False
    return not (
        row * stage.type.dtype.size <= memory.NEXT_TILE_BYTES
        and memory.non_temporal(sketch, output)
    )


def _too_few(sketch: Sketch, stage: Stage, task: Place) -> bool:
    """Whether the axes that the stage moves with would give the cores too few tasks, or uneven."""
    root, count = sketch.stages[task.consumer], 1
    vector = task.axes.get(sketch[stage].vector) if stage.reducer else sketch[root].vector
    rows, width = TYPICAL_TILE if contraction_of(stage) else (1, sketch.cpu.vector_bytes)
    if not contraction_of(stage) and _in_strips(sketch, stage, task):
        width = stages.strip(sketch)
    for axis in (axis for axis in sketch.task_axes(root) if axis.name in task.axes.values()):
        count *= ceil_div(axis.extent, width if axis.name == vector else rows)
    shared = tasks.is_worth_sharing(sketch, sketch.definition.stages)
    return shared and tasks.parts(count, sketch.cpu.threads) > 1


def _sweeps_large_operands(sketch: Sketch, stage: Stage) -> bool:
    """Whether a contraction next to the stage would read weights from beyond L2 for each row."""
    users = readers(sketch.definition)
    held = (s for s in stage.producers if not users[s.name][1:])
    for other in (stage, *held, *users[stage.name]):
        if (contraction := contraction_of(other)) and contraction.sides:
            operands, extents = contraction.operands, contraction.extents
            batch = (a for a in contraction.kept if len(contraction.users(a)) == len(operands))
            weights = (operand for operand in operands if contraction.sides[0] not in operand.axes)
            size = sum(operand.nbytes for operand in weights)
            if size > math.prod(extents[axis] for axis in batch) * sketch.cpu.caches[1]:
                return True
    return False
