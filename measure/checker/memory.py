"""Arrays that show a kernel's stray reads and writes, and the memory that measuring needs."""

import ctypes
import mmap

import numpy as np
import psutil

from autotune.compiler.errors import OutOfMemoryError
from autotune.compiler.ir.dtypes import Array, ArrayType, DType
from autotune.compiler.reference.storing import Storing
from autotune.compiler.runtime.arrays import aligned
from autotune.compiler.system.quotas import memory_left
from autotune.compiler.workloads.workload import Workload

GUARD_BYTES = 256  # more than the widest vector


def check_fits(workload: Workload) -> None:
    """Refuse a workload whose test data would not fit, before anything is allocated."""
    if workload.is_extern:  # two sets, in the tuner, on their way and twice in the worker
        needed = sum(8 * array.nbytes for array in workload.inputs)
    else:  # three sets of inputs, one f64 estimate at a time, and the bounds of each test input
        needed = sum(3 * array.nbytes for array in workload.inputs)
        needed += sum(80 * output.elements for output in workload.outputs)
        needed += Storing(workload.computation.formula).peak_bytes
    available = min(psutil.virtual_memory().available, memory_left())
    if needed > available:
        raise OutOfMemoryError(
            f"measuring {workload} needs about {needed / 1e9:,.1f} GB of memory for its inputs "
            f"and references, and {available / 1e9:,.1f} GB is available."
        )


def fenced(array: ArrayType, *, at_end: bool = True, fence_bytes: int = mmap.PAGESIZE) -> Array:
    """An array between two fences, of pages that fault when touched. It touches one of them."""
    body = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    region = np.frombuffer(mmap.mmap(-1, body + 2 * fence_bytes, flags=mmap.MAP_PRIVATE), np.uint8)
    for offset in (0, fence_bytes + body):
        address = ctypes.c_void_p(region.ctypes.data + offset)
        if ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(fence_bytes), 0):  # PROT_NONE
            raise MemoryError("cannot protect a guard page")
    start = fence_bytes + (body - array.nbytes if at_end else 0)
    return region[start : start + array.nbytes].view(array.dtype.numpy).reshape(array.shape)


class PoisonedOutput:
    """An output filled with a known byte, as are the guard zones on both sides of it."""

    def __init__(self, array: ArrayType, fence_bytes: int = 0, offset: int = 0) -> None:
        """It starts `offset` bytes into a cache line. With fences, its guard zones reach them."""
        self._start, self._poison = GUARD_BYTES + offset, 0
        self._end = self._start + array.nbytes
        if fence_bytes:
            size = -(-(self._end + GUARD_BYTES) // mmap.PAGESIZE) * mmap.PAGESIZE
            self._bytes = fenced(ArrayType(DType.u8, (size,)), fence_bytes=fence_bytes)
        else:
            self._bytes = aligned((self._end + GUARD_BYTES,), np.dtype(np.uint8))
        inside = self._bytes[self._start : self._end]
        self.array = inside.view(array.dtype.numpy).reshape(array.shape)

    def poison(self, byte: int) -> None:
        self._poison = byte
        self._bytes.fill(byte)

    def guards_intact(self) -> bool:
        zones = (self._bytes[: self._start], self._bytes[self._end :])
        return all((zone == self._poison).all() for zone in zones)
