import os
from pathlib import Path

import numpy as np
import pytest

import autotune
from autotune.compiler.graph import ir
from autotune.compiler.graph.importers import importer_of, open_model
from autotune.compiler.graph.importers.tflite.table import REASONS
from autotune.models.network import Network, tunable
from autotune.models.shapes import input_types
from tests.models import test_stablehlo, test_tflite_state
from tests.models.flatbuffers_by_hand import Graph, written
from tests.models.freeze_tflite import FOLDER, by_litert, f, i
from tests.models.support import assert_same, interpreted
from tests.support import in_soak

CASES = sorted(path.stem for path in FOLDER.glob("*.tflite"))
STORED = np.load(FOLDER / "litert.npz")
PUBLIC = sorted(
    Path(os.environ.get("AUTOTUNE_MODELS", FOLDER / "none")).absolute().glob("*.tflite")
)


IN_OTHER_FILES = {"QUANTIZE", *test_stablehlo.KINDS, *test_tflite_state.KINDS}


def frozen(name):
    sides = (
        [STORED[key] for key in STORED if key.startswith(f"{name} {side} ")]
        for side in ("in", "out")
    )
    return FOLDER / f"{name}.tflite", *sides


def saved(tmp_path, *graphs, **how):
    (path := tmp_path / "net.tflite").write_bytes(written(*graphs, **how))
    return path


@pytest.mark.parametrize("name", CASES)
def test_a_frozen_file_matches_litert(name):
    path, inputs, expected = frozen(name)
    assert_same(interpreted(path, inputs), expected)
    assert_same(autotune.load_model(path).run(*inputs), expected)


@pytest.mark.parametrize("name", ["conv_2d.1", "gather.2", "if.2", "topk_v2.1", "while.1"])
def test_a_frozen_file_on_each_target(name, target):
    path, inputs, expected = frozen(name)
    assert_same(autotune.load_model(path, target=target).run(*inputs), expected)


def test_a_gpu_uses_its_memory_again_and_checks_indices(fake_cuda):
    path, inputs, expected = frozen("while.1")
    model = autotune.load_model(path, target="cuda")
    assert_same(model.run(*inputs), expected)
    blocks = sum(map(len, model.backend._spare.values()))
    assert_same(model.run(*inputs), expected)
    assert sum(map(len, model.backend._spare.values())) <= blocks + 4
    with pytest.raises(IndexError, match="outside its axis"):
        model.run(i([40]), *inputs[1:])


def test_just_the_operators_with_a_frozen_file_are_called_supported():
    table = importer_of("tflite").coverage()
    assert len(table) > 200
    claimed = {name for name, support in table.items() if support.status != "not"}
    assert claimed == {name.partition(".")[0].upper() for name in CASES} | IN_OTHER_FILES
    assert sum(support.status == "supported" for support in table.values()) >= 180
    assert {name for name in table if name not in claimed} == REASONS.keys()
    for name in CASES:
        assert name.partition(".")[0].upper() in open_model(frozen(name)[0]).operators


@pytest.mark.parametrize(
    "path",
    [in_soak(p) if p.stat().st_size > 500_000 else p for p in PUBLIC if "quant" not in p.name],
    ids=lambda p: p.stem,
)
def test_a_public_model_matches_litert(path):
    pytest.importorskip("ai_edge_litert")
    types = input_types(open_model(path).inputs, {})
    inputs = [
        f(*t.shape) if t.dtype.is_float else np.full(t.shape, 5, t.dtype.numpy) for t in types
    ]
    assert_same(
        autotune.load_model(path).run(*inputs), by_litert(path.read_bytes(), inputs), 1e-4, 1e-4
    )


def test_a_decoding_loop_is_lifted_tuned_and_run(db):
    path, inputs, expected = frozen("while.1")
    network = tunable(path, {})
    functions = network.module.functions
    assert len(functions) == 4 and not any([*ir.local_functions(own.body)] for own in functions)
    inside = {
        w.key: n for w, n in network.calls.items() if "matmul" in w.name or "argmax" in w.name
    }
    assert list(inside.values()) == [6, 6, 6]
    result = autotune.tune(path, trials=len(network.calls) + 4, db=db)
    assert len(result.trials) == len(network.calls) + 4
    assert result.buckets.keys() == {w.key for w in network.calls}
    assert not autotune.tune(path, trials=len(result.trials), db=db).trials
    model = autotune.load_model(path, db=db)
    assert {layer.choice["origin"] for layer in model._builds._builds[0].executor.layers} == {
        "tuned"
    }
    assert_same(model.run(*inputs), expected)


