"""Users' knobs and constraints, against itertools.product."""

import itertools
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.minimizing import run_search
from autotune.search import make_strategy
from autotune.search.strategy import KNOBS_BREADTH, KNOBS_SAMPLES, Problem
from autotune.search_space.grid import Grid
from autotune.search_space.knob_features import KnobFeatures

KINDS = (
    st.integers(-9, 9),
    st.floats(-4, 4).map(lambda value: round(value, 2)),
    st.booleans(),
    st.sampled_from("wxyz"),
    st.integers(-2, 2) | st.sampled_from((0.5, -1.5, "auto")),
)
VALUES = st.one_of(st.lists(kind, min_size=1, max_size=4, unique=True) for kind in KINDS)
MILLION = range(10**6)


@st.composite
def definitions(draw):
    """Up to four knobs, and constraints that each forbid some combinations of some of them."""
    values = dict(zip("abcd", draw(st.lists(VALUES, min_size=1, max_size=4)), strict=False))
    constraints = {}
    for number in range(draw(st.integers(0, 3))):
        names = draw(st.lists(st.sampled_from([*values]), min_size=1, max_size=3, unique=True))
        rows = [*itertools.product(*(values[name] for name in names))]
        forbidden = draw(st.lists(st.sampled_from(rows), max_size=len(rows) - 1))
        constraints[f"rule {number}"] = forbids(names, forbidden)
    return values, constraints


def forbids(names, rows):
    """Like a user's `and`, the test stops reading knobs once it has its answer."""
    return lambda config: (
        not any(all(config[n] == v for n, v in zip(names, row, strict=True)) for row in rows)
    )


def legal(values, constraints):
    configs = (dict(zip(values, row, strict=True)) for row in itertools.product(*values.values()))
    return [config for config in configs if all(test(config) for test in constraints.values())]


def keys(configs):
    return sorted(map(repr, configs))


def searched(values, constraints, trials, cost=lambda _: 1.0):
    grid, features = Grid.of(values, constraints), KnobFeatures(values)
    problem = Problem(grid, features, breadth=KNOBS_BREADTH, samples=KNOBS_SAMPLES)
    run_search(search := make_strategy("default", problem), cost, trials)
    return [config for config, _ in search.told.values()]


@given(definitions())
def test_the_default_is_the_first_legal_combination_and_iteration_gives_them_all(definition):
    grid, expected = Grid.of(*definition), legal(*definition)
    if not expected:
        assert grid is None
        return
    assert repr(grid.default) == repr(expected[0])
    assert keys(grid) == keys(expected)
    assert grid.size == len(expected)
    assert all(grid.contains(c) == (c in expected) for c in legal(definition[0], {}))


@given(definitions(), st.integers(0, 300), st.integers(0, 9))
def test_a_sample_is_seeded_distinct_legal_and_as_large_as_it_can_be(definition, count, seed):
    if grid := Grid.of(*definition):
        sample, expected = keys(grid.sample(count, seed)), keys(legal(*definition))
        assert len({*sample}) == len(sample) == min(count, len(expected))
        assert {*sample} <= {*expected}
        assert grid.sample(count, seed) == Grid.of(*definition).sample(count, seed)


@given(definitions(), st.integers(0, 9))
def test_mutants_and_neighbours_are_legal_and_differ_in_one_or_two_knobs(definition, seed):
    if grid := Grid.of(*definition):
        (config,), rng, expected = grid.sample(1, seed), random.Random(seed), legal(*definition)
        mutants = filter(None, (grid.mutate(config, rng) for _ in range(20)))
        for other in (*mutants, *grid.neighbours(config)):
            assert other in expected
            assert 1 <= sum(other[name] != config[name] for name in config) <= 2
        assert grid.refit(config) == config


@given(definitions())
def test_features_are_finite(definition):
    features = KnobFeatures(definition[0])
    for config in legal(definition[0], {}):
        assert all(map(math.isfinite, features(config).values()))


def test_a_grid_with_no_knobs_has_one_config():
    grid = Grid.of({}, {})
    assert [*grid] == grid.sample(5) == [grid.default] == [{}]
    assert grid.mutate({}, random.Random(0)) is None


def test_changing_a_sample_leaves_the_grid_as_it_was():
    grid = Grid.of({"a": range(300), "b": range(300)}, {"tied": lambda c: c["a"] + c["b"] == 3})
    for config in grid.sample(9):
        config.clear()
    assert len(keys(filter(None, grid.sample(9)))) == 4


def test_a_constraint_may_need_a_real_dict():
    constraints = {"it is small": lambda config: sum((config | {"c": 1}).values()) == 4}
    values = {"a": range(5), "b": range(5)}
    assert [*Grid.of(values, constraints)] == legal(values, constraints)


TIGHT = {
    "equal": ({n: range(12) for n in "abcd"}, lambda c: c["a"] == c["b"] == c["c"] == c["d"]),
    "product": ({n: range(1, 41) for n in "abc"}, lambda c: c["a"] * c["b"] * c["c"] == 36),
    "signed": ({"a": range(-99, 99), "b": (0.5, -0.25, 2.0)}, lambda c: abs(c["a"] * c["b"]) < 2),
}


@pytest.mark.parametrize("name", TIGHT)
def test_the_search_uses_up_a_tightly_constrained_space(name):
    values, test = TIGHT[name]
    assert keys(searched(values, {name: test}, 100)) == keys(legal(values, {name: test}))


def test_one_config_in_trillions_is_found_if_each_constraint_reads_few_knobs():
    values = {f"k{n}": range(10) for n in range(14)}
    constraints = {name: lambda config, name=name: config[name] == 7 for name in values}
    assert searched(values, constraints, 10) == [dict.fromkeys(values, 7)]


def test_a_small_space_is_tested_once_however_often_it_is_sampled():
    tested = []
    values, test = TIGHT["equal"]
    grid = Grid.of(values, {"equal": lambda config: tested.append(None) or test(config)})
    grid.sample(KNOBS_SAMPLES)
    tested.clear()
    assert len(grid.sample(KNOBS_SAMPLES, seed=1)) == 12
    assert not tested


@pytest.mark.parametrize("step", [1, 100, 3000])
def test_samples_spread_over_a_huge_knob(step):
    grid = Grid.of({"a": MILLION, "b": (1, 2)}, {"whole": lambda config: config["a"] % step == 0})
    sample = grid.sample(20, seed=0)
    assert len({*keys(sample)}) == 20
    assert all(map(grid.contains, sample))
    assert sum(config["a"] > 300_000 for config in sample) >= 8


def test_the_search_closes_in_on_one_value_of_a_million():
    def cost(config):
        return 1 + abs(config["a"] - 654_321) / 1e6 + abs(config["b"] + 0.5)

    tried = searched({"a": MILLION, "b": (1.5, -0.5, 0.0)}, {}, 48, cost)
    assert min(map(cost, tried)) < 1.02
