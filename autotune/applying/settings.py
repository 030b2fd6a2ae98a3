"""What a library or a model is opened with. It can be sent to another process."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from autotune.compiler.runtime.devices import find_target
from autotune.compiler.targets import Target
from autotune.db.records import Best
from autotune.records import Path

if TYPE_CHECKING:
    from autotune.applying.kernel_cache import KernelCache
    from autotune.applying.misses import Misses


@dataclass(frozen=True)
class Settings:
    records: Sequence[Best]
    target: str
    strict: bool = False
    record_misses: Path | None = None
    invariant: bool = False

    def resolved_target(self, device: int | None = None) -> Target:
        return find_target(self.target, None, device, runs=True)

    def misses(self) -> Misses | None:
        if self.record_misses is None:
            return None
        from autotune.applying.misses import misses_in

        return misses_in(self.record_misses)

    def kernel_cache(self, device: int | None = None) -> KernelCache:
        from autotune.applying.kernel_cache import KernelCache

        target = self.resolved_target(device)
        found = KernelCache(self.records, target, strict=self.strict, invariant=self.invariant)
        found.misses = self.misses()
        return found
