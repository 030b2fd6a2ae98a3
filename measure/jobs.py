"""What runs inside a worker: building, checking and timing for one workload."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autotune.compiler.pipeline import compile_plan
from autotune.compiler.runtime.kernel import Kernel
from autotune.compiler.runtime.loader import Binary
from autotune.compiler.target import Target
from autotune.compiler.workload import Workload
from autotune.measure.ceilings import Ceilings, measure_ceilings, reader
from autotune.measure.checker import Checker
from autotune.measure.timer import Run, Timer, Timing
from autotune.search_space.knobs import Config
from autotune.search_space.templates import template_for

MAX_EVICTION_BYTES = 512 << 20


@dataclass(frozen=True)
class Task:
    """What is measured, and how."""

    workload: Workload
    target: Target
    cache: str = "warm"


@dataclass(frozen=True)
class Failure:
    status: str  # "wrong", "crashed", "timeout" or "error"
    reason: str


@dataclass(frozen=True)
class Comparison:
    """Kernels beside NumPy and the machine's limits, from one run."""

    kernels: list[Timing]
    numpy: Timing
    ceilings: Ceilings


def build(task: Task, config: Config) -> Binary:
    plan = template_for(task.workload.definition, task.target).plan(config)
    return compile_plan(plan, task.target)


def prepare(task: Task) -> None:
    """Make the inputs and references now, so that no candidate's time limit pays for them."""
    _bench(task)


def check_and_time(task: Task, binary: Binary, best: float) -> Timing | Failure:
    bench = _bench(task)
    kernel = bench.load(binary)
    if fault := bench.checker.fault(kernel):
        return Failure("wrong", fault)
    return bench.timer.time(bench.run(kernel), best)


def contest(task: Task, binaries: Sequence[Binary]) -> list[Timing]:
    bench = _bench(task)
    return bench.timer.contest([bench.run(bench.load(binary)) for binary in binaries])


def compare(task: Task, binaries: Sequence[Binary]) -> Comparison | Failure:
    bench, workload = _bench(task), task.workload
    kernels = [bench.load(binary) for binary in binaries]
    if fault := next(filter(None, map(bench.checker.fault, kernels)), None):
        return Failure("wrong", fault)
    data = bench.checker.probes[0].array
    ceilings, timings = measure_ceilings(data, task.target, bench.timer, [*map(bench.run, kernels)])
    with warnings.catch_warnings(action="ignore"):
        numpy = bench.timer.time(lambda: workload.operator.run_numpy((data,), workload.options))
    return Comparison(timings, numpy, ceilings)


class _Bench:
    def __init__(self, task: Task) -> None:
        self.task, self.checker, self.timer = task, Checker(task.workload), Timer()
        self.output = np.empty(task.workload.output.shape, task.workload.output.dtype.numpy)
        if task.cache == "cold":  # every thread reads, so every core's own caches are emptied
            size = min(3 * task.target.caches[-1], MAX_EVICTION_BYTES)
            self.timer = Timer(evict=reader(np.ones(size, np.uint8), task.target))

    def load(self, binary: Binary) -> Kernel:
        return Kernel(self.task.workload, binary, self.task.target.threads)

    def run(self, kernel: Kernel) -> Run:
        return functools.partial(kernel, self.checker.probes[0].array, out=self.output)


_bench = functools.lru_cache(maxsize=1)(_Bench)
