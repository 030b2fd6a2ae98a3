"""The workloads that ran with no exact record, in one file for each process.

A call only adds to its counter. A thread rewrites the file now and then, and once more at exit.
"""

from __future__ import annotations

import atexit
import json
import logging
import os
import signal
import socket
import threading
from contextlib import suppress
from itertools import starmap
from multiprocessing import current_process, util
from pathlib import Path

from autotune.compiler.runtime.base import Usage
from autotune.db.paths import path_of
from autotune.files import write_whole
from autotune.records import DatabaseError

# A line has the lowest version that can hold it. Only a model's layers need the later ones.
VERSION, WITH_RANGES, WITH_MEASURED = 1, 2, 3
WRITE_SECONDS = 5.0
MAX_WORKLOADS = 100_000  # later ones are not listed

Key = tuple[str, str, str, str]  # a workload, a target, an origin, and more fields as JSON


class Misses:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._counters: dict[Key, Usage] = {}
        self._written: list[tuple[Key, int]]
        self._begin()
        atexit.register(self._write_or_warn)
        os.register_at_fork(after_in_child=self._begin)
        # A child of `multiprocessing` runs its finalizers, but not `atexit`.
        util.register_after_fork(self, Misses._at_end)
        self._at_end()

    def counter(self, workload: str, target: str, origin: str, **more: object) -> Usage | None:
        key = (workload, target, origin, json.dumps(more))
        if key not in self._counters and len(self._counters) >= MAX_WORKLOADS:
            return None
        return self._counters.setdefault(key, Usage())

    def write(self) -> None:
        with self._writing:
            counts = sorted(
                (key, usage.calls - self._inherited.get(key, 0))
                for key, usage in self._counters.copy().items()
            )
            counts = [(key, calls) for key, calls in counts if calls or key not in self._inherited]
            if counts != self._written:
                write_whole(self._path, "".join(starmap(_line, counts)).encode())
                self._written = counts

    def _begin(self) -> None:
        """Start this process's own file. Calls from before a fork are the parent's to report."""
        name = f"misses-{socket.gethostname()}-{os.getpid()}-{os.urandom(4).hex()}.jsonl"
        self._path, self._writing, self._warned = self.folder / name, threading.Lock(), False
        self._inherited = {key: usage.calls for key, usage in self._counters.items()}
        self._written = []
        threading.Thread(target=self._keep_writing, name="autotune misses", daemon=True).start()

    def _at_end(self) -> None:
        util.Finalize(None, self._write_or_warn, exitpriority=0)
        # A pool ends its workers with SIGTERM, which runs neither finalizers nor `atexit`.
        is_child = current_process().name != "MainProcess"  # also while a spawned one imports
        is_free = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        if is_free and is_child and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, _on_sigterm)

    def _keep_writing(self) -> None:
        while not threading.Event().wait(WRITE_SECONDS):
            self._write_or_warn()

    def _write_or_warn(self) -> None:
        try:
            self.write()
        except OSError as error:
            if not self._warned:
                logging.getLogger("autotune").warning("autotune cannot record misses: %s", error)
            self._warned = True


_by_folder: dict[Path, Misses] = {}


def _line(key: Key, calls: int) -> str:
    workload, target, origin, more = key
    fields = {"workload": workload, "target": target, "origin": origin, "calls": calls}
    return json.dumps({"version": VERSION} | fields | json.loads(more)) + "\n"


def _on_sigterm(number: int, _: object) -> None:
    """Write the misses and die. A thread does it, since the signal may have interrupted a write."""

    def write_and_end() -> None:
        for misses in _by_folder.copy().values():
            misses._write_or_warn()
        os.kill(os.getpid(), number)

    signal.signal(number, signal.SIG_DFL)
    with suppress(RuntimeError):  # Python is exiting already
        threading.Thread(target=write_and_end).start()


def misses_in(folder: str | os.PathLike[str]) -> Misses:
    """This process's single `Misses` for a folder."""
    path = path_of(folder, DatabaseError).resolve()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DatabaseError(f"cannot record misses in {str(folder)!r}: {error.strerror}.") from None
    if not os.access(path, os.W_OK):
        raise DatabaseError(f"cannot record misses in {str(folder)!r}: it is read-only.")
    return _by_folder.get(path) or _by_folder.setdefault(path, Misses(path))
