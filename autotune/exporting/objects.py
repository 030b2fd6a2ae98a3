"""An object file for a CPU: the kernels, the thread pool, and one C function that calls them."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from llvmlite import ir

from autotune.compiler.codegen.binary import ENTRY
from autotune.compiler.codegen.emitter import workspace_layout
from autotune.compiler.codegen.machine import linked, object_code
from autotune.compiler.codegen.operations import I32, I64, POINTER, Value
from autotune.compiler.codegen.pipeline import llvm_ir
from autotune.compiler.ir.extents import terms_of
from autotune.compiler.ir.loopir import SIZES, Program, Scope
from autotune.compiler.runtime.cpu.loader import SPIN_NANOSECONDS, pool_source
from autotune.compiler.targets.cpu import CpuTarget
from autotune.exporting.features import needed_bits
from autotune.exporting.header import Status
from autotune.exporting.parts import Export, Part

_FUNCTION = "exported"  # a temporary name, so that no symbol of ours clashes with the user's
_BASELINE = '"target-cpu"="x86-64" "target-features"="+sse2"'


def object_file(export: Export, target: CpuTarget) -> bytes:
    function = _Function(export, target)
    kernels = [(llvm_ir(code, target), {ENTRY: name}) for name, code in function.kernels.items()]
    support = _support(target)
    module = linked([(support, {}), (str(function.module), {}), *kernels])
    # Exports that have the same pool share one, so that their threads do not compete.
    version = hashlib.sha256(support.encode()).hexdigest()[:8]
    for value in [*module.functions, *module.global_variables]:
        if value.name in ("pool", "pool_once"):
            value.name, value.linkage = f"autotune_{value.name}_{version}", "weak_any"
        elif not value.is_declaration and value.name != _FUNCTION:
            value.name, value.linkage = f"{export.name}.{value.name}", "internal"
    module.get_function(_FUNCTION).name = export.name
    return object_code(str(module), target)


def _support(target: CpuTarget) -> str:
    text = pool_source(target) + Path(__file__).with_name("support.ll").read_text()
    name, attributes = ("cpuid.ll", _BASELINE) if target.is_x86 else ("hwcap.ll", "nounwind")
    check = Path(__file__).with_name(name).read_text()
    return f"{text}{check}attributes #0 = {{ {attributes} }}"


class _Function:
    """The exported C function. It checks the CPU and its arguments, then runs the sizes' bucket."""

    def __init__(self, export: Export, target: CpuTarget) -> None:
        workload, self.module = export.workload, ir.Module("export")
        self.kernels: dict[str, Program] = {}
        arrays = [*workload.inputs, *workload.outputs]
        parameters = [POINTER] * len(arrays) + [I64] * len(workload.symbols)
        function = ir.Function(self.module, ir.FunctionType(I32, parameters), _FUNCTION)
        if target.is_x86:  # llvmlite checks attributes against a list that lacks the quoted ones
            set.add(function.attributes, _BASELINE)
        self._constant("needs", I32, needed_bits(target))
        self._constant("most_threads", I64, [target.threads])
        self._constant("spin", I64, [SPIN_NANOSECONDS])
        self._constant("clock", I64, [time.CLOCK_MONOTONIC])
        self._scalars = self._constant("scalars", ir.DoubleType(), [*workload.scalars.values()])
        self._arrays = function.args[: len(arrays)]
        builder = self._builder = ir.IRBuilder(function.append_basic_block())
        room = max(len(part.choice.sizes) for part in export.parts) or 1
        self._sizes = builder.alloca(I64, room)
        self._slots = builder.alloca(POINTER, len(arrays) + 2)
        self._sizes.type = self._slots.type = POINTER

        ready = self._call("ready", ir.IntType(1))
        self._return_if(builder.not_(ready), I32(Status.UNSUPPORTED_CPU.value))
        bad = I32(Status.BAD_ARGUMENT.value)
        for pointer, array in zip(self._arrays, arrays, strict=True):
            if array.elements:
                self._return_if(builder.icmp_unsigned("==", pointer, POINTER(None)), bad)
        self._given = dict(zip(workload.symbols, function.args[len(arrays) :], strict=True))
        for symbol, size in self._given.items():
            self._return_if(builder.icmp_signed("<", size, I64(symbol.low)), bad)
        for part in export.parts:
            pairs = zip(self._given.values(), part.highs, strict=True)
            tests = (builder.icmp_signed("<=", size, I64(high)) for size, high in pairs)
            with builder.if_then(reduce(builder.and_, tests, ir.IntType(1)(1))):
                builder.ret(self._run(part))
        builder.ret(bad)

    def _value(self, extent: int) -> Value:
        builder, total = self._builder, I64(0)
        for symbols, count in terms_of(extent):
            factors = (size for own in symbols for key, size in self._given.items() if key == own)
            total = builder.add(total, reduce(builder.mul, factors, I64(count)))
        return total

    def _run(self, part: Part) -> Value:
        sizes = [*map(self._value, part.choice.sizes)]
        for place, size in enumerate(sizes):
            self._builder.store(
                size, self._builder.gep(self._sizes, [I64(place)], source_etype=I64)
            )
        if part.guard:
            flags = self._slot(len(part.guard.arguments) - 1)
            rows = sizes[0] if part.guard.arguments[-1].length > 1 else I64(1)
            status = self._call("guard", I32, *self._launching(part.guard), flags, rows)
            self._return_if(self._builder.icmp_signed("!=", status, I32(0)), status)
        return self._call("launch", I32, *self._launching(part.program))

    def _launching(self, program: Program) -> list[Value]:
        """Emit a launch's arguments: the kernel, its pointers, and its workspace's size."""
        arrays = iter(self._arrays)
        for place, buffer in enumerate(program.arguments):
            scalars = self._sizes if buffer.name == SIZES else self._scalars
            pointer = scalars if buffer.scope is Scope.SCALARS else next(arrays)
            self._builder.store(pointer, self._slot(place))
        self.kernels[name := f"kernel.{len(self.kernels)}"] = program
        signature = ir.FunctionType(ir.VoidType(), [POINTER] * 3 + [I64])
        kernel = self._builder.bitcast(ir.Function(self.module, signature, name), POINTER)
        return [kernel, self._slots, I64(workspace_layout(program)[1])]

    def _slot(self, place: int) -> Value:
        return self._builder.gep(self._slots, [I64(place)], source_etype=POINTER)

    def _constant(self, name: str, kind: Value, values: Sequence[float]) -> Value:
        constant = ir.GlobalVariable(self.module, ir.ArrayType(kind, len(values)), name)
        constant.global_constant, constant.type = True, POINTER
        constant.initializer = ir.Constant(constant.value_type, list(values))
        return constant

    def _call(self, name: str, result: Value, *arguments: Value) -> Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self._builder.call(function, arguments)

    def _return_if(self, condition: Value, status: Value) -> None:
        with self._builder.if_then(condition):
            self._builder.ret(status)
