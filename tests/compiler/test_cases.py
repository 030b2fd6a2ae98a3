"""Small inputs that other compilers have got wrong. Each runs on several configs."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import autotune
from autotune.compiler.ir.definition import Definition, Input, compute, reduction
from autotune.compiler.ir.dtypes import ArrayType, DType
from autotune.compiler.ir.expr import Const
from autotune.compiler.ir.reducers.folds import total
from autotune.compiler.schedule import Schedule
from tests.support import NUMPYS, THOROUGH, in_soak, kernels, numpy_result, run_plan, workload_of


def f32(values):
    return np.array(values, np.float32)


def with_values(length, fill, places):
    x = np.full(length, fill, np.float32)
    x[list(places)] = list(places.values())
    return x


CASES = {
    "argmax takes the first NaN": ("argmax", f32([2, nan, 7, nan, 1]), np.int64(1)),
    "argmin takes the first NaN": ("argmin", f32([2, nan, 7, 4, 1]), np.int64(1)),
    "max of a NaN": ("max", f32([2, nan, 7, 4, 1]), np.float32(nan)),
    "min of a NaN": ("min", f32([2, nan, 7, 4, 1]), np.float32(nan)),
    "NaN beats infinity": (
        "argmax",
        with_values(99_999, 0, {5: inf, 77_777: nan}),
        np.int64(77_777),
    ),
    "ties across lanes and cores": (
        "argmax",
        with_values(300_000, 0, dict.fromkeys([1007, 1008, 1040, 150_001, 299_999], 5)),
        np.int64(1007),
    ),
    "the two zeros tie": ("argmax", f32([-0.0, 0.0]), np.int64(0)),
    "all minus infinity": ("argmax", np.full(70_001, -inf, np.float32), np.int64(0)),
    "all the lowest integer": ("argmax", np.full(70_001, -128, np.int8), np.int64(0)),
    "the last index that a byte holds": ("argmax", np.arange(255, dtype=np.uint8), np.int64(254)),
    "the first that it does not": ("argmax", np.arange(256, dtype=np.uint8), np.int64(255)),
    "a tail of one": ("sum", np.ones(129, np.float32), np.float32(129)),
    "padding is no element": ("max", np.full(49, -3, np.float32), np.float32(-3)),
    "f16 accumulates wider": ("mean", np.ones(100_000, np.float16), np.float16(1)),
    "bf16 accumulates wider": ("sum", np.ones(1024, bfloat16), bfloat16(1024)),
    "bf16 rounds a tie down to even": ("sum", np.array([256, 1], bfloat16), bfloat16(256)),
    "bf16 rounds a tie up to even": ("sum", np.array([258, 1], bfloat16), bfloat16(260)),
    "bf16 takes the first NaN": ("argmin", np.array([1, nan, 0, nan], bfloat16), np.int64(1)),
    "long f32 sums are blocked": ("sum", np.ones(2**25, np.float32), np.float32(33_554_432)),
    "i8 sums widen": ("sum", np.ones(300, np.int8), np.int64(300)),
    "a narrow sum at its limit": ("sum", np.full(256, -128, np.int8), np.int64(-32768)),
    "a narrow sum past its limit": ("sum", np.full(257, -128, np.int8), np.int64(-32896)),
    "i64 sums wrap": ("sum", np.full(3, 2**62, np.int64), np.int64(-(2**62))),
    "i64 means do not": ("mean", np.full(4, 2**62, np.int64), np.float64(2**62)),
    "u64 is no float": ("max", np.array([2**53, 2**53 + 1], np.uint64), np.uint64(2**53 + 1)),
    "u64 is not signed": ("argmax", np.array([1, 2**63], np.uint64), np.int64(1)),
    "a zero beats overflow": ("prod", np.arange(1000, dtype=np.float32), np.float32(0)),
    "but not infinity": ("prod", with_values(100, 1, {0: 0, 51: inf}), np.float32(nan)),
    "a constant row has no spread": ("var", np.full(5000, 80000.1, np.float32), np.float32(0)),
    "NaN is true": ("all", f32([nan, 1]), np.True_),
    "minus zero is false": ("any", np.array([-0.0, 0.0], np.float16), np.False_),
    "any byte but 0 is true": ("sum", np.array([2, 0, 255], np.uint8).view(bool), np.int64(2)),
}


@pytest.mark.parametrize(("name", "x", "expected"), CASES.values(), ids=CASES)
def test_case(target, name, x, expected):
    for kernel in kernels(target, name, x):
        assert_array_equal(kernel(x), expected, strict=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_ties_go_to_the_first_in_every_layout(target, axis):
    x = np.random.default_rng(0).integers(0, 3, (517, 301)).astype(np.float32)
    for kernel in kernels(target, "argmax", x, samples=12 if THOROUGH else 4, axis=axis):
        assert_array_equal(kernel(x), x.argmax(axis))


@pytest.mark.parametrize(
    "target", ["cpu", in_soak("cuda-sim"), pytest.param("cuda", marks=pytest.mark.gpu(real=True))]
)
def test_long_columns_are_summed_in_blocks_too(target):
    x = np.ones((2**24 + 2, 2), np.float32)
    for kernel in kernels(target, "sum", x, axis=0):
        assert_array_equal(kernel(x), [2**24 + 2] * 2)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_variance_far_from_zero_keeps_its_digits(target, axis):
    x = (1e6 + np.random.default_rng(0).standard_normal((300, 700))).astype(np.float32)
    for kernel in kernels(target, "var", x, axis=axis):
        assert_allclose(kernel(x), x.var(axis, np.float64), rtol=1e-5)


@pytest.mark.parametrize("name", NUMPYS)
@pytest.mark.parametrize(("shape", "axis"), [((3, 0), 1), ((0, 3), 1), ((0, 0), 0), ((0,), None)])
def test_empty_input_is_as_in_numpy(target, name, shape, axis):
    x, method = np.zeros(shape, np.float32), getattr(autotune.Library(None, target), name)
    try:
        expected = numpy_result(name, x, axis=axis)
    except ValueError:
        with pytest.raises(ValueError, match="empty axis"):
            method(x, axis)
    else:
        assert_array_equal(method(x, axis), expected, strict=True)


@pytest.mark.parametrize("dtype", DType, ids=repr)
def test_result_dtypes_are_numpys(target, dtype):
    x, library = np.ones((2, 3), dtype.numpy), autotune.Library(None, target)
    for name in NUMPYS:
        assert_array_equal(getattr(library, name)(x, 1), getattr(np, name)(x, 1), strict=True)


@pytest.mark.parametrize("ddof", [1, 0.5, -1, 4, 9])
def test_ddof(target, ddof):
    x = f32([[1, 2, 4, 8], [3, 3, 3, 3]])
    expected = numpy_result("std", x, axis=1, ddof=ddof)
    assert_allclose(autotune.Library(None, target).std(x, 1, ddof=ddof), expected, rtol=1e-6)


def test_an_axis_split_twice_with_factors_that_divide_nothing():
    x = np.ones(129, np.float32)
    s = Schedule(workload_of("sum", x).definition)
    _, inner = s["T"].split(s["T"].reduced[0], 50)
    s["T"].vectorize(s["T"].split(inner, 8)[1])
    assert run_plan(s.plan, x) == 129


def test_padding_never_reaches_the_state_through_an_expression():
    x = Input("x", ArrayType(DType.f32, (17,)))
    one = Const(1, DType.f32)
    sums = reduction("T", [1], [17], total(DType.f32), lambda _, k: (one / x[k],))
    s = Schedule(Definition((x,), (compute("y", [1], sums.__getitem__),)))
    s["T"].vectorize(s["T"].split(s["T"].reduced[0], 8)[1])
    assert run_plan(s.plan, np.ones(17, np.float32)) == 17


def test_many_alternating_axes(target):
    x = np.random.default_rng(0).integers(0, 9, (2,) * 14).astype(np.float32)
    axis = tuple(range(0, 14, 2))
    for kernel in kernels(target, "sum", x, samples=2, axis=axis):
        assert_array_equal(kernel(x), x.sum(axis))


def test_a_nan_survives_rounding_to_bf16(target):
    for kernel in kernels(target, "max", np.array([1, nan], bfloat16)):
        assert np.isnan(kernel(np.array([1, nan], bfloat16)))


def test_more_rows_than_a_grid_has_along_y(target):
    x = np.arange(65_536 * 2, dtype=np.int32).reshape(-1, 2)
    for kernel in kernels(target, "max", x, axis=1):
        assert_array_equal(kernel(x), x[:, 1])


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu(real=True))])
def test_an_index_beyond_32_bits(target):
    x = np.zeros(2**31 + 8, np.int8)
    x[-1] = 1
    for kernel in kernels(target, "argmax", x, samples=2):
        assert kernel(x) == 2**31 + 7
