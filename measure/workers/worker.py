"""A subprocess that runs functions for the tuner, and may crash or hang without harming it."""

from __future__ import annotations

import faulthandler
import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from autotune.compiler.errors import Error, MissingToolError
from autotune.compiler.runtime.cuda.driver import CudaError
from autotune.measure.errors import MeasureError
from autotune.measure.workers.jobs import Failure

Result = TypeVar("Result")

# A fresh interpreter, rather than multiprocessing's, which would run the user's script again.
_START = (
    # A service manager sends SIGTERM to us too, and the tuner would blame the config.
    "import json, signal, sys; signal.signal(signal.SIGTERM, signal.SIG_IGN); "
    "sys.path[:] = json.loads(sys.argv[1]); "
    "from autotune.measure.workers.worker import serve; serve(*map(int, sys.argv[2:]))"
)
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # its idle threads spin at first
    # A peer's idle threads must sleep soon, or they slow the next run of a contest by half.
    "OPENBLAS_THREAD_TIMEOUT": "16",  # log2 of the cycles that they spin for
    "GOMP_SPINCOUNT": "10000",
    "CUDA_LAUNCH_BLOCKING": "0",  # timing queues launches ahead of the GPU
}
_TRIMMING = "MALLOC_TRIM_THRESHOLD_"  # Dask's nanny sets it, and each large malloc then faults
ORPHAN_CHECK_SECONDS = 0.25
ORPHAN_SECONDS = 5.0  # past a job's time limit, by when a living tuner has ended its worker
MAX_SECONDS = 1e6  # for one job; `poll` takes no more
MAX_REASON = 2000  # characters; a JIT compiler's error can run to pages


class Worker:
    """After a crash or a timeout a worker is no longer `alive`, and its owner starts another."""

    def __init__(self) -> None:
        self.calls = 0
        self._connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed in `close`
        path = json.dumps([os.path.abspath(entry) for entry in sys.path])
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, path, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env={n: v for n, v in os.environ.items() if n != _TRIMMING} | _ENVIRONMENT,
                start_new_session=True,  # Ctrl-C is for the tuner, which then closes us
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, seconds: float, function: Callable[..., Result], *args: Any) -> Result | Failure:
        """`function(*args)` in the worker, or why that gave no result within `seconds`."""
        self.calls, seconds = self.calls + 1, min(seconds, MAX_SECONDS)
        try:
            self._connection.send((seconds, function, args))
            if self._connection.poll(seconds):
                result: Result | Failure = self._connection.recv()
                if isinstance(result, Failure) and result.status == "crashed":
                    self.kill()
                return result
            failure = Failure("timeout", f"no result within {seconds:.3g} s")
        except (EOFError, OSError):
            failure = Failure(
                "crashed", self._cause_of_death(), self._process.wait() == -signal.SIGKILL
            )
        self.kill()
        return failure

    def kill(self) -> None:
        if self._process.returncode is None:  # so its number is still its own
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with any compiler that it runs
        self._process.wait()

    def close(self) -> None:
        self.kill()
        self._connection.close()
        self._log.close()

    def _cause_of_death(self) -> str:
        code = self._process.wait()
        cause = f"died of {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return ": ".join([f"the worker {cause}", *lines[-1:]])


def serve(descriptor: int, parent: int) -> None:
    """The main loop of the worker process."""
    threading.Thread(target=_die_with, args=[parent], daemon=True).start()
    connection = Connection(descriptor)
    gc.freeze()  # or every build pays to scan the imported modules again
    gc.set_threshold(100_000)
    while True:
        seconds, function, args = connection.recv()
        # If the tuner dies while a user's code hangs holding the GIL, only this can end us.
        faulthandler.dump_traceback_later(seconds + ORPHAN_SECONDS, exit=True)
        try:
            result = function(*args)
        # A fault ruins the CUDA context, so this process must be replaced.
        except CudaError as error:
            result = Failure("crashed", str(error))
        except (MeasureError, MissingToolError, MemoryError) as error:
            result = Failure("error", str(error) or "the host is out of memory.", from_outside=True)
        except Exception as error:
            kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
            result = Failure("error", f"{kind}{error}"[:MAX_REASON])
        faulthandler.cancel_dump_traceback_later()
        connection.send(result)


def _die_with(parent: int) -> None:
    """Exit when the tuner dies, even if a kernel is hanging on the main thread."""
    while os.getppid() == parent:
        time.sleep(ORPHAN_CHECK_SECONDS)
    os._exit(1)
