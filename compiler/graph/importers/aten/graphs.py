"""An ATen graph as plain data, which can be stored as JSON."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from autotune.compiler.ir.dtypes import Array, DType

KEPT_ELEMENTS = 64  # a weight up to this size keeps its values in a file, as layers may inline it


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class Tensor(_Data):
    name: str
    dtype: str  # PyTorch's name
    shape: list[int | str]  # text is a symbol, or a `Size`
    values: list[Any] | None = None  # of a small weight

    def stand_in(self) -> Array:
        """A weight for which a graph has the same layers as for the real one."""
        dtype, shape = DType.named(self.dtype), [*map(int, self.shape)]
        if self.values is not None:
            return np.array(self.values, dtype.numpy).reshape(shape)
        return np.broadcast_to(np.array(1 if dtype.is_float else 0, dtype.numpy), shape)


class Call(_Data):
    """An argument is a constant, a list of arguments, or a dict with one of these keys.

    `tensor` has a name, `size` the text of a `Size`, and `dtype` PyTorch's name for one.
    """

    name: str
    operator: str  # with its overload, as "add.Tensor"
    arguments: list[Any]  # every positional one
    named: dict[str, Any] = {}
    results: list[Tensor | None]  # None for one that nothing reads


class Graph(_Data):
    version: Literal[1] = 1
    inputs: list[Tensor]
    weights: list[Tensor] = []
    calls: list[Call]
    outputs: list[str]
