"""Writes loop IR as LLVM IR, with explicit vectors.

The calling convention, which embeds no address:

    void kernel(void **arguments, void *workspace, struct Pool *pool, int64_t threads)

A parallel loop becomes a function over a range of its turns, which the pool's first member runs.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from autotune.compiler.codegen.operations import (
    I8,
    I32,
    I64,
    POINTER,
    Value,
    apply,
    call_intrinsic,
    lanes_of,
    llvm_type,
)
from autotune.compiler.expr import Const, Expr, Index, Op, Var
from autotune.compiler.loopir import (
    CACHE_LINE,
    Assign,
    Block,
    Buffer,
    For,
    If,
    Last,
    Let,
    Load,
    Prefetch,
    Program,
    Ramp,
    Scope,
    Shuffle,
)

ENTRY = "kernel"
_KERNEL = ir.FunctionType(ir.VoidType(), [POINTER, POINTER, POINTER, I64])
_TASK = ir.FunctionType(ir.VoidType(), [POINTER, POINTER, I64, I64])
_RUN_TASKS = ir.FunctionType(
    ir.VoidType(), [POINTER, _TASK.as_pointer(), POINTER, POINTER, I64, I64]
)


def emit(program: Program) -> Value:
    """The module for a program."""
    emitter = _Emitter(ir.Function(ir.Module("autotune"), _KERNEL, ENTRY), program)
    emitter.block(program.body)
    emitter.finish()
    return emitter.builder.module


def workspace_layout(program: Program) -> tuple[dict[Buffer, int], int]:
    """Each shared buffer's offset, and the bytes that they need together."""
    offsets, size = {}, 0
    for buffer in program.buffers(Scope.WORKSPACE):
        offsets[buffer] = size
        size += buffer.nbytes
    return offsets, size


