"""Scatters, beside NumPy's `ufunc.at`."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autotune
from autotune import te
from autotune.measure.checker import Checker
from autotune.search_space.knobs import shares_work
from tests.support import built_variously, run_traced, workload_for

RNG = np.random.default_rng(0)
KINDS = {
    "sum": (np.add, 0),
    "prod": (np.multiply, 1),
    "max": (np.maximum, -np.inf),
    "min": (np.minimum, np.inf),
}


def by_numpy(ids, values, size, kind="sum"):
    ufunc, start = KINDS[kind]
    table = np.full((size, *values.shape[ids.ndim :]), start, values.dtype)
    ufunc.at(table, ids, values)
    return table


@given(st.data())
def test_a_scatter_is_right_in_any_config(data):
    target = data.draw(st.sampled_from(["cpu", "cpu", "cuda-sim"]))
    kind, size = data.draw(st.sampled_from([*KINDS])), data.draw(st.sampled_from([1, 2, 7, 100]))
    shape = data.draw(st.sampled_from([(), (0,), (1,), (64,), (301,), (5, 37)]))
    columns = data.draw(st.sampled_from([(), (1,), (3,), (16,), (2, 9)]))
    ids = RNG.integers(0, size, shape, data.draw(st.sampled_from(["u1", "i4", "i8"])))
    values = RNG.choice(np.float32([-1, 1, 2, 0.5]), shape + columns)
    workload = workload_for(lambda i, v: te.scatter(i, v, size, kind), ids, values)
    space = autotune.space(workload, target)
    kernel = autotune.build(workload, data.draw(st.sampled_from(space.sample(8, seed=0))), target)
    np.testing.assert_array_equal(kernel(ids, values), by_numpy(ids, values, size, kind))
    assert target != "cpu" or Checker(workload).fault(kernel) is None


def test_a_histogram_of_floats_matches_numpy_and_passes_the_checker(target):
    def histogram(x):
        return te.scatter(te.clip(((x + 4) * 2.5).astype("i32"), 0, 19), 1, 20)

    x = RNG.standard_normal(1501 if target != "cpu" else 200_003, np.float32)
    workload = workload_for(histogram, x)
    expected = np.bincount(((x + 4) * 2.5).astype("i4").clip(0, 19), minlength=20)
    for kernel in built_variously(workload, target):
        np.testing.assert_array_equal(kernel(x), expected, strict=True)
    assert Checker(workload).fault(kernel) is None


def test_a_segment_mean_has_two_scatters(target):
    def mean(ids, x):
        return te.scatter(ids, x, 9) / te.maximum(te.scatter(ids, 1.0, 9), 1)[:, None]

    ids, x = RNG.integers(0, 8, 200), RNG.random((200, 12))
    expected = by_numpy(ids, x, 9) / np.bincount(ids, minlength=9).clip(1)[:, None]
    for kernel in built_variously(workload_for(mean, ids, x), target):
        np.testing.assert_allclose(kernel(ids, x), expected)


def test_the_checker_finds_an_element_that_is_lost():
    ids, x = np.zeros(50_000, "i4"), np.zeros(50_000, "f4")

    def lossy(ids, x, out):
        out[...] = by_numpy(ids[:-2], x[:-2], 4)

    with np.errstate(all="ignore"):
        assert Checker(workload_for(lambda i, x: te.scatter(i, x, 4), ids, x)).fault(lossy)


@pytest.mark.parametrize("index", [-1, 5, 2**40])
def test_an_index_out_of_range_is_an_error_that_writes_nothing(index):
    ids, out = np.array([0, index, 2]), np.full(5, 7)
    kernel = autotune.Library(None).kernel(workload_for(lambda ids: te.scatter(ids, 1, 5), ids))
    with pytest.raises(IndexError, match="negative, or beyond its axis"):
        kernel(ids, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize("size", [50, 40_000])
def test_the_bits_are_the_same_on_any_threads(monkeypatch, size):
    ids, x, found = RNG.integers(0, size, 100_001), RNG.random((100_001, 5), np.float32), []
    for threads in ("1", "2", "5"):
        monkeypatch.setitem(os.environ, "AUTOTUNE_NUM_THREADS", threads)
        found.append(run_traced(lambda ids, x: te.scatter(ids, x, size), ids, x))
    np.testing.assert_allclose(found[0], by_numpy(ids, x, size), rtol=1e-5)
    assert all(np.array_equal(own, found[0]) for own in found)


def test_the_elements_and_the_rows_may_be_ranges(target):
    @autotune.operator
    def added(table, ids, x):
        return table + te.scatter(ids, x, table.shape[0])

    workload = added.workload("i64[m[5:16]]", "i32[n[257:1024]]", "i64[n]")
    kernel = autotune.Library(None, target).kernel(workload)
    for size, count in ((5, 257), (16, 1024), (9, 700)):
        ids, x = RNG.integers(0, size, count, "i4"), RNG.integers(0, 99, count)
        np.testing.assert_array_equal(
            kernel(np.ones(size, int), ids, x), by_numpy(ids, x, size) + 1
        )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda ids, x: te.scatter(x, x, 3), "tensor of integers"),
        (lambda ids, x: te.scatter(ids, x.T, 3), "begin with the shape of its indices"),
        (lambda ids, x: te.scatter(ids, x, 3, "mean"), "Choose from: sum, prod, max, min"),
        (lambda ids, x: te.scatter(ids, x, -1), "whole number of 0 or more"),
    ],
)
def test_mistakes_name_their_cause(call, cause):
    with pytest.raises(autotune.Error, match=cause):
        run_traced(call, np.zeros(4, "i4"), np.zeros((4, 2), "f4"))


def test_the_knobs_that_share_a_scatter_among_cores_are_known_for_that():
    ids, x = np.zeros(100_000, "i8"), np.zeros(100_000, "f4")
    space = autotune.space(workload_for(lambda ids, x: te.scatter(ids, x, 50_000), ids, x))
    names = {name for config in space.sample(20) for name in config}
    assert {"scatter.share", "scatter.ranges"} <= {*filter(shares_work, names)}
