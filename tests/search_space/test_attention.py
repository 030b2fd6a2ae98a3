"""Attention is tiled however it is spelled, and gives what the untiled formula does."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import autotune
from autotune import te
from autotune.compiler.codegen.pipeline import compile_program
from autotune.compiler.lowering import lower
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.schedule.footprint import footprint
from autotune.compiler.targets.cuda import assumed_gpu
from autotune.measure.checker import Checker
from autotune.search_space.users import template_of
from tests.support import AVX2, AVX512, NEON, THOROUGH, assemble, in_soak, run_plan, workload_for

RNG = np.random.default_rng(0)


def arrays(*shapes):
    return [RNG.standard_normal(shape, np.float32) for shape in shapes]


def expected(q, k, v, bias=0.0, scale=None):
    q, k, v = (a.astype(float) for a in (q, k, v))
    k, v = (a.repeat(q.shape[1] // a.shape[1], 1) for a in (k, v))
    scores = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5) + bias
    powers = np.exp(scores - np.maximum(scores.max(3, keepdims=True), -1e300))
    return powers @ v / np.maximum(powers.sum(3, keepdims=True), 1e-300)


def causal_bias(queries, keys):
    return np.where(np.tri(queries, keys, keys - queries, bool), 0, -np.inf)


@pytest.mark.parametrize(
    ("queries", "keys"), [pytest.param(5, 5, marks=pytest.mark.soak), (3, 70), (9, 4), (1, 67)]
)
def test_the_library_gives_attentions_values(target, queries, keys):
    q, k, v = arrays((2, 4, queries, 4), (2, 2, keys, 4), (2, 2, keys, 3))
    library, keep = autotune.Library(None, target), RNG.random((queries, keys)) < 0.3
    found = library.attention(q, k, v, causal=True)
    assert_allclose(found, expected(q, k, v, causal_bias(queries, keys)), atol=2e-6)
    found = library.attention(q, k, v, keep, scale=0.7)
    assert_allclose(found, expected(q, k, v, np.where(keep, 0, -np.inf), 0.7), atol=2e-6)


def test_it_agrees_with_pytorch():
    torch = pytest.importorskip("torch")
    q, k, v, bias = map(torch.from_numpy, arrays((1, 6, 90, 8), *[(1, 2, 90, 8)] * 2, (6, 1, 90)))
    theirs, ours = (
        torch.nn.functional.scaled_dot_product_attention,
        autotune.Library(None).attention,
    )
    assert_allclose(ours(q, k, v, bias), theirs(q, k, v, bias[None], enable_gqa=True), atol=1e-5)
    halves = [each.bfloat16() for each in (q, k, v)]
    wanted = theirs(*(each.float() for each in halves), is_causal=True, enable_gqa=True)
    assert_allclose(ours(*halves, causal=True).float(), wanted, rtol=2**-8, atol=1e-5)


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ("f32[2,3,4], f32[2,3,4], f32[2,3,4]", "three arrays of"),
        ("i32[1,1,2,2], i32[1,1,2,2], i32[1,1,2,2]", "floats of one dtype"),
        ("f32[1,1,2,2], f32[1,1,3,2], f32[1,1,4,2]", "v has k's"),
        ("f32[1,3,2,2], f32[1,2,2,2], f32[1,2,2,2]", "do not divide"),
        ("f32[1,1,2,2], f32[1,1,2,2], f32[1,1,2,2], i32[2,2]", "bools or of floats"),
        ("f32[1,1,2,2], f32[1,1,2,2], f32[1,1,2,2], bool[3]", "does not broadcast"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(types, message):
    with pytest.raises(autotune.Error, match=message):
        autotune.workload(f"attention({types})")


def test_no_keys_give_zeros_and_no_queries_nothing():
    attention = autotune.Library(None).attention
    assert not attention(*arrays((1, 2, 3, 4), (1, 1, 0, 4), (1, 1, 0, 5))).any()
    assert attention(*arrays((1, 2, 0, 4), (1, 1, 3, 4), (1, 1, 3, 5))).shape == (1, 2, 0, 5)


def indexed(score):
    """Attention of [tokens, width] arrays, with `score(product, query, key)` as its scores."""

    def attention(q, k, v):
        d = te.reduce_axis(q.shape[1])
        shape = (len(q), len(k))
        scores = te.compute(shape, lambda i, j: score(te.sum(q[i, d] * k[j, d], axis=d), i, j))
        powers = te.exp(scores - te.max(scores, axis=1, keepdims=True))
        return (powers / te.sum(powers, axis=1, keepdims=True)) @ v

    return attention


def with_logsumexp(q, k, v):
    scores = q @ k.T
    top = te.max(scores, axis=1, keepdims=True)
    total = te.sum(powers := te.exp(scores - top), axis=1, keepdims=True)
    return powers @ v / total, top + te.log(total)


def with_weights(q, k, v):
    powers = te.exp((scores := q @ k.T) - te.max(scores, axis=1, keepdims=True))
    return powers @ v, powers


def with_other_centre(q, k, v):
    return te.exp(q @ k.T - te.max(k @ q.T, axis=1, keepdims=True)) @ v


def with_weights_from_the_total(q, k, v):
    powers = te.exp((scores := q @ k.T) - te.max(scores, axis=1, keepdims=True))
    total, j = te.sum(powers, axis=1), te.reduce_axis(len(k))
    return te.compute(v.shape, lambda i, c: te.sum(powers[i, j] * (v[j, c] + total[i]), axis=j))


VARIANTS = {
    "a sliding window": indexed(lambda s, i, j: te.where((j <= i) & (i - j < 40), s, -math.inf)),
    "a mask of the keys to drop": indexed(lambda s, i, j: te.where(j > i, -math.inf, s)),
    "ALiBi": indexed(lambda s, i, j: s - 0.25 * abs(i - j).astype("f32")),
    "soft capping": indexed(lambda s, i, j: 3 * te.tanh(s / 3)),
    "its logsumexp too": with_logsumexp,
}


@pytest.mark.parametrize("name", [in_soak(n) if "drop" in n or "cap" in n else n for n in VARIANTS])
def test_a_users_variant_is_tiled(name, target):
    workload = workload_for(VARIANTS[name], *arrays(*[(131 if target == "cpu" else 45, 6)] * 3))
    space, checker = autotune.space(workload, target), Checker(workload)
    tiled = space.edited({"keys": 44 if target == "cpu" else 32})
    for config in (tiled, *space.sample(8 if THOROUGH else 0)):
        assert checker.fault(autotune.build(workload, config, target)) is None, config


@pytest.mark.parametrize("function", [with_weights, with_other_centre, with_weights_from_the_total])
def test_what_needs_whole_rows_is_left_alone(function):
    assert "keys" not in autotune.space(workload_for(function, *arrays(*[(131, 6)] * 3))).default


@pytest.mark.parametrize("name", ["a sliding window", "a mask of the keys to drop"])
def test_a_masked_tile_is_never_read(name, target):
    q, k, v = arrays(*[(256, 4)] * 3)
    kernel = autotune.build(workload_for(VARIANTS[name], q, k, v), {"keys": 64}, target)
    clean = kernel(q, k, v)
    v[64:128] = np.nan  # which a weight of 0 would not hide
    unharmed = np.r_[:64, 192:256] if "window" in name else np.r_[:64]
    np.testing.assert_array_equal(kernel(q, k, v)[unharmed], clean[unharmed])


@settings(max_examples=200 if THOROUGH else 12)
@given(st.data())
def test_any_tiled_config_is_right_and_reads_only_its_arrays(data):
    def draw(*values):
        return data.draw(st.sampled_from(values))

    groups, group, queries = draw(1, 2), draw(1, 3), draw(1, 5, 37, 150)
    keys, width, causal = draw(2, 65, 128, 149, 263), draw(1, 8, 13), draw(False, True)
    shapes = [(1, groups * group, queries, width), (1, groups, keys, width), (1, groups, keys, 9)]
    workload = workload_for("attention", *(given := arrays(*shapes)), causal=causal)
    template = template_of(workload, find_target())
    config = template.space.edited({"keys": draw(*template.space.knobs[0].values[1:])})
    for _ in range(draw(0, 1, 4)):
        config = template.space.mutate(config, data.draw(st.randoms())) or config
    found = run_plan(template.plan(config), *given).reshape(workload.output.shape)
    bias = causal_bias(queries, keys) if causal else 0
    assert_allclose(found, expected(*given, bias), atol=1e-5)


def test_a_batch_of_any_size_and_strided_heads_run_on_one_kernel():
    kernel = autotune.Library(None).kernel(
        "attention(f32[2:4,4,70,8], f32[2:4,2,70,8], f32[2:4,2,70,8], causal=True)"
    )
    for batch in (2, 3):
        given = [a.swapaxes(1, 2) for a in arrays(*[(batch, 70, h, 8) for h in (4, 2, 2)])]
        assert_allclose(kernel(*given), expected(*given, causal_bias(70, 70)), atol=1e-5)


def test_few_heads_share_their_keys_among_the_cores():
    given = arrays((1, 4, 1, 32), (1, 1, 4096, 32), (1, 1, 4096, 32))
    template = template_of(workload_for("attention", *given), find_target("cpu", 2))
    assert template.space.default["sum1_online.parts"] == 2
    found = run_plan(template.plan(template.space.default), *given)
    assert_allclose(found.reshape(1, 4, 1, 32), expected(*given), atol=1e-5)


@pytest.mark.parametrize("target", [AVX2, AVX512, NEON], ids=["avx2", "avx512", "neon"])
@pytest.mark.parametrize(
    "shape", ["f32[1,32,32768,128]", "bf16[1,8,32771,64]", "f32[1,8,n[16385:32768],64]"]
)
@pytest.mark.parametrize("causal", [False, True])
def test_the_workspace_stays_small_for_long_sequences(target, shape, causal):
    text = f"attention({shape}, {shape}, {shape}, causal={causal})"
    template = template_of(autotune.workload(text), target)
    assert footprint(template.plan(template.space.default)).workspace_bytes < 64 << 20


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(("queries", "keys"), [(40, 100), (1, 300)], ids=["prefill", "decoding"])
def test_tensor_cores_give_what_the_formula_does(dtype, queries, keys):
    q, k = f"{dtype}[1,4,{queries},24]", f"{dtype}[1,1,{keys},24]"
    workload = autotune.workload(f"attention({q}, {k}, {k}, causal=True)")
    default = autotune.space(workload, "cuda-sim").default
    assert default["sum1_online.tensor_cores"]
    assert default.get("sum1_online.parts", 1) == (2 if queries == 1 else 1)
    assert Checker(workload).fault(autotune.build(workload, default, "cuda-sim")) is None


def test_split_weights_keep_an_infinite_value_infinite():
    q, k, v = (a.astype("f2") for a in arrays(*[(1, 1, 20, 16)] * 3))
    v[0, 0, 3, 5], q = np.inf, q * 8  # some weights are then far below f16's smallest number
    found = autotune.Library(None, "cuda-sim").attention(q, k, v)
    assert_allclose(found, expected(q, k, v), atol=2e-3)


@pytest.mark.parametrize("architecture", [75, 86, 90])
@pytest.mark.parametrize("shape", ["f32[1,32,32768,128]", "bf16[1,8,n[16385:32768],64]"])
def test_a_gpu_takes_one_launch_with_no_workspace_and_no_spills(tmp_path, architecture, shape):
    text, gpu = f"attention({shape}, {shape}, {shape}, causal=True)", assumed_gpu(architecture)
    template = template_of(autotune.workload(text), gpu)
    plan = template.plan(template.space.default)
    assert (len(plan.roots), footprint(plan).workspace_bytes) == (1, 0)
    ptx = compile_program(lower(plan), gpu).code
    assert (b"mma.sync" in ptx) == ("bf16" in shape and architecture >= 80)
    assert " 0 bytes spill stores" in assemble(ptx, gpu.cpu, tmp_path)


def test_a_config_or_a_template_from_before_tiling_keeps_whole_rows(target):
    operator = autotune.operator(VARIANTS["a sliding window"])
    workload = operator.workload(*["f32[300,8]"] * 3)
    space = autotune.space(workload, target)
    whole = space.default_given({"keys": 0}).config
    earlier = {name: value for name, value in whole.items() if name != "keys"}
    assert space.default["keys"] and space.check(earlier) == whole

    @te.template(operator, knobs={}, from_default=True, target=target.partition("-")[0])
    def names(s, config):
        assert s["max"]

    autotune.build(workload, {}, target)


def test_a_scan_over_grouped_heads_may_follow():
    q, k = arrays((1, 4, 70, 8), (1, 2, 70, 8))
    workload = workload_for(lambda q, k: te.attention(q, k, k).sum(3).cumsum(1), q, k)
    found = autotune.build(workload, {"keys": 35})(q, k)
    assert_allclose(found, expected(q, k, k).sum(3).cumsum(1), atol=1e-4)
