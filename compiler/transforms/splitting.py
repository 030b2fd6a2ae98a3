"""Splitting an axis that an index divides by a constant, so that the index is affine again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from autotune.compiler.ir.definition import Axis, Definition, Read, Stage
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import (
    Expr,
    Index,
    Op,
    bottom_up,
    nodes,
    renewed,
    rewrite_all,
    substitute,
)
from autotune.compiler.ir.extents import least, most
from autotune.compiler.ir.indices import as_quotient, split_affine
from autotune.compiler.ir.reducer import Values


def split_quotients(axes: Sequence[Axis], values: Values) -> tuple[list[Axis], Values]:
    """`x[i // 4]` over `i < 12` becomes `x[i]` over `i < 3` and `i' < 4`."""
    for form, divisor in filter(None, map(as_quotient, nodes(*values))):
        for place, axis in enumerate(axes):
            if form == axis.index and 1 < divisor < axis.extent and not axis.extent % divisor:
                return split_quotients(*_split(axes, values, place, divisor))
    return list(axes), values


def with_terms_split(stage: Stage) -> Stage:
    """A reduction with its reduced axes split, until none that it divides evenly is left."""
    for form, divisor in filter(None, map(as_quotient, nodes(*stage.values))):
        for place, axis in enumerate(stage.axes):
            step = form.factor(axis.name)
            size = divisor // step if axis.reduced and step > 0 and not divisor % step else 1
            if 1 < size < least(axis.extent) and not axis.extent % size:
                axes, values = _split(stage.axes, stage.values, place, size)
                return with_terms_split(replace(stage, axes=tuple(axes), values=values))
    return stage


def with_blocks_first(definition: Definition, name: str) -> Definition:
    """A stage of sums for each block, with the axes that its reader sums over before the others.

    Its last axes are then the rows and the columns of the result, as a register tile needs.
    """
    reads = [(s, read) for s in definition.stages for read in s.reads if read.source.name == name]
    reader, read = reads[0]
    summed = {axis.name for axis in reader.reduced}
    order = sorted(range(len(read.indices)), key=lambda place: read.plain_axes[place] not in summed)

    def moved(own: Read) -> Expr:
        is_ours = own.source.name == name
        return own.with_children(tuple(own.indices[place] for place in order)) if is_ours else own

    def reordered(stage: Stage) -> Stage:
        if stage.name != name:
            return stage
        return replace(stage, axes=(*(stage.kept[place] for place in order), *stage.reduced))

    return definition.edited(moved, reordered)


@lru_cache(maxsize=64)
def with_groups_split(definition: Definition) -> Definition:
    """Split the first kept axis that a reduction divides, there and in every stage after it.

    Heads that share their keys then become rows of one matrix product. If some stage reads that
    axis in any way but along one of its own, nothing is split.
    """
    places: dict[str, int] = {}
    divisor, whole, new = 0, 0, dict[str, Stage]()

    def relink(node: Expr) -> Expr | None:
        if not (isinstance(node, Read) and node.source.name in new):
            return None
        indices = [*rewrite_all(node.indices, relink)]
        if (place := places.get(node.source.name)) is not None:
            indices[place : place + 1] = (Index.of(f"{node.plain_axes[place]}{s}") for s in "/%")
        return replace(node, source=new[node.source.name], indices=tuple(indices))

    for stage in definition.stages:
        names = [axis.name for axis in stage.kept]
        reads = [read for read in stage.reads if read.source.name in places]
        along = {read.plain_axes[places[read.source.name]] for read in reads}
        quotients = filter(None, map(as_quotient, nodes(*stage.values)))
        for form, own in quotients if stage.reducer and not places else ():
            extent = stage.axis(form.variable).extent if form.variable in names else 0
            if 1 < own < extent and not extent % own and not along:
                along, divisor, whole = {form.variable}, own, extent
        if along and not (len(along) == 1 and along <= {*names}):
            return definition
        if stage.scan and stage.scan.axis in along:  # a scan runs along one axis
            return definition
        axes, values = [*stage.axes], rewrite_all(stage.values, relink)
        for name in along:
            places[stage.name] = place = names.index(str(name))
            if axes[place].extent != whole:
                return definition
            axes, values = _split(axes, values, place, divisor)
        new[stage.name] = replace(stage, axes=tuple(axes), values=values)
    return replace(definition, outputs=tuple(new[output.name] for output in definition.outputs))


def _split(
    axes: Sequence[Axis], values: Values, place: int, divisor: int
) -> tuple[list[Axis], Values]:
    axis = axes[place]
    outer = replace(axis, name=f"{axis.name}/", extent=axis.extent // divisor)
    inner = replace(axis, name=f"{axis.name}%", extent=divisor)
    cut = [*axes[:place], outer, inner, *axes[place + 1 :]]
    point = {each.name: each.index for each in cut}
    point[axis.name] = inner.index.plus(outer.index, divisor)
    extents = {each.name: each.extent for each in cut}
    return cut, _made_affine(substitute(values, point), extents)


def _made_affine(values: Values, extents: Mapping[str, int]) -> Values:
    def simplify(node: Expr, children: Values) -> Expr:
        new = renewed(node, children)
        return _as_form(new, extents) or new

    return bottom_up(values, simplify)


def _as_form(node: Expr, extents: Mapping[str, int]) -> Index | None:
    if quotient := as_quotient(node):
        form, divisor = quotient
        whole = tuple((name, n // divisor) for name, n in form.terms if not n % divisor)
        rest = [n * (most(extents[name]) - 1) for name, n in form.terms if n % divisor]
        small = min(rest, default=0) >= 0 and form.offset % divisor + sum(rest) < divisor
        return Index(form.offset // divisor, whole) if small else None
    if isinstance(node, Op) and node.dtype is DType.i64:
        form, computed = split_affine(node)
        return None if computed else form
    return None
