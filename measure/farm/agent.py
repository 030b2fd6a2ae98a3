"""What runs inside a Dask worker. Candidates run in its own subprocesses, as they do locally."""

from __future__ import annotations

import pickle
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from autotune.compiler.runtime.codecache import compiler_version
from autotune.compiler.runtime.devices import device_name
from autotune.compiler.targets import Target
from autotune.measure.devices import devices_for
from autotune.measure.errors import BusyError
from autotune.measure.lock import device_lock
from autotune.measure.timing.runner import Built
from autotune.measure.waiting import ATTEMPT_SECONDS
from autotune.measure.workers.jobs import Failure
from autotune.measure.workers.pool import Builder, TaskSpec, WorkerPool

UNKNOWN = b"unknown"

_pools: dict[str, tuple[WorkerPool, TaskSpec]] = {}  # by device


@dataclass(frozen=True)
class DeviceInfo:
    """One device of one machine."""

    machine: str
    device: str
    target: Target
    version: str


def device_infos(text: str) -> list[DeviceInfo]:
    machine, version = socket.gethostname(), compiler_version()
    return [
        DeviceInfo(machine, device_name(target), target, version) for target in devices_for(text)
    ]


def serve(request: bytes) -> bytes:
    """Run one job on a device. We pickle requests and replies, so that Dask does not scan them.

    A request names its task spec. It carries the spec itself only after we reply `UNKNOWN`.
    """
    info, name, spec, work, arguments = pickle.loads(request)
    try:
        lock = device_lock(info.device).acquire(ATTEMPT_SECONDS)
    except BusyError as busy:  # the coordinator may stop, or ask again
        return pickle.dumps(BusyError(f"on {info.machine}, {busy}"))
    with lock:
        if spec:
            pool = _pools[info.device][0] if info.device in _pools else WorkerPool()
            _pools[info.device] = (
                pool,
                replace(spec, task=replace(spec.task, target=info.target)),
            )
        if info.device not in _pools or _pools[info.device][1].name != name:
            return UNKNOWN
        return pickle.dumps(work(*_pools[info.device], *arguments))


def build(
    pool: WorkerPool, spec: TaskSpec, builders: Sequence[Builder | Failure]
) -> list[Built | Failure]:
    return pool.build(spec, builders, lambda builder: builder)


def run(pool: WorkerPool, spec: TaskSpec, *job: Any) -> Any:
    return pool.run(spec, *job)


def release_idle() -> None:
    """Free the memory of the devices that nobody is using."""
    for device in list(_pools):
        with suppress(TimeoutError, KeyError), device_lock(device).acquire(0):
            _pools.pop(device)[0].close()
