"""Strategies on made-up costs, with no compiler and no clock."""

import json
import math
import random
from itertools import combinations
from statistics import mean
from types import SimpleNamespace

import numpy as np
import pytest

import autotune
from autotune.minimizing import run_search
from autotune.search import STRATEGIES, make_strategy
from autotune.search.crossover import recombine
from autotune.search.guided import GuidedSearch, Method
from autotune.search.model import CostModel, ranks
from autotune.search.process import GaussianProcess, Points
from autotune.search.strategy import Problem
from autotune.search_space.grid import Grid
from autotune.search_space.knob_features import KnobFeatures
from autotune.search_space.knobs import Knob
from autotune.search_space.space import Space
from autotune.tuner import budget
from benchmarks import shapes
from benchmarks.recorded import tables

POWERS = (1, 2, 4, 8, 16, 32, 64)
OPTIMUM = {"a": 16, "b": 2, "c": 32, "d": 8, "e": 4, "f": 16}
SPACE = Grid([Knob(n, POWERS, 1) for n in OPTIMUM], {"fits": lambda c: c["a"] * c["b"] <= 256})


def cost(config):
    if config["e"] == 64:
        return None
    return 1 + 0.2 * sum(abs(math.log2(config[name] / best)) for name, best in OPTIMUM.items())


def search(name, space, trials, cost=cost, **extras):
    strategy, asked = make_strategy(name, Problem(space, space.encode, **extras)), []
    while batch := strategy.ask(min(strategy.batch, trials - len(asked)), len(asked) / trials):
        for config in batch:
            strategy.tell(config, cost(config))
        asked += batch
    return asked


def reached(asked):
    return 1 / min(filter(None, map(cost, asked)))


@pytest.mark.parametrize("name", STRATEGIES)
def test_the_default_comes_first_and_nothing_is_illegal_or_repeated(name):
    asked = search(name, SPACE, 64, seed=3)
    assert asked[0] == SPACE.default
    assert all(map(SPACE.contains, asked))
    assert len({json.dumps(config) for config in asked}) == len(asked) == 64
    assert asked == search(name, SPACE, 64, seed=3)


@pytest.mark.parametrize("name", STRATEGIES)
@pytest.mark.parametrize("outcome", [1.0, None])
def test_a_space_of_12_and_a_budget_of_50_gives_12_trials(name, outcome):
    space = Grid([Knob("a", (1, 2, 3, 4), 1), Knob("b", ("x", "y", "z"), "x")], {})
    asked = search(name, space, 50, cost=lambda _: outcome)
    assert len(asked) == len({json.dumps(config) for config in asked}) == 12


def test_the_default_search_beats_random_search():
    guided, blind = (
        mean(reached(search(name, SPACE, 64, seed=seed)) for seed in range(5))
        for name in ("default", "random")
    )
    assert guided > 1.3 * blind


def test_starts_are_measured_right_after_the_default():
    assert search("default", SPACE, 8, starts=[OPTIMUM])[:2] == [SPACE.default, OPTIMUM]


def test_history_guides_the_first_trials():
    history = [[(SPACE.encode(c), cost(c) and 7 * cost(c)) for c in SPACE.sample(500, seed=99)]]
    helped, alone = (
        mean(reached(search("default", SPACE, 8, seed=seed, history=past)) for seed in range(5))
        for past in (history, ())
    )
    assert helped > 1.2 * alone


def test_a_misleading_history_costs_little():
    history = [[(SPACE.encode(c), cost(c) and 1 / cost(c)) for c in SPACE.sample(500, seed=99)]]
    misled, alone = (
        mean(reached(search("default", SPACE, 64, seed=seed, history=past)) for seed in range(5))
        for past in (history, ())
    )
    assert misled > 0.8 * alone