def test_all_that_cannot_run_is_listed_at_once_and_the_rest_is_tunable(tmp_path):
    graph, bytes_ = Graph(), np.ones((4, 21), "u1")
    scores = graph.op("LOGISTIC", graph.input(bytes_, scale=[0.5]), out=bytes_)
    graph.tensors[scores] |= {"Name": "scores"}
    odd = graph.op("MyOwn", graph.op("REAL", graph.input(f(8)), out=f(8)), out=f(8))
    results = (
        graph.op("ARG_MAX", scores, i(1), out="i8"),
        graph.op("EXP", odd),
        graph.op("ABS", odd, version=99),
    )
    with pytest.raises(autotune.Error) as caught:
        autotune.load_model(path := saved(tmp_path, graph.giving(*results)))
    for words in (
        "its tensor 'scores' has no scale, or one of 0. At 'scores'",
        "REAL: it is not supported: no kernel has complex numbers",
        "CUSTOM MyOwn",
        "version 99",
    ):
        assert words in str(caught.value)
    assert [str(w) for w in tunable(path, {}).calls] == [
        "argmax(u8[4,21], axis=1)",
        "fused_exp(f32[8])",
    ]


def test_a_shape_may_come_from_the_data(tmp_path):
    graph, data = Graph(), f(6)
    graph.giving(graph.op("RESHAPE", graph.input(data), graph.input(i(2, 3))))
    model = autotune.load_model(saved(tmp_path, graph))
    for shape in ((2, 3), (-1, 1), (2, 3), (1, 6)):
        assert_same(model.run(data, i(*shape)), [data.reshape(shape)])
    with pytest.raises(ValueError, match=r"RESHAPE: f32\[6\] cannot take the shape \[4, 4\]"):
        model.run(data, i(4, 4))


def test_a_free_batch_takes_any_size_and_inputs_have_their_signatures_names(tmp_path):
    graph, weight = Graph(), f(5, 4)
    data = graph.input(f(1, 4), ShapeSignature=[-1, 4], Name="serving:0")
    graph.giving(graph.op("FULLY_CONNECTED", data, weight, None))
    model = autotune.load_model(saved(tmp_path, graph, aliases={"image": data}))
    for batch in (f(1, 4), f(7, 4), f(0, 4)):
        assert_same(model.run(image=batch), [batch @ weight.T])
    with pytest.raises(ValueError, match=r"serving:0: f32\[\?,4\], not of the shape \[2, 5\]"):
        model.run(f(2, 5))


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    graph = Graph()
    inputs = graph.input(np.array(True)), graph.input(f(2))
    graph.giving(graph.op("IF", *inputs, ThenSubgraphIndex=0, ElseSubgraphIndex=0))
    graph.operators[0][2].insert(0, inputs[0])
    with pytest.raises(autotune.Error, match="nested at most"):
        autotune.load_model(saved(tmp_path, graph))


def test_sizes_are_checked_before_anything_is_allocated(tmp_path):
    graph = Graph()
    graph.giving(graph.op("EXP", graph.tensor((1 << 20, 1 << 20), "f4", bytes(16))))
    with pytest.raises(autotune.Error, match="has 16 bytes"):
        autotune.load_model(saved(tmp_path, graph))
    graph = Graph()
    graph.giving(graph.op("FILL", i(1 << 24, 1 << 24), graph.input(f())))
    with pytest.raises(MemoryError, match="arrays need"):
        autotune.load_model(saved(tmp_path, graph))


@pytest.mark.parametrize("name", ["conv_2d.1", "fully_connected.3", "while.1"])
def test_a_damaged_file_gives_one_of_our_errors_or_a_model(name, tmp_path):
    whole, rng, path = frozen(name)[0].read_bytes(), np.random.default_rng(0), tmp_path / "n.tflite"
    for end in range(0, len(whole) - 16, len(whole) // 40):
        path.write_bytes(whole[:end])
        with pytest.raises(autotune.Error, match=r"truncated|no TFLite"):
            open_model(path)
    refused = 0
    for _ in range(60):
        damaged = bytearray(whole)
        for place in rng.integers(0, len(whole), 4):
            damaged[place] = rng.choice([0, 1, 127, 255])
        path.write_bytes(damaged)
        try:
            source = open_model(path)
            Network(source, input_types(source.inputs, {}))
        except autotune.Error:
            refused += 1
    assert 0 < refused < 60


def test_a_free_length_whose_stored_value_is_too_short_waits_for_the_first_run(tmp_path):
    graph, steps = Graph(), {"Padding": 1, "StrideH": 1, "StrideW": 1}
    data = graph.input(f(1, 1, 1, 1), ShapeSignature=[1, 1, -1, 1])
    graph.giving(graph.op("MAX_POOL_2D", data, FilterHeight=1, FilterWidth=4, **steps))
    model = autotune.load_model(saved(tmp_path, graph))
    assert_same(model.run(x := f(1, 1, 4, 1)), [x.max(keepdims=True)])
