"""A 3x3 convolution as 16 matrix products between Winograd's transforms."""

import math

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites.windows import Window
from autotune.compiler.graph.operators.winograd import SPAN, TILE
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.extents import is_dynamic, least
from autotune.compiler.ir.integers import ceil_div

# With fewer channels the transforms take more than the products save. With fewer tiles, reading
# weights that are 16/9 as large does.
LEAST_CHANNELS, LEAST_TILES = 32, 16


def pays(x: Node, weight: Node, window: Window) -> bool:
    """For a channels-last convolution."""
    if [(own.size, own.stride, own.dilation) for own in window.slides] != [(3, 1, 1)] * 2:
        return False
    if not (weight.is_constant and x.dtype is DType.f32) or any(map(is_dynamic, x.shape[1:])):
        return False
    if any(max(own.before, own.after) >= own.size for own in window.slides):
        return False
    tiles = least(x.shape[0]) * math.prod(ceil_div(own.count, TILE) for own in window.slides)
    is_wide = weight.shape[3] == x.shape[3] and min(weight.shape[::3]) >= LEAST_CHANNELS
    return is_wide and tiles >= LEAST_TILES


def conv(x: Node, weight: Node, window: Window) -> Node:
    plane = tuple(own.count for own in window.slides)
    tiles = tuple(ceil_div(extent, TILE) for extent in plane)
    filters, *_, channels = weight.shape
    taps = weight.transpose(1, 2, 3, 0).apply("winograd_weights")
    spread = x.apply(
        "winograd_input", before=tuple(own.before for own in window.slides), tiles=tiles
    )
    rows = spread.reshape(SPAN * SPAN, x.shape[0] * math.prod(tiles), channels)
    products = rows.apply("matmul", taps.reshape(-1, channels, filters))
    return products.reshape(*spread.shape[:-1], filters).apply("winograd_output", plane=plane)
