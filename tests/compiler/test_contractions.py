"""matmul, conv2d and pooling against NumPy and PyTorch, over odd shapes and sampled configs."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, note, settings

import autotune
from autotune import te
from autotune.compiler.codegen.pipeline import compile_program
from autotune.compiler.errors import InvalidValueError
from autotune.compiler.ir.dtypes import ArrayType, DType
from autotune.compiler.ir.loopir import Scope
from autotune.compiler.lowering import lower
from autotune.compiler.runtime.building import build_kernel
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.workloads.workload import Workload
from autotune.search_space.built_in import template_for
from tests.draws import draws
from tests.emulation import emulated
from tests.support import (
    AVX2,
    AVX512,
    NEON,
    against_a_fence,
    assemble,
    decided,
    of_stage,
    workload_for,
)

SIDES = [1, 2, 3, 5, 8, 13, 16, 17, 32, 33, 50, 70]
FLOATS = [DType.f32, DType.f32, DType.f32, DType.f16, DType.bf16, DType.f64]
fewer = settings(max_examples=settings().max_examples // 10)


def whole_numbers(rng, array):
    """Their sums are exact in any order, so one lost or repeated term shows."""
    return against_a_fence(rng.integers(-2, 3, array.shape).astype(array.dtype.numpy))


def random_matmul(draw):
    m, n, k = (draw.pick(SIDES) for _ in range(3))
    flips = {name: draw.chance(0.3) for name in ("transpose_a", "transpose_b")}
    ours, theirs = draw.pick([((), ()), ((), ()), ((3,), (3,)), ((2,), ()), ((2, 1), (3,))])
    a = (*ours, *(m, k)[:: -1 if flips["transpose_a"] else 1])
    b = (*theirs, *(k, n)[:: -1 if flips["transpose_b"] else 1])
    dtype, b = draw.pick([*FLOATS, DType.i32]), (k,) if draw.chance(0.1) else b
    types = [ArrayType(dtype, a), ArrayType(dtype, b)]
    workload = Workload.of("matmul", types, flips, constants=draw.pick([(), (), (1,)]))

    def expected(*arrays):
        pairs = zip(arrays, flips.values(), strict=True)
        return np.matmul(*(x.mT if flip and x.ndim > 1 else x for x, flip in pairs))

    return workload, expected


def random_window(draw):
    torch = pytest.importorskip("torch")
    name = draw.pick(["conv2d"] * 3 + ["max_pool2d", "avg_pool2d"])
    size, stride, dilation = (
        (draw.pick(own), draw.pick(own)) for own in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 1, 2])
    )
    groups, own, each = draw.pick([(1, 3, 8), (1, 8, 17), (2, 3, 4), (19, 1, 1), (4, 1, 2)])
    shapes = [(draw.pick([1, 2]), groups * own, draw.pick([9, 10]), draw.pick([9, 12, 19, 37]))]
    options = {"stride": stride, "padding": tuple(draw.integer(0, n // 2) for n in size)}
    if name == "conv2d":
        shapes += [(groups * each, own, *size), (groups * each,)][: draw.pick([1, 2])]
        options |= {"dilation": dilation, "groups": groups}
    else:
        options |= {"kernel_size": size, "ceil_mode": draw.chance(0.4)}
        options |= {"dilation": dilation} if name == "max_pool2d" else {}
        options |= {"count_include_pad": draw.chance(0.5)} if name == "avg_pool2d" else {}
    layout, dtype = draw.pick(["nchw", "nhwc"]), draw.pick(FLOATS)
    order = np.array([0, 2, 3, 1] if layout == "nhwc" else range(4))
    types = [ArrayType(dtype, tuple(s[n] for n in order) if s[1:] else s) for s in shapes]
    constants = tuple(range(1, len(types))) if draw.chance(0.4) else ()

    def expected(*arrays):
        tensors = (torch.tensor(x.transpose(order.argsort()) if x.ndim > 1 else x) for x in arrays)
        return getattr(torch.nn.functional, name)(*tensors, **options).numpy().transpose(order)

    return Workload.of(name, types, options | {"layout": layout}, constants=constants), expected


@pytest.mark.parametrize("random_case", [random_matmul, random_window])
@fewer
@given(draw=draws)
def test_sampled_configs_match_numpy_and_pytorch(target, random_case, draw):
    workload, expected = random_case(draw)
    machine = planned_for = find_target(target)
    if target == "cpu":
        planned_for = replace(draw.pick([machine, AVX2, AVX512, NEON]), threads=2)
    template = template_for(workload.definition, planned_for)
    space = template.space
    assert space.contains(space.default)
    config = draw.config(space)
    note(f"{workload} {config}")
    arrays = [whole_numbers(draw.rng, array) for array in workload.inputs]
    got = build_kernel(workload, template.plan(config), machine)(*arrays)
    wanted = expected(*(array.astype("f8") for array in arrays)).astype(got.dtype)
    rtol = 0
    if workload.name == "avg_pool2d":
        rtol = 2.0**-7 if got.itemsize == 2 else 2.0**-22
    np.testing.assert_allclose(got.astype("f8"), wanted.astype("f8"), rtol, strict=True)


@pytest.mark.parametrize("copy", ["local", "whole"])
def test_an_rgb_image_is_padded_a_few_pixels_at_a_time(copy):
    text = "conv2d(f32[1,9,45,3], const(f32[8,3,3,3]), padding=1, layout='nhwc')"
    workload, rng = autotune.workload(text), np.random.default_rng(0)
    template = template_for(workload.definition, AVX2)
    plan = template.plan(template.space.default_given({"sum.copy0": copy}).config)
    assert "i1.unroll" in [loop.name for loop in plan["sum.copy0"].loops]
    assert any(loop.partitioned for loop in plan["sum.copy0"].loops)
    x, w = (whole_numbers(rng, array) for array in workload.inputs)
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    got = build_kernel(workload, plan, find_target())(x, w)
    np.testing.assert_array_equal(got, np.einsum("nhwcij,oijc->nhwo", windows, w))


@pytest.mark.parametrize(("dtype", "lanes"), [("f64", 8), ("f32", 16)])
@pytest.mark.parametrize("tail", [3, 4])
def test_a_padded_tail_of_a_vector_wider_than_a_register_stays_in_its_array(dtype, lanes, tail):
    shape = (1, 4, 10, 2 * lanes + tail - 1)
    text = f"max_pool2d({dtype}{[*shape]}, kernel_size=2, stride=1, padding=1)"
    workload = autotune.workload(text)
    template = template_for(workload.definition, replace(AVX512, threads=3))
    tile = {"at": "task", "unroll.i2": 2, "unroll.i1": 10, "terms": 2, "copy0": "none"}
    tasks = {"parallel": True, "task.i0": 1, "task.i2": 2 * lanes}
    config = template.space.default_given(of_stage("max", tile) | of_stage("out", tasks)).config
    plan = template.plan(config)
    x = whole_numbers(np.random.default_rng(0), workload.inputs[0])
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 2), (2, 3))
    np.testing.assert_array_equal(emulated(workload, plan)(x), windows.max((4, 5)))


def test_a_long_sum_is_right_in_parts(target):
    rng, workload = np.random.default_rng(0), autotune.workload("matmul(f16[9,1100], f16[1100,20])")
    space, (a, b) = (
        autotune.space(workload, target),
        (whole_numbers(rng, x) for x in workload.inputs),
    )
    config = next(c for c in space.sample(60) if max(decided(c, "parts"), default=1) > 1)
    got = autotune.build(workload, config, target)(a, b)
    np.testing.assert_array_equal(got, a.astype("f4") @ b.astype("f4"))


def test_a_gpus_space_has_large_tiles_deep_pipelines_and_parts_for_a_large_output():
    space = autotune.space("matmul(f16[1024,16384], f16[16384,1024])", "cuda-sim")
    large = {"block_rows": 128, "block_columns": 256, "row_threads": 16, "column_threads": 16}
    for knobs in ({"depth": 64, "slots": 4}, {"depth": 32, "slots": 6}, {"parts": 4}):
        assert space.contains(of_stage("sum", large | knobs))
    small = autotune.space("matmul(f16[1024,16384], f16[16384,1024])", "cuda-sim:sm_86")
    assert not small.contains(of_stage("sum", large | {"depth": 64, "slots": 4}))


def dense_relu(x, weight, bias, residual):
    return te.maximum(x @ weight + bias, 0) + residual


def distances(a, b):
    k = te.reduce_axis(a.shape[1])
    return te.compute((len(a), len(b)), lambda i, j: te.sum(abs(a[i, k] - b[j, k]), axis=k))


def is_tiled_as_a_contraction(template):
    """Only a contraction's operands can be packed, or tiled in shared memory."""
    default = template.space.default
    return decided(default, "tiled") == {True} or decided(default, "copy1")


