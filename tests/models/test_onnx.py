import threading
import warnings
import weakref

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import autotune
from autotune.compiler.graph import ir
from autotune.models.names import layer_names
from autotune.models.network import tunable
from tests.models.freeze_tflite import f
from tests.models.support import assert_same, interpreted


@pytest.fixture
def saved(tmp_path):
    def save(text, opset=17, **weights):
        model = onnx.parser.parse_model(
            f'<ir_version: 9, opset_import: ["": {opset}, "own": 1]> {text}'
        )
        model.graph.initializer.extend(map(numpy_helper.from_array, weights.values(), weights))
        onnx.save(model, tmp_path / "net.onnx")
        return tmp_path / "net.onnx"

    return save


def exported(tmp_path, module, *inputs, **how):
    torch = pytest.importorskip("torch")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, inputs, path := tmp_path / "net.onnx", dynamo=False, **how)
    return path


def assert_matches(path, module, *inputs):
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        expected = module(*inputs)
    found = autotune.load_model(path).run(*inputs)
    assert all(isinstance(each, torch.Tensor) for each in found)
    expected = expected if isinstance(expected, tuple) else [expected]
    assert_same([t.numpy() for t in found], [t.numpy() for t in expected], 1e-4, 1e-4)


DENSE = (
    "g (float[n,4] x, float[n,1] scale) => (float[n,3] y) { p = MatMul(x, w)  y = Mul(p, scale) }"
)


def test_free_extents_come_from_shapes_or_from_the_first_run(saved):
    path, (x, scale) = saved(DENSE, w=(w := f(4, 3))), (f(5, 4), f(5, 1))
    for shapes in (None, {"n": 5}, {"x": (5, 4)}, {"n": 2}):
        model = autotune.load_model(path, shapes=shapes)
        assert bool(model._builds._builds) == bool(shapes)
        assert (model.inputs, model.outputs) == (["x", "scale"], ["y"])
        for found in (
            model.run(x, scale),
            model.run(x, scale=scale),
            model.run({"scale": scale, "x": x}),
        ):
            assert_same(found, [x @ w * scale])
    assert_same(model.run(np.asfortranarray(x), scale.tolist()), [x @ w * scale])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: m.run(f(2, 4)), "takes 2 input"),
        (lambda m: m.run(f(2, 4), scael=f(2, 1)), "Did you mean 'scale'"),
        (lambda m: m.run(f(2, 4), x=f(2, 4)), "given twice"),
        (lambda m: m.run(f(2, 4).astype("f8"), f(2, 1)), "not float64"),
        (lambda m: m.run(f(2, 5), f(2, 1)), r"x: f32\[n,4\]"),
        (lambda m: m.run(f(2, 4), f(3, 1)), "do not broadcast"),
    ],
)
def test_wrong_inputs_are_named(saved, call, words):
    with pytest.raises(autotune.Error, match=words):
        call(autotune.load_model(saved(DENSE, w=f(4, 3))))


def test_outputs_are_the_callers_own_even_from_several_threads(saved):
    path = saved(
        "g (float[64] x) => (float[64] a, float[64] b, float[64] c, float[64] d, float[2] e) {"
        "t = Exp(x)  s = ReduceSum(t)  a = Div(t, s)  b = Identity(a) "
        "c = Identity(x)  d = Neg(t)  e = Identity(w) }",
        w=f(2),
    )
    model, inputs, results = autotune.load_model(path), [f(64) for _ in range(4)], {}

    def work(n):
        results[n] = [model.run(inputs[n]) for _ in range(200)]

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        [*map(step, threads)]
    for n, x in enumerate(inputs):
        expected = interpreted(path, [x])
        assert all(np.allclose(found[0], expected[0]) for found in results[n])
        arrays = [x, *results[n][0], *results[n][1]]
        assert all(a.flags.writeable for a in arrays)
        assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


def test_a_transposed_output_is_named_after_its_node(saved):
    path = saved(
        """g (float[1,4,5,5] x) => (float[1,8,5,5] y, float[1,8,5,5] z) {
        y = Conv(x, w)  z = Conv(y, v) }""",
        w=f(8, 4, 1, 1),
        v=f(8, 8, 1, 1),
    )
    assert {name[0] for name in layer_names(tunable(path, {})).values()} == {"y", "z"}


