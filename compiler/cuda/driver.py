"""Every call into CUDA.

PyCUDA finds the devices, holds their primary contexts, and does memory and events. It cannot launch
on a stream that it did not make, nor give out a function's handle, so NVIDIA's `cuda-bindings`
loads and launches kernels.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from autotune.compiler.dtypes import Array
from autotune.compiler.errors import Error, OutOfMemoryError

INSTALL = "In a clone of autotune, with the CUDA toolkit present, run: pip install '.[cuda]'"


class NoGpuError(Error, RuntimeError):
    """There is no GPU, or no way to reach it."""


class CudaError(Error, RuntimeError):
    """CUDA refused a call. After a fault, every later call in this process fails too."""


@functools.cache
def _libraries() -> tuple[Any, Any]:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise NoGpuError(
            "the NVIDIA driver is missing: libcuda.so.1 was not found. Install the driver, or give "
            "the container a GPU (docker run --gpus all). Target 'cuda-sim' needs neither."
        ) from None
    modules = []
    for title, name in (("PyCUDA", "pycuda.driver"), ("cuda-bindings", "cuda.bindings.driver")):
        try:
            modules.append(importlib.import_module(name))
        except ImportError as error:
            raise NoGpuError(f"{title} is missing ({error}). {INSTALL}") from None
    pycuda, bindings = modules
    try:
        pycuda.init()
    except pycuda.Error as error:
        raise NoGpuError(
            f"the NVIDIA driver found no usable GPU ({error}). See nvidia-smi, and "
            "CUDA_VISIBLE_DEVICES if it is set. CUDA also stops working after a fork."
        ) from None
    return pycuda, bindings


def device_count() -> int:
    return int(_libraries()[0].Device.count())


@functools.cache
def open_device(ordinal: int) -> Device:
    if not 0 <= ordinal < device_count():
        raise NoGpuError(f"there is no GPU {ordinal}: this process can see {device_count()}.")
    return Device(ordinal)


def current_ordinal() -> int:
    """The device of this thread's current context, as PyTorch or CuPy has set it, or else 0."""
    status, device = _libraries()[1].cuCtxGetDevice()
    return 0 if status else int(device)


def ordinal_of(pointer: int) -> int:
    attribute = _libraries()[1].CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(_call("cuPointerGetAttribute", attribute, pointer)[0])


class Device:
    """One GPU. Apart from its properties, all methods are for use inside `current()`."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._pycuda = ordinal, _libraries()[0]
        self._device = self._pycuda.Device(ordinal)
        self.name, self.bus = str(self._device.name()), str(self._device.pci_bus_id())
        major, minor = self._device.compute_capability()
        self.architecture = int(10 * major + minor)

    def attribute(self, name: str) -> int:
        return int(self._device.get_attribute(getattr(self._pycuda.device_attribute, name)))

    @functools.cached_property
    def _context(self) -> Any:
        """The primary one, which PyTorch and CuPy use too. It is held until the process ends."""
        context = self._device.retain_primary_context()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(context))
        return context

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this the calling thread's device, and then restore whatever was."""
        try:
            self._context.push()
            try:
                yield
            finally:
                self._pycuda.Context.pop()
        except self._pycuda.MemoryError as error:
            raise OutOfMemoryError(f"GPU {self.ordinal} is out of memory: {error}") from None
        except self._pycuda.Error as error:
            raise CudaError(str(error)) from None

    @contextmanager
    def beside_capture(self) -> Iterator[None]:
        """Let this thread load and allocate without spoiling a graph capture that is under way."""
        relaxed = _libraries()[1].CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        (before,) = _call("cuThreadExchangeStreamCaptureMode", relaxed)
        try:
            yield
        finally:
            _call("cuThreadExchangeStreamCaptureMode", before)

    def owns(self, pointer: int) -> bool:
        """Whether the memory belongs to the primary context."""
        attribute = _libraries()[1].CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT
        return int(_call("cuPointerGetAttribute", attribute, pointer)[0]) in (
            0,
            self._context.handle,
        )

    def free_bytes(self) -> int:
        return int(self._pycuda.mem_get_info()[0])

    @contextmanager
    def memory(self, size: int) -> Iterator[int]:
        """Memory for the length of the block."""
        allocation = self._pycuda.mem_alloc(max(size, 1))
        try:
            yield int(allocation)
        finally:
            allocation.free()

    def lasting_zeros(self, size: int) -> int:
        """Memory that is never freed, since a CUDA graph may hold its address."""
        (pointer,) = _call("cuMemAlloc", size)
        stream = self._pycuda.Stream(1)  # non-blocking, so that we wait for nobody else's work
        self._pycuda.memset_d8_async(int(pointer), 0, size, stream)
        stream.synchronize()
        return int(pointer)

    def upload(self, pointer: int, array: Array) -> None:
        if array.size:
            self._pycuda.memcpy_htod(pointer, array.reshape(-1).view("u1"))

    def download(self, array: Array, pointer: int) -> None:
        """Waits for the default stream."""
        if array.size:
            self._pycuda.memcpy_dtoh(array.reshape(-1).view("u1"), pointer)

    def event(self) -> Any:
        return self._pycuda.Event()

    def load(self, ptx: bytes, names: Sequence[str]) -> list[Any]:
        """The named functions of a module, which stays loaded until the process ends."""
        (module,) = _call("cuModuleLoadData", ptx + b"\0")
        return [_call("cuModuleGetFunction", module, name.encode())[0] for name in names]

    def launch(
        self,
        function: Any,
        blocks: int,
        threads: tuple[int, int],
        pointers: Sequence[int],
        scalars: Sequence[float],
        stream: int,
    ) -> None:
        kinds = (ctypes.c_int64 if type(each) is int else ctypes.c_double for each in scalars)
        arguments = ((*pointers, *scalars), (*[ctypes.c_void_p] * len(pointers), *kinds))
        _call("cuLaunchKernel", function, blocks, 1, 1, *threads, 1, 0, stream, arguments, 0)

    def capture_id(self, stream: int) -> int | None:
        """The graph capture that is under way on a stream, if one is."""
        status, identity, *_ = _call("cuStreamGetCaptureInfo", stream)
        return int(identity) if status else None

    def stream_id(self, stream: int) -> int:
        """Unlike a handle, it is never used again for another stream."""
        return int(_call("cuStreamGetId", stream)[0])


def _call(name: str, *arguments: object) -> list[Any]:
    status, *results = getattr(_libraries()[1], name)(*arguments)
    if status:
        hint = ". Build the kernel first, outside the capture" if "CAPTURE" in status.name else ""
        raise CudaError(f"{name} failed: {status.name}{hint}")
    return list(results)
