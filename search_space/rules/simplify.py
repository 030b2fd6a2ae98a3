"""The edits of a definition that are always worth making, and so have no knob."""

import math
from dataclasses import replace

from autotune.compiler.ir.definition import Definition, Read, Stage
from autotune.compiler.ir.expr import Expr, rewrite, substitute
from autotune.compiler.transforms.fma import with_multiply_adds
from autotune.compiler.transforms.inlining import inlined, inlined_where
from autotune.compiler.transforms.merging import merged_axes
from autotune.compiler.transforms.scans import with_scans_fused
from autotune.compiler.transforms.splitting import split_quotients
from autotune.search_space.analysis.contraction import (
    contraction_of,
    has_sides,
    is_light,
    is_stencil,
)
from autotune.search_space.analysis.costs import (
    distinct_reads,
    instructions,
    read_sites,
    readers,
    times_read,
)

CHEAP = 2  # instructions; recomputing this many costs as much as a store and a load
FEW_SITES = 3  # a cheap stage that is read in more places may still be better stored
MAX_COPIED = 64  # instructions and loads that inlining a stage may add to the code


def simplified(definition: Definition) -> Definition:
    """Inline the stages that are never worth storing, and merge axes."""
    # Slices go first, so that the stages which remain are those that the user has named.
    views = {stage.name for stage in definition.stages if not instructions(*stage.values)}
    definition = inlined(definition, views)
    before = None
    while before != len(definition.stages):
        before, definition = len(definition.stages), _without_free_stages(definition)
    return merged_axes(with_multiply_adds(with_scans_fused(definition)))


def with_contractions_exposed(simple: Definition) -> Definition:
    """Move the work on a contraction's inputs into it, where the cache rule can pack the result.

    A stencil's producers stay stages, which can roll along with its window.
    """
    if (found := aligned(simple)) and contraction_of(found.stages[0]):
        has_producers = any(stage.reducer and stage.producers for stage in simple.stages)
        return simple if has_producers and is_stencil(found.stages[0]) else found
    sites, reading_stages = read_sites(simple), readers(simple)
    operands = [
        stage.name
        for stage in simple.stages
        if sites[stage.name] == 1
        and not stage.producers
        and has_sides(reading_stages[stage.name][0])
    ]
    return inlined(simple, operands) if operands else simple


def aligned(simple: Definition) -> Definition | None:
    """A definition with one light reduction, as that reduction over its output's own axes.

    Axes are split so that no index has a division, as a grouped convolution's would.
    """
    reductions, sites = [stage for stage in simple.stages if stage.reducer], read_sites(simple)
    if len(reductions) != 1 or len(simple.outputs) != 1 or not is_light(reductions[0]):
        return None
    if any(stage.scan or sites[stage.name] > 1 for stage in simple.stages):
        return None
    flat = inlined_where(simple, lambda _: True)
    stage, output = flat.stages
    if output.points != math.prod(stage.shape):
        return None
    read = next(read for read in output.reads if read.source is stage)
    point: dict[str, Expr] = {axis.name: axis.index for axis in stage.reduced}
    point |= {axis.name: index for axis, index in zip(stage.kept, read.indices, strict=True)}
    values = (*substitute(stage.values, point), *output.values)
    axes, (term, result) = split_quotients([*output.axes, *stage.reduced], values)
    kept = tuple(axis for axis in axes if not axis.reduced)
    new = replace(stage, axes=tuple(axes), values=(term,))
    output = reading(replace(output, axes=kept, values=(result,)), new)
    found = merged_axes(replace(flat, outputs=(output,)))
    return found if found.stages[0].kept == found.output.axes else None


def reading(output: Stage, stage: Stage) -> Stage:
    """The output, with `stage` in place of its reduction, read at the output's own point."""
    point = tuple(axis.index for axis in output.axes)

    def relink(node: Expr) -> Expr | None:
        ours = isinstance(node, Read) and node.source.name == stage.name
        return Read(stage, point, 0, node.dtype) if ours else None

    return replace(output, values=(rewrite(output.values[0], relink),))


def _without_free_stages(definition: Definition) -> Definition:
    times, sites = times_read(definition), read_sites(definition)

    def is_free(stage: Stage) -> bool:
        once, places = times[stage.name] <= 1, sites[stage.name]
        if once and places == 1:
            return True
        size, reads = instructions(*stage.values), distinct_reads(stage)
        if once:
            return (size + len(reads)) * places <= MAX_COPIED
        has_neighbours = len(reads) > len(stage.sources)
        return not has_neighbours and (size < 1 or (size <= CHEAP and places <= FEW_SITES))

    return inlined_where(definition, is_free)
