"""Loop-invariant code motion: computes a value before a loop if no iteration changes it."""

from dataclasses import replace

from autotune.compiler.ir.expr import TIMES, Expr, Index, Op, Var, nodes, renewed
from autotune.compiler.ir.loopir import (
    Assign,
    Block,
    For,
    Let,
    Load,
    Program,
    Ramp,
    Scope,
    Statement,
    map_blocks,
    names_in,
    statements,
)
from autotune.compiler.lowering.builder import Builder
from autotune.compiler.targets.instructions import INSTRUCTIONS

_AMONG_THREADS = ("exchange", "any_thread", *INSTRUCTIONS)


def hoist_invariants(program: Program) -> Program:
    code = Builder(names_in(program))

    def edit(block: Block) -> Block:
        for statement in block:
            if isinstance(statement, For) and not statement.parallel:
                _Hoisting(code, statement).run()
            else:
                code.add(statement)
        return code.take()

    return map_blocks(program, edit)


class _Hoisting:
    def __init__(self, code: Builder, loop: For) -> None:
        self.code, self.loop = code, loop
        self.changing: set[str] = {loop.var.name}  # variables, registers and buffers
        for statement in statements(loop.body):
            if isinstance(statement, Assign):
                self.changing.update(_name(place) for place in statement.places)
        self.before: list[Let] = []
        self.named: dict[Expr, Var] = {}

    def run(self) -> None:
        body = tuple(filter(None, map(self._statement, self.loop.body)))
        extent = self.loop.extent
        computes = not all(_is_constant(each.value) for each in self.before)
        may_not_run = computes and (extent.terms or not extent.offset)
        with self.code.only_if(extent > 0 if may_not_run else None):
            for statement in self.before:
                self.code.add(statement)
            self.code.add(replace(self.loop, body=body))

    def _statement(self, statement: Statement) -> Statement | None:
        if isinstance(statement, Assign):
            values = tuple(self._named(*self._visit(value)) for value in statement.values)
            return Assign(statement.places, values)
        if not isinstance(statement, Let):
            return statement
        value, invariant = self._visit(statement.value)
        if invariant:
            self.before.append(statement)
            return None
        self.changing.add(statement.var.name)
        return Let(statement.var, value)

    def _visit(self, node: Expr) -> tuple[Expr, bool]:
        """The node with its largest invariant parts hoisted, and whether it is all invariant."""
        if not node.children:
            return node, self._is_invariant(node)
        parts = [self._visit(child) for child in node.children]
        collective = isinstance(node, Op) and node.name in _AMONG_THREADS
        if not collective and all(invariant for _, invariant in parts):
            return node, True
        return renewed(node, tuple(self._named(*part) for part in parts)), False

    def _is_invariant(self, leaf: Expr) -> bool:
        match leaf:
            case Var(name):
                return name not in self.changing
            case Index(terms=terms) | Ramp(start=Index(terms=terms)):
                return self.changing.isdisjoint(f for name, _ in terms for f in name.split(TIMES))
            case Load(buffer, index, within=within, count=count):
                # Other threads may write to shared memory meanwhile.
                still = buffer.scope is not Scope.SHARED and buffer.name not in self.changing
                parts = (index, count or index, *(at for at, _ in within))
                return still and all(map(self._is_invariant, parts))
        return True

    def _named(self, value: Expr, invariant: bool) -> Expr:
        if not invariant or isinstance(value, Var | Index | Ramp) or _is_constant(value):
            return value
        if value not in self.named:
            self.named[value] = Var(self.code.unique("fixed"), value.dtype, value.lanes)
            self.before.append(Let(self.named[value], value))
        return self.named[value]


def _is_constant(value: Expr) -> bool:
    leaves = (node.start if isinstance(node, Ramp) else node for node in nodes(value))
    return not any(isinstance(n, Var | Load) or (isinstance(n, Index) and n.terms) for n in leaves)


def _name(place: Expr) -> str:
    assert isinstance(place, Var | Load)
    return place.name if isinstance(place, Var) else place.buffer.name
