"""What the template knows of a reduction, and the tile sizes that a config implies."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from autotune.compiler.definition import Definition, Input, Stage
from autotune.compiler.plan import ceil_div, power_of_two
from autotune.compiler.reducer import Reducer
from autotune.compiler.target import Target
from autotune.search_space.knobs import Settings

SHAREABLE = 32  # an axis this long divides evenly enough among cores


@dataclass(frozen=True)
class Layout:
    """A reduction seen as rows (its innermost kept axis) by columns (its innermost reduced one)."""

    stage: Stage
    reducer: Reducer
    target: Target
    kept: tuple[int, ...]
    reduced: tuple[int, ...]
    contiguous: str  # "reduced" or "kept": the kind of the axis that is innermost in memory
    element_bytes: int
    output_bytes: int

    @staticmethod
    def of(definition: Definition, target: Target) -> Layout:
        stage, _ = definition.stages
        assert stage.reducer
        read = next(read for read in stage.reads if isinstance(read.source, Input))
        along_row = read.indices[-1] == stage.reduced[-1].index
        return Layout(
            stage,
            stage.reducer,
            target,
            tuple(axis.extent for axis in stage.kept),
            tuple(axis.extent for axis in stage.reduced),
            "reduced" if along_row else "kept",
            read.dtype.size,
            definition.output_type.dtype.size,
        )

    @cached_property
    def rows(self) -> int:
        return max(self.kept[-1], 1)

    @cached_property
    def columns(self) -> int:
        return max(self.reduced[-1], 1)

    def extent(self, kind: str) -> int:
        return self.rows if kind == "kept" else self.columns

    @cached_property
    def longer(self) -> str:
        """The kind of the axis that is walked for longest, which is the one to cut into streams."""
        return "kept" if self.rows > self.columns else "reduced"

    @cached_property
    def input_bytes(self) -> int:
        return math.prod(self.kept) * math.prod(self.reduced) * self.element_bytes

    @cached_property
    def state_bytes(self) -> int:
        return sum(dtype.size for dtype in self.reducer.dtypes)

    @cached_property
    def hot_state_bytes(self) -> dict[int, tuple[int, ...]]:
        """By the number of passes, the fields that the innermost loop updates."""
        first = self.reducer.two_pass.first if self.reducer.two_pass else self.reducer
        return {n: tuple(t.size for t in r.dtypes) for n, r in ((1, self.reducer), (2, first))}

    @cached_property
    def split_axis(self) -> int:
        """The reduced axis to cut across cores: the outermost that is long enough to share."""
        enough = min(max(self.reduced), SHAREABLE)
        return next(place for place, extent in enumerate(self.reduced) if extent >= enough)


class Tiling:
    """A config's sizes, in elements unless their names say otherwise."""

    def __init__(self, layout: Layout, config: Settings) -> None:
        self.layout = layout
        self.vector = str(config["vector"])
        self.lanes, self.rows, self.chains = (int(config[k]) for k in ("lanes", "rows", "chains"))
        self.streams, self.block = int(config["streams"]), int(config["block"])
        self.strip, self.parts = int(config["strip"]), int(config["parts"])
        self.passes, self.parallel = int(config["passes"]), bool(config["parallel"])
        self.kept_lanes = self.lanes if self.vector == "kept" else 1
        self.reduced_lanes = self.lanes if self.vector == "reduced" else 1
        self.kept_streams = self.streams if layout.longer == "kept" else 1
        self.reduced_streams = self.streams if layout.longer == "reduced" else 1
        self.tile_rows = self.kept_streams * self.rows * self.kept_lanes
        self.tile_columns = self.reduced_streams * self.chains * self.reduced_lanes
        self.task_rows = self.tile_rows * self.strip
        self.copies = self.streams * self.rows * self.chains

    @property
    def row_tiles(self) -> int:
        return ceil_div(self.layout.rows, self.tile_rows)

    @property
    def column_tiles(self) -> int:
        return ceil_div(self.layout.columns, self.tile_columns)

    @property
    def inner_turns(self) -> int:
        """The trip count of the reduced loop that lies inside the strip."""
        return min(self.block or self.column_tiles, self.column_tiles)

    @property
    def groups(self) -> int:
        """The tasks that the kept axes alone give."""
        return math.prod(self.layout.kept[:-1]) * ceil_div(self.layout.rows, self.task_rows)

    @property
    def splittable(self) -> int:
        """The most parts that the split axis can be cut into."""
        layout = self.layout
        last = layout.split_axis == len(layout.reduced) - 1
        return self.column_tiles if last else layout.reduced[layout.split_axis]

    @property
    def strip_bytes(self) -> int:
        return min(self.task_rows, self.layout.rows) * self.layout.state_bytes

    @property
    def accumulators(self) -> int:
        """The vector registers that the innermost loop keeps its state in."""
        width = self.layout.target.vector_bytes
        lanes = min(self.lanes, power_of_two(self.layout.extent(self.vector)))
        state = sum(
            ceil_div(lanes * size, width) for size in self.layout.hot_state_bytes[self.passes]
        )
        return state * (self.copies if self.inner_turns > 1 else 1)

    @property
    def code_size(self) -> int:
        """Roughly the vector loads in one full tile."""
        layout = self.layout
        widest = max(layout.element_bytes, *(dtype.size for dtype in layout.reducer.dtypes))
        return self.copies * ceil_div(self.lanes * widest, layout.target.vector_bytes)
