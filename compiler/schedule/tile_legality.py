"""The rules for layouts, shared copies, pipelines, whole tiles and tensorized loops."""

import math
from collections.abc import Iterator

from autotune.compiler.schedule.layout import VECTOR_INNERMOST
from autotune.compiler.schedule.matching import fitting_advice, operands
from autotune.compiler.schedule.plan import Nest, Plan, Role, Tail
from autotune.compiler.targets.instructions import Instruction


def tile_violations(plan: Plan, nest: Nest) -> Iterator[str]:
    has_states = nest.stage.reducer and not nest.stage.scatter
    stored = not (plan.is_output(nest) or nest.in_output or has_states)
    if nest.layout != VECTOR_INNERMOST and not stored:
        yield f"only an elementwise stage's own storage has a layout, and {nest.name!r} has none."
    if nest.cooperative:
        yield from _cooperative(plan, nest)
    if nest.has(Role.THREADS):
        yield from _shared_by_all(plan, nest, stored)
    if nest.pipeline_stages > 1:
        yield from _pipeline(plan, nest)
    if nest.rounds_up:
        yield from _rounded_up(plan, nest)
    if nest.instruction:
        yield from _tensorized(plan, nest, nest.instruction)


def _cooperative(plan: Plan, nest: Nest) -> Iterator[str]:
    if not (nest.at and plan.root_of(nest).has(Role.BLOCK)) or plan.threads_around(nest):
        yield (
            "a copy in shared memory is made inside a loop that is bound to blocks, and outside "
            "every thread loop."
        )
    if nest.loops != Nest.plain(nest.stage).loops or any(map(plan.attached, nest.loops)):
        yield (
            f"the block's threads share {nest.name!r}, so its loops are not yours to schedule. "
            'Leave out the scope, and bind a loop to "threads" instead.'
        )


def _shared_by_all(plan: Plan, nest: Nest, stored: bool) -> Iterator[str]:
    bound = [loop for loop in nest.loops if loop.threaded or loop.role is Role.THREADS]
    if not (stored and nest.at) or bound[1:] or plan.threads_around(nest):
        yield (
            'a loop bound to "threads" must be the only thread loop of an elementwise stage, '
            "which is computed inside a block and outside every other thread loop."
        )
        return
    if any(plan.attached(loop) for loop in nest.loops):
        yield f"the threads of {nest.name!r} may diverge, so it can hold no stage."
    root = plan.root_of(nest)
    count, threads = plan.extents(nest)[bound[0].name], math.prod(plan.block_shape(root).values())
    if count > threads:
        yield f"{bound[0].name!r} has {count} iterations, and a block has {threads} threads."


def _pipeline(plan: Plan, nest: Nest) -> Iterator[str]:
    loop = plan.loop_of(nest)
    ready = _inputs(plan) | {root.name for root in plan.roots}
    if not (loop and loop.role is Role.SERIAL and (nest.cooperative or nest.has(Role.THREADS))):
        yield 'a pipelined stage is computed at a serial loop, and has a loop bound to "threads".'
    elif not nest.stage.sources.keys() <= ready:
        yield f"the stages at {loop.name!r} may read only inputs and earlier launches' stages."


def _rounded_up(plan: Plan, nest: Nest) -> Iterator[str]:
    consumer = plan[nest.at[0]] if nest.at else None
    if consumer and consumer.rounds_up and not plan.threads_around(nest):
        return  # it is a step of that stage's tile
    if not (
        consumer and consumer.has(Role.BLOCK) and nest.at == (consumer.name, consumer.loops[0].name)
    ):
        yield (
            f"only a GPU block's tile can be rounded up. First compute {nest.name!r} at the loop "
            "of its reader that is bound to blocks."
        )
        return
    if any(loop.reduced and loop.tail is Tail.ROUND_UP for loop in nest.loops):
        yield "a reduced loop that is rounded up would reduce too many elements. Peel it."
    if plan.is_output(nest):
        yield f"{nest.name!r} cannot be rounded up if it is an output."
    axis_map, extents = plan.axis_map(nest), {a.name: a.extent for a in consumer.stage.axes}
    for axis in nest.stage.kept:
        if axis.name not in axis_map or axis.extent < extents[axis_map[axis.name]]:
            yield f"{axis.name!r} must be an axis of {consumer.name!r} to be rounded up."
    if plan.readers(nest.name) != [consumer]:
        yield f"only {consumer.name!r} can read what its threads hold of {nest.name!r}."


