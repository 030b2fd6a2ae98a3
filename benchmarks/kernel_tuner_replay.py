"""Replays our search and Kernel Tuner's strategies on the same recorded spaces.

    python -m benchmarks.kernel_tuner_replay FOLDER [--seeds 10] [--only STRATEGY ...]

FOLDER holds the CSV files of benchmarks.replay. Each becomes a cache for Kernel Tuner's simulation
mode. For both sides a trial is a distinct legal config that was evaluated, even if it failed, and
each budget is a run of its own. Kernel Tuner's strategies keep their default options, and one that
stops early is started again. A figure is the share of the optimum's speed, with its standard error.
"""

import argparse
import json
import random
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import kernel_tuner
import numpy as np
from kernel_tuner.interface import strategy_map
from kernel_tuner.util import StopCriterionReached
from threadpoolctl import threadpool_limits

from autotune.minimizing import minimize, run_search
from autotune.search import make_strategy
from autotune.search.strategy import KNOBS_BREADTH, KNOBS_SAMPLES, Problem
from autotune.search_space.grid import Grid
from autotune.search_space.knob_features import KnobFeatures
from benchmarks.replay import read_space

BUDGETS = (50, 100)
LISTED, TUNABLE = "autotune, `minimize`", "autotune, as a tunable"
NOT_A_SEARCH = "brute_force"  # it takes the configs in order
STALLED = 60  # seconds, after which a run that repeats known configs is judged on those it has
# What its Bayesian optimisation takes for a failure. In 1.5 its cost function gives the largest
# float instead, which would be fitted as a time.
BAYES_FAILURE = 1e20

Times = list[float | None]


@dataclass(frozen=True)
class Recording:
    values: dict[str, list[float]]  # of each knob, rising
    times: dict[tuple[float, ...], float | None]

    def holds(self, config) -> bool:
        return tuple(map(config.get, self.values)) in self.times

    def time(self, config) -> float | None:
        return self.times[tuple(map(config.get, self.values))]


@cache
def recording(path: Path) -> Recording:
    trials = read_space(path)
    times = {tuple(int(v) if v.is_integer() else v for v in c.values()): t for c, t in trials}
    columns = (sorted({*column}) for column in zip(*times, strict=True))
    return Recording(dict(zip(trials[0][0], columns, strict=True)), times)


def write_cache(space: Recording, path: Path) -> None:
    overheads = dict.fromkeys(("compile_time", "verification_time", "benchmark_time"), 0)
    entries = {
        ",".join(map(str, row)): {
            **dict(zip(space.values, row, strict=True)),
            "time": time or "RuntimeFailedConfig",
            **overheads,
        }
        for row, time in space.times.items()
    }
    heading = {"device_name": "recorded", "kernel_name": "kernel", "objective": "time"}
    knobs = {"tune_params_keys": [*space.values], "tune_params": space.values}
    path.write_text(json.dumps({**heading, **knobs, "cache": entries}))


class Restarted:
    """One of Kernel Tuner's strategies, run until the budget is spent. Repeats cost it nothing."""

    def __init__(self, name: str) -> None:
        self.name, self.evaluated = name, set[str]()

    def tune(self, searchspace, runner, options) -> list:
        options["strategy"] = self.name  # some strategies share a module, which reads the name
        if self.name == "bayes_opt":
            for entry in options.cache.values():
                if entry.pop("__error__", None) is not None:
                    entry["time"] = BAYES_FAILURE
        while not options.budget.is_done():
            with suppress(StopCriterionReached):
                strategy_map[self.name].tune(searchspace, runner, options)
            options["seed"] = random.getrandbits(31)
        self.evaluated = runner.visited_results
        return []


