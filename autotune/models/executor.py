"""Runs a compiled model. Between branches, every call is prepared beforehand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from operator import call, eq, itemgetter
from typing import Any, cast

import numpy as np

from autotune.compiler.errors import OutOfRangeError
from autotune.compiler.graph import ir
from autotune.compiler.graph.assumptions import OtherSizeError, served
from autotune.compiler.graph.control_flow import ControlFlow
from autotune.compiler.graph.memory import ALIGNMENT
from autotune.compiler.ir.dtypes import Array, ArrayType, DType, symbols_of
from autotune.compiler.ir.extents import Sizes, evaluated, extents_in, symbols_in
from autotune.compiler.runtime.cpu.chain import Given, Step
from autotune.compiler.targets.cpu import CpuTarget
from autotune.models.backends.base import Backend, Code, Handle
from autotune.models.execution_plan import (
    Argument,
    ExecutionPlan,
    Flag,
    InArena,
    Layer,
    SegmentPlan,
    SizeTable,
    Weight,
)
from autotune.models.weights import WeightData, WeightPool

FLAG = ArrayType(DType.bool, ())


@dataclass(frozen=True)
class CompiledModel:
    plan: ExecutionPlan
    kernels: Sequence[Code]
    weights: Sequence[WeightData]


class SizedType:
    """An array type at the sizes of the run in progress, and what allocates one."""

    def __init__(self, symbolic: ArrayType, backend: Backend) -> None:
        self._symbolic, self._backend = symbolic, backend
        self.resize({symbol: symbol.low for symbol in symbols_of([symbolic])})

    def resize(self, sizes: Sizes) -> None:
        self.type = self._symbolic.at(sizes)
        self.make = self._backend.maker(self.type)


class Segment:
    def __init__(self, plan: SegmentPlan, owner: Executor) -> None:
        backend = self._backend = owner.backend
        self._arena, self._flags = map(backend.arena, (plan.arena_bytes, plan.flag_bytes))
        self._guarded = plan.guarded
        self.steps = {
            layer: [
                Step(owner.kernels[kernel], [self._argument(own, owner) for own in arguments])
                for kernel, arguments in layer.calls
            ]
            for layer in plan.layers
        }
        self.chain = backend.chained([step for own in self.steps.values() for step in own])
        self._makers = [*map(owner.sized, plan.kept)]
        self._result = _getter(plan.result, owner.weights)

    def __call__(self, given: list[Handle]) -> Any:
        for own in self._makers:
            given.append(own.make())
        self.chain(*given)
        if self._guarded:
            flags = self._backend.fetch(
                self._flags, ArrayType(DType.u8, (len(self._guarded), ALIGNMENT))
            )
            if flags[:, 0].any():
                label = self._guarded[flags[:, 0].argmax()]
                raise OutOfRangeError(f"at {label!r}, an index from the data is outside its axis.")
        return self._result(given)

    def _argument(self, argument: Argument, owner: Executor) -> Any:
        match argument:
            case InArena(start, size):
                return self._backend.fixed(self._arena, start, size)
            case Flag(number):
                return self._backend.fixed(self._flags, ALIGNMENT * number, 1)
            case Weight(number):
                return self._backend.fixed(owner.weights[number])
            case SizeTable(extents):
                return owner.table(extents)
        return argument


def _getter(result: Any, weights: Sequence[Handle]) -> Callable[[list[Handle]], Any]:
    if isinstance(result, Given):
        return itemgetter(result.place)
    if isinstance(result, Weight):
        return lambda _: weights[result.number]
    getters = [_getter(item, weights) for item in result]
    return lambda given: [get(given) for get in getters]


class Executor(ControlFlow):
    """Each run reuses its buffers, so only one may be in progress at a time."""

    def __init__(self, compiled: CompiledModel, backend: Backend, pool: WeightPool) -> None:
        super().__init__((plan := compiled.plan).module)
        backend.check_room(plan.memory_bytes)
        self.plan, self.backend = plan, backend
        self.kernels = [backend.loaded(code).call for code in compiled.kernels]
        self.weights = [*map(backend.constant, compiled.weights)]
        self._handle_of = cache(lambda own: backend.constant(pool.add(own.value)))
        self._sized, self._tables = dict[ArrayType, SizedType](), dict[tuple[int, ...], Array]()
        self._sizes: Sizes = {}
        self.segments = {var: Segment(own, self) for var, own in plan.segments.items()}
        self._results = [*map(self.sized, plan.results)]
        self._seen: dict[str, int] = {}  # the sizes that this run has measured
        self._measured = {s: s.low for s in symbols_in(*extents_in(tuple(plan.measured.values())))}
        self._types = [own.type for own in self._results]
        is_static = not (symbols_of(plan.signature) or plan.measured)
        self.is_static_on_cpu = is_static and isinstance(backend.target, CpuTarget)
        self._only_segment: Segment | None = None
        self._places: list[int] = []  # of that segment's arguments, among the model's inputs
        self._output_makers: list[Callable[[], Any]] = []  # if it writes the outputs as they are
        match (main := plan.module.main).body.bindings:
            case (ir.Let(var, ir.Fused(args)),) if var is main.body.result:
                self._only_segment = self.segments[var]
                self._places = [*map(main.parameters.index, args)]
                if self._writes_outputs(plan.segments[var], len(args)):
                    self._output_makers = [own.make for own in self._results]

    @property
    def layers(self) -> list[Layer]:
        return [layer for segment in self.segments.values() for layer in segment.steps]

    def sized(self, array: ArrayType) -> SizedType:
        return self._sized.get(array) or self._sized.setdefault(
            array, SizedType(array, self.backend)
        )

    def table(self, extents: tuple[int, ...]) -> Any:
        """The argument that gives these extents' values to a kernel."""
        return self.backend.sizes(self._tables.setdefault(extents, np.ones(len(extents), np.int64)))

    def resize(self, sizes: Sizes) -> None:
        """Set the sizes of the network's symbols, for the runs that follow."""
        if (sizes := {**self._measured, **sizes}) != self._sizes:
            self._sizes = {}  # in case this is interrupted
            for own in self._sized.values():
                own.resize(sizes)
            for extents, table in self._tables.items():
                table[:] = [evaluated(extent, sizes) for extent in extents]
            self._types, self._sizes = [own.type for own in self._results], sizes

    def outputs(self, arrays: Sequence[Array]) -> list[Array]:
        """Run it. This raises OtherSizeError if the data needs another network.

        A model pushes Python out of the caches, so each step that it skips saves microseconds.
        One segment needs no interpreter. If that is all a CPU has to do, it needs no handles.
        """
        segment, places = self._only_segment, self._places
        if segment and self._output_makers:
            results = [*map(call, self._output_makers)]
            segment.chain(*map(arrays.__getitem__, places), *results)
            return results
        taken, self._seen = self.backend.put(arrays), {}
        found = segment([taken[n] for n in places]) if segment else self.run(*taken)
        return self.backend.results(found, self._types, taken)

    def _writes_outputs(self, segment: SegmentPlan, inputs: int) -> bool:
        """Whether the arrays that the segment makes can be the model's outputs, as they are."""
        if segment.guarded or not self.is_static_on_cpu:
            return False
        are_new = segment.result == [Given(inputs + n) for n in range(len(segment.kept))]
        sizes = ([own.nbytes for own in types] for types in (segment.kept, self._types))
        return are_new and bool(eq(*sizes))

    def constant(self, constant: ir.Constant) -> Handle:
        return self._handle_of(constant)

    def is_true(self, condition: Handle, let: ir.Let) -> bool:
        return bool(self.backend.fetch(condition, FLAG))

    def compute(self, let: ir.Let, args: list[Any]) -> Any:
        if isinstance(let.value, ir.Measure):
            return self._measure(let.value, args[0])
        return self.segments[let.var](args)

    def trip_count(self, count: int) -> int:
        return evaluated(count, self._sizes)

    def stacked(self, rows: list[Handle], array: ArrayType) -> Handle:
        return self.backend.joined(rows, array.at(self._sizes))

    def _measure(self, measure: ir.Measure, handle: Handle) -> tuple[()]:
        found = self.backend.fetch(handle, cast(ArrayType, measure.args[0].type)).ravel().tolist()
        self._seen.update(zip(dict(measure.extents), found, strict=True))
        if (sizes := served(self.plan.measured, self._seen)) is None:
            error = OtherSizeError(f"the sizes {found} come from the data, and need another build.")
            error.seen = self._seen
            raise error
        self._measured |= sizes
        self.resize({**self._sizes, **self._measured})
        return ()
