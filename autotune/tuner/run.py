"""`tune`: checks every argument at once, and then runs the loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from os import PathLike
from typing import Any

from autotune.backends import farm_settings, open_backend
from autotune.compiler.errors import InvalidValueError, require, unknown
from autotune.compiler.graph.importers import is_model
from autotune.compiler.runtime.cuda.driver import current_ordinal
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.targets import Target
from autotune.compiler.targets.cuda import CudaTarget
from autotune.compiler.workloads.buckets import buckets, checked_at
from autotune.compiler.workloads.workload import Workload, parse_workload
from autotune.db.records import CACHE_STATES
from autotune.db.store import Store
from autotune.measure.checker.memory import check_fits
from autotune.measure.devices import check_target
from autotune.measure.measurer import MeasureBackend
from autotune.measure.workers.jobs import Task
from autotune.models.network import Network, tunable
from autotune.models.shapes import Shapes
from autotune.records import Path, open_store
from autotune.search import check_search
from autotune.tuner.allocation import guessed_seconds
from autotune.tuner.budget import Budget
from autotune.tuner.loop import Result, Tuner
from autotune.tuner.scheduler import TaskScheduler


def tune(
    workload: str | Workload | PathLike[str] | Callable[..., Any],
    target: str = "cpu",
    *,
    trials: int | None = None,
    db: Path | None = None,
    seed: int = 0,
    time_limit: float | str | None = None,
    threads: int | None = None,
    device: int | None = None,
    strategy: str = "default",
    cache: str | None = None,
    batch_invariant: bool = False,
    farm: Mapping[str, Any] | None = None,
    shapes: Shapes | None = None,
    example_inputs: Any = None,
) -> Result:
    """Search for the workload's fastest config on this machine.

    `trials` is a total that counts the trials already in `db`, so the same call resumes. With no
    count, it stops when there is no more to gain. With no `db`, nothing is stored.

    A range of sizes is tuned in buckets, which share the budget; with `batch_invariant`, as one.
    `farm` has the keys of a job file's table, and sends the trials to Dask workers.

    The workloads of a model's file share the budget too. `shapes` is as for `load_model`.
    So do the layers of a PyTorch module, for a call with `example_inputs`.
    """
    budget = Budget(trials, time_limit)
    check_search(strategy, seed)
    network, first = subject_of(workload, shapes, example_inputs)
    with (
        open_task(first, target, threads, device, cache, farm) as (backend, task),
        open_store(db, write=True) as store,
    ):
        if network:
            layers = TaskScheduler.of(backend, task, network, store, strategy, seed, cache)
            return layers.run(budget)
        tuners = tuners_for(backend, task, budget, store, strategy, seed, whole=batch_invariant)
        results = {tuner.measurer.task.workload.key: tuner.run(share) for tuner, share in tuners}
    *_, last = results.values()
    if not task.workload.symbols:
        return last
    every = [trial for result in results.values() for trial in result.trials]
    return replace(last, trials=every, buckets=results)


def subject_of(
    given: Any, shapes: Shapes | None, examples: Any = None
) -> tuple[Network | None, str | Workload]:
    """The model, if that is what was given, and the workload to begin with."""
    if examples is not None or hasattr(given, "state_dict"):
        require("torch", "torch")
        from autotune.compiling.collecting import network_of

        network = network_of(given, examples)
        return network, min(network.calls, key=guessed_seconds)
    if not is_model(given):
        if shapes:
            raise InvalidValueError("shapes are for a model's file. A workload has its own.")
        return None, given
    network = tunable(given, shapes or {})
    return network, min(network.calls, key=guessed_seconds)


def timed_target(target: str, threads: int | None, device: int | None) -> Target:
    if not isinstance(resolved := find_target(target, threads, device, runs=True), CudaTarget):
        return resolved
    if resolved.simulated:
        raise InvalidValueError("'cuda-sim' checks results but has no timings. Use 'cuda'.")
    # A worker is a new process, where this thread's current device means nothing.
    return replace(resolved, ordinal=current_ordinal() if device is None else device)


def make_task(
    workload: str | Workload,
    target: str = "cpu",
    threads: int | None = None,
    device: int | None = None,
    cache: str | None = None,
) -> Task:
    _check_cache(cache)
    parsed, resolved = parse_workload(workload), timed_target(target, threads, device)
    task = Task(parsed, resolved, cache or resolved.usual_cache)
    highs = [symbol.high for symbol in parsed.symbols]
    check_fits(checked_at(parsed, *highs) if highs else parsed)
    return task


@contextmanager
def open_task(
    workload: str | Workload,
    target: str,
    threads: int | None,
    device: int | None,
    cache: str | None,
    farm: Mapping[str, Any] | None,
) -> Iterator[tuple[MeasureBackend, Task]]:
    """Open a measure backend, and make the task for it. The backend closes with the block."""
    if farm is None:
        task = make_task(workload, target, threads, device, cache)
        with closing(open_backend(None)) as backend:
            backend.start()
            yield backend, task
        return
    _check_cache(cache)
    if threads is not None or device is not None:
        raise InvalidValueError(
            "on a farm, the target says it all: cpu:threads=4, or a GPU's model."
        )
    parsed, settings = parse_workload(workload), farm_settings(farm)
    check_target(target)
    with closing(open_backend(settings)) as backend:
        kind, *others = backend.targets(target)
        if others:
            keys = "; ".join(each.key for each in (kind, *others))
            raise InvalidValueError(f"the farm has several kinds of {target}. Name one: {keys}")
        yield backend, Task(parsed, kind, cache or kind.usual_cache)


def tuners_for(
    backend: MeasureBackend,
    task: Task,
    budget: Budget,
    store: Store,
    strategy: str,
    seed: int,
    *,
    whole: bool,
) -> Iterator[tuple[Tuner, Budget]]:
    """Yield a tuner for each bucket, with its share of the budget."""
    for place, part in enumerate(parts := buckets(task.workload, whole=whole)):
        measurer = backend.measurer(replace(task, workload=part))
        yield Tuner(store, measurer, strategy, int(seed)), budget.share(place, len(parts))


def _check_cache(cache: str | None) -> None:
    if cache not in (None, *CACHE_STATES):
        raise InvalidValueError(unknown("cache state", str(cache), CACHE_STATES))
