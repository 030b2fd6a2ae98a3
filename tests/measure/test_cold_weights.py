"""Layers of a large model are timed on weights that have left the caches."""

import json
from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.runtime.packing import Packing
from autotune.measure.runners.cold_weights import ColdWeights
from autotune.measure.workers import jobs
from autotune.records import read_bests
from tests.models.test_onnx import saved  # noqa: F401


@pytest.mark.parametrize("packs", [False, True])
def test_each_call_reads_another_copy_until_they_fill_twice_the_cache(packs):
    weight, x, seen = np.arange(250, dtype=np.float32), np.ones(3), []
    packers = {1: (lambda given, out: np.copyto(out.view("f4"), -given), 1000)} if packs else {}
    target = replace(find_target(), caches=(1, 1, 4000))
    call = ColdWeights(Packing(lambda *own: seen.append(own), packers), [1], target)
    for _ in range(20):
        call(x, weight)
    assert len({own.ctypes.data for _, own in seen}) == 8
    for first, own in seen:
        assert first is x and own.ctypes.data % 64 == 0
        np.testing.assert_array_equal(own.view("f4"), -weight if packs else weight)


def test_a_model_prefers_such_records_and_a_library_warm_ones(saved, cli, db, monkeypatch):  # noqa: F811
    text = "g (float[2,8] x) => (float[2,8] y) { p = MatMul(x, w)  y = Softmax(p) }"
    autotune.tune(path := saved(text, w=np.eye(8, dtype="f4")), trials=1, db=db)
    assert [own.key.cache for own in read_bests(db)] == ["warm"] * 2
    monkeypatch.setattr(jobs, "SHARE_OF_CACHE", 1e-9)
    autotune.tune(path, trials=1, db=db)

    (log := db.with_suffix(".jsonl")).write_text(cli("log", "export", "--db", db).out)
    lines = [*map(json.loads, log.read_text().splitlines())]
    found = sorted((own["cache"], own["version"], own["workload"][:6]) for own in lines)
    assert found == [("cold-weights", 3, "matmul"), ("warm", 1, "matmul"), ("warm", 1, "softma")]
    layers = autotune.load_model(path, log, strict=True)._builds._builds[0].executor.layers
    assert [own.choice["reason"].split()[-2] for own in layers] == ["cold-weights", "warm"]
    assert autotune.Library(log).kernel(layers[0].key).reason.endswith(" warm cache")

    (job := db.with_name("job.toml")).write_text(
        f'db = "night.db"\nmodels = ["{path.name}"]\ntrials_per_night = 1\n'
    )
    assert cli("nightly", job).code == 0
    states = sorted(own.key.cache for own in read_bests(db.with_name("night.db")))
    assert states == ["cold-weights", "warm"]
