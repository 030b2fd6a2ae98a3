"""From a formula to a definition: a stage for each compute and each reduction."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from autotune.compiler.frontend.arithmetic import held, translated
from autotune.compiler.ir.definition import (
    Axis,
    Definition,
    Input,
    Origin,
    Scan,
    Scatter,
    Stage,
    make_axes,
)
from autotune.compiler.ir.dtypes import ArrayType, DType
from autotune.compiler.ir.expr import (
    SHORT,
    Const,
    Expr,
    Index,
    cast,
    equal,
    inside,
    maximum,
    minimum,
    nearest,
    where,
)
from autotune.compiler.ir.extents import is_one, most
from autotune.compiler.ir.formula import STAGES, Fold, Formula, Term, walk
from autotune.compiler.ir.hints import hinted
from autotune.compiler.ir.reducer import Reducer, Values, make_reducer
from autotune.compiler.ir.reducers import extremes, folds, moments, products, ranking

Scope = Mapping[Term, Expr]


def translate(formula: Formula) -> Definition:
    return _Translation(formula).definition


def _reductions_in(compute: Term) -> list[Term]:
    """The reductions in a compute's own body, and not in the tensors that it reads."""
    return [term for term in walk(compute.args[:1], stop=("compute",)) if term.op == "reduce"]


def _shape(array: Term) -> tuple[int, ...]:
    return tuple(map(hinted, array.shape))