def test_a_model_of_one_chain_runs_directly_with_its_inputs_and_shapes_in_order(saved, monkeypatch):
    path = saved(
        """g (float[2,3] a, float[3] b) => (float[6] y, float[2,3] z) {
        d = Sub(b, a)  y = Reshape(d, flat)  z = Softmax(a) }""",
        flat=np.array([6]),
    )
    model, inputs = autotune.load_model(path), [f(2, 3), f(3)]
    with monkeypatch.context() as patch:
        patch.setattr(model.backend, "put", None)  # which any other path would call
        first, second = (model.run(*inputs) for _ in range(2))
    monkeypatch.setattr(model._last.build.executor, "_only_segment", None)
    assert [y.tobytes() for y in model.run(*inputs)] == [y.tobytes() for y in first]
    assert model._last.build.is_plain and not any(map(np.shares_memory, first, second))
    powers = np.exp(inputs[0])
    for flat, softmax in (first, second):
        np.testing.assert_array_equal(flat, (inputs[1] - inputs[0]).ravel(), strict=True)
        np.testing.assert_allclose(softmax, powers / powers.sum(1, keepdims=True), 1e-5)


@pytest.mark.parametrize("shapes", [None, {"n": 5}])
def test_a_dropped_model_frees_its_buffers_without_the_garbage_collector(saved, shapes):
    model = autotune.load_model(saved(DENSE, w=f(4, 3)), shapes=shapes)
    model.run(f(5, 4), f(5, 1))
    executor = weakref.ref(model._last.build.executor)
    del model
    assert executor() is None


def test_unsupported_operators_are_listed_with_their_nodes_and_the_rest_is_tunable(saved):
    path = saved("""g (float[3,3] x) => (float y) {
        [first] d = Det(x)  e = Add(x, d)  m = ReduceMax(e)  [second] o = own.Odd(m)  p = Exp(o)
        [third] y = DFT(p) }""")
    with pytest.raises(autotune.Error) as caught:
        autotune.load_model(path)
    lines = str(caught.value).splitlines()[1:]
    assert [(line.split()[0], line.split()[-1]) for line in lines] == [
        ("Det:", "'first'"),
        ("own.Odd:", "'second'"),
        ("DFT:", "'third'"),
    ]
    assert [w.name for w in tunable(path, {}).calls] == ["fused_add_max"]


def test_an_old_opset_is_read_only_where_it_means_the_same(saved):
    assert_same(
        autotune.load_model(saved("g (float[2] x) => (float[2] y) { y = Abs(x) }", 7)).run([1, -2]),
        [np.float32([1, 2])],
    )
    with pytest.raises(ValueError, match="Clip: opset 7 is before 11"):
        autotune.load_model(saved("g (float[2] x) => (float[2] y) { y = Clip<min=0.0>(x) }", 7))


def test_opset_11_takes_axes_as_attributes_and_flattens_for_softmax(saved):
    path = saved(
        """g (float[2,3,4] x) => (float[2,1,3,4] y, float[2,4] z) {
        s = Softmax(x)  y = Unsqueeze<axes=[1]>(s)  a, b = Split<axis=1, split=[1,2]>(x)
        t = ReduceSum<axes=[1]>(b)  z = Squeeze<axes=[1]>(t) }""",
        11,
    )
    powers = np.exp(x := f(2, 3, 4))
    expected = (powers / powers.sum((1, 2), keepdims=True))[:, None], x[:, 1:].sum(1)
    assert_same(autotune.load_model(path).run(x), expected)


def test_local_functions_take_attributes_by_reference(saved):
    path = saved("""g (float[5] x) => (float[5] y) { a = own.Leaky<slope=0.5>(x)  y = own.Leaky(a) }
        <domain: "own", opset_import: ["": 17]>
        Leaky <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }""")
    assert_same(autotune.load_model(path).run(x := f(5)), [np.where(x < 0, x / 8, x)])


def test_a_long_loop_captures_outer_values_and_needs_no_stack(saved):
    path = saved("""g (int64 n, float[3] x, float[3] step) => (float[3] y) {
        double = Add(step, step)
        y = Loop(n, , x) <body = b (int64 i, bool go, float[3] v) => (bool on, float[3] w) {
            on = Identity(go)  two = Constant<value_int=2>()  r = Mod(i, two)  odd = Cast<to=9>(r)
            w = If(odd) <then_branch = t () => (float[3] a) { a = Add(v, double) },
                         else_branch = e () => (float[3] b) { b = Sub(v, step) }> }> }""")
    functions = tunable(path, {}).module.functions
    assert not any(set(ir.free(own)) - {each.var for each in functions} for own in functions)
    model = autotune.load_model(path)
    for iterations, gain in ((0, 0), (1, -1), (5000, 2500)):
        assert_same(model.run(iterations, [0, 1, 2], [1, 1, 1]), [np.float32([0, 1, 2]) + gain])


