"""The loop IR: explicit loops, vectors and memory, ready for an emitter.

Its expressions are those of `expr` (Const, Var, Op, Index) and the four below.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property, partial, reduce
from typing import Any, Self, cast

from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Expr, Index, Op, Var, nodes, op, rewrite
from autotune.compiler.ir.extents import Quotient, Sizes, Symbol, evaluated, grain, most

CACHE_LINE = 64
WARP = 32  # GPU threads that can exchange registers
GPU_LOAD_BYTES = 16  # the widest access that a thread can make, and the alignment that it needs
STATIC_SHARED_BYTES = 48 << 10  # a GPU block that needs more must ask for it at its launch
SIZES = "$sizes"  # the argument that gives the value of each of a call's symbols


class Scope(StrEnum):
    INPUT = "input"
    SCALARS = "scalars"  # an input that a GPU takes by value
    OUTPUT = "output"
    WORKSPACE = "workspace"  # shared by the tasks of one call
    SHARED = "shared"  # shared by the threads of one GPU block
    LOCAL = "local"  # private to one task or thread


@dataclass(frozen=True)
class Buffer:
    name: str
    dtype: DType
    length: int
    scope: Scope
    data: bytes = field(default=b"", repr=False)  # of an input that is part of the code

    @property
    def nbytes(self) -> int:
        """The size in bytes, rounded up to whole cache lines."""
        return -(-self.length * self.dtype.size // CACHE_LINE) * CACHE_LINE


@dataclass(frozen=True)
class Load(Expr):
    """A scalar or vector access, to elements `stride` apart.

    Only the first `active` lanes touch memory, and the others hold undefined values. In the tail of
    a dynamic axis, only the first `count` of those do, which is at least one.
    """

    buffer: Buffer
    index: Index
    lanes: int = 1
    active: int = 1
    stride: int | Index = 1  # an Index, across a dynamic extent
    ahead: int = 0  # the prefetch distance in bytes; 0 is no prefetch
    # Bounds checks, as (the first lane's position, extent). A lane outside one is masked off.
    within: tuple[tuple[Index, Index], ...] = ()
    non_temporal: bool = False  # as the target of a store: bypass the caches
    count: Index | None = None
    next_lines: int = 0  # see `Nest.next_lines`

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.buffer.dtype

    @property
    def alignment(self) -> int:
        """A power of two that divides the index, whatever its variables are, up to the lanes."""
        factors = (factor for _, factor in self.index.terms)
        return math.gcd(self.lanes & -self.lanes, self.index.offset, *factors)


@dataclass(frozen=True)
class Ramp(Expr):
    """`start`, `start + stride`, ... in the lanes of a vector."""

    start: Index
    stride: int
    lanes: int
    dtype: DType


@dataclass(frozen=True)
class Shuffle(Expr):
    """Selects the lanes `picks` from one vector, or from two equal ones concatenated.

    A single pick gives a scalar.
    """

    sources: tuple[Expr, ...]
    picks: tuple[int, ...]

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.sources[0].dtype

    @property
    def lanes(self) -> int:  # type: ignore[override]
        return len(self.picks)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.sources

    def with_children(self, children: tuple[Expr, ...]) -> Self:
        return replace(self, sources=children)


@dataclass(frozen=True)
class Intrinsic(Op):
    """The row `name` of the instruction table, on a thread's fragments: left, right and sums."""

    def with_children(self, children: tuple[Expr, ...]) -> Self:
        return replace(self, args=children)


def pick_lanes(value: Expr, first: int, count: int = 1) -> Expr:
    """`count` consecutive lanes of a vector. A scalar is broadcast, so it is returned as it is."""
    return Shuffle((value,), tuple(range(first, first + count))) if value.lanes > 1 else value


@dataclass(frozen=True)
class Let:
    """Name a value for the rest of the block."""

    var: Var
    value: Expr


@dataclass(frozen=True)
class Assign:
    """Compute all values, then store each in its place: a Load, or a Var that is a register."""

    places: tuple[Expr, ...]
    values: tuple[Expr, ...]


@dataclass(frozen=True)
class Prefetch:
    """A prefetch hint, which may point past the end of the buffer."""

    buffer: Buffer
    index: Index


@dataclass(frozen=True)
class Barrier:
    """Every thread of a GPU block waits here for the others, and then sees what they stored.

    On a CPU it is a compiler fence: it emits no instruction, and no access moves across it.
    """


@dataclass(frozen=True)
class Copy:
    """An asynchronous copy to shared memory: from `source` if `wanted`, and otherwise of zeros."""

    place: Load
    source: Load
    wanted: Expr


@dataclass(frozen=True)
class Await:
    """Commit this thread's asynchronous copies since its last wait as one group.

    Then wait until at most `pending` groups are still in flight.
    """

    pending: int


