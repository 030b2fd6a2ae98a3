"""Definitions say what an operator computes: stages of index expressions, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from autotune.compiler.dtypes import ArrayType, DType
from autotune.compiler.expr import Expr, Index, cast, nodes
from autotune.compiler.reducer import Reducer, Values

Indices = tuple[Index, ...]


@dataclass(frozen=True)
class Axis:
    name: str
    extent: int
    reduced: bool = False

    @property
    def index(self) -> Index:
        return Index.of(self.name)


@dataclass(frozen=True)
class Input:
    """An array that the caller supplies, in row-major order."""

    name: str
    type: ArrayType

    def __getitem__(self, indices: Indices) -> Expr:
        return cast(Read(self, indices, 0, self.type.dtype.stored), self.type.dtype)


@dataclass(frozen=True)
class Stage:
    """One value for each point of the kept axes, or one reducer state if it has a reducer."""

    name: str
    axes: tuple[Axis, ...]
    values: Values  # the element itself, or the reducer's operands
    reducer: Reducer | None = None

    @property
    def kept(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if not axis.reduced)

    @property
    def reduced(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis.reduced)

    @property
    def fields(self) -> dict[str, DType]:
        """What the stage holds at each point, by the names that the loop IR shows."""
        if self.reducer is None:
            return {self.name: self.values[0].dtype.stored}
        names = (f"{self.name}.{field}" for field in self.reducer.fields)
        return dict(zip(names, self.reducer.dtypes, strict=True))

    @property
    def reads(self) -> Iterator[Read]:
        return (node for value in self.values for node in nodes(value) if isinstance(node, Read))

    def results(self, indices: Indices) -> Values:
        """The stage's results at a point. A reduction is finished here, by its reader."""
        held = [Read(self, indices, *field) for field in enumerate(self.fields.values())]
        if self.reducer is None:
            return (cast(held[0], self.values[0].dtype),)
        return self.reducer.finish(held)

    def __getitem__(self, indices: Indices) -> Expr:
        return self.results(indices)[0]


@dataclass(frozen=True)
class Read(Expr):
    """One field of an input or of another stage, at a point."""

    source: Input | Stage
    indices: Indices
    field: int
    dtype: DType
    lanes = 1


@dataclass(frozen=True)
class Definition:
    """Inputs and the elementwise stage that is the output; the other stages are what it reads."""

    inputs: tuple[Input, ...]
    output: Stage

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """Every stage, each after the stages that it reads."""
        found: dict[str, Stage] = {}

        def visit(stage: Stage) -> None:
            for read in stage.reads:
                if isinstance(read.source, Stage) and read.source.name not in found:
                    visit(read.source)
            found[stage.name] = stage

        visit(self.output)
        return tuple(found.values())

    @property
    def output_type(self) -> ArrayType:
        extents = tuple(axis.extent for axis in self.output.axes)
        return ArrayType(self.output.values[0].dtype, extents)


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
