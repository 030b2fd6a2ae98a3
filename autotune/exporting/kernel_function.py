"""The C function of an exported kernel. It runs the bucket that holds its sizes."""

from __future__ import annotations

from llvmlite import ir

from autotune.compiler.codegen.emitter import workspace_layout
from autotune.compiler.codegen.operations import I32, I64, POINTER, Value
from autotune.compiler.ir.loopir import SIZES, Program, Scope
from autotune.compiler.targets.cpu import CpuTarget
from autotune.exporting.function import ExportedFunction
from autotune.exporting.header import Status
from autotune.exporting.parts import Export, Part


class KernelFunction(ExportedFunction):
    def __init__(self, export: Export, target: CpuTarget) -> None:
        super().__init__(export.interface, target)
        self._scalars = self.constant(
            "scalars", ir.DoubleType(), [*export.workload.scalars.values()]
        )
        self._table = self.local(I64, max(len(part.choice.sizes) for part in export.parts))
        self._slots = self.local(POINTER, len(self.arrays) + 2)
        for part in export.parts:
            pairs = zip(export.workload.symbols, part.highs, strict=True)
            with self.builder.if_then(self.are_within((s.name, s.low, high) for s, high in pairs)):
                self.builder.ret(self._run(part))
        self.builder.ret(I32(Status.BAD_ARGUMENT.value))

    def _run(self, part: Part) -> Value:
        builder = self.builder
        self.fill(self._table, sizes := [*map(self.value_of, part.choice.sizes)])
        if part.guard:
            last = I64(len(part.guard.arguments) - 1)
            flags = builder.gep(self._slots, [last], source_etype=POINTER)
            rows = sizes[0] if part.guard.arguments[-1].length > 1 else I64(1)
            status = self.call("guard", I32, *self._launching(part.guard), flags, rows)
            with builder.if_then(builder.icmp_signed("!=", status, I32(0))):
                builder.ret(status)
        return self.call("launch", I32, *self._launching(part.program))

    def _launching(self, program: Program) -> list[Value]:
        """Emit a launch's arguments: the kernel, its pointers, and its workspace's size."""
        arrays = iter(self.arrays)
        pointers = [
            (self._table if own.name == SIZES else self._scalars)
            if own.scope is Scope.SCALARS
            else next(arrays)
            for own in program.arguments
        ]
        kernel = self.kernel(self.add_kernel(program))
        return [kernel, self.fill(self._slots, pointers), I64(workspace_layout(program)[1])]
