"""Logs and rollbacks, through the command line."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

import autotune
from autotune.db.records import Trial
from autotune.records import open_store, read_bests
from autotune.tuner.budget import Budget
from autotune.tuner.loop import Tuner
from tests.autotune.test_library import KEY, TEMPLATE, WORKLOAD, record
from tests.autotune.test_tune import Scripted
from tests.support import ROOT, bound_by_permissions, command, run

A, (B, C, D) = TEMPLATE.space.default, TEMPLATE.space.neighbours(TEMPLATE.space.default)[:3]
OTHER = replace(KEY, workload="argmax(f32[1,9], axis=1)|`x`<b>\n", target="cpu:é")


def promote(db, config, seconds=1.0, key=KEY):
    with open_store(db, write=True) as store:
        store.add(key, Trial(config, "ok", seconds, 0.1, features={"f": 1.5}, code="c"))
        store.promote(key, config, seconds, 2.0)
    return db


def best(db):
    return next(each.config for each in read_bests(db) if each.key == KEY)


@pytest.fixture
def exported(cli):
    return lambda db, *flags: cli("log", "export", "--db", db, *flags).out


@pytest.fixture
def log(db, tmp_path, cli):
    for config, key in ((A, KEY), (B, KEY), (C, OTHER)):
        promote(db, config, key=key)
    assert cli("log", "export", "--db", db, "-o", tmp_path / "log.jsonl").code == 0
    return tmp_path / "log.jsonl"


def test_a_log_is_sorted_and_changes_only_on_a_decision(db, log, exported):
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(each["version"], each["config"]) for each in lines] == [(1, C), (1, B)]
    with open_store(db, write=True) as store:
        store.add(KEY, Trial(D, "ok", 0.001))
    assert exported(db) == log.read_text()
    assert exported(promote(db, D)) != log.read_text()
    assert autotune.Library(log).kernel(WORKLOAD).origin == "tuned"


@pytest.mark.parametrize("flags", [[], ["--all"]])
def test_a_log_goes_into_another_database_whole_and_only_once(db, log, cli, exported, flags):
    with open_store(db, write=True) as store:
        store.add(KEY, Trial(D, "crashed", reason="SIGSEGV\u2028"))
    text, other = exported(db, *flags), db.with_name("other.db")
    log.write_text(text)
    counts = [json.loads(cli("log", "import", log, "--db", other, "--json").out) for _ in range(2)]
    assert [(c["new"], c["same"], c["trials"]) for c in counts] == [
        (2, 0, 4 * len(flags)),
        (0, 2, 0),
    ]
    assert exported(other, *flags) == text


def test_the_later_decision_wins_and_not_the_smaller_time(db, cli, exported):
    quick, late = promote(db, B, 0.001), promote(db.with_name("late.db"), C, 9.0)
    copy = shutil.copy(quick, db.with_name("copy.db"))
    assert "1 new bests" in cli("log", "import", late, "--db", quick).out
    assert "1 outdated" in cli("log", "import", copy, "--db", late).out
    assert best(quick) == best(late) == C
    assert exported(quick, "--all") == exported(late, "--all")


def test_a_promotion_here_outdates_a_record_from_a_clock_that_is_ahead(db, log, cli):
    log.write_text(log.read_text().replace('"decided": "20', '"decided": "29'))
    cli("log", "import", log, "--db", db)
    assert best(promote(db, D)) == D


def test_a_config_that_was_wrong_here_is_not_imported_as_the_best(db, log, cli):
    other = promote(db.with_name("other.db"), A)
    with open_store(other, write=True) as store:
        store.add(KEY, Trial(D, "wrong", reason="off by one"))
    assert "1 left out" in cli("log", "import", promote(db, D), "--db", other).out
    assert best(other) == A


SAVED_AS = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n\n")).encode(),
    "no last newline": lambda text: text.strip().encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "joined to itself": lambda text: text.encode("utf-8-sig") * 2,
    "reversed": lambda text: "\n".join(text.splitlines()[::-1]).encode(),
}


@pytest.mark.parametrize("name", ["saved.JSONL", "saved.txt"])
@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_how_a_log_was_saved_makes_no_difference(log, save, name):
    log.with_name(name).write_bytes(save(log.read_text()))
    assert read_bests(log.with_name(name)) == read_bests(log)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda line: line[:-5], "not JSON"),
        (lambda line: "<<<<<<< HEAD", "not JSON"),
        (lambda line: "[" * 100_000, "not JSON"),
        (lambda line: "[1]", "no record"),
        (lambda line: line + " " * 2**20 + "1", "the limit is"),
        (lambda line: line.replace('"version": 1', '"version": 4'), "a newer autotune"),
        (lambda line: line.replace('"seconds": 1.0', '"seconds": NaN'), "'seconds'"),
        (lambda line: line.replace('"seconds": 1.0', '"seconds": "1"'), "'seconds'"),
        (lambda line: line.replace('"cache": "warm", ', ""), "'cache': field required"),
        (lambda line: line.replace('"config": {', '"config": {"a": [], '), "'config.a'"),
        (lambda line: line.replace("+00:00", ""), "'decided'"),
        (
            lambda line: line.replace('"decided": "20', '"decided": "99').replace(
                "+00:00", "+00:00 x"
            ),
            "'decided'",
        ),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_imported(log, cli, spoil, message):
    first, second = log.read_text().splitlines()
    log.write_text(f"{first}\n\n{spoil(second)}\n")
    done = cli("log", "import", log, "--db", other := log.with_name("other.db"))
    assert (done.code, other.exists()) == (2, False)
    assert "line 3: " in done.err and message in done.err
    with pytest.raises(autotune.Error, match="line 3"):
        autotune.Library(log)


def test_nothing_in_a_log_is_executed(log, tmp_path):
    attack = f"argmax(f32[20,300], axis=open({str(tmp_path / 'ran')!r}, 'w'))"
    log.write_text(log.read_text().replace("argmax(f32[20,300], axis=1)", attack))
    assert autotune.Library(log).kernel(WORKLOAD).origin == "default"
    assert not (tmp_path / "ran").exists()


def test_a_log_and_a_database_are_never_written_over_each_other(db, log, cli):
    before = db.read_bytes(), log.read_bytes()
    assert "is a database" in cli("log", "export", "--db", db, "-o", db).err
    assert "it is a log" in cli("log", "import", db, "--db", log).err
    assert "cannot write" in cli("log", "export", "--db", db, "-o", db / "no" / "log").err
    assert (db.read_bytes(), log.read_bytes()) == before


def test_diff_is_markdown_in_which_text_stays_text(db, log, cli):
    assert cli("log", "diff", log, db).out == "No best record has changed.\n"
    (empty := log.with_name("empty.jsonl")).touch()
    rows = [line for line in cli("log", "diff", empty, log).out.splitlines() if "added |" in line]
    assert [row.replace("\\|", "").count("|") for row in rows] == [7, 7]
    assert "`` argmax(f32[1,9], axis=1)\\|`x`<b> ``" in "".join(rows)
    knob = next(name for name in D if D[name] != B[name])
    assert f"{knob}={B[knob]}->{D[knob]}" in cli("log", "diff", log, promote(db, D)).out
    found = json.loads(cli("log", "diff", log, empty, "--json").out)
    assert [change["change"] for change in found] == ["removed"] * 2


def test_a_rollback_restores_bars_and_travels(db, log, cli):
    cli("log", "import", log, "--db", other := db.with_name("other.db"))
    promote(db, C)
    for expected in (B, A):
        assert cli("rollback", WORKLOAD, "--db", db).code == 0
        assert best(db) == expected
    assert "no earlier best" in cli("rollback", WORKLOAD, "--db", db).err
    assert "no such record" in cli("rollback", "sum(f32[3])", "--db", db).err
    assert "1 rolled back" in cli("log", "diff", log, db).out
    cli("log", "import", log, "--db", db)
    cli("log", "export", "--db", db, "-o", log)
    cli("log", "import", log, "--db", other)
    for each in (db, other):
        measurer = Scripted(lambda config: 0.1 if config in (B, C) else 1.0, text=str(WORKLOAD))
        with open_store(each, write=True) as store:
            store.add(KEY, Trial(C, "ok", 0.1))
            assert Tuner(store, measurer, "default", 0).run(Budget(12, None)).best.config == A


def test_a_rollback_with_no_history_goes_to_the_default_and_asks_which_machine(db, cli):
    assert cli("rollback", WORKLOAD, "--db", record(db, KEY, B)).code == 0
    assert best(db) == A
    far = db.with_name("far.db")
    for target in ("cpu:one", "cpu:two"):
        for config in (B, C):
            promote(far, config, key=replace(KEY, target=target))
    assert "--target 'cpu:two'" in cli("rollback", WORKLOAD, "--db", far).err
    assert cli("rollback", WORKLOAD, "--db", far, "--target", "cpu:two").code == 0
    assert [each.config for each in read_bests(far)] == [C, B]


def test_a_first_schema_file_is_read_unchanged_and_upgraded_whole_by_a_writer(db, exported):
    with closing(sqlite3.connect(db)) as connection:
        connection.executescript((ROOT / "tests/db/schema_0001.sql").read_text())
    before = db.read_bytes()
    db.chmod(0o444)
    done = run(bound_by_permissions(command("log", "export", "--db", db, "--all")))
    assert db.read_bytes() == before
    lines = [*map(json.loads, done.stdout.splitlines())]
    # The best has the higher id and the earlier time.
    assert [(each["kind"], each["config"]["rows"]) for each in lines] == [
        ("best", 2),
        ("earlier", 1),
        ("trial", 1),
        ("trial", 2),
    ]
    assert read_bests(db)[0].config["rows"] == 2
    db.chmod(0o644)
    with open_store(db, write=True):
        assert db.read_bytes() != before
    assert exported(db, "--all") == done.stdout
