"""Fusing a scan with the stage that reads it, so that its states are never stored."""

from __future__ import annotations

from dataclasses import replace

from autotune.compiler.ir.definition import Definition, Read, Stage
from autotune.compiler.ir.expr import Expr
from autotune.compiler.transforms.inlining import expanded, inlined


def with_scans_fused(definition: Definition) -> Definition:
    """A stage holds one scan. It must be that scan's only reader, and read it point by point."""
    for scan in (stage for stage in definition.stages if stage.scan):
        readers = [stage for stage in definition.stages if scan.name in stage.sources]
        if len(readers) == 1 and _can_hold(readers[0], scan):

            def fused(read: Read, name: str = scan.name) -> Expr:
                return expanded(read) if read.source.name == name else read

            return with_scans_fused(inlined(definition.edited(fused), ()))
    return definition


def _can_hold(reader: Stage, scan: Stage) -> bool:
    first, *others = (read for read in reader.reads if read.source is scan)
    extents = {axis.name: axis.extent for axis in reader.axes}
    is_whole = first.is_plain and all(
        extent == 1 or extents[str(axis)] == extent
        for axis, extent in zip(first.plain_axes, scan.shape, strict=True)
    )
    same = all(replace(read, field=first.field).place == first.place for read in others)
    return (
        is_whole and same and reader.points == scan.points and not (reader.reducer or reader.scan)
    )
