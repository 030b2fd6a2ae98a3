"""A model that was compiled once starts from the disk cache, and never from a stale entry."""

import os
import sys
from contextlib import closing

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import autotune
from autotune import te
from autotune.compiler.graph.importers.onnx.graphs import OnnxSource
from autotune.compiler.runtime.binaries import binary_of
from autotune.compiler.runtime.devices import find_target
from autotune.models import compiling, model_cache, parallel
from autotune.search_space.users import TEMPLATES, template_of
from tests.autotune.test_library import stored
from tests.models.freeze_tflite import f
from tests.models.test_onnx import saved  # noqa: F401
from tests.support import run, wait_until

DENSE = "g (float[n,128] x) => (float[n,160] y) { p = MatMul(x, w)  y = Softmax(p) }"
CPU = find_target()
W, X, ONE = f(128, 160) / 16, f(40, 128), {"n": 1}


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("AUTOTUNE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "models"


@pytest.fixture
def compiled(monkeypatch):
    made, real = [], compiling.ModelCompiler.compiled
    monkeypatch.setattr(
        compiling.ModelCompiler,
        "compiled",
        lambda self, own, builder: made.append(own) or real(self, own, builder),
    )
    return made


@pytest.fixture
def dense(saved):  # noqa: F811
    return saved(DENSE, w=W)


def check(model, rows=1, weight=W):
    powers = np.exp(X[:rows] @ weight)
    assert_allclose(model.run(X[:rows])[0], powers / powers.sum(1, keepdims=True), 1e-4)


def test_another_process_imports_neither_the_importer_nor_the_compiler(dense):
    (y,) = autotune.load_model(dense, shapes=ONE).run(np.ones((1, 128), "f4"))
    script = f"""if True:
        import autotune, numpy, sys
        (y,) = autotune.load_model({str(dense)!r}, shapes={ONE}).run(numpy.ones((1, 128), "f4"))
        print(y.tobytes().hex(), *sys.modules)"""
    found, *modules = run([sys.executable, "-c", script]).stdout.split()
    assert found == y.tobytes().hex()
    assert not {"onnx", "autotune.search_space", "autotune.compiler.operators"} & {*modules}


def test_a_bucket_serves_other_sizes_and_ranges_are_kept_whole(dense, compiled):
    for rows in (7, 11):
        check(autotune.load_model(dense), rows)
    assert len(compiled) == 1
    for _ in range(2):
        check(autotune.load_model(dense, shapes={"n": "1:16"}), 3)
    assert len(compiled) == 4


def test_other_weights_records_threads_or_templates_miss(saved, dense, db, compiled, monkeypatch):  # noqa: F811
    check(autotune.load_model(dense, shapes=ONE))
    check(autotune.load_model(dense, None, "cpu:threads=7", shapes=ONE))
    model = autotune.load_model(dense, stored(db, "softmax(f32[1,160], axis=1)"), shapes=ONE)
    assert model._builds._builds[0].executor.layers[1].choice["origin"] == "tuned"
    times = dense.stat().st_atime_ns, dense.stat().st_mtime_ns
    os.utime(saved(DENSE, w=-W), ns=times)
    check(autotune.load_model(dense, shapes=ONE), weight=-W)
    try:
        te.template("softmax", knobs={"unused": (1,)})(lambda s, config: None)
        check(autotune.load_model(dense, shapes=ONE), weight=-W)
    finally:
        TEMPLATES.popitem()
    assert len(compiled) == 5


@pytest.mark.parametrize("file", ["kernels.py", "models/executor.py", "applying/dispatch.py"])
def test_our_own_source_is_part_of_the_key(file, monkeypatch, tmp_path):
    def version(text):
        (path := tmp_path / text / file).parent.mkdir(parents=True)
        (tmp_path / text / "kernels.py").touch()
        path.write_text(text)
        monkeypatch.setattr(model_cache, "__file__", tmp_path / text / "models" / "model_cache.py")
        return model_cache._version.__wrapped__()

    assert version("before") != version("after")


def test_external_weights_are_part_of_the_key(saved, compiled):  # noqa: F811
    onnx.save(onnx.load(path := saved(DENSE, w=W)), path, save_as_external_data=True, location="w")
    for weight in (W, -W, W, -W):
        path.with_name("w").write_bytes(weight.tobytes())
        check(autotune.load_model(path, shapes=ONE), weight=weight)
    assert len(compiled) == 2
    assert not isinstance(autotune.load_model(path)._source, OnnxSource)


def test_a_model_outlives_its_file_and_the_cache(saved, dense, folder):  # noqa: F811
    replaced, overwritten = [autotune.load_model(dense, shapes=ONE) for _ in range(3)][1:]
    dense.rename(old := dense.with_name("old"))
    saved(DENSE, w=-W)
    for entry in folder.glob("*/*"):
        entry.unlink()
    check(replaced, 1), check(replaced, 40)
    old.write_bytes(dense.read_bytes())
    with pytest.raises(autotune.Error, match="overwritten after it was loaded"):
        overwritten.run(X[:9])


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda own: own[:-9] + bytes(9), lambda own: None]
)
def test_any_damaged_file_is_made_again(damage, dense, folder, compiled):
    autotune.load_model(dense, shapes=ONE)
    files = [*folder.glob("*/*")]
    assert len(files) == 4  # its list of files, its facts, its build and its weight
    for file in files:
        data = damage(file.read_bytes())
        file.unlink()
        if data is not None:
            file.write_bytes(data)
        for _ in range(2):
            check(autotune.load_model(dense, shapes=ONE))
    assert len(compiled) == 3


