"""A schedule as a value: each stage's loops, their roles, and where the stage is computed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from autotune.compiler.definition import Definition, Input, Read, Stage
from autotune.compiler.expr import Expr, Index, cast, rewrite


class Role(StrEnum):
    SERIAL = "serial"
    UNROLL = "unroll"
    VECTOR = "vector"
    PARALLEL = "parallel"
    BLOCK = "block"
    THREAD_X = "thread.x"  # neighbours in a warp
    THREAD_Y = "thread.y"


THREAD_ROLES = (Role.THREAD_X, Role.THREAD_Y)
GPU_ROLES = (Role.BLOCK, *THREAD_ROLES)


@dataclass(frozen=True)
class Piece:
    """A cut of an axis. It steps by `stride` through what the piece before it left."""

    axis: str
    stride: int
    rank: tuple[int, ...] = ()  # sorts the pieces of one axis, outermost first


@dataclass(frozen=True)
class Loop:
    """One piece of an axis, or several fused."""

    stage: str
    name: str
    pieces: tuple[Piece, ...]
    reduced: bool
    role: Role = Role.SERIAL
    apart: bool = False  # unrolled copies walk distant parts of the axis, not neighbouring ones

    @property
    def expanded(self) -> bool:
        """Whether the loop becomes straight-line code within a tile."""
        return self.role in (Role.UNROLL, Role.VECTOR) or (self.threaded and self.reduced)

    @property
    def threaded(self) -> bool:
        return self.role in THREAD_ROLES

    @property
    def shared_out(self) -> bool:
        """Whether its turns are tasks, for cores or for GPU blocks."""
        return self.role in (Role.PARALLEL, Role.BLOCK)

    def split(self, factors: Sequence[int], names: Sequence[str]) -> tuple[Loop, ...]:
        """The loops that replace this one; all but the first have the extents `factors`."""
        (piece,) = self.pieces
        strides = [piece.stride * math.prod(factors[place:]) for place in range(len(names))]
        return tuple(
            replace(self, name=name, pieces=(Piece(piece.axis, stride, (*piece.rank, place)),))
            for place, (name, stride) in enumerate(zip(names, strides, strict=True))
        )


@dataclass(frozen=True)
class Nest:
    """One stage's loops, outermost first, and its place."""

    stage: Stage
    loops: tuple[Loop, ...]
    at: tuple[str, str] | None = None  # another stage and one of its loops; None is the root
    two_pass: bool = False

    @property
    def name(self) -> str:
        return self.stage.name

    @property
    def parallel(self) -> Loop | None:
        return next((loop for loop in self.loops if loop.shared_out), None)

    def depth(self, loop_name: str) -> int:
        return [loop.name for loop in self.loops].index(loop_name)

    def reads_of(self, producer: str) -> list[Read]:
        return [read for read in self.stage.reads if read.source.name == producer]


