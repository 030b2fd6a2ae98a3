"""exp, log and the like as polynomials over primitive operations, so that they vectorize.

The manual states their measured errors, and the tests check those bounds.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np
from numpy.polynomial import chebyshev

from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import (
    Const,
    Expr,
    Operand,
    cast,
    equal,
    is_nan,
    multiply_add,
    op,
    where,
)
from autotune.compiler.ir.reducer import Function

LN2 = math.log(2)
_EXACT_LN2 = sum((Fraction(1, n << n) for n in range(1, 128)), Fraction())
# ln 2 and pi / 2 in pieces whose products with a whole number are exact, the last piece aside.
_LN2_PIECES = {
    DType.f32: (0.693359375, LN2 - 0.693359375),
    DType.f64: (float.fromhex("0x1.62e42fee00000p-1"), float.fromhex("0x1.a39ef35793c76p-33")),
}
_HALF_PI_PIECES = tuple(
    map(float.fromhex, ("0x1.921fb4p0", "0x1.4442dp-24", "0x1.8469898cc5170p-48"))
)
MAX_ANGLE = 2.0**30  # beyond this those products round, so multiples of 2 pi go first

MAX_SQUARE = 0.0295  # of s = (m - 1) / (m + 1), for the m of `_split`

Curve = Callable[[float], float]
Pair = tuple[Expr, Expr]  # a float and its rounding error (double-word arithmetic)


class _Format:
    """The layout of a float's bits."""

    def __init__(self, dtype: DType) -> None:
        self.dtype, self.bits = dtype, DType.integer(dtype.size, signed=True)
        info = np.finfo(dtype.numpy)
        self.digits, self.bias, self.tiny = int(info.nmant), int(info.maxexp) - 1, float(info.tiny)

    def degree(self, single: int, double: int) -> int:
        return single if self.dtype is DType.f32 else double

    def pair(self, number: Fraction) -> Pair:
        high = float(self.dtype.numpy.type(number))
        return Const(high, self.dtype), Const(float(number - Fraction(high)), self.dtype)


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
    """Clamp `x`, and keep NaN. Each bound is one instruction."""
    x = where(x < low, low, x)
    return where(x > high, high, x)


def _reduced(x: Expr, pieces: Sequence[float]) -> tuple[Expr, Expr]:
    """`2 ** (n - 1)` and `r`, where `x = n ln 2 + r`.

    The power is halved so that it is finite wherever exp is.
    """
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


def _split(x: Expr) -> tuple[Expr, Expr]:
    """`m` and `n`, where `x = m * 2**n` and m lies between the square roots of a half and two."""
    form = _Format(x.dtype)
    small = x < form.tiny
    bits = op("bits", where(small, x * 2.0**form.digits, x), dtype=form.bits)
    start = int(np.array(math.sqrt(0.5), x.dtype.numpy).view(form.bits.numpy))
    exponent = op("shift_right", bits - start, form.digits)
    m = op("bits", bits - op("shift_left", exponent, form.digits), dtype=x.dtype)
    n = cast(cast(exponent, DType.i32), x.dtype) - where(small, Const(form.digits, x.dtype), 0)
    return m, n


def _log_near_one(m: Expr) -> Expr:
    """log m as 2 atanh s, arranged so that the exact `gap` carries most of the result."""
    gap = m - 1
    s = gap / (m + 1)
    square, degree = s * s, _Format(m.dtype).degree(2, 9)
    rest = _series(square, lambda k: 2 / (2 * k + 3), 0, MAX_SQUARE, degree) * square
    return multiply_add(s, rest - gap, gap)


def _or_special(x: Expr, logarithm: Expr) -> Expr:
    otherwise = where(x < 0, math.nan, where(equal(x, 0), -math.inf, x))
    return where((x > 0) & (x < math.inf), logarithm, otherwise)


def _log(x: Expr) -> Expr:
    (m, n), (high, low) = _split(x), _LN2_PIECES[x.dtype]
    return _or_special(x, multiply_add(n, high, multiply_add(n, low, _log_near_one(m))))


def _log2(x: Expr) -> Expr:
    m, n = _split(x)
    return _or_special(x, multiply_add(_log_near_one(m), 1 / LN2, n))


