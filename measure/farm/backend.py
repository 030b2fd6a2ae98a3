"""A farm behind the same interface as this machine. Only results come back: it stores nothing."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

from distributed import KilledWorker

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.targets import Target
from autotune.measure.errors import BusyError, FarmError
from autotune.measure.farm import agent
from autotune.measure.farm.cluster import Cluster
from autotune.measure.farm.settings import FarmSettings
from autotune.measure.farm.tracker import REFRESH_SECONDS, SILENT_SECONDS, DeviceTracker, Lease
from autotune.measure.measurer import Item, Measurer, Result
from autotune.measure.timing.runner import Built
from autotune.measure.waiting import when_free
from autotune.measure.workers.jobs import Failure, Task
from autotune.measure.workers.pool import Builder
from autotune.search_space.knobs import Config

ATTEMPTS = 2
GATHER_SECONDS = 1.0  # wait after a target's first worker, for those started together with it
_LOST = Failure("crashed", f"it lost {ATTEMPTS} of the farm's workers", from_outside=True)
_FROZEN = Failure("timeout", f"its worker was silent for {SILENT_SECONDS:g} s", from_outside=True)


class Farm:
    def __init__(self, settings: FarmSettings) -> None:
        self._cluster, self._allows_user_code = Cluster(settings), settings.allow_user_code
        self._tracker, self._texts = DeviceTracker(self._cluster, settings.wait), dict[str, str]()

    def targets(self, text: str) -> list[Target]:
        start = time.monotonic()
        self._tracker.leases(text)
        if time.monotonic() > start + REFRESH_SECONDS:  # so the workers are only now arriving
            time.sleep(GATHER_SECONDS)
        kinds = {lease.info.target.key: lease.info.target for lease in self._tracker.leases(text)}
        self._texts |= dict.fromkeys(kinds, text)
        return [kinds[key] for key in sorted(kinds)]

    def start(self) -> None:
        """The workers are running already."""

    def measurer(self, task: Task) -> Measurer:
        if task.workload.is_extern and not self._allows_user_code:
            raise InvalidValueError(
                f"{task.workload.name} is your own code, and the farm's workers would run it. To "
                "let them, set the farm's allow_user_code, or pass --allow-user-code."
            )
        return _FarmMeasurer(task, self._tracker, self._texts[task.target.key])

    def close(self) -> None:
        with suppress(FarmError, OSError):
            if workers := [*self._tracker.workers()]:
                client = self._cluster.client
                client.run(
                    agent.release_idle, workers=workers, on_error="ignore", callback_timeout=5
                )
        self._tracker.closed = True
        self._cluster.close()


class _FarmMeasurer(Measurer):
    def __init__(self, task: Task, tracker: DeviceTracker, text: str) -> None:
        super().__init__(task)
        self._tracker, self._text_and_key = tracker, (text, task.target.key)

    @property
    def width(self) -> int:  # type: ignore[override]
        return len({lease.place for lease in self._tracker.leases(*self._text_and_key, self.is_up)})

    def start(self) -> None:
        """The workers are running already."""

    def lock_device(self, seconds: float) -> AbstractContextManager[object]:
        return nullcontext()  # a worker takes its device's lock for each job

    def each(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        if (width := self.width) == 1:  # the one device may be on this machine, so start no threads
            yield from map(function, items)
            return
        threads, faults = ThreadPoolExecutor(width), []
        try:
            for future in as_completed([threads.submit(function, item) for item in items]):
                if fault := future.exception():  # keep collecting the other calls' results
                    faults.append(fault)
                else:
                    yield future.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        if faults:
            raise faults[0]

    def _build(self, configs: Sequence[Config]) -> list[Built | Failure]:
        width = min(self.width, len(configs))

        def share(place: int) -> tuple[int, list[Built | Failure]]:
            return place, self._build_remotely([*map(self._builder, configs[place::width])])

        shares = dict(self.each(share, range(width)))
        return [shares[place % width][place // width] for place in range(len(configs))]

    def _build_remotely(self, builders: Sequence[Builder | Failure]) -> list[Built | Failure]:
        """Build on one worker. If it is lost, retry each config alone, to find the one at fault."""
        built = self._attempt(1, agent.build, builders)
        if isinstance(built, Failure):
            alone = (self._attempt(ATTEMPTS - 1, agent.build, [each]) for each in builders)
            return [each if isinstance(each, Failure) else each[0] for each in alone]
        return list(built)

    def _run(self, trials: int, job: Callable[..., Result], *args: Any) -> Result | Failure:
        result: Result | Failure = self._attempt(
            ATTEMPTS, agent.run, self._seconds(trials), job, *args
        )
        return result

    def _attempt(self, attempts: int, work: Callable[..., Any], *arguments: Any) -> Any:
        """Run `work` on a leased device. Return its result, or `_LOST` or `_FROZEN`."""
        for _ in range(attempts):
            with self._tracker.leased(*self._text_and_key, self.is_up) as lease:
                found = when_free(partial(self._run_on, lease, work, arguments), self.is_up)
            if found is not _LOST:
                return found
        return _LOST

    def _run_on(self, lease: Lease, work: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        for spec in (None, self.spec):
            request = (lease.info, self.spec.name, spec, work, arguments)
            if (answer := self._ask(lease, pickle.dumps(request))) != agent.UNKNOWN:
                break
        if answer is None:
            self._tracker.forget(lease.worker)
            return _FROZEN if self._tracker.is_silent(lease.worker) else _LOST
        if isinstance(found := pickle.loads(answer), BusyError):
            raise found
        return found

    def _ask(self, lease: Lease, request: bytes) -> bytes | None:
        """Send a request. Return None if the worker is lost, where Dask would wait for ever."""
        tracker = self._tracker
        try:
            tracker.workers()
            future = tracker.cluster.client.submit(
                agent.serve, request, workers=[lease.worker], pure=False
            )
            while lease.worker in tracker.workers():
                with suppress(TimeoutError):
                    return bytes(future.result(timeout=REFRESH_SECONDS))
            future.cancel()
        except (KilledWorker, CancelledError, ConnectionError):
            time.sleep(REFRESH_SECONDS)
            tracker.workers()  # raises if the scheduler itself has gone
        return None
