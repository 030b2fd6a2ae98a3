"""Where a stage can be computed: at the root, once for each task, or at each step of a consumer."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import takewhile

from autotune.compiler.ir.definition import Stage
from autotune.compiler.ir.expr import Index
from autotune.compiler.ir.extents import most
from autotune.compiler.schedule import bounds
from autotune.compiler.schedule.bounds import Region
from autotune.search_space.analysis.costs import readers
from autotune.search_space.sketch import Level, Place, Sketch, long_axes

TYPICAL_TILE = 32  # elements along a CPU's vector axis, before the tiles are known
MAX_WHOLE = 4  # times the arguments' bytes; a larger stage is stored whole only if it must be
ALWAYS_WHOLE_BYTES = 64 << 20

Default = Callable[[Sketch, Stage, Mapping[str, Place]], str]


def consumers_first(sketch: Sketch) -> list[str]:
    """The stages to place, in order. Each must be computed in a loop around all its readers."""
    main = sketch.definition.output
    outputs = [stage.name for stage in sketch.definition.outputs if stage is not main]
    return outputs + [name for name in reversed(sketch.stages) if name not in (*outputs, main.name)]


def choose_place(
    sketch: Sketch, stage: Stage, options: Mapping[str, Place], default: Default
) -> Place | None:
    """One of the options, or None for the root. A reduction is never a root itself."""
    options = {} if sketch[stage].own_phase else options
    values = sorted(options, reverse=True)
    needless = stage.reducer and _only_finished(sketch, stage)
    tiled = sketch[stage].online or stage.name in sketch.tiled
    if not (options and (needless or tiled or is_huge(sketch, stage))):
        values.insert(0, "root")

    def preferred() -> str:
        return where if (where := default(sketch, stage, options)) in values else values[-1]

    meaning = "where it is computed: whole, for each task, or for each step"
    where = sketch.choose(stage, "at", values, preferred, meaning)
    if where != "root" or not stage.reducer:
        return options.get(where)
    sketch.add_copy(stage.name)  # its phase needs an elementwise root, to combine parts in
    stage = sketch.stages[stage.name]
    options = places_for(sketch, stage)
    wanted = partial(default, sketch, stage, options)
    meaning = "where it is computed in a phase of its own"
    return options[sketch.choose(stage, "within", sorted(options), wanted, meaning)]


def places_for(sketch: Sketch, stage: Stage) -> dict[str, Place]:
    """The deepest place that repeats no work, and the task of the root around it."""
    definition, found = sketch.definition, dict[str, Place]()
    own = readers(definition)[stage.name] or [definition.output]
    paths = [
        {reader.name: long_axes(reader.axes)}
        | {p.consumer: p.level for p in sketch.outward(reader)}
        for reader in own
    ]
    for name in (name for name in paths[0] if all(name in path for path in paths)):
        consumer, is_root = sketch.stages[name], not sketch[name].place
        if sketch[name].closed or (found and (sketch.on_gpu or not is_root)):
            continue
        around = frozenset.intersection(*(path[name] for path in paths))
        place = _following(sketch, stage, consumer, around)
        if not found and (level := _level(sketch, stage, place, around)) is not None:
            found["task" if is_root and not level else "step"] = at_level(sketch, place, level)
        if found and stage.name in sketch.tiled:  # any further out, it would hold every tile
            break
        divisible = {axis.name for axis in sketch.task_axes(consumer)} & {*place.axes.values()}
        is_last_resort = name == f"{stage.name}.cache" and not found
        if is_last_resort or (is_root and divisible and not sketch.on_gpu):
            found["task"] = at_level(sketch, place, frozenset())
    return found


def at_level(sketch: Sketch, place: Place, level: Level) -> Place:
    if not sketch.on_gpu:
        return replace(place, level=level)
    # A GPU has no tiles but its steps, so the stage needs the other axes whole.
    axes = {own: theirs for own, theirs in place.axes.items() if theirs in level}
    return Place(place.consumer, level, {a: place.region[a] for a in axes}, axes, frozenset())


def least_bytes(sketch: Sketch, stage: Stage, place: Place) -> int:
    """About what the stage stores there, with the smallest tiles."""
    if stage in sketch.definition.outputs:
        return 0
    vector, extents = sketch[stage].vector, []
    for axis in stage.kept:
        tile = TYPICAL_TILE if axis.name == vector and not sketch.on_gpu else 1
        overlap = place.region[axis.name].halo if axis.name in place.axes else most(axis.extent)
        slides = place.axes.get(axis.name) in place.level & place.overlapping
        extents.append(min(tile + (min(overlap, 2) if slides else overlap), most(axis.extent)))
    return math.prod(extents) * sum(dtype.size for dtype in stage.fields.values())


def is_huge(sketch: Sketch, stage: Stage) -> bool:
    """Whether storing the stage whole would take far more memory than the arguments do."""
    size = math.prod(stage.shape) * sum(dtype.size for dtype in stage.fields.values())
    return size > max(MAX_WHOLE * sketch.bytes, ALWAYS_WHOLE_BYTES)


def is_pointwise(stage: Stage, reader: Stage) -> bool:
    point = tuple(axis.index if axis.extent != 1 else Index() for axis in reader.axes)
    reads = (read for read in reader.reads if read.source is stage)
    return reader.axes == stage.kept and all(read.indices == point for read in reads)


def _only_finished(sketch: Sketch, stage: Stage) -> bool:
    """Whether a root reads the stage point by point, and no other, so that they are one phase."""
    reader, *others = readers(sketch.definition)[stage.name]
    alone = not (others or sketch[reader].place or sketch.children(reader) or reader.reducer)
    return alone and reader.producers == [stage] and is_pointwise(stage, reader)


def _following(sketch: Sketch, stage: Stage, consumer: Stage, around: Level) -> Place:
    """How the stage moves with a consumer, as its place at the empty level."""
    region = _region(sketch, stage, consumer, around)
    if any(own.form.terms[1:] for own in region.values()):  # a window along a reduced axis
        region = _region(sketch, stage, consumer, frozenset())
    if sketch.on_gpu:  # threads cannot share out a halo
        region = {axis: region[axis] for axis in bounds.exact_axes(region, stage, consumer)}
    if sketch[stage].online:  # cutting the columns of its result would repeat the scores
        region = {axis: own for axis, own in region.items() if axis not in stage.state_axes}
    uses = Counter(axis for own in region.values() for axis, _ in own.form.terms)
    axes, overlapping = {}, set()
    for axis in (axis for axis in stage.kept if axis.name in region):
        own = region[axis.name]
        (theirs, step), *others = own.form.terms
        if not others and uses[theirs] == 1 and (own.halo < step or 2 * own.halo < axis.extent):
            axes[axis.name] = theirs
            overlapping |= {theirs} if own.halo >= step else set()
    return Place(consumer.name, frozenset(), region, axes, frozenset(overlapping))


def _region(sketch: Sketch, stage: Stage, consumer: Stage, around: Level) -> Region:
    if stage in sketch.definition.outputs:
        return bounds.output_region(stage, consumer)
    own = bounds.own_region(a for a in consumer.axes if a.name in around or not a.reduced)

    def within(inner: Stage) -> Region:
        if inner is consumer:
            return own
        place = sketch[inner].place
        assert place
        outer = sketch.stages[place.consumer]
        return bounds.composed(place.region, outer, within(outer))

    found = ((reader, within(reader)) for reader in readers(sketch.definition)[stage.name])
    return bounds.stage_region(stage, found)


def _level(sketch: Sketch, stage: Stage, place: Place, around: Level) -> Level | None:
    """The most axes of the consumer that the stage can be inside, if that is a place of its own."""
    consumer, outer = sketch.stages[place.consumer], sketch[place.consumer].place
    level, kept = frozenset(place.axes.values()) & around, long_axes(consumer.kept)
    if place.overlapping:
        if outer:  # only a root's loop slides
            return None
        # It slides along the first axis with a halo, and computes whole rows of the later ones.
        vectors = (sketch[consumer].vector, place.axes.get(sketch[stage].vector))
        names = [axis.name for axis in consumer.kept]
        before = [*takewhile(lambda axis: axis not in place.overlapping, names)]
        level &= {*before, *(a for a in names[len(before) :][:1] if a not in vectors)}
    if not (level >= kept or sketch[consumer].online):  # kept loops lie outside reduced ones
        level &= kept
    for other in reversed(sketch.levels(consumer)):
        level = level if level >= other else level & other
    axes = outer.axes.items() if outer else ()
    inherited = {
        own for own, theirs in axes if outer and (theirs in outer.level or not outer.level)
    }
    inherited = set() if sketch[consumer].online else inherited
    is_new = level > inherited or level == long_axes(consumer.axes)
    return level if level >= inherited and is_new else None
