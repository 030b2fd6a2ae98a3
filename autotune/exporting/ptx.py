"""An export for a GPU: one PTX file, and how to launch it. docs/export.md has the format."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from autotune.compiler.codegen.binary import entry_name
from autotune.compiler.codegen.emitter import workspace_layout
from autotune.compiler.codegen.machine import assembly, linked
from autotune.compiler.codegen.pipeline import llvm_ir
from autotune.compiler.ir.extents import evaluated, grain
from autotune.compiler.ir.loopir import GPU_LOAD_BYTES, Chunks, For
from autotune.compiler.targets.cuda import CudaTarget
from autotune.exporting.parts import Export, Part

VERSIONS = (1, 2)  # the second is for ranges other than one of rows


def ptx_files(export: Export, target: CudaTarget) -> dict[str, bytes]:
    """The contents of each file, by its suffix."""
    workload, rows = export.workload, export.workload.rows
    parts = {
        f"{export.name}_{n}_" if workload.symbols else export.name: p
        for n, p in enumerate(export.parts)
    }
    is_general = bool(workload.symbols and not rows)
    module = linked([(llvm_ir(part.program, target, [entry]), {}) for entry, part in parts.items()])
    facts: dict[str, Any] = {
        "version": VERSIONS[1] if is_general else VERSIONS[0],
        "workload": str(workload),
        "architecture": target.cpu,
        "alignment": GPU_LOAD_BYTES,
        "arrays": [
            {
                "name": own.name,
                "dtype": own.type.dtype.name,
                "shape": [*map(export.interface.text_of, own.type.shape)],
                "is_output": own.is_output,
            }
            for own in export.interface.arrays
        ],
        "scalars": workload.scalars,
    }
    if is_general:
        facts["symbols"] = {name: [s.low, s.high] for s, name in export.interface.sizes.items()}
    else:
        facts["rows"] = rows and [rows.low, rows.high]
    describe = _kernel if is_general else _kernel_of_rows
    facts["kernels"] = [describe(export, part, entry) for entry, part in parts.items()]
    text = json.dumps(facts, indent=2) + "\n"
    return {"ptx": assembly(str(module), target).encode(), "json": text.encode()}


def _kernel(export: Export, part: Part, entry: str) -> dict[str, Any]:
    sizes = dict(zip(part.program.symbols, part.choice.sizes, strict=True))

    def described(axis: Chunks) -> dict[str, Any]:
        extent = export.interface.text_of(evaluated(axis.extent, sizes))
        return {"extent": extent, "tile": axis.tile, "stride": axis.stride, "grain": axis.grain}

    def blocks(loop: For) -> dict[str, Any]:
        return {"blocks": loop.extent.offset, "chunks": [*map(described, loop.chunks)]}

    return {
        "most": dict(zip(export.interface.sizes.values(), part.highs, strict=True)),
        "sizes": [*map(export.interface.text_of, part.choice.sizes)],
        **_launches(part, entry, blocks),
    }


def _kernel_of_rows(export: Export, part: Part, entry: str) -> dict[str, Any]:
    def blocks(loop: For) -> dict[str, Any]:
        if not (export.workload.rows and loop.chunks):
            sizes = dict(zip(part.program.symbols, part.choice.sizes, strict=True))
            return {"blocks": loop.count(sizes), "windows": None}
        (axis,) = loop.chunks
        windows = {"unit": grain(axis.extent), "tile": axis.tile, "stride": axis.stride}
        return {"blocks": loop.extent.offset, "windows": windows | {"grain": axis.grain}}

    return {
        "most_rows": max(part.highs, default=None),
        "count": max(map(grain, part.choice.sizes), default=None),
        **_launches(part, entry, blocks),
    }


def _launches(part: Part, entry: str, blocks: Callable[[For], dict[str, Any]]) -> dict[str, Any]:
    return {
        "workspace_bytes": workspace_layout(part.program)[1],
        "launches": [
            {"entry": entry_name(entry, number), "threads": loop.threads, **blocks(loop)}
            for number, loop in enumerate(part.program.launches)
        ],
    }
