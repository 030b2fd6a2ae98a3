"""`ChannelsLast`, an image that a model indexes with its channels first, and that has them last.

Operators that work in either layout keep it so. From one convolution to the next, it is then never
transposed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from autotune.compiler.graph import ir
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import shapes
from autotune.compiler.graph.operators import OPERATORS
from autotune.compiler.graph.operators.operator import Kind
from autotune.compiler.ir.dtypes import ArrayType, DType

_REDUCTIONS = ("sum", "mean", "max", "min")
_BY_AXIS = {"pad": "margins", "slice": "walks"}  # the option that has an entry for each axis


class ChannelsLast(Node):
    def __init__(self, held: Node) -> None:
        self.builder, self.narrow, self.held = held.builder, None, held
        self._label = held.builder.label

    @property
    def type(self) -> ArrayType:
        batch, *plane, channels = self.held.shape
        return replace(self.held.type, shape=(batch, channels, *plane))

    @property
    def atom(self) -> ir.Atom:
        """The transposed image, which is named after the operator that made it."""
        with self.builder.labelled(self._label):
            return shapes.moved(self.held, -1, 1).atom

    @property
    def key(self) -> object:
        return ChannelsLast, self.held.key

    @property
    def is_constant(self) -> bool:
        return self.held.is_constant

    def astype(self, dtype: DType) -> Node:
        held = self.held.astype(dtype)
        return shapes.moved(held, -1, 1) if dtype.is_narrow else ChannelsLast(held)

    def rounded(self) -> Node:
        return ChannelsLast(self.held.rounded())

    def overridden(self, name: str, args: Sequence[Node], options: dict[str, Any]) -> Node | None:
        if any(arg.rank > self.rank or arg.dtype.is_narrow for arg in args):
            return None
        order = [0, *range(2, self.rank), 1]  # for each axis that is held, the model's
        changed: dict[str, Any]
        if OPERATORS[name].kind is Kind.MAP:
            changed = {}
        elif name in _BY_AXIS:
            changed = {_BY_AXIS[name]: tuple(options[_BY_AXIS[name]][axis] for axis in order)}
        elif name in ("max_pool", "sum_pool") and options["layout"] == "nchw":
            changed = {"layout": "nhwc"}
        elif name == "concatenate":
            changed = {"axis": order.index(options["axis"])}
        elif name == "gather" and [arg.rank for arg in args] == [self.rank, 1]:
            moved = options | {"axis": order.index(options["axis"])}
            return ChannelsLast(self.held.apply(name, args[1], **moved))
        elif name in _REDUCTIONS:
            axes = options["axis"]
            held = self.held.apply(name, axis=tuple(sorted(map(order.index, axes))), keepdims=True)
            return (
                ChannelsLast(held)
                if options["keepdims"]
                else shapes.squeezed(ChannelsLast(held), axes)
            )
        else:
            return None
        operands = (channels_last(arg, self.rank) for arg in args)
        return ChannelsLast(self.builder.apply(name, *operands, **options | changed))


def channels_last(x: Node, rank: int) -> Node:
    """An array that broadcasts against images with their channels first, for those held last."""
    if isinstance(x, ChannelsLast) and x.rank == rank:
        return x.held
    return shapes.moved(shapes.with_rank(x, rank), 1, -1) if x.rank else x
