"""What timing needs of a device. `measure.runners` has one for a CPU and one for a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from autotune.compiler.codegen.binary import Binary
from autotune.compiler.ir.dtypes import Array
from autotune.compiler.ir.loopir import Program
from autotune.compiler.targets import Target
from autotune.compiler.workloads.workload import Workload
from autotune.extern.operator import ExternBinary
from autotune.measure.checker.checker import BaseChecker
from autotune.measure.timing.timer import Run, Timer

Built = Binary | ExternBinary


class DeviceRunner(Protocol):
    @property
    def target(self) -> Target: ...

    def check_room(self, workload: Workload) -> None:
        """Refuse a workload that the device's own memory cannot hold."""

    def bind(self, program: Program, *arrays: Array) -> Run:
        """A run of `program` on these arrays, or on the device's copies of them."""

    def checking(self, checker: BaseChecker) -> Callable[[Built], str | None]:
        """A function that says what is wrong with a kernel on the checker's inputs, if anything."""

    def timeable(self, workload: Workload, binary: Built, arrays: Sequence[Array]) -> Run:
        """A run on these inputs and then outputs."""

    def evictor(self) -> Run:
        """A run that leaves nothing else in the caches."""

    def timer(self, evict: Run | None) -> Timer: ...
