"""Runs a network on kernels. Between branches, every call is prepared beforehand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from typing import Any, cast

import numpy as np

from autotune.applying.dispatch import Choice, Dispatch
from autotune.compiler.errors import OutOfRangeError
from autotune.compiler.graph import ir
from autotune.compiler.graph.assumptions import OtherSizeError, served
from autotune.compiler.graph.interpreter import Interpreter
from autotune.compiler.graph.memory import ALIGNMENT, Buffer, MemoryPlan
from autotune.compiler.graph.passes.segmenting import segmented
from autotune.compiler.ir.dtypes import Array, ArrayType, DType, symbols_of
from autotune.compiler.ir.extents import Sizes, evaluated, is_dynamic, symbols_in
from autotune.compiler.runtime.cpu.chain import Given, Step
from autotune.compiler.runtime.packing import Packing
from autotune.compiler.workloads.workload import Workload
from autotune.kernels import guard_plan
from autotune.models.backends.base import Backend, Handle
from autotune.models.network import Network

FLAG = ArrayType(DType.bool, ())


@dataclass(frozen=True, eq=False)
class Layer:
    label: str
    workload: Workload
    choice: Choice
    steps: list[Step]  # its kernel, after any check of its indices


class SizedType:
    """An array type at the sizes of the run in progress, and what allocates one."""

    def __init__(self, symbolic: ArrayType, backend: Backend) -> None:
        self._symbolic, self._backend = symbolic, backend
        self.resize({symbol: symbol.low for symbol in symbols_of([symbolic])})

    def resize(self, sizes: Sizes) -> None:
        self.type = self._symbolic.at(sizes)
        self.make = self._backend.maker(self.type)


class Segment:
    """Layers that run in sequence. Kernels clamp indices, so bounds checks are read at the end."""

    def __init__(self, function: ir.Function, plan: MemoryPlan, owner: Executor) -> None:
        backend = self._backend = owner.backend
        self._slots = {place: n for n, place in enumerate((*function.parameters, *plan.kept))}
        self._arena, self._flags = map(
            backend.arena, (plan.arena_bytes, ALIGNMENT * len(plan.kernels))
        )
        self._weights: list[Handle] = []
        self._guarded: list[str] = []
        self.layers = [self._layer(let, places, owner) for let, places in plan.kernels]
        self.chain = backend.chained([step for layer in self.layers for step in layer.steps])
        self._makers = [owner.sized(buffer.type) for buffer in plan.kept]
        self._result = self._getter(plan.result, owner)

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

    def _layer(self, let: ir.Let, places: list[Any], owner: Executor) -> Layer:
        backend, workload = self._backend, owner.workloads[let.var]
        choice, code, guard = owner.built(workload)

        def argument(number: int, place: Any) -> Any:
            if place in self._slots:
                return Given(self._slots[place])
            if isinstance(place, Buffer):
                return backend.fixed(self._arena, place.start or 0, place.type.largest.nbytes)
            if number not in code.packers:
                return backend.fixed(owner.constant(place))
            self._weights.append(
                backend.constant(code.packed(number, np.ascontiguousarray(place.value)))
            )
            return backend.fixed(self._weights[-1])

        arguments, count = [argument(*each) for each in enumerate(places)], len(let.value.args)
        unread = [backend.fixed(self._flags, 0, 0)] * (len(workload.inputs) - count)  # empty arrays
        inputs = [
            *arguments[:count],
            *unread,
            *([owner.table(choice.sizes)] if choice.sizes else []),
        ]
        steps = [Step(code.call, [*inputs, *arguments[count:]])]
        if guard:
            flag = backend.fixed(self._flags, ALIGNMENT * len(self._guarded), 1)
            steps.insert(0, Step(guard.call, [*inputs, flag]))
            self._guarded.append(let.label)
        return Layer(let.label, workload, choice, steps)

    def _getter(self, place: Any, owner: Executor) -> Callable[[list[Handle]], Any]:
        if isinstance(place, tuple):
            getters = [self._getter(item, owner) for item in place]
            return lambda given: [get(given) for get in getters]
        if place in self._slots:
            return itemgetter(self._slots[place])
        handle = owner.constant(place)
        return lambda _: handle


class Executor(Interpreter):
    """Runs one network. Each run reuses its buffers, so only one may be in progress at a time."""

    def __init__(self, network: Network, backend: Backend, dispatch: Dispatch) -> None:
        super().__init__(module := segmented(network.module))
        self.backend, self.workloads, self._dispatch = backend, network.workloads, dispatch
        self.built, self._handles = cache(self._build), dict[ir.Constant, Handle]()
        self._sized, self._tables = dict[ArrayType, SizedType](), dict[tuple[int, ...], Array]()
        self._sizes: Sizes = {}
        lets = (let for function in module.functions for let in ir.lets(function.body))
        functions = {let.var: let.value.function for let in lets if isinstance(let.value, ir.Fused)}
        plans = {var: MemoryPlan(function) for var, function in functions.items()}
        backend.check_room(
            sum(p.arena_bytes + sum(b.type.largest.nbytes for b in p.kept) for p in plans.values())
        )
        self.segments = {var: Segment(functions[var], plan, self) for var, plan in plans.items()}
        self._results = [*map(self.sized, getattr(module.main.body.result.type, "items", ()))]
        self._extents, self._seen = (
            network.measured,
            dict[str, int](),
        )  # the sizes that this run has measured
        self._measured = {
            s: s.low for s in symbols_in(*filter(is_dynamic, network.measured.values()))
        }
        self._types = [own.type for own in self._results]
        self._only_segment = self._single_segment(module.main)

    @property
    def layers(self) -> list[Layer]:
        return [layer for segment in self.segments.values() for layer in segment.layers]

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
        """Raises OtherSizeError if a size in the data needs another network."""
        taken, self._seen = self.backend.put(arrays), {}
        if self._only_segment:
            segment, places = self._only_segment
            handles = segment([taken[place] for place in places])
        else:
            handles = self.run(*taken)
        return self.backend.results(handles, self._types, taken)

    def constant(self, constant: ir.Constant) -> Handle:
        if constant not in self._handles:
            self._handles[constant] = self.backend.constant(constant.value)
        return self._handles[constant]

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
        if (sizes := served(self._extents, self._seen)) is None:
            error = OtherSizeError(f"the sizes {found} come from the data, and need another build.")
            error.seen = self._seen
            raise error
        self._measured |= sizes
        self.resize({**self._sizes, **self._measured})
        return ()

    def _single_segment(self, main: ir.Function) -> tuple[Segment, list[int]] | None:
        """If `main` is one segment, return it and its inputs' positions. Interpreting adds 5 µs."""
        match main.body.bindings:
            case (ir.Let(var, ir.Fused(args)),) if var is main.body.result:
                return self.segments[var], [main.parameters.index(arg) for arg in args]
        return None

    def _build(self, workload: Workload) -> tuple[Choice, Packing, Packing | None]:
        choice, backend = self._dispatch.choose(workload, sized=True), self.backend
        guard = guard_plan(choice.workload, plan := choice.plan(), backend.target)
        return choice, backend.code(plan), backend.code(guard) if guard else None
