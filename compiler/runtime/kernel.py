"""A compiled workload as a function of arrays."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import BuiltinFunctionType
from typing import Any, Self

import numpy as np

from autotune.compiler.errors import (
    InvalidTypeError,
    InvalidValueError,
    OutOfMemoryError,
    OutOfRangeError,
    unknown,
)
from autotune.compiler.ir.dtypes import Array, ArrayType
from autotune.compiler.runtime.arrays import check_inputs, check_type, maker_of
from autotune.compiler.runtime.base import BaseKernel, Usage
from autotune.compiler.runtime.cpu.loader import Call, conformity
from autotune.compiler.runtime.frameworks import (
    DYNAMO,
    DirectCall,
    adapter_for,
    is_compiling,
    uncompiled,
)
from autotune.compiler.runtime.hosts import on_arrays
from autotune.compiler.runtime.strides import Variants, refuse_self_overlap, spanned
from autotune.compiler.workloads.workload import Workload


class Kernel(BaseKernel):
    """`kernel(x)` returns the result, and `kernel(x, out=y)` writes it to `y`.

    Several results are a tuple, and so is their `out`. Float arguments may be given by name.
    """

    guard: Callable[..., Any] | None = None  # true if the arrays hold an index out of range
    variants: Variants[Kernel] | None = None

    def __init__(self, workload: Workload, call: Call, sizes: Sequence[int] = ()) -> None:
        """`sizes` are the values of the code's symbols, if it has dynamic extents."""
        self._call, self.usage = call, Usage()
        self._native = isinstance(call, BuiltinFunctionType)  # native code also takes addresses
        self._bind(workload, sizes)

    def for_workload(self, workload: Workload, *sizes: int) -> Self:
        """The same code, for a workload with other floats, shapes or sizes of its symbols."""
        twin = copy.copy(self)
        twin._bind(workload, sizes)
        twin._source = self
        return twin

    def __call__(self, *arrays: Any, out: Any = None, **scalars: float) -> Any:
        if DYNAMO in sys.modules and is_compiling():
            return uncompiled(self.__call__)(*arrays, out=out, **scalars)
        self.usage.calls += 1
        try:
            if not (scalars or self._several or self.guard):
                if out is not None:
                    if self._all_conform(*arrays, out) and self._call(*arrays, *self._usual, out):
                        return out
                elif self._conform(*arrays):
                    result = self._makers[0]()
                    self._call(*arrays, *self._usual, result)
                    return result if result.ndim else result[()]
            packed = self._packed(scalars) if scalars else self._scalars
            return self._call_carefully(arrays, out, packed, scalars)
        except MemoryError as error:
            raise OutOfMemoryError.of(error, self.workload) from None

    def _bind(self, workload: Workload, sizes: Sequence[int]) -> None:
        self.workload, self._several = workload, workload.computation.several
        self._source: Kernel | None = None  # held, so that a cache can tell that it is in use
        self._on_tensors: DirectCall | None = None
        self._conform = conformity(workload.inputs)
        self._all_conform = conformity(workload.inputs, workload.outputs)
        self._makers = [*map(maker_of, workload.outputs)]
        self._floats, self._sizes = workload.scalars, (np.array(sizes, np.int64),) if sizes else ()
        self._scalars = self._packed({})
        self._usual = [a.ctypes.data if self._native else a for a in self._scalars]

    def _call_carefully(
        self,
        arrays: Sequence[Any],
        out: Any,
        scalars: tuple[Array, ...],
        named: Mapping[str, float],
    ) -> Any:
        if len(arrays) != len(self.workload.inputs):
            raise InvalidTypeError(
                f"{self.workload} takes {len(self.workload.inputs)} array(s) and perhaps out=, "
                f"not {len(arrays)} positional arguments."
            )
        if type(out) in (np.ndarray, type(None)) and self._conform(*arrays):
            return self._run(scalars, arrays, out)
        can_be_direct = out is None and not self.guard and self._native
        if can_be_direct and (adapter := adapter_for(type(arrays[0]))):
            self._on_tensors = self._on_tensors or adapter.direct_call(self.workload)
            if results := self._on_tensors(self._call, arrays, scalars):
                return tuple(results) if self._several else results[0]
        if out is None and (found := self._recorded(arrays, named)) is not None:
            self.usage.calls -= 1  # it has been called again
            return found
        return on_arrays(partial(self._run, scalars), arrays, out)

    def _run(self, scalars: tuple[Array, ...], arrays: Sequence[Array], out: Any) -> Any:
        outs = None if out is None else self._each_out(out)
        call, inputs = (self._call, arrays) if self._conform(*arrays) else self._fitted(arrays)
        if self.guard and self.guard(*inputs, *scalars):
            raise OutOfRangeError(
                f"{self.workload}: an index that comes from the data is negative, or beyond its "
                "axis. Where that is meant, read with x.get(i, j, fill=0); for a scatter, clip the "
                "index and give the identity as its value."
            )
        if outs is not None:
            direct = self._all_conform(*arrays, *outs) or self._check_outs(outs)
            if direct and call(*inputs, *scalars, *outs):
                return tuple(outs) if self._several else out
            self._check_outs(outs)
        results = [make() for make in self._makers]
        call(*inputs, *scalars, *results)
        for target, result in zip(outs or (), results, strict=False):  # strided, or overlapping
            target[...] = result
        found = outs or [result if result.ndim else result[()] for result in results]
        return tuple(found) if self._several else found[0]

    def _fitted(self, arrays: Sequence[Array]) -> tuple[Call, Sequence[Array]]:
        """The code for these arrays' strides, and the arrays; copied where no code fits them."""
        types = self.workload.inputs
        check_inputs(map(ArrayType.of, arrays), types)
        strides = [
            None if a.flags.c_contiguous or not a.dtype.isnative else a.strides for a in arrays
        ]
        found = self.variants.find(types, strides) if self.variants else None
        kernel, steps = found or (self, [None] * len(arrays))
        return kernel._call, [
            spanned(array) if own else np.asarray(array, expected.dtype.numpy, order="C")
            for array, expected, own in zip(arrays, types, steps, strict=True)
        ]

    def _each_out(self, out: Any) -> Sequence[Any]:
        count = len(self.workload.outputs)
        if self._several and not (isinstance(out, tuple | list) and len(out) == count):
            raise InvalidTypeError(f"out must be a tuple of {count} arrays.")
        return out if self._several else [out]

    def _check_outs(self, outs: Sequence[Any]) -> bool:
        """Validate the output arrays. Returns whether the code can write to them directly."""
        for place, (out, expected) in enumerate(zip(outs, self.workload.outputs, strict=True)):
            if not isinstance(out, np.ndarray):
                raise InvalidTypeError(
                    f"out must be a NumPy array or a tensor, not {type(out).__name__}."
                )
            check_type(ArrayType.of(out), expected, "out")
            if not out.flags.writeable:
                raise InvalidValueError("out is read-only.")
            refuse_self_overlap(expected, out.strides)
            if any(np.shares_memory(out, other) for other in outs[:place]):
                raise InvalidValueError("the arrays of out overlap each other.")
        return all(
            type(o) is np.ndarray and o.flags.c_contiguous and o.dtype.isnative for o in outs
        )

    def _packed(self, given: Mapping[str, Any]) -> tuple[Array, ...]:
        """The call's float arguments as one more array, if it has any; and then its sizes."""
        for name, value in given.items():
            if name not in self._floats:
                raise InvalidTypeError(
                    f"{self.workload}: {unknown('argument', name, ['out', *self._floats])}"
                )
            if not isinstance(value, int | float | np.integer | np.floating):
                raise InvalidTypeError(f"{self.workload}: {name} is a number, not {value!r}.")
        values = [*{**self._floats, **given}.values()]
        return (np.array(values, np.float64), *self._sizes) if values else self._sizes
