"""The defaults for attention: the tile of keys, and the schedule of a tile's two products.

With many queries, both products have queries in their lanes. Then neither the keys nor the values
are packed, and no row is summed across lanes. With a few, as in decoding, both stream whole rows.
"""

from collections.abc import Sequence

from autotune.compiler.ir.definition import Read, Stage
from autotune.compiler.ir.extents import most
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.transforms.attention import Attention
from autotune.compiler.transforms.masks import inside_domain
from autotune.search_space.analysis.contraction import Contraction, contraction_of
from autotune.search_space.analysis.operands import Operand
from autotune.search_space.sketch import Sketch

# From runs on a two-core Zen 3.
LEAST_TILE, USUAL_TILE, LONG_TILE = 64, 256, 512  # combining a tile costs as much as ten keys
LONG_TILE_BYTES = 16 << 10  # of scores, for each vector of queries
MASKED_TILES = 8  # in a row, so that the tiles which a window's edge crosses are few
WHOLE_ROW = 512  # keys; up to here, rows that stay whole are faster
WHOLE_LONE_ROW = 32 << 10  # likewise, where no other row shares the keys
MAX_COPY_BYTES = 16 << 20
TRANSPOSED_FROM = 1024  # queries that share the values; it then gave 1.02x to 1.18x


def tile(found: Attention, grouped: Attention | None, target: CpuTarget) -> int:
    """The keys in a tile, or 0 for whole rows. `grouped` has the heads that share keys as rows."""
    key = found.largest.reduced[0].name
    if found.mask and all(form.factor(key) == -1 for form in found.mask):
        # A tile's loops stop at such an edge, so a long tile wastes nothing.
        return min(max(LONG_TILE_BYTES // target.vector_bytes, USUAL_TILE), LONG_TILE)
    if found.mask and found.keys > LEAST_TILE:
        return min(max(found.keys // MASKED_TILES, LEAST_TILE), USUAL_TILE)
    if _shares_keys(found.mixed.stage):
        return USUAL_TILE if most(found.keys) > WHOLE_ROW else 0
    is_grouped = grouped and _shares_keys(grouped.mixed.stage)
    return USUAL_TILE if is_grouped or found.keys > WHOLE_LONE_ROW else 0


def _shares_keys(mixed: Stage) -> bool:
    return bool((contraction := contraction_of(mixed)) and contraction.sides)


def vector_axis(sketch: Sketch, contraction: Contraction) -> str | None:
    if not (contraction.sides and contraction.stage.name in sketch.tiled):
        return None
    rows, columns = contraction.sides
    if contraction.extents[rows] * contraction.element_bytes >= sketch.cpu.vector_bytes:
        return rows
    along_columns = all(operand.price(columns) <= 1 for operand in contraction.operands)
    return columns if along_columns else contraction.reduced[-1]


def tile_shapes(
    sketch: Sketch, contraction: Contraction, shapes: list[tuple[int, int]]
) -> list[tuple[int, int]]:
    """The (rows, vectors) of register tiles, the best first."""
    if not (contraction.sides and contraction.stage.name in sketch.tiled):
        return shapes
    vector, (rows, columns) = sketch[contraction.stage].vector, contraction.sides
    if vector == rows:  # both products take the same queries at a time
        return sorted(shapes, key=lambda shape: abs(shape[1] - sketch.cpu.registers // 8))
    # Memory is read in order: a row of values in few passes, and one key at a time.
    return sorted(shapes, key=lambda shape: -shape[1] if vector == columns else shape[1])


def copy(
    sketch: Sketch, contraction: Contraction, operand: Operand, values: Sequence[str]
) -> str | None:
    """Keys and values are read in place, unless each read of them would cost an instruction.

    Values that many queries share are transposed, so that each of a tile's columns is one run.
    """
    stage = contraction.stage
    if stage.name not in sketch.tiled or "none" not in values:
        return None
    vector = sketch[stage].vector
    if vector in operand.axes and contraction.sides and vector == contraction.sides[0]:
        return None
    (value,) = inside_domain(stage, (operand.value,)) if stage.bounded else (operand.value,)
    is_converted = not isinstance(value, Read)
    is_small = operand.nbytes <= MAX_COPY_BYTES
    if vector in operand.axes:
        return "none"
    if not is_converted:
        is_strided = operand.price(contraction.reduced[-1]) > 1
        is_shared = stage.points / operand.elements >= TRANSPOSED_FROM
        return "whole" if is_small and is_strided and is_shared else "none"
    return "whole" if is_small else "local" if "local" in values else "none"
