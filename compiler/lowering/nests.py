"""The main pass: each stage's loops, with the stages that are attached to them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autotune.compiler.definition import Read
from autotune.compiler.dtypes import DType
from autotune.compiler.expr import Const, Expr, Index, Op, cast, rewrite
from autotune.compiler.loopir import Buffer, Last, Load, Program, Ramp, Scope
from autotune.compiler.lowering.builder import Builder
from autotune.compiler.lowering.cursor import Cursor, Walker, Window
from autotune.compiler.lowering.reduction import Reduction
from autotune.compiler.lowering.storage import Storage
from autotune.compiler.plan import Loop, Nest, Plan, Role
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
    for nest in plan.nests:
        if nest.at is None:
            for _ in _StageLowering(plan, nest, code, held).emit(None, None):
                pass
    return Program(buffers, code.take())


@dataclass(frozen=True)
class _Share:
    """One task's share of a reduction that is split across cores."""

    tickets: Buffer
    group: Index  # the turn of the host's loop, which `parts` tasks share
    part: Index
    parts: int


class _StageLowering:
    def __init__(self, plan: Plan, nest: Nest, code: Builder, held: dict[str, Storage]) -> None:
        self.plan, self.nest, self.code = plan, nest, code
        self.held = held  # by stage: the storage that was opened last, and so is in scope
        self.point = tuple(axis.index for axis in nest.stage.kept)
        hosts = any(plan.attached(loop) for loop in nest.loops)
        self.walker = Walker(code, nest.loops, may_spread=not hosts)

    def emit(self, host: Cursor | None, share: _Share | None) -> Iterator[None]:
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
            yield from self._shared(at, share)
        else:
            for inner in self.walker.begin(at):
                self._fill(self.nest.loops, inner)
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
            self.code.assign([place], [cast(value, place.dtype)])

    def _reduction(self) -> Reduction:
        return Reduction.of(self.nest, self.walker, self._descend, self._values)

    def _shared(self, at: Cursor, share: _Share) -> Iterator[None]:
        """Reduce one part. The last task of the group merges the parts, in a fixed order."""
        code, storage, reduction = self.code, self.held[self.nest.name], self._reduction()
        parallel, *loops = self.nest.loops
        fields = {f"{name}.parts": dtype for name, dtype in self.nest.stage.fields.items()}
        copies = share.tickets.length * share.parts
        parts = Storage.allocate(code, fields, storage.region, Scope.WORKSPACE, copies)
        own = share.part.plus(share.group, share.parts)
        for begun in self.walker.begin(at):
            reduction.clear(loops, begun, storage)  # a fused loop's last parts can be empty
            for inner in self.walker.enter(parallel, begun, share.part):
                for ready in self._attached(self.plan.attached(parallel), inner, None):
                    self._fill(loops, ready)
            for point in reduction.points(loops, begun):
                code.assign(parts.at(self.point, point, own), storage.at(self.point, point))
        with code.inside(Last(Load(share.tickets, share.group), share.parts)):
            for begun in self.walker.begin(at):
                reduction.clear(loops, begun, storage)
                with code.loop("part", Index(share.parts)) as part:
                    other = part.plus(share.group, share.parts)
                    for point in reduction.points(loops, begun):
                        state = parts.at(self.point, point, other)
                        reduction.put(storage.at(self.point, point), state, fresh=False)
            yield

    def _descend(self, loop: Loop, at: Cursor) -> Iterator[Cursor]:
        """Emit a loop, and at the top of its body the stages that are attached to it."""
        stages = self.plan.attached(loop)
        if loop.role is not Role.PARALLEL:
            for inner in self.walker.iterate(loop, at):
                yield from self._attached(stages, inner, None)
            return
        groups, parts, share = at.extents([loop])[loop.name], 1, None
        for nest in stages:
            if nest.parallel:
                parts = max(self.plan.extents(nest)[nest.parallel.name], 1)
        if parts > 1:
            tickets = Buffer(self.code.unique("tickets"), DType.i32, groups, Scope.WORKSPACE)
            with self.code.loop("ticket", Index(groups)) as ticket:
                self.code.assign([Load(tickets, ticket)], [Const(0, DType.i32)])
        with self.code.loop(loop.name, Index(groups * parts), parallel=True) as task:
            group, part = self.walker.divmod(task, parts)
            if parts > 1:
                share = _Share(tickets, group, part, parts)
            for inner in self.walker.enter(loop, at, group):
                yield from self._attached(stages, inner, share)

    def _attached(self, stages: list[Nest], at: Cursor, share: _Share | None) -> Iterator[Cursor]:
        if not stages:
            yield at
            return
        for _ in _StageLowering(self.plan, stages[0], self.code, self.held).emit(at, share):
            yield from self._attached(stages[1:], at, share)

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
