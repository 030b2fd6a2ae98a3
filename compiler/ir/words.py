"""Words: a few narrow elements side by side in one integer, as dot product instructions take them.

A word has one lane like any other value, so tiles, copies and tails need nothing new for it.
"""

from __future__ import annotations

from dataclasses import dataclass

from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Const, Expr, Op, cast, nodes, op, where


@dataclass(frozen=True)
class Element(Expr):
    """In the index of a word's element: its place in the word, from 0 up to `count`."""

    count: int
    dtype = DType.i64
    lanes = 1


def word(element: Expr, count: int) -> Expr:
    """The values that `element` has for each `Element(count)`. The first takes the lowest bits."""
    return op("word", element, dtype=DType.integer(element.dtype.size * count, signed=False))


def bits(value: Expr, dtype: DType) -> Expr:
    """The same bytes as another dtype. If its size differs, so does the number of lanes."""
    return op("bits", value, dtype=dtype)


def widened(narrow_word: Expr, dtype: DType, wider: DType) -> Expr:
    """A word of `dtype` elements as a 32-bit word of `wider` ones."""
    same = dtype.size == wider.size
    return narrow_word if same else bits(cast(bits(narrow_word, dtype), wider), DType.u32)


def element_count(value: Expr) -> int:
    """How many elements the word has that an index is part of; 1 if it is part of none."""
    return next((node.count for node in nodes(value) if isinstance(node, Element)), 1)


def is_in_word(index: Op) -> bool:
    """Whether it only adds an `Element` to an index."""
    return any(isinstance(arg, Element) for arg in index.args)


def narrowed(value: Expr) -> Expr | None:
    """The f16 or bf16 value that this one widens."""
    match value:
        case Op("cast", (Expr(dtype=DType.f16 | DType.bf16) as narrow,)):
            return narrow
        case Op("where", (test, inner, Const(0) as zero)) if found := narrowed(inner):
            return where(test, found, zero.value)
    return None