def their_trials(name: str, space: Recording, cached: Path, trials: int, seed: int) -> Times:
    def holds(config) -> bool:  # Kernel Tuner would deep-copy a method's whole recording
        return space.holds(config)

    random.seed(seed)
    np.random.seed(seed)
    with warnings.catch_warnings(action="ignore"), redirect_stdout(None):
        kernel_tuner.tune_kernel(
            "kernel",
            "__global__ void kernel() {}",
            1,
            [],
            space.values,
            restrictions=holds,
            strategy=(strategy := Restarted(name)),
            strategy_options={"max_fevals": trials, "time_limit": STALLED},
            cache=cached,
            simulation_mode=True,
            quiet=True,
            seed=seed,
        )
    return [space.times[tuple(map(float, key.split(",")))] for key in strategy.evaluated]


def our_trials(name: str, space: Recording, trials: int, seed: int) -> Times:
    found: Times = []

    def cost(config) -> float | None:
        found.append(space.time(config))
        return found[-1]

    if name == LISTED:
        configs = (dict(zip(space.values, row, strict=True)) for row in space.times)
        minimize(cost, configs, trials, seed)
    else:
        grid = Grid.of(space.values, {"it was recorded": space.holds})
        features = KnobFeatures(space.values)
        problem = Problem(grid, features, seed, breadth=KNOBS_BREADTH, samples=KNOBS_SAMPLES)
        run_search(make_strategy("default", problem), cost, trials)
    return found


def reached(name: str, folder: Path, trials: int, path: Path, seed: int) -> float:
    space = recording(path)
    if name in (LISTED, TUNABLE):
        found = our_trials(name, space, trials, seed)
    else:
        found = their_trials(name, space, folder / f"{path.stem}.json", trials, seed)
    assert len(found) <= trials
    return min(filter(None, space.times.values())) / min(filter(None, found), default=np.inf)


def row(name: str, shares: np.ndarray) -> str:
    """The axes of `shares` are the budget, the space and the seed."""
    _, spaces, seeds = shares.shape
    errors = np.sqrt(shares.var(axis=2).sum(axis=1) / max(seeds - 1, 1)) / spaces
    means = (f"{m:.3f} ± {e:.3f}" for m, e in zip(shares.mean(axis=(1, 2)), errors, strict=True))
    each = (" / ".join(f"{m:.2f}" for m in own) for own in shares.mean(axis=2).T)
    return f"| {' | '.join([name, *means, *each])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    names = [name for name in strategy_map if name != NOT_A_SEARCH]
    parser.add_argument("--only", nargs="+", default=names, choices=names, metavar="STRATEGY")
    arguments = parser.parse_args()
    paths, seeds = sorted(arguments.folder.glob("*.csv")), range(arguments.seeds)
    if not paths:
        parser.error(f"{arguments.folder} has no CSV file")

    columns = [*(f"Mean at {trials}" for trials in BUDGETS), *(path.stem for path in paths)]
    print(f"| Search | {' | '.join(columns)} |\n|---|" + "--:|" * len(columns))
    shares, failed = dict[str, np.ndarray](), dict[str, str]()
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool,
    ):
        for path in paths:
            write_cache(recording(path), Path(folder, f"{path.stem}.json"))
        for name in (LISTED, TUNABLE, *arguments.only):
            jobs = zip(*product([name], [Path(folder)], BUDGETS, paths, seeds), strict=True)
            try:
                found = [*pool.map(reached, *jobs)]
                shares[name] = np.reshape(found, (len(BUDGETS), len(paths), len(seeds)))
            except Exception as error:
                if name in (LISTED, TUNABLE):
                    raise
                failed[name] = f"{type(error).__name__}: {error}"
            else:
                print(row(name, shares[name]), flush=True)

    print()
    for name, reason in failed.items():
        print(f"Kernel Tuner's {name} could not run ({reason}).")
    means = {name: own.mean(axis=(1, 2)) for name, own in shares.items()}
    ours = np.minimum(means.pop(LISTED), means.pop(TUNABLE))
    met = bool(means) and all((ours > theirs).all() for theirs in means.values())
    budgets = " and at ".join(map(str, BUDGETS))
    print(f"Target of both our means ahead at {budgets} trials: {'met' if met else 'missed'}")
    sys.exit(not met)


if __name__ == "__main__":
    main()
