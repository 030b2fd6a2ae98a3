"""Checking, timing and tuning for a GPU, against a fake driver whose times mean nothing."""

import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, note, settings

import autotune
from autotune.compiler.errors import OutOfMemoryError, ScheduleError
from autotune.compiler.ir.dtypes import ArrayType, DType
from autotune.compiler.runtime.cuda.driver import CudaError, open_device
from autotune.compiler.runtime.devices import find_target
from autotune.measure.checker.checker import outside
from autotune.measure.errors import MeasureError
from autotune.measure.local import LocalMeasurer
from autotune.measure.runners.gpu.buffers import DeviceBuffer
from autotune.measure.runners.gpu.checker import DeviceSums
from autotune.measure.runners.gpu.runner import WORKSPACE_ROOM
from autotune.measure.runners.gpu.timer import STALLS
from autotune.measure.tunables import tunable_for
from autotune.measure.workers import jobs
from autotune.measure.workers import pool as pool
from autotune.measure.workers.worker import Worker
from autotune.records import read_bests
from autotune.search_space.users import template_of
from autotune.tuner.run import make_task
from tests.draws import draws
from tests.fake_cuda.libraries import EVENT_MILLISECONDS

SECONDS = EVENT_MILLISECONDS / 1e3
TEXT = "argmax(f32[3,300], axis=1)"


def built(text=TEXT):
    task = make_task(text, "cuda")
    template = template_of(task.workload, task.target)
    return task, jobs.build(template.plan(template.space.default), task.target)


def steps(fake_cuda):
    def name(event):
        if event[0] != "launch":
            return event[0]
        output = event[1].program.arguments[-1].name
        return {"cells": "stall", "seen": "flush", "checked": "check"}.get(output, "kernel")

    return [name(event) for event in fake_cuda.log]


def test_a_launch_is_timed_behind_a_long_kernel_and_a_flush(fake_cuda):
    task, binary = built()
    assert task.cache == "cold"
    assert jobs.check_and_time(task, binary, 1.0).seconds == SECONDS
    sample = [*["stall"] * (STALLS[0] + 1), *["flush", "event", "kernel", "event"] * 2, "wait"]
    # Two launches of 30 µs make a sample, since one tick of 0.5 µs must be under 1% of it.
    assert steps(fake_cuda)[-2 * len(sample) :] == 2 * sample


def test_a_sample_is_taken_again_if_the_gpu_caught_up_with_the_host(fake_cuda, monkeypatch):
    task, binary = built()
    bench, late = jobs._bench(task), iter([True, False])
    monkeypatch.setattr(sys.modules["pycuda.driver"].Event, "query", lambda _: next(late))
    assert type(bench.timer._sample(bench.run(binary), 1)) is float
    assert steps(fake_cuda).count("stall") == STALLS[0] + STALLS[1]


def test_a_host_that_is_always_late_is_reported(fake_cuda, monkeypatch):
    monkeypatch.setattr(sys.modules["pycuda.driver"].Event, "query", lambda _: True)
    monkeypatch.setattr("autotune.measure.runners.gpu.timer.STALLS", (1,))
    with pytest.raises(MeasureError, match="kept waiting for the host"):
        jobs.check_and_time(*built(), 1.0)


@pytest.mark.parametrize("text", ["argmax(f32[4,4000], axis=1)", "softmax(f16[8,2000])"])
def test_a_trial_moves_no_array_between_host_and_device(fake_cuda, text):
    task, binary = built(text)
    jobs.prepare(task, tunable_for(task).checkers())
    jobs._bench(task).run(binary)
    fake_cuda.log.clear()
    assert jobs._bench(task).check(binary) is None
    jobs._bench(task).run(binary)
    assert 0 < sum(event[1] for event in fake_cuda.log if event[0] == "copy") < 4000


