"""The transforms of Winograd's F(2x2, 3x3), for images with their channels last.

Each tile of 2x2 results comes from 4x4 inputs, by 16 products where a convolution takes 36.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add
from typing import Any

from autotune.compiler.frontend.functions import clip, where
from autotune.compiler.frontend.values import Tensor, Value, compute
from autotune.compiler.graph.operators.operator import Kind, Operator

TILE, SPAN = 2, 4  # a tile's results and its inputs, along each axis


def _input(x: Tensor, before: Sequence[int], tiles: Sequence[int]) -> Any:
    """By product, image, tile and channel. Along an axis: d0 - d2, d1 + d2, d2 - d1 and d1 - d3.

    Padding is the nearest pixel times 0, which needs no mask. A NaN still reaches only the results
    whose windows hold it, unless some windows are all padding.
    """

    def terms(product: Value, tile: Value, axis: int) -> Iterator[tuple[Any, Any]]:
        first = where(product == SPAN - 1, 1, product)
        second = where(product < 2, 2, 2 * product - 3)
        for offset, sign in ((first, 1.0), (second, where(product == 1, 1.0, -1.0))):
            place = tile * TILE - before[axis] + offset
            nearest = clip(place, 0, x.shape[1 + axis] - 1)
            yield nearest, where(nearest == place, sign, 0.0)

    def element(a: Value, b: Value, n: Value, i: Value, j: Value, c: Value) -> Any:
        def row(y: Value) -> Any:
            return _signed_sum([(x[n, y, at, c], sign) for at, sign in terms(b, j, 1)])

        return _signed_sum([(row(y), sign) for y, sign in terms(a, i, 0)])

    return compute((SPAN, SPAN, x.shape[0], *tiles, x.shape[3]), element)


def _weights(weight: Tensor) -> Any:
    """By product, channel and filter. Along an axis: g0, (g0 + g2 ± g1) / 2 and g2."""

    def spread(product: Value, g0: Any, g1: Any, g2: Any) -> Any:
        middle = (g0 + g2 + where(product == 1, g1, -g1)) * 0.5
        return where(product == 0, g0, where(product == SPAN - 1, g2, middle))

    def element(a: Value, b: Value, c: Value, f: Value) -> Any:
        return spread(a, *(spread(b, *(weight[y, x, c, f] for x in range(3))) for y in range(3)))

    return compute((SPAN, SPAN, *weight.shape[2:]), element)


def _output(products: Tensor, plane: Sequence[int]) -> Any:
    """Along an axis, a tile's results are m0 + m1 + m2 and m1 - m2 - m3."""

    def terms(place: Value) -> list[tuple[Any, Any]]:
        sign = where((own := place % TILE) == 0, 1.0, -1.0)
        return [(own, None), (own + 1, sign), (own + 2, sign)]

    def element(n: Value, y: Value, x: Value, c: Value) -> Any:
        def row(a: Value) -> Any:
            return _signed_sum(
                [(products[a, b, n, y // TILE, x // TILE, c], s) for b, s in terms(x)]
            )

        return _signed_sum([(row(a), sign) for a, sign in terms(y)])

    return compute((products.shape[2], *plane, products.shape[5]), element)


def _signed_sum(terms: Sequence[tuple[Any, Any]]) -> Any:
    return reduce(
        add, (own if sign is None else own * sign.astype(own.dtype) for own, sign in terms)
    )


OPERATORS = {
    "winograd_input": Operator(Kind.ALONE, _input),
    "winograd_weights": Operator(Kind.ALONE, _weights, at_load=True),
    "winograd_output": Operator(Kind.CONTRACT, _output),
}
