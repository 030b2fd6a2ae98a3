"""Which of a model's extents are dynamic, and the bucket of each that one build serves."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from itertools import combinations

from autotune.compiler.graph.importers.source import TensorSpec
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.ir.extents import (
    Sizes,
    Symbol,
    UnknownExtentError,
    evaluated,
    least,
    most,
    symbols_in,
)
from autotune.compiler.workloads.buckets import bucket_of

Types = tuple[ArrayType, ...]


def identifier(name: str) -> str:
    """A file's name for an extent, as a symbol's."""
    own = re.sub("[^a-z0-9]+", "_", name.lower()).strip("_")
    return own if own[:1].isalpha() else f"n{own}"


def generalized(specs: Sequence[TensorSpec], types: Types) -> Types:
    """These inputs' types, with each extent that the file leaves free as the bucket that holds it.

    Files do not say how their extents are related, so that is guessed from this call: equal ones
    are one symbol, and one that is the sum of two others, as a mask's length is beside a cache,
    stays their sum. A later call that breaks the guess gets a build of its own.
    """
    free = {
        (own or f"{spec.name}_{axis}", size): None
        for spec, array in zip(specs, types, strict=True)
        for axis, (own, size) in enumerate(zip(spec.extents or (), array.shape, strict=False))
        if not isinstance(own, int)
    }
    extents: dict[int, int] = {0: 0, 1: 1}  # by size; these two change what operators mean
    smaller = list[int]()
    for name, size in sorted(free, key=lambda each: each[1]):
        if size not in extents:
            sums = (extents[a] + extents[b] for a, b in combinations(smaller, 2) if a + b == size)
            taken = {symbol.name for symbol in symbols_in(*extents.values())}
            own = identifier(name) + (f"_{len(taken)}" if identifier(name) in taken else "")
            extents[size] = next(sums, Symbol(own, *bucket_of(size)).extent)
        smaller += [size] if smaller.count(size) < 2 else []

    def widened(spec: TensorSpec, array: ArrayType) -> ArrayType:
        pairs = zip(spec.extents or array.shape, array.shape, strict=True)
        return ArrayType(
            array.dtype, tuple(n if isinstance(o, int) else extents[n] for o, n in pairs)
        )

    return tuple(map(widened, specs, types))


def narrowed(error: UnknownExtentError, sizes: Sizes) -> Sizes:
    """The widest ranges around `sizes` that decide what the error asks."""
    symbols = symbols_in(error.extent) or tuple(sizes)
    found = {symbol: sizes[symbol] for symbol in symbols}

    def is_undecided(symbol: Symbol, *ends: int) -> bool:
        own = evaluated(
            error.extent, found | {symbol: Symbol(symbol.name, min(ends), max(ends)).extent}
        )
        return least(own) < 0 <= most(own)

    for symbol in symbols if error.needs_sign else ():
        above = range(sizes[symbol], symbol.high + 1)
        high = above[bisect_left(above, True, key=partial(is_undecided, symbol, above[0])) - 1]
        below = range(sizes[symbol], symbol.low - 1, -1)
        low = below[bisect_left(below, True, key=partial(is_undecided, symbol, high)) - 1]
        found[symbol] = Symbol(symbol.name, low, high).extent
    return found
