"""Workloads, their spaces and single kernels, with no database and no tuning."""

from collections.abc import Mapping

from autotune.compiler.pipeline import build_kernel
from autotune.compiler.runtime.kernel import Kernel
from autotune.compiler.targets import resolve_target
from autotune.compiler.workload import Workload, parse_workload
from autotune.search_space.space import Space
from autotune.search_space.templates import template_for


def workload(text: str | Workload) -> Workload:
    """The workload that a text such as `argmax(f32[64,128256], axis=1)` describes."""
    return parse_workload(text)


def space(workload: str | Workload, target: str = "cpu") -> Space:
    """The configs that a workload can be built with."""
    return template_for(parse_workload(workload).definition, resolve_target(target)).space


def build(workload: str | Workload, config: Mapping[str, object], target: str = "cpu") -> Kernel:
    """Compile one config of a workload's space."""
    parsed, machine = parse_workload(workload), resolve_target(target)
    template = template_for(parsed.definition, machine)
    return build_kernel(parsed, template.plan(template.space.check(config)), machine)
