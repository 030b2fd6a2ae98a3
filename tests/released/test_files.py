"""Files that a release wrote must open, whole, in every later one. Never write these again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import autotune
from autotune import te
from autotune.applying.dispatch import Dispatch
from autotune.compiler.targets import resolve_target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.kernels import make_kernel
from autotune.measure.checker import Checker
from autotune.models.network import tunable
from autotune.records import read_bests, read_ledgers

HERE = Path(__file__).parent
TUNED_ON = CpuTarget(
    "x86_64-unknown-linux-gnu",
    "znver4",
    frozenset({"fma", "f16c", "avx2", "avx", "sse4.2", "avx512f", "avx512bw"}),
    "AMD EPYC (25.17)",
    2,
    (32768, 1048576, 33554432),
)
TEXTS = [
    "argmax(f32[64,1000], axis=1)",
    "rms_norm(bf16[2:4,256], bf16[256])",
    "softmax(f32[32,200], axis=1)",
    "matmul(f32[20,48], const(f32[48,64]))",
]


def cosine(a, b):
    return te.sum(a * b, axis=1) * te.rsqrt(te.sum(a * a, axis=1) * te.sum(b * b, axis=1))


def workloads():
    own = autotune.operator(cosine).workload("f32[16,300]", "f32[16,300]")
    return [*map(autotune.workload, TEXTS), own, *tunable(HERE / "net.tflite", {}).calls]


@pytest.fixture
def copies(tmp_path):
    return Path(shutil.copytree(HERE, tmp_path / "released"))


@pytest.mark.parametrize("name", ["tuned.db", "tuned.jsonl"])
def test_each_record_applies_on_its_machine_and_lends_to_this_one(copies, name):
    dispatch = Dispatch(read_bests(copies / name), TUNED_ON)
    for workload in workloads():
        assert (choice := dispatch.choose(workload)).origin == "tuned", choice.reason
        assert not Checker(workload).fault(make_kernel(workload, choice.plan(), resolve_target()))
    library, x = autotune.Library(copies / name), np.random.default_rng(0).random((64, 1000), "f4")
    np.testing.assert_array_equal(library.argmax(x, axis=1), x.argmax(1))
    assert not library.stats()["default"]


def test_the_database_and_the_log_are_whole_and_stay_so_when_written(cli, copies):
    logged = (copies / "tuned.jsonl").read_text()
    assert sum(len(own.trials) for own in read_ledgers(copies / "tuned.db", with_trials=True)) == 46
    for db in (copies / "tuned.db", "new.db"):
        assert cli("log", "import", copies / "tuned.jsonl", "--db", db).code == 0
        lines = cli("log", "export", "--all", "--db", db).out.splitlines()
        for now, then in zip(
            map(json.loads, lines), map(json.loads, logged.splitlines()), strict=True
        ):
            assert all(now[k] == v for k, v in then.items() if k != "version")
    assert cli("report", "--db", copies / "tuned.db", "-o", "page.html").code == 0
    assert "released" in Path("page.html").read_text()


def test_the_job_file_and_its_misses_are_read(cli, copies):
    code, plan, _ = cli("nightly", copies / "job.toml", "--dry-run")
    assert code == 0
    assert all(words in plan for words in ("argmax(", "rms_norm(", "softmax(", "fused_conv"))
