"""A GPU kernel that is loaded on one device, with the workspaces that its launches use."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence

from autotune.compiler.binary import Binary
from autotune.compiler.codegen.nvptx import entry_name
from autotune.compiler.cuda.driver import Device
from autotune.compiler.loopir import GPU_LOAD_BYTES

SPARE_WORKSPACES = 8
SPARE_BYTES = 64 << 20  # a kernel with a large workspace keeps fewer


class Launcher:
    """For use inside `device.current()`.

    Launches on one stream run in order, so they share a workspace. Every other stream, and every
    graph capture, gets its own from a reserve, so that a captured launch allocates nothing.
    """

    def __init__(self, device: Device, binary: Binary) -> None:
        self.device, self.binary = device, binary
        with device.beside_capture():
            names = (entry_name(e, n) for n in range(len(binary.launches)) for e in binary.entries)
            self._functions = device.load(binary.code, list(names))
        self._lock = threading.Lock()
        self._spare: list[int] = []
        self._batch = min(max(SPARE_BYTES // max(binary.workspace_bytes, 1), 2), SPARE_WORKSPACES)
        self._workspaces: dict[tuple[int | None, int], int] = {}
        if binary.workspace_bytes:
            self._refill()

    def launch(
        self, pointers: Sequence[int], stream: int = 0, scalars: Sequence[float] = ()
    ) -> None:
        """Queue the kernel, and return at once. The last scalar is the rows, if they vary."""
        binary, unaligned = self.binary, any(pointer % GPU_LOAD_BYTES for pointer in pointers)
        workspace = self._workspace(stream) if binary.workspace_bytes else 0
        functions = self._functions[unaligned :: len(binary.entries)]
        for function, loop in zip(functions, binary.launches, strict=True):
            blocks, threads = (
                loop.count(int(scalars[-1]) if loop.batch else 0),
                loop.threads or (1, 1),
            )
            self.device.launch(function, blocks, threads, [*pointers, workspace], scalars, stream)

    def _workspace(self, stream: int) -> int:
        capture = self.device.capture_id(stream)
        user = (capture, self.device.stream_id(stream) if capture is None else stream)
        with self._lock:
            # Calls outside a capture top the reserve up early, so that those inside need not.
            if len(self._spare) < (self._batch // 2 if capture is None else 1):
                self._refill()
            if user not in self._workspaces:
                self._workspaces[user] = self._spare.pop()
            return self._workspaces[user]

    def _refill(self) -> None:
        size = self.binary.workspace_bytes
        with self.device.beside_capture():
            start = self.device.lasting_zeros(size * self._batch)
        self._spare += range(start, start + size * self._batch, size)


# Nothing is ever unloaded, so kernels with the same code share what is.
launcher_for = functools.cache(Launcher)
