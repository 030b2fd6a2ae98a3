"""Applying records: operators with NumPy's signatures that run the best known kernel."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from autotune.compiler.cuda.arrays import device_array
from autotune.compiler.dtypes import ArrayType
from autotune.compiler.errors import unknown
from autotune.compiler.operators import OPERATORS
from autotune.compiler.pipeline import build_kernel
from autotune.compiler.runtime.kernel import Kernel, as_array
from autotune.compiler.targets import resolve_target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workload import Workload, parse_workload
from autotune.db.records import Best
from autotune.records import Path, choose, read_bests
from autotune.search_space.templates import template_for

_FROM_ENVIRONMENT: Any = object()


class Library:
    """The records of a database as they were when it was opened.

    `Library()` reads the file that AUTOTUNE_DB names, if it is set; `Library(None)` has no records.
    Each operator is a method: `library.argmax(x, axis=1)`.
    """

    def __init__(self, db: Path | None = _FROM_ENVIRONMENT, target: str = "cpu") -> None:
        self._target = resolve_target(target, runs=True)
        self._on_gpu = not isinstance(self._target, CpuTarget) and not self._target.simulated
        if db is _FROM_ENVIRONMENT:
            db = os.environ.get("AUTOTUNE_DB") or None
        self._records: dict[str, list[Best]] = defaultdict(list)
        for record in read_bests(db):
            self._records[record.key.workload].append(record)
        self._kernels: dict[Workload, Kernel] = {}

    def kernel(self, workload: str | Workload) -> Kernel:
        """The workload's kernel, compiled on first use. See its `origin` and `reason`."""
        parsed = parse_workload(workload)
        if parsed not in self._kernels:
            template = template_for(parsed.definition, self._target)
            choice = choose(self._records.get(parsed.key, ()), parsed, self._target, template)
            kernel = build_kernel(parsed, template.plan(choice.config), self._target)
            kernel.origin, kernel.reason = choice.origin, choice.reason
            self._kernels.setdefault(parsed, kernel)
        return self._kernels[parsed]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in OPERATORS:
            raise AttributeError(unknown("operator", name, OPERATORS))
        return self.__dict__.setdefault(name, self._method(name))  # type: ignore[no-any-return]

    def __dir__(self) -> list[str]:
        return ["kernel", *OPERATORS]

    def _method(self, name: str) -> Callable[..., Any]:
        seen: dict[tuple[object, ...], Kernel] = {}

        def method(a: Any, axis: Any = None, *, out: Any = None, **options: Any) -> Any:
            view = device_array(a) if self._on_gpu else None
            array = a if view or type(a) is np.ndarray else as_array(a)
            # The text of the arguments, since 1, 1.0 and True are equal keys but not equal axes.
            plain = not options and (axis is None or type(axis) is int)
            call = (array.shape, array.dtype, axis if plain else repr((axis, options)))
            kernel = seen.get(call)
            if kernel is None:
                given = view.type if view else ArrayType.of(array)
                workload = Workload.of(name, [given], {"axis": axis, **options})
                kernel = seen[call] = self.kernel(workload)
            return kernel(array, out=out)

        method.__name__ = method.__qualname__ = name
        method.__doc__ = f"As numpy.{name}."
        return method
