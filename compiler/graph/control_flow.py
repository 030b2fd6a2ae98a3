"""Runs the graph IR's branches, calls and loops. A subclass computes the arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from autotune.compiler.graph import ir
from autotune.compiler.ir.dtypes import ArrayType

Scope = dict[ir.Var, Any]


class _Callable(NamedTuple):
    function: ir.Function
    scope: Scope
    first: Sequence[Any] = ()  # the values of its first parameters


class ControlFlow(ABC):
    def __init__(self, module: ir.Module) -> None:
        self._main, self._globals = module.main, Scope()
        self._globals |= {own.var: _Callable(own, self._globals) for own in module.functions}

    def run(self, *inputs: Any) -> Any:
        return self.call(self._main, inputs)

    def call(self, function: ir.Function, args: Sequence[Any]) -> Any:
        """Call a closed function."""
        return self._block(*_entered(_Callable(function, self._globals), args))

    @abstractmethod
    def constant(self, constant: ir.Constant) -> Any: ...

    @abstractmethod
    def is_true(self, condition: Any, let: ir.Let) -> bool: ...

    @abstractmethod
    def trip_count(self, count: int) -> int: ...

    @abstractmethod
    def stacked(self, rows: list[Any], array: ArrayType) -> Any: ...

    @abstractmethod
    def compute(self, let: ir.Let, args: list[Any]) -> Any:
        """The value of an operator, or of a fused group."""

    def _block(self, block: ir.Block, scope: Scope) -> Any:
        """Run a block. A branch or a call in tail position replaces it, so loops need no stack."""
        while True:
            for binding in block.bindings:
                if isinstance(binding, ir.Define):
                    scope.update({own.var: _Callable(own, scope) for own in binding.functions})
                    continue
                value = binding.value
                args = [scope[a] if isinstance(a, ir.Var) else self.constant(a) for a in value.args]
                if not isinstance(value, ir.If | ir.Call):
                    scope[binding.var] = self._plain(binding, args)
                    continue
                if isinstance(value, ir.If):
                    inner = value.then if self.is_true(args[0], binding) else value.otherwise, scope
                else:
                    inner = _entered(args[0], args[1:])
                if binding.var is block.result and binding is block.bindings[-1]:
                    block, scope = inner
                    break
                scope[binding.var] = self._block(*inner)
            else:
                result = block.result
                return scope[result] if isinstance(result, ir.Var) else self.constant(result)

    def _plain(self, let: ir.Let, args: list[Any]) -> Any:
        if isinstance(value := let.value, ir.Tuple):
            return tuple(args)
        if isinstance(value, ir.Item):
            return args[0][value.place]
        if isinstance(value, ir.Closure):
            return args[0]._replace(first=args[1:])
        if isinstance(value, ir.Repeat):
            return self._repeated(let, self.trip_count(value.count), args[0], args[1:])
        return self.compute(let, args)

    def _repeated(self, let: ir.Let, count: int, function: _Callable, state: list[Any]) -> Any:
        carried, rows = len(state), []
        for _ in range(count):
            found = self._block(*_entered(function, state))
            state = found[:carried]
            rows.append(found[carried:])
        types = enumerate(getattr(let.var.type, "items", ())[carried:])
        return (*state, *(self.stacked([row[n] for row in rows], own) for n, own in types))


def _entered(callee: _Callable, args: Sequence[Any]) -> tuple[ir.Block, Scope]:
    given = zip(callee.function.parameters, (*callee.first, *args), strict=True)
    return callee.function.body, callee.scope | dict(given)
