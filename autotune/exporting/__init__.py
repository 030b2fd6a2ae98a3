"""Kernels and models as files for programs that have no Python.

Read `export` below, then `parts` (the programs of an export) and `interface`. For a CPU, `header`
and `objects` write the files, `kernel_function` the code that runs the kernels, and `features`
limits their instructions. For a GPU, `ptx` does. For `export_model`, read `model_parts` and then
`model_function`, which uses `control_flow` and `model_weights`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from autotune.applying.dispatch import Dispatch
from autotune.applying.kernel_cache import KernelCache
from autotune.compiler.errors import InvalidValueError, PlatformError
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workloads.workload import Workload
from autotune.exporting.features import checkable
from autotune.exporting.function import ExportedFunction
from autotune.exporting.header import header
from autotune.exporting.interface import Interface, check_name
from autotune.exporting.kernel_function import KernelFunction
from autotune.exporting.model_function import ModelFunction
from autotune.exporting.model_parts import ModelExport, model_export_of
from autotune.exporting.objects import object_file
from autotune.exporting.parts import Export, export_of
from autotune.exporting.ptx import ptx_files
from autotune.files import WriteError, write_together
from autotune.models.shapes import Shapes


def export(
    kernel_cache: KernelCache, workload: Workload, name: str, folder: Path
) -> tuple[Export, list[Path]]:
    """Write a workload's files into `folder`. Nothing is written until everything has compiled."""
    _check(name, folder, target := kernel_cache.dispatch.target)
    found = export_of(kernel_cache, workload, name)
    if not isinstance(target, CpuTarget):
        return found, _write(ptx_files(found, target), name, folder)
    target = checkable(target, (part.program for part in found.parts))
    files = _c_files(found.interface, KernelFunction(found, target), target)
    return found, _write(files, name, folder)


def export_model(
    path: Path, shapes: Shapes, dispatch: Dispatch, name: str, folder: Path, *, strict: bool = False
) -> tuple[ModelExport, list[Path]]:
    _check(name, folder, target := dispatch.target)
    if not isinstance(target, CpuTarget):
        raise InvalidValueError(
            "a model is exported for a CPU. For a GPU, export single workloads."
        )
    found = model_export_of(path, shapes, dispatch, name, strict=strict)
    target = checkable(target, (own for part in found.parts for own in part.programs))
    files = _c_files(found.interface, ModelFunction(found, target), target)
    return found, _write(files, name, folder)


def _check(name: str, folder: Path, target: Target) -> None:
    check_name(name)
    if file := next(filter(os.path.isfile, (folder, *folder.parents)), None):
        raise WriteError(f"cannot make the folder {str(folder)!r}: {str(file)!r} is a file.")
    if isinstance(target, CpuTarget) and sys.platform == "darwin":
        raise PlatformError("an export's object file links only on Linux. Export it there.")


def _c_files(interface: Interface, function: ExportedFunction, target: CpuTarget) -> dict[str, Any]:
    code = object_file(interface.name, function, target)
    return {"h": header(interface, target).encode(), "o": code}


def _write(files: Mapping[str, bytes], name: str, folder: Path) -> list[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError(f"cannot make the folder {str(folder)!r}: {error.strerror}.") from None
    contents = {folder / f"{name}.{suffix}": data for suffix, data in files.items()}
    write_together(contents)
    return [*contents]
