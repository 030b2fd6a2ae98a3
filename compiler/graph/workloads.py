"""A fused group as a workload like any other."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from autotune.compiler.formula.terms import constant
from autotune.compiler.formula.values import Tensor, Value, broadcast_element, compute
from autotune.compiler.graph import ir
from autotune.compiler.graph.operators import OPERATORS
from autotune.compiler.graph.operators.operator import Kind
from autotune.compiler.graph.printer import format_module
from autotune.compiler.operators.traced import TracedOperator
from autotune.compiler.workload import Workload

PREFIX, NAMED = "fused", 5  # a group's name has that, and so many of its operators


def is_layer(text: str) -> bool:
    """Whether it is the key of a fused group, which only its model defines."""
    return text.startswith(f"{PREFIX}_") and "#" in text


class Workloads:
    """Layers that are alike are traced once."""

    def __init__(self) -> None:
        self._known: dict[object, Workload] = {}

    def of(self, group: ir.Fused) -> Workload:
        applies = [
            let.value for let in ir.lets(group.function.body) if isinstance(let.value, ir.Apply)
        ]
        factors = {a for own in applies if _kind(own) is Kind.CONTRACT for a in own.args}
        pairs = enumerate(zip(group.function.parameters, group.args, strict=True))
        constants = tuple(
            n for n, (own, arg) in pairs if own in factors and isinstance(arg, ir.Constant)
        )
        key = (format_module(ir.Module((group.function,))), constants)
        if key not in self._known:
            self._known[key] = _workload(group.function, applies, constants)
        return self._known[key]


def _workload(
    function: ir.Function, applies: list[ir.Apply], constants: tuple[int, ...]
) -> Workload:
    types: list[Any] = [parameter.type for parameter in function.parameters]
    first, *others = applies
    if not others and OPERATORS[first.operator].built_in and first.args == function.parameters:
        return Workload.of(first.operator, types, dict(first.options), constants=constants)

    def definition(*tensors: Tensor) -> Any:
        return _Tracing(function, tensors).tensor(function.body.result)

    places = (
        inspect.Parameter(own.name, inspect.Parameter.POSITIONAL_ONLY)
        for own in function.parameters
    )
    definition.__signature__ = inspect.Signature([*places])  # type: ignore[attr-defined]
    names = list(dict.fromkeys(own.operator for own in applies if own.operator != "reshape"))
    operator = TracedOperator("_".join([PREFIX, *names[:NAMED]]), definition)
    return Workload.of(operator, types, {}, constants=constants)


class _Tracing:
    """Elementwise operators of one shape become one stage, so an epilogue reads its sum once."""

    def __init__(self, function: ir.Function, tensors: Sequence[Tensor]) -> None:
        self._tensors: dict[ir.Atom, Any] = dict(zip(function.parameters, tensors, strict=True))
        self._values: dict[ir.Atom, Any] = {let.var: let.value for let in ir.lets(function.body)}
        self._staged = {
            arg
            for var, value in self._values.items()
            for arg in value.args
            if _kind(value) is not Kind.MAP or _shape(arg) != _shape(var)
        }

    def tensor(self, atom: ir.Atom) -> Any:
        if atom not in self._tensors:
            if _kind(value := self._values[atom]) is Kind.MAP:
                found = compute(_shape(atom), lambda *point: self._mapped(value, point, {}))
            else:
                found = _defined(value, [*map(self.tensor, value.args)])
            self._tensors[atom] = compute((), lambda: found) if isinstance(found, Value) else found
        return self._tensors[atom]

    def _mapped(self, value: ir.Apply, point: Sequence[Value], done: dict[ir.Atom, Any]) -> Any:
        for arg in (arg for arg in value.args if arg not in done):
            source = self._values.get(arg)
            if isinstance(arg, ir.Constant):
                done[arg] = Value(constant(arg.value.item(), arg.type.dtype))
            elif source and _kind(source) is Kind.MAP and arg not in self._staged:
                done[arg] = self._mapped(source, point, done)
            else:
                done[arg] = broadcast_element(self.tensor(arg), point)
        return _defined(value, [done[arg] for arg in value.args])


def _defined(value: ir.Apply, operands: list[Any]) -> Any:
    return OPERATORS[value.operator].define(*operands, **dict(value.options))


def _kind(value: ir.Apply) -> Kind:
    return OPERATORS[value.operator].kind


def _shape(atom: ir.Atom) -> Any:
    return getattr(atom.type, "shape", None)
