"""What a template is, and which one a definition gets."""

from importlib import import_module
from typing import Protocol

from autotune.compiler.definition import Definition
from autotune.compiler.plan import Plan
from autotune.compiler.rewrites.joining import side_by_side
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.search_space.fused.normal import simplified
from autotune.search_space.knobs import Settings
from autotune.search_space.layout import is_one_reduction
from autotune.search_space.space import Space

# By structure, and by whether the target is a CPU. A program imports only those that it uses.
_TEMPLATES = {
    ("reduction", True): ("cpu.template", "CpuTemplate"),
    ("reduction", False): ("cuda.template", "CudaTemplate"),
    ("fused", True): ("fused.cpu", "CpuFused"),
    ("fused", False): ("fused.gpu", "GpuFused"),
}


class Template(Protocol):
    """The schedules of one definition on one target."""

    name: str
    version: int  # goes up whenever a stored config would mean another schedule

    @property
    def space(self) -> Space: ...

    def plan(self, config: Settings) -> Plan:
        """The schedule for a config of the space."""

    def features(self, config: Settings) -> dict[str, float]:
        """Numbers that describe that schedule on the hardware, found without compiling.

        Those that describe only the workload have names that start with `workload.`.
        """


def template_for(definition: Definition, target: Target) -> Template:
    """One plain reduction has a template of its own. Any other structure gets the fused one."""
    simple, kind = simplified(definition), "reduction"
    if is_one_reduction(definition) and _rank(definition) == _rank(simple):
        simple = definition
    elif is_one_reduction(joined := side_by_side(simple)):
        simple = joined
    else:
        kind = "fused"
    module, name = _TEMPLATES[kind, isinstance(target, CpuTarget)]
    template: Template = getattr(import_module(f"autotune.search_space.{module}"), name)(
        simple, target
    )
    return template


def _rank(definition: Definition) -> int:
    return sum(axis.extent != 1 for stage in definition.stages for axis in stage.axes)
