import json
import math
from dataclasses import replace

import pytest
from hypothesis import given, note

import autotune
from autotune.compiler.lowering import lower
from autotune.compiler.schedule.printer import format_plan
from autotune.compiler.targets.cuda import CudaTarget
from autotune.search_space.built_in import template_for
from autotune.search_space.grid import Grid
from autotune.search_space.knobs import Knob
from tests.compiler.test_properties import random_workload
from tests.draws import draws
from tests.support import AVX2, AVX512, NEON

DEMO = "argmax(f32[64,128256], axis=1)"


@pytest.fixture
def small():
    knobs = [Knob("a", (1, 2, 4, 8), 2), Knob("b", (1, 2, 4), 1), Knob("c", ("x", "y"), "x")]
    return Grid(knobs, {"a times b is at most 8": lambda c: c["a"] * c["b"] <= 8})


def test_a_small_space_is_counted_exactly(small):
    everything = small.sample(100)
    assert small.size == len(everything) == len({json.dumps(c) for c in everything}) == 18


def test_samples_are_seeded_distinct_legal_json():
    space = autotune.space(DEMO)
    sample = space.sample(200, seed=1)
    assert sample == space.sample(200, seed=1) != space.sample(200, seed=2)
    assert len({json.dumps(config) for config in sample}) == 200
    assert all(map(space.contains, json.loads(json.dumps(sample))))


@pytest.mark.parametrize("text", ["min(i8[1000,4099], axis=1)", "sum(i16[257,31,16], axis=(1,2))"])
def test_a_space_with_few_legal_combinations_still_gives_every_sample(text):
    space = autotune.space(text)
    for seed in range(20):
        sample = space.sample(10, seed)
        assert len(sample) == 10
        assert all(map(space.contains, sample))


def test_a_neighbour_moves_a_second_knob_only_when_it_must(small):
    near = small.neighbours({"a": 8, "b": 1, "c": "x"})
    assert [tuple(config.values()) for config in near] == [
        (4, 1, "x"), (2, 1, "x"), (4, 2, "x"), (2, 4, "x"), (8, 1, "y"),
    ]  # fmt: skip


def test_a_foreign_config_is_carried_over_by_name(small):
    assert small.refit({"a": 7, "gone": 3, "c": "z"}) == {"a": 8, "b": 1, "c": "x"}
    assert small.refit({"a": 8, "b": 2, "c": "y"}) == {"a": 4, "b": 2, "c": "y"}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"a": 3, "b": 1, "c": "x"}, "a is 3, not one of"),
        ({"a": True, "b": 1, "c": "x"}, "a is True"),
        ({"a": 1, "b": 1}, "no value for 'c'"),
        ({"a": 1, "b": 1, "c": "x", "d": 1}, "unknown knob 'd'"),
        ({"a": 8, "b": 4, "c": "x"}, "a times b is at most 8"),
        ([1], "maps knob names"),
    ],
)
def test_a_config_outside_the_space_is_refused_with_the_reason(small, config, message):
    assert not small.contains(config)
    with pytest.raises(autotune.Error, match=message):
        small.check(config)


@given(draws)
def test_spaces_of_large_workloads_yield_only_what_lowers(draw):
    workload = random_workload(draw, 2**34)
    target = replace(draw.pick([AVX2, AVX512, NEON]), threads=draw.pick([1, 2, 6, 64]))
    target = draw.pick([target, CudaTarget()])
    template = template_for(workload.definition, target)
    space = template.space
    assert space.contains(space.default)
    config = draw.config(space)
    if draw.chance(0.4):
        config = draw.pick([space.default, *space.neighbours(space.default)])
    note(f"{target.key} {config}")
    assert all(map(math.isfinite, template.features(config).values()))
    assert lower(template.plan(config)).arguments


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("sum(f32[4096,4096], axis=1)", ["parallel task", "vector k.lane < 8"]),
        ("sum(f32[1048576,8], axis=1)", ["unroll k.unroll < 8", "vector i.lane < 8"]),
        ("argmax(f32[4,512,512,21], axis=3)", ["unroll k.unroll < 4", "vector i.lane < 8"]),
        ("sum(f32[4096,4096], axis=0)", ["serial k.block", "serial i.step", "vector i.lane < 8"]),
        ("argmax(f32[3,4000000], axis=1)", ["parallel k.part", "vector k.lane < 8"]),
        ("mean(f32[32,256,28,28], axis=(0,2,3))", ["parallel task", "vector k1.lane < 8"]),
    ],
)
def test_each_layout_gets_its_own_kind_of_default(text, lines):
    template = template_for(autotune.workload(text).definition, AVX2)
    printed = format_plan(template.plan(template.space.default))
    assert [line for line in lines if line not in printed] == []
