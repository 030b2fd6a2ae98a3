"""Writes loop IR as LLVM IR, with explicit vectors. A target adds only what differs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial, reduce
from hashlib import sha256
from itertools import starmap

import numpy as np
from llvmlite import ir

from autotune.compiler.codegen.dot_products import call_dot_product
from autotune.compiler.codegen.maths import FUNCTIONS, LOOPS, expansion
from autotune.compiler.codegen.operations import (
    I8,
    I32,
    I64,
    POINTER,
    Value,
    apply,
    constant,
    lane_picks,
    lanes_of,
    llvm_type,
    packed,
    undefined,
)
from autotune.compiler.codegen.tensor_cores import call_instruction
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import TIMES, Const, Dot, Expr, Index, Op, Var, name_of, where
from autotune.compiler.ir.extents import is_dynamic
from autotune.compiler.ir.loopir import (
    CACHE_LINE,
    Assign,
    Block,
    Buffer,
    For,
    If,
    Intrinsic,
    Let,
    Load,
    Program,
    Ramp,
    Scope,
    Shuffle,
    Statement,
)
from autotune.compiler.ir.reducer import Function
from autotune.compiler.targets.dot_products import DOT_PRODUCTS
from autotune.compiler.targets.instructions import INSTRUCTIONS


def layout(buffers: Iterable[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset in one allocation, and the bytes that they need together."""
    offsets, size = {}, 0
    for buffer in dict.fromkeys(buffers):
        offsets[buffer] = size
        size += buffer.nbytes
    return offsets, size


def workspace_layout(program: Program) -> tuple[dict[Buffer, int], int]:
    return layout(program.buffers(Scope.WORKSPACE))


def into_text(module: Value) -> str:
    """It empties the module, whose many cycles would be slow for the garbage collector."""
    text = str(module)
    for function in module.functions:
        for block in function.blocks:
            block.instructions.clear()
            block.terminator = None
    return text


