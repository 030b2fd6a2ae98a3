"""A tuning run's progress, on stderr."""

import math
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from autotune.cli.output import print_message
from autotune.cli.streams import EscapingStream, unescaped, width_of
from autotune.db.records import Trial
from autotune.formats import format_seconds
from autotune.tuner.loop import OnTrial

BAR_WIDTH = 20  # so that the whole line fits in 80 columns
TICK_SECONDS = 1.0


@contextmanager
def progress_display(total: int | None) -> Iterator[OnTrial]:
    """A bar on a terminal. Elsewhere, a line for each new failure and each fastest trial so far."""
    console = Console(file=unescaped(sys.stderr), markup=False, highlight=False, soft_wrap=True)
    bar = Progress(
        "tuning",
        BarColumn(BAR_WIDTH),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        auto_refresh=False,  # its thread would disturb the timings
        transient=True,
        disable=not console.is_terminal,
    )
    task, fastest = bar.add_task("preparing the first trial", total=total), math.inf
    preparing, reasons, unsaid = ExitStack(), set[str | None](), list[str]()

    def on_trial(trial: Trial, number: int) -> None:
        nonlocal fastest
        preparing.close()
        if trial.seconds is None and trial.reason not in reasons:
            reasons.add(trial.reason)
            unsaid.append(f"trial {number}: {trial.status}: {trial.reason}")
        # If every trial has an error, the run ends with the first, so that is not said here too.
        while unsaid and (trial.status != "error" or fastest < math.inf):
            print_message(unsaid.pop(0))
        if trial.seconds and trial.seconds < fastest:
            fastest = trial.seconds
            bar.update(task, description=f"fastest so far {format_seconds(fastest)}")
            if not console.is_terminal:
                print_message(f"trial {number}: {format_seconds(fastest)}")
        bar.update(task, completed=number, refresh=True)

    width = width_of(sys.stderr)
    # The bar swaps both streams for ones that print above it, and those would obey escapes.
    with (
        bar,
        redirect_stdout(EscapingStream(sys.stdout)),
        redirect_stderr(EscapingStream(sys.stderr, width)),
        preparing,
    ):
        if console.is_terminal:
            preparing.enter_context(_ticking(bar))
        yield on_trial


@contextmanager
def _ticking(bar: Progress) -> Iterator[None]:
    stop = threading.Event()

    def tick() -> None:
        while not stop.wait(TICK_SECONDS):
            bar.refresh()

    thread = threading.Thread(target=tick, name="progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
