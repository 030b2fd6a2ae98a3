"""The built-in template: the rules, applied in order to any definition."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

from autotune.compiler.errors import ScheduleError
from autotune.compiler.ir.definition import Definition
from autotune.compiler.schedule.footprint import MAX_STACK_BYTES, Footprint, footprint, task_count
from autotune.compiler.schedule.legality import violations
from autotune.compiler.schedule.plan import Plan
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.search_space import features
from autotune.search_space.analysis.contraction import contraction_of
from autotune.search_space.knobs import Config, Decisions, IllegalError, Knob, Settings
from autotune.search_space.released import STAGES, upgrade
from autotune.search_space.rules.cpu.cache import cache_operands
from autotune.search_space.rules.cpu.memory import choose_memory_hints
from autotune.search_space.rules.cpu.place import place_stages
from autotune.search_space.rules.cpu.tile import choose_tasks
from autotune.search_space.rules.cpu.unpack import unpack_weights
from autotune.search_space.rules.cpu.unroll import choose_register_tiles
from autotune.search_space.rules.cpu.vectorize import choose_vector_axes
from autotune.search_space.rules.dot_products import choose_dot_products
from autotune.search_space.rules.gpu.attention import tile_attention
from autotune.search_space.rules.gpu.place import TILED, place_in_launches
from autotune.search_space.rules.gpu.products import tile_products
from autotune.search_space.rules.gpu.threads import bind_threads, choose_contiguous_axes
from autotune.search_space.rules.inline import inline_stages
from autotune.search_space.rules.loops import plan_of
from autotune.search_space.rules.scans import schedule_scans
from autotune.search_space.rules.scatters import schedule_scatters
from autotune.search_space.rules.simplify import simplified, with_contractions_exposed
from autotune.search_space.rules.split_reduction import split_reductions
from autotune.search_space.rules.tile_keys import tile_keys
from autotune.search_space.sketch import Sketch
from autotune.search_space.space import Space
from autotune.search_space.template import BUILT_IN, Template

CPU_RULES = (
    tile_keys,
    inline_stages,
    schedule_scans,
    schedule_scatters,
    choose_dot_products,
    unpack_weights,
    choose_vector_axes,
    place_stages,
    choose_register_tiles,
    choose_tasks,
    split_reductions,
    choose_memory_hints,
    cache_operands,
)
GPU_RULES = (
    tile_attention,
    inline_stages,
    schedule_scans,
    schedule_scatters,
    choose_dot_products,
    choose_contiguous_axes,
    place_in_launches,
    bind_threads,
    split_reductions,
    tile_products,
)
MAX_LISTED = 400  # configs; each takes about a millisecond to decide
SPARE_STACK_BYTES = 16 << 10  # for the small states that a footprint leaves out
THREAD_ROW_BYTES, BLOCK_ROW_BYTES = 512, 160 << 10  # of 1,020 bytes and 256 KiB of registers


def template_for(definition: Definition, target: Target, *, renamable: bool = False) -> Template:
    """`renamable` says that a user may rename the stages, which must not orphan their records."""
    return RuleTemplate(definition, target, renamable=renamable)


def shares_rows(template: Template) -> bool:
    """Whether it is one contraction, which is worth a register tile that divides its very rows."""
    if not isinstance(template, RuleTemplate):
        return False
    stage, *later = template.definition.stages
    found = contraction_of(stage) if len(later) == 1 else None
    return bool(found and (found.is_product or isinstance(template.target, CpuTarget)))


def for_any_rows(space: Space, config: Config) -> Config:
    """A config whose code can take any number of rows. Padded tiles hold for one bucket alone."""
    tiled = [name for name, is_on in config.items() if name.endswith(TILED) and is_on]
    return space.adopt(dict.fromkeys(tiled, False)) if tiled else config


@dataclass(frozen=True)
class Generated:
    sketch: Sketch
    plan: Plan
    footprint: Footprint


class RuleTemplate:
    name, version = BUILT_IN, 1

    def __init__(self, definition: Definition, target: Target, *, renamable: bool) -> None:
        self.definition = with_contractions_exposed(simplified(definition))
        self.target, self._renamable = target, renamable

    @cached_property
    def space(self) -> Space:
        return Space(self._generate, MAX_LISTED, partial(upgrade, self.definition))

    def plan(self, config: Settings) -> Plan:
        outcome = self.space.outcome(config)
        if fault := outcome.fault or next(violations(outcome.result.plan), None):
            raise ScheduleError(f"cannot schedule the config: {fault}")
        plan: Plan = outcome.result.plan
        return plan

    def features(self, config: Settings) -> dict[str, float]:
        """The knobs, and then the workload's facts and the schedule's ratios on a log2 scale."""
        generated: Generated = self.space.outcome(config).result
        named = {f"workload.{name}": value for name, value in self._facts.items()}
        named |= features.ratios(generated.plan, generated.footprint, self.target)
        doublings = {name: round(math.log2(1 + value), 4) for name, value in named.items()}
        return self.space.encode(config) | doublings

    @cached_property
    def _facts(self) -> Mapping[str, float]:
        return features.facts(self.definition)

    def _generate(self, decisions: Decisions) -> Generated:
        if self._renamable:
            names = ",".join(stage.name for stage in self.definition.stages)
            decisions.take(Knob(STAGES, (names,), names, "the names that the other knobs use"))
        sketch = Sketch(self.definition, self.target, decisions)
        for rule in GPU_RULES if sketch.on_gpu else CPU_RULES:
            rule(sketch)
        plan = plan_of(sketch)
        needs = footprint(plan)
        if broken := next(_broken_limits(plan, needs, self.target), None):
            raise IllegalError(broken)
        return Generated(sketch, plan, needs)


def _broken_limits(plan: Plan, needs: Footprint, target: Target) -> Iterator[str]:
    if isinstance(target, CpuTarget):
        if sum(needs.stack_bytes.values()) > MAX_STACK_BYTES - SPARE_STACK_BYTES:
            yield "what a task keeps fits the stack"
        return
    for root in plan.roots:
        phase, threads = plan.phase(root), math.prod(plan.block_shape(root).values())
        if threads > target.block_threads or task_count(plan, root) > target.grid_blocks:
            yield "a block and its grid are within the device's limits"
        if sum(needs.shared_bytes[nest.name] for nest in phase) > target.shared_bytes:
            yield "a block's shared memory is within the device's limit"
        rows = sum(needs.stack_bytes[nest.name] for nest in phase if not nest.stage.reducer)
        if rows > min(THREAD_ROW_BYTES, BLOCK_ROW_BYTES // threads):
            yield "the rows that a thread keeps fit its registers"
