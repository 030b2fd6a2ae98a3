"""Where each stage is computed on a GPU, where each root is a launch."""

from __future__ import annotations

from functools import partial

from autotune.compiler.ir.definition import Input, Stage
from autotune.search_space.analysis.contraction import contraction_of
from autotune.search_space.analysis.costs import readers
from autotune.search_space.defaults import gpu
from autotune.search_space.knobs import switch
from autotune.search_space.rules.gpu.implicit_gemm import with_narrow_operands
from autotune.search_space.rules.place import (
    at_level,
    choose_place,
    consumers_first,
    is_huge,
    is_pointwise,
    least_bytes,
    places_for,
)
from autotune.search_space.sketch import Place, Sketch, long_axes

TILED = ".tiled"  # ends the name of the knob that gives a product a launch of its own


def place_in_launches(sketch: Sketch) -> None:
    sketch.edit(with_narrow_operands(sketch.definition))
    room = sketch.gpu.shared_bytes
    for name in consumers_first(sketch):
        if not (sketch[name].closed or _place_product(sketch, sketch.stages[name])):
            room -= _place(sketch, sketch.stages[name], room)
    _lift_outputs(sketch)
    for number, source in enumerate(sketch.definition.inputs):
        room -= _keep_input(sketch, source, f"keep{number}", room)


def _place(sketch: Sketch, stage: Stage, room: int) -> int:
    """Place a stage, and return the bytes that it may take of shared memory."""
    options = places_for(sketch, stage) or _in_a_lone_row(sketch, stage)
    partly = any(len(place.axes) < len(long_axes(stage.kept)) for place in options.values())
    if stage.reducer and (partly or stage.reducer.wide):
        # Threads along kept axes belong to an elementwise stage that takes each result.
        holder = sketch.add_copy(stage.name)
        size = 0 if stage.reducer.wide else _place(sketch, holder, room)
        (place,) = places_for(sketch, sketch.stages[stage.name]).values()
        sketch.attach(stage, place)
        return size
    options = {
        k: place for k, place in options.items() if least_bytes(sketch, stage, place) <= room
    }
    if not (chosen := choose_place(sketch, stage, options, gpu.at)):
        return 0
    sketch.attach(stage, chosen)
    return least_bytes(sketch, stage, chosen)


def _in_a_lone_row(sketch: Sketch, stage: Stage) -> dict[str, Place]:
    """A single short row has no loop over rows to be inside, but one block can take all of it."""
    root, stages = sketch.definition.output, sketch.definition.stages
    is_row = all(len(long_axes(s.axes)) <= 1 and s.points <= gpu.BLOCK_POINTS for s in stages)
    inside = sketch.open(sketch.inside(root))
    if is_row and inside and {*readers(sketch.definition)[stage.name]} <= {*inside}:
        return {"task": Place(root.name, frozenset(), {}, {}, frozenset())}
    return {}


def _place_product(sketch: Sketch, stage: Stage) -> bool:
    """A tiled product shares its launch only with a root that takes its results one by one."""
    contraction = contraction_of(stage)
    if is_huge(sketch, stage) or not (contraction and contraction.is_product):
        return False
    wanted = gpu.tiled(contraction, alone=len(sketch.stages) == 2)
    meaning = "whether blocks take tiles of it through shared memory, in a launch of its own"
    if not sketch.choose(stage, TILED[1:], (False, True), wanted, meaning):
        return False
    root, *others = readers(sketch.definition)[stage.name]
    busy = sketch[root].place or sketch[root].closed or sketch.children(root)
    if others or busy or not is_pointwise(stage, root):
        root = sketch.add_copy(stage.name)
    sketch[stage].at, sketch[stage].closed, sketch[root].closed = (root.name, "task"), True, True
    return True


def _lift_outputs(sketch: Sketch) -> None:
    """Move other outputs out to the row level, where their threads can keep their elements."""
    main = sketch.definition.output
    first, *_ = sketch.levels(main) or [frozenset[str]()]
    pairs = zip(sketch.children(main), sketch.places(main), strict=True)
    inner = [(child, place) for child, place in pairs if place.level != first]
    if all(child in sketch.definition.outputs for child, _ in inner):
        for child, place in inner:
            sketch[child].place = at_level(sketch, place, first)


def _keep_input(sketch: Sketch, source: Input, knob: str, room: int) -> int:
    """Copy the part of an input that a block reads several times, if its tasks stay the same."""
    before, own = sketch.definition, readers(sketch.definition)[source.name]
    plain = [s for s in own if any(r.source == source and r.is_plain for r in s.reads)]
    reused = plain[1:] or any(stage.points >= 2 * source.type.elements for stage in plain)
    if not reused or any(sketch[stage].closed for stage in plain) or source == before.scalars:
        return 0
    copy = sketch.add_copy(source.name)
    for place in places_for(sketch, copy).values():
        consumer, size = sketch.stages[place.consumer], least_bytes(sketch, copy, place)
        same = sketch[consumer].place or any(
            place.level >= each for each in sketch.levels(consumer)
        )
        values = switch(bool(same) and size <= room)
        meaning = "whether a block copies its part of an input once, for all that read it"
        if sketch.choose(plain[0], knob, values, partial(gpu.rows_fit, sketch), meaning):
            sketch.attach(copy, place)
            return size
    sketch.edit(before)
    return 0
