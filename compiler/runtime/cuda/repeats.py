"""The fast path for calls on GPU arrays: a few microseconds, once a first call has set it up."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

from autotune.compiler.runtime.cpu.loader import native_function
from autotune.compiler.runtime.cuda.arrays import DeviceArray
from autotune.compiler.runtime.cuda.launcher import Launchable
from autotune.compiler.workloads.workload import Workload

# (inputs, out, scalars) -> the result. It returns None, having done nothing, unless the arrays have
# exactly the types and the layout that the code needs.
Repeat = Callable[[tuple[Any, ...], Any, Sequence[float]], Any]


def repeated_call(
    workload: Workload, like: DeviceArray, launcher: Launchable, alignment: int
) -> Repeat:
    """For contiguous arrays of the library and the device of `like`."""
    types, count = (*workload.inputs, *workload.outputs), len(workload.inputs)
    getters = [like.address_getter(array) for array in types]
    makers = [like.maker(array) for array in workload.outputs]
    stream, mark_written, launch = like.current_stream, like.mark_written, launcher.launch
    several, call, is_recorded = workload.computation.several, operator.call, like.is_recorded
    # An output must overlap no array before it. Inputs may overlap each other.
    spans = (
        struct.pack(
            "qqq", array.nbytes, max(array.dtype.size, alignment), place if place >= count else 0
        )
        for place, array in enumerate(types)
    )
    usable = native_function("usable_method", b"".join(spans))

    def repeat(arrays: tuple[Any, ...], out: Any, scalars: Sequence[float]) -> Any:
        if len(arrays) != count or (is_recorded and is_recorded()):
            return None
        outs: tuple[Any, ...] = ()
        if out is not None:
            if several and (type(out) is not tuple or len(out) != len(makers)):
                return None
            outs = out if several else (out,)
        addresses = [*map(call, getters, arrays + outs)]
        if not usable(*addresses):
            return None
        if out is None:
            results = []
            for make in makers:
                result, address = make(arrays[0])
                results.append(result)
                addresses.append(address)
            out = tuple(results) if several else results[0]
        launch(addresses, stream(), scalars)
        if mark_written:
            for each in outs:
                mark_written(each)
        return out

    return repeat
