"""Tunes a list of workloads, and times the winners beside the peers.

    python -m benchmarks.reductions [LIST] [--trials 64] [--db FILE]

Prints a Markdown table. Exits with 1 if the targets are missed.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

import autotune
from autotune.compiler.targets import resolve_target
from autotune.compiler.workload import Workload
from autotune.measure.ceilings import as_words, readers
from autotune.measure.probes import make_probes
from autotune.measure.stations import station_for
from benchmarks.peers import PEERS, Run

TARGET_MEAN, TARGET_WORST = 2.0, 0.9
ROUNDS = 7
TURN_SECONDS = 0.06
PAUSE_SECONDS = 0.1  # for the last contender's spinning threads to go to sleep


def contenders(workload: Workload, db: Path) -> dict[str, Run]:
    """Everything that gives the right result, on one input, each allocating its output."""
    x, target = make_probes(workload, seed=1)[0].array, resolve_target()
    tuned, default = (autotune.Library(source).kernel(workload) for source in (db, None))
    runs: dict[str, Run] = {"tuned": lambda: tuned(x), "default": lambda: default(x)}
    expected = workload.operator.reference((x,), workload.options)
    tolerance = (workload.output.dtype.is_float and 2e-3) * np.abs(expected).max()

    def is_right(run: Run) -> bool:
        return bool(np.abs(np.asarray(run(), np.float64) - expected).max() <= tolerance)

    if not all(map(is_right, runs.values())):
        sys.exit(f"{workload}: our result is wrong")
    for name, make in PEERS.items():
        try:
            run = make(workload, x, target.threads)
            problem = None if is_right(run) else "its result is wrong"
        except Exception as error:  # not every peer has every operator and dtype
            problem = str(error).splitlines()[0][:100]
        if problem:
            print(f"{workload}: {name} is left out: {problem}", file=sys.stderr)
        else:
            runs[name] = run
    reading = readers(as_words(x), station_for(target))
    return runs | {f"read {number}": run for number, run in enumerate(reading)}


def take_turns(runs: dict[str, Run]) -> dict[str, float]:
    """The median, over rounds, of each contender's median seconds in its turn."""
    turns: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            time.sleep(PAUSE_SECONDS)
            run()
            samples: list[float] = []
            while sum(samples) < TURN_SECONDS or len(samples) < 3:
                start = time.perf_counter()
                run()
                samples.append(time.perf_counter() - start)
            turns[name].append(median(samples))
    return {name: median(seconds) for name, seconds in turns.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", nargs="?", type=Path, default=Path(__file__).parent / "reduce.txt")
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--db", type=Path, help="default: a fresh one for each workload")
    arguments = parser.parse_args()
    lines = [line.partition("#")[0] for line in arguments.list.read_text("utf-8-sig").splitlines()]
    workloads = [autotune.workload(line) for line in lines if line.strip()]

    columns = [*PEERS, "default", "tuned", "read"]
    print(f"Microseconds on {resolve_target().key}, after {arguments.trials} trials\n")
    print("| Workload |", " | ".join(columns), "| Fastest peer / tuned |")
    print("|---|" + "--:|" * (len(columns) + 1))
    ratios: dict[str, list[float]] = {"default": [], "tuned": [], "read": []}
    for workload in workloads:
        with tempfile.TemporaryDirectory() as folder:
            db = arguments.db or Path(folder) / "tuned.db"
            time.sleep(PAUSE_SECONDS)
            autotune.tune(workload, trials=arguments.trials, db=db)
            seconds = take_turns(contenders(workload, db))
        seconds["read"] = min(own for name, own in seconds.items() if name.startswith("read"))
        peer = min(seconds[name] for name in PEERS if name in seconds)
        for name, own in ratios.items():
            own.append(peer / seconds[name])
        cells = (f"{seconds[name] * 1e6:,.0f}" if name in seconds else "" for name in columns)
        print(f"| `{workload}` |", " | ".join(cells), f"| {ratios['tuned'][-1]:.2f} |", flush=True)
    print()
    for name, own in ratios.items():
        print(
            f"Fastest peer / {name}: geometric mean {geometric_mean(own):.2f}, worst {min(own):.2f}"
        )
    met = geometric_mean(ratios["tuned"]) >= TARGET_MEAN and min(ratios["tuned"]) >= TARGET_WORST
    print(f"Targets of {TARGET_MEAN} and {TARGET_WORST}: {'met' if met else 'missed'}")
    sys.exit(not met)


if __name__ == "__main__":
    main()
