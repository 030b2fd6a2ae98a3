"""What the contraction templates of the CPU and the GPU share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Generic, TypeVar

from autotune.compiler.plan import Plan
from autotune.search_space.contraction.structure import Contraction
from autotune.search_space.knobs import Settings
from autotune.search_space.space import Space

Machine = TypeVar("Machine")


class ContractionTemplate(ABC, Generic[Machine]):
    def __init__(self, contraction: Contraction, target: Machine, ranged: bool = False) -> None:
        """If it is `ranged`, its plans must suit any number of rows."""
        self.contraction, self.target = contraction, target
        self.varying = contraction.kept[0] if ranged else None
        self.bytes = sum(array.type.nbytes for array in contraction.definition.arguments)

    @property
    @abstractmethod
    def space(self) -> Space: ...

    @abstractmethod
    def plan(self, config: Settings) -> Plan: ...

    @abstractmethod
    def ratios(self, config: Settings) -> Mapping[str, float]:
        """What a config's schedule asks of the hardware."""

    def features(self, config: Settings) -> dict[str, float]:
        contraction = self.contraction
        rows, columns = (
            math.prod(contraction.extents[each] for each in contraction.side(axis))
            for axis in contraction.sides or contraction.kept[-1:] * 2
        )
        own = {
            "bytes": self.bytes,
            "points": contraction.stage.points,
            "rows": rows,
            "columns": columns,
            "depth": contraction.depth,
            "windows": len(contraction.slides),
            "constants": len(contraction.definition.constants),
            "element_bytes": min(each.source.dtype.size for each in contraction.operands),
        }
        named = {f"workload.{name}": value for name, value in own.items()} | {**self.ratios(config)}
        doublings = {name: round(math.log2(1 + value), 4) for name, value in named.items()}
        return self.space.encode(config) | doublings