def test_rank_accuracy_counts_the_pairs_that_were_predicted_before_they_were_measured():
    history = [[(SPACE.encode(c), cost(c)) for c in SPACE.sample(500, seed=99)]]
    shares = []
    for name in ("xgboost", "random"):
        strategy = make_strategy(name, Problem(SPACE, SPACE.encode, history=history))
        for config in strategy.ask(24, 0):
            strategy.tell(config, cost(config))
        shares.append((strategy.rank_accuracy.right, strategy.rank_accuracy.pairs))
    assert shares[0][1] >= shares[0][0] > 0.7 * shares[0][1] > 50
    assert shares[1] == (0, 0)


def pipeline(stages, passes=None):
    """A conditional space: a stage has a tile only if it is stored. `passes` gets each pass."""

    def generate(decisions):
        for stage in range(stages):
            decisions.choose(f"s{stage}.unroll", POWERS, 4, "")
            if decisions.choose(f"s{stage}.at", ("inline", "root"), "inline", "") == "root":
                decisions.choose(f"s{stage}.tile", POWERS, 8, "")
        if passes is not None:
            passes.append(decisions.config)

    return Space(generate, max_listed=0)


def pipeline_cost(config):
    """Each stage costs 1 at best. Odd stages should be stored, and even ones inlined."""
    rng, times = random.Random(0), []
    for stage in range(sum(name.endswith(".at") for name in config)):
        unroll, tile = rng.choice((2, 8, 16)), rng.choice((4, 16))
        misses = abs(math.log2(config[f"s{stage}.unroll"] / unroll))
        misses += abs(math.log2(config.get(f"s{stage}.tile", tile) / tile))
        misses += 3 * (config[f"s{stage}.at"] != ("inline", "root")[stage % 2])
        times.append(1 + 0.5 * misses)
    return mean(times)


def distance(one, other):
    return sum(one[name] != other[name] for name in one.keys() & other.keys())


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_searches_a_conditional_space(name):
    asked = search(name, space := pipeline(6), 32, pipeline_cost)
    assert asked[0] == space.default
    assert all(map(space.contains, asked))
    assert len({frozenset(config.items()) for config in asked}) == 32
    assert any(config.keys() != space.default.keys() for config in asked)


def test_the_default_search_beats_random_search_among_billions_of_configs():
    space = pipeline(6)  # 56 configs a stage, and 3e10 in all
    guided, blind = (
        mean(
            min(map(pipeline_cost, search(name, space, 96, pipeline_cost, seed=seed, breadth=3)))
            for seed in range(3)
        )
        for name in ("default", "random")
    )
    assert guided < 1.3
    assert guided < 0.75 * blind


@pytest.mark.parametrize("stages", [3, 40])
def test_a_batch_decides_few_configs_however_many_knobs_there_are(stages):
    space = pipeline(stages, passes := [])
    strategy = make_strategy("default", Problem(space, space.encode, breadth=3))
    for batch in range(10):
        passes.clear()
        for config in strategy.ask(4, batch / 10):
            strategy.tell(config, pipeline_cost(config))
        assert 0 < len(passes) <= 50


@pytest.mark.parametrize("method", [Method(warm_up=24), Method(warm_up=4, random_share=1)])
def test_the_warm_up_and_the_random_share_stay_near_earlier_trials(method, monkeypatch):
    space = pipeline(20)
    monkeypatch.delattr(Space, "sample")
    run_search(strategy := GuidedSearch(Problem(space, space.encode), method), pipeline_cost, 24)
    asked = [config for config, _ in strategy.told.values()]
    gaps = [min(distance(asked[n], earlier) for earlier in asked[:n]) for n in range(1, 24)]
    assert sorted(gaps)[11] <= 3  # a sample differs in about 27 knobs


def test_a_run_ends_with_mutants_of_the_best_config():
    space = pipeline(6)
    run_search(strategy := GuidedSearch(Problem(space, space.encode)), pipeline_cost, 24)
    best, _ = min(strategy.told.values(), key=lambda told: told[1])
    mutate, parents = space.mutate, []
    space.mutate = lambda config, rng: parents.append(config) or mutate(config, rng)
    space.refit = None  # which a crossover's children go through
    assert len(strategy.ask(4, 0.9)) == 4
    assert parents
    assert all(parent == best for parent in parents)


