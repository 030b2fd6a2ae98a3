"""The passes that prefetch: a fixed distance ahead, or the next block of a packed constant."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from autotune.compiler.ir.expr import Index, Var, minimum
from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.ir.loopir import (
    CACHE_LINE,
    Block,
    For,
    Let,
    Load,
    Nested,
    Prefetch,
    Program,
    Statement,
    map_blocks,
    names_in,
    own_loads,
)
from autotune.compiler.lowering.builder import Builder


def insert_prefetches(program: Program) -> Program:
    def edit(block: Block) -> Block:
        edited: list[Statement] = []
        asked = set()
        for statement in block:
            for load in (load for load in own_loads(statement) if load.ahead and load.index.terms):
                size = load.dtype.size
                gap = abs(load.stride) if isinstance(load.stride, int) else CACHE_LINE
                for lane in range(0, load.active, max(CACHE_LINE // size // gap, 1)):
                    index = load.index.plus(load.stride, lane)
                    line = (load.buffer, index.terms, index.offset * size // CACHE_LINE)
                    if line not in asked:
                        asked.add(line)
                        edited.append(Prefetch(load.buffer, index.plus(load.ahead // size)))
            edited.append(statement)
        return tuple(edited)

    return map_blocks(program, edit)


def prefetch_next_blocks(program: Program) -> Program:
    """While a loop reads one block of an array again and again, fetch the block after it.

    Each pass over the block asks for a share of the next. So weights arrive from memory during the
    arithmetic, where otherwise the first row of tiles would wait for them all.
    """
    names = Builder(names_in(program))

    def edit(block: Block, around: Sequence[For]) -> Block:
        own = (load for statement in block for load in own_loads(statement) if load.next_lines)
        first = {load.buffer: load for load in reversed([*own])}
        edited = [hint for load in first.values() for hint in _hints(load, around, names)]
        for statement in block:
            if isinstance(statement, For) and not statement.parallel:
                statement = replace(statement, body=edit(statement.body, [*around, statement]))
            elif isinstance(statement, Nested):
                statement = replace(statement, body=edit(statement.body, around))
            edited.append(statement)
        return tuple(edited)

    return replace(program, body=edit(program.body, []))


def _hints(load: Load, around: Sequence[For], names: Builder) -> Iterator[Statement]:
    sweeps = [*takewhile(lambda loop: load.index.factor(loop.var.name), reversed(around))]
    if not 0 < len(sweeps) < len(around):
        return
    step, count, iteration = load.index.factor(sweeps[0].var.name), 1, Index()
    for loop in sweeps:
        if loop.extent.terms or load.index.factor(loop.var.name) != step * count:
            return  # the block is not one run of memory
        iteration, count = (
            iteration.plus(Index.of(loop.var.name), count),
            count * loop.extent.offset,
        )
    line, share = CACHE_LINE // load.dtype.size, Var(names.unique("share"))
    lines = min(load.next_lines, ceil_div(step, line))
    each = min(lines * line, step)
    yield Let(share, minimum(around[-len(sweeps) - 1].var, ceil_div(step, each) - 1))
    following = load.index.plus(iteration, -step).plus(step * count)
    start = following.plus(iteration.plus(Index.of(share.name), count), each)
    yield from (Prefetch(load.buffer, start.plus(n * line)) for n in range(lines))
