"""What a template is, and which one a definition gets."""

from typing import Protocol

from autotune.compiler.definition import Definition
from autotune.compiler.plan import Plan
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.search_space.cpu.template import CpuTemplate
from autotune.search_space.cuda.template import CudaTemplate
from autotune.search_space.knobs import Settings
from autotune.search_space.space import Space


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
    """Every definition so far has one structure: a reduction, read by an elementwise stage."""
    if isinstance(target, CpuTarget):
        return CpuTemplate(definition, target)
    return CudaTemplate(definition, target)
