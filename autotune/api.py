"""Workloads, their spaces and single kernels, with no database and no tuning."""

from collections.abc import Mapping

from autotune.compiler.runtime.base import BaseKernel
from autotune.compiler.runtime.devices import find_target
from autotune.compiler.runtime.ranged import RangeKernel
from autotune.compiler.workloads.buckets import called_at
from autotune.compiler.workloads.workload import Workload, parse_workload
from autotune.extern.operator import ExternOperator
from autotune.kernels import make_kernel
from autotune.search_space.space import Space
from autotune.search_space.users import template_of


def workload(text: str | Workload) -> Workload:
    """The workload that a text such as `argmax(f32[64,128256], axis=1)` describes."""
    return parse_workload(text)


def space(workload: str | Workload, target: str = "cpu") -> Space:
    """The configs that a workload can be built with."""
    return template_of(parse_workload(workload), find_target(target)).space


def build(
    workload: str | Workload, config: Mapping[str, object], target: str = "cpu"
) -> BaseKernel:
    """Compile one config of a workload's space."""
    parsed, resolved = parse_workload(workload), find_target(target)
    template = template_of(parsed, resolved)
    if isinstance(operator := parsed.operator, ExternOperator):
        recipe = operator.recipe(parsed, template.space.check(config))
        return recipe.kernel(parsed, resolved, recipe.compile(resolved))
    kernel = make_kernel(parsed, template.plan(template.space.check(config)), resolved)
    kernel.kernel_for, kernel.whole = lambda own: build(own, {}, target), parsed
    if not parsed.symbols:
        return kernel
    ranged = RangeKernel(
        parsed, lambda *sizes: kernel.for_workload(called_at(parsed, *sizes), *sizes)
    )
    ranged.kernel_for = kernel.kernel_for
    return ranged