class _Emitter:
    """Fills one function, whose first two parameters are the arguments and the workspace."""

    def __init__(self, function: Value, program: Program) -> None:
        function.attributes.add("nounwind")
        self.function, self.program = function, program
        self.prologue = ir.IRBuilder(function.append_basic_block("prologue"))
        self.builder = ir.IRBuilder(function.append_basic_block("start"))
        self.values: dict[str, Value] = {}
        self.storage: dict[Buffer | str, Value] = {}  # buffers, and registers by name
        self.sums: dict[tuple[Value, Index], Value] = {}  # index terms, for each basic block

    def finish(self) -> None:
        self.prologue.branch(self.function.blocks[1])
        self.builder.ret_void()

    def block(self, block: Block) -> None:
        builder = self.builder
        for statement in block:
            match statement:
                case Let(var, value):
                    self.values[var.name] = self.expr(value, var.lanes)
                case Assign(places, values):
                    pairs = zip(places, values, strict=True)
                    for place, result in [(p, self.expr(value, p.lanes)) for p, value in pairs]:
                        self.store(place, result)
                case Prefetch(buffer, index):
                    hint = [self.address(buffer, index), I32(0), I32(3), I32(1)]  # read, L1, data
                    call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), hint)
                case For(parallel=True):
                    self.phase(statement)
                case For(extent=extent):
                    self.loop(statement, I64(0), self.index(extent))
                case If(condition, body):
                    with builder.if_then(self.expr(condition)):
                        self.block(body)
                case Last(ticket, count, body):
                    counter = self.address(ticket.buffer, ticket.index)
                    earlier = builder.atomic_rmw("add", counter, I32(1), "acq_rel")
                    with builder.if_then(builder.icmp_signed("==", earlier, I32(count - 1))):
                        self.block(body)

    def loop(self, loop: For, begin: Value, end: Value) -> None:
        builder, before = self.builder, self.builder.block
        body, after = (builder.append_basic_block(name) for name in ("loop", "done"))
        builder.cbranch(builder.icmp_signed("<", begin, end), body, after)
        builder.position_at_end(body)
        turn = self.values[loop.var.name] = builder.phi(I64, loop.var.name)
        self.block(loop.body)
        following = builder.add(turn, I64(1), flags=["nsw"])
        turn.add_incoming(begin, before)
        turn.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, end), body, after)
        builder.position_at_end(after)

    def phase(self, loop: For) -> None:
        module = self.builder.module
        task = ir.Function(module, _TASK, module.get_unique_name("task"))
        task.linkage = "internal"
        inner = _Emitter(task, self.program)
        inner.loop(loop, *task.args[2:])
        inner.finish()
        arguments, workspace, pool, threads = self.function.args
        run_tasks = self.builder.load(pool, typ=_RUN_TASKS.as_pointer())
        self.builder.call(
            run_tasks, [pool, task, arguments, workspace, self.index(loop.extent), threads]
        )

    def expr(self, expr: Expr, lanes: int = 1) -> Value:
        """The value of `expr`, broadcast to `lanes` if it is a scalar."""
        builder = self.builder
        match expr:
            case Const(value, dtype):
                number = float(value) if dtype.is_float else int(value)
                return ir.Constant(
                    llvm_type(dtype, lanes), [number] * lanes if lanes > 1 else number
                )
            case Var(name) if name in self.values:
                result = self.values[name]
            case Var():
                result = builder.load(self.register(expr))
            case Index():
                result = self.index(expr)
            case Op(name, args, dtype):
                width = max(arg.lanes for arg in args)
                values = [self.expr(arg, width) for arg in args]
                result = apply(builder, name, values, args[-1].dtype, dtype)
            case Load():
                result = self.load(expr)
            case Ramp(start, stride, width, dtype):
                base = apply(
                    builder, "cast", [self.index(Index(0, start.terms))], start.dtype, dtype
                )
                steps = [start.offset + lane * stride for lane in range(width)]
                result = builder.add(self.splat(base, width), llvm_type(dtype, width)(steps))
            case Shuffle(sources, picks):
                result = self.shuffle([self.expr(source) for source in sources], picks)
        return self.splat(result, lanes) if expr.lanes < lanes else result

    def index(self, index: Index) -> Value:
        builder, variable = self.builder, Index(0, index.terms)
        if not index.terms:
            return I64(index.offset)
        if (builder.block, variable) not in self.sums:
            total = None
            for name, factor in index.terms:
                term = builder.mul(self.values[name], I64(factor), flags=["nsw"])
                total = builder.add(total, term, flags=["nsw"]) if total else term
            self.sums[builder.block, variable] = total
        total = self.sums[builder.block, variable]
        return builder.add(total, I64(index.offset), flags=["nsw"]) if index.offset else total

    def splat(self, scalar: Value, lanes: int) -> Value:
        vector = ir.VectorType(scalar.type, lanes)(ir.Undefined)
        return self.shuffle([self.builder.insert_element(vector, scalar, I32(0))], [0] * lanes)

    def shuffle(self, sources: Sequence[Value], picks: Sequence[int]) -> Value:
        first, second = sources[0], sources[-1]
        if len(picks) == 1:
            source, lane = divmod(picks[0], lanes_of(first))
            return self.builder.extract_element(sources[source], I32(lane))
        return self.builder.shuffle_vector(
            first, second, ir.VectorType(I32, len(picks))(list(picks))
        )

    # Accesses claim no alignment, so any NumPy array will do, and touch only the active lanes.

    def load(self, load: Load) -> Value:
        builder = self.builder

        def read(lane: int, count: int) -> Value:
            address = self.address(load.buffer, load.index.plus(lane, load.stride))
            return builder.load(address, align=1, typ=llvm_type(load.dtype, count))

        if load.active == 1:
            return self.splat(read(0, 1), load.lanes) if load.lanes > 1 else read(0, 1)
        if load.stride == 1:
            part = read(0, load.active)
            if load.active == load.lanes:
                return part
            picks = [min(lane, load.active) for lane in range(load.lanes)]
            return self.shuffle([part, part.type(None)], picks)
        vector = llvm_type(load.dtype, load.lanes)(None)
        for lane in range(load.active):
            vector = builder.insert_element(vector, read(lane, 1), I32(lane))
        return vector

    def store(self, place: Expr, value: Value) -> None:
        if isinstance(place, Var):
            self.builder.store(value, self.register(place))
            return
        assert isinstance(place, Load)
        lanes = range(place.active)
        for run in [lanes] if place.stride == 1 else [range(lane, lane + 1) for lane in lanes]:
            part = value if len(run) == place.lanes else self.shuffle([value], run)
            address = self.address(place.buffer, place.index.plus(run[0], place.stride))
            self.builder.store(part, address, align=1)

    def register(self, var: Var) -> Value:
        if var.name not in self.storage:
            self.storage[var.name] = self.prologue.alloca(llvm_type(var.dtype, var.lanes))
        return self.storage[var.name]

    def address(self, buffer: Buffer, index: Index) -> Value:
        if buffer not in self.storage:
            self.storage[buffer] = self.locate(buffer)
        element = llvm_type(buffer.dtype)
        return self.builder.gep(self.storage[buffer], [self.index(index)], source_etype=element)

    def locate(self, buffer: Buffer) -> Value:
        prologue, (arguments, workspace) = self.prologue, self.function.args[:2]
        if buffer.scope is Scope.LOCAL:
            memory = prologue.alloca(ir.ArrayType(I8, buffer.nbytes), name=buffer.name)
            memory.align, memory.type = CACHE_LINE, POINTER
            return memory
        if buffer.scope is Scope.WORKSPACE:
            offset = workspace_layout(self.program)[0][buffer]
            return prologue.gep(workspace, [I64(offset)], name=buffer.name, source_etype=I8)
        place = I64(self.program.arguments.index(buffer))
        slot = prologue.gep(arguments, [place], source_etype=POINTER)
        return prologue.load(slot, buffer.name, typ=POINTER)
