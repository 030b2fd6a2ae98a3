"""Definitions say what an operator computes: stages of index expressions, as plain data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, Self

from autotune.compiler.ir.dtypes import ArrayType, DType
from autotune.compiler.ir.expr import (
    Expr,
    Index,
    Op,
    axes_in,
    bottom_up,
    cast,
    leaves_first,
    nodes,
    renewed,
)
from autotune.compiler.ir.extents import Symbol, is_dynamic
from autotune.compiler.ir.reducer import Reducer, Values

Indices = tuple[Index, ...]


@dataclass(frozen=True)
class Axis:
    name: str
    extent: int  # a `Hint`, if each call gives it
    reduced: bool = False

    @property
    def index(self) -> Index:
        return Index.of(self.name)


@dataclass(frozen=True)
class Input:
    """An array in row-major order. The caller supplies it, unless it has `data` of its own."""

    name: str
    type: ArrayType
    data: bytes = b""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    @property
    def fields(self) -> dict[str, DType]:
        return {self.name: self.type.dtype.stored}

    def __getitem__(self, indices: Values) -> Expr:
        return cast(Read(self, indices, 0, self.type.dtype.stored), self.type.dtype)


class Origin:
    """Where a stage was written, for messages. Its repr is fixed, so no fingerprint includes it."""

    def __init__(self, line: tuple[str, int] | None = None, part_of: str | None = None) -> None:
        self.line = line  # the user's file, and the line's number
        self.part_of = part_of  # for a reduction, the `name=` of the compute that holds it

    def __repr__(self) -> str:
        return "Origin()"


@dataclass(frozen=True, kw_only=True)
class Scan(Op):
    """One field of a reducer's state, after all the points so far along an axis of its stage.

    The arguments are that axis's index, and then the point's own state.
    """

    reducer: Reducer
    field: int
    reverse: bool
    exclusive: bool  # the state is that before the point

    def with_children(self, children: Values) -> Self:
        return replace(self, args=children)

    @property
    def axis(self) -> str:
        return _axis_of(self.args[0])

    @property
    def operands(self) -> Values:
        return self.args[1:]


class Scatter(NamedTuple):
    """Each point of a scatter joins one row of its states. Its last value says which."""

    axis: str
    row: Expr

    @staticmethod
    def value(axis: Expr, row: Expr) -> Expr:
        return Op("joins", (axis, row), DType.bool)


def _axis_of(index: Expr) -> str:
    """Merging axes drops one of extent 1, so that is never scanned, nor has rows to choose from."""
    assert isinstance(index, Index) and index.variable
    return index.variable


@dataclass(frozen=True, eq=False)
class Stage:
    """Values for each point of the kept axes, or one reducer state if it has a reducer."""

    name: str
    axes: tuple[Axis, ...]
    values: Values  # the element's fields, or the reducer's operands
    reducer: Reducer | None = None
    origin: Origin = field(default_factory=Origin)
    # Where one of these forms is negative, no value is needed, and no term changes the state. So
    # the loops over the `bounded` axis, whose factor is -1 in each, may stop there. The first form
    # is an array's end. An offset may be a `Hint`.
    domain: tuple[Index, ...] = ()
    bounded: str = ""

    @cached_property
    def kept(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if not axis.reduced)

    @cached_property
    def reduced(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis.reduced)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.extent for axis in self.kept)

    @cached_property
    def state_axes(self) -> tuple[str, ...]:
        """The kept axes that one row's state extends along: top-k's list, attention's columns."""
        reducer = self.reducer
        if not (reducer and reducer.row_fields):
            return (self.kept[-1].name,) if reducer and reducer.wide else ()
        rows = {name for own in self.values[: reducer.row_fields] for name in axes_in(own)}
        return tuple(a.name for a in self.kept if a.name not in rows and a.extent != 1)

    @cached_property
    def scan(self) -> Scan | None:
        """An elementwise stage may hold one scan, or several fields of it. It is never inlined."""
        return next((node for node in nodes(*self.values) if isinstance(node, Scan)), None)

    @property
    def scatter(self) -> Scatter | None:
        match self.values[-1:] if self.reducer else ():
            case (Op("joins", (axis, row)),):
                return Scatter(_axis_of(axis), row)
        return None

    @property
    def ragged(self) -> list[str]:
        """The axes whose loops end where only the call can say."""
        return [a.name for a in self.axes if is_dynamic(a.extent) or a.name == self.bounded]

    def axis(self, name: str) -> Axis:
        return next(axis for axis in self.axes if axis.name == name)

    @property
    def type(self) -> ArrayType:
        """The array type of an elementwise stage's first field."""
        return ArrayType(self.values[0].dtype, self.shape)

    @property
    def points(self) -> int:
        """The size of the iteration space: how many times `values` is evaluated."""
        rows = self.scatter.axis if self.scatter else None
        return math.prod(axis.extent for axis in self.axes if axis.name != rows)

    @property
    def is_sum(self) -> bool:
        return bool(self.reducer and self.reducer.fields == ("total",) and not self.scatter)

    @property
    def fields(self) -> dict[str, DType]:
        """What the stage holds at each point, by the names that the loop IR shows."""
        if self.reducer is None:
            names: Iterable[str] = (f"{self.name}.{n}" if n else self.name for n in count())
            return {name: v.dtype.stored for name, v in zip(names, self.values, strict=False)}
        names = (f"{self.name}.{own}" for own in self.reducer.fields)
        return dict(zip(names, self.reducer.dtypes, strict=True))

    @cached_property
    def reads(self) -> tuple[Read, ...]:
        return tuple(node for node in nodes(*self.values) if isinstance(node, Read))

    @cached_property
    def sources(self) -> dict[str, Input | Stage]:
        return {read.source.name: read.source for read in self.reads}

    @cached_property
    def producers(self) -> list[Stage]:
        """The sources that are stages."""
        return [source for source in self.sources.values() if isinstance(source, Stage)]

    def results(self, indices: Values) -> Values:
        """The stage's results at a point. A reducer's `finish` is applied here, in the consumer."""
        held = [Read(self, indices, *own) for own in enumerate(self.fields.values())]
        if self.reducer is None:
            return tuple(cast(own, v.dtype) for own, v in zip(held, self.values, strict=True))
        return self.reducer.finish(held)

    def __getitem__(self, indices: Values) -> Expr:
        return self.results(indices)[0]


