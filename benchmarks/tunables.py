"""What a user's own kernel pays: the start of a huge search, and the overhead of a tuned call.

python -m benchmarks.tunables
"""

import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import autotune
from autotune.compiler.runtime.devices import find_target
from autotune.records import key_for, open_store
from autotune.search import make_strategy
from autotune.search_space.users import template_of
from autotune.tuner.transfer import make_problem

START_SECONDS, CALL_MICROSECONDS = 1.0, 3.0
TEN = {name: range(1, 11) for name in "abcdef"}
SPACES: dict[str, tuple[Any, Any]] = {
    "six knobs of ten values": (TEN, []),
    "the same, with 1 in 1,000 legal": (TEN, [lambda c: c["a"] + c["b"] + c["f"] == 30]),
    "one knob of a million floats": ({"a": np.linspace(0, 1, 10**6)}, []),
    "twelve knobs of ten values": ({f"k{n}": range(1, 11) for n in range(12)}, []),
}
COPY = "void copy(const float *x, float *y) { for (int i = 0; i < 4; i++) y[i] = x[i]; }"


def identity(x: Any, **knobs: Any) -> Any:
    return x


def scaled(x: Any, k: int = 1, by: float = 1.0, *, unused: int) -> Any:
    return x


def start_seconds(knobs: Any, constraints: Any) -> float:
    """From the decorator to the first batch of configs, with the search already imported."""
    with open_store(None, write=True) as store:
        start, target = time.perf_counter(), find_target()
        kernel = autotune.tunable(knobs=knobs, constraints=constraints, reference=np.copy)(identity)
        template = template_of(workload := kernel.workload("f32[4]"), target)
        problem = make_problem(store, key_for(workload, target, template, "warm"), template, 0)
        assert make_strategy("default", problem).ask(4, 0)
        return time.perf_counter() - start


def microseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=20_000, repeat=9)) / 20_000 * 1e6


def added_microseconds(db: Path) -> dict[str, float]:
    x, knobs = np.ones(4, np.float32), {"unused": (1, 2)}
    python = autotune.tunable(knobs=knobs, reference=lambda x: x)(identity)
    options = autotune.tunable(knobs=knobs, reference=lambda x, k, by: x)(scaled)
    c = autotune.tunable_c(COPY, "copy", knobs=knobs, reference=lambda x: x)
    for workload in (python.workload(x), options.workload(x, 2), c.workload(x)):
        autotune.tune(workload, db=db)
    library = autotune.Library(db, strict=True)
    pairs = {
        "`library.f(x)`": (lambda: library.identity(x), lambda: identity(x, unused=1)),
        "`f(x)`": (lambda: python(x), lambda: identity(x, unused=1)),
        "`library.f(x, 2, by=0.5)`": (
            lambda: library.scaled(x, 2, by=0.5),
            lambda: scaled(x, 2, by=0.5, unused=1),
        ),
        "`library.f(x)` in C, with its new output": (lambda: library.copy(x), lambda: None),
    }
    return {name: microseconds(own) - microseconds(bare) for name, (own, bare) in pairs.items()}


def main() -> None:
    start_seconds({"a": (1, 2)}, [])
    starts = {name: start_seconds(*space) for name, space in SPACES.items()}
    with tempfile.TemporaryDirectory() as folder:
        calls = added_microseconds(Path(folder, "tuned.db"))
    print("| Space | Seconds to the first configs |\n|---|--:|")
    print(*(f"| {name} | {seconds:.3f} |" for name, seconds in starts.items()), sep="\n")
    print("\n| Call | µs added to the function |\n|---|--:|")
    print(*(f"| {name} | {added:.2f} |" for name, added in calls.items()), sep="\n")
    met = max(starts.values()) < START_SECONDS and max(calls.values()) < CALL_MICROSECONDS
    targets = f"{START_SECONDS:g} s and {CALL_MICROSECONDS:g} µs"
    print(f"\nTargets of {targets}: {'met' if met else 'missed'}")
    sys.exit(not met)


if __name__ == "__main__":
    main()
