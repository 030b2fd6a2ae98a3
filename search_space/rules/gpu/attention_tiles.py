"""Tiled attention as a GPU block computes it: padded to whole tiles, with its operands copied."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

from autotune.compiler.ir.definition import Axis, Definition, Read, Stage
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Const, Expr, axes_in, cast, inside, op, rewrite_all, where
from autotune.compiler.ir.extents import grain, is_dynamic, most
from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.ir.loopir import GPU_LOAD_BYTES
from autotune.compiler.targets.instructions import Instruction, instructions_for
from autotune.compiler.transforms.attention import attention_in
from autotune.compiler.transforms.inlining import cached, inlined
from autotune.compiler.transforms.padding import padded
from autotune.compiler.transforms.tiling import online_name, tiled
from autotune.search_space.analysis.contraction import MAX_NODES, Contraction, is_light
from autotune.search_space.analysis.costs import readers
from autotune.search_space.rules.gpu.implicit_gemm import stored, with_narrow_operands

KEYS = "keys"  # names a tile's axis of keys, as the online stage's own names do the others
MAX_DEPTH = 512  # of a product of queries and keys whose operands are copied whole


class Split(NamedTuple):
    """How a weight from 0 to 1 becomes narrow numbers for tensor cores, with 20 bits between them.

    No piece of a positive weight is 0, since 0 times an infinite value would be NaN.
    """

    pieces: int
    scale: float
    share: float  # that each piece leaves to the next
    smallest: float


SPLITS = {
    DType.f16: Split(2, 2.0**15, 2.0**-10, 2.0**-24),
    DType.bf16: Split(3, 1.0, 2.0**-7, 2.0**-126),
}


@dataclass(frozen=True)
class Copy:
    """An operand, as a block holds it in shared memory."""

    name: str
    stage: str
    place: int  # among the stage's operands
    dtype: DType
    axes: tuple[str, ...]  # of the stage, with the one that its array is contiguous along last
    lanes: int  # elements that can be loaded at once
    tf32: bool


class Tiles:
    def __init__(self, definition: Definition, tile: int) -> None:
        found = attention_in(definition)
        assert found
        whole, inner = tiled(definition, tile)
        name, self.tile = online_name(found), tile
        stages = {stage.name: stage for stage in whole.stages}
        # Only the scores and their exponentials are worth a thread's registers.
        held = {s.name for own in stages[name].producers[:2] for s in own.producers}
        others = {own for own in inner - held if not stages[own].reducer}
        self.whole = _with_pointwise_reader(with_narrow_operands(inlined(whole, others)), name)
        self.stages = {s.name: s for s in self.whole.stages if s.name in {name, *inner}}
        self.online, (self.root,) = self.stages[name], readers(self.whole)[name]
        _, _, self.mixed = self.online.producers
        self.definition = lru_cache(maxsize=64)(self._definition)

    @cached_property
    def axes(self) -> dict[str, dict[str, str]]:
        """By stage: its own name for each axis of the online stage that it has, and for KEYS."""
        online, (point, *_) = self.online, _reads_of(self.root, self.online.name)
        found = {online.name: {axis.name: axis.name for axis in online.axes}}
        pairs = zip(online.kept, point.plain_axes, strict=True)
        found[self.root.name] = {axis.name: theirs for axis, theirs in pairs if theirs}
        for stage in reversed(self.stages.values()):
            own = found.setdefault(stage.name, {})
            if stage in online.producers:
                own[KEYS] = stage.reduced[0].name
            shared = {name: role for role, name in own.items()}
            for read in (read for read in stage.reads if read.source.name in self.stages):
                kept = self.stages[read.source.name].kept
                pairs = zip(kept, read.plain_axes, strict=True)
                theirs = {
                    shared.get(at or "", ""): axis.name for axis, at in pairs if axis.extent != 1
                }
                if "" in theirs or found.setdefault(read.source.name, theirs) != theirs:
                    return {}  # one thread's score would need another's
        return found

    @cached_property
    def columns(self) -> Axis:
        return self.online.axis(self.online.state_axes[-1])

    @cached_property
    def rows(self) -> Axis | None:
        """The longest axis along which queries share their values, if there is one."""
        own, columns = self.axes[self.mixed.name], self.axes[self.mixed.name][self.columns.name]
        values = [each for each in Contraction(self.mixed).operands if columns in each.axes]
        kept = (axis for axis in self.online.kept if axis.extent != 1)
        shared = (a for a in kept if not any(own[a.name] in each.axes for each in values))
        return max(shared, key=lambda axis: most(axis.extent), default=None)

    @cached_property
    def copies(self) -> list[Copy]:
        return [copy for stage in self.stages.values() for copy in self._copies(stage)]

    def _copies(self, stage: Stage) -> Iterator[Copy]:
        """Of the operands that lie along the sum and along one side of a tile."""
        depth, *others = stage.reduced or [None]
        if not (depth and is_light(stage)) or others or len(stage.reads) > MAX_NODES:
            return
        if is_dynamic(depth.extent) or depth.extent > MAX_DEPTH:
            return
        roles = (self.rows and self.rows.name, self.columns.name, KEYS)
        sides = {own for role, own in self.axes[stage.name].items() if role in roles} - {depth.name}
        for place, operand in enumerate(Contraction(stage).operands):
            in_tile = any(read.source.name in self.stages for read in operand.reads)
            if not in_tile and depth.name in operand.axes and len(sides & operand.axes) == 1:
                inner = min(depth.name, *sides & operand.axes, key=operand.price)
                outer = (a.name for a in stage.axes if a.name in operand.axes - {inner})
                value, tf32 = stored(operand)
                length = grain(operand.source.source.shape[-1]) if operand.price(inner) == 1 else 1
                lanes = math.gcd(GPU_LOAD_BYTES // value.dtype.size, length)
                name = f"{stage.name}.copy{place}"
                yield Copy(name, stage.name, place, value.dtype, (*outer, inner), lanes, tf32)

    @cached_property
    def instructions(self) -> dict[str, Instruction]:
        """By stage: the matrix instruction that can multiply its operands."""
        found = {}
        for stage in (s for s in self.stages.values() if self.rows and is_light(s)):
            own = [copy for copy in self.copies if copy.stage == stage.name]
            dtypes = [copy.dtype for copy in own if copy.tf32 or copy.dtype in SPLITS]
            if stage is self.mixed and self._has_narrow_results:
                dtypes = [dtype for dtype in dtypes if dtype in SPLITS] * 2
            is_product = (
                own and Contraction(stage).multiplies and stage.values[0].dtype is DType.f32
            )
            if is_product and len(dtypes) == 2 and (rows := instructions_for(*dtypes)):
                found[stage.name] = rows[0]
        return found

    @property
    def _has_narrow_results(self) -> bool:
        """Whether the results are rounded far more than split weights are."""
        return all(value.dtype in SPLITS for value in self.root.values)

    def spans(self, stage: str, rows: int, columns: int, *, matrix: bool) -> dict[str, int]:
        """How much of each of the stage's axes a block takes at a time, where that is not 1."""
        sizes = {self.rows and self.rows.name: rows, self.columns.name: columns, KEYS: self.tile}
        own = {name: sizes[role] for role, name in self.axes[stage].items() if role in sizes}
        if stage in self.stages and stage != self.online.name:
            step = self.instructions[stage].depth if matrix and stage in self.instructions else 1
            own = {
                a.name: ceil_div(a.extent, step) * step for a in self.stages[stage].reduced
            } | own
        return own

    def _definition(self, rows: int, columns: int, *, matrix: bool) -> Definition:
        longer: dict[str, dict[str, int]] = {}
        for name, stage in self.stages.items():
            spans = self.spans(name, rows, columns, matrix=matrix)
            own = ((stage.axis(axis), span) for axis, span in spans.items())
            extents = ((a, ceil_div(a.extent, n) * n) for a, n in own if a.extent != n)
            longer[name] = {axis.name: n for axis, n in extents if n != axis.extent}
        splits = matrix and self.mixed.name in self.instructions

        def finished(stage: Stage) -> Stage:
            if stage.name not in self.stages:
                return stage
            stage = self._reading_copies(replace(stage, domain=(), bounded=""))
            if splits and stage.name in (self.mixed.name, self.online.name):
                dtype = self.instructions[self.mixed.name].left.dtype
                is_online = stage.name == self.online.name
                return _unscaled(stage, dtype) if is_online else _with_split_weights(stage, dtype)
            return stage

        return padded(self.whole, longer).edited(stage=finished)

    def _reading_copies(self, stage: Stage) -> Stage:
        if not (own := [copy for copy in self.copies if copy.stage == stage.name]):
            return stage
        contraction, (depth,), values = Contraction(stage), self.stages[stage.name].reduced, {}
        for copy in own:
            value, _ = stored(operand := contraction.operands[copy.place])
            if depth != stage.reduced[0]:
                value = where(inside(depth.index, depth.extent), value, 0)
            axes = tuple(replace(stage.axis(name), reduced=False) for name in copy.axes)
            read = Stage(copy.name, axes, (value,))[tuple(axis.index for axis in axes)]
            read = cast(read, operand.value.dtype)
            values[operand] = op("tf32", read) if copy.tf32 else read
        return contraction.with_operands(values)


