"""The verbs that run kernels: tune and bench."""

from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from autotune.applying.dispatch import Choice, Dispatch
from autotune.applying.kernel_cache import KernelCache
from autotune.cli import options
from autotune.cli.comparing import BUSY, compare, print_comparison, stored_comparison, was_busy
from autotune.cli.models import bench_model, tune_model
from autotune.cli.output import print_heading, print_json, print_message, print_text, trial_facts
from autotune.cli.progress import progress_display
from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.importers import is_model
from autotune.compiler.lowering import lower
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workloads.buckets import buckets, flattened
from autotune.formats import format_count
from autotune.measure.errors import NoDeviceError
from autotune.measure.local import LocalMeasurer
from autotune.measure.measurer import Measurer
from autotune.measure.workers.peers import Peer
from autotune.models.shapes import parse_shapes
from autotune.modules import load_modules
from autotune.records import open_store, read_bests
from autotune.search import STRATEGIES, check_search
from autotune.tuner.budget import Budget
from autotune.tuner.loop import Result
from autotune.tuner.run import make_task, open_task, subject_of, timed_target, tuners_for
from autotune.tuner.scheduler import TaskScheduler


def tune(
    workload: options.WorkloadOrModel,
    trials: Annotated[
        int | None, Option(help="A total that counts stored trials. Default: it stops by itself.")
    ] = None,
    time_limit: Annotated[str | None, Option(help="Such as 30, 90s, 5m or 2h.")] = None,
    db: options.Db = options.DEFAULT_DB,
    target: options.TargetText = "cpu",
    threads: options.Threads = None,
    device: options.Device = None,
    strategy: Annotated[str, Option(help=", ".join(STRATEGIES))] = "default",
    cache: options.Cache = None,
    seed: Annotated[int, Option(help="Seeds the search.")] = 0,
    batch_invariant: options.BatchInvariant = False,
    scheduler: Annotated[str | None, Option(help="Measure on this Dask cluster.")] = None,
    local_workers: Annotated[int | None, Option(help="Or on one of so many workers here.")] = None,
    tls_ca: Annotated[Path | None, Option(help="For a tls:// scheduler: its authority.")] = None,
    tls_cert: Annotated[Path | None, Option(help="Our certificate.")] = None,
    tls_key: Annotated[Path | None, Option(help="Our private key.")] = None,
    allow_user_code: Annotated[
        bool, Option("--allow-user-code", help="Let the farm run a tunable's own code.")
    ] = False,
    modules: options.Modules = None,
    as_json: options.Json = False,
    shapes: options.Shapes = None,
) -> None:
    """Search for the fastest config, and store every trial. The same command resumes."""
    load_modules(modules)
    budget, reports = Budget(trials, time_limit), list[dict[str, Any]]()
    check_search(strategy, seed)
    given: dict[str, Any] = {
        "scheduler": scheduler,
        "local_workers": local_workers,
        "tls_ca": tls_ca,
        "tls_cert": tls_cert,
        "tls_key": tls_key,
    }
    farm = {name: value for name, value in given.items() if value is not None} or None
    farm = farm and farm | {"allow_user_code": allow_user_code}
    try:
        network, first = subject_of(workload, parse_shapes(shapes or ()))
        with (
            open_task(first, target, threads, device, cache, farm) as (backend, task),
            open_store(db, write=True) as store,
        ):
            if network:
                layers = TaskScheduler.of(backend, task, network, store, strategy, seed, cache)
                return tune_model(workload, network, layers, budget, as_json)
            for tuner, share in tuners_for(
                backend, task, budget, store, strategy, seed, whole=batch_invariant
            ):
                with progress_display(share.trials) as on_trial:
                    result = tuner.run(share, on_trial)
                try:
                    comparison = compare(tuner.measurer, result.best.config, result.default.config)
                except NoDeviceError as error:
                    comparison = stored_comparison(result, str(error))
                reports.append(
                    _heading(tuner.measurer)
                    | _outcome(result, tuner.done)
                    | {"comparison": comparison}
                )
                if not as_json:
                    if len(reports) > 1:
                        print()
                    _print_run(tuner.measurer, result, f"{tuner.done} in {db}", comparison)
    except KeyboardInterrupt:
        print_message(f"autotune: stopped. {db} holds the finished trials; run again to resume.")
        raise Exit(options.INTERRUPTED) from None
    if as_json and task.workload.symbols:
        every = [trial for report in reports for trial in report["trials"]]
        total = sum(report["total_trials"] for report in reports)
        whole = {"workload": task.workload.key, "trials": every, "total_trials": total}
        print_json(reports[-1] | whole | {"buckets": reports})
    elif as_json:
        print_json(reports[0])
    elif any(each["unsettled"] or was_busy(each["comparison"]) for each in reports):
        print_text(BUSY)


