"""The workers of one machine. They build in parallel, and then one of them times alone."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from uuid import uuid4

from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget, usable_cores
from autotune.compiler.workloads.workload import Workload
from autotune.measure.checker.checker import BaseChecker
from autotune.measure.checker.memory import check_fits
from autotune.measure.errors import MeasureError
from autotune.measure.timing.runner import Built
from autotune.measure.waiting import announced
from autotune.measure.workers import jobs
from autotune.measure.workers.jobs import Failure, Task
from autotune.measure.workers.worker import Worker

Result = TypeVar("Result")
Item = TypeVar("Item")

MAX_WORKERS = 4  # each takes about 130 MB, and a batch has only a few builds for each
WORKER_CALLS = 1000  # LLVM leaks about 57 KiB a build, so workers are replaced
BUILD_SECONDS = 120.0
TRIAL_SECONDS = 10.0
# A trial's time limit grows with its bytes and loop iterations, at these rates a second. The GPU's
# rate allows ten runs of a schedule that has one warp on each multiprocessor.
SLOWEST_CPU_RATE, SLOWEST_GPU_RATE = 20e6, 4e9
LONG_JOB = 20  # preparing and contests get this many times a trial's limit


Builder = Callable[[Target], Built]


@dataclass(frozen=True)
class TaskSpec:
    """A task, the makers of its checkers, and the largest call that they check."""

    task: Task
    checkers: Sequence[Callable[[], BaseChecker]]
    largest: Workload
    name: str = field(default_factory=lambda: uuid4().hex)


def usual_trial_seconds(workload: Workload, target: Target) -> float:
    rate = SLOWEST_CPU_RATE if isinstance(target, CpuTarget) else SLOWEST_GPU_RATE
    return TRIAL_SECONDS + workload.work / rate


class WorkerPool:
    """Serves one task spec after another, and keeps the test inputs of the last."""

    def __init__(self, most: int = MAX_WORKERS) -> None:
        self._workers: list[Worker | None] = [None] * min(usable_cores(), most)
        self._prepared: tuple[Worker, str] | None = None
        self._threads = ThreadPoolExecutor(len(self._workers))
        self._changing, self._closed = threading.Lock(), False

    def start(self) -> None:
        """Start the workers now, so that their imports overlap with the caller's."""
        for place in range(len(self._workers)):
            self._worker(place)

    def build(
        self,
        spec: TaskSpec,
        items: Sequence[Item],
        builder_of: Callable[[Item], Builder | Failure],
    ) -> list[Built | Failure]:
        """Build on every core. Meanwhile the timing worker makes its test inputs, if it must."""
        waiting, built = deque(enumerate(items)), dict[int, Built | Failure]()

        def drain(place: int) -> None:
            if place == 0:
                self._timing_worker(spec)
            while waiting:
                with suppress(IndexError):
                    number, item = waiting.popleft()
                    builder, call = builder_of(item), self._worker(place).call
                    built[number] = (
                        builder
                        if isinstance(builder, Failure)
                        else _unless_machines_fault(
                            call(BUILD_SECONDS, builder, spec.task.target), spec
                        )
                    )

        self.start()
        list(self._threads.map(drain, range(len(self._workers))))
        return [built[number] for number in range(len(items))]

    def run(
        self, spec: TaskSpec, seconds: float, job: Callable[..., Result], *args: Any
    ) -> Result | Failure:
        """Run `job(task, *args)` on the timing worker, with a time limit."""
        result = self._timing_worker(spec).call(seconds, job, spec.task, *args)
        return _unless_machines_fault(result, spec)

    def close(self) -> None:
        with self._changing:
            self._closed = True
        workers = [worker for worker in self._workers if worker]
        for worker in workers:
            worker.kill()
        self._threads.shutdown()
        for worker in workers:
            worker.close()

    def _timing_worker(self, spec: TaskSpec) -> Worker:
        worker, task = self._worker(0), spec.task
        if self._prepared == (worker, spec.name):
            return worker
        self._prepared = None
        worker.call(TRIAL_SECONDS * LONG_JOB, jobs.forget)
        check_fits(spec.largest)
        with announced(
            f"computing NumPy's results for {task.workload.call}, to check kernels by. "
            "A time limit does not cut this short."
        ):
            # The host computes the references, whatever the target.
            seconds = LONG_JOB * (TRIAL_SECONDS + spec.largest.work / SLOWEST_CPU_RATE)
            failure = worker.call(seconds, jobs.prepare, task, spec.checkers)
        if failure:
            raise MeasureError(f"cannot make inputs for {task.workload}: {failure.reason}")
        self._prepared = worker, spec.name
        return worker

    def _worker(self, place: int) -> Worker:
        with self._changing:
            if self._closed:  # by Ctrl-C, while a build thread was still at work
                raise MeasureError("the workers are closed.")
            worker = self._workers[place]
            if worker and (not worker.alive or worker.calls >= WORKER_CALLS):
                worker.close()
                worker = None
            worker = self._workers[place] = worker or Worker()
            return worker


def _unless_machines_fault(result: Result, spec: TaskSpec) -> Result:
    """Raise for a failure that any config would have, so that none is stored as having it."""
    if isinstance(result, Failure) and result.status == "error" and result.from_outside:
        raise MeasureError(f"cannot measure {spec.task.workload}: {result.reason}")
    return result
