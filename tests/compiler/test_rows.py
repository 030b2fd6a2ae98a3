"""softmax, the norms and topk against plain NumPy, on several configs of every target."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotune
from autotune import te
from autotune.compiler.ir.loopir import For, If, Scope, loads, statements
from autotune.compiler.lowering import lower
from autotune.compiler.runtime.devices import find_target
from autotune.measure.checker import Checker
from autotune.search_space.built_in import template_for
from tests.support import built_variously, workload_for

INF, NAN = math.inf, math.nan


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def logsumexp(x, axis=-1, keepdims=False):
    return np.logaddexp.reduce(x, axis, keepdims=keepdims)


TRUTHS = {
    "softmax": softmax,
    "log_softmax": lambda x, axis: x - logsumexp(x, axis, keepdims=True),
    "logsumexp": logsumexp,
    "layer_norm": lambda x, axis: (
        (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)
    ),
    "rms_norm": lambda x, axis: x / np.sqrt((x * x).mean(axis, keepdims=True) + 2**-23),
}


def results(target, name, *arrays, **options):
    workload = workload_for(name, *arrays, **options)
    return [kernel(*arrays) for kernel in built_variously(workload, target)]


@pytest.mark.parametrize("name", TRUTHS)
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((9, 301), 1, "f4"),
        ((3, 21, 40), 1, "f2"),
        pytest.param((70, 5), -1, "f8", marks=pytest.mark.soak),
        ((4, 3, 10), (0, 2), "f4"),
    ],
)
def test_any_axis_matches_numpy(target, name, shape, axis, dtype):
    x = (3 * np.random.default_rng(0).standard_normal(shape)).astype(dtype)
    expected, tolerance = TRUTHS[name](x.astype("f8"), axis), {"f2": 1e-3, "f4": 1e-5, "f8": 1e-13}
    for got in built_variously(workload_for(name, x, axis=axis), target, samples=1):
        result = got(x)
        assert (result.dtype, result.shape) == (x.dtype, expected.shape)
        assert_allclose(result, expected, tolerance[dtype], tolerance[dtype] / 10)


def test_a_masked_row_keeps_its_last_two(target):
    x = np.array([-INF] * 4094 + [0, 1], np.float32)
    for got in results(target, "softmax", x):
        assert not got[:4094].any()
        assert_allclose(got[4094:], [0.26894, 0.73106], atol=1e-5)


def test_nan_and_infinity_are_as_in_pytorch(target):
    x = np.zeros((5, 130), np.float32)
    x[0], x[1, 77], x[2, 129], x[3, :2], x[4, 5] = -INF, INF, NAN, (INF, NAN), 1e30
    for got in results(target, "logsumexp", x):
        assert_array_equal(got, np.float32([-INF, INF, NAN, NAN, 1e30]))
    for got in results(target, "softmax", x):
        assert np.isnan(got[:4]).all()
        assert_array_equal(got[4], x[4] > 0)


def test_squares_of_f16_do_not_overflow(target):
    for got in results(target, "rms_norm", np.float16([300, -300]), np.ones(2, "f2"), eps=1e-6):
        assert_array_equal(got, np.float16([1, -1]))


@pytest.mark.parametrize("repeats", [1, 96])
def test_layer_norm_keeps_the_digits_of_data_far_from_zero(target, repeats):
    x = np.tile(np.float32([[80000, 80001, 80002, 80003], [80000.1] * 4]), repeats)
    ones, zeros = np.ones(4 * repeats, "f4"), np.zeros(4 * repeats, "f4")
    for got in results(target, "layer_norm", x, ones, zeros):
        assert_allclose(got[0], [-1.34164, -0.44721, 0.44721, 1.34164] * repeats, atol=1e-5)
        assert not got[1].any()


def test_a_weight_spans_its_axes_and_the_result_keeps_the_inputs_dtype(target):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, 4, 6)).astype(ml_dtypes.bfloat16)
    weight, bias = rng.standard_normal((2, 4, 6), np.float32)
    library = autotune.Library(None, target)
    got = library.layer_norm(x, weight, bias)
    assert got.dtype == x.dtype
    expected = TRUTHS["layer_norm"](x.astype("f8"), (1, 2)) * weight + bias
    assert_allclose(got.astype("f8"), expected, 2**-8, 1e-5)
    expected = TRUTHS["rms_norm"](x.astype("f8"), 1) * weight[:, :1]
    assert_allclose(library.rms_norm(x, weight[:, 0], axis=1).astype("f8"), expected, 2**-8)


def test_empty_arrays_give_empty_results():
    library, x = autotune.Library(None), np.zeros((3, 0), np.float32)
    for name in ("softmax", "log_softmax", "layer_norm", "rms_norm"):
        assert getattr(library, name)(x).shape == (3, 0)
        assert getattr(library, name)(x.T).shape == (0, 3)
    assert_array_equal(library.logsumexp(x), [-INF] * 3)
    assert [each.shape for each in library.topk(x, 0) + library.topk(x.T, 2)] == [(3, 0)] * 2 + [
        (0, 2)
    ] * 2


def ranking(x, k, axis):
    """A stable sort: NaN first, then descending."""
    keys = x.astype(np.longdouble if x.dtype.kind in "iu" else "f8")
    return np.lexsort((np.where(keys != keys, 0, -keys), keys == keys), axis).take(range(k), axis)


@pytest.mark.parametrize(
    ("shape", "k", "axis", "dtype"),
    [
        ((2, 1500), 50, -1, "f4"),
        ((1024,), 64, 0, "f2"),
        ((9, 5), 5, 1, "f8"),
        ((3, 70, 2), 9, 1, "i1"),
        ((4, 300), 1, 1, "u8"),
        ((2, 40), 20, 1, "?"),
    ],
)
def test_topk_is_a_stable_sort(target, shape, k, axis, dtype):
    rng = np.random.default_rng(0)
    ties = rng.integers(0 if dtype in "u8?" else -9, 9, shape).astype(dtype)
    inputs = [ties, np.sort(ties, axis), np.zeros_like(ties)]
    if ties.dtype.kind == "f":
        special = rng.choice([NAN, INF, -INF, -0.0, 0.0], shape, p=[0.01, 0.01, 0.94, 0.02, 0.02])
        inputs += [special.astype(dtype), rng.standard_normal(shape).astype(dtype)]
    for kernel in built_variously(workload_for("topk", ties, k=k, axis=axis), target, samples=1):
        for x in inputs:
            values, indices = kernel(x)
            assert_array_equal(indices, ranking(x, k, axis), strict=True)
            assert values.tobytes() == np.take_along_axis(x, indices, axis).tobytes()


@pytest.mark.gpu
@pytest.mark.parametrize(("k", "warps", "unroll"), [(50, 1, 4), (33, 2, 8), (20, 1, 1), (5, 4, 2)])
def test_a_gpus_topk_queues_lose_no_survivor_and_keep_ties_in_order(k, warps, unroll):
    rng, length = np.random.default_rng(k), 1543
    one_thread = np.where(np.arange(length) % 64 == 3, np.arange(length), 0)  # its queue overflows
    rows = [rng.integers(0, 40, length), np.arange(length) // 70, one_thread, rng.random(length)]
    x = np.array(rows, "f4")
    workload = workload_for("topk", x, k=k, axis=1)
    knobs = {"leaders.cache.column_threads": warps, "leaders.unroll": unroll, "leaders.parts": 1}
    kernel = autotune.build(workload, knobs, "cuda")
    assert_array_equal(kernel(x)[1], ranking(x, k, 1))


def test_a_gpus_topk_has_several_loads_in_flight_and_sorts_only_when_a_queue_is_full():
    (launch, _) = program_of("topk(f32[256,131072], k=50)", "cuda-sim").launches
    row = next(s for s in statements(launch.body) if isinstance(s, For))
    tested = [s for s in row.body if not isinstance(s, If)]
    assert sum(load.buffer.scope is Scope.INPUT for load in loads(tested)) == 4
    (survive,) = (s for s in row.body if isinstance(s, If))
    queueing = [s for s in survive.body if not isinstance(s, If)]
    assert "exchange" not in repr(tested + queueing)
    assert "exchange" in repr(survive)


@pytest.mark.parametrize("side", [7, 14, 56])
def test_a_depthwise_block_is_full_however_short_its_rows(side):
    text = f"conv2d(f32[1,960,{side},{side}], f32[960,1,3,3], padding=1, groups=960)"
    (launch,) = program_of(text, "cuda-sim").launches
    assert math.prod(launch.threads) == 256


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("topk(f32[4,100], k=65)", "from 0 to 64"),
        ("topk(f32[4,10], k=11)", "length of 10"),
        ("topk(f32[4,10], k=2.0)", "whole number"),
        ("topk(f32[4,10])", "needs the argument k"),
        ("softmax(f32[4,10], axis=2)", "out of bounds"),
        ("softmax(i32[4,10])", "for floats"),
        ("softmax(f32[4,10], dim=1)", "unknown argument 'dim'"),
        ("layer_norm(f32[4,10], f32[4])", r"weight has the shape of the axes, \[10\]"),
        ("rms_norm(f32[4,10], eps=(1, 2))", "eps"),
    ],
)
def test_a_bad_call_names_its_cause(text, message):
    with pytest.raises(autotune.Error, match=message):
        autotune.workload(text)


def test_spellings_and_float_arguments_share_their_records():
    texts = ["layer_norm(f32[4,8], f32[8])", "LAYER_NORM(float32[4,8], f32[8], eps=1, axis=1)"]
    assert {autotune.workload(text).key for text in texts} == {
        "layer_norm(f32[4,8], f32[8], axis=1)"
    }
    assert autotune.workload("topk(f32[4,8], 2)") == autotune.workload(
        "topk(f32[4,8], k=2, axis=1)"
    )
    texts = ["logsumexp(f32[4,8])", "logsumexp(f32[4,8], keepdims=True)"]
    assert {autotune.workload(text).key for text in texts} == {"logsumexp(f32[4,8], axis=1)"}


def program_of(text, target, **knobs):
    template = template_for(autotune.workload(text).definition, find_target(target))
    return lower(template.plan(template.space.edited(knobs)))


def test_a_gpu_row_is_held_in_registers_or_in_shared_memory_or_read_again():
    def held(knobs):
        block = {"out.row_threads": 1, "out.column_threads": 64}
        program = program_of("softmax(f32[4096,2048])", "cuda-sim", **block, **knobs)
        assert program.buffers(Scope.LOCAL) == program.buffers(Scope.WORKSPACE) == []
        reads = [load for load in loads(program.body) if load.buffer.scope is Scope.INPUT]
        return len(reads), any(buffer.length == 2048 for buffer in program.buffers(Scope.SHARED))

    assert held({"out.registers": True}) == (8, False)
    rolled = {"out.unroll": 1, "nanmax.unroll": 1, "sum.unroll": 1}
    assert held(rolled | {"out.registers": False, "x.cache.unroll": 1}) == (1, True)
    assert held(rolled | {"stage2.inline": True, "nanmax.keep0": False}) == (3, False)


@pytest.mark.parametrize("text", ["softmax(f32[1,2048])", "layer_norm(f16[1,4096], f16[4096])"])
def test_a_single_short_row_is_one_launch_with_whole_loads(text):
    program, workload = program_of(text, "cuda-sim"), autotune.workload(text)
    (launch,) = program.launches
    assert math.prod(launch.threads) >= 128
    reads = [load for load in loads(program.body) if load.buffer.name == "x"]
    assert max(load.lanes * load.dtype.size for load in reads) == 16
    for kernel in built_variously(workload, "cuda-sim"):
        assert Checker(workload).fault(kernel) is None


@pytest.mark.parametrize("target", ["cpu:threads=2", "cuda-sim"])
@pytest.mark.parametrize(("online", "phases"), [(False, 3), (True, 2)])
def test_a_huge_row_is_split_and_an_online_reducer_saves_a_phase(target, online, phases):
    program = program_of("softmax(f32[1,1000000])", target, parts=8, online=online, keep="none")
    tasks = [top.extent.offset for top in program.body if getattr(top, "parallel", False)]
    assert len(tasks) == phases
    assert min(tasks) >= 8
    assert sum(buffer.nbytes for buffer in program.buffers(Scope.WORKSPACE)) < 1000


def test_every_layout_of_a_norm_takes_empty_rows():
    x, weight = np.ones((50, 0), "f4"), np.ones(0, "f4")
    for kernel in built_variously(workload_for("layer_norm", x, weight, weight), "cpu"):
        assert kernel(x, weight, weight).shape == (50, 0)


def test_a_stage_that_the_output_reads_at_other_places_is_not_kept_in_it():
    def with_mirrored_shares(x):
        powers = te.exp(own := te.tanh(x) + x)
        return own + powers[::-1] / te.sum(powers, axis=0)

    x = np.random.default_rng(0).standard_normal((8, 257), np.float32)
    powers = np.exp(own := np.tanh(x) + x)
    for kernel in built_variously(workload_for(with_mirrored_shares, x), "cpu"):
        np.testing.assert_allclose(kernel(x), own + powers[::-1] / powers.sum(0), 1e-5, 1e-5)
