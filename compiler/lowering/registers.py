"""The pass that promotes a local buffer to registers, if its accesses are constant and disjoint."""

from collections import defaultdict

from autotune.compiler.ir.expr import Var
from autotune.compiler.ir.loopir import (
    Buffer,
    Load,
    Program,
    Scope,
    loads,
    map_blocks,
    replace_loads,
)

_Slot = tuple[int, int, int]  # a constant index, the lanes and the stride


def promote_registers(program: Program) -> Program:
    accesses: dict[Buffer, set[Load]] = defaultdict(set)
    for load in loads(program.body):
        if load.buffer.scope is Scope.LOCAL:
            accesses[load.buffer].add(load)
    registers = {
        load: _register(load, alone=len({other.index for other in group}) == 1)
        for group in accesses.values()
        if _has_separate_slots(group)
        for load in group
    }
    return map_blocks(program, lambda block: tuple(replace_loads(s, registers.get) for s in block))


def _has_separate_slots(accesses: set[Load]) -> bool:
    owners: dict[int, _Slot] = {}
    for load in accesses:
        if load.index.terms or not isinstance(load.stride, int):
            return False
        slot = (load.index.offset, load.lanes, load.stride)
        for lane in range(load.active):
            if owners.setdefault(load.index.offset + lane * load.stride, slot) != slot:
                return False
    return True


def _register(load: Load, *, alone: bool) -> Var:
    name = load.buffer.name if alone else f"{load.buffer.name}#{load.index.offset}"
    return Var(name, load.dtype, load.lanes)
