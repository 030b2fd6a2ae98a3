"""How a GPU's warp feeds a wide reducer: it filters by a threshold, and sorts only survivors.

A wide reducer is one such as top-k, and a survivor is an element that passes its threshold. Each
thread queues survivors in registers, as many as it holds elements of the state. Only when some
thread's queue overflows does the warp sort its queues into the state, and so raise the threshold.
The method is WarpSelect (Johnson, Douze and Jégou, 2017).
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from autotune.compiler.ir.definition import Indices
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Const, Expr, Index, cast, op, where
from autotune.compiler.ir.loopir import Scope, pick_lanes
from autotune.compiler.ir.reducer import Function, Reducer, Values
from autotune.compiler.lowering.context import LoopContext
from autotune.compiler.lowering.storage import Storage
from autotune.compiler.lowering.wide import WideOps


class Survivors:
    """The queues for each point of a state. Their last field says whether an entry is in use."""

    def __init__(self, state: Storage, reducer: Reducer, wide_ops: WideOps, point: Indices) -> None:
        assert reducer.wide
        self.reducer, self.wide, self.point = reducer, reducer.wide, point
        self.wide_ops, self.code = wide_ops, wide_ops.code
        self.queues = self._like(state, "queue", reducer.operand_dtypes)
        self.thresholds = self._like(state, "threshold", reducer.dtypes)

    def begin(self, state: Values, at: LoopContext) -> None:
        """Empty the queues, and take the threshold from the state."""
        self._clear(self.queues.at(self.point, at))
        self.code.assign(self.thresholds.at(self.point, at), self._call(self.wide.threshold, state))

    def offer(
        self,
        state: Values,
        at: LoopContext,
        count: int,
        tiles: Iterable[tuple[int, LoopContext, Values]],
    ) -> None:
        """Take in up to `count` tiles, each with its number, its context and its operands.

        All are loaded before any is tested, so that their loads are in flight together.
        """
        code = self.code
        held = self._like(self.queues, "tile", self.reducer.operand_dtypes, count)
        waiting = [held.at(self.point, at, Index(number)) for number in range(count)]
        for places in waiting:
            self._clear(places)
        for number, here, operands in tiles:
            # Elements are tested only here. A later threshold may come from later elements, and a
            # tie with that threshold would drop the earlier element.
            threshold = self.thresholds.at(self.point, at)
            (survives,) = self._call(self.wide.matters, threshold, operands)
            survives = survives & here.present if here.present else survives
            self._store(waiting[number], (*operands[:-1], survives))
        with code.only_if(self._any_left(waiting)):
            self._enqueue(waiting, at)
            with (
                code.only_if(self._any_left(waiting)),
                code.loop("overflow", Index(count)),
                code.only_if(self._any_left(waiting)),
            ):
                self.flush(state, at)
                self.begin(state, at)
                self._enqueue(waiting, at)

    def finish(self, state: Values, at: LoopContext) -> None:
        with self.code.only_if(self._any_left([self.queues.at(self.point, at)])):
            self.flush(state, at)

    def flush(self, state: Values, at: LoopContext) -> None:
        """Sort the queues into the state."""
        lifted = self._call(self.reducer.lift, self._load(self.queues.at(self.point, at)))
        self.code.assign(state, self._call(self.reducer.combine, state, lifted))

    def _enqueue(self, waiting: Sequence[Values], at: LoopContext) -> None:
        """Each thread moves survivors into its queue for as long as it has room."""
        code, lanes, queue_places = self.code, self.wide_ops.lanes, self.queues.at(self.point, at)
        queue = [[pick_lanes(field, n) for field in self._load(queue_places)] for n in range(lanes)]
        for places in waiting:
            tile, left = self._load(places), []
            for lane in range(lanes):
                new = [pick_lanes(field, lane) for field in tile]
                full = queue[-1][-1]
                moves = code.let("moves", new[-1] & ~full)
                left.append(new[-1] & full)
                queue = [
                    [code.let("queued", where(moves, *pair)) for pair in zip(*each, strict=True)]
                    for each in zip([new, *queue], queue, strict=False)
                ]
            self._store(places[-1:], [_packed(left)])
        self._store(queue_places, [*map(_packed, zip(*queue, strict=True))])

    def _any_left(self, groups: Sequence[Values]) -> Expr:
        flags = reduce(operator.or_, (cast(places[-1], DType.bool) for places in groups))
        return op("any_thread", op("any_lane", flags) if flags.lanes > 1 else flags)

    def _clear(self, places: Values) -> None:
        self.code.assign(places, [Const(0, place.dtype) for place in places])

    def _load(self, places: Values) -> Values:
        pairs = zip(places, self.reducer.operand_dtypes, strict=True)
        return self.code.lets("v", [cast(place, dtype) for place, dtype in pairs])

    def _store(self, places: Values, values: Sequence[Expr]) -> None:
        pairs = zip(values, places, strict=True)
        self.code.assign(places, [cast(value, place.dtype) for value, place in pairs])

    def _call(self, function: Function, *arguments: Sequence[Expr]) -> Values:
        return self.code.call(function, *arguments, rule=self.wide_ops)

    def _like(self, state: Storage, name: str, dtypes: Sequence[DType], copies: int = 1) -> Storage:
        fields = {f"{name}{place}": dtype.stored for place, dtype in enumerate(dtypes)}
        own = Storage.allocate(self.code, fields, state.region, Scope.LOCAL, copies)
        return replace(own, layout=state.layout, private=state.private)


def _packed(lanes: Sequence[Expr]) -> Expr:
    return op("pack", *lanes) if len(lanes) > 1 else lanes[0]
