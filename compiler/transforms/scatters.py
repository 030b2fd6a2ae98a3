"""Privatising a scatter: parts of its elements get a table each, and a reduction merges them."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from autotune.compiler.ir.definition import Axis, Definition, Read, Stage, make_axes
from autotune.compiler.ir.expr import Expr, Index, substitute
from autotune.compiler.ir.extents import most
from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.ir.reducer import Function

PART = "p"


def tables_name(name: str) -> str:
    return f"{name}.tables"


def longest(stage: Stage) -> Axis:
    """The reduced axis that parts divide."""
    return max(stage.reduced, key=lambda axis: axis.extent)


@lru_cache(maxsize=256)
def privatized(definition: Definition, name: str, parts: int, *, interleaved: bool) -> Definition:
    """A part is a run of the elements. `interleaved` parts suit a GPU, as their loads coalesce."""

    def merging(stage: Stage) -> Stage:
        if stage.name != name:
            return stage
        assert stage.reducer
        tables, (over,) = _tables(stage, parts, interleaved), make_axes("k", [parts], reduced=True)
        point = (over.index, *(axis.index for axis in stage.kept))
        states = tuple(Read(tables, point, *field) for field in enumerate(stage.reducer.dtypes))
        lift = Function.trace(tuple, stage.reducer.dtypes)
        reducer = replace(stage.reducer, lift=lift, step=None)
        return replace(stage, axes=(*stage.kept, over), values=states, reducer=reducer)

    return definition.edited(stage=merging)


def _tables(stage: Stage, parts: int, interleaved: bool) -> Stage:
    whole, part = longest(stage), Axis(PART, parts)
    own = replace(whole, extent=ceil_div(most(whole.extent), parts))
    position = (
        part.index.plus(own.index, parts) if interleaved else own.index.plus(part.index, own.extent)
    )
    point: dict[str, Expr] = {axis.name: axis.index for axis in stage.axes} | {own.name: position}
    axes = (part, *(own if axis is whole else axis for axis in stage.axes))
    tables = replace(stage, name=tables_name(stage.name), axes=axes)
    tables = replace(tables, values=substitute(stage.values, point))
    if own.extent * parts == whole.extent:
        return tables
    return replace(tables, domain=(Index(whole.extent - 1).plus(position, -1),), bounded=own.name)
