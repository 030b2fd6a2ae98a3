"""A Python function as a tunable: every kind of bad config is one failed trial."""

import ctypes
import functools
import json
import os
import pickle
import signal
import sys
import threading
import time

import numpy as np
import psutil
import pytest

import autotune
from autotune.measure.local import LocalMeasurer
from autotune.records import open_store
from tests.support import in_soak, run, wait_until

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def doubled(x):
    return 2 * x


def define_scale():
    @autotune.tunable(knobs={"pause": (0.004, 0.0, 0.002)}, reference=lambda x, by=2.0: by * x)
    def scale(x, by=2.0, *, pause):
        time.sleep(pause)
        return by * x

    return scale


def test_it_is_tuned_stored_resumed_logged_applied_and_rolled_back(db, cli, tmp_path):
    scale = define_scale()
    workload = scale.workload("f32[3,4]")
    first = autotune.tune(workload, db=db, trials=2)
    second = autotune.tune("scale(f32[3,4])", db=db)
    assert [len(first.trials), len(second.trials)] == [2, 1]
    assert (second.best.config, second.default.config) == ({"pause": 0.0}, {"pause": 0.004})

    log = tmp_path / "tuned.jsonl"
    assert cli("log", "export", "--all", "--db", db, "-o", log).code == 0
    assert {json.loads(line)["version"] for line in log.read_text().splitlines()} == {2}
    library = autotune.Library(log, strict=True)
    np.testing.assert_array_equal(library.scale(X), 2 * X)
    np.testing.assert_array_equal(library.scale(X, by=3.0), 3 * X)
    assert library.stats() == {"tuned": 2, "borrowed": 0, "default": 0}
    with pytest.raises(autotune.Error, match="no exact record"):
        library.scale(X[:2])
    assert autotune.Library(db).explain("scale(f32[6,4])").startswith("borrowed")

    assert json.loads(cli("best", workload, "--db", db, "--json").out)[0]["config"]["pause"] == 0
    assert "3 configs" in cli("space", workload).out
    assert "ceiling  unknown" in cli("bench", workload, "--db", db).out
    assert cli("rollback", workload, "--db", db).code == 0
    assert json.loads(cli("best", "--db", db, "--json").out)[0]["config"]["pause"] > 0
    for verb in (["show"], ["export", "--name", "scale"]):
        assert "its own source" in cli(*verb, workload, "--db", db).err


FAULTS = {
    "none": ("ok", None),
    "raises": ("error", "test_python.py:"),
    "needs too much": ("error", "more memory"),
    "exits": ("crashed", "exited with code 3"),
    "segfaults": ("crashed", "SIGSEGV"),
    "hangs": ("timeout", "no result within 3 s"),
    "is off by a little": ("wrong", "should be"),
    "skips an element": ("wrong", "output [2, 3]"),
    "adds to its output": ("wrong", "should be"),
    "keeps its first result": ("wrong", "small whole numbers"),
    "overruns": ("wrong", "outside its output"),
    "writes to its input": ("wrong", "wrote to its input"),
    "writes and raises": ("error", "ZeroDivisionError"),
    "none again": ("ok", None),
}


def test_each_kind_of_fault_is_one_trial_with_its_reason():
    kept = []

    @autotune.tunable(knobs={"fault": FAULTS}, reference=doubled, timeout=3)
    def faulty(x, out, *, fault):
        last = out[-1, -1].copy()
        out[...] = 2 * x + (out if fault == "adds to its output" else 0)
        match fault:
            case "raises":
                raise KeyError(fault)
            case "needs too much":
                np.empty(2**55)
            case "exits":
                sys.exit(3)
            case "segfaults":
                ctypes.string_at(8)
            case "hangs":
                time.sleep(100)
            case "is off by a little":
                out *= 1.001
            case "skips an element":
                out[-1, -1] = last
            case "keeps its first result":
                kept.append(out.copy())
                out[...] = kept[0]
            case "overruns":
                ctypes.memset(out.ctypes.data + out.nbytes, 0, 1)
            case "writes to its input":
                x[0, 0] += 1
            case "writes and raises":
                x[0, 0] += 1
                return 1 / 0

    result = autotune.tune(faulty.workload(X), strategy="exhaustive")
    found = {trial.config["fault"]: trial for trial in result.trials}
    for fault, (status, reason) in FAULTS.items():
        assert found[fault].status == status, found[fault]
        assert not reason or reason in found[fault].reason, found[fault]
    assert psutil.Process().children() == []


