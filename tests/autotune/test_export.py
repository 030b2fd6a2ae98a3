"""Exports, compiled into C programs and run."""

import itertools
import json
import platform
import shutil
from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune.applying.kernel_cache import KernelCache
from autotune.compiler.runtime.devices import find_target
from autotune.exporting import export
from tests.autotune.test_library import stored
from tests.support import NEON, assemble, run

PRELUDE = """
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
void *load(const char *name) {
    void *data = calloc(1, 1 << 22);
    return fread(data, 1, 1 << 22, fopen(name, "rb")) ? data : 0;
}
void save(const char *name, void *data, size_t size) {
    FILE *file = fopen(name, "wb");
    fwrite(data, 1, size, file);
    fclose(file);
}
"""


@pytest.fixture
def c_program(tmp_path):
    """Builds a program against every export in the test's folder, and gives what it prints."""

    def build_and_run(body, compiler="cc"):
        if not shutil.which(compiler):
            pytest.skip(f"there is no {compiler}")
        includes = "".join(f'#include "{path.name}"\n' for path in tmp_path.glob("*.h"))
        (tmp_path / "main.c").write_text(includes + PRELUDE + body)
        flags = ["-Wall", "-Werror", "-Wl,--fatal-warnings", "-lpthread", "-lm"]
        built = run([compiler, "main.c", *tmp_path.glob("*.o"), *flags], cwd=tmp_path)
        assert built.returncode == 0, built.stderr
        done = run(["./a.out"], cwd=tmp_path, env={"AUTOTUNE_NUM_THREADS": "3"})
        assert done.returncode == 0
        return done.stdout.split()

    return build_and_run


def test_a_c_program_links_two_exports_that_share_one_pool(db, tmp_path, cli, c_program):
    top1, norm = "argmax(f32[64,5000], axis=1)", "rms_norm(f32[1:64,5000], f32[5000], eps=0.5)"
    stored(db, top1, {"prefetch": 512})
    done = cli("export", top1, "--db", db, "--name", "top1", "-o", tmp_path, "--strict")
    assert (done.code, done.err[:5]) == (0, "tuned")
    assert cli("export", norm, "--db", db, "--name", "norm", "-o", tmp_path).code == 0
    assert "int top1(const float *x, int64_t *out);" in (tmp_path / "top1.h").read_text()
    x = np.random.default_rng(0).standard_normal((64, 5000), "f4")
    x.tofile(tmp_path / "x")
    printed = c_program("""
        float *x, y[64 * 5000];
        void *often(void *out) { for (int n = 0; n < 50; n++) top1(x, out); return 0; }
        int main(void) {
            int64_t best[2][64];
            pthread_t other;
            x = load("x");
            pthread_create(&other, 0, often, best[0]), often(best[1]), pthread_join(other, 0);
            save("best", best, sizeof best);
            for (int rows = 1; rows <= 64; rows++) {
                char name[16];
                if (sprintf(name, "y%d", rows), norm(x, x, y, rows)) return 1;
                save(name, y, sizeof y);
            }
            printf("%d %d %d\\n", norm(x, x, y, 0), norm(x, x, y, 65), top1(x, 0));
            fflush(stdout);
            if (!fork()) return top1(x, best[0]);
            int status;
            wait(&status);
            return status || system("ls /proc/$PPID/task | wc -l");
        }""")
    assert printed == ["2", "2", "2", "3"]
    assert (np.fromfile(tmp_path / "best", "i8").reshape(2, 64) == x.argmax(1)).all()
    kernel = autotune.Library(db).kernel(norm)
    for rows in range(1, 65):
        y = np.fromfile(tmp_path / f"y{rows}", "f4").reshape(64, 5000)
        assert (y[:rows] == kernel(x[:rows], x[0])).all()
        assert not y[rows:].any()


