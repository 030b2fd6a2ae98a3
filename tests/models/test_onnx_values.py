"""What ONNX operators give where a plain translation would be wrong."""

import itertools
import multiprocessing
import pickle
import threading

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

import autotune
from autotune.models.network import tunable
from autotune.records import read_bests
from tests.models.freeze_tflite import f
from tests.models.support import interpreted


def whole(*numbers):
    return np.array(numbers, "i8")


@pytest.fixture
def saved(tmp_path):
    """A file of these nodes, which give `y`. Its inputs are like `inputs`."""

    def save(nodes, inputs, weights=None, opset=22):
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": {opset}]> g () => () {{ {nodes} }}'
        )
        for name, x in inputs.items():
            kind = helper.np_dtype_to_tensor_dtype(x.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, kind, x.shape))
        for name, x in (weights or {}).items():
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(x), name))
        model.graph.output.append(helper.make_empty_tensor_value_info("y"))
        onnx.save(model, path := tmp_path / "net.onnx")
        return path

    return save


@pytest.fixture
def results(saved):
    """`y` from kernels, from the interpreter, and from folding with every input as a weight."""

    def each(nodes, weights=None, opset=22, **inputs):
        path = saved(nodes, inputs, weights, opset)
        found = [*autotune.load_model(path).run(inputs), *interpreted(path, [*inputs.values()])]
        return found + autotune.load_model(saved(nodes, {}, inputs | (weights or {}), opset)).run()

    return each


@pytest.fixture
def gives(results):
    def check(expected, nodes, weights=None, *, rtol=0, atol=0, **inputs):
        for y in results(nodes, weights, **inputs):
            assert (y.dtype, y.shape) == (expected.dtype, expected.shape)
            if y.dtype.kind in "iub":
                assert_array_equal(y, expected)
            else:
                assert_allclose(y.astype("f8"), expected.astype("f8"), rtol, atol)

    return check


def test_a_users_operator_does_not_replace_a_layer(gives):
    @autotune.operator
    def softmax(x, axis=-1):
        return x + 1

    @autotune.operator
    def sum(x, axis=None, keepdims=False):
        return x + 1

    x = np.zeros((2, 4), "f4")
    gives(x + 0.25, "y = Softmax(x)", x=x)
    gives(np.zeros((1, 1), "f4"), "y = ReduceSum(x)", x=x)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize(
    ("nodes", "value"),
    [
        ("p = AveragePool<kernel_shape=[300,299]>(x) q = LogSoftmax<axis=1>(p) y = Add(p, q)", 400),
        ("y = ReduceMean(x)", 400),
        ("y = ReduceL2(x)", None),
        ("y = LpPool<kernel_shape=[300,299]>(x)", None),
        ("p = LpNormalization<axis=2>(x) y = ReduceMax(p)", 300**-0.5),
    ],
)
def test_what_is_inside_an_operator_is_computed_in_f32(results, dtype, nodes, value):
    x = np.full((1, 1, 300, 300), 400 if value else 2, dtype)
    for y in results(nodes, x=x):
        assert y.dtype == dtype
        assert_allclose(y.astype("f8"), value or 600, 2**-7)


def test_an_attribute_is_not_rounded_to_f16(gives):
    x = np.float16([-(2**-10), -(2**-12)])
    gives(np.float16([-128, -32]), "y = LeakyRelu<alpha=131072.0>(x)", x=x)


def test_each_operator_rounds_its_result_even_when_fused(gives):
    x = np.float16([2048, 60000])
    gives(np.float16([0, 0]), "s = Add(x, one) y = Sub(s, x)", {"one": np.float16(1)}, x=x)
    gives(np.array([False, True]), "s = Add(x, x) y = IsInf(s)", x=x)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = LayerNormalization(x, row)",
        "y = InstanceNormalization(x, pair, zeros)",
        "y = GroupNormalization<num_groups=1>(x, pair, zeros)",
        "y = MeanVarianceNormalization<axes=[2]>(x)",
    ],
)
def test_a_norm_of_a_constant_row_is_zero(gives, nodes):
    x = np.full((3, 2, 333), 123456.7, "f4")
    gives(x * 0, nodes, {"row": f(333), "pair": f(2), "zeros": np.zeros(2, "f4")}, x=x)


