"""Launching a compiled CUDA C kernel, with its arguments packed as its PTX declares them.

The launch goes straight to the driver. PyCUDA's own cannot use a stream of PyTorch or CuPy.
"""

from __future__ import annotations

import ctypes
import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autotune.compiler.codegen.binary import Binary
from autotune.compiler.errors import BuildError, InvalidValueError, unknown
from autotune.compiler.runtime.cuda.driver import (
    CudaError,
    Device,
    error_of,
    function_address,
    query,
)
from autotune.compiler.runtime.cuda.kernel import CudaKernel
from autotune.compiler.runtime.cuda.launcher import Launchable
from autotune.compiler.system.forks import lock_freed_in_child
from autotune.compiler.workloads.workload import Workload
from autotune.extern.native import ALIGNMENT, Argument, NativeCall

SLOT = 8  # bytes for each parameter
# cuda.h's statuses for a launch that asks for too much. They leave the context usable.
REFUSED = (1, 701)  # CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES

_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)")
_PARAMETER = re.compile(r"\.param\s+(?:\.align \d+ )?\.(\w+)[^,\[]*(\[?)")
_FORMATS = {"f32": "f", "f64": "d", "8": "B", "16": "H", "32": "I", "64": "Q"}
_POINTER, _EXTENT = ctypes.c_void_p, ctypes.c_uint
_LAUNCH = ctypes.CFUNCTYPE(ctypes.c_int, _POINTER, *[_EXTENT] * 7, _POINTER, _POINTER, _POINTER)


@dataclass(frozen=True)
class LaunchShape:
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int


@dataclass(frozen=True)
class CudaModule:
    """Machine code for one architecture, and the PTX that a driver compiles for any later one."""

    cubin: bytes
    ptx: bytes

    def encoded(self, label: str) -> bytes:
        return b"\0".join([label.encode(), self.ptx, self.cubin])

    @staticmethod
    def decoded(code: bytes) -> CudaModule:
        _, ptx, cubin = code.split(b"\0", 2)
        return CudaModule(cubin, ptx)

    def parameters(self, call: NativeCall) -> tuple[str, list[str]]:
        """The kernel's symbol, and the `struct` format of each of its parameters."""
        entries, name = dict(_ENTRY.findall(self.ptx.decode(errors="replace"))), call.function
        mangled = re.compile(rf"_Z(L|N.*)?{len(name)}{name}")
        found = [name] if name in entries else [*filter(mangled.match, entries)]
        if len(found) != 1:
            cause = f"{name} is overloaded" if found else unknown("kernel", name, entries)
            raise BuildError(f"{call.source.files[0][0]}: {cause}")
        declared = _PARAMETER.findall(entries[found[0]])
        if len(declared) != len(call.arguments):
            given = ", ".join(argument.name for argument in call.arguments)
            raise BuildError(
                f"{name} has {len(declared)} parameters, and is called as {name}({given}). "
                "List its own in arguments=."
            )
        return found[0], [*map(_format, call.arguments, declared)]


def _format(argument: Argument, declared: tuple[str, str]) -> str:
    kind, is_struct = declared
    code = "" if is_struct else _FORMATS.get(kind) or _FORMATS.get(kind[1:], "")
    if argument.array is not None:
        fits = code == "Q"
    elif argument.scalar is not None or isinstance(argument.number, float):
        fits = code in ("f", "d")
    else:
        bits = 8 * struct.calcsize(code)
        fits = code in ("f", "d") or (bits > 0 and -(2 ** (bits - 1)) <= argument.number < 2**bits)
    if not fits:
        what = "a struct" if is_struct else f"of PTX's type {kind}"
        raise BuildError(
            f"the parameter that is given {argument.name} is {what}, and cannot hold it"
        )
    return code.lower() if argument.number < 0 else code  # PTX calls every integer unsigned


class CudaCLauncher:
    def __init__(
        self, device: Device, module: CudaModule, call: NativeCall, shape: LaunchShape
    ) -> None:
        symbol, formats = module.parameters(call)
        with device.current(), device.beside_capture():
            self._function = _function(device, module, symbol, shape.shared_bytes)
        self.device, self._arguments, self._shape = device, call.arguments, shape
        padded = (f"{code}{SLOT - struct.calcsize(code)}x" for code in formats)
        self._pack = struct.Struct("<" + "".join(padded)).pack_into
        self._values = ctypes.create_string_buffer(SLOT * len(formats))
        start = ctypes.addressof(self._values)
        self._places = (_POINTER * len(formats))(*range(start, start + SLOT * len(formats), SLOT))
        self._extents = (*shape.grid, *shape.block, shape.shared_bytes)
        self._launch = _LAUNCH(function_address("cuLaunchKernel"))
        self._current_context, self._lock = query("cuCtxGetCurrent"), lock_freed_in_child()

    def launch(
        self, pointers: Sequence[int], stream: int = 0, scalars: Sequence[float] = ()
    ) -> None:
        if self._current_context(None) != self.device.context:
            with self.device.current():
                return self.launch(pointers, stream, scalars)
        values = [
            pointers[own.array] if own.array is not None else _number(own, scalars)
            for own in self._arguments
        ]
        with self._lock:  # the driver copies the values before it returns
            self._pack(self._values, 0, *values)
            status = self._launch(self._function, *self._extents, stream, self._places, None)
        if status in REFUSED:
            raise InvalidValueError(
                f"the GPU refuses the grid {self._shape.grid} of blocks {self._shape.block}: "
                f"{error_of('cuLaunchKernel', status)}"
            )
        if status:
            raise error_of("cuLaunchKernel", status)


def _number(argument: Argument, scalars: Sequence[float]) -> float:
    return argument.number if argument.scalar is None else scalars[argument.scalar]


def _function(device: Device, module: CudaModule, symbol: str, shared_bytes: int) -> int:
    """Load the machine code, or the PTX where the driver cannot, as it does with a fat binary."""
    if shared_bytes > device.shared_bytes:
        raise InvalidValueError(
            f"shared_bytes is {shared_bytes:,}, and a block has at most {device.shared_bytes:,}."
        )
    try:
        return device.function(device.load(module.cubin), symbol, shared_bytes)
    except CudaError:
        return device.function(device.load(module.ptx), symbol, shared_bytes)


class CudaCKernel(CudaKernel):
    alignment = ALIGNMENT

    def __init__(
        self, workload: Workload, load: Callable[[Device], Launchable], ordinal: int | None
    ) -> None:
        self._load_on = load
        super().__init__(workload, Binary(b"", 0, len(workload.outputs)), ordinal)

    def _load(self, device: Device) -> Launchable:
        return self._load_on(device)
