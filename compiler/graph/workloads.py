"""A fused group as a workload like any other."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from inspect import Parameter, Signature
from typing import Any

from autotune.compiler.frontend.values import Tensor, Value, broadcast_element, compute, hashed_as
from autotune.compiler.graph import ir
from autotune.compiler.graph.operators import OPERATORS
from autotune.compiler.graph.operators.operator import Kind
from autotune.compiler.graph.passes.pruning import drop_dead_code
from autotune.compiler.graph.printer import format_module
from autotune.compiler.graph.released import as_released
from autotune.compiler.ir.dtypes import ArrayType, DType
from autotune.compiler.ir.extents import Sizes, substituted
from autotune.compiler.ir.formula import constant
from autotune.compiler.operators import BUILT_IN, LAYER_PREFIX
from autotune.compiler.operators.traced import TracedOperator
from autotune.compiler.workloads.signatures import occurrences, solved
from autotune.compiler.workloads.workload import Workload

NAMED = 5  # the most operators that a group's name lists


def is_layer(text: str) -> bool:
    """Whether the text is the key of a fused group, which only its model defines."""
    return text.startswith(LAYER_PREFIX) and "#" in text


def computed_at_load(lets: Iterable[ir.Let]) -> set[ir.Atom]:
    """The results of the layers that only prepare weights, and their reshapes."""
    found = set[ir.Atom]()
    for let in lets:
        if isinstance(value := let.value, ir.Fused):
            is_one = any(OPERATORS[own.operator].at_load for own in _applies(value.function))
        else:
            is_one = isinstance(value, ir.Apply) and value.args[0] in found
        found |= {let.var} if is_one else set()
    return found


class Workloads:
    """Layers that are alike are traced once."""

    def __init__(self, *, packs_ranges: bool = True) -> None:
        """Without `packs_ranges`, a layer with dynamic extents takes its weights as they lie."""
        self._packs_ranges = packs_ranges
        self._known: dict[object, Workload] = {}

    def of(self, group: ir.Fused, at_load: Container[ir.Atom] = ()) -> Workload:
        """The values that are computed `at_load` count as constants."""
        applies = _applies(group.function)
        factors = {a for own in applies if _kind(own) is Kind.CONTRACT for a in own.args}
        pairs = enumerate(zip(group.function.parameters, group.args, strict=True))
        constants = tuple(
            n
            for n, (own, arg) in pairs
            if own in factors and (isinstance(arg, ir.Constant) or arg in at_load)
        )
        constants = constants if self._packs_ranges or not ir.symbols(group.function) else ()
        key = (format_module(ir.Module((group.function,))), constants)
        if key not in self._known:
            self._known[key] = _workload(group.function, applies, constants)
        return self._known[key]


def _applies(function: ir.Function) -> list[ir.Apply]:
    return [let.value for let in ir.lets(function.body) if isinstance(let.value, ir.Apply)]


def _workload(
    function: ir.Function, applies: list[ir.Apply], constants: tuple[int, ...]
) -> Workload:
    types: list[Any] = [parameter.type for parameter in function.parameters]
    symbols = ir.symbols(function)
    # An empty array gives each symbol that the shapes of the real ones do not.
    types += [ArrayType(DType.bool, (0, s.extent)) for s in symbols if s not in occurrences(types)]
    count, (first, *others) = len(function.parameters), applies
    alone = not (others or first.dtype or types[count:]) and first.args == function.parameters
    if alone and OPERATORS[first.operator].built_in:
        built_in = BUILT_IN[first.operator]
        return Workload.of(built_in, types, dict(first.options), constants=constants)
    released = function if symbols else as_released(function)

    def definition(*tensors: Tensor) -> Any:
        sizes = solved(types, [tensor.type for tensor in tensors]) or {}
        found = _Tracing(function, tensors[:count], sizes).result()
        if released is function:
            return found
        return hashed_as(found, _Tracing(released, tensors, sizes).result())

    places = [Parameter(f"x{place}", Parameter.POSITIONAL_ONLY) for place in range(len(types))]
    definition.__signature__ = Signature(places)  # type: ignore[attr-defined]
    applies = _applies(drop_dead_code(ir.Module((released,))).main)
    names = list(dict.fromkeys(own.operator for own in applies if own.operator != "reshape"))
    operator = TracedOperator(LAYER_PREFIX + "_".join(names[:NAMED]), definition, is_layer=True)
    return Workload.of(operator, types, {}, constants=constants)


class _Tracing:
    """Elementwise operators of one shape become one stage, so an epilogue reads its sum once."""

    def __init__(self, function: ir.Function, tensors: Sequence[Tensor], sizes: Sizes) -> None:
        """`sizes` has what each of the function's symbols stands for in these tensors."""
        self._sizes = sizes
        self._tensors: dict[ir.Atom, Any] = dict(zip(function.parameters, tensors, strict=True))
        self._values: dict[ir.Atom, Any] = {let.var: let.value for let in ir.lets(function.body)}
        self._result = function.body.result
        self._staged = {
            arg
            for var, value in self._values.items()
            for arg in value.args
            if _kind(value) is not Kind.MAP or _shape(arg) != _shape(var)
        }

    def result(self) -> Any:
        found, wanted = self.tensor(self._result), self._result.type
        if isinstance(wanted, ArrayType) and found.type != (wanted := wanted.at(self._sizes)):
            return compute(wanted.shape, lambda *point: found[point].astype(wanted.dtype.name))
        return found

    def tensor(self, atom: ir.Atom) -> Any:
        if atom not in self._tensors:
            if _kind(value := self._values[atom]) is Kind.MAP:
                shape = substituted(_shape(atom), self._sizes)
                found = compute(shape, lambda *point: self._mapped(atom, point, {}))
            else:
                found = self._defined(atom, [*map(self.tensor, value.args)])
            self._tensors[atom] = compute((), lambda: found) if isinstance(found, Value) else found
        return self._tensors[atom]

    def _mapped(self, var: ir.Atom, point: Sequence[Value], done: dict[ir.Atom, Any]) -> Any:
        value = self._values[var]
        for arg in (arg for arg in value.args if arg not in done):
            source = self._values.get(arg)
            if isinstance(arg, ir.Constant):
                done[arg] = Value(constant(arg.value.item(), arg.type.dtype))
            elif source and _kind(source) is Kind.MAP and arg not in self._staged:
                done[arg] = self._mapped(arg, point, done)
            else:
                done[arg] = broadcast_element(self.tensor(arg), point)
        return self._defined(var, [done[arg] for arg in value.args])

    def _defined(self, var: Any, operands: list[Any]) -> Any:
        """A formula holds f16 and bf16 in f32, so it is told where the graph rounds them."""
        value = self._values[var]
        operator, dtype = OPERATORS[value.operator], getattr(var.type, "dtype", DType.f32)
        found = operator.define(*operands, **dict(substituted(value.options, self._sizes)))
        if not dtype.is_narrow or var is self._result or (operator.exact and not value.dtype):
            return found
        return hashed_as(found.astype(dtype.name), found)


def _kind(value: ir.Apply) -> Kind:
    return OPERATORS[value.operator].kind


def _shape(atom: ir.Atom) -> Any:
    return getattr(atom.type, "shape", None)
