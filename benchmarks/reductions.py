"""Tunes a list of workloads, and times the winners beside the peers.

    python -m benchmarks.reductions [LIST] [--target cpu|cuda] [--trials 64] [--db FILE]

Prints a Markdown table. Exits with 1 if the targets are missed.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import torch

import autotune
from autotune.compiler.targets import resolve_target
from autotune.compiler.workload import Workload
from autotune.measure.ceilings import as_words, readers
from autotune.measure.probes import make_probes
from autotune.measure.stations import Station, station_for
from autotune.measure.timer import Run
from benchmarks.peers import PEERS

TARGET_MEAN, TARGET_WORST = {"cpu": 2.0, "cuda": 1.3}, 0.9
ROUNDS = 7
TURN_SECONDS = 0.06
PAUSE_SECONDS = 0.1  # for the last contender's spinning threads to go to sleep


def contenders(workload: Workload, db: Path, target: str, station: Station) -> dict[str, Run]:
    """Everything that gives the right result, on one input, each allocating its output."""
    host = make_probes(workload, seed=1)[0].array
    x = host if target == "cpu" else torch.from_numpy(host).cuda()
    tuned, default = (autotune.Library(source, target).kernel(workload) for source in (db, None))
    runs: dict[str, Run] = {"tuned": lambda: tuned(x), "default": lambda: default(x)}
    expected = workload.operator.reference((host,), workload.options)
    tolerance = (workload.output.dtype.is_float and 2e-3) * np.abs(expected).max()

    def is_right(run: Run) -> bool:
        return bool(np.abs(np.array(run().tolist(), np.float64) - expected).max() <= tolerance)

    if not all(map(is_right, runs.values())):
        sys.exit(f"{workload}: our result is wrong")
    for name, make in PEERS[target].items():
        try:
            run = make(workload, x)
            problem = None if is_right(run) else "its result is wrong"
        except ImportError:
            raise
        except Exception as error:  # not every peer has every operator and dtype
            problem = str(error).splitlines()[0][:100]
        if problem:
            print(f"{workload}: {name} is left out: {problem}", file=sys.stderr)
        else:
            runs[name] = run
    return runs | {f"read {n}": run for n, run in enumerate(readers(as_words(host), station))}


def take_turns(runs: dict[str, Run]) -> dict[str, float]:
    """On a CPU: the median, over rounds, of each contender's median seconds in its turn."""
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


def take_turns_on_gpu(runs: dict[str, Run], station: Station) -> dict[str, float]:
    """Events around each call, with L2 flushed first and the launches queued in advance."""
    timings = station.timer(station.evictor()).contest(list(runs.values()))
    return {name: timing.seconds for name, timing in zip(runs, timings, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", nargs="?", type=Path, default=Path(__file__).parent / "reduce.txt")
    parser.add_argument("--target", choices=PEERS, default="cpu")
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--db", type=Path, help="default: a fresh one for each workload")
    arguments = parser.parse_args()
    lines = [line.partition("#")[0] for line in arguments.list.read_text("utf-8-sig").splitlines()]
    workloads = [autotune.workload(line) for line in lines if line.strip()]
    target, machine = arguments.target, resolve_target(arguments.target, runs=True)
    station = station_for(machine)
    torch.set_num_threads(resolve_target("cpu").threads)

    columns, digits = [*PEERS[target], "default", "tuned", "read"], int(target == "cuda")
    print(f"Microseconds on {machine.key}, after {arguments.trials} trials\n")
    print("| Workload |", " | ".join(columns), "| Fastest peer / tuned | Tuning, s |")
    print("|---|" + "--:|" * (len(columns) + 2))
    ratios: dict[str, list[float]] = {"default": [], "tuned": [], "read": []}
    for workload in workloads:
        with tempfile.TemporaryDirectory() as folder:
            db = arguments.db or Path(folder) / "tuned.db"
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            autotune.tune(workload, target, trials=arguments.trials, db=db)
            tuning = time.perf_counter() - start
            runs = contenders(workload, db, target, station)
        seconds = take_turns(runs) if target == "cpu" else take_turns_on_gpu(runs, station)
        seconds["read"] = min(own for name, own in seconds.items() if name.startswith("read"))
        peer = min(seconds[name] for name in PEERS[target] if name in seconds)
        for name, own in ratios.items():
            own.append(peer / seconds[name])
        cells = [f"{seconds[n] * 1e6:,.{digits}f}" if n in seconds else "" for n in columns]
        cells += [f"{ratios['tuned'][-1]:.2f}", f"{tuning:.0f}"]
        print(f"| `{workload}` |", " | ".join(cells), "|", flush=True)
    print()
    for name, own in ratios.items():
        print(
            f"Fastest peer / {name}: geometric mean {geometric_mean(own):.2f}, worst {min(own):.2f}"
        )
    wanted = TARGET_MEAN[target]
    met = geometric_mean(ratios["tuned"]) >= wanted and min(ratios["tuned"]) >= TARGET_WORST
    print(f"Targets of {wanted} and {TARGET_WORST}: {'met' if met else 'missed'}")
    sys.exit(not met)


if __name__ == "__main__":
    main()