def test_the_cost_model_learns_a_knob_that_the_first_trials_lacked():
    space = pipeline(1)
    model = CostModel(Problem(space, space.encode), lambda c: frozenset(c.items()), ranks, 0.5)
    inlined = [(config, 8.5) for config in space if "s0.tile" not in config]
    model.fit(inlined, [], 0)
    stored = [(c, c["s0.tile"]) for c in space if "s0.tile" in c and c["s0.unroll"] != 4]
    unseen = [{"s0.unroll": 4, "s0.at": "root", "s0.tile": tile} for tile in (1, 8, 64)]
    assert len(model.scores(unseen)) == 3
    model.fit(inlined + stored, unseen, 0)
    fast, middling, slow = model.scores(unseen)
    assert fast > middling + 0.5 > slow + 1


def test_a_child_takes_whole_stages_from_two_elites():
    elites = [
        {f"s{n}.{knob}": e for n in range(8) for knob in ("at", f"only{e}")} for e in range(4)
    ]
    children = recombine(elites, 20, seed=0)
    for child in children:
        origins = [child[f"s{n}.at"] for n in range(8)]
        assert len(set(origins)) <= 2
        assert {name for name in child if "only" in name} == {
            f"s{n}.only{e}" for n, e in enumerate(origins)
        }
    assert sum(child not in elites for child in children) > 15


def test_crossover_joins_gains_that_different_trials_made():
    space = pipeline(20)
    gains = [{"s1.at": "root", "s3.at": "root"}, {"s5.at": "root", "s7.at": "root"}]
    joined = []
    for children in (0, 3):
        strategy = GuidedSearch(
            Problem(space, space.encode, breadth=4), Method(warm_up=0, children=children)
        )
        for config in (space.default, *map(space.refit, gains)):
            strategy.tell(config, pipeline_cost(config))
        stored = [{name for name, v in c.items() if v == "root"} for c in strategy.ask(16, 0)]
        joined.append(
            sum(bool(s & {*gains[0]} and s & {*gains[1]} and len(s) <= 4) for s in stored)
        )
    assert joined[1] > joined[0] + 1


def test_the_recorded_spaces_replay():
    assert 0.5 < shapes.reached(tables()[0], "default", 0, tables()[1:2]) <= 1
    assert 0 < shapes.reached_in_pipeline("random", 0, good_default=True) <= 1


LISTED = [
    {"size": size, "kind": kind, "shape": [size, 2], **({"depth": size % 3} if kind else {})}
    for size in range(1, 41)
    for kind in ("rows", "columns", None)
]


def listed_cost(config):
    if config["size"] == 7:
        return None
    return abs(config["size"] - 23) + (1 if config["kind"] == "rows" else 2)


@pytest.mark.parametrize("name", STRATEGIES)
def test_minimize_returns_the_best_of_what_it_tried_and_repeats_nothing(name):
    tried = []
    best = autotune.minimize(
        lambda c: tried.append(c) or listed_cost(c), LISTED * 2, 30, strategy=name
    )
    assert len({repr(config) for config in tried}) == len(tried) == 30
    assert any(best is config for config in LISTED)
    assert listed_cost(best) == min(filter(None, map(listed_cost, tried)))
    assert autotune.minimize(listed_cost, LISTED[:5], trials=50, strategy=name) == LISTED[3]
    assert autotune.minimize(lambda _: 0.0, [{}], strategy=name) == {}


@pytest.mark.parametrize(("limit", "calls"), [(0.001, 1), (55, 6), ("1.5m", 9), ("1h", 20)])
def test_minimize_starts_no_call_but_the_first_after_its_time_limit(limit, calls, monkeypatch):
    tried = []  # each call takes 10 seconds
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: 10 * len(tried)))
    best = autotune.minimize(lambda c: tried.append(c) or c["size"], LISTED, 20, time_limit=limit)
    assert len(tried) == calls
    assert best["size"] == min(config["size"] for config in tried)


