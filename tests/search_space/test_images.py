"""Image and signal pipelines as people write them: clamped edges, resampling and channels last."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from autotune import te
from autotune.compiler.schedule.plan import Role
from autotune.search_space.built_in import template_for
from tests.support import AVX2, AVX512, THOROUGH, run_plan, workload_for

RNG = np.random.default_rng(0)


def clamped(array, *at):
    return array[tuple(te.clip(i, 0, n - 1) for i, n in zip(at, array.shape, strict=True))]


def bilateral(image):
    dy, dx = te.reduce_axis(3), te.reduce_axis(3)

    def pixel(y, x):
        value = clamped(image, y + dy - 1, x + dx - 1)
        weight = te.exp(-((value - image[y, x]) ** 2))
        return te.sum(weight * value, axis=(dy, dx)) / te.sum(weight, axis=(dy, dx))

    return te.compute(image.shape, pixel)


def numpy_bilateral(image):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "edge"), (3, 3))
    weights = np.exp(-((windows - image[..., None, None]) ** 2))
    return (weights * windows).sum((2, 3)) / weights.sum((2, 3))


def detail(image):
    """What halving and then doubling the width loses."""
    height, width = image.shape
    half = te.compute(
        (height, width // 2),
        lambda y, x: clamped(image, y, 2 * x - 1) + 2 * image[y, 2 * x] + image[y, 2 * x + 1],
    )
    return te.compute(
        image.shape, lambda y, x: 8 * image[y, x] - half[y, x // 2] - clamped(half, y, (x + 1) // 2)
    )


def numpy_detail(image):
    left, x = np.pad(image, ((0, 0), (1, 0)), "edge")[:, :-1:2], np.arange(image.shape[1])
    half = left + 2 * image[:, ::2] + image[:, 1::2]
    return 8 * image - half[:, x // 2] - half[:, np.minimum((x + 1) // 2, half.shape[1] - 1)]


def rgb_blur(image):
    wide = image.astype("uint16")
    wide = wide[:, :-2] + 2 * wide[:, 1:-1] + wide[:, 2:]
    return ((wide[:-2] + 2 * wide[1:-1] + wide[2:] + 8) >> 4).astype("uint8")


def envelope(signal, taps):
    k, m = te.reduce_axis(taps.shape[0]), te.reduce_axis(16)
    length = signal.shape[0] - taps.shape[0] + 1
    fir = te.compute((length,), lambda i: te.sum(signal[i + k] * taps[k], axis=k))
    power = fir * fir
    return te.compute(((length - 16) // 4 + 1,), lambda i: te.sum(power[4 * i + m], axis=m))


def numpy_envelope(signal, taps):
    return np.correlate(np.correlate(signal, taps) ** 2, np.ones(16))[::4]


def padded_taps(image):
    """LLVM moves the first tap's mask onto its multiplication, and must keep it on the load too."""
    taps = [*enumerate((1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16), -2)]
    return te.compute(
        image.shape, lambda y, x: sum(w * image.get(y, x + d, fill=0) for d, w in taps)
    )


def numpy_padded_taps(image):
    return np.array([np.convolve(row, [1, 4, 6, 4, 1], "same") / 16 for row in image])


def floats(*shape):
    return RNG.random(shape, np.float32)


def template_of(function, arrays, target=AVX2):
    return template_for(workload_for(function, *arrays).definition, target)


def default_plan(function, *arrays):
    template = template_of(function, arrays)
    return template.plan(template.space.default)


@pytest.mark.parametrize("target", [AVX2, AVX512], ids=["avx2", "avx512"])
@pytest.mark.parametrize(
    ("function", "numpys", "arrays"),
    [
        (bilateral, numpy_bilateral, [floats(9, 531)]),
        (detail, numpy_detail, [floats(5, 1078)]),
        (detail, numpy_detail, [floats(5, 6)]),
        (rgb_blur, rgb_blur, [RNG.integers(0, 256, (11, 173, 3), np.uint8)]),
        (envelope, numpy_envelope, [floats(9001), floats(7)]),
        (padded_taps, numpy_padded_taps, [floats(4, 1920)]),
    ],
    ids=["bilateral", "detail", "narrow detail", "rgb", "envelope", "padded taps"],
)
def test_the_default_and_other_configs_are_right(function, numpys, arrays, target):
    template, expected = template_of(function, arrays, target), numpys(*arrays)
    for config in (template.space.default, *template.space.sample(2 if THOROUGH else 1)):
        found = run_plan(template.plan(config), *arrays).reshape(expected.shape)
        assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_pixels_and_their_channels_are_one_axis():
    plan = default_plan(rgb_blur, np.zeros((100, 200, 3), np.uint8))
    (lanes,) = (loop for loop in plan.output.loops if loop.role is Role.VECTOR)
    assert plan.output.stage.axis(lanes.pieces[0].axis).extent == 198 * 3


def test_two_sums_over_one_window_are_one_reduction():
    plan = default_plan(bilateral, floats(100, 200))
    assert [len(nest.stage.fields) for nest in plan.nests if nest.stage.reducer] == [2]


def test_a_long_signal_is_cut_into_tasks_whose_halos_cost_little():
    plan = default_plan(envelope, floats(2_000_000), floats(31))
    assert 1024 <= plan.output.parallel.pieces[0].stride <= 65536


def test_a_decision_with_one_value_may_be_named_with_that_value_alone():
    space = template_of(bilateral, [floats(1, 8)]).space  # one vector, so nothing to unroll
    name, value = next(iter(space.outcome({}).fixed.items()))
    assert space.check({name: value}) == space.default
    assert not space.contains({name: "another"})
