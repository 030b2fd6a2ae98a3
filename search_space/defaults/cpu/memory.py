"""The defaults for prefetches and for stores that bypass the caches."""

import math

from autotune.compiler.ir.definition import Stage
from autotune.compiler.ir.integers import power_of_two
from autotune.search_space.analysis.strides import gathers
from autotune.search_space.defaults.cpu import stages
from autotune.search_space.sketch import Sketch
from autotune.search_space.streaming import has_whole_lines, streamable

STREAMED_SHARE = 0.5  # of the last-level cache; beyond this, little of an output stays cached
SCANNED_SHARE = 1.0  # the same for a scan along rows, which below this was slower with them
UNEVEN_ROW_BYTES = 16 << 10  # shorter rows lose more at their ends, which share cache lines
NEXT_TILE_BYTES = 16 << 10  # a tile up to this size is prefetched whole during the previous tile


def non_temporal(sketch: Sketch, output: Stage) -> bool:
    along_rows = output.scan and output.scan.axis == output.kept[-1].name
    share = SCANNED_SHARE if along_rows else STREAMED_SHARE
    large = sketch.bytes > share * sketch.cpu.caches[2]
    in_strips = any(stages.has_long_columns(sketch, place) for place in sketch.places(output))
    large &= has_whole_lines(output) or output.shape[-1] * output.type.dtype.size > UNEVEN_ROW_BYTES
    return large and output.name in streamable(sketch.definition) and not in_strips


def prefetch(sketch: Sketch, root: Stage) -> int:
    target, machine, inside = sketch.cpu, sketch.cpu.machine, sketch.inside(root)
    main = sketch.heaviest(root)
    wanted = sketch.preferences.get(main.name)
    if sketch.bytes <= 2 * (target.threads if sketch[root].parallel else 1) * target.caches[1]:
        return 0
    if gathers(main):
        return machine.prefetch_bytes
    if wanted and wanted.prefetch is not None:
        return wanted.prefetch
    if sketch.has_halos(root) or (not sketch.children(root) and stages.transposed(sketch, root)):
        return 0
    largest = max(source.type.nbytes for source in sketch.definition.inputs)
    heavy = [stage for stage in inside if stage is main or sketch.is_heavy(stage)]
    tile = min(largest * math.prod(sketch.spans(s).values()) // max(s.points, 1) for s in heavy)
    # These schedules go a long time without a read that the hardware's prefetcher could follow.
    stores = any(not (s is root or s.reducer or sketch[s].in_output) for s in heavy)
    streams = any(sketch[stage].non_temporal for stage in inside) and tile > target.caches[0] // 4
    if not (machine.needs_prefetch or stores or streams or sketch.decisions.config.get("online")):
        return 0
    columns = [s for s in heavy if s.reducer and not s.axis(sketch[s].vector).reduced]
    if columns and not any(stages.transposed(sketch, stage) for stage in inside):
        long = stages.is_column_sweep(sketch, columns[0])
        return machine.prefetch_bytes if long else machine.prefetch_bytes // 8
    if tile <= NEXT_TILE_BYTES:
        return max(power_of_two(tile), machine.prefetch_bytes)
    return 2 * machine.prefetch_bytes
