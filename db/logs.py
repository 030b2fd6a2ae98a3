"""Logs: records as sorted JSON Lines, for version control. docs/logs.md gives the format."""

from __future__ import annotations

import io
import json
import mmap
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from datetime import UTC
from typing import Any

from pydantic_core import SchemaValidator, ValidationError
from pydantic_core import core_schema as schema

from autotune.db.files import File
from autotune.db.records import (
    CACHE_STATES,
    STATUSES,
    Decision,
    Key,
    TaskRecords,
    Trial,
    config_text,
    time_text,
)

# A line has the oldest format that can hold it: 2 for a float in a config, 3 for cold weights.
VERSION = 3
MAX_LINE = 1 << 20  # characters; a trial with all its features takes about 2,000
SPARE_BYTES = 16 << 20  # of memory that must be free while a log is read
SPARE_EVERY = 64  # lines between checks of it; that many usual lines take under 1 MB
_OTHER_SPACE = re.compile(r"(?![\x00-\x7f])\s")  # such as the no-break space of a web page


def _object(**fields: Any) -> Any:
    own = {name: schema.typed_dict_field(each) for name, each in fields.items()}
    return schema.typed_dict_schema(own, extra_behavior="forbid")


def _a_float(value: object) -> object:
    """Or a whole number that is too large would be rounded, and not refused."""
    return value if isinstance(value, float) else None


_TEXT, _BOOL = schema.str_schema(strict=True), schema.bool_schema(strict=True)
_WHOLE = schema.int_schema(strict=True, ge=-(2**63), lt=2**63)
_SECONDS = schema.float_schema(strict=True, gt=0, allow_inf_nan=False)
_NUMBER = schema.float_schema(strict=True, allow_inf_nan=False)
_TIME = schema.datetime_schema(tz_constraint="aware")
_VALUE = schema.union_schema(
    [_BOOL, _WHOLE, _TEXT, schema.no_info_before_validator_function(_a_float, _NUMBER)],
    custom_error_type="knob",
    custom_error_message="input should be a number, a boolean or a string",
)
_CONFIG = schema.dict_schema(_TEXT, _VALUE)
_SHARED = {
    "version": schema.literal_schema([1, 2, VERSION]),
    "kind": _TEXT,
    "workload": _TEXT,
    "target": _TEXT,
    "cache": schema.literal_schema([*CACHE_STATES]),
    "template": _TEXT,
    "template_version": _WHOLE,
    "config": _CONFIG,
}
_DECISION = {
    "seconds": _SECONDS,
    "default_seconds": schema.nullable_schema(_SECONDS),
    "decided": _TIME,
}
_TRIAL = {
    "status": schema.literal_schema([*STATUSES]),
    "seconds": schema.nullable_schema(_SECONDS),
    "spread": schema.nullable_schema(_NUMBER),
    "reason": schema.nullable_schema(_TEXT),
    "features": schema.dict_schema(_TEXT, _NUMBER),
    "code": schema.nullable_schema(_TEXT),
    "contested": _BOOL,
    "drift": _SECONDS,
    "created": _TIME,
}
_KINDS = {
    "best": _object(**_SHARED, **_DECISION, barred=schema.list_schema(_CONFIG)),
    "earlier": _object(**_SHARED, **_DECISION),
    "trial": _object(**_SHARED, **_TRIAL),
}
_LINE = SchemaValidator(schema.tagged_union_schema(_KINDS, "kind"))


def log_lines(all_records: Iterable[TaskRecords], *, everything: bool = False) -> Iterator[str]:
    """Each task's best; with `everything`, its earlier bests and its trials too."""
    for task_records in sorted(all_records, key=lambda task_records: task_records.key):
        key, decisions = asdict(task_records.key), task_records.history
        key["template_version"] = key.pop("version")
        barred = [*map(json.loads, sorted(task_records.barred))]
        records: list[tuple[str, dict[str, Any]]] = [
            ("best", asdict(last) | {"barred": barred}) for last in decisions[-1:]
        ]
        if everything:
            records += (("earlier", asdict(decision)) for decision in decisions[:-1])
            records += (
                ("trial", vars(trial) | {"created": created})
                for created, trial in sorted(
                    task_records.trials, key=lambda t: (t[0], config_text(t[1].config))
                )
            )
        for kind, record in records:
            record["config"] = dict(sorted(record["config"].items()))
            configs = (record["config"], *record.get("barred", ()))
            has_float = any(type(value) is float for own in configs for value in own.values())
            version = 3 if key["cache"] == "cold-weights" else 2 if has_float else 1
            yield json.dumps({"version": version, "kind": kind} | key | record) + "\n"


