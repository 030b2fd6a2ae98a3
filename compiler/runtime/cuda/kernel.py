"""A workload compiled for a GPU, as a function of arrays."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import combinations
from typing import Any

import numpy as np

from autotune.compiler.codegen.binary import Binary
from autotune.compiler.codegen.pipeline import check_fits
from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.ir.dtypes import Array
from autotune.compiler.lowering import lower
from autotune.compiler.runtime.arrays import check_inputs, check_type
from autotune.compiler.runtime.cpu.loader import Call
from autotune.compiler.runtime.cuda.arrays import DeviceArray, device_array
from autotune.compiler.runtime.cuda.driver import Device, NoGpuError, current_ordinal, open_device
from autotune.compiler.runtime.cuda.launcher import Launchable, launcher_for
from autotune.compiler.runtime.cuda.repeats import Repeat, repeated_call
from autotune.compiler.runtime.frameworks import DYNAMO, is_compiling, uncompiled
from autotune.compiler.runtime.kernel import Kernel
from autotune.compiler.runtime.strides import refuse_self_overlap
from autotune.compiler.schedule.plan import Plan
from autotune.compiler.simulator.interpreter import simulate
from autotune.compiler.targets import Target
from autotune.compiler.workloads.workload import Workload


class CudaKernel(Kernel):
    """GPU arrays are used in place, on their device and the caller's stream, with no waiting.

    NumPy arrays are copied to `ordinal`, or else to the thread's current device, and back.
    """

    alignment = 1  # bytes that the code needs beyond an element's. Other arrays are copied

    def __init__(
        self,
        workload: Workload,
        binary: Binary,
        ordinal: int | None = None,
        sizes: Sequence[int] = (),
    ) -> None:
        super().__init__(workload, self._call_on_copies, sizes)
        self.binary, self._ordinal = binary, ordinal
        self._launchers: dict[int, Launchable] = {}
        with suppress(NoGpuError):  # building needs no GPU; calling says what is missing
            self._launcher(self._home())

    def __call__(self, *arrays: Any, out: Any = None, **scalars: float) -> Any:
        if DYNAMO in sys.modules and is_compiling():
            return uncompiled(self.__call__)(*arrays, out=out, **scalars)
        for repeat in self._repeats:
            numbers = _numbers(self._packed(scalars)) if scalars else self._numbers
            if (result := repeat(arrays, out, numbers)) is not None:
                self.usage.calls += 1
                return result
        return self._call_on_any(arrays, out, scalars)

    def _bind(self, workload: Workload, sizes: Sequence[int]) -> None:
        super()._bind(workload, sizes)
        self._numbers = _numbers(self._scalars)
        self._repeats: tuple[Repeat, ...] = ()
        self._served: set[tuple[type, int]] = set()  # the (library, device) of each of `_repeats`

    def _call_on_any(self, arrays: Sequence[Any], out: Any, scalars: dict[str, float]) -> Any:
        if out is None and (recorded := self._recorded(arrays, scalars)) is not None:
            return recorded
        outs = [] if out is None else self._each_out(out)
        given = [device_array(array) for array in (*arrays, *outs)]
        views = [view for view in given if view]
        if not views or len(arrays) != len(self.workload.inputs):
            return super().__call__(*arrays, out=out, **scalars)
        self.usage.calls += 1
        first, targets = views[0], views[len(arrays) :]
        if len(views) < len(given) or any(type(view) is not type(first) for view in views):
            raise InvalidTypeError("the arrays of one call, and out, must come from one library.")
        if any(view.ordinal != first.ordinal for view in views):
            raise InvalidValueError("the arrays of one call, and out, must be on one device.")
        check_inputs((view.type for view in views[: len(arrays)]), self.workload.inputs)
        for view, expected in zip(targets, self.workload.outputs, strict=False):
            check_type(view.type, expected, "out")
            if view.strides and not view.contiguous:
                refuse_self_overlap(expected, view.strides)
        if any(
            a.contiguous and b.contiguous and a.overlaps(b) for a, b in combinations(targets, 2)
        ):
            raise InvalidValueError("the arrays of out overlap each other.")
        strides = [None if view.contiguous else view.strides for view in views[: len(arrays)]]
        found = self.variants.find(self.workload.inputs, strides) if self.variants else None
        code, steps = found or (self, [None] * len(arrays))
        assert isinstance(code, CudaKernel)
        inputs = [
            v if self._takes(v) or own else v.packed() for v, own in zip(views, steps, strict=False)
        ]
        direct = targets and all(
            self._takes(t) and not any(map(t.overlaps, inputs)) for t in targets
        )
        results = targets if direct else [*map(first.empty, self.workload.outputs)]
        code._launch([*inputs, *results], self._packed(scalars) if scalars else self._scalars)
        for target, result in zip([] if direct else targets, results, strict=False):
            target.assign(result.array)
        returned = tuple(view.array for view in targets or results)
        if targets and first.mark_written:
            for each in returned:
                first.mark_written(each)
        self._prepare_repeat(first)
        return returned if self._several else returned[0]

    def _takes(self, view: DeviceArray) -> bool:
        return view.contiguous and not view.pointer % self.alignment

    def _prepare_repeat(self, like: DeviceArray) -> None:
        kind, arrays = (type(like), like.ordinal), (*self.workload.inputs, *self.workload.outputs)
        if kind not in self._served and all(array.elements for array in arrays):
            self._served.add(kind)
            launcher = self._launcher(like.ordinal)
            self._repeats += (repeated_call(self.workload, like, launcher, self.alignment),)

    def _launch(self, views: list[DeviceArray], scalars: tuple[Array, ...]) -> None:
        if any(view.pointer % view.type.dtype.size for view in views):
            raise InvalidValueError("a GPU array must be aligned to the size of its elements.")
        launcher, stream = self._launcher(views[-1].ordinal), views[-1].current_stream()
        launcher.launch([view.pointer for view in views], stream, _numbers(scalars))

    def _call_on_copies(self, *arguments: Array) -> bool:
        launcher, count = self._launcher(self._home()), len(self.workload.inputs)
        device, outputs = launcher.device, arguments[-self.binary.outputs :]
        inputs, scalars = arguments[:count], arguments[count : -self.binary.outputs]
        if any(np.may_share_memory(*pair) for pair in combinations(outputs, 2)):
            return False
        with device.current(), ExitStack() as held:
            pointers = [held.enter_context(device.memory(a.nbytes)) for a in inputs + outputs]
            for pointer, array in zip(pointers, inputs, strict=False):
                device.upload(pointer, array)
            launcher.launch(pointers, 0, _numbers(scalars))
            for pointer, array in zip(pointers[count:], outputs, strict=True):
                device.download(array, pointer)
        return True

    def _home(self) -> int:
        return current_ordinal() if self._ordinal is None else self._ordinal

    def _launcher(self, ordinal: int) -> Launchable:
        if ordinal not in self._launchers:
            self._launchers[ordinal] = self._load(open_device(ordinal))
        return self._launchers[ordinal]

    def _load(self, device: Device) -> Launchable:
        return launcher_for(device, self.binary)


def simulated(plan: Plan, target: Target) -> Call:
    check_fits(program := lower(plan), target)

    def call(*arrays: Array) -> bool:
        outputs = range(len(arrays) - len(program.outputs), len(arrays))
        if any(np.may_share_memory(arrays[n], other) for n in outputs for other in arrays[:n]):
            return False
        simulate(program, arrays)
        return True

    return call


def _numbers(scalars: Sequence[Array]) -> list[float]:
    return [number for array in scalars for number in array.tolist()]
