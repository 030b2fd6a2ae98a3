"""Results as text on stdout, and live progress on stderr."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from autotune.db.records import Trial
from autotune.formats import format_seconds
from autotune.tuner.loop import OnTrial


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Left-aligned columns that never wrap, so that the output can be searched and cut."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(n) for cell, n in zip(row, widths, strict=True)).rstrip())


def trial_facts(trial: Trial) -> dict[str, object]:
    return {name: getattr(trial, name) for name in ("config", "status", "seconds", "reason")}


def format_ceilings(limits: Mapping[str, float]) -> str:
    return (
        f"read {limits['read_bytes_per_second'] / 1e9:,.1f} GB/s, "
        f"copy {limits['copy_bytes_per_second'] / 1e9:,.1f} GB/s, "
        f"FMA {limits['fma_flops'] / 1e9:,.0f} GFLOP/s, "
        f"launch {format_seconds(limits['launch_seconds'])}"
    )


@contextmanager
def progress_display(total: int | None) -> Iterator[OnTrial]:
    """A bar on a terminal. Elsewhere, a line for each failure and each fastest trial so far."""
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    # It redraws between trials only: a refresh thread would run during the timings.
    bar = Progress(
        "tuning",
        *columns,
        TextColumn("{task.description}", markup=False),
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )
    task, fastest = bar.add_task("starting", total=total), float("inf")

    def on_trial(trial: Trial, number: int) -> None:
        nonlocal fastest
        if trial.seconds is None:
            console.print(f"trial {number}: {trial.status}: {trial.reason}")
        elif trial.seconds < fastest:
            fastest = trial.seconds
            bar.update(task, description=f"fastest so far {format_seconds(fastest)}")
            if not console.is_terminal:
                console.print(f"trial {number}: {format_seconds(fastest)}")
        bar.update(task, completed=number, refresh=True)

    with bar:
        yield on_trial
