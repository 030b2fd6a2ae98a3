"""Solving a read's indices for the loop axes, to find the iterations that read one element."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from autotune.compiler.frontend.values import Value, term_of
from autotune.compiler.ir.extents import UnknownExtentError, is_dynamic, is_one, least, most
from autotune.compiler.ir.formula import Term, make_axis


class _Affine(NamedTuple):
    """A sum of multiples of loop axes, and an offset that depends on none of them."""

    factors: dict[Term, int]
    offset: Any = 0

    def plus(self, other: _Affine, scale: int = 1) -> _Affine:
        factors = dict(self.factors)
        for axis, factor in other.factors.items():
            factors[axis] = factors.get(axis, 0) + factor * scale
        kept = {axis: factor for axis, factor in factors.items() if not _is_zero(factor)}
        return _Affine(kept, _plus(self.offset, other.offset, scale))


class _NotAffineError(Exception):
    pass


class Solution:
    """The iterations of some loops in which each index equals its coordinate of a point.

    They are `values`, for each value of the axes `summed`, where the `conditions` hold and each
    value lies within its axis. `unsolved` has the places of indices that are not affine.
    """

    def __init__(
        self, loops: Sequence[Term], indices: Sequence[Term], point: Sequence[Any]
    ) -> None:
        self.values: dict[Term, Term] = {axis: term_of(0) for axis in loops if is_one(axis.detail)}
        self.summed: list[Term] = []
        self.conditions: list[Any] = []
        self.unsolved: list[int] = []
        self._loops, self._zeros = set(loops), list[_Affine]()
        self._divisions: dict[tuple[Term, int], tuple[_Affine, _Affine]] = {}
        for place, (index, coordinate) in enumerate(zip(indices, point, strict=True)):
            self._affine = cache(self._as_affine)  # for one index, as a failure undoes divisions
            before = [*self._zeros], dict(self._divisions)
            try:
                own = self._affine(index).plus(_Affine({}, coordinate), -1)
                self._zeros.append(_with_known_signs(own))
            except (_NotAffineError, UnknownExtentError):
                self._zeros, self._divisions = before
                self.unsolved.append(place)
        while self._zeros:
            self._zeros = sorted(map(self._reduced, self._zeros), key=lambda own: -len(own.factors))
            self._solve(self._zeros.pop())

    def _as_affine(self, term: Term) -> _Affine:
        if term.axes.isdisjoint(self._loops):
            return _Affine({}, term.detail if term.op in ("const", "extent") else Value(term))
        if term.dtype.size < 8:  # it may wrap around
            raise _NotAffineError
        match term.op, term.args:
            case "axis", _:
                return _Affine({term: 1})
            case "add" | "sub", (left, right):
                return self._affine(left).plus(self._affine(right), -1 if term.op == "sub" else 1)
            case "neg", (inner,):
                return _Affine({}).plus(self._affine(inner), -1)
            case ("mul", (inner, Term("const" | "extent", detail=n))) | (
                "mul",
                (Term("const" | "extent", detail=n), inner),
            ):
                return _Affine({}).plus(self._affine(inner), n)
            case "floordiv" | "mod", (inner, Term("const" | "extent", detail=n)) if least(n) > 0:
                quotient, remainder = self._divided(inner, n)
                return remainder if term.op == "mod" else quotient
        raise _NotAffineError

    def _divided(self, dividend: Term, divisor: int) -> tuple[_Affine, _Affine]:
        """The quotient and the remainder become two more axes, and one more equation."""
        if (dividend, divisor) not in self._divisions:
            low, high = (int(end) // least(divisor) for end in dividend.bounds)
            first = min(low, 0) if is_dynamic(divisor) else low
            quotient = _Affine({make_axis(max(high, 0) + 1 - first, "reduce"): 1}, first)
            remainder = _Affine({make_axis(divisor, "reduce"): 1})
            own = self._affine(dividend).plus(quotient, -divisor).plus(remainder, -1)
            self._zeros.append(_with_known_signs(own))
            self._divisions[dividend, divisor] = quotient, remainder
        return self._divisions[dividend, divisor]

    def _reduced(self, zero: _Affine) -> _Affine:
        """With the axes that are known by now in its offset."""
        factors, offset = {}, zero.offset
        for axis, factor in zero.factors.items():
            if axis not in self.values:
                factors[axis] = factor
            else:
                own = self.values[axis]
                offset = _plus(offset, own.detail if own.op == "const" else Value(own), factor)
        return _Affine(factors, offset)

    def _solve(self, zero: _Affine) -> None:
        factors, wanted = dict(zero.factors), _plus(0, zero.offset, -1)
        if not factors:
            if not _is_zero(wanted) and (term_of(wanted).bounds != (0, 0)):
                self.conditions.append(Value(term_of(wanted)) == 0)
            return
        top = max(factors, key=lambda axis: most(_size(factors[axis])))
        spans = [(own, own * (axis.detail - 1)) for axis, own in factors.items() if axis is not top]
        low, high = (sum(n for own, n in spans if (least(own) > 0) is up) for up in (False, True))
        if spans and least(_size(factors[top]) - (high - low)) > 0:  # as a number's digits do
            shifted, factor = _plus(wanted, low, -1), factors.pop(top)
            self._assign(top, shifted // _size(factor), factor)
            self._solve(_Affine(factors, _plus(-low, shifted % _size(factor), -1)))
            return
        pivot = max(factors, key=lambda axis: (most(axis.detail), axis in self._loops))
        factor = factors.pop(pivot)
        for axis, own in factors.items():
            self.summed.append(free := make_axis(axis.detail, "reduce"))
            self.values[axis], wanted = free, _plus(wanted, Value(free), -own)
        if not is_one(size := _size(factor)):
            self.conditions.append(Value(term_of(wanted)) % size == 0)
            wanted //= size
        self._assign(pivot, wanted, factor)

    def _assign(self, axis: Term, multiple: Any, factor: int) -> None:
        self.values[axis] = term_of(multiple if least(factor) > 0 else -multiple)


def _with_known_signs(form: _Affine) -> _Affine:
    if any(least(factor) <= 0 <= most(factor) for factor in form.factors.values()):
        raise _NotAffineError
    return form


def _size(factor: int) -> int:
    return factor if least(factor) > 0 else -factor


def _is_zero(number: Any) -> bool:
    return isinstance(number, int) and not is_dynamic(number) and not number


def _plus(one: Any, other: Any, scale: int) -> Any:
    """`one + other * scale`, with no terms that do nothing."""
    if _is_zero(other) or _is_zero(scale):
        return one
    if isinstance(other, Value) and other._term.op == "neg":
        return _plus(one, Value(other._term.args[0]), -scale)
    if is_one(-scale):
        return -other if _is_zero(one) else one - other
    scaled = other if is_one(scale) else other * scale
    return scaled if _is_zero(one) else one + scaled
