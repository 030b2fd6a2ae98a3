"""Builds a workload's kernel, with a bounds check on the host for indices that come from data."""

import numpy as np

from autotune.compiler.frontend.bounds_checks import guard_of
from autotune.compiler.frontend.translate import translate
from autotune.compiler.ir.dtypes import Array
from autotune.compiler.ir.extents import is_dynamic
from autotune.compiler.runtime.binaries import binary_of
from autotune.compiler.runtime.building import build_kernel
from autotune.compiler.runtime.cpu.loader import load
from autotune.compiler.runtime.kernel import Kernel
from autotune.compiler.schedule.plan import Plan
from autotune.compiler.schedule.variants import batched
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget, cpu_target
from autotune.compiler.workloads.workload import Workload
from autotune.search_space.built_in import template_for


def make_kernel(workload: Workload, plan: Plan, target: Target, *, keep: bool = False) -> Kernel:
    kernel = build_kernel(workload, plan, target, keep=keep)
    host = target if isinstance(target, CpuTarget) else cpu_target()
    if guard := guard_plan(workload, plan, host):
        check = load(binary_of(guard, host, keep), host.threads)
        by_row = is_dynamic(guard.definition.output.points)

        def is_out_of_bounds(*arguments: Array) -> bool:
            found = np.empty(int(arguments[-1][0]) if by_row else 1, bool)
            return check(*arguments, found) and bool(found.any())

        kernel.guard, kernel.variants = (
            is_out_of_bounds,
            None,
        )  # the guard assumes contiguous inputs
    return kernel


def guard_plan(workload: Workload, plan: Plan, target: Target) -> Plan | None:
    """The plan of the bounds check, if the workload needs one.

    It takes the arguments of `plan`. It gives one flag, or one for each row of a resized plan.
    """
    computation, symbols = workload.computation, plan.definition.symbols
    by_row = bool(symbols) and not (computation.symbolic and symbols == workload.symbols)
    if computation.symbolic and not by_row:
        guard = guard_of(computation.symbolic)
    else:
        guard = computation.guard and guard_of(computation.formula, by_row=by_row)
    if not guard:
        return None
    template = template_for(translate(guard), target)
    own = template.plan(template.space.default)
    return batched(own, workload.output.shape[0], symbols[0].high) if by_row else own
