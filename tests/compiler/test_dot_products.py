"""Sums of narrow products, with each row of the instruction table's dot products.

An instruction that this processor lacks is checked by its assembly, and run as plain LLVM IR that
has the table's meaning. tests/matrix runs NEON's under qemu.
"""

import re

import numpy as np
import pytest
from hypothesis import given, settings

import autotune
from autotune import te
from autotune.compiler.codegen import pipeline
from autotune.compiler.codegen.machine import assembly
from autotune.compiler.errors import ScheduleError
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.expr import Dot
from autotune.compiler.ir.loopir import Assign, Buffer, Index, Load, Program, Scope
from autotune.compiler.lowering import lower
from autotune.compiler.runtime.building import build_kernel
from autotune.compiler.runtime.cpu.loader import load
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.schedule import Schedule
from autotune.compiler.targets.dot_products import DOT_PRODUCTS
from autotune.compiler.workloads.workload import parse_workload
from autotune.measure.checker import Checker
from autotune.measure.timing.roofline import Roofline
from autotune.search_space.rules.simplify import simplified
from autotune.search_space.users import template_of
from tests.draws import draws
from tests.emulation import CPUS, emulated
from tests.quantized import by_shifts, random_product, traced
from tests.support import (
    AVX2,
    assemble,
    decided,
    quick_to_simulate,
    run_traced,
)

HOST = find_target()


def matmul(a, b):
    return a.astype("i32") @ b.astype("i32")


def default_program(workload, target, **knobs):
    template = template_of(workload, target)
    return lower(template.plan(template.space.edited(knobs)))


def check(workload, target, seed):
    """The default and a random config, through the tuner's checker."""
    template, checker = template_of(workload, target), Checker(workload)
    for config in (template.space.default, *template.space.sample(1, seed)):
        plan = template.plan(config)
        if plan.on_gpu and not quick_to_simulate(plan):
            continue
        kernel = build_kernel(workload, plan, target) if plan.on_gpu else emulated(workload, plan)
        assert checker.fault(kernel) is None, (str(workload), config)


