"""A formula's outputs for given inputs, a box of points at a time, so that memory stays bounded."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from autotune.compiler.ir.accesses import place_of
from autotune.compiler.ir.dtypes import Array
from autotune.compiler.ir.formula import (
    MAX_DEPTH,
    REDUCING,
    STAGES,
    Fold,
    Formula,
    Term,
    constant,
    substitute,
    walk,
)
from autotune.compiler.ir.intervals import holds, interval
from autotune.compiler.reference import reducing, scanning
from autotune.compiler.reference.estimates import Estimate, largest_magnitude
from autotune.compiler.reference.reducing import State, joined, spread
from autotune.compiler.reference.rules import apply, chosen, reinterpreted
from autotune.compiler.reference.scattering import Scatter
from autotune.compiler.reference.storing import Storing
from autotune.compiler.targets.cpu import usable_cores

BOX = 1 << 16  # points at a time: a few such arrays stay in the L2 cache
FACTOR = 1 << 21  # elements of each factor of a contraction at a time
BOXES_AT_ONCE, MAX_THREADS = 32, 8  # NumPy releases the GIL for most of a box's time
KEPT_BYTES = 8 << 20
# Roundings charged for each operation of a user's reducer. A kernel rounds a state hundreds of
# times in sequence, while the tree that is used here rounds it only a few times.
FOLD_ROUNDINGS = 32
_SOURCES = ("input", *STAGES)


def evaluate(
    formula: Formula, arrays: Sequence[Array], scalars: Sequence[float] = ()
) -> list[Estimate]:
    with np.errstate(all="ignore"):
        evaluation = _Evaluation(formula, arrays, scalars)
        return [evaluation.tables[output][0] for output in formula.outputs]


def evaluate_terms(
    roots: Sequence[Term], slots: Mapping[Term, Estimate], roundings: float = 1
) -> State:
    """Evaluate terms that read no array. Each rounding is charged `roundings` times."""
    done = dict(slots)
    for term in walk(roots, stop={slot.op for slot in slots}):
        if term not in done:
            done[term] = _elementwise(term, [done[arg] for arg in term.args], roundings)
    return [done[root] for root in roots]


def combined(fold: Fold, left: State, right: State, roundings: float = FOLD_ROUNDINGS) -> State:
    slots = dict(zip(fold.left + fold.right, [*left, *right], strict=True))
    return evaluate_terms(fold.combined, slots, roundings)


def _threaded(function: Callable[..., Any], arguments: Iterator[Sequence[Any]]) -> Iterator[Any]:
    """`function`'s results in order. The first batch uses no threads; one is held at a time."""
    yield from itertools.starmap(function, itertools.islice(arguments, BOXES_AT_ONCE))
    # Once it has freed a block this large, glibc keeps the boxes' memory, and need not fault it in.
    np.empty(KEPT_BYTES, np.uint8)
    with ThreadPoolExecutor(min(usable_cores(), MAX_THREADS)) as threads:
        while batch := [*itertools.islice(arguments, BOXES_AT_ONCE)]:
            yield from threads.map(lambda own: function(*own), batch)


def _elementwise(term: Term, args: Sequence[Estimate], roundings: float = 1) -> Estimate:
    if term.op == "const":
        dtype = None if term.dtype.is_float else term.dtype.numpy
        return Estimate.exactly(np.array(term.detail, dtype))
    if term.op == "bits":
        (source,) = term.args
        is_stored = source.op == "read" and source.args[0].op == "input"
        return reinterpreted(args[0], source.dtype, term.dtype, is_stored=is_stored)
    return apply(term.op, term.dtype, args, roundings)


@dataclass
class _Box:
    """Each axis's indices, as arrays that broadcast. A reduction adds dimensions in front."""

    axes: Mapping[Term, Estimate]
    rank: int
    linear: bool = True  # every index is affine over the box
    seen: dict[object, tuple[object, Estimate]] = field(default_factory=dict)

    def boxes(self, over: Sequence[Term], points: int) -> Iterator[tuple[tuple[slice, ...], _Box]]:
        """This box extended by the axes `over`, in tiles of about `points`, last axis fastest."""
        steps = []
        for axis in reversed(over):
            steps.append(max(min(axis.detail, points), 1))
            points //= steps[-1]
        cuts = [
            [slice(start, min(start + step, axis.detail)) for start in range(0, axis.detail, step)]
            for axis, step in zip(over, reversed(steps), strict=True)
        ]
        for parts in itertools.product(*cuts):
            rank, axes = self.rank + len(over), dict(self.axes)
            for place, (axis, part) in enumerate(zip(over, parts, strict=True)):
                indices = np.arange(part.start, part.stop).reshape(-1, *[1] * (rank - place - 1))
                axes[axis] = Estimate(indices, limit=axis.detail, whole=True)
            yield parts, _Box(axes, rank, self.linear)


