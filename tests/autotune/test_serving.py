"""Libraries and models in programs that have threads, forks, pools and limits."""

import copy
import json
import os
import pickle
import pkgutil
import sys
from importlib import import_module

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import autotune
from autotune import te
from autotune.compiler.system import quotas
from tests.support import run, run_traced

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
X = np.arange(12, dtype="f4").reshape(3, 4)


@pytest.fixture
def net(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]> g (float[n,4] x) => (float[n,4] y) '
        "{ a = Neg(x)  y = Relu(a) }"
    )
    onnx.save(model, path := tmp_path / "net.onnx")
    return path


def output_of(script, *arguments, **environment):
    start = "import os, sys, threading, numpy as np, autotune\n"
    argv = [sys.executable, "-c", start + script, *map(str, arguments)]
    done = run(argv, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def misses(folder):
    return [json.loads(line) for path in folder.iterdir() for line in path.read_text().splitlines()]


def test_python_exits_while_a_daemon_thread_writes_a_large_result():
    script = """
lib, a, busy = autotune.Library(None), np.ones((4096, 512), "f4"), threading.Event()
def work():
    while True:
        lib.matmul(a, a.T)
        busy.set()
threading.Thread(target=work, daemon=True).start()
busy.wait()
import time; time.sleep(0.03)
"""
    assert output_of(script) == ""


@pytest.mark.parametrize("before", ["import autotune", "pass"])
def test_a_child_takes_tensors_after_its_parent_ran_pytorch_on_threads(before):
    pytest.importorskip("torch")
    script = f"""
import os, signal, torch
{before}
torch.set_num_threads(2)
x = torch.ones(2048, 2048) + 1
if not (child := os.fork()):
    import autotune
    signal.alarm(120)
    os._exit(int(autotune.Library(None, "cpu:threads=2").sum(x, 1)[5] != 4096))
print(os.waitpid(child, 0)[1])
"""
    assert run([sys.executable, "-c", script]).stdout.strip() == "0"


def test_a_workspace_is_not_faulted_in_again_on_each_call():
    script = """
import resource
a = np.ones((1024, 1024), "f2")
call, out = autotune.Library(None).kernel("matmul(f16[1024,1024], f16[1024,1024])"), a.copy()
from autotune.compiler.runtime.cpu.loader import Launch
assert Launch.of(call._call).workspace_bytes > 1 << 18
faults = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_minflt
call(a, a, out=out)
before = faults()
for _ in range(8):
    call(a, a, out=out)
print(faults() - before)
"""
    assert int(output_of(script, MALLOC_TRIM_THRESHOLD_="65536")) < 64


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_misses_of_a_pool_that_is_terminated_are_all_there(method, tmp_path):
    (tmp_path / "pooled.py").write_text(f"""
import multiprocessing, numpy as np, autotune
lib = autotune.Library(None, record_misses={str(tmp_path / "misses")!r})
def work(_):
    lib.sum(np.ones(9, "f4"))
if __name__ == "__main__":
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        pool.map(work, range(100))
""")
    assert run([sys.executable, tmp_path / "pooled.py"]).returncode == 0
    assert sum(miss["calls"] for miss in misses(tmp_path / "misses")) == 100


def test_a_library_and_a_model_go_to_a_spawned_process_with_their_records(net, db):
    autotune.tune("sum(f32[3,4])", trials=1, db=db)
    script = """
import multiprocessing
net, db, x = sys.argv[1], sys.argv[2], np.arange(12, dtype="f4").reshape(3, 4)
library, model = autotune.Library(db, strict=True), autotune.load_model(net, db)
assert library.sum(x) == 66
os.unlink(db)
with multiprocessing.get_context("spawn").Pool(1) as pool:
    assert pool.apply(library.explain, ["sum(f32[3,4])"]).startswith("tuned")
    assert (pool.apply(model.run, [-x])[0] == x).all()
    try:
        pool.apply(library.kernel, ["sum(f32[5])"])
    except autotune.Error as error:
        print(error)
"""
    assert "no exact record" in output_of(script, net, db)


def test_a_kernel_says_what_to_send_in_its_place():
    library = autotune.Library(None)
    kernels = library.kernel("sum(f32[3,4])"), library.kernel("max(f32[1:9,4], axis=1)")
    for own in kernels:
        with pytest.raises(autotune.Error, match="Send the Library"):
            pickle.dumps(own)
    assert copy.deepcopy(kernels[0])(X) == copy.copy(kernels[0])(X) == 66


def test_every_error_is_ours_and_can_be_pickled():
    modules = pkgutil.walk_packages(autotune.__path__, "autotune.")
    names = [own.name for own in modules if not own.name.endswith(("__main__", ".env"))]
    found = {own for name in names for own in vars(import_module(name)).values() if callable(own)}
    kinds = [own for own in found if isinstance(own, type) and issubclass(own, Exception)]
    ours = [
        own for own in kinds if own.__module__.startswith("autotune") and own.__name__[0] != "_"
    ]
    assert len(ours) > 15
    for kind in ours:
        copied = pickle.loads(pickle.dumps(kind("the cause")))
        assert (type(copied), str(copied), isinstance(copied, autotune.Error)) == (
            kind,
            "the cause",
            True,
        )


def test_a_strict_model_refuses_a_layer_with_no_record(net, db):
    autotune.tune(net, trials=1, db=db, shapes={"n": 3})
    model = autotune.load_model(net, db, strict=True)
    assert_allclose(model.run(-X)[0], X)
    with pytest.raises(LookupError, match=r"1 of the 1 workloads .* never tuned"):
        model.run(X[:2])
    with pytest.raises(autotune.Error, match="no exact record"):
        autotune.load_model(net, None, shapes={"n": 3}, strict=True)


def test_a_models_misses_feed_a_night(net, db, tmp_path, cli):
    model = autotune.load_model(net, None, record_misses=tmp_path / "misses")
    for x in (X, X, X[:2], X[:1]):
        model.run(x)
    autotune.Library(None, record_misses=tmp_path / "misses").flush()
    listed = {(m["model"], *m["shapes"]["x"]): m["calls"] for m in misses(tmp_path / "misses")}
    assert listed == {(str(net), "n[2:4]", 4): 3, (str(net), 1, 4): 1}
    (tmp_path / "job.toml").write_text(
        'misses = ["misses"]\ndb = "tuned.db"\ntrials_per_night = 1\n'
    )
    done = cli("nightly", "job.toml", "--json")
    assert (done.code, sorted(w["weight"] for w in json.loads(done.out)["workloads"])) == (
        0,
        [1, 3],
    )
    assert_allclose(autotune.load_model(net, db, strict=True).run(-X)[0], X)


def test_a_servers_model_is_found_by_its_name_and_joins_the_listed_one(net, tmp_path, cli):
    autotune.load_model(net, None, shapes={"n": 3}, record_misses=tmp_path / "misses").run(X)
    autotune.Library(None, record_misses=tmp_path / "misses").flush()
    (miss,) = misses(tmp_path / "misses")
    lines = [miss | {"model": "/elsewhere/net.onnx", "calls": 5}, miss | {"model": "/gone.onnx"}]
    lines += [miss | {"workload": "fused_gone(f32[2,4])", "shapes": {"x": [2, 4]}}]
    (tmp_path / "theirs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (tmp_path / "job.toml").write_text(
        'misses = "theirs.jsonl"\ndb = "t.db"\nmodels = [{model = "net.onnx", shapes = {n = 3}}]'
    )
    plan = json.loads(cli("nightly", "job.toml", "--dry-run", "--json").out)
    (layer,) = plan["workloads"]
    assert (layer["weight"], [own["runs"] for own in layer["layers"]]) == (6, [6])
    causes = " ".join(plan["unreadable"].values())
    assert "gone.onnx" in causes and "the file has changed" in causes


def test_batch_invariance_says_why_a_record_does_not_apply(db):
    text = "sum(f32[1:64,512], axis=1)"
    autotune.tune(text, "cpu:threads=1", trials=1, db=db, batch_invariant=True)
    library = autotune.Library(db, "cpu:threads=2", batch_invariant=True)
    for asked in (text, "sum(f32[7,512], axis=1)", "sum(f32[900,512], axis=1)"):
        assert "other thread count" in library.explain(asked)


def test_too_little_memory_is_one_of_our_errors(tmp_path):
    for name in ("huge.onnx", "huge.tflite"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(5 << 30)
    script = """
import psutil, resource
lib, a = autotune.Library(None), np.ones((40_000, 1), "f4")
load, kernel = autotune.load_model, lib.kernel("matmul(f32[40000,1], f32[1,40000])")
most = psutil.Process().memory_info().vms + (1 << 30)
resource.setrlimit(resource.RLIMIT_AS, (most, most))
for call in (*(lambda p=p: load(p, None) for p in sys.argv[1:]), lambda: kernel(a, a.T)):
    try:
        call()
    except autotune.Error as error:
        print("refused")
"""
    assert output_of(script, *tmp_path.glob("huge.*")).split() == ["refused"] * 3


@pytest.mark.parametrize(
    "call",
    [
        lambda: autotune.load_model(b"net.onnx"),
        lambda: autotune.load_model(None),
        lambda: autotune.load_model("~nobody-at-all/net.onnx"),
        lambda: autotune.load_model("net\0.onnx"),
        lambda: autotune.Library(None, record_misses=5),
        lambda: autotune.Library(None, record_misses="~nobody-at-all/misses"),
        lambda: run_traced(lambda x: te.compute([1] * 65, lambda *_: x[0, 0]), X),
        lambda: run_traced(lambda x: x[(None,) * 63], X),
    ],
    ids=range(8),
)
def test_an_odd_argument_is_one_of_our_errors(call):
    with pytest.raises(autotune.Error):
        call()


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/pod/own", "pod", ("memory.max", "memory.current")),
        ("4:memory:/pod", "memory/pod", ("memory.limit_in_bytes", "memory.usage_in_bytes")),
    ],
)
def test_a_containers_memory_limit_is_honoured(line, folder, files, tmp_path, monkeypatch, net):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"{line}\n")
    (group := tmp_path / "sys/fs/cgroup" / folder).mkdir(parents=True)
    texts = ("9000000\n", "7000000\n", "anon 5\ninactive_file 1000000\nactive_file 500000\n")
    for name, text in zip((*files, "memory.stat"), texts, strict=True):
        (group / name).write_text(text)
    assert quotas.memory_left(tmp_path) == 3_500_000
    monkeypatch.setattr(quotas.memory_left, "__defaults__", (tmp_path,))
    with pytest.raises(MemoryError, match="is available"):
        autotune.tune("sum(f32[1000000])", trials=1)
    with pytest.raises(MemoryError, match="this process can have"):
        autotune.load_model(net, shapes={"n": 1_000_000})


@pytest.mark.parametrize(
    "use",
    ["autotune.Library()", "from autotune import te", "autotune.tune", "import autotune.__main__"],
)
def test_windows_gets_one_message(use):
    script = f"""
import sys, numpy, autotune
sys.platform = "win32"
try:
    {use}
except autotune.Error as error:
    sys.exit(error)
"""
    (line,) = run([sys.executable, "-c", script]).stderr.splitlines()
    assert "Windows is not supported" in line


def test_export_on_macos_is_refused_and_writes_nothing(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("autotune.exporting.sys", type("Mac", (), {"platform": "darwin"}))
    done = cli("export", "sum(f32[8])", "--name", "total")
    assert (done.code, "only on Linux" in done.err, [*tmp_path.glob("total.*")]) == (2, True, [])


@pytest.mark.parametrize("name", ["NULL", "isfinite", "INT32_MAX", "UINT64_C", "errno", "M_PI"])
def test_an_export_cannot_take_a_standard_macros_name(cli, name):
    done = cli("export", "sum(f32[8])", "--name", name)
    assert (done.code, "leave free" in done.err) == (2, True)