class _Translation:
    def __init__(self, formula: Formula) -> None:
        self.names: set[str] = set()
        self.numbers: Counter[str] = Counter()  # for each hint, every lower number is taken
        inputs = [
            Input(self._name(t.name or "x"), ArrayType(t.dtype, _shape(t))) for t in formula.inputs
        ]
        self.sources: dict[Term, Input | Stage] = dict(zip(formula.inputs, inputs, strict=True))
        self.scalars = Input(self._name("scalars"), ArrayType(DType.f64, (len(formula.scalars),)))
        terms = walk(formula.outputs)
        was_read = {term.args[0] for term in terms if term.op in ("read", "fetch")}
        named = (term for term in terms if term.op == "compute" and term.name)
        holders = {part: term.name for term in named for part in _reductions_in(term)}
        for term in terms:
            if term.table is not None:
                own = ArrayType(term.dtype, term.shape)
                self.sources[term] = Input(self._name("table"), own, term.detail[0])
            if term.op in STAGES and (term.op != "compute" or term in was_read):
                origin = Origin(term.line, holders.get(term))
                self.sources[term] = replace(self._stage(term), origin=origin)
        outputs = tuple(map(self._output, formula.outputs))
        scalars = self.scalars if formula.scalars else None
        if scalars:
            inputs.append(scalars)
        self.definition = Definition(tuple(inputs), outputs, scalars, symbols=formula.symbols)

    def _name(self, hint: str) -> str:
        while (name := f"{hint}{self.numbers[hint] or ''}") in self.names:
            self.numbers[hint] += 1
        self.names.add(name)
        return name

    def _output(self, term: Term) -> Stage:
        """No stage reads an output, so one that others need is copied out, and rounded then."""
        axes, scope = self._axes(term.binds, [])
        if term in self.sources:
            name, value = "out", self._element(term, [scope[axis] for axis in term.binds])
        else:
            name, (value,) = term.name or "out", self._values(term.args[:1], scope)
        return Stage(self._name(name), axes, (cast(value, term.dtype),), origin=Origin(term.line))

    def _stage(self, term: Term) -> Stage:
        if term.op == "compute":
            axes, scope = self._axes(term.binds, [])
            return Stage(self._name(term.name or "stage"), axes, self._values(term.args[:1], scope))
        if term.op == "ranked":
            return self._ranking(term)
        if term.op == "scan":
            return self._scan(term)
        if term.op == "scatter":
            return self._scatter(term)
        axes, scope = self._axes(term.free, term.binds)
        kind, operands = term.detail[0], term.args[len(term.binds) :]
        reducer, values = self._reducer(term, self._values(operands, scope))
        return Stage(self._name(kind if isinstance(kind, str) else "fold"), axes, values, reducer)

    def _scan(self, term: Term) -> Stage:
        (own, *operands, along), (_, _, reverse, exclusive) = term.args, term.detail
        axes, scope = self._axes(term.free, [])
        reducer, values = self._reducer(term, self._values(operands, {**scope, own: scope[along]}))
        args, way = (scope[along], *reducer.lift(values)), "reverse_" if reverse else ""
        name = f"{way}{'exclusive_' if exclusive else ''}scan"
        how: Any = {"reducer": reducer, "reverse": reverse, "exclusive": exclusive}
        state: Values = tuple(
            Scan(f"{name}.{reducer.fields[n]}", args, dtype, field=n, **how)
            for n, dtype in enumerate(reducer.dtypes)
        )
        if is_one(along.detail):
            state = reducer.identity if exclusive else args[1:]
        return Stage(self._name("scan"), axes, reducer.finish(state))

    def _scatter(self, term: Term) -> Stage:
        *operands, rows = term.args[len(term.binds) :]
        axes, scope = self._axes(term.free, term.binds)
        value, row = self._values(operands, scope)
        reducer, (value,) = self._reducer(term, (value,))
        if is_one(rows.detail):
            values: Values = (where(equal(row, 0), value, reducer.identity[0]),)
        else:
            values = (value, Scatter.value(scope[rows], row))
        return Stage(self._name("scatter"), axes, values, reducer)

    def _axes(self, kept: Sequence[Term], over: Sequence[Term]) -> tuple[tuple[Axis, ...], Scope]:
        """A stage's axes. At least one is kept, so that a producer has a loop to be computed at."""
        own = make_axes("i", [hinted(axis.detail) for axis in kept] or [1])
        reduced = make_axes("k", [hinted(axis.detail) for axis in over], reduced=True)
        pairs = (*zip(kept, own, strict=False), *zip(over, reduced, strict=True))
        return own + reduced, {term: axis.index for term, axis in pairs}

    def _reducer(self, term: Term, values: Values) -> tuple[Reducer, Values]:
        kind, dtype = term.detail[0], values[-1].dtype
        extreme = folds.smallest if kind in ("min", "argmin") else folds.largest
        if isinstance(kind, Fold):
            return self._folding(kind), values
        if kind == "nanmax":
            return folds.largest_number(dtype), values
        if kind in ("max", "min"):
            return extreme(dtype), values
        if kind in ("argmax", "argmin"):
            index = extremes.index_dtype(dtype, math.prod(most(a.detail) for a in term.binds))
            located = cast(values[0], index), values[1]
            return extremes.first_extreme(extreme, dtype, index), located
        if kind == "squares":  # the sum of squared differences from the mean
            return moments.moments(dtype), values
        if kind == "prod":
            return products.product(dtype), values
        dtype = dtype if dtype.is_float else DType.holding(*term.bounds) or dtype
        return folds.total(dtype), (cast(values[0], dtype),)

    def _folding(self, fold: Fold) -> Reducer:
        slots = fold.left + fold.right
        identity = {f"f{n}": Const(t.detail, held(t.dtype)) for n, t in enumerate(fold.identity)}
        rounds = any(
            term.dtype.is_float and term.op in ("add", "sub", "mul", "div")
            for term in walk(fold.combined)
        )
        return make_reducer(
            [value.dtype for value in identity.values()],
            identity,
            lambda a, b: self._values(fold.combined, dict(zip(slots, a + b, strict=True))),
            exact=not rounds,
        )

    def _ranking(self, term: Term) -> Stage:
        axis, value, rank = term.args
        kept = [each for each in term.free if each not in rank.axes]
        axes, scope = self._axes(kept, [])
        return ranking.top_k_stage(
            self._name("leaders"),
            axes,
            length=hinted(axis.detail),
            count=int(rank.bounds[1]) + 1,
            element=lambda index: self._values([value], {**scope, axis: index})[0],
        )

    def _values(self, roots: Sequence[Term], scope: Scope) -> Values:
        """The terms as expressions, down to where they read other stages."""
        done = dict(scope)
        for term in walk(roots, stop=(*STAGES, "input")):
            if term not in done and term.op not in ("compute", "input"):
                done[term] = self._value(term, done)
        return tuple(done[root] for root in roots)

    def _value(self, term: Term, done: Scope) -> Expr:
        match term.op, term.args:
            case "scalar", _:
                return self.scalars[(Index(term.detail),)]
            case "reduce" | "scan" | "scatter", _:
                return cast(self._state(term, done)[0], held(term.dtype))
            case "result", (state,):
                return self._state(state, done)[int(term.detail)]
            case "ranked", (_, _, rank):
                point = [done[axis] for axis in term.free if axis not in rank.axes] or [Index()]
                return cast(self.sources[term][(*point, done[rank])], DType.i64)
            case "read", (array, *indices):
                return self._element(array, [done[index] for index in indices])
            case "fetch", (array, fill, *indices):
                return self._padded(array, indices, done[fill], done)
        return translated(term, [done[arg] for arg in term.args])

    def _state(self, term: Term, done: Scope) -> Values:
        stage = self.sources[term]
        assert isinstance(stage, Stage)
        return stage.results(tuple(done[axis] for axis in term.free) or (Index(),))

    def _element(self, array: Term, indices: Sequence[Expr]) -> Expr:
        source = self.sources[array]
        point = tuple(indices) if source.shape == _shape(array) else (Index(),)
        return cast(source[point], held(array.dtype))

    def _padded(self, array: Term, indices: Sequence[Term], fill: Expr, done: Scope) -> Expr:
        """Read at the nearest index in bounds, and then select `fill` if the index was outside."""
        if 0 in array.shape:
            return fill
        point, tests = [done[index] for index in indices], list[Expr]()
        for place, (index, extent) in enumerate(zip(indices, _shape(array), strict=True)):
            own, (low, high) = point[place], index.bounds
            if index.is_within(array.shape[place]):
                continue
            if max(-low, high, most(extent)) < SHORT:
                point[place] = nearest(own, extent)
                tests.append(inside(own, extent))
            else:
                point[place] = minimum(maximum(own, 0), extent - 1)
                tests.append((own >= 0) & (own < extent))
        element = self._element(array, point)
        return where(reduce(operator.and_, tests), element, fill) if tests else element
