"""Lowers a scatter: a reduction whose row is computed, so that no loop searches for it.

A task clears its part of the table, and then takes every element in order, skipping those that
belong to other tasks' rows. So the result does not depend on how the rows are divided.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Expr, Index, axes_in, cast, contracted
from autotune.compiler.ir.loopir import pick_lanes
from autotune.compiler.ir.reducer import Values
from autotune.compiler.lowering.context import ZERO, LoopContext, TileBounds
from autotune.compiler.lowering.loops import Descend, LoopEmitter, walk
from autotune.compiler.lowering.scan import Evaluate
from autotune.compiler.lowering.storage import Storage
from autotune.compiler.schedule.plan import Loop, Nest


class ScatterLowering:
    def __init__(
        self, nest: Nest, emitter: LoopEmitter, evaluate: Evaluate, table: Storage
    ) -> None:
        stage = self.stage = nest.stage
        assert stage.reducer and stage.scatter
        self.nest, self.emitter, self.code = nest, emitter, emitter.code
        self.reducer, (self.rows, self.index) = stage.reducer, stage.scatter
        self.evaluate, self.table = evaluate, table
        self.point = tuple(axis.index for axis in stage.kept)

    def run(self, at: LoopContext, tasks: Descend) -> None:
        loops = self.nest.loops[1:] if self.nest.parallel else self.nest.loops
        for task in tasks(self.nest.parallel, at) if self.nest.parallel else [at]:
            for here in walk(self.emitter.iterate, [x for x in loops if not x.reduced], task):
                with self.code.only_if(here.present):
                    self.code.assign(self.table.at(self.point, here), self.reducer.identity)
            if all(axis.extent for axis in self.stage.reduced):
                self._fill([x for x in loops if x.pieces[0].axis != self.rows], task, None)

    def _fill(self, loops: Sequence[Loop], at: LoopContext, row: Index | None) -> None:
        """The row is found as far out as it can be."""
        needed = axes_in(self.index).union(*map(axes_in, self.stage.domain))
        if not (row or at.vector) and needed.isdisjoint(x.pieces[0].axis for x in loops):
            with self._in_domain(at), self._owned(at, *self.evaluate(at, (self.index,))) as row:
                self._fill(loops, at, row)
        elif loops:
            for bounded in self._bounded(loops[0], at):
                for inner in self.emitter.iterate(loops[0], bounded):
                    self._fill(loops[1:], inner, row)
        elif row and not (at.vector and self.stage.axis(at.vector).reduced):
            self._join(at, row, self.evaluate(at, self.stage.values[:-1]))
        else:
            self._lane_by_lane(at)

    def _lane_by_lane(self, at: LoopContext) -> None:
        """Lanes may name one row. They compute together, and then join in turn."""
        index, *operands = self.code.lets(
            "v", self.evaluate(at, (self.index, *self.stage.values[:-1]))
        )
        for lane in range(at.active):
            own = at.at_lane(lane)
            with (
                self.code.only_if(at.count > lane if at.count and lane else None),
                self._owned(own, pick_lanes(index, lane)) as row,
            ):
                self._join(own, row, tuple(pick_lanes(each, lane) for each in operands))

    @contextmanager
    def _owned(self, at: LoopContext, index: Expr) -> Iterator[Index]:
        row, rows = self.code.index("row", index), at.axis_bounds[self.rows]
        with self.code.only_if(
            cast(row.plus(rows.start, -1), DType.u64) < cast(rows.size, DType.u64)
        ):
            yield row

    def _join(self, at: LoopContext, row: Index, operands: Values) -> None:
        places = self.table.at(self.point, at.moved(self.rows, TileBounds.whole(1, row)))
        with self.code.only_if(at.present):
            state = self.code.call(self.reducer.lift, operands)
            joined = self.code.call(self.reducer.combine, places, state)
            self.code.assign(places, [*map(contracted, joined)])

    def _bounded(self, loop: Loop, at: LoopContext) -> Iterator[LoopContext]:
        """On a CPU, the last part's loop stops at the end of the elements."""
        axis = self.stage.bounded
        if self.emitter.on_gpu or self.emitter.first.get(axis) is not loop:
            yield at
            return
        whole, (form,) = at.axis_bounds[axis], self.stage.domain
        size = self.code.extreme(min, at.greatest(form).plus(1), whole.size)
        with self.code.only_if(size > 0):
            yield at.moved(
                axis, whole.ragged_part(ZERO, size, range(1, whole.most + 1), whole.span)
            )

    @contextmanager
    def _in_domain(self, at: LoopContext) -> Iterator[None]:
        """A GPU's threads share their loops, and each tests its own element."""
        forms = self.stage.domain if self.emitter.on_gpu else ()
        with self.code.only_if(*(at.least(form) >= 0 for form in forms)):
            yield
