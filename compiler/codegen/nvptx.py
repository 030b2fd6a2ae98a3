"""What the emitter needs for an NVIDIA GPU: thread ids, shuffles, barriers and address spaces.

    kernel(inputs..., outputs..., workspace, float scalars..., the size of each symbol...)

`kernel` needs arrays aligned to 16 bytes. `kernel_unaligned` is the same with narrow accesses.
Later launches are `kernel1`, `kernel_unaligned1` and so on.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product

from llvmlite import ir

from autotune.compiler.codegen.binary import ENTRY, Grid, entry_name
from autotune.compiler.codegen.emitter import Emitter, into_text, layout
from autotune.compiler.codegen.maths import EXP_FROM_EXP2
from autotune.compiler.codegen.operations import (
    I8,
    I32,
    I64,
    Value,
    call_intrinsic,
    lanes_of,
    llvm_type,
    packed,
)
from autotune.compiler.codegen.tensor_cores import load_fragments
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Op, where
from autotune.compiler.ir.loopir import (
    GPU_LOAD_BYTES,
    STATIC_SHARED_BYTES,
    WARP,
    Await,
    Barrier,
    Buffer,
    Copy,
    For,
    Last,
    Load,
    Prefetch,
    Program,
    Scope,
    Statement,
    loads,
    statements,
)
from autotune.compiler.targets.cuda import AMPERE

UNALIGNED_ENTRY = f"{ENTRY}_unaligned"

FLAG_BYTES = 16  # of shared memory, which tells a block's threads whether it arrived last
# LLVM's back end would drop the ordering from an atomicrmw.
ATOMIC_INCREMENT = "atom.acq_rel.gpu.global.inc.u32 $0, [$1], $2;"

_GLOBAL, _SHARED = 1, 3  # address spaces


def grid_of(launch: For) -> Grid:
    assert launch.threads
    dynamic = shared_layout(launch)[1] if shared_bytes(launch) > STATIC_SHARED_BYTES else 0
    return Grid(launch.extent.offset, launch.threads, launch.chunks, dynamic)


def shared_bytes(launch: For) -> int:
    """All the shared memory that a block needs, in bytes."""
    counters = sum(isinstance(statement, Last) for statement in statements(launch.body))
    return shared_layout(launch)[1] + counters * FLAG_BYTES


def shared_layout(launch: For) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer in a block's shared memory, and the bytes of them all."""
    return layout(load.buffer for load in loads(launch.body) if load.buffer.scope is Scope.SHARED)


def emit_nvptx(program: Program, architecture: int, entries: Sequence[str] = (ENTRY,)) -> str:
    module = ir.Module("autotune")
    parameters = [ir.PointerType(addrspace=_GLOBAL)] * (len(_arrays(program)) + 1)
    for buffer in (buffer for buffer in program.arguments if buffer.scope is Scope.SCALARS):
        parameters += [llvm_type(buffer.dtype)] * buffer.length
    signature = ir.FunctionType(ir.VoidType(), parameters)
    for entry, (number, launch) in product(entries, enumerate(program.launches)):
        assert launch.threads
        function = ir.Function(module, signature, entry_name(entry, number))
        function.calling_convention = "ptx_kernel"
        function.attributes.add("convergent")
        # With the block's size known, the assembler keeps to the registers that let it launch.
        # llvmlite checks attributes against a list that lacks the quoted ones.
        set.add(function.attributes, '"nvvm.reqntid"="{},{}"'.format(*launch.threads))
        emitter = _NvptxEmitter(function, program, launch, architecture)
        emitter.special(launch)
        emitter.finish()
    return into_text(module)


def _arrays(program: Program) -> list[Buffer]:
    return [buffer for buffer in program.arguments if buffer.scope is not Scope.SCALARS]


