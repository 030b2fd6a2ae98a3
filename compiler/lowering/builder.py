"""Collects statements into nested blocks, and names their values."""

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import reduce

from autotune.compiler.expr import Const, Expr, Index, Var, nodes
from autotune.compiler.loopir import Assign, Block, For, If, Let, Nested, Statement
from autotune.compiler.reducer import Function, Values


class Builder:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._blocks: list[list[Statement]] = [[]]
        self._taken = set(taken)
        self._headers: list[Nested] = []
        self._counts: Counter[str] = Counter()

    def take(self) -> Block:
        """The statements so far. The builder starts afresh, but its names stay taken."""
        block, self._blocks = tuple(self._blocks[0]), [[]]
        return block

    def unique(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            self._counts[hint] += 1
            name = f"{hint}.{self._counts[hint]}"
        self._taken.add(name)
        return name

    def add(self, statement: Statement) -> None:
        self._blocks[-1].append(statement)

    def assign(self, places: Sequence[Expr], values: Sequence[Expr]) -> None:
        self.add(Assign(tuple(places), tuple(values)))

    @contextmanager
    def inside(self, header: Nested) -> Iterator[None]:
        """Statements added meanwhile become the body of `header`."""
        self._blocks.append([])
        self._headers.append(header)
        yield
        body = tuple(self._blocks.pop())
        self.add(replace(self._headers.pop(), body=body))

    def only_if(self, *conditions: Expr | None) -> AbstractContextManager[None]:
        """Guard the statements added meanwhile by the conditions that are not None."""
        real = [condition for condition in conditions if condition]
        return self.inside(If(reduce(operator.and_, real))) if real else nullcontext()

    @property
    def repeats(self) -> bool:
        """Whether one task can come to this place more than once."""
        return any(isinstance(header, For) and not header.parallel for header in self._headers)

    @contextmanager
    def loop(self, hint: str, extent: Index, *, parallel: bool = False) -> Iterator[Index]:
        """A loop and its variable. A single turn needs neither."""
        if extent == Index(1):
            yield Index(0)
            return
        var = Var(self.unique(hint))
        with self.inside(For(var, extent, parallel)):
            yield Index.of(var.name)

    def let(self, hint: str, value: Expr, lanes: int = 1) -> Expr:
        """`value`, computed once, in at least `lanes` lanes."""
        if isinstance(value, Var | Const) and value.lanes >= lanes:
            return value
        var = Var(self.unique(hint), value.dtype, max(lanes, value.lanes))
        self.add(Let(var, value))
        return var

    def lets(self, hint: str, values: Sequence[Expr], lanes: int = 1) -> Values:
        return tuple(self.let(hint, value, lanes) for value in values)

    def index(self, hint: str, value: Expr) -> Index:
        """Any i64 value as an index."""
        var = Var(self.unique(hint))
        self.add(Let(var, value))
        return Index.of(var.name)

    def call(self, function: Function, *arguments: Sequence[Expr]) -> Values:
        """Apply a traced function, computing once whatever it uses twice."""
        uses = Counter(id(node) for result in function.results for node in nodes(result))
        bound = function.bind(*arguments)
        done: dict[int, Expr] = {}

        def visit(node: Expr, parent_uses: int) -> Expr:
            if id(node) not in done:
                count = uses[id(node)]
                if node.children:
                    value = node.with_children(tuple(visit(c, count) for c in node.children))
                else:
                    value = bound.get(node, node)
                done[id(node)] = self.let("t", value) if count > parent_uses else value
            return done[id(node)]

        return tuple(visit(result, 1) for result in function.results)