def test_an_epilogue_is_in_the_same_phase(target):
    rng = np.random.default_rng(0)
    x, w, b, r = (rng.integers(-3, 4, s).astype("f4") for s in [(20, 30), (30, 40), 40, (20, 40)])
    workload = workload_for(dense_relu, x, w, b, r)
    template = template_for(workload.definition, find_target(target))
    assert is_tiled_as_a_contraction(template)
    assert not lower(template.plan(template.space.default)).buffers(Scope.WORKSPACE)
    got = autotune.Library(None, target).kernel(workload)(x, w, b, r)
    np.testing.assert_array_equal(got, np.maximum(x @ w + b, 0) + r)


def test_a_users_contraction_gets_the_template():
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 37, 50)).astype("f4")
    workload = workload_for(distances, a, b)
    assert is_tiled_as_a_contraction(template_for(workload.definition, find_target()))
    for config in autotune.space(workload).sample(2):
        got = autotune.build(workload, config)(a, b)
        np.testing.assert_array_equal(got, abs(a[:, None] - b).sum(2))


def test_convolution_holds_no_matrix_of_its_windows():
    workload = autotune.workload("conv2d(f32[1,64,56,56], f32[64,64,3,3], padding=1)")
    template = template_for(workload.definition, find_target())
    for config in [template.space.default, *template.space.sample(4)]:
        held = sum(b.nbytes for b in lower(template.plan(config)).buffers(Scope.WORKSPACE))
        assert held < 2 * sum(array.nbytes for array in workload.inputs)