class _NvptxEmitter(Emitter):
    GLOBAL_SPACE = _GLOBAL

    def __init__(self, function: Value, program: Program, launch: For, architecture: int) -> None:
        super().__init__(function, program)
        self.converts_tf32 = architecture >= AMPERE
        self.grid, (self.shared_offsets, _) = grid_of(launch), shared_layout(launch)
        threads = math.prod(self.grid.threads)
        self.members = I32((1 << min(threads, WARP)) - 1)  # of a warp, one bit each
        self.arrays = _arrays(program)
        # `cp.async` needs aligned addresses.
        self.copies_in_flight = UNALIGNED_ENTRY not in function.name
        self.name_sizes(function.args[len(function.args) - len(program.symbols) :])
        for axis in "xy":
            self.values[f"thread.{axis}"] = self._register(f"tid.{axis}")

    def special(self, statement: Statement) -> None:
        match statement:
            case Barrier():
                self._call("barrier.cta.sync.aligned.all", ir.VoidType(), I32(0))
            case For(var, body=body):
                self.values[var.name] = self._register("ctaid.x")  # y and z stop at 65,535
                self.block(body)
            case Copy():
                self._copy(statement)
            case Await(pending):
                if self.copies_in_flight:
                    self._call("cp.async.commit.group", ir.VoidType())
                    self._call("cp.async.wait.group", ir.VoidType(), I32(pending))
            case Last():
                self._last(statement)
            case _:
                assert isinstance(statement, Prefetch)  # other warps hide the latency instead

    def base(self, buffer: Buffer) -> Value:
        if buffer.scope is Scope.WORKSPACE:
            return self.in_workspace(self.function.args[len(self.arrays)], buffer)
        if buffer.scope is Scope.SHARED and self.grid.dynamic_shared_bytes:
            name, offset = "dynamic_shared", I64(self.shared_offsets[buffer])
            memory = self.builder.module.globals.get(name) or self._declare_shared(name, 0)
            return self.prologue.gep(memory, [offset], source_etype=I8)
        if buffer.scope is Scope.SHARED:
            return self._shared(buffer.nbytes)
        return self.function.args[self.arrays.index(buffer)]

    def operation(self, op: Op, values: Sequence[Value]) -> Value:
        match op.name, op.dtype:
            case "exchange", _:
                return self._exchange(op, *values)
            case "squares" | "turned_squares" as name, dtype:
                kind = llvm_type(dtype, op.lanes)
                return load_fragments(self.builder, values[0], kind, transposed=name != "squares")
            case "any_thread", _:
                return self._call("vote.any.sync", values[0].type, self.members, *values)
            case "exp", DType.f32:
                return self.inline(EXP_FROM_EXP2, values)
            case "approximate_exp2", _:
                return self._each_lane(values[0], self._exp2)
            case "tf32", _ if self.converts_tf32:
                return self._each_lane(values[0], self._tf32)
        return super().operation(op, values)

    def _each_lane(self, value: Value, scalar: Callable[[Value], Value]) -> Value:
        if (lanes := lanes_of(value)) == 1:
            return scalar(value)
        results = [scalar(self.shuffle([value], [lane])) for lane in range(lanes)]
        return packed(self.builder, value.type, results)

    def _exp2(self, value: Value) -> Value:
        return self._call("ex2.approx.ftz.f32", value.type, value)

    def _tf32(self, value: Value) -> Value:
        return self.builder.bitcast(self._call("f2tf32.rna", I32, value), value.type)

    def _copy(self, copy: Copy) -> None:
        place, source, size = copy.place, copy.source, copy.place.lanes * copy.place.dtype.size
        if not self.copies_in_flight:
            self.store(place, self.expr(where(copy.wanted, source, 0)))
            return
        ends = (self.address(each.buffer, each.index) for each in (place, source))
        taken = self.builder.select(self.expr(copy.wanted), I32(size), I32(0))
        level = "cg" if size == GPU_LOAD_BYTES else "ca"  # only 16-byte copies can bypass L1
        self._call(f"cp.async.{level}.shared.global.{size}.s", ir.VoidType(), *ends, taken)

    def _exchange(self, op: Op, distance: Value, value: Value) -> Value:
        """The value of the thread whose number differs from this one's by the bits `distance`."""
        builder, bits = self.builder, op.dtype.size * op.lanes * 8
        words = -(-bits // 32)  # a shuffle moves 32 bits
        vector = builder.zext(builder.bitcast(value, ir.IntType(bits)), ir.IntType(32 * words))
        vector = builder.bitcast(vector, ir.VectorType(I32, words))
        settings = (builder.trunc(distance, I32), I32(WARP - 1))
        for word in map(I32, range(words)):
            own = builder.extract_element(vector, word)
            theirs = self._call("shfl.sync.bfly.i32", I32, self.members, own, *settings)
            vector = builder.insert_element(vector, theirs, word)
        unpacked = builder.trunc(builder.bitcast(vector, ir.IntType(32 * words)), ir.IntType(bits))
        return builder.bitcast(unpacked, value.type)

    def read(self, place: Load) -> Value:
        if place.buffer.scope is Scope.SCALARS:
            return self.function.args[len(self.arrays) + 1 + place.index.offset]
        address, kind = self.address(place.buffer, place.index), llvm_type(place.dtype, place.lanes)
        value = self.builder.load(address, align=self._alignment(place), typ=kind)
        # Lets LLVM use the read-only cache, and move the load.
        if place.buffer.scope is Scope.INPUT:
            value.set_metadata("invariant.load", self.builder.module.add_metadata([]))
        return value

    def write(self, place: Load, value: Value) -> None:
        address = self.address(place.buffer, place.index)
        self.builder.store(value, address, align=self._alignment(place))

    def _alignment(self, place: Load) -> int:
        callers = place.buffer.scope in (Scope.INPUT, Scope.OUTPUT)
        elements = 1 if callers and UNALIGNED_ENTRY in self.function.name else place.alignment
        return min(elements * place.dtype.size, GPU_LOAD_BYTES)

    def _last(self, last: Last) -> None:
        """One thread increments the counter, and tells the others whether the block arrived last.

        In PTX's memory model, a barrier orders the block's other threads with that thread. Its
        release therefore covers the stores of them all, and its acquire covers their later loads.
        """
        builder, verdict = self.builder, self._shared(FLAG_BYTES)
        self.special(Barrier())
        place = builder.or_(self.values["thread.x"], self.values["thread.y"])
        with builder.if_then(builder.icmp_unsigned("==", place, I64(0))):
            counter = self.address(last.counter.buffer, last.counter.index)
            # `atom.inc` counts up to this value and then wraps to zero, ready for the next launch.
            arguments = [counter, I32(last.count - 1)]
            kind = ir.FunctionType(I32, [argument.type for argument in arguments])
            earlier = builder.asm(kind, ATOMIC_INCREMENT, "=r,l,r,~{memory}", arguments, True)
            builder.store(earlier, verdict, align=4)
        self.special(Barrier())
        earlier = builder.load(verdict, align=4, typ=I32)
        with builder.if_then(builder.icmp_unsigned("==", earlier, I32(last.count - 1))):
            self.block(last.body)

    def _shared(self, size: int) -> Value:
        memory = self._declare_shared(self.builder.module.get_unique_name("shared"), size)
        memory.linkage, memory.initializer = "internal", memory.value_type(ir.Undefined)
        return memory

    def _declare_shared(self, name: str, size: int) -> Value:
        memory = ir.GlobalVariable(self.builder.module, ir.ArrayType(I8, size), name, _SHARED)
        memory.linkage, memory.align = "external", GPU_LOAD_BYTES
        memory.type = ir.PointerType(addrspace=_SHARED)
        return memory

    def _register(self, name: str) -> Value:
        return self.builder.zext(self._call(f"read.ptx.sreg.{name}", I32), I64)

    def _call(self, name: str, result: Value, *args: Value) -> Value:
        return call_intrinsic(self.builder, f"llvm.nvvm.{name}", result, args)
