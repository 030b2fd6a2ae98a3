"""Whether attention's keys are cut into tiles, and of which size."""

from autotune.compiler.ir import extents
from autotune.compiler.ir.extents import is_dynamic
from autotune.compiler.ir.integers import ceil_div, power_of_two
from autotune.compiler.transforms.attention import attention_in
from autotune.compiler.transforms.splitting import with_groups_split
from autotune.compiler.transforms.tiling import online_name, tiled
from autotune.search_space.defaults.cpu import attention
from autotune.search_space.knobs import powers
from autotune.search_space.sketch import Sketch

KEYS = "keys"
TILES = powers(64, 1024)
MEANING = "keys in a tile, whose sums are rescaled and combined online; 0 keeps whole rows"


def tile_keys(sketch: Sketch) -> None:
    if not (found := attention_in(sketch.definition)):
        return
    sizes = sorted({_even(found.keys, most) for most in TILES})
    most = attention.tile(found, attention_in(with_groups_split(sketch.definition)), sketch.cpu)
    wanted = most and _even(found.keys, min(TILES, key=lambda size: abs(size - most)))
    if tile := sketch.decisions.choose(KEYS, [0, *sizes], wanted, MEANING):
        definition, sketch.tiled = tiled(sketch.definition, tile)
        sketch.edit(definition)
        sketch[online_name(found)].online = True


def _even(keys: int, most: int) -> int:
    """A size of up to `most`. One that divides the keys spares every read a clamp."""
    if is_dynamic(keys):
        return min(most, power_of_two(extents.most(keys)))
    fewest = ceil_div(keys, most)
    counts = (count for count in range(fewest, fewest * 3 // 2 + 1) if not keys % count)
    return ceil_div(keys, next(counts, fewest))
