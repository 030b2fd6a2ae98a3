"""Opening a SQLite file safely: making sure it is ours, migrating it, and transactions on it.

The file keeps SQLite's rollback journal. In WAL mode a copied file would lack its newest rows, and
read-only and network folders would not work.
"""

from __future__ import annotations

import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, StaticPool, create_engine
from sqlalchemy.exc import DBAPIError

from autotune.db.schema import APPLICATION_ID, REVISION

BUSY_SECONDS = 60  # a transaction takes milliseconds, so only a stuck writer outlasts this

_NOT_OURS = "it is not an autotune database"
_CAUSES = {
    sqlite3.SQLITE_NOTADB: _NOT_OURS,
    sqlite3.SQLITE_READONLY: "it or its folder is read-only",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened, or its folder is read-only",
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "the disk refused to read or write, and may be full",
    sqlite3.SQLITE_CORRUPT: "it is damaged",
    sqlite3.SQLITE_BUSY: f"another program has kept it locked for {BUSY_SECONDS} s",
}

_migrating = threading.Lock()  # Alembic keeps its context in module globals


class Database:
    """A file, or memory if `path` is None. Every fault is raised as `error(message)`."""

    def __init__(
        self, path: str | os.PathLike[str] | None, *, write: bool, error: Callable[[str], Exception]
    ) -> None:
        self.path, self._error = None if path is None else Path(path).expanduser(), error
        uri = ":memory:" if self.path is None else self._uri(self.path, write)
        self._engine = create_engine(
            "sqlite://",
            # We begin transactions ourselves: a writer must take the lock before it reads.
            creator=lambda: sqlite3.connect(
                uri, BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            ),
            poolclass=StaticPool,
        )
        try:
            self._prepare(write)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Connection]:
        """All of the block takes effect, or none of it."""
        try:
            with self._engine.connect() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
                connection.commit()
        except DBAPIError as fault:
            code = getattr(fault.orig, "sqlite_errorcode", 0) & 0xFF
            raise self._refusal(_CAUSES.get(code, str(fault.orig))) from None
        except json.JSONDecodeError as fault:
            raise self._refusal(f"it holds a damaged record ({fault.doc[:60]!r})") from None

    def _refusal(self, cause: str) -> Exception:
        return self._error(f"cannot use {str(self.path)!r}: {cause}.")

    def _uri(self, path: Path, write: bool) -> str:
        if os.path.isdir(path):
            raise self._refusal("it is a folder")
        if not write and not os.path.exists(path):
            raise self._refusal("there is no such file")
        if not os.path.isdir(path.absolute().parent):
            raise self._refusal("its folder does not exist")
        # A reader asks for "rw" too, so that it can roll back what a killed writer left. SQLite
        # opens a write-protected file read-only.
        return f"{path.absolute().as_uri()}?mode={'rwc' if write else 'rw'}"

    def _prepare(self, write: bool) -> None:
        with self.transaction() as connection:
            revision = self._revision(connection)
        if revision is None and not write:
            raise self._refusal(f"it is empty, so {_NOT_OURS}")
        if revision != REVISION:
            self._migrate(revision)
        elif write:  # find out now, not after the first trial, whether writing works
            with self.transaction(write=True) as connection:
                connection.exec_driver_sql(f"PRAGMA application_id = {APPLICATION_ID}")
                connection.rollback()

    def _revision(self, connection: Connection) -> str | None:
        """The schema's version, or None for a file with nothing in it."""
        owner = connection.exec_driver_sql("PRAGMA application_id").scalar()
        if owner == APPLICATION_ID:
            return str(connection.exec_driver_sql("SELECT * FROM alembic_version").scalar())
        tables = connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").scalar()
        # SQLite takes a file of one byte for an empty database, and would overwrite it.
        if owner or tables or (self.path and self.path.stat().st_size):
            raise self._refusal(_NOT_OURS)
        return None

    def _migrate(self, revision: str | None) -> None:
        from alembic import command, config, script  # slow to import, and seldom needed

        settings = config.Config()
        settings.set_main_option("script_location", "autotune.db:migrations")
        known = {s.revision for s in script.ScriptDirectory.from_config(settings).walk_revisions()}
        if revision is not None and revision not in known:
            raise self._refusal(
                f"a newer autotune wrote it (schema {revision}, and this one knows up to "
                f"{REVISION}). Upgrade autotune"
            )
        # Alembic reads the version again under the lock, in case another process got here first.
        with _migrating, self.transaction(write=True) as connection:
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")
            connection.exec_driver_sql(f"PRAGMA application_id = {APPLICATION_ID}")
