"""Records from when an ONNX file's convolutions kept their channels first must go on applying."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import autotune
from autotune.compiler.runtime.devices import find_target
from autotune.models.network import tunable
from autotune.nightly.job import read_job
from autotune.nightly.task_list import read_task_list
from autotune.records import read_bests
from tests.autotune.test_library import record

HERE = Path(__file__).parent
MODEL, RECORDS = HERE / "convolutions.onnx", read_bests(HERE / "convolutions.jsonl")


@pytest.fixture
def released(db):
    """The log's keys, for this machine. Its configs may be for other vectors."""
    forms = [
        *tunable(MODEL, {"n": 1}).earlier_forms,
        *tunable(MODEL, {"n": "2:4"}).earlier_forms,
    ]
    layers = {each.key: each for own in forms for each in own.calls}
    for own in RECORDS:
        default = autotune.space(layers[own.key.workload]).default
        record(db, replace(own.key, target=find_target().key), default)
    return db


def keys_of(model):
    return {layer.key for own in model._builds._builds for layer in own.executor.layers}


def test_a_strict_model_runs_on_them_until_it_is_tuned_again(released):
    old, session = {own.key.workload for own in RECORDS}, onnxruntime.InferenceSession(MODEL)
    model = autotune.load_model(MODEL, released, strict=True)
    for rows in (1, 3):
        x = np.random.default_rng(0).standard_normal((rows, 3, 8, 8), np.float32)
        np.testing.assert_allclose(model.run(x)[0], session.run(None, {"x": x})[0], 1e-4, 1e-4)
    assert keys_of(model) == old
    autotune.tune(MODEL, shapes={"n": 1}, trials=1, db=released)
    today = {own.key for own in tunable(MODEL, {"n": 1}).calls}
    assert keys_of(autotune.load_model(MODEL, released, shapes={"n": 1}, strict=True)) == today
    assert not today & old


def test_a_miss_of_such_a_layer_still_names_its_model(tmp_path):
    miss = {"version": 1, "workload": RECORDS[0].key.workload.partition("#")[0], "target": "cpu"}
    more = {"origin": "default", "calls": 5, "model": str(MODEL), "shapes": {"x": [1, 3, 8, 8]}}
    (tmp_path / "misses.jsonl").write_text(json.dumps(miss | more))
    (job := tmp_path / "job.toml").write_text('db = "tuned.db"\nmisses = ["misses.jsonl"]\n')
    assert len(read_task_list(read_job(job), job).tasks) == len(tunable(MODEL, {"n": 1}).calls)


def test_those_of_one_fixed_batch_apply_to_a_model_that_leaves_it_free(db):
    (old,) = tunable(MODEL, {"n": 7}).earlier_forms
    for layer in old.calls:
        key = replace(RECORDS[0].key, workload=layer.key, target=find_target().key)
        record(db, key, autotune.space(layer).default)
    model = autotune.load_model(MODEL, db, strict=True)
    model.run(np.ones((7, 3, 8, 8), np.float32))
    assert keys_of(model) == {layer.key for layer in old.calls}
