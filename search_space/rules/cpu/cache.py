"""Which operands of a contraction are copied, where, and in which layout."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache, partial

from autotune.compiler.ir.definition import Definition, Input, Stage
from autotune.compiler.ir.expr import Index
from autotune.compiler.ir.extents import most
from autotune.compiler.schedule.footprint import footprint
from autotune.compiler.schedule.plan import Loop, Plan, Tail
from autotune.compiler.transforms.borders import interior_of
from autotune.search_space.analysis.contraction import Contraction, contraction_of
from autotune.search_space.analysis.operands import Operand
from autotune.search_space.defaults.cpu import attention, contractions
from autotune.search_space.rules.loops import PARTITIONED_FROM, plan_of
from autotune.search_space.sketch import Sketch

STACK_BYTES = 352 << 10  # a little under what lowering allows
TRANSPOSED = 4  # rows that one transpose in registers takes
COPIED_ROWS = 8  # rows of a panel packed at a time, so that reads and writes are contiguous
COPIED_PIXELS = 4  # that share a test for borders; on a Zen 3, RGB stems gained 10 to 20%
PARALLEL_ELEMENTS = 16 << 10  # a smaller copy is done before a second core could start
PREFETCHED_ROWS = 16
PANEL_PREFETCHES, NEXT_LINES = (0, 1024, 4096, 16384), (0, 1, 2)
NARROW = ".narrow"
MEANING = "whether this operand is read in place, or packed or padded by each task or as a whole"

# For each copy: its contraction's name, its operand's place, its dimensions, and if it is narrow.
Copies = tuple[tuple[str, int, tuple[Index, ...], bool], ...]


@dataclass(frozen=True)
class Enclosing:
    """A loop around a contraction's terms."""

    loop: Loop
    strides: dict[str, int]  # along the contraction's axes that it divides
    repeats: bool  # it has several iterations


def cache_operands(sketch: Sketch) -> None:
    found = [*filter(None, map(contraction_of, sketch.definition.stages))]
    if not found:
        return
    plan = plan_of(sketch)
    room, copies = STACK_BYTES - sum(footprint(plan).stack_bytes.values()), []
    for contraction in found:
        around = _enclosing(plan, contraction.stage)
        for place, operand in enumerate(contraction.operands):
            sources = (read.source for read in operand.reads)
            if all(isinstance(each, Input) or not sketch[each].place for each in sources):
                copy = _Copy(sketch, contraction, place, around)
                room -= copy.decide(room)
                copies += [copy] if copy.where != "none" else []
    edits = tuple((c.stage.name, c.place, tuple(c.dimensions), c.narrow) for c in copies)
    if edits:
        sketch.edit(_with_copies(sketch.definition, edits))
    for copy in copies:
        copy.schedule()


def _enclosing(plan: Plan, stage: Stage) -> list[Enclosing]:
    """From the task inwards."""
    nest, found = plan[stage.name], list[Enclosing]()
    loops = [x for x in nest.loops if not (x.needs_constant_extent or x.name.endswith(".term"))]
    axes = {axis.name: axis.name for axis in stage.axes}  # each of the nest's, with ours
    while True:
        extents = plan.extents(nest)
        found[:0] = (
            Enclosing(
                loop,
                {axes[piece.axis]: piece.stride for piece in loop.pieces if piece.axis in axes},
                (extents[loop.name] > 1 and not loop.is_task_loop) or loop.sliding,
            )
            for loop in loops
        )
        if not (at := nest.at):
            return found
        axes = {theirs: axes[own] for own, theirs in plan.axis_map(nest).items() if own in axes}
        nest = plan[at[0]]
        loops = list(nest.loops[: nest.depth(at[1]) + 1])


