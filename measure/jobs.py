"""What runs inside a worker: building, checking and timing for one workload."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autotune.compiler.binary import Binary
from autotune.compiler.lowering import lower
from autotune.compiler.pipeline import compile_program
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workload import Workload
from autotune.measure.ceilings import Ceilings, measure_ceilings
from autotune.measure.checker import Checker
from autotune.measure.stations import station_for
from autotune.measure.timer import Run, Timer, Timing
from autotune.search_space.knobs import Config
from autotune.search_space.templates import template_for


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
    return compile_program(lower(plan), task.target)


def prepare(task: Task) -> None:
    """Make the inputs and references now, so that no candidate's time limit pays for them."""
    _bench(task)


def check_and_time(task: Task, binary: Binary, best: float) -> Timing | Failure:
    bench = _bench(task)
    return bench.check(binary) or bench.timer.time(bench.run(binary), best)


def time_again(task: Task, binaries: Sequence[Binary]) -> Timing:
    bench = _bench(task)
    return bench.timer.time(bench.run(*binaries))


def contest(task: Task, binaries: Sequence[Binary]) -> list[Timing]:
    bench = _bench(task)
    return bench.timer.contest([bench.run(binary) for binary in binaries])


def compare(task: Task, binaries: Sequence[Binary]) -> Comparison | Failure:
    bench, workload = _bench(task), task.workload
    if failure := next(filter(None, map(bench.check, binaries)), None):
        return failure
    runs = [bench.run(binary) for binary in binaries]
    ceilings, timings = measure_ceilings(bench.input, bench.station, bench.timer, runs)
    with warnings.catch_warnings(action="ignore"):
        host = bench.timer if isinstance(task.target, CpuTarget) else Timer()
        numpy = host.time(lambda: workload.operator.run_numpy((bench.input,), workload.options))
    return Comparison(timings, numpy, ceilings)


class _Bench:
    def __init__(self, task: Task) -> None:
        self.workload, self.station = task.workload, station_for(task.target)
        self.station.check_room(task.workload)
        self.checker = Checker(task.workload)
        self.timer = self.station.timer(self.station.evictor() if task.cache == "cold" else None)
        self.input = self.checker.probes[0].array
        self.output = np.empty(task.workload.output.shape, task.workload.output.dtype.numpy)

    def check(self, binary: Binary) -> Failure | None:
        fault = self.checker.fault(self.station.checkable(self.workload, binary))
        return Failure("wrong", fault) if fault else None

    def run(self, binary: Binary) -> Run:
        return self.station.timeable(self.workload, binary, self.input, self.output)


_bench = functools.lru_cache(maxsize=1)(_Bench)
