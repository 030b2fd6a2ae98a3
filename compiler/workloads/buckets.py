"""How workloads of different sizes come to share a kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

from autotune.compiler.errors import Error, InvalidValueError
from autotune.compiler.ir.dtypes import ArrayType, symbols_of
from autotune.compiler.ir.extents import ROWS, Symbol, least, most, typical
from autotune.compiler.ir.fingerprint import fingerprint
from autotune.compiler.ir.hints import hinted
from autotune.compiler.ir.integers import bucket_of
from autotune.compiler.operators.operator import Computation
from autotune.compiler.transforms.batching import resized
from autotune.compiler.transforms.merging import merged_axes
from autotune.compiler.workloads.signatures import solved
from autotune.compiler.workloads.workload import Workload

MAX_BUCKETS = 256  # of one workload; each is compiled


def buckets(workload: Workload, *, whole: bool = False) -> list[Workload]:
    """The sub-ranges of a workload that get a schedule each; with `whole`, the range as one.

    They rise, with the last symbol fastest. Each is `flattened`, and has no range of a single size.
    """
    flat = flattened(workload) if workload.symbols else workload
    if whole or not flat.symbols:
        return [flat]
    return [flat.over(*ranges) for ranges in bucket_ranges(workload)]


def bucket_ranges(workload: Workload) -> list[tuple[tuple[int, int], ...]]:
    """For each of `buckets`, the ends of each symbol."""
    step = rows_per_row(workload)
    each = [[*_ranges(own.low * step, own.high * step, step)] for own in workload.symbols]
    if (count := math.prod(map(len, each))) > MAX_BUCKETS:
        raise InvalidValueError(
            f"{workload} has {count} buckets, and the limit is {MAX_BUCKETS}. Narrow its ranges."
        )
    return [*product(*each)]


def _ranges(low: int, high: int, step: int) -> Iterator[tuple[int, int]]:
    """The buckets that hold a multiple of `step`."""
    size = low
    while size <= high:
        first, last = bucket_of(size)
        yield max(first, low), min(last, high)
        size = (last // step + 1) * step


def size_count(types: Sequence[ArrayType]) -> int:
    """How many different calls these types stand for."""
    return math.prod(symbol.high - symbol.low + 1 for symbol in symbols_of(types))


def rows_per_row(workload: Workload) -> int:
    """How many rows of the flattened workload each row of this one becomes."""
    along = workload.computation.along
    if not along or (workload.symbols and not workload.rows):
        return 1
    return math.prod(workload.inputs[0].shape[1 : min(along)]) or 1


def bucketed(workload: Workload, around: int | None = None) -> Workload | None:
    """The workload for the bucket that holds `around` rows (by default its own), if it can be."""
    if workload.symbols and not workload.rows:
        return None
    places = workload.batched or _batched_at_one_row(workload)
    with suppress(Error):  # a user's function may refuse another size
        if places:
            ends = bucket_of(around or workload.inputs[places[0]].shape[0])
            wider = with_rows(workload, places, *ends)
            return wider if wider.rows and agrees(wider, workload) else None
    return None


def with_rows(workload: Workload, places: Sequence[int], low: int, high: int) -> Workload:
    """The same call, with this range for the leading extent of some of its inputs."""
    rows = Symbol(ROWS, low, high).extent
    inputs = (
        ArrayType(array.dtype, (rows, *array.shape[1:])) if place in places else array
        for place, array in enumerate(workload.signature)
    )
    return workload.with_inputs([*inputs])


def flattened(workload: Workload) -> Workload:
    """The same computation, with its leading batch axes fused into one."""
    along, (first, *others) = workload.computation.along, workload.signature
    if not along or (count := min(along)) < 2 or not first.elements:
        return workload
    if workload.symbols and not workload.rows:
        return workload
    rows = math.prod(first.shape[:count])
    flat = ArrayType(
        first.dtype, (Symbol(ROWS, least(rows), most(rows)).extent, *first.shape[count:])
    )
    return workload.rearranged([flat, *others], [axis - count + 1 for axis in along])


def agrees(ranged: Workload, sized: Workload) -> bool:
    """Whether `sized` computes what `ranged` does. A user's function may branch on the size."""
    if ranged.digest is None or not (rows := ranged.rows):
        return True
    count = sized.signature[ranged.batched[0]].shape[0]
    if ranged.computation.symbolic and count in rows:
        return True
    expected = resized(ranged.definition, hinted(rows.extent), typical(count))
    own = (
        resized(sized.definition, hinted(count), typical(count)) if sized.rows else sized.definition
    )
    ours, theirs = (fingerprint(merged_axes(d), names=False) for d in (expected, own))
    return ours == theirs and ranged.computation.several == sized.computation.several


def checked_at(ranged: Workload, *sizes: int) -> Workload:
    """The call with these sizes of the ranges, traced for itself."""
    sized = ranged.over(*((size, size) for size in sizes))
    if not agrees(ranged, sized):
        raise InvalidValueError(
            f"{ranged} has no one kernel: its definition for {sizes[0]} rows differs from that for "
            f"{ranged.symbols[0].typical} in more than their number. As a value, write x.shape[0] "
            "for len(x), and te's functions for math's."
        )
    return replace(sized, sizes=sizes)


def as_call_of(ranged: Workload, sized: Workload) -> Workload:
    """`sized`, with the sizes that the code of `ranged` takes for it."""
    return replace(sized, sizes=tuple((solved(ranged.signature, sized.inputs) or {}).values()))


def called_at(ranged: Workload, *sizes: int) -> Workload:
    """As `checked_at` but with no tracing, for a kernel that needs only the arrays' types."""
    if not (isinstance(own := ranged.computation, Computation) and own.symbolic):
        return checked_at(ranged, *sizes)
    values = dict(zip(ranged.symbols, sizes, strict=True))
    inputs, outputs = (tuple(a.at(values) for a in x) for x in (ranged.signature, ranged.results))
    return replace(ranged, signature=inputs, computation=replace(own, outputs=outputs))


def _batched_at_one_row(workload: Workload) -> tuple[int, ...]:
    """A batch of one looks like any other axis of extent 1, so this tries a batch of two."""
    places = tuple(n for n, array in enumerate(workload.inputs) if array.shape[:1] == (1,))
    for tried in dict.fromkeys([places, places[:1]] if places else []):
        with suppress(Error):
            if with_rows(workload, tried, 2, 2).batched == tried:
                return tried
    return ()
