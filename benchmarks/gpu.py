"""All that needs a GPU, in steps of under eight minutes, the most telling first.

    python -m benchmarks.gpu [STEP ...] [--folder gpu-results] [--lists LIST ...] [--show]

A STEP is a name that --show prints, or the start of several. Each step leaves its output in
STEP.log and its figures in STEP.json or STEP.xml. Exits with 1 if one fails or misses its targets.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path

from benchmarks.lists import USUAL_TRIALS, WorkloadList
from benchmarks.table import Row, meets, print_heading, print_row, print_summary

STEP_SECONDS = 470  # a step that takes longer is stopped, and keeps what it has written
LISTS = (
    "reduce",
    "fused",
    "tensor_cores",
    "topk",
    "contract",
    "epilogue",
    "users",
    "scans",
    "gpu_attention",
)
TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")
# Workloads in a step. Each takes its tuning, and a minute or so for torch.compile's.
QUICK_WORKLOADS, SLOW_WORKLOADS = 4, 2

Step = tuple[str, list[str]]  # its name, and Python's arguments


def steps(folder: Path, lists: Sequence[Path]) -> Iterator[Step]:
    def measuring(name: str, module: str, *arguments: str) -> Step:
        return name, ["-m", module, *arguments, "--json", str(folder / f"{name}.json")]

    def testing(name: str, *arguments: str) -> Step:
        report = f"--junitxml={folder / name}.xml"
        return name, ["-m", "pytest", "-m", "gpu", "--require-gpu", "-rs", report, *arguments]

    yield measuring("smoke", "benchmarks.gpu_smoke")
    yield testing("tests-calls", "tests/compiler/cuda", "-k", "not sanitizer")
    yield testing("tests-operators", "--ignore", "tests/compiler/cuda")
    for tool in TOOLS:
        yield testing(f"sanitizer-{tool}", "tests/compiler/cuda", "-k", f"sanitizer and {tool}")
    yield measuring("calls", "benchmarks.gpu_calls")
    for path in lists:
        for name, span in _slices(path):
            yield measuring(name, "benchmarks.compare", str(path), "--target=cuda", "--only", span)


def run_step(step: Step, folder: Path) -> str:
    """How it ended."""
    name, arguments = step
    for old in folder.glob(f"{name}.*"):
        old.unlink()
    with (folder / f"{name}.log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-u", *arguments], stdout=log, stderr=log, start_new_session=True
        )
        try:
            return "failed" if process.wait(STEP_SECONDS) else "passed"
        except subprocess.TimeoutExpired:
            return "timed out"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def report_list(path: Path, folder: Path) -> str:
    """Join the rows that its steps have left in the folder, in any run, into LIST.md."""
    listed, files = WorkloadList.read(path), (folder / f"{n}.json" for n, _ in _slices(path))
    rows = [Row(**row) for file in files if file.exists() for row in json.loads(file.read_text())]
    if rows:
        with (folder / f"{path.stem}.md").open("w") as table, redirect_stdout(table):
            print_heading(rows[0], listed.aims)
            for row in rows:
                print_row(row, listed.aims)
            print_summary(rows, listed.aims)
    if len(rows) < len(listed.workloads):
        return f"has {len(rows)} of {len(listed.workloads)} workloads"
    return "meets its targets" if meets(rows, listed.aims) else "misses its targets"


def _slices(path: Path) -> Iterator[tuple[str, str]]:
    listed = WorkloadList.read(path)
    size = QUICK_WORKLOADS if listed.trials <= USUAL_TRIALS else SLOW_WORKLOADS
    for number, start in enumerate(range(0, len(listed.workloads), size), 1):
        yield f"{path.stem}-{number}", f"{start}:{start + size}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    usual = [Path(__file__).with_name(f"{name}.txt") for name in LISTS]
    parser.add_argument("steps", nargs="*", metavar="STEP", help="default: all")
    parser.add_argument("--folder", type=Path, default=Path("gpu-results"))
    parser.add_argument("--lists", nargs="+", type=Path, default=usual, metavar="LIST")
    parser.add_argument("--show", action="store_true", help="name the steps, and run none")
    arguments = parser.parse_args()
    folder, every = arguments.folder, dict(steps(arguments.folder, arguments.lists))
    for wanted in arguments.steps:
        if not any(name.startswith(wanted) for name in every):
            parser.error(f"no step starts with {wanted!r}. The steps are: {', '.join(every)}")
    chosen = [name for name in every if name.startswith(tuple(arguments.steps) or "")]
    if arguments.show:
        print(*chosen, sep="\n")
        return
    folder.mkdir(parents=True, exist_ok=True)
    outcomes = []
    for name in chosen:
        start = time.monotonic()
        outcomes.append(run_step((name, every[name]), folder))
        seconds = time.monotonic() - start
        print(f"{name}: {outcomes[-1]} in {seconds:.0f} s, see {folder / name}.log", flush=True)
    for path in arguments.lists:
        if any(name in chosen for name, _ in _slices(path)):
            outcomes.append(report_list(path, folder))
            print(f"{path.name} {outcomes[-1]}")
    sys.exit(any(each in ("failed", "timed out", "misses its targets") for each in outcomes))


if __name__ == "__main__":
    main()
