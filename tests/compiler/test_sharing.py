"""Definitions that use each step twice. Walked as trees, they would take 2^40 steps."""

import numpy as np
import pytest

import autotune
from autotune import te
from autotune.compiler.ir.expr import Index
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.transforms.masks import support
from autotune.search_space.users import template_of
from tests.support import run_traced, workload_for

STEPS = 40
A, B = np.random.default_rng(0).integers(0, 2, (2, 12, 12)).astype("f4")
ROWS, COLUMNS = np.indices(A.shape)


def repeated(step, value):
    for _ in range(STEPS):
        value = step(value)
    return value


def same_index(index):
    return repeated(lambda own: own + own - own, index)


def test_a_contractions_term(target):
    def squared(a, b):
        return te.sum(repeated(lambda term: term * term, a[:, :, None] * b[None]), axis=1)

    np.testing.assert_array_equal(run_traced(squared, A, B, target=target), A @ B)


@pytest.mark.parametrize(
    "mask",
    [
        lambda i, k: repeated(lambda own: (own & (k > 0)) & (own & (i > 1)), k <= i),
        lambda i, k: same_index(k) <= i,
    ],
    ids=["conditions", "bound"],
)
def test_a_reductions_mask(mask):
    def masked(a):
        return te.sum(te.compute(a.shape, lambda i, k: te.where(mask(i, k), a[i, k], 0)), axis=1)

    expected = np.where(mask(ROWS, COLUMNS), A, 0).sum(1)
    np.testing.assert_array_equal(run_traced(masked, A), expected)
    plan = template_of(workload_for(masked, A), find_target()).plan({})
    (stage,) = (own for own in plan.definition.stages if own.reducer)
    assert Index.of(stage.kept[0].name).plus(Index.of(stage.reduced[0].name), -1) in support(stage)


def test_a_computed_index(target):
    def gathered(a, ids):
        return te.compute(ids.shape, lambda i: a.get(same_index(ids[i]), 0, fill=0))

    ids = np.array([3, 0, 11, 3])
    np.testing.assert_array_equal(run_traced(gathered, A, ids, target=target), A[ids, 0])


def test_the_index_of_a_gradient():
    @autotune.operator
    def read_again(a):
        return te.compute(a.shape, lambda i, k: a.get(i, same_index(k), fill=0))

    np.testing.assert_array_equal(autotune.grad(read_again)(A, B), B)
