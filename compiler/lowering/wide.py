"""A wide state, such as top-k's, which is spread over a vector's lanes and a GPU's warp."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from autotune.compiler.errors import ScheduleError
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Const, Expr, Index, Op, Var, cast, op
from autotune.compiler.ir.loopir import WARP, Ramp, Shuffle
from autotune.compiler.lowering.builder import Builder, Visit
from autotune.compiler.lowering.context import ZERO, LoopContext
from autotune.compiler.schedule.plan import Nest, Plan, Role


@dataclass(frozen=True)
class WideOps:
    """Lowers a wide reducer's cross-lane operations for one schedule."""

    code: Builder
    lanes: int
    threads: int

    @staticmethod
    def of(plan: Plan, nest: Nest, code: Builder, block_width: int) -> WideOps:
        axis, extents = nest.stage.kept[-1], plan.extents(nest)
        own = [x for x in nest.loops if x.pieces[0].axis == axis.name and extents[x.name] > 1]
        lanes, consumer_axis = plan.spans(nest)[axis.name], plan.axis_map(nest).get(axis.name)
        around = [(x.role, x.pieces[0].axis, x.pieces[0].stride) for x in plan.threads_around(nest)]
        threads = block_width if (Role.THREAD_X, consumer_axis, lanes) in around else 1
        if any(x.role is not Role.VECTOR for x in own) or not (
            lanes * threads == axis.extent and threads <= WARP
        ):
            raise ScheduleError(
                f"cannot lower the schedule: {nest.name!r} has one state along {axis.name!r}, "
                "which must lie whole in a vector, or in the vectors of one warp along thread.x."
            )
        return WideOps(code, lanes, threads)

    def __call__(self, node: Expr, visit: Visit) -> Expr | None:
        thread = Index.of(Role.THREAD_X) if self.threads > 1 else ZERO
        match node:
            case Op("place", _, dtype):
                start = ZERO.plus(thread, self.lanes)
                return Ramp(start, 1, self.lanes, dtype) if self.lanes > 1 else cast(start, dtype)
            case Op("permute", (Const(keep), Const(flip), value)):
                return self._permuted(visit(value), int(keep), int(flip), thread)
            case Op("previous", (value,)):  # only CPU schedules use this operation
                whole = self.code.let("s", visit(value), self.lanes)
                return Shuffle((whole,), (0, *range(self.lanes - 1)))
        return None

    def each_where(self, holds: Expr, at: LoopContext) -> Iterator[LoopContext]:
        """Loop over the lanes in which a test holds, in order, with a scalar context for each."""
        code, dtype = self.code, DType.integer(self.lanes // 8, signed=False)
        bits = op("mask", code.let("holds", holds, self.lanes), dtype=dtype)
        left = Var(code.unique("left"), bits.dtype)
        code.assign([left], [bits])
        with code.loop("hit", code.index("hits", cast(op("count_ones", left), DType.i64))):
            lane = code.index("lane", cast(op("count_ones", ~left & (left - 1)), DType.i64))
            code.assign([left], [left & (left - 1)])
            yield at.at_lane(lane)

    def _permuted(self, value: Expr, keep: int, flip: int, thread: Index) -> Expr:
        """Each position takes the value at `(position & keep) ^ flip`."""
        lanes = self.lanes
        picks = tuple(((lane & keep) ^ flip) % lanes for lane in range(lanes))
        if picks != tuple(range(lanes)):
            value = Shuffle((self.code.let("s", value, lanes),), picks)
        dropped, distance = ~(keep // lanes) % self.threads, Const(flip // lanes, ZERO.dtype)
        if not (dropped or distance.value):
            return value
        partner = op("xor", thread & dropped, distance) if dropped else distance
        return Op("exchange", (partner, value), value.dtype, value.lanes)
