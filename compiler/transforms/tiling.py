"""Cutting a softmax and its weighted sums into tiles, whose states are then combined online.

With `m = max(x)`, a sum of `exp(x - m) * g` can be taken tile by tile if `g` does not depend on
`m`: each tile measures from its own maximum, and combining two rescales the one with the smaller.
No stage then holds more than one tile of `x`. This is FlashAttention's recurrence.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, reduce

from autotune.compiler.ir.definition import Axis, Definition, Read, Stage
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import (
    Expr,
    Index,
    cast,
    equal,
    inside,
    nearest,
    op,
    rewrite,
    rewrite_all,
    substitute,
    where,
)
from autotune.compiler.ir.reducer import Reducer, Values
from autotune.compiler.ir.reducers.moments import rescaled_sums
from autotune.compiler.transforms.attention import Attention, attention_in, is_matrix
from autotune.compiler.transforms.inlining import inlined
from autotune.compiler.transforms.masks import as_value
from autotune.compiler.transforms.merging import merged_axes
from autotune.compiler.transforms.splitting import with_groups_split

TILE, WITHIN = "tile", "within"  # the axes that a key is cut into
Forms = tuple[Index, ...]


@lru_cache(maxsize=64)
def tiled(definition: Definition, tile: int) -> tuple[Definition, frozenset[str]]:
    """The definition with its attention's keys in tiles, and the stages that make one tile."""
    grouped = with_groups_split(definition)
    source = grouped if attention_in(grouped) else definition
    found = attention_in(source)
    assert found
    online = _online(found, tile)
    inner = (s.name for s in Definition((), (online,)).stages if s.kept[0].name == TILE)
    return merged_axes(inlined(_reading(source, found, online), ())), frozenset(inner)


def online_name(found: Attention) -> str:
    """That of the stage which combines the tiles."""
    return f"{found.mixed.stage.name}_online"