def read_log(file: File, *, with_trials: bool) -> list[TaskRecords]:
    """Read a log's tasks in the order of their keys, or raise an error naming the first bad line.

    It reads a line at a time, so trials that are not asked for take no memory.
    """
    assert file.path
    all_records: dict[Key, TaskRecords] = {}
    with file.explained(), file.path.open("rb") as raw:
        text, number = io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4])), 1
        try:
            while line := text.readline(MAX_LINE + 1):
                if len(line.removesuffix("\n")) > MAX_LINE:
                    raise ValueError(f"it is too long: the limit is {MAX_LINE:,} characters")
                if line := line.removeprefix("\ufeff").strip():  # joined files each have a BOM
                    _enter(all_records, _checked(line), with_trials)
                if number % SPARE_EVERY == 0:
                    _check_spare_memory()
                number += 1
        except UnicodeDecodeError as error:
            number += error.object.count(b"\n", 0, error.start)  # the decoder reads ahead
            raise file.refusal(f"line {number} is not text, so it is not an autotune log") from None
        except (ValueError, OverflowError) as error:
            raise file.refusal(f"line {number}: {error}") from None
        return [all_records[key] for key in sorted(all_records)]


def _check_spare_memory() -> None:
    """The validator is written in Rust, which aborts the process when an allocation fails."""
    try:
        mmap.mmap(-1, SPARE_BYTES, access=mmap.ACCESS_COPY).close()
    except OSError:
        raise MemoryError from None


def _checked(line: str) -> dict[str, Any]:
    try:
        record: dict[str, Any] = _LINE.validate_json(line)
    except ValidationError as error:
        faults = error.errors()
        if (first := faults[0])["type"] == "json_invalid":
            raise ValueError(
                f"it is not JSON ({first['ctx']['error'].replace('line 1 ', '')})"
            ) from None
        version = value.get("version") if isinstance(value := json.loads(line), dict) else None
        if type(version) is int and version > VERSION:
            cause = f"a newer autotune wrote it (format {version}, and this one knows {VERSION})"
            raise ValueError(f"{cause}. Upgrade autotune") from None
        if not first["loc"]:
            raise ValueError(
                f"it is no record of a log, whose 'kind' is one of {[*_KINDS]}"
            ) from None
        place = ".".join(map(str, first["loc"][1:3]))
        raise ValueError(f"{place!r}: {first['msg'].lower()}") from None
    return record


def _enter(all_records: dict[Key, TaskRecords], record: dict[str, Any], with_trials: bool) -> None:
    workload, target = (_OTHER_SPACE.sub(" ", record[name]) for name in ("workload", "target"))
    key = Key(workload, target, record["cache"], record["template"], record["template_version"])
    task_records = all_records.setdefault(key, TaskRecords(key))
    when = time_text(record["created" if "created" in record else "decided"].astimezone(UTC))
    if record["kind"] == "trial":
        if (record["status"] == "ok") != (record["seconds"] is not None):
            raise ValueError("a trial has seconds if its status is 'ok', and none otherwise")
        if with_trials:
            own = {name: record[name] for name in _TRIAL if name != "created"}
            task_records.trials.append((when, Trial(record["config"], **own)))
        else:
            task_records.skipped_trials += 1
    else:
        timings = (record["seconds"], record["default_seconds"])
        task_records.decisions.append(Decision(record["config"], *timings, when))
        task_records.barred.update(map(config_text, record.get("barred", ())))
