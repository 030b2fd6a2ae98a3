"""Where the database meets the compiler: opening records, and the key of a workload."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from autotune.compiler.errors import Error
from autotune.db import reading
from autotune.db.files import File, Place
from autotune.db.records import Best, Key, TaskRecords

if TYPE_CHECKING:
    from autotune.compiler.targets import Target
    from autotune.compiler.workloads.workload import Workload
    from autotune.db.store import Store
    from autotune.search_space.knobs import Config
    from autotune.search_space.space import Space
    from autotune.search_space.template import Template

Path = Place
FROM_ENVIRONMENT: Any = object()  # in place of a path: whatever AUTOTUNE_DB names


class DatabaseError(Error, OSError):
    """A database or a log cannot be opened, read or written."""


def open_store(path: Path | None, *, write: bool = False) -> Store:
    from autotune.db.database import Database  # applying records needs no SQLAlchemy
    from autotune.db.store import Store

    file = File(path, DatabaseError)
    if file.path and reading.is_log(file):
        raise file.refusal("it is a log, not a database. Use `autotune log import` to make one")
    return Store(Database(path, write=write, error=DatabaseError))


def read_bests(path: Path | None) -> list[Best]:
    """The best records of a database or a log."""
    if path is FROM_ENVIRONMENT:
        path = os.environ.get("AUTOTUNE_DB") or None
    return [] if path is None else reading.read_bests(path, DatabaseError)


def read_ledgers(path: Path, *, with_trials: bool) -> list[TaskRecords]:
    """All the records of each task, from a database or a log."""
    from autotune.db import logs, merging

    if reading.is_log(file := File(path, DatabaseError)):
        return logs.read_log(file, with_trials=with_trials)
    with open_store(path) as store:
        return merging.read_task_records(store.database, with_trials=with_trials)


def key_for(
    workload: Workload, target: Target, template: Template, cache: str, records: Iterable[Best] = ()
) -> Key:
    """The task's key. If an earlier release has stored it among `records`, it keeps that key."""
    from autotune.search_space.template import files_under  # a cached model needs no template

    key = Key(workload.key, target.key, cache, template.name, template.version)
    stored = [
        own
        for own in (record.key for record in records)
        if replace(own, template=key.template, version=key.version) == key
        and files_under(template, own.template, own.version)
    ]
    return stored[0] if stored and key not in stored else key


def upgraded(space: Space, config: Config) -> Config:
    """A stored config in today's knobs, so that it can be compared. A stale one stays as it is."""
    return space.check(config) if space.contains(config) else config