@dataclass(frozen=True)
class Read(Expr):
    """One field of an input or of another stage, at a point.

    An index is a linear form, or any i64 value that is already known to be in bounds.
    """

    source: Input | Stage
    indices: Values
    field: int
    dtype: DType
    lanes = 1

    @property
    def children(self) -> Values:
        return self.indices

    def with_children(self, children: Values) -> Self:
        return replace(self, indices=children)

    @cached_property
    def plain_axes(self) -> tuple[str | None, ...]:
        """For each index that is a bare axis of the consumer, that axis's name; otherwise None."""
        return tuple(index.variable if isinstance(index, Index) else None for index in self.indices)

    @property
    def is_plain(self) -> bool:
        """Whether each dimension of extent other than 1 is indexed by a different bare axis."""
        walked = [a for a, n in zip(self.plain_axes, self.source.shape, strict=True) if n != 1]
        return None not in walked and len(set(walked)) == len(walked)

    @property
    def place(self) -> tuple[object, ...]:
        """A key that is equal for reads that are known to give the same value."""
        indices = (index if isinstance(index, Index) else id(index) for index in self.indices)
        return (self.source.name, self.field, *indices)


@dataclass(frozen=True, eq=False)
class Definition:
    """Inputs, and the elementwise stages that are outputs. The other stages are what they read."""

    inputs: tuple[Input, ...]
    outputs: tuple[Stage, ...]  # no stage reads them
    scalars: Input | None = None  # the last input, if it holds the call's float arguments
    constants: tuple[str, ...] = ()  # the inputs that do not change from call to call
    symbols: tuple[Symbol, ...] = ()  # of its dynamic extents, in the order that a call gives them

    @cached_property
    def output(self) -> Stage:
        """The largest output. It runs last, so the others can be computed at its loops."""
        return max(self.outputs, key=lambda stage: stage.points)

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """Every stage, each after the stages that it reads."""
        found: dict[str, Stage] = {}
        outputs = sorted(self.outputs, key=lambda stage: stage is self.output)
        waiting = [(stage, False) for stage in reversed(outputs)]
        while waiting:
            stage, ready = waiting.pop()
            if ready:
                found[stage.name] = stage
            elif stage.name not in found:
                waiting.append((stage, True))
                sources = reversed(stage.sources.values())
                waiting += ((source, False) for source in sources if isinstance(source, Stage))
        return tuple(found.values())

    @property
    def arguments(self) -> tuple[Input | Stage, ...]:
        """The caller's arrays, in a kernel's order."""
        return (*self.inputs, *self.outputs)

    @property
    def arrays(self) -> tuple[Input | Stage, ...]:
        return (*self.inputs, *self.tables, *self.stages)

    @cached_property
    def tables(self) -> tuple[Input, ...]:
        """The constant arrays that are part of the code."""
        sources = (source for stage in self.stages for source in stage.sources.values())
        return tuple({s.name: s for s in sources if isinstance(s, Input) and s.data}.values())

    @property
    def reads_all_inputs(self) -> bool:
        """True only if every element of every input is certain to be read."""
        needed = {stage.name for stage in self.outputs}
        for stage in (stage for stage in reversed(self.stages) if stage.name in needed):
            whole = (r for r in stage.reads if math.prod(r.source.shape) <= stage.points)
            needed.update(read.source.name for read in whole if read.is_plain)
        return all(source.name in needed or source == self.scalars for source in self.inputs)

    def edited(
        self,
        read: Callable[[Read], Expr] = lambda read: read,
        stage: Callable[[Stage], Stage] = lambda stage: stage,
    ) -> Definition:
        """The definition with each read and then each stage replaced, producers first."""
        new: dict[str, Stage] = {}

        def relink(node: Expr, children: Values) -> Expr:
            if not isinstance(node, Read):
                return renewed(node, children)
            source = new.get(node.source.name, node.source)
            return read(Read(source, children, node.field, node.dtype))

        for old in self.stages:
            new[old.name] = stage(replace(old, values=bottom_up(old.values, relink)))
        return replace(self, outputs=tuple(new[output.name] for output in self.outputs))

    def __reduce__(self) -> tuple[object, ...]:
        # Leaves first, so that pickle never has to recurse down a long chain.
        ordered = [list(leaves_first(*stage.values)) for stage in self.stages]
        rest = (self.scalars, self.constants, self.symbols)
        return _unpickled, (ordered, self.inputs, self.outputs, *rest)


def _unpickled(_: object, *fields: Any) -> Definition:
    return Definition(*fields)


def make_axes(name: str, extents: Sequence[int], *, reduced: bool = False) -> tuple[Axis, ...]:
    """Axes called `i`, or `i0`, `i1`, ... if there are several."""
    return tuple(
        Axis(f"{name}{place if len(extents) > 1 else ''}", extent, reduced)
        for place, extent in enumerate(extents)
    )


def compute(name: str, shape: Sequence[int], element: Callable[[Indices], Expr]) -> Stage:
    """An elementwise stage."""
    axes = make_axes("i", shape)
    return Stage(name, axes, (element(tuple(axis.index for axis in axes)),))


def reduction(
    name: str,
    shape: Sequence[int],
    over: Sequence[int],
    reducer: Reducer,
    operands: Callable[[Indices, Indices], Values],
) -> Stage:
    """A stage that reduces `operands(kept indices, reduced indices)` over the extents `over`."""
    kept, reduced = make_axes("i", shape), make_axes("k", over, reduced=True)
    values = operands(tuple(a.index for a in kept), tuple(a.index for a in reduced))
    return Stage(name, kept + reduced, values, reducer)