def test_several_results_and_indices_from_data_in_cpp(tmp_path, cli, c_program):
    (tmp_path / "ops.py").write_text(
        "import autotune\nfrom autotune import te\n@autotune.operator\n"
        "def pick(int, new):\n"
        "    return te.compute(new.shape, lambda i: int[i, new[i]]), te.max(int, axis=1)\n"
    )
    for name, rows in (("some", "1:9"), ("two", "2")):
        text = f"pick(f64[{rows},3], i32[{rows}])"
        assert (
            cli(
                "export", text, "--module", tmp_path / "ops.py", "--name", name, "-o", tmp_path
            ).code
            == 0
        )
    body = """int main() {
        double x[] = {1, 2, 3, 6, 5, 4}, a[2] = {}, b[2] = {};
        int32_t good[] = {1, 2}, bad[] = {0, 3};
        printf("%d %d ", some(x, bad, a, b, 2), two(x, bad, a, b));
        printf("%g ", a[0]);
        printf("%d ", some(x, bad, a, b, 1));
        printf("%d ", two(x, good, a, b));
        printf("%g %g %g %g", a[0], a[1], b[0], b[1]);
    }"""
    assert c_program(body, "c++") == ["4", "4", "0", "0", "0", "2", "4", "3", "6"]


def test_a_scatter_a_scan_and_a_constant_array_are_exported(tmp_path, cli, c_program):
    (tmp_path / "ops.py").write_text(
        "import autotune\nfrom autotune import te\n@autotune.operator\n"
        "def tally(ids):\n"
        "    return te.scatter(ids, te.asarray([0.5, 2, 8])[ids], 3).cumsum()\n"
    )
    given = ["export", "tally(i32[1:64])", "--module", tmp_path / "ops.py", "--name", "tally"]
    assert cli(*given, "-o", tmp_path).code == 0
    body = """int main() {
        int32_t ids[] = {2, 0, 0, 2, 1, 3};
        double out[3];
        printf("%d ", tally(ids, out, 5));
        printf("%g %g %g %d", out[0], out[1], out[2], tally(ids, out, 6));
    }"""
    assert c_program(body) == ["0", "1", "3", "19", "4"]
    assert cli(*given, "-o", tmp_path, "--target", "cuda:sm_80").code == 0
    assemble((tmp_path / "tally.ptx").read_bytes(), "sm_80", tmp_path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="every AArch64 processor has NEON")
def test_a_processor_that_lacks_the_instructions_gets_an_error_code(tmp_path, c_program):
    host, wanted = find_target(), frozenset({"avx512f", "avx512bw", "avx512vl", "avx512vbmi"})
    if wanted <= host.features:
        pytest.skip("this processor has every instruction that an export can use")
    newer = replace(host, features=host.features | wanted, lacks=host.lacks - wanted)
    for name, target in (("newer", newer), ("here", host)):
        export(KernelCache([], target), autotune.workload("sum(f32[999])"), name, tmp_path)
    body = 'int main() { float x[999] = {5}, y = 0; printf("%d ", newer(x, &y)); printf("%g ", y);'
    assert c_program(body + 'here(x, &y); printf("%g", y); }') == ["1", "0", "5"]


def test_an_object_for_aarch64(tmp_path):
    export(KernelCache([], NEON), autotune.workload("softmax(f32[1:8,99])"), "soft", tmp_path)
    assert (tmp_path / "soft.o").read_bytes()[18] == 183  # EM_AARCH64


@pytest.mark.parametrize("name", ["", "1st", "a b", "../x", "f(){}", "int", "free", "exp", "main"])
def test_a_name_that_c_cannot_have_is_refused(tmp_path, cli, name):
    done = cli("export", "sum(f32[9])", "--name", name, "-o", tmp_path / "out")
    assert (done.code, (tmp_path / "out").exists()) == (2, False)
    assert "name" in done.err


@pytest.mark.parametrize("name", ["kernel", "task", "pool", "launch", "ready", "exported"])
def test_a_name_that_the_support_code_uses_too_is_no_trouble(tmp_path, cli, c_program, name):
    assert cli("export", "sum(f32[99999])", "--name", name, "-o", tmp_path).code == 0
    body = f'float x[99999] = {{3}}, y; int main() {{ {name}(x, &y); printf("%g", y); }}'
    assert c_program(body) == ["3"]


