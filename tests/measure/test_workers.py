"""Candidates that die cost one trial, and never the tuner."""

import os
import signal
from contextlib import closing
from dataclasses import astuple

import psutil
import pytest

import autotune
from autotune.compiler.runtime.cpu.loader import load
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.runtime.kernel import Kernel
from autotune.measure.checker import Checker
from autotune.measure.local import LocalMeasurer
from autotune.measure.timing.timer import Timing
from autotune.measure.workers import pool as pool
from autotune.measure.workers.jobs import Task
from autotune.measure.workers.worker import Worker
from tests.support import HANG, SEGFAULT, handmade

WORKLOAD = autotune.workload("sum(f32[64,1000], axis=1)")
DEFAULT = autotune.space(WORKLOAD).default
READ_PAST_END = f"%p = getelementptr i8, ptr %x, i64 {64 * 4000}\n load volatile i8, ptr %p"


@pytest.fixture
def measurer(monkeypatch):
    monkeypatch.setattr(pool, "TRIAL_SECONDS", 3.0)
    with closing(LocalMeasurer(Task(WORKLOAD, find_target()))) as measurer:
        yield measurer
    assert psutil.Process().children() == []


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        (SEGFAULT, "crashed", "SIGSEGV"),
        (HANG, "timeout", "no result within"),
        ("", "wrong", "should be"),
        ("store i32 7, ptr %x", "wrong", "wrote to its input"),
    ],
    ids=["segfault", "hang", "does nothing", "writes to its input"],
)
def test_a_bad_candidate_fails_with_its_reason_and_the_next_runs(measurer, body, status, reason):
    failure = measurer.check_and_time(handmade(body), 1.0)
    assert failure.status == status
    assert reason in failure.reason
    assert isinstance(measurer.check_and_time(*measurer.build([DEFAULT]), 1.0), Timing)


def test_a_read_past_the_input_faults():
    binary = handmade(READ_PAST_END)
    with closing(Worker()) as worker:
        failure = worker.call(60, call_on_whole_numbers, binary)
    assert astuple(failure) == ("crashed", "the worker died of SIGSEGV", False)


def call_on_whole_numbers(binary):
    checker = Checker(WORKLOAD)
    Kernel(WORKLOAD, load(binary, 1))(checker.test_inputs[1].arrays[0])


def abort_in_llvm():
    handmade("call void @llvm.nvvm.bar.warp.sync(i32 0)")


def test_an_abort_in_llvm_is_reported_with_its_message():
    with closing(Worker()) as worker:
        failure = worker.call(60, abort_in_llvm)
        assert not worker.alive
    assert failure.status == "crashed"
    assert "SIGABRT: LLVM ERROR" in failure.reason


def test_a_worker_outlives_sigterm_and_a_kill_from_outside_is_not_the_codes_fault():
    with closing(Worker()) as worker:
        assert worker.call(60, signal.raise_signal, signal.SIGTERM) is None
        failure = worker.call(60, signal.raise_signal, signal.SIGKILL)
    assert (failure.status, failure.is_kernels_fault) == ("crashed", False)


def test_an_exception_leaves_the_worker_alive():
    with closing(Worker()) as worker:
        assert "ValueError" in worker.call(60, int, "x").reason
        assert worker.call(60, os.getppid) == os.getpid()


def test_workers_are_replaced_after_many_calls(measurer, monkeypatch):
    (binary,) = measurer.build([DEFAULT])
    before = set(psutil.Process().children())
    monkeypatch.setattr(pool, "WORKER_CALLS", 3)
    assert all(isinstance(measurer.check_and_time(binary, 1.0), Timing) for _ in range(3))
    assert set(psutil.Process().children()) - before


def test_a_comparison_has_every_figure(measurer):
    found = measurer.compare([DEFAULT])
    measurements = (found.kernels[0].seconds, found.numpy.seconds, *astuple(found.roofline)[:4])
    assert all(0 < value < float("inf") for value in measurements)
