"""A GPU as the place where a worker runs kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from autotune.compiler.codegen.binary import Binary
from autotune.compiler.codegen.pipeline import compile_program
from autotune.compiler.errors import OutOfMemoryError, ScheduleError
from autotune.compiler.ir.dtypes import Array
from autotune.compiler.ir.loopir import Program
from autotune.compiler.runtime.cuda.driver import Device, open_device
from autotune.compiler.runtime.cuda.launcher import Launchable
from autotune.compiler.runtime.cuda.pycuda_context import import_pycuda
from autotune.compiler.targets.cuda import CudaTarget
from autotune.compiler.workloads.workload import Workload
from autotune.extern.operator import ExternBinary
from autotune.measure.checker.checker import BaseChecker
from autotune.measure.runners.gpu.buffers import DeviceBuffer, LoadedKernel, Mirror, bound
from autotune.measure.runners.gpu.checker import DeviceChecker
from autotune.measure.runners.gpu.timer import EventTimer
from autotune.measure.timing.microbenchmarks import EVICTION_FACTOR, evictor, fma_loop
from autotune.measure.timing.runner import Built
from autotune.measure.timing.timer import Run, Timer

STALL_ITERATIONS = 512  # about 0.1 ms of multiply-adds on a large GPU
KEPT_KERNELS = 4  # kept loaded with their workspaces: a trial's own, and the baseline's
WORKSPACE_ROOM = 256 << 20  # bytes that must be free for those workspaces


class GpuRunner:
    """Runs kernels on one GPU. Memory is freed with the runner, or with the run that uses it."""

    def __init__(self, target: CudaTarget) -> None:
        self.target, self.device = target, open_device(target.ordinal or 0)
        import_pycuda()
        self._mirror = Mirror(self.device)
        self._ours = functools.lru_cache(KEPT_KERNELS)(functools.partial(_loaded, self.device))
        self._extern = functools.cache(self._launcher)  # since a module is never unloaded
        self._timed: list[DeviceBuffer] = []  # held, so that the next run finds them on the device

    def check_room(self, workload: Workload) -> None:
        # A lower bound: the timed arrays, two sets of test inputs with bounds, and the roofline's.
        needed = 4 * sum(array.nbytes for array in (*workload.inputs, *workload.outputs))
        needed += EVICTION_FACTOR * self.target.l2_bytes + WORKSPACE_ROOM
        with self.device.current():
            free = self.device.free_bytes()
        if needed > free:
            raise OutOfMemoryError(
                f"measuring it needs at least {needed / 1e9:,.1f} GB on GPU {self.device.ordinal}, "
                f"and {free / 1e9:,.1f} GB is free."
            )

    def bind(self, program: Program, *arrays: Array) -> Run:
        kernel = LoadedKernel(self.device, compile_program(program, self.target))
        return bound(kernel, [*map(self._mirror.copy_of, arrays)])

    def checking(self, checker: BaseChecker) -> Callable[[Built], str | None]:
        on_device = DeviceChecker(checker, self._mirror, self.target)
        return lambda binary: on_device.fault(
            self._kernel(checker.workload, binary), _scalars(checker.workload, binary)
        )

    def timeable(self, workload: Workload, binary: Built, arrays: Sequence[Array]) -> Run:
        self._timed = [*map(self._mirror.copy_of, arrays)]
        makes_results = isinstance(binary, ExternBinary) and not binary.recipe.writes_out
        buffers = self._timed[: len(workload.inputs)] if makes_results else self._timed
        return bound(self._kernel(workload, binary), buffers, _scalars(workload, binary))

    def evictor(self) -> Run:
        program, arrays = evictor(self.target, self.target.l2_bytes)
        return self.bind(program, *arrays)

    def timer(self, evict: Run | None) -> Timer:
        program, _ = fma_loop(self.target, STALL_ITERATIONS)
        stall = self.bind(program, np.ones(program.arguments[0].length, np.float32))
        return EventTimer(self.device, stall, evict)

    def _kernel(self, workload: Workload, binary: Built) -> Launchable:
        return self._ours(binary) if isinstance(binary, Binary) else self._extern(workload, binary)

    def _launcher(self, workload: Workload, binary: ExternBinary) -> Launchable:
        return binary.recipe.launcher(workload, self.device, binary.code)


def _loaded(device: Device, binary: Binary) -> LoadedKernel:
    try:
        return LoadedKernel(device, binary)
    except OutOfMemoryError:
        if binary.workspace_bytes <= WORKSPACE_ROOM:  # so something else has taken the memory
            raise
        raise ScheduleError(
            f"its workspace of {binary.workspace_bytes / 1e9:,.1f} GB does not fit on the GPU."
        ) from None


def _scalars(workload: Workload, binary: Built) -> list[float]:
    """The arguments that a launch takes by value."""
    sizes = workload.sizes_of(binary.symbols) if isinstance(binary, Binary) else ()
    return [*map(float, workload.scalars.values()), *sizes]
