"""The rules that every plan keeps. A schedule step that would break one is refused."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile, pairwise

from autotune.compiler.plan import THREAD_ROLES, Nest, Plan, Role

MAX_LANES = 64  # one AVX-512 register of bytes
MAX_THREADS = 1024  # in a block, on every GPU
MAX_COPIES = 256  # of a stage's body; LLVM takes seconds beyond this


def violations(plan: Plan) -> Iterator[str]:
    """Why `plan` is illegal, and what would work. Stop at the first: later rules assume it."""
    for nest in plan.nests:
        yield from _place(plan, nest)
    for nest in plan.nests:
        yield from _order(nest)
        yield from _roles(plan, nest)
        yield from _parallel(plan, nest)
    yield from _threads(plan)
    yield from _staging(plan)


def recipe(plan: Plan, nest: Nest) -> str:
    """How to attach a stage, with the loops that it can be attached to."""
    if not plan.readers(nest.name):
        return f"Nothing reads {nest.name!r}: attach the stages that it reads to its loops instead."
    hosts = [host for host in plan.nests if _legal_loops(plan, nest, host)]
    if not hosts:
        readers = ", ".join(repr(reader.name) for reader in plan.readers(nest.name))
        return f"No serial or parallel loop encloses {readers}. Attach those to one loop first."
    host = hosts[-1]
    reduced = ", ".join(repr(axis.name) for axis in nest.stage.reduced)
    leave = f"leave the split of {reduced} on {nest.name!r}, " if reduced else ""
    return (
        f"A stage is computed inside a loop of the stage that reads it, here {host.name!r}.\n"
        f"Split the kept axis on {host.name!r}, {leave}and attach {nest.name!r} to: "
        + ", ".join(_legal_loops(plan, nest, host))
    )


def _legal_loops(plan: Plan, nest: Nest, host: Nest) -> list[str]:
    """The loops of `host` that enclose every reader of `nest`."""
    deepest = len(host.loops) - 1
    for reader in plan.readers(nest.name):
        if reader.name != host.name:
            places = dict(plan.enclosing(reader))
            deepest = min(deepest, host.depth(places[host.name]) if host.name in places else -1)
    return [loop.name for loop in host.loops[: deepest + 1] if not loop.expanded]


def _place(plan: Plan, nest: Nest) -> Iterator[str]:
    if nest.at is None:
        return
    host, loop = nest.at
    names = [other.name for other in plan.nests]
    if host == nest.name:
        reason = f"that loop belongs to {host!r} itself"
    elif names.index(host) < names.index(nest.name):
        reason = f"{host!r} runs before {nest.name!r} is read"
    elif plan[host].loops[plan[host].depth(loop)].expanded:
        reason = f"{loop!r} would hold {nest.name!r}, which only a serial or parallel loop can"
    elif loop not in _legal_loops(plan, nest, plan[host]):
        reason = f"{loop!r} does not enclose every reader of {nest.name!r}"
    else:
        return
    yield f"{reason}.\n{recipe(plan.with_nest(replace(nest, at=None)), nest)}"


def _order(nest: Nest) -> Iterator[str]:
    # Tails rest on this: each piece divides what the piece before it left of the axis.
    for axis in nest.stage.axes:
        cuts = [(p, loop) for loop in nest.loops for p in loop.pieces if p.axis == axis.name]
        for (outer, outer_loop), (inner, inner_loop) in pairwise(cuts):
            if outer.rank > inner.rank:
                yield (
                    f"the pieces of axis {axis.name!r} keep their order, so {inner_loop.name!r} "
                    f"stays outside {outer_loop.name!r}. To walk distant parts of an axis side "
                    "by side, use unroll(loop, apart=True)."
                )


def _roles(plan: Plan, nest: Nest) -> Iterator[str]:
    extents = plan.extents(nest)
    for loop in nest.loops:
        if len(loop.pieces) > 1 and not (loop.shared_out or loop.role is Role.SERIAL):
            yield f"{loop.name!r} is fused, and a fused loop is serial, parallel or for blocks."
        if loop.role is Role.VECTOR and loop is not nest.loops[-1]:
            yield f"only the innermost loop can be a vector, and {loop.name!r} would not be it."
        if loop.role is Role.VECTOR and extents[loop.name] > MAX_LANES:
            yield (
                f"{loop.name!r} would have {extents[loop.name]} lanes, and the limit is "
                f"{MAX_LANES}. Split it, and vectorize the inner piece."
            )
    copies = math.prod(extents[loop.name] for loop in nest.loops if loop.role is Role.UNROLL)
    if copies > MAX_COPIES:
        yield (
            f"{nest.name!r} would be copied {copies} times, and the limit is {MAX_COPIES}. "
            "Split the loop, and unroll the inner piece."
        )


def _parallel(plan: Plan, nest: Nest) -> Iterator[str]:
    for loop in nest.loops[1:]:
        if loop.shared_out:
            yield f"only a stage's outermost loop can be {loop.role}. Reorder or fuse loops first."
    if nest.parallel is None:
        return
    if not nest.parallel.reduced:
        if nest.at:
            yield f"{nest.name!r} is inside {nest.at[0]!r}: share out that stage's loop instead."
        return
    host = plan[nest.at[0]] if nest.at else None
    if not (nest.at and host and host.parallel and not host.parallel.reduced) or any(
        plan.extents(host)[loop.name] > 1 and not loop.threaded
        for loop in host.loops[1 : host.depth(nest.at[1]) + 1]
    ):
        yield (
            "the parts of a reduced axis join the tasks of the stage that reads them. Share out "
            f"that stage's outermost loop, and compute {nest.name!r} at it, or at its threads."
        )
    elif len(plan.splitters(host)) > 1:
        yield f"only one stage inside {host.name!r} can cut its reduction into parts."


def _threads(plan: Plan) -> Iterator[str]:
    if not plan.on_gpu:
        return
    if any(loop.role is Role.PARALLEL for nest in plan.nests for loop in nest.loops):
        yield "parallel loops are for a CPU and bound ones for a GPU, and a schedule is for one."
    bound = plan.thread_loops()
    taken = [loop.role for loop, _ in bound]
    for loop, _ in bound:
        nest, piece = plan[loop.stage], loop.pieces[0]
        if taken.count(loop.role) > 1:
            free = ", ".join(role for role in THREAD_ROLES if role not in taken) or "none"
            yield f"{loop.role} already runs another loop. The free thread axes are: {free}"
        if not loop.reduced and nest is not plan.output:
            yield f"kept threads belong to {plan.output.name!r}. Compute {nest.name!r} at them."
        # Threads take whole steps or none, so that they never branch apart around a barrier.
        extent = next(axis.extent for axis in nest.stage.axes if axis.name == piece.axis)
        outer = [p for each in nest.loops for p in each.pieces if p.axis == piece.axis]
        if any(
            n % piece.stride for n in (extent, *(p.stride for p in outer if p.rank < piece.rank))
        ):
            yield (
                f"each thread of {loop.name!r} takes {piece.stride} neighbouring elements, which "
                f"must divide the axis ({extent}) and every step outside it."
            )
    if (count := math.prod(extent for _, extent in bound)) > MAX_THREADS:
        yield f"a block would have {count} threads, and the limit is {MAX_THREADS}."


def _staging(plan: Plan) -> Iterator[str]:
    for source in (source for source in plan.definition.inputs if source.name in plan.staged):
        if plan.output.parallel is None or plan.output.parallel.role is not Role.BLOCK:
            yield f"bind the outermost loop of {plan.output.name!r} to blocks first."
        spans = plan.spans(plan.output, 1)
        pairs = list(zip(plan.staged_axes(source), source.type.shape, strict=True))
        region = [(spans[axis] if axis else extent, extent) for axis, extent in pairs]
        if any(span < extent for span, extent in list(dropwhile(lambda r: r[0] == 1, region))[1:]):
            yield f"a block reads scattered pieces of {source.name!r}; only one run can be staged."
