"""How a launch's stages share a block's threads: some lie along its rows, and the rest along each
stage's columns. thread.x runs along whichever is contiguous, so that a warp's loads coalesce."""

from __future__ import annotations

import math
from functools import partial

from autotune.compiler.ir.definition import Axis, Stage
from autotune.compiler.ir.extents import grain
from autotune.compiler.ir.integers import ceil_div, power_of_two
from autotune.compiler.ir.loopir import GPU_LOAD_BYTES, WARP
from autotune.compiler.schedule.plan import THREAD_ROLES, Role
from autotune.search_space.analysis.costs import cost
from autotune.search_space.analysis.strides import contiguous_axes
from autotune.search_space.analysis.sweep import sweep_of
from autotune.search_space.defaults import gpu
from autotune.search_space.knobs import powers, up_to
from autotune.search_space.sketch import Sketch

LONG = 64  # a reduction this long shares its own axis among threads, not its reader's
MAX_UNROLLED = 64  # elements of an axis that a thread has in flight, or steps that it keeps
MAX_TILE_COST = 2000  # instructions in one stage's unrolled tile
MAX_WHOLE_ROW = 32  # a row this short may be unrolled whole
MAX_STAGED_ROW_BYTES = 512  # a warp reads a longer row well enough by itself


def choose_contiguous_axes(sketch: Sketch) -> None:
    for name, axis in contiguous_axes(sketch.definition, on_gpu=True).items():
        sweep = sweep_of(sketch.stages[name])
        sketch[name].vector = sketch[name].vector or (sweep.contiguous if sweep else axis).name


def bind_threads(sketch: Sketch) -> None:
    for root in sketch.open(sketch.roots):
        _Launch(sketch, root)


