"""How a GPU block's threads share a copy to shared memory, once the block's size is known."""

import math
from itertools import dropwhile

from autotune.compiler.ir.definition import Input, Read
from autotune.compiler.ir.extents import grain, is_dynamic
from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.ir.loopir import GPU_LOAD_BYTES
from autotune.compiler.schedule.layout import VECTOR_INNERMOST
from autotune.compiler.schedule.plan import Loop, Nest, Piece, Plan, Role

MAX_UNROLLED_LOADS = 16  # of one thread; each holds up to four registers while it is in flight


def is_dense_run(plan: Plan, nest: Nest) -> bool:
    """Whether each block copies one contiguous run of an input, just as it lies.

    Its loads can then cross the ends of rows, and so are wide whatever a row's length.
    """
    loop, (value, *_) = plan.loop_of(nest), nest.stage.values
    if not (nest.cooperative and loop and loop.is_task_loop and nest.layout == VECTOR_INNERMOST):
        return False
    if not (isinstance(value, Read) and isinstance(source := value.source, Input)):
        return False
    if source.name in dict(plan.strides) or any(n.rounds_up for n in plan.readers(nest.name)):
        return False
    if any(map(is_dynamic, source.shape[1:])):  # its rows lie closer than the copy's do
        return False
    spans = plan.spans(nest)
    inner = list(dropwhile(lambda axis: spans[axis.name] == 1, nest.stage.axes))[1:]
    return all(spans[axis.name] == axis.extent for axis in inner)


def cooperative_loops(plan: Plan, nest: Nest) -> tuple[Loop, ...]:
    """Loops in which neighbouring threads load neighbouring vectors of a row."""
    axes, spans = nest.stage.axes, plan.spans(nest)
    threads = math.prod(plan.block_shape(plan.root_of(nest)).values())
    widest = GPU_LOAD_BYTES // max(dtype.size for dtype in nest.stage.fields.values())
    splits = (level.modulus for level in nest.layout.inner if level.divisor == 1)
    lanes = math.gcd(widest, grain(axes[-1].extent), spans[axes[-1].name], *splits)
    shares: list[Piece] = []
    rounds: list[Piece] = []
    loads = 1
    for axis in reversed(axes):
        step = lanes if axis is axes[-1] else 1
        count = max(min(spans[axis.name] // step, threads), 1)
        shares.insert(0, Piece(axis.name, step, (1,)))
        rounds.insert(0, Piece(axis.name, step * count, (0,)))
        threads, loads = threads // count, loads * ceil_div(spans[axis.name], step * count)
    role = Role.UNROLL if loads <= MAX_UNROLLED_LOADS else Role.SERIAL
    return (
        *(Loop(nest.name, f"{piece.axis}.round", (piece,), False, role) for piece in rounds),
        Loop(nest.name, "threads", tuple(shares), False, Role.THREADS),
        Loop(nest.name, "lane", (Piece(axes[-1].name, 1, (2,)),), False, Role.VECTOR),
    )
