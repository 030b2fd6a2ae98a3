"""The one rule that lowers every reduction.

Each reduced loop accumulates into a state of its own, with an element for each point of the kept
loops inside it. That state is then combined into the state outside the loop. Nested loops that are
short together share one state.

Unrolled and vectorized reduced loops just inside such a loop get a partial state per iteration.
Unrolled accumulators are combined in registers, and vector lanes by a shuffle tree.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from autotune.compiler.ir.definition import Indices
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import (
    Const,
    Expr,
    Index,
    cast,
    contracted,
    is_product,
    is_sum_of_products,
    op,
    where,
)
from autotune.compiler.ir.integers import power_of_two
from autotune.compiler.ir.loopir import Ramp, Scope, pick_lanes
from autotune.compiler.ir.reducer import Function, Reducer, TwoPass, Values, Wide
from autotune.compiler.ir.reducers.folds import folding
from autotune.compiler.lowering.builder import Builder
from autotune.compiler.lowering.context import ZERO, LoopContext
from autotune.compiler.lowering.loops import Descend, LoopEmitter, walk
from autotune.compiler.lowering.storage import Storage
from autotune.compiler.lowering.survivors import Survivors
from autotune.compiler.lowering.tidy import longest_run, run_of
from autotune.compiler.lowering.wide import WideOps
from autotune.compiler.schedule.plan import Loop, Nest, Role, split_tile

_COUNTER = folding("count", Const(0, DType.i64), operator.add, exact=True)


@dataclass(frozen=True)
class Reduction:
    nest: Nest
    reducer: Reducer  # the stage's, or that of one of its two passes
    loop_emitter: LoopEmitter
    descend: Descend  # emits a loop along with the stages attached to it
    operands: Callable[[LoopContext], Values]
    like: Storage  # the stage's storage, whose layout every state copies
    wide_ops: WideOps | None  # for a wide reducer
    tensor_cores: Callable[[Reduction, Sequence[Loop], LoopContext, Storage], None]
    survivors: Survivors | None = None  # set inside the loop that has allocated the queues

    @cached_property
    def in_order(self) -> bool:
        """Whether each state takes in its elements in the definition's order."""
        names = [axis.name for axis in self.nest.stage.reduced]
        order = [names.index(p.axis) for x in self.nest.loops if x.reduced for p in x.pieces]
        return order == sorted(order)

    @property
    def code(self) -> Builder:
        return self.loop_emitter.code

    @property
    def point(self) -> Indices:
        return tuple(axis.index for axis in self.nest.stage.kept)

    def run(self, loops: Sequence[Loop], at: LoopContext, state: Storage) -> None:
        """Leave in `state` the reduction of everything inside `loops`."""
        if any(axis.extent == 0 for axis in self.nest.stage.reduced):
            self.clear(loops, at, state)
        else:
            self._gather(loops, at, state, fresh=True)

    def points(self, loops: Sequence[Loop], at: LoopContext) -> Iterator[LoopContext]:
        return walk(self.loop_emitter.iterate, [loop for loop in loops if not loop.reduced], at)

    def clear(self, loops: Sequence[Loop], at: LoopContext, state: Storage) -> None:
        for point in self.points(loops, at):
            for copy in range(state.copies):
                self.code.assign(state.at(self.point, point, Index(copy)), self.reducer.identity)

    def put(
        self, state: Storage, at: LoopContext, values: Values, *, fresh: bool, copy: int = 0
    ) -> None:
        """Combine `values` into the state at one point. A `fresh` state is overwritten instead.

        A field that a row's columns share changes with the last, since each needs its old value.
        """
        places, rows = state.at(self.point, at, Index(copy)), state.row_fields
        joined = values if fresh else self._call(self.reducer.combine, places, values)
        self.code.assign(places[rows:], joined[rows:])
        left = [self._left_after(at, state, dimension) for dimension in state.state_axes]
        if rows and all(own.terms or own.offset <= 0 for own in left):
            with self.code.only_if(*(own <= 0 for own in left if own.terms)):
                self.code.assign(places[:rows], joined[:rows])

    def _left_after(self, at: LoopContext, state: Storage, dimension: int) -> Index:
        """How much of a state's dimension lies after this point, and after other threads'."""
        axis, whole = self.nest.stage.kept[dimension].name, state.region[dimension]
        roles = (x.role for x in self.nest.loops if x.threaded and x.pieces[0].axis == axis)
        here, threads = (
            at.axis_bounds[axis],
            math.prod(self.loop_emitter.block[r][1] for r in roles),
        )
        done = here.start.plus(here.own, -1).plus(here.size, threads)
        return whole.start.plus(whole.own, -1).plus(whole.size).plus(done, -1)

    def _call(self, function: Function, *arguments: Sequence[Expr]) -> Values:
        return self.code.call(function, *arguments, rule=self.wide_ops)

    def _gather(
        self,
        loops: Sequence[Loop],
        at: LoopContext,
        state: Storage,
        *,
        fresh: bool,
        short: bool = False,
    ) -> None:
        """Reduce everything inside `loops` into `state`, which is uninitialised if `fresh`.

        `short` says that the enclosing reduced loops and these have so few iterations together that
        one state serves them all.
        """
        around, tile = split_tile(loops)
        only_reduced = all(loop.reduced for loop in around)
        two_pass = self.reducer.two_pass if self.nest.two_pass else None
        if two_pass and only_reduced and len(around) <= 1:
            self._two_passes(two_pass, loops, at, state, fresh)
        elif not around:
            self._tile(tile, at, state, fresh)
        elif loops[0].role is Role.MATRIX:
            if fresh:
                self.clear(loops, at, state)
            self.tensor_cores(self, loops, at, state)
        elif not loops[0].reduced:
            for inner in self.descend(loops[0], at):
                self._gather(loops[1:], inner, state, fresh=fresh)
        else:
            side_by_side = only_reduced and not two_pass
            own = self._open(at, *(self._partials(loops, at) if side_by_side else (1, 1)))
            # A CPU's stage may be stored in memory, where its accumulators must not be.
            apart = fresh and only_reduced and not self.loop_emitter.on_gpu
            shares = (fresh or short or self.reducer.exact) and not apart
            if shares and _layout(own) == _layout(state):
                own = state
            else:
                own = own.reusing(self.code, (loops[0], self.reducer.fields))
            if fresh or own is not state:
                self.clear(loops, at, own)
            short = not two_pass and run_of(around, at.extents(loops)) <= longest_run(self.nest)
            with self._filtering(loops, at, own) as inside:
                for inner in self.descend(loops[0], at):
                    inside._gather(loops[1:], inner, own, fresh=False, short=short)
            if own is not state:
                self._merge(loops, at, own, state, fresh)

    @contextmanager
    def _filtering(
        self, loops: Sequence[Loop], at: LoopContext, state: Storage
    ) -> Iterator[Reduction]:
        """On a GPU, a wide reducer's outermost reduced loop has queues for its survivors."""
        if self.survivors or not (self.wide_ops and self.loop_emitter.on_gpu and self.in_order):
            yield self
            return
        survivors = Survivors(state, self.reducer, self.wide_ops, self.point)
        for point in self.points(loops, at):
            survivors.begin(state.at(self.point, point), point)
        yield replace(self, survivors=survivors)
        for point in self.points(loops, at):
            survivors.finish(state.at(self.point, point), point)

    def _open(self, at: LoopContext, copies: int = 1, lanes: int = 1) -> Storage:
        names = (f"{self.nest.stage.name}.{field}" for field in self.reducer.fields)
        fields = dict(zip(names, self.reducer.dtypes, strict=True))
        region = [at.axis_bounds[axis.name] for axis in self.nest.stage.kept]
        state = Storage.allocate(self.code, fields, region, Scope.LOCAL, copies, lanes)
        state = replace(state, layout=self.like.layout, private=self.like.private)
        return state.for_states_of(self.nest.stage)

    def _partials(self, loops: Sequence[Loop], at: LoopContext) -> tuple[int, int]:
        """The numbers of unrolled accumulators and of reduced lanes in the tile of `loops`."""
        extents = at.extents(loops)
        tile = [loop for loop in split_tile(loops)[1] if loop.reduced]
        copies = math.prod(extents[loop.name] for loop in tile if loop.role is Role.UNROLL)
        lanes = math.prod(extents[loop.name] for loop in tile if loop.role is Role.VECTOR)
        # A GPU hides latency behind other warps, so one accumulator is enough and saves registers.
        return 1 if self.loop_emitter.on_gpu else copies, power_of_two(lanes)

    def _merge(
        self, loops: Sequence[Loop], at: LoopContext, own: Storage, state: Storage, fresh: bool
    ) -> None:
        for point in self.points(loops, at):
            partials: list[Values] = [
                own.at(self.point, point, Index(c)) for c in range(own.copies)
            ]
            if (own.copies, own.lanes) != (state.copies, state.lanes):
                partials = [self._combine_lanes(self.combine_partials(partials), own.lanes)]
            for copy, values in enumerate(partials):
                self.put(state, point, values, fresh=fresh, copy=copy)

    def combined(self, left: Values, right: Values) -> Values:
        return self.code.lets("s", self._call(self.reducer.combine, left, right))

    def combine_partials(self, partials: Sequence[Values]) -> Values:
        if len(partials) == 1:
            return partials[0]
        half = len(partials) // 2
        return self.combined(
            self.combine_partials(partials[:half]), self.combine_partials(partials[half:])
        )

    def _combine_lanes(self, values: Values, lanes: int) -> Values:
        while lanes > 1:
            values = self.code.lets("s", values, lanes)
            lanes //= 2
            low, high = (tuple(pick_lanes(v, first, lanes) for v in values) for first in (0, lanes))
            values = self.combined(low, high)
        return values

    def _tile(self, tile: Sequence[Loop], at: LoopContext, state: Storage, fresh: bool) -> None:
        reduced = [loop for loop in tile if loop.reduced]
        _, lanes = self._partials(tile, at)
        extents = at.extents(tile)
        wide = self.reducer.wide if self.in_order and not fresh else None
        for point in self.points(tile, at):
            if self.survivors:
                count = math.prod(extents[x.name] for x in reduced if x.role is Role.UNROLL)
                tiles = self._elements(reduced, point, extents)
                self.survivors.offer(state.at(self.point, point), point, count, tiles)
                continue
            if state.copies > 1 or state.lanes > 1 or wide:
                for copy, element, new in self._elements(reduced, point, extents):
                    places = state.at(self.point, element, Index(copy % state.copies))
                    if wide:
                        self._insert_rarely(wide, places, new, element)
                    else:
                        after = self._absorb(places, new, element, lanes > 1)
                        self.put(state, element, after, fresh=True, copy=copy % state.copies)
                continue
            # With no loop to hide latency in, one state absorbs the unrolled elements in order.
            places = state.at(self.point, point)
            carry_on = not fresh and lanes == 1 and (self.reducer.exact or not reduced)
            values: Values = places if carry_on else self.reducer.identity
            for element in walk(self.descend, reduced, point):
                new = self._named(self.operands(element))
                values = self.code.lets("s", self._absorb(values, new, element, lanes > 1))
            self.put(state, point, self._combine_lanes(values, lanes), fresh=fresh or carry_on)

    def _elements(
        self, loops: Sequence[Loop], at: LoopContext, extents: Mapping[str, int]
    ) -> Iterator[tuple[int, LoopContext, Values]]:
        """For each element in a tile's reduced loops: its accumulator, context and operands."""
        for element in walk(self.descend, loops, at):
            copy = 0
            for loop in loops:
                if loop.role is Role.UNROLL:
                    copy = copy * extents[loop.name] + element.unrolled_iterations[loop.name]
            yield copy, element, self._named(self.operands(element))

    def _named(self, operands: Values) -> Values:
        """Bind each operand to a variable. A product binds its factors, so a sum can use an FMA."""

        def named(value: Expr) -> Expr:
            if is_product(value):
                return value.with_children(self.code.lets("v", value.children))
            if value.dtype.is_float and is_sum_of_products(value):
                return value.with_children(tuple(map(named, value.children)))
            return self.code.let("v", value)

        return tuple(map(named, operands))

    def _insert_rarely(self, wide: Wide, state: Values, operands: Values, at: LoopContext) -> None:
        """On a CPU, insert into a wide state only the elements that pass its threshold."""
        assert self.wide_ops
        code = self.code
        (matters,) = self._call(wide.matters, self._call(wide.threshold, state), operands)
        for one in self.wide_ops.each_where(matters, at):
            code.assign(state, self._call(wide.insert, state, code.lets("v", self.operands(one))))

    def _absorb(self, state: Values, operands: Values, at: LoopContext, masked: bool) -> Values:
        """The state after the element at `at`. Inactive lanes and threads leave it unchanged."""
        reducer = self.reducer
        if reducer.step and self.in_order:
            after = self._call(reducer.step, state, operands)
        else:
            after = self._call(reducer.combine, state, self._call(reducer.lift, operands))
        after, inside = tuple(map(contracted, after)), at.present
        if masked and (at.active < at.lanes or at.count):
            count = cast(at.count, DType.i32) if at.count else at.active
            lanes = Ramp(ZERO, 1, at.lanes, DType.i32) < count
            inside = inside & lanes if inside else lanes
        if inside:
            return tuple(where(inside, new, old) for new, old in zip(after, state, strict=True))
        return after

    def _two_passes(
        self, plan: TwoPass, loops: Sequence[Loop], at: LoopContext, state: Storage, fresh: bool
    ) -> None:
        code, point = self.code, self.point
        count = (self._count(loops, at),)
        first = replace(self, reducer=plan.first)
        found = first._open(at)
        first._gather(loops, at, found, fresh=True)
        fields = {f"known{place}": value.dtype for place, value in enumerate(plan.prepare.results)}
        known = Storage.allocate(code, fields, found.region, Scope.LOCAL)
        known = replace(known, layout=self.like.layout)
        matters: list[Expr] = []
        for here in self.points(loops, at):
            prepared = known.at(point, here)
            code.assign(prepared, code.call(plan.prepare, found.at(point, here), count))
            if plan.matters and self.in_order and not fresh:
                (lanes,) = code.call(plan.matters, state.at(point, here), prepared)
                matters.append(op("any_lane", lanes) if lanes.lanes > 1 else lanes)

        def operands(here: LoopContext) -> Values:
            return self.operands(here) + known.at(point, here)

        second = replace(self, reducer=plan.second, operands=operands)
        with code.only_if(reduce(operator.or_, matters) if matters else None):
            rest = second._open(at)
            second._gather(loops, at, rest, fresh=True)
            for here in self.points(loops, at):
                lifted = code.call(plan.state, known.at(point, here), rest.at(point, here), count)
                self.put(state, here, lifted, fresh=fresh)

    def _count(self, loops: Sequence[Loop], at: LoopContext) -> Expr:
        """How many elements lie inside `loops`; on a GPU, how many of them this thread has."""
        if at.present is None and not any(loop.threaded for loop in loops):
            sizes: list[Expr] = [at.axis_bounds[axis.name].size for axis in self.nest.stage.reduced]
            return self.code.let("count", reduce(operator.mul, sizes))
        stage = replace(self.nest.stage, name="elements", axes=self.nest.stage.reduced)
        counter = replace(
            self,
            nest=replace(self.nest, stage=stage),
            reducer=_COUNTER,
            operands=lambda _: (Const(1, DType.i64),),
            descend=self.loop_emitter.iterate,
            like=Storage((), ()),
        )
        counted = counter._open(at)
        counter._gather([loop for loop in loops if loop.reduced], at, counted, fresh=True)
        return self.code.let("count", counted.at((), at)[0])


def _layout(state: Storage) -> tuple[object, ...]:
    columns = [state.region[dimension] for dimension in state.state_axes]
    return [bounds.span for bounds in state.region], columns, state.copies, state.lanes
