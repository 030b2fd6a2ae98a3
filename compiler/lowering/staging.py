"""Copies a GPU block's contiguous run of an input to shared memory, with coalesced loads."""

import math
from collections.abc import Sequence

from autotune.compiler.ir.expr import minimum
from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.ir.loopir import GPU_LOAD_BYTES, Barrier, Buffer, Load, Scope
from autotune.compiler.lowering.context import ZERO, TileBounds
from autotune.compiler.lowering.storage import Storage
from autotune.compiler.lowering.threads import Threads
from autotune.compiler.schedule.plan import THREAD_ROLES


def copy_dense_run(threads: Threads, whole: Storage, region: Sequence[TileBounds]) -> Storage:
    """Emit the copy of a region of `whole`, and return it."""
    code, (source,), team = threads.code, whole.buffers, threads.group(THREAD_ROLES)
    start = ZERO
    for bounds, dimension in zip(region, whole.region, strict=True):
        start = bounds.start.plus(start, dimension.span)
    # The region is contiguous: dimensions of one element, then a partial one, then whole ones.
    partial = next((bounds for bounds in region if bounds.span > 1), region[-1])
    span = math.prod(bounds.span for bounds in region)
    if not span:
        return whole
    inner = span // partial.span
    size = ZERO.plus(partial.size, inner)
    widest = Load(source, start, GPU_LOAD_BYTES // source.dtype.size).alignment
    lanes = math.gcd(widest, partial.grain * inner)

    trip_count = ceil_div(span, team.size * lanes)
    length = trip_count * team.size * lanes
    tile = Buffer(code.unique(f"{source.name}.tile"), source.dtype, length, Scope.SHARED)
    loaded = []  # all loads first, so that they are in flight together
    for iteration in range(trip_count):
        own = wanted = team.member.plus(iteration, team.size)
        # Past the end, reload the last vector.
        if (iteration + 1) * team.size * lanes > partial.least * inner:
            wanted = code.index("piece", minimum(own, (size / lanes) - 1))
        value = code.let("piece", Load(source, start.plus(wanted, lanes), lanes, lanes))
        loaded.append((Load(tile, ZERO.plus(own, lanes), lanes, lanes), value))
    for place, value in loaded:
        code.assign([place], [value])
    code.add(Barrier())
    return Storage((tile,), tuple(region))
