"""Runs a check for seed after seed, on every core, and outlives its crashes and hangs."""

import gc
import itertools
import multiprocessing
import os
import signal
import time
import traceback
from multiprocessing.connection import wait

SEEDS_IN_A_PROCESS = 200


def run_seeds(check, wanted, first, seconds):
    """`check(seed)` yields a fault or None for each case. Gives whether there was any fault."""
    context, start = multiprocessing.get_context("fork"), time.monotonic()
    following, cases, faults = (context.Value("q", n) for n in (first, 0, 0))

    def report(seed, fault):
        with faults.get_lock():
            faults.value += 1
        print(f"seed {seed}: {fault}", flush=True)

    def work(current):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        gc.freeze()  # frequent collections took a tenth of the time
        gc.set_threshold(50_000)
        for _ in itertools.takewhile(lambda _: cases.value < wanted, range(SEEDS_IN_A_PROCESS)):
            with following.get_lock():
                current.value, following.value = following.value, following.value + 1
            signal.alarm(seconds)
            try:
                found = list(check(current.value))
            except Exception:
                found = [traceback.format_exc(limit=-3)]
            for fault in filter(None, found):
                report(current.value, fault)
            with cases.get_lock():
                cases.value += len(found)

    running = {}
    while running or cases.value < wanted:
        while cases.value < wanted and len(running) < len(os.sched_getaffinity(0)):
            (
                process := context.Process(target=work, args=(seed := context.Value("q", -1),))
            ).start()
            running[process.sentinel] = process, seed
        for process, seed in map(running.pop, wait(running)):
            process.join()
            if code := process.exitcode:
                hung = code == -signal.SIGALRM
                report(seed.value, f"it took over {seconds} s" if hung else f"it crashed ({code})")
                with cases.get_lock():
                    cases.value += 1
    print(f"{cases.value:,} cases, {faults.value} faults, {time.monotonic() - start:.0f} s")
    return bool(faults.value)
