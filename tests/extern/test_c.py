"""C kernels: building, calling, stale records, nightly jobs and farms."""

import json
import shutil
import sys

import numpy as np
import pytest

import autotune
from autotune.modules import load_modules
from tests.support import run

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

FLIP = """\
#include "step.h"
void flip(const float *x, float *y) {
    for (int i0 = 0; i0 < ROWS; i0 += TILE)
        for (int i = i0; i < i0 + TILE; i += STEP)
            for (int j = 0; j < COLUMNS; j++) y[j * ROWS + i] = x[i * COLUMNS + j];
}
"""
MODULE = """\
import autotune

flip = autotune.tunable_c("flip.c", "flip", knobs={"TILE": (1, 2, 3)}, reference=lambda x: x.T,
                          defines=lambda x: {"ROWS": x.shape[0], "COLUMNS": x.shape[1]})
WORKLOADS = ["flip(f32[8,5])"]
"""
TEXT, X = "flip(f32[8,5])", np.arange(40, dtype=np.float32).reshape(8, 5)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / 'my "$(kernels)" é').mkdir()
    for name, text in {"flip.c": FLIP, "step.h": "#define STEP 1\n", "mine.py": MODULE}.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def flip(folder):
    return load_modules([folder / "mine.py"])[0].flip


def built(source, x, knobs=None, reference=lambda x: x, **settings):
    kernel = autotune.tunable_c(source, "f", knobs=knobs or {}, reference=reference, **settings)
    workload = kernel.workload(*x)
    return autotune.build(workload, autotune.space(workload).default)


def test_it_is_tuned_and_applied_and_an_edit_makes_its_record_stale(flip, folder, db, monkeypatch):
    result = autotune.tune(TEXT, db=db, strategy="exhaustive")
    assert [trial.status for trial in result.trials] == ["ok", "ok", "wrong"]
    library = autotune.Library(db)
    for x in (X, np.asfortranarray(X), X[:7]):
        np.testing.assert_array_equal(library.flip(x), x.T)
    assert library.stats()["tuned"] == 2
    with pytest.raises(autotune.Error, match=r"fails for flip\(f64"):
        flip(X.astype(np.float64))

    (folder / "flip.c").write_bytes(b"\xef\xbb\xbf" + FLIP.replace("\n", " \r\n\r\n").encode())
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")  # its code is in the disk cache
        np.testing.assert_array_equal(autotune.Library(db, strict=True).flip(X), X.T)
    (folder / "step.h").write_text("#define STEP (2 - 1)\n")
    assert autotune.Library(db).explain(TEXT).startswith("default: stale record")
    assert "x.c" not in db.read_bytes().decode("latin-1")
    assert b"COLUMNS" not in db.read_bytes()


def test_a_compilers_error_is_shown_once_with_its_file_and_line(folder, cli):
    (folder / "flip.c").write_text(FLIP.replace("j++", "jj++"))
    done = cli("tune", TEXT, "--module", folder / "mine.py")
    assert done.code
    assert done.err.count("error:") == 1
    assert f"{folder}/flip.c:5:" in done.err

    (folder / "flip.c").write_text("#if TILE > 1\n#error too large\n#endif\n" + FLIP)
    done = cli("tune", TEXT, "--module", folder / "mine.py", "--json")
    assert done.err.count("flip.c:2:") == 1
    assert [trial["status"] for trial in json.loads(done.out)["trials"]] == ["ok", "error", "error"]


