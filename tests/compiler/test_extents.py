"""An extent's arithmetic is that of the numbers it stands for, or it says that it cannot know."""

import operator
import pickle

import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from autotune.compiler.ir.extents import (
    Symbol,
    UnknownExtentError,
    evaluated,
    grain,
    least,
    most,
)

N, M = Symbol("n", 1, 40), Symbol("m", 5, 9)
n, m = N.extent, M.extent
STEPS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]

formulas = st.recursive(
    st.sampled_from([N, M]) | st.integers(-6, 12),
    lambda inner: st.tuples(st.sampled_from(STEPS), inner, inner),
    max_leaves=6,
)
sizes = st.fixed_dictionaries({own: st.integers(own.low, own.high) for own in (N, M)})


def value(formula, symbols):
    if isinstance(formula, tuple):
        return formula[0](*(value(part, symbols) for part in formula[1:]))
    return symbols.get(formula, formula)


def both(formula, given):
    try:
        return value(formula, {N: n, M: m}), value(formula, given)
    except (UnknownExtentError, ZeroDivisionError):
        reject()


@given(formulas, sizes)
def test_it_has_the_numbers_value_within_its_bounds(formula, given):
    extent, number = both(formula, given)
    assert evaluated(extent, given) == number
    assert least(extent) <= number <= most(extent)
    assert number == 0 or number % grain(extent) == 0
    assert pickle.loads(pickle.dumps(extent)) == extent


@given(formulas, formulas, sizes)
def test_a_comparison_that_is_decided_is_right(left, right, given):
    (a, x), (b, y) = both(left, given), both(right, given)
    try:
        assert (a < b, a >= b) == (x < y, x >= y)
    except UnknownExtentError:
        assert least(a - b) < 0 <= most(a - b)


def test_equal_polynomials_are_equal():
    assert (n + 1) * (n - 1) == n * n - 1
    assert (6 * n * m + 4 * n) // (2 * n) == 3 * m + 2
    assert (n + m - n - m, (4 * n + 3) // 4, 8 * n % 4) == (0, n, 0)


@pytest.mark.parametrize("use", [int, float, range, lambda own: own > 3, lambda own: m // own])
def test_it_never_turns_into_a_number(use):
    with pytest.raises(UnknownExtentError, match=r"n\[1:40\]"):
        use(n)
