"""Whole calls on a GPU, as users make them. With none, most of them run on the fake driver."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotune
from autotune.compiler.codegen.pipeline import compile_program
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Const, Index, Var
from autotune.compiler.ir.loopir import Assign, Buffer, For, Load, Program, Scope
from autotune.compiler.runtime.cuda.driver import device_count, open_device
from autotune.compiler.runtime.cuda.pycuda_context import pycuda_on
from autotune.measure.local import LocalMeasurer
from autotune.measure.timing.timer import Timing
from autotune.measure.workers import pool as pool
from autotune.tuner.run import make_task
from tests.support import is_simulated

pytestmark = pytest.mark.gpu
real_gpu = pytest.mark.gpu(real=True)

X = np.random.default_rng(0).integers(-9, 9, (37, 2000)).astype(np.float32)
ONES = "sum(f32[1048576])"


@pytest.fixture
def torch(cuda_torch):
    return cuda_torch


@pytest.fixture
def gpuarray():
    with pycuda_on(open_device(0)):
        yield pytest.importorskip("pycuda.gpuarray")


@pytest.fixture
def library():
    return autotune.Library(None, "cuda")


def test_torch_tensors(library, torch):
    x = torch.from_numpy(X).cuda()
    for view in (x, x.T, x[:, ::2], x.flatten()[1:2001].view(1, -1), x.bfloat16(), x[:0]):
        if view.numel():
            assert torch.equal(library.argmax(view, 1), view.argmax(1))
        assert torch.equal(library.sum(view, 1), view.float().sum(1).to(view.dtype))


def test_a_repeated_call_on_tensors_is_as_strict_as_the_first(library, torch):
    x, out = torch.from_numpy(X[:4, :64].copy()).cuda(), torch.zeros(4).cuda()
    kernel = library.kernel("max(f32[4,64], axis=1)")
    for view in (x, x, x._neg_view(), x.T.contiguous().T, x):
        assert kernel(view, out=out) is out
        assert torch.equal(out, view.resolve_neg().amax(1))
    refused = {
        "on cpu": x.cpu(),
        "requires grad": x.clone().requires_grad_(),
        "kernel expects": x.int(),
        "sparse": x.cpu().to_sparse_coo(),
    }
    for cause, wrong in refused.items():
        with pytest.raises(autotune.Error, match=cause):
            kernel(wrong, out=out)
    assert kernel(refused["requires grad"]).requires_grad


def test_autograd_learns_that_out_was_overwritten(library, torch):
    x, out = torch.ones(4, 64).cuda(), torch.zeros(4).cuda()
    for _ in ("the first call", "a repeated one"):
        loss = (torch.ones(4).cuda().requires_grad_() * out).sum()
        library.sum(x, 1, out=out)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_scalars_several_outputs_and_several_launches_on_tensors(library, torch):
    x = torch.randn(3, 9000 if is_simulated("cuda") else 200_000).cuda()
    torch.testing.assert_close(library.softmax(x), x.softmax(1))
    torch.testing.assert_close(library.topk(x, 50)[0], x.topk(50).values)
    expected = torch.nn.functional.layer_norm(x, x.shape[1:], eps=0.5)
    torch.testing.assert_close(library.layer_norm(x, eps=0.5), expected)


def test_cupy_arrays(library):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        assert_array_equal(library.argmax(cupy.asarray(X).transpose((1, 0)), 1).get(), X.argmax(0))
        assert library.sum(cupy.asarray(np.ones(1025, "f2"))[1:]).get() == 1024


def test_pycuda_arrays(library, gpuarray):
    x = gpuarray.to_gpu(X)
    first, repeated = (library.argmax(x, 1) for _ in range(2))
    assert first.ptr != repeated.ptr
    assert vars(repeated).keys() >= vars(gpuarray.GPUArray((37,), np.int64)).keys()
    for result in (first, repeated):
        assert_array_equal(result.get(), X.argmax(1), strict=True)


def test_pycuda_arrays_in_any_layout(library, gpuarray):
    x = X[:2, :3].copy()

    def transposed(array):
        return gpuarray.to_gpu(array.T.copy()).transpose((1, 0))

    for given, out in ((transposed(x), gpuarray.to_gpu(x)), (gpuarray.to_gpu(x), transposed(x))):
        library.softmax(given, axis=1, out=out)
        assert_allclose(out.get(), np.exp(x) / np.exp(x).sum(1, keepdims=True), 1e-5)
    assert_array_equal(library.matmul(gpuarray.to_gpu(x), transposed(x.T)).get(), x @ x.T)
    whole = gpuarray.to_gpu(np.full(4, 7, "f4"))
    library.sum(gpuarray.to_gpu(x)[:, :2], 1, out=whole[3::-2])
    assert whole.get().tolist() == [7, x[1, :2].sum(), 7, x[0, :2].sum()]


def test_two_threads_on_one_stream_keep_their_results_apart(gpuarray):
    text, rows = "softmax(f32[1,2048])", np.random.default_rng(0).random((2, 1, 2048), np.float32)
    knobs = {"online": True, "stage2.inline": True, "stage4.inline": True, "nanmax.at": "root"}
    kernel = autotune.build(text, knobs | {"nanmax.unroll": 1, "nanmax.parts": 2}, "cuda")
    assert len(kernel.binary.launches) > 1
    rows[1] *= 9
    inputs = [*map(gpuarray.to_gpu, rows)]
    outs = [[gpuarray.to_gpu(np.zeros_like(row)) for _ in range(40)] for row in rows]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(lambda x, own: [kernel(x, out=y) for y in own], inputs, outs))
    finally:
        sys.setswitchinterval(interval)
    for row, own in zip(np.exp(rows), outs, strict=True):
        for out in own:
            assert_allclose(out.get(), row / row.sum(), rtol=1e-5)


@real_gpu
def test_a_call_is_asynchronous_and_ordered_on_the_callers_stream(library, torch):
    kernel, x = library.kernel(ONES), torch.zeros(2**20, device="cuda")
    out = torch.empty((), device="cuda")
    x.fill_(0), torch.cuda._sleep(1), torch.cuda.synchronize()  # loading these would wait
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        x.fill_(1)
        kernel(x, out=out)
        assert not stream.query()
        assert out.item() == 2**20


@real_gpu
def test_a_multi_block_sum_replays_in_a_graph(library, torch):
    kernel, x, graph = (
        library.kernel(ONES),
        torch.ones(2**20, device="cuda"),
        torch.cuda.CUDAGraph(),
    )
    assert kernel.binary.workspace_bytes
    with torch.cuda.graph(graph):
        out = kernel(x)
    for _ in range(100):
        out.zero_()
        graph.replay()
        assert out.item() == 1_048_576


@real_gpu
def test_a_first_call_during_a_capture_works(library, torch):
    x = torch.ones(123_456, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = library.sum(x)
    graph.replay()
    assert out.item() == 123_456


@real_gpu
def test_concurrent_streams_from_new_threads_on_every_device(library, torch):
    kernel = library.kernel(ONES)

    def hammer(number):
        device = torch.device("cuda", number % device_count())
        x = torch.full((2**20,), float(number), device=device)
        torch.cuda.synchronize(device)
        with torch.cuda.stream(torch.cuda.Stream(device)):
            results = torch.stack([kernel(x) for _ in range(200)])
            return results.device == device and bool((results == number * 2**20).all())

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(hammer, range(1, 7)))


def test_tune_and_apply(db):
    x, trials = (X[:3, :300], 4) if is_simulated("cuda") else (X, 16)
    text = "argmax(f32[{},{}], axis=1)".format(*x.shape)
    assert {t.status for t in autotune.tune(text, "cuda", trials=trials, db=db).trials} == {"ok"}
    library = autotune.Library(db, "cuda")
    assert library.kernel(text).origin == "tuned"
    assert_array_equal(library.argmax(x, 1), x.argmax(1))


def misbehaving(how):
    """In place of a sum of f32[64]: a store far from any array, or a loop that outlasts us."""
    x, y = Buffer("x", DType.f32, 64, Scope.INPUT), Buffer("y", DType.f32, 1, Scope.OUTPUT)
    result, value = Load(y, Index()), Var("value", DType.f32)
    body = {
        "crashed": (Assign((Load(y, Index(1 << 44)),), (Const(1, DType.f32),)),),
        "timeout": (
            Assign((value,), (Load(x, Index()),)),
            For(Var("iteration"), Index(1 << 60), body=(Assign((value,), (value * 0.5 + 1,)),)),
            Assign((result,), (value,)),
        ),
    }[how]
    return Program((x, y), (For(Var("block"), Index(1), True, body, (1, 1)),), on_gpu=True)


@pytest.mark.parametrize("status", ["crashed", "timeout"])
def test_a_fault_or_a_hang_costs_one_trial(monkeypatch, status):
    text = "sum(f32[64])"
    with closing(LocalMeasurer(make_task(text, "cuda"))) as measurer:
        (good,) = measurer.build([autotune.space(text, "cuda").default])
        bad = compile_program(misbehaving(status), measurer.task.target)
        with monkeypatch.context() as patch:
            patch.setattr(pool, "TRIAL_SECONDS", 2.0 if status == "timeout" else 60.0)
            assert measurer.check_and_time(bad, 1.0).status == status
        assert isinstance(measurer.check_and_time(good, 1.0), Timing)
