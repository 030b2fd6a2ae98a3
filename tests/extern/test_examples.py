"""The default tolerance passes honest rounding, and fails a small mistake."""

import numpy as np
import pytest

import autotune
from autotune.measure.checker.examples import ExampleChecker


def fault(function, reference, *types, **settings):
    def kernel(*arrays, out):
        out[...] = function(*arrays)

    body = (lambda x: x) if len(types) == 1 else (lambda x, y: x)
    body.__name__ = "checked"
    workload = autotune.tunable(knobs={}, reference=reference, **settings)(body).workload(*types)
    return ExampleChecker(workload, workload.operator.check.examples(workload)).fault(kernel)


def in_order(x):
    return np.cumsum(x, axis=-1)[..., -1]


def last_term_lost(a, b):
    return a[:, :-1] @ b[:-1]


@pytest.mark.parametrize("length", [10, 1001, 65536, 10**6, 4 * 10**6])
def test_a_plain_sum_passes_and_one_that_drops_a_term_fails(length):
    assert not fault(in_order, np.sum, f"f32[{length}]")
    assert fault(lambda x: x[1:].sum(), np.sum, f"f32[{length}]")


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
def test_a_product_may_round_but_not_lose_a_term(dtype):
    def exact(a, b):
        return (a.astype(float) @ b.astype(float)).astype(a.dtype)

    def rounded(a, b):
        wide = np.promote_types(a.dtype, np.float32)
        return in_order(a.astype(wide)[:, None] * b.astype(wide).T)

    types = (f"{dtype}[16,1024]", f"{dtype}[1024,16]")
    assert not fault(rounded, exact, *types)
    assert fault(last_term_lost, exact, *types)


def test_a_logarithm_is_checked_where_it_is_a_number():
    assert not fault(lambda x: np.log(abs(x)), np.log, "f32[100]")
    assert "from 0 to 1" in fault(lambda x: x * np.nan, np.log, "f32[100]")


def test_a_huge_result_does_not_loosen_the_check_of_the_others():
    def reference(x):
        return np.r_[x[:-1], np.float32(1e30), -np.inf].astype(np.float32)

    assert not fault(reference, reference, "f32[100]")
    assert fault(lambda x: reference(x) + 0.01, reference, "f32[100]")


def test_integers_are_exact_and_are_valid_indices():
    assert not fault(lambda x, y: x[y], lambda x, y: x[y], "i64[5]", "i32[100]")
    assert fault(lambda x: x + 1, np.positive, "u8[100]")
    assert not fault(lambda x: x ^ 1, np.positive, "u8[100]", atol=1)
    assert fault(lambda x: x - 1, np.positive, "u8[100]", atol=1, inputs=np.zeros_like)


def test_given_tolerances_and_inputs_are_used():
    assert not fault(lambda x: x * 1.01, np.positive, "f32[100]", rtol=0.02)
    assert fault(lambda x: x * 1.00001, np.positive, "f32[100]", rtol=0, atol=0)
    assert not fault(np.positive, np.sort, "f32[100]", inputs=lambda x: np.sort(x))
    assert not fault(np.positive, np.sort, "f32[3]", inputs=lambda: np.arange(3.0))


def test_integers_that_are_data_span_their_range_and_indices_their_axis():
    def mean(x, y):
        return ((x.astype(int) + y) // 2).astype(x.dtype)

    assert not fault(mean, mean, "u8[64,3]", "u8[64,3]")
    assert fault(lambda x, y: (x + y) // 2, mean, "u8[64,3]", "u8[64,3]")
    assert fault(np.positive, lambda x: np.maximum(x, 0), "i32[64]")
    for rows in (1000, 5000):
        types = (f"f32[{rows},4]", "i32[6000]")
        assert not fault(lambda x, y: x[abs(y)], lambda x, y: x[y], *types)
        assert fault(lambda x, y: x[y % 256], lambda x, y: x[y], *types)

    def counts(x):
        return np.bincount(x, minlength=50)

    assert not fault(counts, counts, "i32[20]")


def test_a_masks_value_does_not_loosen_the_check():
    def masked(x, by=0.5):
        return np.where(np.arange(16) < 4, x * by, np.float32(-1e9))

    assert fault(lambda x: masked(x, 0.51), lambda x: masked(x), "f32[16,16]")


@pytest.mark.parametrize("reference", [np.max, np.min, np.argmax])
def test_an_extreme_in_the_tail_is_seen(reference):
    assert fault(lambda x: reference(x[:-1]), reference, "f32[1000]")
