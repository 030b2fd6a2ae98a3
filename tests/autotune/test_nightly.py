import json
import os
import signal
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune.db.nights import KEPT_TRIALS, Measurements
from autotune.db.records import Trial
from autotune.measure.measurer import Measurer
from autotune.measure.timing.roofline import Roofline
from autotune.measure.timing.timer import Timing
from autotune.measure.workers.jobs import Comparison, Failure
from autotune.nightly.verdicts import judge
from autotune.records import open_store, read_bests
from autotune.tuner.allocation import GainEstimate, saving_rate
from tests.autotune.test_library import KEY, WORKLOAD
from tests.autotune.test_logs import A, B, C, best, promote
from tests.autotune.test_tune import stored
from tests.support import ROOT, command, run, wait_until

SMALL = "sum(f32[9,500], axis=1)"


@pytest.fixture
def job(tmp_path):
    def write(*lines):
        (tmp_path / "job.toml").write_text("\n".join(['db = "tuned.db"', *lines]))
        return tmp_path / "job.toml"

    return write


@pytest.fixture
def night(cli):
    def run(path):
        done = cli("nightly", path, "--json")
        return done.code, json.loads(done.out)

    return run


def write_misses(path, *misses):
    path.parent.mkdir(exist_ok=True)
    rows = (
        {"version": 1, "workload": w, "target": t, "origin": "default", "calls": n}
        for w, t, n in misses
    )
    path.write_text("".join(json.dumps(row) + "\r\n\r\n" for row in rows), "utf-8-sig")


def test_two_nights_from_every_source_with_a_failure_a_log_and_a_report(
    job, night, db, tmp_path, monkeypatch
):
    (tmp_path / "ops.py").write_text(
        "import autotune\n"
        "@autotune.operator\ndef halved(x): return x / 2\n"
        "@autotune.operator(reference=lambda x: x)\ndef liar(x): return x + 1\n"
        "WORKLOADS = {halved.workload('f32[999]'): 5, 'liar(f32[999])': 1}\n"
    )
    library = autotune.Library(None, record_misses=tmp_path / "misses")
    library.max(np.ones(700, "f4"))
    library.flush()
    lines = (
        'modules = ["ops.py"]',
        'misses = ["misses/*.jsonl"]',
        'log = "tuned.jsonl"',
        'report = "r.html"',
    )
    path = job(*lines, 'summary = "s.json"', "trials_per_night = 3", f'workloads = ["{SMALL}"]')
    monkeypatch.chdir(ROOT)  # paths are relative to the file
    code, summary = night(path)
    assert (code, summary["status"], summary["stopped"], summary["trials"]) == (
        1,
        "failures",
        "finished",
        12,
    )
    assert [each["workload"][:4] for each in summary["failures"]] == ["liar"]
    assert json.loads((tmp_path / "s.json").read_text()) == summary
    assert len(read_bests(tmp_path / "tuned.jsonl")) == 3
    assert "halved" in (tmp_path / "r.html").read_text()

    db.unlink()
    path.write_text(path.read_text().replace('modules = ["ops.py"]', ""))
    _, summary = night(path)
    assert not summary["resumed"] and summary["trials"] == 6
    assert all(
        each["verdict"] and each["after"]["ceiling_seconds"] for each in summary["workloads"]
    )
    assert len(read_bests(tmp_path / "tuned.jsonl")) == 3  # what the job no longer lists stays