@settings(max_examples=settings().max_examples // 2)
@given(draws)
def test_random_products_are_exact(draw):
    target = draw.pick([*CPUS.values(), find_target("cuda-sim")])
    check(random_product(draw), target, draw.integer(0, 99))


@pytest.mark.parametrize("left", ["i8", "u8"])
@pytest.mark.parametrize("right", ["i8", "u8"])
@pytest.mark.parametrize(
    ("cpu", "wanted"),
    [
        ("avx2", "vpmaddwd"),
        ("avx-vnni", "vpdpbusd"),
        ("avx512-vnni", "vpdpbusd"),
        ("dotprod", "[su]dot"),
    ],
)
def test_any_mix_of_signs_finds_the_instruction(left, right, cpu, wanted):
    workload = traced(matmul, f"{left}[64,256]", f"const({right}[256,256])")
    program = default_program(workload, CPUS[cpu])
    text = assembly(pipeline.llvm_ir(program, CPUS[cpu]), CPUS[cpu])
    assert len(re.findall(rf"\b{wanted}\b", text)) >= 8
    assert program.arguments[1].nbytes < 1.2 * 256 * 256  # the packed weights are still bytes


@pytest.mark.parametrize(("cpu", "dtypes"), [("avx512-vnni", "i8 i8"), ("dotprod", "u8 i8")])
def test_a_factor_of_the_wrong_sign_is_shifted_and_corrected(cpu, dtypes):
    left, right = dtypes.split()
    workload = traced(matmul, f"{left}[3,22]", f"const({right}[22,128])")
    template = template_of(workload, CPUS[cpu])
    assert "sum.sums" in {nest.name for nest in template.plan(template.space.default).nests}
    check(workload, CPUS[cpu], 0)


def test_the_saturating_instruction_is_offered_only_where_it_is_exact():
    def offered(limit):
        def limited(a, b):
            return matmul(a, te.clip(b, -limit, limit))

        space = template_of(traced(limited, "u8[8,64]", "i8[64,32]"), AVX2).space
        return next(knob.values for knob in space.knobs if knob.name == "sum.dot")

    assert offered(64) == ("none", "vpmaddwd", "vpmaddubsw")
    assert offered(65) == ("none", "vpmaddwd")


def test_sums_that_need_64_bits_keep_them():
    def wide(a, b):
        return te.sum(a.astype("i32") * b.astype("i32"), axis=1)

    a = np.full((2, 64), -32768, "i2")
    assert run_traced(wide, a, a).tolist() == [2**36] * 2


def test_bf16_is_offered_and_right():
    workload, target = parse_workload("matmul(bf16[7,33], bf16[33,40])"), CPUS["avx512-vnni"]
    template = template_of(workload, target)
    plan = template.plan(template.space.edited({"sum.dot": "vdpbf16ps"}))
    assert "vdpbf16ps" in assembly(pipeline.llvm_ir(lower(plan), target), target)
    assert Checker(workload).fault(emulated(workload, plan)) is None


@pytest.mark.parametrize(
    "name", [n for n, row in DOT_PRODUCTS.items() if row.feature in HOST.features]
)
def test_the_table_says_what_this_processor_does(name):
    row, rng = DOT_PRODUCTS[name], np.random.default_rng(0)
    dtypes = {"left": DType.u32, "right": DType.u32, "sums": row.sums}
    buffers = [Buffer(own, dtype, row.lanes, Scope.OUTPUT) for own, dtype in dtypes.items()]
    loads = tuple(Load(buffer, Index(), row.lanes, row.lanes) for buffer in buffers)
    step = Assign(loads[2:], (Dot(name, loads, row.sums, row.lanes),))
    call = load(pipeline.compile_program(Program(tuple(buffers), (step,)), HOST), 1)
    for _ in range(20):
        ends = (-8, 8) if row.left.is_float else (-32768, 32768)
        left, right = (
            rng.integers(*ends, row.lanes * row.depth).astype(own.numpy).view("u4")
            for own in (row.left, row.right)
        )
        sums = rng.integers(-99, 99, row.lanes).astype(row.sums.numpy)
        expected = row.numpy(left, right, sums)
        assert call(left, right, sums)
        np.testing.assert_array_equal(sums, expected)


@pytest.mark.parametrize("signs", ["ss", "su", "us", "uu"])
def test_a_gpu_has_integer_tensor_cores_and_dp4a(signs, tmp_path):
    left, right = ({"s": "i8", "u": "u8"}[sign] for sign in signs)
    workload, gpu = traced(matmul, f"{left}[40,72]", f"{right}[72,24]"), find_target("cuda-sim")
    for cores, wanted in (
        (True, "mma.sync.aligned.m16n8k32.row.col.s32.{}8.{}8"),
        (False, "dp4a.{}32.{}32"),
    ):
        config = autotune.space(workload, "cuda-sim").edited(
            {"sum.tiled": True, "sum.tensor_cores": cores}
        )
        assert Checker(workload).fault(autotune.build(workload, config, "cuda-sim")) is None
        ptx = pipeline.compile_plan(template_of(workload, gpu).plan(config), gpu).code
        assert wanted.format(*signs) in ptx.decode()
        assemble(ptx, gpu.cpu, tmp_path)


def by_choice(x, packed, scales):
    k = te.reduce_axis(x.shape[-1])

    def element(m, n):
        weight = te.where(k % 2 == 0, packed[n, k // 2] & 15, packed[n, k // 2] >> 4)
        return te.sum(weight.astype("f32") * scales[n, k // 32] * x[m, k], axis=k)

    return te.compute((x.shape[0], packed.shape[0]), element)


@pytest.mark.parametrize(
    ("function", "rows", "packed"),
    [
        (by_shifts, 1, "u8[33,48]"),
        (by_shifts, 1, "u8[33,24]"),
        (by_shifts, 1, "i32[33,12]"),
        (by_shifts, 9, "u8[33,48]"),
        (by_choice, 1, "i8[33,48]"),
    ],
)
def test_packed_weights_are_read_with_no_division(function, rows, packed):
    workload = traced(function, f"f32[{rows},96]", f"const({packed})", "f32[33,3]")
    template = template_of(workload, AVX2)
    stages = template.plan(template.space.default).definition.stages
    assert all(
        isinstance(i, Index) for stage in stages for read in stage.reads for i in read.indices
    )
    check(workload, AVX2, 0)


def test_a_config_from_before_dot_products_still_applies():
    space = template_of(traced(matmul, "u8[64,256]", "i8[256,64]"), AVX2).space
    whole = space.edited(
        {"sum.dot": "none", "sum.unroll.i0": 7, "sum.unroll.i1": 1, "sum.terms": 4}
    )
    for config in (whole, *space.sample(30)):
        if config["sum.dot"] == "none":
            earlier = {n: v for n, v in config.items() if not n.endswith((".dot", ".narrow"))}
            assert earlier.items() <= space.check(earlier).items()
    assert decided(space.adopt({"sum.terms": 2}), "dot") == {"vpmaddwd"}


def test_a_template_can_tensorize_with_a_dot_product():
    workload = traced(matmul, "u8[5,30]", "i8[30,16]")
    s = Schedule(simplified(workload.definition))
    stage = s["sum"]
    outer, inner = stage.split(stage.reduced[0], 4)
    with pytest.raises(ScheduleError, match=r"Those that can: vpmaddwd.128.*vpdpbusd.256"):
        stage.tensorize(inner, "vpmaddubsw.256")
    with pytest.raises(ScheduleError, match="split by 2"):
        stage.tensorize(inner, "vpmaddwd.256")
    stage.reorder(outer, inner, stage.kept[1])
    stage.vectorize(stage.kept[1])
    stage.tensorize(inner, "vpdpbusd.256")
    assert lower(s.plan).instructions == ("vpdpbusd.256",)
    assert Checker(workload).fault(emulated(workload, s.plan)) is None


def test_the_checker_sees_one_lost_term_behind_a_requantisation():
    def layer(x, weight, scale):
        return te.round(matmul(x.astype("i32") + 128, weight).astype("f32") * scale).astype("i8")

    workload = traced(layer, "i8[9,576]", "i8[576,16]", "f32[16]")
    kernel = autotune.Library(None).kernel(workload)

    def loses_a_term(x, *others, out):
        (short := x.copy())[-1, -1] = -128
        kernel(short, *others, out=out)

    checker = Checker(workload)
    assert checker.fault(kernel) is None and checker.fault(loses_a_term)
    assert max(np.mean(abs(low.astype(int)) < 127) for ((low, _),) in checker.bounds) > 0.8


def test_the_roofline_has_a_rate_for_sums_of_narrow_integers():
    roofline, workload = Roofline(1e15, 1e15, 1e9, 0, 4e9), traced(matmul, *["i8[100,100]"] * 2)
    assert roofline.seconds_for(workload) == pytest.approx(2e6 / 4e9)
    assert roofline.limit_for(workload) == "integer dot product rate"
    assert roofline.limit_for(traced(matmul, "i32[100,100]", "i32[100,100]")) is None
