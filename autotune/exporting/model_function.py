"""The C function of an exported model. It runs a bucket's plan, and then copies the results out."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from autotune.compiler.codegen.emitter import workspace_layout
from autotune.compiler.codegen.operations import I8, I32, I64, POINTER, Value
from autotune.compiler.graph import ir
from autotune.compiler.graph.memory import ALIGNMENT
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.ir.extents import least, most
from autotune.compiler.runtime.cpu.chain import Given
from autotune.compiler.targets.cpu import CpuTarget
from autotune.exporting.control_flow import ControlFlowEmitter
from autotune.exporting.function import BIT, VOID, ExportedFunction
from autotune.exporting.header import Status
from autotune.exporting.model_parts import ModelExport, ModelPart
from autotune.exporting.model_weights import ModelWeights
from autotune.models.execution_plan import Flag, InArena, SizeTable, Weight


class ModelFunction(ExportedFunction):
    def __init__(self, export: ModelExport, target: CpuTarget) -> None:
        super().__init__(export.interface, target)
        builder, self.weights = self.builder, ModelWeights(self)
        self.weights.emit_call()
        size = I64(0)  # of a call's memory, which is known at the end
        self.memory = self.call("take_memory", POINTER, size)
        self.return_if(
            builder.icmp_unsigned("==", self.memory, POINTER(None)), Status.OUT_OF_MEMORY
        )
        for part in export.parts:
            ranges = ((s.name, least(own), most(own)) for s, own in part.served.items())
            with builder.if_then(self.are_within(ranges)):
                emitter = _PartEmitter(self, part)
                self._run(export, part, emitter)
                self.leave(Status.OK)
            size.constant = max(size.constant, emitter.used + ALIGNMENT)
        self.leave(Status.BAD_ARGUMENT)
        self.weights.finish()

    def leave(self, status: Status) -> None:
        self.call("return_memory", VOID, self.memory)
        self.builder.ret(I32(status.value))

    def offset(self, pointer: Value, start: Value) -> Value:
        return self.builder.gep(pointer, [start], source_etype=I8)

    def _run(self, export: ModelExport, part: ModelPart, emitter: _PartEmitter) -> None:
        plan, builder, count = part.model.plan, self.builder, len(export.signature)
        kept, start = dict[object, Value](), 1
        for key, first in export.state.items():
            kept[key], start = self.offset(self.state, I64(start)), start + first.nbytes
        given = [*self.arrays[:count]]
        for key, first in plan.state.items():
            is_new = builder.icmp_unsigned("==", builder.load(self.state, typ=I8), I8(0))
            source = builder.select(is_new, emitter.constant(ir.Constant(first)), kept[key])
            given.append(emitter.allocate(array := ArrayType.of(first)))
            emitter.copy(given[-1], source, array)
        found = emitter.inlined(plan.module.main, given)
        results = [*self.arrays[count:], *(kept[key] for key in plan.state)]
        for pointer, own, array in zip(results, found, plan.results, strict=True):
            emitter.copy(pointer, own, array)
        if plan.state:
            builder.store(I8(1), self.state)


class _PartEmitter(ControlFlowEmitter):
    """A call's memory has the workspace, the arena and the flags, and then every other array."""

    def __init__(self, function: ModelFunction, part: ModelPart) -> None:
        super().__init__(function.builder, part.model.plan.module)
        self._function, self._model, self.used = function, part.model, 0
        self._name_of = cache(lambda number: function.add_kernel(part.programs[number]))
        segments = part.model.plan.segments.values()
        self._reserve(max((workspace_layout(own)[1] for own in part.programs), default=0))
        self._arena = self._reserve(max((own.arena_bytes for own in segments), default=0))
        self._flags = self._reserve(max((len(own.guarded) for own in segments), default=0))
        calls = [call for own in segments for layer in own.layers for call in layer.calls]
        self._slots = function.local(POINTER, max((len(c.arguments) for c in calls), default=0))
        self._table = function.local(
            I64, max((len(own.symbols) for own in part.programs), default=0)
        )

    def allocate(self, array: ArrayType) -> Value:
        return self._at(self._reserve(array.largest.nbytes))

    def copy(self, target: Value, source: Value, array: ArrayType, row: Value = None) -> None:
        function, size = self._function, self.value_of(array.nbytes)
        target = target if row is None else function.offset(target, self.builder.mul(row, size))
        function.call("llvm.memmove.p0.p0.i64", VOID, target, source, size, BIT(0))

    def value_of(self, extent: int) -> Value:
        return self._function.value_of(extent)

    def constant(self, constant: ir.Constant) -> Value:
        return self._function.weights.address(self._function.weights.constant(constant.value))

    def segment(self, var: ir.Var, args: Sequence[Any]) -> Any:
        function, builder, plan = self._function, self.builder, self._model.plan.segments[var]
        given = [*args, *map(self.allocate, plan.kept)]
        for kernel, arguments in (call for layer in plan.layers for call in layer.calls):
            function.fill(self._slots, [self._argument(own, given) for own in arguments])
            code = function.kernel(self._name_of(kernel))
            function.call("run_kernel", VOID, code, self._slots, function.memory)
        for number in range(len(plan.guarded)):
            flag = builder.load(self._at(self._flags + number), typ=I8)
            with builder.if_then(builder.icmp_unsigned("!=", flag, I8(0))):
                function.leave(Status.BAD_INDEX)
        return self._argument(plan.result, given)

    def _argument(self, argument: Any, given: Sequence[Any]) -> Any:
        function, weights = self._function, self._function.weights
        match argument:
            case Given(place):
                return given[place]
            case InArena(start):
                return self._at(self._arena + start)
            case Flag(number):
                return self._at(self._flags + number)
            case Weight(number):
                return weights.address(weights.prepared(self._model.weights[number], self._name_of))
            case SizeTable(extents):
                return function.fill(self._table, map(self.value_of, extents))
        return tuple(self._argument(own, given) for own in argument)

    def _reserve(self, size: int) -> int:
        start, self.used = self.used, self.used + size + -size % ALIGNMENT
        return start

    def _at(self, start: int) -> Value:
        return self._function.offset(self._function.memory, I64(start))
