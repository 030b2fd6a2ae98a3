"""The pass that loads an input element once, before a loop, if every turn would load it again."""

from dataclasses import replace

from autotune.compiler.loopir import (
    Block,
    For,
    Let,
    Program,
    Scope,
    map_blocks,
    names_in,
    own_loads,
    replace_loads,
)
from autotune.compiler.lowering.builder import Builder


def hoist_loads(program: Program) -> Program:
    code = Builder(names_in(program))

    def edit(block: Block) -> Block:
        for statement in block:
            if isinstance(statement, For) and not statement.parallel:
                _hoist(code, statement)
            else:
                code.add(statement)
        return code.take()

    return map_blocks(program, edit)


def _hoist(code: Builder, loop: For) -> None:
    changing = {loop.var.name, *(each.var.name for each in loop.body if isinstance(each, Let))}
    fixed = dict.fromkeys(
        load
        for statement in loop.body
        for load in own_loads(statement)
        if load.buffer.scope is Scope.INPUT and changing.isdisjoint(dict(load.index.terms))
    )
    may_not_run = loop.extent.terms or not loop.extent.offset
    with code.only_if(loop.extent > 0 if fixed and may_not_run else None):
        values = {load: code.let("fixed", load) for load in fixed}
        body = tuple(replace_loads(each, values.get) for each in loop.body) if fixed else loop.body
        code.add(replace(loop, body=body))