def test_sequences_inside_a_model(saved):
    path = saved("""g (float[3,2] x) => (float[2,3] y, int64 n, float[2] z) {
        zero = Constant<value_int=0>()  parts = SplitToSequence<keepdims=0>(x)
        first = SequenceAt(parts, zero)  rest = SequenceErase(parts, zero)
        turned = SequenceInsert(rest, first)  y = ConcatFromSequence<axis=1, new_axis=1>(turned)
        none = SequenceEmpty()  n = SequenceLength(none)
        one = SequenceConstruct(first)  z = ConcatFromSequence<axis=0>(one) }""")
    assert_same(autotune.load_model(path).run(x := f(3, 2)), [x[[1, 2, 0]].T, np.array(0), x[0]])


def test_external_data_is_read_only_from_the_models_folder(saved, tmp_path):
    model = onnx.load(saved(DENSE, w=(w := f(4, 3))))
    (folder := tmp_path / "model").mkdir()
    onnx.save(
        model,
        path := folder / "net.onnx",
        save_as_external_data=True,
        location="w.bin",
        size_threshold=0,
    )
    assert_same(autotune.load_model(path).run(x := f(2, 4), [[1], [1]]), [x @ w])
    (tmp_path / "w.bin").write_bytes(w.tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    (folder / "short.bin").write_bytes(w.tobytes()[:-1])
    faults = dict.fromkeys(
        ["../w.bin", str(tmp_path / "w.bin"), "link.bin"], "outside the model's folder"
    )
    for location, words in (faults | {"short.bin": "truncated", "none.bin": "not beside"}).items():
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(autotune.Error, match=words):
            autotune.load_model(path)


def test_a_damaged_file_gives_one_of_our_errors_or_a_model(saved):
    path, rng, refused = saved(DENSE, w=f(4, 3)), np.random.default_rng(0), 0
    whole = path.read_bytes()
    for attempt in range(300):
        damaged = bytearray(whole[: attempt + 1] if attempt < 100 else whole)
        damaged[rng.integers(len(damaged))] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            tunable(path, {"n": 2})
        except autotune.Error:
            refused += 1
    assert 100 < refused < 300


def test_a_residual_network_from_pytorch(tmp_path):
    torch = pytest.importorskip("torch")
    from benchmarks.exports import resnet

    module, image = resnet([1, 1], 8), torch.from_numpy(f(2, 3, 20, 20))
    assert_matches(exported(tmp_path, module, image), module, image)


def test_a_transformer_from_pytorch_with_a_free_length(tmp_path):
    torch = pytest.importorskip("torch")
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
    module, ids = (
        torch.nn.Sequential(torch.nn.Embedding(50, 16), layer).eval(),
        torch.arange(7)[None],
    )
    path = exported(tmp_path, module, ids, input_names=["ids"], dynamic_axes={"ids": {1: "tokens"}})
    assert_matches(path, module, ids)
    with pytest.raises(IndexError):
        autotune.load_model(path).run(ids + 44)


def test_scripted_loops_from_pytorch(tmp_path):
    torch = pytest.importorskip("torch")
    from benchmarks.exports import scripted_loop

    module, inputs = scripted_loop(8), (torch.from_numpy(f(5, 8)), torch.tensor(9))
    assert_matches(exported(tmp_path, module, *inputs), module, *inputs)


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_images_stay_channels_last_and_a_wide_window_takes_winograds_transforms(saved, target):
    text = """g (float[1,3,7,8] x) => (float[1,48,3,4] y) {
        a = Conv(x, v)  b = Relu(a)  c = Conv<pads = [1, 0, 1, 2]>(b, w, bias)  d = Add(c, a)
        y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d)
    }"""
    path, x = saved(text, v=f(48, 3, 1, 1), w=f(48, 48, 3, 3) / 20, bias=f(48)), f(1, 3, 7, 8)
    names = [own.name.removeprefix("fused_") for own in tunable(path, {}).calls]
    assert ["transpose" in name for name in names] == [True, *[False] * (len(names) - 2), True]
    assert "winograd_input" in names
    expected = onnxruntime.InferenceSession(path).run(None, {"x": x})
    assert_same(autotune.load_model(path, target=target).run(x), expected, 1e-4, 1e-4)