@pytest.mark.gpu
@settings(max_examples=settings().max_examples // 3)
@given(draws)
def test_the_device_counts_the_elements_that_the_host_would_pass(draw):
    dtype, length = draw.pick(list(DType)), draw.pick([1, 7, 40])
    if dtype.is_float:
        pool = np.array([-np.inf, -1, -0.0, 0, 2.0**-14, 1, np.inf, np.nan])
    else:
        pool = np.array([dtype.lowest, 0, 1, dtype.highest], dtype.computed.numpy)
    rows = [[draw.index(len(pool)) for _ in range(3)] for _ in range(length)]
    result, *ends = pool[np.transpose(rows)]
    result = result.astype(dtype.numpy)
    low, high = np.sort(ends, axis=0).astype(dtype.computed.numpy)
    note(f"{dtype}: {result} between {low} and {high}")
    right = sum(not outside(result[[n]], (low[[n]], high[[n]])) for n in range(length))
    device = open_device(0)
    copies = [DeviceBuffer.of(device, array) for array in (result, low, high)]
    with device.current():
        sums = DeviceSums(device, find_target("cuda"))
        assert sums.within(ArrayType.of(result), copies[0].pointer, *copies[1:]) == right


@pytest.mark.parametrize(
    ("argument", "offset", "reason"),
    [
        (0, 40, "wrote to its input"),
        (1, 24, "outside its output"),
        (1, -1, "outside its output"),
        (1, 1, "should be"),
    ],
)
def test_what_a_kernel_does_in_device_memory_is_checked(
    fake_cuda, monkeypatch, argument, offset, reason
):
    launch = fake_cuda.native_cuLaunchKernel

    def scribbling(*settings):
        launch(*settings)
        if steps(fake_cuda)[-1] == "kernel":
            fake_cuda.bytes_at(fake_cuda.launches()[-1].pointers[argument] + offset, 1)[0] += 1

    task, binary = built()
    with monkeypatch.context() as patch:
        patch.setattr(fake_cuda, "native_cuLaunchKernel", scribbling)
        assert reason in jobs.check_and_time(task, binary, 1.0).reason
    assert jobs._bench(task).check(binary) is None


def test_a_fault_is_a_cuda_error(fake_cuda):
    task, binary = built()
    jobs.prepare(task, tunable_for(task).checkers())
    fake_cuda.fault = True
    with pytest.raises(CudaError, match="ILLEGAL_ADDRESS"):
        jobs.check_and_time(task, binary, 1.0)


def fault():
    raise CudaError("an illegal memory access was encountered")


def test_a_cuda_error_costs_the_worker_its_life():
    worker = Worker()
    failure = worker.call(60, fault)
    assert (failure.status, worker.alive) == ("crashed", False)
    worker.close()


def test_a_workload_beyond_the_devices_memory_is_refused(fake_cuda):
    with pytest.raises(MemoryError, match="on GPU 0"):
        jobs.prepare(make_task("sum(f32[100000000])", "cuda"), [])


def test_memory_is_freed_after_each_run_and_after_the_task(fake_cuda):
    task, binary = built()
    used = []
    for _ in range(2):
        jobs.share_of_ceiling(task, [binary])
        used.append(fake_cuda.used_bytes())
    assert used[0] == used[1] > 0
    jobs.forget()
    assert fake_cuda.used_bytes() == 0


def test_a_config_is_blamed_for_memory_only_if_its_own_workspace_is_large(fake_cuda):
    task, binary = built()
    jobs.prepare(task, tunable_for(task).checkers())
    fake_cuda.memory_bytes = fake_cuda.used_bytes()
    with pytest.raises(OutOfMemoryError):
        jobs.check_and_time(task, binary, 1.0)
    with pytest.raises(ScheduleError, match="its workspace"):
        jobs.check_and_time(task, replace(binary, workspace_bytes=2 * WORKSPACE_ROOM), 1.0)


def exhaust(task):
    raise OutOfMemoryError("GPU 0 is out of memory.")


def test_running_out_of_memory_ends_the_task_and_fails_no_trial():
    message = r"cannot measure argmax.*GPU 0 is out of memory"
    with closing(LocalMeasurer(make_task(TEXT))) as own, pytest.raises(MeasureError, match=message):
        own._run(1, exhaust)


def test_a_hang_in_a_large_matmul_is_given_up_within_a_minute():
    workload = autotune.workload("matmul(f16[4096,4096], f16[4096,4096])")
    assert pool.usual_trial_seconds(workload, find_target("cuda")) < 60


class InProcess:
    """A worker that shares this process, and so its fake driver."""

    alive, calls = True, 0
    kill = close = staticmethod(lambda: None)

    def call(self, seconds, function, *args):
        return function(*args)


@pytest.mark.soak
def test_tune_and_apply_on_the_chosen_device(fake_cuda, monkeypatch, db):
    monkeypatch.setattr(pool, "Worker", InProcess)
    monkeypatch.setattr(pool, "MAX_WORKERS", 1)
    result = autotune.tune(TEXT, "cuda", trials=9, db=db, device=1)
    assert [trial.status for trial in result.trials] == ["ok"] * 9
    assert {launch.ordinal for launch in fake_cuda.launches()} == {1}
    assert [(r.key.target, r.key.cache) for r in read_bests(db)] == [("cuda:Fake 1:sm_80", "cold")]

    origins = [autotune.Library(db, t).kernel(TEXT).origin for t in ("cuda", "cuda-sim", "cpu")]
    assert origins == ["borrowed", "borrowed", "default"]
    fake_cuda.stack.append(1)
    library, x = autotune.Library(db, "cuda"), np.random.default_rng(0).random((3, 300), "f4")
    assert library.kernel(TEXT).origin == "tuned"
    assert (library.argmax(x, 1) == x.argmax(1)).all()


def test_the_microbenchmarks_run(fake_cuda):
    task, binary = built()
    assert jobs.compare(task, [binary]).roofline.read_bytes_per_second == 3600 / SECONDS
