"""Configs from when only rows could vary, and a GPU tiled neither their products nor attention."""

import json
from pathlib import Path

import pytest

import autotune
from autotune import te
from autotune.compiler.targets.cuda import CudaTarget
from autotune.search_space.users import template_of
from tests.support import AVX2

LINES = Path(__file__).with_name("ranged_configs.jsonl").read_text().splitlines()


def att(q, k, v):
    scores = q @ k.T
    powers = te.exp(scores - te.max(scores, axis=1, keepdims=True))
    return powers / te.sum(powers, axis=1, keepdims=True) @ v


def mlp(x, w, b):
    return te.maximum(x @ w + b, 0)


@pytest.mark.parametrize("record", [*map(json.loads, LINES)], ids=lambda own: own["workload"])
def test_each_keeps_its_key_and_its_decisions(record):
    autotune.operator(att), autotune.operator(mlp)
    workload, old = autotune.workload(record["workload"]), record["config"]
    template = template_of(workload, CudaTarget() if record["target"] == "gpu" else AVX2)
    new = template.space.check(old)
    assert workload.key == record["key"]
    assert {name: new.get(name, value) for name, value in old.items()} == old
    assert new.get("keys", 0) == old.get("keys", 0)
    template.plan(new)
