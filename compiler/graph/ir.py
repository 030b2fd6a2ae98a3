"""The graph IR. Every intermediate value has a name, so a long model is a list and not a deep tree.

A variable is the object itself: two with one name are different, and nothing is ever shadowed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from autotune.compiler.ir.dtypes import Array, ArrayType, DType
from autotune.compiler.ir.extents import Symbol, extents_in, symbols_in


@dataclass(frozen=True)
class TupleType:
    items: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.items))})"


@dataclass(frozen=True)
class FunctionType:
    parameters: tuple[Type, ...]
    result: Type

    def __str__(self) -> str:
        return f"fn{TupleType(self.parameters)} -> {self.result}"


Type = ArrayType | TupleType | FunctionType


@dataclass(frozen=True, eq=False)
class Var:
    name: str
    type: Type


@dataclass(frozen=True, eq=False)
class Constant:
    value: Array

    @cached_property
    def type(self) -> ArrayType:
        return ArrayType.of(self.value)


Atom = Var | Constant


@dataclass(frozen=True)
class Apply:
    """One of `operators.OPERATORS`. It widens f16 and bf16 to f32, and rounds its result once."""

    args: tuple[Atom, ...]
    operator: str
    options: tuple[tuple[str, Any], ...] = ()
    dtype: DType | None = None  # of its result, if that is not its operands'


@dataclass(frozen=True)
class Fused:
    """A call of a closed function with no branch or call in it, which runs as one piece."""

    args: tuple[Atom, ...]
    function: Function


@dataclass(frozen=True)
class Unknown:
    """An operator that an importer could not translate. The others can still be tuned."""

    args: tuple[Atom, ...]
    type: Type


@dataclass(frozen=True)
class Tuple:
    args: tuple[Atom, ...]


@dataclass(frozen=True)
class Item:
    args: tuple[Atom, ...]  # the tuple
    place: int


@dataclass(frozen=True)
class If:
    args: tuple[Atom, ...]  # the condition: one bool
    then: Block
    otherwise: Block


@dataclass(frozen=True)
class Call:
    args: tuple[Atom, ...]  # the function, and then its arguments


@dataclass(frozen=True)
class Closure:
    args: tuple[Atom, ...]  # a global function, and then the values of its first parameters


@dataclass(frozen=True)
class Repeat:
    """Calls a function `count` times. It gives its next arguments, and then a row of each stack."""

    args: tuple[Atom, ...]  # the function, and then its first arguments
    count: int


@dataclass(frozen=True)
class Measure:
    """Reads sizes from the data. Later bindings may use their extents, so it is never dropped."""

    args: tuple[Atom, ...]  # an array of integers
    extents: tuple[tuple[str, int | None], ...]  # for each: a name, and see `Assumptions.extent`


Value = Apply | Fused | Unknown | Tuple | Item | If | Call | Closure | Repeat | Measure


@dataclass(frozen=True)
class Let:
    var: Var
    value: Value
    label: str = ""  # what the model file calls it


@dataclass(frozen=True)
class Define:
    """Local functions, which may use each other and whatever is in scope."""

    functions: tuple[Function, ...]


@dataclass(frozen=True)
class Block:
    bindings: tuple[Let | Define, ...]
    result: Atom


@dataclass(frozen=True, eq=False)
class Function:
    var: Var
    parameters: tuple[Var, ...]
    body: Block

    @staticmethod
    def of(name: str, parameters: tuple[Var, ...], body: Block) -> Function:
        """A function that does not call itself."""
        signature = FunctionType(tuple(each.type for each in parameters), body.result.type)
        return Function(Var(name, signature), parameters, body)


@dataclass(frozen=True)
class Module:
    functions: tuple[Function, ...]  # the global ones; the program starts at the first

    @property
    def main(self) -> Function:
        return self.functions[0]


def blocks(block: Block) -> Iterator[Block]:
    """The block, and every branch and local function's body inside it."""
    yield block
    for binding in block.bindings:
        if isinstance(binding, Define):
            yield from (inner for own in binding.functions for inner in blocks(own.body))
        elif isinstance(choice := binding.value, If):
            yield from (*blocks(choice.then), *blocks(choice.otherwise))


def lets(block: Block) -> Iterator[Let]:
    """The block's `Let` bindings, at any depth."""
    return (each for inner in blocks(block) for each in inner.bindings if isinstance(each, Let))


def local_functions(block: Block) -> Iterator[Function]:
    """The functions that the block defines, at any depth."""
    defines = (each for own in blocks(block) for each in own.bindings if isinstance(each, Define))
    return (function for define in defines for function in define.functions)


def used(block: Block) -> dict[Var, None]:
    """The variables that the block reads at any depth, in a fixed order."""
    atoms = [arg for let in lets(block) for arg in let.value.args]
    atoms += (inner.result for inner in blocks(block))
    return {atom: None for atom in atoms if isinstance(atom, Var)}


def used_by(binding: Let | Define) -> list[Var]:
    if isinstance(binding, Define):
        return [var for function in binding.functions for var in used(function.body)]
    value = binding.value
    inner = [*used(value.then), *used(value.otherwise)] if isinstance(value, If) else []
    return [arg for arg in value.args if isinstance(arg, Var)] + inner


def bound(function: Function) -> set[Var]:
    """The variables that the function introduces at any depth."""
    inner = (var for own in local_functions(function.body) for var in (own.var, *own.parameters))
    return {*function.parameters, *(let.var for let in lets(function.body)), *inner}


def free(function: Function) -> list[Var]:
    own = bound(function)
    return [var for var in used(function.body) if var not in own]


def symbols(function: Function) -> tuple[Symbol, ...]:
    """Those of the dynamic extents in its types, and in its operators' options."""
    own = [*lets(function.body)]
    types = (var.type for var in (*function.parameters, *(let.var for let in own)))
    shapes = [getattr(each, "shape", ()) for each in types]
    return symbols_in(*extents_in((*shapes, *(getattr(let.value, "options", ()) for let in own))))