def test_a_result_of_the_wrong_kind_is_wrong_and_a_failing_default_loses_nothing():
    kinds = ("nothing", "shape", "fraction", "list", "right")

    @autotune.tunable(knobs={"kind": kinds}, reference=lambda x: x.argmax(1))
    def top(x, *, kind):
        at = x.argmax(1)
        return dict(zip(kinds, (None, at[:, None], at + 0.5, at.tolist(), at), strict=True))[kind]

    result = autotune.tune(top.workload(X), strategy="exhaustive")
    assert [trial.status for trial in result.trials] == ["wrong"] * 3 + ["ok"] * 2
    assert "NoneType" in result.trials[0].reason
    assert result.best.config["kind"] in ("list", "right")


def test_a_first_calls_compilation_is_not_timed_even_after_a_crash():
    @functools.cache
    def compiled(size):
        time.sleep(0.2)
        return doubled

    @autotune.tunable(knobs={"size": (1, 2, 0, 3)}, reference=doubled)
    def jitted(x, *, size):
        return compiled(size)(x) if size else os.abort()

    result = autotune.tune(jitted.workload(X), strategy="exhaustive", cache="cold")
    assert sorted(trial.status for trial in result.trials) == ["crashed", "ok", "ok", "ok"]
    assert max(trial.seconds or 0 for trial in result.trials) < 0.1


def test_errors_are_tried_again_if_nothing_has_worked(db, monkeypatch):
    @autotune.tunable(knobs={"n": range(100)}, reference=doubled)
    def needy(x, *, n):
        return int(os.environ["NEEDED"]) * x

    with pytest.raises(autotune.Error, match=r"(?s)no config.*KeyError"):
        autotune.tune(needy.workload(X), db=db, trials=100)
    with open_store(db) as store:
        assert len(store.failures()) < 40  # it gave up early
    monkeypatch.setenv("NEEDED", "2")
    result = autotune.tune(needy.workload(X), db=db, trials=2)
    assert [trial.status for trial in result.trials] == ["ok", "ok"]


@pytest.mark.soak
def test_a_huge_space_is_not_listed_and_another_shape_starts_from_the_winner(db):
    tested = []
    knobs = {"pause": (0.003, 0), "a": range(1000), "b": np.linspace(-1, 1, 1000), "c": range(1000)}

    @autotune.tunable(
        knobs=knobs,
        constraints=[lambda config: tested.append(1) or config["a"] > 900],
        reference=doubled,
    )
    def wide(x, *, pause, a, b, c):
        time.sleep(pause)
        return 2 * x

    assert autotune.space(wide.workload(X)).default == {"pause": 0.003, "a": 901, "b": -1, "c": 0}
    assert len(tested) < 2000
    best = autotune.tune(wide.workload(X), db=db, trials=16).best.config
    later = autotune.tune(wide.workload("f32[6,4]"), db=db, trials=4)
    assert best["pause"] == 0
    assert best in [trial.config for trial in later.trials]


