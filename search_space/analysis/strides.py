"""Which axis of each stage walks memory most cheaply, and so belongs in the lanes."""

import math
from collections.abc import Mapping
from functools import lru_cache, partial

from autotune.compiler.ir.definition import Axis, Definition, Read, Stage
from autotune.compiler.ir.expr import Expr, Index, Op, nodes
from autotune.compiler.ir.indices import as_clamped, as_quotient, split_affine
from autotune.compiler.ir.words import element_count
from autotune.search_space.analysis.costs import cost

LANES = 8  # a typical vector, for comparing axes
STRIDED, GATHERED = 8, 16  # instructions for one vector, where a contiguous load is one
HORIZONTAL_REDUCE = 10  # instructions to combine the lanes of a reduced vector


@lru_cache(maxsize=256)
def contiguous_axes(definition: Definition, *, on_gpu: bool) -> dict[str, Axis]:
    """The cheapest vector axis of each stage. A GPU counts only memory access."""
    chosen: dict[str, Axis] = {}
    layouts: dict[str, str] = {}

    def price(stage: Stage, axis: Axis) -> tuple[bool, float]:
        """A sort key: axes of extent 1 come last, and the others by instructions per point."""
        each = 1 + cost(stage) + sum(load_price(read, axis.name, layouts) for read in stage.reads)
        if stage in definition.outputs and axis != stage.kept[-1]:
            each += STRIDED
        if not on_gpu and axis.extent:
            each /= min(axis.extent, LANES)
            if axis.reduced:
                each += HORIZONTAL_REDUCE / axis.extent
        return axis.extent == 1, each

    for stage in definition.stages:
        is_wide = stage.reducer and stage.reducer.wide
        axes = stage.kept[-1:] if is_wide else stage.axes[::-1]
        chosen[stage.name] = min(axes, key=partial(price, stage))
        layouts[stage.name] = chosen[stage.name].name
    return chosen


def transposed_axis(stage: Stage, vector: str, layouts: Mapping[str, str]) -> Axis | None:
    """The axis along which an array is contiguous, if the stage's lanes are strided in that one."""
    for read in stage.reads:
        if load_price(read, vector, layouts) > 1:
            last = read.plain_axes[_innermost(read, layouts)]
            if found := next((a for a in stage.axes if a.name == last != vector), None):
                return found
    return None


def _innermost(read: Read, layouts: Mapping[str, str]) -> int:
    kept = read.source.kept if isinstance(read.source, Stage) else ()
    own = (n for n, axis in enumerate(kept) if axis.name == layouts.get(read.source.name))
    return next(own, len(read.indices) - 1)


def load_price(read: Read, axis: str, layouts: Mapping[str, str]) -> int:
    """The instructions that load a vector along `axis`; 0 if every lane has the same element.

    `layouts` has the innermost axis of the stages whose storage is not in their own order.
    """
    innermost, price = _innermost(read, layouts), 0
    for place, index in enumerate(read.indices):
        form, computed = split_affine(index)
        if step := form.factor(axis):
            whole_word = (innermost, element_count(index))
            price = max(price, 1 if (place, step) == whole_word else STRIDED)
        for value, factor in computed:
            if clamped := as_clamped(value, read.source.shape[place]):
                if step := clamped.factor(axis) * factor:
                    price = max(price, 1 if (place, step) == (innermost, 1) else GATHERED)
            elif any(isinstance(node, Index) and node.factor(axis) for node in nodes(value)):
                form, divisor = quotient_in(value) or (Index(), 1)
                is_uniform = divisor % LANES == 0  # it changes only from one vector to the next
                repeats = place == innermost and form.factor(axis) == 1  # a shuffle does that
                price = max(price, 1 if is_uniform or repeats else GATHERED)
    return price


def quotient_in(index: Expr) -> tuple[Index, int] | None:
    """The form and the divisor, if the index is a quotient, which may be clamped."""
    while isinstance(index, Op) and index.name in ("minimum", "maximum"):
        index = index.args[0]
    return as_quotient(index)


@lru_cache(maxsize=1024)
def packed_read(stage: Stage) -> Read | None:
    """A sum's largest read, if the sum takes that array's integers apart by shifts."""
    shifts = (n for n in nodes(*stage.values) if isinstance(n, Op) and n.name == "shift_right")
    if not (stage.is_sum and stage.reads):
        return None
    largest = max(stage.reads, key=lambda read: math.prod(read.source.shape))
    shifted = (node for shift in shifts for node in nodes(shift.args[0]))
    return next((n for n in shifted if isinstance(n, Read) and n.source == largest.source), None)


def gathers(stage: Stage) -> bool:
    """Whether the stage reads rows whose numbers come from an input."""
    return any(isinstance(node, Read) for read in stage.reads for node in nodes(*read.indices))
