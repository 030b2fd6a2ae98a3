"""What the other layers know of an operator."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, Protocol

import numpy as np

from autotune.compiler.definition import Definition
from autotune.compiler.dtypes import Array, ArrayType

Inputs = tuple[ArrayType, ...]
Options = Mapping[str, Any]


class Accuracy(Enum):
    """How closely a float result must match the reference. Integers always match exactly."""

    EXACT = auto()
    EXACT_ON_WHOLE_NUMBERS = auto()  # but for rounding the final result
    ROUNDED = auto()


class Operator(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def accuracy(self) -> Accuracy: ...

    def normalize(self, inputs: Inputs, options: Options) -> dict[str, Any]:
        """Check a call, and give its options in their one spelling, with defaults left out."""

    def identifying(self, options: Options) -> Options:
        """The options that change the computation, not just the output's shape."""

    def output_shape(self, inputs: Inputs, options: Options) -> tuple[int, ...]: ...

    def define(self, inputs: Inputs, options: Options) -> Definition:
        """The definition. Its arrays have the call's elements, perhaps with axes merged."""

    def reference(self, arrays: tuple[Array, ...], options: Options) -> Array:
        """The result by NumPy alone, with floats in f64."""

    def run_numpy(self, arrays: tuple[Array, ...], options: Options) -> Any:
        """The call as a NumPy user would make it."""

    def rows(self, array: Array, options: Options) -> tuple[Array, int]:
        """A view of an input with the axes that one output reads last, and how many they are."""

    def tame(self, values: Array, length: int, rng: np.random.Generator) -> Array:
        """Test data from random `values`, in which each of `length` elements can sway a result."""
