"""Operators, reducers and templates as users write them."""

import copy
import math
import pickle
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotune
from autotune import te
from autotune.compiler.ir.formula import MAX_DEPTH
from autotune.compiler.ir.loopir import Scope
from autotune.compiler.lowering import lower
from autotune.compiler.runtime.devices import find_target
from autotune.measure.checker import Checker
from autotune.search_space.built_in import template_for
from tests.support import built_variously, decided, run_traced, workload_for

RNG = np.random.default_rng(0)


def nearest(points, centres):
    (n, dims), (k, _) = points.shape, centres.shape
    d, c = te.reduce_axis(dims), te.reduce_axis(k)
    dist = te.compute((n, k), lambda i, j: te.sum((points[i, d] - centres[j, d]) ** 2, axis=d))
    return te.compute((n,), lambda i: te.argmin(dist[i, c], axis=c))


def picked(x, labels):
    return te.compute(labels.shape, lambda i: x[i, labels[i]])


def test_nearest_centre_matches_numpy(target):
    points, centres = (
        RNG.integers(-3, 4, (45, 6)).astype("f4"),
        RNG.integers(-3, 4, (11, 6)).astype("f4"),
    )
    expected = ((points[:, None] - centres) ** 2).sum(2).argmin(1)
    workload = autotune.operator(nearest).workload("f32[45,6]", "f32[11,6]")
    for kernel in built_variously(workload, target):
        assert_array_equal(kernel(points, centres), expected, strict=True)


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_no_config_builds_the_large_intermediate(target):
    workload = autotune.operator(nearest).workload("f32[65536,16]", "f32[50000,16]")
    template = template_for(workload.definition, find_target(target))
    for config in [template.space.default, *template.space.sample(12)]:
        program = lower(template.plan(config))
        scratch = [
            b for s in (Scope.WORKSPACE, Scope.LOCAL, Scope.SHARED) for b in program.buffers(s)
        ]
        packed = sum(buffer.nbytes for buffer in scratch if ".copy" in buffer.name)
        assert packed < 1.1 * sum(array.nbytes for array in workload.inputs)
        assert sum(buffer.nbytes for buffer in scratch) - packed < 2 << 20  # of 13 GB


def test_the_reference_does_not_build_it_either(monkeypatch):
    monkeypatch.setattr("autotune.compiler.reference.evaluate.MAX_THREADS", 2)
    workload = autotune.operator(nearest).workload("f32[2048,2]", "f32[2048,2]")
    tracemalloc.start()
    Checker(workload)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2048 * 2048 * 8 / 3


def test_padding_adds_nothing_to_a_sum_of_reciprocals(target):
    x = np.ones(17, np.float32)
    kernels = built_variously(workload_for(lambda x: te.sum(1 / x), x), target)
    assert {kernel(x) for kernel in kernels} == {17}


def test_an_operator_is_known_by_name_and_can_be_called_or_reused():
    @autotune.operator
    def Scaled(x, by: float, shift=0):
        return x * by + shift

    @autotune.operator
    def total(x):
        return te.sum(Scaled(x, 2.0))

    x, library = np.float32([1, 2, 3]), autotune.Library(None)
    assert autotune.workload("SCALED(f32[3], by=2)") == Scaled.workload(x, 2.0)
    assert_array_equal(Scaled(x, 2, shift=1), [3, 5, 7])
    assert_array_equal(library.Scaled(x, by=0.5), [0.5, 1, 1.5])
    assert total(x) == 12


def test_a_float_argument_needs_no_new_kernel_and_no_new_record(target):
    @autotune.operator
    def shifted(x, by=1.0):
        return x + by

    library, x = autotune.Library(None, target), np.zeros(3, np.float32)
    one, two = (library.kernel(shifted.workload("f32[3]", by=by)) for by in (1, 2))
    assert one.workload.key == two.workload.key
    assert len(library._kernel_cache._codes) == 1
    assert [kernel[0] for kernel in (one(x), two(x), two(x, by=5), two(x))] == [1, 2, 5, 2]
    with pytest.raises(TypeError, match="unknown argument 'bye'"):
        one(x, bye=1)