def test_a_dry_run_prints_the_plan_and_writes_nothing(job, cli, tmp_path):
    write_misses(
        tmp_path / "m" / "a.jsonl",
        ("sum(f32[20,64], axis=1)", "cpu:x", 100),
        ("sum(f32[33,64], axis=1)", "cpu:y", 20),
        ("max(f32[37,64], axis=1)", "cpu:x", 1),
        ("min(f32[37,64], axis=1)", "cuda:x", 1),
        ("theirs(f32[3])", "cpu:x", 1),
    )
    path = job(
        'MISSES = "m"',
        'Workloads = [{workload = "any(u8[1:4,9], axis=1)", Weight = 8}]',
        'time_limit = "2H"',
    )
    path.write_bytes(path.read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    before = set(tmp_path.rglob("*"))
    plan = json.loads(cli("nightly", path, "--dry-run", "--json").out)
    assert [(each["workload"], each["weight"]) for each in plan["workloads"]] == [
        ("sum(f32[17:64,64], axis=1)", 120),
        ("any(u8[2:4,9], axis=1)", 6),
        ("any(u8[1,9], axis=1)", 2),
        ("max(f32[37,64], axis=1)", 1),
    ]
    assert (plan["job"], plan["time_limit"], [*plan["unreadable"]]) == (
        "job",
        7200,
        ["theirs(f32[3])"],
    )
    assert "sum(f32[17:64,64], axis=1)" in cli("nightly", path, "--dry-run").out
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            ["trails_per_night = 3"],
            "unknown key 'trails_per_night'. Did you mean 'trials_per_night'?",
        ),
        (["[farm]", "local_worker = 2"], "Did you mean 'local_workers'?"),
        (["[farm]", "local_workers = 2", 'log = "x"'], "belongs above"),
        (["[farm]", 'scheduler = "tcp://farm.invalid:8786"'], "needs tls://"),
        (["[farm]", 'scheduler = "tls://farm.invalid:8786"'], "tls_ca, tls_cert and tls_key"),
        (["[farm]"], "either a scheduler or local_workers"),
        (['trials_per_night = "many"'], "trials_per_night: input should be a valid integer"),
        (['time_limit = "soon"'], "time_limit: a time limit is"),
        (['targets = ["tpu"]'], "targets[0]: unknown target"),
        (['targets = ["cuda-sim"]'], "no timings"),
        (['report = "tuned.db"'], "would replace"),
        (['log = "nowhere/log.jsonl"'], "a folder that exists"),
        (['modules = ["gone.py"]'], "cannot read the module"),
        (['misses = ["job.toml"]'], "line 1, is not a miss"),
        (['strategy = "best"'], "unknown strategy"),
        (["DB = 'other.db'"], "given twice"),
        (["= 3"], "line 3"),
    ],
)
def test_a_bad_job_is_refused_before_any_work(job, cli, db, lines, message):
    done = cli("nightly", job(f'workloads = ["{SMALL}"]', *lines))
    assert (done.code, db.exists()) == (2, False)
    assert message in done.err


def test_every_bad_workload_is_named_at_once(job, cli):
    done = cli("nightly", job(f'workloads = ["summ(f32[3])", "{SMALL}", "sum(f33[3])"]'))
    assert [line.split(":")[0].strip() for line in done.err.splitlines()[1:]] == [
        "workloads[0]",
        "workloads[2]",
    ]
    assert "no workloads" in cli("nightly", job()).err
    assert (
        "workloads[0].weight"
        in cli("nightly", job('workloads = [{workload = "", weight = 0}]')).err
    )


@pytest.mark.soak
def test_sigterm_stops_it_with_a_report_a_second_copy_exits_and_it_resumes(
    job, cli, night, db, tmp_path
):
    path = job(f'workloads = ["{WORKLOAD}"]', "trials_per_night = 40", 'report = "r.html"')
    first = subprocess.Popen(
        command("nightly", path, "--json"), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    wait_until(lambda: len(stored(db)) >= 3)
    first.send_signal(signal.SIGSTOP)
    second = cli("nightly", path)
    assert (second.code, "already running" in second.err) == (1, True)
    first.terminate(), first.send_signal(signal.SIGCONT)
    summary, before = json.loads(first.communicate(timeout=60)[0]), stored(db)
    assert (first.returncode, summary["stopped"], summary["trials"]) == (
        0,
        "interrupted",
        len(before),
    )
    assert len(before) < 40 and "interrupted" in (tmp_path / "r.html").read_text()
    code, summary = night(path)
    assert (code, summary["resumed"], summary["stopped"], summary["trials"]) == (
        0,
        True,
        "finished",
        40,
    )
    assert stored(db)[: len(before)] == before


def test_the_time_limit_ends_even_a_job_that_hangs(job, night, monkeypatch):
    monkeypatch.setattr(Measurer, "build", lambda *_: signal.pause())
    code, summary = night(job(f'workloads = ["{SMALL}"]', "time_limit = 1"))
    assert (code, summary["stopped"], summary["trials"]) == (1, "time limit", 0)
    assert "nothing was measured: the time was up before" in summary["failures"][0]["reason"]


def test_a_target_that_is_not_here_fails_and_the_others_go_on(job, night):
    targets = json.dumps(["cpu:No Such Model (1.1):avx:threads=2", KEY.target.upper()])
    code, summary = night(
        job(f'workloads = ["{SMALL}"]', f"targets = {targets}", "trials_per_night = 1")
    )
    assert (code, summary["trials"]) == (1, 1)
    assert "this machine has no cpu:No Such" in summary["failures"][0]["reason"]


THEN = Measurements({}, 1.0, 2.0, 0.5, 100.0, 1.0)


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"seconds": 1.1}, "steady"),
        ({"default_seconds": 1.0}, "steady"),
        ({"default_seconds": 0.9}, "slower than default"),
        ({"default_seconds": 0.77}, "regression"),
        ({"seconds": 1.5}, "regression"),
        ({"seconds": 1.5, "default_seconds": 3.0}, "regression"),
        ({"seconds": 2.0, "default_seconds": 4.0, "ceiling_seconds": 0.95}, "slow machine"),
        ({"seconds": 2.0, "default_seconds": 4.0, "fma_flops": 50.0}, "slow machine"),
        ({"seconds": 3.0, "default_seconds": 4.0, "ceiling_seconds": 1.5}, "regression"),
    ],
)
def test_a_regression_is_told_from_a_slow_machine(changes, verdict):
    assert judge(THEN, replace(THEN, **changes))[0] == verdict


