"""Arrays as programs have them: transposed, sliced, tensors, or known only through DLPack."""

import itertools
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import autotune
from autotune import te
from autotune.compiler.runtime import strides
from tests.autotune.test_library import stored
from tests.support import run

BIG = np.random.default_rng(0).standard_normal((64, 12, 2048), "f4")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def most_allocated(call):
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize(
    ("x", "axis"),
    [
        (BIG.reshape(-1, 2048).T, 0),
        (BIG.reshape(-1, 2048).T, 1),
        (BIG[:, -1], 1),
        (BIG[:, :, :1500], 2),
        (BIG[::2], 2),
        (BIG.reshape(-1)[::3], 0),
        (BIG[:, 3, 100:].T, 0),
        (np.broadcast_to(BIG[0, 0], (99, 2048)), 1),
        (BIG.astype(ml_dtypes.bfloat16)[:, -1], 1),
    ],
    ids=range(9),
)
def test_transposed_and_sliced_arrays_are_not_copied(x, axis):
    library = autotune.Library(None)
    kernel = library.kernel(f"argmax({x.dtype}[{str(x.shape)[1:-1]}], axis={axis})")
    for call in (lambda: library.argmax(x, axis), lambda: kernel(x)):
        assert (call() == x.argmax(axis)).all()
        # Axes that a slice has parted cannot merge, and such an array is copied.
        assert (most_allocated(call) < x.nbytes / 8) == (x.shape != (32, 12, 2048))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3)))[1:])
def test_every_permutation_gives_numpys_result(order):
    library, x = autotune.Library(None), BIG[:3, :4, :5].copy().transpose(order)
    for axis, keepdims in ((0, False), (2, True), ((0, 2), False), (None, False)):
        expected = x.sum(axis, keepdims=keepdims)
        assert np.allclose(library.sum(x, axis, keepdims=keepdims), expected, atol=1e-5)
        out = np.empty_like(expected, order="C")
        assert library.sum(x, axis, keepdims=keepdims, out=out) is out
        assert np.allclose(out, expected, atol=1e-5)
    assert library.argmax(x) == x.argmax()
    assert np.allclose(library.softmax(x, 1), softmax(x, 1))
    assert (library.topk(x, 2, 1)[1] == np.argsort(-x, 1)[:, :2]).all()
    weight = np.arange(x.shape[1], dtype="f4")
    assert np.allclose(
        library.rms_norm(x, weight, axis=1), library.rms_norm(x.copy(), weight, axis=1)
    )


def test_a_transposed_call_uses_the_record_of_what_lies_in_memory(db):
    x = BIG[0]
    library = autotune.Library(stored(db, "sum(f32[12,2048], axis=1)"), strict=True)
    assert (library.sum(x.T, axis=0) == library.sum(x, axis=1)).all()
    assert np.allclose(library.sum(np.asfortranarray(x), axis=1), x.sum(1), atol=1e-3)
    assert library.stats()["tuned"] == 3


def test_strides_that_keep_changing_stop_being_compiled(monkeypatch):
    monkeypatch.setattr(strides, "MAX_VARIANTS", 2)
    kernel = autotune.Library(None).kernel("max(f32[64,2048], axis=1)")
    for tokens in range(2, 7):
        x = BIG[:, :tokens].copy()[:, -1]
        assert (kernel(x) == x.max(1)).all()
        assert (most_allocated(lambda x=x: kernel(x)) < x.nbytes) == (tokens < 4)


def test_an_out_inside_the_gaps_or_the_elements_of_a_slice_is_right():
    base = BIG[:, :2].copy()
    expected = softmax(base[:, 0], 1)
    out = base.reshape(128, 2048)[:64]
    assert np.allclose(autotune.Library(None).softmax(base[:, 0], out=out), expected)