def test_a_missing_compiler_is_no_fault_of_a_config(flip, db, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler -O1")
    with pytest.raises(autotune.Error, match="cannot run the compiler 'no-such-compiler'"):
        autotune.tune(TEXT, db=db)
    monkeypatch.setenv("CC", "cc -DSTEP=1")
    assert autotune.tune(TEXT, db=db, trials=1).best.status == "ok"


@pytest.mark.parametrize("text", ["$(touch made)", "`touch made`; a b", "' -o made '", "@made"])
def test_a_value_stays_text(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "void f(const char *x, char *y) { for (int i = 0; i < 8; i++) y[i] = TEXT[i % 5]; }"
    x = np.zeros(8, np.int8)
    assert built(source, [x], {"TEXT": [f'"{text}"']})(x).tobytes()[:5] == text[:5].encode()
    assert not (tmp_path / "made").exists()


def test_knobs_of_every_kind_are_macros():
    source = "void f(const double *x, T *y) { y[0] = 1-N; y[1] = F; y[2] = B; y[3] = D; }"
    knobs, x = {"T": ["double"], "N": [-2], "F": [1e-300], "B": [True]}, np.zeros(4)
    assert built(source, [x], knobs, defines={"D": np.int64(7)})(x).tolist() == [3, 1e-300, 1, 7]


@pytest.mark.parametrize("suffix", [".c", ".cpp"])
def test_arguments_fit_a_signature_that_is_there_already(suffix, tmp_path):
    if suffix == ".cpp" and not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    (tmp_path / "include").mkdir()
    (tmp_path / "include" / "sum.h").write_text("#define SUM(a, b) ((a) + (b))\n")
    (source := tmp_path / f"f{suffix}").write_text(
        "#include <sum.h>\n"
        "static void f(int *count, float y[], short n, float alpha, const float *x, long k, int t)"
        "{ for (int i = 0; i < n; i++) y[i] = SUM(alpha * x[i], k); *count = n + t; }\n"
        "int main(void) { return 0; }"
    )
    kernel = built(
        source,
        [X],
        {"t": [5]},
        lambda x, k=3, alpha=2.0: (alpha * x + k, np.int32(x.size)),
        defines=lambda x: {"n": x.size},
        arguments="out1, out0, n, alpha, x, k, t",
        flags=["-I", str(tmp_path / "include")],
    )
    y, count = kernel(X, alpha=0.5)
    assert (y.tolist(), count) == ((X / 2 + 3).tolist(), 45)


def test_floats_follow_the_outputs_and_openmp_gets_the_targets_threads():
    source = """#include <omp.h>
    void gamma(const float *x, float *y, double by) {
        #pragma omp parallel
        y[omp_get_thread_num()] = by * omp_get_num_threads();
    }"""
    kernel = autotune.tunable_c(source, "gamma", knobs={}, reference=lambda x, by=1.0: x)
    x = np.zeros(3, np.float32)
    assert autotune.build(kernel.workload(x), {}, "cpu:threads=3")(x, by=2).tolist() == [6] * 3


def test_a_kernel_may_not_read_past_its_input_or_assume_alignment():
    source = """void f(const float *x, float *y) {
        for (int i = 0; i < 16; i++) y[i] = x[i];
        if (FAULT == 1) ((const volatile float *)x)[16];
        if (FAULT == 2 && (long)x % 32) __builtin_trap();
        if (FAULT == 3 && (long)y % 32) __builtin_trap();
        if (FAULT == 4) y[1 << 20] = 0;
        if (FAULT == 5) y[-1] = 0;
    }"""
    kernel = autotune.tunable_c(source, "f", knobs={"FAULT": range(7)}, reference=np.positive)
    trials = autotune.tune(kernel.workload("f32[16]"), strategy="exhaustive").trials
    statuses = {trial.config["FAULT"]: trial.status for trial in trials}
    assert [*map(statuses.get, range(7))] == ["ok", *["crashed"] * 4, "wrong", "ok"]


COPY = "void f(const float *x, float *y) { *y = *x; }"


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("missing.c", {}, "cannot read the source .*missing.c"),
        (COPY.replace("f(", "g("), {}, r"the call f\(x, out\).*"),
        (COPY.replace("*y)", "*y, int n)"), {}, "(?s)too few arguments.*give arguments="),
        ("void g(void); void f(float *x, float *y) { g(); }", {}, "symbol"),
        (COPY, {"knobs": {"A B": [1]}}, "name of a macro"),
        (COPY, {"knobs": {"A": ["1\n#include <x>"]}}, "one line of C"),
        (COPY, {"knobs": {"A": [1]}, "defines": {"A": 2}}, "both a knob and in defines"),
        (COPY, {"defines": lambda x: [1]}, "a dict of macros"),
        (COPY, {"defines": lambda x: {"A": x.shape}}, "the macro A"),
        (COPY, {"arguments": ["x", "y"]}, "Choose from: x, out"),
        (COPY, {"arguments": ["x", "x"]}, "leaves out the output"),
        (COPY, {"flags": ["-lnope"]}, "-lnope"),
        (COPY, {"flags": "-O2"}, "flags is a list"),
    ],
)
def test_a_mistake_is_named(source, settings, message):
    with pytest.raises(autotune.Error, match=message):
        built(source, [X], **settings)


