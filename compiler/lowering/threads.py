"""A GPU block's threads, and cross-thread reduction by warp shuffles and shared memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from autotune.compiler.ir.expr import Const, Expr, Index, Op, equal, where
from autotune.compiler.ir.loopir import WARP, Barrier, Buffer, Load, Scope
from autotune.compiler.ir.reducer import Values
from autotune.compiler.lowering.builder import Builder
from autotune.compiler.lowering.context import ZERO, LoopContext
from autotune.compiler.lowering.loops import LoopEmitter
from autotune.compiler.lowering.reduction import Reduction
from autotune.compiler.lowering.storage import Storage
from autotune.compiler.schedule.plan import THREAD_ROLES, Loop, Nest, Plan, Role

Combined = Callable[[Values, Values], Values]  # from an earlier state and a later one


@dataclass(frozen=True)
class Group:
    """Some of a block's thread axes, taken as one."""

    member: Index  # this thread's number among them
    size: int


class Threads:
    """The threads of one phase. A CPU task has one thread, so these methods emit nothing for it."""

    def __init__(self, plan: Plan, root: Nest, code: Builder) -> None:
        self.code, self.extents = code, plan.block_shape(root)
        self.shape = (self.extents[Role.THREAD_X], self.extents[Role.THREAD_Y])
        self.instruction = next((n.instruction for n in plan.phase(root) if n.instruction), None)
        self.lane, self.warp = ZERO, (ZERO, ZERO)  # known only if there is an `instruction`
        self.block = {role: (Index.of(role), self.extents[role]) for role in THREAD_ROLES}
        everyone = self.group(THREAD_ROLES)
        self.block[Role.THREADS] = everyone.member, everyone.size

    def begin(self, loop_emitter: LoopEmitter) -> None:
        """Emit the top of a block. A matrix instruction needs each warp to be a patch of it."""
        if not self.instruction:
            return
        rows, columns = self.instruction.warp
        warp, self.lane = loop_emitter.divmod(self.block[Role.THREADS][0], WARP)
        down, across = loop_emitter.divmod(warp, self.shape[0] // columns)
        row, column = loop_emitter.divmod(self.lane, columns)
        self.warp = (across, down)
        self.block[Role.THREAD_X] = column.plus(across, columns), self.shape[0]
        self.block[Role.THREAD_Y] = row.plus(down, rows), self.shape[1]

    def group(self, roles: Sequence[Role]) -> Group:
        member, size = ZERO, 1
        for role in THREAD_ROLES:
            if role in roles and self.extents[role] > 1:
                member, size = member.plus(self.block[role][0], size), size * self.extents[role]
        return Group(member, size)

    def others(self, roles: Sequence[Role]) -> Group:
        return self.group([role for role in THREAD_ROLES if role not in roles])

    def is_writer(self, kept: Sequence[Role]) -> Expr | None:
        """Whether this thread stores a result that differs only along the thread axes `kept`."""
        group = self.others(kept)
        return equal(group.member, 0) if group.size > 1 else None

    def allreduce(
        self, reduction: Reduction, loops: Sequence[Loop], at: LoopContext, state: Storage
    ) -> None:
        """Combine the states of a reduction's threads, and give the result to each of them."""
        roles = [loop.role for loop in loops if loop.threaded and loop.reduced]
        if not roles:
            return
        for point in reduction.points(loops, at):
            places = state.at(reduction.point, point)
            values = self.code.lets("s", places)
            for role in roles:
                values = self._allreduce_along(reduction, values, role)
            self.code.assign(places, values)

    def _allreduce_along(self, reduction: Reduction, values: Values, role: Role) -> Values:
        code, extent, others = self.code, self.extents[role], self.others([role])
        stride = math.prod(self.shape[: THREAD_ROLES.index(role)])  # between members, in a warp
        in_warp = min(max(WARP // stride, 1), extent)
        values = self._butterfly(reduction, values, in_warp, stride)
        warps = extent // in_warp
        if warps <= 1:
            return values

        result_of = self._per_warp(reduction.reducer.fields, values, warps, others)
        own_warp, member = reduction.loop_emitter.divmod(Index.of(role), in_warp)
        with code.only_if(equal(member, 0) if in_warp > 1 else None):
            code.assign(result_of(own_warp), values)
        code.add(Barrier())
        # Each warp's threads divide the per-warp results among them, and then reduce once more.
        readers = min(warps, in_warp)
        _, first = reduction.loop_emitter.divmod(member, readers)
        found = [code.lets("s", result_of(first.plus(step))) for step in range(0, warps, readers)]
        if code.repeats:  # the next iteration must not overwrite a result that is still being read
            code.add(Barrier())
        return self._butterfly(reduction, reduction.combine_partials(found), readers, stride)

    def scan(
        self, combined: Combined, identity: Values, values: Values, role: Role
    ) -> tuple[Values, Values]:
        """Along a thread axis: the states of the threads before this one together, and of all."""
        code, extent, others = self.code, self.extents[role], self.others([role])
        stride = math.prod(self.shape[: THREAD_ROLES.index(role)])
        in_warp, own = min(max(WARP // stride, 1), extent), Index.of(role)

        def either(condition: Expr, then: Values, otherwise: Values) -> Values:
            return code.lets("s", [*map(partial(where, condition), then, otherwise)])

        before = code.lets("s", identity, values[0].lanes)
        for distance in (1 << step for step in range((in_warp - 1).bit_length())):
            theirs = self._exchanged(values, distance * stride)
            is_later = code.let("later", (own & distance) > 0)
            before = either(is_later, combined(theirs, before), before)
            values = combined(either(is_later, theirs, values), either(is_later, values, theirs))
        if (warps := extent // in_warp) == 1:
            return before, values
        own_warp = code.index("warp", own / in_warp)
        result_of = self._per_warp([f"scan{n}" for n in range(len(values))], values, warps, others)
        with code.only_if(equal(own, ZERO.plus(own_warp, in_warp))):
            code.assign(result_of(own_warp), values)
        code.add(Barrier())
        earlier, total = code.lets("s", identity, values[0].lanes), code.lets("s", result_of(ZERO))
        for warp in range(1, warps):
            earlier = either(equal(own_warp, warp), total, earlier)
            total = combined(total, result_of(Index(warp)))
        if code.repeats:
            code.add(Barrier())
        return combined(earlier, before), total

    def _per_warp(
        self, fields: Sequence[str], values: Values, warps: int, others: Group
    ) -> Callable[[Index], Values]:
        """Shared memory for a state from each warp. The result gives one warp's places."""
        lanes = values[0].lanes
        length = warps * others.size * lanes
        buffers = [
            Buffer(self.code.unique(f"warps.{field}"), value.dtype, length, Scope.SHARED)
            for field, value in zip(fields, values, strict=True)
        ]

        def result_of(warp: Index) -> Values:
            index = ZERO.plus(others.member.plus(warp, others.size), lanes)
            return tuple(Load(buffer, index, lanes, lanes) for buffer in buffers)

        return result_of

    def _exchanged(self, values: Values, distance: int) -> Values:
        steps = Const(distance, ZERO.dtype)
        return self.code.lets(
            "other", [Op("exchange", (steps, v), v.dtype, v.lanes) for v in values]
        )

    def _butterfly(self, reduction: Reduction, values: Values, count: int, stride: int) -> Values:
        """A butterfly all-reduce among `count` threads of a warp, which are `stride` apart."""
        while count > 1:
            count //= 2
            values = reduction.combined(values, self._exchanged(values, count * stride))
        return values
