"""What a plan allocates and how much code it makes, found without lowering it."""

import math
from dataclasses import dataclass

from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.ir.loopir import CACHE_LINE, GPU_LOAD_BYTES, WARP
from autotune.compiler.schedule.plan import MAX_RUN, Nest, Plan, Role, Tail, split_tile

MAX_STACK_BYTES = 384 << 10  # a thread on macOS has 512 KiB


@dataclass(frozen=True)
class Footprint:
    """The bytes are upper bounds, and the dicts are by stage."""

    stack_bytes: dict[str, int]  # of a task or a GPU thread, but for states that fit in registers
    shared_bytes: dict[str, int]  # of a GPU block
    workspace_bytes: int
    tiles: dict[str, float]  # about how many copies of its expression the code has


def footprint(plan: Plan) -> Footprint:
    stack, shared, workspace = {}, {}, 0
    for nest in plan.nests:
        stored = storage_bytes(plan, nest)
        own = stored if nest.at else 0
        if plan.on_gpu:
            stack[nest.name], shared[nest.name] = _in_a_block(plan, nest, own)
        else:
            stack[nest.name], shared[nest.name] = own + sum(_states(plan, nest, stored)), 0
        if nest.at is None:
            workspace += stored
        elif nest.parallel:  # each part of each task stores its state
            workspace += stored * task_count(plan, plan[nest.at[0]])
    tiles = {nest.name: _tiles(plan, nest) for nest in plan.nests}
    return Footprint(stack, shared, workspace, tiles)


def task_count(plan: Plan, root: Nest) -> int:
    """A phase's tasks or blocks, counting the parts of a split reduction."""
    nests = (root, *plan.split_reductions(root))
    return math.prod(plan.extents(nest)[nest.parallel.name] for nest in nests if nest.parallel)


def _in_a_block(plan: Plan, nest: Nest, stored: int) -> tuple[int, int]:
    """What a stage takes of each thread's registers, and of the block's shared memory."""
    root = plan.root_of(nest)
    shape, extents = plan.block_shape(root), plan.extents(nest)
    threads, shared = math.prod(shape.values()), 0
    kept = [loop for loop in nest.loops if loop.threaded and not loop.reduced]
    if nest.cooperative:  # every thread stores a whole vector, and a tail has its own buffer
        stored, shared = 0, 2 * (stored + threads * GPU_LOAD_BYTES) * nest.pipeline_stages
    elif nest.has(Role.THREADS):
        stored, shared = 0, stored * nest.pipeline_stages
    elif kept and not plan.is_private(nest):
        stored, shared = 0, stored * math.prod(shape[x.role] for x in plan.threads_around(nest))
    elif stored:
        spans = plan.spans(nest)
        points = math.prod(spans[axis.name] for axis in nest.stage.kept)
        size = points * sum(dtype.size for dtype in nest.stage.fields.values())
        stored = ceil_div(size, math.prod(extents[loop.name] for loop in kept))
    for loop in (loop for loop in nest.loops if loop.threaded and loop.reduced):
        apart = shape[Role.THREAD_X] if loop.role is Role.THREAD_Y else 1
        in_warp = min(max(WARP // apart, 1), shape[loop.role])
        if shape[loop.role] > in_warp:  # each warp stores its result, once more to combine parts
            results = stored * threads // in_warp + CACHE_LINE * len(nest.stage.fields)
            shared += results * (2 if nest.parallel else 1)
    return stored, shared * _versions(plan, nest) + (CACHE_LINE if nest is root else 0)


def _versions(plan: Plan, nest: Nest) -> int:
    """How often a stage's code appears: for each tail and each unrolled iteration around it."""
    count = 1
    around = [nest, *(plan[name] for name, _ in plan.enclosing(nest))]
    for name, at in () if any(each.rounds_up for each in around) else plan.enclosing(nest):
        consumer, extents = plan[name], plan.extents(plan[name])
        for loop in consumer.loops[: consumer.depth(at) + 1]:
            if loop.needs_constant_extent and not loop.threaded:
                count *= extents[loop.name]
            for piece in loop.pieces if extents[loop.name] > 1 and not loop.threaded else ():
                later = (
                    x
                    for x in consumer.loops[consumer.depth(loop.name) + 1 :]
                    if extents[x.name] > 1
                )
                inner = next((x for x in later if x.pieces[0].axis == piece.axis), None)
                has_tail = consumer.stage.axis(piece.axis).extent % piece.stride
                count *= 2 if has_tail and inner and inner.needs_constant_extent else 1
    return count


def storage_bytes(plan: Plan, nest: Nest) -> int:
    """The size of a stage's own storage. It has none if the caller's memory holds it."""
    if plan.is_output(nest) or nest.in_output:
        return 0
    return _bytes(nest, plan.spans(nest) | plan.folds(nest))


def _bytes(nest: Nest, spans: dict[str, int]) -> int:
    points = nest.stored_layout.elements([spans[axis.name] for axis in nest.stage.kept])
    sizes = (points * dtype.size for dtype in nest.stage.fields.values())
    return sum(ceil_div(size, CACHE_LINE) * CACHE_LINE for size in sizes)


def _states(plan: Plan, nest: Nest, stored: int) -> list[int]:
    """The bytes of the states that reduced loops need, where they sweep a block of kept points."""
    reducer, extents = nest.stage.reducer, plan.extents(nest)
    if nest.stage.scatter:  # it works in its own storage
        return []
    loops = [x for x in split_tile(nest.loops)[0] if extents[x.name] > 1 and not x.is_task_loop]
    while loops and loops[-1].reduced:
        loops.pop()
    if not (reducer and (sweeps := [loop for loop in loops if loop.reduced])):
        return []
    block = _bytes(nest, plan.spans(nest, nest.depth(sweeps[0].name)))
    trips = [extents[loop.name] for loop in sweeps]
    count = 1 if block < stored else 0
    if not reducer.exact and (nest.two_pass or math.prod(trips) > MAX_RUN):
        # Lowering splits a long loop into runs, each with a state.
        count += sum(1 + math.ceil(math.log(trip, MAX_RUN)) for trip in trips) - 1
    return [block] * count


def _tiles(plan: Plan, nest: Nest) -> float:
    extents = plan.extents(nest)
    copies: float = math.prod(
        extents[loop.name] for loop in nest.loops if loop.role in (Role.UNROLL, Role.REPEAT)
    )
    for axis in nest.stage.axes:
        own = [(x, p) for x in nest.loops for p in x.pieces if p.axis == axis.name]
        serial = [(loop, piece) for loop, piece in own if not loop.needs_constant_extent]
        tile = min((piece.stride for _, piece in serial), default=plan.spans(nest)[axis.name])
        shifts = any(loop.tail is Tail.SHIFT and extents[loop.name] > 1 for loop, _ in serial)
        sizes = (axis.extent, plan.spans(nest)[axis.name], *(piece.stride for _, piece in serial))
        if tile and not shifts and any(size % tile for size in sizes if size > tile):
            copies *= 1.5  # a tail is half a tile, on average
    twice = nest.two_pass or any(loop.partitioned for loop in nest.loops)
    return 2 * copies if twice else copies
