"""A dynamic extent in a definition, where schedules are chosen for its typical size."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from autotune.compiler.ir.extents import (
    Extent,
    Symbol,
    UnknownExtentError,
    evaluated,
    symbolic,
    symbols_in,
    typical,
)


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    @lru_cache(maxsize=4096)
    def exact(one: int, other: int) -> int:
        try:
            return hinted(function(symbolic(one), symbolic(other)))
        except UnknownExtentError:  # a ratio that is no polynomial, which only an estimate takes
            return int(function(int(one), int(other)))

    def method(self: Hint, other: Any) -> Any:
        return exact(self, other) if isinstance(other, int) else NotImplemented

    def reflected(self: Hint, other: Any) -> Any:
        return exact(other, self) if isinstance(other, int) else NotImplemented

    return method, reflected


class Hint(int):
    """An int with an extent's typical value, which remembers the extent through `+ - * // %`.

    So an estimate or a default can treat it as any other number: `<` and `/` use the typical value.
    What must hold for every call uses `least` and `most`, or `==` and `bool`, which are cautious: a
    hint equals only the same extent, and is never zero, so `n % 8` says that a tail is possible.
    """

    symbolic: Extent

    def __new__(cls, extent: Extent) -> Hint:
        hint = super().__new__(cls, typical(extent))
        hint.symbolic = extent
        return hint

    def __reduce__(self) -> tuple[object, ...]:
        return Hint, (self.symbolic,)

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)

    def __neg__(self) -> int:
        return hinted(-self.symbolic)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hint) and self.symbolic.terms == other.symbolic.terms

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.symbolic)

    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        return str(self.symbolic)

    def __repr__(self) -> str:
        return repr(self.symbolic)


def hinted(extent: int) -> int:
    """The extent for a definition. A constant is returned as it is."""
    if not isinstance(extent, Extent):
        return extent
    plain = {s: Symbol(s.name, s.low, s.high).extent for s in symbols_in(extent) if s.strict}
    return hinted(evaluated(extent, plain)) if plain else Hint(extent)