def test_any_array_arrives_through_dlpack():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    library, x = autotune.Library(None), BIG[0]
    assert (library.argmax(Foreign(x), axis=1) == x.argmax(1)).all()
    assert np.allclose(library.softmax(x=Foreign(x)), softmax(x, 1))
    assert (library.kernel("max(f32[1:20,2048], axis=1)")(Foreign(x)) == x.max(1)).all()
    remote = Foreign(x)
    remote.__dlpack_device__ = lambda: (2, 0)
    with pytest.raises(TypeError, match="on a GPU"):
        library.sum(remote)


def test_gpu_arrays_are_permuted_and_strided_in_place_for_any_batch(fake_cuda, monkeypatch):
    cupy = sys.modules["cupy"]
    monkeypatch.setattr(strides, "MIN_BYTES", 0)
    library, host = autotune.Library(None, "cuda"), BIG[:7, :3, :40].copy()
    x = cupy.asarray(host)
    for view, axis in ((x[:, -1], 1), (x.transpose((2, 0, 1)), 0), (x[2:5], 2)):
        assert (library.argmax(view, axis).host == view.host.argmax(axis)).all()
        assert fake_cuda.launches()[-1].pointers[0] == view.data.ptr
    kernel = library.kernel("rms_norm(f32[1:7,3,40], eps=0.5)")
    for rows in (1, 7):
        expected = host / np.sqrt((host * host).mean(2, keepdims=True) + 0.25)
        assert np.allclose(kernel(x[:rows], eps=0.25).host, expected[:rows])
    assert library.stats()["default"] == 5


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_tensors_come_back_as_tensors(torch, dtype):
    library, x = autotune.Library(None), torch.from_numpy(BIG[:, 0]).to(getattr(torch, dtype))
    weight = torch.linspace(0, 2, 2048, dtype=x.dtype)
    expected = torch.nn.functional.rms_norm(x.float(), [2048], weight.float(), 1e-6).to(x.dtype)
    torch.testing.assert_close(library.rms_norm(x, weight=weight, eps=1e-6), expected)
    torch.testing.assert_close(library.max(x.T, axis=0), x.amax(1))
    torch.testing.assert_close(library.min(x), x.min())
    torch.testing.assert_close(library.topk(x, 3)[0], x.topk(3).values)
    out = torch.empty(64, dtype=torch.int64)
    assert library.kernel(f"argmax({dtype}[1:64,2048], axis=1)")(x, out=out) is out
    assert out.tolist() == x.argmax(1).tolist()
    assert library.stats()["default"] == 5
    dense = x.clone()
    library.sum(dense, 1).resize_(99), dense.resize_(999, 2048)  # as any tensor can


