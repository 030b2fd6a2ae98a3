"""Machine code for each instruction set. What the host can run is also run."""

import re
from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune import te
from autotune.compiler.codegen.machine import assembly
from autotune.compiler.codegen.pipeline import llvm_ir
from autotune.compiler.ir.loopir import Assign, For, Prefetch, Scope, loads, statements
from autotune.compiler.lowering import lower
from autotune.compiler.operators import BUILT_IN
from autotune.compiler.runtime.building import build_kernel
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.targets.cuda import CudaTarget
from autotune.measure.checker import Checker
from autotune.search_space.built_in import template_for
from tests.support import (
    AVX2,
    AVX512,
    NEON,
    NUMPYS,
    ROOT,
    THOROUGH,
    assemble,
    run_traced,
    workload_for,
)

TARGETS = {"AVX2": AVX2, "AVX-512": AVX512, "NEON": NEON}
WIDE_ADD = {"AVX2": r"vaddps.*%ymm", "AVX-512": r"vaddps.*%zmm", "NEON": r"fadd\s+v\d+\.4s"}
WIDE_REGISTER = {"AVX2": "%ymm", "AVX-512": "%zmm", "NEON": r"v\d+\.(4s|2d|8h|16b)"}
LAYOUTS = ["[67,1003], axis=1", "[1003,67], axis=0", "[1003,21], axis=1", "[3,70001], axis=1"]


def default_plan(text, target):
    template = template_for(autotune.workload(text).definition, target)
    return template.plan(template.space.default)


def assembly_of(text, target):
    return assembly(llvm_ir(lower(default_plan(text, target)), target), target)


