"""What a translation knows beside its arguments: the types that PyTorch gives its results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autotune.compiler.graph.building import Builder, Node
from autotune.compiler.ir.dtypes import ArrayType, DType


@dataclass(frozen=True)
class Context:
    builder: Builder
    results: Sequence[ArrayType | None]

    @property
    def type(self) -> ArrayType:
        """That of the first result that is read."""
        return next(filter(None, self.results))

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    def typed(self, operand: Any, dtype: DType | None = None) -> Node:
        """A tensor or a number in the result's dtype, which is how PyTorch promotes operands."""
        wanted = dtype or self.dtype
        if isinstance(operand, Node):
            return operand if operand.dtype is wanted else operand.astype(wanted)
        return self.builder.constant(operand, wanted)


def axes_of(x: Node, dims: Any) -> list[int]:
    """No axes stands for all of them, and a tensor of no axes takes 0 or -1."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [*map(x.axis, listed)] if x.rank else []
