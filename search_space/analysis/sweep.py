"""A sweep: a light reduction that reads its inputs once, in order."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

from autotune.compiler.ir.definition import Axis, Input, Stage
from autotune.compiler.ir.expr import Index
from autotune.compiler.ir.reducer import Reducer
from autotune.search_space.analysis.costs import cost, instructions

MAX_COST = 8  # instructions for each element; a sweep is unrolled as if there were few
MAX_FIELDS = 4  # of the state, likewise


@dataclass(frozen=True, eq=False)
class Sweep:
    """It is seen as rows, its innermost kept axis, by columns, its innermost reduced one."""

    stage: Stage
    reducer: Reducer
    rows: Axis
    columns: Axis
    contiguous: Axis  # the one of them that is innermost in memory
    element_bytes: int

    @property
    def longer(self) -> Axis:
        return self.rows if self.rows.extent > self.columns.extent else self.columns

    @property
    def input_bytes(self) -> int:
        return self.stage.points * self.element_bytes

    @cached_property
    def hot_state_bytes(self) -> dict[int, tuple[int, ...]]:
        """The sizes of the fields that the innermost loop updates, by the number of passes."""
        first = self.reducer.two_pass.first if self.reducer.two_pass else self.reducer
        return {n: tuple(t.size for t in r.dtypes) for n, r in ((1, self.reducer), (2, first))}


@lru_cache(maxsize=1024)
def sweep_of(stage: Stage) -> Sweep | None:
    reducer, names = stage.reducer, {axis.name for axis in stage.axes if axis.extent != 1}
    if not (reducer and stage.points) or stage.state_axes or len(reducer.fields) > MAX_FIELDS:
        return None
    whole = [
        read
        for read in stage.reads
        if isinstance(read.source, Input)
        and read.is_plain
        and read.source.type.elements == stage.points
    ]
    rows, columns = stage.kept[-1], stage.reduced[-1]
    if not (
        whole
        and whole[0].plain_axes[-1] in (None, rows.name, columns.name)
        and all(read.plain_axes == whole[0].plain_axes for read in whole)
        and all(isinstance(index, Index) for read in stage.reads for index in read.indices)
        and names <= set(whole[0].plain_axes)
        and instructions(*stage.values) <= MAX_COST
        and (not reducer.wants_two_passes or cost(stage) <= 2 * MAX_COST)
    ):
        return None
    contiguous = rows if whole[0].plain_axes[-1] == rows.name else columns
    return Sweep(stage, reducer, rows, columns, contiguous, whole[0].dtype.size)
