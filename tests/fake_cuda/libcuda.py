"""The fake's libcuda and cuda-bindings, in one object."""

import ctypes
import enum
import functools
import threading
import traceback
from types import SimpleNamespace

import numpy as np

from autotune.compiler.codegen.nvptx import shared_layout
from autotune.compiler.ir.loopir import STATIC_SHARED_BYTES
from autotune.compiler.simulator.hazards import SimulationError
from autotune.compiler.simulator.interpreter import simulate
from tests.fake_cuda.programs import functions_in

ATTRIBUTES = {
    "MULTIPROCESSOR_COUNT": 2,
    "MAX_THREADS_PER_MULTIPROCESSOR": 1024,
    "MAX_THREADS_PER_BLOCK": 512,
    "MAX_SHARED_MEMORY_PER_BLOCK": 48 << 10,
    "MAX_GRID_DIM_X": 2**31 - 1,
    "L2_CACHE_SIZE": 16 << 10,
    "COMPUTE_CAPABILITY_MINOR": 0,
}
DEVICES = [
    ATTRIBUTES | {"COMPUTE_CAPABILITY_MAJOR": 9, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 << 10},
    ATTRIBUTES | {"COMPUTE_CAPABILITY_MAJOR": 8, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 163 << 10},
]
FIRST_CONTEXT = 100  # the handle of device 0's primary context


