"""Implicit GEMM: a sum of products as a batch of matrix products, padded to whole tiles.

A convolution's pixels become the rows or the columns, and its window joins the depth (K). The
operands are stages that a GPU block computes for its own tile, so no im2col matrix is stored.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from itertools import takewhile

from autotune.compiler.ir.definition import Axis, Definition, Input, Read, Stage
from autotune.compiler.ir.dtypes import ArrayType, DType
from autotune.compiler.ir.expr import (
    Expr,
    Index,
    Op,
    cast,
    inside,
    nearest,
    op,
    rewrite,
    substitute,
    where,
)
from autotune.compiler.ir.extents import grain, is_dynamic
from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.ir.loopir import GPU_LOAD_BYTES
from autotune.compiler.ir.words import element_count, narrowed
from autotune.compiler.targets.instructions import Instruction, instructions_for
from autotune.compiler.transforms.inlining import inlined
from autotune.search_space.analysis.contraction import Contraction, contraction_of
from autotune.search_space.analysis.costs import read_sites
from autotune.search_space.analysis.operands import Operand
from autotune.search_space.rules.simplify import reading

ROWS, COLUMNS, DEPTH = "m", "n", "k"


@dataclass(frozen=True, eq=False)
class Factor:
    """An operand, as a block holds it."""

    operand: Operand
    stored: Expr  # in its array's narrow dtype, if the operand only widens that
    tf32: bool
    side: str
    inner: str  # `side` or DEPTH, whichever the array is contiguous along
    lanes: int  # elements that can be loaded at once

    @property
    def for_tensor_cores(self) -> DType | None:
        return self.stored.dtype if self.tf32 or self.stored.dtype.size == 2 else None


class Flat:
    """A product, and the root that takes its results one by one."""

    def __init__(self, definition: Definition, product: str, root: str) -> None:
        stages = {stage.name: stage for stage in definition.stages}
        self.whole, self.root = definition, stages[root]
        self.contraction = contraction = Contraction(stages[product])
        self.definition = lru_cache(maxsize=64)(self._definition)
        assert contraction.sides
        self.runs = dict(zip((ROWS, COLUMNS), map(self._run, contraction.sides), strict=True))
        self.runs[DEPTH] = contraction.reduced
        self.extents = {name: self._length(run) for name, run in self.runs.items()}
        names = {axis: name for name, run in self.runs.items() for axis in run}
        self.kept = list(dict.fromkeys(names.get(axis, axis) for axis in contraction.kept))
        self.batch = [axis for axis in self.kept if axis not in self.runs]
        self.extents |= {axis: contraction.extents[axis] for axis in self.batch}
        self.inputs = {source.name: source for source in definition.inputs}
        self.factors = [*map(self._factor, contraction.operands)]

    @cached_property
    def instruction(self) -> Instruction | None:
        """The matrix instruction that can multiply the factors, if there is one."""
        if row := self.contraction.dot_product:
            dtypes = (row.left, row.right)[:: 1 if self.factors[0].side == ROWS else -1]
            return instructions_for(*dtypes)[0]
        left, right = (factor.for_tensor_cores for factor in self.factors)
        is_summed_in_f32 = self.contraction.stage.values[0].dtype is DType.f32
        rows = instructions_for(left, right) if left and right and is_summed_in_f32 else []
        return rows[0] if rows else None

    def _definition(self, *sizes: int) -> Definition:
        """With the rows, the columns and the depth rounded up to multiples of these sizes."""
        contraction, tiles = self.contraction, dict(zip((ROWS, COLUMNS, DEPTH), sizes, strict=True))
        long = {a: ceil_div(n, tiles.get(a, 1)) * tiles.get(a, 1) for a, n in self.extents.items()}
        terms = [self._term(place, factor, long) for place, factor in enumerate(self.factors)]
        axes = (*(Axis(a, long[a]) for a in self.kept), Axis(DEPTH, long[DEPTH], True))
        product = contraction.stage.values[0].with_children(tuple(terms))
        stage = replace(contraction.stage, axes=axes, values=(product,))
        output = replace(
            self.root,
            axes=tuple(Axis(axis, self.extents[axis]) for axis in self.kept),
            values=(self._flattened(self.root.values[0], self.extents),),
        )
        root = reading(output, stage)
        edited = self.whole.edited(stage=lambda old: root if old.name == root.name else old)
        return replace(edited.edited(), inputs=tuple(self.inputs.values()))

    def _run(self, last: str) -> list[str]:
        """The axes of one side that lie next to each other in the output."""
        if self.root not in self.whole.outputs:  # its readers index it by the axes that it has
            return [last]
        kept, side = self.contraction.kept, self.contraction.side(last)
        return [*takewhile(side.__contains__, kept[kept.index(last) :: -1])][::-1]

    def _length(self, axes: Sequence[str]) -> int:
        return math.prod(self.contraction.extents[axis] for axis in axes)

    def _factor(self, operand: Operand) -> Factor:
        value, tf32 = stored(operand)
        side = ROWS if self.runs[ROWS][0] in operand.axes else COLUMNS
        last = operand.dimensions[-1]
        inner = side if any(last.factor(axis) for axis in self.runs[side]) else DEPTH
        run, length = self.runs[inner], self.contraction.extents[self.runs[inner][-1]]
        for name in (side, DEPTH):
            if merged := self._merged(operand, value, self.runs[name]):
                value, length = merged, self.extents[name] if name == inner else length
        step = element_count(value) if inner == DEPTH else 1
        plain = operand.price(run[-1]) == 1 and not any(
            form.factor(run[-1]) and form != Index.of(run[-1]).times(step) for form in operand.forms
        )
        lanes = math.gcd(GPU_LOAD_BYTES // value.dtype.size, grain(length)) if plain else 1
        return Factor(operand, value, tf32, side, inner, lanes)

    def _merged(self, operand: Operand, value: Expr, run: list[str]) -> Expr | None:
        """Merge the run's dimensions of the operand's array into one, and return the new value.

        This needs the array to have only one read, which indexes it by the run's axes in order.
        """
        name = operand.source.source.name
        if len(run) < 2 or name not in self.inputs or read_sites(self.whole)[name] > 1:
            return None

        def merge(node: Expr) -> Expr | None:
            if not (isinstance(node, Read) and node.source.name == name):
                return None
            shape, wanted = node.source.shape, [(a, self.contraction.extents[a]) for a in run]
            walked = [*zip(node.plain_axes, shape, strict=True)]
            for first in (n for n in range(len(shape)) if walked[n : n + len(run)] == wanted):
                end, dtype = first + len(run), self.inputs[name].type.dtype
                shape = (*shape[:first], self._length(run), *shape[end:])
                self.inputs[name] = Input(name, ArrayType(dtype, shape))
                indices = (*node.indices[:first], self._counting(run), *node.indices[end:])
                return Read(self.inputs[name], indices, 0, node.dtype)
            return node

        return merged if (merged := rewrite(value, merge)) is not value else None

    def _counting(self, run: Sequence[str]) -> Index:
        """The row-major linear index over a run of axes."""
        return Index(0, tuple(sorted((a, self._length(run[n + 1 :])) for n, a in enumerate(run))))

    def _term(self, place: int, factor: Factor, long: Mapping[str, int]) -> Expr:
        outer = DEPTH if factor.inner == factor.side else factor.side
        names = [*(a for a in self.batch if a in factor.operand.axes), outer, factor.inner]
        value = self._flattened(factor.stored, long)
        beyond = [a for a in (outer, factor.inner) if long[a] != self.extents[a]]
        if tests := [inside(Index.of(axis), self.extents[axis]) for axis in beyond]:
            value = where(reduce(operator.and_, tests), value, 0)
        name = f"{self.contraction.stage.name}.copy{place}"
        stage = Stage(name, tuple(Axis(axis, long[axis]) for axis in names), (value,))
        held = cast(stage[tuple(map(Index.of, names))], factor.operand.value.dtype)
        return op("tf32", held) if factor.tf32 else held

    def _flattened(self, value: Expr, long: Mapping[str, int]) -> Expr:
        """`value` over the flat axes. Reads along padded axes are clamped to their arrays."""

        def bounded(name: str, index: Expr, extent: int) -> Expr:
            return nearest(index, extent) if long[name] != self.extents[name] else index

        point: dict[str, Expr] = {axis: Index.of(axis) for axis in self.batch}
        whole = {}
        for name, run in self.runs.items():
            flat, before = Index.of(name), None
            whole[self._counting(run)] = bounded(name, flat, self.extents[name])
            for place, axis in enumerate(run):
                extent, step = self.contraction.extents[axis], self._length(run[place + 1 :])
                own = cast(cast(flat, DType.u32) / step, DType.i64) if step != 1 else flat
                size = extent if is_dynamic(extent) else Index(extent)
                point[axis] = own - before * size if before else bounded(name, own, extent)
                before = own

        def moved(node: Expr) -> Expr | None:
            if not isinstance(node, Index):
                return None
            return whole.get(node) or substitute([node], point)[0]

        return rewrite(value, moved)


flat_of = lru_cache(maxsize=64)(Flat)


@lru_cache(maxsize=64)
def with_narrow_operands(definition: Definition) -> Definition:
    """A stage that ends by widening a product's operand stores it narrow, for tensor cores."""
    operands = {name for s in definition.stages if contraction_of(s) for name in s.sources}
    operands -= {stage.name for stage in definition.outputs}

    def split(stage: Stage) -> Stage:
        if stage.name not in operands or stage.reducer or not (value := narrowed(stage.values[0])):
            return stage
        read = replace(stage, values=(value,))[tuple(axis.index for axis in stage.axes)]
        return Stage(f"{stage.name}.wide", stage.axes, (cast(read, stage.values[0].dtype),))

    return inlined(definition.edited(stage=split), {f"{name}.wide" for name in operands})


def stored(operand: Operand) -> tuple[Expr, bool]:
    """What a copy holds of an operand, and whether the operand is that rounded to TF32."""
    value = operand.value
    if isinstance(value, Op) and value.name == "tf32":
        return value.args[0], True
    return narrowed(value) or value, False
