"""A schedule as a value: each stage's loops, their roles, and where the stage is computed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from autotune.compiler.ir.definition import Definition, Read, Stage
from autotune.compiler.ir.extents import most
from autotune.compiler.ir.integers import ceil_div, power_of_two
from autotune.compiler.schedule import bounds
from autotune.compiler.schedule.bounds import Interval, Region
from autotune.compiler.schedule.layout import VECTOR_INNERMOST, Layout
from autotune.compiler.targets.instructions import INSTRUCTIONS, Instruction

# The most terms that one accumulator adds up in sequence, if its reducer rounds. Every reduced loop
# has its own accumulator, so the rounding error grows with this number times the depth of the loop
# nest, not with the length of the axis.
MAX_RUN = 512
# With the strategy "version", a tail takes up to this many rows at a time. So many are enough to
# keep a contraction's multipliers busy, and the code grows with the square of their number.
MAX_VERSIONS = 7

Strides = tuple[int, ...] | None  # in elements within a plan; None is dense row-major order


class Role(StrEnum):
    SERIAL = "serial"
    UNROLL = "unroll"
    REPEAT = "repeat"  # unrolled in order: the iterations share one accumulator
    VECTOR = "vector"
    PARALLEL = "parallel"
    BLOCK = "block"
    THREAD_X = "thread.x"  # neighbours in a warp
    THREAD_Y = "thread.y"
    THREADS = "threads"  # all of a block's threads, whatever the block's shape
    MATRIX = "matrix"  # the K dimension of the loop's `instruction`


class Tail(StrEnum):
    """What a loop over tiles does with the elements that fill no whole tile."""

    PEEL = "peel"  # they get code of their own, with masked vectors
    VERSION = "version"  # as PEEL; on a dynamic axis, each number of them has code of its own
    SHIFT = "shift"  # the last tile moves inwards, and computes some elements again
    ROUND_UP = "round_up"  # the last tile is computed whole, and its extra elements are never read


THREAD_ROLES = (Role.THREAD_X, Role.THREAD_Y)
GPU_ROLES = (Role.BLOCK, *THREAD_ROLES, Role.THREADS, Role.MATRIX)


@dataclass(frozen=True)
class Piece:
    """One factor of a split axis. It steps by `stride` within one step of the piece outside it."""

    axis: str
    stride: int
    rank: tuple[int, ...] = ()  # sorts the pieces of one axis, outermost first


@dataclass(frozen=True)
class Loop:
    """A loop over one piece of an axis, or over several fused pieces."""

    stage: str
    name: str
    pieces: tuple[Piece, ...]
    reduced: bool
    role: Role = Role.SERIAL
    apart: bool = False  # unrolled iterations read distant parts of the axis
    tail: Tail = Tail.PEEL
    sliding: bool = False  # the stages computed here keep their values in rolling buffers
    partitioned: bool = False  # iterations far from the borders skip the tests for them
    instruction: str = ""  # for the role MATRIX: a row of the instruction table

    @property
    def expanded(self) -> bool:
        """Whether the loop becomes straight-line code within a tile."""
        return self.role in (Role.UNROLL, Role.VECTOR) or (self.threaded and self.reduced)

    @property
    def needs_constant_extent(self) -> bool:
        """Whether the loop's trip count must be known at compile time."""
        return self.expanded or self.role in (Role.REPEAT, Role.MATRIX)

    @property
    def threaded(self) -> bool:
        return self.role in THREAD_ROLES

    @property
    def is_task_loop(self) -> bool:
        """Whether the loop's iterations are tasks, for cores or for GPU blocks."""
        return self.role in (Role.PARALLEL, Role.BLOCK)

    def split(self, factors: Sequence[int], names: Sequence[str]) -> tuple[Loop, ...]:
        """The loops that replace this one; all but the first have the extents `factors`."""
        (piece,) = self.pieces
        strides = [piece.stride * int(math.prod(factors[place:])) for place in range(len(names))]
        return tuple(
            replace(self, name=name, pieces=(Piece(piece.axis, stride, (*piece.rank, place)),))
            for place, (name, stride) in enumerate(zip(names, strides, strict=True))
        )


