"""What an executor needs of a device. A *handle* stands for an array in the device's memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from autotune.compiler.ir.dtypes import Array, ArrayType
from autotune.compiler.runtime.cpu.chain import Step
from autotune.compiler.runtime.packing import Packing
from autotune.compiler.targets import Target
from autotune.models.weights import WeightData

Handle = Any
Code = Any  # a `Binary`; for the simulator, the plan itself


class Backend(Protocol):
    @property
    def target(self) -> Target: ...

    def active(self) -> AbstractContextManager[object]:
        """Make the device current. Call every other method inside this context."""

    def loaded(self, code: Code) -> Packing: ...

    def run_once(self, code: Code, given: Array, result: Array) -> None:
        """Run a kernel with one input, on arrays of the host."""

    def chained(self, steps: Sequence[Step]) -> Callable[..., object]:
        """One function that runs the steps in order.

        Each step's arguments come from `fixed`, or stand for handles that the function is given.
        """

    def check_room(self, size: int) -> None: ...

    def maker(self, array: ArrayType) -> Callable[[], Handle]: ...

    def arena(self, size: int) -> Handle: ...

    def put(self, inputs: Sequence[Array]) -> Sequence[Handle]: ...

    def constant(self, weight: WeightData) -> Handle: ...

    def joined(self, parts: Sequence[Handle], array: ArrayType) -> Handle:
        """A new array with these equal parts, one after another."""

    def fixed(self, handle: Handle, start: int = 0, size: int | None = None) -> Any:
        """A kernel argument for a range of the handle's bytes, valid while the handle is held."""

    def sizes(self, table: Array) -> Any:
        """A kernel argument for its symbols' sizes, which the host writes before each run."""

    def fetch(self, handle: Handle, array: ArrayType) -> Array:
        """Read the start of the handle's memory as a host array of this type."""

    def results(
        self, handles: Sequence[Handle], types: Sequence[ArrayType], inputs: Sequence[Handle]
    ) -> list[Array]:
        """The outputs as host arrays that the caller owns. They share no memory."""

    def wait(self) -> None:
        """Block until every launched kernel has finished."""