@pytest.mark.parametrize("isa", TARGETS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_sums_use_the_full_vector_width(isa, layout):
    assert re.search(WIDE_ADD[isa], assembly_of(f"sum(f32{layout})", TARGETS[isa]))


@pytest.mark.parametrize("isa", TARGETS)
@pytest.mark.parametrize("name", NUMPYS)
def test_every_operator_is_vectorised_and_needs_no_helper(isa, name):
    cases = [*zip(("f16", "f64", "i8", "f32"), LAYOUTS, strict=True)]
    for dtype, layout in cases if THOROUGH else [cases[NUMPYS.index(name) % len(cases)]]:
        text = assembly_of(f"{name}({dtype}{layout})", TARGETS[isa])
        assert re.search(WIDE_REGISTER[isa], text) or dtype == "i8"
        called = set(re.findall(r"(?m)^\t(?:callq|bl)\t(\w+)", text))
        assert called <= {"memset", "memcpy"}


@pytest.mark.parametrize("isa", TARGETS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_code_for_an_instruction_set_is_right_where_it_can_run(isa, layout):
    target, host = TARGETS[isa], find_target()
    if target.is_x86 != host.is_x86 or not target.features <= host.features:
        pytest.skip(f"this processor has no {isa}")
    workload = autotune.workload(f"argmax(f32{layout})")
    kernel = build_kernel(
        workload, default_plan(workload, target), replace(target, triple=host.triple)
    )
    assert Checker(workload).fault(kernel) is None


@pytest.mark.parametrize("columns", [2, 3, 8, 21])
def test_short_rows_are_loaded_contiguously(columns):
    template = template_for(
        autotune.workload(f"argmax(f32[4096,{columns}], axis=1)").definition, AVX2
    )
    program = lower(
        template.plan(template.space.check(template.space.default | {"chains": columns}))
    )
    reads = [load for load in loads(program.body) if load.buffer.scope is Scope.INPUT]
    assert reads
    assert all(load.stride == 1 and load.active >= 4 for load in reads)


def test_a_huge_row_is_split_across_cores_in_one_phase():
    program = lower(default_plan("argmax(f32[4000000])", AVX2))
    (phase,) = [top for top in program.body if getattr(top, "parallel", False)]
    assert phase.extent.offset >= AVX2.threads


def test_a_config_gives_the_same_bits_on_any_number_of_threads():
    x = np.random.default_rng(0).standard_normal((3, 200_003), np.float32)
    text = "sum(f32[3,200003], axis=1)"
    config = autotune.space(text).default | {"finish.parallel": True, "T.parts": 8}
    built = (autotune.build(text, config, f"cpu:threads={n}") for n in (1, 2, 3, 7))
    assert len({kernel(x).tobytes() for kernel in built for _ in range(20)}) == 1


def test_f16_without_f16c_is_refused_rather_than_left_to_a_missing_helper():
    old = replace(AVX2, cpu="nehalem", features=frozenset())
    with pytest.raises(TypeError, match="F16C"):
        assembly_of("sum(f16[100])", old)


def test_no_operator_is_named_below_the_module_that_defines_it():
    folders = ("compiler/lowering", "compiler/codegen", "search_space")
    names = "|".join(BUILT_IN)
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        # Users name the operator that a template of their own is for.
        text = "" if path.name == "users.py" else path.read_text()
        assert not re.search(rf"""["']({names})["']|operators""", text), path
        assert not re.search("softmax|logsumexp|_norm|topk", text), path


@pytest.mark.parametrize("isa", TARGETS)
@pytest.mark.parametrize(
    "text",
    ["softmax(f16[67,1003])", "log_softmax(f64[1003,67], axis=0)", "topk(f32[9,5000], k=50)"],
)
def test_fused_operators_are_vectorised_and_call_no_maths_library(isa, text):
    code = assembly_of(text, TARGETS[isa])
    assert re.search(WIDE_REGISTER[isa], code)
    assert set(re.findall(r"(?m)^\t(?:callq|bl)\t(\w+)", code)) <= {"memset", "memcpy"}


def test_an_index_that_wraps_or_groups_between_vectors_is_no_gather():
    def rotated(x, scales):
        return te.compute(x.shape, lambda i, j: x[i, (j + 32) % 64] * scales[j // 16])

    x, scales = np.arange(192, dtype="f4").reshape(3, 64), np.float32([1, 2, 3, 4])
    workload = workload_for(rotated, x, scales)
    reads = loads(lower(default_plan(workload, AVX2)).body)
    assert {(load.buffer.name, load.lanes) for load in reads} == {
        ("x", 8),
        ("scales", 1),
        ("out", 8),
    }
    assert (run_traced(rotated, x, scales) == np.roll(x, 32, 1) * scales.repeat(16)).all()


@pytest.mark.parametrize("isa", TARGETS)
def test_an_output_beyond_the_last_cache_is_written_past_it(isa):
    large, small = (assembly_of(f"rms_norm(f32[{n},4096])", TARGETS[isa]) for n in (4096, 64))
    assert re.search("vmovnt|stnp", large)
    assert not re.search("vmovnt|stnp", small)


def test_a_gather_prefetches_only_the_start_of_each_row():
    def bag(table, ids):
        k = te.reduce_axis(20)
        return te.compute((64, 128), lambda i, j: te.sum(table[ids[i, k], j], axis=k))

    workload = workload_for(bag, np.empty((9000, 128), "f4"), np.empty((64, 20), "i8"))
    template = template_for(workload.definition, AVX512)
    knobs = {"out.prefetch": 4096, "sum.unroll.i1": 8, "sum.unroll.i0": 1, "sum.unroll.k": 1}
    program = lower(template.plan(template.space.check(knobs)))
    asked = [s for s in statements(program.body) if isinstance(s, Prefetch)]
    assert {s.index.offset for s in asked if s.buffer.name == "table"} == {0}


def test_an_index_that_uses_a_constant_twice_is_computed_once_before_the_inner_loop():
    def mirrored(x):
        return te.compute(x.shape, lambda i, j: x[te.where(i < 2, 2, i), j])

    workload = workload_for(mirrored, np.ones((5, 512), "f4"))
    template = template_for(workload.definition, AVX2)
    program = lower(template.plan(template.space.edited({"out.unroll.i1": 4})))
    *_, inner = (own for own in statements(program.body) if isinstance(own, For))
    assert [type(own) for own in inner.body] == [Assign] * 4
    assert llvm_ir(program, AVX2).count(" select ") == 1


def test_ptx_takes_the_abs_of_an_i16_in_32_bits(tmp_path):
    workload = workload_for(lambda a, b: abs(a) + b, np.ones(9, "i2"), np.ones(9, "i8"))
    plan = template_for(workload.definition, gpu := CudaTarget()).plan({})
    ptx = assembly(llvm_ir(lower(plan), gpu), gpu)
    assert "abs.s32" in ptx and "abs.s16" not in ptx
    assemble(ptx.encode(), gpu.cpu, tmp_path)
