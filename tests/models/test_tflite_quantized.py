"""Quantised TFLite operators against LiteRT, over seeded scales, zero points and saturation.

Each float case of freeze_tflite.py is quantised in each way that LiteRT runs.
"""

import os
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import tflite

import autotune
from autotune.compiler.graph.importers import importer_of, open_model
from autotune.compiler.graph.importers.tflite.table import TABLE
from autotune.models.network import whole_network
from autotune.models.shapes import input_types
from tests.models import freeze_tflite
from tests.models.flatbuffers_by_hand import Graph, written
from tests.models.freeze_tflite import In, by_litert, i
from tests.models.support import interpreted
from tests.support import THOROUGH, in_soak

pytest.importorskip("ai_edge_litert")

SEEDS = range(30 if THOROUGH else 2)
MODELS = Path(os.environ.get("AUTOTUNE_MODELS", "none"))
ONE_ENCODING = (
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN"),
    *("PAD", "PADV2", "PACK", "SPACE_TO_BATCH_ND", "EMBEDDING_LOOKUP"),
)
# LiteRT fixes these results' range. Each has the scale in 8 bits, and the lowest real value.
FIXED = {
    **dict.fromkeys(("LOGISTIC", "SOFTMAX"), (1 / 256, 0)),
    **dict.fromkeys(("TANH", "L2_NORMALIZATION"), (1 / 128, -1)),
    "LOG_SOFTMAX": (1 / 16, -255 / 16),
}
# In 16 bits LiteRT interpolates in a table, or rounds at each step. These are compared with floats.
ROUGH = ("EXP", "GELU", "LOG", "REDUCE_PROD", "RSQRT", "TANH")
FILTERS = {"DEPTHWISE_CONV_2D": 3}  # the axis of a weight's filters, where that is not the first


@cache
def float_cases():
    def kept(kind, *operands, writing=None, **options):
        return kind, operands, options

    groups = ("elementwise", "along_axes", "layers", "shapes", "lookups")
    with patch.multiple(freeze_tflite, one=kept, rng=np.random.default_rng(0)):
        cases = [case for group in groups for case in getattr(freeze_tflite, group)()]
    for kind, operands, _ in cases:  # a divisor that rounds to zero has no agreed result
        if kind in ("DIV", "FLOOR_DIV", "FLOOR_MOD") and is_float(operands[1]):
            np.add(own := array_of(operands[1]), np.sign(own), out=own)
    cases.append(("QUANTIZE", (In(np.linspace(-3, 4, 50, dtype="f4")),), {}))
    return [case for case in cases if any(is_float(own) for own in case[1])]


def array_of(operand):
    return operand.array if isinstance(operand, In) else operand


def is_float(operand):
    return getattr(array_of(operand), "dtype", None) == np.float32


def encoding(rng, dtype, values):
    """Its range is about that of the values, and now and then narrower."""
    finite, ends = values[np.isfinite(values)], np.iinfo(dtype)
    low, high = (end(finite, initial=0) * rng.uniform(0.7, 1.4) for end in (np.min, np.max))
    if dtype == "i2":
        return {"scale": [float(max(-low, high, 1e-3) / ends.max)], "zero": [0]}
    scale = float(max(high - low, 1e-3) / 255)
    return {"scale": [scale], "zero": [int(np.clip(ends.min - low / scale, ends.min, ends.max))]}


def by_filter(values, axis, largest=127):
    others = tuple(each for each in range(values.ndim) if each != axis)
    scales = (np.abs(values).max(others) / largest).tolist()
    return {"scale": scales, "zero": [0] * len(scales), "axis": axis}


def stored(values, dtype, scale, zero, axis=0):
    shape = [-1 if each == axis else 1 for each in range(values.ndim)]
    steps = np.rint(values / np.reshape(scale, shape)) + np.reshape(zero, shape)
    return np.asarray(np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max)).astype(dtype)


def built(kind, operands, options, encodings=None, results=None):
    """A file and its inputs. Each encoding is a dtype and a tensor's parameters, or None."""
    graph, given, inputs = Graph(), [], []
    for operand, own in zip(operands, encodings or [None] * len(operands), strict=True):
        array, fields = array_of(operand), own[1] if own else {}
        array = stored(array, own[0], **fields) if own else array
        inputs += [array] if isinstance(operand, In) else []
        make = graph.input if isinstance(operand, In) else graph.constant
        given.append(None if array is None else make(np.asarray(array), **fields))
    found = graph.op(kind, *given, **options)
    graph.giving(*(found if isinstance(found, list) else [found]))
    for place, own in zip(graph.outputs, results or (), strict=False):
        name = np.dtype(own[0]).name.upper() if own else None
        graph.tensors[place] |= {"Type": getattr(tflite.TensorType, name), **own[1]} if own else {}
    return written(graph), inputs


