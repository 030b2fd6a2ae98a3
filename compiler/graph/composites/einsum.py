"""Einstein summation, as transposes, sums and matrix products."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.frontend.einsum import subscripts
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import lookups, rows, shapes


class _Named(NamedTuple):
    node: Node
    axes: Sequence[str]  # a letter each; those of "..." count from its end

    def arranged(self, *groups: Sequence[str]) -> Node:
        return self.node.transpose(*(self.axes.index(axis) for group in groups for axis in group))

    def matrices(self, batch: Sequence[str], *sides: Sequence[str]) -> Node:
        sizes = (math.prod(self.extents(side)) for side in sides)
        return self.arranged(batch, *sides).reshape(*self.extents(batch), *sizes)

    def extents(self, axes: Sequence[str]) -> list[int]:
        return [self.node.shape[self.axes.index(axis)] for axis in axes]


def einsum(equation: str, operands: Sequence[Node]) -> Node:
    """Contract the operands from the left, two at a time."""
    letters, wanted = subscripts(equation, [x.rank for x in operands])
    named = [*map(_Named, operands, letters)]
    found = _summed(named[0], [*wanted, *(axis for own in named[1:] for axis in own.axes)])
    for place, other in enumerate(named[1:], 2):
        needed = [*wanted, *(axis for own in named[place:] for axis in own.axes)]
        found = _product(found, _summed(other, [*needed, *found.axes]), needed)
    return found.arranged(wanted)


def _summed(own: _Named, needed: Sequence[str]) -> _Named:
    """Take the diagonal of repeated axes, and sum over the axes that are not `needed`."""
    node, axes = own.node, list(dict.fromkeys(own.axes))
    if len(axes) < len(own.axes):
        places = (shapes.places(node, extent) for extent in node.shape)
        pairs = zip(places, own.axes, strict=True)
        node = lookups.gather(node, [shapes.along(p, axes.index(a), len(axes)) for p, a in pairs])
    gone = [place for place, axis in enumerate(axes) if axis not in needed]
    return _Named(rows.reduce("sum", node, gone, keepdims=False), [a for a in axes if a in needed])


def _product(a: _Named, b: _Named, needed: Sequence[str]) -> _Named:
    shared = [axis for axis in a.axes if axis in b.axes]
    if uneven := [x for x in shared if x not in needed and a.extents([x]) != b.extents([x])]:
        if any(1 not in a.extents([x]) + b.extents([x]) for x in uneven):
            raise InvalidValueError(f"{a.node.type} and {b.node.type} do not broadcast together.")
        a, b = (_summed(own, [x for x in own.axes if x not in uneven]) for own in (a, b))
        return _product(a, b, needed)
    batch, depth = ([axis for axis in shared if (axis in needed) == kept] for kept in (True, False))
    down, across = ([axis for axis in own.axes if axis not in shared] for own in (a, b))
    left, right = a.matrices(batch, down, depth), b.matrices(batch, depth, across)
    product = left.apply("matmul", right)
    shape = (*product.shape[:-2], *a.extents(down), *b.extents(across))
    return _Named(product.reshape(*shape), [*batch, *down, *across])