def test_strictness_and_misses_hold_for_a_cached_model(dense, tmp_path, compiled):
    autotune.load_model(dense, shapes=ONE)
    with pytest.raises(LookupError, match="2 of the 2 workloads"):
        autotune.load_model(dense, shapes=ONE, strict=True)
    check(autotune.load_model(dense, shapes=ONE, record_misses=tmp_path / "misses"))
    autotune.Library(None, record_misses=tmp_path / "misses").flush()
    assert len(next((tmp_path / "misses").iterdir()).read_text().splitlines()) == 2
    assert len(compiled) == 1


def test_the_least_recently_used_are_evicted(saved, folder, monkeypatch):  # noqa: F811
    monkeypatch.setattr(model_cache.MODELS, "max_bytes", 3 * W.nbytes)
    for scale in range(1, 6):
        check(autotune.load_model(saved(DENSE, w=W / scale), shapes=ONE), weight=W / scale)
    assert W.nbytes < sum(own.stat().st_size for own in folder.glob("*/*")) <= 3 * W.nbytes


@pytest.mark.parametrize("python", [sys.executable, "/bin/false"])
def test_workers_build_the_same_code_and_a_failure_costs_only_time(python, monkeypatch):
    templates = [template_of(autotune.workload(f"sum(f32[{n}])"), CPU) for n in range(9, 13)]
    plans, works = [own.plan(own.space.default) for own in templates], python == sys.executable
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)
    monkeypatch.setattr(sys, "executable", python)
    with closing(builder := parallel.KernelBuilder(CPU)):
        codes, jobs = [*map(builder.add, plans)], [*builder._waiting]
        builder.expect(99)
        ((worker, thread),) = builder._workers.items()
        wait_until(lambda: all(job.result.done() for job in jobs) or not thread.is_alive())
        assert [job.result.done() for job in jobs] == [works] * 4
        assert [code() for code in codes] == [binary_of(plan, CPU, False) for plan in plans]
    assert not (worker.alive or thread.is_alive())


def test_kernels_that_a_worker_fails_on_are_built_by_the_caller(monkeypatch):
    template = template_of(autotune.workload("sum(f32[9])"), CPU)
    plan = template.plan(template.space.default)
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)
    monkeypatch.setattr(parallel, "_binaries", divmod)  # which raises in the worker
    with closing(builder := parallel.KernelBuilder(CPU)):
        code, (job,) = builder.add(plan), builder._waiting
        builder.expect(99)
        assert job.result.result(timeout=60) is None
        assert code() == binary_of(plan, CPU, False)
