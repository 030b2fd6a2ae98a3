"""Where each stage is computed on a CPU, and whether the output's memory holds it."""

from __future__ import annotations

from functools import partial

from autotune.compiler.ir.definition import Stage
from autotune.search_space.analysis.costs import readers
from autotune.search_space.defaults.cpu import places
from autotune.search_space.rules.place import choose_place, consumers_first, least_bytes, places_for
from autotune.search_space.sketch import Place, Sketch

STACK_BYTES = 288 << 10  # for the least that the stages need; their tiles may take a third more


def place_stages(sketch: Sketch) -> None:
    room = STACK_BYTES
    for name in (name for name in consumers_first(sketch) if not sketch[name].closed):
        stage = sketch.stages[name]
        options = {
            where: place
            for where, place in places_for(sketch, stage).items()
            if least_bytes(sketch, stage, place) <= room or _fits_output(sketch, stage, place)
        }
        place = choose_place(sketch, stage, options, places.at)
        size = least_bytes(sketch, stage, place) if place else 0
        sketch[name].in_output = _fits_output(sketch, stage, place) and sketch.choose(
            stage,
            "in_output",
            (False, True) if size <= room else (True,),
            partial(places.in_output, sketch, stage, place),
            "whether it is stored in the output's memory, until the output replaces it",
        )
        if place:
            sketch.attach(stage, place)
            room -= 0 if sketch[name].in_output else size


def _fits_output(sketch: Sketch, stage: Stage, place: Place | None) -> bool:
    """Whether the output's memory can hold the stage: all its other readers must finish first."""
    output, own = sketch.definition.output, readers(sketch.definition)[stage.name]
    if stage.reducer or output not in own or len(own) < 2 or stage.values[1:]:
        return False
    point = tuple(axis.name for axis in output.axes)
    if stage.type != output.type or any(config.in_output for config in sketch.configs.values()):
        return False
    if any(read.plain_axes != point for read in output.reads if read.source is stage):
        return False
    if place and (
        place.consumer != output.name
        or sketch.has_halos(output)
        or any(own.axis != axis for axis, own in place.region.items())
    ):
        return False
    theirs = (p for reader in own for p in sketch.outward(reader) if p.consumer == output.name)
    return all(place and other.level == place.level for other in theirs)
