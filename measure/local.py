"""Measuring on this machine."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from autotune.compiler.runtime.cuda.pycuda_context import import_pycuda
from autotune.compiler.runtime.devices import device_name
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.measure.devices import devices_for
from autotune.measure.errors import NoDeviceError
from autotune.measure.lock import device_lock
from autotune.measure.measurer import Item, Measurer, Result
from autotune.measure.timing.runner import Built
from autotune.measure.workers.jobs import Failure, Task
from autotune.measure.workers.pool import WorkerPool
from autotune.search_space.knobs import Config


class LocalMeasurer(Measurer):
    def __init__(self, task: Task, pool: WorkerPool | None = None) -> None:
        """Without a `pool` the measurer starts its own, and must be closed."""
        super().__init__(task)
        if not isinstance(task.target, CpuTarget):
            import_pycuda()  # fail at once if PyCUDA is missing
        self._pool = pool or WorkerPool()

    def start(self) -> None:
        self._pool.start()

    def lock_device(self, seconds: float) -> AbstractContextManager[object]:
        return device_lock(device_name(self.task.target)).acquire(seconds)

    def each(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        return map(function, items)

    def close(self) -> None:
        self._pool.close()

    def _build(self, configs: Sequence[Config]) -> list[Built | Failure]:
        return self._pool.build(self.spec, configs, self._builder)

    def _run(self, trials: int, job: Callable[..., Result], *args: Any) -> Result | Failure:
        return self._pool.run(self.spec, self._seconds(trials), job, *args)


class LocalBackend:
    """Measures on this machine. One worker pool serves one task after another."""

    def __init__(self) -> None:
        self._pool = WorkerPool()

    def targets(self, text: str) -> list[Target]:
        if not (kinds := {target.key: target for target in reversed(devices_for(text))}):
            raise NoDeviceError(f"this machine has no {text}. `autotune doctor` lists what it has.")
        return [kinds[key] for key in sorted(kinds)]

    def start(self) -> None:
        self._pool.start()

    def measurer(self, task: Task) -> Measurer:
        return LocalMeasurer(task, self._pool)

    def close(self) -> None:
        self._pool.close()