@dataclass(frozen=True)
class Nest:
    """One stage's loops, outermost first, with where it is computed and how it is stored."""

    stage: Stage
    loops: tuple[Loop, ...]
    at: tuple[str, str] | None = None  # compute_at: (consumer, loop); None is the root
    two_pass: bool = False
    prefetch: int = 0  # bytes ahead in the caller's arrays; 0 leaves it to the hardware
    non_temporal: bool = False  # an output is written with non-temporal stores
    in_output: bool = False  # stored in the output's memory until the output overwrites it
    layout: Layout = VECTOR_INNERMOST
    cooperative: bool = False  # a GPU block's threads copy it to shared memory together
    pipeline_stages: int = 1  # buffers in the software pipeline; 1 is no pipelining
    next_lines: int = 0  # of a packed constant's next block, prefetched by each innermost iteration

    @property
    def name(self) -> str:
        return self.stage.name

    @property
    def parallel(self) -> Loop | None:
        return next((loop for loop in self.loops if loop.is_task_loop), None)

    @cached_property
    def rounds_up(self) -> bool:
        """Whether it computes its consumer's tile whole along every axis, and so has no tails."""
        return any(loop.tail is Tail.ROUND_UP for loop in self.loops)

    @property
    def instruction(self) -> Instruction | None:
        return next((INSTRUCTIONS[x.instruction] for x in self.loops if x.instruction), None)

    @property
    def stored_layout(self) -> Layout:
        """The layout, with the vector axis filled in."""
        kept, last = [axis.name for axis in self.stage.kept], self.loops[-1:]
        lanes = [x.pieces[0].axis for x in last if x.role is Role.VECTOR and not x.reduced]
        return self.layout.along(kept.index(lanes[0]) if lanes else None, len(kept))

    def has(self, role: Role) -> bool:
        return any(loop.role is role for loop in self.loops)

    def depth(self, loop_name: str) -> int:
        return [loop.name for loop in self.loops].index(loop_name)

    def reads_of(self, producer: str) -> list[Read]:
        return [read for read in self.stage.reads if read.source.name == producer]

    @staticmethod
    def plain(stage: Stage) -> Nest:
        loops = (Loop(stage.name, a.name, (Piece(a.name, 1),), a.reduced) for a in stage.axes)
        return Nest(stage, tuple(loops))


