"""The main pass: each stage's loops, with the stages that are attached to them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, reduce

from autotune.compiler.ir.definition import Definition, Indices
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Dot, Expr, Index, Size, cast, nodes
from autotune.compiler.ir.extents import Quotient, atoms_in, is_dynamic, most, symbolic
from autotune.compiler.ir.loopir import (
    CACHE_LINE,
    SIZES,
    Assign,
    Barrier,
    Block,
    Buffer,
    Chunks,
    Program,
    Scope,
)
from autotune.compiler.ir.reducer import Values
from autotune.compiler.lowering.allocation import allocate
from autotune.compiler.lowering.builder import Builder
from autotune.compiler.lowering.context import ZERO, Limit, LoopContext, TileBounds
from autotune.compiler.lowering.loops import LoopEmitter
from autotune.compiler.lowering.masking import unmasked
from autotune.compiler.lowering.pipelining import as_copy, pipelined
from autotune.compiler.lowering.reads import prefetch_gathered, values_at
from autotune.compiler.lowering.reduction import Reduction
from autotune.compiler.lowering.scan import ScanLowering
from autotune.compiler.lowering.scatter import ScatterLowering
from autotune.compiler.lowering.sliding import slide
from autotune.compiler.lowering.split_k import SplitReduction, SplitTask, make_counters
from autotune.compiler.lowering.staging import copy_dense_run
from autotune.compiler.lowering.storage import Storage
from autotune.compiler.lowering.tensor_cores import TensorCores
from autotune.compiler.lowering.threads import Threads
from autotune.compiler.lowering.wide import WideOps
from autotune.compiler.schedule.plan import Loop, Nest, Piece, Plan, Role, Strides, Tail
from autotune.compiler.transforms.borders import interior_of
from autotune.compiler.transforms.masks import inside_domain


def build_nests(plan: Plan) -> Program:
    definition, code = plan.definition, Builder()
    storages: dict[str, Storage] = {}
    for array in definition.arguments:
        scope = Scope.OUTPUT if array in definition.outputs else Scope.INPUT
        scope = Scope.SCALARS if array == definition.scalars else scope
        region = [TileBounds.whole(extent) for extent in array.shape]
        storages[array.name] = Storage.allocate(code, array.fields, region, scope)
        if strides := dict(plan.strides).get(array.name) or _dynamic_strides(array.shape):
            storages[array.name] = storages[array.name].strided(strides)
    buffers = {name: storage.buffers[0] for name, storage in storages.items()}

    for table in definition.tables:
        own, name = table.type, code.unique(table.name)
        held = Buffer(name, own.dtype.stored, own.elements, Scope.INPUT, table.data)
        region = [TileBounds.whole(extent) for extent in table.shape]
        storages[table.name] = Storage((held,), tuple(region))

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
    if symbols := definition.symbols:
        sizes = Buffer(SIZES, DType.i64, len(symbols), Scope.SCALARS)
        arguments.insert(len(definition.inputs), sizes)
    body = phases(root for root in plan.roots if root not in once.values())
    instructions = tuple(nest.instruction.name for nest in plan.nests if nest.instruction)
    terms = (nest.stage.values[0] for nest in plan.nests)
    instructions += tuple(term.name for term in terms if isinstance(term, Dot))
    elements = tuple(symbolic(output.points) for output in definition.outputs)
    needs = (instructions, symbols, _quotients(definition), elements)
    return Program(tuple(arguments), body, plan.on_gpu, tuple(packers), *needs)


def _dynamic_strides(shape: Sequence[int]) -> Strides:
    """A caller's array is dense at each size. A stage's own storage is laid out for the largest."""
    if not any(map(is_dynamic, shape[1:])):
        return None
    return tuple(math.prod(shape[place + 1 :]) for place in range(len(shape)))


def _quotients(definition: Definition) -> tuple[Quotient, ...]:
    stages = definition.stages if definition.symbols else ()
    extents = [extent for source in definition.inputs for extent in source.shape]
    extents += (axis.extent for stage in stages for axis in stage.axes)
    extents += (n.extent for s in stages for n in nodes(*s.values) if isinstance(n, Size))
    return tuple(dict.fromkeys(atom for atom in atoms_in(*extents) if isinstance(atom, Quotient)))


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
            self.code, nest, threads.block if plan.on_gpu else {}, attached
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
        at = self._in_domain(at, consumer.limit if consumer else None)
        if self.nest.cooperative:  # `tidy` has given loops to all but the dense runs
            (source,) = stage.sources
            self.storages[stage.name] = copy_dense_run(self.threads, self.storages[source], region)
            yield
            return
        storage = self.storages[stage.name] = self._storage(region)
        shared = storage.buffers[0].scope is Scope.SHARED
        if any(axis.extent == 0 for axis in stage.kept):
            yield
        elif stage.scan or stage.scatter:
            emitter, whole = self.loop_emitter, self.storages[stage.name]
            lowering = (
                ScanLowering(self.nest, emitter, self.threads, self._values, self._store)
                if stage.scan
                else ScatterLowering(self.nest, emitter, self._values, whole)
            )
            for inner in emitter.begin(at):
                lowering.run(inner, self._tasks)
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
        plan, nest = self.plan, self.nest
        axis_bounds = {axis.name: TileBounds.whole(axis.extent) for axis in nest.stage.axes}
        if consumer is None:
            return LoopContext(axis_bounds)
        assert nest.at
        extents = {axis.name: axis.extent for axis in plan[nest.at[0]].stage.axes}
        for axis, interval in plan.regions[nest.name].items():
            extent = nest.stage.axis(axis).extent
            swept = TileBounds.swept(interval, consumer.axis_bounds)
            above = most(interval.low + interval.span(extents) - extent)
            axis_bounds[axis] = swept.clipped(self.code, extent, -interval.low, above)
        if nest.rounds_up:
            for axis in (own.name for own in nest.stage.kept):
                axis_bounds[axis] = TileBounds.whole(
                    plan.spans(nest)[axis], axis_bounds[axis].start
                )
        self.consumer_present = consumer.present
        return LoopContext(axis_bounds)

    def _in_domain(self, at: LoopContext, outer: Limit | None) -> LoopContext:
        """Stop the bounded axis after the last point that the stage's region needs.

        A producer's region covers its consumer's, so it stops no earlier. One that is computed
        inside a bounded stage has a smaller region, and so takes that stage's limit.
        """
        code, stage, axis = self.code, self.nest.stage, self.nest.stage.bounded
        if not axis:
            return replace(at, limit=outer)
        bounds, limit = at.axis_bounds[axis], outer or Limit(Index(stage.axis(axis).extent), False)
        if not self.nest.at or axis in self.plan.regions[stage.name]:  # or a consumer has cut it
            return replace(at, limit=limit)
        if not outer:
            ends = [form.plus(Index.of(axis)).plus(1) for form in stage.domain]
            end = reduce(partial(code.extreme, min), map(at.greatest, ends), limit.end)
            limit = Limit(
                code.extreme(max, end, Index(1)), at.least(ends[0]) == at.greatest(ends[0])
            )
        clipped = bounds.ragged_part(ZERO, limit.end, range(1, bounds.most + 1), bounds.span)
        return replace(at.moved(axis, clipped), limit=limit)

    def _in_buffer(self, consumer: LoopContext, buffer_index: Index) -> LoopContext:
        """For a pipelined stage, bring the buffer with this index into scope."""
        at = self._place(consumer)
        region = tuple(at.axis_bounds[axis.name] for axis in self.nest.stage.kept)
        self.pipeline_storage = self.pipeline_storage or self._storage(region)
        self.storages[self.nest.name] = replace(
            self.pipeline_storage, region=region, team=buffer_index
        )
        return at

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
            self._store(at, self.point, self._values(at))

    def _store(self, at: LoopContext, point: Indices, values: Values) -> None:
        storage, non_temporal = self.storages[self.nest.name], self.nest.non_temporal
        if storage.buffers[0].scope is Scope.OUTPUT:
            storage = replace(storage, ahead=0 if non_temporal else self.nest.prefetch)
        places = tuple(replace(own, non_temporal=non_temporal) for own in storage.at(point, at))
        stored = tuple(cast(v, place.dtype) for v, place in zip(values, places, strict=True))
        copy = as_copy(places[0], stored[0]) if self.pipeline_storage and not places[1:] else None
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
        for inner in self.loop_emitter.enter_part(parallel, at, part):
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
        at = unmasked(self.loop_emitter, self.nest, loop, at) if stages else at
        if any(nest.pipeline_stages > 1 for nest in stages):
            bodies = self._pipelined(loop, stages, at)
        elif stages and loop.sliding:
            bodies = self._sliding(loop, stages, at)
        else:
            serial = partial(self.loop_emitter.iterate, skew=self._skew(loop, at))
            iterate = self._tasks if loop.is_task_loop else serial
            bodies = (body for inner in iterate(loop, at) for body in self._attached(stages, inner))
        for body in bodies:
            yield from self._partitioned(body) if loop.partitioned else [body]

    def _skew(self, loop: Loop, at: LoopContext) -> Index:
        """How far into a cache line a row starts, if shifted tiles can make its stores aligned."""
        if not (self.nest.non_temporal and loop.tail is Tail.SHIFT):
            return ZERO
        (first,) = self.storages[self.nest.name].at(self.point, at)
        line, (piece,) = CACHE_LINE // first.dtype.size, loop.pieces
        along_rows = piece.axis == self.nest.stage.kept[-1].name and not piece.stride % line
        is_static = not any(map(is_dynamic, self.nest.stage.shape[1:]))
        return self.code.wrapped(first.index, line) if along_rows and is_static else ZERO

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
        early = [nest for nest in nests if nest.pipeline_stages > 1]
        stages = [_StageLowering(self.plan, nest, self.threads, self.storages) for nest in early]

        def fetch(consumer: LoopContext, buffer_index: Index) -> None:
            for stage in stages:
                for inner in stage.loop_emitter.begin(stage._in_buffer(consumer, buffer_index)):
                    stage._fill(stage.nest.loops, inner)

        for inner, buffer_index in pipelined(
            self.loop_emitter, loop, at, early[0].pipeline_stages, fetch
        ):
            for stage in stages:
                stage._in_buffer(inner, buffer_index)
            yield from self._attached([nest for nest in nests if nest not in early], inner)

    def _tasks(self, loop: Loop, at: LoopContext) -> Iterator[LoopContext]:
        """Emit a loop over cores or blocks. A split reduction inside multiplies its trip count."""
        code, parts = self.code, 1
        for nest in self.plan.split_reductions(self.nest):
            parts = max(self.plan.extents(nest)[nest.loops[0].name], 1)
        chunks = {
            piece: Chunks(symbolic(extent), self._chunk_tile(piece), piece.stride)
            for piece in loop.pieces
            if is_dynamic(extent := self.nest.stage.axis(piece.axis).extent)
            and (piece.stride < most(extent) or self._chunk_tile(piece) > 1)
        }
        fixed = replace(loop, pieces=tuple(piece for piece in loop.pieces if piece not in chunks))
        groups = at.extents([fixed])[loop.name]
        room = groups * math.prod(axis.most for axis in chunks.values())
        counters = make_counters(code, room, zeroed=self.plan.on_gpu) if parts > 1 else None
        block, trip_count = self.threads.shape if self.plan.on_gpu else None, Index(groups * parts)
        dynamic = tuple(chunks.values())
        with code.loop(loop.name, trip_count, parallel=True, threads=block, chunks=dynamic) as task:
            self.threads.begin(self.loop_emitter)
            group, part = self.loop_emitter.divmod(task, parts)
            self.split_task = SplitTask(counters, group, part, parts) if counters else None
            yield from self.loop_emitter.enter(loop, at, group, chunks)

    def _chunk_tile(self, piece: Piece) -> int:
        """What a task's share of a dynamic axis must be a multiple of.

        Any share will do, unless it could leave a GPU thread only some of its elements.
        """
        plan, extent = self.plan, self.nest.stage.axis(piece.axis).extent
        along = {self.nest.name: piece.axis}
        for nest in reversed(plan.phase(self.nest)):
            for own, theirs in plan.axis_map(nest).items():
                if nest.at and theirs == along.get(nest.at[0]):
                    along[nest.name] = own
        loops = (
            x for name, axis in along.items() for x in plan[name].loops if x.pieces[0].axis == axis
        )
        if not any(loop.threaded and extent % loop.pieces[0].stride for loop in loops):
            return 1
        tile = max(plan.tile(plan[name], axis) for name, axis in along.items())
        return tile if piece.stride >= most(extent) else math.gcd(tile, piece.stride)

    def _attached(self, stages: list[Nest], at: LoopContext) -> Iterator[LoopContext]:
        with ExitStack() as computed:
            for nest in stages:
                stage = _StageLowering(self.plan, nest, self.threads, self.storages)
                computed.enter_context(contextmanager(stage.emit)(at, self.split_task))
            yield at

    def _values(self, at: LoopContext, parts: Values = ()) -> Values:
        """The stage's values at `at`, or some `parts` of them.

        Only an input that it reads about once is worth prefetching.
        """
        stage, storages, ahead = self.nest.stage, dict(self.storages), self.nest.prefetch
        if ahead:
            for source in self.plan.definition.inputs:
                indices = (i for read in stage.reads if read.source == source for i in read.indices)
                linear = all(isinstance(index, Index) for index in indices)
                if linear and 2 * source.type.elements > stage.points:
                    storages[source.name] = storages[source.name].prefetched(ahead)
            prefetch_gathered(self.code, stage, self.storages, at, ahead)
        for packed in (own.name for own in self.plan.packed_once.values()):
            if packed in stage.sources:
                storages[packed] = storages[packed].prefetched(ahead, self.nest.next_lines)
        values = parts or (interior_of(stage).values if at.interior else stage.values)
        if stage.bounded and at.limit and at.limit.exact:
            values = inside_domain(stage, values)
        return values_at(self.code, values, storages, at, masks=not self.loop_emitter.on_gpu)
