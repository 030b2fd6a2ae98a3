"""Users' own templates: a function from knobs to a schedule."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from autotune.compiler.errors import InvalidTypeError, InvalidValueError, unknown
from autotune.compiler.ir.source_locations import at_users_line
from autotune.compiler.operators import operator_named
from autotune.compiler.operators.base import BaseOperator
from autotune.compiler.operators.traced import TracedOperator
from autotune.compiler.schedule import Schedule
from autotune.compiler.schedule.plan import Plan
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workloads.workload import Workload
from autotune.search_space.built_in import template_for
from autotune.search_space.knobs import Config, Settings
from autotune.search_space.rules.tile_keys import KEYS
from autotune.search_space.template import Template
from autotune.search_space.users_knobs import Constraints, Knobs, KnobTemplate

KINDS = ("cpu", "cuda")

Function = TypeVar("Function", bound=Callable[[Schedule, Config], object])


# Users' templates, by their operator and the kind of target.
TEMPLATES: dict[tuple[BaseOperator, str], Callable[[Workload, Target], Template]] = {}


def template(
    operator: Any,
    *,
    knobs: Knobs,
    constraints: Constraints | None = None,
    target: str = "cpu",
    version: int = 1,
    from_default: bool = False,
) -> Callable[[Function], Function]:
    """Make `function(schedule, config)` the operator's template on "cpu" or "cuda".

    `knobs` maps each name to its values, the default first. `constraints` maps a sentence to a test
    of a config. Either may be a function of the workload. Raise `version` when a stored config
    would mean another schedule. With `from_default`, the function starts from the built-in
    template's default schedule, and not from plain loops.
    """
    found = (
        operator_named(operator) if isinstance(operator, str) else getattr(operator, "traced", None)
    )
    if not isinstance(found, TracedOperator):
        raise InvalidTypeError(f"a template is for an operator or its name, not {operator!r}.")
    if target not in KINDS:
        raise InvalidValueError(unknown("kind of target", str(target), KINDS))
    if type(version) is not int:
        raise InvalidTypeError(f"a template's version is a whole number, not {version!r}.")

    def register(function: Function) -> Function:
        name = f"user:{function.__name__}"
        TEMPLATES[found, target] = lambda workload, own: _UsersTemplate(
            name, version, workload, knobs, constraints or {}, function, own, from_default
        )
        return function

    return register


def template_of(workload: Workload, target: Target) -> Template:
    """The user's template if the operator has one, and otherwise the one for its structure."""
    kind = "cpu" if isinstance(target, CpuTarget) else "cuda"
    if kind not in workload.operator.targets:
        (only,) = workload.operator.targets
        raise InvalidValueError(f"{workload.name} is not for the target {kind!r}. Use {only!r}.")
    return TEMPLATES.get((workload.operator, kind), _built_in)(workload, target)


def _built_in(workload: Workload, target: Target) -> Template:
    renamable = not (workload.operator.built_in or workload.operator.is_layer)
    return template_for(workload.definition, target, renamable=renamable)


@dataclass
class _UsersTemplate(KnobTemplate):
    function: Callable[[Schedule, Config], object]
    target: Target
    from_default: bool

    def plan(self, config: Settings) -> Plan:
        schedule = Schedule(self.workload.definition)
        if self.from_default:
            schedule.plan = self._default
        with at_users_line():
            self.function(schedule, dict(config))
        return schedule.plan

    @cached_property
    def _default(self) -> Plan:
        built_in = _built_in(self.workload, self.target)
        # The function names the definition's stages, which tiling attention would replace.
        return built_in.plan(built_in.space.default_given({KEYS: 0}).config)
