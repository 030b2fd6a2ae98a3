"""The verbs that take records to where they are used: export and rollback."""

from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from typer import Option

from autotune import exporting
from autotune.applying.dispatch import ORIGINS
from autotune.applying.kernel_cache import KernelCache
from autotune.cli import options
from autotune.cli.output import print_heading, print_json, print_message, print_table
from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.importers import is_model
from autotune.compiler.graph.workloads import is_layer
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.workloads.buckets import buckets
from autotune.compiler.workloads.workload import Workload
from autotune.db.records import Best, Key
from autotune.exporting.model_parts import ModelExport
from autotune.exporting.targets import export_target
from autotune.formats import format_config, format_count, format_seconds
from autotune.models.shapes import parse_shapes
from autotune.modules import load_modules
from autotune.records import key_for, open_store, read_bests, upgraded
from autotune.search_space.users import template_of


def export(
    workload: options.WorkloadOrModel,
    name: Annotated[str, Option(help="Of the C function and its files.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder for the files.")] = Path(),
    db: options.OptionalDb = None,
    target: Annotated[
        str,
        Option(help="cpu or cuda; or another one, as cpu:aarch64, cpu:x86-64-v3 or cuda:sm_80."),
    ] = "cpu",
    threads: options.Threads = None,
    shapes: options.Shapes = None,
    strict: Annotated[bool, Option("--strict", help="Refuse all but an exact record.")] = False,
    batch_invariant: options.BatchInvariant = False,
    modules: options.Modules = None,
    as_json: options.Json = False,
) -> None:
    """Write a kernel or a model as a C header and an object file; a GPU's kernel, as PTX."""
    load_modules(modules)
    resolved, records = export_target(target, threads), read_bests(options.db_to_read(db))
    kernel_cache = KernelCache(records, resolved, strict=strict, invariant=batch_invariant)
    if is_model(workload):
        if batch_invariant:
            raise InvalidValueError("--batch-invariant is for one workload, not a model.")
        given = Path(workload), parse_shapes(shapes or ()), kernel_cache.dispatch.for_models
        return _report_model(
            workload, *exporting.export_model(*given, name, output, strict=strict), as_json
        )
    if shapes:
        raise InvalidValueError("--shape is for a model's file. A workload has its own shapes.")
    parsed = options.one_workload(workload)
    found, paths = exporting.export(kernel_cache, parsed, name, output)
    if as_json:
        kernels = [part.choice.summary() for part in found.parts]
        print_json({"workload": parsed.key, "files": [*map(str, paths)], "kernels": kernels})
        return
    for part in found.parts:
        print_message(f"{part.choice.origin}: {part.choice.reason}")
    print(*paths, sep="\n")


def _report_model(file: str, found: ModelExport, paths: list[Path], as_json: bool) -> None:
    segments = (own for part in found.parts for own in part.model.plan.segments.values())
    choices = {layer.key: layer.choice for own in segments for layer in own.layers}
    if as_json:
        kernels = [{"workload": key, **choice} for key, choice in choices.items()]
        print_json({"model": file, "files": [*map(str, paths)], "kernels": kernels})
        return
    origins = Counter(choice["origin"] for choice in choices.values())
    counts = (f"{origins[own]} {own}" for own in ORIGINS)
    print_message(f"{format_count(len(choices), 'workload')}: {', '.join(counts)}")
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
    workload = options.rejoined(workload)
    parsed, records = None if is_layer(workload) else options.one_workload(workload), read_bests(db)
    stored = target in {record.key.target for record in records}
    resolved = find_target("cpu" if stored else target or "cpu", threads)
    wanted = target
    if not stored:
        wanted = resolved.key if target or threads else None
    records = [
        r for r in records if wanted in (None, r.key.target) and cache in (None, r.key.cache)
    ]
    name, used, space = workload, None, None
    if parsed:
        _refuse_range(parsed, records, db)
        template = template_of(parsed, resolved)
        name, used = parsed.key, key_for(parsed, resolved, template, resolved.usual_cache, records)
        space = template.space
    removed = _the_record(name, records, used, db)
    is_ours = replace(removed.key, cache=resolved.usual_cache) == used
    with open_store(db, write=True) as store:
        default = None
        if space and is_ours:  # unless it is barred as an earlier release spelled it
            barred = [upgraded(space, c) for c in (removed.config, *store.barred(removed.key))]
            default = None if space.default in barred else space.default
        restored = store.roll_back(removed.key, default)
    if not restored:
        raise InvalidValueError(f"{db} has no earlier best of {name} to restore.")
    if as_json:
        print_json(asdict(removed.key) | {"removed": removed.config, "restored": restored.config})
        return
    print_heading(name, removed.key.target, removed.key.cache)
    pairs = (("barred", removed), ("restored", restored))
    print_table([(verb, format_seconds(r.seconds), format_config(r.config)) for verb, r in pairs])


def _refuse_range(workload: Workload, records: list[Best], db: Path) -> None:
    stored = {record.key.workload for record in records}
    if workload.key not in stored and (parts := {part.key for part in buckets(workload)} & stored):
        raise InvalidValueError(
            f"{db} has no such record of {workload.key}. Name one of its buckets: "
            + "; ".join(sorted(parts))
        )


def _the_record(name: str, records: list[Best], used: Key | None, db: Path) -> Best:
    """The workload's only record or, of several, the one that a library here would use."""
    if not (found := [record for record in records if record.key.workload == name]):
        raise InvalidValueError(f"{db} has no such record of {name}.")
    newest = {(r.key.target, r.key.cache): r for r in sorted(found, key=lambda r: r.promoted)}
    found = [record for record in found if record.key == used] or list(newest.values())
    if len(found) > 1:
        choices = "; ".join(f"--target '{r.key.target}' --cache {r.key.cache}" for r in found)
        raise InvalidValueError(f"{name} has several records. Choose one: {choices}")
    return found[0]
