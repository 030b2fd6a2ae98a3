"""From a network to its execution plan: each layer's config, and each array's place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from autotune.applying.dispatch import Choice, Dispatch
from autotune.compiler.graph import ir
from autotune.compiler.graph.memory import MemoryPlan
from autotune.compiler.graph.passes.outlining import each_block
from autotune.compiler.graph.passes.segmenting import segmented
from autotune.compiler.runtime.cpu.chain import Given
from autotune.compiler.schedule.plan import Plan
from autotune.compiler.workloads.workload import Workload
from autotune.kernels import guard_plan
from autotune.models.execution_plan import (
    Argument,
    ExecutionPlan,
    Flag,
    InArena,
    KernelCall,
    Layer,
    SegmentPlan,
    SizeTable,
    Untuned,
    Weight,
)
from autotune.models.forms import tuned_sizes
from autotune.models.network import Network

OnKernel = Callable[[Plan], object]  # is given each kernel's plan, in order, as soon as it is made


class WeightRecipe(NamedTuple):
    """How a constant becomes what a kernel reads. Both steps run once, and either may be absent."""

    constant: ir.Constant
    transform: int | None = None  # a kernel whose result takes its place
    packer: tuple[int, int] | None = None  # the kernel that packs it, and its place as an input


@dataclass(frozen=True)
class PlannedModel:
    plan: ExecutionPlan
    kernels: Sequence[Plan]
    weights: Sequence[WeightRecipe]


def planned(network: Network, dispatch: Dispatch, on_kernel: OnKernel) -> PlannedModel:
    planner, module = _Planner(network, dispatch, on_kernel), segmented(network.module)
    segments = {}

    def outline(let: ir.Let) -> ir.Let:
        if not isinstance(let.value, ir.Fused):
            return let
        segments[let.var] = planner.segment(function := let.value.function)
        empty = replace(function, body=ir.Block((), function.body.result))
        return replace(let, value=replace(let.value, function=empty))

    control = each_block(module, lambda lets, _: [*map(outline, lets)])
    choices = ((each, planner.choice(each), calls) for each, calls in network.calls.items())
    untuned = [
        Untuned(str(each.call), choice.origin, choice.reason, calls)
        for each, choice, calls in choices
        if choice.origin != "tuned"
    ]
    plan = ExecutionPlan(
        control,
        segments,
        network.signature,
        network.state,
        network.unseeded,
        network.measured,
        network.seen,
        len(network.calls),
        untuned,
        tuned_sizes(network, dispatch),
    )
    return PlannedModel(plan, planner.kernels, [*planner.weights])


class _Planner:
    def __init__(self, network: Network, dispatch: Dispatch, on_kernel: OnKernel) -> None:
        self._network, self._dispatch, self._on_kernel = network, dispatch, on_kernel
        self.kernels, self.weights = list[Plan](), dict[WeightRecipe, Weight]()
        self.choice, self._numbers = cache(self._choose), cache(self._add_kernels)

    def segment(self, function: ir.Function) -> SegmentPlan:
        memory = MemoryPlan(function, self._network.at_load)
        given = {own: Given(n) for n, own in enumerate((*function.parameters, *memory.kept))}

        def argument(place: Any, packer: tuple[int, int] | None = None) -> Any:
            if isinstance(place, tuple):
                return [*map(argument, place)]
            if isinstance(place, ir.Constant | ir.Let):
                return self._weight(place, packer)
            return given.get(place) or InArena(place.start, place.type.largest.nbytes)

        layers, flags = list[Layer](), 0
        for let, places in memory.kernels:
            workload, count = self._network.workloads[let.var], len(let.value.args)
            choice, (kernel, guard) = self.choice(workload), self._numbers(workload)
            plan = self.kernels[kernel]
            packed = {
                n for n, own in enumerate(plan.definition.inputs) if own.name in plan.packed_once
            }
            inputs: list[Argument] = [
                argument(own, (kernel, n) if n in packed else None)
                for n, own in enumerate(places[:count])
            ]
            more: list[Argument] = [InArena(0, 0)] * (len(workload.inputs) - count)  # empty arrays
            more += [SizeTable(choice.sizes)] if choice.sizes else []
            calls = [KernelCall(kernel, (*inputs, *more, *map(argument, places[count:])))]
            if guard is not None:
                plain = map(argument, places[:count])
                calls.insert(0, KernelCall(guard, (*plain, *more, Flag(flags))))
                flags += 1
            layers.append(Layer(let.label, workload.key, choice.summary(), tuple(calls)))
        kept = [buffer.type for buffer in memory.kept]
        return SegmentPlan(layers, memory.arena_bytes, kept, argument(memory.result))

    def _weight(self, place: Any, packer: tuple[int, int] | None) -> Weight:
        if isinstance(place, ir.Constant):
            recipe = WeightRecipe(place, None, packer)
        else:
            transform, _ = self._numbers(self._network.workloads[place.var])
            recipe = WeightRecipe(place.value.args[0], transform, packer)
        return self.weights.setdefault(recipe, Weight(len(self.weights)))

    def _choose(self, workload: Workload) -> Choice:
        return self._dispatch.choose(workload, sized=True)

    def _add_kernels(self, workload: Workload) -> tuple[int, int | None]:
        """The numbers of its kernel, and of its bounds check if it needs one."""
        choice, number = self.choice(workload), len(self.kernels)
        guard = guard_plan(choice.workload, plan := choice.plan(), self._dispatch.target)
        for own in [plan, guard] if guard else [plan]:
            self.kernels.append(own)
            self._on_kernel(own)
        return number, number + 1 if guard else None
