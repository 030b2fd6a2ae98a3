"""`Library`: operators with NumPy's signatures that run the best known kernel."""

from __future__ import annotations

from autotune.applying.dispatch import ORIGINS
from autotune.applying.methods import Function, method_of
from autotune.applying.settings import Settings
from autotune.compiler.errors import unknown
from autotune.compiler.operators import HOLDERS, OPERATORS, is_operator, operator_named
from autotune.compiler.operators.base import BaseOperator
from autotune.compiler.runtime.frameworks import uncompiled
from autotune.compiler.runtime.kernel import Kernel
from autotune.compiler.runtime.ranged import RangeKernel
from autotune.compiler.workloads.workload import Workload, parse_workload
from autotune.records import FROM_ENVIRONMENT, Path, read_bests


class Library:
    """The records of a database or a log, as they were when it was opened.

    `Library()` reads the file that AUTOTUNE_DB names, if it is set; `Library(None)` has no records.
    Each operator is a method: `library.argmax(x, axis=1)`.

    With `strict`, a workload that has no exact record raises. `record_misses` names a folder for
    the list of those. With `batch_invariant`, a row has the same bits in a batch of any size.
    """

    @uncompiled
    def __init__(
        self,
        db: Path | None = FROM_ENVIRONMENT,
        target: str = "cpu",
        *,
        strict: bool = False,
        record_misses: Path | None = None,
        batch_invariant: bool = False,
    ) -> None:
        self._open(Settings(read_bests(db), target, strict, record_misses, batch_invariant))

    def __getstate__(self) -> Settings:
        """Another process gets the records, and makes its own kernels."""
        return self._settings

    def _open(self, settings: Settings) -> None:
        self._settings, self._kernel_cache = settings, settings.kernel_cache()
        self._methods: dict[BaseOperator, Function] = {}

    __setstate__ = _open

    @uncompiled
    def kernel(self, workload: str | Workload) -> Kernel | RangeKernel:
        """The workload's kernel, compiled and loaded. It works for as long as it is held."""
        return self._kernel_cache.kernel(parse_workload(workload))

    def explain(self, workload: str | Workload) -> str:
        """Where the workload's config comes from, and why. Nothing is compiled."""
        return self._kernel_cache.explain(parse_workload(workload))

    def stats(self) -> dict[str, int]:
        """How many calls have run a tuned, a borrowed and a default kernel."""
        return {origin: self._kernel_cache.calls(origin) for origin in ORIGINS}

    def flush(self) -> None:
        """Write the misses now. That also happens every few seconds, and at exit."""
        if self._kernel_cache.misses:
            self._kernel_cache.misses.write()

    @uncompiled
    def __getattr__(self, name: str) -> Function:
        if not is_operator(name):
            raise AttributeError(unknown("operator", name, OPERATORS))
        method = self.__dict__[name] = self._method_of(operator_named(name))
        HOLDERS.add(self)  # so that it is forgotten if the name is defined again
        return method

    def __dir__(self) -> list[str]:
        return ["explain", "flush", "kernel", "stats", *(each.name for each in OPERATORS.values())]

    def _method_of(self, operator: BaseOperator) -> Function:
        if operator not in self._methods:
            self._methods[operator] = method_of(operator, self._kernel_cache)
        return self._methods[operator]