def test_mean_variance_normalization_at_opset_12(gives):
    x = f(2, 3, 4, 5)
    expected = (x - x.mean((0, 2, 3), keepdims=True)) / x.std((0, 2, 3), keepdims=True)
    gives(expected, "y = MeanVarianceNormalization(x)", opset=12, atol=1e-5, x=x)


@pytest.mark.parametrize(("length", "scale"), [(100, 0.4), (90, 1.6), (50, 0.1), (320, 0.2)])
def test_nearest_resizing_takes_the_pixel_that_pytorch_takes(gives, length, scale):
    torch, x = pytest.importorskip("torch"), f(1, 1, length)
    expected = torch.nn.functional.interpolate(torch.from_numpy(x), scale_factor=scale).numpy()
    nodes = 'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s)'
    gives(expected, nodes, {"s": np.float32([1, 1, scale])}, x=x)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing_an_empty_axis_warns_of_nothing(gives, mode):
    nodes, scales = f'y = Resize<mode="{mode}">(x, , s)', np.float32([1.5, 2])
    gives(np.ones((0, 6), "f4"), nodes, {"s": scales}, x=np.ones((0, 3), "f4"))


def test_integer_operands_stay_exact(gives):
    x = whole(3, -7, 1, -1)
    gives(whole(3**39, -(7**21), 1, -1), "y = Pow(x, n)", x=x, n=whole(39, 21, -5, -3))
    gives(np.int32([50_000 * 13]), "y = ReduceL2(x)", x=np.int32([5, 12]) * 50_000)
    gives(whole(3**39, 2), "y = Pow(x, n)", x=whole(3, 8), n=np.float32([39, 0.5]))
    gives(np.int32([3]) ** 30, "y = Pow(x, n)", x=np.int32([3]), n=np.float32([30]))
    gives(np.uint8([0, 1, 1]), "y = Sign(x)", x=np.uint8([0, 1, 255]))
    gives(np.int8([-2, 2]), "y = Div(x, n)", x=np.int8([-7, 7]), n=np.int8([3, 3]))
    gives(np.int32([[16]]), "y = Gemm<alpha=0.25>(x, x)", x=np.int32([[8]]))


def test_powers_are_exact_where_they_can_be_and_follow_c_at_the_edges(gives):
    n = np.arange(11, dtype="f4")
    gives(10 ** np.arange(11), "p = Pow(ten, n) y = Cast<to=7>(p)", {"ten": np.float32(10)}, n=n)
    x = np.float32([-inf, -0.0, 4])
    gives(np.float32([inf, 0, 2]), "y = Pow(x, n)", {"n": np.float32(0.5)}, x=x)
    gives(np.float32([0, inf, 0.5]), "y = Pow(x, n)", {"n": np.float32(-0.5)}, x=x)
    gives(np.float16([-1]), "y = Pow(x, n)", x=np.float16([-1]), n=whole(4097))


def test_the_smallest_k_leave_nan_for_last(gives):
    x = np.float32([nan, 4, -inf, nan, inf, 0])
    gives(whole(2, 5, 1, 4, 0), "v, y = TopK<largest=0>(x, k)", {"k": whole(5)}, x=x)


@pytest.mark.parametrize("shapes", [[(4, 1), (4, 5)], [(1, 5), (4, 1)], [(4, 5), (1, 1)]])
def test_einsum_broadcasts_an_axis_of_one(gives, shapes):
    a, b = (f(*shape) for shape in shapes)
    gives((a * b).sum(1), 'y = Einsum<equation="ij,ij->i">(a, b)', atol=1e-5, a=a, b=b)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_remainder_is_exact(gives, dtype):
    ends = np.finfo(dtype)
    numbers = np.array([ends.max, -1000.5, 3, 0.3, ends.smallest_subnormal, 0, inf], dtype)
    a, b = np.meshgrid(numbers, numbers)
    with np.errstate(all="ignore"):
        gives(np.fmod(a, b), "y = Mod<fmod=1>(a, b)", a=a, b=b)