class Status(enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_INVALID_VALUE = 1
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_INVALID_CONTEXT = 201
    CUDA_ERROR_INVALID_PTX = 218
    CUDA_ERROR_ILLEGAL_ADDRESS = 700
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900


class Refusal(Exception):
    pass


class Names:
    """An enumeration whose members are their own names."""

    def __getattr__(self, name):
        return name


def binding(method):
    """As cuda-bindings returns: a status, and then the result."""

    @functools.wraps(method)
    def call(*arguments):
        try:
            result = method(*arguments)
        except Refusal as refusal:
            return refusal.args[0], None
        return (Status.CUDA_SUCCESS,) if result is None else (Status.CUDA_SUCCESS, result)

    return call


def word_at(address, kind=ctypes.c_uint64):
    return kind.from_address(address)


class FakeDriver:
    """`log` has every allocation, copy, wait, event and launch."""

    CUresult = Status
    CUpointer_attribute = CUstreamCaptureMode = CUdevice_attribute = Names()
    CUfunction_attribute = CUjit_option = Names()

    def __init__(self):
        self.log, self.blocks, self.captures = [], {}, {}
        self.fault, self.mode, self.memory_bytes = False, "global", 1 << 30
        self._thread, self._handles, self._callbacks = threading.local(), [None], {}
        self._unfinished = {}  # for each workspace, the call whose launches are under way

    @property
    def stack(self):
        """The ordinals of this thread's contexts."""
        return self._thread.__dict__.setdefault("stack", [])

    def note(self, *event):
        if not self.stack:
            raise Refusal(Status.CUDA_ERROR_INVALID_CONTEXT)
        if self.fault:
            raise Refusal(Status.CUDA_ERROR_ILLEGAL_ADDRESS)
        if self.captures and event[0] != "launch" and "RELAXED" not in self.mode:
            raise Refusal(Status.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        self.log.append(event)

    def launches(self):
        return [event[1] for event in self.log if event[0] == "launch"]

    def used_bytes(self):
        return sum(block.size for block, _ in self.blocks.copy().values())

    def allocate(self, size, ordinal):
        """A block of memory, aligned as CUDA's are."""
        if size > self.memory_bytes - self.used_bytes():
            raise Refusal(Status.CUDA_ERROR_OUT_OF_MEMORY)
        padded = np.full(size + 256, 0xCD, np.uint8)
        block = padded[-padded.ctypes.data % 256 :][:size]
        self.blocks[block.ctypes.data] = block, ordinal
        return block

    def find(self, pointer):
        """The memory from `pointer` to the end of its block, and the block's device."""
        for start, (block, ordinal) in self.blocks.copy().items():
            if 0 <= pointer - start < block.size:
                return block[pointer - start :], ordinal
        raise Refusal(Status.CUDA_ERROR_INVALID_VALUE)

    def bytes_at(self, pointer, size=None):
        if size == 0:
            return np.empty(0, np.uint8)
        rest, ordinal = self.find(pointer)
        assert ordinal == self.stack[-1]
        assert rest.size >= (size or 0)
        return rest[:size]

    def _handle(self, value):
        self._handles.append(value)
        return len(self._handles) - 1

    # Through cuda-bindings

    cuDriverGetVersion = binding(lambda self: 12040)
    cuDeviceGetCount = binding(lambda self: len(DEVICES))
    cuDeviceGet = binding(lambda self, ordinal: ordinal)
    cuDeviceGetName = binding(lambda self, size, n: f"Fake {n}\0  ".encode())
    cuDeviceGetPCIBusId = binding(lambda self, size, n: f"0000:0{n}:00.0\0".encode())
    cuDevicePrimaryCtxRetain = binding(lambda self, ordinal: FIRST_CONTEXT + ordinal)
    cuCtxPushCurrent = binding(lambda self, context: self.stack.append(context - FIRST_CONTEXT))
    cuCtxPopCurrent = binding(lambda self: self.stack.pop())
    cuMemGetInfo = binding(lambda self: self.memory_bytes - self.used_bytes())
    cuStreamCreate = binding(lambda self, flags: 999)
    cuStreamDestroy = binding(lambda self, stream: None)
    cuStreamSynchronize = binding(lambda self, stream: self.note("wait"))
    cuPointerGetAttribute = binding(lambda self, attribute, pointer: self.find(pointer)[1])

    @binding
    def cuDeviceGetAttribute(self, name, ordinal):
        return DEVICES[ordinal][name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    @binding
    def cuCtxGetDevice(self):
        if not self.stack:
            raise Refusal(Status.CUDA_ERROR_INVALID_CONTEXT)
        return self.stack[-1]

    @binding
    def cuThreadExchangeStreamCaptureMode(self, mode):
        before, self.mode = self.mode, mode
        return before

    @binding
    def cuMemAlloc(self, size):
        self.note("allocate")
        return self.allocate(size, self.stack[-1]).ctypes.data

    @binding
    def cuMemFree(self, pointer):
        if not self.blocks.pop(pointer, None):
            raise Refusal(Status.CUDA_ERROR_INVALID_VALUE)
        self.log.append(("free",))

    @binding
    def cuMemsetD8Async(self, pointer, byte, size, stream):
        self.note("fill")
        self.bytes_at(pointer, size)[:] = byte

    @binding
    def cuMemcpyHtoD(self, pointer, source, size):
        self.note("copy", size)
        ctypes.memmove(self.bytes_at(pointer, size).ctypes.data, source, size)

    @binding
    def cuMemcpyDtoD(self, target, source, size):
        self.note("copy", size)
        self.bytes_at(target, size)[:] = self.bytes_at(source, size)

    @binding
    def cuMemcpyDtoH(self, target, pointer, size):
        self.note("copy", size)
        ctypes.memmove(target, self.bytes_at(pointer, size).ctypes.data, size)

    @binding
    def cuModuleLoadData(self, image):
        self.note("load")
        if b".version" not in image:
            raise Refusal(Status.CUDA_ERROR_INVALID_PTX)
        return self._handle((functions_in(image.decode()), self.stack[-1]))

    @binding
    def cuModuleLoadDataEx(self, image, count, options, values):
        message = b"ptxas application ptx input, line 1; fatal   : Missing .version directive\0"
        values[options.index("CU_JIT_ERROR_LOG_BUFFER")][: len(message)] = message
        raise Refusal(Status.CUDA_ERROR_INVALID_PTX)

    @binding
    def cuModuleGetFunction(self, module, name):
        functions, ordinal = self._handles[module]
        program, number = functions[name.decode()]
        return self._handle(
            SimpleNamespace(program=program, number=number, ordinal=ordinal, name=name, shared=0)
        )

    @binding
    def cuFuncSetAttribute(self, function, name, size):
        assert name.endswith("MAX_DYNAMIC_SHARED_SIZE_BYTES")
        if size > DEVICES[self.stack[-1]]["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]:
            raise Refusal(Status.CUDA_ERROR_INVALID_VALUE)
        self._handles[function].shared = size

    # Through addresses, from native code

    def cuGetProcAddress_v2(self, name, result, version, flags, outcome):
        word, count = ctypes.c_uint64, ctypes.c_uint32
        arguments = {
            "cuCtxGetCurrent": [word],
            "cuPointerGetAttribute": [word, count, word],
            "cuStreamGetCaptureInfo": [word] * 3,
            "cuStreamGetId": [word] * 2,
            "cuLaunchKernel": [word, *[count] * 7, word, word, word],
        }[name := name.decode()]

        def call(*given):
            try:
                getattr(self, f"native_{name}")(*given)
            except Refusal as refusal:
                return refusal.args[0]
            except Exception:  # ctypes would only print it, and report success
                traceback.print_exc()
                return Status.CUDA_ERROR_INVALID_VALUE
            return 0

        callback = self._callbacks.setdefault(
            name, ctypes.CFUNCTYPE(ctypes.c_int, *arguments)(call)
        )
        result.contents.value = ctypes.cast(callback, ctypes.c_void_p).value
        return 0

    def native_cuCtxGetCurrent(self, result):
        word_at(result).value = FIRST_CONTEXT + self.stack[-1] if self.stack else 0

    def native_cuPointerGetAttribute(self, result, attribute, pointer):
        assert attribute == 1
        word_at(result).value = FIRST_CONTEXT + self.find(pointer)[1]

    def native_cuStreamGetCaptureInfo(self, stream, status, identity):
        word_at(status, ctypes.c_int).value = stream in self.captures
        if identity and stream in self.captures:
            word_at(identity).value = self.captures[stream]

    def native_cuStreamGetId(self, stream, result):
        assert stream not in self.captures
        word_at(result).value = 1000 + stream

    def native_cuLaunchKernel(self, handle, *settings):
        function, (*shape, shared, stream, parameters, extra) = self._handles[handle], settings
        program, loop = function.program, function.program.launches[function.number]
        pointers, workspace, scalars = _parameters(program, parameters)
        assert not extra
        assert function.ordinal == self.stack[-1]
        sizes = dict(zip(program.symbols, scalars[-1].tolist() if scalars else (), strict=False))
        assert shape == [loop.count(sizes), 1, 1, *loop.threads, 1]
        assert b"unaligned" in function.name or not any(pointer % 16 for pointer in pointers)
        assert shared <= function.shared
        assert shared_layout(loop)[1] <= (shared or STATIC_SHARED_BYTES)
        launch = SimpleNamespace(
            program=program,
            ordinal=function.ordinal,
            stream=stream,
            pointers=pointers,
            workspace=workspace,
            shared=shared,
        )
        self.note("launch", launch)
        if workspace and function.number:  # it reads what the launch before it left there
            assert self._unfinished[workspace] == (pointers, function.number - 1)
        self._unfinished[workspace] = pointers, function.number
        # The simulator runs all launches at once. A kernel that keeps the GPU busy has no input.
        if len(pointers) > 1 and loop is program.launches[-1]:
            self._simulate(program, iter(pointers), iter(scalars))

    def _simulate(self, program, pointers, scalars):
        def memory(buffer):
            """If the call gives its own sizes, all that was allocated."""
            size = None if program.symbols else buffer.length * buffer.dtype.size
            found = self.bytes_at(next(pointers), size)
            return found[: found.size - found.size % buffer.dtype.size]

        arguments = [
            next(scalars) if b.scope == "scalars" else memory(b) for b in program.arguments
        ]
        try:
            simulate(program, arguments)
        except SimulationError:
            traceback.print_exc()
            self.fault = True  # as on a GPU, the next call reports it


def _parameters(program, address):
    """The arrays, the workspace and the scalars of a launch."""
    arrays = sum(buffer.scope != "scalars" for buffer in program.arguments)
    by_value = [buffer for buffer in program.arguments if buffer.scope == "scalars"]
    count = arrays + 1 + sum(buffer.length for buffer in by_value)
    words = [word_at(word_at(address + 8 * n).value).value for n in range(count)]
    rest = iter(words[arrays + 1 :])
    scalars = [
        np.array([next(rest) for _ in range(b.length)], np.uint64).view(b.dtype.numpy)
        for b in by_value
    ]
    return words[:arrays], words[arrays], scalars
