"""Symbolic extents: polynomials in symbols, whose values each call gives within known bounds.

An `Extent` stands where an int would, in shapes and in index arithmetic, so type checkers are told
that it is one. It never turns into a number in silence: a comparison that the bounds do not decide,
or a use such as `range(n)`, raises `UnknownExtentError`.
"""

from __future__ import annotations

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import product
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.ir.source_locations import is_called_by_definition

ROWS = "rows"  # the name of the symbol in a range that has none, as in `f32[1:64,8]`
N = TypeVar("N", bound=float)
if TYPE_CHECKING:
    _Whole = int
else:
    _Whole = object


class UnknownExtentError(InvalidValueError):
    """Something needs an extent's value, which is not known until the kernel runs."""

    extent: int = 0
    node = ""  # in a model: the operator that needs it
    needs_sign = False  # it is enough to know whether `extent` is 0 or more

    @classmethod
    def of(cls, extent: int, need: str, *, needs_sign: bool = False) -> UnknownExtentError:
        ranges = ", ".join(map(repr, symbols_in(extent)))
        error = cls(f"{need}, which is not known until the kernel runs: it has {ranges}.")
        error.extent, error.needs_sign = extent, needs_sign
        return error


@dataclass(frozen=True, repr=False)
class Symbol:
    """A size that each call gives, from `low` to `high` with both ends included."""

    name: str
    low: int
    high: int
    # For a user's function: `n == 8` raises unless the bounds decide it. Otherwise it is false.
    strict: bool = field(default=False, compare=False)

    @property
    def typical(self) -> int:
        """The size at which a schedule for the range is chosen and timed."""
        return max(round(math.sqrt(self.low * self.high)), min(self.high, 2))

    @property
    def extent(self) -> int:
        return self.low if self.low == self.high else Extent({(self,): 1})

    def __contains__(self, size: int) -> bool:
        return self.low <= least(size) and most(size) <= self.high

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"{self.name}[{self.low}:{self.high}]"


@dataclass(frozen=True, repr=False)
class Quotient:
    """`dividend // divisor`, for a dividend that is never negative."""

    dividend: Extent
    divisor: int

    @property
    def low(self) -> int:
        return self.dividend.bounds[0] // self.divisor

    @property
    def high(self) -> int:
        return self.dividend.bounds[1] // self.divisor

    def __str__(self) -> str:
        return f"(({self.dividend})//{self.divisor})"

    def __repr__(self) -> str:
        return f"(({self.dividend!r})//{self.divisor})"


Atom = Symbol | Quotient
Monomial = tuple[Atom, ...]  # a product; the empty one is 1
Sizes = Mapping[Symbol, int]


def _arithmetic(on_extents: Callable[[Any, Any], Any], name: str, swapped: bool = False) -> Any:
    """With a float, an extent is a traced value."""

    def method(self: Extent, other: Any) -> Any:
        order = -1 if swapped else 1
        if isinstance(other, float):
            return getattr(operator, name)(*(Extent.as_value(self), other)[::order])
        if isinstance(other, Integral):
            other = operator.index(other)
        elif not isinstance(other, Extent):
            return NotImplemented
        return on_extents(*(self, other)[::order])

    return method


def _sum(one: int, other: int) -> int:
    terms = Counter(dict(terms_of(one)))
    terms.update(dict(terms_of(other)))
    return polynomial(terms)


def _product(one: int, other: int) -> int:
    terms = Counter[Monomial]()
    for (left, a), (right, b) in product(terms_of(one), terms_of(other)):
        terms[tuple(sorted(left + right, key=str))] += a * b
    return polynomial(terms)


