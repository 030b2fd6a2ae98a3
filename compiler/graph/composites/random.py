"""Random numbers. Each function takes a generator's state, and gives the next one too."""

from __future__ import annotations

import math
from collections.abc import Sequence

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import lookups, rows, shapes
from autotune.compiler.graph.operators.random import WORDS
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.integers import ceil_div

FRACTION_BITS = 23  # of an f32
LEAST_UNIFORM = 1e-7  # whose logarithm a normal number takes in place of that of 0


def bits(state: Node, count: int) -> tuple[Node, Node]:
    """`count` u32."""
    key, low, high = lookups.columns(state)
    later = low + state.builder.constant(ceil_div(count, WORDS), DType.i64).astype(DType.u64)
    after = shapes.stacked([key, later, high], 0)
    return state.apply("philox", count=count), after


def uniform(state: Node, shape: Sequence[int]) -> tuple[Node, Node]:
    """f32 from 0 up to 1."""
    words, after = bits(state, math.prod(shape))
    fractions = (words & (1 << FRACTION_BITS) - 1).astype(DType.i32).astype(DType.f32)
    return (fractions * 2.0**-FRACTION_BITS).reshape(*shape), after


def normal(state: Node, shape: Sequence[int]) -> tuple[Node, Node]:
    """By Box and Muller's transform, which makes two from each two uniform numbers."""
    count = math.prod(shape)
    pairs, after = uniform(state, (ceil_div(count, 2), 2))
    first, second = lookups.columns(pairs)
    radius = (-2 * state.builder.map("maximum", first, LEAST_UNIFORM).apply("log")).apply("sqrt")
    both = [radius * (second * (2 * math.pi)).apply(name) for name in ("sin", "cos")]
    flat = shapes.stacked(both, 1).reshape(-1)
    return shapes.picked(flat, shapes.places(flat, count), 0).reshape(*shape), after


def categorical(state: Node, logits: Node, count: int) -> tuple[Node, Node]:
    """For each row, `count` indices, with probabilities that are the softmax of its logits."""
    totals = rows.running("cumsum", logits.astype(DType.f64).apply("softmax", axis=1), 1)
    drawn, after = uniform(state, (logits.shape[0], count, 1))
    below = shapes.expanded(totals, 1) <= drawn.astype(DType.f64)
    return rows.reduce("sum", below.astype(DType.i32), [2], keepdims=False), after
