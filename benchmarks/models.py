"""Whole models beside LiteRT with XNNPACK, or ONNX Runtime and OpenVINO, on equal threads.

python -m benchmarks.models pretrainedResnet.tflite vww_96_float.tflite ad01_fp32.tflite
python -m benchmarks.models model.onnx --shape batch_size=1 --shape sequence_length=128
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np

import autotune
from autotune.compiler.graph.importers import open_model
from autotune.compiler.ir.dtypes import Array
from autotune.compiler.targets.cpu import cpu_target
from autotune.models.profile import sample_input
from autotune.models.shapes import input_types, parse_shapes
from benchmarks.model_peers import PEERS, openvino
from benchmarks.turns import take_turns

# The peer's time over ours: as a geometric mean, and for the worst model.
TARGETS = {".tflite": (1.3, 0.0), ".onnx": (1.15, 1.0)}
QUANTIZED_TARGETS = {".tflite": (1.1, 0.8), ".onnx": (1.2, 0.8)}
COLD_SECONDS, CACHED_OVER_PEER = 5.0, 2.0  # to a first result; the second is for ONNX Runtime
STARTS = 5  # of which the median counts
SPARE_BYTES = 300e6  # of memory, beyond twice the weights

_START = """
import ast, sys, numpy as np
path, shapes, db, threads, arrays = sys.argv[1:]
inputs = list(np.load(arrays).values())
{}
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1], flush=True)
"""
_OURS = """import autotune
shapes, target = ast.literal_eval(shapes), f"cpu:threads={threads}"
autotune.load_model(path, db or None, target, shapes=shapes).run(*inputs)"""
_PEER = "from benchmarks.model_peers import {0}; {0}(path, inputs, int(threads))()"


def starts(
    path: Path, shapes: dict[str, Any], db: Path, threads: int, inputs: Sequence[Array]
) -> tuple[dict[str, float], int]:
    """Seconds from the start of Python to one result; and our cold peak bytes."""
    with tempfile.TemporaryDirectory() as cache:
        np.savez(arrays := Path(cache, "inputs.npz"), *inputs)
        # An install has its bytecode.
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "AUTOTUNE_CACHE_DIR": cache}
        given = [path, repr(shapes), db if db.exists() else "", str(threads), arrays]

        def start(script: str) -> tuple[float, int]:
            command, before = (
                [sys.executable, "-c", _START.format(script), *given],
                time.monotonic(),
            )
            with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE) as process:
                assert process.stdout
                peak = int(process.stdout.readline())
                return time.monotonic() - before, 1024 * peak

        cold, peak = start(_OURS)
        peer = _PEER.format(PEERS[path.suffix].__name__)
        turns = [(start(peer)[0], start(_OURS)[0]) for _ in range(STARTS)]
    theirs, cached = map(median, zip(*turns, strict=True))
    return {"peer": theirs, "cached": cached, "cold": cold}, peak


def check(ours: Array, theirs: Array, *, quantized: bool) -> None:
    """One step's difference in an early layer spreads, so only a quantised model's mean counts."""
    errors, size = abs(ours.astype("f8") - theirs), max(abs(theirs.astype("f8")).max(), 1)
    if not (errors.mean() <= 0.01 * size if quantized else errors.max() <= 1e-4 * size):
        sys.exit(f"The results differ by up to {errors.max():.3g}, of {size:.3g}.")


def compare(
    path: Path, title: str, shapes: dict[str, Any], db: Path, given: argparse.Namespace
) -> tuple[float, dict[str, float]]:
    """The peer's time over ours, and the seconds to a first result."""
    inputs = [sample_input(own) for own in input_types(open_model(path).inputs, shapes) if own]
    first, peak = starts(path, shapes, db, given.threads, inputs)
    runs = {"peer": PEERS[path.suffix](path, inputs, given.threads)}
    runs |= {"openvino": openvino(path, inputs, given.threads)} if given.openvino else {}
    for name, records in (("default", None), ("tuned", db if db.exists() else None)):
        model = autotune.load_model(path, records, f"cpu:threads={given.threads}", shapes=shapes)
        runs[name] = partial(model.run, *inputs)
    for run in runs.values():
        for ours, theirs in zip(run(), runs["peer"](), strict=True):
            check(ours, theirs, quantized=given.quantized)
    times = take_turns(runs)
    ratio, allowed = times["peer"] / times["tuned"], 2 * path.stat().st_size + SPARE_BYTES
    cells = [*(f"{seconds * 1e6:,.0f}" for seconds in times.values()), f"{ratio:.2f}"]
    cells += [
        *(f"{own:.2f}" for own in first.values()),
        f"{peak / 1e6:,.0f} of {allowed / 1e6:,.0f}",
    ]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)
    return ratio, first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--shape", action="append", default=[])
    parser.add_argument("--each", nargs="+", default=[""], help="a row for each of these shapes")
    parser.add_argument("--quantized", action="store_true", help="use those models' targets")
    parser.add_argument("--time-limit", default="5m", help="of tuning, for each model; or 0")
    parser.add_argument("--threads", type=int, default=cpu_target().threads)
    parser.add_argument("--db", type=Path, help="keep the trials here")
    parser.add_argument("--openvino", action="store_true", help="time that too")
    given = parser.parse_args()
    titles = ["Peer", *(["OpenVINO"] if given.openvino else []), "default", "tuned", "Peer / tuned"]
    titles += ["Peer's start, s", "Cached, s", "Cold, s", "Peak MB"]
    print(f"| Model | {' | '.join(titles)} |\n|---|{'--:|' * len(titles)}")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        db = given.db or Path(folder, "tuned.db")
        for path, shape in product(given.models, given.each):
            shapes = parse_shapes([*given.shape, *filter(None, [shape])])
            title = f"{path.stem}, {shape}" if shape else path.stem
            if given.time_limit != "0":
                autotune.tune(
                    path, db=db, time_limit=given.time_limit, threads=given.threads, shapes=shapes
                )
            results.append(compare(path, title, shapes, db, given))
    (ratios, firsts), kind = zip(*results, strict=True), given.models[0].suffix
    mean, worst = geometric_mean(ratios), min(ratios)
    target, floor = (QUANTIZED_TARGETS if given.quantized else TARGETS)[kind]
    verdicts = {f"a mean of {target}": mean >= target}
    verdicts |= {f"none under {floor}": worst >= floor} if floor else {}
    verdicts[f"{COLD_SECONDS:.0f} s cold"] = all(own["cold"] <= COLD_SECONDS for own in firsts)
    if kind == ".onnx":
        is_quick = all(own["cached"] <= CACHED_OVER_PEER * own["peer"] for own in firsts)
        verdicts[f"{CACHED_OVER_PEER:.0f}x the peer's start from the cache"] = is_quick
    print(f"\nGeometric mean {mean:.2f}, worst {worst:.2f}. Targets:")
    print(
        *(f"{own}, {'met' if met else 'missed'}" for own, met in verdicts.items()),
        sep="; ",
        end=".\n",
    )


if __name__ == "__main__":
    main()