def test_a_regression_exits_with_3_once_and_a_wrong_incumbent_is_rolled_back(
    job, night, db, monkeypatch
):
    for config in (A, B, C):
        promote(db, config)
    seconds, path = (
        {"A": 2.0, "B": 1.0, "C": 1.0},
        job(f'workloads = ["{WORKLOAD}"]', "trials_per_night = 0"),
    )

    def timings(self, configs, **_):
        own = [seconds["ABC"[[A, B, C].index(config)]] for config in configs]
        return [Timing((each,) * 9) for each in own] if all(own) else Failure("wrong", "by script")

    def compare(self, configs, numpy):
        found = timings(self, configs)
        return (
            found if isinstance(found, Failure) else Comparison(found, None, Roofline(1, 1, 1, 1))
        )

    monkeypatch.setattr(Measurer, "contest", timings)
    monkeypatch.setattr(Measurer, "compare", compare)

    def outcome():
        code, summary = night(path)
        return code, summary["workloads"][0]["verdict"], best(db)

    assert outcome() == (0, "steady", C)
    seconds["C"] = 1.9
    assert outcome() == (3, "regression", B)
    assert outcome() == (0, "steady", B)
    seconds["B"] = None
    assert outcome() == (3, "wrong", C)


def test_time_goes_where_it_saves_most(job, cli):
    usual = GainEstimate(weight=10, seconds=1e-4, share=0.5, since_best=16, trial_seconds=0.1)
    for better in (
        {"weight": 20},
        {"seconds": 2e-4},
        {"share": 0.2},
        {"since_best": 0},
        {"last_gain": 0.3},
        {"trial_seconds": 0.05},
    ):
        assert saving_rate(replace(usual, **better)) > saving_rate(usual)
    listed = f'workloads = ["{WORKLOAD}", {{workload = "{SMALL}", weight = 1e6}}]'
    lines = cli("nightly", job(listed, "trials_per_night = 17")).err.splitlines()
    # Each default is timed, and then the heavier gets its trials.
    assert [line.startswith(SMALL) for line in lines] == [True, False, True, False]


def test_pruning_takes_only_old_losers(job, night, db):
    with open_store(db, write=True) as store:
        for number in range(KEPT_TRIALS + 10):
            store.add(KEY, Trial({"n": number}, "ok", 1.0 + number))
        store.add(KEY, Trial({"n": -1}, "wrong", reason="so it is not tried again"))
        store.promote(KEY, {"n": KEPT_TRIALS + 5}, 1.0, 1.0)
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute(
            "UPDATE trials SET created = '2001' || substr(created, 5) WHERE id <> 40"
        )
    assert night(job('misses = ["none/*"]', "prune_after_days = 30"))[1]["pruned"] == 8
    left = [json.loads(config)["n"] for config in stored(db)]
    assert left == [*range(KEPT_TRIALS), KEPT_TRIALS + 5, 39, -1]


@pytest.mark.parametrize("name", ["x" * 900, "a\\u0000b"])
@pytest.mark.parametrize("key", ["log", "modules", "models"])
def test_a_path_that_no_file_can_have_is_named(cli, tmp_path, key, name):
    (tmp_path / "job.toml").write_text(f'db = "t.db"\nworkloads = "sum(f32[9])"\n{key} = "{name}"')
    code, _, message = cli("nightly", "job.toml", "--dry-run")
    assert code == 2 and f"job.toml: {key}" in message


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    (job := tmp_path / "job.toml").write_text(
        'name = "Zoë"\ndb = "t.db"\nworkloads = "sum(f32[9])"', "utf-8"
    )
    done = run(command("nightly", job, "--dry-run"), env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stdout[:6]) == (0, "Zo\\xeb")
