"""Reductions, scans and normalisation."""

import math
from collections.abc import Iterable

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import maths, shapes


def reduce(name: str, x: Node, axes: Iterable[int], keepdims: bool = True) -> Node:
    """A reduction that keeps the dtype, and gives its identity for an empty axis."""
    own = tuple(sorted({x.axis(axis) for axis in axes}))
    count, dtype = math.prod(x.shape[axis] for axis in own), x.dtype
    if count <= 1:
        nothing = {"min": dtype.highest, "prod": 1, "all": 1}.get(name, 0)
        nothing = dtype.lowest if name in ("max", "logsumexp") else nothing
        shape = (1 if axis in own else extent for axis, extent in enumerate(x.shape))
        found = x if count else x.builder.constant(nothing, dtype).broadcast(*shape)
        return found if keepdims else shapes.squeezed(found, own)
    if name == "logsumexp":
        return shapes.squeezed(x.apply(name, axis=own, keepdims=True), () if keepdims else own)
    if name == "mean" and not dtype.is_float:
        total = x.apply("sum", axis=own, keepdims=keepdims)
        return maths.divide(total, x.builder.constant(count, total.dtype)).astype(dtype)
    return x.apply(name, axis=own, keepdims=keepdims).astype(dtype)


def locate(name: str, x: Node, axis: int) -> Node:
    """argmax or argmin."""
    return x.apply(name, axis=x.axis(axis), keepdims=False)


def normalized(name: str, x: Node, axes: Iterable[int], eps: float) -> Node:
    """Apply layer_norm or rms_norm."""
    return x.apply(name, axis=tuple(sorted({*map(x.axis, axes)})), eps=eps)


def running(name: str, x: Node, axis: int, exclusive: bool = False, reverse: bool = False) -> Node:
    """cumsum or cumprod. Integers become 64 bits wide."""
    return x.apply(name, axis=x.axis(axis), reverse=bool(reverse), exclusive=bool(exclusive))
