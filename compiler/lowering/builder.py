"""Collects statements into nested blocks, and names their values."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import reduce
from typing import TypeVar, cast

from autotune.compiler.ir.expr import (
    Const,
    Expr,
    Index,
    Var,
    leaves_first,
    maximum,
    minimum,
    renewed,
)
from autotune.compiler.ir.loopir import (
    Assign,
    Block,
    Buffer,
    Chunks,
    For,
    If,
    Let,
    Nested,
    Statement,
)
from autotune.compiler.ir.reducer import Function, Values

MAX_NESTING = 64  # levels of one statement's expression, which later passes walk by recursion

T = TypeVar("T")
Visit = Callable[[Expr], Expr]
# Gives a node's replacement, or None to keep the node. The `Visit` rewrites its children.
Rule = Callable[[Expr, Visit], Expr | None]


class Builder:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._blocks: list[list[Statement]] = [[]]
        self._taken = set(taken)
        self._headers: list[Nested] = []
        self._counts: Counter[str] = Counter()
        self._depths: dict[str, int] = {}  # of the block that defines each index variable
        self._wrapped: dict[tuple[Index, int], Index] = {}
        self._analysed: dict[object, tuple[object, object]] = {}
        self.reused: dict[object, tuple[Buffer, ...]] = {}  # see `Storage.reusing`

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
        """Whether the builder is inside a serial loop, so that a task can run this code again."""
        return any(isinstance(header, For) and not header.parallel for header in self._headers)

    @contextmanager
    def loop(
        self,
        hint: str,
        extent: Index,
        *,
        parallel: bool = False,
        threads: tuple[int, int] | None = None,
        chunks: tuple[Chunks, ...] = (),
    ) -> Iterator[Index]:
        """Open a loop and yield its variable.

        A loop of one iteration is left out, except a launch.
        """
        if extent == Index(1) and not (threads or chunks):
            yield Index(0)
            return
        var = Var(self.unique(hint))
        self._depths[var.name] = len(self._blocks)
        with self.inside(For(var, extent, parallel, threads=threads, chunks=chunks)):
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
        self._depths[var.name] = len(self._blocks) - 1
        return Index.of(var.name)

    def extreme(self, choose: Callable[[int, int], int], one: Index, other: Index) -> Index:
        """The `min` or the `max` of two indices."""
        if one.terms == other.terms:
            return Index(choose(one.offset, other.offset), one.terms)
        return self.index(choose.__name__, (minimum if choose is min else maximum)(one, other))

    def wrapped(self, position: Index, length: int) -> Index:
        """`position % length`, for a position of 0 or more. It is computed as far out as can be."""
        if not any(factor % length for _, factor in position.terms):
            return Index(position.offset % length)
        if (position, length) not in self._wrapped:
            var = Var(self.unique("slot"))
            depth = max(self._depths[name] for name, _ in position.terms)
            self._blocks[depth].append(Let(var, position - position / length * length))
            self._wrapped[position, length] = Index.of(var.name)
        return self._wrapped[position, length]

    def call(
        self, function: Function, *arguments: Sequence[Expr], rule: Rule | None = None
    ) -> Values:
        """Apply a traced function."""
        bound = function.bind(*arguments)

        def place(node: Expr, visit: Visit) -> Expr | None:
            return bound[node] if isinstance(node, Var) else rule(node, visit) if rule else None

        return self.evaluate(function.results, place)

    def evaluate(self, exprs: Sequence[Expr], rule: Rule) -> Values:
        """Rewrite expressions by `rule`, and bind each common subexpression to a variable."""
        shared, deep = self.once(_to_name, exprs)
        own = _Evaluation(self, rule, shared)
        for node in deep:
            own.done[id(node)] = self.let("t", own.visit(node))
        return tuple(map(own.visit, exprs))

    def once(self, analysis: Callable[[Sequence[Expr]], T], exprs: Sequence[Expr]) -> T:
        """`analysis(exprs)`. A tile lowers the same expressions for each of its elements."""
        if (key := (analysis, *map(id, exprs))) not in self._analysed:
            self._analysed[key] = analysis(exprs), tuple(exprs)  # which keeps their ids taken
        return cast(T, self._analysed[key][0])


class _Evaluation:
    """A recursive closure would do too, but its cycle would be slow for the garbage collector."""

    def __init__(self, code: Builder, rule: Rule, shared: set[int]) -> None:
        self._code, self._rule, self._shared = code, rule, shared
        self.done: dict[int, Expr] = {}

    def visit(self, node: Expr) -> Expr:
        if (value := self.done.get(id(node))) is None:
            visit = self.visit
            value = self._rule(node, visit) or renewed(node, tuple(map(visit, node.children)))
            value = self._code.let("t", value) if id(node) in self._shared else value
            self.done[id(node)] = value
        return value


def _to_name(exprs: Sequence[Expr]) -> tuple[set[int], list[Expr]]:
    """The ids of the nodes that are used more than once, and the nodes that are nested too deep."""
    ordered, depths, deep = list(leaves_first(*exprs)), dict[int, int](), []
    uses = Counter(id(child) for node in ordered for child in node.children)
    uses.update(map(id, exprs))
    for node in ordered:
        depths[id(node)] = 1 + max((depths[id(child)] for child in node.children), default=0)
        if depths[id(node)] == MAX_NESTING:
            depths[id(node)] = 0
            deep.append(node)
    return {key for key, count in uses.items() if count > 1}, deep