def test_bound_constants_are_copies(target):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 40, 40)).astype("f4")
    kernel, wanted = (
        autotune.Library(None, target).kernel("matmul(f32[40,40], const(f32[40,40]))"),
        a @ b,
    )
    dense = kernel.bind(b)
    np.testing.assert_array_equal(kernel(a, b), wanted)
    b += 1
    np.testing.assert_array_equal(dense(a), wanted)
    np.testing.assert_array_equal(kernel(a, b), a @ b)


def test_one_kernel_takes_a_range_of_rows():
    rng, kernel = (
        np.random.default_rng(0),
        autotune.Library(None).kernel("matmul(f32[5:16,24], f32[24,40])"),
    )
    for rows in (5, 11, 16):
        a, b = (rng.integers(-3, 4, shape).astype("f4") for shape in [(rows, 24), (24, 40)])
        np.testing.assert_array_equal(kernel(a, b), a @ b)


def test_a_transposed_view_runs_the_transposed_workloads_record(db):
    autotune.tune("matmul(f32[12,30], f32[20,30], transpose_b=True)", trials=1, db=db)
    library, (a, b) = (
        autotune.Library(db),
        (np.arange(n * 30, dtype="f4").reshape(n, 30) % 7 for n in (12, 20)),
    )
    np.testing.assert_array_equal(library.matmul(a, b.T), a @ b.T)
    assert library.stats()["tuned"] == 1
    np.testing.assert_array_equal(library.matmul(b.T, b), b.T @ b)