def _exp2(x: Expr, rest: Operand = 0) -> Expr:
    """`2 ** (x + rest)`, where `rest` is the rounding error of `x`. Exact at whole numbers."""
    form, reach = _Format(x.dtype), 2 * _Format(x.dtype).bias - 4
    n = op("round", near := _clamped(x, -reach, reach))
    zero = Const(0, x.dtype)
    fraction = _sum((near - n, zero), (where(equal(near, x), rest, zero), zero))
    r, low = _product(fraction, form.pair(_EXACT_LN2))
    bend = _series(r, lambda k: 1 / math.factorial(k + 2), -LN2 / 2, LN2 / 2, form.degree(5, 12))
    result, _ = _sum(form.pair(Fraction(1)), (r, multiply_add(bend * r, r, low * (r + 1))))
    for part in (half := op("floor", n * 0.5), n - half):  # in two steps, to reach subnormals
        exponent = op("bits", part + (1.5 * 2**form.digits + form.bias), dtype=form.bits)
        result = result * op("bits", op("shift_left", exponent, form.digits), dtype=x.dtype)
    return result


def _product(a: Pair, b: Pair) -> Pair:
    high = a[0] * b[0]
    return high, multiply_add(a[0], b[1], multiply_add(a[1], b[0], op("fma", a[0], b[0], -high)))


def _sum(larger: Pair, smaller: Pair) -> Pair:
    rough = larger[0] + smaller[0]
    low = (larger[0] - rough) + smaller[0] + smaller[1] + larger[1]
    return (high := rough + low), low - (high - rough)


def _pow(x: Expr, y: Expr) -> Expr:
    """C's pow. The logarithm is a `Pair`, so that a representable result comes out exactly."""
    if not x.dtype.is_float:
        return _whole_pow(x, y)
    form, size, zero = _Format(x.dtype), op("abs", x), Const(0, x.dtype)
    m, n = _split(size)
    ratio = (m - 1) / (divisor := m + 1)
    s = ratio, (op("fma", -ratio, divisor, m - 1) - ratio * (m - (divisor - 1))) / divisor
    square = _product(s, s)
    rest = _series(square[0], lambda k: 2 / LN2 / (2 * k + 5), 0, MAX_SQUARE, form.degree(2, 10))
    series: Pair = (rest, zero)
    for k in (3, 1):
        series = _sum(form.pair(2 / _EXACT_LN2 / k), _product(square, series))
    high, low = _sum((n, zero), _product(s, series))
    result = _exp2(*_product((y, zero), (_or_special(size, high), low)))
    whole, even = (equal(op("floor", each), each) for each in (y, y * 0.5))
    result = where(equal(size, 1) & (whole | (x > 0)), 1, result)
    result = where(whole & ~even, op("copysign", result, x), result)
    return where(equal(y, 0), 1, where((x < 0) & (size < math.inf) & ~whole, math.nan, result))


def _whole_pow(x: Expr, y: Expr) -> Expr:
    result, square = where(equal(y & 1, 0), 1, x), x
    value_bits = 8 * x.dtype.size - (1 if x.dtype.is_signed else 0)
    for bit in range(1, value_bits):
        square = square * square
        result = where(equal(y & (1 << bit), 0), result, result * square)
    return where((y < 0) & ~equal(x, 1) & ~equal(x, -1), 0, result) if x.dtype.is_signed else result


def _fmod(x: Expr, y: Expr) -> Expr:
    size, divisor = op("abs", x), op("abs", y)
    rest = op("remainder_steps", size, divisor)
    rest = op("copysign", where(rest < 0, rest + divisor, rest), x)
    return where((size < math.inf) & (divisor > 0), rest, math.nan)


