"""Calling kernels: any array, misuse, threads and forks."""

import gc
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import autotune
from autotune.compiler.ir.dtypes import ArrayType, DType
from autotune.compiler.runtime.arrays import aligned, maker_of
from autotune.compiler.runtime.cpu.loader import load
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.targets.cpu import cpu_quota
from tests.support import handmade, run, wait_until

X = np.random.default_rng(0).integers(-99, 99, (300, 700)).astype(np.float32)
ROWS = "sum(f32[300,700], axis=1)"


@pytest.fixture(scope="module")
def library():
    return autotune.Library(None, target="cpu:threads=3")


def misaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


@pytest.mark.parametrize(
    "array",
    [
        X.T,
        X[::-1, ::-2],
        X[3:, 5:-1],
        np.asfortranarray(X),
        X.astype(">f4"),
        misaligned(X),
        read_only(X),
        np.broadcast_to(X[0], X.shape),
        X.astype(np.longlong),
        X[:3].tolist(),
        X.view(np.recarray),
    ],
    ids=lambda array: type(array).__name__,
)
def test_any_array_works(library, array):
    for axis in (0, 1, None):
        assert_array_equal(library.argmax(array, axis), np.argmax(array, axis))
        assert_array_equal(library.sum(array, axis), np.sum(array, axis))


def test_layouts_that_have_tripped_others(library):
    assert library.argmax(np.array([[0, 9, 1], [2, 3, 4]]).T) == 2
    assert library.sum(np.ones(1025, np.float16)[1:]) == 1024
    assert library.sum(np.ones(4, ">f8")) == 4
    y = np.zeros(1, np.int64)
    assert library.min(np.array([8, 10])[::-1], keepdims=True, out=y) is y
    assert y.tolist() == [8]
    assert_array_equal(library.sum(np.float32(3)), np.float32(3), strict=True)


@pytest.mark.parametrize(
    "out",
    [np.zeros(600, "f4")[::-2], np.zeros(300, ">f4"), misaligned(np.zeros(300, "f4"))],
    ids=["strided", "swapped", "misaligned"],
)
def test_any_out_works(library, out):
    assert library.kernel(ROWS)(X, out=out) is out
    assert_array_equal(out, X.sum(1))


@pytest.mark.parametrize("where", [np.s_[0, :300], np.s_[-1, -300:], np.s_[:, 5]])
def test_an_out_that_overlaps_the_input_gets_the_right_result(library, where):
    x = X.copy()
    assert_array_equal(library.kernel(ROWS)(x, out=x[where]), X.sum(1))


@pytest.mark.parametrize(
    ("arrays", "out", "builtin", "message"),
    [
        ([X[1:]], None, ValueError, r"input 1 of 1 is f32\[299,700\].*expects f32\[300,700\]"),
        ([X.T], None, ValueError, "kernel expects"),
        ([X.astype("f8")], None, TypeError, "f64"),
        ([X.astype("c8")], None, TypeError, "complex64"),
        (["text"], None, TypeError, "dtype"),
        ([np.ma.masked_less(X, 0)], None, TypeError, "mask"),
        ([], None, TypeError, "takes 1"),
        ([X, X], None, TypeError, "takes 1"),
        ([X], np.zeros(299, "f4"), ValueError, "out is"),
        ([X], np.zeros(300, "i4"), TypeError, "out is"),
        ([X], read_only(np.zeros(300, "f4")), ValueError, "read-only"),
        ([X], [0.0] * 300, TypeError, "NumPy array"),
    ],
)
def test_misuse_is_an_error(library, arrays, out, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        library.kernel(ROWS)(*arrays, out=out)
    assert isinstance(caught.value, autotune.Error)


def test_calls_hold_no_reference_to_their_arrays(library):
    kernel, x, out = library.kernel(ROWS), X.copy(), np.zeros(300, "f4")
    before = sys.getrefcount(x), sys.getrefcount(out)
    kernel(x, out=out)
    kernel(x, out=x[0, :300])
    assert (sys.getrefcount(x), sys.getrefcount(out)) == before


def test_a_kernel_outlives_its_library():
    kernel = autotune.Library(None).kernel(ROWS)
    autotune.Library(None).kernel(ROWS)
    gc.collect()
    assert_array_equal(kernel(X), X.sum(1))


def test_concurrent_callers_each_get_their_own_result(library):
    def call(shift):
        x = X + shift
        return all(library.sum(x) == x.sum(dtype=np.float64) for _ in range(300))

    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(call, range(6)))


