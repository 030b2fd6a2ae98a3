"""The checker passes right kernels, and catches each kind of wrong one."""

import numpy as np
import pytest
from hypothesis import given, note, settings

import autotune
from autotune import te
from autotune.measure.checker import Checker
from autotune.measure.checker.bounds import bounds
from autotune.measure.timing.timer import (
    LOSER_ROUNDS,
    LOSER_SAMPLES,
    REPEATS,
    ROUNDS,
    TRAILING_ROUNDS,
    Timer,
    Timing,
)
from tests.compiler.test_properties import random_workload
from tests.definitions import random_program
from tests.draws import SeededDraws, draws
from tests.support import numpy_result, workload_for


def test_the_references_own_rounding_down_a_long_column_is_not_blamed_on_a_kernel():
    workload = autotune.workload("var(bool[4099,2], axis=0)")
    assert (
        Checker(workload).fault(autotune.build(workload, autotune.space(workload).default)) is None
    )


@settings(max_examples=settings().max_examples // 2)
@given(draws)
def test_right_kernels_pass(draw):
    workload = random_workload(draw, 400_000)
    config = draw.config(autotune.space(workload))
    note(str(config))
    assert Checker(workload).fault(autotune.build(workload, config)) is None


def as_kernel(function):
    def kernel(*inputs, out):
        with np.errstate(all="ignore"):
            results = function(*inputs)
        for one, result in (
            zip(out, results, strict=True) if isinstance(out, tuple) else [(out, results)]
        ):
            one[...] = result

    return kernel


def without(x, place):
    return np.delete(x, place, axis=-1)


WRONG = {
    "one term dropped from a million": (
        "sum(f32[1000003])",
        lambda x: without(x, 500_000).sum(dtype="f8"),
    ),
    "one term dropped from a mean": (
        "mean(f32[1000003])",
        lambda x: without(x, 77).sum(dtype="f8") / x.size,
    ),
    "a sum in f16": ("sum(f32[9,5000], axis=1)", lambda x: x.astype("f2").sum(1, dtype="f4")),
    "the last tie wins": ("argmax(f32[100003])", lambda x: x.size - 1 - x[::-1].argmax()),
    "the tail is skipped": ("argmax(i32[100003])", lambda x: x[:-1].argmax()),
    "the tail of a min is skipped": ("min(f32[100003])", lambda x: x[:-1].min()),
    "NaN is ignored": ("max(f32[3,1000], axis=1)", lambda x: np.fmax.reduce(x, 1)),
    "unsigned read as signed": ("argmax(u8[50,9], axis=1)", lambda x: x.view("i1").argmax(1)),
    "the wrong ddof": ("var(f32[5,1000], axis=1)", lambda x: x.var(1, ddof=1)),
    "a factor dropped": ("prod(f32[40,999], axis=1)", lambda x: without(x, 400).prod(1)),
    "always true": ("any(f32[40,999], axis=1)", lambda x: True),
    "always false": ("all(bool[40,999], axis=1)", lambda x: False),
}


@pytest.mark.parametrize(("text", "function"), WRONG.values(), ids=WRONG)
def test_a_wrong_result_is_caught(text, function):
    workload = autotune.workload(text)
    checker = Checker(workload)
    assert "should be" in checker.fault(as_kernel(function))
    right = as_kernel(lambda x: numpy_result(workload.name, x, **workload.options))
    assert checker.fault(right) is None


def assert_catches_junk(workload, draw):
    checker, kernel = Checker(workload), autotune.Library(None).kernel(workload)
    assert checker.fault(kernel) is None
    place = draw.index(len(workload.outputs))
    element = draw.index(workload.outputs[place].elements)
    draw.note(f"element {element} of output {place} is spoiled")

    def spoiled(change):
        def run(*inputs, out):
            kernel(*inputs, out=out)
            with np.errstate(all="ignore"):
                change((out[place] if isinstance(out, tuple) else out).reshape(-1))

        return run

    for junk in (12345, -0.77, np.nan, np.inf):
        assert checker.fault(spoiled(lambda y, junk=junk: y.fill(junk)))
        assert checker.fault(spoiled(lambda y, junk=junk: y.put(element, junk)))
    assert checker.fault(spoiled(lambda y: y.put(element, y[element] + 1 + abs(y).max() / 4)))


@settings(max_examples=settings().max_examples // 2)
@given(draws)
def test_junk_and_one_wrong_element_fail_for_any_definition(draw):
    assert_catches_junk(random_program(draw, 5000).workload(), draw)


OVERFLOWING = {
    "a long product": lambda x: te.prod(x, axis=1),
    "a product of large factors": lambda x: te.prod(x * x + 3, axis=0),
    "exp of a sum": lambda x: te.exp(te.sum(abs(x), axis=1)),
    "a tower": lambda x: te.exp(te.exp(te.exp(x * 9))),
    "a quotient of sums that cancel": lambda x: te.sum(x, axis=1) / te.sum(x - x[::-1] / 2, axis=1),
    "a root of mostly negative values": lambda x: te.sum(te.sqrt(x - 1.5), axis=1),
}


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("function", OVERFLOWING.values(), ids=OVERFLOWING)
def test_junk_fails_where_random_inputs_overflow(function, dtype):
    workload = workload_for(function, np.empty((8, 1024), dtype))
    assert_catches_junk(workload, SeededDraws(0))


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64"])
def test_a_result_that_is_always_zero_is_checked(dtype):
    checker = Checker(autotune.workload(f"log_softmax({dtype}[2,7,1], axis=2)"))
    assert checker.fault(as_kernel(lambda x: x - x)) is None
    assert checker.fault(as_kernel(lambda x: x - x + 1e-4))


def test_a_definition_that_no_input_can_check_is_refused():
    workload = workload_for(lambda x: te.sin((x + 0.1) * 1e20), np.empty(9, "f4"))
    with pytest.raises(autotune.Error, match="cannot be checked: on every test input"):
        Checker(workload)


def test_a_skipped_output_a_stray_write_and_a_changed_input_are_caught():
    checker = Checker(autotune.workload("argmax(f32[6,50], axis=1)"))
    right = as_kernel(lambda x: x.argmax(1))

    def skips(x, out):
        out[:-1] = x.argmax(1)[:-1]

    def overruns(x, out):
        right(x, out=out)
        np.lib.stride_tricks.as_strided(out, (7,))[6] = 0

    def scribbles(x, out):
        right(x, out=out)
        x[2, 20] -= 1

    assert "output [5]" in checker.fault(skips)
    assert checker.fault(overruns) == "it wrote outside its output"
    assert checker.fault(scribbles) == "it wrote to its input"
    assert checker.fault(right) is None


def test_only_a_gain_beyond_the_noise_wins():
    rng = np.random.default_rng(0)

    def wins(gain, noise):
        def timing(level):
            return Timing(tuple(level * drift * rng.lognormal(0, noise, 15)))

        drift = rng.lognormal(0, 0.2, 15)
        return timing(1 - gain).beats(timing(1))

    assert sum(wins(0.0, 0.05) for _ in range(500)) < 25
    assert not any(wins(0.005, 0.0001) for _ in range(50))
    assert all(wins(0.1, 0.02) for _ in range(50))


def test_a_clear_loser_is_dropped_early():
    assert len(Timer().time(lambda: sum(range(1000)), best=1e-12).samples) == LOSER_SAMPLES
    assert len(Timer().time(lambda: sum(range(1000))).samples) in REPEATS


def test_cold_timing_evicts_before_every_call():
    events = []
    Timer(evict=lambda: events.append("evict")).time(lambda: events.append("run"))
    assert events == ["evict", "run"] * (len(events) // 2) != []


def softmax_with(exp=np.exp, terms=slice(None)):
    def function(x):
        powers = exp(x - x.max(-1, keepdims=True))
        return powers / powers[..., terms].sum(-1, keepdims=True)

    return function


def distances(points, centres):
    return ((points[:, None] - centres) ** 2).sum(2)


def nearest(points, centres):
    return te.argmin(te.sum((points[:, None] - centres) ** 2, axis=2), axis=1)


def layer_norm(x, ddof=0, eps=1e-5):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, ddof=ddof, keepdims=True) + eps)


def top_five(x, order):
    indices = np.lexsort((order * np.indices(x.shape)[1], np.where(x != x, 0, -x), x == x))[:, :5]
    return np.take_along_axis(x, indices, 1), indices


def divergence(xp):
    return lambda p, q: xp.sum(p * xp.log(p / q), axis=1)


# An operator, the shapes of its inputs, a right function in f32, and a wrong one.
DEFINED = {
    "the last term is dropped": (
        "softmax",
        [(2, 100_003)],
        softmax_with(),
        softmax_with(terms=slice(-1)),
    ),
    "exp in f16": (
        "softmax",
        [(9, 500)],
        softmax_with(),
        softmax_with(lambda x: np.exp(x.astype("f2")).astype("f4")),
    ),
    "NaN is lost": (
        "softmax",
        [(40, 50)],
        softmax_with(),
        lambda x: softmax_with()(np.nan_to_num(x)),
    ),
    "the wrong ddof": ("layer_norm", [(9, 2000)], layer_norm, lambda x: layer_norm(x, ddof=1)),
    "the wrong eps": ("layer_norm", [(9, 100)], layer_norm, lambda x: layer_norm(x, eps=1e-3)),
    "the last tie wins": (
        nearest,
        [(200, 3), (30, 3)],
        lambda p, c: distances(p, c).argmin(1),
        lambda p, c: 29 - distances(p, c)[:, ::-1].argmin(1),
    ),
    "a centre is skipped": (
        nearest,
        [(200, 3), (30, 3)],
        lambda p, c: distances(p, c).argmin(1),
        lambda p, c: distances(p, c[:-1]).argmin(1),
    ),
    "ties out of order": ("topk", [(3, 900)], lambda x: top_five(x, 1), lambda x: top_five(x, -1)),
    "always NaN": (
        divergence(te),
        [(4, 300)] * 2,
        divergence(np),
        lambda p, q: np.nan,
    ),
}


@pytest.mark.parametrize(("operator", "shapes", "right", "wrong"), DEFINED.values(), ids=DEFINED)
def test_a_wrong_result_of_a_definition_is_caught(operator, shapes, right, wrong):
    arrays, options = (
        [np.empty(shape, "f4") for shape in shapes],
        {"k": 5} if operator == "topk" else {},
    )
    checker = Checker(workload_for(operator, *arrays, **options))
    assert checker.fault(as_kernel(right)) is None
    assert "should be" in checker.fault(as_kernel(wrong))


def test_an_argmax_of_computed_values_may_pick_a_near_tie_and_nothing_else():
    x = np.float32([[1, 3, 3 + 2**-22, 2], [1, 3, 3.001, 2]])
    ((low, high),) = bounds(workload_for(lambda x: te.argmax(x * 0.1, axis=1), x), [x])
    assert low[0] <= 1 and high[0] >= 2
    assert low[1] == high[1] == 2


class Scripted(Timer):
    """Each run gives its own time."""

    def _sample(self, run, calls):
        return run()


def test_the_first_runs_of_a_long_kernel_count_and_a_cold_start_does_not():
    times = iter([0.004, 0.005, 0.006, 0.007, 0.008, *[0.009] * 20])
    assert Scripted().time(times.__next__).samples[:2] == (0.004, 0.005)
    times = iter([0.5, *[0.001] * 30])
    assert set(Scripted().time(times.__next__).samples) == {0.001}


def test_a_contest_to_win_ends_early_only_if_every_challenger_trails():
    slow, even, quick = (lambda: 1.04), (lambda: 1.0), (lambda: 0.96)
    assert len(Scripted().contest([even, slow], to_win=True)[0].samples) == TRAILING_ROUNDS
    assert len(Scripted().contest([even, slow, quick], to_win=True)[0].samples) >= ROUNDS[0]
    assert len(Scripted().contest([even, slow])[0].samples) >= ROUNDS[0]


def test_a_long_run_that_is_far_behind_leaves_a_contest_early_and_still_loses():
    runs = [(lambda: 1.0), (lambda: 0.1), (lambda: 0.105)]
    first, best, second = Scripted().contest(runs, to_win=True)
    assert len(first.samples) == LOSER_ROUNDS < len(best.samples) == len(second.samples)
    assert best.beats(first) and best.beats(second) and not first.beats(best)
    short = Scripted().contest([(lambda: 1e-3), (lambda: 1e-4)], to_win=True)
    assert len(short[0].samples) >= ROUNDS[0]
