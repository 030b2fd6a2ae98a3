"""Each stage's register tile: its lanes, and how far each axis is unrolled."""

import math
from functools import lru_cache, partial

from autotune.compiler.ir.definition import Axis, Stage
from autotune.compiler.ir.expr import axes_in
from autotune.compiler.ir.integers import ceil_div, power_of_two
from autotune.compiler.schedule.legality import MAX_LANES
from autotune.search_space.analysis.contraction import Contraction, contraction_of, has_sides
from autotune.search_space.analysis.costs import cost
from autotune.search_space.analysis.strides import load_price
from autotune.search_space.defaults.cpu import attention, contractions, stages, sweeps
from autotune.search_space.knobs import powers, up_to
from autotune.search_space.sketch import Sketch, long_axes

# These limits keep a build short. Larger tiles ran no faster.
MAX_UNROLL = 48
MAX_TILE_COST = 400  # instructions in one stage's tile
MAX_FOLLOWING_COST = 1600  # likewise, in a stage that takes another's tile from its registers
MAX_SHUFFLE_TREES = 8  # a row needs one for each pass, to combine its lanes
MAX_WHOLE = 32  # an axis this short may be unrolled whole
MAX_TERMS = 27
MAX_SLIDING_ROWS = 2  # in a rolling buffer, since each smaller count needs code of its own
MEANING = "unroll factor; in a reduction, each copy has its own accumulator"


def choose_register_tiles(sketch: Sketch) -> None:
    """Producers come first. A consumer's step is as large as the tiles that are computed in it."""
    for stage in sketch.open(sketch.definition.stages):
        own, children = sketch[stage], sketch.children(stage)
        # A contraction's tile has odd sizes, and a larger step of another size would cut it.
        for child in [c for c in children if _holds_product(sketch, c)] or children:
            _widen_step(sketch, stage, child)
        is_pointwise = own.step and long_axes(stage.axes) in sketch.levels(stage)
        if stage.reducer and stage.reducer.wide:
            own.lanes = stage.kept[-1].extent
        elif contraction := contraction_of(stage):
            _contraction(sketch, contraction)
        elif not (is_pointwise and _take_tile(sketch, stage)):
            _any_stage(sketch, stage)
        for axis in stage.axes if sketch.is_heavy(stage) else ():
            own.step[axis.name] = max(own.step.get(axis.name, 1), own.tile(axis.name))


def _holds_product(sketch: Sketch, stage: Stage) -> bool:
    return any(map(has_sides, sketch.inside(stage)))


def _widen_step(sketch: Sketch, consumer: Stage, child: Stage) -> None:
    own, theirs = sketch[consumer], sketch[child]
    assert theirs.place
    for axis, consumer_axis in theirs.place.axes.items():
        if consumer_axis in theirs.place.level and axis in theirs.step:
            own.step[consumer_axis] = max(own.step.get(consumer_axis, 1), theirs.step[axis])


def _take_tile(sketch: Sketch, stage: Stage) -> bool:
    """Unroll a stage like the one that it reads point by point, so that stays in registers."""
    own, level = sketch[stage], long_axes(stage.axes)
    inner = [c for c in sketch.children(stage) if (p := sketch[c].place) and p.level == level]
    theirs = sketch[max(inner, key=lambda child: sketch.works[sketch.heaviest(child).name])]
    assert theirs.place
    if vector := theirs.place.axes.get(theirs.vector):
        lanes = theirs.lanes
    elif sketch.is_heavy(stage) and not contraction_of(inner[0]):
        return False
    else:
        vector, lanes = own.vector, stages.lanes(sketch, stage)
    lanes = min(lanes, own.step.get(vector, 1))
    unroll = {a: ceil_div(n, lanes if a == vector else 1) for a, n in own.step.items()}
    copies = math.prod(unroll.values())
    if copies > 1 and (copies > MAX_UNROLL or copies * cost(stage) > MAX_FOLLOWING_COST):
        return False
    own.vector, own.lanes, own.unroll = vector, lanes, unroll
    return True


def _contraction(sketch: Sketch, contraction: Contraction) -> None:
    stage, own, target = contraction.stage, sketch[contraction.stage], sketch.cpu
    axes, own.in_order = contraction.tile_axes[own.vector], True
    own.lanes = target.vector_bytes // contraction.element_bytes
    divided = [axis.name for axis in sketch.task_axes(sketch.root_of(stage))]
    rereads = sketch.root_axes(stage).get(axes.columns) not in divided  # all panels, for each row
    shapes = contractions.tile_shapes(contraction, axes, target, rereads=rereads)
    shapes = attention.tile_shapes(sketch, contraction, shapes)
    if own.place and own.place.axes.get(axes.rows or "") in own.place.level & own.place.overlapping:
        shapes = [shape for shape in shapes if shape[0] <= MAX_SLIDING_ROWS]
    vectors = sketch.tune(
        stage,
        f"unroll.{axes.columns}",
        sorted({vectors for _, vectors in shapes}),
        shapes[0][1],
        "accumulators in each row of the register tile",
    )
    heights = [rows for rows, width in shapes if width == vectors]
    own.unroll = {axes.columns: vectors}
    if axes.rows:
        knob, meaning = f"unroll.{axes.rows}", "rows of the register tile"
        own.unroll[axes.rows] = sketch.tune(stage, knob, sorted(heights), heights[0], meaning)
    counts, inner = {1}, 1
    for axis in reversed(contraction.reduced):
        extent = ceil_div(contraction.extents[axis], own.tile(axis))
        counts |= {inner * n for n in (2, 4, extent) if n <= extent}
        inner *= extent
    room = min(MAX_TERMS, contractions.most_terms(contraction, own))
    wanted = contractions.terms(contraction, room)
    left = sketch.tune(stage, "terms", up_to(room, counts), wanted, "terms that are unrolled")
    for axis in reversed(contraction.reduced):
        extent = ceil_div(contraction.extents[axis], own.tile(axis))
        own.unroll[axis] = min(left, extent)
        left = left // extent if left >= extent else 1
    sketch.preferences[stage.name] = contractions.preferences(sketch, contraction)