def test_a_name_or_a_target_that_cannot_be_is_refused(flip):
    with pytest.raises(autotune.Error, match="letters, digits"):
        autotune.tunable_c(COPY, "f(); g", knobs={}, reference=np.positive)
    with pytest.raises(autotune.Error, match="Use 'cpu'"):
        autotune.space(TEXT, "cuda")


@pytest.mark.soak
def test_a_night_tunes_it_and_reports_an_edit(folder, cli):
    (job := folder / "job.toml").write_text('db = "n.db"\nmodules = "mine.py"\nreport = "r.html"')
    for _ in range(2):
        assert cli("nightly", job).code == 0
    assert autotune.Library(folder / "n.db").explain(TEXT).startswith("tuned")
    assert "flip" in (folder / "r.html").read_text()
    (folder / "step.h").write_text("#define STEP (2 - 1)\n")
    assert "has changed since it was tuned" in "".join(cli("nightly", job)[1:])


def test_a_farm_runs_it_only_if_told_to(folder, cli):
    pytest.importorskip("distributed")
    command = ["tune", TEXT, "--module", folder / "mine.py", "--local-workers", 1, "--json"]
    assert "--allow-user-code" in cli(*command).err
    trials = json.loads(cli(*command, "--allow-user-code").out)["trials"]
    assert sorted(trial["status"] for trial in trials) == ["ok", "ok", "wrong"]


def test_a_float_that_is_ignored_or_truncated_is_wrong():
    source = "void f(const float *x, float *y, T by) { *y = *x * (USED ? by : 1); }"
    knobs = {"T": ("float", "int"), "USED": (True, False)}
    kernel = autotune.tunable_c(source, "f", knobs=knobs, reference=lambda x, by=1.0: by * x)
    trials = autotune.tune(kernel.workload("f32[1]"), strategy="exhaustive").trials
    assert [trial.status for trial in trials] == ["ok", "wrong", "wrong", "wrong"]


def test_a_kernel_gets_aligned_arrays_and_leaves_the_callers_arithmetic_alone(tmp_path):
    (other := tmp_path / "other.c").write_text("float one(void) { return 1; }")
    source = """float one(void);
    void f(const float *x, float *y) {
        for (int i = 0; i < 8; i++) y[i] = x[i] * one() + (long)x % 16 + (long)y % 16;
    }"""
    x, y = np.arange(9, dtype=np.float32), np.zeros(9, np.float32)
    built(source, [x[1:]], flags=["-ffast-math", str(other)])(x[1:], out=y[1:])
    np.testing.assert_array_equal(x, y)
    assert np.float32(1e-38) / np.float32(100) != 0


def test_openmp_works_in_the_child_of_a_fork():
    script = """if True:
        import os, signal, numpy as np, autotune
        source = "void f(float *x, float *y) {\\n#pragma omp parallel\\n*y = *x; }"
        kernel = autotune.tunable_c(source, "f", knobs={}, reference=np.positive)
        f = autotune.build(kernel.workload("f32[1]"), {}, "cpu:threads=2")
        f(x := np.ones(1, np.float32))
        if not os.fork():
            signal.alarm(20)
            os._exit(int(f(x)[0]))
        print(os.waitstatus_to_exitcode(os.wait()[1]), f(x))
    """
    assert run([sys.executable, "-c", script]).stdout == "1 [1.]\n"
