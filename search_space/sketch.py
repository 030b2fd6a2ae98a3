"""A schedule while the rules decide it: a definition, and a few sizes for each of its stages."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from autotune.compiler.ir.definition import Axis, Definition, Stage
from autotune.compiler.schedule.bounds import Region
from autotune.compiler.schedule.plan import Role
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.targets.cuda import CudaTarget
from autotune.compiler.targets.instructions import Instruction
from autotune.compiler.transforms.inlining import cached
from autotune.search_space.analysis.contraction import contraction_of
from autotune.search_space.analysis.costs import work
from autotune.search_space.analysis.sweep import Sweep, sweep_of
from autotune.search_space.knobs import Decisions, Preferred, V, nearest_preferred

LIGHT_SHARE = 1 / 16  # of the heaviest stage's work; a lighter stage's sizes are not worth a knob

Level = frozenset[str]  # axes of a consumer; a stage at this level is inside their step loops
Sizes = dict[str, int]  # by axis


@dataclass(frozen=True)
class Place:
    """Where a stage is computed. The empty level is once for each task."""

    consumer: str
    level: Level
    region: Region
    axes: dict[str, str]  # the stage's axes that move with one of the consumer's, each with that
    overlapping: Level  # the consumer's axes along which neighbouring steps share elements


@dataclass
class StageConfig:
    """One stage's schedule. `rules.loops` shows the loops that these sizes stand for."""

    place: Place | None = None  # None is the root
    at: tuple[str, str] | None = None  # for a copy, in place of that: a stage and its loop
    closed: bool = False  # it has its schedule, and no further stage is computed in its loops
    own_phase: bool = False  # it must be computed whole, before its readers start
    online: bool = False  # it combines tiles, and its loop over them may enclose kept loops
    # The register tile.
    vector: str = ""
    lanes: int = 1
    unroll: Sizes = field(default_factory=dict)
    streams: Sizes = field(default_factory=dict)
    threads: dict[str, tuple[int, Role]] = field(default_factory=dict)
    instruction: Instruction | None = None
    rounds_up: bool = False  # it computes its consumer's tile whole, and so has no tails
    in_order: bool = False  # unrolled terms share an accumulator
    # The tiles around it, in elements. An axis that is left out is not divided at that level.
    step: Sizes = field(default_factory=dict)
    block: Sizes = field(default_factory=dict)
    part: Sizes = field(default_factory=dict)
    task: Sizes = field(default_factory=dict)
    order: list[str] = field(default_factory=list)  # of the kept axes, if not the stage's own
    parallel: bool = False
    two_pass: bool = False
    partitioned: bool = False  # its tiles test for borders, even if few lie along the vector axis
    # Memory.
    prefetch: int = 0
    next_lines: int = 0
    non_temporal: bool = False
    in_output: bool = False
    panel: int = 0
    padding: int = 0
    pipeline_stages: int = 1
    cooperative: bool = False  # a copy that a GPU block's threads make together

    def tile(self, axis: str) -> int:
        """How many elements of an axis the register tile covers."""
        threads = self.threads[axis][0] if axis in self.threads else 1
        return self.streams.get(axis, 1) * self.unroll.get(axis, 1) * threads * self.width(axis)

    def width(self, axis: str) -> int:
        return self.lanes if axis == self.vector else 1


@dataclass
class Preferences:
    """What a default wants for a stage, and for the tasks of the phase that it is heaviest in."""

    lanes: int
    unroll: Sizes = field(default_factory=dict)
    streams: int = 1
    passes: int = 1
    depth: int = 0  # 0 is the whole reduction
    task: Sizes = field(default_factory=dict)
    parallel: bool | None = None
    prefetch: int | None = None


