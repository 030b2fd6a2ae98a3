"""Decides whether a kernel is right, against a reference that shares no code with the compiler."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np

from autotune.compiler.dtypes import Array
from autotune.compiler.operators.operator import Accuracy
from autotune.compiler.workload import Workload
from autotune.measure.memory import PoisonedOutput
from autotune.measure.probes import Probe, make_probes

# Sums are blocked, so their error stops growing with the length at about this many roundings.
MAX_ROUNDINGS = 512
FEW_ROUNDINGS = 8  # on terms of random sign, the roundings cancel as well
POISONS = (0xA5, 0x5A)  # in turn, so that no right answer can equal the poison every time


class Checker:
    def __init__(self, workload: Workload, seed: int = 0) -> None:
        self.workload, self.seed = workload, seed
        self.output = PoisonedOutput(workload.output)
        self.probes = make_probes(workload, seed)
        self.bounds = [self._bounds(probe) for probe in self.probes]
        self.checksums = self._checksums()

    def fault(self, kernel: Callable[..., object]) -> str | None:
        """What is wrong with `kernel(x, out=y)`, if anything."""
        found = next(filter(None, (self._try(kernel, n) for n in range(len(self.probes)))), None)
        if self._checksums() != self.checksums:
            for probe, fresh in zip(
                self.probes, make_probes(self.workload, self.seed), strict=True
            ):
                probe.array[...] = fresh.array
            return "it wrote to its input"
        return found

    def _try(self, kernel: Callable[..., object], number: int) -> str | None:
        probe, (low, high) = self.probes[number], self.bounds[number]
        self.output.poison(POISONS[number % len(POISONS)])
        with probe.applied() as array:
            kernel(array, out=self.output.array)
        if not self.output.guards_intact():
            return "it wrote outside its output"
        got = self.output.array.view(low.dtype)
        right = got == low if low is high else (low <= got) & (got <= high)
        if not right.all():
            right |= (got != got) & (low != low)
        if right.all():
            return None
        at = np.unravel_index(np.argmin(right), got.shape)
        expected = low[at] if low[at] == high[at] else f"{low[at]} to {high[at]}"
        return f"on {probe.name}, output {[*map(int, at)]} is {got[at]}, and should be {expected}"

    def _bounds(self, probe: Probe) -> tuple[Array, Array]:
        with probe.applied() as array:
            return bounds(self.workload, array, whole=probe.whole)

    def _checksums(self) -> list[int]:
        arrays = {id(probe.array): probe.array for probe in self.probes}.values()
        return [_checksum(array) for array in arrays]


def bounds(workload: Workload, array: Array, *, whole: bool = False) -> tuple[Array, Array]:
    """The lowest and the highest value that each output may have."""
    operator, dtype = workload.operator, workload.output.dtype
    with warnings.catch_warnings(action="ignore"):  # NaN and empty rows are here on purpose
        reference = operator.reference((array,), workload.options)
        if not dtype.is_float or operator.accuracy is Accuracy.EXACT:
            exact = reference.astype(dtype.stored.numpy)
            return exact, exact
        length = array.size // max(reference.size, 1)
        step = float(np.finfo(dtype.computed.numpy).eps)
        drift = length * float(np.finfo(np.float64).eps)  # of the reference itself
        if operator.accuracy is Accuracy.ROUNDED:
            share, scale = step * min(FEW_ROUNDINGS + length, MAX_ROUNDINGS) + drift, abs(reference)
        elif whole:
            share, scale = 2 * step, abs(reference)
        else:  # terms may cancel, so the error is relative to their magnitudes
            magnitudes = np.abs(array, dtype=np.float64 if array.dtype.kind in "biu" else None)
            share = step * FEW_ROUNDINGS + drift
            scale = operator.reference((magnitudes,), workload.options)
        margin = np.where(np.isfinite(reference), share * scale, 0)
        return np.array(reference - margin, dtype.numpy), np.array(reference + margin, dtype.numpy)


def _checksum(array: Array) -> int:
    raw = array.reshape(-1).view(np.uint8)
    odd = raw.size % 8  # the end of a fenced array is aligned, so the odd bytes come first
    return int(raw[odd:].view(np.uint64).sum()) + int(raw[:odd].sum())