def _quotient(dividend: int, divisor: int) -> int:
    if isinstance(divisor, Extent):
        return _long_division(dividend, divisor)
    if divisor < 0:
        return _quotient(-dividend, -divisor)
    whole = polynomial({m: n // divisor for m, n in terms_of(dividend) if not (m and n % divisor)})
    rest = dividend - whole * divisor
    if least(rest) // divisor == most(rest) // divisor:
        return whole + least(rest) // divisor
    if all(n < 0 for m, n in terms_of(rest) if m):
        return whole - _quotient(divisor - 1 - rest, divisor)
    borrowed, shared = min(least(rest) // divisor, 0), math.gcd(grain(rest), divisor)
    positive = (rest - borrowed * divisor) // shared
    assert isinstance(positive, Extent)
    return _sum(whole + borrowed, Extent({(Quotient(positive, divisor // shared),): 1}))


def _long_division(dividend: int, divisor: Extent) -> int:
    (leading, factor), quotient, rest = divisor.terms[0], 0, dividend
    while found := [(m, n) for m, n in terms_of(rest) if Counter(leading) <= Counter(m)]:
        monomial, count = found[0]
        if count % factor:
            break
        step = polynomial(
            {tuple((Counter(monomial) - Counter(leading)).elements()): count // factor}
        )
        quotient, rest = quotient + step, rest - step * divisor
    for extra in (0, -1):
        if least(own := rest - extra * divisor) >= 0 and least(divisor - own) > 0:
            return quotient + extra
    raise UnknownExtentError.of(divisor, f"{dividend} is divided by {divisor}")


def _on_value(name: str) -> Callable[[Any, Any], Any]:
    def function(*pair: int) -> Any:
        values = (Extent.as_value(each) if isinstance(each, Extent) else each for each in pair)
        return getattr(operator, name)(*values)

    return function


def _is_at_least(one: int, other: int) -> bool:
    gap = one - other
    if least(gap) < 0 <= most(gap):
        assert isinstance(gap, Extent)
        raise UnknownExtentError.of(gap, f"{one} is compared with {other}", needs_sign=True)
    return least(gap) >= 0


def _both_ways(on_extents: Callable[[Any, Any], Any], name: str) -> tuple[Any, Any]:
    return _arithmetic(on_extents, name), _arithmetic(on_extents, name, swapped=True)


class Extent(_Whole):
    """A polynomial that is not a constant. Arithmetic gives a plain int wherever it can."""

    as_value: ClassVar[Callable[[Extent], Any]]  # the front end's, which is a later layer
    __array_priority__ = 50  # so that NumPy's scalars defer to the reflected operators

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = tuple(sorted(terms.items(), key=lambda t: (-len(t[0]), [*map(str, t[0])])))

    def __reduce__(self) -> tuple[object, ...]:
        return Extent, (dict(self.terms),)  # a hash of names differs among processes

    @cached_property
    def _hash(self) -> int:
        return hash(self.terms)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        low, high = _ends(self.terms)
        if not any(m and not m[1:] and isinstance(m[0], Quotient) for m, _ in self.terms):
            return low, high
        # `n // 2` is `n / 2` less a remainder, which shows that `n - n // 2` is never negative.
        spread, (below, above) = _without_quotients(self)
        least, most = _ends(spread.items())
        return max(low, math.ceil(least + below)), min(high, math.floor(most + above))

    __add__, __radd__ = _both_ways(_sum, "add")
    __sub__, __rsub__ = _both_ways(lambda one, other: _sum(one, _product(other, -1)), "sub")
    __mul__, __rmul__ = _both_ways(_product, "mul")
    __floordiv__, __rfloordiv__ = _both_ways(_quotient, "floordiv")
    __mod__, __rmod__ = _both_ways(lambda one, other: one - one // other * other, "mod")
    __truediv__, __rtruediv__ = _both_ways(_on_value("truediv"), "truediv")
    __pow__, __rpow__ = _both_ways(_on_value("pow"), "pow")
    __and__, __rand__ = _both_ways(_on_value("and_"), "and_")
    __or__, __ror__ = _both_ways(_on_value("or_"), "or_")
    __xor__, __rxor__ = _both_ways(_on_value("xor"), "xor")
    __lshift__, __rlshift__ = _both_ways(_on_value("lshift"), "lshift")
    __rshift__, __rrshift__ = _both_ways(_on_value("rshift"), "rshift")
    __ge__, __le__ = _both_ways(_is_at_least, "ge")
    __lt__, __gt__ = _both_ways(lambda one, other: not _is_at_least(one, other), "lt")

    def __neg__(self) -> int:
        return _product(self, -1)

    def __abs__(self) -> int:
        return self if self >= 0 else -self

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Extent) and self.terms == other.terms:
            return True
        if not isinstance(other, Extent | int):
            return NotImplemented
        is_strict = any(symbol.strict for symbol in symbols_in(self))
        if is_strict and least(gap := self - other) <= 0 <= most(gap):
            raise UnknownExtentError.of(self, f"{self} is compared with {other}")
        return False

    def __hash__(self) -> int:
        if is_called_by_definition():  # or `n in {7, 8}` would be false for every size
            raise UnknownExtentError.of(self, f"{self} is looked up in a set or a dict")
        return self._hash

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """To a user's definition it is an int, as it is at each size."""
        return int if is_called_by_definition() else Extent

    def sqrt(self) -> Any:
        """What `np.sqrt` calls."""
        return self**0.5

    def __bool__(self) -> bool:
        return _is_at_least(self, 1) or not _is_at_least(self, 0)

    def __index__(self) -> int:
        raise UnknownExtentError.of(
            self, f"Python's int, range, len and math need the value of {self}"
        )

    __int__ = __index__

    def __float__(self) -> float:
        return self.__index__()

    def __str__(self) -> str:
        return self.text(str)

    def __repr__(self) -> str:
        return self.text(repr)

    def text(self, spell: Callable[[Symbol], str]) -> str:
        """As Python would write it, with no spaces."""

        def factor(atom: Atom) -> str:
            if isinstance(atom, Symbol):
                return spell(atom)
            return f"(({atom.dividend.text(spell)})//{atom.divisor})"

        products = ("*".join([str(n), *map(factor, m)]) for m, n in self.terms)
        signed = "".join(each if each[0] == "-" else f"+{each}" for each in products)
        return signed.replace("+1*", "+").replace("-1*", "-").removeprefix("+")


def _ends(terms: Iterable[tuple[Monomial, Any]]) -> tuple[Any, Any]:
    ends = [
        sorted((n * math.prod(a.low for a in m), n * math.prod(a.high for a in m)))
        for m, n in terms
    ]
    return sum(low for low, _ in ends), sum(high for _, high in ends)


def _without_quotients(extent: int) -> tuple[dict[Monomial, Fraction], list[Fraction]]:
    """Its terms with each lone quotient as an exact division, and the ends of what that misses."""
    terms, error = defaultdict[Monomial, Fraction](Fraction), [Fraction(), Fraction()]
    for monomial, count in terms_of(extent):
        match monomial:
            case (Quotient(dividend, divisor),):
                inner, (below, above) = _without_quotients(dividend)
                factor = Fraction(count, divisor)
                for own, n in inner.items():
                    terms[own] += n * factor
                ends = sorted(((below - divisor + 1) * factor, above * factor))
                error = [*map(operator.add, error, ends)]
            case _:
                terms[monomial] += count
    return terms, error


def polynomial(terms: Mapping[Monomial, int]) -> int:
    kept = {monomial: count for monomial, count in terms.items() if count}
    return Extent(kept) if any(kept) else kept.get((), 0)


def terms_of(extent: int) -> tuple[tuple[Monomial, int], ...]:
    own = symbolic(extent)
    return own.terms if isinstance(own, Extent) else (((), own),)


def symbolic(extent: N) -> N:
    """What a `Hint` stands for. Any other extent is returned as it is."""
    return extent if type(extent) is int else getattr(extent, "symbolic", extent)


def is_dynamic(extent: object) -> bool:
    return type(extent) is not int and isinstance(getattr(extent, "symbolic", extent), Extent)


def least(extent: N) -> N:
    return cast(N, cast(Extent, symbolic(extent)).bounds[0]) if is_dynamic(extent) else extent


def most(extent: N) -> N:
    return cast(N, cast(Extent, symbolic(extent)).bounds[1]) if is_dynamic(extent) else extent


def larger(one: int, other: int) -> int:
    """As `max`, which cannot decide between extents that are equal at some sizes."""
    return other if least(other - one) >= 0 or one < other else one


def smaller(one: int, other: int) -> int:
    return -larger(-one, -other)


def grain(extent: int) -> int:
    """A number that divides the extent, whatever its value. For a constant, that is itself."""
    return math.gcd(*(count for _, count in terms_of(extent)))


def is_one(extent: int) -> bool:
    """Whether an axis broadcasts. A dynamic one never does, even where its range includes 1."""
    return not is_dynamic(extent) and extent == 1


def atoms_in(*extents: int) -> Iterator[Atom]:
    """Each symbol and quotient, after those that it is made of. Some may come twice."""
    for atom in (atom for each in extents for monomial, _ in terms_of(each) for atom in monomial):
        if isinstance(atom, Quotient):
            yield from atoms_in(atom.dividend)
        yield atom


def symbols_in(*extents: int) -> tuple[Symbol, ...]:
    """In the order in which they first appear."""
    atoms = atoms_in(*filter(is_dynamic, extents))
    return tuple(dict.fromkeys(atom for atom in atoms if isinstance(atom, Symbol)))


def evaluated(extent: int, sizes: Sizes) -> int:
    """The extent with these symbols replaced, by numbers or by other extents."""

    def value(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return sizes.get(atom, atom.extent)
        return evaluated(atom.dividend, sizes) // atom.divisor

    if not is_dynamic(extent):
        return extent
    return sum(count * math.prod(map(value, monomial)) for monomial, count in terms_of(extent))


def typical(extent: int) -> int:
    return evaluated(extent, {symbol: symbol.typical for symbol in symbols_in(extent)})


def substituted(value: Any, sizes: Sizes) -> Any:
    """`evaluated`, for the extents at any depth of a tuple."""
    if isinstance(value, tuple):
        items = [substituted(item, sizes) for item in value]
        return getattr(value, "_make", tuple)(items)
    return evaluated(value, sizes) if is_dynamic(value) else value


def extents_in(value: Any) -> Iterable[int]:
    """The dynamic extents at any depth of a tuple."""
    if isinstance(value, tuple):
        return (extent for item in value for extent in extents_in(item))
    return (value,) if is_dynamic(value) else ()
