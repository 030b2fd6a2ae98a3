"""State that lasts from run to run. The graph takes it after its inputs, and gives it last."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import numpy as np

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph import ir
from autotune.compiler.graph.building import Builder, Node
from autotune.compiler.ir.dtypes import Array, ArrayType
from autotune.compiler.ir.extents import is_dynamic


class Variables:
    def __init__(self, builder: Builder) -> None:
        self._builder, self._is_initializing = builder, False
        self.initial: dict[Hashable, Array] = {}
        self.parameters: dict[Hashable, ir.Var] = {}
        self.written: dict[Hashable, Node] = {}  # so far, on the path that is being read

    def declare(self, key: Hashable, first: Array) -> None:
        if key not in self.initial:
            self.initial[key], self.parameters[key] = first, ir.Var("state", ArrayType.of(first))

    def read(self, key: Hashable) -> Node:
        if key not in self.initial:
            raise InvalidValueError("it reads a variable that nothing has written")
        if self._is_initializing:
            return self._builder.constant(self.initial[key])
        return self.written.get(key) or Node(self._builder, self.parameters[key])

    def write(self, key: Hashable, value: Node) -> None:
        if self._is_initializing:
            if not value.is_constant:
                raise InvalidValueError("a variable's first value is not a constant")
            self.declare(key, value.value)
            self.initial[key] = value.value
        elif not is_dynamic(value.type.elements):
            self.declare(key, np.zeros(value.shape, value.dtype.numpy))
            self.written[key] = value.rounded()
        if key not in self.parameters or self.parameters[key].type != value.type:
            raise InvalidValueError(
                f"a variable keeps one fixed type, and this one gets {value.type}"
            )

    @contextmanager
    def initializing(self) -> Iterator[None]:
        """Meanwhile, what is written is a variable's value before the first run."""
        self._is_initializing = True
        try:
            yield
        finally:
            self._is_initializing = False
