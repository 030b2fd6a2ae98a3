"""Models on requests of many lengths, beside ONNX Runtime. `model_files` writes the folder.

python -m benchmarks.lengths FOLDER [--db FILE]

Each contender runs in a process of its own, so that its peak memory is its own, and they take
turns. The first pass builds what it needs, and the later ones are timed.
"""

import argparse
import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.turns import PAUSE_SECONDS

THREADS, ROUNDS = 2, 5
REQUESTS, PROMPT, TOKENS = 300, 16, 128
# By model: what is run, and the target for ONNX Runtime's time over ours.
CASES = {
    "all-MiniLM-L6-v2": ("requests", 1.25),
    "distilgpt2": ("decoding", 1.3),
    "SmolLM2-135M-Instruct": ("decoding", 1.3),
}
MAX_MEMORY = 1.2  # times ONNX Runtime's peak, for a decoder
CACHES = {"distilgpt2": (6, 12, 64), "SmolLM2-135M-Instruct": (30, 3, 64)}  # layers, heads, width

Run = Callable[[dict[str, Any]], list[Any]]


@cache
def loaded(path: Path, contender: str, db: Path | None) -> Run:
    if contender == "ours":
        import autotune

        return autotune.load_model(path, db, f"cpu:threads={THREADS}").run
    import onnxruntime

    (settings := onnxruntime.SessionOptions()).intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def requests(run: Run, _: str) -> Any:
    """Sentences and paragraphs, of about 100 different lengths. Gives each one's first vector."""
    rng, found = np.random.default_rng(0), []
    for length in np.clip(rng.lognormal(3.6, 0.75, REQUESTS), 4, 256).astype(int):
        ids = rng.integers(1000, 30000, (1, length))
        given = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        found.append(run({"input_ids": ids, **given})[0][0, 0])
    return np.array(found)


def decoding(run: Run, model: str) -> Any:
    """The ordinary greedy loop, which hands each step's cache to the next. Gives the tokens."""
    layers, heads, width = CACHES[model]
    names = [f"past_key_values.{n}.{kind}" for n in range(layers) for kind in ("key", "value")]
    past, tokens = [np.zeros((1, heads, 0, width), "f4") for _ in names], []
    ids = np.random.default_rng(0).integers(1000, 20000, (1, PROMPT))
    for total in range(PROMPT, PROMPT + TOKENS):
        positions = np.arange(total - ids.shape[1], total)[None]
        given = {"attention_mask": np.ones((1, total), "i8"), "position_ids": positions}
        logits, *past = run({"input_ids": ids, **given, **dict(zip(names, past, strict=True))})
        tokens.append(ids := logits[:, -1:].argmax(-1))
    return np.concatenate(tokens)


def one_pass(path: Path, contender: str, db: Path | None) -> tuple[float, Any, int, int]:
    """Its seconds and results, the kernels that it loaded, and the process's peak bytes."""
    run, start, before = loaded(path, contender, db), time.perf_counter(), kernels_loaded()
    found = globals()[CASES[path.stem][0]](run, path.stem)
    seconds, status = time.perf_counter() - start, Path("/proc/self/status").read_text()
    peak = 1024 * int(status.partition("VmHWM:")[2].split()[0])
    return seconds, found, kernels_loaded() - before, peak


def kernels_loaded() -> int:
    loader = sys.modules.get("autotune.compiler.runtime.cpu.loader")
    return int(repr(loader._runtime().names)[6:-1]) if loader else 0


def compare(path: Path, db: Path | None) -> bool:
    spawn, (task, target) = multiprocessing.get_context("spawn"), CASES[path.stem]
    with ProcessPoolExecutor(1, spawn) as one, ProcessPoolExecutor(1, spawn) as other:
        passes: dict[str, list[Any]] = {"theirs": [], "ours": []}
        for _ in range(1 + ROUNDS):
            for (name, own), process in zip(passes.items(), (one, other), strict=True):
                time.sleep(PAUSE_SECONDS)
                own.append(process.submit(one_pass, path, name, db).result())
    theirs, ours = passes.values()
    np.testing.assert_allclose(ours[-1][1], theirs[-1][1], rtol=0, atol=1e-4)
    slow, fast = (median(each[0] for each in own[1:]) for own in (theirs, ours))
    late, memory = sum(each[2] for each in ours[1:]), ours[-1][3] / theirs[-1][3]
    cells = [f"{slow:.2f}", f"{fast:.2f}", f"{slow / fast:.2f}", f"{target}", f"{ours[0][0]:.1f}"]
    cells += [f"{late}", f"{theirs[-1][3] / 1e6:,.0f}", f"{ours[-1][3] / 1e6:,.0f}"]
    print(f"| {path.stem}, {task} | {' | '.join(cells)} |", flush=True)
    return slow / fast >= target and not late and (task != "decoding" or memory <= MAX_MEMORY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--db", type=Path, help="apply these records")
    parser.add_argument("--only", choices=CASES, action="append")
    given = parser.parse_args()
    print(
        "| Model | ONNX Runtime, s | Ours, s | Ratio | Target | Our first pass, s "
        "| Kernels built later | Its peak MB | Our peak MB |\n|---|" + "--:|" * 8
    )
    met = [compare(given.folder / f"{name}.onnx", given.db) for name in given.only or CASES]
    print(f"\nTargets: {'met' if all(met) else 'missed'}")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
