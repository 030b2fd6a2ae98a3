"""Decides whether a kernel is right, against a reference that shares no code with the compiler."""

from __future__ import annotations

import itertools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.ir.dtypes import Array
from autotune.compiler.workloads.workload import Workload
from autotune.measure.checker.bounds import Bounds, bounds
from autotune.measure.checker.coverage import Coverage
from autotune.measure.checker.inputs import InputGenerator, TestInput
from autotune.measure.checker.memory import PoisonedOutput

POISONS = (0xA5, 0x5A)  # alternated, so that no right answer equals the poison every time
THREADED_BYTES = 16 << 20  # from here, summing the inputs takes longer than starting threads

WROTE_TO_INPUT, OUTSIDE_OUTPUT = "it wrote to its input", "it wrote outside its output"

References = Sequence[Sequence[Array]]  # a user's reference results, for each test input


def poison_for(number: int) -> int:
    return POISONS[number % len(POISONS)]


class BaseChecker(ABC):
    """Runs a kernel on test inputs, and holds each output against its bounds."""

    workload: Workload
    outputs: list[PoisonedOutput]
    test_inputs: list[TestInput]
    bounds: list[list[Bounds]]  # for each test input and output
    checksums: list[int]
    fastest_run = math.inf  # the seconds of the last kernel's, if it ran on the host

    def fault(self, kernel: Callable[..., object]) -> str | None:
        """Describe what is wrong with `kernel(*inputs, out=y)`, or return None if it is right."""
        self.fastest_run = math.inf
        faults = (self._try(kernel, number) for number in range(len(self.test_inputs)))
        try:
            found = next(filter(None, faults), None)
        finally:  # a user's function may write and then raise
            wrote = self.restore_inputs()
        return WROTE_TO_INPUT if wrote else found

    def restore_inputs(self) -> bool:
        """Refill the test inputs if something wrote to them, and say whether it did."""
        if self._checksums() == self.checksums:
            return False
        self._fill_inputs()
        return True

    def wrong_element(self, number: int, place: int, result: Array) -> str | None:
        """Describe where output `place` is out of bounds on test input `number`, if anywhere."""
        wrong = outside(result, self.bounds[number][place])
        output = f"output {place} at" if self.workload.computation.several else "output"
        return wrong and f"on {self.test_inputs[number].name}, {output} {wrong}"

    @abstractmethod
    def _fill_inputs(self) -> None:
        """Give the test inputs their first values again."""

    def _try(self, kernel: Callable[..., object], number: int) -> str | None:
        test_input, several = self.test_inputs[number], self.workload.computation.several
        for output in self.outputs:
            output.poison(poison_for(number))
        results = tuple(output.array for output in self.outputs)
        with test_input.applied() as arrays:
            start = time.perf_counter()
            kernel(*arrays, out=results if several else results[0], **test_input.scalars)
            self.fastest_run = min(self.fastest_run, time.perf_counter() - start)
        if not all(output.guards_intact() for output in self.outputs):
            return OUTSIDE_OUTPUT
        faults = (self.wrong_element(number, *each) for each in enumerate(results))
        return next(filter(None, faults), None)

    def _checksums(self) -> list[int]:
        arrays = {
            id(array): array for test_input in self.test_inputs for array in test_input.arrays
        }.values()
        if sum(array.nbytes for array in arrays) < THREADED_BYTES:
            return [*map(_checksum, arrays)]
        with ThreadPoolExecutor(len(arrays)) as threads:
            return [*threads.map(_checksum, arrays)]


class Checker(BaseChecker):
    """For a definition, whose formula gives both the test inputs and the bounds."""

    def __init__(self, workload: Workload, seed: int = 0, references: References = ()) -> None:
        self.workload = workload
        self.outputs = [PoisonedOutput(output) for output in workload.outputs]
        self._generator = InputGenerator(workload.computation.formula, seed, special=not references)
        self.test_inputs, self.bounds = list[TestInput](), list[list[Bounds]]()
        self._choose_test_inputs(references)
        self.checksums = self._checksums()

    def _fill_inputs(self) -> None:
        for test_input in self.test_inputs:
            self._generator.fill(test_input.kind, test_input.arrays)

    def _choose_test_inputs(self, references: References) -> None:
        """Take the plain test inputs, then add fallbacks while a wrong kernel could still pass."""
        coverage = [Coverage(output) for output in self.workload.outputs]
        for group in itertools.chain([self._generator.plain()], self._generator.fallbacks()):
            was_started = any(own.is_started for own in coverage)
            given_results = (
                () if self.test_inputs else references
            )  # only the plain inputs have them
            found = []
            for test_input, given in itertools.zip_longest(group, given_results):
                with test_input.applied() as arrays:
                    found.append(bounds(self.workload, arrays, given or ()))
            improved = [[*map(Coverage.add, coverage, each)] for each in found]
            if not self.test_inputs or any(map(any, improved)):
                # Kernels are timed on the first test input, so it must not overflow everywhere.
                place = len(self.test_inputs) if was_started else 0
                self.test_inputs[place:place] = group
                self.bounds[place:place] = found
            if all(own.is_complete for own in coverage):
                return
        for place, own in enumerate(coverage):
            if at := own.unchecked():
                raise InvalidValueError(
                    f"{self.workload} cannot be checked: on every test input, rounding or overflow "
                    f"could give element {at[0]} of output {place} almost any value."
                )


def outside(result: Array, allowed: Bounds) -> str | None:
    """Describe the first element that is outside its bounds, if there is one."""
    low, high = allowed
    got = result.view(low.dtype) if result.dtype == bool else result.astype(low.dtype, copy=False)
    right = got == low if low is high else (low <= got) & (got <= high)
    if not right.all():
        right |= (got != got) & ((low != low) | ((low == -np.inf) & (high == np.inf)))
    if right.all():
        return None
    at = np.unravel_index(np.argmin(right), got.shape)
    expected = f"{low[at]} to {high[at]}" if low[at] < high[at] else low[at]
    return f"{[*map(int, at)]} is {got[at]}, and should be {expected}"


def _checksum(array: Array) -> int:
    raw = array.reshape(-1).view(np.uint8)
    odd = raw.size % 8  # a fenced array is aligned at its end, so odd bytes come first
    return int(raw[odd:].view(np.uint64).sum()) + int(raw[:odd].sum())
