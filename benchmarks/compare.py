"""Tunes lists of workloads, and times the winners beside the peers.

    python -m benchmarks.compare [LIST ...] [--target cpu|cuda] [--trials N] [--db FILE]

Prints a Markdown table. Exits with 1 if the targets on a list's `#:` line are missed.
"""

import argparse
import json
import math
import operator
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch

import autotune
from autotune.compiler.dtypes import Array
from autotune.compiler.targets import resolve_target
from autotune.compiler.workload import Workload
from autotune.measure.bounds import Bounds, bounds
from autotune.measure.ceilings import fma_flops, multiply_adds
from autotune.measure.checker import make_probes, outside
from autotune.measure.stations import Station, station_for
from autotune.measure.timer import Run
from benchmarks import definitions  # noqa: F401 - the lists name its operators
from benchmarks.floors import calculator, movers
from benchmarks.peers import PEERS, as_tensor
from benchmarks.turns import PAUSE_SECONDS, take_turns

UNTUNED_SHARE = 0.8  # of the tuned speed, which the defaults should have

Name = tuple[str, int]  # a contender, and which of its ways


def contenders(
    workload: Workload, db: Path, target: str, station: Station, peers: list[str]
) -> dict[Name, Run]:
    """Everything that gives the right result, on the same inputs, each allocating its output."""
    host = make_probes(workload, seed=1)[0].arrays
    inputs = host if target == "cpu" else [as_tensor(array).cuda() for array in host]
    allowed = bounds(workload, host)
    runs: dict[Name, Run] = {}
    for name, source in (("tuned", db), ("default", None)):
        kernel, kept = autotune.Library(source, target).kernel(workload), workload.constants
        call = kernel.bind(*(inputs[place] for place in kept)) if kept else kernel
        runs[name, 0] = partial(call, *(x for place, x in enumerate(inputs) if place not in kept))
        if any(map(outside, results(runs[name, 0], workload), allowed)):
            sys.exit(f"{workload}: our result is wrong")
    for name in peers:
        try:
            for number, run in enumerate(PEERS[target][name](workload, inputs)):
                if all(map(is_near, results(run, workload), allowed)):
                    runs[name, number] = run
                else:
                    print(f"{workload}: {name} is left out: its result is wrong", file=sys.stderr)
        except ImportError:
            raise
        except Exception as error:  # not every peer has every operator and dtype
            problem = str(error).splitlines()[0][:100]
            print(f"{workload}: {name} is left out: {problem}", file=sys.stderr)
    return runs | {("move", n): run for n, run in enumerate(movers(workload, host, station))}


def results(run: Run, workload: Workload) -> list[Array]:
    found = run()
    arrays = []
    for one, output in zip(
        found if isinstance(found, tuple) else [found], workload.outputs, strict=True
    ):
        if isinstance(one, torch.Tensor):
            one = (one.double() if one.is_floating_point() else one).cpu().numpy()
        arrays.append(
            np.asarray(one.get() if hasattr(one, "get") else one).astype(output.dtype.numpy)
        )
    return arrays


def is_near(result: Array, allowed: Bounds) -> bool:
    """A peer may round more than we do, and so break a rare near-tie the other way."""
    low, high, got = (np.asarray(each, np.float64) for each in (*allowed, result))
    if result.dtype.kind in "biu":
        return bool(((got < low) | (got > high)).mean() <= 1e-3)
    margin = (2e-3 if result.itemsize > 2 else 2e-2) * np.abs(low).max()
    return bool(((low - margin <= got) & (got <= high + margin)).all())


def take_turns_on_gpu(runs: dict[Name, Run], station: Station) -> dict[Name, float]:
    """Events around each call, with L2 flushed first and the launches queued in advance."""
    timings = station.timer(station.evictor()).contest(list(runs.values()))
    return {name: timing.seconds for name, timing in zip(runs, timings, strict=True)}