@dataclass(frozen=True)
class Plan:
    """The nests of all stages that are not inlined, producers first."""

    definition: Definition
    nests: tuple[Nest, ...]
    prefetch: int = 0  # bytes ahead of each input load; 0 leaves it to the hardware
    staged: tuple[str, ...] = ()  # inputs that each GPU block copies to its shared memory first

    @staticmethod
    def plain(definition: Definition) -> Plan:
        """One serial loop for each axis, and every stage at the root."""
        nests = (
            Nest(s, tuple(Loop(s.name, a.name, (Piece(a.name, 1),), a.reduced) for a in s.axes))
            for s in definition.stages
        )
        return Plan(definition, tuple(nests))

    @property
    def on_gpu(self) -> bool:
        return any(loop.role in GPU_ROLES for nest in self.nests for loop in nest.loops)

    @property
    def output(self) -> Nest:
        return self.nests[-1]

    def thread_loops(self) -> list[tuple[Loop, int]]:
        """Each loop that is bound to threads, and how many they are: a power of two."""
        return [
            (loop, power_of_two(self.extents(nest)[loop.name]))
            for nest in self.nests
            for loop in nest.loops
            if loop.threaded
        ]

    def splitters(self, host: Nest) -> list[Nest]:
        """The stages inside `host` whose reduction is cut into parts for cores or blocks."""
        return [n for n in self.nests if n.parallel and n.at and n.at[0] == host.name]

    def staged_axes(self, source: Input) -> list[str | None]:
        """For each dimension of an input, the output's axis that says which part a block reads."""
        dimensions = range(len(source.type.shape))
        return [self._followed(source.name, dim, self.output.name) for dim in dimensions]

    def __getitem__(self, stage: str) -> Nest:
        return next(nest for nest in self.nests if nest.name == stage)

    def with_nest(self, nest: Nest) -> Plan:
        return replace(self, nests=tuple(nest if n.name == nest.name else n for n in self.nests))

    def inlined(self, name: str) -> Plan:
        """The plan with an elementwise stage's expression written out in its readers."""
        producer = self[name].stage

        def expand(node: Expr) -> Expr | None:
            if not (isinstance(node, Read) and node.source.name == name):
                return None
            point = {a.name: index for a, index in zip(producer.axes, node.indices, strict=True)}

            def move(inner: Expr) -> Expr | None:
                if isinstance(inner, Read):
                    return replace(inner, indices=tuple(i.at(point) for i in inner.indices))
                return inner.at(point) if isinstance(inner, Index) else None

            return cast(rewrite(producer.values[0], move), node.dtype)

        def edited(nest: Nest) -> Nest:
            values = tuple(rewrite(value, expand) for value in nest.stage.values)
            return replace(nest, stage=replace(nest.stage, values=values))

        return replace(self, nests=tuple(edited(n) for n in self.nests if n.name != name))

    def readers(self, stage: str) -> list[Nest]:
        return [nest for nest in self.nests if nest.reads_of(stage)]

    def attached(self, loop: Loop) -> list[Nest]:
        """The stages that are computed at `loop`."""
        return [nest for nest in self.nests if nest.at == (loop.stage, loop.name)]

    def enclosing(self, nest: Nest) -> Iterator[tuple[str, str]]:
        """The places that hold `nest`, innermost first."""
        while nest.at:
            yield nest.at
            nest = self[nest.at[0]]

    def followed_axes(self, nest: Nest) -> dict[str, str]:
        """For each kept axis of an attached stage, the axis of its host that says which part of
        it the readers need. An axis that is missing is needed whole."""
        if nest.at is None:
            return {}
        host = nest.at[0]
        found = {
            a.name: self._followed(nest.name, dim, host) for dim, a in enumerate(nest.stage.kept)
        }
        return {axis: leader for axis, leader in found.items() if leader}

    def _followed(self, source: str, dimension: int, host: str) -> str | None:
        leaders: set[str | None] = set()
        for reader in self.readers(source):
            for read in reader.reads_of(source):
                axis = {a.index: a for a in reader.stage.axes}.get(read.indices[dimension])
                if axis is None:
                    return None
                if reader.name == host:
                    leaders.add(axis.name)
                elif axis.reduced:
                    return None
                else:
                    leaders.add(self._followed(reader.name, reader.stage.kept.index(axis), host))
        return leaders.pop() if len(leaders) == 1 else None

    def spans(self, nest: Nest, depth: int = 0) -> dict[str, int]:
        """How many elements of each axis, at most, lie inside the first `depth` loops."""
        spans = {axis.name: axis.extent for axis in nest.stage.axes}
        if nest.at:
            host = self[nest.at[0]]
            outer = self.spans(host, host.depth(nest.at[1]) + 1)
            spans |= {axis: outer[leader] for axis, leader in self.followed_axes(nest).items()}
        for loop in nest.loops[:depth]:
            for piece in loop.pieces:
                spans[piece.axis] = min(spans[piece.axis], piece.stride)
        return spans

    def extents(self, nest: Nest) -> dict[str, int]:
        """The largest trip count of each of a stage's loops, by name."""
        return loop_extents(nest.loops, self.spans(nest))


def loop_extents(loops: Sequence[Loop], spans: Mapping[str, int]) -> dict[str, int]:
    """The trip counts of nested loops that cover `spans` elements of each axis."""
    spans, extents = dict(spans), {}
    for loop in loops:
        extents[loop.name] = 1
        for piece in loop.pieces:
            extents[loop.name] *= ceil_div(spans[piece.axis], piece.stride)
            spans[piece.axis] = min(spans[piece.axis], piece.stride)
    return extents


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()