def test_strict_refuses_what_is_not_tuned(tmp_path, cli):
    done = cli("export", "sum(f32[9])", "--name", "total", "-o", tmp_path, "--strict")
    assert (done.code, [*tmp_path.glob("total.*")]) == (2, [])
    assert "never tuned" in done.err


@pytest.mark.parametrize("rows", ["3", "1:20"])
def test_a_gpu_export_is_ptx_and_its_launches(tmp_path, cli, rows):
    text = f"rms_norm(f16[{rows},70000], f16[70000], eps=0.5)"
    assert cli("export", text, "--name", "norm", "-o", tmp_path, "--target", "cuda:sm_80").code == 0
    facts, ptx = (
        json.loads((tmp_path / "norm.json").read_text()),
        (tmp_path / "norm.ptx").read_text(),
    )
    assert (facts["architecture"], facts["scalars"]) == ("sm_80", {"eps": 0.5})
    assert [a["shape"][0] for a in facts["arrays"]] == (
        [3, 70000, 3] if rows == "3" else ["rows", 70000, "rows"]
    )
    assert [k["most_rows"] for k in facts["kernels"]] == ([None] if rows == "3" else [1, 4, 16, 20])
    for kernel in facts["kernels"]:
        for launch in kernel["launches"]:
            parameters = ptx.split(f".entry {launch['entry']}(")[1].split(")")[0]
            row_counts = 0 if kernel["count"] is None else 1
            assert parameters.count(".param") == 3 + 1 + 1 + row_counts
            assert (launch["windows"] is None) == (kernel["count"] is None)
    assemble(ptx.encode(), "sm_80", tmp_path)


def test_a_c_function_takes_a_size_for_each_range(tmp_path, cli, c_program):
    text = "matmul(f32[m[2:4],k[5:17]], f32[k,k+1])"
    assert cli("export", text, "--name", "product", "-o", tmp_path).code == 0
    x = np.random.default_rng(0).standard_normal(500, "f4")
    x.tofile(tmp_path / "x")
    printed = c_program("""
        float y[6 * 21];
        int main(void) {
            float *x = load("x");
            for (int m = 2; m <= 4; m++) for (int k = 5; k <= 17; k++) {
                char name[32];
                if (sprintf(name, "y%d_%d", m, k), product(x, x, y, m, k)) return 1;
                save(name, y, 4 * m * (k + 1));
            }
            printf("%d %d", product(x, x, y, 5, 5), product(x, x, y, 2, 4));
        }""")
    assert printed == ["2", "2"]
    kernel = autotune.Library(None).kernel(text)
    for m, k in itertools.product(range(2, 5), range(5, 18)):
        wanted = kernel(x[: m * k].reshape(m, k), x[: k * (k + 1)].reshape(k, k + 1))
        assert (np.fromfile(tmp_path / f"y{m}_{k}", "f4") == wanted.ravel()).all()


def test_a_gpu_export_says_how_its_launches_follow_from_the_sizes(tmp_path, cli):
    text = "attention(f16[1,2,q[65:256],16], f16[1,2,n[60:100],16], f16[1,2,n,16])"
    assert cli("export", text, "--name", "attend", "--target", "cuda", "-o", tmp_path).code == 0
    facts = json.loads((tmp_path / "attend.json").read_text())
    assert (facts["version"], facts["symbols"]) == (2, {"q": [65, 256], "n": [60, 100]})
    assert [own["most"] for own in facts["kernels"]] == [{"q": 256, "n": 64}, {"q": 256, "n": 100}]
    for kernel in facts["kernels"]:
        (launch,) = kernel["launches"]
        assert (kernel["sizes"], launch["blocks"]) == (["q", "n"], 2)
        assert launch["chunks"] == [{"extent": "q", "tile": 1, "stride": 64, "grain": 1}]
    assemble((tmp_path / "attend.ptx").read_bytes(), "sm_90", tmp_path)


def test_a_kernels_input_may_be_called_state(tmp_path):
    @autotune.operator
    def decayed(state):
        return state * 0.5

    export(KernelCache([], NEON), decayed.workload("f32[4]"), "decay", tmp_path)
    assert "int decay(const float *state, float *out);" in (tmp_path / "decay.h").read_text()