def run_list(path: Path, arguments: argparse.Namespace) -> bool:
    """Print its table, and say whether its targets are met."""
    lines = path.read_text("utf-8-sig").splitlines()
    workloads = [autotune.workload(line) for line in lines if line.partition("#")[0].strip()]
    aims = next((json.loads(line[2:]) for line in lines if line.startswith("#:")), {})
    target, machine = arguments.target, resolve_target(arguments.target, runs=True)
    station = station_for(machine)
    torch.set_num_threads(resolve_target("cpu").threads)

    peers = [name for name in PEERS[target] if name in aims.get("peers", [name])]
    floors = ["move", *["arithmetic"] * (aims.get("arithmetic", False) and target == "cpu")]
    columns, digits = [*peers, "default", "tuned", *floors], int(target == "cuda")
    trials = arguments.trials or aims.get("trials", 64)
    has_floor = "floor" in aims  # the other lists have arithmetic that no floor here measures
    extras = ["Fastest peer / tuned", *["Tuned / floor"] * has_floor, "Tuning, s"]
    extras += ["Share of FMA peak"] * ("peak" in aims)
    print(f"Microseconds on {machine.key}, after {trials} trials\n")
    print("| Workload |", " | ".join([*columns, *extras]), "|")
    print("|---|" + "--:|" * (len(columns) + len(extras)))
    longest, best_share = 0.0, 0.0
    ratios: dict[str, list[float]] = {"default": [], "tuned": []}
    over_floor, untuned = list[float](), list[float]()
    for workload in workloads:
        with tempfile.TemporaryDirectory() as folder:
            db = arguments.db or Path(folder) / "tuned.db"
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            autotune.tune(workload, target, trials=trials, db=db)
            tuning = time.perf_counter() - start
            runs = contenders(workload, db, target, station, peers)
        if "arithmetic" in floors:
            runs["arithmetic", 0] = calculator(workload, station)
        ways = take_turns(runs) if target == "cpu" else take_turns_on_gpu(runs, station)
        seconds = {
            name: min(own for way, own in ways.items() if way[0] == name) for name, _ in ways
        }
        peer = min(seconds[name] for name in peers if name in seconds)
        for name, own in ratios.items():
            own.append(peer / seconds[name])
        over_floor.append(seconds["tuned"] / max(seconds[name] for name in floors))
        untuned.append(seconds["tuned"] / seconds["default"])
        cells = [f"{seconds[n] * 1e6:,.{digits}f}" if n in seconds else "" for n in columns]
        cells += [
            f"{ratios['tuned'][-1]:.2f}",
            *[f"{over_floor[-1]:.2f}"] * has_floor,
            f"{tuning:.0f}",
        ]
        longest = max(longest, tuning)
        if "peak" in aims:
            time.sleep(PAUSE_SECONDS)
            share = 2 * multiply_adds(workload) / fma_flops(station) / seconds["tuned"]
            cells, best_share = [*cells, f"{share:.2f}"], max(best_share, share)
        print(f"| `{workload}` |", " | ".join(cells), "|", flush=True)
    print()
    for name, own in ratios.items():
        _summarize(f"Fastest peer / {name}", own, min(own))
    _summarize("Tuned / default", untuned, min(untuned))
    if has_floor:
        _summarize("Tuned / floor", over_floor, max(over_floor))
    wanted, worst = aims.get(target, 1), aims.get("worst", 0)
    met = geometric_mean(ratios["tuned"]) >= wanted and min(ratios["tuned"]) >= worst
    met &= all(map(operator.ge, ratios["tuned"], aims.get("each", ())))
    met &= longest <= aims.get("seconds", longest) and best_share >= aims.get("peak", 0)
    met &= geometric_mean(untuned) >= UNTUNED_SHARE
    met &= target != "cpu" or geometric_mean(over_floor) <= aims.get("floor", math.inf)
    print(f"The list's targets are {'met' if met else 'missed'}.\n")
    return met


def _summarize(title: str, ratios: list[float], worst: float) -> None:
    print(f"{title}: geometric mean {geometric_mean(ratios):.2f}, worst {worst:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "lists", nargs="*", type=Path, default=[Path(__file__).parent / "reduce.txt"]
    )
    parser.add_argument("--target", choices=PEERS, default="cpu")
    parser.add_argument("--trials", type=int, help="default: what the list says, or 64")
    parser.add_argument("--db", type=Path, help="default: a fresh one for each workload")
    arguments = parser.parse_args()
    missed = [path for path in arguments.lists if not run_list(path, arguments)]
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
