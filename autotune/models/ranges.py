"""Which of a model's extents are dynamic, and the bucket of each that one build serves."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from itertools import chain, combinations
from typing import Any

from autotune.compiler.graph.importers.sizes import Size
from autotune.compiler.graph.importers.source import TensorSpec
from autotune.compiler.ir.dtypes import ArrayType, symbols_of
from autotune.compiler.ir.extents import (
    Sizes,
    Symbol,
    UnknownExtentError,
    evaluated,
    least,
    most,
    symbols_in,
)
from autotune.compiler.ir.integers import bucket_of

Types = tuple[ArrayType, ...]


def identifier(name: str) -> str:
    """A file's name for an extent, as a symbol's."""
    own = re.sub("[^a-z0-9]+", "_", name.lower()).strip("_")
    return own if own[:1].isalpha() else f"n{own}"


def has_ranges(signature: Types) -> bool:
    """With an input of unknown type it has none, since such a model is built for fixed shapes."""
    return None not in signature and bool(symbols_of(signature))


def generalized(specs: Sequence[TensorSpec], types: Types, *, guesses: bool = True) -> Types:
    """These inputs' types, with each extent that the file leaves free as the bucket that holds it.

    Files do not say how their extents are related, so that is guessed from this call: equal ones
    are one symbol, and one that is the sum of two others, as a mask's length is beside a cache,
    stays their sum. A later call that breaks the guess gets a build of its own. Without
    `guesses`, only extents of one name are one.
    """
    free = {
        (own or f"{spec.name}_{axis}", size): None
        for spec, array in zip(specs, types, strict=True)
        for axis, (own, size) in enumerate(zip(spec.extents or (), array.shape, strict=False))
        if not isinstance(own, int | Size)
    }
    extents: dict[tuple[Any, int], int] = {}  # by name and size
    for name, size in sorted(free, key=lambda each: each[1]):
        earlier = [(n, extent) for (_, n), extent in extents.items() if guesses]
        equal = (extent for n, extent in earlier if n == size)
        sums = (x + y for (a, x), (b, y) in combinations(earlier, 2) if a + b == size)
        taken = {symbol.name for symbol in symbols_in(*extents.values())}
        own = identifier(name) + (f"_{len(taken)}" if identifier(name) in taken else "")
        guess = next(chain(equal, sums), Symbol(own, *bucket_of(size)).extent)
        extents[name, size] = guess if size > 1 else size  # 0 and 1 change what operators mean

    named = {name: extent for (name, _), extent in extents.items()}

    def widened(spec: TensorSpec, array: ArrayType) -> ArrayType:
        pairs = enumerate(zip(spec.extents or array.shape, array.shape, strict=True))
        shape = (
            own.at(named)
            if isinstance(own, Size)
            else extents.get((own or f"{spec.name}_{axis}", n), n)
            for axis, (own, n) in pairs
        )
        return ArrayType(array.dtype, tuple(shape))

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
