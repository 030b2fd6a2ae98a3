"""Loads object code into this process, beside the thread pool and the CPython entry points."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from autotune.compiler.codegen.binary import ENTRY, Binary, packer_name
from autotune.compiler.codegen.machine import object_code
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.runtime.codecache import cached
from autotune.compiler.runtime.packing import Packing
from autotune.compiler.system.forks import is_forked, lock_held_over_fork
from autotune.compiler.targets.cpu import CpuTarget, cpu_target

# Waking a sleeping thread took 50 to 100 µs on a virtual machine, so it pays to spin for as long.
SPIN_NANOSECONDS = 100_000

# The processor's hint for a spin loop, which is all that the pool needs from the architecture.
_X86_PAUSE, _ARM_YIELD = "@llvm.x86.sse2.pause()", "@llvm.aarch64.hint(i32 1)"
_CONTIGUOUS, _WRITABLE = 0x1, 0x400  # NumPy's flags
_LAUNCH = struct.Struct("PPqqq")
# The type is the header's last word. A free-threaded Python has three words before it, not one.
_PY_OBJECT = f"%PyObject = type {{ [{object.__basicsize__ - 8} x i8], ptr }}\n"
_SOURCES = ("entry.ll", "conforms.ll", "chain.ll", "cuda.ll")
_METHODS = ("method", "conforms_method", "query_method", "queue_method", "usable_method")
_OPENMP = ("GOMP_parallel", "omp_get_max_threads", "omp_get_thread_num")

# Held around every use of LLVM, so that a forked child never inherits LLVM in mid-operation.
compiling = lock_held_over_fork()

Call = Callable[..., bool]  # see entry.ll; it trusts the arrays' sizes


class Launch(NamedTuple):
    """The `%Launch` struct of entry.ll."""

    kernel: int
    pool: int
    threads: int
    workspace_bytes: int
    outputs: int

    @staticmethod
    def of(call: Any) -> Launch:
        return Launch(*_LAUNCH.unpack(call.__self__))


def load(binary: Binary, threads: int) -> Call:
    with compiling:
        runtime = _runtime()
        library = runtime.link(binary.code, ENTRY, *(packer_name(n) for n, _ in binary.packed))

    def entry(name: str, workspace: int, outputs: int) -> Call:
        launch = Launch(library[name], runtime.pool, threads, workspace, outputs)
        return runtime.bind("method", _LAUNCH.pack(*launch), library)

    call = entry(ENTRY, binary.workspace_bytes, binary.outputs)
    packers = {place: (entry(packer_name(place), 0, 1), size) for place, size in binary.packed}
    return Packing(call, packers) if packers else call


def foreign_call(address: int, threads: int, outputs: int, owner: object) -> Call:
    """A function with a kernel's signature that another compiler built. It keeps `owner` alive."""
    with compiling:
        runtime = _runtime()
    launch = Launch(address, runtime.pool, threads, 0, outputs)
    return runtime.bind("method", _LAUNCH.pack(*launch), owner)


def chain_call(launches: Sequence[Launch], owner: object) -> Call:
    """The kernel of chain.ll, with a workspace for any of these. It keeps `owner` alive."""
    with compiling:
        runtime = _runtime()
    threads = max((each.threads for each in launches), default=1)
    size = max((each.workspace_bytes for each in launches), default=0)
    launch = Launch(runtime.library["chain"], runtime.pool, threads, size, 0)
    return runtime.bind("method", _LAUNCH.pack(*launch), owner)


def conformity(inputs: Sequence[ArrayType], outputs: Sequence[ArrayType] = ()) -> Call:
    """A quick test that its arguments are contiguous NumPy arrays of these types."""
    words = [id(np.ndarray), len(inputs) + len(outputs)]
    for arrays, flags in ((inputs, _CONTIGUOUS), (outputs, _CONTIGUOUS | _WRITABLE)):
        for array in arrays:
            words += [id(array.dtype.numpy), flags, len(array.shape), *array.shape]
    return native_function("conforms_method", struct.pack(f"{len(words)}Q", *words))


def native_function(method: str, data: bytes) -> Callable[..., Any]:
    """A CPython function from one of the .ll files, bound to the data that it describes."""
    if not _runtime.cache_info().currsize:
        with compiling:
            _runtime()
    return _runtime().bind(method, data, None)  # with no lock, or a build would hold up a call


@functools.cache
def share_openmp(library: str) -> None:
    """Run tasks on the OpenMP threads that a loaded library uses, if it has any.

    Those threads spin for milliseconds after each of its operators, and would starve our workers.
    """
    with compiling, suppress(AttributeError, OSError):
        runtime, theirs = _runtime(), ctypes.CDLL(library)
        functions = [getattr(theirs, name) for name in _OPENMP]
        if not is_forked():  # GNU's OpenMP hangs in the child of a fork
            signature = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 4)
            signature(runtime.library["use_openmp"])(runtime.pool, *functions)


def source(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


def pool_source(target: CpuTarget) -> str:
    hint = _X86_PAUSE if target.is_x86 else _ARM_YIELD
    relax = f"define internal void @relax() {{ call void {hint} ret void }}"
    return f"{source('pool.ll')}\n{relax}\n"


class _ModuleName(str):
    owner: object


class _Runtime:
    def __init__(self) -> None:
        host = cpu_target(1)
        text = pool_source(host) + _PY_OBJECT + "".join(map(source, _SOURCES))
        code = cached((text, host), lambda: Binary(object_code(text, host), 0)).code
        llvm.initialize_native_asmprinter()
        self.jit = llvm.create_lljit_compiler(use_jit_link=True)
        self.names = itertools.count()
        self.library = self.link(code, "pool", "reset_pool", "use_openmp", "chain", *_METHODS)
        self.pool: int = self.library["pool"]
        # Threads and the interpreter outlive this module at exit, so its code is never unloaded.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

        signature = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
        settings = (self.pool, SPIN_NANOSECONDS, time.CLOCK_MONOTONIC)
        reset = functools.partial(signature(self.library["reset_pool"]), *settings)
        reset()
        os.register_at_fork(after_in_child=reset)
        objects = (ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)
        self._new_function = ctypes.PYFUNCTYPE(*objects)(("PyCFunction_NewEx", ctypes.pythonapi))

    def bind(self, method: str, data: bytes, owner: object) -> Call:
        """Make a CPython function. It keeps `owner` alive, through the name of its module."""
        module = _ModuleName("autotune")
        module.owner = owner
        call: Call = self._new_function(self.library[method], data, module)
        return call

    def link(self, code: bytes, *symbols: str) -> Any:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol in symbols:
            builder.export_symbol(symbol)
        return builder.link(self.jit, f"autotune{next(self.names)}")


_runtime = functools.cache(_Runtime)
