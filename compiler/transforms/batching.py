"""Whether a definition's rows are independent, so that it serves any number of them alike."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

from autotune.compiler.ir.definition import Definition, Input, Read, Stage
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.ir.expr import Index, Size, nodes
from autotune.compiler.ir.extents import symbols_in

Dimensions = dict[str, int]  # for each array that grows with the rows, the dimension that does


@lru_cache(maxsize=64)
def batch_dimensions(definition: Definition) -> Dimensions:
    """Empty unless each output row depends only on the same input row, and not on its index.

    The rows are the outputs' leading axis, which may have merged with the axes after it.
    """
    found = {output.name: _leading(output) for output in definition.outputs}
    if None in found.values():
        return {}
    for stage in reversed(definition.stages):
        place = found[stage.name]
        axis = None if place is None else stage.kept[place]
        name = axis.name if axis else None
        values = [c for n in nodes(*stage.values) if not isinstance(n, Read) for c in n.children]
        if any(isinstance(v, Index) and v.factor(name) for v in (*values, *stage.values)):
            return {}
        if definition.symbols and any(isinstance(n, Size) for n in nodes(*stage.values)):
            return {}
        for read in stage.reads:
            source, indices = read.source, enumerate(read.indices)
            along = [n for n, index in indices if isinstance(index, Index) and index.factor(name)]
            own = along[0] if along else None
            if found.setdefault(source.name, own) != own or len(along) > 1:
                return {}
            if axis and own is not None:
                plain = read.plain_axes[own] == name and source.shape[own] == axis.extent
                is_given = isinstance(source, Input)
                if not plain or (
                    is_given and (own != _leading(source) or source in definition.tables)
                ):
                    return {}
    return {name: place for name, place in found.items() if place is not None}


def resized(definition: Definition, rows: int, wanted: int) -> Definition:
    """A definition for `rows` rows, resized to `wanted` rows. Either may be dynamic."""
    dimensions = batch_dimensions(definition)

    def scaled(name: str, extents: tuple[int, ...]) -> tuple[int, ...]:
        place = dimensions.get(name)
        return tuple(n // rows * wanted if at == place else n for at, n in enumerate(extents))

    def stage(old: Stage) -> Stage:
        pairs = zip(old.kept, scaled(old.name, old.shape), strict=True)
        return replace(old, axes=(*(replace(a, extent=n) for a, n in pairs), *old.reduced))

    inputs = {
        old.name: Input(old.name, ArrayType(old.type.dtype, scaled(old.name, old.shape)))
        for old in definition.inputs
    }
    edited = definition.edited(
        lambda read: replace(read, source=inputs.get(read.source.name, read.source)), stage
    )
    return replace(edited, inputs=tuple(inputs.values()), symbols=symbols_in(wanted))


def _leading(array: Input | Stage) -> int | None:
    extents = array.shape if math.prod(array.shape) else ()
    return next((place for place, extent in enumerate(extents) if extent != 1), None)
