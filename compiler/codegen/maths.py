"""exp, log and their kin as polynomials over primitive operations, so that they fill vectors.

The manual states their measured errors, and the tests hold them to those.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import chebyshev

from autotune.compiler.dtypes import DType
from autotune.compiler.expr import Const, Expr, cast, equal, is_nan, multiply_add, op, where
from autotune.compiler.reducer import Function

LN2 = math.log(2)
# ln 2 and pi / 2 in pieces whose products with a whole number are exact, the last piece aside.
_LN2_PIECES = {
    DType.f32: (0.693359375, LN2 - 0.693359375),
    DType.f64: (float.fromhex("0x1.62e42fee00000p-1"), float.fromhex("0x1.a39ef35793c76p-33")),
}
_HALF_PI_PIECES = tuple(
    map(float.fromhex, ("0x1.921fb4p0", "0x1.4442dp-24", "0x1.8469898cc5170p-48"))
)
MAX_ANGLE = 2.0**30  # beyond it those products round, and sin and cos give NaN instead

Curve = Callable[[float], float]


class _Format:
    """The layout of a float's bits."""

    def __init__(self, dtype: DType) -> None:
        self.dtype, self.bits = dtype, DType.integer(dtype.size, signed=True)
        info = np.finfo(dtype.numpy)
        self.digits, self.bias, self.tiny = int(info.nmant), int(info.maxexp) - 1, float(info.tiny)

    def degree(self, single: int, double: int) -> int:
        return single if self.dtype is DType.f32 else double


def _fitted(x: Expr, curve: Curve, low: float, high: float, degree: int) -> Expr:
    """The polynomial in `x` that meets `curve` at the Chebyshev points of an interval."""
    series = chebyshev.Chebyshev.interpolate(np.vectorize(curve), degree, [low, high])
    powers = series.convert(kind=np.polynomial.Polynomial, domain=[-1, 1]).coef
    return _horner(x, [float(power) for power in powers])


def _series(x: Expr, term: Callable[[int], float], low: float, high: float, degree: int) -> Expr:
    """A power series. In f32 it is fitted, which saves terms; in f64 fitting would lose digits."""
    if x.dtype is DType.f64:
        return _horner(x, [term(n) for n in range(degree + 1)])
    return _fitted(x, lambda at: sum(term(n) * at**n for n in range(20)), low, high, degree)


def _horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    total: Expr = Const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def _clamped(x: Expr, low: float, high: float) -> Expr:
    """NaN stays. Each bound is one instruction."""
    x = where(x < low, low, x)
    return where(x > high, high, x)


def _reduced(x: Expr, pieces: Sequence[float]) -> tuple[Expr, Expr]:
    """`2 ** (n - 1)` and `r`, where `x = n ln 2 + r`. Halved, it is finite wherever exp is."""
    form = _Format(x.dtype)
    x = _clamped(x, (1 - form.bias) * LN2, (form.bias + 1.25) * LN2)
    # Adding this leaves no bits for a fraction, so it rounds, and the low bits are the exponent.
    rounder = 1.5 * 2**form.digits + form.bias - 1
    rounded = multiply_add(x, 1 / LN2, rounder)
    n = rounded - rounder
    for piece in pieces:
        x = multiply_add(n, -piece, x)
    power = op("shift_left", op("bits", rounded, dtype=form.bits), form.digits)
    return op("bits", power, dtype=x.dtype), x


def _exp(x: Expr) -> Expr:
    # In f32, ln 2 in one piece saves an instruction, and costs three ulps at the range's ends.
    half_power, r = _reduced(x, _LN2_PIECES[x.dtype] if x.dtype is DType.f64 else [LN2])
    degree = _Format(x.dtype).degree(4, 12)
    slope = _series(r, lambda n: 2 / math.factorial(n + 1), -LN2 / 2, LN2 / 2, degree)
    return multiply_add(slope, r, 2) * half_power


def _expm1(x: Expr) -> Expr:
    half_power, r = _reduced(x, _LN2_PIECES[x.dtype])
    degree = _Format(x.dtype).degree(4, 11)
    bend = _series(r, lambda n: 1 / math.factorial(n + 2), -LN2 / 2, LN2 / 2, degree)
    return multiply_add(multiply_add(bend * r, r, r), half_power, half_power - 0.5) * 2


