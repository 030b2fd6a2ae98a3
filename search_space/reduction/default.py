"""The default config of the reduction template, which is all that most users ever run."""

import itertools
import math
from collections.abc import Iterator, Mapping

from autotune.compiler.plan import ceil_div
from autotune.search_space.knobs import Config, Knob, Value
from autotune.search_space.reduction.layout import Layout, Tiling
from autotune.search_space.reduction.limits import LIMITS

# From tuning runs on a two-core Zen 3.
PARALLEL_BYTES = 128 << 10  # about 2 µs of reading, twice what it costs to call a second core
STREAMS = 4  # one core fetches from memory 1.5x as fast on four streams as on one
BLOCK_BYTES = 16 << 10  # read twice, so it stays in L1
STRIP_BYTES = 16 << 10  # of each row that a sweep reads before it moves to the next
FAR_BYTES = 2 << 10  # rows this far apart are separate streams


def default_config(layout: Layout, values: Mapping[str, tuple[Value, ...]]) -> Config:
    """Start from the plainest config, and grant each wish as nearly as the limits allow."""
    config: Config = {name: options[0] for name, options in values.items()}

    def distance(changes: Config, wish: Config) -> float:
        return sum(Knob.distance(changes[name], wish[name]) for name in wish)

    for wish in _wishes(layout, config):
        offers = itertools.product(*(values[name] for name in wish))
        changes = (dict(zip(wish, offer, strict=True)) for offer in offers)
        for change in sorted(changes, key=lambda change: distance(change, wish)):
            tiling = Tiling(layout, config | change)
            if all(holds(tiling) for holds in LIMITS.values()):
                config |= change
                break
    return config


def _wishes(layout: Layout, config: Config) -> Iterator[Config]:
    """Each wish is granted before the next is made, so later ones can look at `config`."""
    target, size = layout.target, layout.element_bytes
    threads = target.threads if layout.input_bytes >= PARALLEL_BYTES else 1
    streams = STREAMS if layout.input_bytes > target.caches[1] * threads * 2 else 1
    lanes = target.vector_bytes // max(size, *layout.hot_state_bytes[2])
    twice = layout.reducer.step is None and layout.reducer.two_pass is not None

    def now() -> Tiling:
        return Tiling(layout, config)

    yield {"lanes": lanes}
    if layout.contiguous == "reduced" and layout.columns <= 4 * lanes <= 4 * layout.rows:
        yield {"vector": "kept", "lanes": lanes, "chains": layout.columns}
    elif layout.contiguous == "reduced":
        far = layout.columns * size >= FAR_BYTES and layout.rows >= 4 * STREAMS * threads
        yield {"rows": streams if far else 1}
        yield {"chains": min(max(4 // now().rows, 2), max(layout.columns // (8 * lanes), 1))}
        if not far and layout.longer == "reduced":
            yield {"streams": streams, "chains": max(now().chains // streams * 2, 1)}
        if layout.reducer.two_pass and (twice or layout.columns * size >= 4 * BLOCK_BYTES):
            tile = now().tile_rows * now().tile_columns * size
            whole = layout.columns * now().tile_rows * size <= BLOCK_BYTES
            yield {"passes": 2, "block": 0 if whole else BLOCK_BYTES // tile}
    elif layout.rows <= 4 * lanes:
        yield {"rows": ceil_div(layout.rows, lanes)}
        yield {"streams": streams}
        yield {"chains": max(4 // now().copies, 1)}
        if twice:
            yield {"block": BLOCK_BYTES // (now().tile_columns * layout.rows * size)}
    else:
        yield {"rows": 2, "chains": 8 if twice else 4}
        outer = math.prod(layout.kept[:-1])
        rows = min(STRIP_BYTES // size, ceil_div(layout.rows, ceil_div(threads, max(outer, 1))))
        wide = layout.rows * size >= 2 * FAR_BYTES
        yield {"block": 1, "strip": ceil_div(rows if wide else layout.rows, now().tile_rows)}

    if threads > 1:
        uneven = now().groups % threads and now().groups < 4 * threads
        parts = threads if threads.bit_count() == 1 else 4 * threads
        yield {"parallel": True, "parts": parts if uneven else 1}
