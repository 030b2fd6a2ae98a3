"""What the command tells a person: on a narrow terminal, with spreads, and with text kept text."""

import itertools
import json
import os
import pty
import re
import subprocess
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import onnx
import pytest

import autotune
from autotune.cli import measuring
from autotune.cli.streams import wrapped
from autotune.measure.errors import BusyError
from autotune.measure.measurer import Measurer
from autotune.search_space.built_in import RuleTemplate
from autotune.search_space.grid import Grid
from autotune.search_space.knobs import Knob
from autotune.search_space.space import Count, Space
from tests.support import command

TEXT = "argmax(f32[37,2003], axis=1)"
ESCAPE = "\x1b]0;title\x07"
MODULE = """\
import autotune
from autotune import te

@autotune.operator
def scores(q, k):
    d = te.reduce_axis(q.shape[1])
    qk = te.compute((8, 24), lambda i, j: te.sum(q[i, d] * k[j, d], axis=d), name="qk")
    return qk - te.max(qk, axis=1, keepdims=True)
"""


def save_model(path, operator="Relu", name="x"):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]> g (float[n,4] x) => (float[n,4] y) '
        f"{{ y = {operator}(x) }}"
    )
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = name
    onnx.save(model, path)
    return path


def test_every_verb_fits_80_columns_and_breaks_no_word(cli, monkeypatch, tmp_path):
    net = (save_model(tmp_path / "net.onnx"), "--shape", "n=3")
    long = "conv2d(f32[1,12,12,16], f32[3,3,16,16], stride=2, padding=1, dilation=2)"
    timed = [("tune", TEXT, "--trials", 2), ("tune", *net, "--trials", 1), ("bench", *net)]
    fixed = [("best",), ("best", TEXT), ("space", TEXT, "--sample", 1), ("show", long)]
    fixed += [("coverage", *net), ("tune", "argmx(f32[4])")]
    monkeypatch.setattr(Space.count, "__defaults__", (0,))
    for arguments in (*timed, *fixed):
        monkeypatch.setenv("COLUMNS", "80")
        narrow = cli(*arguments)
        lines = (narrow.out + narrow.err).splitlines()
        assert lines and all(len(line) <= 80 or len(line.split()) <= 2 for line in lines)
        if arguments in fixed[2:]:
            monkeypatch.delenv("COLUMNS")
            wide = cli(*arguments)
            assert {*(wide.out + wide.err).split()} == {*" ".join(lines).split()}
    monkeypatch.setenv("COLUMNS", "80")
    assert sum(TEXT in line for line in cli("best").out.splitlines()) == 1


def test_wrapping_keeps_a_workload_and_a_figure_whole():
    text = f"the best of all for {TEXT} takes no more than 35.00 us a call"
    for width in range(32, len(text)):
        assert all(part in wrapped(text, width) for part in (TEXT, "35.00 us"))
        assert max(map(len, wrapped(text, width).splitlines())) <= width


def test_tune_gives_spreads_and_says_that_it_kept_the_default(cli):
    out = cli("tune", TEXT, "--trials", 1).out
    assert re.search(r"^best +[\d.,]+ us +\+/-[\d.]+% +kept the default$", out, re.M)
    assert re.search(r"^NumPy +[\d.,]+ us +\+/-[\d.]+%", out, re.M)
    assert not re.search("^default|right order|1 trials", out, re.M)
    found = json.loads(cli("tune", TEXT, "--trials", 1, "--json").out)
    assert "foresight" in found and found["comparison"]["best_spread"] >= 0


def test_no_share_is_given_of_a_ceiling_that_leaves_out_the_work(cli):
    out = cli("bench", "matmul(i32[96,96], i32[96,96])").out
    assert re.search("^ceiling +unknown", out, re.M) and "reaches" not in out


@pytest.mark.parametrize("slowdown", [1.0, 1.5])
@pytest.mark.parametrize("verb", [("tune", "--trials", 1), ("bench",)])
def test_a_busy_machine_gets_one_warning(cli, monkeypatch, verb, slowdown):
    compare = Measurer.compare
    monkeypatch.setattr(
        Measurer, "compare", lambda *a, **k: replace(compare(*a, **k), slowdown=slowdown)
    )
    out = cli(verb[0], "sum(f32[1:4,64], axis=1)", *verb[1:]).out
    assert out.count("other programs were using the cores") == (slowdown > 1)


def test_a_run_is_reported_though_its_last_comparison_never_gets_the_device(cli, monkeypatch):
    def held(*_):
        raise BusyError("the cpu is in use by process 77.")

    monkeypatch.setattr(measuring, "compare", held)
    code, out, _ = cli("tune", TEXT, "--trials", 1)
    assert code == 0 and "stored times" in out and "process 77" in out


@pytest.mark.soak
def test_the_bar_moves_and_says_why_while_the_first_trial_is_slow(db, tmp_path):
    (module := tmp_path / "slow.py").write_text(
        "import time\n"
        "from autotune.measure import waiting\n"
        "from autotune.measure.local import LocalMeasurer\n"
        "waiting.SILENT_SECONDS, build = 0.1, LocalMeasurer._build\n"
        "def slowly(self, configs):\n"
        "    with waiting.announced('being slow'):\n"
        "        time.sleep(2.2)\n"
        "    return build(self, configs)\n"
        "LocalMeasurer._build = slowly\n"
    )
    ours, theirs = pty.openpty()
    argv = command("tune", TEXT, "--trials", 1, "--db", db, "--module", module)
    environment, screen = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError):  # how Linux ends a terminal
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert b"autotune is being slow" in screen
    assert len({*re.findall(rb"(0:00:\d\d)\S* preparing the first trial", screen)}) >= 2


