"""A kernel for ranges of sizes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.ir.extents import ROWS
from autotune.compiler.runtime.base import BaseKernel
from autotune.compiler.runtime.frameworks import DYNAMO, is_compiling, uncompiled
from autotune.compiler.runtime.hosts import as_array
from autotune.compiler.runtime.kernel import Kernel
from autotune.compiler.workloads.signatures import occurrences
from autotune.compiler.workloads.workload import Workload

KEPT_SIZES = 1024


class RangeKernel(BaseKernel):
    """Called like a `Kernel`. Each call takes its sizes from the shapes of its arrays."""

    def __init__(self, workload: Workload, for_sizes: Callable[..., Kernel]) -> None:
        """`for_sizes` takes a size for each symbol. It compiles nothing: it holds all the code."""
        self.workload, self._occurrences = workload, [*occurrences(workload.signature).values()]
        self.for_sizes = for_sizes
        self._axes = [(own.place, own.axis) for own in self._occurrences]
        self._for_extents = lru_cache(KEPT_SIZES)(
            lambda *own: for_sizes(*self._sizes(own)).__call__  # which spares a slot's lookup
        )

    def __call__(self, *arrays: Any, out: Any = None, **scalars: float) -> Any:
        if DYNAMO in sys.modules and is_compiling():
            return uncompiled(self.__call__)(*arrays, out=out, **scalars)
        try:
            if len(axes := self._axes) == 1:
                run = self._for_extents(arrays[axes[0][0]].shape[axes[0][1]])
            else:
                run = self._for_extents(*[arrays[place].shape[axis] for place, axis in axes])
        except (AttributeError, IndexError):
            run = self._for_extents(*(self._extent(arrays, *each) for each in self._axes))
        if scalars:
            return run(*arrays, out=out, **scalars)
        return run(*arrays) if out is None else run(*arrays, out=out)

    def _extent(self, arrays: Sequence[Any], place: int, axis: int) -> int:
        if len(arrays) <= place or len(shape := as_array(arrays[place]).shape) <= axis:
            raise InvalidTypeError(
                f"{self.workload} needs an array of at least {axis + 1} dimension(s) "
                f"as input {place + 1}."
            ) from None
        return int(shape[axis])

    def _sizes(self, extents: Sequence[int]) -> Iterator[int]:
        for symbol, own, n in zip(self.workload.symbols, self._occurrences, extents, strict=True):
            if (size := (int(n) - own.offset) // own.factor) not in symbol:
                found = f"{size} rows" if symbol.name == ROWS else f"{symbol} = {size}"
                raise InvalidValueError(f"the input has {found}, and this is {self.workload}.")
            yield size
