"""What runs inside a worker: building, checking and timing for one workload."""

from __future__ import annotations

import functools
import gc
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeGuard

import numpy as np
from threadpoolctl import threadpool_limits

from autotune.compiler.codegen.binary import Binary
from autotune.compiler.codegen.pipeline import compile_program
from autotune.compiler.errors import InvalidValueError, WrongResultError
from autotune.compiler.ir.source_locations import at_users_line
from autotune.compiler.lowering import lower
from autotune.compiler.operators.reductions import NumpyReduction
from autotune.compiler.runtime.arrays import aligned
from autotune.compiler.schedule.plan import Plan
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import COLD_WEIGHTS, CpuTarget
from autotune.compiler.workloads.workload import Workload
from autotune.extern.operator import ExternBinary
from autotune.measure.checker import Checker
from autotune.measure.checker.checker import BaseChecker
from autotune.measure.errors import MeasureError
from autotune.measure.runners import runner_for
from autotune.measure.timing.contention import Contention
from autotune.measure.timing.roofline import Roofline, measure_roofline
from autotune.measure.timing.runner import Built
from autotune.measure.timing.timer import Run, Timer, Timing, is_loser
from autotune.measure.workers.peers import Peer, checked_run

SHARE_OF_CACHE = 0.25  # of the last level, which weights share with activations and other programs
SUDDEN_DRIFT = 1.15  # if the baseline seems to have slowed by this factor, it is timed once more
BASELINE_SHARE = 0.05  # of the tuning time, at most; a user's default may be very slow


@dataclass(frozen=True)
class Task:
    """What is measured, and how."""

    workload: Workload
    target: Target
    cache: str = "warm"
    source: Workload | None = None  # the range or other shape whose space the configs come from


def cache_state(workload: Workload, target: Target, model_bytes: int) -> str:
    """The usual state for a workload, which may be a layer of a model with so many weights."""
    is_large = isinstance(target, CpuTarget) and model_bytes > target.caches[-1] * SHARE_OF_CACHE
    return COLD_WEIGHTS if is_large and workload.constants else target.usual_cache


@dataclass(frozen=True)
class Failure:
    status: str  # "wrong", "crashed", "timeout" or "error"
    reason: str
    from_outside: bool = False  # the machine's state caused it, whatever the code

    @property
    def is_kernels_fault(self) -> bool:
        """Whether the kernel is surely at fault, rather than a busy machine or an OOM killer."""
        return self.status == "wrong" or (self.status == "crashed" and not self.from_outside)


@dataclass(frozen=True)
class Baseline:
    """The default and its first time, to tell how a device's speed has drifted since."""

    binary: Built
    seconds: float
    batch: int  # identifies the batch; the baseline is timed at most once for each


@dataclass(frozen=True)
class Comparison:
    """Kernels beside NumPy and the machine's limits, from one run."""

    kernels: list[Timing]
    numpy: Timing | None  # None if NumPy lacks the operator
    roofline: Roofline
    slowdown: float = 1.0  # other programs may have made them up to this much slower
    peers: dict[Peer, Timing] = field(default_factory=dict)


def build(plan: Plan, target: Target) -> Binary:
    return compile_program(lower(plan), target)


def prepare(task: Task, checkers: Sequence[Callable[[], BaseChecker]]) -> None:
    """Make the inputs and their bounds now, so that no candidate's time limit pays for them.

    The task's own workload comes first, and then any other sizes that its code must be right at.
    """
    bench = _bench(task)
    bench.checker, *others = (make() for make in checkers)
    bench.checks = {each: bench.runner.checking(each) for each in (bench.checker, *others)}


def forget() -> None:
    """Free the last task's arrays."""
    _bench.cache_clear()
    gc.collect()


def check(task: Task, binary: Built) -> Failure | None:
    return _bench(task).check(binary)


def check_and_time(
    task: Task, binary: Built, best: float, baseline: Baseline | None = None
) -> Timing | Failure:
    bench = _bench(task)
    if failure := bench.check(binary):
        return failure
    drift = bench.drift_by(baseline) if baseline else 1.0
    # A user's configs may be many times as slow as their best, and the check has shown how slow.
    checked = bench.checker.fastest_run
    is_warm_c = task.workload.is_extern and not _is_python(binary) and task.cache == "warm"
    if is_warm_c and checked < math.inf and is_loser(checked, best * drift):
        return Timing((checked,), drift=drift)
    timing = bench.timer.time(bench.run(binary), best * drift)
    bench.check_on_time([timing])
    return replace(timing, drift=drift)


def contest(task: Task, binaries: Sequence[Built], to_win: bool) -> list[Timing]:
    """Time the binaries interleaved. If the first one loses, measure the contention too."""
    bench = _bench(task)
    timings = bench.timer.contest([bench.run(binary) for binary in binaries], to_win=to_win)
    bench.check_on_time(timings)
    if not any(timing.beats(timings[0]) for timing in timings[1:]):
        return timings
    slowdown = bench.contention.slowdown()
    return [replace(timing, slowdown=slowdown) for timing in timings]


def share_of_ceiling(task: Task, binaries: Sequence[Built]) -> tuple[float, float]:
    """The fraction of the roofline that a kernel reaches, and the relative noise of its timing."""
    bench = _bench(task)
    roofline, (timing,) = bench.roofline([bench.run(*binaries)])
    return roofline.seconds_for(task.workload) / timing.seconds, timing.spread / timing.seconds


def check_peer(task: Task, peer: Peer) -> Failure | None:
    run = _bench(task).peer_run(peer)
    return run if isinstance(run, Failure) else None


