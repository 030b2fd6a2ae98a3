import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import autotune
from autotune.db.database import Database
from autotune.db.files import REVISION
from autotune.db.records import Key, Trial
from autotune.db.schema import metadata
from autotune.records import open_store
from tests.support import ROOT, run

KEY = Key("sum(f32[4])'; DROP TABLE trials; --", "cpu:test", "warm", "reduction", 1)
SLOW = Trial({"a": 1, "b": "x"}, "ok", 2.0, 0.1, features={"f": 1.5}, code="c0")
FAST = Trial({"a": 2, "b": "x"}, "ok", 1.0, 0.1)
FAILED = Trial({"a": 3, "b": "x"}, "crashed", reason="SIGSEGV")


@pytest.fixture
def filled(db):
    with open_store(db, write=True) as store:
        for trial in (SLOW, FAST, FAILED):
            store.add(KEY, trial)
        store.promote(KEY, SLOW.config, 2.0, 2.0)
    return db


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_a_copy_of_the_file_holds_everything(filled, tmp_path):
    with open_store(filled, write=True) as store:
        store.add(KEY, replace(SLOW, config={"b": "x", "a": 1}, seconds=9.0))  # not a new config
        copy = shutil.copy(filled, tmp_path / "a ?#%20 copy.db")
    with open_store(copy) as store:
        assert store.trials(KEY) == [SLOW, FAST, FAILED]


def test_the_best_is_the_latest_promotion_and_not_the_smallest_time(filled):
    with open_store(filled, write=True) as store:
        assert store.best(KEY).config == SLOW.config
        store.promote(KEY, FAST.config, 3.0, 4.0)
        (best,) = store.bests()
    assert (best.config, best.seconds, best.default_seconds, best.trials) == (FAST.config, 3, 4, 3)
    assert len(execute(filled, "SELECT * FROM promotions")) == 2


@pytest.mark.parametrize("part", ["workload", "target", "cache", "template", "version"])
def test_each_part_of_the_key_separates_records(filled, part):
    other = replace(KEY, **{part: getattr(KEY, part) * 2})
    with open_store(filled) as store:
        assert (store.trials(other), store.best(other)) == ([], None)


def test_the_migrations_build_the_schema_that_the_code_uses(db):
    with closing(Database(db, write=True, error=OSError)) as file, file.transaction() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == REVISION
        assert compare_metadata(context, metadata) == []


def damage(path):
    path.write_bytes(path.read_bytes()[:5000])


def foreign(path):
    path.unlink()
    execute(path, "CREATE TABLE trials (x)")


SPOILERS = {
    "text": (lambda path: path.write_text("my notes\n" * 99), "not an autotune database"),
    "one byte": (lambda path: path.write_text("\n"), "not an autotune database"),
    "another program's": (foreign, "not an autotune database"),
    "cut short": (damage, "damaged"),
    "newer": (lambda p: execute(p, "UPDATE alembic_version SET version_num = '9999'"), "newer"),
}


@pytest.mark.parametrize("write", [False, True])
@pytest.mark.parametrize(("spoil", "message"), SPOILERS.values(), ids=SPOILERS)
def test_a_file_that_cannot_be_used_is_left_as_it_was(filled, spoil, message, write):
    spoil(filled)
    before = filled.read_bytes()
    with pytest.raises(autotune.Error, match=message):
        open_store(filled, write=write)
    assert filled.read_bytes() == before


def test_opening_to_write_changes_nothing(filled):
    before = filled.read_bytes()
    with open_store(filled, write=True):
        assert filled.read_bytes() == before


def test_a_damaged_record_is_named(filled):
    execute(filled, "UPDATE trials SET config = '__import__(1)' || id")
    with pytest.raises(autotune.Error, match="damaged record"):
        autotune.Library(filled)


def test_missing_paths(db):
    for path, write, message in [
        (db, False, "no such file"),
        (db / "deeper.db", True, "folder does not exist"),
        (db.parent, True, "it is a folder"),
    ]:
        with pytest.raises(autotune.Error, match=message):
            open_store(path, write=write)
    assert not db.exists()


def test_a_full_disk_loses_nothing(filled):
    before = filled.read_bytes()
    script = f"""
import resource
from tests.db.test_store import *
with open_store({str(filled)!r}, write=True) as store:
    resource.setrlimit(resource.RLIMIT_FSIZE, ({len(before)},) * 2)
    store.add(KEY, Trial({{"a": 9}}, "error", reason="long" * 9999))
"""
    error = run([sys.executable, "-c", script], cwd=ROOT).stderr.splitlines()[-1]
    assert "DatabaseError" in error
    assert "full" in error
    assert filled.read_bytes() == before


def test_a_reader_recovers_from_a_writer_killed_in_mid_transaction(filled):
    script = f"""
import os, sqlite3
connection = sqlite3.connect({str(filled)!r})
connection.execute("PRAGMA cache_size = 1")
connection.execute("UPDATE trials SET reason = hex(zeroblob(1000000))")
os.kill(os.getpid(), 9)
"""
    run([sys.executable, "-c", script])
    assert filled.with_name("tuned.db-journal").exists()
    with open_store(filled) as store:
        assert store.trials(KEY) == [SLOW, FAST, FAILED]
