"""Our side of launching, against a fake driver: devices, streams, captures and workspaces."""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autotune
from autotune.compiler.runtime.cuda import driver
from autotune.compiler.runtime.cuda.workspaces import SPARE_WORKSPACES
from autotune.compiler.runtime.devices import device_name, find_target
from tests.fake_cuda import forget_devices
from tests.fake_cuda.libcuda import Status

TEXT = "sum(f32[2,4096], axis=1)"
X = np.random.default_rng(0).integers(-9, 9, (2, 4096)).astype(np.float32)


@pytest.fixture
def cupy(fake_cuda):
    return sys.modules["cupy"]


@pytest.fixture
def kernel(fake_cuda):
    config = autotune.space(TEXT, "cuda").edited({"T.parts": 2, "T.unroll": 1})
    return autotune.build(TEXT, config, "cuda:sm_80")


def test_the_target_has_the_devices_own_limits(fake_cuda):
    target = find_target("cuda", device=1)
    assert (target.key, target.block_threads, target.processors) == ("cuda:Fake 1:sm_80", 512, 2)
    assert find_target("cuda:sm_80").key == "cuda:Fake 0:sm_80"
    assert device_name(find_target("cuda")) != device_name(target)
    with pytest.raises(autotune.Error, match="no GPU 2: this process can see 2"):
        find_target("cuda", device=2)
    with pytest.raises(autotune.Error, match="is sm_80, and sm_90 or later is needed"):
        find_target("cuda:sm_90", device=1)


def test_numpy_arrays_are_copied_and_nothing_is_kept(fake_cuda, kernel):
    fake_cuda.log.clear()
    assert_array_equal(kernel(np.asfortranarray(X).astype(">f4")), X.sum(1))
    events = [event[0] for event in fake_cuda.log]
    assert events.count("allocate") == events.count("free") == 2
    assert fake_cuda.stack == []


def test_a_call_only_launches_in_place_on_the_callers_stream(fake_cuda, cupy, kernel):
    x, y = cupy.asarray(X), cupy.asarray(np.zeros(2, "f4"))
    cupy.streams[0] = 77
    for stream in (77, 78):
        cupy.streams[0], y.host[:] = stream, 0
        fake_cuda.log.clear()
        assert kernel(x, out=y) is y
        ((_, launch),) = fake_cuda.log
        assert (launch.stream, launch.pointers) == (stream, [x.data.ptr, y.data.ptr])
        assert_array_equal(y.host, X.sum(1))


def test_a_repeated_call_makes_no_views_and_is_counted(cupy, monkeypatch):
    library, arrays = autotune.Library(None, "cuda:sm_80"), [cupy.asarray(X, n) for n in (0, 1)]
    for x in arrays:
        library.argmax(x, 1), library.rms_norm(x, eps=1.0)
    monkeypatch.setattr("autotune.compiler.runtime.cuda.kernel.device_array", None)
    for x in arrays:
        found = library.argmax(x, 1)
        assert found.device.id == x.device.id
        assert_array_equal(found.host, X.argmax(1))
        wanted = X / np.sqrt((X * X).mean(1, keepdims=True) + 30)
        np.testing.assert_allclose(library.rms_norm(x, eps=30.0).host, wanted, 1e-6)
    assert library.stats()["default"] == 8


def test_applying_needs_no_pycuda(cupy, monkeypatch):
    for name in ("pycuda", "pycuda.driver"):
        monkeypatch.setitem(sys.modules, name, None)
    library = autotune.Library(None, "cuda")
    assert library.sum(cupy.asarray(X)).host == library.sum(X) == X.sum()
    with pytest.raises(autotune.Error, match=r"PyCUDA is missing.*pip install '\.\[cuda\]'"):
        autotune.tune(TEXT, "cuda")


def test_a_refused_module_comes_with_the_jit_log(fake_cuda):
    device = driver.open_device(0)
    with device.current(), pytest.raises(autotune.Error, match=r"INVALID_PTX: .*Missing \.version"):
        device.load(b"no PTX")


