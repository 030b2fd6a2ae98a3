"""Lengthening stages' axes to whole tiles. An extra point reads what the last real one does."""

from collections.abc import Mapping
from dataclasses import replace

from autotune.compiler.ir.definition import Definition, Read, Stage
from autotune.compiler.ir.expr import Expr, nearest, rewrite_all, substitute

Extents = Mapping[str, Mapping[str, int]]  # by stage and axis: the new extent, if it is longer


def padded(definition: Definition, longer: Extents) -> Definition:
    return definition.edited(stage=lambda stage: _lengthened(stage, longer))


def _lengthened(stage: Stage, longer: Extents) -> Stage:
    if not (own := longer.get(stage.name)):
        return stage
    point = {a.name: nearest(a.index, a.extent) if a.name in own else a.index for a in stage.axes}

    def clamped(node: Expr) -> Expr | None:
        if not isinstance(node, Read):
            return None
        indices = rewrite_all(node.indices, in_index)
        if isinstance(node.source, Stage):
            grown = (axis.name in longer.get(node.source.name, {}) for axis in node.source.kept)
            triples = zip(grown, node.indices, indices, strict=True)
            indices = tuple(old if has_grown else new for has_grown, old, new in triples)
        return node.with_children(indices)

    def in_index(node: Expr) -> Expr | None:
        return clamped(node) if node.children else substitute([node], point)[0]

    axes = tuple(replace(axis, extent=own.get(axis.name, axis.extent)) for axis in stage.axes)
    return replace(stage, axes=axes, values=rewrite_all(stage.values, clamped))
