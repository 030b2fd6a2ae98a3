"""A contraction's operands, and the stages that copy them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from autotune.compiler.ir.definition import Axis, Read, Stage, make_axes
from autotune.compiler.ir.expr import Expr, Index, Op, axes_in, nodes, rewrite
from autotune.compiler.ir.words import element_count
from autotune.search_space.analysis.costs import instructions
from autotune.search_space.analysis.strides import load_price


def _by_words(form: Index, count: int) -> Index:
    """In steps as large as a word of `count` elements allows, so that a copy skips the others."""
    step = math.gcd(count, *(factor for _, factor in form.terms))
    return Index(0, tuple((name, factor // step) for name, factor in form.terms))


@dataclass(frozen=True, eq=False)
class Operand:
    value: Expr
    over: tuple[Axis, ...]  # all of the reduction's axes

    @cached_property
    def axes(self) -> frozenset[str]:
        return axes_in(self.value)

    @cached_property
    def reads(self) -> list[Read]:
        return [node for node in nodes(self.value) if isinstance(node, Read)]

    @cached_property
    def source(self) -> Read:
        """The operand's read of its largest array."""
        return max(self.reads, key=lambda read: math.prod(read.source.shape))

    @cached_property
    def cost(self) -> float:
        """Its instructions. A word's elements are computed one by one, unless they lie together."""
        together = element_count(self.source.indices[-1]) > 1
        count = 1 if together else element_count(self.value)
        return count * instructions(self.value) + count - 1

    @cached_property
    def forms(self) -> list[Index]:
        """The operand's distinct affine indices without offsets, those of `source` first."""
        found = (node for node in nodes(self.source, self.value) if isinstance(node, Index))
        return list(dict.fromkeys(Index(0, form.terms) for form in found if form.terms))

    @cached_property
    def dimensions(self) -> list[Index]:
        """The dimensions of a packed copy, in the source's order.

        Overlapping windows stay one dimension, so that no element is copied twice.
        """
        extents, found = {axis.name: axis.extent for axis in self.over}, list[Index]()
        count = element_count(self.value)
        for form in self.forms:
            names = [name for name, _ in sorted(form.terms, key=lambda term: -abs(term[1]))]
            alone = sum(bool(other.factor(name)) for other in self.forms for name in names)
            overlaps = self.extent(_by_words(form, count)) < math.prod(
                extents[name] for name in names
            )
            rising = all(factor > 0 for _, factor in form.terms)
            form = _by_words(form, count)
            found += [form] if overlaps and rising and alone == len(names) else map(Index.of, names)
        return list(dict.fromkeys(found))

    @cached_property
    def has_windows(self) -> bool:
        return not all(form.variable for form in self.dimensions)

    @cached_property
    def elements(self) -> int:
        """The number of elements in a copy of the whole operand."""
        return math.prod(map(self.extent, self.dimensions))

    @property
    def nbytes(self) -> int:
        return self.elements * self.value.dtype.size

    @cached_property
    def narrowest(self) -> Operand:
        """The part of the operand before it is widened, which a copy holds in fewer bytes."""
        found = value = self.value
        while isinstance(value, Op) and value.name != "word":
            value, *others = [child for child in value.children if axes_in(child)]
            if others or not any(isinstance(node, Read) for node in nodes(value)):
                break
            found = value if value.lanes == 1 and value.dtype.size < found.dtype.size else found
        return self if found is self.value else Operand(found, self.over)

    def extent(self, form: Index, spans: dict[str, int] | None = None) -> int:
        """How many values an affine index ranges over, if the axes have these `spans`."""
        spans = spans or {axis.name: axis.extent for axis in self.over}
        return 1 + sum(abs(factor) * (spans[name] - 1) for name, factor in form.terms)

    def price(self, axis: str) -> int:
        """The cost of loading a vector along `axis` directly from the source."""
        return self._prices[axis]

    @cached_property
    def _prices(self) -> dict[str, int]:
        return {a.name: max(load_price(r, a.name, {}) for r in self.reads) for a in self.over}

    def copy(self, name: str, dimensions: Sequence[Index]) -> Stage:
        """A stage that copies the operand, with these dimensions in this order."""
        axes = make_axes("i", [self.extent(form) for form in dimensions])
        own = {form.terms: axis.index for form, axis in zip(dimensions, axes, strict=True)}

        def moved(node: Expr) -> Expr | None:
            if not isinstance(node, Index):
                return None
            short = _by_words(node, element_count(self.value))
            if short.terms in own:
                return (
                    own[short.terms].times(node.terms[0][1] // short.terms[0][1]).plus(node.offset)
                )
            return node.at({name: own[((name, 1),)] for name, _ in node.terms})

        return Stage(name, axes, (rewrite(self.value, moved),))
