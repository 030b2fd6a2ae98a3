"""Which stages there are: each that several places read is stored, or computed again by each."""

from functools import lru_cache

from autotune.compiler.ir.definition import Definition, Stage
from autotune.compiler.transforms.inlining import inlined
from autotune.compiler.transforms.joining import online, side_by_side
from autotune.search_space.analysis.contraction import has_sides, is_stencil
from autotune.search_space.analysis.costs import (
    cost,
    distinct_reads,
    read_sites,
    readers,
    times_read,
)
from autotune.search_space.defaults import gpu
from autotune.search_space.defaults.cpu import stages
from autotune.search_space.sketch import Sketch

MAX_FINISH = 12  # instructions that finish a reduction, and may be repeated along a row
MAX_REPEATS = 32  # how often inlining may compute each element
MAX_INLINED = 400  # instructions and loads that inlining one stage may add to the code


def inline_stages(sketch: Sketch) -> None:
    """Producers come first, and count towards their readers' size, so no chain grows unbounded."""
    definition, joined = sketch.definition, _online(sketch.definition)
    if joined is not definition and sketch.decisions.choose(
        "online",
        (False, True),
        lambda: not gpu.rows_fit(sketch) if sketch.on_gpu else stages.online(sketch),
        "whether one reducer finds a centre and measures from it, in one read",
    ):
        definition = joined
    times, sites, sizes = times_read(definition), read_sites(definition), dict[str, float]()
    for stage in (stage for stage in definition.stages if sites[stage.name] and not stage.reducer):
        if sketch[stage].closed or stage.scan:
            continue
        size = cost(stage) + sum(sizes.get(read.source.name, 1) for read in distinct_reads(stage))
        own, places = times[stage.name], sites[stage.name]
        in_windows = all(map(is_stencil, readers(definition)[stage.name]))
        if own > 2 * places and not in_windows:  # it is broadcast: inlining only spares a launch
            finishes = all(isinstance(s, Stage) and s.reducer for s in stage.sources.values())
            possible = sketch.on_gpu and finishes and cost(stage) <= MAX_FINISH
            wanted = possible and gpu.splits_rows(sketch)
        else:
            possible = own <= MAX_REPEATS and size * places <= MAX_INLINED
            wanted = (
                gpu.inline(sketch, own, size)
                if sketch.on_gpu
                else stages.inline(definition, stage, size)
            )
        meaning = "whether each reader computes it again"
        if possible and sketch.choose(stage, "inline", (False, True), wanted, meaning):
            sizes[stage.name] = size
    closed = frozenset(name for name, own in sketch.configs.items() if own.closed)
    sketch.edit(_edited(definition, frozenset(sizes), closed))


_online = lru_cache(maxsize=64)(online)


@lru_cache(maxsize=256)
def _edited(definition: Definition, names: frozenset[str], closed: frozenset[str]) -> Definition:
    """Matrix products stay apart, since each fills the registers by itself."""
    definition = inlined(definition, names) if names else definition
    return side_by_side(definition, lambda stage: not (has_sides(stage) or stage.name in closed))
