"""Builds a model's kernels on all cores. Lowering is Python, so that takes processes."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import islice

from autotune.compiler.codegen.binary import Binary
from autotune.compiler.runtime.binaries import binary_of, stored_binary
from autotune.compiler.schedule.plan import Plan
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import usable_cores
from autotune.measure.workers.pool import BUILD_SECONDS
from autotune.measure.workers.worker import Worker

KERNELS_PER_WORKER = 12  # which take about twice as long to build as a worker takes to start
MAX_WORKERS = 15  # each takes about 130 MB


class KernelBuilder:
    """Its workers start at once, and import the compiler while the caller makes the plans."""

    def __init__(self, target: Target, kernels: int) -> None:
        self._target, self._plans = target, list[Plan]()
        self._waiting, self._built = deque[int](), dict[int, Binary]()
        self._has_plans, self._helpers = threading.Event(), list[_Helper]()
        count = min(usable_cores() - 1, MAX_WORKERS, kernels // KERNELS_PER_WORKER)
        has_python = sys.executable and not hasattr(sys, "frozen")  # that would start the app again
        with suppress(OSError):  # no more processes are allowed
            for _ in range(count if has_python else 0):
                self._helpers.append(_Helper(self))

    def build(self, plans: Sequence[Plan]) -> list[Binary]:
        """This process builds too. That includes what failed in a worker, which shows the cause."""
        target, built = self._target, self._built
        built |= {n: own for n, plan in enumerate(plans) if (own := stored_binary(plan, target))}
        self._plans += plans
        self._waiting += (n for n in range(len(plans)) if n not in built)
        self._has_plans.set()
        for number in self._taken():
            built[number] = binary_of(plans[number], target, True)
        for helper in self._helpers:
            helper.finish()
        return [built.get(n) or binary_of(plan, target, True) for n, plan in enumerate(plans)]

    def close(self) -> None:
        self._waiting.clear()
        self._has_plans.set()
        for helper in self._helpers:
            helper.close()

    def feed(self, worker: Worker) -> None:
        """It sends batches, as this thread waits long for the GIL while the caller builds.

        They shrink with what is left, so that all finish together.
        """
        self._has_plans.wait()
        while batch := [*islice(self._taken(), self._batch_size())]:
            plans = [self._plans[number] for number in batch]
            found = worker.call(BUILD_SECONDS * len(plans), _binaries, plans, self._target)
            if not isinstance(found, list):
                return
            self._built.update(zip(batch, found, strict=True))

    def _batch_size(self) -> int:
        return max(len(self._waiting) // (2 * (len(self._helpers) + 1)), 1)

    def _taken(self) -> Iterator[int]:
        with suppress(IndexError):
            while True:
                yield self._waiting.popleft()


def _binaries(plans: Sequence[Plan], target: Target) -> list[Binary]:
    return [binary_of(plan, target, True) for plan in plans]


def _import_compiler() -> None:
    import_module("autotune.compiler.codegen.pipeline")


class _Helper:
    """A worker, and the thread that feeds it."""

    def __init__(self, builder: KernelBuilder) -> None:
        self._worker, self._is_ready = Worker(), False
        self._thread = threading.Thread(target=self._run, args=[builder], daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Wait for its last kernel. One that is still starting has none."""
        if self._is_ready:
            self._thread.join()

    def close(self) -> None:
        self._worker.kill()
        self._thread.join()
        self._worker.close()

    def _run(self, builder: KernelBuilder) -> None:
        if not self._worker.call(BUILD_SECONDS, _import_compiler):
            self._is_ready = True
            builder.feed(self._worker)
