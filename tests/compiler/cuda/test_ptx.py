"""The GPU emitter, as far as it can be checked with no GPU."""

import ctypes
import math
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import llvmlite.binding as llvm
import numpy as np
import pytest
from hypothesis import assume, given, note, settings

import autotune
from autotune.compiler.codegen.binary import entry_name
from autotune.compiler.codegen.emitter import workspace_layout
from autotune.compiler.codegen.machine import object_code
from autotune.compiler.codegen.pipeline import compile_program, llvm_ir
from autotune.compiler.ir.loopir import Scope
from autotune.compiler.lowering import lower
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.schedule.footprint import footprint
from autotune.compiler.targets.cuda import ARCHITECTURES, CudaTarget
from autotune.measure.checker import Checker
from autotune.search_space.built_in import template_for
from tests.compiler.cuda.test_simulator import program_for
from tests.compiler.test_properties import random_workload
from tests.definitions import random_program
from tests.draws import draws
from tests.support import assemble


def ptx_of(text, target="cuda:sm_80"):
    return autotune.build(text, autotune.space(text, target).default, target).binary.code.decode()


def test_loads_are_wide_only_where_alignment_allows():
    aligned, unaligned = ptx_of("argmax(f32[64,128256], axis=1)").split(".entry kernel_unaligned")
    assert re.search(r"ld\.global\.nc\.(v4\.b32|v2\.b64)", aligned)
    assert not re.search(r"ld\.global\.nc\.(v\d|b64)", unaligned)
    assert not re.search(r"ld\.global\.nc\.(v\d|b64)", ptx_of("argmax(f32[64,50257], axis=1)"))


def test_blocks_combine_by_an_integer_counter_and_no_float_atomic():
    ptx = ptx_of("sum(f32[16777216])")
    assert all(word in ptx for word in ("shfl.sync.bfly", "bar.sync", ".reqntid 256"))
    assert "atom.acq_rel.gpu" in ptx
    assert not re.search("membar|fence", ptx)
    assert set(re.findall(r"\b(?:atom|red)\.\S*?(\w+\.\w+)\s", ptx)) == {"inc.u32"}


@pytest.mark.parametrize(("asked", "written"), [(75, 75), (87, 86), (90, 90), (120, 90)])
def test_later_chips_get_ptx_that_they_can_compile(asked, written):
    assert f".target sm_{written}\n" in ptx_of("sum(bf16[99])", f"cuda:sm_{asked}")


def test_constraints_follow_the_devices_limits():
    workload = autotune.workload("argmax(f32[1000000,21], axis=1)")
    target = CudaTarget(block_threads=128, shared_bytes=8 << 10, grid_blocks=20_000)
    template = template_for(workload.definition, target)
    for config in [template.space.default, *template.space.sample(25)]:
        program = lower(template.plan(config))
        (launch,) = program.launches
        assert math.prod(launch.threads) <= 128
        assert launch.extent.offset <= 20_000
        assert sum(buffer.nbytes for buffer in program.buffers(Scope.SHARED)) <= 8 << 10