class Emitter(ABC):
    """Fills one function."""

    GLOBAL_SPACE = 0  # LLVM's address space for the arrays that every thread sees

    def __init__(self, function: Value, program: Program) -> None:
        function.attributes.add("nounwind")
        self.function, self.program = function, program
        self.prologue = ir.IRBuilder(function.append_basic_block("prologue"))
        self.builder = ir.IRBuilder(function.append_basic_block("start"))
        self.values: dict[str, Value] = {}
        self.storage: dict[Buffer | str, Value] = {}  # buffers, and registers by name
        self._known: dict[Hashable, Value] = {}

    @abstractmethod
    def special(self, statement: Statement) -> None:
        """Emit a parallel loop, an atomic counter, or a statement that only this target has."""

    @abstractmethod
    def base(self, buffer: Buffer) -> Value:
        """The address of an argument or a shared buffer, computed in the prologue."""

    def name_sizes(self, sizes: Iterable[Value]) -> None:
        """Give the program's symbols their values, at the start of the function."""
        self.values.update(zip(map(name_of, self.program.symbols), sizes, strict=True))
        for each in self.program.quotients:
            self.values[name_of(each)] = self.expr(Index.sized(each.dividend) / each.divisor)

    def operation(self, op: Op, values: Sequence[Value]) -> Value:
        if isinstance(op, Dot):
            return call_dot_product(self.builder, DOT_PRODUCTS[op.name], *values)
        if op.name in FUNCTIONS:
            return self.inline(expansion(op.name, op.args[0].dtype, len(values)), values)
        if op.name in LOOPS:
            return self.repeat(expansion(op.name, op.dtype, len(values)), values)
        return apply(self.builder, op.name, values, op.args[-1].dtype, op.dtype)

    def repeat(self, function: Function, arguments: Sequence[Value]) -> Value:
        """Emit a while loop.

        `function` gives the first argument's next value, and the condition.
        """
        builder, before = self.builder, self.builder.block
        test, body, after = map(builder.append_basic_block, ("test", "step", "settled"))
        builder.branch(test)
        builder.position_at_end(test)
        value = builder.phi(arguments[0].type)
        holds = going = self.inline(function, [value, *arguments[1:]], result=1)
        if lanes_of(holds) > 1:
            going = apply(builder, "any_lane", [holds], DType.bool, DType.bool)
        builder.cbranch(going, body, after)
        builder.position_at_end(body)
        following = builder.select(holds, self.inline(function, [value, *arguments[1:]]), value)
        value.add_incoming(arguments[0], before)
        value.add_incoming(following, builder.block)
        builder.branch(test)
        builder.position_at_end(after)
        return value

    def inline(self, function: Function, arguments: Sequence[Value], result: int = 0) -> Value:
        """Inline a function of primitive operations, on arguments that all have the same lanes."""
        done = dict(zip(map(id, function.parameters), arguments, strict=True))

        def visit(node: Expr) -> Value:
            if not isinstance(node, Op) and id(node) not in done:
                return self.expr(node, lanes_of(arguments[0]))
            if isinstance(node, Op) and id(node) not in done:
                done[id(node)] = self.operation(node, [visit(arg) for arg in node.args])
            return done[id(node)]

        return visit(function.results[result])

    def read(self, place: Load) -> Value:
        """One contiguous access. It claims no alignment, so that any NumPy array will do."""
        address = self.address(place.buffer, place.index)
        return self.builder.load(address, align=1, typ=llvm_type(place.dtype, place.lanes))

    def write(self, place: Load, value: Value) -> None:
        self.builder.store(value, self.address(place.buffer, place.index), align=1)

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
                case For(extent=extent, parallel=False):
                    self.loop(statement, I64(0), self.index(extent))
                case If(condition, body):
                    with builder.if_then(self.expr(condition)):
                        self.block(body)
                case _:
                    self.special(statement)

    def loop(self, loop: For, begin: Value, end: Value) -> None:
        builder, before = self.builder, self.builder.block
        body, after = (builder.append_basic_block(name) for name in ("loop", "done"))
        builder.cbranch(builder.icmp_signed("<", begin, end), body, after)
        builder.position_at_end(body)
        iteration = self.values[loop.var.name] = builder.phi(I64, loop.var.name)
        self.block(loop.body)
        following = builder.add(iteration, I64(1), flags=["nsw"])
        iteration.add_incoming(begin, before)
        iteration.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, end), body, after)
        builder.position_at_end(after)

    def expr(self, expr: Expr, lanes: int = 1) -> Value:
        """The value of `expr`, broadcast to `lanes` if it is a scalar."""
        builder = self.builder
        match expr:
            case Const(value, dtype) if dtype.is_narrow:
                bits = int(np.array(value, dtype.numpy).view("u2"))
                return constant(llvm_type(dtype, lanes), bits)
            case Const(value, dtype):
                return constant(llvm_type(dtype, lanes), (float if dtype.is_float else int)(value))
            case Var(name) if name in self.values:
                result = self.values[name]
            case Var():
                result = self._common(expr.name, lambda: builder.load(self.register(expr)))
            case Index():
                result = self.index(expr)
            case Intrinsic(name, args):
                result = call_instruction(builder, INSTRUCTIONS[name], [*map(self.expr, args)])
            case Op("exchange", args):
                result = self.operation(expr, [self.expr(arg) for arg in args])
            case Op("squares" | "turned_squares", (Load(buffer, index),)):
                result = self.operation(expr, [self.address(buffer, index)])
            case Op():
                result = self._applied(expr)
            case Load():
                result = self.load(expr)
            case Ramp(start, stride, width, dtype):
                variable = self.index(Index(0, start.terms))
                base = apply(builder, "cast", [variable], start.dtype, dtype)
                steps = [(start.offset + lane * stride) % 256**dtype.size for lane in range(width)]
                result = builder.add(self.splat(base, width), llvm_type(dtype, width)(steps))
            case Shuffle(sources, picks):
                result = self.shuffle([self.expr(source) for source in sources], picks)
        return self.splat(result, lanes) if expr.lanes < lanes else result

    def _applied(self, op: Op) -> Value:
        width = max(arg.lanes for arg in op.args)
        values = [self.expr(arg, width) for arg in op.args]
        if width > 1:
            return self.operation(op, values)
        key = (type(op), op.name, op.dtype, op.lanes, *(arg.dtype for arg in op.args), *values)
        return self._common(key, lambda: self.operation(op, values))

    def index(self, index: Index) -> Value:
        assert not any(map(is_dynamic, (index.offset, *dict(index.terms).values()))), index
        if not index.terms:
            return I64(index.offset)
        mul, add = (partial(own, flags=["nsw"]) for own in (self.builder.mul, self.builder.add))
        terms = tuple(
            (factor, *(self.values[own] for own in name.split(TIMES)))
            for name, factor in index.terms
        )

        def product(factor: int, *values: Value) -> Value:
            return reduce(mul, values if factor == 1 else (*values, I64(factor)))

        total = self._common(terms, lambda: reduce(add, starmap(product, terms)))
        if not index.offset:
            return total
        return self._common((total, index.offset), lambda: add(total, I64(index.offset)))

    def _common(self, key: Hashable, emit: Callable[[], Value]) -> Value:
        """Common subexpression elimination for the scalars and registers of one basic block.

        Copies that are hoisted from an unrolled loop would each take a register through it.
        """
        if (found := self._known.get(place := (self.builder.block, key))) is None:
            found = self._known[place] = emit()
        return found

    def splat(self, scalar: Value, lanes: int) -> Value:
        vector = undefined(scalar.type, lanes)
        return self.shuffle([self.builder.insert_element(vector, scalar, I32(0))], [0] * lanes)

    def shuffle(self, sources: Sequence[Value], picks: Sequence[int]) -> Value:
        if len(picks) == 1:
            source, lane = divmod(picks[0], lanes_of(sources[0]))
            return self.builder.extract_element(sources[source], I32(lane))
        return self.builder.shuffle_vector(sources[0], sources[-1], lane_picks(tuple(picks)))

    def load(self, load: Load) -> Value:
        """Only the active lanes touch memory."""
        builder = self.builder

        def read(lane: int, count: int) -> Value:
            return self.read(Load(load.buffer, self._lane(load, lane), count, count))

        if load.active == 1:
            return self.splat(read(0, 1), load.lanes) if load.lanes > 1 else read(0, 1)
        if load.stride == -1 and not load.count:
            part, last = read(load.active - 1, load.active), load.active - 1
            return self.shuffle([part], [max(last - lane, 0) for lane in range(load.lanes)])
        if load.stride == 1 and not load.count:
            part = read(0, load.active)
            if load.active == load.lanes:
                return part
            picks = [min(lane, load.active) for lane in range(load.lanes)]
            return self.shuffle([part, part.type(None)], picks)
        elements = (read(lane, 1) for lane in range(load.active))
        return packed(builder, llvm_type(load.dtype, load.lanes), elements)

    def store(self, place: Expr, value: Value) -> None:
        if isinstance(place, Var):
            self.builder.store(value, self.register(place))
            self._known[self.builder.block, place.name] = value
            return
        assert isinstance(place, Load)
        lanes = range(place.active)[:: -1 if place.stride == -1 and not place.count else 1]
        singly = [range(lane, lane + 1) for lane in (lanes[::-1] if place.count else lanes)]
        for run in [lanes] if place.stride in (1, -1) and not place.count else singly:
            part = value if run == range(place.lanes) else self.shuffle([value], run)
            start = self._lane(place, run[0])
            self.write(
                Load(place.buffer, start, len(run), len(run), non_temporal=place.non_temporal), part
            )

    def _lane(self, access: Load, lane: int) -> Index:
        """A lane's index. One past a run-time count takes the first's, which is stored last."""
        step = Index().plus(access.stride, lane)
        if not (access.count and lane):
            return access.index.plus(step)
        name = f"lane#{len(self.values)}"
        self.values[name] = self.expr(where(access.count > lane, step, 0))
        return access.index.plus(Index.of(name))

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
        if buffer.data:
            return self._table(buffer)
        if buffer.scope is not Scope.LOCAL:
            return self.base(buffer)
        memory = self.prologue.alloca(ir.ArrayType(I8, buffer.nbytes), name=buffer.name)
        memory.align, memory.type = CACHE_LINE, POINTER
        return memory

    def _table(self, buffer: Buffer) -> Value:
        module, name = self.builder.module, f"table_{sha256(buffer.data).hexdigest()[:16]}"
        if name not in module.globals:
            kind = ir.ArrayType(I8, len(buffer.data))
            table = ir.GlobalVariable(module, kind, name, self.GLOBAL_SPACE)
            table.linkage, table.global_constant, table.align = "internal", True, CACHE_LINE
            table.initializer = kind(bytearray(buffer.data))
            table.type = ir.PointerType(addrspace=self.GLOBAL_SPACE)
        return module.globals[name]

    def in_workspace(self, workspace: Value, buffer: Buffer) -> Value:
        offset = I64(workspace_layout(self.program)[0][buffer])
        return self.prologue.gep(workspace, [offset], name=buffer.name, source_etype=I8)
