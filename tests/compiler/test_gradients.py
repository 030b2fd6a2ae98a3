"""Gradients of built-in operators and of users' definitions, beside finite differences."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

import autotune
from autotune import te
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.operators import BUILT_IN, define
from autotune.compiler.operators.traced import TracedOperator
from autotune.measure.checker import Checker
from tests.definitions import random_program, top_two
from tests.draws import draws

torch = pytest.importorskip("torch")
F = torch.nn.functional
LIBRARY = autotune.Library(None)


def t(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(hash(shape) % 1000 + t.count)
    t.count += 1
    return torch.randn(shape, dtype=dtype, generator=generator).requires_grad_()


t.count = 0
IDS = torch.tensor([[4, 0, 4], [1, 2, 0]])


def called(function):
    return LIBRARY._method_of(TracedOperator("own", function))


def passes(function, *tensors, **options):
    return torch.autograd.gradcheck(
        lambda *own: function(*own, **options), tensors, fast_mode=False
    )


BUILT_INS = [
    *((name, [(3, 4, 2)], {"axis": (0, 2)}) for name in ("sum", "prod", "mean", "max", "min")),
    ("var", [(3, 4)], {"axis": 1, "ddof": 1}),
    ("std", [(3, 4)], {"axis": 0, "keepdims": True}),
    *((name, [(3, 5)], {}) for name in ("softmax", "log_softmax", "logsumexp")),
    ("layer_norm", [(3, 5), (5,), (5,)], {"eps": 0.5}),
    ("rms_norm", [(3, 5), (5,)], {}),
    ("topk", [(3, 5)], {"k": 2}),
    ("cumsum", [(3, 5)], {"axis": 0, "reverse": True, "exclusive": True}),
    ("cumprod", [(3, 5)], {"axis": 1}),
    ("matmul", [(2, 3, 4), (5, 4)], {"transpose_b": True}),
    ("attention", [(1, 4, 3, 2), (1, 2, 2, 2), (1, 2, 2, 3), (3, 2)], {"causal": True}),
    ("conv2d", [(1, 4, 6, 5), (4, 2, 3, 2), (4,)], {"stride": 2, "padding": 1, "groups": 2}),
    ("conv2d", [(2, 5, 5, 2), (3, 2, 2, 2)], {"dilation": 2, "padding": "same", "layout": "nhwc"}),
    ("max_pool2d", [(1, 2, 5, 6)], {"kernel_size": 3, "stride": 2, "padding": 1}),
    ("avg_pool2d", [(1, 2, 5, 6)], {"kernel_size": 2, "ceil_mode": True}),
]


@pytest.mark.parametrize(("name", "shapes", "options"), BUILT_INS, ids=[n for n, *_ in BUILT_INS])
def test_each_built_in_passes_gradcheck(name, shapes, options):
    assert passes(getattr(LIBRARY, name), *(t(*shape) for shape in shapes), **options)


def test_only_operators_with_no_float_result_are_left_out():
    assert BUILT_IN.keys() - {name for name, *_ in BUILT_INS} == {"any", "all", "argmax", "argmin"}


linear = te.scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (1.0, 0.0))
DEFINITIONS = {
    "functions": lambda x: (
        te.sigmoid(x) + te.erf(x) * te.tanh(x) + te.log2(te.exp2(x) + 1) + te.expm1(x) * te.cos(x),
        (abs(x) + 0.5) ** x + te.rsqrt(x * x + 1) + te.clip(x, -0.5, 0.5) + te.atan2(x, x[0]),
    ),
    "reshape": lambda x: x.reshape(3, 2, 5).transpose(1, 2, 0).reshape(-1, 3) ** 2,
    "slices": lambda x: x[::-2, 1::3] * x[1:4, :2] + x[2, 3],
    "diagonal": lambda x: te.einsum("ii->i", x[:, :5]) * te.einsum("ij,kj", x, x),
    "joined": lambda x: te.concatenate([x, te.stack([x[0], x[1] ** 2]), te.pad(x[:, 1:-1], 1)]),
    "reflected": lambda x: te.pad(x, 2, "reflect") ** 2,
    "rolled": lambda x: te.compute((5, 9), lambda i, j: x[(i + 3) % 5, (j - 2) // 2 % 6] * j),
    "skewed": lambda x: te.compute(
        (3, 3), lambda i, j: x[i + j, j] * x.get(i - j, 2 * i, fill=x[0, 0])
    ),
    "gather": lambda x: x[IDS.numpy()] ** 2 + x[:3, IDS.numpy()].sum(),
    "label": lambda x: te.compute(5, lambda i: x[i, te.asarray([1, 0, 5, 5, 2])[i]] ** 2),
    "scatters": lambda x: tuple(
        te.scatter([2, 0, 2, 1, 2], x * 2, 3, how) for how in ("sum", "prod", "max", "min")
    ),
    "recurrence": lambda x: linear(te.sigmoid(x), x, axis=1),
    "recurrence from the end": lambda x: linear(x, x + 1, axis=0, reverse=True, exclusive=True)[1],
    "running maximum": lambda x: te.scan(te.maximum, -np.inf)(x, axis=1),
    "reducer": lambda x: top_two(x, axis=(0, 1)),
    "a side that is not taken": lambda x: te.compute(
        x.shape, lambda i, j: te.where(x[i, j] > 0, te.sqrt(x[i, j]), x[i, j] * 2)
    ),
    "empty": lambda x: x[:0].sum() + x[:, :0].prod() + x[1],
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_definition_passes_gradcheck(name):
    assert passes(called(DEFINITIONS[name]), t(5, 6))


@given(draws)
def test_a_random_definition_passes_gradcheck(draw):
    program = random_program(draw, 40)
    program = replace(program, types=[replace(own, dtype=DType.f64) for own in program.types])
    draw.note(program)
    rng = np.random.default_rng(0)
    tensors = [
        torch.tensor(rng.standard_normal(own.shape), requires_grad=True) for own in program.types
    ]
    kernel = LIBRARY.kernel(program.workload())
    assert torch.autograd.gradcheck(kernel, tensors, fast_mode=True, check_undefined_grad=False)


def test_a_gradient_has_a_gradient():
    def smooth(x):
        return te.softmax(te.layer_norm(x), 1) * te.sigmoid(x) + te.atan2(x, 2.0).cumprod(1)

    assert torch.autograd.gradgradcheck(called(smooth), [t(2, 3)])


def test_edges_are_as_in_pytorch():
    x = torch.tensor([[-200.0, 0.0, 200.0], [0.0, 0.0, 3.0]], requires_grad=True)
    for ours, theirs in (
        (lambda x: te.sigmoid(x), torch.sigmoid),
        (lambda x: te.std(x[1:, :2]), lambda x: x[1:, :2].std(correction=0)),
        (lambda x: te.sign(x), torch.sign),
        (lambda x: te.prod(x, 1), lambda x: x.prod(1)),
        (lambda x: te.min(x, 1), lambda x: x.min(1).values),
        (lambda x: te.atan2(x, 3.0), lambda x: x.atan2(torch.tensor(3.0))),
    ):
        found, expected = (torch.autograd.grad(f(x).sum(), x) for f in (called(ours), theirs))
        torch.testing.assert_close(found, expected)


@autotune.operator
def cross_entropy(logits, labels):
    top = logits.max(axis=1)
    totals = te.log(te.exp(logits - top[:, None]).sum(axis=1)) + top
    return totals - te.compute(labels.shape, lambda i: logits[i, labels[i]])


def test_a_backward_kernel_is_tuned_stored_and_applied(db, cli):
    define(cross_entropy.traced)
    backward = autotune.grad(cross_entropy)
    logits, labels = t(6, 40, dtype=torch.float32), torch.arange(6) * 7
    (expected,) = torch.autograd.grad(F.cross_entropy(logits, labels, reduction="sum"), logits)
    found = backward(logits.detach().numpy(), labels.numpy(), np.ones(6, "f4"))
    np.testing.assert_allclose(found, expected, atol=1e-6)
    text = "cross_entropy_grad(f32[6,40], i64[6], f32[6])"
    assert str(backward.workload(logits, labels, "f32[6]")) == text
    assert {trial.status for trial in autotune.tune(text, trials=4, db=db).trials} == {"ok"}
    library = autotune.Library(db)
    library.cross_entropy(logits, labels).sum().backward()
    torch.testing.assert_close(logits.grad, expected)
    assert library.stats() == {"tuned": 1, "borrowed": 0, "default": 1}
    assert pickle.loads(pickle.dumps(backward)).traced is backward.traced


@pytest.mark.parametrize(
    "text",
    [
        "layer_norm_grad(bf16[5,24], f32[24], f32[24], bf16[5,24])",
        "conv2d_grad(f32[1,3,6,6], f32[4,3,3,3], f32[1,4,6,6], padding=1)",
        "cumprod_grad(f32[3,9], f32[3,9], axis=1)",
        "topk_grad(f32[3,9], f32[3,2], k=2)",
    ],
)
def test_the_checker_passes_a_backward_kernel(text, target):
    kernel = autotune.build(text, {}, target)
    assert not Checker(kernel.workload).fault(kernel)


def test_one_backward_kernel_serves_a_range():
    library = autotune.Library(None)
    kernel = library.kernel("rms_norm(f64[n[5:16],m[2:4]], f64[m], eps=0.5)")
    for rows in (5, 7):
        assert passes(kernel, t(rows, 3), t(3), eps=0.25)
    assert sum("_grad" in getattr(key, "name", "") for key in library._kernel_cache.seen) == 1


def test_a_registered_operator_has_a_gradient_under_torch_compile():
    norm = LIBRARY.kernel("rms_norm(f64[1:4,5], f64[5])").register_torch_op("tests::norm_with_grad")
    x, weight = t(3, 5), t(5)
    assert passes(norm, x, weight.detach(), eps=0.5)
    compiled = torch.compile(lambda x, w: norm(x * 2, w).sin(), fullgraph=True, backend="aot_eager")
    found = torch.autograd.grad(compiled(x, weight).sum(), (x, weight))
    expected = F.rms_norm(x * 2, [5], weight, 2**-23).sin().sum()
    torch.testing.assert_close(found, torch.autograd.grad(expected, (x, weight)))


def test_a_float_is_a_scalars_gradient_and_no_option_goes_by_place():
    x = np.float32([1, 2])
    assert autotune.grad("sum")(x, 3.0).tolist() == [3, 3]
    assert autotune.grad(te.logsumexp)(x * 0, np.float32(4)).tolist() == [2, 2]
    with pytest.raises(TypeError, match="every other argument by name"):
        autotune.grad("softmax")(x, x, 0)


def test_empty_scans_nans_in_scatters_and_options_that_are_none():
    empty, x = np.zeros((0, 3), "f4"), np.float32([1, np.nan, 2])
    assert autotune.grad("cumsum")(empty, empty, axis=1).shape == (0, 3)

    @autotune.operator
    def largest(x, ids):
        return te.scatter(ids, x, 2, "max")

    @autotune.operator
    def total(x, axis):
        return te.sum(x, axis)

    assert autotune.grad(largest)(x, np.zeros(3, "i8"), np.ones(2, "f4")).tolist() == [0, 1, 0]
    assert autotune.grad(total)(x, 3.0, axis=None).tolist() == [3, 3, 3]


def test_what_has_no_gradient_says_so():
    x, y = t(3), t(3)
    called(lambda x, y: te.where(x > 0, y, 0))(x, y).sum().backward()
    assert (x.grad, y.grad.tolist()) == (None, (x > 0).tolist())

    @autotune.operator
    def masked(x, y):
        return te.where(x > 0, y, 0)

    @autotune.operator
    def halved(x):
        return x + (x.view("i32") - 2**23).view("f32")

    for text, cause in (
        ("argmax_grad(f32[3], f32[])", "no result is a float"),
        ("masked_grad(f32[3], f32[3], f32[3])", "no gradient for its input 0"),
        ("halved_grad(f32[3], f32[3])", "from another's bits"),
        ("sum_grad(i32[3], f32[])", "no result is a float"),
        ("softmax_grad(f32[3], f32[4])", r"a gradient for each result: f32\[3\], not f32\[4\]"),
        ("topk_grad(f32[3], f32[1])", "topk"),
    ):
        with pytest.raises(autotune.Error, match=cause):
            autotune.workload(text)
    assert autotune.workload("masked_grad(f32[3], f32[3], f32[3], wrt=1)").output.shape == (3,)
    with pytest.raises(autotune.Error, match="grad takes an @autotune"):
        autotune.grad(np.sum)
