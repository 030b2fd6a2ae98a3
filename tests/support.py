"""Helpers that several test files share."""

import math
import os
import random
import shutil
import subprocess
import sys
import time
import warnings
from dataclasses import replace
from importlib.metadata import distribution
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import autotune
from autotune.compiler.codegen.binary import Binary
from autotune.compiler.codegen.machine import object_code
from autotune.compiler.codegen.pipeline import compile_program
from autotune.compiler.errors import InvalidValueError
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.lowering import lower
from autotune.compiler.operators import BUILT_IN
from autotune.compiler.operators.reductions import NumpyReduction
from autotune.compiler.operators.traced import TracedOperator
from autotune.compiler.runtime.cpu.loader import load
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.schedule.footprint import task_count
from autotune.compiler.schedule.plan import Role
from autotune.compiler.simulator.interpreter import simulate
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workloads.workload import Workload
from autotune.measure.checker import Checker
from autotune.measure.checker.memory import fenced
from autotune.search_space.users import template_of
from tests import fake_cuda

NUMPYS = [name for name, each in BUILT_IN.items() if isinstance(each, NumpyReduction)]
CHOICES = ("at", "in_output", "keep0", "online", "registers", "vector")  # not sizes
THOROUGH = "AUTOTUNE_EXAMPLES" in os.environ
ROOT = Path(__file__).parent.parent

AVX2 = CpuTarget(
    "x86_64-unknown-linux-gnu", "haswell", frozenset({"avx2", "fma", "f16c"}), threads=2
)
AVX512 = CpuTarget(
    "x86_64-unknown-linux-gnu",
    "skylake-avx512",
    frozenset({"avx2", "fma", "f16c", "avx512f", "avx512bw"}),
    threads=2,
)
NEON = CpuTarget("aarch64-unknown-linux-gnu", "neoverse-n1", frozenset({"neon"}), threads=2)


def with_features(target, *names):
    return replace(target, features=target.features | {*names})


def in_soak(value):
    """A test's parameter that only the long runs use."""
    return pytest.param(value, marks=pytest.mark.soak)


def is_simulated(target):
    """Whether its kernels run in the simulator, and so must be small."""
    return target == "cuda-sim" or (target == "cuda" and fake_cuda.is_installed())


def workload_of(name, x, **options):
    return Workload.of(name, [ArrayType.of(np.asarray(x))], options)


def checker_if_possible(workload, *seed):
    """None if rounding alone decides a result, as when a random definition has `x - x`."""
    try:
        return Checker(workload, *seed)
    except InvalidValueError as error:
        if "cannot be checked" in str(error):
            return None
        raise


def kernels(target, name, x, samples=5, **options):
    """The default kernel for a call, and kernels of other configs."""
    workload = workload_of(name, x, **options)
    template = template_of(workload, find_target(target))
    space, configs = template.space, template.space.sample(50, seed=1)
    if is_simulated(target):
        configs = (config for config in configs if quick_to_simulate(template.plan(config)))
    return _built(workload, target, space.default, [*islice(configs, samples)])


def workload_for(operator, *arrays, **options):
    """`operator` is a name, or a function of te's tensors."""
    found = operator if isinstance(operator, str) else TracedOperator("traced", operator)
    return Workload.of(found, [ArrayType.of(array) for array in arrays], options)


def run_traced(function, *arrays, target="cpu"):
    return autotune.Library(None, target).kernel(workload_for(function, *arrays))(*arrays)


def built_variously(workload, target, samples=2):
    """The default kernel, others, and one for each other value of each knob that is a choice."""
    space = autotune.space(workload, target)
    rng, near = random.Random(0), space.neighbours(space.default)
    others, split = {}, []
    for config in near:
        changes = [(n, config[n]) for n, v in space.default.items() if config.get(n, v) != v]
        for name, value in changes[:1]:  # the later ones only follow it
            if decision(name) in CHOICES:
                others.setdefault((name, value), config)
            elif decision(name) == "parts" and value > space.default[name]:
                split = split or [config]
    configs = [*others.values(), *split, *rng.sample(near, min(samples, len(near)))]
    return _built(workload, target, space.default, configs)


