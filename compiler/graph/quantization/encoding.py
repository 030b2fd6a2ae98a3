"""How integers stand for real numbers: `(stored - zero) * scale`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import rows, shapes
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.extents import is_one
from autotune.compiler.ir.integers import ceil_div


@dataclass(frozen=True)
class Encoding:
    """An f32 scale and an integer zero point. Each is a scalar, or has the array's rank."""

    scale: Node
    zero: Node
    block: tuple[int, int] | None = None  # an axis, and how many elements along it share them

    @staticmethod
    def of(
        shape: Sequence[int], scale: Node, zero: Node | None = None, axis: int = 0, block: int = 0
    ) -> Encoding:
        """From a file's parameters: one of each, a vector along `axis`, or one for each block."""
        if scale.is_constant and not np.isfinite(scale.value.astype("f4")).all():
            raise InvalidValueError(f"a scale of its {list(shape)} array is not finite")
        zero = zero or scale.builder.constant(0, DType.i32)
        if not scale.dtype.is_float or zero.dtype.is_float:
            raise InvalidValueError(
                f"a scale is a float and a zero point an integer, not {scale.type} and {zero.type}"
            )
        if all(is_one(own.type.elements) for own in (scale, zero)):
            return Encoding(scale.astype(DType.f32).reshape(), zero.astype(DType.i32).reshape())
        if not -len(shape) <= axis < len(shape):
            raise InvalidValueError(f"its scales lie along axis {axis}, which {list(shape)} lacks")
        if block < 0:
            raise InvalidValueError(f"its quantisation has a block size of {block}")
        axis %= len(shape)
        wanted = [*shape] if block else [1] * len(shape)
        wanted[axis] = ceil_div(shape[axis], block or 1)

        def fitted(own: Node, kind: str) -> Node:
            if is_one(own.type.elements):
                return own.reshape()
            if own.shape not in (tuple(wanted), () if block else (shape[axis],)):
                needed = wanted if block else [shape[axis]]
                raise InvalidValueError(
                    f"its {kind} have the shape {list(own.shape)}, and axis {axis} of "
                    f"{list(shape)} needs {needed}"
                )
            return own.reshape(*wanted)

        scale, zero = fitted(scale.astype(DType.f32), "scales"), fitted(zero, "zero points")
        blocks = (axis, block) if block > 1 and not is_one(wanted[axis]) else None
        return Encoding(scale, _uniform(zero.astype(DType.i32)), blocks)

    @property
    def is_uniform(self) -> bool:
        return not (self.scale.rank or self.zero.rank)

    @property
    def is_constant(self) -> bool:
        return self.scale.is_constant and self.zero.is_constant

    def varies_along(self, *axes: int) -> bool:
        arrays = (own for own in (self.scale, self.zero) if own.rank)
        return not all(is_one(own.shape[axis]) for own in arrays for axis in axes)

    def same_as(self, other: Encoding) -> bool:
        pairs = ((self.scale, other.scale), (self.zero, other.zero))
        both = self.is_constant and other.is_constant and self.block == other.block
        return both and all(np.array_equal(one.value, two.value) for one, two in pairs)

    def moved(self, move: Callable[[Node], Node]) -> Encoding:
        scale, zero = (move(own) if own.rank else own for own in (self.scale, self.zero))
        return replace(self, scale=scale, zero=zero)

    def unblocked(self, shape: Sequence[int]) -> Encoding:
        """With each block's parameters repeated for its elements, so that they broadcast."""
        if not self.block:
            return self
        axis, size = self.block
        blocks = self.scale.builder.map(
            "floor_divide", shapes.places(self.scale, shape[axis]), size
        )
        return replace(self.moved(lambda own: shapes.picked(own, blocks, axis)), block=None)

    def centred(self, stored: Node) -> Node:
        """`stored - zero` as f32. A wide integer is subtracted from first, as that is exact."""
        if is_zero(zero := self.unblocked(stored.shape).zero):
            return stored.astype(DType.f32)
        if stored.dtype.size < 4:
            return stored.astype(DType.f32) - zero.astype(DType.f32)
        return (stored - zero.astype(stored.dtype)).astype(DType.f32)


def is_zero(node: Node) -> bool:
    return node.is_constant and not node.value.any()


def spanning(x: Node, axes: Sequence[int] | None = None) -> Encoding:
    """The encoding in u8 that just holds zero and the values of `x` along `axes`, or of all."""
    over, builder = range(x.rank) if axes is None else axes, x.builder
    low, high = (
        builder.map(f"{end}imum", rows.reduce(end, x, over, keepdims=axes is not None), 0)
        for end in ("min", "max")
    )
    scale = builder.where(high.equals(low), 1, (high - low) / DType.u8.highest)
    return Encoding(scale, (-low / scale).apply("round").astype(DType.u8).astype(DType.i32))


def symmetric(x: Node, axes: Sequence[int]) -> Encoding:
    """The encoding in i8 whose zero point is 0, for the values of `x` along `axes`."""
    largest = rows.reduce("max", x.apply("abs"), axes)
    scale = x.builder.where(largest.equals(0), 1, largest / DType.i8.highest)
    return Encoding(scale, x.builder.constant(0, DType.i32))


def _uniform(node: Node) -> Node:
    """One number in place of a constant that repeats it."""
    if node.is_constant and len(values := np.unique(node.value)) == 1:
        return node.builder.constant(values[0])
    return node
