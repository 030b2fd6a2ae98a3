"""A workload compiled for a GPU, as a function of arrays."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from typing import Any

from autotune.compiler.binary import Binary
from autotune.compiler.cuda.arrays import DeviceArray, device_array
from autotune.compiler.cuda.driver import NoGpuError, current_ordinal, open_device
from autotune.compiler.cuda.launcher import Launcher, launcher_for
from autotune.compiler.dtypes import Array
from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.runtime.kernel import Kernel, check_type
from autotune.compiler.workload import Workload


class CudaKernel(Kernel):
    """GPU arrays are used in place, on their device and the caller's stream, with no waiting.

    NumPy arrays are copied to `ordinal`, or else to the thread's current device, and back.
    """

    def __init__(self, workload: Workload, binary: Binary, ordinal: int | None = None) -> None:
        super().__init__(workload, self._call_on_copies)
        self.binary, self._ordinal = binary, ordinal
        self._launchers: dict[int, Launcher] = {}
        with suppress(NoGpuError):  # building needs no GPU; calling says what is missing
            self._launcher(self._home())

    def __call__(self, *arrays: Any, out: Any = None) -> Any:
        given = [device_array(array) for array in (*arrays, *([] if out is None else [out]))]
        views = [view for view in given if view]
        if not views or len(arrays) != len(self.workload.inputs):
            return super().__call__(*arrays, out=out)
        first = views[0]
        if len(views) < len(given) or any(type(view) is not type(first) for view in views):
            raise InvalidTypeError("the arrays of one call, and out, must come from one library.")
        if any(view.ordinal != first.ordinal for view in views):
            raise InvalidValueError("the arrays of one call, and out, must be on one device.")
        for view, expected in zip(views, self.workload.inputs, strict=False):
            check_type(view.type, expected, "the input")
        inputs = [v if v.contiguous else _view(v.packed()) for v in views[: len(arrays)]]
        target = None if out is None else views[-1]
        if target:
            check_type(target.type, self.workload.output, "out")
        if target and target.contiguous and not any(map(target.overlaps, inputs)):
            return self._launch(inputs, target)
        result = self._launch(inputs, _view(first.empty(self.workload.output)))
        if target:
            target.assign(result)
        return result if out is None else out

    def _launch(self, inputs: list[DeviceArray], output: DeviceArray) -> Any:
        views, stream = [*inputs, output], output.stream()
        if any(view.pointer % view.type.dtype.size for view in views):
            raise InvalidValueError("a GPU array must be aligned to the size of its elements.")
        launcher = self._launcher(output.ordinal)
        with launcher.device.current():
            launcher.launch([view.pointer for view in views], stream)
        return output.array

    def _call_on_copies(self, *arrays: Array) -> bool:
        launcher = self._launcher(self._home())
        device = launcher.device
        with device.current(), ExitStack() as held:
            pointers = [held.enter_context(device.memory(array.nbytes)) for array in arrays]
            for pointer, array in zip(pointers, arrays[:-1], strict=False):
                device.upload(pointer, array)
            launcher.launch(pointers)
            device.download(arrays[-1], pointers[-1])
        return True

    def _home(self) -> int:
        return current_ordinal() if self._ordinal is None else self._ordinal

    def _launcher(self, ordinal: int) -> Launcher:
        if ordinal not in self._launchers:
            device = open_device(ordinal)
            if device.architecture < self.binary.architecture:
                raise NoGpuError(
                    f"this kernel is for sm_{self.binary.architecture}, and GPU {ordinal} is "
                    f"sm_{device.architecture}. Build it for 'cuda:sm_{device.architecture}'."
                )
            with device.current():
                self._launchers[ordinal] = launcher_for(device, self.binary)
        return self._launchers[ordinal]


def _view(array: object) -> DeviceArray:
    view = device_array(array)
    assert view
    return view
