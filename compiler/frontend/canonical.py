"""The canonical text of a formula, whose hash keys its records. Stage names do not affect it.

Any change to this text, or to the terms that a `te` function makes, orphans users' records.
A function that must make other terms gives them its old ones, with `Term.hashed_as`.
"""

import hashlib
from collections.abc import Iterable

from autotune.compiler.ir.extents import Symbol, substituted
from autotune.compiler.ir.formula import Formula, Term, walk

VERSION = 1


def canonical_text(formula: Formula) -> str:
    """One line for each term: its op, its dtype, its arguments' lines, and its detail."""
    numbers = {term: number for number, term in enumerate(walk(formula.outputs, released=True))}

    def lines(terms: Iterable[Term]) -> list[int]:
        return [numbers[term.as_released] for term in terms]

    # A symbol's name does not matter, only its place.
    places = {s: Symbol(f"n{n}", s.low, s.high).extent for n, s in enumerate(formula.symbols)}

    def detail(term: Term) -> str:
        if fold := term.fold:
            return repr(([lines(fold.identity), lines(fold.combined)], *term.detail[1:]))
        own = formula.scalars[term.detail] if term.op == "scalar" else term.detail
        return repr(substituted(own, places) if places else own)

    body = (f"{t.op} {t.dtype.name} {lines(t.args)} {detail(t)}" for t in numbers)
    return "\n".join([f"formula {VERSION}", *body, f"outputs {lines(formula.outputs)}"])


def digest(formula: Formula) -> str:
    return hashlib.sha256(canonical_text(formula).encode()).hexdigest()[:16]
