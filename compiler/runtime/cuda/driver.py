"""The CUDA driver, through NVIDIA's `cuda-bindings`: all that running a kernel needs."""

from __future__ import annotations

import ctypes
import functools
import importlib
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from autotune.compiler.errors import Error, OutOfMemoryError
from autotune.compiler.ir.dtypes import Array
from autotune.compiler.runtime.cpu.loader import native_function

LEAST_VERSION = 12000  # the first with cuStreamGetId
LEAST_DRIVER = "driver 525 (CUDA 12.0)"
JIT_LOG_BYTES = 4096


class NoGpuError(Error, RuntimeError):
    """There is no GPU, or no way to reach it."""


class CudaError(Error, RuntimeError):
    """CUDA refused a call. After a fault, every later call in this process fails too."""


@functools.cache
def _library() -> Any:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise NoGpuError(
            f"the NVIDIA driver is missing: libcuda.so.1 was not found. Install {LEAST_DRIVER} or "
            "later, or give the container a GPU (docker run --gpus all). Target 'cuda-sim' needs "
            "neither."
        ) from None
    version = ctypes.c_int()  # cuda-bindings cannot even start on a driver that is too old
    library.cuDriverGetVersion(ctypes.pointer(version))
    if version.value < LEAST_VERSION:
        raise NoGpuError(
            f"the NVIDIA driver is for CUDA {_dotted(version.value)}, and {LEAST_DRIVER} or later "
            "is needed."
        )
    return library


@functools.cache
def _bindings() -> Any:
    _library()
    try:
        bindings = importlib.import_module("cuda.bindings.driver")
    except ImportError as error:
        raise NoGpuError(
            f"cuda-bindings is missing ({error}). Run: pip install cuda-bindings"
        ) from None
    (status,) = bindings.cuInit(0)
    if status:
        raise NoGpuError(
            f"the NVIDIA driver found no usable GPU ({status.name}). See nvidia-smi, and "
            "CUDA_VISIBLE_DEVICES if it is set. CUDA also stops working after a fork."
        )
    return bindings


def driver_version() -> str:
    """The latest CUDA that the driver supports, such as 12.4."""
    return _dotted(_call("cuDriverGetVersion")[0])


def device_count() -> int:
    return int(_call("cuDeviceGetCount")[0])


@functools.cache
def open_device(ordinal: int) -> Device:
    if not 0 <= ordinal < device_count():
        raise NoGpuError(f"there is no GPU {ordinal}: this process can see {device_count()}.")
    return Device(ordinal)


def current_ordinal() -> int:
    """The device of this thread's current context, as PyTorch or CuPy has set it, or else 0."""
    status, device = _bindings().cuCtxGetDevice()
    return 0 if status else int(device)


def ordinal_of(pointer: int) -> int:
    attribute = _bindings().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(_call("cuPointerGetAttribute", attribute, pointer)[0])


def function_address(name: str) -> int:
    """The address of a driver function, with the signature that it has in `LEAST_VERSION`."""
    legacy_stream = ctypes.c_uint64(1)  # stream 0 means what it means to PyTorch and CuPy
    address = ctypes.c_void_p()
    wanted = (name.encode(), ctypes.pointer(address), LEAST_VERSION, legacy_stream, None)
    if _library().cuGetProcAddress_v2(*wanted) or not address.value:
        raise NoGpuError(f"the NVIDIA driver has no {name}. Install {LEAST_DRIVER} or later.")
    return address.value


def query(name: str) -> Callable[..., int]:
    """A driver function with almost no call overhead. See `query` in cuda.ll."""
    return native_function("query_method", struct.pack("P", function_address(name)))


def error_of(name: str, status: int) -> Error:
    """The error for a driver function that returned this status."""
    title = _bindings().CUresult(status).name
    if title == "CUDA_ERROR_OUT_OF_MEMORY":
        return OutOfMemoryError(f"GPU {current_ordinal()} is out of memory: {name} failed.")
    hint = ". Build the kernel first, outside the capture" if "CAPTURE" in title else ""
    return CudaError(f"{name} failed: {title}{hint}")