def _log(x: Expr) -> Expr:
    form = _Format(x.dtype)
    small = x < form.tiny
    bits = op("bits", where(small, x * 2.0**form.digits, x), dtype=form.bits)
    # x = m * 2**n, with m between the square roots of a half and of two.
    start = int(np.array(math.sqrt(0.5), x.dtype.numpy).view(form.bits.numpy))
    exponent = op("shift_right", bits - start, form.digits)
    m = op("bits", bits - op("shift_left", exponent, form.digits), dtype=x.dtype)
    n = cast(cast(exponent, DType.i32), x.dtype) - where(small, Const(form.digits, x.dtype), 0)
    # log m = 2 atanh s, written so that the exact `gap` carries most of it.
    gap = m - 1
    s = gap / (m + 1)
    square = s * s
    rest = _series(square, lambda k: 2 / (2 * k + 3), 0, 0.0295, form.degree(2, 9)) * square
    high, low = _LN2_PIECES[x.dtype]
    result = multiply_add(n, high, multiply_add(n, low, multiply_add(s, rest - gap, gap)))
    otherwise = where(x < 0, math.nan, where(equal(x, 0), -math.inf, x))
    return where((x > 0) & (x < math.inf), result, otherwise)


def _log1p(x: Expr) -> Expr:
    """The second term restores what rounding `1 + x` lost."""
    rounded = x + 1
    lost = where((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return _log(rounded) + lost


def _tanh(x: Expr) -> Expr:
    grown = _expm1(op("abs", x) * -2)
    return op("copysign", grown / (grown + 2), x)


def _erf(x: Expr) -> Expr:
    """Near zero a series. Beyond one, `1 - exp(-x * x) * p(1 / x)`, until that rounds to one."""
    form = _Format(x.dtype)

    def term(n: int) -> float:
        return 2 / math.sqrt(math.pi) * math.pow(-1, n) / (math.factorial(n) * (2 * n + 1))

    near = _series(x * x, term, 0, 1, form.degree(6, 17)) * x
    end = form.degree(4, 6)
    size = _clamped(op("abs", x), 1, end)
    middle, reach = (1 + 1 / end) / 2, (1 - 1 / end) / 2

    def scaled(at: float) -> float:
        point = 1 / (middle + reach * at)
        return math.erfc(point) * math.exp(point * point)

    at = (Const(1, x.dtype) / size - middle) * (1 / reach)
    tail = _fitted(at, scaled, -1, 1, form.degree(7, 22)) * op("exp", -(size * size))
    return where(op("abs", x) < 1, near, op("copysign", Const(1, x.dtype) - tail, x))


def _wave(x: Expr, quarters: int) -> Expr:
    """The sine, so many quarter turns on. The angle is reduced in f64."""
    form, r = _Format(x.dtype), cast(x, DType.f64)
    rounder = 1.5 * 2**52 + quarters
    rounded = multiply_add(r, 2 / math.pi, rounder)
    n = rounded - rounder
    for piece in _HALF_PI_PIECES:
        r = multiply_add(n, -piece, r)
    r, quarter = cast(r, x.dtype), cast(op("bits", rounded, dtype=DType.i64), form.bits)
    square, reach, degree = r * r, (math.pi / 4) ** 2, form.degree(3, 7)
    odd = _series(square, lambda k: -((-1) ** k) / math.factorial(2 * k + 3), 0, reach, degree)
    even = _series(square, lambda k: -((-1) ** k) / math.factorial(2 * k + 2), 0, reach, degree)
    sine, cosine = multiply_add(odd * square, r, r), multiply_add(even, square, 1)
    value = where(equal(quarter & 1, 0), sine, cosine)
    value = where(equal(quarter & 2, 0), value, -value)
    return where(op("abs", x) <= MAX_ANGLE, value, math.nan)


def _tf32(x: Expr) -> Expr:
    """The nearest f32 whose last 13 bits are zero. Ties go away from zero, as on a GPU."""
    rounded = (op("bits", x, dtype=DType.i32) + 0x1000) & -0x2000
    return where(is_nan(x), math.nan, op("bits", rounded, dtype=x.dtype))


FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "tanh": _tanh,
    "erf": _erf,
    "tf32": _tf32,
    "sin": functools.partial(_wave, quarters=0),
    "cos": functools.partial(_wave, quarters=1),
}


@functools.cache
def written_out(name: str, dtype: DType) -> Function:
    return Function.trace(lambda x: (FUNCTIONS[name](*x),), [dtype])


# For a GPU, which has an instruction for powers of two.
EXP_FROM_EXP2 = Function.trace(lambda x: (op("exp2", x[0] * (1 / LN2)),), [DType.f32])