def test_several_outputs_may_differ_in_shape_and_go_to_out(target):
    @autotune.operator
    def centred(x):
        mean = te.mean(x, axis=1)
        return x - mean[:, None], mean, te.max(x, axis=0)

    x = RNG.integers(-9, 9, (5, 8)).astype("f4")
    expected = (x - x.mean(1, keepdims=True), x.mean(1), x.max(0))
    for kernel in built_variously(centred.workload(x), target):
        own = x.copy()
        out = (own, np.zeros(5, "f4"), np.zeros(16, "f4")[::2])
        for got in (kernel(x), kernel(own, out=out)):
            for one, wanted in zip(got, expected, strict=True):
                assert_array_equal(one, wanted, strict=True)
    with pytest.raises(TypeError, match="tuple of 3"):
        kernel(x, out=own)
    with pytest.raises(ValueError, match="overlap each other"):
        kernel(x, out=(own, own[0, :5], np.zeros(8, "f4")))


@pytest.mark.parametrize("stray", [-1, 4, 2**40])
def test_an_index_from_data_is_checked_before_anything_is_written(target, stray):
    x, out = np.arange(12, dtype="f4").reshape(3, 4), np.zeros(3, "f4")
    kernel = autotune.Library(None, target).kernel(autotune.operator(picked).workload(x, "i64[3]"))
    assert_array_equal(kernel(x, np.array([3, 0, 1])), [3, 4, 9])
    with pytest.raises(IndexError, match="comes from the data") as refusal:
        kernel(x, np.array([3, stray, 1]), out=out)
    assert isinstance(refusal.value, autotune.Error)
    assert not out.any()
    kernel.guard = None  # as for arrays that are on a GPU
    assert_array_equal(kernel(x, np.array([3, stray, 1])), [3, np.nan, 9])


def test_an_index_that_where_discards_or_get_fills_is_no_error():
    def ignoring(x, labels):
        filled = te.compute(labels.shape, lambda i: x.get(i, labels[i], fill=-1))
        return te.where(labels == -100, 0, picked(x, labels)), filled

    x = np.arange(12, dtype="f4").reshape(3, 4)
    assert_array_equal(run_traced(ignoring, x, np.int32([3, -100, 1])), [[3, 0, 9], [3, -1, 9]])
    with pytest.raises(IndexError):
        run_traced(ignoring, x, np.int32([3, -99, 1]))


def test_a_tuple_reducer_with_an_index(target):
    def combine(a, b):
        take = (b[0] > a[0]) | ((b[0] == a[0]) & (b[1] > a[1]))
        return te.where(take, b[0], a[0]), te.where(take, b[1], a[1])

    last_max = te.reducer(combine, identity=(-math.inf, -1), finish=lambda state: state[1])

    @autotune.operator
    def last_argmax(x):
        k = te.reduce_axis(x.shape[1])
        return te.compute(x.shape[:1], lambda i: last_max(x[i, k], k, axis=k))

    x = RNG.integers(0, 5, (3, 700)).astype("f4")
    for kernel in built_variously(last_argmax.workload(x), target):
        assert_array_equal(kernel(x), 699 - x[:, ::-1].argmax(1), strict=True)


