"""From a sketch to a plan. Every stage has these loops, less those that divide nothing.

part                     a reduction's pieces for different cores
task                     a root's kept axes, fused          <- stages at "task"
  block                  blocks for a cache: kept axes, then reduced ones
    step, term           one tile at a time, kept and then reduced axes   <- stages at "step"
      inner              the rest of a step that is larger than this stage's own tile
        repeat, matrix, stream, unroll, thread, lane        the register tile

On a GPU a task is a block, and a step's threads enclose the stages that are computed at it.
"""

from __future__ import annotations

from dataclasses import replace

from autotune.compiler.ir.definition import Stage
from autotune.compiler.ir.expr import Index, nodes
from autotune.compiler.ir.extents import most
from autotune.compiler.ir.loopir import CACHE_LINE
from autotune.compiler.schedule.layout import Layout
from autotune.compiler.schedule.plan import Loop, Nest, Piece, Plan, Role, Tail
from autotune.compiler.transforms.borders import interior_of
from autotune.search_space.analysis.contraction import contraction_of, has_sides
from autotune.search_space.analysis.costs import readers
from autotune.search_space.analysis.strides import quotient_in
from autotune.search_space.sketch import Level, Sketch
from autotune.search_space.streaming import has_whole_lines

FEW_VECTORS = 4  # of a tile, up to which each number of them in a tail gets code of its own
PARTITIONED_FROM = 8  # tiles along the vector axis; with fewer, most are at a border


def plan_of(sketch: Sketch) -> Plan:
    builders: dict[str, _NestBuilder] = {}
    nests = []
    for stage in reversed(sketch.definition.stages):
        own = sketch[stage]
        builders[stage.name] = builder = _NestBuilder(sketch, stage)
        at = own.at
        if own.place:
            at = own.place.consumer, builders[own.place.consumer].holders[own.place.level]
        nests.append(
            Nest(
                stage,
                Nest.plain(stage).loops if own.cooperative else tuple(builder.loops),
                at,
                two_pass=own.two_pass,
                prefetch=int(own.prefetch),
                next_lines=own.next_lines,
                non_temporal=own.non_temporal,
                in_output=own.in_output,
                layout=Layout.vector_innermost(
                    int(own.panel), own.padding, _row_multiple(sketch, stage)
                ),
                cooperative=own.cooperative,
                pipeline_stages=own.pipeline_stages,
            )
        )
    return Plan(sketch.definition, tuple(reversed(nests)))


