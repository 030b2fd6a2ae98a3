"""The worker's own processor as a device runner."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from threadpoolctl import threadpool_limits

from autotune.compiler.codegen.pipeline import compile_program
from autotune.compiler.ir.dtypes import Array
from autotune.compiler.ir.loopir import Program
from autotune.compiler.runtime.base import BaseKernel
from autotune.compiler.runtime.cpu.loader import load
from autotune.compiler.runtime.kernel import Kernel
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workloads.workload import Workload
from autotune.extern.operator import ExternBinary
from autotune.measure.checker.checker import BaseChecker
from autotune.measure.runners.weights import on_prepared_weights
from autotune.measure.timing.microbenchmarks import evictor
from autotune.measure.timing.runner import Built
from autotune.measure.timing.timer import Run, Timer


class CpuRunner:
    def __init__(self, target: CpuTarget, *, cold_weights: bool = False) -> None:
        self.target, self._evicted_bytes = target, target.caches[-1] if cold_weights else 0
        self._extern_kernel = functools.cache(self._loaded)  # since a library is never unloaded

    def check_room(self, workload: Workload) -> None:
        """Nothing to do: the tuner has already checked the host's memory."""

    def bind(self, program: Program, *arrays: Array) -> Run:
        call = load(compile_program(program, self.target), self.target.threads)
        return functools.partial(call, *arrays)

    def checking(self, checker: BaseChecker) -> Callable[[Built], str | None]:
        return lambda binary: checker.fault(self._kernel(checker.workload, binary, {}))

    def timeable(self, workload: Workload, binary: Built, arrays: Sequence[Array]) -> Run:
        inputs, outputs = arrays[: len(workload.inputs)], tuple(arrays[len(workload.inputs) :])
        out = outputs if workload.computation.several else outputs[0]
        kernel = self._kernel(workload, binary, {n: inputs[n] for n in workload.constants})
        if isinstance(binary, ExternBinary) and not binary.recipe.writes_out:
            return functools.partial(kernel, *inputs)
        return functools.partial(kernel, *inputs, out=out)

    def evictor(self) -> Run:
        program, arrays = evictor(self.target, self.target.caches[-1])
        return self.bind(program, *arrays)

    def timer(self, evict: Run | None) -> Timer:
        return Timer(evict)

    def _kernel(self, workload: Workload, binary: Built, weights: dict[int, Array]) -> BaseKernel:
        """The `weights`, by their places among the inputs, are packed once and not in each call."""
        if isinstance(binary, ExternBinary):
            return self._extern_kernel(workload, binary)
        call = load(binary, self.target.threads)
        if weights:
            call = on_prepared_weights(call, weights, self._evicted_bytes)
        return Kernel(workload, call, workload.sizes_of(binary.symbols))

    def _loaded(self, workload: Workload, binary: ExternBinary) -> BaseKernel:
        kernel = binary.recipe.kernel(workload, self.target, binary.code)
        if not binary.recipe.is_native:  # a worker starts with one BLAS thread
            threadpool_limits(self.target.threads)
        return kernel