def _any_stage(sketch: Sketch, stage: Stage) -> None:
    own, sweep = sketch[stage], sketch.lone_sweep(stage)
    wanted = sweeps.preferences(sweep, own.vector, sketch.cpu) if sweep else None
    sketch.preferences[stage.name] = wanted = wanted or stages.preferences(sketch, stage)
    choose = partial(sketch.choose if sketch.is_heavy(stage) else sketch.settle, stage)
    own.lanes = choose("lanes", _widths(sketch, stage), wanted.lanes, "elements in a vector")
    if (reducer := stage.reducer) and reducer.two_pass and not sketch.children(stage):
        counts: tuple[int, ...] = (2,) if reducer.wants_two_passes else (1, 2)
        meaning = "2 reads each block twice, with two cheaper reducers"
        own.two_pass = choose("passes", counts, wanted.passes, meaning) == 2
    registers = ceil_div(own.lanes * _element_bytes(stage)[-1], sketch.cpu.vector_bytes)
    room = min(MAX_UNROLL // registers, int(MAX_TILE_COST / (cost(stage) + 2)))
    across_lanes = any(axis.name == own.vector for axis in stage.reduced)
    trees = MAX_SHUFFLE_TREES // (2 if own.two_pass else 1) if across_lanes else room
    if sweep and sweep.input_bytes > sketch.cpu.caches[0]:
        axis, meaning = sweep.longer, "distant parts of the longer axis that are read side by side"
        most = min(room, axis.extent // own.tile(axis.name) // sweeps.SHORTEST_STREAM)
        counts = up_to(max(most if axis.reduced else min(most, trees), 1), powers(1, 8))
        own.streams[axis.name] = count = choose("streams", counts, wanted.streams, meaning)
        room, trees = room // count, trees // (1 if axis.reduced else count)
    transposed = stages.transposed(sketch, stage)
    for axis in _unrolled_axes(sketch, stage, transposed):
        steps = ceil_div(axis.extent, own.tile(axis.name))
        most = min(room if axis.reduced else min(room, trees), steps)
        whole = [steps] if steps <= MAX_WHOLE and (axis is transposed or axis.reduced) else []
        counts = up_to(max(most, 1), {*powers(1, 16), *whole})
        if axis is transposed:  # fewer columns at a time would be loaded lane by lane
            counts = tuple(n for n in counts if n >= min(4, counts[-1]))
        count = choose(f"unroll.{axis.name}", counts, wanted.unroll.get(axis.name, 1), MEANING)
        own.unroll[axis.name] = count
        room, trees = room // count, trees // (1 if axis.reduced else count)


def _unrolled_axes(sketch: Sketch, stage: Stage, transposed: Axis | None) -> list[Axis]:
    """The axes that are worth unrolling, in the order in which they get their share of the code."""
    vector = stage.axis(sketch[stage].vector)
    others = [axis for axis in reversed(stage.kept) if axis is not vector]
    shared = [a for a in others[1:] if any(not load_price(r, a.name, {}) for r in stage.reads)]
    found = (transposed, vector, *others[:1], *stage.reduced[-1:], *shared[:1])
    return [axis for axis in dict.fromkeys(found) if axis and axis.extent > 1]


def _widths(sketch: Sketch, stage: Stage) -> list[int]:
    """From a register of the widest values to one of the narrowest, or less on a short axis."""
    extent = stage.axis(sketch[stage].vector).extent
    sizes, width = _element_bytes(stage), sketch.cpu.vector_bytes
    fewest, most = width // sizes[-1], min(width // sizes[0], MAX_LANES)
    short = min(axis.extent for axis in stage.axes if axis.extent > 1) if stage.points > 1 else 1
    widths = powers(max(fewest // 2, 2) if short < 4 * fewest else fewest, most)
    return sorted({min(lanes, power_of_two(extent)) for lanes in widths})


@lru_cache(maxsize=1024)
def _element_bytes(stage: Stage) -> list[int]:
    """The sizes of what the stage loads for each lane, computes and stores, in rising order."""
    loaded = (read.dtype for read in stage.reads if axes_in(read))
    computed = (value.dtype.computed for value in stage.values[-1:])
    return sorted({dtype.size for dtype in (*loaded, *computed, *stage.fields.values())})