class _NestBuilder:
    def __init__(self, sketch: Sketch, stage: Stage) -> None:
        self.sketch, self.stage, self.own = sketch, stage, sketch[stage]
        self.loops: list[Loop] = []
        self.holders: dict[Level, str] = {}  # the loop that each level's stages are computed at
        self._strides: dict[str, int] = {}  # of the innermost loop so far along each axis
        self._reduced = [axis.name for axis in stage.reduced]
        self._kept = self.own.order or [axis.name for axis in stage.kept]
        self._depth = self.own.instruction.depth if self.own.instruction else 1
        self._outer_loops()
        self._steps()
        self._tile()

    def _outer_loops(self) -> None:
        own, parallel = self.own, Role.BLOCK if self.sketch.on_gpu else Role.PARALLEL
        for axis, size in own.part.items():
            self._add(axis, "part", size, parallel)
        if not (own.place or own.at):
            extents = {axis.name: max(most(axis.extent), 1) for axis in self.stage.kept}
            axes = self._kept
            if self.sketch.on_gpu and self.sketch.definition.symbols:  # whole axes need no chunks
                axes = [axis for axis in axes if axis in own.task] or axes[-1:]
            if scan := self.stage.scan:  # innermost, so that a carry holds one task's columns
                axes = [*(axis for axis in axes if axis != scan.axis), scan.axis]
            self._strides |= {axis: int(own.task.get(axis, extents[axis])) for axis in axes}
            pieces = tuple(Piece(axis, self._strides[axis], (0,)) for axis in axes)
            role = parallel if own.parallel else Role.SERIAL
            self.loops.append(Loop(self.stage.name, "task", pieces, False, role))
        for axis in (axis for axis in (*self._kept, *self._reduced) if axis in own.block):
            self._add(axis, "block", own.block[axis], always=True)

    def _steps(self) -> None:
        own, axes, done = self.own, [*self._kept, *self._reduced], frozenset[str]()
        for level in self.sketch.levels(self.stage):
            new = [axis for axis in axes if axis in level - done]
            new = new if new or self.loops else axes[:1]
            for axis in new:
                size = own.tile(axis) if self.sketch.on_gpu else own.step.get(axis, 1)
                self._step(axis, size, always=True)
            for axis in (axis for axis in new if axis in own.threads):
                self._in_tile(axis)
            if self._slides(level):
                self.loops[-1] = replace(self.loops[-1], sliding=True)
            self.holders[level], done = self.loops[-1].name, level
        for axis in (axis for axis in axes if axis in done and axis != own.vector):
            self._add(axis, "inner", own.tile(axis))
        rest = [axis for axis in axes if axis not in done]
        for axis in (axis for axis in rest if axis in self._kept):
            self._step(axis, max(own.step.get(axis, 1), own.tile(axis)))
        for axis in self._kept:
            self._add(axis, "inner", own.tile(axis))
        if not (self.sketch.on_gpu or own.closed):
            self._mark_borders()
        for axis in self._reduced:
            self._add(axis, "inner" if axis in done else "term", own.tile(axis) * self._depth)

    def _tile(self) -> None:
        own = self.own
        for axis in self._reduced if own.in_order else ():
            self._add(axis, "repeat", own.width(axis) * self._depth, Role.REPEAT)
            self._add(axis, "matrix", own.width(axis), Role.MATRIX)
        kept = sorted(self._kept, key=own.vector.__eq__)
        for axis in kept if own.in_order else (*kept, *self._reduced):
            self._in_tile(axis)
        if shared := [loop for loop in self.loops if loop.role is Role.THREADS]:  # they are fused
            self.loops = [loop for loop in self.loops if loop not in shared]
            pieces = tuple(loop.pieces[0] for loop in shared)
            self.loops.append(Loop(self.stage.name, "threads", pieces, False, Role.THREADS))
        self._add(own.vector, "lane", 1, Role.VECTOR)

    def _in_tile(self, axis: str) -> None:
        own, (threads, role) = self.own, self.own.threads.get(axis, (1, None))
        width = own.width(axis)
        stream = own.unroll.get(axis, 1) * threads * width
        self._add(axis, "stream", stream, Role.UNROLL, apart=True)
        self._add(axis, "unroll", threads * width, Role.UNROLL)
        if role and not any(loop.name == f"{axis}.thread" for loop in self.loops):
            self._add(axis, "thread", width, role, always=True)

    def _step(self, axis: str, size: int, *, always: bool = False) -> None:
        kind = "term" if axis in self._reduced else "step"
        self._add(axis, kind, min(size, self._strides.get(axis, size)), always=always)

    def _add(
        self,
        axis: str,
        kind: str,
        stride: int,
        role: Role = Role.SERIAL,
        *,
        apart: bool = False,
        always: bool = False,
    ) -> None:
        stride = int(stride)
        if always or stride < self._strides.get(axis, stride + 1):
            own, reduced = self.own, axis in self._reduced
            pieces = (Piece(axis, stride, (len(self.loops),)),)
            tail = Tail.ROUND_UP if own.rounds_up and not reduced else Tail.PEEL
            if role is Role.UNROLL and self._has_versions(axis):
                tail = Tail.VERSION
            loop = Loop(self.stage.name, f"{axis}.{kind}", pieces, reduced, role, apart, tail)
            if own.instruction and role is Role.MATRIX:
                loop = replace(loop, instruction=own.instruction.name)
            self.loops.append(loop)
            self._strides[axis] = stride

    def _has_versions(self, axis: str) -> bool:
        """Whether a CPU's contraction has its tile's rows, or its few vectors, on a ragged axis."""
        sketch, stage, own = self.sketch, self.stage, self.own
        if sketch.on_gpu or axis not in stage.ragged or axis not in self._kept:
            return False
        if self._is_in_lanes(stage, axis):
            few = max(own.step.get(axis, 1), own.tile(axis)) <= FEW_VECTORS * own.lanes
            # Tiled attention has ragged rows already. With both, it took thrice as long to build.
            if not (axis == own.vector and few) or sketch.tiled:
                return False
        return any(map(has_sides, sketch.inside(stage)))

    def _is_in_lanes(self, stage: Stage, axis: str) -> bool:
        """Whether it is the vector axis of the stage, or of a contraction inside it."""
        sketch = self.sketch
        if sketch[stage].vector == axis and (stage is self.stage or has_sides(stage)):
            return True
        inner = zip(sketch.children(stage), sketch.places(stage), strict=True)
        return any(
            self._is_in_lanes(child, own)
            for child, place in inner
            for own, theirs in place.axes.items()
            if theirs == axis
        )

    def _slides(self, level: Level) -> bool:
        """Whether the innermost loop of a level has halos to reuse, in buffers that can roll."""
        sketch, axis = self.sketch, self.loops[-1].pieces[0].axis
        pairs = zip(sketch.children(self.stage), sketch.places(self.stage), strict=True)
        here = [(child, place) for child, place in pairs if place.level == level]
        if not (level and any(axis in place.overlapping for _, place in here)):
            return False
        for child, place in here:
            own = next(own for own, theirs in place.axes.items() if theirs == axis)
            dimension = [each.name for each in child.kept].index(own)
            for reader in readers(sketch.definition)[child.name]:
                indices = (r.indices[dimension] for r in reader.reads if r.source is child)
                forms = (node for node in nodes(*indices) if isinstance(node, Index))
                if any(form.factor(sketch[reader].vector) for form in forms):
                    return False
            if own == sketch[child].vector:
                return False
        return True

    def _mark_borders(self) -> None:
        """Partition the innermost loop over tiles, and shift its tail, where those pay."""
        sketch, stage, own, loop = self.sketch, self.stage, self.own, self.loops[-1]
        if loop.role is not Role.SERIAL:
            return
        is_plain = not (own.panel or any(each.reduced for each in self.loops))
        along = is_plain and [piece.axis for piece in loop.pieces] == [own.vector]
        is_long = along and stage.axis(own.vector).extent >= PARTITIONED_FROM * own.tile(own.vector)
        if own.partitioned or (is_long and interior_of(stage).constraints):
            self.loops[-1] = loop = replace(loop, partitioned=True)
        if not along:
            return
        root = sketch.root_of(stage)
        products = (c for s in sketch.inside(root) if (c := contraction_of(s)) and c.sides)
        holds_another = any(config.in_output for config in sketch.configs.values())
        aligns = own.non_temporal and not has_whole_lines(stage)
        indices = (i for s in sketch.inside(stage) for read in s.reads for i in read.indices[-1:])
        in_step = any(products) or holds_another or any(map(quotient_in, indices))
        if (aligns or sketch.has_halos(root)) and not in_step:
            self.loops[-1] = replace(loop, tail=Tail.SHIFT)


def _row_multiple(sketch: Sketch, stage: Stage) -> int:
    """Rows with a halo are padded to whole cache lines, so that each starts at one."""
    own = sketch[stage]
    if stage.reducer or own.in_output or not (own.place and own.place.overlapping):
        return 1
    return CACHE_LINE // stage.type.dtype.size
