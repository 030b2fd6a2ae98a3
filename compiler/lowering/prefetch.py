"""The pass that prefetches cache lines a fixed distance before they are loaded or stored."""

from autotune.compiler.ir.loopir import (
    CACHE_LINE,
    Block,
    Prefetch,
    Program,
    Statement,
    map_blocks,
    own_loads,
)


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
