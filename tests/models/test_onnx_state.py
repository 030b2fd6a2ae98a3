"""ONNX's recurrent and random operators, and sizes that come from data, beside ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import autotune
from tests.models.freeze_tflite import In
from tests.models.support import assert_same
from tests.models.test_onnx_quantized import saved

RNG = np.random.default_rng(0)
TIME, BATCH, WIDTH, UNITS = 6, 3, 5, 4


def f(*shape):
    return RNG.standard_normal(shape, np.float32)


def one_node(path, kind, operands, outputs=1, **attributes):
    named = {f"x{place}": own for place, own in enumerate(operands) if own is not None}
    names = ["" if own is None else f"x{place}" for place, own in enumerate(operands)]
    results = [f"y{place}" for place in range(outputs)]
    inputs = {name: own.array for name, own in named.items() if isinstance(own, In)}
    constants = {name: own for name, own in named.items() if name not in inputs}
    node = helper.make_node(kind, names, results, **attributes)
    return saved(path / "net.onnx", [node], inputs, constants, results), inputs


def agree(path, *runs):
    model, session = autotune.load_model(path), onnxruntime.InferenceSession(path)
    for inputs in runs:
        assert_same(model.run(inputs), session.run(None, inputs), 1e-4, 1e-4)
    return model


@pytest.mark.parametrize(
    ("kind", "gates", "attributes"),
    [
        ("RNN", 1, {"activations": ["LeakyRelu", "Softsign"], "activation_alpha": [0.3]}),
        ("GRU", 3, {"linear_before_reset": 1, "clip": 1.5}),
        ("GRU", 3, {}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"input_forget": 1, "clip": 1.5}),
    ],
)
def test_a_recurrent_layer_with_all_its_operands(kind, gates, attributes, tmp_path):
    weights = [f(2, gates * UNITS, WIDTH), f(2, gates * UNITS, UNITS), f(2, 2 * gates * UNITS)]
    more = [In(f(2, BATCH, UNITS)), f(2, 3 * UNITS)] if kind == "LSTM" else []
    operands = [In(f(TIME, BATCH, WIDTH)), *weights, In(np.int32([6, 0, 4])), f(2, BATCH, UNITS)]
    attributes = {"direction": "bidirectional", "hidden_size": UNITS, **attributes}
    agree(*one_node(tmp_path, kind, operands + more, 3 if more else 2, **attributes))


@pytest.mark.parametrize("length", [-1, TIME + 1])
def test_a_length_beyond_the_sequence_is_an_error(length, tmp_path):
    operands = [In(f(TIME, 1, WIDTH)), f(1, UNITS, WIDTH), f(1, UNITS, UNITS), None]
    path, inputs = one_node(tmp_path, "RNN", [*operands, In(np.int32([length]))], hidden_size=UNITS)
    with pytest.raises(IndexError):
        autotune.load_model(path).run(inputs)


def test_an_axis_that_is_an_input_passes_coverage(cli, tmp_path):
    path, inputs = one_node(tmp_path, "CumSum", [In(f(4, 9)), In(np.array(1))])
    agree(path, inputs)
    assert cli("coverage", path, "--strict").code == 0


def test_a_night_tunes_the_build_for_a_size_in_the_data(cli, tmp_path):
    path, inputs = one_node(tmp_path, "NonZero", [In(np.float32([0, 0, 3, 0]))])
    autotune.load_model(path, None, record_misses=tmp_path / "misses").run(inputs)
    autotune.Library(None, record_misses=tmp_path / "misses").flush()
    (job := tmp_path / "job.toml").write_text('db="a.db"\nmisses=["misses"]\ntrials_per_night=1')
    assert cli("nightly", job).code == 0
    assert autotune.load_model(path, tmp_path / "a.db", strict=True).run(inputs)[0].tolist() == [
        [2]
    ]


def freed(path, *axes):
    """With these axes of the first input free."""

    model = onnx.load(path)
    for axis in axes:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"n{axis}"
    onnx.save(model, path)
    return path


def test_one_build_of_an_lstm_serves_a_range_of_lengths(tmp_path):
    operands = [In(f(TIME, 1, WIDTH)), f(1, 4 * UNITS, WIDTH), f(1, 4 * UNITS, UNITS)]
    path, _ = one_node(tmp_path, "LSTM", operands, hidden_size=UNITS, direction="reverse")
    model = agree(freed(path, 0), *({"x0": f(count, 1, WIDTH)} for count in (1100, 2000, 4096)))
    assert len(model._builds._builds) == 1


def test_scan_takes_and_stacks_along_any_axis_and_direction(tmp_path):
    nodes = [
        helper.make_node("Sub", ["row", "old"], ["new"]),
        helper.make_node("Neg", ["new"], ["z"]),
    ]
    given, results = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [3]) for name in names]
        for names in (("old", "row"), ("new", "z"))
    )
    ways = {
        f"scan_{side}_{what}": [1]
        for side in ("input", "output")
        for what in ("axes", "directions")
    }
    body = helper.make_graph(nodes, "body", given, results)
    agree(
        *one_node(
            tmp_path, "Scan", [In(f(3)), In(f(3, 7))], 2, body=body, num_scan_inputs=1, **ways
        )
    )


def test_masked_values_flow_on_with_any_count(tmp_path):
    nodes = [
        helper.make_node("Greater", ["x", "zero"], ["mask"]),
        helper.make_node("NonZero", ["mask"], ["where"]),
        helper.make_node("Transpose", ["where"], ["pairs"]),
        helper.make_node("GatherND", ["x", "pairs"], ["values"]),
        helper.make_node("CumSum", ["values", "axis"], ["totals"]),
        helper.make_node("ScatterND", ["x", "pairs", "totals"], ["y"]),
    ]
    constants = {"zero": np.float32(0), "axis": np.int64(0)}
    path = saved(tmp_path / "net.onnx", nodes, {"x": f(50, 60)}, constants, ["y", "values"])
    counts = (7, 0, 1, 900, 2, 3000, 1500, 0)
    arrays = (np.where(RNG.permutation(3000) < n, 1, -1) * (1 + abs(f(3000))) for n in counts)
    model = agree(path, *({"x": own.astype("f4").reshape(50, 60)} for own in arrays))
    assert len(model._builds._builds) == 4


def test_a_range_and_a_top_k_may_take_their_sizes_from_the_data(tmp_path):
    path, _ = one_node(tmp_path, "Range", [np.float32(1), In(np.float32(9)), np.float32(0.5)])
    agree(path, *({"x1": np.array(end, "f4")} for end in (9, 1.2, -3, 70)))
    path, inputs = one_node(tmp_path, "TopK", [In(np.round(f(3, 200) * 9)), In(np.int64([3]))], 2)
    agree(path, *(inputs | {"x1": np.int64([k])} for k in (3, 150, 200)))


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_a_top_k_of_a_long_axis_compares_no_pairs(dtype, tmp_path):
    x = (f(100_000, 2) * 500).astype(dtype)
    agree(*one_node(tmp_path, "TopK", [In(x), np.int64([3000])], 2, axis=0, largest=dtype == "f4"))


def test_suppression_of_many_classes(tmp_path):
    boxes, limits = RNG.random((2, 300, 4), np.float32), [np.int64([20]), *np.float32([[0.3], [1]])]
    path, inputs = one_node(tmp_path, "NonMaxSuppression", [In(boxes), In(f(2, 7, 300)), *limits])
    agree(path, inputs, inputs | {"x1": inputs["x1"] - 99})


@pytest.mark.parametrize(
    ("kind", "attributes", "moments"),
    [
        ("RandomNormal", {"shape": [200, 201], "mean": 3.0, "scale": 2.0}, (3, 2)),
        ("RandomNormalLike", {"dtype": TensorProto.DOUBLE}, (0, 1)),
        ("RandomUniform", {"shape": [200, 201], "low": -1.0, "high": 5.0}, (2, 3**0.5)),
        ("RandomUniformLike", {}, (0.5, 12**-0.5)),
        ("Bernoulli", {}, (0.25, 0.1875**0.5)),
        ("Multinomial", {"sample_size": 200}, (100, (201**2 - 1) ** 0.5 / 12**0.5)),
    ],
)
def test_random_numbers_have_their_moments_and_go_on_from_a_seed(
    kind, attributes, moments, tmp_path
):
    operands = [] if "shape" in attributes else [In(np.full((200, 201), 0.25, "f4"))]
    path, inputs = one_node(tmp_path, kind, operands, seed=5.0, **attributes)
    model, (theirs,) = (
        autotune.load_model(path),
        onnxruntime.InferenceSession(path).run(None, inputs),
    )
    (first,), (second,) = model.run(inputs), model.run(inputs)
    assert (first.dtype, first.shape) == (theirs.dtype, theirs.shape)
    np.testing.assert_allclose((first.mean(), first.std()), moments, atol=0.02 * moments[1])
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.03
    np.testing.assert_array_equal(autotune.load_model(path).run(inputs)[0], first)


def test_with_no_seed_each_model_draws_other_numbers(tmp_path):
    path, _ = one_node(tmp_path, "RandomUniform", [], shape=[8])
    assert not np.array_equal(*(autotune.load_model(path).run() for _ in range(2)))


def test_two_counts_that_must_be_equal_become_one_extent(tmp_path):
    nodes = [
        helper.make_node("Compress", [name, f"{name}_mask"], [f"{name}_kept"]) for name in "ab"
    ]
    nodes.append(helper.make_node("Add", ["a_kept", "b_kept"], ["y"]))

    def inputs(count):
        masks = {f"{name}_mask": RNG.permutation(40) < count for name in "ab"}
        return {"a": f(40), "b": f(40)} | masks

    model = agree(saved(tmp_path / "net.onnx", nodes, inputs(0), {}, ["y"]), inputs(5))
    builds = len(model._builds._builds)
    assert model.run(inputs(31))[0].shape == (31,) and len(model._builds._builds) == builds
    with pytest.raises(ValueError, match="do not broadcast"):
        model.run(inputs(7) | {"b_mask": np.arange(40) < 9})


@pytest.mark.soak
def test_a_piper_voice_agrees_with_onnx_runtime():
    hub = pytest.importorskip("huggingface_hub")
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    fixed = {"scales": np.float32([0, 1, 0])}
    runs = (
        {"input": RNG.integers(1, 120, (1, n)), "input_lengths": np.array([n])} for n in (40, 55)
    )
    agree(hub.hf_hub_download("rhasspy/piper-voices", name), *(own | fixed for own in runs))
