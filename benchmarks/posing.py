"""A Dask cluster on loopback, whose workers can pose as devices. The farm's tests use it too.

A worker that has this file as its `--preload` builds nothing, and only waits in each trial.
"""

import hashlib
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from autotune.compiler.codegen.binary import Binary
from autotune.compiler.schedule.plan import Plan
from autotune.measure.farm import agent
from autotune.measure.timing.roofline import Roofline
from autotune.measure.timing.timer import Timing
from autotune.measure.workers import jobs

ROOT = Path(__file__).parent.parent


class WaitingPool:
    """POSE_SECONDS is each job's wait. With POSE_DIARY it lists its jobs there, and the code whose
    hash is in `poison` beside that kills the worker."""

    def build(self, spec: Any, builders: Sequence[Any], builder_of: Any) -> list[Binary]:
        return [Binary(code_of(*builder.args).encode(), 0) for builder in builders]

    def run(self, spec: Any, seconds: float, job: Callable[..., Any], built: Any, *_: Any) -> Any:
        start, code = time.time(), built.code.decode() if isinstance(built, Binary) else None
        poisoned = (diary := os.environ.get("POSE_DIARY")) and Path(diary, "poison").exists()
        dies = poisoned and Path(str(diary), "poison").read_text() == code
        time.sleep(0 if dies else float(os.environ["POSE_SECONDS"]))
        if diary:
            entry = [
                os.environ["POSE_DEVICE"],
                spec.task.target.key,
                code,
                start,
                time.time(),
            ]
            with Path(diary, "jobs").open("a") as file:
                file.write(json.dumps(entry) + "\n")
        if dies:
            os._exit(1)
        if code:
            return _timing(built)
        timings = [*map(_timing, built)]
        return (
            jobs.Comparison(timings, None, Roofline(1, 1, 1, 1)) if job is jobs.compare else timings
        )

    def close(self) -> None:
        pass


def code_of(plan: Plan) -> str:
    return hashlib.sha256(
        repr([(n.loops, n.two_pass, n.prefetch) for n in plan.nests]).encode()
    ).hexdigest()


def _timing(binary: Binary) -> Timing:
    return Timing((1 + random.Random(binary.code).random(),) * 9)


def dask_setup(worker: object) -> None:
    real, device, model = (
        agent.device_infos,
        os.environ["POSE_DEVICE"],
        os.environ.get("POSE_MODEL"),
    )

    def device_infos(text: str) -> list[agent.DeviceInfo]:
        posed = [replace(info, device=f"posed-{device}") for info in real(text)]
        return [replace(o, target=replace(o.target, model=model or o.target.model)) for o in posed]

    agent.device_infos, agent.WorkerPool = device_infos, WaitingPool


class Cluster:
    def __init__(self, folder: Path, flags: Sequence[object]) -> None:
        self.folder, self.flags, self.processes = folder, flags, list[subprocess.Popen[bytes]]()
        file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
        while not (file.exists() and file.read_text().endswith("}")):
            assert self.scheduler.poll() is None, "the scheduler did not start"
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]

    def worker(self, **pose: object) -> subprocess.Popen[bytes]:
        """With `device=` and `seconds=` it poses."""
        flags = ["--nthreads", "1", "--no-nanny", "--local-directory", self.folder]
        if pose:
            flags += ["--preload", "benchmarks.posing"]
        settings = {f"POSE_{name.upper()}": str(value) for name, value in pose.items()}
        return self._start("worker", self.address, *flags, **settings)

    def _start(self, *arguments: object, **settings: str) -> subprocess.Popen[bytes]:
        private = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *map(str, (*arguments, *private, *self.flags))]
        settings |= {"PYTHONPATH": str(ROOT)}
        self.processes.append(
            subprocess.Popen(command, env=os.environ | settings, stderr=subprocess.DEVNULL)
        )
        return self.processes[-1]


@contextmanager
def loopback_cluster(folder: Path, *flags: object) -> Iterator[Cluster]:
    cluster = Cluster(folder, flags)
    try:
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()
