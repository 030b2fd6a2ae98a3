"""The tuner's GPU memory, which PyCUDA holds and frees, and kernels that are bound to it."""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakValueDictionary

from autotune.compiler.codegen.binary import Binary
from autotune.compiler.ir.dtypes import Array
from autotune.compiler.ir.loopir import GPU_LOAD_BYTES
from autotune.compiler.runtime.cuda.driver import Device
from autotune.compiler.runtime.cuda.launcher import Launchable, Launcher
from autotune.compiler.runtime.cuda.pycuda_context import pycuda_on
from autotune.measure.timing.timer import Run


class DeviceBuffer:
    """Zeroed GPU memory, padded to whole vector loads. It is freed when nothing refers to it."""

    def __init__(self, device: Device, size: int) -> None:
        self.size = max(-(-size // GPU_LOAD_BYTES), 1) * GPU_LOAD_BYTES
        self.source: Array | None = None
        with pycuda_on(device) as pycuda:
            self._allocation = pycuda.mem_alloc(self.size)
            self.pointer = int(self._allocation)
            device.fill(self.pointer, 0, self.size)

    @staticmethod
    def of(device: Device, array: Array) -> DeviceBuffer:
        buffer = DeviceBuffer(device, array.nbytes)
        with device.current():
            device.upload(buffer.pointer, array)
        return buffer


class Mirror:
    """Keeps one device copy of each host array, for as long as the copy is in use."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._copies: WeakValueDictionary[tuple[int, int], DeviceBuffer] = WeakValueDictionary()

    def copy_of(self, array: Array) -> DeviceBuffer:
        place = (array.ctypes.data, array.nbytes)
        if (copy := self._copies.get(place)) is None:
            copy = self._copies[place] = DeviceBuffer.of(self.device, array)
            copy.source = array  # so that no other array takes its address
        return copy


class LoadedKernel:
    """A kernel that runs only on the default stream, and owns its workspace."""

    def __init__(self, device: Device, binary: Binary) -> None:
        workspace = DeviceBuffer(device, binary.workspace_bytes)
        self.device = device
        self.launch = Launcher(device, binary, lambda stream: workspace.pointer).launch


def bound(
    kernel: Launchable, buffers: Sequence[DeviceBuffer], scalars: Sequence[float] = ()
) -> Run:
    """A run that keeps the buffers alive."""
    return lambda: kernel.launch([buffer.pointer for buffer in buffers], 0, scalars)
