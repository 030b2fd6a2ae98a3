"""Where a worker runs kernels: its own processor, or a GPU."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from autotune.compiler.binary import Binary
from autotune.compiler.cuda.driver import open_device
from autotune.compiler.cuda.launcher import launcher_for
from autotune.compiler.dtypes import Array
from autotune.compiler.errors import OutOfMemoryError
from autotune.compiler.loopir import Program
from autotune.compiler.pipeline import compile_program
from autotune.compiler.runtime.kernel import Kernel
from autotune.compiler.runtime.loader import load
from autotune.compiler.runtime.packing import frozen
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.targets.cuda import CudaTarget
from autotune.compiler.workload import Workload
from autotune.measure.timer import EventTimer, Run, Timer
from autotune.measure.yardsticks import multiplier, reader

EVICTION_FACTOR = 3  # times the last cache, since not every line that is read replaces an old one
MAX_EVICTION_BYTES = 512 << 20
STALL_TURNS = 512  # about 0.1 ms of multiply-adds on a large GPU


class Station(Protocol):
    @property
    def target(self) -> Target: ...

    def check_room(self, workload: Workload) -> None:
        """Refuse a workload that the device's own memory cannot hold."""

    def bind(self, program: Program, *arrays: Array) -> Run:
        """A run of `program` on these arrays, or on the device's copies of them."""

    def checkable(self, workload: Workload, binary: Binary) -> Callable[..., object]:
        """`kernel(x, out=y)`. Whatever it does to `x`, or around `y`, shows in those arrays."""

    def timeable(self, workload: Workload, binary: Binary, arrays: Sequence[Array]) -> Run:
        """A run on these inputs and then outputs."""

    def evictor(self) -> Run:
        """A run that leaves nothing else in the caches."""

    def timer(self, evict: Run | None) -> Timer: ...


def station_for(target: Target) -> Station:
    return CpuStation(target) if isinstance(target, CpuTarget) else GpuStation(target)


def _rows(workload: Workload, binary: Binary) -> tuple[int, ...]:
    """Their number, if the code takes it."""
    return workload.output.shape[: binary.batched]


def _numbers(workload: Workload, binary: Binary) -> list[float]:
    """What a launch takes by value."""
    return [*workload.scalars.values(), *_rows(workload, binary)]


def _evictor(station: Station, cache_bytes: int) -> Run:
    # It reads, because lines left dirty would be written back during the timing.
    words = np.ones(min(EVICTION_FACTOR * cache_bytes, MAX_EVICTION_BYTES) // 4, np.uint32)
    return station.bind(reader(words.size, station.target), words, np.empty(1, np.uint32))


class CpuStation:
    def __init__(self, target: CpuTarget) -> None:
        self.target = target

    def check_room(self, workload: Workload) -> None:
        """The tuner has checked the host's memory."""

    def bind(self, program: Program, *arrays: Array) -> Run:
        call = load(compile_program(program, self.target), self.target.threads)
        return functools.partial(call, *arrays)

    def checkable(self, workload: Workload, binary: Binary) -> Callable[..., object]:
        return Kernel(workload, load(binary, self.target.threads), *_rows(workload, binary))

    def timeable(self, workload: Workload, binary: Binary, arrays: Sequence[Array]) -> Run:
        inputs, outputs = arrays[: -binary.outputs], tuple(arrays[-binary.outputs :])
        inputs = [frozen(a) if n in workload.constants else a for n, a in enumerate(inputs)]
        out = outputs if workload.computation.several else outputs[0]
        return functools.partial(self.checkable(workload, binary), *inputs, out=out)

    def evictor(self) -> Run:
        return _evictor(self, self.target.caches[-1])

    def timer(self, evict: Run | None) -> Timer:
        return Timer(evict)


class GpuStation:
    """For a worker: it keeps the memory that it takes until the process ends."""

    def __init__(self, target: CudaTarget) -> None:
        self.target, self.device = target, open_device(target.ordinal or 0)
        self._copies: dict[tuple[int, int], tuple[Array, int]] = {}
        self._launcher = functools.partial(launcher_for, self.device)

    def check_room(self, workload: Workload) -> None:
        # For timing, for checking, and for the ceilings.
        needed = 4 * sum(array.nbytes for array in (*workload.inputs, *workload.outputs))
        needed += EVICTION_FACTOR * self.target.l2_bytes
        with self.device.current():
            free = self.device.free_bytes()
        if needed > free:
            raise OutOfMemoryError(
                f"measuring it needs about {needed / 1e9:,.1f} GB on GPU {self.device.ordinal}, "
                f"and {free / 1e9:,.1f} GB is free."
            )

    def bind(self, program: Program, *arrays: Array) -> Run:
        return self._bound(compile_program(program, self.target), *arrays)

    def checkable(self, workload: Workload, binary: Binary) -> Callable[..., object]:
        def kernel(*inputs: Array, out: Any) -> None:
            device, outputs = self.device, out if workload.computation.several else [out]
            hosts = [*inputs, *(output.base for output in outputs)]  # with their guard zones
            with device.current():
                copies = [self._copy_of(host) for host in hosts]
                for copy, host in zip(copies, hosts, strict=True):
                    device.upload(copy, host)
                inside = (
                    a.ctypes.data - h.ctypes.data
                    for a, h in zip([*inputs, *outputs], hosts, strict=True)
                )
                pointers = list(map(operator.add, copies, inside))
                self._launcher(binary).launch(pointers, 0, _numbers(workload, binary))
                for copy, host in zip(copies, hosts, strict=True):
                    device.download(host, copy)

        return kernel

    def timeable(self, workload: Workload, binary: Binary, arrays: Sequence[Array]) -> Run:
        return functools.partial(self._bound(binary, *arrays), 0, _numbers(workload, binary))

    def evictor(self) -> Run:
        return _evictor(self, self.target.l2_bytes)

    def timer(self, evict: Run | None) -> Timer:
        program, _ = multiplier(self.target, STALL_TURNS)
        stall = self.bind(program, np.ones(program.arguments[0].length, np.float32))
        return EventTimer(self.device, stall, evict)

    def _bound(self, binary: Binary, *arrays: Array) -> Callable[..., object]:
        """The run must be called with the device current, as the timer does."""
        with self.device.current():
            pointers = [self._copy_of(array) for array in arrays]
            return functools.partial(self._launcher(binary).launch, pointers)

    def _copy_of(self, array: Array) -> int:
        place = (array.ctypes.data, array.nbytes)
        if place not in self._copies:  # the array is kept, so that its address is not reused
            self._copies[place] = array, self.device.lasting_zeros(max(array.nbytes, 1))
            self.device.upload(self._copies[place][1], array)
        return self._copies[place][1]
