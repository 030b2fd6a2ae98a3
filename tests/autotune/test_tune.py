"""Tuning end to end, and the tuner's decisions under scripted timings."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest

import autotune
from autotune.compiler.codegen.binary import Binary
from autotune.measure.local import LocalMeasurer
from autotune.measure.lock import device_lock
from autotune.measure.timing.timer import Timing
from autotune.measure.tunables import tunable_for
from autotune.measure.workers import jobs
from autotune.measure.workers.jobs import Failure
from autotune.measure.workers.worker import Worker
from autotune.records import open_store, read_bests
from autotune.search_space.built_in import RuleTemplate
from autotune.tuner.budget import Budget
from autotune.tuner.loop import Tuner
from autotune.tuner.run import make_task
from autotune.tuner.transfer import make_problem
from tests.support import HANG, ROOT, SEGFAULT, command, handmade, in_soak, run, wait_until

TEXT = "argmax(f32[37,2003], axis=1)"
SPACE = autotune.space(TEXT)


def stored(db):
    """Every trial's config, in order."""
    try:
        with closing(sqlite3.connect(f"{db.as_uri()}?mode=rw", uri=True)) as connection:
            return [row[0] for row in connection.execute("SELECT config FROM trials ORDER BY id")]
    except sqlite3.OperationalError:  # not made yet
        return []


def test_tune_resume_and_apply(db):
    first = autotune.tune(TEXT, trials=10, db=db)
    assert [trial.status for trial in first.trials] == ["ok"] * 10
    assert first.trials[0].config == first.default.config == SPACE.default

    more = autotune.tune("ARGMAX(float32[37, 2003], axis=-1, keepdims=True)", trials=14, db=db)
    again = autotune.tune(TEXT, trials=14, db=db)
    assert (len(more.trials), again.trials, again.best.config) == (4, [], more.best.config)
    assert len(set(stored(db))) == 14
    assert psutil.Process().children() == []

    x, library = np.random.default_rng(0).standard_normal((37, 2003), "f4"), autotune.Library(db)
    assert library.kernel(TEXT).origin == "tuned"
    assert (library.argmax(x, axis=1) == x.argmax(1)).all()


def test_a_space_smaller_than_the_budget_is_measured_once():
    text = "sum(f32[3,2], axis=1)"
    assert len(autotune.tune(text, trials=50).trials) == autotune.space(text).size < 50


@pytest.mark.parametrize("text", ["sum(f32[3,0], axis=1)", "var(f16[0,5], axis=1)", "any(u8[])"])
def test_empty_and_scalar_workloads_tune(text):
    assert {trial.status for trial in autotune.tune(text, trials=4).trials} == {"ok"}


def test_a_time_limit_ends_the_run_but_the_default_is_always_measured():
    assert [t.config for t in autotune.tune(TEXT, time_limit=1e-3).trials] == [SPACE.default]


def test_cold_and_warm_timings_never_compete(db):
    for cache in ("cold", "warm"):
        assert len(autotune.tune(TEXT, trials=2, db=db, cache=cache).trials) == 2
    assert [record.key.cache for record in read_bests(db)] == ["cold", "warm"]


def test_fast_wrong_and_crashing_candidates_are_recorded_and_never_win(db, monkeypatch):
    real = LocalMeasurer.build

    def sabotaged(self, configs):
        built = real(self, configs)
        if not stored(db):
            built[1:4] = handmade(""), handmade(SEGFAULT), Failure("crashed", "LLVM ERROR")
        return built

    monkeypatch.setattr(LocalMeasurer, "build", sabotaged)
    result = autotune.tune(TEXT, trials=10, db=db)
    statuses = [trial.status for trial in result.trials]
    assert statuses == ["ok", "wrong", "crashed", "crashed"] + ["ok"] * 6
    assert all(trial.reason and trial.seconds is None for trial in result.trials[1:4])
    assert result.best.status == "ok"
    assert len(stored(db)) == 10