@dataclass(frozen=True)
class Plan:
    """The nests of all stages that are not inlined, producers first."""

    definition: Definition
    nests: tuple[Nest, ...]
    strides: tuple[tuple[str, Strides], ...] = ()  # by input

    @staticmethod
    def plain(definition: Definition) -> Plan:
        """One serial loop for each axis, and every stage at the root."""
        return Plan(definition, tuple(map(Nest.plain, definition.stages)))

    @cached_property
    def on_gpu(self) -> bool:
        return any(loop.role in GPU_ROLES for nest in self.nests for loop in nest.loops)

    @property
    def output(self) -> Nest:
        return self.nests[-1]

    @property
    def roots(self) -> list[Nest]:
        """The stages that are not computed inside another. Each is one phase of the kernel."""
        return [nest for nest in self.nests if nest.at is None]

    @cached_property
    def packed_once(self) -> dict[str, Nest]:
        """The phases that can run once, ahead of any call, keyed by the constant input they pack.

        Such a phase reads only that input, and is its only reader.
        """
        return {
            name: nest
            for name in self.definition.constants
            for nest in self.readers(name)
            if self.readers(name) == [nest] == self.phase(nest)
            and (nest.at, [*nest.stage.sources], len(nest.stage.fields)) == (None, [name], 1)
            and not (self.is_output(nest) or nest.in_output or self.on_gpu)
        }

    def is_output(self, nest: Nest) -> bool:
        return any(stage.name == nest.name for stage in self.definition.outputs)

    def phase(self, root: Nest) -> list[Nest]:
        """A root and every stage inside it."""
        return [n for n in self.nests if root.name in (n.name, *dict(self.enclosing(n)))]

    def root_of(self, nest: Nest) -> Nest:
        return self.root_of(self[nest.at[0]]) if nest.at else nest

    def block_shape(self, root: Nest) -> dict[Role, int]:
        """The threads of a phase's blocks along each axis: a power of two that covers its loops."""
        shape = dict.fromkeys(THREAD_ROLES, 1)
        for nest in self.phase(root):
            for loop in nest.loops:
                if loop.threaded:
                    threads = power_of_two(self.extents(nest)[loop.name])
                    shape[loop.role] = max(shape[loop.role], threads)
        return shape

    def threads_around(self, nest: Nest) -> list[Loop]:
        """The thread-bound loops of other stages that enclose this stage."""
        return [
            loop
            for consumer, place in self.enclosing(nest)
            for loop in self[consumer].loops[: self[consumer].depth(place) + 1]
            if loop.threaded
        ]

    def is_private(self, nest: Nest) -> bool:
        """Whether each GPU thread reads only those elements of a stage that it computed itself.

        That holds if the stage and its readers split each threaded axis alike, with no serial loop.
        """

        def split_of(owner: Nest, axis: str | None) -> list[tuple[Role, int, int]]:
            extents, spans = self.extents(owner), self.spans(owner)
            whole = bool(axis) and most(owner.stage.axis(str(axis)).extent) == spans[str(axis)]
            own = [x for x in owner.loops if whole and x.pieces[0].axis == axis]
            own = [x for x in own if extents[x.name] > 1]
            return [(x.role, x.pieces[0].stride, extents[x.name]) for x in own]

        threaded = {loop.pieces[0].axis for loop in nest.loops if loop.threaded}
        if nest.rounds_up:
            return all(self.reads_own(nest, reader) for reader in self.readers(nest.name))
        for dimension, axis in enumerate(nest.stage.kept):
            if axis.name in threaded:
                own = split_of(nest, axis.name)
                unrolled = all(role is not Role.SERIAL for role, _, _ in own)
                theirs = (
                    split_of(reader, read.plain_axes[dimension])
                    for reader in self.readers(nest.name)
                    for read in reader.reads_of(nest.name)
                )
                if not (own and unrolled and all(each == own for each in theirs)):
                    return False
        return True

    def reads_own(self, nest: Nest, reader: Nest) -> bool:
        """Whether each thread reads just what it computed of a stage that is in whole tiles."""
        for read in reader.reads_of(nest.name):
            for axis, theirs in zip(nest.stage.kept, read.plain_axes, strict=True):
                if self.spans(nest)[axis.name] == 1:
                    continue
                own, splits = self._splits(nest, axis.name), self._splits(reader, theirs)
                roles = {role for role, _ in splits}
                if reader.instruction and Role.MATRIX in roles and Role.SERIAL not in roles:
                    # An instruction's sums lie in the threads as its left operand must.
                    width = reader.instruction.warp[1]
                    word = reader.instruction.left.lanes[-1].extent
                    splits = {(Role.UNROLL, width * word), (Role.THREAD_X, word), (Role.VECTOR, 1)}
                if not splits <= own or any(role is Role.SERIAL for role, _ in own):
                    return False
        return True

    def _splits(self, nest: Nest, axis: str | None) -> set[tuple[Role, int]]:
        extents = self.extents(nest)
        inner = (loop for loop in nest.loops if not loop.is_task_loop and extents[loop.name] > 1)
        return {(loop.role, p.stride) for loop in inner for p in loop.pieces if p.axis == axis}

    def split_reductions(self, consumer: Nest) -> list[Nest]:
        """The split-K stages inside `consumer`: those whose reduction is split across tasks."""
        return [n for n in self.nests if n.parallel and n.at and n.at[0] == consumer.name]

    def __getitem__(self, stage: str) -> Nest:
        return self._by_name[stage]

    @cached_property
    def _by_name(self) -> dict[str, Nest]:
        return {nest.name: nest for nest in self.nests}

    @cached_property
    def _readers(self) -> dict[str, list[Nest]]:
        found: dict[str, list[Nest]] = {}
        for nest in self.nests:
            for source in nest.stage.sources:
                found.setdefault(source, []).append(nest)
        return found

    def with_nest(self, nest: Nest) -> Plan:
        return replace(self, nests=tuple(nest if n.name == nest.name else n for n in self.nests))

    def with_definition(self, definition: Definition) -> Plan:
        """The same loops for an edited definition. A new stage gets plain ones."""
        old = {nest.name: nest for nest in self.nests}
        nests = (
            replace(old[stage.name], stage=stage) if stage.name in old else Nest.plain(stage)
            for stage in definition.stages
        )
        return replace(self, definition=definition, nests=tuple(nests))

    def readers(self, stage: str) -> list[Nest]:
        return self._readers.get(stage, [])

    def attached(self, loop: Loop) -> list[Nest]:
        """The stages that are computed at `loop`."""
        return self._attached.get((loop.stage, loop.name), [])

    @cached_property
    def _attached(self) -> dict[tuple[str, str] | None, list[Nest]]:
        found: dict[tuple[str, str] | None, list[Nest]] = {}
        for nest in self.nests:
            found.setdefault(nest.at, []).append(nest)
        return found

    def enclosing(self, nest: Nest) -> Iterator[tuple[str, str]]:
        """The (stage, loop) pairs that enclose `nest`, innermost first."""
        while nest.at:
            yield nest.at
            nest = self[nest.at[0]]

    @cached_property
    def regions(self) -> dict[str, Region]:
        """By stage: what an iteration of its consumer's loop needs. A root is needed whole."""
        found: dict[str, Region] = {}
        for nest in reversed(self.nests):
            found[nest.name] = region = self._needed(nest, found)
            if nest.at and self.on_gpu and not nest.rounds_up:  # threads cannot share out a halo
                exact = bounds.exact_axes(region, nest.stage, self[nest.at[0]].stage)
                found[nest.name] = {axis: region[axis] for axis in exact}
        return found

    def _needed(self, nest: Nest, regions: Mapping[str, Region]) -> Region:
        if nest.at is None:
            return {}
        consumer = self[nest.at[0]]
        if self.is_output(nest):
            return bounds.output_region(nest.stage, consumer.stage)
        around = consumer.loops[: consumer.depth(nest.at[1]) + 1]
        divided = {piece.axis for loop in around for piece in loop.pieces}
        axes = (a for a in consumer.stage.axes if a.name in divided or not a.reduced)
        readers = self._within(self.readers(nest.name), consumer, bounds.own_region(axes), regions)
        return bounds.stage_region(nest.stage, readers)

    def _within(
        self, nests: Sequence[Nest], consumer: Nest, own: Region, regions: Mapping[str, Region]
    ) -> Iterator[tuple[Stage, Region]]:
        """Each stage with its region in terms of `consumer`, whose `own` region is given."""

        def region(nest: Nest) -> Region:
            if nest is consumer or nest.at is None:
                return own if nest is consumer else {}
            outer = self[nest.at[0]]
            return bounds.composed(regions[nest.name], outer.stage, region(outer))

        return ((nest.stage, region(nest)) for nest in nests)

    def axis_map(self, nest: Nest) -> dict[str, str]:
        """Maps each kept axis of an attached stage that is one with an axis of its consumer."""
        region = self.regions[nest.name]
        if nest.rounds_up:  # its axes may be longer than the consumer's
            return {axis: theirs for axis, own in region.items() if (theirs := own.axis)}
        return bounds.exact_axes(region, nest.stage, self[nest.at[0]].stage) if nest.at else {}

    def loop_of(self, nest: Nest) -> Loop | None:
        """The loop that a stage is computed at."""
        return self[nest.at[0]].loops[self[nest.at[0]].depth(nest.at[1])] if nest.at else None

    def fresh(self, nest: Nest) -> Region:
        """The part of a stage's region that the earlier iterations of a sliding loop lack."""
        region, loop = dict(self.regions[nest.name]), self.loop_of(nest)
        for axis, own in region.items():
            if loop and loop.sliding and (step := own.form.factor(loop.pieces[0].axis)):
                region[axis] = Interval(own.form, max(own.low, own.high + 1 - step), own.high)
        return region

    def folds(self, nest: Nest) -> dict[str, int]:
        """For a stage in a rolling buffer: the axis that wraps around, and after how much."""
        loop = self.loop_of(nest)
        if not (loop and loop.sliding) or self.is_output(nest) or nest.in_output:
            return {}
        fresh = {other.name: self.fresh(other) for other in self.attached(loop)}
        live, outer = self._needed(nest, self.regions | fresh), self._outer_spans(nest)
        return {
            axis: Interval(own.form, live[axis].low, own.high).span(outer)
            for axis, own in self.regions[nest.name].items()
            if own.form.factor(loop.pieces[0].axis)
        }

    def spans(self, nest: Nest, depth: int = 0) -> dict[str, int]:
        """How many elements of each axis, at most, lie inside the first `depth` loops."""
        if nest.name not in self._spans:
            whole = {axis.name: most(axis.extent) for axis in nest.stage.axes}
            outer = self._outer_spans(nest)
            needed = {axis: own.span(outer) for axis, own in self.fresh(nest).items()}
            self._spans[nest.name] = whole | needed
        spans = dict(self._spans[nest.name])
        for loop in nest.loops[:depth]:
            for piece in loop.pieces:
                spans[piece.axis] = min(spans[piece.axis], piece.stride)
        return spans

    @cached_property
    def _spans(self) -> dict[str, dict[str, int]]:
        return {}

    def _outer_spans(self, nest: Nest) -> dict[str, int]:
        """The spans of the consumer's axes where the stage is computed."""
        if nest.at is None:
            return {}
        consumer = self[nest.at[0]]
        around = consumer.loops[: consumer.depth(nest.at[1]) + 1]
        steps = {piece.axis: piece.stride for loop in around for piece in loop.pieces}
        return self.spans(consumer, len(around)) | (steps if nest.rounds_up else {})

    def tile(self, nest: Nest, axis: str) -> int:
        """How many elements of an axis the stage's straight-line code covers."""
        for depth, loop in enumerate(nest.loops):
            if loop.expanded and loop.pieces[0].axis == axis:
                return self.spans(nest, depth)[axis]
        return 1

    def extents(self, nest: Nest) -> dict[str, int]:
        """The largest trip count of each of a stage's loops, by name."""
        return loop_extents(nest.loops, self.spans(nest))


def split_tile(loops: Sequence[Loop]) -> tuple[Sequence[Loop], Sequence[Loop]]:
    """The loops around the tile, and the tile itself: the innermost straight-line loops."""
    depth = len(loops)
    while depth and loops[depth - 1].expanded:
        depth -= 1
    return loops[:depth], loops[depth:]


def loop_extents(loops: Sequence[Loop], spans: Mapping[str, int]) -> dict[str, int]:
    """The trip counts of nested loops that cover `spans` elements of each axis."""
    spans, extents = dict(spans), {}
    for loop in loops:
        extents[loop.name] = 1
        for piece in loop.pieces:
            extents[loop.name] *= ceil_div(spans[piece.axis], piece.stride)
            spans[piece.axis] = min(spans[piece.axis], piece.stride)
    return extents
