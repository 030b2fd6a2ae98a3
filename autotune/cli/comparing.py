"""A kernel's time beside the default's, NumPy's, any peers' and the ceiling: as JSON and text."""

from collections.abc import Iterator, Sequence
from dataclasses import MISSING, asdict, fields
from typing import Any

from autotune.cli.output import print_table, print_text
from autotune.compiler.errors import InvalidValueError
from autotune.compiler.workloads.workload import Workload
from autotune.formats import format_config, format_seconds, format_spread
from autotune.measure.errors import MeasureError
from autotune.measure.measurer import Measurer, wait_for_device
from autotune.measure.timing.roofline import Roofline
from autotune.measure.timing.timer import MIN_GAIN
from autotune.measure.workers.jobs import Failure
from autotune.measure.workers.peers import Peer
from autotune.search_space.knobs import Config
from autotune.tuner.loop import Result

ComparisonJson = dict[str, Any]

KEPT_DEFAULT = "kept the default"
BUSY = (
    "Warning: other programs were using the cores, so these times may be too long. "
    "Run it again on a quiet machine."
)


def compare(
    measurer: Measurer, best: Config, default: Config, peers: Sequence[Peer] = ()
) -> ComparisonJson:
    workload = measurer.task.workload
    with wait_for_device(measurer):
        for peer in peers:
            if failure := measurer.check_peer(peer):
                raise InvalidValueError(f"cannot time {workload} against {peer}: {failure.reason}.")
        found = measurer.compare([best] if best == default else [best, default], peers=peers)
    if isinstance(found, Failure):
        against = f" against {', '.join(map(str, peers))}" if peers else ""
        raise MeasureError(f"cannot time {workload}{against}: {found.status}: {found.reason}")
    ceiling = found.roofline.seconds_for(workload)
    return {
        "best_seconds": found.kernels[0].seconds,
        "best_spread": found.kernels[0].spread,
        "default_seconds": found.kernels[-1].seconds,
        "default_spread": found.kernels[-1].spread,
        "numpy_seconds": found.numpy and found.numpy.seconds,
        "numpy_spread": found.numpy and found.numpy.spread,
        "peers": [
            {"name": str(peer), "seconds": timing.seconds, "spread": timing.spread}
            for peer, timing in found.peers.items()
        ],
        "ceiling_seconds": ceiling,
        "share_of_ceiling": ceiling / found.kernels[0].seconds,
        "ceilings": {name: own for name, own in asdict(found.roofline).items() if own is not None},
        "slowdown": found.slowdown,
        "problem": None,
    }


def stored_comparison(result: Result, problem: str) -> ComparisonJson:
    """Stored times in place of a comparison that could not be made, with the keys of `compare`."""
    return {
        "best_seconds": result.best.seconds,
        "best_spread": result.best.spread,
        "default_seconds": result.default.seconds,
        "default_spread": result.default.spread,
        **dict.fromkeys(("numpy_seconds", "numpy_spread", "ceiling_seconds", "share_of_ceiling")),
        "peers": [],
        "ceilings": dict.fromkeys(
            each.name for each in fields(Roofline) if each.default is MISSING
        ),
        "slowdown": None,
        "problem": problem,
    }


def was_busy(comparison: ComparisonJson) -> bool:
    return bool(comparison["slowdown"] and comparison["slowdown"] > 1)


def print_comparison(
    workload: Workload, config: Config, default: Config, comparison: ComparisonJson
) -> None:
    print_table([*_rows(workload, comparison, is_default=config == default)])
    print_text(f"config: {format_config(config)}")
    if problem := comparison["problem"]:
        print_text(f"These are the stored times, as it could not time them afresh: {problem}")


def _rows(
    workload: Workload, comparison: ComparisonJson, *, is_default: bool
) -> Iterator[tuple[str, ...]]:
    best, noise = comparison["best_seconds"], comparison["best_spread"]
    yield (
        "best",
        format_seconds(best),
        format_spread(noise, best),
        KEPT_DEFAULT if is_default else "",
    )
    others = [
        (name, comparison[f"{name.lower()}_seconds"], comparison[f"{name.lower()}_spread"])
        for name in (("NumPy",) if is_default else ("default", "NumPy"))
    ]
    others += [(peer["name"], peer["seconds"], peer["spread"]) for peer in comparison["peers"]]
    for name, seconds, spread in others:
        if seconds:
            verdict = _verdict(best, seconds, max(noise or 0, spread or 0))
            yield name, format_seconds(seconds), format_spread(spread, seconds), verdict
    if comparison["ceiling_seconds"] is None:
        return
    if limit := Roofline(**comparison["ceilings"]).limit_for(workload):
        share = comparison["share_of_ceiling"]
        reached = f"{share:.0%}" if share >= 0.01 else "under 1%"
        seconds = format_seconds(comparison["ceiling_seconds"])
        yield "ceiling", seconds, "", f"best reaches {reached} of the {limit}"
    else:
        yield "ceiling", "unknown", "", "no peak rate is measured for its arithmetic"


def _verdict(best: float, other: float, spread: float) -> str:
    if abs(other / best - 1) < MIN_GAIN:
        return "best is no faster"
    doubt = ", within the spread" if abs(other - best) <= spread else ""
    return f"best is {other / best:.2f}x as fast{doubt}"