def test_a_full_gpu_is_a_memory_error(fake_cuda, kernel):
    fake_cuda.memory_bytes = fake_cuda.used_bytes() + X.nbytes // 2
    with pytest.raises(MemoryError, match="GPU 0 is out of memory"):
        kernel(X)


def test_a_new_thread_runs_on_the_inputs_device(fake_cuda, cupy, kernel):
    with ThreadPoolExecutor(1) as thread:
        y = thread.submit(kernel, cupy.asarray(X, 1)).result()
    assert y.device.id == fake_cuda.launches()[-1].ordinal == 1
    assert_array_equal(y.host, X.sum(1))


def test_any_layout_works(cupy, kernel):
    kernel(cupy.asarray(X))  # so that the short path sees each of them first
    flat = cupy.asarray(np.r_[np.float32(0), X.ravel()])
    unaligned = cupy.ndarray(flat.host[1:].reshape(X.shape), 0)
    strided = cupy.asarray(X.repeat(2, axis=1))[:, ::2]
    for x in (unaligned, strided):
        assert_array_equal(kernel(x).host, X.sum(1))
    for where in (np.s_[0, :2], np.s_[:, 5]):
        x = cupy.asarray(X)
        assert_array_equal(kernel(x, out=x[where]).host, X.sum(1))


def test_misuse_is_an_error(cupy, kernel):
    x, y = cupy.asarray(X), np.zeros(2, "f4")
    kernel(x)
    odd = cupy.ndarray(cupy.asarray(np.zeros(9, "u1")).host[1:].view("f4"), 0)
    calls = {
        "aligned to the size": lambda: kernel(x, out=odd),
        "kernel expects": lambda: kernel(x[:, :8]),
        "out is f64": lambda: kernel(x, out=cupy.asarray(np.zeros(2))),
        "one device": lambda: kernel(x, out=cupy.asarray(y, 1)),
        "one library": lambda: kernel(x, out=y),
        "takes 1": lambda: kernel(x, x),
        "is for sm_90, and GPU 1 is sm_80": lambda: autotune.Library(None, "cuda").sum(
            cupy.asarray(X, 1)
        ),
        "on a GPU": lambda: autotune.Library(None).sum(
            SimpleNamespace(__cuda_array_interface__={})
        ),
    }
    for message, call in calls.items():
        with pytest.raises(autotune.Error, match=message):
            call()


def test_streams_and_captures_never_share_a_workspace(fake_cuda, cupy, kernel):
    x = cupy.asarray(X)
    for stream in [*range(20), 3]:
        cupy.streams[0] = stream
        kernel(x)
    for capture in (1, 2):
        fake_cuda.captures[3] = capture
        kernel(x)
    workspaces = [launch.workspace for launch in fake_cuda.launches()]
    assert workspaces.pop(20) == workspaces[3]
    assert np.diff(sorted(workspaces)).min() >= kernel.binary.workspace_bytes > 0
    with cupy.cuda.Device(0):
        assert not any(
            fake_cuda.bytes_at(w, kernel.binary.workspace_bytes).any() for w in workspaces
        )


def test_a_captured_call_neither_allocates_nor_waits(fake_cuda, cupy, kernel):
    x = cupy.asarray(X)
    for capture in range(3 * SPARE_WORKSPACES):
        kernel(x)
        fake_cuda.log.clear()
        fake_cuda.captures[0] = capture
        kernel(x)
        assert [event[0] for event in fake_cuda.log] == ["launch"]
        fake_cuda.captures.clear()


def test_a_first_call_during_a_capture_works_and_so_do_many_captures_in_a_row(fake_cuda, cupy):
    library, x = autotune.Library(None, "cuda"), cupy.asarray(X)
    for capture in range(2 * SPARE_WORKSPACES):
        fake_cuda.captures[0] = capture
        assert library.sum(x).host == X.sum()
    assert len({launch.workspace for launch in fake_cuda.launches()}) == 2 * SPARE_WORKSPACES
    assert fake_cuda.mode == "global"