def compare(
    task: Task, binaries: Sequence[Built], with_numpy: bool = True, peers: Sequence[Peer] = ()
) -> Comparison | Failure:
    bench, workload = _bench(task), task.workload
    if failure := next(filter(None, map(bench.check, binaries)), None):
        return failure
    runs = [bench.run(binary) for binary in binaries]
    for run in map(bench.peer_run, peers):
        if isinstance(run, Failure):
            return run
        runs.append(run)
    inputs, operator, numpy = bench.checker.test_inputs[0].arrays, workload.operator, None
    roofline, timings = bench.roofline(runs)
    if with_numpy and isinstance(operator, NumpyReduction):
        with warnings.catch_warnings(action="ignore"):
            host = bench.timer if isinstance(task.target, CpuTarget) else Timer()
            numpy = host.time(lambda: getattr(np, operator.name)(*inputs, **workload.options))
    ours, theirs = timings[: len(binaries)], dict(zip(peers, timings[len(binaries) :], strict=True))
    return Comparison(ours, numpy, roofline, bench.contention.slowdown(), theirs)


class _Bench:
    """A worker's state for one task: its runner, timer, test inputs and outputs."""

    def __init__(self, task: Task) -> None:
        self._peer_runs: dict[Peer, Run | Failure] = {}
        self.workload, self.runner = task.workload, runner_for(task.target, task.cache)
        self.runner.check_room(task.workload)
        self._baseline: Baseline | None = None
        self._drift, self._drift_due = 1.0, 0.0
        self._called: set[ExternBinary] = set()  # Python functions, whose JIT compilers are done
        is_cpu = isinstance(task.target, CpuTarget)  # a GPU's weights go cold with all the rest
        evicts = task.cache == "cold" or (task.cache == COLD_WEIGHTS and not is_cpu)
        self.timer = self.runner.timer(self.runner.evictor() if evicts else None)
        self.outputs = [aligned(each.shape, each.dtype.numpy) for each in task.workload.outputs]
        for output in self.outputs:
            output.fill(0)  # untouched pages would all map to the one zero page

    @functools.cached_property
    def checker(self) -> BaseChecker:
        return Checker(self.workload)

    @functools.cached_property
    def checks(self) -> dict[BaseChecker, Callable[[Built], str | None]]:
        return {self.checker: self.runner.checking(self.checker)}

    @functools.cached_property
    def contention(self) -> Contention:
        return Contention(self.runner)

    def roofline(self, beside: Sequence[Run]) -> tuple[Roofline, list[Timing]]:
        data = max(
            [*self.checker.test_inputs[0].arrays, *self.outputs], key=lambda array: array.nbytes
        )
        roofline, timings = measure_roofline(self.workload, data, self.runner, self.timer, beside)
        self.check_on_time(timings)
        return roofline, timings

    def check(self, binary: Built) -> Failure | None:
        for checker, check in self.checks.items():
            try:
                with self._calling(binary):
                    fault = check(binary)
            except WrongResultError as error:
                fault = str(error)
            if fault:
                size = "" if checker is self.checker else f"for {checker.workload}, "
                return Failure("wrong", size + fault)
        return None

    def run(self, binary: Built) -> Run:
        arrays = [*self.checker.test_inputs[0].arrays, *self.outputs]
        run = self.runner.timeable(self.checker.workload, binary, arrays)
        if _is_python(binary) and binary not in self._called:  # another worker has checked it
            with self._calling(binary):
                run()
        return run

    def drift_by(self, baseline: Baseline) -> float:
        """The device's slowdown. It is measured for each batch, unless that would take too long."""
        if baseline != self._baseline and (start := time.monotonic()) >= self._drift_due:
            run = self.run(baseline.binary)
            drifts = (self.timer.time(run).seconds / baseline.seconds for _ in range(2))
            now = next(drifts)  # a moment's disturbance would make the whole batch look fast
            self._drift = min(now, *drifts) if now > SUDDEN_DRIFT * self._drift else now
            self._baseline = baseline
            self._drift_due = start + (time.monotonic() - start) / BASELINE_SHARE
        return self._drift

    def check_on_time(self, timings: Sequence[Timing]) -> None:
        """A Python function may make the GPU wait for the host, and that is part of its time."""
        if not self._called and any(timing.late for timing in timings):
            raise MeasureError(
                "the GPU kept waiting for the host to queue launches, so their times would include "
                "the host's. Stop any profiler or debugger, and whatever keeps all cores busy."
            )

    def peer_run(self, peer: Peer) -> Run | Failure:
        if peer not in self._peer_runs:
            run, target = checked_run(peer, self.checker), self.runner.target
            self._peer_runs[peer] = Failure("wrong", run) if isinstance(run, str) else run
            # A worker starts with one BLAS thread, and a peer may have as many as our kernels.
            assert isinstance(target, CpuTarget)
            threadpool_limits(target.threads)
        return self._peer_runs[peer]

    @contextmanager
    def _calling(self, binary: Built) -> Iterator[None]:
        """Whatever a user's function raises, a lack of memory too, fails only its own trial."""
        if not _is_python(binary):
            yield
            return
        self._called.add(binary)
        try:
            with at_users_line():
                yield
        except MemoryError as error:
            raise InvalidValueError(str(error)) from None


def _is_python(binary: Built) -> TypeGuard[ExternBinary]:
    return isinstance(binary, ExternBinary) and not binary.recipe.is_native


_bench = functools.lru_cache(maxsize=1)(_Bench)
