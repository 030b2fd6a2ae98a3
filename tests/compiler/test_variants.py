"""One schedule for any number of rows, and for strided inputs: right, and with the same bits."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, note, reject, settings

import autotune
from autotune import te
from autotune.compiler.ir.dtypes import ArrayType, DType
from autotune.compiler.runtime import strides
from autotune.compiler.runtime.building import build_kernel
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.schedule.printer import format_plan
from autotune.compiler.workloads.buckets import bucketed, buckets, checked_at
from autotune.kernels import make_kernel
from autotune.measure.checker import Checker
from autotune.modules import load_modules
from autotune.search_space.users import template_of
from tests.definitions import Program, Step, random_program
from tests.draws import draws
from tests.support import AVX512, ROOT, against_a_fence, is_simulated

fewer = settings(max_examples=settings().max_examples // 10)
TARGETS = ["cpu", "cuda-sim", pytest.param("cuda", marks=pytest.mark.gpu)]


def random_workload(draw, target, rows):
    """Of a built-in operator, over axes after the first."""
    name = draw.pick(["sum", "argmax", "var", "max", "softmax", "logsumexp", "layer_norm", "topk"])
    sizes = [1, 2, 3, 8, 21, 40] if is_simulated(target) else [1, 2, 3, 8, 21, 64, 300, 5000]
    shape = [draw.pick(sizes) for _ in draw.repeat(1, 2)]
    assume(np.prod(shape) < (200 if is_simulated(target) else 20_000))
    axis = draw.index(len(shape)) + 1
    dtype = draw.pick(["f32", "f32", "f16", "f64"])
    more = f", k={min(shape[axis - 1], 3)}" if name == "topk" else ""
    return autotune.workload(f"{name}({dtype}[{rows},{str(shape)[1:-1]}], axis={axis}{more})")


def random_plan(draw, workload, machine):
    designed_for = machine
    if machine.key.startswith("cpu"):
        designed_for = replace(draw.pick([machine, AVX512]), threads=3)
    template = template_of(workload, designed_for)
    config = draw.config(template.space)
    note(f"{workload} {config}\n{format_plan(plan := template.plan(config))}")
    return plan


def assert_right_at_some_sizes(draw, workload, machine):
    rows = workload.rows
    code = build_kernel(workload, random_plan(draw, workload, machine), machine)
    for count in {rows.low, rows.high, draw.integer(rows.low, rows.high - 1)}:
        sized = checked_at(workload, count)
        assert Checker(sized).fault(code.for_workload(sized, count)) is None
    return code


@pytest.mark.parametrize("target", TARGETS)
@fewer
@given(draws)
def test_every_config_of_a_range_is_right_and_gives_a_row_the_same_bits(target, draw):
    high = draw.pick([2, 5, 9] if is_simulated(target) else [2, 7, 33, 100, 700])
    workload = random_workload(draw, target, f"1:{high}")
    assume(high * workload.inputs[0].elements < 5_000_000 * workload.rows.typical)
    code = assert_right_at_some_sizes(draw, workload, find_target(target))
    (array,) = checked_at(workload, high).inputs
    x = draw.rng.standard_normal(array.shape).astype(array.dtype.numpy)
    start = draw.index(high)
    note(f"the part starts at row {start}")
    whole, part = (
        code.for_workload(checked_at(workload, len(a)), len(a))(against_a_fence(a))
        for a in (x, x[start:])
    )
    whole, part = (each[0] if isinstance(each, tuple) else each for each in (whole, part))
    assert whole[start:].tobytes() == part.tobytes()


@pytest.mark.parametrize("target", TARGETS)
@fewer
@given(draws)
def test_a_definition_with_independent_rows_is_right_at_every_size(target, draw):
    ranged = bucketed(random_program(draw, 600 if is_simulated(target) else 20_000).workload())
    assume(ranged and ranged.rows.high <= (64 if is_simulated(target) else 4096))
    try:  # an input that is not read may have had the same leading extent by chance
        checked_at(ranged, ranged.rows.low), checked_at(ranged, ranged.rows.high)
    except autotune.Error:
        reject()
    assert_right_at_some_sizes(draw, ranged, find_target(target))


@pytest.mark.parametrize("target", TARGETS[1:])
def test_a_gpu_stage_that_takes_all_its_rows_in_one_iteration_is_right_at_every_size(target):
    types = [ArrayType(DType.f32, (3, 21)), ArrayType(DType.f32, (1, 21))]
    steps = [Step("tanh_exp", 1, second=0), Step("transposed_twice", 2, axis=0)]
    ranged = bucketed(Program(types, steps, second_output=0).workload())
    template = template_of(ranged, machine := find_target(target))
    knobs = {"out1.at": "step", "stage.at": "step", "out.row_threads": 32, "out.column_threads": 4}
    config = template.space.check(knobs)
    code = build_kernel(ranged, template.plan(config), machine)
    for count in (2, 3, 4):
        sized = checked_at(ranged, count)
        assert Checker(sized).fault(code.for_workload(sized, count)) is None


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
@fewer
@given(draws)
def test_strides_change_no_bit(target, draw):
    workload, machine = random_workload(draw, target, draw.pick([1, 5, 16])), find_target(target)
    (array,), kernel = (
        workload.inputs,
        build_kernel(workload, random_plan(draw, workload, machine), machine),
    )
    steps = [draw.integer(1, 2) for _ in array.shape]
    gaps = [draw.integer(0, 2) for _ in array.shape]
    order = draw.shuffled(range(len(array.shape)))
    padded = (np.multiply(array.shape, steps) + gaps)[order]
    base = against_a_fence(draw.rng.standard_normal(padded).astype(array.dtype.numpy))
    slices = (
        slice(-1 - (n - 1) * step, None, step) for n, step in zip(array.shape, steps, strict=True)
    )
    x = base.transpose(np.argsort(order))[tuple(slices)]
    x = np.broadcast_to(x[:1], x.shape) if draw.chance(0.1) else x
    note(f"strides {x.strides}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(strides, "MIN_BYTES", 0)
        assert np.array(kernel(x)).tobytes() == np.array(kernel(x.copy())).tobytes()


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("sum(f32[1:256,8], axis=1)", ["1,8", "2:4,8", "5:16,8", "17:64,8", "65:256,8"]),
        ("sum(f32[3:17,8], axis=1)", ["3:4,8", "5:16,8", "17,8"]),
        ("sum(f32[7:7,8], axis=1)", ["7,8"]),
        ("sum(f32[1:4,100,8], axis=2)", ["100:256,8", "257:400,8"]),
    ],
)
def test_buckets(text, parts):
    workload = autotune.workload(text)
    assert autotune.workload(str(workload)) == workload
    assert [part.key for part in buckets(workload)] == [f"sum(f32[{p}], axis=1)" for p in parts]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sum(f32[8,n])", "n needs its range once"),
        ("sum(f32[n[1:8]-1])", "ranges from 1 up"),
        ("sum(f32[n[1:8]*n])", "must give n"),
        ("matmul(f32[4,n[1:8]], f32[n[1:9],4])", "one range of n, not 1:8 and 1:9"),
        ("matmul(f32[4,n[1:8]], f32[m[1:8],4])", "must be as many"),
        ("matmul(f32[4,n[1:8]], const(f32[n,4]))", "a constant has one shape"),
        ("topk(f32[n[2:8]], k=3)", "at most the axis's length of 2"),
        ("rms_norm(f32[2,1:8], f32[8])", "only the leading extent"),
        ("rms_norm(f32[4,4], f32[2:8])", "weight has the shape"),
        ("rms_norm(f32[1:4,4], f32[2:8])", "one range"),
        *(
            (f"sum(f32[{r},8], axis=1)", "LOW:HIGH")
            for r in ("0:8", "8:1", ":8", "1:", "1:8:2", "1.0:8")
        ),
    ],
)
def test_a_bad_range_is_named(text, message):
    with pytest.raises(autotune.Error, match=message):
        autotune.workload(text)


def test_a_definition_that_depends_on_its_rows_never_shares_code():
    @autotune.operator
    def share(x):
        return te.sum(x, axis=1) / x.shape[0]

    @autotune.operator
    def numbered(x):
        return te.compute(x.shape, lambda i, j: x[i, j] + i)

    @autotune.operator
    def special(x):
        return te.sum(x, axis=1) * (2 if x.shape[0] in (1, 7) else 1)

    library = autotune.Library(None)
    for rows in (1, 6, 7, 8, 9):
        x = np.ones((rows, 4), "f4")
        assert np.allclose(library.share(x), 4 / rows)
        assert (library.numbered(x)[:, 0] == np.arange(rows) + 1).all()
        assert (library.special(x) == (8 if rows in (1, 7) else 4)).all()
    ranged = special.workload("f32[1:8,4]")
    for rows in (1, 7):
        with pytest.raises(autotune.Error, match=f"for {rows} rows differs"):
            autotune.build(ranged, autotune.space(ranged).default)(np.ones((rows, 4), "f4"))


def test_indices_from_data_are_checked_and_prefetched_within_the_rows_of_the_call():
    @autotune.operator
    def bag(indices, table):
        k = te.reduce_axis(indices.shape[1])
        return te.compute(
            (indices.shape[0], 64), lambda i, j: te.sum(table[indices[i, k], j], axis=k)
        )

    workload = bag.workload("i64[1:300,3]", "f32[900,64]")
    assert (workload.rows.low, workload.rows.high, workload.batched) == (1, 300, (0,))
    template = template_of(workload, find_target())
    plan = template.plan(template.space.check(template.space.default | {"prefetch": 4096}))
    code, rng = make_kernel(workload, plan, find_target()), np.random.default_rng(0)
    table = rng.integers(9, size=(900, 64)).astype("f4")
    for rows in (1, 37, 300):
        indices, kernel = (
            against_a_fence(rng.integers(900, size=(rows, 3))),
            code.for_workload(checked_at(workload, rows), rows),
        )
        assert (kernel(indices, table) == table[indices].sum(1)).all()
        indices[-1, -1] = 900
        with pytest.raises(IndexError):
            kernel(indices, table)


@pytest.mark.parametrize(
    "text",
    [
        "nearest(f32[1:9,16], f32[5,16])",
        "cross_entropy(f32[1:9,40], i64[1:9])",
        "add_rms_norm(f32[1:9,40], f32[1:9,40], f32[40])",
        "cosine(f32[1:9,40], f32[1:9,40])",
        "swiglu(f32[1:9,40])",
        "group_norm(f32[1:9,2,3,40], f32[2,3])",
        "causal_softmax(f32[1:9,6,6])",
        "kl_divergence(f32[1:9,40], f32[1:9,40])",
        "embedding_bag(f32[50,16], i64[1:9,3])",
        "quantize(f32[1:9,40])",
    ],
)
def test_usual_definitions_share_code_down_to_one_row(text):
    load_modules([ROOT / "benchmarks/definitions.py"])
    workload = autotune.workload(text)
    template = template_of(workload, find_target())
    code = make_kernel(workload, template.plan(template.space.default), find_target())
    for rows in (1, 2, 9):
        sized = checked_at(workload, rows)
        assert bucketed(sized, 100).batched == workload.batched
        assert Checker(sized).fault(code.for_workload(sized, rows)) is None