class _Copy:
    """The stage that would pack or pad one operand."""

    def __init__(
        self, sketch: Sketch, contraction: Contraction, place: int, around: list[Enclosing]
    ) -> None:
        self.sketch, self.contraction, self.place = sketch, contraction, place
        self.stage, self.operand = contraction.stage, contraction.operands[place]
        self.name, self.where = f"{self.stage.name}.copy{place}", "none"
        self.narrow = False
        operand, vector = self.operand, sketch[self.stage].vector
        self.dimensions, self.panel = operand.dimensions, 0
        if not operand.has_windows:
            self.dimensions = [Index.of(a) for a in contraction.extents if a in operand.axes]
            if vector in operand.axes and vector in contraction.kept and self._in_step(around):
                self.panel = sketch[self.stage].tile(vector)
        along = (form for form in self.dimensions if form.factor(vector))
        self.innermost = next(along, self.dimensions[-1])
        # A task's copy lies as deep as repeats no work.
        self.at, spans = around[0].loop, {a: most(n) for a, n in contraction.extents.items()}
        for depth, each in enumerate(around):
            follows = each.strides and all(Index.of(a) in self.dimensions for a in each.strides)
            if depth and each.repeats and not follows:
                break
            self.at = each.loop
            spans |= {axis: min(spans[axis], stride) for axis, stride in each.strides.items()}
        lengths = {form: operand.extent(form, spans) for form in self.dimensions}
        usual = {axis: min(spans[axis], int(n)) for axis, n in contraction.extents.items()}
        visits = math.prod(extent / usual[axis] for axis, extent in contraction.extents.items())
        copied = math.prod(operand.extent(form, usual) for form in self.dimensions)
        self.times = visits * copied / operand.elements
        lengths[self.innermost] += -lengths[self.innermost] % (self.panel or 1)
        self.bytes = math.prod(lengths.values()) * operand.value.dtype.size

    def _in_step(self, around: list[Enclosing]) -> bool:
        """Whether every tile along the vector axis starts at a multiple of its width."""
        sketch, own = self.sketch, self.sketch[self.stage]
        exact = all(i.axis for p in sketch.outward(self.stage) for i in p.region.values())
        width, extent = own.tile(own.vector), self.contraction.extents[own.vector]
        along = [each for each in around if own.vector in each.strides]
        strides = (each.strides[own.vector] for each in along)
        shifted = any(each.loop.tail is Tail.SHIFT for each in along)
        return exact and not shifted and all(n % width == 0 or n >= most(extent) for n in strides)

    @property
    def transposes(self) -> bool:
        return self.innermost != self.operand.dimensions[-1]

    def decide(self, room: int) -> int:
        """Choose where the copy is, and return the bytes that it takes of the stack."""
        sketch, operand, vector = self.sketch, self.operand, self.sketch[self.stage].vector
        strided = any(form.factor(vector) > 1 for form in operand.dimensions)
        values = ["whole", "local"] if self.bytes <= room else ["whole"]
        if operand.price(vector) <= 1 or strided:  # otherwise the tile would gather it
            values.append("none")
        given = (sketch, self.contraction, operand, values)
        wanted = attention.copy(*given) or partial(contractions.copy, *given, self.times)
        self.where = sketch.tune(self.stage, f"copy{self.place}", values, wanted, MEANING)
        if self.where == "whole" and operand.narrowest is not operand:
            narrow = contractions.stays_narrow(sketch, self.contraction, operand)
            meaning = "whether the copy keeps its array's narrow dtype, to be widened in registers"
            knob = f"copy{self.place}{NARROW}"
            self.narrow = sketch.tune(self.stage, knob, (False, True), narrow, meaning)
        return self.bytes if self.where == "local" else 0

    def schedule(self) -> None:
        """The copy walks its source in order, with vectors along the tile's vector axis."""
        sketch, own = self.sketch, self.sketch[self.name]
        axes = sketch.stages[self.name].kept
        names = {form: axis.name for form, axis in zip(self.dimensions, axes, strict=True)}
        own.order = [names[form] for form in self.operand.dimensions]
        own.vector, own.lanes = names[self.innermost], sketch[self.stage].lanes
        own.panel, own.unroll = self.panel, {own.vector: max(self.panel // own.lanes, 1)}
        if self.transposes:
            own.unroll[own.order[-1]] = TRANSPOSED
        elif self.panel and own.order[:-1]:
            own.step[own.order[-2]] = COPIED_ROWS
        elif self._pads_short_pixels():
            own.unroll[own.order[-2]], own.partitioned = COPIED_PIXELS, True
        if self.where == "whole":
            outer = own.order[: max(min(len(own.order) - 1, 2), 1)]
            own.task = {axis: max(own.step.get(axis, 1), own.tile(axis)) for axis in outer}
            shared = any(sketch[root].parallel for root in sketch.roots)
            own.parallel = shared and self.operand.elements >= PARALLEL_ELEMENTS
            if self.panel and contractions.is_constant(sketch, self.operand):
                self._prefetch_panels()
            return
        own.at = self.at.stage, self.at.name
        if self.panel and not self.transposes and sketch.bytes > sketch.cpu.caches[1]:
            knob, read = f"copy{self.place}.prefetch", self.operand.source
            meaning = "prefetch distance in rows, while it packs"
            rows = sketch.tune(self.stage, knob, (0, PREFETCHED_ROWS), PREFETCHED_ROWS, meaning)
            own.prefetch = rows * read.source.shape[-1] * read.dtype.size

    def _pads_short_pixels(self) -> bool:
        """Whether one vector holds a pixel, so that testing for borders outweighs copying it."""
        stage, own = self.sketch.stages[self.name], self.sketch[self.name]
        if len(own.order) < 2 or most(stage.axis(own.vector).extent) > own.lanes:
            return False
        is_long = int(stage.axis(own.order[-2]).extent) >= PARTITIONED_FROM * COPIED_PIXELS
        return is_long and bool(interior_of(stage).constraints)

    def _prefetch_panels(self) -> None:
        """Panels that were packed beforehand may have left the caches since."""
        sketch, own, name = self.sketch, self.sketch[self.stage], f"copy{self.place}"
        tune = partial(sketch.tune, self.stage)
        distance, lines = contractions.panel_prefetch(sketch, self.contraction, self.operand)
        meaning = "prefetch distance in bytes, along the packed panels"
        own.prefetch = tune(f"{name}.prefetch", PANEL_PREFETCHES, distance, meaning) or own.prefetch
        meaning = "cache lines of the next block of panels that each step of the sum prefetches"
        own.next_lines = tune(f"{name}.next_lines", NEXT_LINES, lines, meaning)


@lru_cache(maxsize=256)
def _with_copies(definition: Definition, copies: Copies) -> Definition:
    def copied(stage: Stage) -> Stage:
        contraction, values = Contraction(stage), {}
        for name, place, dimensions, narrow in (copy for copy in copies if copy[0] == stage.name):
            operand: Operand = contraction.operands[place]
            operand = operand.narrowest if narrow else operand
            values[operand] = operand.copy(f"{name}.copy{place}", dimensions)[dimensions]
        return contraction.with_operands(values) if values else stage

    return definition.edited(stage=copied)
