"""What `tune` and `bench` do with a model's file."""

import sys
from contextlib import suppress
from typing import Any

from autotune.applying.dispatch import Dispatch
from autotune.cli.comparing import BUSY, compare, was_busy
from autotune.cli.output import (
    print_heading,
    print_json,
    print_message,
    print_table,
    print_text,
    trial_facts,
)
from autotune.cli.streams import width_of
from autotune.compiler.graph.importers import open_model
from autotune.compiler.graph.importers.source import listed
from autotune.compiler.operators import LAYER_PREFIX
from autotune.compiler.workloads.workload import call_of
from autotune.formats import format_count, format_seconds, format_speed_up, format_spread
from autotune.measure.errors import MeasureError
from autotune.models.backends import backend_for
from autotune.models.builds import BuildSettings
from autotune.models.model import Model
from autotune.models.names import layer_names
from autotune.models.network import Network
from autotune.models.profile import profile, sample_input
from autotune.models.shapes import Shapes, input_types
from autotune.tuner.budget import Budget
from autotune.tuner.scheduler import ScheduledTask, TaskScheduler


def tune_model(
    name: str, network: Network, scheduler: TaskScheduler, budget: Budget, as_json: bool
) -> None:
    names = layer_names(network)

    def on_slice(scheduled: ScheduledTask) -> None:
        state = scheduled.failure or format_seconds(scheduled.estimate.seconds)
        print_message(
            f"{names[scheduled.workload]}: {format_count(scheduled.tuner.done, 'trial')}, {state}"
        )

    if network.problems:
        print_message(
            "\n  ".join(
                ["The model cannot be run, so only a part is tuned:", *listed(network.problems)]
            )
        )
    count = format_count(len(scheduler.tasks), "workload")
    print_message(f"{name} has {count}. Each default is timed first.")
    result, rows = scheduler.run(budget, on_slice), [*map(_facts, scheduler.tasks)]
    best, default = (
        sum(row["calls"] * (row[which]["seconds"] or 0) for row in rows if row[which])
        for which in ("best", "default")
    )
    task, busy = scheduler.tasks[0].tuner.measurer.task, _is_busy(scheduler)
    if as_json:
        print_json(
            {"model": name, "target": task.target.key, "cache": task.cache, "workloads": rows}
            | {"trials": [*map(trial_facts, result.trials)], "total_trials": scheduler.done}
            | {"best_seconds": best, "default_seconds": default, "stopped": result.stopped}
            | {"problems": [problem.summary() for problem in network.problems], "busy": busy}
        )
        return
    print_heading(name, task.target.key, task.cache)
    header = ("share", "calls", "best", "", "speed-up", "trials", "layer")
    titles = (_title(names[each.workload], each.workload.key) for each in scheduler.tasks)
    print_table(
        [header, *(_row(row, title, best) for row, title in zip(rows, titles, strict=True))]
    )
    print_text(
        f"{format_count(len(result.trials), 'new trial')}, {scheduler.done} in all, "
        "with one for each layer's default. "
        f"It stopped because {result.stopped}."
    )
    changed = any(row["best"] and row["best"]["config"] != row["default"]["config"] for row in rows)
    untuned = f", and untuned {format_seconds(default)}" if changed else ". It kept every default"
    print_text(f"Timed apart, its kernels take {format_seconds(best)}{untuned}.")
    if busy:
        print_text(BUSY)


def _is_busy(scheduler: TaskScheduler) -> bool:
    """Whether other programs spoiled a contest, or slow down the quickest workload now."""
    results = {each: each.result for each in scheduler.tasks if each.result}
    if any(result.unsettled for result in results.values()):
        return True
    quickest = min(results, key=lambda each: each.estimate.seconds)
    config = results[quickest].best.config
    with suppress(MeasureError):
        return was_busy(compare(quickest.tuner.measurer, config, config))
    return False


def _facts(scheduled: ScheduledTask) -> dict[str, Any]:
    result = scheduled.result
    return {
        "workload": scheduled.workload.key,
        "cache": scheduled.tuner.measurer.task.cache,
        "calls": int(scheduled.estimate.weight),
        "best": result and trial_facts(result.best),
        "default": result and trial_facts(result.default),
        "total_trials": scheduled.tuner.done,
        "failure": scheduled.failure,
    }


def _title(name: str, workload: str) -> str:
    """A layer's name and its workload. On a terminal the shapes are left out, for lack of room."""
    short = workload.partition("(")[0].removeprefix(LAYER_PREFIX)
    return f"{name}: {short if width_of(sys.stdout) else workload}"


def _row(facts: dict[str, Any], name: str, whole: float) -> tuple[object, ...]:
    calls, trials = facts["calls"], facts["total_trials"]
    name = f"{name} failed: {facts['failure']}" if facts["failure"] else name
    if not facts["best"]:
        return "", calls, "", "", "", trials, name
    best, default = facts["best"]["seconds"], facts["default"]["seconds"]
    timing = format_seconds(best), format_spread(facts["best"]["spread"], best)
    gain = format_speed_up(default, best)
    return f"{calls * best / whole:.1%}", calls, *timing, gain, trials, name


def bench_model(name: str, shapes: Shapes, dispatch: Dispatch, as_json: bool) -> None:
    settings = BuildSettings(backend_for(dispatch.target), lambda: dispatch)
    model = Model(source := open_model(name), settings)
    signature = input_types(source.inputs, shapes)
    inputs = [sample_input(own.typical) for own in signature if own]
    whole, times = profile(*model.rehearsed(signature, inputs))
    layers: list[dict[str, Any]] = [
        {"name": layer.label, "workload": layer.key, "calls": calls, "seconds": seconds}
        | dict(layer.choice)
        for layer, calls, seconds in times
    ]
    if as_json:
        print_json(
            {"model": name, "target": dispatch.target.key, "seconds": whole, "layers": layers}
        )
        return
    total = sum(each.seconds for each in times)
    rows = (
        (
            format_seconds(seconds),
            f"{seconds / total:.1%}",
            calls,
            own.choice["origin"],
            _title(own.label, call_of(own.key)),
        )
        for own, calls, seconds in times
    )
    print_heading(name, dispatch.target.key)
    print_table([("time", "share", "calls", "origin", "layer"), *rows])
    print_text(
        f"A run takes {format_seconds(whole)}, with its checks and its results' allocation. "
        f"Timed one by one, its layers take {format_seconds(total)}."
    )
