"""A kernel with its constant inputs given."""

from collections.abc import Callable, Sequence
from typing import Any

from autotune.compiler.dtypes import ArrayType
from autotune.compiler.errors import InvalidTypeError
from autotune.compiler.runtime.arrays import check_type
from autotune.compiler.runtime.hosts import as_array
from autotune.compiler.runtime.packing import frozen
from autotune.compiler.workload import Workload


def bound(
    kernel: Callable[..., Any], workload: Workload, constants: Sequence[Any]
) -> Callable[..., Any]:
    """The kernel as a function of its other arrays. Constants on a GPU are used where they lie."""
    if len(constants) != len(workload.constants):
        raise InvalidTypeError(
            f"{workload} has {len(workload.constants)} constant(s), not {len(constants)}. Mark "
            "each in the workload, as in matmul(f32[8,64], const(f32[64,64]))."
        )
    held = dict(zip(workload.constants, constants, strict=True))
    for place, constant in held.items():
        if not hasattr(constant, "__cuda_array_interface__"):
            held[place] = frozen(as_array(constant))
            check_type(ArrayType.of(held[place]), workload.inputs[place], "the constant")
    count = len(workload.inputs) - len(held)

    def call(*arrays: Any, out: Any = None, **scalars: float) -> Any:
        if len(arrays) != count:
            raise InvalidTypeError(f"{workload} is bound, and takes {count} array(s).")
        given = list(arrays)
        for place, constant in held.items():
            given.insert(place, constant)
        return kernel(*given, out=out, **scalars)

    return call