@pytest.mark.parametrize(("size", "stride", "dilation"), [(5, 3, 1), (2, 3, 1), (3, 2, 3)])
def test_a_transposed_convolution_takes_nan_only_where_its_taps_go(gives, size, stride, dilation):
    x, w = f(1, 1, 6), f(1, 1, size)
    x[..., 2] = nan
    expected = np.zeros((1, 1, 5 * stride + (size - 1) * dilation + 1), "f4")
    for place, tap in itertools.product(range(6), range(size)):
        expected[..., place * stride + tap * dilation] += x[..., place] * w[..., tap]
    nodes = f"y = ConvTranspose<strides=[{stride}], dilations=[{dilation}]>(x, w)"
    gives(expected, nodes, {"w": w}, atol=1e-5, x=x)


@pytest.mark.parametrize(
    ("kind", "x"),
    [
        ("Sinh", np.float64([710.4, -710.4, 1e-20])),
        ("Cosh", np.float16([11.7, -11.7])),
        ("Asinh", np.float32([3e38, -3e38, 1e-20])),
        ("Acosh", np.float32([3e38, 1.0001])),
        ("Sin", np.float64([1.8e9, 1e22, -1e300])),
        ("Cos", np.float32([3e9, 3e38])),
    ],
)
def test_a_function_has_a_value_wherever_numpys_has(gives, kind, x):
    expected = getattr(np, kind.lower())(x.astype("f8")).astype(x.dtype)
    gives(expected, f"y = {kind}(x)", rtol=8 * np.finfo(x.dtype).eps, x=x)


@pytest.mark.parametrize(
    ("nodes", "given", "shape"),
    [
        ("y = SpaceToDepth<blocksize=2>(x)", (0, 3, 4, 4), (0, 12, 2, 2)),
        ("y = DepthToSpace<blocksize=2>(x)", (1, 4, 0, 3), (1, 1, 0, 6)),
        ("y = Flatten(x)", (2, 0, 3), (2, 0)),
        ("y = Conv(x, x)", (2, 0, 3), (2, 2, 1)),
        ("y = Hardmax(x)", (2, 0), (2, 0)),
        ("y = Softmax(x)", (2, 0), (2, 0)),
        ("y = ConvTranspose<strides=[2]>(x, w)", (0, 1, 4), (0, 1, 9)),
        ('y = Resize<mode="linear">(x, , s)', (1, 1, 2), (1, 1, 0)),
        ("y = Resize(x, , s)", (0, 1, 8), (0, 1, 2)),
    ],
)
def test_an_operand_with_no_elements_gives_the_right_shape(gives, nodes, given, shape):
    gives(
        np.zeros(shape, "f4"), nodes, {"w": f(1, 1, 3), "s": np.float32([1, 1, 0.25])}, x=f(*given)
    )


@pytest.mark.parametrize(
    "data", [{"raw_data": b"\x40\x3f\x40\xc0"}, {"int32_data": [16192, 49216]}]
)
def test_bf16_weights_keep_their_values(saved, data):
    """They are written as bits, so that this runs with onnx 1.18 too, which has no such dtype."""
    model = onnx.load(path := saved("y = Cast<to=1>(w)", {}))
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.BFLOAT16, dims=[2], **data)
    onnx.save(model, path)
    assert_array_equal(autotune.load_model(path).run()[0], [0.75, -3])


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("attribute", ["group=3", "kernel_shape=[2]"])
def test_a_weight_that_contradicts_an_attribute_is_refused(saved, kind, attribute):
    path = saved(f"y = {kind}<{attribute}>(x, w)", {"x": f(1, 4, 9)}, {"w": f(4, 4, 3)})
    with pytest.raises(autotune.Error, match=r"its weight, f32\[4,4,3\], does not fit"):
        autotune.load_model(path)


