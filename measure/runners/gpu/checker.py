"""Checks kernels on the device, so that a right one needs only a few hundred bytes copied back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from autotune.compiler.codegen.pipeline import compile_program
from autotune.compiler.ir.definition import Definition, Input, compute, reduction
from autotune.compiler.ir.dtypes import Array, ArrayType, DType
from autotune.compiler.ir.expr import Expr, cast, equal, is_nan
from autotune.compiler.ir.reducers.folds import total
from autotune.compiler.lowering import lower
from autotune.compiler.runtime.cuda.driver import CudaError, Device
from autotune.compiler.runtime.cuda.launcher import Launchable
from autotune.compiler.targets.cuda import CudaTarget
from autotune.measure.checker.bounds import Bounds
from autotune.measure.checker.checker import OUTSIDE_OUTPUT, WROTE_TO_INPUT, BaseChecker, poison_for
from autotune.measure.checker.inputs import TestInput
from autotune.measure.checker.memory import GUARD_BYTES
from autotune.measure.runners.gpu.buffers import DeviceBuffer, LoadedKernel, Mirror
from autotune.search_space.built_in import template_for


class DeviceChecker:
    """Holds a device copy of the host checker's inputs and bounds, and gives the same verdicts."""

    def __init__(self, checker: BaseChecker, mirror: Mirror, target: CudaTarget) -> None:
        self._checker, self._mirror, self._device = checker, mirror, mirror.device
        self._sums = DeviceSums(self._device, target)
        self._outputs = [
            DeviceBuffer(self._device, output.nbytes + 2 * GUARD_BYTES)
            for output in checker.workload.outputs
        ]
        self._inputs = [*map(self._uploaded, checker.test_inputs)]
        self._bounds = [
            [*map(self._uploaded_bounds, each, checker.workload.outputs)] for each in checker.bounds
        ]
        with self._device.current():
            self._checksums = self._current_checksums()

    def fault(self, kernel: Launchable, scalars: Sequence[float]) -> str | None:
        """What is wrong with the kernel, if anything."""
        with self._device.current():
            faults = (self._try(kernel, scalars, number) for number in range(len(self._inputs)))
            try:
                found = next(filter(None, faults), None)
            except CudaError:
                raise
            except Exception:  # a user's function may write and then raise
                self._restore_inputs()
                raise
            return WROTE_TO_INPUT if self._restore_inputs() else found

    def _restore_inputs(self) -> bool:
        if self._current_checksums() == self._checksums:
            return False
        for test_input, copies in zip(self._checker.test_inputs, self._inputs, strict=True):
            with test_input.applied() as arrays:
                for copy, array in zip(copies, arrays, strict=True):
                    self._device.fill(copy.pointer, 0, copy.size)
                    self._device.upload(copy.pointer, array)
        return True

    def _try(self, kernel: Launchable, scalars: Sequence[float], number: int) -> str | None:
        poison, types = poison_for(number), self._checker.workload.outputs
        for output in self._outputs:
            self._device.fill(output.pointer, poison, output.size)
        results = [output.pointer + GUARD_BYTES for output in self._outputs]
        scalars = [*self._checker.test_inputs[number].scalars.values()] or scalars
        kernel.launch([*(copy.pointer for copy in self._inputs[number]), *results], 0, scalars)
        zone = np.empty(GUARD_BYTES, np.uint8)
        for result, own in zip(results, types, strict=True):
            for start in (result - GUARD_BYTES, result + own.nbytes):
                self._device.download(zone, start)
                if (zone != poison).any():
                    return OUTSIDE_OUTPUT
        for place, (result, own) in enumerate(zip(results, types, strict=True)):
            # Count the right elements, not the wrong ones, so that a count that never ran fails.
            if self._sums.within(own, result, *self._bounds[number][place]) != own.elements:
                self._device.download(found := self._checker.outputs[place].array, result)
                if wrong := self._checker.wrong_element(number, place, found):
                    return wrong
        return None

    def _uploaded(self, test_input: TestInput) -> list[DeviceBuffer]:
        modified = {id(edge_case.array) for edge_case in test_input.edge_cases}
        with test_input.applied() as arrays:
            return [
                DeviceBuffer.of(self._device, a) if id(a) in modified else self._mirror.copy_of(a)
                for a in arrays
            ]

    def _uploaded_bounds(self, bounds: Bounds, output: ArrayType) -> tuple[DeviceBuffer, ...]:
        def copy_of(bound: Array) -> DeviceBuffer:
            whole = np.broadcast_to(bound, output.shape)
            return DeviceBuffer.of(self._device, np.asarray(whole, output.dtype.computed.numpy))

        low, high = bounds
        return (exact := copy_of(low), exact) if low is high else (copy_of(low), copy_of(high))

    def _current_checksums(self) -> list[int]:
        copies = dict.fromkeys(copy for each in self._inputs for copy in each)
        return [*map(self._sums.checksum, copies)]


class DeviceSums:
    """Sums over whole arrays on the device. Each kind and size is compiled at its first use."""

    def __init__(self, device: Device, target: CudaTarget) -> None:
        self._device, self._target = device, target
        self._result = DeviceBuffer(self._device, DType.u64.size)
        self._kernels: dict[object, LoadedKernel] = {}

    def checksum(self, buffer: DeviceBuffer) -> int:
        words = buffer.size // DType.u64.size
        return self._sum(_itself, (DType.u64,), words, [buffer.pointer])

    def within(self, output: ArrayType, result: int, low: DeviceBuffer, high: DeviceBuffer) -> int:
        """How many elements of a result are within their bounds."""
        dtypes = (output.dtype.stored, output.dtype.computed, output.dtype.computed)
        return self._sum(_is_within, dtypes, output.elements, [result, low.pointer, high.pointer])

    def _sum(
        self, term: Callable[..., Expr], dtypes: tuple[DType, ...], length: int, pointers: list[int]
    ) -> int:
        if not length:
            return 0
        if (key := (term, dtypes, length)) not in self._kernels:
            template = template_for(_sum_of(term, dtypes, length), self._target)
            program = lower(template.plan(template.space.default))
            self._kernels[key] = LoadedKernel(self._device, compile_program(program, self._target))
        self._device.fill(self._result.pointer, 0, self._result.size)
        self._kernels[key].launch([*pointers, self._result.pointer])
        self._device.download(found := np.empty(1, np.uint64), self._result.pointer)
        return int(found[0])


def _sum_of(term: Callable[..., Expr], dtypes: Sequence[DType], length: int) -> Definition:
    arrays = tuple(Input(f"x{n}", ArrayType(dtype, (length,))) for n, dtype in enumerate(dtypes))
    terms = reduction(
        "T",
        [1],
        [length],
        total(DType.u64),
        lambda _, k: (cast(term(*(array[k] for array in arrays)), DType.u64),),
    )
    return Definition(arrays, (compute("checked", [1], terms.__getitem__),))


def _itself(word: Expr) -> Expr:
    return word


def _is_within(result: Expr, low: Expr, high: Expr) -> Expr:
    """The test of `checker.outside`, as an expression."""
    got = cast(result, low.dtype)
    between = (low <= got) & (got <= high)
    if not got.dtype.is_float:
        return between
    return between | (is_nan(got) & (is_nan(low) | (equal(low, -math.inf) & equal(high, math.inf))))
