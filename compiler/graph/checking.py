"""The types of the graph IR: that of each value, and a check of a whole module."""

from dataclasses import replace
from typing import Any

from autotune.compiler.errors import InvalidTypeError
from autotune.compiler.graph import ir
from autotune.compiler.graph.operators import result_type
from autotune.compiler.ir.dtypes import ArrayType, DType


def type_of(value: ir.Value) -> ir.Type:
    types = tuple(arg.type for arg in value.args)
    match value, types:
        case ir.Apply(_, name, options), _ if all(isinstance(own, ArrayType) for own in types):
            found = result_type(name, types, options)
            if value.dtype and isinstance(found, ArrayType):
                return replace(found, dtype=value.dtype)
            return found
        case ir.Unknown(_, given), _:
            return given
        case ir.Tuple(), _:
            return ir.TupleType(types)
        case ir.Item(_, place), (ir.TupleType(items),) if 0 <= place < len(items):
            return items[place]
        case ir.If(_, then, otherwise), (ArrayType(DType.bool, elements=1),):
            if then.result.type == otherwise.result.type:
                return then.result.type
            raise InvalidTypeError(
                f"one branch gives {then.result.type}, and the other {otherwise.result.type}."
            )
        case ir.Fused(_, function), _ if types == tuple(own.type for own in function.parameters):
            return function.body.result.type
        case ir.Call(), (ir.FunctionType(parameters, result), *given) if given == [*parameters]:
            return result
        case ir.Closure(), (ir.FunctionType(parameters, result), *given):
            if given == [*parameters[: len(given)]]:
                return ir.FunctionType(parameters[len(given) :], result)
        case ir.Repeat(_, count), (ir.FunctionType(parameters, ir.TupleType(items)), *given):
            rows: Any = items[len(given) :]
            if given == [*parameters] == [*items[: len(given)]]:
                stacks = (replace(row, shape=(count, *row.shape)) for row in rows)
                return ir.TupleType((*given, *stacks))
        case ir.Measure(), (ArrayType(),):
            return ir.TupleType(())
    raise InvalidTypeError(f"{type(value).__name__} cannot take {ir.TupleType(types)}.")


def check(module: ir.Module) -> None:
    """Raise unless each variable is in scope, and has the type of its value."""
    for function in module.functions:
        _check_function(function, {own.var for own in module.functions})


def _check_function(function: ir.Function, scope: set[ir.Var]) -> None:
    _check_block(function.body, scope | {*function.parameters})
    _same(function.var, ir.Function.of("", function.parameters, function.body).var.type)


def _check_block(block: ir.Block, outer: set[ir.Var]) -> None:
    scope = set(outer)
    for binding in block.bindings:
        if isinstance(binding, ir.Define):
            scope.update(function.var for function in binding.functions)
            for function in binding.functions:
                _check_function(function, scope)
            continue
        _in_scope(binding.value.args, scope)
        if isinstance(value := binding.value, ir.If):
            _check_block(value.then, scope)
            _check_block(value.otherwise, scope)
        elif isinstance(value, ir.Fused):
            _check_function(value.function, set())
        _same(binding.var, type_of(value))
        scope.add(binding.var)
    _in_scope((block.result,), scope)


def _in_scope(atoms: tuple[ir.Atom, ...], scope: set[ir.Var]) -> None:
    for atom in atoms:
        if isinstance(atom, ir.Var) and atom not in scope:
            raise InvalidTypeError(f"{atom.name} is not in scope.")


def _same(var: ir.Var, found: ir.Type) -> None:
    if var.type != found:
        raise InvalidTypeError(f"{var.name} is declared as {var.type}, and is {found}.")