def _outcome(result: Result, total: int) -> dict[str, Any]:
    found: dict[str, Any] = {
        "best": trial_facts(result.best),
        "default": trial_facts(result.default),
    }
    found |= {"trials": [*map(trial_facts, result.trials)], "total_trials": total}
    found |= {"stopped": result.stopped, "unsettled": result.unsettled}
    return found | {"foresight": asdict(result.foresight)}


def _print_run(measurer: Measurer, result: Result, stored: str, comparison: dict[str, Any]) -> None:
    failed = sum(trial.status != "ok" for trial in result.trials)
    new = format_count(len(result.trials), "new trial")
    _print_heading(measurer, f"{new}, {failed} failed; {stored}")
    print_comparison(measurer.task.workload, result.best.config, result.default.config, comparison)
    print_text(f"It stopped because {result.stopped}.")


def bench(
    workload: options.WorkloadOrModel,
    db: options.OptionalDb = None,
    target: options.TargetText = "cpu",
    threads: options.Threads = None,
    device: options.Device = None,
    cache: options.Cache = None,
    modules: options.Modules = None,
    as_json: options.Json = False,
    shapes: options.Shapes = None,
    against: Annotated[
        list[str] | None,
        Option(
            metavar="MODULE:FUNCTION",
            help="Check and time this function too, such as numpy:argmax or mine.py:softmax.",
        ),
    ] = None,
) -> None:
    """Time the kernel that a Library would run, beside the default, NumPy and the ceiling.

    For a model, time each of its layers.
    """
    load_modules(modules)
    peers = [*dict.fromkeys(map(Peer.parse, against or ()))]
    if is_model(workload):
        if peers:
            raise InvalidValueError(
                f"--against is for one workload, and {workload} is a model's file. "
                "Give the workload of one operator, or leave the option out."
            )
        if cache:
            raise InvalidValueError(
                "--cache is for one workload. A model's layers run as they come."
            )
        resolved = timed_target(target, threads, device)
        dispatch = Dispatch(read_bests(options.db_to_read(db)), resolved)
        return bench_model(workload, parse_shapes(shapes or ()), dispatch, as_json)
    task = make_task(
        subject_of(workload, parse_shapes(shapes or ()))[1], target, threads, device, cache
    )
    if peers and not isinstance(task.target, CpuTarget):
        raise InvalidValueError(
            "--against times a function on NumPy arrays by the host's clock, which cannot be "
            "compared with a GPU's kernel times. Use --target cpu, or leave the option out."
        )
    kernel_cache = KernelCache(read_bests(options.db_to_read(db)), task.target, cache=task.cache)
    reports: list[dict[str, Any]] = []
    for part in buckets(task.workload):
        choice, _ = kernel_cache.settled(part, _lowered)
        timed = replace(
            task, workload=flattened(part) if choice.workload.rows else part, source=choice.workload
        )
        default = choice.template.space.default
        with closing(LocalMeasurer(timed)) as measurer:
            comparison = compare(measurer, choice.config, default, peers)
        reports.append(_heading(measurer) | choice.summary() | {"comparison": comparison})
        if not as_json:
            if len(reports) > 1:
                print()
            _print_heading(measurer, f"{choice.origin}: {choice.reason}")
            print_comparison(timed.workload, choice.config, default, comparison)
    if as_json:
        print_json(reports[-1] | {"buckets": reports} if task.workload.symbols else reports[0])
    elif any(was_busy(each["comparison"]) for each in reports):
        print_text(BUSY)


def _lowered(choice: Choice) -> object:
    """Lowering shows whether a schedule can take its rows at run time."""
    return choice.workload.is_extern or lower(choice.plan())


def _heading(measurer: Measurer) -> dict[str, Any]:
    task = measurer.task
    return {"workload": task.workload.key, "target": task.target.key, "cache": task.cache}


def _print_heading(measurer: Measurer, summary: str) -> None:
    print_heading(*_heading(measurer).values())
    print_text(summary)
