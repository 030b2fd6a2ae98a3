"""Users' own reducers, and the laws that let a kernel reduce in any order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.frontend.promotion import common, convert
from autotune.compiler.frontend.reductions import reduce_term, reduced
from autotune.compiler.frontend.values import Operand, Value, term_of
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.formula import Fold, Term, walk
from autotune.compiler.ir.source_locations import current_line, located_error
from autotune.compiler.reference.laws import broken_law

MAX_FIELDS = 32


def reducer(
    combine: Callable[[Any, Any], Any],
    identity: Any,
    *,
    lift: Callable[..., Any] | None = None,
    finish: Callable[[Any], Any] | None = None,
) -> Callable[..., Any]:
    """A reduction of one's own, which is then called like `te.sum`, with one or more operands.

    A state is a tuple, or one value. `lift(*operands)` is the state of one element, by default the
    operands themselves. `combine(a, b)` joins two states, `identity` is the state of no elements,
    and `finish(state)` gives the results, by default the state itself.
    """
    return UserReducer(combine, identity, lift, finish, current_line())


def fields_of(state: Term) -> list[Term]:
    """The results of a reduction or a scan with a user's reducer."""
    assert state.fold
    held = [Term("result", (state,), slot.dtype, n) for n, slot in enumerate(state.fold.left)]
    return _with_bools(held, state.fold.flags)


def _counts(combined: Term) -> bool:
    return any(
        term.op in ("add", "sub", "neg") and not term.dtype.is_float for term in walk([combined])
    )


def _with_bools(fields: Sequence[Term], flags: frozenset[int]) -> list[Term]:
    return [convert(own, DType.bool) if n in flags else own for n, own in enumerate(fields)]


@dataclass(frozen=True)
class UserReducer:
    combine: Callable[[Any, Any], Any]
    identity: Any
    lift: Callable[..., Any] | None
    finish: Callable[[Any], Any] | None
    line: str | None
    commutes: bool = True

    def __call__(self, *operands: Operand, axis: Any = None, keepdims: bool = False) -> Any:
        given = operands[0] if len(operands) == 1 and isinstance(operands[0], tuple) else operands
        return reduced(self._rule, given, axis, keepdims)

    def checked(self, operands: Sequence[Term]) -> tuple[Fold, list[Term]]:
        """The reducer for these operands, if it keeps the laws, and their state."""
        lifted = self._lifted(operands)
        fold = self._fold(lifted)
        dtypes = [slot.dtype for slot in fold.left]
        # The laws are tested on states that `lift` can give, since only those must obey them.
        samples = [Term("slot", (), term.dtype, n, term.weak) for n, term in enumerate(operands)]
        states = [*map(convert, self._lifted(samples), dtypes)]
        if law := broken_law(fold, states, commutes=self.commutes):
            kind = "reducer" if self.commutes else "scan"
            raise located_error(InvalidValueError, f"this {kind} {law}", self.line)
        return fold, [*map(convert, lifted, dtypes)]

    def finished(self, fields: Sequence[Term]) -> Any:
        return self.finish(self._state(fields)) if self.finish else self._state(fields)

    def _rule(self, axes: Sequence[Term], operands: Sequence[Term]) -> Any:
        fold, lifted = self.checked(operands)
        state = reduce_term(fold, axes, lifted, lifted[0].dtype)
        return self.finished(fields_of(state))

    def _lifted(self, operands: Sequence[Term]) -> list[Term]:
        values = tuple(map(Value, operands))
        return self._terms("lift", self.lift(*values) if self.lift else values)

    def _fold(self, lifted: Sequence[Term]) -> Fold:
        identity = self._terms("identity", self.identity)
        # A field's dtype is that of its lifted value. A plain number takes the floats' dtype.
        floats = [term for term in lifted if term.dtype.is_float and not term.weak]
        dtypes = []
        for value, neutral in zip(lifted, identity, strict=True):
            terms = [value, neutral]
            if value.weak and common(terms)[0].is_float:
                terms += floats[:1]
            dtypes.append(common(terms)[0])
        bools = [place for place, dtype in enumerate(dtypes) if dtype is DType.bool]
        dtypes = [DType.i32 if dtype is DType.bool else dtype for dtype in dtypes]
        left, right = (
            tuple(Term("slot", (), dtype, side * len(dtypes) + n) for n, dtype in enumerate(dtypes))
            for side in (0, 1)
        )
        combined = self._terms("combine", self.combine(self._state(left), self._state(right)))
        outside = {"axis", "scalar", "input", "compute"}.intersection(t.op for t in walk(combined))
        if outside or any(term.op != "const" for term in identity):
            cause = "a reducer's identity is numbers, and its combine uses only its two states."
            raise located_error(InvalidTypeError, cause, self.line)
        for place, (term, dtype) in enumerate(zip(combined, dtypes, strict=True)):
            if term.dtype.is_float and not dtype.is_float:
                cause = f"field {place} is lifted as {dtype.name}, and combine makes it a float."
                raise located_error(InvalidTypeError, cause, self.line)
        start, joined = (tuple(map(convert, terms, dtypes)) for terms in (identity, combined))
        if flags := frozenset(place for place in bools if not _counts(combined[place])):
            sides = (self._state(_with_bools(side, flags)) for side in (left, right))
            truths = _with_bools(self._terms("combine", self.combine(*sides)), flags)
            joined = tuple(map(Term.hashed_as, map(convert, truths, dtypes), joined))
        return Fold(start, left, right, joined, flags)

    def _terms(self, role: str, state: Any) -> list[Term]:
        fields, wanted = (s if isinstance(s, tuple | list) else [s] for s in (state, self.identity))
        if not 0 < len(fields) == len(wanted) <= MAX_FIELDS:
            cause = (
                f"{role} gives {len(fields)} values, and the identity has {len(wanted)}. A state "
                f"has from 1 to {MAX_FIELDS}."
            )
            if role == "lift" and not self.lift:
                cause = (
                    f"it is given {len(fields)} operands, and its identity has {len(wanted)} "
                    "values. Give the axis by name, as in axis=1."
                )
            raise located_error(InvalidTypeError, cause, self.line)
        if any(getattr(each, "ndim", 0) for each in fields):
            cause = f"a state is a tuple of single numbers, and {role} gives an array."
            raise located_error(InvalidTypeError, cause, self.line)
        return list(map(term_of, fields))

    def _state(self, terms: Sequence[Term]) -> Any:
        values = tuple(map(Value, terms))
        return values if isinstance(self.identity, tuple | list) else values[0]
