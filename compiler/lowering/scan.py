"""Lowers a scan: its loops carry a reducer's state along one axis.

Each serial loop over that axis has a carry of its own, with an element for each point of the other
loops inside it. A result combines them all, so rounding errors grow as in a blocked sum. Lanes and
GPU threads along the axis scan their elements in a logarithmic number of steps.

If tasks divide the axis, a first phase finds each part's total. In the second, a task starts from
the totals before its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

from autotune.compiler.ir.definition import Scan
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import (
    Expr,
    Index,
    cast,
    contracted,
    minimum,
    rewrite_all,
    substitute,
    where,
)
from autotune.compiler.ir.extents import most
from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.ir.loopir import Ramp, Scope, Shuffle, pick_lanes
from autotune.compiler.ir.reducer import Values
from autotune.compiler.lowering.context import ZERO, LoopContext, TileBounds
from autotune.compiler.lowering.loops import Descend, LoopEmitter, walk
from autotune.compiler.lowering.storage import Storage
from autotune.compiler.lowering.threads import Threads
from autotune.compiler.schedule.plan import Loop, Nest, Role

Evaluate = Callable[[LoopContext, Values], Values]
Store = Callable[[LoopContext, tuple[Index, ...], Values], None]


class ScanLowering:
    def __init__(
        self, nest: Nest, emitter: LoopEmitter, threads: Threads, evaluate: Evaluate, store: Store
    ) -> None:
        stage = nest.stage
        assert stage.scan
        self.nest, self.emitter, self.threads, self.code = nest, emitter, threads, emitter.code
        self.scan, self.evaluate, self.store = stage.scan, evaluate, store
        self.reducer, self.axis = stage.scan.reducer, stage.axis(stage.scan.axis)
        self.roles = [loop.role for loop in nest.loops if loop.threaded and self._is_along(loop)]
        self.point = tuple(axis.index for axis in stage.kept)
        # A reverse scan's loops run forwards too, over the mirror image of the axis.
        position = {axis.name: axis.index for axis in stage.kept}
        if self.scan.reverse:
            position[self.axis.name] = Index.sized(self.axis.extent - 1).plus(self.axis.index, -1)
        self.place, self.values = (*position.values(),), substitute(stage.values, position)
        self.operands = substitute(self.scan.operands, position)

    def run(self, at: LoopContext, tasks: Descend) -> None:
        loops = self.nest.loops
        if not self.nest.parallel:
            self._fill(loops, at, (), stores=True)
            return
        sizes = (piece.stride for piece in loops[0].pieces if piece.axis == self.axis.name)
        part = min(sizes, default=most(self.axis.extent))
        if (parts := ceil_div(most(self.axis.extent), part)) == 1:
            for task in tasks(loops[0], at):
                self._fill(loops[1:], task, (), stores=True)
            return
        totals = self._storage(at, Scope.WORKSPACE, "parts", parts)
        for task in tasks(loops[0], at):
            number, carry = self._part(task, part), self._open(loops[1:], task)
            self._fill(loops[1:], task, (carry,), stores=False)
            for here in self._points(loops[1:], task):
                others = [x.role for x in loops if x.threaded and not self._is_along(x)]
                with self.code.only_if(here.present, self.threads.is_writer(others)):
                    self.code.assign(self._at(totals, here, number), self._at(carry, here))
        for task in tasks(loops[0], at):
            carry = self._open(loops[1:], task)
            self._add_earlier_parts(loops[1:], task, carry, totals, self._part(task, part))
            self._fill(loops[1:], task, (carry,), stores=True)

    def _is_along(self, loop: Loop) -> bool:
        return any(piece.axis == self.axis.name for piece in loop.pieces)

    def _part(self, task: LoopContext, size: int) -> Index:
        return self.emitter.divmod(task.starts[self.axis.name], size)[0]

    def _add_earlier_parts(
        self, loops: Sequence[Loop], at: LoopContext, carry: Storage, totals: Storage, count: Index
    ) -> None:
        """A GPU's threads along the axis take one total each at a time."""
        code, team = self.code, self.threads.group(self.roles)
        steps, _ = self.emitter.divmod(count.plus(team.size - 1), team.size)
        with code.loop("part", steps) as step:
            own = team.member.plus(step, team.size)
            number = code.index("part", minimum(own, count.plus(-1))) if team.size > 1 else own
            for here in self._points(loops, at):
                total = code.lets("part", self._at(totals, here, number))
                for role in self.roles:
                    total = self._or_identity(own < count, total)
                    _, total = self.threads.scan(self._combined, self.reducer.identity, total, role)
                self._add(carry, here, total)

    def _fill(
        self, loops: Sequence[Loop], at: LoopContext, carries: tuple[Storage, ...], *, stores: bool
    ) -> None:
        is_next = not loops or self._is_along(loops[0])
        rounds = loops and loops[0].role is Role.SERIAL and not self.reducer.exact
        opens = is_next and (rounds or not carries)
        inner = (*carries, self._open(loops, at, len(carries))) if opens else carries
        is_tile = all(x.expanded and self._is_along(x) for x in loops)
        if not loops or (is_tile and len(at.axis_bounds[self.axis.name].sizes) == 1):
            vectors = [*walk(self.emitter.iterate, loops, at)]  # which opens no branch
            states = self._across_lanes([self._states(own) for own in vectors], vectors)
            for vector, state in zip(vectors, states, strict=True):
                self._carry_through(vector, state, inner, stores=stores)
        else:
            for here in self.emitter.iterate(loops[0], at):
                self._fill(loops[1:], here, inner, stores=stores)
        for here in self._points(loops, at) if opens and carries else ():
            self._add(carries[-1], here, self._at(inner[-1], here))

    def _states(self, at: LoopContext) -> Values:
        """Each element's own state, and the identity in a lane or a thread that has none."""
        new = self.code.lets("v", self.evaluate(at, self.operands), at.lanes)
        if at.vector == self.axis.name and at.count:
            is_active = Ramp(ZERO, 1, at.lanes, DType.i32) < cast(at.count, DType.i32)
            new = self._or_identity(is_active, new)
        return self._or_identity(at.present, new)

    def _carry_through(
        self, at: LoopContext, own: Values, carries: tuple[Storage, ...], *, stores: bool
    ) -> None:
        """Join a vector that is scanned within itself to all that comes before it."""
        code, identity = self.code, self.reducer.identity
        in_lanes = at.vector == self.axis.name and at.lanes > 1
        total = code.lets("s", [pick_lanes(x, at.active - 1) for x in own]) if in_lanes else own
        *outer, before = (code.lets("carry", self._at(carry, at)) for carry in carries)
        for role in self.roles:
            earlier, total = self.threads.scan(self._combined, identity, total, role)
            self._add(carries[-1], at, total)
            before = self._combined(before, earlier)
        if not self.roles:
            self._add(carries[-1], at, total)
        if not stores:
            return
        if not self.scan.exclusive:
            before = self._combined(before, own)
        elif in_lanes:
            before = self._combined(before, self._shifted(own))
        state = self._combined(reduce(self._combined, outer), before) if outer else before
        values = rewrite_all(self.values, lambda n: state[n.field] if isinstance(n, Scan) else None)
        self.store(at, self.place, self.evaluate(at, values))

    def _across_lanes(self, states: list[Values], vectors: list[LoopContext]) -> list[Values]:
        """Sklansky's network: in groups of 2, 4, ..., the upper half joins the lower half's last.

        Its first steps stay within 16 bytes, where shuffles are cheapest. The vectors take each
        step together, so that a core need not look far ahead for independent work.
        """
        lanes = range(vectors[0].lanes if vectors[0].vector == self.axis.name else 1)
        for half in (1 << step for step in range((len(lanes) - 1).bit_length())):
            lasts = tuple(lane // (2 * half) * 2 * half + half - 1 for lane in lanes)
            upper = tuple(lane + len(lanes) if lane & half else lane for lane in lanes)
            moved = [self.code.lets("s", [Shuffle((x,), lasts) for x in own]) for own in states]
            joined = [*map(self._combined, moved, states)]
            states = [
                self.code.lets("s", [Shuffle(pair, upper) for pair in zip(*both, strict=True)])
                for both in zip(states, joined, strict=True)
            ]
        return states

    def _shifted(self, state: Values) -> Values:
        """Each lane's predecessor, and the identity in the first."""
        lanes = state[0].lanes
        pairs = zip(state, self.code.lets("s", self.reducer.identity, lanes), strict=True)
        return tuple(Shuffle(pair, (lanes, *range(lanes - 1))) for pair in pairs)

    def _combined(self, earlier: Sequence[Expr], later: Sequence[Expr]) -> Values:
        lanes = max(field.lanes for field in (*earlier, *later))
        joined = self.code.call(self.reducer.combine, earlier, later)
        return self.code.lets("s", [*map(contracted, joined)], lanes)

    def _or_identity(self, exists: Expr | None, state: Values) -> Values:
        if not exists:
            return state
        pairs = zip(state, self.reducer.identity, strict=True)
        return self.code.lets("v", [where(exists, *pair) for pair in pairs])

    def _add(self, carry: Storage, at: LoopContext, later: Values) -> None:
        places = self._at(carry, at)
        self.code.assign(places, self._combined(places, later))

    def _open(self, loops: Sequence[Loop], at: LoopContext, depth: int = 0) -> Storage:
        """A carry that holds the identity, for each point of the other axes inside `loops`."""
        names, last = [axis.name for axis in self.nest.stage.kept], self.nest.loops[-1:]
        threaded = (x.pieces[0].axis for x in loops if x.threaded and not self._is_along(x))
        vector = [x.pieces[0].axis for x in last if x.role is Role.VECTOR]
        carry = replace(
            self._storage(at, Scope.LOCAL, "carry", 1),
            private=tuple(map(names.index, threaded)),
            layout=self.nest.stored_layout if vector else Storage.layout,
        ).reusing(self.code, (self.nest.name, "carry", depth))
        for here in self._points(loops, at):
            self.code.assign(self._at(carry, here), self.reducer.identity)
        return carry

    def _storage(self, at: LoopContext, scope: Scope, name: str, length: int) -> Storage:
        names = (f"{self.nest.name}.{field}.{name}" for field in self.reducer.fields)
        fields = dict(zip(names, self.reducer.dtypes, strict=True))
        bounds = at.moved(self.axis.name, TileBounds.whole(length)).axis_bounds
        region = [bounds[axis.name] for axis in self.nest.stage.kept]
        return Storage.allocate(self.code, fields, region, scope)

    def _points(self, loops: Sequence[Loop], at: LoopContext) -> Iterator[LoopContext]:
        return walk(self.emitter.iterate, [x for x in loops if not self._is_along(x)], at)

    def _at(self, states: Storage, at: LoopContext, position: Index = ZERO) -> Values:
        at = at.at_lane(0) if at.vector == self.axis.name else at
        return states.at(self.point, at.moved(self.axis.name, TileBounds.whole(1, position)))
