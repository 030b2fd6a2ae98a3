"""Sliding windows: each iteration of a loop computes only the rows that the last one lacked.

The loop starts early, with iterations that fill the rolling buffers and skip the consumer. So each
stage's code appears once, and its buffer holds no more than its own readers' window.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.lowering.context import LoopContext, TileBounds
from autotune.compiler.lowering.loops import LoopEmitter
from autotune.compiler.schedule.plan import Loop, Nest, Plan


def slide(
    plan: Plan,
    loop_emitter: LoopEmitter,
    loop: Loop,
    at: LoopContext,
    wholes: Mapping[str, LoopContext],
    compute: Callable[[Nest, str, TileBounds], None],
) -> Iterator[LoopContext]:
    """Emit the loop. `wholes` has what all its iterations need of each stage that it holds.

    `compute` emits a stage over the given bounds of its sliding axis.
    """
    code, (piece,) = loop_emitter.code, loop.pieces
    bounds, windows, warm_up = at.axis_bounds[piece.axis], [], 0
    piece = replace(piece, stride=min(piece.stride, bounds.span))
    for nest in plan.attached(loop):
        for axis, fresh in plan.fresh(nest).items():
            if step := fresh.form.factor(piece.axis) * piece.stride:
                windows.append((nest, axis, fresh))
                earlier = fresh.low - plan.regions[nest.name][axis].low
                warm_up = max(warm_up, ceil_div(earlier, step))
    trip_count, _ = loop_emitter.divmod(bounds.size.plus(piece.stride - 1), piece.stride)
    with code.loop(loop.name, trip_count.plus(warm_up)) as iteration:
        step_number = iteration.plus(-warm_up)
        full = TileBounds.whole(piece.stride, bounds.start.plus(step_number, piece.stride))
        for nest, axis, fresh in windows:
            rows, whole = TileBounds.swept(fresh, {piece.axis: full}), wholes[nest.name]
            limits, span = whole.axis_bounds[axis], plan.spans(nest)[axis]
            start = code.extreme(max, rows.start, limits.start)
            end = code.extreme(min, rows.start.plus(rows.size), limits.start.plus(limits.size))
            size = end.plus(start, -1)
            rows = TileBounds(start, size, frozenset(range(1, span + 1)), span)
            with code.only_if(size > 0):
                compute(nest, axis, rows.part(start, 1, 1) if span == 1 else rows)
        with code.only_if(iteration >= warm_up if warm_up else None):
            own = loop_emitter.narrow(bounds, piece, step_number)
            yield from loop_emitter.settled(loop.pieces[0], at.moved(piece.axis, own))
