"""A stand-in for PyCUDA and cuda-bindings: host memory, and the simulator for launches.

It tests our own logic around CUDA, and refuses what CUDA's documentation forbids. It is no
evidence about a real driver; the tests marked `gpu` are.
"""

import ctypes
import re
import threading
from types import SimpleNamespace

import numpy as np

from autotune.compiler.cuda.simulator import simulate


class FakeError(Exception):
    pass


class FakeCuda:
    """Both libraries in one object. `log` has every allocation, wait, event and launch."""

    Error, MemoryError = FakeError, MemoryError
    CUpointer_attribute = SimpleNamespace(
        CU_POINTER_ATTRIBUTE_CONTEXT="context", CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL="ordinal"
    )
    CUstreamCaptureMode = SimpleNamespace(CU_STREAM_CAPTURE_MODE_RELAXED="relaxed")
    device_attribute = SimpleNamespace(
        MULTIPROCESSOR_COUNT=2,
        MAX_THREADS_PER_MULTIPROCESSOR=1024,
        MAX_THREADS_PER_BLOCK=512,
        MAX_SHARED_MEMORY_PER_BLOCK=32 << 10,
        MAX_GRID_DIM_X=2**31 - 1,
        L2_CACHE_SIZE=16 << 10,
    )

    def __init__(self, capabilities=((9, 0), (8, 0))):
        self.capabilities, self.programs, self.log = capabilities, {}, []
        self.blocks, self.captures, self.fault, self.mode = [], {}, False, "global"
        self._thread = threading.local()
        self.Device = lambda ordinal: SimpleNamespace(
            name=lambda: f"Fake {ordinal}",
            pci_bus_id=lambda: f"0000:0{ordinal}:00.0",
            compute_capability=lambda: capabilities[ordinal],
            get_attribute=lambda value: value,
            retain_primary_context=lambda: SimpleNamespace(
                handle=100 + ordinal, push=lambda: self.stack.append(ordinal)
            ),
        )
        self.Device.count = lambda: len(capabilities)
        self.Context = SimpleNamespace(pop=lambda: self.stack.pop())

    @property
    def stack(self):
        return self._thread.__dict__.setdefault("stack", [])

    def note(self, *event):
        if not self.stack:
            raise FakeError("no current context")
        if self.fault:
            raise FakeError("an illegal memory access was encountered")
        if self.captures and event[0] != "launch" and self.mode != "relaxed":
            raise FakeError(f"{event[0]} is not permitted when a stream is capturing")
        self.log.append(event)

    def launches(self):
        return [event[1] for event in self.log if event[0] == "launch"]

    def allocate(self, size, ordinal):
        block = np.full(size, 0xCD, np.uint8)
        self.blocks.append((block, ordinal))
        return block.ctypes.data

    def owner(self, pointer):
        return next(o for b, o in self.blocks if 0 <= pointer - b.ctypes.data < b.size)

    def bytes_at(self, pointer, size):
        assert size == 0 or self.owner(pointer) == self.owner(pointer + size - 1) == self.stack[-1]
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(pointer))

    def bytes_from(self, pointer, buffer, batched):
        """A buffer; or if the call says how many rows it has, all that was allocated."""
        (block,) = (b for b, _ in self.blocks if 0 <= pointer - b.ctypes.data < b.size)
        room = block.ctypes.data + block.size - pointer
        return self.bytes_at(pointer, room if batched else buffer.length * buffer.dtype.size)

    # PyCUDA

    def mem_alloc(self, size):
        _, pointer = self.cuMemAlloc(size)
        return type("Allocation", (int,), {"free": lambda _: self.note("free")})(pointer)

    def mem_get_info(self):
        return 1 << 30, 1 << 30

    def memcpy_htod(self, pointer, array):
        self.note("copy")
        self.bytes_at(pointer, array.nbytes)[:] = array

    def memcpy_dtoh(self, array, pointer):
        self.note("copy")
        array[:] = self.bytes_at(pointer, array.nbytes)

    def memset_d8_async(self, pointer, value, size, stream):
        self.bytes_at(pointer, size)[:] = value

    def Stream(self, flags):
        return SimpleNamespace(synchronize=lambda: self.note("wait"))

    def Event(self):
        return SimpleNamespace(
            record=lambda: self.note("event"),
            query=lambda: False,
            synchronize=lambda: self.note("wait"),
            time_till=lambda _: 0.01,
        )

    # cuda-bindings

    def cuCtxGetDevice(self):
        return (0, self.stack[-1]) if self.stack else (201, None)

    def cuPointerGetAttribute(self, attribute, pointer):
        return 0, self.owner(pointer) + 100 * (attribute == "context")

    def cuMemAlloc(self, size):
        self.note("allocate")
        return 0, self.allocate(size, self.stack[-1])

    def cuModuleLoadData(self, image):
        self.note("load")
        return 0, (self.programs[image.removesuffix(b"\0")], self.stack[-1])

    def cuModuleGetFunction(self, module, name):
        return 0, (*module, name)

    def cuStreamGetCaptureInfo(self, stream):
        return 0, int(stream in self.captures), self.captures.get(stream, 0), None, None, 0

    def cuThreadExchangeStreamCaptureMode(self, mode):
        before, self.mode = self.mode, mode
        return 0, before

    def cuStreamGetId(self, stream):
        assert stream not in self.captures
        return 0, 1000 + stream

    def cuLaunchKernel(self, function, *settings):
        (program, ordinal, name), (*shape, _, stream, (values, kinds), _) = function, settings
        *pointers, workspace = values[: kinds.count(ctypes.c_void_p)]
        scalars = values[len(pointers) + 1 :]
        entry, number = re.fullmatch(rb"(\D+)(\d*)", name).groups()
        loop = program.launches[int(number or 0)]
        assert ordinal == self.stack[-1]
        assert shape == [loop.count(scalars[-1] if loop.batch else 0), 1, 1, *loop.threads, 1]
        assert entry == b"kernel_unaligned" or not any(pointer % 16 for pointer in pointers)
        launch = SimpleNamespace(
            program=program, ordinal=ordinal, stream=stream, pointers=pointers, workspace=workspace
        )
        self.note("launch", launch)
        # The simulator runs all launches at once. A kernel that keeps the GPU busy has no input.
        if len(pointers) > 1 and loop is program.launches[-1]:
            places = iter(pointers)
            arguments = [
                np.array(scalars[-1:] if b.name == "$rows" else scalars[: b.length], b.dtype.numpy)
                if b.scope == "scalars"
                else self.bytes_from(next(places), b, loop.batch)
                for b in program.arguments
            ]
            simulate(program, arguments)
        return (0,)


