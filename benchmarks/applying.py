"""What applying records costs: a call, a process's first result, and sharing cores with PyTorch.

python -m benchmarks.applying
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from statistics import median

import numpy as np
import torch

import autotune
from autotune.applying.library import Library
from benchmarks.turns import take_turns

CALLS, ROUNDS, STARTS = 20_000, 21, 15
SHAPES, PROCESSES = ((16, 4096), (128, 1024), (512, 1024), (2048, 2048)), 5
KEPT_HEAP = dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), str(1 << 30))
TARGET_RATIO, TARGET_CALL, TARGET_START = 3, 2e-6, 0.5
FIRST_RESULT = """
import sys, time
import autotune, numpy as np
x = np.ones((64, 4096), np.float32)
autotune.Library(sys.argv[1]).{call}
print(time.time(), *{{"optuna", "xgboost", "torch"}} & sys.modules.keys())
"""
FIRST_CALLS = {
    "argmax(f32[64,4096], axis=1)": "argmax(x, axis=1)",
    "softmax(f32[64,4096], axis=1)": "softmax(x)",
}


def calls() -> bool:
    x, y, library = np.ones((4, 8), np.float32), np.empty(4, np.int64), Library(None)
    names = {"np": np, "x": x, "y": y, "lib": library, "w": x[0], "t": torch.ones(4, 8)}
    names["kernel"] = library.kernel("argmax(f32[4,8], axis=1)")
    texts = ["np.argmax(x, axis=1)", "lib.argmax(x, axis=1)", "kernel(x, out=y)"]
    texts += ["lib.rms_norm(x, w, eps=1e-6)", "lib.argmax(t, axis=1)"]
    rounds = [[timeit.timeit(t, globals=names, number=CALLS) for t in texts] for _ in range(ROUNDS)]
    seconds = np.median(rounds, axis=0) / CALLS
    print("| Call on f32[4,8] | µs |\n|---|--:|")
    for text, own in zip(texts, seconds, strict=True):
        print(f"| `{text}` | {own * 1e6:.2f} |")
    return bool(seconds[1] <= TARGET_RATIO * seconds[0] and seconds[2] < TARGET_CALL)


def first_results(folder: Path) -> bool:
    db, log, met = folder / "tuned.db", folder / "tuned.jsonl", True
    for text in FIRST_CALLS:
        autotune.tune(text, trials=8, db=db)
    subprocess.run(
        [sys.executable, "-m", "autotune", "log", "export", "--db", db, "-o", log],
        check=True,
        capture_output=True,
    )

    def seconds(call: str, records: Path, cache: str) -> float:
        command = [sys.executable, "-c", FIRST_RESULT.format(call=call), records]
        settings = os.environ | {"AUTOTUNE_CACHE_DIR": str(folder / cache)}
        # As in an installed package, Python's bytecode is there already.
        settings |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
        start = time.time()
        end, *imported = subprocess.check_output(command, env=settings, text=True).split()
        assert not imported, imported
        return float(end) - start

    print("\n| First result, s | Empty cache | Warm, from a database | Warm, from a log |")
    print("|---|--:|--:|--:|")
    for text, call in FIRST_CALLS.items():
        seconds(call, log, "warm")
        rounds = [
            [seconds(call, db, f"{call}{n}"), seconds(call, db, "warm"), seconds(call, log, "warm")]
            for n in range(STARTS)
        ]
        cold, *warm = map(median, zip(*rounds, strict=True))
        print(f"| `{text}` |", *(f"{own:.2f} |" for own in (cold, *warm)))
        met &= max(warm) <= TARGET_START
    return met


def pipeline(rows: int, width: int) -> float:
    """A transformer's last steps, with every other operator ours: PyTorch's time over that."""
    x, weight, matrix = torch.randn(rows, width), torch.rand(width), torch.randn(width, 64)
    library = Library(None)

    def alone() -> torch.Tensor:
        y = torch.nn.functional.rms_norm(x + weight, weight.shape, weight, 1e-6)
        return (torch.softmax(torch.relu(y), 1) @ matrix).argmax(1)

    def mixed() -> torch.Tensor:
        y = library.rms_norm(x + weight, weight, eps=1e-6)
        return library.argmax(library.softmax(torch.relu(y), 1) @ matrix, 1)

    assert (alone() == mixed()).float().mean() >= 0.99
    theirs, ours = take_turns({"alone": alone, "mixed": mixed}).values()
    return theirs / ours


def pipelines() -> bool:
    """Where glibc's heap happens to end decides which contender's arrays are paged in again and
    again, so each figure is from several processes; and once more with the heap kept whole."""

    def ratios(settings: dict[str, str]) -> list[float]:
        script = f"from benchmarks.applying import *; print(*(pipeline(*s) for s in {SHAPES}))"
        printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings)
        return [*map(float, printed.split())]

    usual, kept = np.array([ratios({}) for _ in range(PROCESSES)]), ratios(KEPT_HEAP)
    print("\n| Rows x width | Median | Least | Most | With the heap kept |\n|---|--:|--:|--:|--:|")
    for (rows, width), own, steady in zip(SHAPES, usual.T, kept, strict=True):
        cells = (np.median(own), own.min(), own.max(), steady)
        print(f"| {rows} x {width} |", *(f"{cell:.2f} |" for cell in cells))
    return bool(np.median(usual, axis=0).min() > 1)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        met = all([calls(), first_results(Path(folder)), pipelines()])
    print(f"\nTargets of 3x NumPy, 2 µs, 0.5 s and beating PyTorch: {'met' if met else 'missed'}")
    sys.exit(not met)


if __name__ == "__main__":
    main()
