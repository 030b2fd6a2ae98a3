"""Tuners share a device: across users, forks and stops, and no wait is silent or endless."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import autotune
from autotune.measure import waiting
from autotune.measure.errors import BusyError
from autotune.measure.lock import FileLock, device_lock
from autotune.measure.workers.worker import Worker

TEXT = "sum(f32[64,64], axis=1)"
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(waiting, "SILENT_SECONDS", 0.2)


@contextmanager
def stopped_holder():
    """A process that was stopped, as by Ctrl-Z, while it held the processor."""
    code = (
        "import os, signal; from autotune.measure.lock import device_lock\n"
        "with device_lock('cpu'): os.kill(os.getpid(), signal.SIGSTOP)"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as holder:
        try:
            os.waitid(os.P_PID, holder.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            yield holder.pid
        finally:
            holder.kill()


def as_user(user, function):
    """Its exit code."""

    def switched():
        os.setuid(user)
        os.umask(0o077)
        function()

    (child := FORK.Process(target=switched)).start()
    child.join()
    return child.exitcode


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
@pytest.mark.parametrize("mode", [None, 0o644])
def test_one_user_can_lock_after_another_and_they_take_turns(mode):
    def lock_it():
        with FileLock(path, "it").acquire(1):
            pass

    def find_it_busy():
        with pytest.raises(BusyError, match=f"process {os.getppid()} "):
            lock_it()

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o1777)
        path = Path(folder, "shared.lock")
        assert as_user(61001, lock_it) == 0
        if mode:  # as the release left a job's lock
            path.chmod(mode)
        assert as_user(61002, lock_it) == 0
        with FileLock(path, "it"):
            assert as_user(61002, find_it_busy) == 0


def test_a_link_at_the_locks_path_is_not_written_through(tmp_path):
    (own := tmp_path / "own").write_text("kept")
    (tmp_path / "soft.lock").symlink_to(own)
    (tmp_path / "hard.lock").hardlink_to(own)
    with pytest.raises(autotune.Error, match="cannot open the lock file"):
        FileLock(tmp_path / "soft.lock", "it").acquire(0)
    with FileLock(tmp_path / "hard.lock", "it"):
        assert own.read_text() == "kept"


def test_the_child_of_a_fork_neither_holds_nor_releases_its_parents_lock():
    def leave_and_stay():
        lock.__exit__()
        left.set()
        time.sleep(60)

    left = FORK.Event()
    with device_lock("cpu") as lock:
        (child := FORK.Process(target=leave_and_stay, daemon=True)).start()
        assert left.wait(30)
        with pytest.raises(BusyError):
            device_lock("cpu").acquire(0)
    with device_lock("cpu"):
        child.kill()
    child.join()


def test_a_holder_that_comes_straight_back_lets_a_waiter_in():
    def hog():
        while not done.is_set():
            with device_lock("cpu").acquire(30):
                holding.set()
                time.sleep(0.1)

    holding, done = threading.Event(), threading.Event()
    (thread := threading.Thread(target=hog)).start()
    try:
        for _ in range(3):
            assert holding.wait(30)
            with device_lock("cpu").acquire(5):
                holding.clear()
    finally:
        done.set()
        thread.join()


def test_a_tuner_names_a_stopped_holder_and_keeps_its_time_limit(db, caplog):
    with stopped_holder() as pid, pytest.raises(autotune.Error, match="gave up") as caught:
        autotune.tune(TEXT, time_limit=4, db=db)
    for text in (str(caught.value), caplog.text):
        assert f"process {pid} " in text and f"kill -CONT {pid}" in text

    autotune.tune(TEXT, trials=1, db=db)
    with stopped_holder() as pid:
        result = autotune.tune(TEXT, time_limit=1, db=db)
    assert (result.trials, f"process {pid} " in result.stopped) == ([], True)


def test_a_wait_with_no_time_limit_still_ends(db, monkeypatch):
    monkeypatch.setattr(waiting, "MOST_SECONDS", 1)
    with stopped_holder(), pytest.raises(TimeoutError, match="is stopped"):
        autotune.tune(TEXT, trials=2, db=db)


@pytest.mark.soak
def test_a_night_behind_a_stopped_holder_fails_and_names_it(cli, tmp_path):
    job = f'workloads = ["{TEXT}"]\ndb = "tuned.db"\ntime_limit = "8s"\n'
    (tmp_path / "job.toml").write_text(job)
    with stopped_holder() as pid:
        done = cli("nightly", "job.toml", "--json")
    assert (done.code, f"process {pid} " in done.out) == (1, True)


def test_slow_expected_results_are_announced(db, caplog, monkeypatch):
    monkeypatch.setattr(waiting, "SILENT_SECONDS", 0)
    autotune.tune(TEXT, trials=1, db=db)
    assert f"computing NumPy's results for {TEXT}" in caplog.text


def test_a_worker_does_not_inherit_dasks_trimming_of_memory(monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    worker = Worker()
    try:
        assert worker.call(60, os.getenv, "MALLOC_TRIM_THRESHOLD_", "unset") == "unset"
    finally:
        worker.close()
