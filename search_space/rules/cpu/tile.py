"""The tiles for cores and caches: each phase's tasks, and the blocks and loop order inside them."""

from collections.abc import Callable
from functools import cache, partial

from autotune.compiler.ir.definition import Axis, Stage
from autotune.compiler.ir.extents import most
from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.schedule.footprint import footprint
from autotune.search_space.analysis.contraction import contraction_of
from autotune.search_space.defaults.cpu import stages, tasks
from autotune.search_space.rules.loops import plan_of
from autotune.search_space.sketch import Sizes, Sketch, long_axes

MIN_PARALLEL_WORK = 8 << 10  # less is done before a second core could start
ALWAYS_PARALLEL_WORK = 16 << 20


def choose_tasks(sketch: Sketch) -> None:
    for root in sketch.open(sketch.roots):
        _tasks(sketch, root)
    for stage in sketch.open(sketch.definition.stages):
        _order_and_block(sketch, stage)


def even_sizes(extent: int, grain: int) -> list[int]:
    """The multiples of `grain` that divide an extent into 1, 2, 4, ... near-equal parts."""
    tiles = max(ceil_div(extent, grain), 1)
    return sorted({ceil_div(tiles, 1 << n) * grain for n in range(tiles.bit_length() + 1)})


def _tasks(sketch: Sketch, root: Stage) -> None:
    own, work = sketch[root], sum(sketch.works[stage.name] for stage in sketch.inside(root))
    counts = (True,) if work >= ALWAYS_PARALLEL_WORK else (False, True)
    pays, meaning = partial(tasks.parallel, sketch, root), "whether tasks go to the thread pool"
    if work >= MIN_PARALLEL_WORK:
        own.parallel = sketch.tune(root, "parallel", counts, pays, meaning)

    def stack_bytes(task: Sizes) -> int:
        own.task = task
        needed = footprint(plan_of(sketch)).stack_bytes
        return sum(needed[stage.name] for stage in sketch.inside(root))

    sizes, chosen = cache(partial(tasks.sizes, sketch, root, stack_bytes)), {}
    for axis in sketch.task_axes(root):
        values = even_sizes(int(axis.extent), sketch.grain(root, axis.name))
        values = sorted({*values, even_sizes(most(axis.extent), values[0])[-1]})
        wanted = partial(_task_size, axis, sizes)
        meaning = "elements of this axis in one task"
        chosen[axis.name] = sketch.tune(root, f"task.{axis.name}", values, wanted, meaning)
    own.task = chosen


def _task_size(axis: Axis, sizes: Callable[[], Sizes]) -> int:
    """A dynamic axis that is whole at its typical size stays so at the others."""
    size = int(sizes()[axis.name])
    return max(size, most(axis.extent)) if size >= axis.extent else size


def _order_and_block(sketch: Sketch, stage: Stage) -> None:
    """Where two sides of a tile reuse each other's data, either can be the outer loop."""
    own, sides = sketch[stage], _sides(sketch, stage)
    holds_rows = any(level and level != long_axes(stage.axes) for level in sketch.levels(stage))
    if not (sides and all(sides)) or holds_rows:
        return
    # A transpose reads along rows, since its stores need not wait for their lines.
    is_copy = not (stage.reducer or sketch.children(stage))
    usual = "columns" if is_copy and stages.reads_columns(sketch, stage) else "rows"
    spans = sketch.spans(stage)
    steps = {a: ceil_div(n, sketch.grain(stage, a)) for a, n in spans.items()}
    if not all(any(steps[axis] > 1 for axis in side) for side in sides):
        order = usual
    else:
        meaning = "which side of a task's tiles is its outer loop"
        order = sketch.tune(stage, "order", ("rows", "columns"), usual, meaning)
    outer, inner = sides if order == "rows" else sides[::-1]
    others = [axis.name for axis in stage.kept if axis.name not in (*outer, *inner)]
    own.order, axis = [*others, *outer, *inner], max(inner, key=steps.__getitem__)
    if any(steps[each] > 1 for each in outer):
        sizes = even_sizes(spans[axis], sketch.grain(stage, axis))
        meaning = "elements of this axis that stay in a cache while the other side is swept"
        size = sketch.tune(stage, f"block.{axis}", sizes[1:] or sizes, sizes[-1], meaning)
        own.block |= {axis: size} if size < spans[axis] else {}


def _sides(sketch: Sketch, stage: Stage) -> tuple[list[str], list[str]] | None:
    """The rows and the columns of the contraction or the transpose that a stage's steps walk."""
    own = sketch[stage]
    if own.place and own.place.overlapping:
        return None
    if contraction := contraction_of(stage):
        return contraction.tile_sides(contraction.tile_axes[own.vector])
    for child, place in zip(sketch.children(stage), sketch.places(stage), strict=True):
        if place.level and (found := contraction_of(child) and _sides(sketch, child)):
            rows, columns = ([place.axes[a] for a in side if a in place.axes] for side in found)
            return None if stage.reducer or sketch.has_halos(stage) else (rows, columns)
    axis = None if stage.reducer or sketch.children(stage) else stages.transposed(sketch, stage)
    return ([axis.name], [own.vector]) if axis else None
