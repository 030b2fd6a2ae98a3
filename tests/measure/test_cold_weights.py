"""Layers of a large model are timed on weights that have left the caches."""

import json
import pickle

import numpy as np
import pytest

import autotune
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.runtime.packing import Packing
from autotune.db.records import Trial
from autotune.measure.runners import runner_for
from autotune.measure.runners.weights import on_prepared_weights
from autotune.measure.workers import jobs
from autotune.models.network import tunable
from autotune.records import key_for, open_store, read_bests
from autotune.search_space.users import template_of
from tests.models.test_onnx import saved  # noqa: F401


@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.parametrize(("cache", "copies"), [(4000, 8), (0, 1)])
def test_each_call_reads_another_copy_until_they_fill_twice_the_cache(packs, cache, copies):
    weight, x, seen = np.arange(250, dtype=np.float32), np.ones(3), []
    packers = {1: (lambda given, out: np.copyto(out.view("f4"), -given), 1000)} if packs else {}
    call = on_prepared_weights(Packing(lambda *own: seen.append(own), packers), {1: weight}, cache)
    for _ in range(20):
        call(x, weight)
    assert len({own.ctypes.data for _, own in seen}) == copies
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


@pytest.mark.parametrize("cache", ["warm", "cold-weights"])
def test_a_run_has_copied_its_weights_before_it_is_timed(cache):
    workload = autotune.workload("matmul(f32[2,8], const(f32[8,8]))")
    _, weight, out = arrays = [np.ones(shape, "f4") for shape in ((2, 8), (8, 8), (2, 8))]
    binary = jobs.build(template_of(workload, cpu := find_target()).plan({}), cpu)
    run = runner_for(cpu, cache).timeable(workload, binary, arrays)
    weight[:] = 0
    run()
    assert (out == 8).all()


def test_an_unpickled_weight_is_packed_again_after_it_changes():
    weight, seen = pickle.loads(pickle.dumps(np.ones(1000, "f4"), 4)), []
    packers = {0: (lambda given, out: np.copyto(out.view("f4"), given), 4000)}
    call = Packing(lambda packed: seen.append(packed.view("f4")[0]), packers)
    for _ in range(2):
        call(weight)
        weight *= 2
    assert seen == [1, 2]


def test_a_layer_that_once_timed_out_is_tuned_again(saved, db):  # noqa: F811
    path = saved("g (float[8] x) => (float[8] y) { y = Relu(x) }")
    (layer,) = tunable(path, {}).calls
    template = template_of(layer, cpu := find_target())
    with open_store(db, write=True) as store:
        store.add(key_for(layer, cpu, template, "warm"), Trial(template.space.default, "timeout"))
    assert [own.status for own in autotune.tune(path, trials=1, db=db).trials] == ["ok"]
