"""`tune`: checks every argument at once, and then runs the loop."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from autotune.compiler.cuda.driver import current_ordinal
from autotune.compiler.errors import InvalidValueError, unknown
from autotune.compiler.ranges import buckets, checked_at
from autotune.compiler.targets import resolve_target
from autotune.compiler.targets.cuda import CudaTarget
from autotune.compiler.workload import Workload, parse_workload
from autotune.measure.jobs import Task
from autotune.measure.local import LocalMeasurer
from autotune.measure.memory import check_fits
from autotune.records import CACHE_STATES, Path, open_store
from autotune.search import check_search
from autotune.tuner.budget import Budget
from autotune.tuner.loop import Result, Tuner


def tune(
    workload: str | Workload,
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
) -> Result:
    """Search for the workload's fastest config on this machine.

    `trials` is a total that counts the trials already in `db`, so the same call resumes. With no
    count, it stops when there is no more to gain. With no `db`, nothing is stored.

    A range of rows is tuned in buckets, which share the budget; with `batch_invariant`, as one.
    """
    budget, task = Budget(trials, time_limit), make_task(workload, target, threads, device, cache)
    with open_tuners(task, budget, db, strategy, seed, whole=batch_invariant) as tuners:
        results = {tuner.measurer.task.workload.key: tuner.run(share) for tuner, share in tuners}
    *_, last = results.values()
    if not task.workload.rows:
        return last
    every = [trial for result in results.values() for trial in result.trials]
    return replace(last, trials=every, buckets=results)


def make_task(
    workload: str | Workload,
    target: str = "cpu",
    threads: int | None = None,
    device: int | None = None,
    cache: str | None = None,
) -> Task:
    if cache not in (None, *CACHE_STATES):
        raise InvalidValueError(unknown("cache state", str(cache), CACHE_STATES))
    parsed, machine = parse_workload(workload), resolve_target(target, threads, device, runs=True)
    if isinstance(machine, CudaTarget):
        if machine.simulated:
            raise InvalidValueError("'cuda-sim' checks results but has no timings. Use 'cuda'.")
        # A worker is a new process, where this thread's current device means nothing.
        machine = replace(machine, ordinal=current_ordinal() if device is None else device)
    task = Task(parsed, machine, cache or machine.usual_cache)
    check_fits(checked_at(parsed, parsed.rows.high) if parsed.rows else parsed)
    return task


@contextmanager
def open_tuners(
    task: Task, budget: Budget, db: Path | None, strategy: str, seed: int, *, whole: bool = False
) -> Iterator[Iterator[tuple[Tuner, Budget]]]:
    """A tuner for each bucket in turn, and its share of the budget. All closes with the block."""
    check_search(strategy, seed)
    parts = buckets(task.workload, whole=whole)

    def each() -> Generator[tuple[Tuner, Budget], None, None]:
        for place, part in enumerate(parts):
            with closing(LocalMeasurer(replace(task, workload=part))) as measurer:
                yield Tuner(store, measurer, strategy, int(seed)), budget.share(place, len(parts))

    with open_store(db, write=True) as store, closing(each()) as tuners:
        yield tuners
