"""A model's layers that have no exact record: they are listed, or refused."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from autotune.compiler.errors import NotTunedError
from autotune.compiler.ir.extents import Extent
from autotune.compiler.runtime.base import Usage
from autotune.models.execution_plan import ExecutionPlan

if TYPE_CHECKING:
    from autotune.applying.misses import Misses


@dataclass(frozen=True)
class LayerMisses:
    file: str
    listed: Misses | None
    strict: bool

    def of(
        self, plan: ExecutionPlan, inputs: Sequence[str], target: str
    ) -> list[tuple[Usage, int]]:
        """For each layer without an exact record: its counter, and its calls in one run."""
        counters = self._counters(self.listed, plan, inputs, target) if self.listed else []
        if self.strict and plan.untuned:
            raise NotTunedError(
                f"{len(plan.untuned)} of the {plan.workloads} workloads of {self.file} have no "
                f"exact record. The first: {plan.untuned[0].reason}."
            )
        return counters

    def _counters(
        self, listed: Misses, plan: ExecutionPlan, inputs: Sequence[str], target: str
    ) -> list[tuple[Usage, int]]:
        from autotune.applying.misses import WITH_MEASURED, WITH_RANGES

        shapes = {
            name: [repr(n) if isinstance(n, Extent) else n for n in own.shape]
            for name, own in zip(inputs, plan.signature, strict=True)
        }
        has_ranges = any(isinstance(n, str) for shape in shapes.values() for n in shape)
        more = {
            "model": self.file,
            "shapes": shapes,
            **({"version": WITH_RANGES} if has_ranges else {}),
            **({"version": WITH_MEASURED, "measured": plan.seen} if plan.seen else {}),
        }
        # Only its model defines a fused layer, so the list says where to find that.
        found = (
            (listed.counter(own.text, target, own.origin, **more), own) for own in plan.untuned
        )
        return [(usage, own.calls) for usage, own in found if usage]
