"""Tunes examples/matmul.c beside Kernel Tuner: the wall time until each has a near-optimal config.

    python -m benchmarks.c_kernel [--size 512] [--seeds 5] [--only STRATEGY ...] [--times FILE]

First every config is timed, in interleaved passes; `--times` keeps those times in a file. Then each
tuner runs in a new process, with the same compiler and flags, and checks its results. It is stopped
when the config that it would return has 0.95 of the optimum's speed by the first times. For us that
is the promoted config, and for Kernel Tuner the one with its lowest timing. Imports are included.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np

SOURCE = Path(__file__).parent.parent / "examples" / "matmul.c"
KNOBS = {
    "MR": (1, 2, 4, 8),
    "NR": (8, 16, 32, 64),
    "KC": (32, 64, 128, 256, 512),
    "MC": (32, 64, 128, 256),
    "PACK": (0, 1),
}
THEIRS = (
    "bayes_opt",
    "diff_evo",
    "dual_annealing",
    "genetic_algorithm",
    "greedy_ils",
    "pso",
    "random_sample",
    "simulated_annealing",
)
OURS = "autotune"
NEAR, TARGET = 0.95, 0.5
MOST_SECONDS = 30.0  # a run that has not got there by then counts as taking this long
PASSES, FINAL_PASSES, FINALISTS = 3, 60, 1.3  # more passes for those within this factor of the best
# Kernel Tuner calls a function that times itself, and returns milliseconds.
TIMED = """
#include <time.h>
float timed(float *a, float *b, float *c) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    matmul(a, b, c);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (end.tv_sec - start.tv_sec) * 1e3 + (end.tv_nsec - start.tv_nsec) / 1e6;
}
// Kernel Tuner wraps a source in extern "C" unless it has those words.
"""


def name_of(config: Mapping[str, Any]) -> str:
    return ",".join(str(config[name]) for name in KNOBS)


def our_workload(size: int) -> Any:
    import autotune

    sizes = dict.fromkeys("MNK", size)
    kernel = autotune.tunable_c(SOURCE, "matmul", knobs=KNOBS, defines=sizes, reference=np.matmul)
    return kernel.workload(*[f"f32[{size},{size}]"] * 2)


def operands(size: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal((size, size), np.float32) for _ in range(3)]


def time_all(size: int) -> dict[str, float]:
    import autotune

    workload, (a, b, c) = our_workload(size), operands(size)
    configs = [dict(zip(KNOBS, values, strict=True)) for values in product(*KNOBS.values())]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        built = threads.map(lambda config: autotune.build(workload, config), configs)
        kernels = dict(zip(map(name_of, configs), built, strict=True))
    samples: dict[str, list[float]] = {name: [] for name in kernels}
    for passes in (PASSES, FINAL_PASSES):
        for name, kernel in [*kernels.items()] * passes:
            start = time.perf_counter()
            kernel(a, b, out=c)
            samples[name].append(time.perf_counter() - start)
        best = min(map(min, samples.values()))
        kernels = {n: own for n, own in kernels.items() if min(samples[n]) < FINALISTS * best}
    return {name: median(own) for name, own in samples.items()}


def run_ours(size: int, seed: int, near: set[str]) -> None:
    import autotune
    from autotune.db.store import Store

    promote = Store.promote

    def watched(store: Store, key: Any, config: Any, *times: Any) -> None:
        promote(store, key, config, *times)
        if name_of(config) in near:
            arrived(len(store.trials(key)))

    Store.promote = watched  # type: ignore[method-assign,assignment]
    autotune.tune(our_workload(size), db="tuned.db", seed=seed, trials=10**4)


def run_theirs(strategy: str, size: int, seed: int, near: set[str]) -> None:
    import random

    import kernel_tuner

    random.seed(seed)
    np.random.seed(seed)
    seen: list[tuple[float, str]] = []

    def watched(result: Mapping[str, Any]) -> int:
        seen.append((result["time"], name_of(result)))
        if min(seen)[1] in near:
            arrived(len({name for _, name in seen}))
        return 0

    a, b, c = operands(size)
    Path("timed.c").write_text(SOURCE.read_text() + TIMED)
    kernel_tuner.tune_kernel(
        "timed",
        "timed.c",
        1,
        [a, b, c],
        {name: [*values] for name, values in KNOBS.items()},
        answer=[None, None, a @ b],
        atol=1e-2,
        lang="C",
        compiler=os.environ.get("CC", "cc"),
        compiler_options=["-O3", "-march=native", *(f"-D{name}={size}" for name in "MNK")],
        strategy=strategy,
        strategy_options={"max_fevals": math.prod(map(len, KNOBS.values()))},
        metrics={"watched": watched},
        quiet=True,
    )


def arrived(trials: int) -> None:
    print(json.dumps([time.time(), trials]), flush=True)
    raise SystemExit


def race(strategy: str, size: int, seed: int, near: set[str]) -> tuple[float, int] | None:
    """The seconds and the trials that one run took, if it got there."""
    request = json.dumps([strategy, size, seed, [*near]])
    command = [sys.executable, "-m", __spec__.name, "--run", request]
    environment = os.environ | {"PYTHONPATH": str(SOURCE.parent.parent)}
    with tempfile.TemporaryDirectory() as folder:
        start = time.time()
        try:
            done = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, timeout=MOST_SECONDS
            )
        except subprocess.TimeoutExpired:
            return None
    if done.returncode:
        sys.exit(f"{strategy} failed:\n{done.stderr.decode()}")
    if not (lines := [line for line in done.stdout.splitlines() if line.startswith(b"[")]):
        return None
    end, trials = json.loads(lines[-1])
    return end - start, trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512, help="a multiple of 512")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", default=[OURS, *THEIRS])
    parser.add_argument("--times", type=Path)
    parser.add_argument("--run", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        strategy, size, seed, near = arguments.run
        if strategy == OURS:
            return run_ours(size, seed, {*near})
        return run_theirs(strategy, size, seed, {*near})

    if arguments.times and arguments.times.exists():
        times = json.loads(arguments.times.read_text())
    else:
        times = time_all(arguments.size)
        if arguments.times:
            arguments.times.write_text(json.dumps(times))
    best = min(times.values())
    near = {name for name, seconds in times.items() if best / seconds >= NEAR}
    print(
        f"Of {len(times)} configs, {len(near)} reach {NEAR} of the optimum, which takes "
        f"{best * 1e3:.2f} ms. The median one takes {median(times.values()) / best:.1f}x as long."
    )
    # Seed by seed, so that a change in the machine's speed falls on all alike.
    runs: dict[str, list[tuple[float, int] | None]] = {name: [] for name in arguments.only}
    for seed, name in product(range(arguments.seeds), runs):
        runs[name].append(race(name, arguments.size, seed, near))
        print(name, seed, runs[name][-1], file=sys.stderr, flush=True)
    print("\n| Tuner | Mean seconds | Each seed | Mean trials |\n|---|--:|---|--:|")
    means = {n: mean(run[0] if run else MOST_SECONDS for run in own) for n, own in runs.items()}
    for name in sorted(runs, key=means.__getitem__):
        each = ", ".join(f"{run[0]:.1f}" if run else "never" for run in runs[name])
        trials = f"{mean(run[1] for run in runs[name] if run):.0f}" if all(runs[name]) else ""
        title = name if name == OURS else f"Kernel Tuner, `{name}`"
        print(f"| {title} | {means[name]:.1f} | {each} | {trials} |")
    if OURS in means and len(means) > 1:
        share = means.pop(OURS) / min(means.values())
        verdict = "met" if share <= TARGET else "missed"
        print(f"\nWe take {share:.2f} of its best strategy's time. Target of {TARGET}: {verdict}")
        sys.exit(share > TARGET)


if __name__ == "__main__":
    main()
