"""Builds a model's kernels on all cores. Lowering is Python, so that takes processes."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import NamedTuple

from autotune.compiler.codegen.binary import Binary
from autotune.compiler.runtime.binaries import binary_of, stored_binary
from autotune.compiler.schedule.plan import Plan
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import usable_cores
from autotune.measure.workers.pool import BUILD_SECONDS
from autotune.measure.workers.worker import Worker

KERNELS_PER_WORKER = 12  # which take about twice as long to build as a worker takes to start
MAX_WORKERS = 15  # each takes about 130 MB


class _Job(NamedTuple):
    plan: Plan
    result: Future[Binary | None]  # None if a worker failed


class KernelBuilder:
    """Workers take the plans that were added first, and the caller takes the last."""

    def __init__(self, target: Target) -> None:
        self._target, self._waiting = target, deque[_Job]()
        self._changed, self._is_closed = threading.Condition(), False
        self._workers: dict[Worker, threading.Thread] = {}  # each has a thread that feeds it

    def expect(self, kernels: int) -> None:
        """Start the workers that so many kernels are worth, unless they are running."""
        count = min(usable_cores() - 1, MAX_WORKERS, kernels // KERNELS_PER_WORKER)
        has_python = sys.executable and not hasattr(sys, "frozen")  # that would start the app again
        with suppress(OSError):  # no more processes are allowed
            while has_python and len(self._workers) < count:
                worker = Worker()
                thread = threading.Thread(target=self._feed, args=[worker], daemon=True)
                thread.start()
                self._workers[worker] = thread

    def add(self, plan: Plan) -> Callable[[], Binary]:
        """Queue a plan. The function that is returned gives its code."""
        if stored := stored_binary(plan, self._target):
            return lambda: stored
        with self._changed:
            self._waiting.append(job := _Job(plan, Future()))
            self._changed.notify()
        return cache(partial(self._binary, job))

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for worker, thread in self._workers.items():
            worker.kill()
            thread.join()
            worker.close()

    def _binary(self, job: _Job) -> Binary:
        """The caller builds while it waits. What failed in a worker shows its cause here."""
        while not job.result.done():
            with self._changed:
                if not self._waiting:
                    break
                last = self._waiting.pop()
            last.result.set_result(binary_of(last.plan, self._target, True))
        return job.result.result() or binary_of(job.plan, self._target, True)

    def _feed(self, worker: Worker) -> None:
        works = not worker.call(BUILD_SECONDS, _import_compiler)
        while works and (batch := self._batch()):
            plans, found = [job.plan for job in batch], None
            try:
                found = worker.call(BUILD_SECONDS * len(plans), _binaries, plans, self._target)
            finally:
                works = isinstance(found, list)
                for place, job in enumerate(batch):
                    job.result.set_result(found[place] if isinstance(found, list) else None)

    def _batch(self) -> list[_Job]:
        """Several jobs, as a feeding thread waits long for the GIL while the caller builds.

        Batches shrink with what is left, so that all finish together. Closing gives an empty one.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            size = max(len(self._waiting) // (2 * (len(self._workers) + 1)), 1)
            return [] if self._is_closed else [self._waiting.popleft() for _ in range(size)]


def _binaries(plans: Sequence[Plan], target: Target) -> list[Binary]:
    return [binary_of(plan, target, True) for plan in plans]


def _import_compiler() -> None:
    import_module("autotune.compiler.codegen.pipeline")
