"""Software pipelining: fetches shared-memory stages some iterations ahead, with `cp.async`."""

from collections.abc import Callable, Iterator

from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Const, Expr, Index, Op
from autotune.compiler.ir.loopir import GPU_LOAD_BYTES, Await, Barrier, Copy, Load, Scope
from autotune.compiler.lowering.context import LoopContext
from autotune.compiler.lowering.loops import LoopEmitter
from autotune.compiler.schedule.plan import Loop

COPY_BYTES = (4, 8, GPU_LOAD_BYTES)  # the sizes that `cp.async` has


def pipelined(
    loop_emitter: LoopEmitter,
    loop: Loop,
    at: LoopContext,
    pipeline_stages: int,
    fetch: Callable[[LoopContext, Index], None],
) -> Iterator[tuple[LoopContext, Index]]:
    """Yield each iteration's context, and the index of the buffer that `fetch` filled for it.

    One barrier per iteration covers both hazards. After it, every thread's copies for this
    iteration have landed, and every thread is done with the previous iteration's buffer, which is
    the next to be filled.
    """
    code, most = loop_emitter.code, at.extents([loop])[loop.name]
    bounds, stride = at.axis_bounds[loop.pieces[0].axis], loop.pieces[0].stride
    trip_count = (
        loop_emitter.divmod(bounds.size.plus(stride - 1), stride)[0]
        if bounds.ragged
        else Index(most)
    )

    def start(iteration: Index) -> None:
        for inner in loop_emitter.enter(loop, at, iteration):
            fetch(inner, loop_emitter.divmod(iteration, pipeline_stages)[1])

    if code.repeats:
        code.add(Barrier())
    for early in range(pipeline_stages - 1):
        if early:
            code.add(Await(pipeline_stages))
        if early < most:
            start(Index(early))
    with code.loop(loop.name, trip_count) as iteration:
        code.add(Await(pipeline_stages - 2))
        code.add(Barrier())
        if most >= pipeline_stages:
            with code.only_if(iteration.plus(pipeline_stages - 1) < trip_count):
                start(iteration.plus(pipeline_stages - 1))
        for inner in loop_emitter.enter(loop, at, iteration):
            yield inner, loop_emitter.divmod(iteration, pipeline_stages)[1]


def as_copy(place: Load, value: Expr, wanted: Expr | None = None) -> Copy | None:
    """The store as an asynchronous copy, if `value` is an aligned load of an input, or zeros."""
    match value:
        case Op("where", (condition, inner, Const(zero))) if condition.lanes == 1:
            both = wanted & condition if wanted else condition
            return as_copy(place, inner, both) if repr(zero) in ("0", "0.0") else None
        case (Load() as source) | Op("bits", (Load() as source,)):
            whole = all(
                (each.alignment, each.active, each.stride) == (each.lanes, each.lanes, 1)
                for each in (place, source)
            )
            fits = value.lanes == place.lanes and place.lanes * place.dtype.size in COPY_BYTES
            if whole and fits and source.buffer.scope is Scope.INPUT:
                return Copy(place, source, wanted or Const(1, DType.bool))
    return None
