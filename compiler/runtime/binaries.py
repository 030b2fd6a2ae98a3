"""A plan's machine code. A hit in the disk cache imports no lowering or codegen."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from autotune.compiler.codegen.binary import Binary
from autotune.compiler.runtime.codecache import cached, stored
from autotune.compiler.runtime.cpu.loader import compiling
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget

if TYPE_CHECKING:
    from autotune.compiler.schedule.plan import Plan


def binary_of(plan: Plan, target: Target, keep: bool) -> Binary:
    def make() -> Binary:
        from autotune.compiler.codegen.pipeline import compile_plan

        return compile_plan(plan, target)

    with compiling:
        return cached((plan, _kind(target)), make) if keep else make()


def stored_binary(plan: Plan, target: Target) -> Binary | None:
    return stored((plan, _kind(target)))


def _kind(target: Target) -> Target:
    """A thread count and a GPU's number are given when the code is loaded."""
    if isinstance(target, CpuTarget):
        return replace(target, threads=1)
    return replace(target, ordinal=0)