@settings(max_examples=settings().max_examples // 3)
@given(draws)
def test_sampled_ptx_assembles_within_a_blocks_resources(tmp_path_factory, draw):
    target = CudaTarget(draw.pick(ARCHITECTURES))
    template = template_for(random_workload(draw, 2**33).definition, target)
    config = draw.config(template.space)
    note(f"{target.cpu} {config}")
    binary = compile_program(lower(template.plan(config)), target)
    assume(binary.launches)  # an empty output needs none
    report = assemble(binary.code, target.cpu, tmp_path_factory.getbasetemp())
    registers = int(re.search(r"Used (\d+) registers", report)[1])
    shared = sum(map(int, re.findall(r"(\d+) bytes smem", report)))
    assert registers * math.prod(binary.launches[0].threads) <= 65_536
    predicted = sum(footprint(template.plan(config)).shared_bytes.values())
    assert shared <= predicted <= target.shared_bytes


class HostBlock:
    """Runs the GPU emitter's LLVM IR on this processor, with a Python thread for each of a block's.

    The simulator reads the loop IR, so this is what checks the emitted shuffles and counters.
    """

    def __init__(self, program, scalars=()):
        self.program, self.scalars, self.me = program, scalars, threading.local()
        i32, bit, f32 = ctypes.c_int32, ctypes.c_uint8, ctypes.c_float
        self.intrinsics = {
            "read.ptx.sreg.tid.x": ctypes.CFUNCTYPE(i32)(lambda: self.me.thread % self.width),
            "read.ptx.sreg.tid.y": ctypes.CFUNCTYPE(i32)(lambda: self.me.thread // self.width),
            "read.ptx.sreg.ctaid.x": ctypes.CFUNCTYPE(i32)(lambda: self.me.block),
            "barrier.cta.sync.aligned.all": ctypes.CFUNCTYPE(i32)(lambda: self.barrier.wait()),
            "atomic_inc": ctypes.CFUNCTYPE(i32, ctypes.c_void_p, i32)(self.atomic_inc),
            "shfl.sync.bfly.i32": ctypes.CFUNCTYPE(i32, i32, i32, i32, i32)(self.shuffle),
            "vote.any.sync": ctypes.CFUNCTYPE(bit, i32, bit)(self.vote),
            "ex2.approx.ftz.f32": ctypes.CFUNCTYPE(f32, f32)(lambda x: 2 ** min(x, 128)),
        }
        text = llvm_ir(program, CudaTarget()).replace("llvm.nvvm.", "host.")
        if "asm sideeffect" in text:
            text = re.sub(r'asm sideeffect "[^"]*", "[^"]*"\s*', "@host.atomic_inc", text)
            text += "\ndeclare i32 @host.atomic_inc(ptr, i32)"
        code = object_code(re.sub(r"ptx_kernel|addrspace\(\d\)", "", text), find_target())
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, function in self.intrinsics.items():
            builder.import_symbol(f"host.{name}", ctypes.cast(function, ctypes.c_void_p).value)
        self.names = [entry_name("kernel", number) for number in range(len(program.launches))]
        for name in self.names:
            builder.export_symbol(name)
        self.jit = llvm.create_lljit_compiler(use_jit_link=True)
        self.library = builder.link(self.jit, "block")
        self.workspace = aligned(np.zeros(workspace_layout(program)[1], np.uint8))

    def of_warp(self, members, value):
        """What each thread of this one's warp posted."""
        assert members & 0xFFFFFFFF == (1 << min(self.size, 32)) - 1
        warp, lane = divmod(self.me.thread, 32)
        barrier, posted = self.warps[warp]
        posted[lane] = value
        barrier.wait()
        values = list(posted)
        barrier.wait()
        return values

    def shuffle(self, members, value, distance, clamp):
        return self.of_warp(members, value)[self.me.thread % 32 ^ distance] if clamp == 31 else 0

    def atomic_inc(self, address, last):
        counter = ctypes.c_int32.from_address(address)
        earlier, counter.value = counter.value, (counter.value + 1) % (last + 1)
        return earlier

    def vote(self, members, holds):
        return any(self.of_warp(members, holds & 1))

    def __call__(self, *inputs, out):
        outs = out if isinstance(out, tuple) else (out,)
        arrays = [*map(aligned, (*inputs, *outs)), self.workspace]
        kinds = [ctypes.c_void_p] * len(arrays) + [ctypes.c_double] * len(self.scalars)

        def thread(kernel, block, number):
            self.me.block, self.me.thread = block, number
            kernel(*(array.ctypes.data for array in arrays), *self.scalars)

        for name, launch in zip(self.names, self.program.launches, strict=True):
            self.width, self.size = launch.threads[0], math.prod(launch.threads)
            self.barrier = threading.Barrier(self.size, timeout=60)
            warp = min(self.size, 32)
            self.warps = [
                (threading.Barrier(warp, timeout=60), [0] * warp) for _ in range(self.size // warp)
            ]
            kernel = ctypes.CFUNCTYPE(None, *kinds)(self.library[name])
            with ThreadPoolExecutor(self.size) as threads:
                for block in reversed(range(launch.extent.offset)):
                    list(threads.map(partial(thread, kernel, block), range(self.size)))
        for each, result in zip(outs, arrays[len(inputs) :], strict=False):
            each[...] = result


def aligned(array):
    copy = np.array(array)
    assert copy.ctypes.data % 16 == 0
    return copy


@pytest.mark.parametrize(
    ("text", "root", "rows", "columns", "parts"),
    [
        ("argmax(f32[2,1500], axis=1)", "choose", 1, 64, 2),
        pytest.param("argmin(i8[1,4000], axis=1)", "choose", 1, 64, 1, marks=pytest.mark.soak),
        pytest.param("var(f64[70,6], axis=0)", "finish", 4, 16, 2, marks=pytest.mark.soak),
        pytest.param("max(bf16[33,40], axis=0)", "finish", 8, 8, 1, marks=pytest.mark.soak),
        ("sum(u16[3,5], axis=1)", "finish", 4, 4, 1),
    ],
)
def test_the_emitted_code_is_right_and_its_counters_reset(text, root, rows, columns, parts):
    knobs = {f"{root}.column_threads": columns, "T.unroll": 1}
    knobs |= {f"{root}.row_threads": rows} if autotune.workload(text).output.elements > 1 else {}
    program = program_for(text, knobs | ({"T.parts": parts} if parts > 1 else {}))
    assert math.prod(program.launches[0].threads) == rows * columns
    assert Checker(autotune.workload(text)).fault(HostBlock(program)) is None


@pytest.mark.parametrize(
    ("text", "knobs"),
    [
        (
            "softmax(f32[2,200])",
            {
                "out.column_threads": 64,
                "out.row_threads": 1,
                "out.lanes": 2,
                "out.registers": False,
            },
        ),
        (
            "layer_norm(f32[1,300], f32[300], eps=0.5)",
            {"stage1.inline": True, "stage8.at": "root"}
            | {"stage2.column_threads": 32, "sum.unroll": 1, "sum.parts": 2}
            | {"stage8.column_threads": 32, "sum1.unroll": 1, "sum1.parts": 2},
        ),
        pytest.param(
            "topk(f32[1,130], k=40)",
            {"leaders.cache.row_threads": 32, "leaders.cache.column_threads": 1},
            marks=pytest.mark.soak,
        ),
        (
            "topk(i16[1,60], k=3)",
            {"leaders.cache.row_threads": 8, "leaders.cache.column_threads": 4},
        ),
    ],
)
def test_the_emitted_code_of_fused_kernels_is_right(text, knobs):
    workload = autotune.workload(text)
    template = template_for(workload.definition, CudaTarget())
    config = template.space.edited(knobs)
    assert config | knobs == config
    block = HostBlock(lower(template.plan(config)), list(workload.scalars.values()))
    assert Checker(workload).fault(block) is None


@settings(max_examples=settings().max_examples // 10)
@given(draws)
def test_the_ptx_of_definitions_assembles(tmp_path_factory, draw):
    target = CudaTarget(draw.pick(ARCHITECTURES))
    if draw.chance(0.15):
        workload = autotune.workload(f"topk(f16[8,50257], k={draw.integer(1, 64)})")
    else:
        workload = random_program(draw, 2**24).workload()
    template = template_for(workload.definition, target)
    config = draw.pick([template.space.default, *template.space.neighbours(template.space.default)])
    note(f"{workload} {target.cpu} {config}")
    binary = compile_program(lower(template.plan(config)), target)
    report = assemble(binary.code, target.cpu, tmp_path_factory.getbasetemp())
    assert report.count("Compiling entry") == len(binary.launches)
