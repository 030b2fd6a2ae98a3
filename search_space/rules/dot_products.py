"""Which dot product instruction, if any, adds several of a sum's narrow terms at once."""

from __future__ import annotations

from autotune.compiler.ir.definition import Axis, Stage
from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.targets import dot_products_of
from autotune.compiler.transforms.dot_products import (
    Match,
    in_floats,
    is_exact_in_floats,
    match,
    slides,
    sums_name,
    with_dot_products,
)
from autotune.search_space.analysis.contraction import is_stencil
from autotune.search_space.sketch import Sketch

DOT, NONE, FLOATS = "dot", "none", "f32"
MEANING = "the instruction that multiplies a word of narrow terms, and adds them up"
CORRECTION = 32  # the cost of one of its terms, which has no register tile, in those of the product


def choose_dot_products(sketch: Sketch) -> None:
    rows = dot_products_of(sketch.target)
    for name in [name for name in sketch.stages if name not in sketch.tiled]:
        stage = sketch.stages[name]
        found = (match(sketch.definition, stage, row) for row in rows if stage.reducer)
        ways = {how.row.mnemonic: how for how in found if how}
        costs = {n: _cost(stage, how) for n, how in ways.items() if not how.row.left.is_float}
        # A window that feeds only its own channel would not repay the copy that makes its words.
        if stage.reducer and is_stencil(stage) and is_exact_in_floats(stage):
            costs[FLOATS] = (0, False)
        # `vdpbf16ps` takes subnormal numbers for zero, and some cores run it slower than FMAs.
        wanted = min(costs, key=costs.__getitem__, default=NONE)
        values = [NONE, *(ways | costs)]
        chosen = sketch.choose(stage, DOT, values, wanted, MEANING) if values[1:] else NONE
        if chosen == FLOATS:
            sketch.edit(in_floats(sketch.definition, name))
        elif how := ways.get(chosen):
            axis = _grouped(stage, how.row.depth).name
            sketch.edit(with_dot_products(sketch.definition, name, axis, how))
            if any(how.shifts):  # inside the product's tasks, it would keep them from columns
                sketch[sums_name(name)].own_phase = True


def _grouped(stage: Stage, depth: int) -> Axis:
    """The reduced axis with the fewest spare terms. Channels are better than a sliding window."""
    return min(stage.reduced[::-1], key=lambda a: (_spread(a, depth), slides(stage.values[0], a)))


def _spread(axis: Axis, depth: int) -> float:
    """The words for each of an axis's terms."""
    return ceil_div(int(axis.extent), depth) / int(axis.extent)


def _cost(stage: Stage, how: Match) -> tuple[float, bool]:
    words = _spread(_grouped(stage, how.row.depth), how.row.depth)
    return words * how.row.operations * (1 + CORRECTION * how.correction), how.swapped
