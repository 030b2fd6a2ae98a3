"""The checker passes right kernels, and catches each kind of wrong one."""

import numpy as np
import pytest
from hypothesis import given, settings

import autotune
from autotune.measure.checker import Checker
from autotune.measure.timer import LOSER_SAMPLES, REPEATS, Timer, Timing
from tests.compiler.test_properties import generators, random_workload
from tests.support import numpy_result


@settings(max_examples=settings().max_examples // 2)
@given(generators)
def test_right_kernels_pass(rng):
    workload = random_workload(rng, 400_000)
    (config,) = autotune.space(workload).sample(1, seed=int(rng.integers(1000)))
    assert Checker(workload).fault(autotune.build(workload, config)) is None


def as_kernel(function):
    def kernel(x, out):
        with np.errstate(all="ignore"):
            out[...] = function(x)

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


def test_a_skipped_output_a_stray_write_and_a_changed_input_are_caught():
    checker = Checker(autotune.workload("argmax(f32[6,50], axis=1)"))
    right = as_kernel(lambda x: x.argmax(1))

    def skips(x, out):
        out[:-1] = x.argmax(1)[:-1]

    def overruns(x, out):
        right(x, out)
        np.lib.stride_tricks.as_strided(out, (7,))[6] = 0

    def scribbles(x, out):
        right(x, out)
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
