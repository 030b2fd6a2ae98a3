"""The little that we use of PyCUDA, CuPy and PyTorch's CUDA tensors, over the fake driver."""

import copy
import ctypes
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from tests.fake_cuda.libcuda import Refusal, Status

EVENT_MILLISECONDS = 0.03  # between any two events


def on_device(cuda, values, ordinal):
    """A NumPy copy of `values` that lies in the fake's memory."""
    block = cuda.allocate(max(values.nbytes, 1), ordinal)
    host = block[: values.nbytes].view(values.dtype).reshape(values.shape)
    host[...] = values
    return host


def fake_pycuda(cuda):
    """Its modules, by their names."""

    class Error(Exception):
        pass

    class OutOfMemory(Error):
        pass

    def checked(function, *arguments):
        try:
            return function(*arguments)
        except Refusal as refusal:
            (status,) = refusal.args
            kind = OutOfMemory if status is Status.CUDA_ERROR_OUT_OF_MEMORY else Error
            raise kind(status.name) from None

    class Allocation:
        pointer = 0

        def __init__(self, size):
            checked(cuda.note, "allocate")
            self.pointer = checked(cuda.allocate, size, cuda.stack[-1]).ctypes.data

        def __int__(self):
            return self.pointer

        def __del__(self):
            cuda.blocks.pop(self.pointer, None)

    class Event:
        def record(self):
            checked(cuda.note, "event")

        def query(self):
            return False

        def synchronize(self):
            checked(cuda.note, "wait")

        def time_till(self, end):
            return EVENT_MILLISECONDS

    class GPUArray:
        def __init__(self, shape, dtype, allocator=Allocation, gpudata=None):
            if not cuda.stack:  # it asks for the current device
                raise Error("cuCtxGetDevice failed")
            like = np.empty(shape, dtype)
            self.shape, self.dtype, self.strides = like.shape, like.dtype, like.strides
            self.size, self.nbytes, self.flags = like.size, like.nbytes, like.flags
            self.allocator = allocator
            self.gpudata = allocator(like.nbytes) if gpudata is None else gpudata

        @property
        def __cuda_array_interface__(self):
            return {"shape": self.shape, "typestr": self.dtype.str, "data": (self.ptr, False)}

        @property
        def ptr(self):
            return int(self.gpudata)

        def _view(self, change):
            """What `change` makes of it, over the same memory."""
            host, view = change(self._host()), copy.copy(self)
            view.shape, view.strides, view.flags = host.shape, host.strides, host.flags
            view.base, view.gpudata = self, host.ctypes.data
            return view

        def __getitem__(self, key):
            return self._view(lambda host: host[key])

        def transpose(self, order):
            return self._view(lambda host: host.transpose(order))

        def get(self):
            return self._host().copy()

        def _host(self):
            first = cuda.bytes_at(self.ptr, self.dtype.itemsize).view(self.dtype)
            return np.lib.stride_tricks.as_strided(first, self.shape, self.strides)

    def to_gpu(values):
        array = GPUArray(values.shape, values.dtype)
        ctypes.memmove(array.ptr, values.ctypes.data, values.nbytes)
        return array

    def device(ordinal):
        context = SimpleNamespace(push=lambda: cuda.stack.append(ordinal))
        return SimpleNamespace(retain_primary_context=lambda: context)

    driver = SimpleNamespace(
        Error=Error,
        MemoryError=OutOfMemory,
        Event=Event,
        Device=device,
        mem_alloc=Allocation,
        Context=SimpleNamespace(
            pop=lambda: cuda.stack.pop(), get_current=lambda: object() if cuda.stack else None
        ),
    )
    gpuarray = SimpleNamespace(GPUArray=GPUArray, to_gpu=to_gpu)
    return {
        "pycuda": SimpleNamespace(driver=driver, gpuarray=gpuarray),
        "pycuda.driver": driver,
        "pycuda.gpuarray": gpuarray,
    }


def fake_cupy(cuda):
    """`streams` has the current stream of each device."""
    streams = {}

    class ndarray:
        def __init__(self, host, ordinal):
            self.host, self.device = host, SimpleNamespace(id=ordinal)
            self.shape, self.dtype, self.flags = host.shape, host.dtype, host.flags
            self.strides = host.strides
            self.data = SimpleNamespace(ptr=host.ctypes.data, device_id=ordinal)

        def __getitem__(self, key):
            return ndarray(self.host[key], self.device.id)

        def __setitem__(self, key, values):
            self.host[key] = values.host

        def transpose(self, order):
            return ndarray(self.host.transpose(order), self.device.id)

        def copy(self, order):
            return asarray(self.host, self.device.id)

        def get(self):
            return self.host.copy()

    def current():
        return cuda.stack[-1] if cuda.stack else 0

    def asarray(values, ordinal=0):
        return ndarray(on_device(cuda, values, ordinal), ordinal)

    @contextmanager
    def device(ordinal):
        cuda.stack.append(ordinal)
        yield
        cuda.stack.pop()

    @contextmanager
    def stream(non_blocking):
        streams[0] = 55
        yield
        del streams[0]

    return SimpleNamespace(
        __spec__=None,
        ndarray=ndarray,
        asarray=asarray,
        streams=streams,
        empty=lambda shape, dtype: asarray(np.zeros(shape, dtype), current()),
        cuda=SimpleNamespace(
            Device=device,
            Stream=stream,
            get_current_stream=lambda n: SimpleNamespace(ptr=streams.get(n, 0)),
            runtime=SimpleNamespace(getDevice=current),
        ),
    )


def pose_as_cuda(torch, cuda, monkeypatch):
    """Make `tensor.cuda()` give a host tensor that says it is on GPU 0, as do all made from it."""

    class Posing(torch.Tensor):
        is_cuda, device = True, torch.device("cuda", 0)

        def data_ptr(self):
            storage = self.untyped_storage()
            if storage.nbytes():
                block = torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
                cuda.blocks[storage.data_ptr()] = block, 0
            return super().data_ptr()

        def cpu(self):
            return self.clone().as_subclass(torch.Tensor)

    monkeypatch.setattr(torch.Tensor, "cuda", lambda self: self.clone().as_subclass(Posing))
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda ordinal: 0, raising=False)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
