"""Holding what a user's function is given, and what it returns, against its workload."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.compiler.errors import Error, InvalidTypeError, WrongResultError
from autotune.compiler.ir.dtypes import Array
from autotune.compiler.operators.operator import Options
from autotune.compiler.runtime.hosts import as_array
from autotune.compiler.workloads.workload import Workload


def each_result(result: Any, workload: Workload) -> dict[str, Any]:
    """The results in order, by the names that a message gives them."""
    several = workload.computation.several and isinstance(result, tuple | list)
    results = result if several else [result]
    if len(results) != len(workload.outputs):
        raise WrongResultError(
            f"the workload has {len(workload.outputs)} results, and it gave {len(results)}"
        )
    return {f"its result {n}" if several else "its result": own for n, own in enumerate(results)}


def as_outputs(result: Any, workload: Workload) -> dict[str, Array]:
    """The results, converted to the outputs' dtypes where that loses nothing but rounding."""
    found = {}
    for (name, given), output in zip(
        each_result(result, workload).items(), workload.outputs, strict=True
    ):
        if (array := as_numbers(given)) is None:
            raise WrongResultError(
                f"{name} is of type {type(given).__name__}, and should be an array of {output}"
            )
        if array.shape != output.shape:
            raise WrongResultError(
                f"{name} has the shape {list(array.shape)}, and should be {output}"
            )
        # A cast to an integer would hide a fraction, or a value that is out of range.
        with np.errstate(all="ignore"):
            found[name] = stored = array.astype(output.dtype.numpy, copy=False)
        if not output.dtype.is_float and not np.array_equal(stored, array):
            raise WrongResultError(f"{name} has {array.dtype} values that {output} cannot hold")
    return found


def as_numbers(result: object) -> Array | None:
    try:
        array = as_array(result)
    except (Error, TypeError, ValueError, RuntimeError):  # ragged, or a tensor that is elsewhere
        return None
    return array if np.can_cast(array.dtype, np.float64, "same_kind") else None


def check_arguments(workload: Workload, arrays: Sequence[Any], scalars: Options) -> None:
    if len(arrays) != len(workload.inputs) or not scalars.keys() <= workload.scalars.keys():
        names = "".join(f" and {name}=" for name in workload.scalars)
        raise InvalidTypeError(
            f"{workload} takes {len(workload.inputs)} array(s), and perhaps out={names}."
        )


def output_hint(workload: Workload) -> str:
    """For a kernel that is never right, whose author may have assumed other types."""
    types = ", ".join(map(str, workload.outputs))
    return f"\nIts reference gives {types}." if workload.is_extern else ""
