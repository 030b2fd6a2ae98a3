"""The verbs that only look: best, show and space."""

import json
import sys
from dataclasses import asdict
from decimal import Decimal
from enum import StrEnum
from itertools import groupby
from typing import Annotated

from typer import Argument, Option

from autotune.applying.dispatch import Choice
from autotune.applying.kernel_cache import KernelCache
from autotune.cli import options
from autotune.cli.output import print_json, print_message, print_table, print_text
from autotune.cli.streams import width_of
from autotune.compiler.codegen.machine import assembly
from autotune.compiler.codegen.pipeline import llvm_ir
from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.workloads import is_layer
from autotune.compiler.ir.printer import format_program
from autotune.compiler.lowering import lower
from autotune.compiler.operators import OPERATORS
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.schedule.printer import format_plan
from autotune.compiler.workloads.buckets import buckets
from autotune.compiler.workloads.workload import call_of
from autotune.db.records import Best
from autotune.formats import format_config, format_seconds, format_speed_up, format_value
from autotune.modules import load_modules
from autotune.records import read_bests
from autotune.search_space.knobs import Knob
from autotune.search_space.users import template_of

MAX_VALUES_WIDTH = 50  # leaves a knob's name room in 80 columns; a longer list shows its ends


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
    records, subject = read_bests(db), None
    if workload:
        subject, records = _records_of(options.rejoined(workload), records)
    if target is not None:
        resolved = find_target(target, runs=True).key
        records = [record for record in records if record.key.target == resolved]
    if as_json:
        rows = [asdict(record) for record in records]
        print_json([row.pop("key") | row for row in rows])
    elif not records:
        print_message(f"{db} has no record{f' of {subject}' if subject else 's'}.")
    elif width_of(sys.stdout):
        _print_by_target(records, with_configs=bool(subject))
    else:
        header = ("workload", "time", "over default", "trials", "cache", "target", "config")
        lines = (
            (r.key.workload, *_timing_cells(r), r.key.cache, r.key.target, format_config(r.config))
            for r in records
        )
        print_table([header, *lines])


def _records_of(text: str, records: list[Best]) -> tuple[str, list[Best]]:
    """The workload's key and its records. They are found by text if nothing here defines it."""
    by_text = "#" in text or text.partition("(")[0].lower() not in OPERATORS
    own = [r for r in records if by_text and text in (r.key.workload, call_of(r.key.workload))]
    if own or is_layer(text):
        return text, own
    parsed = options.one_workload(text)
    keys = {each.key for each in (*buckets(parsed), *buckets(parsed, whole=True))}
    return parsed.key, [record for record in records if record.key.workload in keys]


def _print_by_target(records: list[Best], *, with_configs: bool) -> None:
    def heading(record: Best) -> str:
        return f"{record.key.target}, {record.key.cache} cache"

    for place, (title, own) in enumerate(groupby(sorted(records, key=heading), heading)):
        rows: list[tuple[object, ...]] = [("time", "speed-up", "trials", "workload")]
        for record in own:
            rows.append((*_timing_cells(record), record.key.workload))
            if with_configs:
                rows.append(("", "", "", format_config(record.config)))
        print_text(f"\n{title}" if place else title)
        print_table(rows)
    if not with_configs:
        print_text("\nName a workload to see its config.")


def _timing_cells(record: Best) -> tuple[str, str, int]:
    gain = format_speed_up(record.default_seconds, record.seconds)
    return format_seconds(record.seconds), gain, record.trials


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
    parsed, resolved = options.one_workload(workload), find_target(target, threads)
    if config is None:
        kernel_cache = KernelCache(read_bests(options.db_to_read(db)), resolved)
        choice, _ = kernel_cache.settled(buckets(parsed)[-1], lambda choice: lower(choice.plan()))
    else:
        template = template_of(parsed, resolved)
        given = template.space.edited(_json_object(config))
        choice = Choice(given, "built", "its config was given", parsed, template)
    plan = choice.plan()
    text = {
        Form.SCHEDULE: lambda: format_plan(plan),
        Form.LOOPS: lambda: format_program(lower(plan)),
        Form.LLVM: lambda: llvm_ir(lower(plan), resolved),
        Form.ASM: lambda: assembly(llvm_ir(lower(plan), resolved), resolved),
    }[form]()
    if as_json:
        print_json({"workload": parsed.key, **choice.summary(), "form": form, "text": text})
    else:
        shared = (
            f" for {choice.workload.call}" if choice.workload.symbols and not parsed.symbols else ""
        )
        print_message(f"{choice.origin}{shared} ({choice.reason}): {format_config(choice.config)}")
        (print_text if form is Form.SCHEDULE else print)(text)


def space(
    workload: options.WorkloadText,
    sample: Annotated[int, Option(min=0, max=10_000, help="Also print so many configs.")] = 0,
    seed: Annotated[int, Option(help="Seeds the sample.")] = 0,
    target: options.TargetText = "cpu",
    threads: options.Threads = None,
    modules: options.Modules = None,
    as_json: options.Json = False,
) -> None:
    """Count a workload's configs, and describe its knobs."""
    load_modules(modules)
    parsed = options.one_workload(workload)
    template = template_of(parsed, find_target(target, threads))
    found = template.space
    samples, count = found.sample(sample, seed), found.count()
    if as_json:
        print_json(
            {"workload": parsed.key, "size": found.size, "size_is_exact": found.listed is not None}
            | {"count": count.configs, "count_is_exact": count.exact}
            | {"knobs": {knob.name: knob.values for knob in found.knobs}}
            | {"constraints": [*found.constraints], "default": found.default, "sample": samples}
        )
        return
    size = f"{count.configs:,}" if count.exact else f"about {_rounded(count.configs)}"
    print_text(f"{parsed.key}: {size} {'config' if size == '1' else 'configs'}")
    if knobs := [knob for knob in count.knobs if len(knob.values) > 1]:
        print()
        print_table([("knob", "values [default]", "meaning"), *map(_knob_row, knobs)])
    if count.others:
        print_text(f"\nOther values bring in other knobs, such as {', '.join(count.others[:3])}.")
    if found.constraints:
        print_text("\n  ".join(["\nconstraints", *found.constraints]))
    if samples:
        print_text("\n  ".join(["\nsample", *map(json.dumps, samples)]))


def _rounded(count: int) -> str:
    """To two digits. A long pipeline's count is too large for a float."""
    text = f"{Decimal(count):.1e}"
    return f"{int(Decimal(text)):,}" if count < 10**12 else text.replace("+", "")


def _knob_row(knob: Knob) -> tuple[str, str, str]:
    values = [f"[{format_value(v)}]" if v == knob.default else format_value(v) for v in knob.values]
    if knob.ordered and len(" ".join(values)) > MAX_VALUES_WIDTH:
        ends = (*knob.values[:3], knob.default, *knob.values[-2:])
        shown = (text if v in ends else "..." for v, text in zip(knob.values, values, strict=True))
        values = [text for text, _ in groupby(shown)]
    return knob.name, " ".join(values), knob.meaning


def _json_object(text: str) -> dict[str, object]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        example = '{"T.lanes": 8}'
        raise InvalidValueError(f"--config is a JSON object such as {example}, not {text!r}.")
    return value
