"""Quantised ONNX operators against ONNX Runtime, over seeded scales, zero points and saturation."""

import logging

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import autotune
from autotune.compiler.graph.importers import open_model
from autotune.compiler.graph.importers.onnx.quantized import TABLE
from autotune.models.network import whole_network
from tests.models.freeze_tflite import In
from tests.models.support import interpreted
from tests.support import THOROUGH, in_soak

onnxruntime = pytest.importorskip("onnxruntime")

SEEDS = range(200 if THOROUGH else 6)


def saved(path, nodes, inputs, constants, outputs=("y",)):
    specs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    weights = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "net", specs, results, weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


def one_node(path, kind, operands, attributes):
    named = {f"x{place}": own for place, own in enumerate(operands) if own is not None}
    names = ["" if own is None else f"x{place}" for place, own in enumerate(operands)]
    outputs = ["y", "scale", "zero"] if kind == "DynamicQuantizeLinear" else ["y"]
    domain, _, kind = kind.rpartition(".")
    node = helper.make_node(kind, names, outputs, domain=domain, **attributes)
    inputs = {name: own.array for name, own in named.items() if isinstance(own, In)}
    constants = {name: own for name, own in named.items() if name not in inputs}
    return saved(path, [node], inputs, constants, outputs), inputs


def by_onnx_runtime(path, inputs, optimized=False):
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.x64quantprecision", "1")  # or AVX2 sums saturate
    if not optimized:
        settings.add_session_config_entry("session.disable_quant_qdq", "1")
    return onnxruntime.InferenceSession(path, settings).run(None, inputs)


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype = self.pick("u1", "i1")

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def whole(self, *shape, dtype=None):
        ends = ml_dtypes.iinfo(dtype or self.dtype)
        return self.rng.integers(ends.min, ends.max + 1, shape).astype(dtype or self.dtype)

    def real(self, *shape):
        return self.rng.standard_normal(shape).astype("f4")

    def scale(self, *shape, around=0.02):
        return np.asarray(around * self.rng.uniform(0.3, 3, shape), "f4")

    def encoding(self, around=0.02):
        return self.scale(around=around), self.whole()

    def data(self, *shape):
        return In(self.whole(*shape)), *self.encoding()

    def weight(self, *shape, filters):
        """Signed ones have 7 bits, since ONNX Runtime's sums of larger ones saturate on AVX2."""
        each, dtype = self.pick((), (filters,)), self.pick("i1", self.dtype)
        values, zero = self.whole(*shape, dtype=dtype), self.whole(dtype=dtype)
        values, zero = (values // 2, zero * 0) if dtype == "i1" else (values, zero)
        return values, self.scale(*each), np.full(each, zero)

    def bias(self, count):
        return self.pick(None, self.rng.integers(-9999, 9999, count).astype("i4"))

    def window(self):
        return {"strides": [self.pick(1, 2), 1], "pads": [self.pick(0, 1, 2), 0, 1, 1]}


def quantizing(draw, inverse=False):
    dtype = draw.pick("u1", "i1", "i2", "u2", *([ml_dtypes.int4, ml_dtypes.uint4] * inverse))
    each, options = draw.pick(((), {}), ((7,), {"axis": -2}), ((2, 3, 6), {"block_size": 3}))
    x = draw.whole(2, 7, 6, dtype=dtype) if inverse else draw.real(2, 7, 6)
    given = x if "4" in x.dtype.name else In(x)
    zero = draw.pick(None, draw.whole(*each, dtype=dtype), draw.whole(*each, dtype=dtype))
    return [given, draw.scale(*each), zero], options


def convolving(draw):
    groups = draw.pick(1, 2, 6)
    weight = draw.weight(12, 6 // groups, 3, 2, filters=12)
    return draw.data(2, 6, 7, 5), weight, {"group": groups, **draw.window()}


def conv_integer(draw):
    (x, _, x_zero), (weight, _, zero), options = convolving(draw)
    return [x, weight, draw.pick(x_zero, In(x_zero)), zero.flat[0]], options


def linear_conv(draw):
    x, weight, options = convolving(draw)
    return [*x, *weight, *draw.encoding(0.2), draw.bias(12)], options


def matrices(draw):
    values, scale, zero = draw.weight(19, 10, filters=10)
    return draw.data(*draw.pick((5,), (2, 5), ()), 19), (draw.pick(values, In(values)), scale, zero)


def matmul_integer(draw):
    (a, _, a_zero), (b, _, zero) = matrices(draw)
    return [a, b, draw.pick(a_zero, In(a_zero), None), zero], {}


def to_float(draw):
    (a, a_scale, a_zero), (b, scale, zero) = matrices(draw)
    return [a, b, a_scale, scale, a_zero, zero, draw.pick(None, draw.real(10))], {}


def gemm(draw):
    flip, result = draw.pick(0, 1), draw.pick((), draw.encoding(0.2))
    weight = draw.weight(*(19, 10)[:: 1 - 2 * flip], filters=10)
    options = {"transB": flip, "alpha": draw.pick(1.0, 0.5)}
    return [*draw.data(5, 19), *weight, draw.bias(10), *result], options


def n_bits(draw):
    bits, size, k, n = (
        draw.pick(4, 4, 8, 2),
        draw.pick(16, 32),
        draw.pick(64, 72),
        draw.pick(32, 41),
    )
    blocks = -(-k // size)
    packed = draw.whole(n, blocks, size * bits // 8, dtype="u1")
    zeros = [None, draw.whole(n, -(-blocks * bits // 8), dtype="u1")]
    zeros += [7 + draw.real(n, blocks)] * (bits == 4)
    given = [In(draw.real(*draw.pick((1,), (2, 5)), k)), packed, draw.real(n, blocks) / 2**bits]
    options = {"K": k, "N": n, "bits": bits, "block_size": size, "accuracy_level": draw.pick(0, 4)}
    return [*given, draw.pick(*zeros), None, draw.pick(None, draw.real(n))], options


def gather_blocks(draw):
    dtype = draw.pick(ml_dtypes.int4, ml_dtypes.uint4, "u1")
    table = draw.whole(9, 32 if dtype == "u1" else 64, dtype=dtype)
    zeros = draw.pick(None, draw.whole(9, 2 if dtype == "u1" else 4, dtype=dtype))
    return [table, In(np.array([[3, -1], [0, 3]])), draw.scale(9, 4), zeros], {"block_size": 16}


def unary(*shape, around=0.02, **options):
    return lambda draw: ([*draw.data(*shape), *draw.encoding(around)], options)


def binary(draw):
    return [*draw.data(3, 20), *draw.data(*draw.pick((3, 20), (20,))), *draw.encoding()], {}


def pooling(draw):
    options = {"kernel_shape": [3, 3], "count_include_pad": draw.pick(0, 1), **draw.window()}
    return unary(1, 6, 7, 5, channels_last=draw.pick(0, 1), **options)(draw)


def softmax(draw):
    zero = np.array(np.iinfo(draw.dtype).min, draw.dtype)
    return [*draw.data(2, 3, 9), np.float32(1 / 256), zero], {"opset": draw.pick(12, 13), "axis": 1}


MICROSOFT = {
    "DequantizeLinear": lambda draw: ([*draw.data(4, 5)], {}),
    "DynamicQuantizeMatMul": lambda d: ([In(d.real(5, 19)), *d.weight(19, 10, filters=10)], {}),
    "GatherBlockQuantized": gather_blocks,
    "MatMulIntegerToFloat": to_float,
    "MatMulNBits": n_bits,
    "QGemm": gemm,
    "QLinearAdd": binary,
    "QLinearAveragePool": pooling,
    "QLinearConcat": lambda d: ([*d.encoding(), *d.data(2, 3), *d.data(2, 9)], {"axis": -1}),
    "QLinearGlobalAveragePool": lambda d: unary(2, 4, 3, 5, channels_last=d.pick(0, 1))(d),
    "QLinearLeakyRelu": unary(4, 20, alpha=0.3),
    "QLinearMul": binary,
    "QLinearSigmoid": unary(4, 20, around=0.004),
    "QLinearSoftmax": softmax,
    "QLinearWhere": lambda d: ([In(d.real(3, 20) > 0), *binary(d)[0]], {}),
    "QuantizeLinear": lambda draw: ([In(draw.real(4, 5)), *draw.encoding()], {}),
}
CASES = {
    "ConvInteger": conv_integer,
    "DequantizeLinear": lambda draw: quantizing(draw, inverse=True),
    "DynamicQuantizeLinear": lambda d: (
        [In(d.real(5, 9) * d.pick(0, 1, 1) + d.pick(0, 9, -9))],
        {},
    ),
    "MatMulInteger": matmul_integer,
    "QLinearConv": linear_conv,
    "QLinearMatMul": lambda d: ([*sum(matrices(d), ()), *d.encoding(0.2)], {}),
    "QuantizeLinear": quantizing,
    **{f"com.microsoft.{name}": case for name, case in MICROSOFT.items()},
}


def assert_near(found, expected, steps=1, share=1e-5):
    assert [(a.dtype, a.shape) for a in found] == [(a.dtype, a.shape) for a in expected]
    for ours, theirs in zip(found, expected, strict=True):
        allowed = share * np.abs(theirs).max() if theirs.dtype.kind == "f" else steps
        np.testing.assert_allclose(ours.astype("f8"), theirs, rtol=0, atol=allowed)


@pytest.mark.parametrize("kind", TABLE)
def test_each_operator_is_within_one_step_of_onnx_runtime(kind, tmp_path):
    for seed in SEEDS:
        operands, attributes = CASES[kind](Draw(seed))
        path, inputs = one_node(tmp_path / f"{seed}.onnx", kind, operands, attributes)
        on_kernels = seed < (20 if THOROUGH else 3 if kind.endswith("NBits") else 1)
        found = (
            autotune.load_model(path).run(inputs)
            if on_kernels
            else interpreted(path, [*inputs.values()])
        )
        share = 0.02 if attributes.get("accuracy_level") else 1e-5
        assert_near(found, by_onnx_runtime(path, inputs), 0 if "Integer" in kind else 1, share)


def small_network(path):
    draw = Draw(0)
    text = """<ir_version: 10, opset_import: ["": 21]> net (float[1,3,12,12] x) => (float[1,10] y) {
        a = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = Relu(a)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        d = Conv<pads=[1,1,1,1], group=8>(p, w2)  s = Add(d, p)  g = Sigmoid(s)  m = Mul(s, g)
        c = Concat<axis=1>(m, p)  v = GlobalAveragePool(c)  f = Flatten(v)
        h = MatMul(f, w3)  y = Gemm<transB=1>(h, w4, b4)
    }"""
    model = onnx.parser.parse_model(text)
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (16, 32), "w4": (10, 32)}
    for name, shape in (shapes | {"b4": (10,)}).items():
        model.graph.initializer.append(numpy_helper.from_array(draw.real(*shape) / 3, name))
    onnx.save(model, path)
    return path, [{"x": draw.real(1, 3, 12, 12)} for _ in range(4)]


@pytest.mark.parametrize(
    "way",
    ["QDQ QInt8", "QOperator QUInt8", "dynamic", in_soak("QDQ QUInt8"), in_soak("QDQ QInt16")],
)
def test_what_onnx_runtimes_quantiser_writes_runs_on_integer_kernels(way, tmp_path, caplog):
    tools = pytest.importorskip("onnxruntime.quantization")
    caplog.set_level(logging.ERROR)
    (source, examples), path = small_network(tmp_path / "float.onnx"), tmp_path / "net.onnx"
    if way == "dynamic":
        tools.quantize_dynamic(source, path, weight_type=tools.QuantType.QUInt8)
    else:
        waiting, (form, dtype) = iter(examples), way.split()
        reader = type("Reader", (), {"get_next": lambda _: next(waiting, None)})()
        options = {"activation_type": tools.QuantType[dtype], "per_channel": True}
        tools.quantize_static(
            source, path, reader, tools.QuantFormat[form], reduce_range=True, **options
        )
    found = autotune.load_model(path).run(examples[0])
    assert_near(found, by_onnx_runtime(path, examples[0]), share=0.02)
    names = [layer.name for layer in whole_network(open_model(path), {}).calls]
    assert sum("integer_conv" in name for name in names) == 2
    assert sum("integer_matmul" in name for name in names) == 2


def test_four_bit_weights_behind_dequantize_linear_stay_packed(tmp_path):
    draw = Draw(0)
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "scales"], ["real"], axis=0, block_size=32),
        helper.make_node("MatMul", ["x", "real"], ["y"]),
    ]
    weights = {"w": draw.whole(512, 320, dtype=ml_dtypes.int4), "scales": draw.scale(16, 320)}
    path = saved(tmp_path / "net.onnx", nodes, inputs := {"x": draw.real(3, 512)}, weights)
    assert_near(autotune.load_model(path).run(inputs), by_onnx_runtime(path, inputs))
    (layer,) = whole_network(open_model(path), {}).calls
    assert max(array.nbytes for array in layer.inputs) == 512 * 320 // 2


def test_a_quantised_model_takes_any_length(tmp_path):
    draw = Draw(1)
    operands, attributes = MICROSOFT["DynamicQuantizeMatMul"](draw)
    path, _ = one_node(
        tmp_path / "net.onnx", "com.microsoft.DynamicQuantizeMatMul", operands, attributes
    )
    model = onnx.load(path)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "length"
    onnx.save(model, path)
    ours = autotune.load_model(path)
    for length in (5, 11):
        inputs = {"x0": draw.real(length, 19)}
        assert_near(ours.run(inputs), by_onnx_runtime(path, inputs))


@pytest.mark.parametrize(
    ("scale", "zero", "options", "words"),
    [
        (0, np.uint8(0), {}, "scale of 0"),
        (np.nan, np.uint8(0), {}, "not finite"),
        ([1, 2], np.zeros(2, "u1"), {}, r"shape \[2\], and axis 1 of \[4, 6\] needs \[6\]"),
        ([1] * 6, np.zeros(5, "u1"), {}, "zero points have the shape"),
        ([1] * 6, None, {"axis": 2}, "axis 2"),
        ([[1] * 2] * 4, None, {"block_size": 2}, r"needs \[4, 3\]"),
        (1, np.float32(0), {}, "zero point or output_dtype is f32"),
        (1, np.uint8(0), {"output_dtype": 3}, "unlike its output_dtype"),
    ],
)
def test_bad_parameters_are_refused(scale, zero, options, words, tmp_path):
    operands = [In(np.ones((4, 6), "f4")), np.array(scale, "f4"), zero]
    path, _ = one_node(tmp_path / "net.onnx", "QuantizeLinear", operands, options)
    with pytest.raises(autotune.Error, match=f"QuantizeLinear: .*{words}"):
        autotune.load_model(path)


@pytest.mark.parametrize(
    ("options", "more", "words"),
    [
        ({"K": 48}, [], "K=48 and block_size=16, for data of f32"),
        ({"bits": 8}, [], r"input B is u8.* needs the shape \[3, 32\]"),
        ({}, [np.zeros(5, "u1")], "input zero_points is u8"),
        ({}, [None, np.full(32, 2, "i4")], "index lies outside"),
    ],
)
def test_a_packed_product_whose_parts_disagree_is_refused(options, more, words, tmp_path):
    operands = [In(np.ones((1, 32), "f4")), np.ones((3, 2, 8), "u1"), np.ones(6, "f4"), *more]
    options = {"K": 32, "N": 3, "block_size": 16} | options
    path, _ = one_node(tmp_path / "net.onnx", "com.microsoft.MatMulNBits", operands, options)
    with pytest.raises(autotune.Error, match=words):
        autotune.load_model(path)
