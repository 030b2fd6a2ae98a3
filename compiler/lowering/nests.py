"""The main pass: each stage's loops, with the stages that are attached to them."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, reduce

from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Expr, Index, cast
from autotune.compiler.ir.loopir import (
    CACHE_LINE,
    ROWS,
    Assign,
    Barrier,
    Block,
    Buffer,
    Program,
    Scope,
)
from autotune.compiler.ir.reducer import Values
from autotune.compiler.lowering.allocation import allocate
from autotune.compiler.lowering.builder import Builder
from autotune.compiler.lowering.loops import ZERO, LoopContext, LoopEmitter, TileBounds
from autotune.compiler.lowering.pipelining import as_copy, pipelined
from autotune.compiler.lowering.reads import prefetch_gathered, values_at
from autotune.compiler.lowering.reduction import Reduction
from autotune.compiler.lowering.sliding import slide
from autotune.compiler.lowering.split_k import SplitReduction, SplitTask, make_counters
from autotune.compiler.lowering.staging import copy_dense_run
from autotune.compiler.lowering.storage import Storage
from autotune.compiler.lowering.tensor_cores import TensorCores
from autotune.compiler.lowering.threads import Threads
from autotune.compiler.lowering.wide import WideOps
from autotune.compiler.schedule.plan import Loop, Nest, Plan, Role, Tail
from autotune.compiler.transforms.batching import batch_dimensions
from autotune.compiler.transforms.borders import interior_of
from autotune.compiler.transforms.masks import support


def build_nests(plan: Plan) -> Program:
    definition, code = plan.definition, Builder()
    storages: dict[str, Storage] = {}
    for array in definition.arguments:
        scope = Scope.OUTPUT if array in definition.outputs else Scope.INPUT
        scope = Scope.SCALARS if array == definition.scalars else scope
        region = [TileBounds.whole(extent) for extent in array.shape]
        storages[array.name] = Storage.allocate(code, array.fields, region, scope)
        if strides := dict(plan.strides).get(array.name):
            storages[array.name] = storages[array.name].strided(strides)
    buffers = {name: storage.buffers[0] for name, storage in storages.items()}

    def phases(roots: Iterable[Nest]) -> Block:
        for root in roots:
            for _ in _StageLowering(plan, root, Threads(plan, root, code), storages).emit(None):
                pass
        return code.take()

    packers, once = [], plan.packed_once
    for name, nest in once.items():
        body, (packed,) = phases([nest]), storages[nest.name].buffers
        packers.append(([*buffers].index(name), Program((buffers[name], packed), body)))
        buffers[name] = replace(packed, scope=Scope.INPUT)
        storages[nest.name] = replace(storages[nest.name], buffers=(buffers[name],))
    arguments = [*buffers.values()]
    if plan.rows:
        arguments.insert(len(definition.inputs), Buffer(ROWS, DType.i64, 1, Scope.SCALARS))
    body = phases(root for root in plan.roots if root not in once.values())
    instructions = tuple(nest.instruction.name for nest in plan.nests if nest.instruction)
    return Program(tuple(arguments), body, plan.on_gpu, tuple(packers), instructions)


class _StageLowering:
    def __init__(
        self, plan: Plan, nest: Nest, threads: Threads, storages: dict[str, Storage]
    ) -> None:
        self.plan, self.nest, self.threads, self.code = plan, nest, threads, threads.code
        # Set if a reduction inside this stage is split across tasks.
        self.split_task: SplitTask | None = None
        self.storages = storages  # by stage: the storage allocated last, which is the one in scope
        self.point = tuple(axis.index for axis in nest.stage.kept)
        attached = [other for loop in nest.loops for other in plan.attached(loop)]
        self.loop_emitter = LoopEmitter(
            self.code, nest.loops, threads.block if plan.on_gpu else {}, attached
        )
        self.around = [loop.role for loop in plan.threads_around(nest)]
        self.consumer_present: Expr | None = None
        self.pipeline_storage: Storage | None = None

    def emit(
        self, consumer: LoopContext | None, split_task: SplitTask | None = None
    ) -> Iterator[None]:
        """Compute the region that the consumer needs, and yield where the result may be read."""
        stage, at = self.nest.stage, self._place(consumer)
        region = [at.axis_bounds[axis.name] for axis in stage.kept]
        if self.nest.cooperative:  # `tidy` has given loops to all but the dense runs
            (source,) = stage.sources
            self.storages[stage.name] = copy_dense_run(self.threads, self.storages[source], region)
            yield
            return
        storage = self.storages[stage.name] = self._storage(region)
        shared = storage.buffers[0].scope is Scope.SHARED
        if any(axis.extent == 0 for axis in stage.kept):
            yield
        elif split_task and self.nest.parallel:
            parts = SplitReduction(self._reduction(), self.threads, self.around, split_task)
            yield from parts.emit(at, storage, self._fill_part)
        else:
            if shared and self.code.repeats:  # the previous iteration's readers must be done
                self.code.add(Barrier())
            for inner in self.loop_emitter.begin(at):
                self._fill(self.nest.loops, inner)
                if stage.reducer:
                    self.threads.allreduce(self._reduction(), self.nest.loops, inner, storage)
            if shared:
                self.code.add(Barrier())
            yield

    def _place(self, consumer: LoopContext | None) -> LoopContext:
        """The context whose bounds are the region of this stage that the consumer needs."""
        plan, nest, axis_bounds = self.plan, self.nest, self._whole()
        if consumer is None:
            return LoopContext(axis_bounds)
        assert nest.at
        extents = {axis.name: axis.extent for axis in plan[nest.at[0]].stage.axes}
        for axis, interval in plan.regions[nest.name].items():
            extent, swept = axis_bounds[axis].span, TileBounds.swept(interval, consumer.axis_bounds)
            above = interval.low + interval.span(extents) - extent
            axis_bounds[axis] = swept.clipped(self.code, extent, -interval.low, above)
        if nest.rounds_up:
            for axis, span in plan.spans(nest).items():
                axis_bounds[axis] = TileBounds.whole(span, axis_bounds[axis].start)
        self.consumer_present = consumer.present
        return LoopContext(axis_bounds)

    def _in_buffer(self, consumer: LoopContext, buffer_index: Index) -> LoopContext:
        """For a pipelined stage, bring the buffer with this index into scope."""
        at = self._place(consumer)
        region = tuple(at.axis_bounds[axis.name] for axis in self.nest.stage.kept)
        self.pipeline_storage = self.pipeline_storage or self._storage(region)
        self.storages[self.nest.name] = replace(
            self.pipeline_storage, region=region, team=buffer_index
        )
        return at

    def _whole(self) -> dict[str, TileBounds]:
        plan, stage = self.plan, self.nest.stage
        axis_bounds = {axis.name: TileBounds.whole(axis.extent) for axis in stage.axes}
        if plan.rows and stage.name in (dimensions := batch_dimensions(plan.definition)):
            inside = (nest for nest in plan.phase(self.nest) if nest.name in dimensions)
            tile = max(plan.tile(n, n.stage.kept[dimensions[n.name]].name) for n in inside)
            axis = stage.kept[dimensions[stage.name]]
            axis_bounds[axis.name] = TileBounds.batched(axis.extent, plan.rows, tile)
        return axis_bounds

    def _storage(self, region: Sequence[TileBounds]) -> Storage:
        plan, nest = self.plan, self.nest
        if nest.in_output or plan.is_output(nest):
            return self.storages[plan.output.name if nest.in_output else nest.name]
        return allocate(plan, nest, self.threads, region)

    def _fill(self, loops: Sequence[Loop], at: LoopContext) -> None:
        storage = self.storages[self.nest.name]
        if self.nest.stage.reducer:
            self._reduction().run(loops, at, storage)
        elif loops:
            for inner in self._descend(loops[0], at):
                self._fill(loops[1:], inner)
        else:
            if storage.buffers[0].scope is Scope.OUTPUT:
                storage = replace(
                    storage, ahead=0 if self.nest.non_temporal else self.nest.prefetch
                )
            places, values = storage.at(self.point, at), self._values(at)
            places = tuple(replace(place, non_temporal=self.nest.non_temporal) for place in places)
            stored = tuple(cast(v, place.dtype) for v, place in zip(values, places, strict=True))
            copy = (
                as_copy(places[0], stored[0]) if self.pipeline_storage and not places[1:] else None
            )
            with self.code.only_if(*self._writers(places[0].buffer.scope, at)):
                self.code.add(copy or Assign(places, stored))

    def _writers(self, scope: Scope, at: LoopContext) -> list[Expr | None]:
        """The conditions that pick one GPU thread to store an element that several hold."""
        if scope is Scope.LOCAL or self.nest.has(Role.THREADS):
            return []
        bound = [*self.around, *(loop.role for loop in self.nest.loops if loop.threaded)]
        outside = None if scope is Scope.SHARED else self.consumer_present
        return [at.present, outside, self.threads.is_writer(bound)]

    def _fill_part(self, at: LoopContext, part: Index) -> None:
        parallel, *loops = self.nest.loops
        for inner in self.loop_emitter.enter(parallel, at, part):
            for ready in self._attached(self.plan.attached(parallel), inner):
                self._fill(loops, ready)

    def _reduction(self) -> Reduction:
        nest, reducer, width = self.nest, self.nest.stage.reducer, self.threads.shape[0]
        assert reducer
        wide_ops = WideOps.of(self.plan, nest, self.code, width) if reducer.wide else None
        own, cores = self.storages[nest.name], TensorCores(self.threads, self.storages)
        return Reduction(
            nest, reducer, self.loop_emitter, self._descend, self._values, own, wide_ops, cores
        )

    def _descend(self, loop: Loop, at: LoopContext) -> Iterator[LoopContext]:
        """Emit a loop, and at the top of its body the stages that are attached to it."""
        stages = self.plan.attached(loop)
        if stages and stages[0].pipeline_stages > 1:
            bodies = self._pipelined(loop, stages, at)
        elif stages and loop.sliding:
            bodies = self._sliding(loop, stages, at)
        else:
            serial = partial(self.loop_emitter.iterate, skew=self._skew(loop, at))
            iterate = self._tasks if loop.is_task_loop else serial
            iterations = iterate(loop, at)
            iterations = self._unmasked(loop, iterations) if stages else iterations
            bodies = (body for inner in iterations for body in self._attached(stages, inner))
        for body in bodies:
            yield from self._partitioned(body) if loop.partitioned else [body]

    def _unmasked(self, loop: Loop, iterations: Iterator[LoopContext]) -> Iterator[LoopContext]:
        """Skip the iterations of a reduced loop in which a mask leaves nothing to reduce."""
        is_plain = loop.reduced and loop.role is Role.SERIAL and not self.plan.on_gpu
        forms = support(self.nest.stage) if is_plain else []
        for at in iterations:
            moving = (form for form in forms if any(form.factor(p.axis) for p in loop.pieces))
            with self.code.only_if(*(at.greatest(form) >= 0 for form in moving)):
                yield at

    def _skew(self, loop: Loop, at: LoopContext) -> Index:
        """How far into a cache line a row starts, if shifted tiles can make its stores aligned."""
        if not (self.nest.non_temporal and loop.tail is Tail.SHIFT):
            return ZERO
        (first,) = self.storages[self.nest.name].at(self.point, at)
        line, (piece,) = CACHE_LINE // first.dtype.size, loop.pieces
        along_rows = piece.axis == self.nest.stage.kept[-1].name and not piece.stride % line
        return self.code.wrapped(first.index, line) if along_rows else ZERO

    def _partitioned(self, at: LoopContext) -> Iterator[LoopContext]:
        """Emit what follows twice: for points that are all in the interior, and for any others."""
        tests = [*map(at.least, interior_of(self.nest.stage).constraints)]
        if at.interior or not tests or any(not t.terms and t.offset < 0 for t in tests):
            yield at
            return
        holds = [self.code.let("clear", test >= 0) for test in tests if test.terms]
        inside = self.code.let("interior", reduce(operator.and_, holds)) if holds else None
        with self.code.only_if(inside):
            yield replace(at, interior=True)
        if inside:
            with self.code.only_if(~inside):
                yield at

    def _sliding(self, loop: Loop, nests: list[Nest], at: LoopContext) -> Iterator[LoopContext]:
        stages = {n.name: _StageLowering(self.plan, n, self.threads, self.storages) for n in nests}
        wholes = {name: stage._place(at) for name, stage in stages.items()}

        def compute(nest: Nest, axis: str, rows: TileBounds) -> None:
            stage, whole = stages[nest.name], wholes[nest.name]
            for inner in stage.loop_emitter.begin(whole.moved(axis, rows)):
                stage._fill(nest.loops, inner)

        for name, stage in stages.items():
            self.storages[name] = stage._rolling_buffer(wholes[name])
        yield from slide(self.plan, self.loop_emitter, loop, at, wholes, compute)

    def _rolling_buffer(self, whole: LoopContext) -> Storage:
        folds, kept = self.plan.folds(self.nest), [axis.name for axis in self.nest.stage.kept]
        region = [TileBounds.whole(folds[a]) if a in folds else whole.axis_bounds[a] for a in kept]
        storage = self._storage(region)
        for axis in folds:
            storage = replace(storage, fold=(kept.index(axis), self.code.wrapped))
        return storage

    def _pipelined(self, loop: Loop, nests: list[Nest], at: LoopContext) -> Iterator[LoopContext]:
        stages = [_StageLowering(self.plan, nest, self.threads, self.storages) for nest in nests]

        def fetch(consumer: LoopContext, buffer_index: Index) -> None:
            for stage in stages:
                for inner in stage.loop_emitter.begin(stage._in_buffer(consumer, buffer_index)):
                    stage._fill(stage.nest.loops, inner)

        for inner, buffer_index in pipelined(
            self.loop_emitter, loop, at, nests[0].pipeline_stages, fetch
        ):
            for stage in stages:
                stage._in_buffer(inner, buffer_index)
            yield inner

    def _tasks(self, loop: Loop, at: LoopContext) -> Iterator[LoopContext]:
        """Emit a loop over cores or blocks. A split reduction inside multiplies its trip count."""
        code, parts = self.code, 1
        for nest in self.plan.split_reductions(self.nest):
            parts = max(self.plan.extents(nest)[nest.loops[0].name], 1)
        rows = next((piece for piece in loop.pieces if at.axis_bounds[piece.axis].tile), None)
        batch = at.axis_bounds[rows.axis].batch(rows) if rows else None
        loop = replace(loop, pieces=tuple(piece for piece in loop.pieces if piece != rows))
        groups = at.extents([loop])[loop.name]
        most = groups * (batch.most(self.plan.rows or 0) if batch else 1)
        counters = make_counters(code, most, zeroed=self.plan.on_gpu) if parts > 1 else None
        block, trip_count = self.threads.shape if self.plan.on_gpu else None, Index(groups * parts)
        with code.loop(loop.name, trip_count, parallel=True, threads=block, batch=batch) as task:
            self.threads.begin(self.loop_emitter)
            group, part = self.loop_emitter.divmod(task, parts)
            self.split_task = SplitTask(counters, group, part, parts) if counters else None
            chunk, group = self.loop_emitter.divmod(group, groups) if rows else (None, group)
            chunks = self.loop_emitter.enter_batch(rows, at, chunk) if rows and chunk else [at]
            for each in chunks:
                yield from self.loop_emitter.enter(loop, each, group)

    def _attached(self, stages: list[Nest], at: LoopContext) -> Iterator[LoopContext]:
        with ExitStack() as computed:
            for nest in stages:
                stage = _StageLowering(self.plan, nest, self.threads, self.storages)
                computed.enter_context(contextmanager(stage.emit)(at, self.split_task))
            yield at

    def _values(self, at: LoopContext) -> Values:
        """The stage's values at `at`.

        Only an input that it reads about once is worth prefetching.
        """
        stage, storages, ahead = self.nest.stage, dict(self.storages), self.nest.prefetch
        if ahead:
            for source in self.plan.definition.inputs:
                indices = (i for read in stage.reads if read.source == source for i in read.indices)
                linear = all(isinstance(index, Index) for index in indices)
                if linear and 2 * source.type.elements > stage.points:
                    storages[source.name] = replace(storages[source.name], ahead=ahead)
            prefetch_gathered(self.code, stage, self.storages, at, ahead, self._whole())
        values = interior_of(stage).values if at.interior else stage.values
        return values_at(self.code, values, storages, at, masks=not self.loop_emitter.on_gpu)
