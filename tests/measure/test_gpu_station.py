"""Checking, timing and tuning for a GPU, against a fake driver whose times mean nothing."""

from types import SimpleNamespace

import numpy as np
import pytest

import autotune
from autotune.compiler.cuda.driver import CudaError
from autotune.measure import crew, jobs
from autotune.measure.timer import STALLS
from autotune.measure.worker import Worker
from autotune.records import read_bests
from autotune.search_space.users import template_of
from autotune.tuner.run import make_task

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
        return {"cells": "stall", "seen": "flush"}.get(output, "kernel")

    return [name(event) for event in fake_cuda.log]


def test_a_launch_is_timed_behind_a_long_kernel_and_a_flush(fake_cuda):
    task, binary = built()
    assert task.cache == "cold"
    assert jobs.check_and_time(task, binary, 1.0).seconds == 1e-5
    sample = [*["stall"] * STALLS[0], "flush", "event", "kernel", "event", "wait"]
    assert steps(fake_cuda)[-2 * len(sample) :] == 2 * sample


def test_a_sample_is_taken_again_if_the_gpu_caught_up_with_the_host(fake_cuda, monkeypatch):
    task, binary = built()
    bench, late, event = jobs._bench(task), iter([True, False]), fake_cuda.Event
    monkeypatch.setattr(
        fake_cuda, "Event", lambda: SimpleNamespace(**vars(event()) | {"query": late.__next__})
    )
    bench.timer._sample(bench.run(binary), 1)
    assert steps(fake_cuda).count("stall") == STALLS[0] + STALLS[1]


@pytest.mark.parametrize(
    ("argument", "offset", "reason"),
    [(0, 40, "wrote to its input"), (1, 24, "outside its output"), (1, 1, "should be")],
)
def test_what_a_kernel_does_in_device_memory_is_checked(
    fake_cuda, monkeypatch, argument, offset, reason
):
    launch = fake_cuda.cuLaunchKernel

    def scribbling(*settings):
        status = launch(*settings)
        fake_cuda.bytes_at(fake_cuda.launches()[-1].pointers[argument] + offset, 1)[0] += 1
        return status

    monkeypatch.setattr(fake_cuda, "cuLaunchKernel", scribbling)
    assert reason in jobs.check_and_time(*built(), 1.0).reason


def test_a_fault_is_a_cuda_error(fake_cuda):
    task, binary = built()
    jobs.prepare(task, [(task.workload, ())])
    fake_cuda.fault = True
    with pytest.raises(CudaError, match="illegal memory access"):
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


class InProcess:
    """A worker that shares this process, and so its fake driver."""

    alive, calls = True, 0
    kill = close = staticmethod(lambda: None)

    def call(self, seconds, function, *args):
        return function(*args)


def test_tune_and_apply_on_the_chosen_device(fake_cuda, monkeypatch, db):
    monkeypatch.setattr(crew, "Worker", InProcess)
    monkeypatch.setattr(crew, "MAX_WORKERS", 1)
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


def test_the_ceilings_kernels_run(fake_cuda):
    task, binary = built()
    assert jobs.compare(task, [binary]).ceilings.read_bytes_per_second == 3600 / 1e-5
