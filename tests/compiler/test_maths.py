"""The errors that docs/te.md states, and arithmetic against NumPy's."""

import math
import operator
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autotune import te
from tests.support import in_soak, run_traced

POINTS = int(os.environ.get("AUTOTUNE_POINTS", 1 << 15))  # of each kind
ULPS = {  # in f32 and in f64
    "exp": (6, 1), "expm1": (2, 2), "log": (1, 1.5), "log1p": (2, 2), "tanh": (3, 3),
    "erf": (3, 24), "sin": (2, 2), "cos": (2, 2), "exp2": (1, 1), "log2": (2, 2),
}  # fmt: skip


@pytest.mark.parametrize("name", ULPS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_function_is_within_its_stated_error(name, dtype):
    rng, bits, tiny = np.random.default_rng(0), dtype.replace("f", "u"), np.finfo(dtype).tiny
    any_float = rng.integers(0, np.iinfo(bits).max, POINTS, bits).view(dtype)
    near = [rng.uniform(-end, end, POINTS) for end in (1, 7, 100, 750)]
    x = np.concatenate([any_float, np.r_[*near, 0, 1, -1, np.inf, -np.inf, np.nan].astype(dtype)])
    with np.errstate(all="ignore"):
        exact = (
            np.vectorize(math.erf)(x.astype("f8"))
            if name == "erf"
            else getattr(np, name)(x.astype("g"))
        )
        got, rounded = run_traced(getattr(te, name), x), exact.astype(dtype)
        errors = abs(got - exact) / np.spacing(abs(rounded))
    if name in ("sin", "cos") and dtype == "f8":  # the error is absolute there
        huge = np.isfinite(x) & (abs(x) > 2**30)
        assert abs(got - exact)[huge].max() < 3e-15
        errors[huge] = 0
    finite, normal = np.isfinite(rounded), abs(rounded) > 2 * tiny
    assert_array_equal(got[~finite], rounded[~finite])
    assert (abs(got[finite & ~normal]) <= 2.01 * tiny).all()
    print(f"{name} {dtype}: {errors[finite & normal].max():.2f} ulps")
    in_f32, in_f64 = ULPS[name]
    assert errors[finite & normal].max() <= (in_f64 if dtype == "f8" else in_f32)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_power_is_within_its_stated_error(dtype):
    rng, reach = np.random.default_rng(0), np.log(np.finfo(dtype).max)
    bases = np.exp(np.concatenate([rng.uniform(-end, end, POINTS) for end in (0.01, 1, reach)]))
    a = bases.astype(dtype)
    with np.errstate(all="ignore"):
        b = (rng.uniform(-1, 1, a.size) ** 3 * reach * 0.98 / np.log(bases)).astype(dtype)
        exact = a.astype("g") ** b.astype("g")
        errors = abs(run_traced(lambda a, b: a**b, a, b) - exact) / np.spacing(exact.astype(dtype))
    print(f"** {dtype}: {np.nanmax(errors):.2f} ulps")
    assert np.nanmax(errors) <= 2


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_an_angle_is_within_its_stated_error(dtype):
    signed, spread = np.random.default_rng(0).standard_normal((2, 2, 2 * POINTS))
    y, x = (signed * np.exp(spread)).astype(dtype)
    exact = np.arctan2(y.astype("g"), x.astype("g"))
    errors = abs(run_traced(te.atan2, y, x) - exact) / np.spacing(abs(exact).astype(dtype))
    print(f"atan2 {dtype}: {errors.max():.2f} ulps")
    assert errors.max() <= 6


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_power_or_a_logarithm_that_the_dtype_holds_is_exact(dtype):
    info = np.finfo(dtype)
    k = np.arange(info.minexp - info.nmant, info.maxexp).astype(dtype)
    powers = np.ldexp(np.ones_like(k), k.astype(int))
    for got in run_traced(lambda k: (2.0**k, te.exp2(k), 0.5**-k, 4.0 ** (k / 2)), k):
        assert_array_equal(got, powers, strict=True)
    assert_array_equal(run_traced(lambda x: te.log2(x), powers), k, strict=True)
    whole = [(a, b) for a in range(2, 3000) for b in range(54) if a**b < 2 ** (info.nmant + 1)]
    a, b = np.array(whole, dtype).T.copy()
    for got in run_traced(lambda a, b: (a**b, (a * a) ** (b / 2)), a, b):
        assert_array_equal(got, [a**b for a, b in whole])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_power_at_its_edges_is_cs(dtype):
    edges = np.array([0, 1e-30, 0.5, 1, 2, 2.5, 3, 2**24 + 2, 1e30, np.inf, np.nan], dtype)
    a, b = np.meshgrid(*[np.r_[edges, -edges]] * 2)
    with np.errstate(all="ignore"):
        got, expected = run_traced(lambda a, b: a**b, a, b), np.float_power(a, b).astype(dtype)
    assert_allclose(got, expected, 1e-6)
    assert_array_equal(np.signbit(got)[got == got], np.signbit(expected)[got == got])


INTEGER_OPERATIONS = [
    operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.and_,
    operator.or_, operator.xor, operator.lshift, operator.rshift, operator.lt, operator.ge,
    operator.eq, operator.truediv,
]  # fmt: skip


@pytest.mark.parametrize(
    "dtypes", ["i1 i1", "u1 u1", "i8 i8", "u4 i2", in_soak("i2 i4"), in_soak("i4 i1"), "u8 u8"]
)
def test_integer_arithmetic_is_numpys(target, dtypes):
    def telling(dtype):
        ends = np.iinfo(dtype)
        values = [ends.min, ends.min + 1, -7, -1, 0, 1, 2, 7, 8, 63, 64, ends.max - 1, ends.max]
        return np.array([value for value in values if value >= ends.min], dtype)

    def everything(a, b):
        return (
            *(function(a, b) for function in INTEGER_OPERATIONS),
            -a + abs(b),
            ~a,
            a**3,
            a // 3,
            a % 5,
        )

    a, b = np.meshgrid(*map(telling, dtypes.split()))
    with np.errstate(all="ignore"):
        for got, expected in zip(
            run_traced(everything, a, b, target=target), everything(a, b), strict=True
        ):
            assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(
    "pair", ["f2 f4", "f2 i1", "f2 i2", "f4 i4", "f4 ?", "u1 i1", "u8 i8", "? ?"]
)
def test_dtypes_are_promoted_as_in_numpy(pair):
    def mixed(xp):
        return lambda a, b: (
            a + b,
            a * 2,
            b * 0.5,
            xp.where(a > b, a, b),
            xp.sum(b),
            xp.mean(b),
            xp.max(a),
        )

    a, b = (np.array([1, 0, 3, 1], dtype) for dtype in pair.split())
    for got, expected in zip(run_traced(mixed(te), a, b), mixed(np)(a, b), strict=True):
        assert_array_equal(got, expected, strict=True)


def test_casts_round_saturate_and_never_leave_a_value_undefined(target):
    x = np.float32([1.9, -1.9, 2049, 300, -1e30, 1e30, np.nan, 2.5])

    def casts(x):
        return (
            x.astype("u8"),
            x.astype(np.int32),
            x.astype("f16").astype("f32"),
            x.astype(bool),
            te.round(x),
        )

    byte, word, half, truth, nearest = run_traced(casts, x, target=target)
    assert_array_equal(byte, np.uint8([1, 0, 255, 255, 0, 255, 0, 2]), strict=True)
    assert_array_equal(word, [1, -1, 2049, 300, -(2**31), 2**31 - 1, 0, 2])
    with np.errstate(over="ignore"):
        assert_array_equal(half, x.astype("f2"))
    assert_array_equal(truth, x.astype(bool), strict=True)
    assert_array_equal(nearest, np.round(x))


def test_powers_and_the_composed_functions_match_numpy(target):
    a, b = np.meshgrid(
        np.float32([-2, -1, 0, 0.3, 1, 2.5, np.inf, np.nan]), np.float32([-3, -0.5, 0, 2, 2.5, 3])
    )

    def composed(xp):
        return lambda a, b: (
            a**b,
            a**-2,
            a**0.5,
            2**b,
            xp.exp2(b),
            xp.log2(a),
            xp.sign(a),
            xp.clip(a, -1, b),
            xp.isfinite(a),
        )

    with np.errstate(all="ignore"):
        for got, expected in zip(
            run_traced(composed(te), a, b, target=target), composed(np)(a, b), strict=True
        ):
            assert_allclose(got, expected, 1e-6, strict=True)


def test_a_value_that_is_worked_out_twice_equals_itself():
    def winners(x, scale, shift):
        z = x * scale + shift
        return te.sum(z == te.max(z, axis=1, keepdims=True), axis=1)

    arrays = np.random.default_rng(0).standard_normal((3, 50, 70), np.float32)
    assert_array_equal(run_traced(winners, *arrays), 1)


def assert_as_numpy(function, *arrays, target="cpu"):
    with np.errstate(all="ignore"):
        expected = function(*arrays)
    assert_array_equal(run_traced(function, *arrays, target=target), expected, strict=True)


@pytest.mark.parametrize("compare", [operator.eq, operator.lt, operator.ge])
def test_a_number_is_rounded_to_f16_before_it_is_compared(compare):
    x = np.float16([0.3, 0.2998, 2049, 65504, np.inf, 0])
    for number in (0.3, 2049, 1e5, 1e-9):
        assert_as_numpy(lambda x, number=number: compare(x, number), x)


@pytest.mark.parametrize("compare", [operator.eq, operator.ne, operator.lt, operator.ge])
def test_signed_and_unsigned_integers_compare_exactly(compare, target):
    signed = np.int64([-(2**63), -1, 0, 2**62, 2**62 + 1, 2**63 - 1])[:, None]
    unsigned = np.uint64([0, 2**62, 2**63 - 1, 2**63, 2**64 - 1])
    assert_as_numpy(compare, signed, unsigned, target=target)
    assert_as_numpy(compare, unsigned, signed, target=target)


@pytest.mark.parametrize("number", [np.int16(300), np.uint8(200), np.int64(3), np.int8(2)])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i4"])
def test_an_integer_scalar_of_numpys_keeps_its_dtype(dtype, number):
    assert_as_numpy(lambda x: x * number - number, np.array([0, 77, 127], dtype))


def test_the_sign_of_an_unsigned_integer_keeps_its_dtype():
    x = np.uint64([0, 1, 2**64 - 1])
    assert_array_equal(run_traced(te.sign, x), np.sign(x), strict=True)


@pytest.mark.parametrize("exponent", [0.5, -0.5, 1.5, -3, 3, 65.0, 2049.0])
def test_a_constant_power_at_its_edges_is_numpys(exponent):
    x = np.float32([-np.inf, -1, -0.0, 0, 1, np.inf, np.nan])
    assert_as_numpy(lambda x: x**exponent, x)


def test_f64_is_rounded_to_f16_once(target):
    halves = np.arange(0, 0x7C00, 97, dtype="u2")
    middles = sum(own.view("f2").astype("f8") for own in (halves, halves + 1)) / 2
    x = np.r_[middles, 65520] * np.array([[1 - 2.0**-40], [1], [1 + 2.0**-40]])
    assert_as_numpy(lambda x: x.astype("float16"), x, target=target)
