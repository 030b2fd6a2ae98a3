"""Measuring on this machine: workers build side by side, and then one of them times alone."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from autotune.compiler.binary import Binary
from autotune.compiler.errors import Error
from autotune.compiler.ranges import checked_at
from autotune.compiler.targets.cpu import usable_cores
from autotune.measure import jobs
from autotune.measure.jobs import Comparison, Failure, Task
from autotune.measure.references import users_references
from autotune.measure.timer import Timing
from autotune.measure.worker import Worker
from autotune.search_space.knobs import Config
from autotune.search_space.users import template_of

Result = TypeVar("Result")

MAX_WORKERS = 4  # each takes about 130 MB, and a batch has only a few builds for each
WORKER_CALLS = 1000  # LLVM leaks about 57 KiB a build, so workers are replaced
KEPT_BUILDS = 256
BUILD_SECONDS = 60.0
TRIAL_SECONDS = 10.0
SLOWEST_BYTES_PER_SECOND = 20e6  # a trial's limit grows with its bytes and its points at this rate
LONG_JOB = 20  # preparing and contests get this many times a trial's limit


class MeasureError(Error, RuntimeError):
    """The machinery failed, rather than a candidate."""


class LocalMeasurer:
    def __init__(self, task: Task) -> None:
        self.task, self._template = task, template_of(task.source or task.workload, task.target)
        workload, rows = task.workload, task.workload.rows
        ends = [checked_at(workload, count) for count in ((rows.low, rows.high) if rows else ())]
        self._checked = [(each, users_references(each)) for each in (workload, *ends)]
        self._workers: list[Worker | None] = [None] * min(usable_cores(), MAX_WORKERS)
        self._prepared: Worker | None = None
        self._built: dict[str, Binary | Failure] = {}  # contests need them again
        self._threads = ThreadPoolExecutor(len(self._workers))
        self._changing, self._closed = threading.Lock(), False
        workload = self._checked[-1][0]
        size = sum(array.nbytes for array in (*workload.inputs, *workload.outputs))
        size += sum(stage.points for stage in workload.definition.stages)
        self._trial_seconds = TRIAL_SECONDS + size / SLOWEST_BYTES_PER_SECOND

    def start(self) -> None:
        """Let the workers import while the caller does."""
        for place in range(len(self._workers)):
            self._worker(place)

    def build(self, configs: Sequence[Config]) -> list[Binary | Failure]:
        """Build on every core. Meanwhile the worker that times makes its inputs, if it has to."""
        if len(self._built) > KEPT_BUILDS:
            self._built.clear()
        waiting = deque(config for config in configs if _name(config) not in self._built)

        def drain(place: int) -> None:
            if place == 0:
                self._timing_worker()
            with suppress(IndexError):
                while True:
                    config = waiting.popleft()
                    self._built[_name(config)] = self._build(place, config)

        if waiting:  # or a worker that is due to be replaced would start up during a timing
            self.start()
            list(self._threads.map(drain, range(len(self._workers))))
        return [self._built[_name(config)] for config in configs]

    def check_and_time(self, binary: Binary, best: float) -> Timing | Failure:
        """A kernel much slower than `best` seconds is timed only briefly."""
        return self._timed(1, jobs.check_and_time, binary, best)

    def time_again(self, config: Config) -> Timing | Failure:
        """Time a config that has passed the checker."""
        return self._together(jobs.time_again, [config])

    def contest(self, configs: Sequence[Config], *, to_win: bool = False) -> list[Timing] | Failure:
        """Time configs that have passed the checker, taking turns."""
        return self._together(jobs.contest, configs, to_win)

    def share_of_ceiling(self, config: Config) -> tuple[float, float] | Failure:
        """For a config that has passed the checker: that share, and the noise in it."""
        return self._together(jobs.share_of_ceiling, [config])

    def compare(self, configs: Sequence[Config]) -> Comparison | Failure:
        """Check configs, and time them beside NumPy and the machine's ceilings."""
        return self._together(jobs.compare, configs)

    def close(self) -> None:
        with self._changing:
            self._closed = True
        workers = [worker for worker in self._workers if worker]
        for worker in workers:
            worker.kill()
        self._threads.shutdown()
        for worker in workers:
            worker.close()

    def _build(self, place: int, config: Config) -> Binary | Failure:
        """The template runs here, since it may be a user's code. A worker gets only its plan."""
        try:
            plan = self._template.plan(config)
        except Error as error:
            return Failure("error", str(error))
        return self._worker(place).call(BUILD_SECONDS, jobs.build, plan, self.task.target)

    def _together(
        self, job: Callable[..., Result], configs: Sequence[Config], *more: Any
    ) -> Result | Failure:
        built = self.build(configs)
        failure = next((each for each in built if isinstance(each, Failure)), None)
        return failure or self._timed(LONG_JOB, job, built, *more)

    def _timed(self, trials: int, job: Callable[..., Result], *args: Any) -> Result | Failure:
        return self._timing_worker().call(trials * self._trial_seconds, job, self.task, *args)

    def _timing_worker(self) -> Worker:
        worker = self._worker(0)
        if worker is not self._prepared:
            seconds = LONG_JOB * self._trial_seconds
            if failure := worker.call(seconds, jobs.prepare, self.task, self._checked):
                raise MeasureError(f"cannot make inputs for {self.task.workload}: {failure.reason}")
            self._prepared = worker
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


def _name(config: Config) -> str:
    return repr(sorted(config.items()))