def mistakes():
    """Each is on one line."""
    k = te.reduce_axis(4)
    yield (
        IndexError,
        "index 1 is 4 at one end",
        lambda x: te.compute((3, 4), lambda i, j: x[i, j + 1]),
    )
    yield IndexError, "index 0 is -1", lambda x: te.compute((3,), lambda i: x[i - 1, 0])
    yield IndexError, "3 indices", lambda x: te.compute((3,), lambda i: x[i, 0, 0])
    yield ValueError, "outside its reduction", lambda x: te.compute((3,), lambda i: x[i, k])
    yield TypeError, "te.where", lambda x: te.compute((3,), lambda i: 1 if x[i, 0] > 0 else 2)
    yield TypeError, "te.maximum", lambda x: te.compute((3,), lambda i: max(x[i, 0], 0))
    yield TypeError, "te.exp", lambda x: te.compute((3,), lambda i: math.exp(x[i, 0]))
    yield TypeError, "te.exp", lambda x: np.exp(x)
    yield TypeError, "te.reduce_axis", lambda x: te.compute((3,), lambda i: te.sum(x[i, 0], axis=i))
    yield TypeError, "index is an integer", lambda x: te.compute((3,), lambda i: x[i / 2, 0])
    yield TypeError, "Index every axis", lambda x: te.compute((3,), lambda i: x[0])
    yield TypeError, "See te.asarray", lambda x: te.compute(3, lambda i: np.ones(4))
    yield TypeError, "positional argument", lambda x: te.compute((3, 4), lambda i: x[i, 0])
    yield ValueError, "do not broadcast", lambda x: x + x.T
    yield ValueError, "NameError", lambda x: x + missing  # noqa: F821
    yield ValueError, "not associative", lambda x: te.reducer(lambda a, b: a - b, 0.0)(x)
    yield ValueError, "not associative", lambda x: te.reducer(lambda a, b: (a + b) / 2, 0.0)(x)
    yield ValueError, "wrong identity", lambda x: te.reducer(te.maximum, 0.0)(x)
    yield (
        ValueError,
        "not commutative",
        lambda x: te.reducer(lambda a, b: te.where(a != 0, a, b), 0)(x),
    )
    yield TypeError, "only its two states", lambda x: te.reducer(lambda a, b: a + b * x[0, 0], 0)(x)
    yield TypeError, "identity has 2", lambda x: te.reducer(lambda a, b: a, (0, 0))(x)


@pytest.mark.parametrize(("kind", "message", "function"), list(mistakes()))
def test_a_mistake_is_reported_at_the_users_line(kind, message, function):
    with pytest.raises(kind, match=message) as refusal:
        run_traced(function, np.ones((3, 4), np.float32))
    assert isinstance(refusal.value, autotune.Error)
    assert str(refusal.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}: ")


