"""The kernels that a library has in memory: a bounded number, which share code where they can."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from autotune.applying.dispatch import ORIGINS, Choice, Dispatch
from autotune.applying.layouts import Permutation, Transposition
from autotune.applying.varying import VaryingExtents
from autotune.compiler.errors import InvalidValueError, NotTunedError, ScheduleError
from autotune.compiler.ir.extents import evaluated
from autotune.compiler.runtime.base import Usage
from autotune.compiler.runtime.cpu.loader import compiling
from autotune.compiler.runtime.kernel import Kernel
from autotune.compiler.runtime.ranged import RangeKernel
from autotune.compiler.schedule.plan import Strides
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workloads.buckets import bucket_ranges, buckets, called_at, rows_per_row
from autotune.compiler.workloads.workload import Workload
from autotune.db.records import Best, config_text
from autotune.kernels import make_kernel

if TYPE_CHECKING:
    from autotune.applying.misses import Misses

MAX_ENTRIES = 4096  # a shape takes one, and one more for each way in which it is called

Value = TypeVar("Value")


class KernelCache:
    def __init__(
        self,
        records: Iterable[Best],
        target: Target,
        *,
        strict: bool = False,
        invariant: bool = False,
        cache: str | None = None,
    ) -> None:
        self.dispatch = Dispatch(records, target, cache)
        self._strict, self._invariant = strict, invariant
        self.on_gpu = not isinstance(target, CpuTarget) and not target.simulated
        self.seen: dict[Hashable, Any] = {}
        self.misses: Misses | None = None
        self._varying = VaryingExtents()
        self._codes: WeakValueDictionary[Hashable, Kernel] = WeakValueDictionary()
        self._shared = {origin: Usage() for origin in ORIGINS}
        # Each miss's counter, and the count that it had before this cache first used it.
        self._own: dict[tuple[str, str], tuple[Usage, int]] = {}

    def remember(self, key: Hashable, value: Value) -> Value:
        with compiling:
            if len(self.seen) >= MAX_ENTRIES:  # the oldest comes back from disk if it is needed
                del self.seen[next(iter(self.seen))]
            self.seen[key] = value
        return value

    def kernel(self, workload: Workload) -> Kernel | RangeKernel:
        found: Kernel | RangeKernel | None = self.seen.get(workload)
        if found is None and workload.is_extern:  # a check may take seconds, so it holds no lock
            found = self.remember(workload, self._extern(workload))
        if found is None:
            with compiling:
                make = self._ranged if workload.symbols else self._sized
                found = self.seen.get(workload) or self.remember(workload, make(workload))
        return found

    def runner(self, workload: Workload, strides: Sequence[Strides]) -> Callable[..., Any]:
        """The function for a call with these strides.

        A transposed call runs as another workload, unless `strict` or `batch_invariant` forbids
        that.
        """
        moved = Permutation.of(workload, strides[0]) or Transposition.of(workload, strides)
        moved = None if self._invariant else moved
        if moved and self._strict and self._choose(moved.workload).origin != "tuned":
            moved = moved if self._choose(workload).origin != "tuned" else None
        return (
            moved.around(self._called(moved.workload)) if moved else self._called(workload).__call__
        )

    def _called(self, workload: Workload) -> Kernel | RangeKernel:
        """A call's kernel. If one extent keeps changing, its untuned sizes share their bucket's."""
        if workload in self.seen or workload.is_extern or self._strict or self._invariant:
            return self.kernel(workload)
        with compiling:
            ranged, size = self._varying.range_for(workload) or (None, 0)
        if not ranged or (ranged.rows and self._choose(workload).sizes):
            return self.kernel(workload)
        if self.dispatch.has_records and self._choose(workload).origin == "tuned":
            return self.kernel(workload)
        with suppress(ScheduleError):  # a user's template may need the size
            kernel = self.kernel(ranged)
            assert isinstance(kernel, RangeKernel)
            return kernel.for_sizes(size)
        return self.kernel(workload)

    def explain(self, workload: Workload) -> str:
        if not workload.symbols:
            return f"{(choice := self._choose(workload)).origin}: {choice.reason}"
        return "\n".join(
            f"{part.call}: {c.origin}: {c.reason}" for part, c in self.choices(workload)
        )

    def choices(self, workload: Workload) -> list[tuple[Workload, Choice]]:
        """The choice for each bucket of the workload's range."""
        return [(part, self._choose(part)) for part in buckets(workload, whole=self._invariant)]

    def settled(
        self, workload: Workload, use: Callable[[Choice], Value], *, sized: bool = False
    ) -> tuple[Choice, Value]:
        """Return the workload's choice, and the result of `use` on it.

        The code is specialised to this number of rows if the schedule needs that, as a user's
        template may. With `sized` it is specialised too, unless there is a record for a range.
        """
        choice = self.allowed(workload, self._choose(workload))
        fixed = self._invariant or workload.symbols or not choice.sizes
        try:
            if fixed or not sized or choice.origin == "tuned":
                return choice, use(choice)
        except ScheduleError:
            if fixed:
                raise
        choice = self.allowed(workload, self.dispatch.choose(workload, sized=True))
        return choice, use(choice)

    def allowed(self, workload: Workload, choice: Choice) -> Choice:
        if self._strict and choice.origin != "tuned":
            self._usage(workload, choice.origin)
            raise NotTunedError(f"{workload} has no exact record: {choice.reason}.")
        return choice

    def calls(self, origin: str) -> int:
        own = (
            usage.calls - before
            for key, (usage, before) in self._own.copy().items()
            if key[1] == origin
        )
        return self._shared[origin].calls + sum(own)

    def _choose(self, workload: Workload) -> Choice:
        if self._invariant and workload.is_extern:
            raise InvalidValueError(
                f"batch_invariant cannot hold for {workload.name}, which has its own source."
            )
        if self._invariant:
            return self.dispatch.choose_invariant(workload)
        return self.dispatch.choose(workload)

    def _sized(self, workload: Workload) -> Kernel:
        choice, code = self.settled(workload, self._code)
        kernel = self._bound(code, workload, choice.sizes, choice)
        kernel.usage = self._usage(workload, choice.origin)
        return kernel

    def _extern(self, workload: Workload) -> Any:
        from autotune.applying.extern import extern_kernel

        choice = self.allowed(workload, self._choose(workload))
        choice, kernel = extern_kernel(choice, self.dispatch.target)
        kernel.origin, kernel.reason = choice.origin, choice.reason
        kernel.usage = self._usage(workload, choice.origin)
        return kernel

    def served(self, workload: Workload) -> list[tuple[tuple[int, ...], Choice]]:
        """For each bucket of a range, its largest sizes and its choice, in the range's own terms.

        A call belongs to the first bucket whose sizes are all large enough.
        """
        step, found = rows_per_row(workload), []
        whole = [tuple((own.low * step, own.high * step) for own in workload.symbols)]
        ranges = whole if self._invariant else bucket_ranges(workload)
        for ends, (part, choice) in zip(ranges, self.choices(workload), strict=True):
            pairs = zip(workload.symbols, ends, strict=True)
            free = [symbol.extent * step for symbol, (low, high) in pairs if low < high]
            values = dict(zip(part.symbols, free, strict=True))
            sizes = tuple(evaluated(size, values) for size in choice.sizes)
            choice = replace(self.allowed(part, choice), sizes=sizes)
            found.append((tuple(high // step for _, high in ends), choice))
        return found

    def _ranged(self, workload: Workload) -> RangeKernel:
        choices = self.served(workload)
        parts = [(highs, choice, self._code(choice)) for highs, choice in choices]

        def for_sizes(*sizes: int) -> Kernel:
            _, choice, code = next(own for own in parts if all(map(operator.le, sizes, own[0])))
            values = dict(zip(workload.symbols, sizes, strict=True))
            own = [evaluated(size, values) for size in choice.sizes]
            kernel = self._bound(code, sized := called_at(workload, *sizes), own, choice)
            # A night merges the misses of rows into buckets. It cannot guess at other ranges.
            kernel.usage = self._usage(sized if workload.rows else choice.workload, choice.origin)
            kernel.whole = workload
            return kernel

        kernel = RangeKernel(workload, for_sizes)
        worst = max((choice for _, choice in choices), key=lambda each: ORIGINS.index(each.origin))
        kernel.origin, kernel.reason, kernel.kernel_for = worst.origin, worst.reason, self.kernel
        return kernel

    def _code(self, choice: Choice) -> Kernel:
        key = (choice.workload.key, config_text(choice.config), choice.most)
        if (code := self._codes.get(key)) is None:
            code = make_kernel(choice.workload, choice.plan(), self.dispatch.target, keep=True)
            self._codes[key] = code
        return code

    def _bound(
        self, code: Kernel, workload: Workload, sizes: Sequence[int], choice: Choice
    ) -> Kernel:
        kernel = code.for_workload(workload, *sizes)
        kernel.origin, kernel.reason, kernel.kernel_for = choice.origin, choice.reason, self.kernel
        return kernel

    def _usage(self, workload: Workload, origin: str) -> Usage:
        text, target = str(workload.call), self.dispatch.target.key
        if self.misses and origin != "tuned" and (own := self.misses.counter(text, target, origin)):
            return self._own.setdefault((text, origin), (own, own.calls))[0]
        return self._shared[origin]