class Scripted:
    """A measurer whose timings come from two functions of the config: alone, and in a contest."""

    width = 1

    def __init__(self, alone, contested=None, text=TEXT, same_code=False):
        self.ceiling, self.slowdown = 0.01, 1.0
        self.task, self.same_code = make_task(text), same_code
        self.tunable = tunable_for(self.task)
        self.template = self.tunable.template
        self.alone, self.contested, self.timed = alone, contested or alone, 0
        self.configs, self.rng = {}, np.random.default_rng(0)

    def start(self):
        pass

    def build(self, configs):
        codes = [b"" if self.same_code else repr(config).encode() for config in configs]
        self.configs |= zip(codes, configs, strict=True)
        return [Binary(code, 0) for code in codes]

    def lock_device(self, seconds):
        return device_lock("cpu").acquire(seconds)

    def each(self, function, items):
        return map(function, items)

    def check_and_time(self, binary, best, baseline):
        seconds = self.alone(self.configs[binary.code])
        drift = (
            self.alone(self.configs[baseline.binary.code]) / baseline.seconds if baseline else 1.0
        )
        self.timed += 1
        return Timing((seconds,), drift=drift) if seconds else Failure("wrong", "by script")

    def contest(self, configs, to_win):
        wobble = np.tile([0.95, 1, 1.05], 5)
        samples = (tuple(self.contested(c) * self.rng.permutation(wobble)) for c in configs)
        return [Timing(own, self.slowdown) for own in samples]

    def share_of_ceiling(self, config):
        return self.ceiling / self.contested(config), 0.01


def tune_with(measurer, db, trials=24, **limits):
    with open_store(db, write=True) as store:
        return Tuner(store, measurer, "default", 0).run(Budget(trials, limits.get("seconds")))


def others_take(seconds):
    return lambda config: 1.0 if config == SPACE.default else seconds


@pytest.mark.parametrize(
    ("alone", "contested", "default_stays"),
    [
        (2.0, 2.0, True),
        (0.995, 0.995, True),
        (0.5, 1.2, True),
        (0.5, 0.5, False),
        (1.05, 0.7, False),
    ],
    ids=["slower", "within the noise", "lucky once", "faster", "unlucky once"],
)
def test_only_a_contest_promotes(db, alone, contested, default_stays):
    result = tune_with(Scripted(others_take(alone), others_take(contested)), db)
    assert (result.best.config == SPACE.default) == default_stays
    assert read_bests(db)[0].config == result.best.config
    assert autotune.Library(db).kernel(TEXT).origin == "tuned"


@pytest.mark.parametrize("place", [0, 0.5, 1], ids=["first", "middle", "last"])
def test_the_fastest_config_wins_wherever_it_lies_in_the_space(db, place):
    text = "sum(f32[3,2], axis=1)"
    space = autotune.space(text)
    others = [config for config in space if config != space.default]
    fastest = others[round(place * (len(others) - 1))]

    def seconds(config):
        if config == space.default:
            return 4.0
        return 1.0 if config == fastest else 2.0

    result = tune_with(Scripted(seconds, text=text), db, space.size)
    assert len(others) > 2
    assert result.best.config == read_bests(db)[0].config == fastest
    assert (result.best.seconds, result.default.seconds) == pytest.approx((1.0, 4.0))


def test_a_machine_that_slows_down_does_not_hide_a_winner(db):
    def alone(config):
        return (3.0 if measurer.timed >= 8 else 1.0) * true_seconds(config)

    def true_seconds(config):
        return 1.0 if config in list(measurer.configs.values())[:8] else 0.5

    measurer = Scripted(alone, true_seconds)
    result = tune_with(measurer, db, 16)
    assert [trial.seconds for trial in result.trials[8:]] == [1.5] * 8
    assert result.best.config in [trial.config for trial in result.trials[8:]]


@pytest.mark.parametrize(
    ("others", "ceiling", "count", "reason"),
    [
        (2.0, 0.99, 8, "ceiling (99%)"),
        (0.5, 0.5, 8, "ceiling (100%)"),
        (2.0, 0.5, 64, "nothing faster"),
    ],
)
def test_with_no_count_it_stops_by_itself_and_says_why(db, others, ceiling, count, reason):
    measurer = Scripted(others_take(others))
    measurer.ceiling = ceiling
    result = tune_with(measurer, db, trials=None)
    assert (len(result.trials), reason in result.stopped) == (count, True)
    assert tune_with(measurer, db, trials=None).trials == []
    assert "that were asked for" in tune_with(measurer, db, trials=count + 3).stopped


def test_a_win_that_a_neighbour_can_explain_waits_for_a_quiet_contest(db):
    measurer = Scripted(others_take(0.7))
    measurer.slowdown = 2.0
    result = tune_with(measurer, db, 8)
    assert (result.best.config, result.unsettled) == (SPACE.default, True)
    measurer.slowdown = 1.0
    result = tune_with(measurer, db, 8)
    assert (result.trials, result.best.config != SPACE.default, result.unsettled) == (
        [],
        True,
        False,
    )