def quantized_case(case, dtype, rng, real):
    """`real` has the results in floats."""
    (kind, operands, _), entry = case, TABLE[case[0]]
    every = np.concatenate([np.ravel(array_of(x)) for x in operands if is_float(x)])
    is_shared = entry.as_stored or kind in ONE_ENCODING or (kind, dtype) == ("CONCATENATION", "i1")
    is_shared |= dtype == "i2" and kind == "CONCATENATION"
    shared = encoding(rng, dtype, every) if is_shared else None
    encodings = [
        (dtype, shared or encoding(rng, dtype, array_of(x))) if is_float(x) else None
        for x in operands
    ]
    if kind == "PRELU" and dtype == "i2":
        encodings[1] = "i1", encoding(rng, "i1", array_of(operands[1]))
    if entry.weighted:
        data, weights, bias = entry.weighted
        values = array_of(operands[weights])
        if dtype != "u1" and kind != "BATCH_MATMUL":
            own = by_filter(values, FILTERS.get(kind, 0))
            whole = {"scale": [max(own["scale"])], "zero": [0]}
            encodings[weights] = "i1", own if rng.random() < 0.7 else whole
        if operands[bias:] and operands[bias] is not None:
            steps = encodings[data][1]["scale"][0] * np.array(encodings[weights][1]["scale"])
            own = {"scale": steps.tolist(), "zero": [0] * len(steps)}
            encodings[bias] = "i8" if dtype == "i2" else "i4", own
    results = [(dtype, shared or encoding(rng, dtype, y)) if is_float(y) else None for y in real]
    if kind in FIXED and dtype != "i2":
        scale, low = FIXED[kind]
        results = [(dtype, {"scale": [scale], "zero": [int(np.iinfo(dtype).min - low / scale)]})]
    elif kind in FIXED:
        results = [(dtype, {"scale": [2.0**-15], "zero": [0]})]
    return encodings, results


def ours(tmp_path, content, inputs, on_kernels=False):
    (path := tmp_path / "net.tflite").write_bytes(content)
    return autotune.load_model(path).run(*inputs) if on_kernels else interpreted(path, inputs)


def steps_apart(found, expected):
    assert [(a.dtype, a.shape) for a in found] == [(a.dtype, a.shape) for a in expected]
    return max(
        np.abs(a.astype("f8") - b).max(initial=0) for a, b in zip(found, expected, strict=True)
    )


def by_floats(case, encodings, results):
    """LiteRT's float kernel, between dequantising and quantising."""
    kind, operands, options = case
    (dtype, given), (_, wanted) = encodings[0], results[0]
    real = stored(array_of(operands[0]), dtype, **given) * np.float32(given["scale"][0])
    (found,) = by_litert(*built(kind, (In(real), *operands[1:]), options))
    with np.errstate(all="ignore"):
        return [stored(found, dtype, **wanted)]


@pytest.mark.parametrize("dtype", ["i1", in_soak("u1"), "i2"])
def test_each_operator_is_within_one_step_of_litert(dtype, tmp_path):
    failures, compared = [], set()
    for place, case in enumerate(float_cases()):
        kind = case[0]
        real = [case[1][0].array] if kind == "QUANTIZE" else by_litert(*built(*case))
        for seed in SEEDS:
            ways = quantized_case(case, dtype, np.random.default_rng([place, seed]), real)
            content, inputs = built(*case, *ways)
            try:
                expected = by_litert(content, inputs)
            except (RuntimeError, ValueError):  # it has no such kernel
                continue
            expected = by_floats(case, *ways) if dtype == "i2" and kind in ROUGH else expected
            on_kernels = not seed and bool(THOROUGH or TABLE[kind].weighted or place % 16 == 0)
            if (steps := steps_apart(ours(tmp_path, content, inputs, on_kernels), expected)) > 1:
                failures.append(f"{kind}, seed {seed}: {steps}")
            compared.add(kind)
            if TABLE[kind].weighted and dtype != "i2":
                layers = whole_network(open_model(tmp_path / "net.tflite"), {}).calls
                assert any("integer_" in layer.name for layer in layers), kind
    assert not failures
    assert len(compared) > 60
    table = importer_of("tflite").coverage()
    assert all(table[kind].quantized != "no" for kind in compared)