class Device:
    """One GPU. Apart from its properties, all methods are for use inside `current()`."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, (self._device,) = ordinal, _call("cuDeviceGet", ordinal)
        self.name = _text(_call("cuDeviceGetName", 256, self._device)[0])
        self.bus = _text(_call("cuDeviceGetPCIBusId", 32, self._device)[0])
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{each}") for each in ("MAJOR", "MINOR"))
        self.architecture = 10 * major + minor
        self.shared_bytes = max(  # the most that a block can have
            self.attribute("MAX_SHARED_MEMORY_PER_BLOCK"),
            self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        )

    def attribute(self, name: str) -> int:
        attribute = getattr(_bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_call("cuDeviceGetAttribute", attribute, self._device)[0])

    @functools.cached_property
    def context(self) -> int:
        """The primary context, which PyTorch and CuPy use too. It is never released."""
        return int(_call("cuDevicePrimaryCtxRetain", self._device)[0])

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this the calling thread's device for a `with` block."""
        _call("cuCtxPushCurrent", self.context)
        try:
            yield
        finally:
            _bindings().cuCtxPopCurrent()

    @contextmanager
    def beside_capture(self) -> Iterator[None]:
        """Let this thread load and allocate without spoiling a graph capture that is under way."""
        relaxed = _bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        (before,) = _call("cuThreadExchangeStreamCaptureMode", relaxed)
        try:
            yield
        finally:
            _call("cuThreadExchangeStreamCaptureMode", before)

    def free_bytes(self) -> int:
        return int(_call("cuMemGetInfo")[0])

    @contextmanager
    def memory(self, size: int) -> Iterator[int]:
        """Allocate device memory for a `with` block."""
        (pointer,), free = _call("cuMemAlloc", max(size, 1)), _bindings().cuMemFree
        try:
            yield int(pointer)
        finally:
            free(pointer)  # it fails only after a fault, which is reported already

    def lasting_zeros(self, size: int) -> int:
        """Memory that is never freed, since a CUDA graph may hold its address."""
        (pointer,) = _call("cuMemAlloc", size)
        (stream,) = _call("cuStreamCreate", 1)  # non-blocking, so that it waits for no other work
        self.fill(int(pointer), 0, size, int(stream))
        self.wait(int(stream))
        _call("cuStreamDestroy", stream)
        return int(pointer)

    def fill(self, pointer: int, byte: int, size: int, stream: int = 0) -> None:
        if size:
            _call("cuMemsetD8Async", pointer, byte, size, stream)

    def wait(self, stream: int = 0) -> None:
        _call("cuStreamSynchronize", stream)

    def upload(self, pointer: int, array: Array) -> None:
        if array.size:
            packed = np.ascontiguousarray(array)
            _call("cuMemcpyHtoD", pointer, packed.ctypes.data, packed.nbytes)

    def copy(self, target: int, source: int, size: int) -> None:
        """Within the device, on the default stream. The host does not wait for it."""
        if size:
            _call("cuMemcpyDtoD", target, source, size)

    def download(self, array: Array, pointer: int) -> None:
        """Copy to a contiguous host array. This waits for the default stream."""
        assert array.flags.c_contiguous
        if array.size:
            _call("cuMemcpyDtoH", array.ctypes.data, pointer, array.nbytes)

    def load(self, ptx: bytes) -> int:
        """A module, which stays loaded until the process ends."""
        status, module = _bindings().cuModuleLoadData(ptx + b"\0")
        if status:
            error = error_of("cuModuleLoadData", status)
            log = _jit_log(ptx) if "PTX" in status.name else ""
            raise CudaError(f"{error}: {log}") if log else error
        return int(module)

    def function(self, module: int, name: str, dynamic_shared_bytes: int) -> int:
        (function,) = _call("cuModuleGetFunction", module, name.encode())
        if dynamic_shared_bytes:
            most = _bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _call("cuFuncSetAttribute", function, most, dynamic_shared_bytes)
        return int(function)


def _jit_log(ptx: bytes) -> str:
    """Why the driver's compiler refuses this code."""
    log, option = bytearray(JIT_LOG_BYTES), _bindings().CUjit_option
    options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    try:
        _call("cuModuleLoadDataEx", ptx + b"\0", len(options), options, [log, len(log)])
    except (CudaError, NoGpuError):
        return _text(log).strip()
    return ""


def _call(name: str, *arguments: object) -> list[Any]:
    function = getattr(_bindings(), name)
    try:
        status, *results = function(*arguments)
    except RuntimeError as error:  # how cuda-bindings says that the driver lacks a function
        raise NoGpuError(
            f"the NVIDIA driver is too old for this cuda-bindings ({error}). Update the driver, or "
            "install the cuda-bindings of its CUDA version, which nvidia-smi shows."
        ) from None
    if status:
        raise error_of(name, status)
    return list(results)


def _text(buffer: bytes | bytearray) -> str:
    return buffer.partition(b"\0")[0].decode(errors="replace")


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