class CudaErrorNoDevice(int):
    name = "CUDA_ERROR_NO_DEVICE"


def lacking_function(*arguments):
    raise RuntimeError("function cuDeviceGetCount is not found")


@pytest.mark.parametrize(
    ("version", "bindings", "message"),
    [
        (None, None, r"driver is missing.*Install driver 525 \(CUDA 12.0\)"),
        (11080, None, r"driver is for CUDA 11.8, and driver 525 \(CUDA 12.0\) or later"),
        (12020, None, "cuda-bindings is missing.*pip install cuda-bindings"),
        (12020, {"cuInit": lambda _: (CudaErrorNoDevice(100),)}, "no usable GPU.*NO_DEVICE"),
        (12020, {"cuDeviceGetCount": lacking_function}, "too old for this cuda-bindings"),
    ],
)
def test_what_is_missing_is_named(monkeypatch, version, bindings, message):
    def load(name):
        if not version:
            raise OSError(name)
        return SimpleNamespace(cuDriverGetVersion=lambda to: setattr(to.contents, "value", version))

    working = {"cuInit": lambda _: (0,), "cuCtxGetDevice": lambda: (Status.CUDA_SUCCESS, 0)}
    monkeypatch.setattr(driver, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": load}))
    for name in ("_library", "_bindings"):
        monkeypatch.setattr(driver, name, getattr(driver, name).__wrapped__)
    module = bindings and SimpleNamespace(**working | bindings)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", module)
    forget_devices()
    kernel = autotune.build(TEXT, autotune.space(TEXT, "cuda").default, "cuda")
    for needs_a_gpu in (
        lambda: kernel(X),
        lambda: autotune.tune(TEXT, "cuda"),
        lambda: autotune.Library(None, "cuda"),
    ):
        with pytest.raises(autotune.Error, match=message):
            needs_a_gpu()


def test_scalars_go_by_value_and_each_phase_is_a_launch_on_one_workspace(fake_cuda, cupy):
    text = "rms_norm(f32[2,4096], eps=1.0)"
    knobs = {"stage4.at": "root", "stage4.column_threads": 64, "sum.parts": 2}
    config = autotune.space(text, "cuda").edited(knobs)
    kernel, x = autotune.build(text, config, "cuda"), cupy.asarray(X)
    fake_cuda.log.clear()
    y = kernel(x, eps=30)
    first, second = fake_cuda.launches()
    assert first.workspace == second.workspace != 0
    assert not any(event[0] in ("copy", "wait") for event in fake_cuda.log)
    np.testing.assert_allclose(y.host, X / np.sqrt((X * X).mean(1, keepdims=True) + 30), 1e-6)


def test_several_outputs_are_allocated_or_given(fake_cuda, cupy):
    library, x = autotune.Library(None, "cuda"), cupy.asarray(X[:, :99].copy())
    out = (cupy.asarray(np.zeros((2, 6), "f4"))[:, ::2], cupy.asarray(np.zeros((2, 3), "i8")))
    assert library.topk(x, 3, out=out) == out
    both = cupy.asarray(np.zeros((2, 3), "i8"))
    overlapping = (cupy.ndarray(both.host.view("f4").ravel()[:6].reshape(2, 3), 0), both)
    with pytest.raises(autotune.Error, match="overlap each other"):
        library.topk(x, 3, out=overlapping)
    for values, indices in (out, library.topk(x, 3)):
        assert_array_equal(indices.host, np.argsort(-x.host, 1, stable=True)[:, :3])
        assert_array_equal(values.host, np.take_along_axis(x.host, indices.host, 1))
    assert_array_equal(library.topk(x.host, 3)[1], out[1].host)