def test_a_loop_of_no_iterations_stacks_nothing(gives):
    body = "b (int64 i, bool c) => (bool d, float[3] s) { d = Identity(c)  s = Neg(x) }"
    gives(f(0, 3), f"y = Loop<body = {body}>(n, go)", {"n": np.int64(0), "go": True}, x=f(3))


def test_indices_of_a_pool_may_be_named_if_they_are_not_read(gives, saved):
    x = f(1, 2, 6)
    pairs = "MaxPool<kernel_shape=[2], strides=[2]>(x)"
    gives(x.reshape(1, 2, 3, 2).max(3), f"y, places = {pairs}", x=x)
    with pytest.raises(autotune.Error, match="MaxPool"):
        autotune.load_model(saved(f"values, y = {pairs}", {"x": x}))


def test_external_data_of_length_0_is_the_whole_tensor(saved):
    path = saved("y = Add(x, w)", {"x": (x := f(4))}, {"w": (w := f(4))})
    onnx.save(onnx.load(path), path, save_as_external_data=True, size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    next(e for e in model.graph.initializer[0].external_data if e.key == "length").value = "0"
    path.write_bytes(model.SerializeToString())
    assert_array_equal(autotune.load_model(path).run(x)[0], x + w)


def test_an_input_that_has_an_initializer_may_be_given(saved):
    x, w, other = f(4), f(4), f(4)
    model = autotune.load_model(path := saved("y = Sub(x, w)", {"x": x, "w": w}, {"w": w}))
    assert model.inputs == ["x"]
    assert_array_equal(model.run(x, w=other)[0], x - other)
    assert_array_equal(model.run({"w": x, "x": other})[0], other - x)
    assert_array_equal(model.run(x)[0], x - w)
    with pytest.raises(autotune.Error, match="takes 1 input"):
        model.run(x, x, w=other)
    with pytest.raises(autotune.Error, match="given twice"):
        model.run(x, x=x, w=other)
    assert tunable(path, {"x": (4,), "w": (4,)}).calls  # as a run's misses have them


def test_a_mask_of_a_convolution_is_counted_once(saved):
    nodes = "c = Conv(x, w)  m = Greater(c, zero)  a = NonZero(m)  b = NonZero(m)"
    nodes += "  y = Concat<axis=1>(a, b)"
    path = saved(nodes, {"x": f(1, 2, 5, 5)}, {"w": f(3, 2, 3, 3), "zero": np.float32(0)})
    assert len(tunable(path, {}).measured) == 1


def test_a_refusal_can_be_sent_to_another_process(saved):
    with pytest.raises(autotune.Error) as caught:
        autotune.load_model(saved("y = Det(x)", {"x": f(3, 3)}))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (caught.type, str(caught.value))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_runs_a_model_that_another_thread_held_at_the_fork(saved):
    model = autotune.load_model(saved("y = Neg(x)", {"x": (x := f(5))}))
    entered, forked = threading.Event(), threading.Event()

    class Slow:
        def __array__(self, dtype=None, copy=None):
            entered.set()
            forked.wait(30)
            return x

    thread = threading.Thread(target=model.run, args=[Slow()])
    thread.start()
    assert entered.wait(30)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(model.run(x)[0], -x), daemon=True
    )
    child.start()
    forked.set()
    thread.join()
    child.join(30)
    assert child.exitcode == 0


def test_a_layer_borrows_the_record_of_its_earlier_definition(saved, db):
    def with_slope(slope):
        return saved(f"y = LeakyRelu<alpha={slope}>(x)", {"x": np.ones((8, 99), "f2")})

    autotune.tune(with_slope(0.25), trials=3, db=db)
    (layer,) = autotune.load_model(with_slope(0.26), db=db)._builds._builds[0].executor.layers
    assert (layer.choice["origin"], layer.choice["config"]) == (
        "borrowed",
        read_bests(db)[0].config,
    )
    assert "its definition has changed" in layer.choice["reason"]
