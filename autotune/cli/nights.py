"""The verbs for scheduled runs: nightly and report."""

from __future__ import annotations

import signal
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from autotune.cli import options
from autotune.cli.output import print_json, print_table
from autotune.compiler.errors import InvalidValueError, require
from autotune.db.files import File
from autotune.db.reading import is_database
from autotune.formats import format_seconds
from autotune.nightly.clock import Clock
from autotune.records import DatabaseError, open_store, read_bests
from autotune.tuner.allocation import Prospect, guessed_seconds, saving_rate

if TYPE_CHECKING:
    from autotune.nightly.demand import Demand
    from autotune.nightly.job import Job

EXIT_CODES = {"success": 0, "failures": 1, "regressions": 3}


def nightly(
    path: Annotated[Path, Argument(metavar="JOB", help="A TOML file.")],
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the file and print the plan.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Check the incumbents of a job's workloads, tune them, and write its log and its report."""
    clock = Clock()
    from autotune.nightly.demand import read_demand  # pydantic would slow every other verb
    from autotune.nightly.job import read_job
    from autotune.nightly.run import run_job

    job = read_job(path)
    demand = read_demand(job, path)
    if dry_run:
        (print_json if as_json else _print_plan)(_plan(job, demand))
        return
    summary = run_job(job, demand, clock, partial(print, file=sys.stderr, flush=True))
    (print_json if as_json else _print_summary)(summary)
    by_hand = options.INTERRUPTED if clock.signal == signal.SIGINT else 0
    raise Exit(EXIT_CODES[summary["status"]] or by_hand)


def report(
    db: options.Db = options.DEFAULT_DB,
    output: Annotated[Path, Option("--output", "-o", help="The page.")] = Path("report.html"),
    job: Annotated[
        str | None, Option(help="Whose nights to show. Default: the last to run.")
    ] = None,
) -> None:
    """Write one HTML page: what changed in the last night, and how every workload stands."""
    require("report", "jinja2", "matplotlib")
    from autotune.report import write_report

    if is_database(File(output, DatabaseError)):
        raise InvalidValueError(f"{output} is a database, and the report would replace it.")
    with open_store(db) as store:
        write_report(store, output, job)
    print(output)


def _plan(job: Job, demand: Demand) -> dict[str, Any]:
    """No device is asked, so a workload's time is that of any of its records, or a guess."""
    records = [
        r
        for path in (job.log, job.db)
        if path and path.exists() and path.stat().st_size
        for r in read_bests(path)
    ]
    known = {record.key.workload: record for record in records}
    rows = []
    for key, wanted in demand.wanted.items():
        weight, best = max(map(wanted.weight, job.targets)), known.get(key)
        rate = saving_rate(
            Prospect(weight, best.seconds if best else guessed_seconds(wanted.workload))
        )
        row = {"workload": key, "weight": weight, "sources": sorted(wanted.sources)}
        row |= {"stored_trials": best.trials if best else 0, "seconds": best and best.seconds}
        rows += [(rate, row)] * bool(weight)
    return {
        "job": job.name,
        "db": str(job.db),
        "targets": job.targets,
        "farm": job.farm and (job.farm.scheduler or f"{job.farm.local_workers} local workers"),
        "trials_per_night": job.trials_per_night,
        "time_limit": job.time_limit,
        "workloads": [row for _, row in sorted(rows, key=lambda each: -each[0])],
        "unreadable": demand.unreadable,
    }


def _print_plan(plan: dict[str, Any]) -> None:
    limit = f"in {plan['time_limit']:g} s" if plan["time_limit"] else "with no time limit"
    print(f"{plan['job']}: up to {plan['trials_per_night']} new trials for each workload, {limit}")
    print(
        f"on {', '.join(plan['targets'])} ({plan['farm'] or 'this machine'}), into {plan['db']}\n"
    )
    rows = [
        (
            w["workload"],
            f"{w['weight']:,.6g}",
            w["stored_trials"],
            format_seconds(w["seconds"]) if w["seconds"] else "-",
            ", ".join(w["sources"]),
        )
        for w in plan["workloads"]
    ]
    print_table([("workload, the most promising first", "weight", "trials", "best", "from"), *rows])
    for text, cause in plan["unreadable"].items():
        print(f"will fail: {text}: {cause}")


def _print_summary(summary: dict[str, Any]) -> None:
    line = "{job}: {status} ({stopped}); {trials} new trials, {improved} improved, in {seconds} s"
    print(line.format(**summary))
    for visit in (each for each in summary["workloads"] if each["improved"]):
        print(f"improved: {visit['workload']} on {visit['target']}: {visit['gain']:.2f}x")
    for kind in ("regression", "failure"):
        for each in summary[f"{kind}s"]:
            where = f"{each['workload']} on {each['target']}: " if each["workload"] else ""
            print(f"{kind}: {where}{each['reason']}")
