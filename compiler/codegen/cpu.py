"""What the emitter needs for a CPU. The calling convention embeds no address:

    void kernel(void **arguments, void *workspace, struct Pool *pool, int64_t threads)

A parallel loop becomes a function over a range of its iterations. The kernel hands it to the
function pointer that is the first field of `Pool`.
"""

from functools import reduce

from llvmlite import ir

from autotune.compiler.codegen.binary import ENTRY, packer_name
from autotune.compiler.codegen.emitter import Emitter, into_text
from autotune.compiler.codegen.operations import I32, I64, POINTER, Value, call_intrinsic, llvm_type
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Expr, Index, cast, maximum, minimum
from autotune.compiler.ir.loopir import (
    CACHE_LINE,
    SIZES,
    Barrier,
    Buffer,
    For,
    Last,
    Load,
    Prefetch,
    Program,
    Ramp,
    Scope,
    Statement,
)

MIN_STREAMED_BYTES = 16

KERNEL_TYPE = ir.FunctionType(ir.VoidType(), [POINTER, POINTER, POINTER, I64])
_TASK = ir.FunctionType(ir.VoidType(), [POINTER, POINTER, I64, I64])
_RUN = ir.FunctionType(ir.VoidType(), [POINTER, _TASK.as_pointer(), POINTER, POINTER, I64, I64])


def emit_cpu(program: Program) -> str:
    module = ir.Module("autotune")
    for name, each in ((ENTRY, program), *((packer_name(n), own) for n, own in program.packers)):
        emitter = _CpuEmitter(ir.Function(module, KERNEL_TYPE, name), each)
        emitter.block(each.body)
        emitter.finish()
    return into_text(module)


def _can_mask(access: Load) -> bool:
    return access.stride == 1 and access.dtype.size >= 4 and access.lanes.bit_count() == 1


def _mask(access: Load) -> Expr:
    """Which lanes touch memory. Several limits become one range, so that this is one comparison.

    If an `and` with a constant leaves a register of a wider vector with no lane, LLVM 22 for x86
    loads that register whole.
    """
    limits = [*access.within]
    if access.count or access.active < access.lanes:
        limits.append((Index(), access.count or Index(access.active)))
    if len(limits) == 1:
        ((at, end),) = limits
        return Ramp(at, 1, access.lanes, DType.u32) < cast(end, DType.u32)
    starts: list[Expr] = [at for at, _ in limits]
    stops: list[Expr] = [end.plus(at, -1) for at, end in limits]  # counted in lanes
    start, stop = reduce(minimum, starts), reduce(minimum, stops)
    positions = Ramp(Index(), 1, access.lanes, DType.u32) + cast(start, DType.u32)
    return positions < cast(maximum(start + stop, 0), DType.u32)


