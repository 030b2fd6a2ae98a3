"""What `te` spells as NumPy does: each function is run with both."""

import numpy as np
import pytest
import torch

import autotune
from autotune import te
from autotune.compiler.operators import BUILT_IN
from autotune.measure.checker import Checker
from autotune.search_space.rules.simplify import simplified
from tests.support import in_soak, run_traced, workload_for

RNG = np.random.default_rng(0)
X, IDS = RNG.standard_normal((4, 6, 10), np.float32), RNG.integers(0, 4, (3, 5), "i4")
TABLE, WEIGHT = RNG.integers(-99, 99, 4, "i2"), RNG.standard_normal((10, 7), np.float32)
MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
CASES = {
    "reshape": lambda m, x, i: (m.reshape(x, (8, -1)), x.reshape(2, 2, 60), x.ravel()),
    "reshape a stage": lambda m, x, i: (x.T * 2).reshape(5, -1).sum(1),
    "transpose": lambda m, x, i: (m.transpose(x, (1, -1, 0)), x.transpose(), x.swapaxes(0, 1)),
    "concatenate": lambda m, x, i: (
        m.concatenate([x, x[:, :2] * 2], 1),
        m.concatenate([i, i], None),
    ),
    "two dtypes": lambda m, x, i: m.concatenate([x[0, :3], i], axis=-1),
    "stack": lambda m, x, i: (m.stack([x, -x], -1), m.stack([i, i + 1, i])),
    "pad": lambda m, x, i: (m.pad(i, 2), m.pad(x, ((0, 1), (2, 0), (1, 3)), constant_values=7)),
    "modes": lambda m, x, i: tuple(m.pad(i, ((4, 7), (0, 2)), mode) for mode in MODES),
    "broadcast": lambda m, x, i: (m.broadcast_to(i[:, None], (2, 3, 4, 5)), x[:1].squeeze()),
    "arange": lambda m, x, i: (m.arange(5) + i, m.arange(9, 1, -3), m.arange(0, 1, 0.25)),
    "einsum": lambda m, x, i: (m.einsum("abc,adc->abd", x, x), m.einsum("ii", i[:, :3])),
    "three operands": lambda m, x, i: m.einsum("...c,cd,ed", x, WEIGHT, WEIGHT),
    "moments": lambda m, x, i: (m.var(x, axis=1), m.std(x, (0, 2), ddof=1), i.var()),
    "atan2": lambda m, x, i: (m.atan2(x, x[0]), m.atan2(i - 2, i.T[0, :1] - 1), m.atan2(1, x)),
    "gather": lambda m, x, i: (x[i], x[:, i], x[..., i, ::2], x[i, i], x[[-1, 0]]),
    "constant indices": lambda m, x, i: (x[[]], i[np.arange(len(i)) != 1]),
    "indices apart": lambda m, x, i: (x[i, :, i], x[1, :, i], x[None, i, None, 2], x[:, i, ..., 0]),
    "view": lambda m, x, i: (x.view("int32"), x.view("uint8"), i[:, :4].view("int64")),
    "bits": lambda m, x, i: ((x.view("uint32") & 0xFFFF0000).view("float32"), x.view("int64")),
    "halves": lambda m, x, i: x.astype("float16").view("int16") >> 10,
    "constants": lambda m, x, i: (
        m.asarray(TABLE)[i],
        x @ WEIGHT,
        WEIGHT.T @ x[0].T,
        WEIGHT[:, 0] * x,
    ),
    "methods": lambda m, x, i: (x.sum(), x.max(1), x.argmin(axis=2), i.any(0), x.clip(max=0)),
    "dtype": lambda m, x, i: (i.sum(dtype="int32"), np.mean(x, 0), i.cumsum(1, dtype="float32")),
}


@pytest.mark.parametrize("target", ["cpu", in_soak("cuda-sim")])
@pytest.mark.parametrize("name", CASES)
def test_it_means_what_it_does_in_numpy(name, target):
    workload = workload_for(lambda x, ids: CASES[name](te, x, ids), X, IDS)
    kernel = autotune.Library(None, target).kernel(workload)
    results = (kernel(X, IDS), CASES[name](np, X, IDS))
    for found, expected in zip(*(r if type(r) is tuple else [r] for r in results), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)
    assert Checker(workload).fault(kernel) is None