class _Keys:
    """Moves expressions from an axis of keys to the tile's number, and the place within it."""

    def __init__(self, count: int, tile: int, size: int) -> None:
        """Stages of `size` elements have a value for each row and key, and are cut too."""
        self.tile, self.within = Axis(TILE, -(-count // tile)), Axis(WITHIN, tile)
        form = self.within.index.plus(self.tile.index, tile)
        self.exists = inside(form, count) if count % tile else None
        self._key, self._size = nearest(form, count) if count % tile else form, size
        self._end = Index(count - 1).plus(form, -1)
        self._cut: dict[tuple[str, int, Forms], Stage] = {}

    def bounded(self, stage: Stage, mask: Forms) -> Stage:
        """A stage over a tile's keys, whose loops stop at the last key and at the mask's edge."""
        if not (mask or self.exists):
            return stage
        return replace(stage, domain=(self._end, *mask), bounded=WITHIN)

    def mask(self, forms: Sequence[Index], rows: Mapping[str, Index], key: str) -> Forms:
        """Those of the forms that end a row's keys, in terms of a tile and of the `rows`."""
        point = {**rows, key: self.within.index.plus(self.tile.index, self.within.extent)}
        return tuple(form.at(point) for form in forms if form.factor(key) == -1)

    def moved(self, value: Expr, axes: Sequence[Axis], key: Axis, mask: Forms) -> Expr:
        def from_tiles(node: Expr) -> Expr | None:
            if not (isinstance(node, Read) and is_matrix(node, self._size)):
                return None
            if key.name not in node.plain_axes or not isinstance(node.source, Stage):
                return None
            place = node.plain_axes.index(key.name)
            others = (index for n, index in enumerate(node.indices) if n != place)
            point = (self.tile.index, *others, self.within.index)
            names = dict(zip(node.plain_axes, node.source.kept, strict=True))
            names |= {TILE: self.tile, WITHIN: self.within}
            theirs = {name: axis.index for name, axis in names.items() if name}
            own = tuple(f.at(theirs) for f in mask if dict(f.terms).keys() <= theirs.keys())
            return replace(node, source=self._in_tiles(node.source, place, own), indices=point)

        point = {axis.name: axis.index for axis in (*axes, self.tile, self.within)}
        return substitute([rewrite(value, from_tiles)], point | {key.name: self._key})[0]

    def _in_tiles(self, stage: Stage, place: int, mask: Forms) -> Stage:
        if (stage.name, place, mask) not in self._cut:
            key = stage.kept[place]
            kept = (self.tile, *(axis for axis in stage.kept if axis is not key), self.within)
            values = tuple(self.moved(value, stage.axes, key, mask) for value in stage.values)
            name = f"{stage.name}_tile{len(self._cut) or ''}"
            cut = replace(stage, name=name, axes=(*kept, *stage.reduced), values=values)
            self._cut[stage.name, place, mask] = self.bounded(cut, mask)
        return self._cut[stage.name, place, mask]


def _online(found: Attention, tile: int) -> Stage:
    largest, mixed = found.largest, found.mixed
    (key,), rows, name = largest.reduced, largest.kept, mixed.stage.name
    keys, dtype = _Keys(found.keys, tile, largest.points), largest.values[0].dtype
    summed = replace(keys.within, reduced=True)
    outer, row = (keys.tile, *rows), (keys.tile.index, *(axis.index for axis in rows))
    mask = keys.mask(found.mask, {axis.name: axis.index for axis in rows}, key.name)

    def of_rows(part: str, last: Axis, value: Expr, reducer: Reducer | None = None) -> Stage:
        return keys.bounded(Stage(f"{name}_{part}", (*outer, last), (value,), reducer), mask)

    element = keys.moved(found.scores, rows, key, mask)
    element = where(keys.exists, element, -math.inf) if keys.exists else element
    score = of_rows("scores", keys.within, element)[(*row, keys.within.index)]
    top = of_rows("largest", summed, score, largest.reducer)
    # A tile whose keys are all masked measures from 0, so that its exponentials are 0 and not NaN.
    gap = score - where(equal(top[row], -math.inf), 0, top[row])
    powers = of_rows("powers", keys.within, op("exp", gap))
    total = of_rows("total", summed, powers[(*row, summed.index)], mixed.stage.reducer)

    kept, (theirs,) = mixed.stage.kept, mixed.stage.reduced
    their_row = (keys.tile.index, *mixed.centre.indices)
    forms = (Index.of(axis) if axis else Index() for axis in mixed.centre.plain_axes)
    point = dict(zip((axis.name for axis in rows), forms, strict=True))
    their_mask = keys.mask(found.mask, point, key.name)
    weight = keys.moved(reduce(operator.mul, mixed.weights), kept, theirs, their_mask)
    weight = where(keys.exists, weight, 0) if keys.exists else weight
    term = powers[(*their_row, summed.index)] * weight
    part = Stage(f"{name}_mixed", (keys.tile, *kept, summed), (term,), mixed.stage.reducer)
    part = keys.bounded(part, their_mask)

    reducer = rescaled_sums(dtype)
    operands: Values = (
        top[their_row],
        total[their_row],
        part[(keys.tile.index, *(a.index for a in kept))],
    )
    tests = []
    for form in found.mask:
        best = tile - 1 if form.factor(key.name) > 0 else 0
        own = form.at(point | {key.name: Index(best).plus(keys.tile.index, tile)})
        tests.append(cast(as_value(own), DType.i32) >= 0)
    if tests:  # lowering skips the tiles where this fails, since they change nothing
        needed = reduce(operator.and_, tests)
        operands = tuple(
            where(needed, *own) for own in zip(operands, reducer.identity, strict=True)
        )
    return Stage(online_name(found), (*kept, replace(keys.tile, reduced=True)), operands, reducer)


def _reading(definition: Definition, found: Attention, online: Stage) -> Definition:
    """The definition with the states of `online` in place of the three reductions."""
    mixed, names = found.mixed, [axis.name for axis in online.kept]
    fields = {found.largest.name: 0} | ({found.total.stage.name: 1} if found.total else {})

    def state(indices: Sequence[Expr], field: int) -> Expr:
        top, own = (Read(online, tuple(indices), n, online.values[0].dtype) for n in (0, field))
        return where(op("abs", top) < math.inf, own, math.nan) if field else own

    def row_state(read: Read, points: Sequence[Sequence[Expr]]) -> Expr:
        """Every point of a row has the row's maximum and total, so take one that is read anyway."""
        given = dict(zip(mixed.centre.plain_axes, read.indices, strict=True))
        alike = (
            p for p in points if all(given.get(n, i) == i for n, i in zip(names, p, strict=True))
        )
        point = next(alike, [given.get(name, Index()) for name in names])
        return state(point, fields[read.source.name])

    def results(node: Expr) -> Expr | None:
        if not (isinstance(node, Read) and node.source.name == mixed.stage.name):
            return None
        point, value = dict(zip(names, node.indices, strict=True)), state(node.indices, 2)
        value = reduce(operator.mul, substitute(mixed.times, point), value)
        return reduce(operator.truediv, substitute(mixed.over, point), value)

    def redirected(stage: Stage) -> Stage:
        points = [read.indices for read in stage.reads if read.source.name == mixed.stage.name]

        def row_states(node: Expr) -> Expr | None:
            if isinstance(node, Read) and node.source.name in fields:
                return row_state(node, points)
            return None

        return replace(stage, values=rewrite_all(rewrite_all(stage.values, results), row_states))

    return definition.edited(stage=redirected)
