"""Runs a network on kernels. Between branches, every call is prepared beforehand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import itemgetter
from typing import Any

import numpy as np

from autotune.applying.dispatch import Choice, Dispatch
from autotune.compiler.dtypes import Array, ArrayType, DType
from autotune.compiler.errors import OutOfRangeError
from autotune.compiler.graph import ir
from autotune.compiler.graph.interpreter import Interpreter
from autotune.compiler.graph.memory import Buffer, MemoryPlan
from autotune.compiler.graph.passes.segmenting import segmented
from autotune.compiler.runtime.packing import Packing
from autotune.compiler.workload import Workload
from autotune.kernels import guard_plan
from autotune.models.machines import Handle, Machine
from autotune.models.network import Network

FLAG = ArrayType(DType.bool, ())


@dataclass(eq=False)
class Layer:
    """One call of a kernel. Arguments that are the same in every run are in place already."""

    label: str
    workload: Workload
    choice: Choice
    call: Callable[..., object]
    arguments: list[Any]


class Executor(Interpreter):
    """Its arrays are used again by each run, so it takes one at a time."""

    def __init__(self, network: Network, machine: Machine, dispatch: Dispatch) -> None:
        super().__init__(module := segmented(network.module))
        self._machine, self._dispatch, self._workloads = machine, dispatch, network.workloads
        self._types: Any = getattr(module.main.body.result.type, "items", ())
        self._held: list[Handle] = []
        self._built, self._handle = cache(self._build), cache(lambda c: machine.constant(c.value))
        lets = (let for function in module.functions for let in ir.lets(function.body))
        functions = {let.var: let.value.function for let in lets if isinstance(let.value, ir.Fused)}
        plans = {var: MemoryPlan(function) for var, function in functions.items()}
        machine.check_room(
            sum(p.arena_bytes + sum(b.type.nbytes for b in p.kept) for p in plans.values())
        )
        self.layers: list[Layer] = []
        self._segments = {var: self._segment(functions[var], plan) for var, plan in plans.items()}

    def outputs(self, arrays: Sequence[Array]) -> list[Array]:
        machine = self._machine
        taken, found = [*map(machine.put, arrays)], []
        for handle, own in zip(self.run(*taken), self._types, strict=True):
            found.append(machine.fetch(handle, own, taken))
            taken.append(handle)
        return found

    def constant(self, constant: ir.Constant) -> Handle:
        return self._handle(constant)

    def is_true(self, condition: Handle, let: ir.Let) -> bool:
        return bool(self._machine.fetch(condition, FLAG))

    def compute(self, let: ir.Let, args: list[Any]) -> Any:
        return self._segments[let.var](args)

    def _segment(self, function: ir.Function, plan: MemoryPlan) -> Callable[[list[Any]], Any]:
        machine, first = self._machine, len(self.layers)
        slots = {place: n for n, place in enumerate((*function.parameters, *plan.kept))}
        self._held.append(arena := machine.arena(plan.arena_bytes))
        varying: list[tuple[list[Any], int, int]] = []
        for let, places in plan.kernels:
            choice, code, guard = self._built(workload := self._workloads[let.var])
            arguments: list[Any] = []
            for n, place in enumerate(places):
                if place in slots:
                    varying.append((arguments, n, slots[place]))
                    arguments.append(None)
                elif isinstance(place, Buffer):
                    arguments.append(machine.fixed(arena, place.start or 0, place.type.nbytes))
                else:
                    arguments.append(machine.fixed(self._weight(place, n, code)))
            call = (
                partial(self._guarded, let.label, guard, code.call, len(workload.inputs))
                if guard
                else code.call
            )
            self.layers.append(Layer(let.label, workload, choice, call, arguments))
        layers, empty, kept = self.layers[first:], machine.empty, [each.type for each in plan.kept]
        result = self._getter(plan.result, slots)

        def run(given: list[Any]) -> Any:
            given += map(empty, kept)
            for arguments, place, slot in varying:
                arguments[place] = given[slot]
            for layer in layers:
                layer.call(*layer.arguments)
            return result(given)

        return run

    def _getter(self, place: Any, slots: dict[Any, int]) -> Callable[[list[Any]], Any]:
        if isinstance(place, tuple):
            getters = [self._getter(item, slots) for item in place]
            return lambda given: [get(given) for get in getters]
        return itemgetter(slots[place]) if place in slots else lambda _: self._handle(place)

    def _weight(self, constant: ir.Constant, place: int, code: Packing) -> Handle:
        if place not in code.packers:
            return self._handle(constant)
        packed = code.packed(place, np.ascontiguousarray(constant.value))
        self._held.append(handle := self._machine.constant(packed))
        return handle

    def _build(self, workload: Workload) -> tuple[Choice, Packing, Callable[..., object] | None]:
        choice, machine = self._dispatch.choose(workload, sized=True), self._machine
        guard = guard_plan(choice.workload, plan := choice.plan(), machine.target)
        return choice, machine.code(plan), machine.code(guard).call if guard else None

    def _guarded(self, label: str, guard: Any, call: Any, inputs: int, *arguments: Any) -> None:
        guard(*arguments[:inputs], flag := self._machine.empty(FLAG))
        if self._machine.fetch(flag, FLAG):
            raise OutOfRangeError(f"at {label!r}, an index from the data is outside its axis.")
        call(*arguments)