def _remainder_step(rest: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """One exact step of fmod, which removes as many bits as a quotient has."""
    size, scaled = op("abs", rest), divisor
    for _ in range(2):  # or the quotient would overflow
        scaled = where(size / scaled < math.inf, scaled, scaled * 2.0 ** (_Format(rest.dtype).bias))
    going = (size >= divisor) & (size < math.inf) & (divisor > 0)
    return op("fma", -op("trunc", rest / scaled), scaled, rest), going


def _turns_step(x: Expr, pieces: int) -> tuple[Expr, Expr]:
    """Reduce a huge angle modulo 2 pi, using `pieces` 52-bit pieces of 1 / (2 pi)."""
    unit, spare = 1 << 52 * (pieces + 1), 128  # the pieces are scaled up, to stay normal floats

    def arccot(n: int) -> int:
        return sum((1 - (k & 2)) * (unit // n**k // k) for k in range(1, 32 * pieces, 2))

    bits = unit * unit // (32 * arccot(5) - 8 * arccot(239))  # Machin's formula
    turns: Expr = Const(0, x.dtype)
    scaled = x * 2.0**-spare
    for n in range(1, pieces + 1):
        piece = math.ldexp(bits >> 52 * (pieces + 1 - n) & (1 << 52) - 1, spare - 52 * n)
        for part in (high := scaled * piece, op("fma", scaled, piece, -high)):
            turns = (total := turns + (part - op("round", part))) - op("round", total)
    return turns * math.tau, (op("abs", x) > MAX_ANGLE) & (op("abs", x) < math.inf)


def _log1p(x: Expr) -> Expr:
    """The second term restores what rounding `1 + x` lost."""
    rounded = x + 1
    lost = where((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return _log(rounded) + lost


def _tanh(x: Expr) -> Expr:
    grown = _expm1(op("abs", x) * -2)
    return op("copysign", grown / (grown + 2), x)


def _erf(x: Expr) -> Expr:
    """Near zero a series. Beyond one, `1 - erfc(x)`, until that rounds to one."""
    form, size = _Format(x.dtype), op("abs", x)

    def term(n: int) -> float:
        return 2 / math.sqrt(math.pi) * math.pow(-1, n) / (math.factorial(n) * (2 * n + 1))

    near = _series(x * x, term, 0, 1, form.degree(6, 17)) * x
    if x.dtype is DType.f32:  # a polynomial for the root of erfc is enough, and needs no exp
        at = where(size > 4, 4, size) - 2
        root = _fitted(at, lambda own: math.sqrt(math.erfc(own + 2)), -1, 2, 11)
        far = multiply_add(-root, root, 1)
    else:
        far = Const(1, x.dtype) - _erfc(_clamped(size, 1, 6))
    return where(size < 1, near, op("copysign", far, x))


def _erfc(x: Expr) -> Expr:
    """`exp(-x * x) * p(1 / x)`, in f64 from 1 to 6."""
    middle, reach = (1 + 1 / 6) / 2, (1 - 1 / 6) / 2

    def scaled(at: float) -> float:
        point = 1 / (middle + reach * at)
        return math.erfc(point) * math.exp(point * point)

    at = (Const(1, x.dtype) / x - middle) * (1 / reach)
    return _fitted(at, scaled, -1, 1, 22) * op("exp", -(x * x))


def _wave(x: Expr, quarters: int) -> Expr:
    """sin(x + quarters * pi / 2). The angle is reduced in f64."""
    form = _Format(x.dtype)
    r: Expr = op(f"{x.dtype.name}_turns_steps", cast(x, DType.f64))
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
    return where(equal(quarter & 2, 0), value, -value)


def _tf32(x: Expr) -> Expr:
    """The nearest f32 whose last 13 bits are zero. Ties go away from zero, as on a GPU."""
    rounded = (op("bits", x, dtype=DType.i32) + 0x1000) & -0x2000
    return where(is_nan(x), math.nan, op("bits", rounded, dtype=x.dtype))


def _ordinal(x: Expr) -> Expr:
    kind = _Format(x.dtype).bits
    bits = op("bits", where(equal(x, 0), 0, x), dtype=kind)
    return where(is_nan(x), kind.highest, where(bits < 0, op("xor", bits, kind.highest), bits))


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "exp": _exp,
    "exp2": _exp2,
    "log2": _log2,
    "pow": _pow,
    "fmod": _fmod,
    "ordinal": _ordinal,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "tanh": _tanh,
    "erf": _erf,
    "tf32": _tf32,
    "sin": functools.partial(_wave, quarters=0),
    "cos": functools.partial(_wave, quarters=1),
}
# Each gives the next value of its first operand, and whether the present one needs that step.
LOOPS: dict[str, Callable[..., tuple[Expr, Expr]]] = {
    "remainder_steps": _remainder_step,
    "f32_turns_steps": functools.partial(_turns_step, pieces=4),
    "f64_turns_steps": functools.partial(_turns_step, pieces=21),
}


@functools.cache
def expansion(name: str, dtype: DType, operands: int) -> Function:
    if name in LOOPS:
        return Function.trace(lambda x: LOOPS[name](*x), [dtype] * operands)
    return Function.trace(lambda x: (FUNCTIONS[name](*x),), [dtype] * operands)


# For a GPU, which has an instruction for powers of two.
EXP_FROM_EXP2 = Function.trace(lambda x: (op("approximate_exp2", x[0] * (1 / LN2)),), [DType.f32])