def array_library(cuda):
    """The little of CuPy that we use."""
    streams = {}

    class ndarray:
        def __init__(self, host, ordinal):
            self.host, self.device = host, SimpleNamespace(id=ordinal)
            self.shape, self.dtype, self.flags = host.shape, host.dtype, host.flags
            self.strides = host.strides
            self.data = SimpleNamespace(ptr=host.ctypes.data)

        def __getitem__(self, key):
            return ndarray(self.host[key], self.device.id)

        def __setitem__(self, key, values):
            self.host[key] = values.host

        def transpose(self, order):
            return ndarray(self.host.transpose(order), self.device.id)

        def copy(self, order):
            return asarray(self.host, self.device.id)

    def asarray(values, ordinal=0):
        cuda.allocate(max(values.nbytes, 1), ordinal)
        host = cuda.blocks[-1][0][: values.nbytes].view(values.dtype).reshape(values.shape)
        host[...] = values
        return ndarray(host, ordinal)

    class Device:
        def __init__(self, ordinal):
            self.ordinal = ordinal

        def __enter__(self):
            cuda.stack.append(self.ordinal)

        def __exit__(self, *_):
            cuda.stack.pop()

    return SimpleNamespace(
        ndarray=ndarray,
        asarray=asarray,
        streams=streams,
        empty=lambda shape, dtype: asarray(np.zeros(shape, dtype), cuda.stack[-1]),
        cuda=SimpleNamespace(
            Device=Device, get_current_stream=lambda n: SimpleNamespace(ptr=streams.get(n, 0))
        ),
    )
