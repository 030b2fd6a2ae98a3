"""Reading and writing trials and promotions. Each method is one transaction."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from sqlalchemy import Connection, delete, func, select, update
from sqlalchemy.dialects.sqlite import insert

from autotune.db.database import Database
from autotune.db.reading import select_bests
from autotune.db.records import Best, Decision, Key, Trial, config_text, mapping_of, time_text
from autotune.db.rows import KEY_COLUMNS, decide, is_task, key_of, task_id, trial_of, trial_row
from autotune.db.schema import bars, promotions, tasks, trials


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def add(self, key: Key, trial: Trial) -> None:
        """Keep a trial, unless its config is already stored under this key."""
        with self.database.transaction(write=True) as connection:
            row = trial_row(trial, task_id(connection, key), time_text(datetime.now(UTC)))
            connection.execute(insert(trials).values(row).on_conflict_do_nothing())

    def promote(
        self, key: Key, config: Mapping[str, Any], seconds: float, default_seconds: float | None
    ) -> None:
        """Make a trial the best, unless it is barred. Earlier promotions stay, as the history."""
        with self.database.transaction(write=True) as connection:
            task = task_id(connection, key)
            if config_text(config) not in _barred(connection, key):
                decision = Decision(dict(config), seconds, default_seconds, _next(connection, task))
                decide(connection, task, [decision])

    def roll_back(self, key: Key, default: Mapping[str, Any] | None) -> Best | None:
        """Bar the best, and restore the latest earlier best that is not barred, or else `default`.

        Return the new best. If there is none to restore, change nothing and return None.
        """
        with self.database.transaction(write=True) as connection:
            task = task_id(connection, key)
            query = select(promotions, trials.c.config).where(promotions.c.task_id == task)
            query = query.join(trials, trials.c.id == promotions.c.trial_id)
            newest_first = query.order_by(promotions.c.created.desc(), trials.c.config.desc())
            best, *earlier = connection.execute(newest_first)
            options = [(row.config, row.seconds, row.default_seconds) for row in earlier]
            if default and best.default_seconds:
                options.append((config_text(default), best.default_seconds, best.default_seconds))
            barred = {best.config, *_barred(connection, key)}
            if not (found := next((each for each in options if each[0] not in barred), None)):
                return None
            connection.execute(insert(bars).values([task, best.config]).on_conflict_do_nothing())
            decision = Decision(mapping_of(found[0]), *found[1:], _next(connection, task))
            decide(connection, task, [decision])
        return self.best(key)

    def barred(self, key: Key) -> list[dict[str, Any]]:
        with self.database.transaction() as connection:
            return [*map(mapping_of, _barred(connection, key))]

    def mark_contested(self, key: Key, configs: Iterable[Mapping[str, Any]]) -> None:
        with self.database.transaction(write=True) as connection:
            task = trials.c.task_id == task_id(connection, key)
            chosen = trials.c.config.in_([config_text(config) for config in configs])
            connection.execute(update(trials).where(task, chosen).values(contested=True))

    def reopen(self, key: Key) -> None:
        """Let every trial compete again."""
        with self.database.transaction(write=True) as connection:
            task = trials.c.task_id == task_id(connection, key)
            connection.execute(update(trials).where(task).values(contested=False))

    def forget_errors(self, key: Key) -> None:
        """If no trial has worked, drop the errors and timeouts, whose cause may since be mended."""
        own = trials.c.task_id.in_(select(tasks.c.id).where(is_task(key)))
        with self.database.transaction() as connection:
            statuses = {
                *connection.execute(select(trials.c.status).where(own).distinct()).scalars()
            }
        if "ok" not in statuses and not statuses.isdisjoint(mendable := ("error", "timeout")):
            with self.database.transaction(write=True) as connection:
                connection.execute(delete(trials).where(own, trials.c.status.in_(mendable)))

    def trials_after_best(self, key: Key) -> int:
        best = select(promotions.c.trial_id).join(tasks).where(is_task(key))
        best = best.order_by(promotions.c.created.desc()).limit(1)
        later = trials.c.id > func.coalesce(best.correlate(None).scalar_subquery(), 0)
        query = select(func.count()).select_from(trials.join(tasks)).where(is_task(key), later)
        with self.database.transaction() as connection:
            return connection.execute(query).scalar_one()

    def progress(self) -> dict[Key, list[tuple[int, float]]]:
        """Each key's promotions in order: which of its trials won, and its speed-up then."""
        query = select(promotions, *KEY_COLUMNS).join(tasks).order_by(promotions.c.created)
        ids, found = defaultdict(list), defaultdict(list)
        with self.database.transaction() as connection:
            for task, trial in connection.execute(select(trials.c.task_id, trials.c.id)):
                ids[task].append(trial)
            for own in ids.values():
                own.sort()
            for row in connection.execute(query):
                place = bisect_right(ids[row.task_id], row.trial_id)
                speed_up = (row.default_seconds or row.seconds) / row.seconds
                found[key_of(row)].append((place, speed_up))
        return found

    def failures(self) -> list[tuple[str, str, str]]:
        """The workload, the status and the reason of every trial that failed."""
        query = select(tasks.c.workload, trials.c.status, trials.c.reason).join(trials)
        with self.database.transaction() as connection:
            rows = connection.execute(query.where(trials.c.status != "ok"))
            return [(workload, status, reason or "") for workload, status, reason in rows]

    def trials(self, key: Key, newest: int | None = None) -> list[Trial]:
        """A key's trials, or only the last `newest` of them, oldest first."""
        query = select(trials).join(tasks).where(is_task(key))
        with self.database.transaction() as connection:
            rows = connection.execute(query.order_by(trials.c.id.desc()).limit(newest))
            return [trial_of(row) for row in rows][::-1]

    def summaries(self, template: str, newest: int) -> dict[Key, dict[str, Any]]:
        """The features of one trial for each of a template's `newest` tasks."""
        described = (trials.c.task_id == tasks.c.id, trials.c.features != "{}")
        one = select(trials.c.features).where(*described).limit(1)
        query = select(one.scalar_subquery().label("features"), *KEY_COLUMNS)
        query = query.where(tasks.c.template == template).order_by(tasks.c.id.desc()).limit(newest)
        with self.database.transaction() as connection:
            rows = connection.execute(query)
            return {key_of(row): mapping_of(row.features) for row in rows if row.features}

    def best(self, key: Key) -> Best | None:
        return next(iter(self.bests(**asdict(key))), None)

    def bests(self, **key_parts: object) -> list[Best]:
        """The best of each key that has the given parts, in the order of the keys."""
        with self.database.transaction():
            return select_bests(self.database.driver, key_parts)


def _barred(connection: Connection, key: Key) -> list[str]:
    return [*connection.execute(select(bars.c.config).join(tasks).where(is_task(key))).scalars()]


def _next(connection: Connection, task: int) -> str:
    """The time for a new decision: now, or just after the last one if its clock was ahead."""
    query = select(func.max(promotions.c.created)).where(promotions.c.task_id == task)
    last, now = connection.execute(query).scalar(), datetime.now(UTC)
    return time_text(
        max(now, datetime.fromisoformat(last) + timedelta(microseconds=1)) if last else now
    )