def test_what_autograd_would_lose_is_refused(torch):
    library, x = autotune.Library(None), torch.ones(4, 4, requires_grad=True)
    plain = x.detach().clone()
    for call in (lambda: library.softmax(x, out=plain), lambda: library.softmax(plain, out=x)):
        with pytest.raises(autotune.Error, match="requires grad"):
            call()
    with torch.no_grad():
        assert library.sum(x) == 16
    with torch.inference_mode():
        assert library.sum(x, 0, out=torch.empty(4))[0] == 4
    saved = torch.ones(4, 4)
    product = (x * saved).sum()
    library.softmax(x.detach(), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
    for odd in (torch.eye(3).to_sparse(), torch.empty(3, device="meta")):
        with pytest.raises(autotune.Error, match="no plain array"):
            library.sum(odd)


def ways_to_call(shape):
    @autotune.operator
    def spelled(x):
        return te.exp(x) / te.sum(te.exp(x), axis=1, keepdims=True)

    library = autotune.Library(None)
    return [
        spelled,
        library.softmax,
        lambda x: autotune.Library(None).softmax(x),
        lambda x: x.exp() / library.sum(x.exp(), 1)[:, None],
        library.kernel(f"softmax(f32[{shape[0]},{shape[1]}])"),
        library.kernel(f"softmax(f32[1:9,{shape[1]}])"),
    ]


def test_torch_compile_runs_any_call_outside_its_graph(torch):
    x, calls = torch.randn(3, 6), ways_to_call((3, 6))
    compiled = torch.compile(lambda own: [call(own + 1) for call in calls], backend="eager")
    torch.testing.assert_close(compiled(x), [x.softmax(1)] * len(calls))


@pytest.mark.filterwarnings("ignore")
def test_what_cannot_see_into_a_kernel_is_refused(torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    x, calls = torch.randn(3, 6), ways_to_call((3, 6))
    registered = calls[-2].register_torch_op("tests::traced")
    tracers = [
        lambda call: torch.jit.trace(lambda own: call(own), x * 0, check_trace=False)(x),
        lambda call: make_fx(lambda own: call(own))(x * 0)(x),
        lambda call: torch.vmap(call)(x[None])[0],
        lambda call: torch.func.functionalize(call)(x),
    ]
    for trace in tracers:
        torch.testing.assert_close(trace(registered), x.softmax(1))
        for call in calls:
            with pytest.raises(autotune.Error, match="register_torch_op"):
                trace(call)
    for call in (*calls, registered):
        with pytest.raises(autotune.Error, match="grad"):
            torch.func.grad(lambda own, call=call: call(own)[0, 0])(x)
        with pytest.raises(autotune.Error, match="tangent"):
            torch.func.jvp(call, (x,), (x,))


@pytest.mark.parametrize("steps", [(0, 4), (4, 4), (12, 4), (8, 12)])
def test_an_out_whose_elements_share_memory_is_refused(steps):
    out = np.lib.stride_tricks.as_strided(np.zeros(99, "f4"), (5, 4), steps)
    with pytest.raises(autotune.Error, match="share"):
        autotune.Library(None).softmax(np.ones((5, 4), "f4"), out=out)


def test_a_kernel_is_a_custom_operator_under_torch_compile(torch):
    library = autotune.Library(None)
    norm = library.kernel("rms_norm(f32[1:64,2048], f32[2048], eps=0.5)").register_torch_op(
        "tests::norm"
    )
    top = library.kernel("topk(f32[5,2048], k=2)").register_torch_op("tests::top")
    x, weight = torch.from_numpy(BIG[:, 0].copy()), torch.rand(2048)
    torch.library.opcheck(norm.default, (x, weight), test_utils=("test_schema", "test_faketensor"))

    def model(x):
        y = torch.ops.tests.norm(x + 1, weight, eps=0.25)
        return norm(y, weight) * 2, top(y[:5])[1]

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (9, 64):
        y = torch.nn.functional.rms_norm(x[:rows] + 1, [2048], weight, 0.25)
        expected = torch.nn.functional.rms_norm(y, [2048], weight, 0.5) * 2, y[:5].topk(2).indices
        torch.testing.assert_close(compiled(x[:rows]), expected)
    assert norm(x.clone().requires_grad_(), weight).requires_grad
    for name, message in (("tests::top", "already"), ("top", "myapp::top1")):
        with pytest.raises(autotune.Error, match=message):
            library.kernel("sum(f32[4])").register_torch_op(name)


def test_kernels_run_on_pytorchs_threads_and_on_their_own_after_a_fork(torch):
    script = """
import os, autotune, psutil, torch
torch.set_num_threads(2)
library, x = autotune.Library(None, "cpu:threads=2"), torch.ones(512, 4096)
threads = (x + x, psutil.Process().num_threads())[1]
right = all(library.sum(x, 1)[-1] == 4096 for _ in range(200))
print(right, psutil.Process().num_threads() - threads, flush=True)
if not os.fork():
    print(library.sum(x, 1).numpy().min(), psutil.Process().num_threads(), flush=True)
    os._exit(0)
os.wait()
"""
    assert run([sys.executable, "-c", script]).stdout == "True 0\n4096.0 2\n"
