"""The rules that every plan keeps. A schedule step that would break one is refused."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, takewhile

from autotune.compiler.ir.extents import is_dynamic, most
from autotune.compiler.schedule.plan import THREAD_ROLES, Loop, Nest, Plan, Role, Tail, split_tile
from autotune.compiler.schedule.tile_legality import tile_violations, unfinished_tiles

MAX_LANES = 64  # one AVX-512 register of bytes
MAX_THREADS = 1024  # in a block, on every GPU
MAX_UNROLL = 256  # unrolled copies of a stage's body; LLVM takes seconds beyond this
_FUSIBLE = (Role.SERIAL, Role.THREADS)


def violations(plan: Plan, *, finished: bool = True) -> Iterator[str]:
    """Yields why `plan` is illegal, and what would work.

    Use only the first message: each later rule assumes that the earlier ones hold. A plan that is
    not `finished` may still lack the steps that its tiles and pipelines need.
    """
    for nest in plan.nests:
        yield from _place(plan, nest)
    for nest in plan.nests:
        yield from _order(nest)
        yield from _scans_and_scatters(plan, nest)
        yield from _sliding(plan, nest)
        yield from _borders(plan, nest)
        yield from _roles(plan, nest)
        yield from _parallel(plan, nest)
        yield from _outputs(plan, nest)
        yield from _threads(plan, nest)
        yield from tile_violations(plan, nest)
    yield from _blocks(plan)
    if finished:
        yield from unfinished_tiles(plan)


def attach_advice(plan: Plan, nest: Nest) -> str:
    """The advice in an error: how to attach a stage, and the loops that it can be attached to."""
    if nest.name == plan.output.name:
        return f"Nothing reads {nest.name!r}: attach the stages that it reads to its loops instead."
    later = plan.nests[[n.name for n in plan.nests].index(nest.name) + 1 :]
    consumers = [consumer for consumer in later if _legal_loops(plan, nest, consumer)]
    if not consumers:
        readers = ", ".join(repr(reader.name) for reader in plan.readers(nest.name))
        return f"No serial or parallel loop encloses {readers}. Attach those to one loop first."
    consumer = consumers[-1]
    reduced = ", ".join(repr(axis.name) for axis in nest.stage.reduced)
    leave = f"leave the split of {reduced} on {nest.name!r}, " if reduced else ""
    return (
        f"A stage is computed inside a loop of the stage that reads it, here {consumer.name!r}.\n"
        f"Split the kept axis on {consumer.name!r}, {leave}and attach {nest.name!r} to: "
        + ", ".join(_legal_loops(plan, nest, consumer))
    )


def _legal_loops(plan: Plan, nest: Nest, consumer: Nest) -> list[str]:
    """The loops of `consumer` that enclose every reader of `nest`."""
    deepest = len(consumer.loops) - 1
    for reader in plan.readers(nest.name):
        if reader.name != consumer.name:
            places = dict(plan.enclosing(reader))
            deepest = min(
                deepest, consumer.depth(places[consumer.name]) if consumer.name in places else -1
            )
    return [loop.name for loop in consumer.loops[: deepest + 1] if _can_hold(consumer, loop)]


def _can_hold(consumer: Nest, loop: Loop) -> bool:
    """Whether a stage can be computed at `loop`.

    An unrolled or vector loop cannot hold a stage. A reduction's thread loop can, if the tile has
    only reduced loops: each thread then computes the stage for itself.
    """
    return not loop.expanded or (
        loop.threaded and all(x.reduced for x in split_tile(consumer.loops)[1])
    )


def _place(plan: Plan, nest: Nest) -> Iterator[str]:
    if nest.at is None:
        return
    consumer, loop = nest.at
    names = [other.name for other in plan.nests]
    if consumer == nest.name:
        reason = f"that loop belongs to {consumer!r} itself"
    elif names.index(consumer) < names.index(nest.name):
        reason = f"{consumer!r} runs before {nest.name!r} is read"
    elif not _can_hold(plan[consumer], plan[consumer].loops[plan[consumer].depth(loop)]):
        reason = f"{loop!r} would hold {nest.name!r}, which only a serial or parallel loop can"
    elif loop not in _legal_loops(plan, nest, plan[consumer]):
        reason = f"{loop!r} does not enclose every reader of {nest.name!r}"
    else:
        return
    yield f"{reason}.\n{attach_advice(plan.with_nest(replace(nest, at=None)), nest)}"


def _order(nest: Nest) -> Iterator[str]:
    # Tail handling relies on this order: each piece subdivides one step of the piece outside it.
    for axis in nest.stage.axes:
        pieces = [(p, loop) for loop in nest.loops for p in loop.pieces if p.axis == axis.name]
        for (outer, outer_loop), (inner, inner_loop) in pairwise(pieces):
            if outer.rank > inner.rank:
                yield (
                    f"the pieces of axis {axis.name!r} keep their order, so {inner_loop.name!r} "
                    f"stays outside {outer_loop.name!r}. To walk distant parts of an axis side "
                    "by side, use unroll(loop, apart=True)."
                )


def _scans_and_scatters(plan: Plan, nest: Nest) -> Iterator[str]:
    scan, scatter = nest.stage.scan, nest.stage.scatter
    if not (scan or scatter):
        return
    if nest.at or any(map(plan.attached, nest.loops)):
        kind = "scan" if scan else "scatter"
        yield f"{nest.name!r} is a {kind}: it stays at the root, and no stage is computed in it."
    for loop in nest.loops:
        axes = [piece.axis for piece in loop.pieces]
        if loop.apart or loop.partitioned or loop.tail in (Tail.SHIFT, Tail.ROUND_UP):
            yield f"{loop.name!r} must take each element once and in order, with a peeled tail."
        if loop.role is Role.THREADS or (scan and loop.threaded and len(axes) > 1):
            yield f"bind {loop.name!r} to thread.x or thread.y."
        if scatter and loop.threaded and (loop.reduced or scatter.axis in axes):
            yield f"threads of {loop.name!r} would join the same row. Bind a scatter's columns."
    along = [x for x in nest.loops if scan and x.pieces[0].axis == scan.axis]
    for outer, inner in pairwise(along):
        if outer.threaded and inner.role is not Role.VECTOR:
            yield f"a thread scans a vector at a time: move {inner.name!r} outside {outer.name!r}."


def _sliding(plan: Plan, nest: Nest) -> Iterator[str]:
    for loop in (loop for loop in nest.loops if loop.sliding):
        if loop.role is not Role.SERIAL or loop.reduced or loop.pieces[1:] or plan.on_gpu:
            yield f"{loop.name!r} cannot slide: only a CPU's serial loop over one kept axis can."
        axis = loop.pieces[0].axis
        for other in plan.attached(loop):
            forms = [own.form for own in plan.regions[other.name].values() if own.form.factor(axis)]
            if len(forms) != 1 or forms[0].terms[1:]:
                yield (
                    f"{other.name!r} cannot slide: one of its axes must move with {axis!r} alone. "
                    "Compute it at an outer loop."
                )


def _borders(plan: Plan, nest: Nest) -> Iterator[str]:
    for depth, loop in enumerate(nest.loops):
        if loop.partitioned and (loop.role is not Role.SERIAL or plan.on_gpu):
            yield f"only a CPU's serial loop can be partitioned, and {loop.name!r} is not one."
        if loop.tail is not Tail.SHIFT or loop.role is not Role.SERIAL:
            continue
        if any(each.reduced for each in nest.loops[: depth + 1]):
            yield f"a shifted tail of {loop.name!r} would reduce some elements twice. Peel it."
        if plan.on_gpu or (nest is plan.output and any(other.in_output for other in plan.nests)):
            yield "a shifted tail is for a CPU, and for an output that holds no other stage."


def _roles(plan: Plan, nest: Nest) -> Iterator[str]:
    extents = plan.extents(nest)
    for loop in nest.loops:
        if len(loop.pieces) > 1 and not (loop.is_task_loop or loop.role in _FUSIBLE):
            yield f"{loop.name!r} is fused, and a fused loop is serial, parallel or for blocks."
        if loop.role is Role.VECTOR and loop is not nest.loops[-1]:
            yield f"only the innermost loop can be a vector, and {loop.name!r} would not be it."
        if loop.role is Role.VECTOR and extents[loop.name] > MAX_LANES:
            yield (
                f"{loop.name!r} would have {extents[loop.name]} lanes, and the limit is "
                f"{MAX_LANES}. Split it, and vectorize the inner piece."
            )
    unroll = math.prod(extents[x.name] for x in nest.loops if x.role in (Role.UNROLL, Role.REPEAT))
    if unroll > MAX_UNROLL:
        yield (
            f"{nest.name!r} would be copied {unroll} times, and the limit is {MAX_UNROLL}. "
            "Split the loop, and unroll the inner piece."
        )


def _parallel(plan: Plan, nest: Nest) -> Iterator[str]:
    for loop in nest.loops[1:]:
        if loop.is_task_loop:
            yield f"only a stage's outermost loop can be {loop.role}. Reorder or fuse loops first."
    if nest.parallel is None:
        return
    if not nest.parallel.reduced:
        if nest.at:
            yield f"{nest.name!r} is inside {nest.at[0]!r}: parallelize that stage's loop instead."
        return
    consumer = plan[nest.at[0]] if nest.at else None
    if not (nest.at and consumer and consumer.parallel and not consumer.parallel.reduced) or any(
        plan.extents(consumer)[loop.name] > 1 and not loop.threaded
        for loop in consumer.loops[1 : consumer.depth(nest.at[1]) + 1]
    ):
        yield (
            "the parts of a split reduction join the tasks of the stage that reads them. Make "
            "that stage's outermost loop parallel or bind it to blocks, and compute "
            f"{nest.name!r} at it, or at its threads."
        )
    elif len(plan.split_reductions(consumer)) > 1:
        yield f"only one stage inside {consumer.name!r} can split its reduction across tasks."
    elif any(  # every part of the split reduction would write that output
        plan.is_output(other) or other.in_output
        for other in takewhile(lambda n: n is not nest, plan.phase(consumer))
    ):
        yield f"no output can be written inside {consumer.name!r} until the parts are combined."


def _outputs(plan: Plan, nest: Nest) -> Iterator[str]:
    """Each output element is written once, so the loops around its stage must partition it."""
    if not (nest.in_output or (plan.is_output(nest) and nest.at)):
        return
    output, stage = plan.output, nest.stage
    if nest.at and nest.at[0] != output.name:
        yield f"the caller's memory holds {nest.name!r}: compute it at a loop of {output.name!r}."
    depth = output.depth(nest.at[1]) + 1 if nest.at else 0
    axis_map, extents = plan.axis_map(nest), plan.extents(output)
    for loop in (loop for loop in output.loops[:depth] if extents[loop.name] > 1):
        spans = {a.name: most(a.extent) for a in output.stage.axes}
        if any(spans[p.axis] > p.stride and p.axis not in axis_map.values() for p in loop.pieces):
            yield f"each iteration of {loop.name!r} would write the same part of {nest.name!r}."
    if not nest.in_output:
        return
    own = tuple(axis.name for axis in output.stage.axes)
    if (
        plan.on_gpu
        or plan.is_output(nest)
        or stage.reducer
        or ([*stage.fields.values()], stage.shape)
        != ([output.stage.type.dtype.stored], output.stage.shape)
        or sum(other.in_output for other in plan.nests) > 1
    ):
        yield (
            "only one stage can be stored in the output. It must be elementwise, have the "
            "output's shape and dtype, and run on a CPU."
        )
    for reader in plan.readers(nest.name):
        if reader is output:
            done_first = all(read.plain_axes == own for read in reader.reads_of(nest.name))
        else:
            place = dict(plan.enclosing(reader)).get(output.name)
            done_first = place is None or output.depth(place) < depth
        if not done_first or any(axis != consumer_axis for axis, consumer_axis in axis_map.items()):
            yield f"{reader.name!r} would read elements that the output has already replaced."


def _threads(plan: Plan, nest: Nest) -> Iterator[str]:
    bound = [loop for loop in nest.loops if loop.threaded]
    taken = [loop.role for loop in (*plan.threads_around(nest), *bound)] if bound else []
    for loop in bound:
        piece = loop.pieces[0]
        if taken.count(loop.role) > 1:
            free = ", ".join(role for role in THREAD_ROLES if role not in taken) or "none"
            yield f"{loop.role} already runs another loop. The free thread axes are: {free}"
        if not loop.reduced and nest.stage.reducer and not (nest.rounds_up or nest.stage.scatter):
            yield f"kept threads belong to the stage that reads {nest.name!r}. Compute it at them."
        if loop.reduced and any(around.reduced for around in plan.threads_around(nest)):
            yield f"{nest.name!r} is inside the threads of another reduction, and cannot have any."
        # A thread has a full step of elements or none, so threads never diverge around a barrier.
        extent = next(axis.extent for axis in nest.stage.axes if axis.name == piece.axis)
        outer = [p for each in nest.loops for p in each.pieces if p.axis == piece.axis]
        if plan.spans(nest)[piece.axis] < most(extent) and not nest.rounds_up:
            yield f"{nest.name!r} has only part of {piece.axis!r} here: bind its consumer's loop."
        steps = [p.stride for p in outer if p.rank < piece.rank]
        tasks = nest.parallel.pieces if nest.parallel and not nest.at else ()
        in_chunks = is_dynamic(extent) and any(p.axis == piece.axis for p in tasks)
        if any(n % piece.stride for n in (steps if in_chunks else (extent, *steps))):
            yield (
                f"each thread of {loop.name!r} takes {piece.stride} neighbouring elements, which "
                f"must divide the axis ({extent}) and every step outside it."
            )


def _blocks(plan: Plan) -> Iterator[str]:
    if not plan.on_gpu:
        return
    if any(loop.role is Role.PARALLEL for nest in plan.nests for loop in nest.loops):
        yield "parallel loops are for a CPU and bound ones for a GPU, and a schedule is for one."
    for root in plan.roots:
        if (count := math.prod(plan.block_shape(root).values())) > MAX_THREADS:
            yield f"a block would have {count} threads, and the limit is {MAX_THREADS}."