class _CpuEmitter(Emitter):
    """For a function whose first two parameters are the arguments and the workspace."""

    def __init__(self, function: Value, program: Program) -> None:
        super().__init__(function, program)
        self._streamed = False
        self._loaded: dict[object, Value] = {}  # since the last store to memory
        for sizes in (buffer for buffer in program.arguments if buffer.name == SIZES):
            self.name_sizes([self.read(Load(sizes, Index(n))) for n in range(sizes.length)])

    def expr(self, expr: Expr, lanes: int = 1) -> Value:
        """A tile reads each operand several times. LLVM would merge those, after we had paid."""
        if not isinstance(expr, Load):
            return super().expr(expr, lanes)
        if (found := self._loaded.get(key := (self.builder.block, expr, lanes))) is None:
            found = self._loaded[key] = super().expr(expr, lanes)
        return found

    def special(self, statement: Statement) -> None:
        builder = self.builder
        if not isinstance(statement, Prefetch):
            self._loaded.clear()
        match statement:
            case Prefetch(buffer, index):
                hint = [self.address(buffer, index), I32(0), I32(3), I32(1)]  # read, L1, data
                call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), hint)
            case Barrier():
                builder.fence("seq_cst", "singlethread")
            case For():
                self._phase(statement)
            case Last(counter, count, body):
                address = self.address(counter.buffer, counter.index)
                earlier = builder.atomic_rmw("add", address, I32(1), "acq_rel")
                with builder.if_then(builder.icmp_signed("==", earlier, I32(count - 1))):
                    self.write(counter, I32(0))
                    self.block(body)
            case _:
                raise AssertionError(f"a CPU has no {statement}")

    def write(self, place: Load, value: Value) -> None:
        builder, size = self.builder, place.lanes * place.dtype.size
        if not place.non_temporal or size < MIN_STREAMED_BYTES or size.bit_count() > 1:
            return super().write(place, value)
        address, size = self.address(place.buffer, place.index), min(size, CACHE_LINE)
        offset = builder.and_(builder.ptrtoint(address, I64), I64(size - 1))
        with builder.if_else(builder.icmp_unsigned("==", offset, I64(0))) as (aligned, otherwise):
            with aligned:
                store = builder.store(value, address, align=size)
                store.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
            with otherwise:
                builder.store(value, address, align=1)
        self._streamed = True

    def finish(self) -> None:
        if self._streamed:  # non-temporal stores are not ordered with the store that ends a task
            self.builder.fence("seq_cst")
        super().finish()

    def load(self, load: Load) -> Value:
        """Mask padded reads, and tails that are no power of two, which LLVM would split up."""
        is_tail = load.count or load.active.bit_count() > 1
        if not (load.within or (is_tail and _can_mask(load))):
            return super().load(load)
        # LLVM 22 can fold an AVX-512 masked load into its user, and later unfold it with no mask.
        # An arithmetic fence prevents that, and costs no instruction. It takes only floats.
        dtype = DType.f32 if load.dtype.size == 4 else DType.f64
        kind, suffix = llvm_type(dtype, load.lanes), f"v{load.lanes}{dtype.name}"
        builder, mask = self.builder, self.expr(_mask(load))
        arguments = [self.address(load.buffer, load.index), mask, kind(None)]
        value = call_intrinsic(builder, f"llvm.masked.load.{suffix}.p0", kind, arguments)
        value = call_intrinsic(builder, f"llvm.arithmetic.fence.{suffix}", kind, [value])
        return builder.bitcast(value, llvm_type(load.dtype, load.lanes))

    def store(self, place: Expr, value: Value) -> None:
        if isinstance(place, Load):
            self._loaded.clear()
        if not (isinstance(place, Load) and place.count and _can_mask(place)):
            return super().store(place, value)
        dtype = DType.f32 if place.dtype.size == 4 else DType.f64
        bits = self.builder.bitcast(value, llvm_type(dtype, place.lanes))
        arguments = [bits, self.address(place.buffer, place.index), self.expr(_mask(place))]
        name = f"llvm.masked.store.v{place.lanes}{dtype.name}.p0"
        call_intrinsic(self.builder, name, ir.VoidType(), arguments)

    def base(self, buffer: Buffer) -> Value:
        arguments, workspace = self.function.args[:2]
        if buffer.scope is Scope.WORKSPACE:
            return self.in_workspace(workspace, buffer)
        place = I64(self.program.arguments.index(buffer))
        slot = self.prologue.gep(arguments, [place], source_etype=POINTER)
        return self.prologue.load(slot, buffer.name, typ=POINTER)

    def _phase(self, loop: For) -> None:
        module = self.builder.module
        task = ir.Function(module, _TASK, module.get_unique_name("task"))
        task.linkage = "internal"
        inner = _CpuEmitter(task, self.program)
        inner.loop(loop, *task.args[2:])
        inner.finish()
        arguments, workspace, pool, threads = self.function.args
        run = self.builder.load(pool, typ=_RUN.as_pointer())
        self.builder.call(
            run, [pool, task, arguments, workspace, self.expr(loop.trip_count), threads]
        )
