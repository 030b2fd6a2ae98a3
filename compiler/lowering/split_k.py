"""Split-K (rfactor): a reduction split across cores or GPU blocks, none of which waits.

Each task stores its partial state in the workspace and increments an atomic counter. The last task
to arrive combines the states in a fixed order and goes on to the consumer, so the result does not
depend on which task was last.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Const, Expr, Index, minimum, where
from autotune.compiler.ir.loopir import Buffer, Last, Load, Scope
from autotune.compiler.ir.reducer import Values
from autotune.compiler.lowering.builder import Builder
from autotune.compiler.lowering.context import LoopContext
from autotune.compiler.lowering.reduction import Reduction
from autotune.compiler.lowering.storage import Storage
from autotune.compiler.lowering.threads import Threads
from autotune.compiler.schedule.plan import Loop, Role

MAX_UNROLLED_MERGE = 8  # states per thread; unrolling keeps their loads in flight together


@dataclass(frozen=True)
class SplitTask:
    """Which part of a split reduction one task computes."""

    counters: Buffer
    group: Index  # the iteration of the consumer's loop, which `parts` tasks share
    part: Index
    parts: int


def make_counters(code: Builder, groups: int, *, zeroed: bool) -> Buffer:
    """Allocate one atomic counter for each group of tasks.

    A GPU's workspace is `zeroed` once, and its counters reset themselves. A CPU's workspace is new
    in each call, so the kernel clears the counters first.
    """
    counters = Buffer(code.unique("tickets"), DType.i32, groups, Scope.WORKSPACE)
    if not zeroed:
        with code.loop("ticket", Index(groups)) as group:
            code.assign([Load(counters, group)], [Const(0, DType.i32)])
    return counters


@dataclass(frozen=True)
class SplitReduction:
    reduction: Reduction
    threads: Threads
    around: Sequence[Role]  # the thread axes along which the results differ
    split_task: SplitTask

    def emit(
        self, at: LoopContext, state: Storage, fill: Callable[[LoopContext, Index], None]
    ) -> Iterator[None]:
        """Let `fill` reduce this task's part, and yield where `state` holds the whole result."""
        reduction, split_task, threads = self.reduction, self.split_task, self.threads
        code, loops, point = reduction.code, reduction.nest.loops[1:], reduction.point
        rows = threads.group(self.around)
        fields = {f"{name}.parts": dtype for name, dtype in reduction.nest.stage.fields.items()}
        copies = split_task.counters.length * split_task.parts * rows.size
        parts = Storage.allocate(code, fields, state.region, Scope.WORKSPACE, copies)
        parts = replace(parts, layout=state.layout).for_states_of(reduction.nest.stage)

        def copy_of(part: Index) -> Index:
            return rows.member.plus(part.plus(split_task.group, split_task.parts), rows.size)

        for begun in reduction.loop_emitter.begin(at):
            reduction.clear(loops, begun, state)  # a fused loop's last parts can be empty
            fill(begun, split_task.part)
            threads.allreduce(reduction, loops, begun, state)
            for own, kept in self._field_groups(state):
                roles = [loop.role for loop in kept if loop.threaded]
                with code.only_if(threads.is_writer([*self.around, *roles])):
                    for here in reduction.points(kept, begun):
                        places = parts.at(point, here, copy_of(split_task.part))
                        code.assign(places[own], state.at(point, here)[own])
        with code.inside(Last(Load(split_task.counters, split_task.group), split_task.parts)):
            for begun in reduction.loop_emitter.begin(at):
                reduction.clear(loops, begun, state)
                for part, exists in self._own_parts():
                    for here in reduction.points(loops, begun):
                        theirs: Values = parts.at(point, here, copy_of(part))
                        if exists:
                            pairs = zip(theirs, reduction.reducer.identity, strict=True)
                            theirs = tuple(where(exists, *pair) for pair in pairs)
                        reduction.put(state, here, code.lets("part", theirs), fresh=False)
                threads.allreduce(reduction, loops, begun, state)
            yield

    def _field_groups(self, state: Storage) -> Iterator[tuple[slice, list[Loop]]]:
        """The fields that have the same axes, with the loops over those."""
        nest, rows = self.reduction.nest, state.row_fields
        kept = [loop for loop in nest.loops if not loop.reduced]
        if rows:
            yield slice(rows), [x for x in kept if x.pieces[0].axis not in nest.stage.state_axes]
        yield slice(rows, None), kept

    def _own_parts(self) -> Iterator[tuple[Index, Expr | None]]:
        """The parts that this thread combines.

        A part that may be out of range comes with a guard.
        """
        code, loops, parts = self.reduction.code, self.reduction.nest.loops, self.split_task.parts
        team = self.threads.group([x.role for x in loops if x.threaded and x.reduced])
        full = parts // team.size
        if team.size > 1 and full <= MAX_UNROLLED_MERGE and not self.reduction.wide_ops:
            yield from ((team.member.plus(iteration, team.size), None) for iteration in range(full))
        else:
            with code.loop("part", Index(full)) as iteration:
                yield team.member.plus(iteration, team.size), None
        if parts % team.size:
            last = team.member.plus(full, team.size)
            yield code.index("part", minimum(last, parts - 1)), code.let("exists", last < parts)
