"""The verbs that only look: best, show and space."""

import json
import sys
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from autotune.applying.dispatch import Choice
from autotune.applying.shelf import Shelf
from autotune.cli import options
from autotune.cli.output import print_json, print_table
from autotune.compiler.codegen.machine import assembly
from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.workloads import is_layer
from autotune.compiler.lowering import lower
from autotune.compiler.pipeline import llvm_ir
from autotune.compiler.printer import format_plan, format_program
from autotune.compiler.ranges import buckets
from autotune.compiler.targets import resolve_target
from autotune.compiler.workload import parse_workload
from autotune.formats import format_config, format_seconds
from autotune.modules import load_modules
from autotune.records import read_bests
from autotune.search_space.users import template_of


class Form(StrEnum):
    SCHEDULE = "schedule"
    LOOPS = "loops"
    LLVM = "llvm"
    ASM = "asm"


def best(
    workload: Annotated[str | None, Argument(metavar="[WORKLOAD]", help="Default: all.")] = None,
    db: options.Db = options.DEFAULT_DB,
    target: Annotated[str | None, Option(help="Only this target. Default: every machine.")] = None,
    modules: options.Modules = None,
    as_json: options.Json = False,
) -> None:
    """List the best stored config of each workload."""
    load_modules(modules)
    parsed, wanted = None, {workload} - {None}
    if workload is not None and not is_layer(workload):
        parsed = parse_workload(workload)
        wanted = {each.key for each in (*buckets(parsed), *buckets(parsed, whole=True))}
    machine = None if target is None else resolve_target(target, runs=True).key
    records = [
        record
        for record in read_bests(db)
        if (not wanted or record.key.workload in wanted) and machine in (None, record.key.target)
    ]
    if as_json:
        rows = [asdict(record) for record in records]
        print_json([row.pop("key") | row for row in rows])
    elif not records:
        print(f"{db} has no record{f' of {parsed.key}' if parsed else 's'}.", file=sys.stderr)
    else:
        header = ("workload", "time", "over default", "trials", "cache", "target", "config")
        lines = [
            (
                r.key.workload,
                format_seconds(r.seconds),
                f"{r.default_seconds / r.seconds:.2f}x" if r.default_seconds else "-",
                r.trials,
                r.key.cache,
                r.key.target,
                format_config(r.config),
            )
            for r in records
        ]
        print_table([header, *lines])


def show(
    workload: options.WorkloadText,
    form: Annotated[
        Form, Option("--as", case_sensitive=False, help="What to print.")
    ] = Form.SCHEDULE,
    config: Annotated[
        str | None, Option(help="JSON knob values to change from the default.")
    ] = None,
    db: options.OptionalDb = None,
    target: options.TargetText = "cpu",
    threads: options.Threads = None,
    modules: options.Modules = None,
    as_json: options.Json = False,
) -> None:
    """Print the schedule, loop IR, LLVM IR or assembly of the best config, or of a given one."""
    load_modules(modules)
    parsed, machine = parse_workload(workload), resolve_target(target, threads)
    if config is None:
        shelf = Shelf(read_bests(options.db_to_read(db)), machine)
        choice, _ = shelf.settled(buckets(parsed)[-1], lambda choice: lower(choice.plan()))
    else:
        template = template_of(parsed, machine)
        given = template.space.check({**template.space.default, **_json_object(config)})
        choice = Choice(given, "built", "its config was given", parsed, template)
    plan = choice.plan()
    text = {
        Form.SCHEDULE: lambda: format_plan(plan),
        Form.LOOPS: lambda: format_program(lower(plan)),
        Form.LLVM: lambda: llvm_ir(lower(plan), machine),
        Form.ASM: lambda: assembly(llvm_ir(lower(plan), machine), machine),
    }[form]()
    if as_json:
        print_json({"workload": parsed.key, **choice.summary(), "form": form, "text": text})
    else:
        print(f"{choice.origin} ({choice.reason}): {format_config(choice.config)}", file=sys.stderr)
        print(text)


def space(
    workload: options.WorkloadText,
    sample: Annotated[int, Option(min=0, max=10_000, help="Also print so many configs.")] = 0,
    seed: Annotated[int, Option(help="Seeds the sample.")] = 0,
    target: options.TargetText = "cpu",
    threads: options.Threads = None,
    modules: options.Modules = None,
    as_json: options.Json = False,
) -> None:
    """Describe a workload's knobs, constraints and default."""
    load_modules(modules)
    parsed = parse_workload(workload)
    found = template_of(parsed, resolve_target(target, threads)).space
    samples, exact = found.sample(sample, seed), found.listed is not None
    if as_json:
        knobs = {knob.name: knob.values for knob in found.knobs}
        sizes = {"workload": parsed.key, "size": found.size, "size_is_exact": exact}
        rest = {"constraints": [*found.constraints], "default": found.default, "sample": samples}
        print_json(sizes | {"knobs": knobs} | rest)
        return
    print(f"{parsed.key}: {'' if exact else 'at most '}{found.size:,} configs\n")
    rows = [
        (k.name, str(k.default).lower(), " ".join(map(str, k.values)).lower(), k.meaning)
        for k in found.knobs
    ]
    print_table([("knob", "default", "values", "meaning"), *rows])
    print("\nconstraints", *found.constraints, sep="\n  ")
    if samples:
        print("\nsample", *map(json.dumps, samples), sep="\n  ")


def _json_object(text: str) -> dict[str, object]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise InvalidValueError(f'--config is a JSON object such as {{"lanes": 8}}, not {text!r}.')
    return value
