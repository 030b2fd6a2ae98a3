"""What every exported C function has: its checks of the processor and of its arguments."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from functools import reduce

from llvmlite import ir

from autotune.compiler.codegen.cpu import KERNEL_TYPE
from autotune.compiler.codegen.operations import I32, I64, POINTER, Value
from autotune.compiler.ir.extents import Atom, Symbol, terms_of
from autotune.compiler.ir.loopir import Program
from autotune.compiler.runtime.cpu.loader import SPIN_NANOSECONDS
from autotune.compiler.targets.cpu import CpuTarget
from autotune.exporting.features import needed_bits
from autotune.exporting.header import Status
from autotune.exporting.interface import Interface

FUNCTION = "exported"  # a temporary name, so that no symbol of ours clashes with the user's
BASELINE = '"target-cpu"="x86-64" "target-features"="+sse2"'
BIT, VOID = ir.IntType(1), ir.VoidType()


class ExportedFunction:
    """A subclass emits the rest, from where the checks have passed."""

    def __init__(self, interface: Interface, target: CpuTarget) -> None:
        self.module, self.kernels = ir.Module("export"), dict[str, Program]()
        self.data = bytearray()  # of the array @data, if it declares that
        count, states = len(interface.arrays), [POINTER] if interface.state_bytes else []
        parameters = [POINTER] * count + [I64] * len(interface.sizes) + states
        function = ir.Function(self.module, ir.FunctionType(I32, parameters), FUNCTION)
        if target.is_x86:  # llvmlite checks attributes against a list that lacks the quoted ones
            set.add(function.attributes, BASELINE)
        self.constant("needs", I32, needed_bits(target))
        self.constant("most_threads", I64, [target.threads])
        self.constant("spin", I64, [SPIN_NANOSECONDS])
        self.constant("clock", I64, [time.CLOCK_MONOTONIC])
        self.arrays, self.state = function.args[:count], function.args[-1] if states else None
        # By name, since a bucket's symbols have narrower bounds.
        self.sizes = {
            s.name: own for s, own in zip(interface.sizes, function.args[count:], strict=False)
        }
        builder = self.builder = ir.IRBuilder(function.append_basic_block())

        self.return_if(builder.not_(self.call("ready", BIT)), Status.UNSUPPORTED_CPU)
        needed = [
            own
            for own, a in zip(self.arrays, interface.arrays, strict=True)
            if a.type.largest.elements
        ]
        for pointer in (*needed, *filter(None, [self.state])):
            self.return_if(builder.icmp_unsigned("==", pointer, POINTER(None)), Status.BAD_ARGUMENT)
        inside = self.are_within((own.name, own.low, own.high) for own in interface.sizes)
        self.return_if(builder.not_(inside), Status.BAD_ARGUMENT)

    def are_within(self, ranges: Iterable[tuple[str, int, int]]) -> Value:
        """Whether each named size lies between these ends."""
        builder, found = self.builder, BIT(1)
        for name, low, high in ranges:
            above = builder.sub(self.sizes[name], I64(low))
            found = builder.and_(found, builder.icmp_unsigned("<=", above, I64(high - low)))
        return found

    def value_of(self, extent: int) -> Value:
        builder, total = self.builder, I64(0)

        def factor(atom: Atom) -> Value:
            if isinstance(atom, Symbol):
                return self.sizes[atom.name]
            return builder.udiv(self.value_of(atom.dividend), I64(atom.divisor))

        for atoms, count in terms_of(extent):
            total = builder.add(total, reduce(builder.mul, map(factor, atoms), I64(count)))
        return total

    def add_kernel(self, program: Program) -> str:
        """Its name. Its packers have that name, a dot, and their own."""
        self.kernels[name := f"kernel.{len(self.kernels)}"] = program
        return name

    def kernel(self, name: str) -> Value:
        function = self.module.globals.get(name) or ir.Function(self.module, KERNEL_TYPE, name)
        return self.builder.bitcast(function, POINTER)

    def local(self, kind: Value, count: int) -> Value:
        """An array on the stack."""
        with self.builder.goto_entry_block():
            array = self.builder.alloca(kind, max(count, 1))
        array.type = POINTER
        return array

    def fill(self, array: Value, values: Iterable[Value]) -> Value:
        for place, value in enumerate(values):
            self.builder.store(
                value, self.builder.gep(array, [I64(place)], source_etype=value.type)
            )
        return array

    def constant(self, name: str, kind: Value, values: Sequence[float]) -> Value:
        constant = ir.GlobalVariable(self.module, ir.ArrayType(kind, len(values)), name)
        constant.global_constant, constant.type = True, POINTER
        constant.initializer = ir.Constant(constant.value_type, list(values))
        return constant

    def call(self, name: str, result: Value, *arguments: Value) -> Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.builder.call(function, arguments)

    def return_if(self, condition: Value, status: Status) -> None:
        with self.builder.if_then(condition):
            self.builder.ret(I32(status.value))
