"""The pass that asks for input cache lines a fixed distance before they are loaded."""

from autotune.compiler.loopir import (
    CACHE_LINE,
    Block,
    Prefetch,
    Program,
    Scope,
    Statement,
    map_blocks,
    own_loads,
)


def insert_prefetches(program: Program, distance: int) -> Program:
    def edit(block: Block) -> Block:
        edited: list[Statement] = []
        asked = set()
        for statement in block:
            for load in own_loads(statement):
                if load.buffer.scope is not Scope.INPUT or not load.index.terms:
                    continue
                for lane in range(load.active):
                    index = load.index.plus(lane, load.stride)
                    line = (load.buffer, index.terms, index.offset * load.dtype.size // CACHE_LINE)
                    if line not in asked:
                        asked.add(line)
                        edited.append(
                            Prefetch(load.buffer, index.plus(distance // load.dtype.size))
                        )
            edited.append(statement)
        return tuple(edited)

    return map_blocks(program, edit) if distance else program
