"""A contraction: a light reduction whose operands are reused, as in a matmul or a convolution."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import combinations

from autotune.compiler.ir.definition import Read, Stage
from autotune.compiler.ir.expr import (
    SHORT,
    Dot,
    Expr,
    Index,
    axes_in,
    is_product,
    nodes,
    rewrite_all,
)
from autotune.compiler.ir.extents import most
from autotune.compiler.targets.dot_products import DOT_PRODUCTS, DotProduct
from autotune.search_space.analysis.costs import cost
from autotune.search_space.analysis.operands import Operand
from autotune.search_space.analysis.strides import packed_read

MAX_OPERANDS = 3
MAX_COST = 6  # instructions that join the operands; a register tile has few registers to spare
TEMPORARIES = 4  # registers for the terms under way, if each takes several instructions
MAX_NODES = 1000  # of a term; finding its operands takes time that grows with their square


@dataclass(frozen=True)
class TileAxes:
    """Which axes a register tile lies along."""

    rows: str | None  # unrolled
    columns: str  # unrolled too
    lanes: str  # the columns, or the last reduced axis


@lru_cache(maxsize=1024)
def contraction_of(stage: Stage) -> Contraction | None:
    if not is_light(stage) or sum(1 for _ in nodes(*stage.values)) > MAX_NODES:
        return None
    found = Contraction(stage)
    light = len(found.operands) <= MAX_OPERANDS and found.cost < MAX_COST
    return found if light and (found.sides or found.slides or found.dot_product) else None


def has_sides(stage: Stage) -> bool:
    """Whether the stage is a contraction with rows and columns, as a matrix product is."""
    found = contraction_of(stage)
    return bool(found and found.sides)


def is_stencil(stage: Stage) -> bool:
    """Whether the stage reduces over a sliding window, with no matrix product in it."""
    return bool(contraction_of(stage)) and not has_sides(stage)


def is_light(stage: Stage) -> bool:
    """Whether the stage reduces one value into a state of one value."""
    if not (reducer := stage.reducer):
        return False
    single = len(reducer.fields) == len(stage.values) == 1
    return single and stage.points > 0 and not reducer.wants_two_passes


@dataclass(frozen=True, eq=False)
class Contraction:
    stage: Stage

    @cached_property
    def extents(self) -> dict[str, int]:
        return {axis.name: axis.extent for axis in self.stage.axes}

    @cached_property
    def kept(self) -> list[str]:
        return [axis.name for axis in self.stage.kept]

    @cached_property
    def reduced(self) -> list[str]:
        return [axis.name for axis in self.stage.reduced]

    @cached_property
    def depth(self) -> int:
        """How many terms each result has."""
        return math.prod(self.extents[axis] for axis in self.reduced)

    @cached_property
    def dot_product(self) -> DotProduct | None:
        """The instruction that multiplies its operands, if those are words of two arrays."""
        (term,) = self.stage.values
        is_dot = isinstance(term, Dot) and all(map(_outermost_reads, term.args))
        return DOT_PRODUCTS[term.name] if is_dot and isinstance(term, Dot) else None

    @cached_property
    def operands(self) -> list[Operand]:
        """The largest subexpressions of a term that lack one of its axes, or read one element."""
        (term,) = self.stage.values
        every = axes_in(term)
        if self.dot_product:
            return [Operand(each, self.stage.axes) for each in term.children]

        def places(node: Expr) -> int:
            return len({read.place for read in _outermost_reads(node) if axes_in(read)})

        def joins_operands(node: Expr) -> bool:
            return places(node) > 1 and not axes_in(node) < every

        parts = nodes(term, enters=joins_operands)
        found = [part for part in parts if places(part) and not joins_operands(part)]
        return [Operand(part, self.stage.axes) for part in found]

    @cached_property
    def cost(self) -> float:
        """The instructions that join the operands and add the term, where a multiply-add is one."""
        joined = self.with_operands(dict.fromkeys(self.operands, Index()))
        (term,) = joined.values
        fused = 1 if is_product(term) else 0
        return max(cost(joined) - fused, 1)

    def users(self, axis: str) -> frozenset[Operand]:
        return frozenset(operand for operand in self.operands if axis in operand.axes)

    def side(self, axis: str) -> list[str]:
        """The kept axes that index exactly the same operands as `axis`."""
        return [other for other in self.kept if self.users(other) == self.users(axis)]

    @cached_property
    def sides(self) -> tuple[str, str] | None:
        """The M and N axes: the last two kept axes that each index an operand the other lacks."""
        for columns, rows in combinations(reversed(self.kept), 2):
            if self.users(rows) - self.users(columns) and self.users(columns) - self.users(rows):
                return rows, columns
        return None

    @cached_property
    def slides(self) -> list[str]:
        """The kept axes that slide a window, as a convolution's output pixels do."""
        packed = packed_read(self.stage)  # which may have each column's bytes side by side
        images = (own for own in self.operands if own.source is not packed or own.has_windows)
        forms = [dict(form.terms) for operand in images for form in operand.forms]
        windows = [form for form in forms if not form.keys().isdisjoint(self.reduced)]
        return [axis for axis in self.kept if any(axis in form for form in windows)]

    @cached_property
    def multiplies(self) -> bool:
        """Whether it sums the products of two operands: one for rows, and one for columns."""
        (term,), factors = self.stage.values, [id(operand.value) for operand in self.operands]
        product = is_product(term) and [*map(id, term.children)] == factors
        return bool(product and self.sides and self.stage.is_sum)

    @cached_property
    def is_product(self) -> bool:
        """Whether it `multiplies`, and its axes can be fused in 32 bits."""
        return self.multiplies and max(most(self.depth), most(math.prod(self.stage.shape))) < SHORT

    @cached_property
    def tile_axes(self) -> dict[str, TileAxes]:
        """The ways to lay out a register tile, by the axis in its lanes."""
        last, deepest = self.kept[-1], self.reduced[-1]
        if not self.sides:
            others = [axis for axis in self.slides if axis != last] or self.kept[:-1]
            across = TileAxes(others[-1] if others else None, last, last)
            return {last: across} | (
                {} if self.slides else {deepest: TileAxes(None, last, deepest)}
            )
        rows, columns = self.sides
        found = [TileAxes(rows, columns, columns), TileAxes(columns, rows, rows)]
        if columns != last:  # a batch axis comes last
            found = [TileAxes(columns, last, last)]
        return {axes.lanes: axes for axes in (*found, TileAxes(rows, columns, deepest))}

    def tile_sides(self, axes: TileAxes) -> tuple[list[str], list[str]]:
        """All the axes that count as a tile's rows, and as its columns."""
        if self.sides and axes.rows:
            return self.side(axes.rows), self.side(axes.columns)
        others = [axis for axis in self.slides if axis != axes.columns]
        return others or [*filter(None, [axes.rows])], [axes.columns]

    def registers(self, axes: TileAxes, rows: int, vectors: int) -> int:
        """A tile's accumulators, the operand vectors that its rows share, and one for the rest."""
        shared = [operand for operand in self.operands if axes.rows not in operand.axes]
        held = sum(vectors if axes.columns in operand.axes else 1 for operand in shared)
        return rows * vectors + (held if rows > 1 else 0) + 1 + self.temporaries

    @property
    def temporaries(self) -> int:
        """Registers for the terms under way, if a term is more than one multiply-add."""
        if self.dot_product:
            return self.dot_product.operations - 1
        is_float = self.stage.values[0].dtype.is_float
        return TEMPORARIES if self.cost > 1 and self.sides and is_float else 0

    @cached_property
    def element_bytes(self) -> int:
        """The size of the widest value in a register tile."""
        dtypes = (*self.stage.fields.values(), *(each.value.dtype for each in self.operands))
        return max(dtype.size for dtype in dtypes)

    def with_operands(self, values: Mapping[Operand, Expr]) -> Stage:
        by_identity = {id(operand.value): value for operand, value in values.items()}
        terms = rewrite_all(self.stage.values, lambda node: by_identity.get(id(node)))
        return replace(self.stage, values=terms)


def _outermost_reads(value: Expr) -> list[Read]:
    reads = [node for node in nodes(value) if isinstance(node, Read)]
    lookups = {id(node) for read in reads for node in nodes(*read.indices)}
    return [read for read in reads if id(read) not in lookups]