def test_a_borrowed_config_that_is_wrong_for_a_shape_gives_way_to_the_default(db, monkeypatch):
    @autotune.tunable(knobs={"step": (1, 4)}, reference=np.sum)
    def total(x, *, step):
        time.sleep(0.003 * (step == 1))
        return x[: len(x) // step * step].sum() + (len(x) == 13)

    assert autotune.tune(total.workload("f32[16]"), db=db).best.config == {"step": 4}
    library = autotune.Library(db)
    assert [library.total(np.ones(n, np.float32)) for n in (16, 20, 18)] == [16, 20, 18]
    assert library.stats() == {"tuned": 1, "borrowed": 1, "default": 1}
    assert "step=4 fails" in library.kernel("total(f32[18])").reason
    with pytest.raises(autotune.Error, match="step=1 fails"):
        library.total(np.ones(13, np.float32))
    monkeypatch.setattr(LocalMeasurer, "check", None)  # a pass is remembered
    assert autotune.Library(db).kernel("total(f32[20])").origin == "borrowed"


@pytest.mark.parametrize("takes_out", [False, True])
def test_a_call_takes_what_an_operators_does(takes_out):
    def both(x, k=1, by=2.0, mode="fast", *, unused):
        assert x.flags.c_contiguous
        return by * x, x + k

    def into(x, k=1, by=2.0, *, out, unused):
        out[0][...] = by * x
        out[1][...] = x + k

    def reference(x, k, by):
        return by * x, x + k

    kernel = autotune.tunable(knobs={"unused": [0]}, reference=reference)(
        into if takes_out else both
    )
    for x in (X, X.T, X[:, ::2], X.tolist(), X.astype(">f4")):
        np.testing.assert_array_equal(kernel(x, 3, by=0.5), reference(np.array(x), 3, 0.5))
    own, other = X.copy(), np.empty_like(X)
    assert kernel(own, out=(own, other))[0] is own
    np.testing.assert_array_equal((own, other), (2 * X, X + 1))
    built = autotune.build(kernel.workload(X), {"unused": 0})
    with pytest.raises(autotune.Error, match="kernel expects"):
        built(X[:2])
    torch = pytest.importorskip("torch")
    assert torch.equal(kernel(torch.from_numpy(X))[0], torch.from_numpy(2 * X))


def test_a_library_sees_a_kernel_that_is_defined_again():
    library = autotune.Library(None)
    for factor in (2, 3):

        @autotune.tunable(knobs={"unused": [0]}, reference=doubled)
        def Times(x, *, unused, factor=factor):
            return factor * x

        np.testing.assert_array_equal(library.Times(X), factor * X)
    assert pickle.loads(pickle.dumps(Times))(X)[0, 1] == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"knobs": {"other": (1, 2)}}, "passed by name"),
        ({"knobs": {"n": ()}}, "needs 1 to"),
        ({"knobs": {"n": (None, 1)}}, "list names and look it up"),
        ({"knobs": {"n": (float("nan"),)}}, "finite"),
        ({"knobs": {"n": (2**63,)}}, "64 bits"),
        ({"knobs": [1, 2]}, "are a dict"),
        ({"constraints": lambda config: config["n"] > 1}, "a list of tests"),
        ({"constraints": {"it is large": lambda c: c["n"] > 5}}, "it is large"),
        ({"constraints": [lambda c: c["m"]]}, r"test_python.py:\d+: KeyError"),
        ({"reference": None}, "reference is a function"),
        ({"reference": lambda x: None}, "returns an array"),
        ({"reference": lambda x: x[x > 0]}, "depend on the data"),
        ({"reference": lambda x: x * np.nan}, "only NaN"),
        ({"reference": lambda x: np.linalg.cholesky(x[:, :3])}, "give inputs="),
        ({"inputs": lambda x: x[:1]}, r"from inputs is f32\[1,4\]"),
        ({"inputs": lambda x, y: x}, "the parameter 'y'"),
        ({"rtol": -1}, "rtol is a number"),
        ({"timeout": 0}, "timeout is a number"),
    ],
)
def test_a_mistake_is_named_before_any_trial(settings, message):
    def mistaken(x, *, n):
        return 2 * x

    with pytest.raises(autotune.Error, match=message):
        given = {"knobs": {"n": (1, 2)}, "reference": doubled} | settings
        autotune.tune(autotune.tunable(**given)(mistaken).workload(X))


