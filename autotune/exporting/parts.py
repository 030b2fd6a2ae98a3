"""What an export holds: a program for each bucket of its range, or just one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from autotune.applying.dispatch import Choice
from autotune.applying.kernel_cache import KernelCache
from autotune.compiler.ir.loopir import Program
from autotune.compiler.lowering import lower
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workloads.buckets import checked_at
from autotune.compiler.workloads.workload import Workload
from autotune.exporting.interface import Interface
from autotune.kernels import guard_plan

TRACED_SIZES = 1024  # at which a definition whose rows were inferred is compared with the export


@dataclass(frozen=True)
class Part:
    highs: tuple[int, ...]  # the largest size that it serves of each of the workload's symbols
    choice: Choice  # whose sizes are in terms of those symbols
    program: Program
    guard: Program | None


@dataclass(frozen=True)
class Export:
    name: str
    workload: Workload
    parts: list[Part]

    @cached_property
    def interface(self) -> Interface:
        return Interface.of(self.name, self.workload)


def export_of(kernel_cache: KernelCache, workload: Workload, name: str) -> Export:
    target = kernel_cache.dispatch.target

    def part(highs: tuple[int, ...], choice: Choice) -> Part:
        plan = choice.plan()  # C has no step that binds constants, so each call packs them
        plan = replace(plan, definition=replace(plan.definition, constants=()))
        guard = guard_plan(choice.workload, plan, target) if isinstance(target, CpuTarget) else None
        return Part(highs, choice, lower(plan), lower(guard) if guard else None)

    if not workload.symbols:
        _, only = kernel_cache.settled(workload, lambda choice: part((), choice), sized=True)
        return Export(name, workload, [only])
    if (rows := workload.rows) and not workload.computation.symbolic:
        step = 1 + (rows.high - rows.low) // TRACED_SIZES
        for count in (*range(rows.low, rows.high, step), rows.high):
            checked_at(workload, count)
    return Export(name, workload, [part(*each) for each in kernel_cache.served(workload)])
