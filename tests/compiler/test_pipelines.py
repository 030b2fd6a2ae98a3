"""Long pipelines pass through the front end in about linear time, or are refused at once."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotune
from autotune import te
from autotune.compiler.frontend.limits import MAX_STAGES
from autotune.compiler.frontend.translate import translate
from autotune.compiler.ir.fingerprint import fingerprint
from autotune.compiler.ir.formula import MAX_DEPTH, MAX_TENSORS, walk
from autotune.compiler.reference.evaluate import evaluate
from autotune.compiler.schedule.plan import Plan
from tests.pipelines import box_blur, repeated, two_taps
from tests.support import in_soak, run_plan, run_traced, workload_for

X = np.random.default_rng(0).standard_normal((84, 140), np.float32)


@pytest.mark.parametrize(
    "pipeline",
    [
        repeated(box_blur, 40),
        repeated(two_taps, MAX_STAGES + 1),
        repeated(lambda x: x + 1, MAX_DEPTH - 2),
        repeated(lambda x: x[::-1], 2001),
    ],
)
def test_a_long_pipeline_is_traced_pickled_and_evaluated(pipeline):
    workload = workload_for(pipeline, X)
    copy = pickle.loads(pickle.dumps(workload))
    assert fingerprint(copy.definition) == fingerprint(workload.definition)
    (found,) = evaluate(copy.computation.formula, [X])
    assert_allclose(found.value, pipeline(X.astype("f8")), atol=1e-12)


def test_a_kernel_of_more_computes_than_the_limit_on_stages():
    pipeline, x = repeated(box_blur, 8), X[:20, :24].copy()
    plan = Plan.plain(workload_for(pipeline, x).definition)
    assert len(plan.nests) > MAX_STAGES
    assert_allclose(run_plan(plan, x), pipeline(x), atol=1e-6)


@pytest.mark.parametrize(
    ("step", "count"),
    [
        (two_taps, MAX_STAGES + 2),
        (lambda x: x - te.max(x, axis=1, keepdims=True), MAX_STAGES // 2 + 1),
        (lambda x: te.compute((2, 3), lambda i, j: j) + x[:2, :1] * 2, MAX_STAGES + 1),
    ],
)
def test_reductions_and_tensors_that_are_read_again_are_stages(step, count):
    with pytest.raises(autotune.Error, match=f"at most {MAX_STAGES} stages"):
        workload_for(repeated(step, count), X)


def test_tensors_that_are_read_once_add_to_their_readers_depth():
    with pytest.raises(ValueError, match=f"at most {MAX_DEPTH} operations"):
        workload_for(repeated(lambda x: x + 1, MAX_DEPTH), X)


@pytest.mark.parametrize("shape", ["chain", in_soak("tree")])
def test_a_million_operations_are_refused_long_before_they_are_traced(shape):
    traced = itertools.count()

    def tree(x, levels=20):
        return tree(x, levels - 1) + tree(x, levels - 1) if levels else x * next(traced)

    chain = repeated(lambda x: x + next(traced), 10**6)
    with pytest.raises(ValueError, match=f"at most {MAX_TENSORS} slices"):
        workload_for(chain if shape == "chain" else lambda x: tree(x), X[0])
    assert next(traced) <= MAX_TENSORS + 1


def test_tensors_that_no_output_needs_do_not_count():
    x = np.ones((MAX_TENSORS + 1, 2), np.float32)
    assert len(workload_for(lambda x: [*x][-1] * 2, x).definition.stages) == 2


def test_each_stage_takes_the_lowest_free_number():
    def pipeline(x):
        x = te.compute(x.shape, lambda i: x[i], name="stage2")
        return repeated(lambda x: x + 1, 4)(x)

    names = [stage.name for stage in workload_for(pipeline, X[0]).definition.stages]
    assert names == ["stage2", "stage", "stage1", "stage3", "out"]


def padded_taps(x):
    return te.compute(x.shape, lambda i: x.get(i - 1) + x.get(i + 1))


def test_the_bounds_check_of_a_pipeline_grows_with_its_length():
    table, good = X[0], np.arange(120)
    workload = workload_for(
        lambda x, at: repeated(padded_taps, 100)(te.compute(at.shape, lambda i: x[at[i]])),
        table,
        good,
    )
    guard = workload.computation.guard
    assert len(walk(guard.outputs)) < 100 * 100 and translate(guard).stages
    for indices, fails in ((good, False), (np.r_[good[1:], 140], True)):
        assert evaluate(guard, [table, indices])[0].value == fails


def test_a_bad_index_is_an_error_only_if_a_tap_reads_it():
    def taps(x, at):
        picked = te.compute(at.shape, lambda i: x[at[i]])
        return te.compute(2, lambda i: picked.get(i - 1) + picked.get(i + 3))

    x = np.float32([1, 2, 4])
    assert_array_equal(run_traced(taps, x, np.array([0, 9, 9, 2])), [4, 1])
    with pytest.raises(IndexError):
        run_traced(taps, x, np.array([9, 0, 0, 2]))


def test_reads_that_where_keeps_in_bounds_need_no_check_along_a_pipeline():
    def step(x):
        return te.compute(x.shape, lambda i: x[i] + te.where(i > 0, x[i - 1], 0))

    assert workload_for(repeated(step, 100), X[0]).computation.guard is None
    with pytest.raises(IndexError, match="index 0 is 140"):
        workload_for(lambda x: step(te.compute(x.shape, lambda i: x[i + 1])), X[0])