def unfinished_tiles(plan: Plan) -> Iterator[str]:
    """The rules that take several steps to meet, and so hold only for a finished schedule."""
    for nest in plan.nests:
        if nest.rounds_up and nest.at:
            yield from _split_alike(plan, nest)
        loop = plan.loop_of(nest) if nest.pipeline_stages > 1 else None
        copies = (x for x in plan.attached(loop) if not x.rounds_up) if loop else ()
        if loop and any(x.pipeline_stages != nest.pipeline_stages for x in copies):
            yield f"the stages at {loop.name!r} need equal `slots`."


def _split_alike(plan: Plan, nest: Nest) -> Iterator[str]:
    """Each thread must compute just what it reads of a rounded-up reduction."""
    if nest.stage.reducer and not plan.is_private(nest):
        yield f"{nest.name!r} must split its axes as its reader does, and with no serial loop."
    shape = plan.block_shape(plan.root_of(nest))
    for loop in (loop for loop in nest.loops if loop.threaded):
        is_step = bool(nest.at and plan[nest.at[0]].rounds_up)
        if (loop.reduced and not is_step) or plan.extents(nest)[loop.name] != shape[loop.role]:
            yield f"{loop.name!r} must be kept, with one iteration per thread along {loop.role}."


def _tensorized(plan: Plan, nest: Nest, instruction: Instruction) -> Iterator[str]:
    reads, extents = operands(nest.stage, instruction), plan.extents(nest)
    if not reads:
        yield f"{instruction.name!r} computes something else. {fitting_advice(nest.stage)}"
        return
    if not nest.rounds_up:
        yield f'tensor cores compute whole tiles: split {nest.name!r} with tail="round_up".'
    in_block = {
        other.name
        for other in plan.nests
        if other.at
        and (other.cooperative or other.has(Role.THREADS) or _is_among_threads(plan, other))
    }
    if not all(read.is_plain and read.source.name in in_block for read in reads):
        yield f'tensor cores read copies with scope="shared", made at a loop of {nest.name!r}.'
    others, width = plan.phase(root := plan.root_of(nest)), plan.block_shape(root)[Role.THREAD_X]
    is_rearranged = width != instruction.warp[1]
    if is_rearranged and any(x.threaded and x.reduced for other in others for x in other.loops):
        yield "tensor cores fix the warps' layout, so no reduction in the block can have threads."
    loops = [loop for loop in nest.loops if extents[loop.name] > 1]
    first = next((n for n, loop in enumerate(loops) if loop.role is Role.MATRIX), 0)
    roles, sizes = ([x.role for x in loops[first:]], [extents[x.name] for x in loops[first:]])
    wanted = [Role.MATRIX, Role.UNROLL, Role.THREAD_Y, Role.UNROLL, Role.THREAD_X, Role.VECTOR]
    depth, lanes = instruction.depth, math.prod(sizes[5:])
    (down, across), (rows, columns) = instruction.warp, instruction.thread_tile
    is_ordered = bool(reads[2:]) or len({*instruction.factors}) > 1  # the first must be the left
    columns *= 2  # `ldmatrix` loads the right operands of two instructions
    if (
        roles not in (wanted, wanted[:-1])
        or sizes[0] != depth
        or not loops[first].reduced
        or any(axis.extent % depth for axis in nest.stage.reduced)
        or lanes > instruction.thread_tile[1]
        or any(
            n % m for n, m in zip(sizes[1:5], (rows, down, columns // lanes, across), strict=True)
        )
        or any(plan.attached(loop) for loop in loops[first:])
        or (is_ordered and loops[first + 4].pieces[0].axis in reads[0].plain_axes)
    ):
        yield (
            f"the matrix loop takes whole steps of {depth}. Inside it come rows (unrolled in "
            f"{rows}s, thread.y in {down}s) and then columns (unrolled, thread.x in {across}s, and "
            f"up to {columns // 2} lanes), of which a thread has a multiple of {columns}."
        )


def _is_among_threads(plan: Plan, nest: Nest) -> bool:
    """Whether its threads leave it in shared memory, or in the registers that are to read it."""
    is_threaded = any(loop.threaded for loop in nest.loops)
    return is_threaded and (nest.rounds_up or not plan.is_private(nest))


def _inputs(plan: Plan) -> set[str]:
    return {source.name for source in plan.definition.inputs}
