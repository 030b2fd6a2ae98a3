"""Random workloads with random configs, on inputs that lie against guard pages.

    python -m tests.soak.pairs cpu 100000
    python -m tests.soak.pairs cuda-sim 2000

A quarter of the workloads have dynamic extents. Each fault is printed with its seed, and
`--first SEED` starts there.
"""

import argparse
import sys
import warnings
from dataclasses import replace

from autotune.compiler.ir.dtypes import ArrayType, DType
from autotune.compiler.runtime.building import build_kernel
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.workloads.gradients import backward_of
from autotune.compiler.workloads.workload import Workload
from autotune.search_space.built_in import template_for
from tests.compiler.test_contractions import random_matmul, random_window
from tests.compiler.test_properties import EXTENTS, random_workload
from tests.definitions import random_program
from tests.draws import SeededDraws
from tests.emulation import CPUS, emulated
from tests.pipelines import random_pipeline
from tests.quantized import random_product
from tests.ranges import GENERATORS, fault_at_some_sizes
from tests.scanning import random_scan
from tests.soak.seeds import run_seeds
from tests.support import NEON, against_a_fence, checker_if_possible, quick_to_simulate

CONFIGS = 4  # for each workload, since working out what is right takes longer than building


def random_rows(draw, most):
    name = draw.pick(["softmax", "log_softmax", "logsumexp", "layer_norm", "rms_norm", "topk"])
    shape = draw.shape(draw.integer(1, 3), EXTENTS, most)
    options = {"axis": (axis := draw.index(len(shape)))}
    if name != "topk" and draw.chance(0.05):
        shape[draw.index(len(shape))] = 0
    if name == "topk":
        options["k"] = draw.integer(1, min(shape[axis], 64))
    dtype = draw.pick([DType.f32, DType.f32, DType.f16, DType.bf16, DType.f64])
    return Workload.of(name, [ArrayType(dtype, tuple(shape))], options)


def random_gradient(draw, most):
    """That of a definition, a scan or a scatter. If it has none, that workload itself."""
    forward = draw.pick(
        [lambda: random_program(draw, most).workload(), lambda: random_scan(draw, most)]
    )()
    floats = tuple(place for place, own in enumerate(forward.inputs) if own.dtype.is_float)
    has_floats = any(own.dtype.is_float for own in forward.outputs)
    return (has_floats and backward_of(forward, floats)[0]) or forward


def any_workload(draw, most):
    return draw.pick(
        [
            *[lambda: random_workload(draw, 10 * most)] * 5,
            *[lambda: random_program(draw, most).workload()] * 2,
            *[lambda: random_pipeline(draw, most)] * 2,
            lambda: random_rows(draw, most),
            lambda: random_matmul(draw)[0],
            lambda: random_window(draw)[0],
            *[lambda: random_product(draw)] * 2,
            *[lambda: random_scan(draw, 5 * most)] * 3,
            *[lambda: random_gradient(draw, most // 4)] * 3,
        ],
    )()


def check(seed, target):
    """Yields None for each pair that is right, and otherwise what is wrong."""
    draw, simulated = SeededDraws(seed), target == "cuda-sim"
    if seed % 4 == 3:
        if ranged := draw.pick(GENERATORS)(draw, target):
            yield fault_at_some_sizes(draw, ranged, target)
        return
    workload = any_workload(draw, 1000 if simulated else 20_000)
    machine = planned_for = find_target(target)
    if target == "cpu":
        planned_for = replace(draw.pick([machine, NEON, *CPUS.values()]), threads=3)
        machine = replace(machine, threads=draw.pick([1, 2, 3]))
    template = template_for(workload.definition, planned_for)
    if not (checker := checker_if_possible(workload, seed)):
        return
    configs = template.space.sample(CONFIGS, seed)
    if template.space.default not in configs and draw.chance(0.5):
        configs[-1] = template.space.default
    for config in configs:
        plan = template.plan(config)
        if simulated and not quick_to_simulate(plan):
            continue
        kernel = (emulated if target == "cpu" else build_kernel)(workload, plan, machine)

        def after_a_fence(*arrays, out, kernel=kernel):  # the checker's own lie before one
            kernel(*(against_a_fence(array, at_end=False) for array in arrays), out=out)

        fault = checker.fault(after_a_fence if draw.chance(0.3) else kernel)
        yield fault and f"{workload} {config}: {fault}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("pairs", type=int)
    parser.add_argument("--first", type=int, default=0)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    sys.exit(run_seeds(lambda seed: check(seed, given.target), given.pairs, given.first, 300))


if __name__ == "__main__":
    main()