def test_constant_arrays_are_part_of_the_code_and_of_its_hash(target):
    one = workload_for(lambda ids: te.asarray(TABLE)[ids], IDS)
    two = workload_for(lambda ids: te.asarray(TABLE + 1)[ids], IDS)
    assert one.digest != two.digest
    np.testing.assert_array_equal(autotune.Library(None, target).kernel(two)(IDS), TABLE[IDS] + 1)


def test_a_reshaped_input_is_read_with_no_division():
    workload = workload_for(lambda x: x.reshape(-1).cumsum(), X)
    (read,) = simplified(workload.definition).output.reads
    assert read.is_plain and read.source.shape == (X.size,)


def test_shapes_may_have_ranges():
    @autotune.operator
    def shuffled(x):
        wide = te.concatenate([x, te.pad(x, ((1, 0), (0, 0)), "edge")]).reshape(-1, 2)
        return wide[:, 0] + te.arange(wide.shape[0])

    kernel = autotune.Library(None).kernel(shuffled.workload("i32[n[2:16],4]"))
    for rows in (2, 7, 16):
        x = RNG.integers(0, 99, (rows, 4), "i4")
        wide = np.concatenate([x, np.pad(x, ((1, 0), (0, 0)), "edge")]).reshape(-1, 2)
        np.testing.assert_array_equal(kernel(x), wide[:, 0] + np.arange(len(wide)))


def test_every_built_in_operator_can_be_called_in_a_definition():
    assert set(BUILT_IN) <= set(te.__all__)
    values, indices = run_traced(lambda x: te.topk(te.log_softmax(te.layer_norm(x) * 2), 3), X)
    normal = torch.nn.functional.layer_norm(torch.from_numpy(X), [10])
    expected = (normal * 2).log_softmax(-1).topk(3)
    np.testing.assert_allclose(values, expected.values, atol=1e-5)
    np.testing.assert_array_equal(indices, expected.indices)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: te.concat([x, x]), "te has no 'concat'. The nearest is 'concatenate'"),
        (lambda x: te.arctan2(x, x), "The nearest is 'atan2'"),
        (lambda x: x.cumsums(), "a tensor has no 'cumsums'. The nearest is 'cumsum'"),
        (lambda x: x.reshape(7, -1), r"cannot take the shape \[7, -1\]"),
        (lambda x: x.transpose(0, 1), "no order of the axes"),
        (lambda x: te.concatenate([x, x.T]), "cannot be joined along axis 0"),
        (lambda x: te.pad(x, -1), "pad_width is a number of 0 or more"),
        (lambda x: te.einsum("abc,cbd", x, x), "an axis has 10 and 4 elements"),
        (lambda x: x[x > 0], "a shape that depends on the data"),
        (lambda x: te.squeeze(x), "write x.squeeze"),
        (lambda x: x.squeeze(1), "only an axis of one element"),
        (lambda x: x.view(2, -1), "For a shape, use reshape"),
        (lambda x: x.flatten(1), "For some, use reshape"),
        (lambda x: te.concatenate(x, x), "as one list"),
        (lambda x: te.scatter([0], [1], 0), "size 0"),
        (lambda x: te.scatter([0], [1], x.argmax()), "cannot depend on the data"),
        (lambda x: te.scan(te.maximum, 0)(x, 1), "Give the axis by name"),
        (lambda x: x[[9]], "beyond its axis"),
        (lambda x: x[..., :3].view("f64"), "no whole number of f64"),
        (lambda x: x.__setitem__(0, 1), "never written to"),
        (lambda x: x[0, 0, 0] + np.zeros(1 << 20), "at most 4 MiB"),
    ],
)
def test_mistakes_name_their_cause(call, cause):
    with pytest.raises(autotune.Error, match=cause):
        run_traced(call, X)


def test_a_range_that_starts_at_one_can_be_flattened():
    @autotune.operator
    def flattened(x):
        return x.ravel()[::-1]

    kernel = autotune.Library(None).kernel(flattened.workload("i32[n[1:2],n,n]"))
    for n in (1, 2):
        x = RNG.integers(0, 99, (n, n, n), "i4")
        np.testing.assert_array_equal(kernel(x), x.ravel()[::-1])
