"""Einstein summation."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.frontend import reductions
from autotune.compiler.frontend.values import Tensor, Value, asarray, compute
from autotune.compiler.ir.extents import is_one

Letters = list[str]  # one for each axis; those of "..." are numbers, which count from its end


def subscripts(equation: str, ranks: Sequence[int]) -> tuple[list[Letters], Letters]:
    """The axes of each operand, and of the result."""
    left, arrow, right = "".join(equation.split()).partition("->")
    if len(texts := left.split(",")) != len(ranks):
        raise InvalidValueError(f"{equation!r} names {len(texts)} operands, not {len(ranks)}.")
    named = [*map(_letters, texts, ranks)]
    dots = max(sum(axis.isdigit() for axis in own) for own in named)
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    wanted = _letters(right, len(right.replace("...", "")) + (dots if "..." in right else 0))
    if len({*wanted}) < len(wanted) or not {*wanted} <= {axis for own in named for axis in own}:
        raise InvalidValueError(f"the result of {equation!r} repeats an axis, or has a new one.")
    return named, wanted


def _letters(text: str, rank: int) -> Letters:
    before, dots, after = text.partition("...")
    count = rank - len(before + after)
    if count < 0 or (count and not dots) or not all(map(str.isalpha, before + after)):
        raise InvalidValueError(f"{text!r} does not name {rank} axes.")
    return [*before, *map(str, reversed(range(count))), *after]


def einsum(equation: str, *operands: Tensor) -> Any:
    """As numpy.einsum. The operands are contracted from the left, two at a time."""
    tensors = [*map(asarray, operands)]
    named, wanted = subscripts(equation, [tensor.ndim for tensor in tensors])
    extents: dict[str, int] = {}
    for tensor, letters in zip(tensors, named, strict=True):
        for letter, extent in zip(letters, tensor.shape, strict=True):
            known = extents.setdefault(letter, extent)
            if not (is_one(known) or is_one(extent) or known == extent):
                raise InvalidValueError(
                    f"in {equation!r}, an axis has {known} and {extent} elements."
                )
            extents[letter] = known if is_one(extent) else extent
    while len(tensors) > 2:
        later = {letter for own in (wanted, *named[2:]) for letter in own}
        kept = [letter for letter in dict.fromkeys(named[0] + named[1]) if letter in later]
        tensors[:2], named[:2] = [_contracted(tensors[:2], named[:2], kept, extents)], [kept]
    return _contracted(tensors, named, wanted, extents)


def _contracted(
    tensors: Sequence[Tensor], named: Sequence[Letters], kept: Letters, extents: dict[str, int]
) -> Any:
    summed = [x for x in dict.fromkeys(x for own in named for x in own) if x not in kept]

    def element(*point: Value) -> Any:
        over = tuple(reductions.reduce_axis(extents[letter]) for letter in summed)
        at = dict(zip((*kept, *summed), (*point, *over), strict=True))
        factors = (
            x[tuple(0 if is_one(n) else at[own] for own, n in zip(letters, x.shape, strict=True))]
            for x, letters in zip(tensors, named, strict=True)
        )
        product = reduce(operator.mul, factors)
        total = reductions.sum(product, axis=over) if over else product
        return total if total.dtype == product.dtype else total.astype(product.dtype)

    return compute([extents[letter] for letter in kept], element)