def test_what_a_tunable_cannot_do_is_refused():
    scale, lock = define_scale(), threading.Lock()
    for text in ("f32[1:8,4]", "const(f32[3,4])"):
        with pytest.raises(autotune.Error, match="no range and no const"):
            scale.workload(text)
    with pytest.raises(autotune.Error, match="batch_invariant cannot hold"):
        autotune.Library(None, batch_invariant=True).scale(X)

    @autotune.tunable(knobs={"n": (1, 2)}, reference=doubled)
    def locked(x, *, n):
        with lock:
            return 2 * x

    with pytest.raises(autotune.Error, match="cannot be sent to a worker"):
        autotune.tune(locked.workload(X))


SCRIPT = """\
import functools, numpy as np, autotune
print("ran")

@functools.cache
def factor():
    return 2

@autotune.tunable(knobs={"n": (1, 2)}, reference=lambda x: 2 * x)
def twice(x, *, n):
    return factor() * x

print([trial.status for trial in autotune.tune(twice.workload("f32[4]")).trials])
"""


@pytest.mark.parametrize("how", [["script.py"], ["-c", SCRIPT], in_soak(["-c", "import script"])])
def test_it_works_with_no_main_guard_and_with_no_file(how, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = run([sys.executable, *how], cwd=tmp_path)
    assert done.stdout == "ran\n['ok', 'ok']\n", done.stderr


@pytest.mark.soak
def test_a_worker_that_hangs_holding_the_gil_does_not_outlive_its_tuner(tmp_path):
    script = (
        "import ctypes, pathlib, autotune\n"
        "@autotune.tunable(knobs={'n': [1]}, reference=lambda x: x, timeout=3)\n"
        "def stuck(x, *, n):\n"
        "    pathlib.Path('stuck').touch()\n"
        "    ctypes.PyDLL(None).sleep(100)\n"
        "autotune.tune(stuck.workload('f32[4]'))\n"
    )
    tuner = psutil.Popen([sys.executable, "-c", script], cwd=tmp_path)
    wait_until((tmp_path / "stuck").exists)
    workers = tuner.children()
    tuner.send_signal(signal.SIGKILL)
    tuner.wait()
    wait_until(lambda: not any(map(is_working, workers)), 30)


def is_working(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_numba_function_is_tuned_as_it_is():
    numba = pytest.importorskip("numba")

    @autotune.tunable(knobs={"step": (1, 2, 4)}, reference=np.sum)
    @numba.njit
    def total(x, step):
        found = 0.0
        for start in range(0, x.size, step):
            found += x[start : start + step].sum()
        return found

    result = autotune.tune(total.workload("f32[1001]"))
    assert [trial.status for trial in result.trials] == ["ok"] * 3
    assert total(np.ones(5, np.float32)) == 5


@pytest.mark.gpu
def test_a_function_of_gpu_arrays_is_checked_on_the_device(db):
    from autotune.compiler.runtime.cuda.driver import open_device
    from autotune.compiler.runtime.cuda.pycuda_context import pycuda_on

    @autotune.tunable(knobs={"gives": ("its input", "junk", "a number")}, reference=lambda x: x)
    def same(x, *, gives):
        from pycuda.gpuarray import to_gpu

        return {"its input": x, "junk": to_gpu(np.zeros(x.shape, x.dtype)), "a number": 1}[gives]

    result = autotune.tune(same.workload(X), "cuda", db=db, strategy="exhaustive")
    assert [trial.status for trial in result.trials] == ["ok", "wrong", "wrong"]
    library = autotune.Library(db, "cuda", strict=True)
    with pycuda_on(open_device(0)):
        from pycuda.gpuarray import to_gpu

        for _ in range(2):
            np.testing.assert_array_equal(library.same(to_gpu(X)).get(), X)
        np.testing.assert_array_equal(same(to_gpu(X.T.copy()).transpose((1, 0))).get(), X)
    with pytest.raises(autotune.Error, match="takes the arrays of PyTorch"):
        library.same(X)