def test_spellings_of_a_window_share_their_records():
    texts = ("padding=1", "padding=(1,1), stride=1", "padding='SAME'", "padding=(1,1,1,1)")
    keys = {autotune.workload(f"conv2d(f32[1,3,8,8], f32[4,3,3,3], {text})").key for text in texts}
    assert keys == {"conv2d(f32[1,3,8,8], f32[4,3,3,3], padding=1)"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("matmul(f32[2,3], f32[4,5])", "must be as many"),
        ("matmul(f32[2,2,3], f32[3,3,5])", "do not broadcast"),
        ("conv2d(f32[1,4,8,8], f32[4,3,3,3])", "4 channels"),
        ("conv2d(f32[1,3,2,2], f32[4,3,3,3])", "window reaches over 3"),
        ("conv2d(f32[1,3,8,8], f32[4,3,3,3], stride=0)", "stride is a whole number"),
        ("max_pool2d(f32[1,3,8,8], 2, layout='chwn')", "unknown layout"),
    ],
)
def test_a_bad_call_names_its_cause(text, cause):
    with pytest.raises(InvalidValueError, match=cause):
        autotune.workload(text)


def test_a_large_space_is_searched_without_listing(target):
    space = autotune.space("matmul(f32[1024,1024], f32[1024,1024])", target)
    configs = space.sample(20)
    assert (space.listed, len(configs)) == (None, 20)
    assert all(map(space.contains, itertools.chain(configs, space.neighbours(configs[0]))))


@pytest.mark.parametrize(
    ("arguments", "instruction"),
    [
        ("f16[512,512], f16[512,512]", "m16n8k16.row.col.f32.f16"),
        ("bf16[512,512], bf16[512,512], transpose_b=True", "m16n8k16.row.col.f32.bf16"),
        ("f32[512,512], f32[512,512], tf32=True", "m16n8k8.row.col.f32.tf32"),
        ("f32[512,512], f32[512,512]", None),
    ],
)
def test_tensor_cores_are_for_narrow_floats_or_on_request(arguments, instruction, tmp_path):
    text, target = f"matmul({arguments})", "cuda:sm_80"
    ptx = autotune.build(text, autotune.space(text, target).default, target).binary.code.decode()
    assert "cp.async" in ptx
    assert ("ldmatrix" in ptx) == ("f16" in arguments) or "tf32" in arguments
    assert f"mma.sync.aligned.{instruction}" in ptx if instruction else "mma" not in ptx
    assert set(re.findall(r"(\d+) bytes spill", assemble(ptx.encode(), "sm_80", tmp_path))) == {"0"}


@pytest.mark.parametrize("empty", "bmkn")
def test_a_product_with_an_empty_axis(target, empty):
    b, m, k, n = ({"b": 2, "m": 20, "k": 9, "n": 33} | {empty: 0}).values()
    x, y = np.ones((b, m, k), "f4"), np.ones((b, k, n), "f4")
    np.testing.assert_array_equal(autotune.Library(None, target).matmul(x, y), x @ y, strict=True)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("shape", [(200_000, 2048, 1), (100_000, 4096, 24), (3, 4096, 100_000)])
@pytest.mark.parametrize("machine", [AVX2, AVX512], ids=["avx2", "avx512"])
def test_no_default_widens_a_whole_large_operand(machine, shape, dtype):
    rows, depth, columns = shape
    workload = autotune.workload(f"matmul({dtype}[{rows},{depth}], {dtype}[{depth},{columns}])")
    template = template_for(workload.definition, machine)
    binary = compile_program(lower(template.plan(template.space.default)), machine)
    assert binary.workspace_bytes < max(own.nbytes for own in workload.inputs) / 8


@pytest.mark.parametrize(("weights", "copy"), [("{}", "local"), ("const({})", "whole")])
def test_a_task_packs_its_own_panel_of_a_long_sum_in_blocks(weights, copy):
    workload = autotune.workload(f"matmul(f32[128,2048], {weights.format('f32[2048,768]')})")
    default = template_for(workload.definition, AVX512).space.default
    assert default["sum.copy1"] == copy
    assert default.get("sum.depth") == (256 if copy == "local" else None)