def test_minimize_tries_an_earlier_winner_first():
    history = [[(config | {"other": 1}, listed_cost(config)) for config in LISTED[::3]], []]
    assert autotune.minimize(listed_cost, LISTED, 1, history=history)["size"] == 23


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"configs": []}, "one or more dicts"),
        ({"trials": 0}, "1 or more"),
        ({"time_limit": "soon"}, "a time limit is"),
        ({"strategy": "optima"}, "Did you mean 'optuna'"),
        ({"history": [(LISTED[0], 1.0)]}, "a list of runs"),
        ({"cost": lambda _: -1}, "0 or more"),
        ({"cost": lambda _: math.nan, "trials": 20}, "all 20 configs"),
    ],
)
def test_minimize_names_what_is_wrong(arguments, message):
    with pytest.raises(autotune.Error, match=message):
        autotune.minimize(**{"cost": listed_cost, "configs": LISTED} | arguments)


def plain(features):
    return Points(np.array(features), np.zeros((len(features), 0)))


def test_the_gaussian_process_learns_what_matters_and_spreads_a_batch():
    rng = np.random.default_rng(0)
    points, unseen = rng.random((60, 4)), rng.random((200, 4))
    process = GaussianProcess(4)
    for _ in range(5):
        process.fit(plain(points), np.sin(7 * points[:, 0]))
    assert abs(process.means(plain(unseen)) - np.sin(7 * unseen[:, 0])).mean() < 0.05

    process = GaussianProcess(1)
    process.fit(plain([[0.5]]), np.zeros(1))
    line = plain([[0.0], [0.01], [0.5], [0.95]])
    order = list(process.explore(line, np.zeros(4), optimism=1))
    assert order[:2] == [0, 3]  # the second furthest is next to one that has just been chosen
    assert sorted(order) == [0, 1, 2, 3]


def test_the_gaussian_process_is_less_sure_of_a_value_that_was_never_measured():
    process = GaussianProcess(1)
    process.fit(Points(np.zeros((2, 1)), np.array([[1.0, 1.0], [2.0, 2.0]])), np.zeros(2))
    alike = Points(np.zeros((3, 1)), np.array([[1.0, 2.0], [3.0, 3.0], [1.0, 1.0]]))
    assert list(process.explore(alike, np.zeros(3), optimism=1)) == [1, 0, 2]


def test_with_samples_the_first_batch_is_spread_over_the_space():
    configs = [{"a": a, "b": b} for a in range(-15, 16) for b in range(-15, 16)]
    for seed in range(5):
        tried = []
        autotune.minimize(lambda c, tried=tried: tried.append([*c.values()]) or 1, configs, 4, seed)
        assert min(math.dist(*pair) for pair in combinations(tried, 2)) > 10


def test_powers_of_two_get_no_features_that_repeat_them():
    features = KnobFeatures({"lanes": (4, 8, 16), "rows": (8, 16, 24)})
    assert features({"lanes": 4, "rows": 24}) == {
        "'lanes'": 4, "'rows'": 24, "'rows'.twos": 8, "'rows'.odd": 3, "'lanes'*'rows'": 96,
    }  # fmt: skip


def test_the_search_leaves_a_broad_peak_for_a_higher_one():
    configs = [{"a": a, "b": b, "c": c} for a in range(1, 17) for b in range(8) for c in range(8)]

    def two_peaks(config):
        broad = 2 + 0.1 * (config["b"] + config["c"])
        narrow = 1 + 0.9 * (14 - config["b"] - config["c"])
        return min(broad, narrow) + 0.01 * config["a"]

    found = [two_peaks(autotune.minimize(two_peaks, configs, 50, seed)) for seed in range(5)]
    assert sorted(found)[3] < 1.2


def test_ranks_are_symmetric_and_failures_tie_for_last():
    assert ranks([3.0, 1.0, 2.0]) == pytest.approx([-0.6745, 0.6745, 0], abs=1e-4)
    assert ranks([None, 5.0, None]) == pytest.approx([-0.3186, 0.6745, -0.3186], abs=1e-4)