def test_trials_of_other_operators_and_machines_are_history_with_the_nearest_first(db):
    for text, count in (("max(f32[37,2003], axis=1)", 3), ("argmax(f32[38,2003], axis=1)", 2)):
        tune_with(Scripted(lambda _: 1.0, text=text), db, count)
    elsewhere = Scripted(lambda _: 1.0)
    elsewhere.task = replace(elsewhere.task, target=replace(elsewhere.task.target, model="other"))
    tune_with(elsewhere, db, 4)
    with open_store(db, write=True) as store:
        tuner = Tuner(store, Scripted(lambda _: 1.0), "default", 0)
        lengths = [*map(len, make_problem(store, tuner.history.key, tuner.template, 0).history)]
    assert (lengths[0], sorted(lengths)) == (2, [2, 3, 4])


def test_identical_code_is_timed_once(db):
    measurer = Scripted(lambda _: 1.0, same_code=True)
    result = tune_with(measurer, db)
    assert ([trial.seconds for trial in result.trials], measurer.timed) == ([1.0] * 24, 1)


def test_if_nothing_works_the_trials_are_kept_and_the_reason_is_raised(db):
    with pytest.raises(autotune.Error, match="by script"):
        tune_with(Scripted(lambda _: None), db)
    assert (len(stored(db)), read_bests(db)) == (24, [])


def test_winners_seed_similar_workloads_and_new_template_versions(db, monkeypatch):
    winner = tune_with(Scripted(others_take(0.5)), db).best.config
    similar = tune_with(Scripted(lambda _: 1.0, text="argmax(f32[38,2003], axis=1)"), db, 2)
    assert similar.trials[1].config == winner

    monkeypatch.setattr(RuleTemplate, "version", RuleTemplate.version + 1)
    assert autotune.Library(db).kernel(TEXT).origin == "default"
    assert tune_with(Scripted(lambda _: 1.0), db, 2).trials[1].config == winner


def test_nothing_is_timed_while_another_tuner_holds_the_device(db):
    tune_with(Scripted(lambda _: 1.0), db, 1)
    with device_lock("cpu"):
        assert tune_with(Scripted(lambda _: 1.0), db, 9, seconds=1).trials == []


@pytest.mark.parametrize("stop", [signal.SIGINT, in_soak(signal.SIGTERM), signal.SIGKILL], ids=str)
def test_a_stopped_tuner_leaves_a_usable_best_and_no_worker_and_then_resumes(db, stop):
    argv = command("tune", TEXT, "--trials", 5000, "--db", db)
    with psutil.Popen(argv, stderr=subprocess.PIPE, text=True) as tuner:
        wait_until(lambda: len(stored(db)) >= 10)
        workers = tuner.children()
        tuner.send_signal(stop)
        assert "Traceback" not in tuner.communicate()[1]
    assert workers
    wait_until(lambda: all(map(is_gone, workers)))
    assert autotune.Library(db).kernel(TEXT).origin == "tuned"

    before = stored(db)
    assert len(autotune.tune(TEXT, trials=len(before) + 3, db=db).trials) == 3
    assert stored(db)[: len(before)] == before


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def hang_in_a_worker():
    worker = Worker()
    print(worker.call(60, os.getpid), flush=True)
    worker.call(600, jobs.check_and_time, make_task(TEXT), handmade(HANG), 1.0)


def test_a_worker_in_a_hung_kernel_dies_with_its_tuner():
    script = "from tests.autotune.test_tune import hang_in_a_worker as hang; hang()"
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE
    ) as tuner:
        worker = psutil.Process(int(tuner.stdout.readline()))
        started = worker.cpu_times().user
        wait_until(lambda: worker.cpu_times().user > started + 1)
        tuner.kill()
    wait_until(lambda: is_gone(worker), 20)


@pytest.mark.parametrize("count", [3, in_soak(8)])
def test_tuners_start_at_once_on_one_new_file(db, count):
    texts = [f"sum(f32[{40 + n},300], axis=1)" for n in range(count)]
    argvs = [command("tune", text, "--trials", 4, "--db", db) for text in texts]
    tuners = [subprocess.Popen(argv, stdout=subprocess.DEVNULL) for argv in argvs]
    assert [tuner.wait() for tuner in tuners] == [0] * count
    assert (len(stored(db)), len(read_bests(db))) == (4 * count, count)


def test_a_script_needs_no_main_guard_and_hears_nothing(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import autotune\nprint(len(autotune.tune({TEXT!r}, trials=10).trials))\n")
    done = run([sys.executable, script])
    assert (done.stdout, done.stderr) == ("10\n", "")
