"""The main pass: each stage's loops, with the stages that are attached to them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from autotune.compiler.definition import Read
from autotune.compiler.dtypes import DType
from autotune.compiler.expr import Expr, Index, Op, cast, rewrite
from autotune.compiler.loopir import Program, Ramp, Scope
from autotune.compiler.lowering.builder import Builder
from autotune.compiler.lowering.cursor import Cursor, Walker, Window
from autotune.compiler.lowering.parts import Share, SplitReduction, make_tickets
from autotune.compiler.lowering.reduction import Reduction
from autotune.compiler.lowering.staging import copy_to_shared
from autotune.compiler.lowering.storage import Storage
from autotune.compiler.lowering.threads import Threads
from autotune.compiler.plan import Loop, Nest, Plan
from autotune.compiler.reducer import Values


def build_nests(plan: Plan) -> Program:
    definition, code = plan.definition, Builder()
    held: dict[str, Storage] = {}
    arguments = [(source.name, source.type, Scope.INPUT) for source in definition.inputs]
    arguments.append((definition.output.name, definition.output_type, Scope.OUTPUT))
    for name, array, scope in arguments:
        region = [Window.whole(extent) for extent in array.shape]
        held[name] = Storage.allocate(code, {name: array.dtype.stored}, region, scope)
    buffers = tuple(storage.buffers[0] for storage in held.values())
    threads = Threads(plan, code)
    for nest in plan.nests:
        if nest.at is None:
            for _ in _StageLowering(plan, nest, threads, held).emit(None):
                pass
    return Program(buffers, code.take(), threads.shape if plan.on_gpu else None)


class _StageLowering:
    def __init__(self, plan: Plan, nest: Nest, threads: Threads, held: dict[str, Storage]) -> None:
        self.plan, self.nest, self.threads, self.code = plan, nest, threads, threads.code
        self.share: Share | None = None  # set where this stage's tasks are cut into parts
        self.held = held  # by stage: the storage that was opened last, and so is in scope
        self.point = tuple(axis.index for axis in nest.stage.kept)
        hosts = any(plan.attached(loop) for loop in nest.loops)
        self.walker = Walker(self.code, nest.loops, on_gpu=plan.on_gpu, hosts=hosts)

    def emit(self, host: Cursor | None, share: Share | None = None) -> Iterator[None]:
        """Compute what the host needs here, and yield where the result may be read."""
        stage = self.nest.stage
        windows = {axis.name: Window.whole(axis.extent) for axis in stage.axes}
        if host:
            leaders = self.plan.followed_axes(self.nest)
            windows |= {axis: host.windows[leader] for axis, leader in leaders.items()}
        if stage.name != self.plan.definition.output.name:
            region = [windows[axis.name] for axis in stage.kept]
            scope = Scope.LOCAL if host else Scope.WORKSPACE
            self.held[stage.name] = Storage.allocate(self.code, stage.fields, region, scope)
        at = Cursor(windows)
        if any(axis.extent == 0 for axis in stage.kept):
            yield
        elif share and self.nest.parallel:
            parts = SplitReduction(self._reduction(), self.nest, self.threads, share)
            yield from parts.emit(at, self.held[stage.name], self._fill_part)
        else:
            for inner in self.walker.begin(at):
                self._fill(self.nest.loops, inner)
                if stage.reducer:
                    self.threads.meet(
                        self._reduction(), self.nest.loops, inner, self.held[stage.name]
                    )
            yield

    def _fill(self, loops: Sequence[Loop], at: Cursor) -> None:
        storage = self.held[self.nest.name]
        if self.nest.stage.reducer:
            self._reduction().run(loops, at, storage)
        elif loops:
            for inner in self._descend(loops[0], at):
                self._fill(loops[1:], inner)
        else:
            (place,), (value,) = storage.at(self.point, at), self._values(at)
            everyone_sees = place.buffer.scope is not Scope.LOCAL
            with self.code.only_if(*(at.present, self.threads.leader()) if everyone_sees else ()):
                self.code.assign([place], [cast(value, place.dtype)])

    def _fill_part(self, at: Cursor, part: Index) -> None:
        parallel, *loops = self.nest.loops
        for inner in self.walker.enter(parallel, at, part):
            for ready in self._attached(self.plan.attached(parallel), inner):
                self._fill(loops, ready)

    def _reduction(self) -> Reduction:
        return Reduction.of(self.nest, self.walker, self._descend, self._values)

    def _descend(self, loop: Loop, at: Cursor) -> Iterator[Cursor]:
        """Emit a loop, and at the top of its body the stages that are attached to it."""
        inside = self._tasks(loop, at) if loop.shared_out else self.walker.iterate(loop, at)
        for inner in inside:
            yield from self._attached(self.plan.attached(loop), inner)

    def _tasks(self, loop: Loop, at: Cursor) -> Iterator[Cursor]:
        """A loop for cores or blocks. The parts of a reduction inside it multiply its turns."""
        code, groups, parts = self.code, at.extents([loop])[loop.name], 1
        for nest in self.plan.splitters(self.nest):
            parts = max(self.plan.extents(nest)[nest.loops[0].name], 1)
        tickets = make_tickets(code, groups, zeroed=self.plan.on_gpu) if parts > 1 else None
        with code.loop(loop.name, Index(groups * parts), parallel=True) as task:
            group, part = self.walker.divmod(task, parts)
            self.share = Share(tickets, group, part, parts) if tickets else None
            for inner in self.walker.enter(loop, at, group):
                arguments = dict(self.held)
                for source in self.plan.definition.inputs:
                    if source.name in self.plan.staged:
                        leaders = self.plan.staged_axes(source)
                        whole = self.held[source.name]
                        self.held[source.name] = copy_to_shared(self.threads, whole, leaders, inner)
                yield inner
                self.held.update(arguments)

    def _attached(self, stages: list[Nest], at: Cursor) -> Iterator[Cursor]:
        if not stages:
            yield at
            return
        for _ in _StageLowering(self.plan, stages[0], self.threads, self.held).emit(at, self.share):
            yield from self._attached(stages[1:], at)

    def _values(self, at: Cursor) -> Values:
        """The stage's expressions at the cursor."""

        def position(index: Index, dtype: DType) -> Expr:
            start, stride = index.at(at.starts), index.factor(at.vector)
            return Ramp(start, stride, at.lanes, dtype) if stride else cast(start, dtype)

        def locate(node: Expr) -> Expr | None:
            match node:
                case Read(source, indices, field):
                    return self.held[source.name].at(indices, at)[field]
                case Op("cast", (Index() as index,), dtype) if not dtype.is_float:
                    return position(index, dtype)
                case Index():
                    return position(node, node.dtype)
            return None

        return tuple(rewrite(value, locate) for value in self.nest.stage.values)
