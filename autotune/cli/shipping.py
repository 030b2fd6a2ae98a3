"""The verbs that take records to where they are used: export and rollback."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from autotune import exporting
from autotune.applying.shelf import Shelf
from autotune.cli import options
from autotune.cli.output import print_json
from autotune.compiler.errors import InvalidValueError
from autotune.compiler.ranges import buckets
from autotune.compiler.targets import Target, resolve_target
from autotune.compiler.workload import Workload, parse_workload
from autotune.db.records import Best
from autotune.formats import format_config, format_seconds
from autotune.modules import load_modules
from autotune.records import key_for, open_store, read_bests
from autotune.search_space.users import template_of


def export(
    workload: options.WorkloadText,
    name: Annotated[str, Option(help="Of the C function and its files.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder for the files.")] = Path(),
    db: options.OptionalDb = None,
    target: options.TargetText = "cpu",
    threads: options.Threads = None,
    strict: Annotated[bool, Option("--strict", help="Refuse all but an exact record.")] = False,
    batch_invariant: options.BatchInvariant = False,
    modules: options.Modules = None,
    as_json: options.Json = False,
) -> None:
    """Write a kernel as a C header and an object file; for a GPU, as PTX and its launches."""
    load_modules(modules)
    parsed, machine = parse_workload(workload), resolve_target(target, threads)
    shelf = Shelf(
        read_bests(options.db_to_read(db)), machine, strict=strict, invariant=batch_invariant
    )
    found, paths = exporting.export(shelf, parsed, name, output)
    if as_json:
        kernels = [part.choice.summary() for part in found.parts]
        print_json({"workload": parsed.key, "files": [*map(str, paths)], "kernels": kernels})
        return
    for part in found.parts:
        print(f"{part.choice.origin}: {part.choice.reason}", file=sys.stderr)
    print(*paths, sep="\n")


def rollback(
    workload: options.WorkloadText,
    db: options.Db = options.DEFAULT_DB,
    target: Annotated[
        str | None, Option(help="As for tune, or as `best` lists it. Needed if there are several.")
    ] = None,
    threads: options.Threads = None,
    cache: options.Cache = None,
    modules: options.Modules = None,
    as_json: options.Json = False,
) -> None:
    """Restore the previous best config, and bar the present one from winning again."""
    load_modules(modules)
    parsed, records = parse_workload(workload), read_bests(db)
    stored = target in {record.key.target for record in records}
    machine = resolve_target("cpu" if stored else target or "cpu", threads)
    wanted = target if stored else machine.key if target or threads else None
    removed = _the_record(
        parsed,
        [r for r in records if wanted in (None, r.key.target) and cache in (None, r.key.cache)],
        machine,
        db,
    )
    template = template_of(parsed, machine)
    is_ours = removed.key == key_for(parsed, machine, template, removed.key.cache)
    with open_store(db, write=True) as store:
        restored = store.roll_back(removed.key, template.space.default if is_ours else None)
    if not restored:
        raise InvalidValueError(f"{db} has no earlier best of {parsed.key} to restore.")
    if as_json:
        print_json(asdict(removed.key) | {"removed": removed.config, "restored": restored.config})
        return
    print(f"{parsed.key} on {removed.key.target}, {removed.key.cache} cache")
    for verb, record in (("barred  ", removed), ("restored", restored)):
        print(f"{verb}  {format_seconds(record.seconds)}  {format_config(record.config)}")


def _the_record(workload: Workload, records: list[Best], here: Target, db: Path) -> Best:
    """The workload's only one; or of several, the one that a library here would use."""
    found = [record for record in records if record.key.workload == workload.key]
    parts = {part.key for part in buckets(workload)} & {record.key.workload for record in records}
    if not found:
        hint = f" Name one of its buckets: {'; '.join(sorted(parts))}" if parts else ""
        raise InvalidValueError(f"{db} has no such record of {workload.key}.{hint}")
    used = key_for(workload, here, template_of(workload, here), here.usual_cache)
    newest = {(r.key.target, r.key.cache): r for r in sorted(found, key=lambda r: r.promoted)}
    found = [record for record in found if record.key == used] or list(newest.values())
    if len(found) > 1:
        choices = "; ".join(f"--target '{r.key.target}' --cache {r.key.cache}" for r in found)
        raise InvalidValueError(f"{workload.key} has several records. Choose one: {choices}")
    return found[0]