class _Evaluation:
    def __init__(self, formula: Formula, arrays: Sequence[Array], scalars: Sequence[float]) -> None:
        self.scalars, self.bodies = scalars, dict[tuple[Term, ...], list[Term]]()
        self.tables: dict[Term, State] = {}
        constants = ((t, own) for t in walk(formula.outputs) if (own := t.table) is not None)
        for term, array in (*zip(formula.inputs, arrays, strict=True), *constants):
            flat = array.reshape(-1)
            limit, whole = 0.0, True
            for piece in (Estimate.exactly(flat[at : at + BOX]) for at in range(0, flat.size, BOX)):
                limit, whole = max(limit, piece.limit), whole and piece.whole
            self.tables[term] = [Estimate(array, limit=limit, whole=whole)]
        storing = Storing(formula)
        self.stored, self.reread = set(storing.stored), storing.reread
        self.factors: dict[Term, tuple[Term, ...] | None] = {}
        for term in storing.stored:
            self.tables[term] = self._table(term)
            for finished in storing.freed_after[term]:
                del self.tables[finished]

    def _table(self, term: Term) -> State:
        """Every result of a compute or a reduction."""
        if term.op in ("scan", "scatter"):
            return self._whole(term)
        kept, inner = _kept(term), math.prod(a.detail for a in term.binds if term.op != "compute")
        shape = tuple(axis.detail for axis in kept)
        points = max(BOX // max(inner, 1), kept[-1].detail if term.op == "ranked" else 1)
        points = BOX if self._factors(term) else points
        values: list[Array] = []
        errors: list[Array] = []
        whole = True

        def in_box(parts: tuple[slice, ...], box: _Box) -> tuple[tuple[slice, ...], State]:
            with np.errstate(all="ignore"):  # each thread has its own
                return parts, self._results(term, box)

        for parts, state in _threaded(in_box, _Box({}, 0).boxes(kept, points)):
            values = values or [np.empty(shape, field.value.dtype) for field in state]
            errors = errors or [np.zeros(shape) for _ in state]
            for value, error, found in zip(values, errors, state, strict=True):
                value[parts], whole = found.value, whole and found.whole
                if not found.exact:
                    error[parts] = found.error
        if not values:
            fields = len(term.args) - len(term.binds)
            return [Estimate.exactly(np.empty(shape, term.dtype.numpy))] * fields
        return [
            Estimate(value, 0, error if error.any() else 0.0, largest_magnitude(value), whole)
            for value, error in zip(values, errors, strict=True)
        ]

    def _whole(self, term: Term) -> State:
        """A scan or a scatter, from tables of its operands. Its own axis is first in those."""
        over, (*operands, last) = term.binds, term.args[len(term.binds) :]
        others = [axis for axis in term.free if axis is not last]

        def table(operand: Term, axes: Sequence[Term]) -> Estimate:
            (found,) = self._table(Term("compute", (operand, *over, *axes), operand.dtype))
            shape = (math.prod(axis.detail for axis in over), *(axis.detail for axis in axes))
            return found.moved(lambda values: _widened(values).reshape(shape))

        if term.op == "scan":
            state = _scanned(term, [table(operand, others) for operand in operands])
        else:
            scatter = Scatter(term.detail.kind, term.dtype, table(operands[1], ()), last.detail)
            state = [scatter.of(table(operands[0], others))]
        place = term.free.index(last)
        return [field.moved(lambda values: np.moveaxis(values, 0, place)) for field in state]

    def _results(self, term: Term, box: _Box) -> State:
        if term.op == "compute":
            return self._values(term.args[:1], box)
        return [self._ranked(term, box)] if term.op == "ranked" else self._reduced(term, box)

    def _values(self, roots: tuple[Term, ...], box: _Box) -> State:
        if roots not in self.bodies:
            self.bodies[roots] = walk(roots, stop=_SOURCES)
        done, states, loaded = dict(box.axes), {}, dict[object, Estimate]()
        for term in self.bodies[roots]:
            args = [done[arg] for arg in term.args if arg in done]
            if term.op in ("ranked", *REDUCING):
                states[term] = self._at(term, [done[axis] for axis in _kept(term)], box, box.linear)
                done[term] = states[term][0]
            elif term.op == "result":
                done[term] = states[term.args[0]][term.detail]
            elif term.op == "scalar":
                done[term] = Estimate.exactly(self.scalars[term.detail])
            elif term.op in ("read", "fetch"):
                if (place := place_of(term)) not in loaded:
                    loaded[place] = self._loaded(term, args, box)
                done[term] = loaded[place]
            elif term.op not in ("axis", *_SOURCES):
                done[term] = _elementwise(term, args)
        return [done[root] for root in roots]

    def _loaded(self, read: Term, args: State, box: _Box) -> Estimate:
        if read.op == "fetch":
            return self._fetched(read.args[0], args[0], args[1:], box)
        linear = box.linear and all(index.linear for index in read.args[1:])
        return self._at(read.args[0], args, box, linear)[0]

    def _at(self, source: Term, indices: State, box: _Box, linear: bool) -> State:
        """A source's results at some indices: read from its table, or computed for just those."""
        key = (source, *map(id, indices))
        if key in box.seen:
            return [box.seen[key][1]]
        if source in self.tables:
            look = partial(_strided if linear else _gathered, [index.value for index in indices])
            state = [field.moved(look) for field in self.tables[source]]
        else:
            exact = (
                i if i.exact else Estimate(i.value, limit=i.limit, whole=True) for i in indices
            )
            point = dict(zip(_kept(source), exact, strict=True))
            state = list(self._results(source, _Box(point, box.rank, linear, box.seen)))
        for index in indices:
            if index.has_atol:
                state = _unknown_where(index.atol != 0, state)
        if len(state) == 1 and (source in self.reread or source.op == "reduce"):
            box.seen[key] = indices, state[0]  # holding the indices keeps their ids from reuse
        return state

    def _fetched(self, array: Term, fill: Estimate, indices: State, box: _Box) -> Estimate:
        if 0 in array.shape:
            return fill
        inside, nearest = np.array(True), []
        for index, extent in zip(indices, array.shape, strict=True):
            inside = (inside & (index.value >= 0) & (index.value < extent)) | (index.atol != 0)
            clipped = np.clip(index.value, 0, extent - 1)
            nearest.append(Estimate(clipped, 0, index.atol, extent, index.exact))
        return chosen(Estimate(inside), self._at(array, nearest, box, False)[0], fill)

    def _chunks(self, term: Term, box: _Box, points: int) -> Iterator[State]:
        """The operands of a reduction, a run of its elements at a time along their first axis."""
        over = term.binds
        operands = term.args[len(over) :][: 1 if term.op == "ranked" else None]
        used = {axis for operand in operands for axis in operand.axes}.difference(over)
        outer = np.broadcast_shapes((1,) * box.rank, *(box.axes[axis].value.shape for axis in used))
        for parts, inner in box.boxes(over, max(points // max(math.prod(outer), 1), 1)):
            run = [part.stop - part.start for part in parts]
            state = [spread(each, (*run, *outer)) for each in self._values(operands, inner)]
            flatten = methodcaller("reshape", math.prod(run), *outer)
            yield [field.moved(flatten) for field in state] if len(run) > 1 else state

    def _reduced(self, term: Term, box: _Box) -> State:
        kind, chunks = term.detail[0], self._chunks(term, box, BOX)
        if (factors := self._factors(term)) and (found := self._contracted(term, factors, box)):
            return [found]
        if kind in ("sum", "squares"):
            total = reducing.total(term.dtype, (terms for (terms,) in chunks), _is_random(term))
            if kind == "sum":
                return [total]
            count = Estimate.exactly(float(math.prod(axis.detail for axis in term.binds)))
            mean = apply("div", term.dtype, [total, count])
            gaps = (apply("sub", term.dtype, [x, mean]) for (x,) in self._chunks(term, box, BOX))
            return [reducing.total(term.dtype, (apply("mul", term.dtype, [g, g]) for g in gaps))]
        if isinstance(kind, Fold):
            empty = evaluate_terms(kind.identity, {})
            join, chunks = (
                partial(reducing.halving, partial(combined, kind)),
                map(_unknown_at_nan, chunks),
            )
        elif kind == "prod":
            empty = [Estimate.exactly(np.array(1, term.dtype.numpy))]
            join = partial(reducing.product, term.dtype)
            chunks = (reducing.product_state(factors) for (factors,) in chunks)
        else:
            empty, join = [], partial(reducing.extreme, kind, term.dtype)
        state = None
        for chunk in chunks:
            if state:
                so_far = (
                    spread(a, (1, *b.value.shape[1:])) for a, b in zip(state, chunk, strict=True)
                )
                chunk = list(map(joined, zip(so_far, chunk, strict=True)))
            state = join(chunk)
        return (state or empty)[: None if isinstance(kind, Fold) else 1]

    def _factors(self, term: Term) -> tuple[Term, ...] | None:
        if term not in self.factors:
            self.factors[term] = _factors(term, self.stored)
        return self.factors[term]

    def _contracted(self, term: Term, factors: tuple[Term, ...], box: _Box) -> Estimate | None:
        """A sum of products by matmul, which stores none. None if a factor's error is unbounded."""
        over, total = term.binds, reducing.Total(term.dtype)
        sizes = (
            math.prod(np.broadcast_shapes(*(box.axes[a].value.shape for a in f.axes - {*over})))
            for f in factors
        )
        for parts, inner in box.boxes(over, max(FACTOR // max(*sizes, 1), 1)):
            run = [part.stop - part.start for part in parts]
            left, right = self._values(factors, inner)
            if not total.add_products(left, right, run, box.rank):
                return None
        return total.result()

    def _ranked(self, term: Term, box: _Box) -> Estimate:
        ((values,),) = self._chunks(term, box, 2**62)
        (rank,) = self._values(term.args[2:], box)
        best = reducing.ranks(np.moveaxis(values.value, 0, -1), int(term.args[2].bounds[1]) + 1)
        wanted = rank.value.reshape((1,) * (box.rank - rank.value.ndim) + (*rank.value.shape, 1))
        return Estimate.exactly(np.take_along_axis(best, wanted, -1)[..., 0])


def _scanned(term: Term, state: State) -> State:
    (kind, _, reverse, exclusive), dtypes = term.detail, [arg.dtype for arg in term.args[1:-1]]
    order = itemgetter(slice(None, None, -1 if reverse else 1))
    state = [field.moved(order) for field in state]
    if kind == "sum":
        state = [scanning.running_total(term.dtype, state[0])]
    elif kind == "prod":
        state = scanning.running(
            lambda a, b: [apply("mul", term.dtype, [*a, *b], FOLD_ROUNDINGS)], dtypes, state
        )
    else:
        state = scanning.running(partial(combined, kind), dtypes, _unknown_at_nan(state))
    if exclusive:
        identity = term.fold.identity if term.fold else [constant(int(kind == "prod"), term.dtype)]
        state = scanning.shifted(evaluate_terms(identity, {}), state)
    return [field.moved(order) for field in state]


def _is_random(term: Term) -> bool:
    """Whether a reduction's operands are distinct input elements, which tests draw at random."""
    read = term.args[-1]
    plain = read.op == "read" and read.args[0].op == "input" and read.args[0].table is None
    return plain and set(term.binds) <= set(read.args[1:])


def _factors(term: Term, stored: Collection[Term]) -> tuple[Term, ...] | None:
    """The factors of a sum of products, if each is reused by several products."""
    if term.op != "reduce" or term.detail[0] != "sum":
        return None
    product = term.args[-1]
    if not term.dtype.is_float and product.op == "convert" and not product.args[0].dtype.is_float:
        product = product.args[0]
    while product.op == "read" and (array := product.args[0]).op == "compute":
        if array in stored or array.args[0].depth + product.depth > MAX_DEPTH:
            return None
        indices = dict(zip(array.binds, product.args[1:], strict=True))
        (product,) = substitute(array.args[:1], indices)
    shared = product.op == "mul" and all(factor.axes < product.axes for factor in product.args)
    return product.args if shared and (term.dtype.is_float or _fits_f64(term, product)) else None


def _fits_f64(total: Term, product: Term) -> bool:
    """Whether an integer sum's products never wrap, and f64 holds every partial sum exactly."""
    span = interval("mul", [factor.bounds for factor in product.args]) or (-math.inf, math.inf)
    largest = max(map(abs, span)) * math.prod(axis.detail for axis in total.binds)
    return holds(product.dtype, span) and holds(total.dtype, span) and largest < 2**53


def _unknown_at_nan(state: State) -> State:
    """A user's reducer need not treat NaN alike in every order, so any result will do there."""
    spoiled = sum(np.isnan(field.value) for field in state if field.limit == math.inf)
    return _unknown_where(spoiled, state) if np.any(spoiled) else state


def _unknown_where(mask: Any, state: State) -> list[Estimate]:
    unsure = np.where(mask, math.inf, 0)
    return [Estimate(f.value, f.rtol, f.atol + unsure, f.limit) for f in state]


def _kept(term: Term) -> Sequence[Term]:
    if term.op == "ranked":  # the rank last, so that a box holds whole lists
        return sorted(term.free, key=lambda axis: axis in term.args[2].axes)
    return term.binds if term.op == "compute" else term.free


def _gathered(indices: Sequence[Array], table: Array) -> Array:
    return _widened(np.asarray(table[tuple(indices)]))


def _strided(indices: Sequence[Array], table: Array) -> Array:
    """As `_gathered`, for affine indices, as a strided view."""
    shape = np.broadcast_shapes(*(index.shape for index in indices))
    strides = [0] * len(shape)
    for index, stride in zip(indices, table.strides, strict=True):
        for place in (place for place in range(-index.ndim, 0) if index.shape[place] > 1):
            strides[place] += stride * int(index.take(1, place).flat[0] - index.flat[0])
    corner: Any = (*(slice(index.flat[0], None) for index in indices), ...)
    first = table[corner]
    return _widened(np.lib.stride_tricks.as_strided(first, shape, strides))


def _widened(values: Array) -> Array:
    return values if values.dtype.kind in "biu" else values.astype(np.float64, copy=False)
