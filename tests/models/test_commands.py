import json
import shutil

import pytest

import autotune
from tests.models.flatbuffers_by_hand import Graph, written
from tests.models.freeze_tflite import FOLDER, f, i


@pytest.fixture
def net(tmp_path):
    """A dense layer and an argmax, for any batch."""
    graph = Graph()
    scores = graph.op(
        "FULLY_CONNECTED",
        graph.input(f(1, 64), ShapeSignature=[-1, 64], Name="x"),
        f(48, 64),
        f(48),
    )
    graph.tensors[scores]["Name"] = "scores"
    (tmp_path / "Net.TFLite").write_bytes(
        written(graph.giving(scores, graph.op("ARG_MAX", scores, i(1), out="i8")))
    )
    return "Net.TFLite"


def test_tune_then_bench_through_a_log_and_roll_back(cli, net):
    tuned = json.loads(cli("tune", net, "--trials", 6, "--shape", "x=9x64", "--json").out)
    dense, argmax = sorted((row["workload"] for row in tuned["workloads"]), reverse=True)
    assert dense.startswith("fused_matmul_add(f32[9,64], const(f32[64,48]), f32[48])#")
    assert argmax == "argmax(f32[9,48], axis=1)"
    assert tuned["total_trials"] == len(tuned["trials"]) == 6
    assert "0 new trials, 6 in all" in cli("tune", net, "--trials", 6, "--shape", "x=[9, 64]").out
    assert cli("log", "export", "-o", "tuned.jsonl").code == 0
    timed = json.loads(cli("bench", net, "--db", "tuned.jsonl", "--shape", "x=9,64", "--json").out)
    assert [(own["workload"], own["origin"]) for own in timed["layers"]] == [
        (dense, "tuned"),
        (argmax, "tuned"),
    ]
    assert all(0 < own["seconds"] < 1 for own in (timed, *timed["layers"]))
    assert "scores" in cli("bench", net).out
    assert dense in cli("best", dense).out
    assert dense in cli("best", dense.partition("#")[0]).out
    for verb in ("show", "space", "bench"):
        assert "only its model defines" in cli(verb, dense).err
    assert all("is a model's file" in cli(verb, net).err for verb in ("show", "space", "best"))
    assert "unknown operator" not in cli("rollback", dense).err


def test_a_nightly_job_takes_models(cli, net, tmp_path):
    models = f'["{net}", {{model = "{net}", weight = 5, shapes = {{x = [4, 64]}}}}]'
    (tmp_path / "job.toml").write_text(f'db = "n.db"\nmodels = {models}\ntrials_per_night = 1\n')
    summary = json.loads(cli("nightly", "job.toml", "--json").out)
    assert summary["status"] == "success"
    assert sorted(own["weight"] for own in summary["workloads"]) == [1, 1, 5, 5]
    (tmp_path / "job.toml").write_text('db = "n.db"\nmodels = "gone.onnx"\n')
    assert "models[0]: cannot read" in cli("nightly", "job.toml").err


def test_coverage_of_the_formats_and_of_a_file(cli, tmp_path):
    tables = json.loads(cli("coverage", "--json").out)
    statuses = [tables["tflite"][name]["status"] for name in ("ADD", "LSTM", "REAL")]
    kinds = [tables["tflite"][name]["quantized"] for name in ("CONV_2D", "SOFTMAX", "REAL")]
    assert kinds == ["integers", "f32", "no"]
    assert tables["onnx"]["com.microsoft.MatMulNBits"]["status"] == "partly"
    assert statuses == ["supported", "partly", "not"]
    assert tables["onnx"]["Gemm"]["status"] == "supported"
    assert "Gemm" not in cli("coverage", "--format", "TFLite").out
    assert "It can be run." in cli("coverage", FOLDER / "while.1.tflite").out
    graph = Graph()
    (tmp_path / "odd.tflite").write_bytes(
        written(graph.giving(graph.op("REAL", graph.input(f(3)))))
    )
    report = json.loads(cli("coverage", "odd.tflite", "--json").out)
    assert report["runs"] is False
    assert report["operators"] == {"REAL": {"count": 1, "status": "not", "refused": 1}}
    assert cli("coverage", "odd.tflite").out.split()[5:8] == ["REAL", "1", "unsupported"]


@pytest.mark.parametrize("use", [autotune.load_model, autotune.tune])
def test_shapes_without_names_are_refused(net, use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(autotune.Error, match=r"a dict by name, such as \{'x'"):
        use(net, shapes=(9, 64))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["tune", "gone.tflite"], "cannot read gone.tflite: No such file"),
        (["bench", "wrong.onnx"], "it is no ONNX model"),
        (["coverage", "net.pb"], "ends in .tflite or .onnx"),
        (["tune", "net.bin"], "ends in .tflite or .onnx or .pt2"),
        (["export", "net.bin", "--name", "net"], "ends in .tflite or .onnx or .pt2"),
        (["export", "Net.TFLite", "--name", "net", "-o", "net.bin/c"], "'net.bin' is a file"),
        (["export", "Net.TFLite", "--name", "my-net"], "letters, digits or _"),
        (["bench", "Net.TFLite", "--target", "cpu:aarch64"], "Only an export can"),
        (["tune", "Net.TFLite", "--shape", "y=1"], "unknown input or extent 'y'"),
        (["tune", "Net.TFLite", "--shape", "x"], "a shape is like"),
        (["bench", "Net.TFLite", "--shape", "x=1,2"], "not of the shape [1, 2]"),
        (["tune", "sum(f32[9])", "--shape", "x=1"], "shapes are for a model"),
    ],
)
def test_bad_input_is_named_and_leaves_no_database(cli, net, tmp_path, arguments, words):
    shutil.copy(tmp_path / net, tmp_path / "wrong.onnx")
    shutil.copy(tmp_path / net, tmp_path / "net.bin")
    code, _, message = cli(*arguments)
    assert code == 2 and words in message
    assert not (tmp_path / "tuned.db").exists()
