"""Kernels as files for programs that have no Python.

Read `export` below, then `parts` (the programs of an export). For a CPU, `header` and `objects`
write the files, and `features` limits their instructions. For a GPU, `ptx` does.
"""

from __future__ import annotations

import sys
from pathlib import Path

from autotune.applying.kernel_cache import KernelCache
from autotune.compiler.errors import PlatformError
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workloads.workload import Workload
from autotune.exporting.features import checkable
from autotune.exporting.header import check_name, header
from autotune.exporting.objects import object_file
from autotune.exporting.parts import Export, export_of
from autotune.exporting.ptx import ptx_files
from autotune.files import WriteError, write_whole


def export(
    kernel_cache: KernelCache, workload: Workload, name: str, folder: Path
) -> tuple[Export, list[Path]]:
    """Write a workload's files into `folder`. Nothing is written until everything has compiled."""
    check_name(name)
    if isinstance(target := kernel_cache.dispatch.target, CpuTarget) and sys.platform == "darwin":
        raise PlatformError("an export's object file links only on Linux. Export it there.")
    found = export_of(kernel_cache, workload, name)
    if isinstance(target, CpuTarget):
        target = checkable(target, found)
        files = {"h": header(found, target).encode(), "o": object_file(found, target)}
    else:
        files = ptx_files(found, target)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError(f"cannot make the folder {str(folder)!r}: {error.strerror}.") from None
    paths = [folder / f"{name}.{suffix}" for suffix in files]
    for path, data in zip(paths, files.values(), strict=True):
        write_whole(path, data)
    return found, paths
