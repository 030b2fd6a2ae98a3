"""Array types with dynamic extents, and the sizes that a call's arrays give to their symbols."""

from collections.abc import Sequence
from typing import NamedTuple

from autotune.compiler.ir.dtypes import ArrayType, symbols_of
from autotune.compiler.ir.extents import Sizes, Symbol, is_dynamic, substituted, terms_of

Types = Sequence[ArrayType]


class Occurrence(NamedTuple):
    """An axis of an input whose extent is `factor * symbol + offset`, and so gives the symbol."""

    place: int
    axis: int
    factor: int
    offset: int

    def size(self, shape: Sequence[int]) -> int:
        return (shape[self.axis] - self.offset) // self.factor


def occurrences(types: Types) -> dict[Symbol, Occurrence]:
    """The first for each symbol that has one, in the order of the symbols."""
    found: dict[object, Occurrence] = {}
    for place, array in enumerate(types):
        for axis, extent in enumerate(array.shape):
            terms = dict(terms_of(extent)) if is_dynamic(extent) else {}
            offset = terms.pop((), 0)
            match [*terms.items()]:
                case [((symbol,), factor)]:
                    found.setdefault(symbol, Occurrence(place, axis, factor, offset))
    return {symbol: found[symbol] for symbol in symbols_of(types) if symbol in found}


def solved(signature: Types, types: Types) -> dict[Symbol, int] | None:
    """The sizes that turn a signature into these types, whatever their bounds. None if none do."""
    if [len(own.shape) for own in signature] != [len(own.shape) for own in types]:
        return None
    sizes = {s: own.size(types[own.place].shape) for s, own in occurrences(signature).items()}
    return sizes if all(a.at(sizes) == b for a, b in zip(signature, types, strict=True)) else None


def matched(signature: Types, types: Types) -> dict[Symbol, int] | None:
    """As `solved`, if every size lies within its symbol's range. The types may be dynamic too."""
    sizes = solved(signature, types)
    return sizes if sizes is not None and all(n in own for own, n in sizes.items()) else None


def is_among(sizes: Sizes, listed: Sequence[Sizes]) -> bool:
    """Whether the sizes agree with one of those listed, each of which may have fewer symbols."""
    return any(own.items() <= sizes.items() for own in listed)


class Matcher:
    """`matched` on plain shapes, quickly, for a signature that is matched again and again."""

    def __init__(self, signature: Types) -> None:
        self.signature, self._occurrences = signature, [*occurrences(signature).items()]
        self._shapes = [*dict.fromkeys(array.shape for array in signature)]
        self._places = [self._shapes.index(array.shape) for array in signature]

    def __call__(self, shapes: Sequence[tuple[int, ...]]) -> dict[Symbol, int] | None:
        sizes = {}
        for symbol, own in self._occurrences:
            if len(shape := shapes[own.place]) <= own.axis:
                return None
            sizes[symbol] = size = own.size(shape)
            if not symbol.low <= size <= symbol.high:
                return None
        wanted = substituted(tuple(self._shapes), sizes) if sizes else self._shapes
        return sizes if [wanted[place] for place in self._places] == [*shapes] else None
