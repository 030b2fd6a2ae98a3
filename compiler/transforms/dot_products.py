"""Rewrites a sum of narrow products to take several terms at once, with a dot product instruction.

    sum(a[i, k] * b[k, j])   ->   sum(dot(word(a[i, 4 * k + e]), word(b[4 * k + e, j])))

An instruction takes certain signs. If one factor has the other sign, it is shifted by a constant
`c`, and `c * sum(a[i, k])` is added back. Integer results stay exact.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache

from autotune.compiler.ir.definition import Axis, Definition, Read, Stage
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import (
    SHORT,
    Const,
    Dot,
    Expr,
    Index,
    Op,
    axes_in,
    bottom_up,
    cast,
    inside,
    nearest,
    nodes,
    renewed,
    rewrite_all,
    where,
)
from autotune.compiler.ir.extents import most
from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.ir.intervals import Span, holds, interval, wrapped
from autotune.compiler.ir.reducers.folds import total
from autotune.compiler.ir.words import Element, narrowed, widened, word
from autotune.compiler.targets.dot_products import DotProduct

EXACT_FLOATS = 2**24  # f32 has every whole number up to this


@dataclass(frozen=True)
class Match:
    """How a stage's two factors become an instruction's operands."""

    row: DotProduct
    swapped: bool = False  # the second factor is the left operand
    shifts: tuple[int, int] = (0, 0)  # subtracted from each factor; one of them is 0
    correction: float = 0  # the terms that are summed to undo the shift, for each of the stage's


def sums_name(stage: str) -> str:
    """The stage that sums the factor which is not shifted."""
    return f"{stage}.sums"


@lru_cache(maxsize=1024)
def match(definition: Definition, stage: Stage, row: DotProduct) -> Match | None:
    """The way in which an instruction can compute a stage exactly, if there is one."""
    if not (factors := _factors(stage)):
        return None
    if row.left.is_float:
        dtypes = {own.dtype if (own := narrowed(factor)) else None for factor in factors}
        return Match(row) if dtypes == {row.left} and stage.values[0].dtype is row.sums else None
    if factors[0].dtype.is_float or not _is_exact_in_32_bits(definition, stage):
        return None
    spans, found = [*map(span_of, factors)], []
    repeats = [
        math.prod(int(axis.extent) for axis in stage.kept if axis.name not in axes_in(factor))
        for factor in factors
    ]
    for swapped in (False, True):
        dtypes_in_order = (row.right, row.left) if swapped else (row.left, row.right)
        shifts = [*map(_shift, spans, dtypes_in_order)]
        moved = [(low - n, high - n) for (low, high), n in zip(spans, shifts, strict=True)]
        is_exact = math.prod(max(map(abs, span)) for span in moved) <= row.largest_product
        if is_exact and all(map(holds, dtypes_in_order, moved)) and not all(shifts):
            correction = 1 / repeats[shifts.index(0)] if any(shifts) else 0
            found.append(Match(row, swapped, (shifts[0], shifts[1]), correction))
    return min(found, key=lambda option: option.correction, default=None)


@lru_cache(maxsize=256)
def with_dot_products(definition: Definition, name: str, axis: str, how: Match) -> Definition:
    """The definition with stage `name` taking a word of terms along `axis` at a time."""
    old = next(stage for stage in definition.stages if stage.name == name)
    sums: list[Stage] = []

    def edit(stage: Stage) -> Stage:
        if stage.name != name:
            return stage
        factors = _factors(stage)
        if any(how.shifts):
            summed, one = factors[how.shifts.index(0)], Const(1, DType.i32)
            kept = [axis for axis in stage.kept if axis.name in axes_in(summed)] or [Axis("i", 1)]
            own = replace(stage, name=sums_name(name), axes=(*kept, *stage.reduced))
            pair = tuple(one if shift else summed for shift in how.shifts)
            sums.append(_tensorized(own, pair, axis, replace(how, shifts=(0, 0))))
        return _tensorized(stage, factors, axis, how)

    def read(own: Read) -> Expr:
        if own.source.name != name:
            return own
        value: Expr = replace(own, dtype=how.row.sums)
        point = dict(zip((axis.name for axis in old.kept), own.indices, strict=True))
        for other in sums:
            indices = tuple(point[a.name] if a in old.kept else Index() for a in other.kept)
            value += other[indices] * sum(how.shifts)
        return cast(value, own.dtype)

    return definition.edited(read, edit)


@lru_cache(maxsize=1024)
def is_exact_in_floats(stage: Stage) -> bool:
    """Whether it sums integer products so few and so small that f32 holds every partial sum."""
    if not (factors := _factors(stage)) or factors[0].dtype.is_float:
        return False
    largest = math.prod(max(map(abs, span_of(factor))) for factor in factors)
    count = math.prod(most(axis.extent) for axis in stage.reduced)
    return largest * count <= EXACT_FLOATS and not _wrapping(stage)


@lru_cache(maxsize=256)
def in_floats(definition: Definition, name: str) -> Definition:
    """The definition with stage `name` summed in f32, where a multiply-add is one instruction."""

    def edit(stage: Stage) -> Stage:
        if stage.name != name:
            return stage
        left, right = (cast(cast(factor, DType.i32), DType.f32) for factor in _factors(stage))
        return replace(stage, values=(left * right,), reducer=replace(total(DType.f32), exact=True))

    def read(own: Read) -> Expr:
        is_sum = own.source.name == name
        return cast(cast(replace(own, dtype=DType.f32), DType.i32), own.dtype) if is_sum else own

    return definition.edited(read, edit)


def span_of(value: Expr) -> Span:
    """The lowest and the highest value of an integer expression."""

    def span(node: Expr, spans: tuple[Span, ...]) -> Span:
        found = None
        match node:
            case Const(number):
                found = number, number
            case Op("cast", (source,)) if not source.dtype.is_float:
                found = spans[0]
            case Op("shift_right", (_, Const(count))):
                found = spans[0][0] // 2**count, spans[0][1] // 2**count
            case Op(name) if not node.dtype.is_float:
                found = interval(name, spans)
        return wrapped(found, node.dtype)

    return bottom_up([value], span)[0]


def _casts(stage: Stage) -> list[Expr]:
    """The term, and what each of the integer casts around its product converts."""
    chain = [stage.values[0]]
    while isinstance(last := chain[-1], Op) and last.name == "cast" and not last.dtype.is_float:
        chain.append(last.args[0])
    return chain


def _factors(stage: Stage) -> tuple[Expr, ...]:
    if not (stage.is_sum and stage.points) or stage.bounded:
        return ()
    product, reduced = _casts(stage)[-1], {axis.name for axis in stage.reduced}
    is_product = isinstance(product, Op) and product.name == "mul"
    is_short = all(most(n) < SHORT for read in stage.reads for n in read.source.shape)
    varies = all(axes_in(factor) & reduced for factor in product.children)
    is_one_kind = product.dtype.is_float == stage.values[0].dtype.is_float
    return product.children if is_product and is_short and varies and is_one_kind else ()


def _wrapping(stage: Stage) -> list[int]:
    """The sizes of the dtypes on a product's way into the sum that may not hold it."""
    chain = _casts(stage)
    products = interval("mul", [*map(span_of, chain[-1].children)])
    assert products
    return [node.dtype.size for node in chain if not holds(node.dtype, products)]


