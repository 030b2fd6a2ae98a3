"""Replays the search on recorded spaces, where a trial costs nothing and the optimum is known.

    python -m benchmarks.replay FOLDER [--seeds 10] [--plot FILE.svg] [--only STRATEGY ...]

FOLDER holds CSV files with a column for each knob and then `time_ms`, which is empty for a failure.
Files whose names agree up to the last `_` are one kernel on several devices, and are each other's
history. It prints the share of the optimum's speed that each search reaches.
"""

import argparse
import csv
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from autotune.minimizing import listed_problem, run_search
from autotune.search import make_strategy
from autotune.search.guided import GuidedSearch, Method
from autotune.search.listed import ListedSpace
from autotune.search.model import speeds

TRIALS, TRIALS_WITH_HISTORY, HISTORY = 100, 25, 1000
TARGET, TARGET_WITH_HISTORY = 0.95, 0.87
PLOTTED = ("default", "xgboost", "optuna", "random")
# Each is the default with one thing changed.
VARIANTS = {
    "no Optuna": {"children": 0},
    "no XGBoost": {"trees": 0},
    "no Gaussian process": {"trees": 1, "optimism": 0},
    "no optimism": {"optimism": 0},
    "relative speed as the objective": {"objective": speeds},
    "no derived features": {},
    "batches of 8": {"batch": 8},
}


@cache
def read_space(path: Path) -> list[tuple[dict[str, float], float | None]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return [
        (
            {name: float(row[name]) for name in row if name != "time_ms"},
            float(row["time_ms"]) if row["time_ms"] else None,
        )
        for row in rows
    ]


@cache
def listed(path: Path, derived: bool) -> tuple[ListedSpace, dict[int, float | None]]:
    trials = read_space(path)
    return ListedSpace([c for c, _ in trials], derived=derived), {id(c): time for c, time in trials}


def relatives(path: Path) -> list[Path]:
    return [
        p for p in sorted(path.parent.glob(f"{path.stem.rpartition('_')[0]}_*.csv")) if p != path
    ]


def history_from(path: Path, rng: random.Random) -> list[tuple[dict[str, float], float | None]]:
    trials = read_space(path)
    return rng.sample(trials, min(HISTORY, len(trials)))


def replay(name: str, path: Path, seed: int, history: str) -> tuple[list[float], float]:
    """The share of the optimum after each trial, and the seconds that one trial's choice took."""
    space, times = listed(path, name != "no derived features")
    rng = random.Random(seed)
    runs = [history_from(other, rng) for other in relatives(path) if history == "related"]
    if history == "misleading":  # this very space, with the slow and the fast changed over
        runs = [[(c, t and 1 / t) for c, t in history_from(path, rng)]]
    start, problem = time.process_time(), listed_problem(space, seed, runs)
    if name in VARIANTS:
        search = GuidedSearch(problem, replace(Method(), **VARIANTS[name]))
    else:
        search = make_strategy(name, problem)
    trials = TRIALS_WITH_HISTORY if history == "related" else TRIALS
    run_search(search, lambda config: times[id(space.given(config))], trials)
    found = np.minimum.accumulate([seconds or np.inf for _, seconds in search.told.values()])
    found = np.pad(found, (0, trials - len(found)), "edge")  # a small space is used up early
    return list(min(filter(None, times.values())) / found), (time.process_time() - start) / trials


def plot(curves: dict[str, dict[str, np.ndarray]], path: Path) -> None:
    from matplotlib import pyplot, rcParams

    rcParams["svg.fonttype"] = "none"
    figure, panels = pyplot.subplots(1, len(curves), figsize=(9, 3.4), sharey=True, layout="tight")
    for panel, (title, lines) in zip(panels, curves.items(), strict=True):
        for name, shares in lines.items():
            panel.plot(range(1, len(shares) + 1), shares, label=name)
        panel.set(title=title, xlabel="trials", ylim=(0.3, 1))
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("share of the optimum's speed")
    panels[0].legend()
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--only", nargs="+", default=[*PLOTTED, *VARIANTS])
    arguments = parser.parse_args()
    paths, seeds = sorted(arguments.folder.glob("*.csv")), range(arguments.seeds)
    if not paths:
        parser.error(f"{arguments.folder} has no CSV file")
    related = [path for path in paths if relatives(path)]
    curves: dict[str, dict[str, np.ndarray]] = {"From nothing": {}, "With history": {}}

    print("| Search |", " | ".join(p.stem for p in paths), "| Mean | With history | ms a trial |")
    print("|---|" + "--:|" * (len(paths) + 3))
    with ProcessPoolExecutor() as pool:

        def shares(name: str, spaces: list[Path], history: str) -> tuple[np.ndarray, float]:
            if not spaces:  # no file is another's history
                return np.full((1, TRIALS_WITH_HISTORY), np.nan), np.nan
            jobs = zip(*product([name], spaces, seeds, [history]), strict=True)
            found, costs = zip(*pool.map(replay, *jobs), strict=True)
            return np.reshape(found, (len(spaces), len(seeds), -1)).mean(axis=1), np.mean(costs)

        for name in arguments.only:
            (alone, cost), (helped, _) = (
                shares(name, paths, "none"),
                shares(name, related, "related"),
            )
            cells = [*alone[:, -1], alone[:, -1].mean(), helped[:, -1].mean()]
            print(
                f"| {name} |",
                " | ".join(f"{c:.3f}" for c in cells),
                f"| {cost * 1e3:.1f} |",
                flush=True,
            )
            if name in PLOTTED:
                curves["From nothing"][name], curves["With history"][name] = (
                    alone.mean(0),
                    helped.mean(0),
                )
        misled = shares("default", paths, "misleading")[0][:, -1].mean()
    print(
        f"\nWith a history that has fast and slow changed over, the default reaches {misled:.3f}."
    )
    if arguments.plot:
        plot(curves, arguments.plot)
    if "default" not in arguments.only or not related:
        return
    reached = [lines["default"][-1] for lines in curves.values()]
    met = reached[0] >= TARGET and reached[1] >= TARGET_WITH_HISTORY
    print(
        f"The default's targets of {TARGET} and {TARGET_WITH_HISTORY}: {'met' if met else 'missed'}"
    )
    sys.exit(not met)


if __name__ == "__main__":
    main()