def test_a_definition_as_deep_as_the_limit_works_and_a_deeper_one_is_refused():
    def chain(steps):
        def element(value):
            for _ in range(steps):
                value = te.minimum(value * value, 1.5)  # each step uses the last one twice
            return value

        return lambda x: te.compute(x.shape, lambda i: element(x[i]))

    x = np.float32([0.5, 1, 2])
    workload = pickle.loads(pickle.dumps(workload_for(chain(MAX_DEPTH // 2 - 2), x)))
    kernel = autotune.Library(None).kernel(workload)
    assert_array_equal(kernel(x), [0, 1, 1.5])
    assert Checker(workload).fault(kernel) is None
    with pytest.raises(ValueError, match=f"at most {MAX_DEPTH} operations"):
        run_traced(chain(MAX_DEPTH), x)


def test_the_digest_is_that_of_the_released_text():
    """If this fails, users' records would be orphaned."""
    workload = autotune.operator(nearest).workload("f32[65536,16]", "f32[64,16]")
    assert workload.key == "nearest(f32[65536,16], f32[64,16])#b3998e8a791ca4e8"


def test_editing_a_definition_makes_its_records_stale_and_renaming_does_not(db):
    def define(source):
        scope = {"te": te}
        exec(f"def energy({source}", scope)  # no file holds it, as in a notebook
        return autotune.operator(scope["energy"]).workload("f32[8,64]")

    result = autotune.tune(define("x): return te.sum(x * x, axis=1)"), trials=2, db=db)
    assert [trial.status for trial in result.trials] == ["ok", "ok"]
    library = autotune.Library(db)
    assert library.kernel(define("rows): return te.sum(rows * rows, 1)  # same")).origin == "tuned"
    edited = library.kernel(define("x): return te.sum(x * x * x, axis=1)"))
    assert (edited.origin, "definition has changed" in edited.reason) == ("default", True)
    assert_array_equal(library.energy(np.full((8, 64), 2, "f4")), 512)


@pytest.mark.parametrize("factor", [1.0, 1.01])
def test_a_users_reference_decides(factor):
    @autotune.operator(reference=lambda x, power: factor * (abs(x) ** power).sum(1))
    def norm(x, power=3):
        return te.sum(abs(x) ** power, axis=1)

    if factor == 1:
        assert autotune.tune(norm.workload("f32[4,50]"), trials=1).best.status == "ok"
    else:
        with pytest.raises(autotune.Error, match=r"no config .* should be"):
            autotune.tune(norm.workload("f32[4,50]"), trials=1)


def test_a_users_template_is_tuned_stored_and_applied(db):
    @autotune.operator
    def doubled(x):
        return x * 2

    asked = []

    @te.template(
        doubled,
        knobs=lambda workload: {
            "lanes": (8, 4, 128, workload.inputs[0].shape[0]),
            "tasks": (True, False),
        },
        constraints={"it is shorter than the axis": lambda config: config["lanes"] < 500},
    )
    def strips(s, config):
        asked.append(config)
        outer, lanes = s.output.split(s.output.kept[0], config["lanes"])
        s.output.vectorize(lanes)
        if config["tasks"]:
            s.output.parallel(outer)

    workload = doubled.workload("f32[500]")
    assert autotune.space(workload).default == {"lanes": 8, "tasks": True}
    assert decided(autotune.space(workload, "cuda-sim").default, "row_threads")
    result = autotune.tune(workload, trials=50, db=db)
    assert sorted(trial.status for trial in result.trials) == ["error"] * 2 + ["ok"] * 4
    for trial in (trial for trial in result.trials if trial.status == "error"):
        assert f"{__file__}:" in trial.reason and "128 lanes" in trial.reason
    kernel = autotune.Library(db).kernel(workload)
    assert (kernel.origin, asked[-1]) == ("tuned", result.best.config)
    assert_allclose(kernel(np.ones(500, "f4")), 2)


def test_a_linear_index_may_leave_its_axis_where_it_is_not_taken(target):
    def wrapped(x):
        return te.compute((3, 20), lambda i, j: te.where(j < 12, x[i, j], x[i, j - 12]))

    x = RNG.standard_normal((3, 12), "f4")
    assert_array_equal(run_traced(wrapped, x, target=target), np.hstack([x, x[:, :8]]))
    with pytest.raises(IndexError):
        run_traced(lambda x: te.compute((20,), lambda j: te.where(j < 13, x[0, j], 0)), x)


def test_a_list_is_an_option_where_no_array_is_due():
    @autotune.operator
    def folded(x, axes):
        return te.sum(x, axis=axes)

    library, x = autotune.Library(None), np.ones((1, 2, 4, 4), "f4")
    assert_array_equal(folded(x, [0, 2, 3]), [16, 16])
    assert_array_equal(library.conv2d(x, x, padding=[1, 2]), library.conv2d(x, x, padding=(1, 2)))
    assert_array_equal(library.matmul([[1.0, 2.0]], [[3.0], [4.0]]), [[11]])


def test_a_negative_axis_of_a_users_means_the_same_in_the_workloads_text():
    @autotune.operator
    def outer(a, b, axis):
        return te.max(a[:, :, None] * b, axis=axis)

    a, b = RNG.standard_normal((5, 3)), RNG.standard_normal(3)
    for axis in (-1, -2, (-1, 0)):
        kernel = autotune.Library(None).kernel(str(outer.workload(a, b, axis)))
        assert_array_equal(kernel(a, b), (a[:, :, None] * b).max(axis))


def test_each_call_gets_its_own_float_argument():
    @autotune.operator
    def shifted(x, by=0.0):
        return x + by

    for by in (np.float16(0.1), 0.1, np.float32(0.1), 0.0, -0.0, np.float32(2**30), 2.0**30 + 1):
        assert repr(shifted(np.array([-0.0]), by)[0].item()) == repr(float(by))


def test_an_operator_is_copied_and_pickled_as_a_function_is(monkeypatch):
    own = autotune.operator(picked)
    monkeypatch.setitem(sys.modules, __name__, SimpleNamespace(picked=own))
    assert pickle.loads(pickle.dumps(own)) is copy.deepcopy(own) is copy.copy(own) is own


def test_a_library_sees_an_operator_that_takes_a_name_it_has_used():
    library, x = autotune.Library(None), np.ones(4, "f4")
    assert library.prod(x) == 1

    @autotune.operator
    def prod(x):
        return x + 2

    assert_array_equal(library.prod(x), x + 2)