def dense(weight, x, result, bias=None, **fields):
    """A FULLY_CONNECTED whose weight's tensor has these fields. `x` and `result` have their own."""
    graph = Graph()
    if "scales" in fields:
        fields["blocks"] = graph.constant(fields.pop("scales")), fields.pop("block")
    given, tensor = graph.input(x[0], **x[1]), graph.constant(weight, **fields)
    if fields.get("Type") == tflite.TensorType.INT4:
        low, high = weight.reshape(-1, 2).view("u1").T
        graph.tensors[tensor]["data"] = (low & 15 | high << 4).tobytes()
    found = graph.op("FULLY_CONNECTED", given, tensor, bias, out=x[0], KeepNumDims=False)
    graph.tensors[found] |= result
    return written(graph.giving(found)), [x[0]]


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("way", ["hybrid 8", "hybrid 4", "blocks", "static 4"])
def test_narrow_weights_agree_with_litert_and_stay_narrow(way, rows, tmp_path):
    rng, largest = np.random.default_rng(rows), 127 if way.endswith("8") else 7
    real, x = rng.standard_normal((64, 128)), rng.standard_normal((rows, 128)).astype("f4")
    fields, given, result = by_filter(real, 0, largest), (x, {}), {}
    weight = stored(real, "i1", **fields)
    if way == "blocks":
        fields = {"scales": rng.uniform(0.1, 0.3, (64, 4)).astype("f2"), "block": 32}
    if way == "static 4":
        own, result = encoding(rng, "i1", x), encoding(rng, "i1", x @ real.T)
        given = stored(x, "i1", **own), own
    fields |= {} if largest == 127 else {"Type": tflite.TensorType.INT4}
    content, inputs = dense(weight, given, result, **fields)
    expected = by_litert(content, inputs)
    allowed = 1 if result else 0.02 * np.abs(expected[0]).max()  # the activations' own rounding
    assert steps_apart(ours(tmp_path, content, inputs, on_kernels=True), expected) <= allowed
    layers = whole_network(open_model(tmp_path / "net.tflite"), {}).calls
    held = max(own.nbytes for layer in layers for own in layer.inputs if not own.dtype.is_float)
    assert held == weight.size // (1 if largest == 127 else 2)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"scale": [float("nan")]}, "scale of its .* is not finite"),
        ({"scale": [float("inf")] * 4}, "scale of its .* is not finite"),
        ({"scale": [-0.5]}, "negative scale"),
        ({"scale": [0.0]}, "'weight' has no scale"),
        ({"scale": [0.5] * 3}, r"scales have the shape \[3\], and axis 0 of \[4, 8\] needs \[4\]"),
        ({"scale": [0.5] * 4, "zero": [0] * 2}, r"zero points have the shape \[2\]"),
        ({"scale": [0.5] * 4, "axis": 2}, "axis 2"),
        ({"scale": [0.5], "zero": [128]}, "zero points are not all from -128 to 127"),
        ({"blocks": (99, 4)}, "names tensor 99"),
        ({"scales": np.ones((4, 3), "f2"), "block": 4}, r"needs \[4, 2\]"),
        ({"scales": np.ones(7, "f2"), "block": 4}, "7 scales"),
        ({"scales": np.ones((4, 2), "f2"), "block": 0}, "block size"),
    ],
)
def test_bad_parameters_are_refused_by_name(fields, words, tmp_path):
    x, own = np.ones((1, 8), "i1"), {"scale": [0.5]}
    content, inputs = dense(np.ones((4, 8), "i1"), (x, own), own, Name="weight", **fields)
    with pytest.raises(autotune.Error, match=words) as caught:
        ours(tmp_path, content, inputs, on_kernels=True)
    assert "'weight'" in str(caught.value)


def test_a_model_says_how_its_inputs_and_outputs_are_quantised(tmp_path):
    x, own = np.ones((1, 8), "i1"), {"scale": [0.5]}
    content, _ = dense(np.ones((4, 8), "i1"), (x, own), {"scale": [0.25]}, scale=[1.0])
    (path := tmp_path / "net.tflite").write_bytes(content)
    model = autotune.load_model(path)
    assert model.quantization == {model.inputs[0]: (0.5, 0), model.outputs[0]: (0.25, 0)}
    with pytest.raises(TypeError, match=r"give round\(x / 0.5\) \+ 0"):
        model.run(x.astype("f4"))


