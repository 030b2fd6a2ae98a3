"""The graph IR's branches, calls and loops as LLVM IR. Calls are inlined, and tail calls are jumps.

An array is a pointer, and a tuple is one of Python's. Each array has a place of its own in the
call's memory, so what a loop carries is copied before the next iteration overwrites it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from autotune.compiler.codegen.operations import I8, I64, POINTER, Value
from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph import ir
from autotune.compiler.graph.control_flow import Scope
from autotune.compiler.ir.dtypes import ArrayType


class _Closure(NamedTuple):
    function: ir.Function
    first: Sequence[Any] = ()  # the values of its first parameters


class _Loop(NamedTuple):
    function: ir.Function
    head: Value
    carried: Sequence[tuple[ArrayType, Value]]  # each array, and its phi


class ControlFlowEmitter(ABC):
    def __init__(self, builder: Any, module: ir.Module) -> None:
        self.builder = builder
        self._globals: Scope = {own.var: _Closure(own) for own in module.functions}
        self._open: list[ir.Function] = []

    @abstractmethod
    def allocate(self, array: ArrayType) -> Value: ...

    @abstractmethod
    def copy(self, target: Value, source: Value, array: ArrayType, row: Value = None) -> None:
        """With a `row`, the target is a stack of such arrays."""

    @abstractmethod
    def value_of(self, extent: int) -> Value: ...

    @abstractmethod
    def constant(self, constant: ir.Constant) -> Value: ...

    @abstractmethod
    def segment(self, var: ir.Var, args: Sequence[Any]) -> Any: ...

    def inlined(self, function: ir.Function, args: Sequence[Any]) -> Any:
        if function in self._open:
            raise InvalidValueError(
                f"an export cannot hold {function.var.name}, which is recursive."
            )
        self._open.append(function)
        loop = None
        if function.var in ir.used(function.body):
            types = ir.TupleType(tuple(own.type for own in function.parameters))
            loop, args = self._enter(function, types, args)
        scope = self._globals | dict(zip(function.parameters, args, strict=True))
        found = self._block(function.body, scope, loop)
        self._open.pop()
        return found

    def _block(self, block: ir.Block, scope: Scope, loop: _Loop | None) -> Any:
        """Its result, or None if it ends in a jump to the head of `loop`."""

        def value(atom: ir.Atom) -> Any:
            return scope[atom] if isinstance(atom, ir.Var) else self.constant(atom)

        for let in block.bindings:
            assert isinstance(let, ir.Let)  # the module is lifted
            is_tail = let.var is block.result and let is block.bindings[-1]
            args = [*map(value, let.value.args)]
            scope[let.var] = self._let(let, args, scope, loop if is_tail else None)
        return value(block.result)

    def _let(self, let: ir.Let, args: list[Any], scope: Scope, loop: _Loop | None) -> Any:
        match let.value:
            case ir.Tuple():
                return tuple(args)
            case ir.Item(_, place):
                return args[0][place]
            case ir.Closure():
                return args[0]._replace(first=args[1:])
            case ir.If(_, then, otherwise):
                return self._branch(let.var.type, args[0], (then, otherwise), scope, loop)
            case ir.Repeat(_, count):
                return self._repeated(let.var.type, self.value_of(count), args[0], args[1:])
            case ir.Call() if loop and args[0].function is loop.function:
                self._jump(loop, [*args[0].first, *args[1:]])
                return None
            case ir.Call():
                return self.inlined(args[0].function, [*args[0].first, *args[1:]])
        return self.segment(let.var, args)

    def _branch(
        self, own: ir.Type, test: Value, sides: Sequence[ir.Block], scope: Scope, loop: _Loop | None
    ) -> Any:
        builder, ends = self.builder, []
        *starts, after = (builder.append_basic_block() for _ in range(3))
        flag = builder.load(test, typ=I8)
        builder.cbranch(builder.icmp_unsigned("!=", flag, I8(0)), *starts)
        for start, side in zip(starts, sides, strict=True):
            builder.position_at_end(start)
            if (found := self._block(side, scope, loop)) is not None:
                ends.append((builder.block, [pointer for _, pointer in _arrays(own, found)]))
                builder.branch(after)
        builder.position_at_end(after)
        if not ends:
            builder.unreachable()
            return None
        phis = [builder.phi(POINTER) for _ in ends[0][1]]
        for block, pointers in ends:
            for phi, pointer in zip(phis, pointers, strict=True):
                phi.add_incoming(pointer, block)
        return _nested(own, iter(phis))

    def _enter(
        self, function: ir.Function, types: ir.Type, args: Sequence[Any]
    ) -> tuple[_Loop, Any]:
        builder, before, carried = self.builder, self.builder.block, []
        builder.branch(head := builder.append_basic_block())
        builder.position_at_end(head)
        for array, pointer in _arrays(types, args):
            carried.append((array, phi := builder.phi(POINTER)))
            phi.add_incoming(pointer, before)
        return _Loop(function, head, carried), _nested(types, (phi for _, phi in carried))

    def _jump(self, loop: _Loop, args: Iterable[Any]) -> None:
        """An array that changes has two places, and goes to the one that is not being read."""
        builder = self.builder
        for (array, phi), pointer in zip(loop.carried, _flat(args), strict=True):
            if pointer is not phi:
                one, other = self.allocate(array), self.allocate(array)
                free = builder.select(builder.icmp_unsigned("==", phi, one), other, one)
                self.copy(free, pointer, array)
                pointer = free
            phi.add_incoming(pointer, builder.block)
        builder.branch(loop.head)

    def _repeated(self, own: Any, count: Value, callee: _Closure, state: Sequence[Any]) -> Any:
        builder, before, carried = self.builder, self.builder.block, len(state)
        stacks = [(array, self.allocate(array)) for array in own.items[carried:]]
        loop, state = self._enter(callee.function, ir.TupleType(own.items[:carried]), state)
        (number := builder.phi(I64)).add_incoming(I64(0), before)
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", number, count), body, after)
        builder.position_at_end(body)
        found = self.inlined(callee.function, [*callee.first, *state])
        for (array, stack), row in zip(stacks, found[carried:], strict=True):
            self.copy(stack, row, ArrayType(array.dtype, array.shape[1:]), number)
        number.add_incoming(builder.add(number, I64(1)), builder.block)
        self._jump(loop, found[:carried])
        builder.position_at_end(after)
        return (*state, *(stack for _, stack in stacks))


def _arrays(own: ir.Type, value: Any) -> Iterator[tuple[ArrayType, Value]]:
    if isinstance(own, ir.FunctionType):
        raise InvalidValueError("an export cannot pass a function through a branch or a loop.")
    if isinstance(own, ArrayType):
        yield own, value
        return
    for item in zip(own.items, value, strict=True):
        yield from _arrays(*item)


def _flat(values: Iterable[Any]) -> Iterator[Value]:
    for own in values:
        yield from _flat(own) if isinstance(own, tuple) else [own]


def _nested(own: ir.Type, pointers: Iterator[Value]) -> Any:
    if isinstance(own, ir.TupleType):
        return tuple(_nested(item, pointers) for item in own.items)
    return next(pointers)