def _is_exact_in_32_bits(definition: Definition, stage: Stage) -> bool:
    """Whether 32-bit sums of whole products have every bit that the stage's readers keep."""
    size = min([DType.i32.size, *_wrapping(stage)])
    if stage.values[0].dtype.size <= size:
        return True

    def dropped(node: Expr) -> Expr | None:
        inner, kept = node, math.inf
        while isinstance(inner, Op) and inner.name == "cast" and not inner.dtype.is_float:
            inner, kept = inner.args[0], min(kept, inner.dtype.size)
        is_cut = isinstance(inner, Read) and inner.source is stage and kept <= size
        return Const(0, node.dtype) if is_cut else None

    readers = (other for other in definition.stages if stage in other.producers)
    left = rewrite_all([value for reader in readers for value in reader.values], dropped)
    return not any(isinstance(node, Read) and node.source is stage for node in nodes(*left))


def _shift(span: Span, dtype: DType) -> int:
    """The least constant to subtract, for a span to lie within a dtype."""
    return int(max(span[1] - dtype.highest, 0) + min(span[0] - dtype.lowest, 0))


def _tensorized(stage: Stage, factors: tuple[Expr, ...], name: str, how: Match) -> Stage:
    row, axis = how.row, stage.axis(name)
    dtypes = (row.right, row.left) if how.swapped else (row.left, row.right)
    # One integer factor of 0 makes a spare term 0. That of a sliding window is left alone.
    zeroed = 0 if slides(factors[1], axis) else 1
    words = []
    for place, (factor, shift, dtype) in enumerate(zip(factors, how.shifts, dtypes, strict=True)):
        element = _narrow(cast(factor, DType.i32) - shift if shift else factor)
        element = _in_word(element, axis, row.depth, zeroed=dtype.is_float or place == zeroed)
        words.append(widened(word(element, row.depth), element.dtype, dtype))
    short = replace(axis, extent=ceil_div(axis.extent, row.depth))
    term = Dot(row.name, tuple(words[::-1] if how.swapped else words), row.sums)
    axes = tuple(short if each == axis else each for each in stage.axes)
    return replace(stage, axes=axes, values=(term,), reducer=total(row.sums))


def slides(value: Expr, axis: Axis) -> bool:
    """Whether the axis runs through a window that overlaps its neighbours."""
    forms = (n for n in nodes(value) if isinstance(n, Index) and n.factor(axis.name))
    return any(
        name != axis.name and abs(step) < abs(form.factor(axis.name)) * int(axis.extent)
        for form in forms
        for name, step in form.terms
    )


def _narrow(factor: Expr) -> Expr:
    """The factor in the narrowest dtype that holds it."""
    if factor.dtype.is_float:
        return narrowed(factor) or factor
    dtype = DType.holding(*span_of(factor))
    assert dtype
    while isinstance(factor, Op) and factor.name == "cast" and factor.args[0].dtype is dtype:
        factor = factor.args[0]
    return cast(factor, dtype)


def _in_word(element: Expr, axis: Axis, count: int, *, zeroed: bool) -> Expr:
    """`element` at `count * axis + Element`. Past the axis's end, it reads at the arrays' ends."""
    has_spare = bool(axis.extent % count)

    def moved(old: Expr, children: tuple[Expr, ...]) -> Expr:
        if isinstance(old, Index) and (step := old.factor(axis.name)):
            place = Element(count) if step == 1 else Element(count) * Index(step)
            return old.plus(axis.index, step * (count - 1)) + place
        if isinstance(old, Read) and has_spare:
            each = zip(old.indices, children, old.source.shape, strict=True)
            children = tuple(
                new if new is own or _is_clamped(new) else nearest(new, n) for own, new, n in each
            )
        return renewed(old, children)

    value, position = bottom_up([element, axis.index], moved)
    return where(inside(position, axis.extent), value, 0) if has_spare and zeroed else value


def _is_clamped(index: Expr) -> bool:
    return isinstance(index, Op) and index.name == "nearest"
