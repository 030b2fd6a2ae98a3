"""Scans, beside NumPy and plain loops."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autotune
from autotune import te
from autotune.measure.checker import Checker
from autotune.search_space.users import template_of
from tests.support import (
    AVX2,
    built_variously,
    is_simulated,
    run_plan,
    run_traced,
    workload_for,
)

RNG = np.random.default_rng(0)
linear = te.scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), identity=(1.0, 0.0))
# The last value that is not 0: exact, and as far from commuting as can be.
latest = te.scan(lambda p, q: te.where(q != 0, q, p), identity=0)


def by_a_loop(step, start, arrays, axis, reverse=False, exclusive=False):
    rows = [np.moveaxis(x, axis, 0)[:: -1 if reverse else 1] for x in arrays]
    states = [np.full(rows[0].shape[1:], start)]
    for own in zip(*rows, strict=True):
        states.append(step(states[-1], *own))
    found = np.stack(states[:-1] if exclusive else states[1:])
    return np.moveaxis(found[:: -1 if reverse else 1], 0, axis)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((5, 301), 1, "f4"), ((70, 19), 0, "f8"), ((3, 40, 6), 1, "i1"), ((7, 33), None, "?")],
)
def test_cumsum_matches_numpy(target, shape, axis, dtype):
    x = RNG.integers(-3, 4, shape).astype(dtype)
    for kernel in built_variously(workload_for("cumsum", x, axis=axis), target):
        np.testing.assert_array_equal(kernel(x), np.cumsum(x, axis), strict=True)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0), (3, 1), (1, 3)])
def test_degenerate_shapes_match_numpy(shape):
    x, lib = np.full(shape, 2, np.float32), autotune.Library(None)
    for axis in (None, -1):
        np.testing.assert_array_equal(lib.cumprod(x, axis=axis), np.cumprod(x, axis), strict=True)


def test_a_zero_beats_a_partial_product_that_overflows(target):
    x = np.r_[0, np.full(99, 1e30)].astype("f4")
    assert not autotune.Library(None, target).cumprod(x).any()


@given(st.data())
def test_a_scan_that_does_not_commute_is_right_in_any_config(data):
    target = data.draw(st.sampled_from(["cpu", "cpu", "cuda-sim"]))
    extents = st.sampled_from([1, 2, 3, 8, 13, 40, 96, 515])
    small = st.lists(extents, min_size=1, max_size=3).filter(lambda own: np.prod(own) < 2200)
    shape, way = data.draw(small), data.draw(st.tuples(st.booleans(), st.booleans()))
    axis = data.draw(st.integers(0, len(shape) - 1))
    x = (RNG.integers(1, 99, shape) * (RNG.random(shape) < 0.1)).astype("i4")
    workload = workload_for(lambda x: latest(x, axis=axis, reverse=way[0], exclusive=way[1]) + x, x)
    space = autotune.space(workload, target)
    kernel = autotune.build(workload, data.draw(st.sampled_from(space.sample(8, seed=0))), target)
    expected = by_a_loop(lambda p, q: np.where(q, q, p), 0, [x], axis, *way) + x
    np.testing.assert_array_equal(kernel(x), expected)
    assert Checker(workload).fault(lambda x, out: out.__setitem__(..., x)) or shape[axis] == 1


@pytest.mark.parametrize("axis", [0, 1])
def test_a_linear_recurrence_matches_a_loop_and_passes_the_checker(target, axis):
    a, b = RNG.random((2, 37, 70) if is_simulated(target) else (2, 600, 1030), np.float32)
    workload = workload_for(lambda a, b: linear(a, b, axis=axis)[1], a, b)
    expected, checker = by_a_loop(lambda h, a, b: a * h + b, 0.0, [a, b], axis), Checker(workload)
    for kernel in built_variously(workload, target):
        np.testing.assert_allclose(kernel(a, b), expected, rtol=1e-5)
        assert checker.fault(kernel) is None


def test_the_checker_finds_a_lost_carry_and_swapped_operands():
    x = np.zeros((4, 3000), np.float32)

    def restarts(x, out):
        out[:, :2048], out[:, 2048:] = x[:, :2048].cumprod(1), x[:, 2048:].cumprod(1)

    def swapped(a, b, out):
        out[...] = np.cumsum(b * np.cumprod(np.c_[np.ones(4), a[:, :-1]], 1), 1)

    with np.errstate(all="ignore"):
        assert Checker(workload_for("cumprod", x, axis=1)).fault(restarts)
        assert Checker(workload_for(lambda a, b: linear(a, b, axis=1)[1], x, x)).fault(swapped)


def test_a_long_sum_stays_accurate_and_has_the_same_bits_on_any_threads(monkeypatch):
    x, found = np.full(3_000_001, 0.1, np.float32), []
    for threads in ("1", "2", "5"):
        monkeypatch.setitem(os.environ, "AUTOTUNE_NUM_THREADS", threads)
        found.append(autotune.Library(None).cumsum(x))
    np.testing.assert_allclose(found[0], np.cumsum(x, dtype="f8"), rtol=3e-5)
    assert all(np.array_equal(own, found[0]) for own in found)


def test_parts_give_the_same_bits_in_one_phase_and_in_two():
    x = RNG.standard_normal(70_001, np.float32)
    template = template_of(workload_for("cumsum", x), AVX2)
    configs = (template.space.edited({"out.parts": 8, "out.parallel": n}) for n in (False, True))
    one, two = (run_plan(template.plan(config), x) for config in configs)
    np.testing.assert_array_equal(one, two)


def test_a_scan_sits_among_other_stages(target):
    def nucleus(x):
        shares = te.softmax(x, axis=1)
        before = shares.cumsum(axis=1, exclusive=True)
        return te.where(before < 0.5, shares, 0).sum(1), before.cumsum(0), before.max()

    x = RNG.standard_normal((6, 50))
    shares = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    before = shares.cumsum(1) - shares
    expected = np.where(before < 0.5, shares, 0).sum(1), before.cumsum(0), before.max()
    for kernel in built_variously(workload_for(nucleus, x), target):
        for found, wanted in zip(kernel(x), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-12)


def test_attention_and_a_product_can_feed_a_scan(target):
    q = RNG.standard_normal((1, 2, 70, 8), np.float32)
    whole = run_traced(lambda q: te.attention(q, q, q), q)
    found = run_traced(lambda q: te.attention(q, q, q).cumsum(2), q, target=target)
    np.testing.assert_allclose(found, whole.cumsum(2), atol=1e-4)
    found = run_traced(lambda a: (a @ a.T).cumsum(1), q[0, 0], target=target)
    np.testing.assert_allclose(found, (q[0, 0] @ q[0, 0].T).cumsum(1), atol=1e-4)


def test_lift_and_finish_give_a_running_mean():
    mean = te.scan(
        lambda p, q: (p[0] + q[0], p[1] + q[1]),
        (0.0, 0),
        lift=lambda x: (x, 1),
        finish=lambda s: s[0] / s[1],
    )
    x = RNG.random(100)
    np.testing.assert_allclose(run_traced(lambda x: mean(x, axis=0), x), x.cumsum() / np.r_[1:101])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_any_axis_may_be_a_range(target, axis, reverse):
    text = f"cumsum(i32[m[5:16],n[65:256]], axis={axis}, reverse={reverse})"
    kernel = autotune.Library(None, target).kernel(text)
    for shape in ((5, 65), (11, 130), (16, 256)):
        x = RNG.integers(-9, 9, shape, "i4")
        np.testing.assert_array_equal(kernel(x), by_a_loop(np.add, 0, [x], axis, reverse))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_range_that_one_tile_holds_keeps_its_carry_through_the_tail(target, reverse):
    kernel = autotune.build(f"cumsum(i32[n[1:4],3], axis=0, reverse={reverse})", {}, target)
    for rows in range(1, 5):
        x = RNG.integers(1, 9, (rows, 3), "i4")
        np.testing.assert_array_equal(kernel(x), by_a_loop(np.add, 0, [x], 0, reverse))


def test_mistakes_name_their_cause():
    x = np.ones((3, 4), np.float32)
    with pytest.raises(autotune.Error, match="this scan is not associative"):
        run_traced(lambda x: te.scan(lambda p, q: p - q, 0.0)(x, axis=0), x)
    with pytest.raises(autotune.Error, match="whole tensors and one numbered axis"):
        run_traced(lambda x: te.cumsum(x, axis=(0, 1)), x)
    with pytest.raises(autotune.Error, match="axis 2 is out of bounds"):
        run_traced(lambda x: x.cumsum(2), x)
    with pytest.raises(autotune.Error, match="Give dtype= by name"):
        run_traced(lambda x: x.cumsum(0, np.float64), x)


def test_a_bool_field_is_a_bool(target):
    def joined(p, q):
        return te.where(~q[1], p[0] + q[0], q[0]), p[1] | q[1]

    def segmented(x, starts):
        sums, seen = te.scan(joined, (0.0, False))(x, starts, axis=0)
        return sums, ~seen, ~te.reducer(lambda p, q: p | q, False)(starts)

    starts = np.array([0, 0, 1, 0, 0], bool)
    sums, unseen, none = run_traced(segmented, np.ones(5, "f4"), starts, target=target)
    assert (sums.tolist(), none) == ([1, 2, 1, 2, 3], False)
    np.testing.assert_array_equal(unseen, np.arange(5) < 2, strict=True)
    assert run_traced(lambda x: te.reducer(lambda p, q: p + q, False)(x), ~starts) == 4


def test_operands_broadcast_along_a_range():
    @autotune.operator
    def weighted(x):
        return te.scan(lambda p, q: p + q, 0, lift=lambda a, b: a * b)(
            x, te.arange(x.shape[1]), axis=1
        )

    kernel = autotune.Library(None).kernel("weighted(i64[2,n[1:4]])")
    assert kernel(np.ones((2, 4), "i8")).tolist() == [[0, 1, 3, 6]] * 2


def test_factors_after_a_zero_may_overflow_in_a_kernels_order():
    def decay(x):
        return linear(x.astype("f32") * 0.5, x.astype("f32") + 1, axis=1)

    workload = workload_for(decay, np.zeros((5, 257, 32), np.uint8))
    checker = Checker(workload, 3000588)
    for parts in (2, 32):
        assert checker.fault(autotune.build(workload, {"scan.parts": parts})) is None
