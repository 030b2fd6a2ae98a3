"""A GPU kernel that is loaded on one device, ready to be queued."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Protocol

from autotune.compiler.codegen.binary import Binary, entry_name
from autotune.compiler.runtime.cpu.loader import native_function
from autotune.compiler.runtime.cuda.driver import (
    Device,
    NoGpuError,
    error_of,
    function_address,
    query,
)
from autotune.compiler.runtime.cuda.workspaces import Workspaces
from autotune.compiler.system.forks import lock_freed_in_child

KEPT_SIZES = 1024  # calls' sizes whose launch grids are cached

_KERNEL, _GRID = struct.Struct("Pqq"), struct.Struct("PPIIII")  # %Kernel and %Grid of cuda.ll


class Launchable(Protocol):
    device: Device

    def launch(
        self, pointers: Sequence[int], stream: int = 0, scalars: Sequence[float] = ()
    ) -> None:
        """Queue the kernel on the inputs and then the outputs at these addresses."""


class Launcher:
    """`workspace_for(stream)` gives zeroed memory that no other stream or kernel uses."""

    def __init__(
        self, device: Device, binary: Binary, workspace_for: Callable[[int], int] | None
    ) -> None:
        _check_fits(device, binary)
        self.device, self.binary, self._workspace_for = device, binary, workspace_for
        with device.current(), device.beside_capture():
            module = device.load(binary.code)
            self._functions = [
                [
                    device.function(module, entry_name(entry, number), grid.dynamic_shared_bytes)
                    for entry in binary.entries
                ]
                for number, grid in enumerate(binary.launches)
            ]
        self._context, self._current_context = device.context, query("cuCtxGetCurrent")
        self._symbols = len(binary.symbols)
        self._queues: dict[tuple[float, ...], Callable[..., int]] = {}
        # Launches pass values through the workspace, so no other thread's may come between them.
        self._lock = lock_freed_in_child() if len(binary.launches) > 1 else None

    def launch(
        self, pointers: Sequence[int], stream: int = 0, scalars: Sequence[float] = ()
    ) -> None:
        """Queue the kernel, and return at once. The last scalars are its symbols' sizes."""
        if self._current_context(None) != self._context:
            with self.device.current():
                return self.launch(pointers, stream, scalars)
        sizes = tuple(scalars[-self._symbols :]) if self._symbols else ()
        queue = self._queues.get(sizes) or self._new_queue(len(pointers), sizes)
        workspace = self._workspace_for(stream) if self._workspace_for else 0
        if self._lock:
            with self._lock:
                status = queue(stream, *pointers, workspace, *scalars)
        else:
            status = queue(stream, *pointers, workspace, *scalars)
        if status:
            raise error_of("cuLaunchKernel", status)

    def _new_queue(self, arrays: int, sizes: tuple[float, ...]) -> Callable[..., int]:
        launches = self.binary.launches
        values = dict(zip(self.binary.symbols, map(int, sizes), strict=True))
        table = _KERNEL.pack(function_address("cuLaunchKernel"), arrays, len(launches))
        for functions, grid in zip(self._functions, launches, strict=True):
            shape = (grid.count(values), *grid.threads, grid.dynamic_shared_bytes)
            table += _GRID.pack(functions[0], functions[-1], *shape)
        if len(self._queues) >= KEPT_SIZES:
            self._queues.clear()
        queue = self._queues[sizes] = native_function("queue_method", table)
        return queue


@functools.cache
def launcher_for(device: Device, binary: Binary) -> Launcher:
    """A launcher for any stream. Code is never unloaded, so equal binaries share one."""
    if not binary.workspace_bytes:
        return Launcher(device, binary, None)
    with device.current():
        return Launcher(device, binary, Workspaces(device, binary.workspace_bytes).for_stream)


def _check_fits(device: Device, binary: Binary) -> None:
    if device.architecture < binary.architecture:
        raise NoGpuError(
            f"this kernel is for sm_{binary.architecture}, and GPU {device.ordinal} is "
            f"sm_{device.architecture}. Build it for 'cuda:sm_{device.architecture}'."
        )
    shared = max((grid.dynamic_shared_bytes for grid in binary.launches), default=0)
    if shared > device.shared_bytes:
        raise NoGpuError(
            f"this kernel needs {shared >> 10} KiB of shared memory, and GPU {device.ordinal} has "
            f"{device.shared_bytes >> 10} KiB. Build it with that GPU current."
        )
