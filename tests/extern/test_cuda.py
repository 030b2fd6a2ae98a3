"""CUDA C kernels. Reading a kernel's parameters needs no GPU; the rest needs one, and nvcc."""

import shutil

import numpy as np
import pytest

import autotune
from autotune.extern.cuda_launch import CudaModule

SAXPY = """\
__global__ void saxpy(int n, float alpha, const float *x, const float *y, float *z) {
    static_assert(ITEMS != 3, "not three");
    for (int k = 0; k < ITEMS; k++) {
        int i = (blockIdx.x * ITEMS + k) * THREADS + threadIdx.x;
        if (i < n + (ITEMS == 4)) z[i] = alpha * x[i % n] + y[i % n];
    }
}
"""
X = np.arange(1000, dtype=np.float32)


def saxpy(**changes):
    settings = {
        "knobs": {"THREADS": (64, 2048), "ITEMS": (1, 2, 3, 4)},
        "constraints": [lambda c: c["THREADS"] == 64 or c["ITEMS"] == 1],
        "reference": lambda x, y, alpha=2.0: alpha * x + y,
        "defines": lambda x: {"n": x.size},
        "arguments": ("n", "alpha", "x", "y", "out"),
        "grid": lambda x, THREADS, ITEMS: -(-x.size // (THREADS * ITEMS)),
        "block": lambda config: config["THREADS"],
    }
    return autotune.tunable_cuda(SAXPY, "saxpy", **settings | changes)


def recipe(**changes):
    workload = saxpy(**changes).workload(X, X)
    return workload.operator.recipe(workload, {"THREADS": 64, "ITEMS": 2})


def module(name, *kinds):
    parameters = ",\n".join(f"\t.param {kind} {name}_param_{n}" for n, kind in enumerate(kinds))
    return CudaModule(b"\x7fELF\0", f".visible .entry {name}(\n{parameters}\n)\n{{}}".encode())


POINTERS = [".u64", ".u64 .ptr .align 1", ".b64"]


def test_the_launch_shape_follows_the_arrays_and_the_config():
    shape = recipe(shared_bytes=lambda ITEMS: 4 * ITEMS).shape
    assert (shape.grid, shape.block, shape.shared_bytes) == ((8, 1, 1), (64, 1, 1), 8)
    assert (
        recipe(grid=[2, np.int64(3)], block=lambda x: (np.ceil(x.size / 300), 2)).shape.block[0]
        == 4
    )
    assert saxpy(grid=1).workload(X, X).key != saxpy(grid=2).workload(X, X).key
    for grid in (0, 1.5, (1, 1, 1, 1), "8", lambda TILE, *, OTHER: 1):
        with pytest.raises(autotune.Error, match="grid"):
            recipe(grid=grid)


@pytest.mark.parametrize("symbol", ["saxpy", "_Z5saxpyifPKfS0_Pf", "_ZN4mine5saxpyEif"])
def test_numbers_are_packed_as_the_kernel_declares_them(symbol):
    own = module(symbol, ".u64", ".f64", *POINTERS)
    assert CudaModule.decoded(own.encoded("label")) == own
    assert own.parameters(recipe().call) == (symbol, [*"QdQQQ"])
    negative = recipe(defines={"n": -1}).call
    assert module(symbol, ".u32", ".f32", *POINTERS).parameters(negative)[1] == [*"ifQQQ"]


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (module("_Z6saxpy2v"), "unknown kernel 'saxpy'"),
        (module("saxpy", *POINTERS), "has 3 parameters"),
        (module("saxpy", ".u8", ".f32", *POINTERS), "given n is of PTX's type u8"),
        (module("saxpy", ".u32", ".u32", *POINTERS), "given alpha"),
        (module("saxpy", ".u32", ".f32", ".u32", ".u64", ".u64"), "given x"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(own, message):
    with pytest.raises(autotune.Error, match=message):
        own.parameters(recipe().call)


def test_it_needs_its_target(cli, tmp_path):
    with pytest.raises(autotune.Error, match="Use 'cuda'"):
        autotune.tune(workload := saxpy().workload(X, X))
    (job := tmp_path / "job.toml").write_text(f'db = "n.db"\nworkloads = ["{workload}"]')
    assert "needs 'cuda' among the job's targets" in cli("nightly", job).err


@pytest.mark.gpu(real=True)
@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_it_is_tuned_and_applied(db, tmp_path):
    from pycuda.gpuarray import to_gpu

    from autotune.compiler.runtime.cuda.driver import open_device
    from autotune.compiler.runtime.cuda.pycuda_context import pycuda_on

    kernel = saxpy()
    trials = autotune.tune(kernel.workload(X, X), "cuda", db=db, strategy="exhaustive").trials
    assert [trial.status for trial in trials] == ["ok", "ok", "error", "wrong", "error"]
    assert "saxpy.cu(2)" in trials[2].reason
    assert "outside its output" in trials[3].reason
    assert "refuses the grid" in trials[4].reason
    assert not [path for path in (tmp_path / "tmp").iterdir() if path.is_dir()]
    library = autotune.Library(db, "cuda")
    np.testing.assert_array_equal(library.saxpy(X, X, alpha=3.0), 4 * X)
    np.testing.assert_array_equal(library.saxpy(X[:77], X[:77]), 3 * X[:77])
    with pycuda_on(open_device(0)):
        x = to_gpu(X)
        for alpha in (1.0, 0.5):
            np.testing.assert_array_equal(kernel(x, x, alpha).get(), (1 + alpha) * X)
        odd = to_gpu(np.r_[X[:1], X])[1:]
        np.testing.assert_array_equal(kernel(odd, odd, out=odd).get(), 3 * X)
    assert library.stats() == {"tuned": 1, "borrowed": 1, "default": 0}