def public(name):
    if not (paths := [*MODELS.glob(f"**/{name}*.tflite")]):
        pytest.skip("AUTOTUNE_MODELS does not have it")
    rng, (array,) = np.random.default_rng(0), input_types(open_model(min(paths)).inputs, {})
    wave = np.sin(np.arange(array.elements) / 40) + rng.normal(0, 0.2, array.elements)
    if not array.dtype.is_float:
        wave = array.dtype.lowest + (wave.clip(-1, 1) + 1) / 2 * (2 ** (8 * array.dtype.size) - 1)
    return min(paths), wave.reshape(array.shape).astype(array.dtype.numpy)


@pytest.mark.parametrize(
    "name",
    [
        *("ad01_int8", "kws_ref_model", "pretrainedResnet_quant", "qwen_fc_blockwise"),
        *map(in_soak, ("vww_96_int8", "mobilenet_v1", "kws_ref_model_float32", "deeplab")),
    ],
)
def test_a_public_model_matches_litert(name):
    from benchmarks.model_peers import litert

    path, x = public(name)
    (found,), (expected,) = autotune.load_model(path).run(x), litert(path, [x], 1)()
    if name == "deeplab":  # a class for each pixel
        assert (found == expected).mean() > 0.99
    else:
        allowed = 0.02 * np.abs(expected).max() if x.dtype == "f4" else 1
        assert steps_apart([found], [expected]) <= allowed


def test_sixteen_bit_activations_meet_weights_with_a_scale_for_each_column():
    """LiteRT ignores these scales, and gives zeros."""
    path, x = public("static_w8_a16")
    tensors = open_model(path)._graphs[0].tensors
    weight, first, last = (
        next(t for t in tensors if t.type.shape == (128, 128)),
        tensors[0],
        tensors[-1],
    )
    real = (x // 16 * first.scales.scale.astype("f8")) @ (weight.data * weight.scales.scale)
    expected = stored(real, "i2", last.scales.scale, 0).reshape(last.type.shape)
    assert steps_apart(autotune.load_model(path).run(x // 16), [expected]) <= 1


def test_a_layer_is_one_integer_kernel_with_its_zero_points_in_the_bias():
    path, _ = public("pretrainedResnet_quant")
    layers = whole_network(open_model(path), {}).calls
    convolutions = [layer for layer in layers if "conv" in layer.name]
    assert sum(map(layers.get, convolutions)) == 9 and layers.total() <= 13
    assert {layer.output.dtype.name for layer in convolutions} == {"i8"}


def odd_cases():
    rng = np.random.default_rng(0)
    weight, x = rng.integers(-127, 128, (6, 16), "i1"), rng.standard_normal((3, 16)).astype("f4")
    plain, by_row = {"scale": [0.02], "zero": [0]}, by_filter(rng.random((6, 1)), 0)
    for table, own in ((weight, plain), (weight.view("u1"), plain), (weight, by_row)):
        graph, ids = Graph(), i(4, 0, 4)
        found = graph.op("EMBEDDING_LOOKUP", graph.input(ids), graph.constant(table, **own))
        yield written(graph.giving(found)), [ids]
    yield dense(weight.view("u1"), (x, {}), {}, **plain)

    for own in (plain, {}):
        graph, left = Graph(), weight[:4]
        operands = graph.input(left, **own), graph.constant(weight, **own)
        found = graph.op("BATCH_MATMUL", *operands, out="i4", AdjY=True)
        yield written(graph.giving(found)), [left]

    graph = Graph()
    operands = graph.input(weight, **plain), graph.constant(i([1]), scale=[0.5], zero=[0])
    graph.tensors[found := graph.op("MEAN", *operands, out="i1", KeepDims=True)] |= plain
    yield written(graph.giving(found)), [weight]


def test_old_hybrid_weights_raw_sums_and_stray_scales_mean_what_they_do_in_litert(tmp_path):
    for content, inputs in odd_cases():
        expected = by_litert(content, inputs)
        allowed = 0.02 * np.abs(expected[0]).max() if expected[0].dtype == "f4" else 1
        assert steps_apart(ours(tmp_path, content, inputs), expected) <= allowed
