"""The inputs that a user's kernel is checked on, and the results that its reference allows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autotune.compiler.errors import Error, InvalidTypeError, InvalidValueError, WrongResultError
from autotune.compiler.ir.dtypes import Array, ArrayType, DType
from autotune.compiler.ir.source_locations import at_users_line
from autotune.compiler.operators.operator import Inputs, Options
from autotune.compiler.runtime.arrays import check_type
from autotune.compiler.workloads.workload import Workload
from autotune.extern.callbacks import call_back
from autotune.extern.draws import POSITIVE, SIGNED, Kind, Ranges, data_range, drawn
from autotune.extern.results import as_numbers, as_outputs

# By the coarsest float of a call. Each passes a plain loop that sums millions of terms, or a
# result that is rounded a few times, and fails one that drops a term of a million.
RTOL = {DType.bf16: 3e-2, DType.f16: 5e-3, DType.f32: 1e-4, DType.f64: 1e-10}
SAMPLE = 4096  # results that their typical size is taken from


@dataclass(frozen=True)
class Example:
    """The inputs of one call, and for each output the lowest and the highest right values."""

    name: str
    arrays: Sequence[Array]
    scalars: Options  # the call's floats
    bounds: Sequence[tuple[Array, Array]]


@dataclass(frozen=True)
class Reference:
    """How a user has asked for their kernel to be checked."""

    function: Callable[..., Any]
    inputs: Callable[..., Any] | None = None  # makes valid arrays from random ones
    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        if not callable(self.function) or not (self.inputs is None or callable(self.inputs)):
            raise InvalidTypeError(
                "reference is a function from NumPy arrays to the right results, and inputs is one "
                f"that makes valid arrays: not {self.function!r:.99} and {self.inputs!r:.99}."
            )
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if not (value is None or (isinstance(value, int | float) and 0 <= value < math.inf)):
                raise InvalidValueError(f"{name} is a number of 0 or more, not {value!r}.")

    def output_types(self, inputs: Inputs, options: Options) -> tuple[Inputs, bool]:
        """The types of the results, and whether they come as a tuple."""
        result = self._run(self._valid(drawn(inputs, SIGNED[0]), inputs, options), options)
        several = isinstance(result, tuple | list)
        arrays = [*map(as_numbers, result if several else [result])]
        if not arrays or any(array is None for array in arrays):
            raise InvalidTypeError(
                f"a reference returns an array, or a tuple of them, not {result!r:.200}."
            )
        return tuple(ArrayType.of(array) for array in arrays if array is not None), several

    def examples(self, workload: Workload) -> list[Example]:
        """Two calls with different data, so that no result is right by being left over."""
        ranges = self._integer_ranges(workload)
        calls = self._calls(SIGNED, workload, ranges)
        if any(_has_nan(result) for _, results in calls for result in results):
            calls = self._calls(POSITIVE, workload, ranges)  # it may take a root or a logarithm
        bounds = []
        for place, output in enumerate(workload.outputs):
            expected = [results[place] for _, results in calls]
            if output.elements and not any(np.isfinite(each).any() for each in expected):
                raise InvalidValueError(
                    f"{workload} cannot be checked: on random inputs, its reference gives only NaN "
                    "or infinity. Give inputs=, a function that makes valid arrays."
                )
            bounds.append(self._bounds(expected, output.dtype, workload.inputs))
        return [
            replace(example, bounds=[own[number] for own in bounds])
            for number, (example, _) in enumerate(calls)
        ]

    def _calls(
        self, kinds: Sequence[Kind], workload: Workload, ranges: Ranges
    ) -> list[tuple[Example, list[Array]]]:
        """The first has the widest integers. The second has other floats than the workload's."""
        first, second = drawn(workload.inputs, kinds[0], ranges), drawn(workload.inputs, kinds[1])
        # This keeps their order, and keeps a probability between 0 and 1.
        moved = {name: 0.625 * value + 0.125 for name, value in workload.scalars.items()}
        if moved and not self._accepts(second, moved, workload):
            moved = workload.scalars
        found = []
        for kind, arrays, scalars in zip(
            kinds, (first, second), (workload.scalars, moved), strict=True
        ):
            name = f"inputs({kind.name})" if self.inputs else kind.name
            name += "".join(f", {n}={value:g}" for n, value in scalars.items())
            arrays, results = self._call(arrays, scalars, workload)
            found.append((Example(name, arrays, scalars, ()), results))
        return found

    def _integer_ranges(self, workload: Workload) -> Ranges:
        """An array holds indices if the reference refuses a large value in it, and else data."""
        inputs, ranges = workload.inputs, dict[int, range]()
        arrays = (*inputs, *workload.outputs)
        extents = sorted({n for each in arrays for n in (*each.shape, each.elements) if n > 1})
        for place, own in enumerate(inputs):
            if own.dtype.is_float or own.dtype is DType.bool or not own.elements:
                continue
            probe, data = drawn(inputs, SIGNED[0]), data_range(own.dtype)
            beyond = min(max([data.stop, *extents]), int(own.dtype.highest))
            tried = [(beyond, data), *((n - 1, range(n)) for n in reversed(extents) if n <= beyond)]
            for value, allowed in tried:
                probe[place].flat[-1] = value
                if self._accepts(probe, {}, workload):
                    whole = drawn(inputs, SIGNED[0], ranges | {place: allowed})
                    ranges |= {place: allowed} if self._accepts(whole, {}, workload) else {}
                    break
        return ranges

    def _accepts(self, arrays: Sequence[Array], scalars: Options, workload: Workload) -> bool:
        with suppress(Error):
            return bool(self._call(arrays, scalars, workload))
        return False

    def _call(
        self, arrays: Sequence[Array], scalars: Options, workload: Workload
    ) -> tuple[list[Array], list[Array]]:
        """The valid inputs that are made of these arrays, and the reference's results."""
        options = workload.options | dict(scalars)
        valid = self._valid(arrays, workload.inputs, options)
        try:
            return valid, [*as_outputs(self._run(valid, options), workload).values()]
        except WrongResultError as error:
            raise InvalidValueError(
                f"the reference of {workload} has results whose types depend on the data: {error}."
            ) from None

    def _run(self, arrays: Sequence[Array], options: Options) -> Any:
        copies = [array.copy() for array in arrays]
        try:
            with at_users_line(), np.errstate(all="ignore"):
                return self.function(*copies, **options)
        except MemoryError:
            raise
        except Exception as error:
            hint = "" if self.inputs else "\nIf random arrays are not valid for it, give inputs=."
            types = ", ".join(str(ArrayType.of(array)) for array in arrays)
            raise InvalidValueError(f"the reference failed on {types}: {error}{hint}") from error

    def _valid(self, arrays: Sequence[Array], inputs: Inputs, options: Options) -> list[Array]:
        if not self.inputs:
            return [*arrays]
        made = call_back("inputs", self.inputs, [each.copy() for each in arrays], options)
        arrays = [
            np.array(a, order="C") for a in (made if isinstance(made, tuple | list) else [made])
        ]
        if len(arrays) != len(inputs):
            raise InvalidValueError(f"inputs made {len(arrays)} array(s), not {len(inputs)}.")
        for place, (array, wanted) in enumerate(zip(arrays, inputs, strict=True)):
            if np.can_cast(array.dtype, wanted.dtype.numpy, "same_kind"):
                arrays[place] = array = array.astype(wanted.dtype.numpy, copy=False)
            check_type(ArrayType.of(array), wanted, f"array {place} from inputs")
        return arrays

    def _bounds(
        self, expected: Sequence[Array], dtype: DType, inputs: Inputs
    ) -> list[tuple[Array, Array]]:
        """`atol + rtol * abs(expected)` each way. Integers are exact unless `atol` is given."""
        values = [each.astype(dtype.computed.numpy) for each in expected]
        if not dtype.is_float:
            return [_near_integers(each, int(self.atol or 0)) for each in values]
        floats = [dtype, *(each.dtype for each in inputs if each.dtype.is_float)]
        rtol = max(map(RTOL.__getitem__, floats)) if self.rtol is None else self.rtol
        atol = rtol * max(map(_typical, values)) if self.atol is None else self.atol
        with np.errstate(all="ignore"):
            margins = [np.where(np.isfinite(v), atol + rtol * abs(v), 0) for v in values]
            return [(v - margin, v + margin) for v, margin in zip(values, margins, strict=True)]


def _has_nan(array: Array) -> bool:
    return bool((array != array).any())


def _typical(values: Array) -> float:
    """The median of the distinct sizes, so that neither zeros nor a mask's value decide it."""
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    distinct = np.unique(sizes[:: sizes.size // SAMPLE + 1 | 1])
    return float(distinct[(distinct.size - 1) // 2]) if distinct.size else 0.0


def _near_integers(values: Array, margin: int) -> tuple[Array, Array]:
    if not margin:
        return values, values
    limits = np.iinfo(values.dtype)
    margin = min(margin, limits.max)
    low = np.maximum(values, limits.min + margin) - margin
    return low, np.minimum(values, limits.max - margin) + margin
