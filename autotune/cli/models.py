"""What `tune` and `bench` do with a model's file."""

import sys
from typing import Any

from autotune.applying.dispatch import Dispatch
from autotune.cli.output import print_json, print_table, trial_facts
from autotune.compiler.graph.readers import open_model
from autotune.compiler.graph.readers.source import listed
from autotune.formats import format_seconds
from autotune.models.model import Model
from autotune.models.network import Network
from autotune.models.profile import profile, sample_input
from autotune.models.shapes import Shapes, input_types
from autotune.tuner.budget import Budget
from autotune.tuner.portfolio import Holding, Portfolio


def tune_model(
    name: str, network: Network, portfolio: Portfolio, budget: Budget, as_json: bool
) -> None:
    def say(text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def on_slice(holding: Holding) -> None:
        state = holding.failure or format_seconds(holding.prospect.seconds)
        say(f"{holding.workload.call}: {holding.tuner.done} trials, {state}")

    if network.problems:
        say(
            "\n  ".join(
                ["The model cannot be run, so only a part is tuned:", *listed(network.problems)]
            )
        )
    say(f"{name} has {len(portfolio.holdings)} workload(s).")
    result, rows = portfolio.run(budget, on_slice), [*map(_facts, portfolio.holdings)]
    best, default = (
        sum(row["calls"] * (row[which]["seconds"] or 0) for row in rows if row[which])
        for which in ("best", "default")
    )
    task = portfolio.holdings[0].tuner.measurer.task
    if as_json:
        print_json(
            {"model": name, "target": task.target.key, "cache": task.cache, "workloads": rows}
            | {"trials": [*map(trial_facts, result.trials)], "total_trials": portfolio.done}
            | {"best_seconds": best, "default_seconds": default, "stopped": result.stopped}
            | {"problems": [problem.summary() for problem in network.problems]}
        )
        return
    print(f"{name} on {task.target.key}, {task.cache} cache")
    print_table(
        [
            ("share", "calls", "default", "best", "trials", "workload"),
            *(_row(r, best) for r in rows),
        ]
    )
    print(
        f"{len(result.trials)} new trials, {portfolio.done} in all. "
        f"It stopped because {result.stopped}."
    )
    print(
        f"Timed apart, its kernels take {format_seconds(best)}, "
        f"and untuned {format_seconds(default)}."
    )


def _facts(holding: Holding) -> dict[str, Any]:
    result = holding.result
    return {
        "workload": holding.workload.key,
        "calls": int(holding.prospect.weight),
        "best": result and trial_facts(result.best),
        "default": result and trial_facts(result.default),
        "total_trials": holding.tuner.done,
        "failure": holding.failure,
    }


def _row(facts: dict[str, Any], whole: float) -> tuple[object, ...]:
    times = [facts[which] and facts[which]["seconds"] for which in ("default", "best")]
    share = f"{facts['calls'] * times[1] / whole:.1%}" if times[1] else ""
    name = facts["workload"] + f" failed: {facts['failure']}" * bool(facts["failure"])
    return (
        share,
        facts["calls"],
        *(format_seconds(t) if t else "" for t in times),
        facts["total_trials"],
        name,
    )


def bench_model(name: str, shapes: Shapes, dispatch: Dispatch, as_json: bool) -> None:
    model = Model(source := open_model(name), dispatch)
    executor = model.prepare(types := input_types(source.inputs, shapes))
    whole, times = profile(executor, [sample_input(own) for own in types if own])
    layers: list[dict[str, Any]] = [
        {"name": layer.label, "workload": layer.workload.key, "calls": calls, "seconds": seconds}
        | layer.choice.summary()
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
            own.choice.origin,
            own.label,
            own.workload.call,
        )
        for own, calls, seconds in times
    )
    print(f"{name} on {dispatch.target.key}")
    print_table([("time", "share", "calls", "origin", "layer", "workload"), *rows])
    print(
        f"A run takes {format_seconds(whole)}. With the clock stopped at each, "
        f"its layers take {format_seconds(total)}."
    )
