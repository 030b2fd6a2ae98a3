"""Whole models beside LiteRT with XNNPACK, or ONNX Runtime, on equal threads.

python -m benchmarks.models pretrainedResnet.tflite vww_96_float.tflite ad01_fp32.tflite
python -m benchmarks.models model.onnx --shape batch_size=1 --shape sequence_length=128
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

import autotune
from autotune.compiler.graph.importers import open_model
from autotune.compiler.ir.dtypes import Array
from autotune.compiler.targets.cpu import cpu_target
from autotune.models.profile import sample_input
from autotune.models.shapes import input_types, parse_shapes
from benchmarks.turns import take_turns

TARGETS = {".tflite": 1.0, ".onnx": 0.9}  # the peer's time over ours, as a geometric mean
QUANTIZED_TARGETS, QUANTIZED_FLOOR = {".tflite": 1.1, ".onnx": 1.2}, 0.8
LOAD_SECONDS = (10, 1)  # for an MLPerf Tiny model: untuned, and from the code cache
SPARE_BYTES = 300e6  # of memory, beyond twice the weights

_LOADING = """
import time; start = time.perf_counter()
import ast, os, sys
os.environ["AUTOTUNE_CACHE_DIR"] = sys.argv[3]
import autotune, numpy as np
model = autotune.load_model(sys.argv[1], sys.argv[4] or None, shapes=ast.literal_eval(sys.argv[2]))
seconds = time.perf_counter() - start
model.run(*np.load(sys.argv[5]).values())
print(seconds, next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def litert(path: Path, inputs: Sequence[Array], threads: int) -> Callable[[], Any]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    given = [(p["index"], x) for p, x in zip(interpreter.get_input_details(), inputs, strict=True)]
    results = [port["index"] for port in interpreter.get_output_details()]

    def run() -> list[Array]:
        for place, array in given:
            interpreter.set_tensor(place, array)
        interpreter.invoke()
        return [interpreter.get_tensor(place) for place in results]

    return run


def onnx_runtime(path: Path, inputs: Sequence[Array], threads: int) -> Callable[[], Any]:
    import onnxruntime

    (settings := onnxruntime.SessionOptions()).intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    given = {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, given)


def loading(path: Path, shapes: dict[str, Any], db: Path, inputs: Sequence[Array]) -> list[float]:
    """In fresh processes, imports included: seconds untuned and cached, and peak bytes tuned."""
    with tempfile.TemporaryDirectory() as cache:
        np.savez(arrays := Path(cache, "inputs.npz"), *inputs)
        command = [sys.executable, "-c", _LOADING, path, repr(shapes), cache]
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # as an install has its bytecode
        lines = [
            subprocess.check_output([*command, own, arrays], env=settings).split()
            for own in ("", "", db)
        ]
    return [float(lines[0][0]), float(lines[1][0]), 1024 * float(lines[2][1])]


def check(ours: Array, theirs: Array, *, quantized: bool) -> None:
    """One step's difference in an early layer spreads, so only a quantised model's mean counts."""
    errors, size = abs(ours.astype("f8") - theirs), max(abs(theirs.astype("f8")).max(), 1)
    if not (errors.mean() <= 0.01 * size if quantized else errors.max() <= 1e-4 * size):
        sys.exit(f"The results differ by up to {errors.max():.3g}, of {size:.3g}.")


def compare(
    path: Path, title: str, shapes: dict[str, Any], db: Path, threads: int, *, quantized: bool
) -> float:
    inputs = [sample_input(own) for own in input_types(open_model(path).inputs, shapes) if own]
    cold, warm, peak = loading(path, shapes, db, inputs)
    runs = {"peer": (litert if path.suffix == ".tflite" else onnx_runtime)(path, inputs, threads)}
    for name, records in (("default", None), ("tuned", db)):
        model = autotune.load_model(path, records, f"cpu:threads={threads}", shapes=shapes)
        runs[name] = lambda run=model.run: run(*inputs)
        for ours, theirs in zip(runs[name](), runs["peer"](), strict=True):
            check(ours, theirs, quantized=quantized)
    times = take_turns(runs)
    cells = [f"{seconds * 1e6:,.0f}" for seconds in times.values()]
    cells += [f"{times['peer'] / times['tuned']:.2f}", f"{cold:.1f}", f"{warm:.2f}"]
    allowed = 2 * path.stat().st_size + SPARE_BYTES
    print(
        f"| {title} | {' | '.join(cells)} | {peak / 1e6:,.0f} of {allowed / 1e6:,.0f} |",
        flush=True,
    )
    return times["peer"] / times["tuned"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--shape", action="append", default=[])
    parser.add_argument("--each", nargs="+", default=[""], help="a row for each of these shapes")
    parser.add_argument("--quantized", action="store_true", help="use those models' targets")
    parser.add_argument("--time-limit", default="5m", help="of tuning, for each model; or 0")
    parser.add_argument("--threads", type=int, default=cpu_target().threads)
    parser.add_argument("--db", type=Path, help="keep the trials here")
    given = parser.parse_args()
    ratios, targets = [], QUANTIZED_TARGETS if given.quantized else TARGETS
    print("| Model | Peer | default | tuned | Peer / tuned | Load, s | Cached, s | Peak MB |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        db = given.db or Path(folder, "tuned.db")
        for path, shape in product(given.models, given.each):
            shapes = parse_shapes([*given.shape, *filter(None, [shape])])
            title = f"{path.stem}, {shape}" if shape else path.stem
            if given.time_limit != "0":
                autotune.tune(
                    path, db=db, time_limit=given.time_limit, threads=given.threads, shapes=shapes
                )
            ratios.append(
                compare(path, title, shapes, db, given.threads, quantized=given.quantized)
            )
    target = max(targets[path.suffix] for path in given.models)
    print(f"\nGeometric mean {geometric_mean(ratios):.2f}, target {target}.")
    if given.quantized:
        print(f"The worst is {min(ratios):.2f}, and should be {QUANTIZED_FLOOR} or more.")
    elif any(path.suffix == ".tflite" for path in given.models):
        print("A tiny model should load in {} s, and in {} s from the cache.".format(*LOAD_SECONDS))


if __name__ == "__main__":
    main()
