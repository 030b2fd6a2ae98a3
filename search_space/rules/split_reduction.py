"""How a reduction's terms are divided: into parts for the cores, and into blocks for the caches."""

import math

from autotune.compiler.ir import extents
from autotune.compiler.ir.definition import Stage
from autotune.compiler.ir.integers import ceil_div, power_of_two
from autotune.search_space.defaults import gpu
from autotune.search_space.defaults.cpu import tasks
from autotune.search_space.knobs import powers
from autotune.search_space.sketch import Place, Sizes, Sketch

MAX_TASKS = 128  # counting parts: enough for the cores that share one memory system
MIN_PART_WORK = 8 << 10
MAX_WORKSPACE_BYTES = 1 << 20  # on a GPU, where each CUDA stream has a workspace of its own
SHAREABLE = 32  # this many tiles divide evenly enough into parts
SHORTEST_BLOCK = 64  # terms of a contraction; fewer would not pay for loading its sums again


def split_reductions(sketch: Sketch) -> None:
    for stage in sketch.definition.stages:
        own = sketch[stage]
        if stage.reducer and stage.points and own.place:
            grains = {a.name: max(own.step.get(a.name, 1), own.tile(a.name)) for a in stage.reduced}
            tiles = {axis.name: ceil_div(axis.extent, grains[axis.name]) for axis in stage.reduced}
            for axis, parts in _parts(sketch, stage, own.place, tiles).items():
                own.part[axis] = ceil_div(extents.most(tiles[axis]), parts) * grains[axis]
                tiles[axis] = ceil_div(tiles[axis], parts)
            own.block |= {a: n * grains[a] for a, n in _blocks(sketch, stage, tiles).items()}


def _parts(sketch: Sketch, stage: Stage, place: Place, tiles: Sizes) -> Sizes:
    """Parts multiply the tasks of a root, if each task is one tile of this reduction's results."""
    root, outer = sketch.stages[place.consumer], sketch[place.consumer]
    if sketch.on_gpu:
        staged = any(config.cooperative for config in sketch.configs.values())
        repeats = staged or math.prod(outer.unroll.get(a, 1) for a in place.level) > 1
    else:
        largest = {axis.name: extents.most(axis.extent) for axis in root.axes}
        spans = {axis: min(outer.task.get(axis, n), n) for axis, n in largest.items()}
        repeats = any(spans[axis] > outer.step.get(axis, 1) for axis in place.level)
    is_alone = sketch.children(root) == [stage] and len(place.axes) == len(place.region)
    whole = any(axis.name in place.level for axis in root.kept if axis.name not in outer.task)
    if repeats or whole or place.overlapping or not (outer.parallel and is_alone):
        return {}
    axis = next(a for a, count in tiles.items() if count >= min(max(tiles.values()), SHAREABLE))
    count = max(sketch.tasks(root), 1)
    states = math.prod(stage.shape) * sum(dtype.size for dtype in stage.fields.values())
    if sketch.on_gpu:
        most = min(gpu.MAX_BLOCKS // count, MAX_WORKSPACE_BYTES // states)
        wanted = gpu.parts(sketch, stage, count)
    else:
        work = sum(sketch.works[each.name] for each in sketch.inside(stage))
        most = min(MAX_TASKS // count, int(work) // MIN_PART_WORK, sketch.bytes // (4 * states))
        wanted = tasks.parts(count, sketch.cpu.threads)
    meaning = "split-K factor: pieces of the reduction for different cores or blocks"
    parts = sketch.tune(stage, "parts", powers(1, max(min(most, tiles[axis]), 1)), wanted, meaning)
    return {axis: parts} if parts > 1 else {}


def _blocks(sketch: Sketch, stage: Stage, tiles: Sizes) -> Sizes:
    """The tiles in a block, which is added to all the kept points or read twice before the next."""
    own, spans = sketch[stage], sketch.spans(stage)
    has_steps = not sketch.on_gpu and any(spans[a.name] > own.tile(a.name) for a in stage.kept)
    if sketch.children(stage) or not (has_steps or own.two_pass):
        return {}
    terms = math.prod(own.tile(axis) for axis in tiles)
    most = math.prod(tiles.values()) if has_steps else tiles[stage.reduced[-1].name]
    least = SHORTEST_BLOCK if own.in_order else 2 * terms if own.two_pass else 1
    *shorter, whole = (terms * count for count in powers(1, power_of_two(most)))
    wanted = sketch.preferences[stage.name].depth if stage.name in sketch.preferences else 2 * terms
    depths = [*(depth for depth in shorter if depth >= least), whole]
    meaning = "terms that are added to all of a task's results, or read twice, at a time"
    left, found = sketch.tune(stage, "depth", depths, wanted or whole, meaning) // terms, {}
    for axis, count in reversed(tiles.items()):
        if left < count:
            found[axis] = ceil_div(count, power_of_two(ceil_div(count, left)))
        left = max(left // count, 1)
    return found
