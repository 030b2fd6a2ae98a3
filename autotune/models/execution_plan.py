"""A network as calls of numbered kernels on planned memory. It is plain data, and holds no code.

`planning` makes one. The executor runs it, the disk cache stores it, and an export turns it into C.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from autotune.compiler.graph import ir
from autotune.compiler.graph.assumptions import Seen
from autotune.compiler.graph.importers.source import random_state
from autotune.compiler.graph.memory import ALIGNMENT
from autotune.compiler.ir.dtypes import Array, ArrayType
from autotune.compiler.ir.extents import Sizes
from autotune.compiler.runtime.cpu.chain import Given


@dataclass(frozen=True)
class InArena:
    start: int
    size: int


@dataclass(frozen=True)
class Weight:
    number: int


@dataclass(frozen=True)
class SizeTable:
    extents: tuple[int, ...]


@dataclass(frozen=True)
class Flag:
    """A byte that a bounds check sets if an index is out of range."""

    number: int


# A `Given` counts a segment's parameters, and then the arrays that outlive it.
Argument = Given | InArena | Weight | SizeTable | Flag


class KernelCall(NamedTuple):
    kernel: int
    arguments: tuple[Argument, ...]


@dataclass(frozen=True, eq=False)
class Layer:
    label: str
    key: str  # of its workload
    choice: Mapping[str, Any]  # its config, and where that is from
    calls: tuple[KernelCall, ...]  # its kernel, after any check of its indices


@dataclass(frozen=True)
class SegmentPlan:
    """Layers that run in sequence. Kernels clamp indices, so bounds checks are read at the end."""

    layers: Sequence[Layer]
    arena_bytes: int
    kept: Sequence[ArrayType]  # the arrays that outlive it
    result: Any  # an argument, or a list of them at any depth

    @property
    def guarded(self) -> list[str]:
        """For each flag, the label of its layer."""
        return [layer.label for layer in self.layers if len(layer.calls) > 1]

    @property
    def flag_bytes(self) -> int:
        return ALIGNMENT * len(self.guarded)


class Untuned(NamedTuple):
    """A workload with no exact record."""

    text: str
    origin: str
    reason: str
    calls: int  # in one run


@dataclass(frozen=True)
class ExecutionPlan:
    module: ir.Module  # the control flow: each `Fused` in it stands for a segment, and has no body
    segments: Mapping[ir.Var, SegmentPlan]
    signature: tuple[ArrayType, ...]
    state: Mapping[Hashable, Array]  # its variables' first values
    unseeded: frozenset[Hashable]  # those that are random generators with no seed
    measured: Mapping[str, int | None]  # the sizes that come from its data
    seen: Seen  # the values of those that it was made for
    workloads: int
    untuned: Sequence[Untuned]
    # Sizes at which some layer has a record for that very shape. They get a build of their own.
    tuned_sizes: Sequence[Sizes]

    def first_state(self) -> dict[Hashable, Array]:
        return {**self.state, **{key: random_state() for key in self.unseeded}}

    @property
    def results(self) -> Sequence[Any]:
        return getattr(self.module.main.body.result.type, "items", ())

    @property
    def memory_bytes(self) -> int:
        kept = (own.largest.nbytes for each in self.segments.values() for own in each.kept)
        return sum(each.arena_bytes for each in self.segments.values()) + sum(kept)
