"""The chain rule inside one element, down to the reads of other tensors."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

from autotune.compiler.errors import InvalidTypeError
from autotune.compiler.frontend import functions
from autotune.compiler.frontend.functions import where
from autotune.compiler.frontend.promotion import convert
from autotune.compiler.frontend.values import Value, term_of
from autotune.compiler.ir.accesses import place_of
from autotune.compiler.ir.formula import Term, walk
from autotune.compiler.ir.primitives import PRIMITIVES

Seeds = Iterable[tuple[Term, Value]]  # terms, each with its adjoint


class NoGradientError(InvalidTypeError):
    """An operator cannot be differentiated, or not with respect to some input."""


class _Share(NamedTuple):
    """Part of an adjoint, which counts only where all its conditions hold.

    They are applied last, so that a NaN on the side of a `where` that is not taken stays there.
    """

    value: Any
    conditions: tuple[Term, ...] = ()

    def applied(self) -> Any:
        if not self.conditions:
            return self.value
        return where(reduce(operator.and_, map(Value, self.conditions)), self.value, 0)


def read_adjoints(
    seeds: Seeds, is_active: Callable[[Term], bool], known: Mapping[Term, Value] | None = None
) -> list[tuple[Term, Value]]:
    """The adjoint of each read under the seeds. `known` has cheaper ways to get some values."""
    shares = defaultdict[Term, list[_Share]](list)
    for term, adjoint in seeds:
        shares[term].append(_Share(adjoint))
    reads: dict[object, tuple[Term, Value]] = {}
    for term in reversed(walk([*shares], stop=("compute", "input"))):
        if term not in shares or not is_active(term):
            continue
        value, conditions = own = _total(shares[term])
        if term.op in ("read", "fetch"):
            _, before = reads.get(place := place_of(term), (None, None))
            reads[place] = term, own.applied() if before is None else before + own.applied()
        for operand, share in _of_operands(term, value, (known or {}).get(term, Value(term))):
            if is_active(operand):
                part = Value(convert(term_of(share.value), operand.dtype.computed))
                shares[operand].append(_Share(part, conditions + share.conditions))
    return [*reads.values()]


def _total(shares: list[_Share]) -> _Share:
    if len({share.conditions for share in shares}) == 1:
        return _Share(reduce(operator.add, (own.value for own in shares)), shares[0].conditions)
    return _Share(reduce(operator.add, (own.applied() for own in shares)))


def _of_operands(term: Term, adjoint: Value, result: Value) -> Iterator[tuple[Term, _Share]]:
    def either(condition: Any, first: Term, second: Term) -> Iterator[tuple[Term, _Share]]:
        yield first, _Share(adjoint, (condition._term,))
        yield second, _Share(adjoint, ((~condition)._term,))

    match term.op, term.args:
        case "read", _:
            return
        case "fetch", (array, fill, *indices):
            pairs = zip(map(Value, indices), array.shape, strict=True)
            outside = [(index < 0) | (index >= extent) for index, extent in pairs]
            if outside:
                yield fill, _Share(adjoint, (reduce(operator.or_, outside)._term,))
        case "where", (condition, then, otherwise):
            yield from either(Value(condition), then, otherwise)
        case "maximum", (one, other):
            yield from either(Value(one) >= Value(other), one, other)
        case "minimum", (one, other):
            yield from either(Value(one) <= Value(other), one, other)
        case "convert" | "narrow", (operand,):
            yield operand, _Share(adjoint)
        case name, operands if derivative := name in PRIMITIVES and PRIMITIVES[name].derivative:
            parts = derivative(functions, adjoint, result, *map(Value, operands))
            yield from zip(operands, map(_Share, parts), strict=True)
        case _:
            raise NoGradientError("it has no gradient, since it makes a float from another's bits.")