class _Launch:
    def __init__(self, sketch: Sketch, root: Stage) -> None:
        self.sketch, self.root, inside = sketch, root, sketch.inside(root)
        self.contiguous = {s.name: s.axis(sketch[s].vector) for s in inside}
        self.main = main = max(inside, key=lambda s: (bool(s.reducer), sketch.works[s.name]))
        self.sweep, along = sketch.lone_sweep(main), self.contiguous[main.name].extent
        sizes = [array.type.dtype.size for array in sketch.definition.arguments]
        widest = GPU_LOAD_BYTES // (self.sweep.element_bytes if self.sweep else max(min(sizes), 2))
        # Only a width that divides the axis keeps every row aligned.
        widths = [n for n in powers(1, widest) if int(along) % n == 0]
        choose, wanted = partial(sketch.choose, root), gpu.lanes(main)
        self.lanes = choose("lanes", widths, wanted, "neighbouring elements that a thread loads")
        longest = max((a.extent for s in inside for a in s.axes if inside[1:]), default=1)
        self.columns = choose(
            "column_threads",
            powers(1, min(power_of_two(longest), sketch.gpu.block_threads)),
            partial(gpu.column_threads, sketch, root, main, self.lanes),
            "threads of a block that share one row",
        )
        most = min(sketch.gpu.block_threads // self.columns, power_of_two(max(root.points, 1)))
        wanted = max(gpu.THREADS // self.columns, 1)
        self.rows = choose("row_threads", powers(1, most), wanted, "threads along its rows")
        stored = (s for s in inside[1:] if not s.reducer and s not in sketch.definition.outputs)
        self.registers = any(self._column(stage) for stage in stored) and choose(
            "registers",
            (False, True),
            partial(gpu.rows_fit, sketch),
            "whether rows are unrolled whole, so that they stay in registers and not shared memory",
        )
        if inside[1:]:
            self._rows()
        else:
            self._elementwise()
        own = sketch[root]
        own.parallel, own.task = True, {a.name: own.tile(a.name) for a in sketch.task_axes(root)}

    def _elementwise(self) -> None:
        root, own, vector = self.root, self.sketch[self.root], self.contiguous[self.root.name]
        own.lanes = math.gcd(self.lanes, vector.extent)
        across = min(self.rows, power_of_two(vector.extent // own.lanes))
        own.threads[vector.name] = across, Role.THREAD_X
        self._unroll(root, vector, gpu.LOADS)
        for axis in [axis for axis in root.kept if axis is not vector][-1:]:
            down = min(self.rows // across, power_of_two(axis.extent))
            own.threads[axis.name] = down, Role.THREAD_Y

    def _rows(self) -> None:
        sketch, root, own = self.sketch, self.root, self.sketch[self.root]
        main, level = sketch.heaviest(root), sketch.task_axes(root)
        contiguous = sketch.root_axes(main).get(self.contiguous[main.name].name)
        row = max(reversed(level), key=lambda axis: axis.name == contiguous, default=None)
        along = row is not None and row.name == contiguous
        roles = THREAD_ROLES if along or self.columns == 1 else THREAD_ROLES[::-1]
        lanes, threads = math.gcd(self.lanes, row.extent) if row and along else 1, self.rows
        if row and main.reducer and main.reducer.wide:
            lanes, threads = ceil_div(row.extent, WARP), WARP
        if row:
            threads = min(threads, power_of_two(row.extent // lanes))
            own.threads[row.name] = threads, roles[0]
        self._columns(root, row.name if row else None, lanes, roles[1])
        configs = (sketch[stage].threads.values() for stage in sketch.inside(root))
        taken = any(role is roles[1] and n > 1 for each in configs for n, role in each)
        others, spare = [a for a in level if a is not row and a.extent > 1], self.rows // threads
        if spare > 1 and others and not taken:  # a short row axis leaves threads for another
            # Prefer the innermost, whose threads read overlapping windows, unless it is short.
            axis = max(reversed(others), key=lambda axis: min(axis.extent, spare // 2))
            own.threads[axis.name] = min(spare, power_of_two(axis.extent)), roles[1]
        if row and self.sweep:
            self._sweep(row)

    def _columns(self, stage: Stage, row: str | None, row_lanes: int, role: Role | None) -> None:
        """`role` is the thread axis that no loop around this stage has taken."""
        sketch, own, column = self.sketch, self.sketch[stage], self._column(stage)
        has_lanes, taken = bool(row) and row_lanes > 1, False
        if row and has_lanes:
            own.vector, own.lanes = row, row_lanes
        if column:
            holds = any(column.name in level for level in sketch.levels(stage))
            if column is self.contiguous[stage.name] and not (holds or has_lanes):
                own.lanes = math.gcd(self.lanes, grain(column.extent))
            taken = bool(role) and not (holds and self._leaves_threads(stage, column, has_lanes))
            count = min(self.columns, power_of_two(column.extent // own.tile(column.name)))
            if role and taken and count > 1:
                own.threads[column.name] = count, role
            reducer = stage.reducer
            own.two_pass = bool(reducer and reducer.wants_two_passes and not sketch.children(stage))
            steps = ceil_div(column.extent, own.tile(column.name))
            whole = self.registers and not (stage.reducer and stage.reducer.wide)
            if whole and not holds and 0 < steps <= MAX_UNROLLED:
                own.unroll[column.name] = steps
            elif not holds:
                self._unroll(stage, column, gpu.unroll(self.sweep, own, steps))
        for child, place in zip(sketch.children(stage), sketch.places(stage), strict=True):
            theirs = next((axis for axis, ours in place.axes.items() if ours == row), None)
            inside = taken and column and column.name in place.level
            self._columns(child, theirs, row_lanes, None if inside else role)

    def _unroll(self, stage: Stage, axis: Axis, wanted: int, knob: str = "unroll") -> None:
        own = self.sketch[stage]
        steps = ceil_div(axis.extent, own.tile(axis.name))
        size = own.lanes * math.prod(own.unroll.values())
        wide = stage.reducer and stage.reducer.wide  # its sort is emitted once for all its tiles
        room = min(MAX_UNROLLED, MAX_UNROLLED if wide else int(MAX_TILE_COST / (cost(stage) + 1)))
        whole = [steps] if 0 < steps <= (MAX_WHOLE_ROW if self.sweep else gpu.WINDOW) else []
        counts = up_to(max(min(steps, room // size), 1), {*powers(1, 16), *whole})
        meaning = "loads that a thread has in flight along this axis"
        own.unroll[axis.name] = self.sketch.tune(stage, knob, counts, wanted, meaning)

    def _sweep(self, row: Axis) -> None:
        """A lone sweep can have more loads in flight, or read short rows through shared memory."""
        sketch, sweep, stage = self.sketch, self.sweep, self.main
        assert sweep
        own, (source, *others) = sketch[stage], stage.sources
        for axis in [axis for axis in stage.reduced if axis.name not in own.unroll][-1:]:
            missing = max(gpu.LOADS // math.prod(own.unroll.values()), 1)
            self._unroll(stage, axis, missing, "outer_unroll")
        short = sweep.columns.extent * sweep.element_bytes <= MAX_STAGED_ROW_BYTES
        dense = sweep.contiguous is sweep.columns and len(stage.reduced) == 1 and not others
        same_rows = len({read.plain_axes[:-1] for read in stage.reads}) == 1
        is_all = self.root is sketch.definition.output and len(sketch.stages) == 2
        if short and dense and same_rows and is_all and source not in self.root.sources:
            meaning = "whether a block first copies its rows to shared memory"
            pays = gpu.stages_rows(sweep, self.lanes)
            if sketch.choose(stage, "staged", (False, True), pays, meaning):
                copy = sketch[sketch.add_copy(source, every_read=True)]
                copy.at, copy.cooperative = (self.root.name, "task"), True
        counts = up_to(ceil_div(max(row.extent, 1), sketch[self.root].tile(row.name)), powers(1, 4))
        wanted = gpu.row_unroll(sketch, self.root, math.prod(own.unroll.values()))
        count = sketch.choose(self.root, "row_unroll", counts, wanted, "rows for each thread")
        sketch[self.root].unroll[row.name] = count

    def _column(self, stage: Stage) -> Axis | None:
        """The axis that a stage divides among threads: one that no enclosing loop splits."""
        place, vector = self.sketch[stage].place, self.contiguous[stage.name]
        tiled = place.axes if place else [axis.name for axis in self.sketch.task_axes(stage)]
        free = [a for a in (stage.reduced or stage.kept) if a.name not in tiled and a.extent > 1]
        return vector if vector in free else max(free, key=lambda axis: axis.extent, default=None)

    def _leaves_threads(self, consumer: Stage, column: Axis, has_lanes: bool) -> bool:
        """Whether the stages inside the column's loop should, or must, take the threads instead."""
        pairs = zip(self.sketch.children(consumer), self.sketch.places(consumer), strict=True)
        own = [self._column(child) for child, place in pairs if column.name in place.level]
        last = not column.reduced or (consumer.reduced == (column,) and not has_lanes)
        return not last or any(axis and axis.extent >= LONG for axis in own)