def _reads_of(reader: Stage, name: str) -> list[Read]:
    return [read for read in reader.reads if read.source.name == name]


def _with_pointwise_reader(definition: Definition, name: str) -> Definition:
    """A launch's root must take each of the online stage's results once, in any order of axes."""
    reader, *others = readers(definition)[name]
    first, *reads = _reads_of(reader, name)
    alike = first.is_plain and all(read.indices == first.indices for read in reads)
    has_each = alike and reader.points == math.prod(first.source.shape)
    if has_each and not (others or reader.reducer):
        return definition
    return cached(definition, name, f"{name}.cache")


def _with_split_weights(mixed: Stage, dtype: DType) -> Stage:
    (count, scale, share, smallest), (weight, value) = SPLITS[dtype], mixed.values[0].children
    axes = tuple(replace(a, reduced=False) for a in mixed.axes if a.name in axes_in(weight))
    pieces, rest = [], weight * scale
    floor = where(weight > 0, Const(smallest, weight.dtype), 0)
    for later in reversed(range(count)):
        piece = rest * (1 - share) if later else rest
        pieces.append(cast(where(piece < floor, floor, piece), dtype))
        rest = rest - cast(pieces[-1], weight.dtype)
    split = Stage(f"{mixed.name}.split", axes, tuple(pieces))
    reads = (Read(split, tuple(a.index for a in axes), field, dtype) for field in range(count))
    whole = reduce(operator.add, (cast(read, weight.dtype) for read in reads))
    return replace(mixed, values=(whole * value,))


def _unscaled(online: Stage, dtype: DType) -> Stage:
    mixed, scale = online.producers[-1], SPLITS[dtype].scale

    def unscaled(node: Expr) -> Expr | None:
        return node * (1 / scale) if isinstance(node, Read) and node.source is mixed else None

    return replace(online, values=rewrite_all(online.values, unscaled)) if scale != 1 else online