def _built(workload, target, default, others):
    """A quick run builds a few of the others. Which ones differs with the workload and target."""
    if not THOROUGH:
        few = min(1 if is_simulated(target) else 3, len(others))
        others = random.Random(f"{workload} {target}").sample(others, few)
    return [autotune.build(workload, config, target) for config in (default, *others)]


def decision(knob):
    """`T.unroll.k` decides `unroll.k`, and `T.cache.at` decides `at`."""
    return knob.split(".", 1)[-1].removeprefix("cache.")


def of_stage(stage, decisions):
    """The knobs for these decisions about one stage."""
    return {f"{stage}.{name}": value for name, value in decisions.items()}


def decided(config, name):
    """The values that a config's stages have for one decision."""
    return {value for knob, value in config.items() if decision(knob) == name}


def quick_to_simulate(plan):
    """The simulator's time goes by its blocks' steps, however many threads they have."""
    steps = 20 * sum(task_count(plan, root) for root in plan.roots)
    for nest in plan.nests:
        threads = math.prod(plan.block_shape(plan.root_of(nest)).values())
        lanes = math.prod(plan.extents(nest)[x.name] for x in nest.loops if x.role is Role.VECTOR)
        steps += nest.stage.points / max(threads * lanes, 1)
    return steps < 4000


def numpy_result(name, x, **options):
    with warnings.catch_warnings(action="ignore"):
        return getattr(np, name)(x, **options)


def against_a_fence(x, at_end=True):
    """A copy of `x` that faults on any read past its end, or before its start."""
    copy = fenced(ArrayType.of(x), at_end=at_end)
    copy[...] = x
    return copy


def run_plan(plan, *arrays, threads=2):
    """Run a plan on the CPU, or in the simulator if it is for a GPU."""
    outs = [fenced(output.type) for output in plan.definition.outputs]
    if plan.on_gpu:
        simulate(lower(plan), [*arrays, *outs])
    else:
        call = load(compile_program(lower(plan), find_target()), threads)
        for at_end in (False, True):
            assert call(*(against_a_fence(array, at_end) for array in arrays), *outs)
    return outs if len(outs) > 1 else outs[0]


def handmade(body):
    """A kernel from LLVM instructions, which can use the pointers %x and %y."""
    text = f"""define void @kernel(ptr %arguments, ptr %workspace, ptr %pool, i64 %threads) {{
        %x = load ptr, ptr %arguments
        %second = getelementptr ptr, ptr %arguments, i64 1
        %y = load ptr, ptr %second
        {body}
        ret void
    }}"""
    return Binary(object_code(text, find_target()), 0)


SEGFAULT = "store volatile i8 0, ptr inttoptr (i64 8 to ptr)"
HANG = "br label %again\n again:\n %v = load volatile i8, ptr %x\n br label %again\n never:"


def command(*arguments):
    return [sys.executable, "-m", "autotune", *map(str, arguments)]


def assemble(ptx, architecture, folder):
    """What `ptxas`, from its wheel, says of the resources that this code uses."""
    if sys.platform != "linux":
        pytest.skip("ptxas has no wheel for this system")
    ptxas = distribution("nvidia-cuda-nvcc-cu12").locate_file("nvidia/cuda_nvcc/bin/ptxas")
    source = folder / "kernel.ptx"
    source.write_bytes(ptx)
    done = run([ptxas, "-v", f"-arch={architecture}", source, "-o", source.with_suffix(".cubin")])
    assert done.returncode == 0, done.stderr
    return done.stderr


def run(argv, **settings):
    return subprocess.run(argv, capture_output=True, text=True, timeout=300, **settings)


def bound_by_permissions(argv):
    """`argv`, run so that file permissions hold even for root."""
    if os.geteuid():
        return argv
    if not shutil.which("setpriv"):
        pytest.skip("root ignores file permissions, and setpriv is missing")
    return ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override", *argv]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
