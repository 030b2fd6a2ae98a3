"""The inputs that a user's kernel is checked on, and the results that its reference allows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.compiler.errors import Error, InvalidTypeError, InvalidValueError
from autotune.compiler.ir.dtypes import Array, ArrayType, DType
from autotune.compiler.ir.source_locations import at_users_line
from autotune.compiler.operators.operator import Inputs, Options
from autotune.compiler.runtime.arrays import check_type
from autotune.compiler.workloads.workload import Workload
from autotune.extern.callbacks import call_back
from autotune.extern.results import as_numbers, as_outputs

# By the coarsest float of a call. Each passes a plain loop that sums millions of terms, or a
# result that is rounded a few times, and fails one that drops a term of a million.
RTOL = {DType.bf16: 3e-2, DType.f16: 5e-3, DType.f32: 1e-4, DType.f64: 1e-10}
SAMPLE = 4096  # results that their typical size is taken from

# Each kind maps normal samples to its floats. Whole numbers have exact sums and many ties.
_SIGNED: dict[str, Callable[[Array], Any]] = {
    "random values": lambda x: x,
    "small whole numbers": lambda x: np.copysign(np.float32(1) + (abs(x) > 0.7), x),
}
_POSITIVE: dict[str, Callable[[Array], Any]] = {
    "values from 0 to 1": lambda x: np.tanh(x) * 0.45 + 0.5,
    "other values from 0 to 1": lambda x: np.tanh(x) * 0.45 + 0.5,
}


@dataclass(frozen=True)
class Example:
    """The inputs of one call, and for each output the lowest and the highest right values."""

    name: str
    arrays: Sequence[Array]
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
        result = self._run(self._arrays("random values", inputs, options), options)
        several = isinstance(result, tuple | list)
        arrays = [*map(as_numbers, result if several else [result])]
        if not arrays or any(array is None for array in arrays):
            raise InvalidTypeError(
                f"a reference returns an array, or a tuple of them, not {result!r:.200}."
            )
        return tuple(ArrayType.of(array) for array in arrays if array is not None), several

    def examples(self, workload: Workload) -> list[Example]:
        """Two calls with different data, so that no result is right by being left over."""
        calls = self._calls(_SIGNED, workload)
        if any(_has_nan(result) for _, results in calls.values() for result in results):
            calls = self._calls(_POSITIVE, workload)  # it may take a root or a logarithm
        bounds = []
        for place, output in enumerate(workload.outputs):
            expected = [results[place] for _, results in calls.values()]
            if output.elements and not any(np.isfinite(each).any() for each in expected):
                raise InvalidValueError(
                    f"{workload} cannot be checked: on random inputs, its reference gives only NaN "
                    "or infinity. Give inputs=, a function that makes valid arrays."
                )
            bounds.append(self._bounds(expected, output.dtype, workload.inputs))
        return [
            Example(name, arrays, [own[number] for own in bounds])
            for number, (name, (arrays, _)) in enumerate(calls.items())
        ]

    def _calls(
        self, kinds: dict[str, Any], workload: Workload
    ) -> dict[str, tuple[list[Array], list[Array]]]:
        found = {}
        for number, kind in enumerate(kinds, 1):
            arrays = self._arrays(kind, workload.inputs, workload.options)
            result = self._run(arrays, workload.options)
            try:
                results = [*as_outputs(result, workload).values()]
            except Error as error:
                raise InvalidValueError(
                    f"the reference of {workload} gives results whose types depend on the data: "
                    f"{error}."
                ) from None
            found[f"call {number} of inputs=" if self.inputs else kind] = arrays, results
        return found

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

    def _arrays(self, kind: str, inputs: Inputs, options: Options) -> list[Array]:
        rng = np.random.default_rng([*kind.encode()])
        # Integers may be indices, so they stay below the shortest axis that has a choice.
        extents = (extent for each in inputs for extent in each.shape if extent > 1)
        limit = min(extents, default=2)
        arrays = [_drawn(each, rng, (_SIGNED | _POSITIVE)[kind], limit) for each in inputs]
        if not self.inputs:
            return arrays
        made = call_back("inputs", self.inputs, arrays, options)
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


def _drawn(
    array: ArrayType, rng: np.random.Generator, floats: Callable[[Array], Any], limit: int
) -> Array:
    dtype = array.dtype
    if dtype.is_float:
        real = np.float64 if dtype is DType.f64 else np.float32
        return np.array(floats(rng.standard_normal(array.shape, real)), dtype.numpy)
    top = min(limit, int(dtype.highest) + 1)
    return np.array(rng.integers(0, top, array.shape, dtype.numpy))


def _has_nan(array: Array) -> bool:
    return bool((array != array).any())


def _typical(values: Array) -> float:
    """The median size of the results that are not 0. One that is near 0 has lost digits."""
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes[:: sizes.size // SAMPLE + 1])) if sizes.size else 0.0


def _near_integers(values: Array, margin: int) -> tuple[Array, Array]:
    if not margin:
        return values, values
    limits = np.iinfo(values.dtype)
    margin = min(margin, limits.max)
    low = np.maximum(values, limits.min + margin) - margin
    return low, np.minimum(values, limits.max - margin) + margin