class Sketch:
    def __init__(self, definition: Definition, target: Target, decisions: Decisions) -> None:
        self.target, self.decisions = target, decisions
        self.bytes = sum(int(array.type.nbytes) for array in definition.arguments)
        self.configs = defaultdict[str, StageConfig](StageConfig)
        self.preferences: dict[str, Preferences] = {}
        self.tiled: frozenset[str] = frozenset()  # the stages that an online reduction encloses
        self._children = defaultdict[str, list[str]](list)
        self.on_gpu = isinstance(target, CudaTarget)
        self.edit(definition)

    @property
    def cpu(self) -> CpuTarget:
        assert isinstance(self.target, CpuTarget)
        return self.target

    @property
    def gpu(self) -> CudaTarget:
        assert isinstance(self.target, CudaTarget)
        return self.target

    def edit(self, definition: Definition) -> None:
        """Go on with an edited definition. Its stages keep the configs of their names."""
        self.definition, self.stages = definition, {s.name: s for s in definition.stages}
        self.works = {name: _work(stage) for name, stage in self.stages.items()}
        self.most_work = max(self.works.values())

    def add_copy(self, source: str, *, every_read: bool = False) -> Stage:
        """Add a stage that copies an input or a reduction's states, for their readers to read."""
        name = f"{source}.cache"
        self.edit(_cached(self.definition, source, name, every_read=every_read))
        copy, own = self.stages[name], self.stages.get(source)
        axes = [axis.name for axis in own.kept] if own else []
        place = axes.index(self[source].vector) if self[source].vector in axes else -1
        self[copy].vector = copy.kept[place].name
        return copy

    def __getitem__(self, stage: Stage | str) -> StageConfig:
        return self.configs[stage if isinstance(stage, str) else stage.name]

    def choose(
        self, stage: Stage, knob: str, values: Sequence[V], preferred: Preferred[V], meaning: str
    ) -> V:
        """Decide something about a stage. The first value must be the safest."""
        return self.decisions.choose(f"{stage.name}.{knob}", values, preferred, meaning)

    def settle(
        self, stage: Stage, knob: str, values: Sequence[V], preferred: Preferred[V], meaning: str
    ) -> V:
        """Like `choose`, for what is not worth a knob."""
        return self.choose(stage, knob, [nearest_preferred(values, preferred)], preferred, meaning)

    def tune(
        self, stage: Stage, knob: str, values: Sequence[V], preferred: Preferred[V], meaning: str
    ) -> V:
        """`choose` if the stage or one inside it is heavy, and otherwise `settle`."""
        decide = self.choose if self.is_heavy(self.heaviest(stage)) else self.settle
        return decide(stage, knob, values, preferred, meaning)

    @property
    def layouts(self) -> dict[str, str]:
        """By stage: the axis that its storage has innermost, if that is a kept one."""
        return {name: config.vector for name, config in self.configs.items()}

    def is_heavy(self, stage: Stage) -> bool:
        return self.works[stage.name] >= LIGHT_SHARE * self.most_work

    def attach(self, stage: Stage, place: Place) -> None:
        self[stage].place = place
        self._children[place.consumer].append(stage.name)

    @property
    def roots(self) -> list[Stage]:
        return [s for s in self.definition.stages if not (self[s].place or self[s].at)]

    def open(self, stages: Iterable[Stage]) -> list[Stage]:
        """Those that no earlier rule has given a whole schedule."""
        return [stage for stage in stages if not self[stage].closed]

    def children(self, consumer: Stage) -> list[Stage]:
        return [self.stages[name] for name in self._children[consumer.name]]

    def places(self, consumer: Stage) -> list[Place]:
        """The places of the consumer's children."""
        return [place for name in self._children[consumer.name] if (place := self[name].place)]

    def inside(self, consumer: Stage) -> list[Stage]:
        """The consumer, and every stage at any depth within it."""
        return [consumer, *(s for child in self.children(consumer) for s in self.inside(child))]

    def heaviest(self, consumer: Stage) -> Stage:
        return max(self.inside(consumer), key=lambda stage: self.works[stage.name])

    def levels(self, consumer: Stage) -> list[Level]:
        """The levels at which stages are computed, outermost first. Each includes the last."""
        return sorted({place.level for place in self.places(consumer)}, key=len)

    def outward(self, stage: Stage) -> Iterator[Place]:
        """The stage's place, that of its consumer, and so on to the root."""
        place = self[stage].place
        while place:
            yield place
            place = self[place.consumer].place

    def root_of(self, stage: Stage) -> Stage:
        return self.stages[[stage.name, *(place.consumer for place in self.outward(stage))][-1]]

    def root_axes(self, stage: Stage) -> dict[str, str]:
        """Maps the stage's axes to those of its root that they move with."""
        axes = {axis.name: axis.name for axis in stage.axes}
        for place in self.outward(stage):
            axes = {own: place.axes[inner] for own, inner in axes.items() if inner in place.axes}
        return axes

    def task_axes(self, root: Stage) -> list[Axis]:
        """The axes that tasks can divide, since every stage inside moves with them."""
        places = self.places(root)
        return [a for a in root.kept if all(a.name in place.axes.values() for place in places)]

    def spans(self, stage: Stage) -> Sizes:
        """How much of each axis the stage covers in one task, or in one step of its consumer."""
        own, spans = self[stage], {axis.name: int(axis.extent) for axis in stage.axes}
        if not own.place:
            return spans | {axis: min(size, spans[axis]) for axis, size in own.task.items()}
        outer, steps = self.spans(self.stages[own.place.consumer]), self[own.place.consumer].step
        outer |= {axis: min(outer[axis], steps.get(axis, 1)) for axis in own.place.level}
        return spans | {a: min(i.span(outer), spans[a]) for a, i in own.place.region.items()}

    def grain(self, stage: Stage, axis: str) -> int:
        """The least part of an axis that the stage, and those inside it, do in whole tiles."""
        own = self[stage]
        inner = (
            self[child].step.get(theirs, 1)
            for child, place in zip(self.children(stage), self.places(stage), strict=True)
            for theirs, ours in place.axes.items()
            if ours == axis
        )
        is_heavy = self.is_heavy(self.heaviest(stage))
        return max([own.step.get(axis, 1), *inner]) if is_heavy else own.tile(axis)

    def tasks(self, root: Stage) -> int:
        spans = self.spans(root)
        return math.prod(-(-axis.extent // max(spans[axis.name], 1)) for axis in root.kept)

    def lone_sweep(self, stage: Stage) -> Sweep | None:
        """The stage as a sweep, if all that its phase does besides is to finish it."""
        if not (place := self[stage].place) or self[place.consumer].place:
            return None
        root = self.stages[place.consumer]
        alone = len(self.inside(root)) == 2 and root.points <= math.prod(stage.shape)
        return sweep_of(stage) if alone else None

    def has_halos(self, root: Stage) -> bool:
        return any(place.overlapping for place in self.places(root))


_cached = lru_cache(maxsize=256)(cached)


def _work(stage: Stage) -> float:
    """A contraction's tile shares its loads, and fuses each multiplication with its addition."""
    contraction = contraction_of(stage)
    return stage.points * contraction.cost if contraction and contraction.sides else work(stage)


def long_axes(axes: Sequence[Axis]) -> Level:
    return frozenset(axis.name for axis in axes if axis.extent != 1)
