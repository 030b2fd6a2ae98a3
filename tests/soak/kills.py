"""SIGKILL at random moments of tuning and of importing, and then a disk that fills.

    python -m tests.soak.kills 200 [--small-disk FOLDER]

Afterwards the database must open, with each trial that was reported, and all of an import or none.
FOLDER is an empty file system of a few megabytes. Without one, a limit on file sizes stands in.
"""

import argparse
import json
import multiprocessing
import os
import random
import resource
import signal
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import autotune
from autotune.db import merging
from autotune.db.records import config_text
from autotune.records import open_store, read_ledgers
from autotune.tuner.budget import Budget
from autotune.tuner.run import open_task, tuners_for
from tests.soak.seeds import run_seeds
from tests.support import ROOT

WORKLOAD, COPIES, ROUNDS = "argmax(f32[37,2003], axis=1)", 5, 4
LOG = read_ledgers(ROOT / "tests" / "released" / "tuned.jsonl", with_trials=True)


def tuning(db, say):
    with (
        open_task(WORKLOAD, "cpu", 1, None, None, None) as (backend, task),
        open_store(db, write=True) as store,
    ):
        for tuner, budget in tuners_for(
            backend, task, Budget(5000, None), store, "random", 0, whole=False
        ):
            tuner.run(budget, lambda trial, _: say(config_text(trial.config)))


def importing(db, say):
    while True:
        name = os.urandom(4).hex()
        tasks = [
            replace(own, key=replace(own.key, target=f"{name} {n}"))
            for n in range(COPIES)
            for own in LOG
        ]
        with open_store(db, write=True) as store:
            merging.merge(store.database, tasks)
        say(name)


def started(work, db, diary, most_bytes=None):
    def run():
        os.setsid()
        tempfile.tempdir = os.environ["TMPDIR"] = str(diary.parent)  # so its device is its own
        if most_bytes:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        with diary.open("a", buffering=1) as file, suppress(autotune.Error):
            work(db, lambda text: print(json.dumps(text), file=file))

    (process := multiprocessing.get_context("fork").Process(target=run)).start()
    while os.getpgid(process.pid) != process.pid:  # its group must exist before it is killed
        time.sleep(0.001)
    return process


def fault_of(work, db, diary):
    reported = {json.loads(line) for line in diary.read_text().splitlines()}
    if not db.exists():
        return "the database is gone" if reported else None
    autotune.Library(db)
    tasks = read_ledgers(db, with_trials=True)
    with closing(sqlite3.connect(db)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    if work is tuning:
        stored = {config_text(trial.config) for own in tasks for _, trial in own.trials}
    else:
        stored, each = (
            {own.key.target.split()[0] for own in tasks},
            sum(len(own.trials) for own in LOG),
        )
        if sum(len(own.trials) for own in tasks) != len(stored) * COPIES * each:
            return "a part of an import is there"
    return f"{len(reported - stored)} that were reported are lost" if reported - stored else None


def kill(seed):
    rng, work = random.Random(seed), (tuning, importing)[seed % 2]
    with tempfile.TemporaryDirectory() as folder:
        db, diary = Path(folder, "tuned.db"), Path(folder, "diary")
        diary.touch()
        for attempt in range(ROUNDS):  # the first comes early, while the database is being made
            process = started(work, db, diary)
            time.sleep(rng.uniform(0.01, 0.6 if not attempt else 2.5 if work is tuning else 1.2))
            assert process.is_alive()
            (os.killpg if rng.random() < 0.5 else os.kill)(process.pid, signal.SIGKILL)
            process.join()
            yield fault_of(work, db, diary)


def fill(seed, disk):
    rng, work = random.Random(seed), (tuning, importing)[seed % 2]
    room = rng.randrange(60_000, 120_000) if work is tuning else rng.randrange(60_000, 3_000_000)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory(dir=disk) as own:
        db, diary, ballast = Path(own, "tuned.db"), Path(folder, "diary"), Path(own, "ballast")
        if disk:
            free = os.statvfs(disk)
            ballast.write_bytes(bytes(max(free.f_bavail * free.f_frsize - room, 0)))
        (process := started(work, db, diary, None if disk else room)).join()
        return "it did not end with our error" if process.exitcode else fault_of(work, db, diary)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kills", type=int)
    parser.add_argument("--small-disk", type=Path)
    given = parser.parse_args()
    failed = run_seeds(kill, given.kills, 0, 120)
    faults = [fill(seed, given.small_disk) for seed in range(8)]
    print(f"{len(faults)} full disks: {[*filter(None, faults)] or 'no faults'}")
    sys.exit(failed or any(faults))


if __name__ == "__main__":
    main()