def test_space_counts_its_configs_and_hides_what_cannot_change(cli, monkeypatch):
    text = "sum(f32[3,5], axis=1)"
    space, out = autotune.space(text), cli("space", text).out
    legal, found = set(), [space.default]
    while found:
        if (config := frozenset(found.pop().items())) not in legal:
            legal.add(config)
            found += space.neighbours(dict(config))
    assert out.startswith(f"{text}: {len(legal):,} configs")
    values = Counter(name for name, _ in frozenset.union(*legal))
    assert set(re.findall(r"\bT(?:\.\w+)+", out)) == {name for name in values if values[name] > 1}

    knobs = [Knob("free", (1, 2), 1), Knob("lone", (1,), 1), Knob("tied", (1, 2), 1)]
    tied = Grid(knobs, {"tied is 1": lambda config: config["tied"] == 1})
    monkeypatch.setattr(RuleTemplate, "space", tied)
    table = cli("space", text).out.split("\n\n")[1]
    assert [line.split()[0] for line in table.splitlines()[1:]] == ["free"]


@pytest.mark.parametrize(
    ("count", "text"),
    [(1, "1"), (344_999, "340,000"), (126 * 10**21, "1.3e23"), (10**400, "1.0e400")],
    ids=["one", "large", "huge", "beyond a float"],
)
def test_space_rounds_an_estimate_and_shortens_a_long_list(cli, monkeypatch, count, text):
    knob = Knob("out.task.i0", tuple(range(1, 100)), 40, "elements of this axis in one task")
    monkeypatch.setattr(Space, "count", lambda _: Count(count, False, (knob,), ()))
    out = cli("space", TEXT).out
    assert f"about {text} configs" in out and " 1 2 3 ... [40] ... 98 99 " in out


def test_a_space_that_takes_too_long_to_count_is_estimated(monkeypatch):
    knobs = [Knob(name, tuple(range(30)), 0, "") for name in "abc"]
    space = Grid(knobs, {"a is at most b": lambda config: config["a"] <= config["b"]})
    monkeypatch.setattr("time.process_time", itertools.count().__next__)
    count = space.count(seconds=2000)
    assert not count.exact and count.configs == pytest.approx(465 * 30, rel=0.05)


def test_a_schedule_gives_each_stages_formula_and_source_line(cli, tmp_path):
    (tmp_path / "mine.py").write_text(MODULE)
    out = cli("show", "scores(f32[8,16], f32[24,16])", "--module", "mine.py").out
    assert "stage sum (the reduction in qk)" in out
    product = re.search(r"# sum\[i0, i1\] = total over k of (\S+)\[i0, k\] \* (\S+)\[i1, k\]", out)
    for read, source in zip(product.groups(), "qk", strict=True):
        assert read == source or f"# {read}[i0, i1] = {source}[i0, i1]" in out
    assert "# mine.py:7: qk = te.compute(" in out and "# mine.py:8: return qk - te.max(" in out


def test_coverage_gates_only_when_asked(cli, tmp_path):
    good, bad = save_model(tmp_path / "good.onnx"), save_model(tmp_path / "bad.onnx", "Det")
    cases = [(good, "--shape", "n=2"), (bad, "--shape", "n=2"), (bad, "--json"), (good,)]
    assert [cli("coverage", *case).code for case in cases] == [0, 0, 0, 0]
    assert [cli("coverage", *case, "--strict").code for case in cases] == [0, 1, 1, 1]
    assert cli("coverage", "--strict").code == 2


def test_a_name_cannot_steer_the_terminal_or_the_page(cli, tmp_path):
    save_model(tmp_path / "net.onnx", name=f"x{ESCAPE}")
    (tmp_path / "job.toml").write_text(
        f'name = {json.dumps(ESCAPE)}\ndb = "t.db"\nreport = "r.html"\ntrials_per_night = 0\n'
        'models = [{model = "net.onnx", shapes = {n = 2}}]\n'
    )
    runs = [("nightly", "job.toml"), ("nightly", "job.toml", "--dry-run"), ("bench", "net.onnx")]
    texts = [done.out + done.err for done in (cli(*arguments) for arguments in runs)]
    for text in (*texts, (tmp_path / "r.html").read_text()):
        assert r"\x1b]0;title\x07" in text and not {*text} & {"\x1b", "\x07"}


def test_a_lack_of_memory_is_one_line(cli, monkeypatch):
    monkeypatch.setattr(Space, "count", lambda _: bytearray(1 << 60))
    code, _, err = cli("space", TEXT)
    assert (code, err) == (
        2,
        "autotune: this command needs more memory than this process may use.\n",
    )


def test_show_names_the_bucket_whose_config_it_prints(cli):
    assert "default for sum(f32[17:64,50], axis=1) (" in cli("show", "sum(f32[37,50], axis=1)").err