@dataclass(frozen=True)
class Chunks:
    """How a dynamic axis is divided among tasks, in chunks of up to `stride` elements.

    If a chunk must hold whole tiles of `tile` elements, those chunks come first, and each leftover
    `grain` of elements is then a chunk of its own.
    """

    extent: int
    tile: int
    stride: int

    @property
    def grain(self) -> int:
        return math.gcd(grain(self.extent), self.tile)

    def counts(
        self, size: Any, divide: Callable[..., Any] = operator.floordiv
    ) -> tuple[Any, Any, Any]:
        """The numbers of full tiles, of chunks that hold them, and of all chunks."""
        if self.tile == 1:
            return size, (chunks := divide(size + (self.stride - 1), self.stride)), chunks
        tiles = divide(size, self.tile)
        full = divide(tiles * self.tile + (self.stride - 1), self.stride)
        return tiles, full, full + divide(size - tiles * self.tile, self.grain)

    def count(self, sizes: Sizes) -> int:
        return int(self.counts(evaluated(self.extent, sizes))[2])

    def counts_at_run_time(self) -> tuple[Expr, Expr, Expr]:
        return self.counts(Index.sized(self.extent), partial(op, "div"))

    @property
    def most(self) -> int:
        """An upper bound on the number of chunks."""
        return int(self.counts(most(self.extent))[1]) + self.tile // self.grain - 1


@dataclass(frozen=True)
class For:
    """Runs `var` from 0 up to `extent`.

    A parallel loop is top-level: a CPU phase, or a GPU grid.
    """

    var: Var
    extent: Index
    parallel: bool = False
    body: Block = ()
    # On a GPU, a block's size along x and y. The variables thread.x and thread.y count through it.
    threads: tuple[int, int] | None = None
    # A parallel loop has `extent` iterations for each combination of these axes' chunks.
    chunks: tuple[Chunks, ...] = ()

    def count(self, sizes: Sizes) -> int:
        """The trip count of a parallel loop in a call with these sizes."""
        return self.extent.offset * math.prod(axis.count(sizes) for axis in self.chunks)

    @property
    def trip_count(self) -> Expr:
        counts = (axis.counts_at_run_time()[2] for axis in self.chunks)
        return reduce(operator.mul, counts, cast(Expr, self.extent))


@dataclass(frozen=True)
class If:
    condition: Expr
    body: Block = ()


@dataclass(frozen=True)
class Last:
    """Increment an atomic counter. The last of `count` tasks to do so runs `body`.

    That task sees what all the others stored, and resets the counter to zero. On a GPU a task is a
    block, and all its threads must reach this statement.
    """

    counter: Load
    count: int
    body: Block = ()


Nested = For | If | Last
Statement = Let | Assign | Prefetch | Barrier | Copy | Await | Nested
Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Program:
    """One kernel."""

    arguments: tuple[Buffer, ...]  # the inputs, then the outputs
    body: Block
    on_gpu: bool = False
    # For each prepacked constant input: its argument position, and the program that packs it.
    packers: tuple[tuple[int, Program], ...] = ()
    instructions: tuple[str, ...] = ()  # the rows of the instruction table that it needs
    symbols: tuple[Symbol, ...] = ()  # in the order of the argument `SIZES`
    quotients: tuple[Quotient, ...] = ()  # of those, which its indices name too
    output_elements: tuple[int, ...] = ()  # of each output, in terms of the symbols

    @property
    def outputs(self) -> list[Buffer]:
        return [buffer for buffer in self.arguments if buffer.scope is Scope.OUTPUT]

    @property
    def launches(self) -> list[For]:
        """The GPU kernel launches, in order. Each sees all that the earlier ones stored."""
        return [loop for loop in self.body if isinstance(loop, For) and loop.threads]

    def buffers(self, scope: Scope) -> list[Buffer]:
        return [buffer for buffer in self._used if buffer.scope is scope]

    @cached_property
    def _used(self) -> list[Buffer]:
        return list(dict.fromkeys(load.buffer for load in loads(self.body)))


def statements(block: Block) -> Iterator[Statement]:
    """Every statement, nested ones too."""
    for statement in block:
        yield statement
        if isinstance(statement, Nested):
            yield from statements(statement.body)


def names_in(program: Program) -> Iterator[str]:
    """The name of every variable and register."""
    for statement in statements(program.body):
        if isinstance(statement, Let | For):
            yield statement.var.name
        elif isinstance(statement, Assign):
            yield from (place.name for place in statement.places if isinstance(place, Var))


def own_loads(statement: Statement) -> Iterator[Load]:
    """The memory that a statement reads or writes, leaving out the blocks inside it."""
    match statement:
        case Let(value=expr) | If(condition=expr) | Last(counter=expr):
            exprs: tuple[Expr, ...] = (expr,)
        case Assign(places, values):
            exprs = places + values
        case Copy(place, source, _):
            exprs = (place, source)
        case _:
            exprs = ()
    return (node for expr in exprs for node in nodes(expr) if isinstance(node, Load))


def loads(block: Block) -> Iterator[Load]:
    return (load for statement in statements(block) for load in own_loads(statement))


def replace_loads(statement: Statement, rule: Callable[[Load], Expr | None]) -> Statement:
    """Rewrite a statement's loads and store targets, leaving out the blocks inside it."""

    def edit(expr: Expr) -> Expr:
        return rewrite(expr, lambda node: rule(node) if isinstance(node, Load) else None)

    match statement:
        case Let(var, value):
            return Let(var, edit(value))
        case Assign(places, values):
            return Assign(tuple(map(edit, places)), tuple(map(edit, values)))
        case If(condition, body):
            return If(edit(condition), body)
    return statement


def map_blocks(program: Program, edit: Callable[[Block], Block]) -> Program:
    """Apply `edit` to every block, innermost first."""

    def visit(block: Block) -> Block:
        inner = (replace(s, body=visit(s.body)) if isinstance(s, Nested) else s for s in block)
        return edit(tuple(inner))

    return replace(program, body=visit(program.body))