def test_the_gil_is_released():
    """The kernel waits for a flag that only another Python thread can set."""
    wait = """store volatile i8 1, ptr %y
        br label %again
        again: %flag = load volatile i8, ptr %x
        %set = icmp ne i8 %flag, 0
        br i1 %set, label %done, label %again
        done:"""
    call, flag, entered = load(handmade(wait), 1), np.zeros(1, "u1"), np.zeros(1, "u1")
    caller = threading.Thread(target=call, args=(flag, entered))
    caller.start()
    wait_until(entered.any)
    assert caller.is_alive()
    flag[0] = 1
    caller.join()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_starts_its_own_workers(library):
    kernel = library.kernel(ROWS)
    kernel(X)
    if (child := os.fork()) == 0:
        before = psutil.Process().num_threads()
        right = all((kernel(X) == X.sum(1)).all() for _ in range(50))
        os._exit(0 if right and psutil.Process().num_threads() == before + 2 else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_workers_sleep_when_idle_and_wake_again(library):
    kernel = library.kernel(ROWS)
    for _ in range(3):
        assert_array_equal(kernel(X), X.sum(1))
        before = time.process_time()
        time.sleep(0.2)
        assert time.process_time() - before < 0.1  # a spinning worker would use all 0.2 s


def test_the_interpreter_exits_cleanly_while_workers_spin():
    script = (
        "import autotune, numpy; autotune.Library(None, 'cpu:threads=4').sum(numpy.ones(10**6))"
    )
    done = run([sys.executable, "-c", script])
    assert (done.returncode, done.stderr) == (0, "")


def test_threads_follow_the_setting_and_the_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    assert find_target().threads == 1
    monkeypatch.setenv("AUTOTUNE_NUM_THREADS", "5")
    assert find_target().threads == 5
    assert find_target(" CPU: threads = 3").threads == 3
    monkeypatch.setenv("AUTOTUNE_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="AUTOTUNE_NUM_THREADS"):
        find_target()


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, float("inf")),
        (
            "3:memory:/x\n2:cpu,cpuacct:/not/mounted",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            0.5,
        ),
    ],
)
def test_container_quotas(tmp_path, groups, files, cores):
    tree = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{n}": t for n, t in files.items()}
    for name, text in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == cores


def test_a_large_output_takes_the_memory_of_the_last_only_once_no_view_holds_it():
    make = maker_of(ArrayType(DType.bf16, (4096, 4096)))
    view = make()[5:7].T
    address = view.ctypes.data - 5 * 8192
    assert (other := make()).ctypes.data != address
    del view
    again = make()
    assert (again.ctypes.data, again.flags.writeable, again.dtype) == (address, True, other.dtype)


@pytest.mark.parametrize("offset", [0, 1, 4, 8])
def test_a_streamed_output_is_right_at_any_alignment(offset):
    workload = autotune.workload("rms_norm(f32[2049,1024])")
    plain, streamed = (autotune.space(workload).default | {"bypass": own} for own in (False, True))
    x = np.random.default_rng(0).standard_normal((2049, 1024), np.float32)
    out = aligned((x.size + offset,), x.dtype)[offset:].reshape(x.shape)
    autotune.build(workload, streamed)(x, out=out)
    np.testing.assert_array_equal(out, autotune.build(workload, plain)(x))
