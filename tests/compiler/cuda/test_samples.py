"""Tensor cores, pipelines and exports on a GPU, and the same kernels under compute-sanitizer."""

import json
import shutil
import struct
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotune
from autotune.compiler.codegen.pipeline import compile_plan
from autotune.compiler.errors import ScheduleError
from autotune.compiler.runtime.cpu.loader import native_function
from autotune.compiler.runtime.cuda.driver import function_address, open_device
from autotune.compiler.targets.cuda import CudaTarget
from autotune.measure.checker import Checker
from autotune.search_space.built_in import template_for
from tests.compiler.cuda.samples import CONTRACTIONS, contraction
from tests.support import ROOT, THOROUGH, assemble, of_stage, run


@pytest.mark.gpu(real=not THOROUGH)
@pytest.mark.parametrize("name", CONTRACTIONS)
def test_a_contraction_is_right(name):
    if (kernel := contraction(name)) is None:
        pytest.skip("this GPU lacks tensor cores, or has too little shared memory")
    assert Checker(kernel.workload).fault(kernel) is None


@pytest.mark.parametrize("name", CONTRACTIONS)
def test_a_sample_uses_what_it_is_named_for_and_assembles(name, tmp_path):
    (text, knobs), target = CONTRACTIONS[name], CudaTarget(80)
    template = template_for(autotune.workload(text).definition, target)
    plan = template.plan(template.space.check(of_stage("sum", knobs)))
    binary = compile_plan(plan, target)
    ptx, (grid,) = binary.code.decode(), binary.launches
    assert ("mma.sync" in ptx) == (name != "fma")
    assert ("cvt.rna.tf32" in ptx) == name.startswith("tf32")
    assert ("atom." in ptx) == (name == "split-k")
    assert (f"cp.async.wait_group \t{knobs['slots'] - 2};" in ptx) == (knobs["slots"] > 1)
    assert (grid.dynamic_shared_bytes > 48 << 10) == (name == "dynamic-shared")
    assemble(binary.code, target.cpu, tmp_path)
    if grid.dynamic_shared_bytes:
        with pytest.raises(ScheduleError, match="in shared memory, and the limit is 65536"):
            compile_plan(plan, CudaTarget(80, shared_bytes=64 << 10))


def launch_export(folder, name, arrays, rows=1, **sizes):
    """As docs/export.md says to. The last array is the output."""
    facts, device = json.loads((folder / f"{name}.json").read_text()), open_device(0)
    if facts["version"] == 1:
        kernel = next(k for k in facts["kernels"] if (k["most_rows"] or rows) >= rows)
        count = [] if kernel["count"] is None else [kernel["count"] * rows]
    else:
        kernel = next(k for k in facts["kernels"] if all(k["most"][n] >= sizes[n] for n in sizes))
        count = [eval(str(formula), sizes.copy()) for formula in kernel["sizes"]]
    with device.current(), ExitStack() as held:
        module = device.load((folder / f"{name}.ptx").read_bytes())
        pointers = [held.enter_context(device.memory(array.nbytes)) for array in arrays]
        for pointer, array in zip(pointers, arrays, strict=True):
            device.upload(pointer, array)
        workspace = held.enter_context(device.memory(kernel["workspace_bytes"]))
        device.fill(workspace, 0, kernel["workspace_bytes"])
        for launch in kernel["launches"]:
            blocks = launch["blocks"]
            for axis in filter(None, launch.get("chunks", [launch.get("windows")])):
                size = eval(axis["extent"], sizes.copy()) if sizes else count[0] * axis["unit"]
                whole = size // axis["tile"] * axis["tile"]
                blocks *= -(-whole // axis["stride"]) + (size - whole) // axis["grain"]
            function = device.function(module, launch["entry"], 0)
            head = (function_address("cuLaunchKernel"), len(arrays), 1, function, function)
            table = struct.pack("PqqPPIIII", *head, blocks, *launch["threads"], 0)
            arguments = (*pointers, workspace, *facts["scalars"].values(), *count)
            assert native_function("queue_method", table)(0, *arguments) == 0
        device.download(arrays[-1], pointers[-1])
    return arrays[-1]


@pytest.mark.gpu
@pytest.mark.parametrize(("extent", "rows"), [("2", 2), ("1:9", 1), ("1:9", 7)])
def test_an_export_launches_as_its_json_says(cli, tmp_path, extent, rows):
    text = f"rms_norm(f32[{extent},300], eps=0.5)"
    assert cli("export", text, "--name", "norm", "--target", "cuda").code == 0
    x = np.random.default_rng(0).standard_normal((rows, 300), np.float32)
    got = launch_export(tmp_path, "norm", [x, np.zeros_like(x)], 1 if extent == "2" else rows)
    assert_allclose(got, x / np.sqrt((x * x).mean(1, keepdims=True) + 0.5), 1e-5)


@pytest.mark.gpu
def test_an_export_with_named_ranges_launches_as_its_json_says(cli, tmp_path):
    text = "matmul(f16[m[60:70],k[17:40]], f16[k,24])"
    assert cli("export", text, "--name", "product", "--target", "cuda").code == 0
    assert "mma.sync" in (tmp_path / "product.ptx").read_text()
    for m, k in ((60, 40), (70, 17)):
        a, b = (
            np.random.default_rng(0).integers(-3, 4, own).astype("f2") for own in [(m, k), (k, 24)]
        )
        got = launch_export(tmp_path, "product", [a, b, np.zeros((m, 24), "f2")], m=m, k=k)
        assert_allclose(got, a @ b)


def test_an_export_needs_no_dynamic_shared_memory(cli, tmp_path):
    text = "matmul(f16[4096,4096], f16[4096,4096])"
    assert cli("export", text, "--name", "product", "--target", "cuda:sm_80").code == 0
    ptx = (tmp_path / "product.ptx").read_text()
    assert "mma.sync" in ptx and ".extern .shared" not in ptx


@pytest.mark.gpu(real=True)
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="compute-sanitizer is missing")
@pytest.mark.parametrize("kernels", ["reductions", "contractions"])
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
def test_compute_sanitizer_finds_nothing(tool, kernels):
    # Asking for the current device with no context is an error that we expect and handle.
    flags = ["--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no"]
    script = [sys.executable, "-m", "tests.compiler.cuda.samples", kernels]
    done = run(["compute-sanitizer", *flags, *script], cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
