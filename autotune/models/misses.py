"""A model's layers that have no exact record: they are listed, or refused."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from autotune.applying.dispatch import Dispatch
from autotune.applying.kernel_cache import NotTunedError
from autotune.compiler.ir.extents import Extent
from autotune.compiler.runtime.base import Usage
from autotune.models.network import Network

if TYPE_CHECKING:
    from autotune.applying.misses import Misses


@dataclass(frozen=True)
class LayerMisses:
    file: str
    listed: Misses | None
    strict: bool

    def of(
        self, network: Network, inputs: Sequence[str], dispatch: Dispatch
    ) -> list[tuple[Usage, int]]:
        """For each layer without an exact record: its counter, and its calls in one run."""
        if not (self.listed or self.strict):
            return []
        from autotune.applying.misses import WITH_MEASURED, WITH_RANGES

        choices = {each: dispatch.choose(each, sized=True) for each in network.calls}
        missed = {each: choice for each, choice in choices.items() if choice.origin != "tuned"}
        shapes = {
            name: [repr(n) if isinstance(n, Extent) else n for n in own.shape]
            for name, own in zip(inputs, network.signature, strict=True)
        }
        has_ranges = any(isinstance(n, str) for shape in shapes.values() for n in shape)
        more = {
            "model": self.file,
            "shapes": shapes,
            **({"version": WITH_RANGES} if has_ranges else {}),
            **({"version": WITH_MEASURED, "measured": network.seen} if network.seen else {}),
        }
        counters = []
        for workload, choice in missed.items():
            # Only its model defines a fused layer, so the list says where to find that.
            text, target = str(workload.call), dispatch.target.key
            if self.listed and (usage := self.listed.counter(text, target, choice.origin, **more)):
                counters.append((usage, network.calls[workload]))
        if self.strict and missed:
            raise NotTunedError(
                f"{len(missed)} of the {len(choices)} workloads of {self.file} have no exact "
                f"record. The first: {next(iter(missed.values())).reason}."
            )
        return counters
