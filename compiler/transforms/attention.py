"""Finding attention in a definition, however it is spelled: a softmax, and a sum that it weighs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from autotune.compiler.ir.definition import Axis, Definition, Read, Stage
from autotune.compiler.ir.expr import (
    SHORT,
    Expr,
    Index,
    Op,
    axes_in,
    nodes,
    rewrite,
    substitute,
)
from autotune.compiler.ir.extents import most
from autotune.compiler.transforms.inlining import AsIfInlined, expanded
from autotune.compiler.transforms.masks import where_not

MAX_FACTORS = 8  # of one term
MAX_INLINED = 32  # elementwise stages between the scores and their maximum


@dataclass(frozen=True)
class WeightedSum:
    """A stage that sums `exp(x - largest) * weights`, times and over factors that are fixed."""

    stage: Stage
    centre: Read  # of the maximum
    weights: tuple[Expr, ...]
    times: tuple[Expr, ...]
    over: tuple[Expr, ...]


@dataclass(frozen=True)
class Attention:
    largest: Stage
    total: WeightedSum | None  # with no weights
    mixed: WeightedSum  # with an axis that the maximum lacks

    @property
    def keys(self) -> int:
        return self.largest.reduced[0].extent

    @property
    def scores(self) -> Expr:
        """What the maximum is taken of, down to the reductions and the inputs that it reads."""
        return opened(self.largest.values[0], lambda read: is_matrix(read, self.largest.points))

    @property
    def mask(self) -> list[Index]:
        """Forms in the maximum's axes, which are all 0 or more for each key that counts."""
        return where_not(self.scores, -math.inf, self.largest)


@lru_cache(maxsize=64)
def attention_in(definition: Definition) -> Attention | None:
    """The first such pattern in which nothing else needs the scores or their exponentials."""
    through = AsIfInlined(definition)
    sums = [*filter(None, (_weighted_sum(stage, through) for stage in definition.stages))]
    for mixed in (own for own in sums if own.weights and own.stage.points):
        largest = mixed.centre.source
        assert isinstance(largest, Stage)
        plain = (own for own in sums if not (own.weights or own.times or own.over))
        total = next((own for own in plain if _sums_rows_of(own, largest)), None)
        found = Attention(largest, total, mixed)
        has_columns = math.prod(mixed.stage.shape) > math.prod(largest.shape)
        is_short = all(most(a.extent) < SHORT // 4 for a in largest.axes)  # masks are in 32 bits
        names = (array.name for array in definition.arrays)
        readers = (own for own in definition.stages if mixed.stage.name in own.sources)
        if any("_tile" in name or name.startswith(f"{mixed.stage.name}_") for name in names):
            continue  # tiling gives its own stages such names
        if any(own.scan or own.scatter for own in readers):  # which cannot hold the tiles
            continue
        if has_columns and is_short and found.keys > 1 and _is_closed(definition, found):
            return found
    return None


def is_matrix(read: Read, size: int) -> bool:
    """Whether it reads a stage that has a value for each row and key, `size` in all."""
    stage = read.source
    if not isinstance(stage, Stage) or stage.state_axes:
        return False
    return read.is_plain and math.prod(stage.shape) == size


def _sums_rows_of(total: WeightedSum, largest: Stage) -> bool:
    own = tuple(axis.name if axis.extent != 1 else None for axis in total.stage.kept)
    return total.centre.source is largest and total.centre.plain_axes == own


def _is_closed(definition: Definition, found: Attention) -> bool:
    """Whether every use of the scores goes through the three reductions."""
    ends = {found.largest.name, found.mixed.stage.name, found.total and found.total.stage.name}
    others = (*found.mixed.times, *found.mixed.over)
    waiting = [*definition.outputs, *_stages_in(*others)]
    matrices, seen = _matrices(found.largest), set(ends)
    while waiting:
        if (stage := waiting.pop()).name in matrices:
            return False
        if stage.name not in seen:
            seen.add(stage.name)
            waiting += stage.producers
    return True


def _stages_in(*values: Expr) -> tuple[Stage, ...]:
    sources = (node.source for node in nodes(*values) if isinstance(node, Read))
    return tuple(source for source in sources if isinstance(source, Stage))


def _matrices(largest: Stage) -> set[str]:
    """The stages before the maximum that have a value for each row and key."""
    earlier = Definition((), (largest,)).stages
    reads = (read for stage in earlier for read in stage.reads)
    return {read.source.name for read in reads if is_matrix(read, largest.points)}


def _weighted_sum(stage: Stage, through: AsIfInlined) -> WeightedSum | None:
    if not (stage.is_sum and len(stage.reduced) == 1 and stage.values[0].dtype.is_float):
        return None
    (key,) = stage.reduced
    factors, centre = [*_factors(stage.values[0], through, MAX_FACTORS)], None
    for place, (factor, divides) in enumerate(factors):
        match through.opened(factor, levels=2):
            case Op("exp", (Op("sub", (element, gap)),)) if not (divides or centre):
                read = through.opened(gap, levels=1)
                if isinstance(read, Read) and _is_largest(read, element, key, through):
                    centre, others = read, factors[:place] + factors[place + 1 :]
    if not centre:
        return None
    moving = [own for own in others if key.name in axes_in(own[0])]
    fixed = [own for own in others if key.name not in axes_in(own[0])]
    if any(divides or _depends_on(value, centre.source.name) for value, divides in moving):
        return None
    fixed = [(_opened_to(centre.source.name, value), divides) for value, divides in fixed]
    times, over = (tuple(v for v, own in fixed if own == divides) for divides in (False, True))
    return WeightedSum(stage, centre, tuple(value for value, _ in moving), times, over)


def _factors(
    value: Expr, through: AsIfInlined, most: int, divides: bool = False
) -> Iterator[tuple[Expr, bool]]:
    """Each factor of a product, and whether it divides."""
    match through.opened(value, levels=1):
        case Op("mul" | "div" as name, (left, right)) if most > 1:
            yield from _factors(left, through, most // 2, divides)
            yield from _factors(right, through, most // 2, divides != (name == "div"))
        case _:
            yield value, divides


def _is_largest(read: Read, element: Expr, key: Axis, through: AsIfInlined) -> bool:
    """Whether the read is of the element's maximum along the key, for the reader's own row."""
    stage = read.source
    if not (isinstance(stage, Stage) and stage.reducer and stage.reducer.fields == ("largest",)):
        return False
    if stage.scatter or [a.extent for a in stage.reduced] != [key.extent] or not read.is_plain:
        return False
    if key.name in read.plain_axes:
        return False
    point = dict(zip((a.name for a in stage.axes), (*read.indices, key.index), strict=True))
    return through.same(substitute(stage.values, point)[0], element)


def _depends_on(value: Expr, name: str) -> bool:
    stages = _stages_in(value)
    return bool(stages) and any(own.name == name for own in Definition((), stages).stages)


def _opened_to(name: str, value: Expr) -> Expr:
    """The value with the elementwise stages that come after a reduction inlined."""
    return opened(value, lambda read: _depends_on(read, name))


def opened(value: Expr, wanted: Callable[[Read], bool]) -> Expr:
    """The value with the wanted reads of elementwise stages inlined."""

    def expand(node: Expr) -> Expr | None:
        if isinstance(node, Read) and isinstance(stage := node.source, Stage):
            return expanded(node) if not (stage.reducer or stage.scan) and wanted(node) else None
        return None

    for _ in range(MAX_INLINED):
        before, value = value, rewrite(value, expand)
        if value is before:
            break
    return value
