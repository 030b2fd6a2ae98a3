"""Lowers a stage's expressions in a loop context: reads become loads, and axes loop indices."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from autotune.compiler.ir.definition import Input, Read, Stage
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import (
    Const,
    Expr,
    Index,
    Op,
    cast,
    maximum,
    minimum,
    nodes,
    op,
    substitute,
    where,
)
from autotune.compiler.ir.indices import as_nearest, as_quotient, split_affine, with_sizes_folded
from autotune.compiler.ir.loopir import Load, Prefetch, Ramp, Shuffle, pick_lanes
from autotune.compiler.ir.reducer import Values
from autotune.compiler.lowering.builder import Builder, Visit
from autotune.compiler.lowering.context import LoopContext, TileBounds
from autotune.compiler.lowering.storage import Storage
from autotune.compiler.lowering.words import word_at


def values_at(
    code: Builder,
    values: Values,
    storages: Mapping[str, Storage],
    at: LoopContext,
    *,
    masks: bool = False,
) -> Values:
    """Lower `values` in the context `at`. `masks` says whether the target has masked loads."""

    def position(index: Index, dtype: DType) -> Expr:
        start, stride = index.at(at.starts), index.factor(at.vector)
        return Ramp(start, stride, at.lanes, dtype) if stride else cast(start, dtype)

    def locate(node: Expr, visit: Visit) -> Expr | None:
        if (quotient := as_quotient(node)) and _is_uniform(at, *quotient):
            return quotient[0].at(at.starts) / quotient[1]
        match node:
            case Read(source):
                return _load(code, node, storages[source.name], at, visit, masks)
            case Op("word"):
                return word_at(node, at, partial(values_at, code, storages=storages, masks=masks))
            case Op("inside", (Index() as form, Const(extent))):
                alike = _is_uniform(at, form, int(extent))
                first = cast(form.at(at.starts), DType.u32)
                return (first if alike else position(form, DType.u32)) < extent
            case Op("inside", (index, Const(extent))):
                return cast(visit(index), DType.u32) < extent
            case Op("inside", (index, Index() as size)):
                own = position(index, DType.u32) if isinstance(index, Index) else visit(index)
                return cast(own, DType.u32) < cast(size, DType.u32)
            case Op("nearest", (index, Index() as size)):
                return _clamped(visit(index), size.plus(-1))
            case Op("nearest", (index, Const(extent))):
                return _clamped(visit(index), int(extent) - 1)
            case Op("cast", (Index() as index,), dtype) if not dtype.is_float:
                return position(index, dtype)
            case Index():
                return position(node, node.dtype)
        return None

    return code.evaluate(code.once(with_sizes_folded, values), locate)


def prefetch_gathered(
    code: Builder,
    stage: Stage,
    storages: Mapping[str, Storage],
    at: LoopContext,
    distance: int,
) -> None:
    """For a gather, prefetch the start of the row that will be read `distance` bytes later.

    The hardware's prefetcher cannot predict rows whose numbers come from an input, but it does
    follow a row. Asking for every line was slower than asking for none.
    """
    if at.vector and at.starts[at.vector].offset:
        return
    for read in (read for read in stage.reads if isinstance(read.source, Input)):
        lookups = [node for node in nodes(*read.indices) if isinstance(node, Read)]
        walked = {axis for lookup in lookups for axis in lookup.plain_axes}
        axis = next((axis for axis in stage.axes if axis.name in walked), None)
        if not axis or at.vector in walked or any(isinstance(x.source, Stage) for x in lookups):
            continue
        step = max(distance * int(axis.extent) // (int(stage.points) * read.dtype.size), 1)
        point: dict[str, Expr] = {each.name: each.index for each in stage.axes}
        point[axis.name] = minimum(axis.index.plus(step), axis.extent - 1)
        (later,) = values_at(code, substitute([read], point), storages, at)
        if isinstance(later, Load):
            code.add(Prefetch(later.buffer, later.index))


def _is_uniform(at: LoopContext, form: Index, divisor: int) -> bool:
    """Whether no multiple of the divisor can fall between the first lane and the last."""
    start = form.at(at.starts)
    grain = math.gcd(divisor, *(factor for _, factor in start.terms))
    return bool(grain) and 0 <= start.offset % grain + _reach(at, form) < grain


def _reach(at: LoopContext, form: Index) -> int:
    """How much an affine index changes from the first lane to the last active one."""
    return form.factor(at.vector) * (at.active - 1)


def _clamped(index: Expr, last: Index | int) -> Expr:
    return minimum(maximum(index, 0), last)


def _repeated(
    code: Builder, read: Read, storage: Storage, at: LoopContext, visit: Visit
) -> Expr | None:
    """Lower `x[j // n]`, with lanes along `j`, to a short load and a shuffle that repeats it."""
    *outer, last = read.indices
    if not (quotient := as_quotient(last)):
        return None
    form, divisor = quotient
    start = form.at(at.starts)
    forms = (node for node in nodes(*outer) if isinstance(node, Index))
    if form.factor(at.vector) != 1 or at.active < 2 or any(f.factor(at.vector) for f in forms):
        return None
    if any(factor % divisor for _, factor in start.terms) or _is_uniform(at, form, divisor):
        return None
    first, phase = divmod(start.offset, divisor)
    picks = [(phase + min(lane, at.active - 1)) // divisor for lane in range(at.lanes)]
    base = Index(first, tuple((name, factor // divisor) for name, factor in start.terms))
    rows = (TileBounds.whole(1, code.index("index", visit(index))) for index in outer)
    axes = {f"${n}": own for n, own in enumerate((*rows, TileBounds.whole(picks[-1] + 1, base)))}
    short = LoopContext(axes, f"${len(outer)}", at.lanes)
    source = storage.at(tuple(map(Index.of, axes)), short)[read.field]
    return Shuffle((source,), tuple(picks)) if source.stride == 1 else None


def _load(
    code: Builder, read: Read, storage: Storage, at: LoopContext, visit: Visit, masks: bool
) -> Expr:
    """Lower a read to one load, or to a load per lane if a computed index differs among lanes.

    A padded read stays one vector load if its lanes are all in bounds or all out of bounds, or if
    the load can be masked.
    """
    may_repeat = masks and read.indices and not at.count
    if may_repeat and (repeated := _repeated(code, read, storage, at, visit)):
        return repeated
    computed: dict[str, Expr] = {}
    within: list[tuple[Index, Index]] = []

    def named(value: Expr) -> Index:
        computed[name := f"${len(computed)}"] = code.let("index", value)
        return Index.of(name)

    def as_form(index: Expr, *, linear: bool) -> Index:
        if type(index) is Index:
            return index
        form, parts = split_affine(index)
        for value, factor in parts:
            own, size = as_nearest(value) or (Index(), Index())
            start, reach = own.at(at.starts), _reach(at, own)
            extent = 0 if size.terms else size.offset
            if linear and 0 < reach < extent and _is_uniform(at, own, extent):
                # Clamp by whole vectors where possible, so that the load keeps its alignment.
                last = extent - 1 - reach
                unit = math.gcd(at.lanes, last, start.offset, *dict(start.terms).values())
                moved = _clamped(start, last) - start
                own = own.plus(named(op("shift_right", moved, unit.bit_length() - 1)), unit)
            elif linear and masks and own.factor(at.vector) == 1 and read.dtype.size >= 4:
                within.append((start, size))
            else:
                own = named(visit(value))
            form = form.plus(own, factor)
        return form

    def load(context: LoopContext, lane: int) -> Load:
        for name, value in computed.items():
            own = pick_lanes(value, lane)
            own = where(at.count > lane, own, pick_lanes(value, 0)) if at.count and lane else own
            index = code.index("index", own)
            context = context.moved(name, TileBounds.whole(1, index))
        return storage.at(forms, context)[read.field]

    forms = tuple(as_form(index, linear=at.active > 1) for index in read.indices)
    if at.vector is None or all(value.lanes == 1 for value in computed.values()):
        whole = load(at, 0)
        if not within or whole.stride == 1:
            return replace(whole, within=tuple(within)) if within else whole
    if within:
        forms = tuple(as_form(index, linear=False) for index in read.indices)

    def existing(lane: int) -> Index | int:
        """A lane past the end of a dynamic axis reads what the first one does."""
        if not (at.count and lane):
            return lane
        return code.index("lane", where(at.count > lane, Index(lane), 0))

    lanes = [load(at.at_lane(existing(lane)), lane) for lane in range(at.active)]
    return op("pack", *lanes, *[lanes[0]] * (at.lanes - at.active))
