"""NumPy's reductions: `te`'s, with NumPy's arguments and in the narrowest dtypes that will do."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from autotune.compiler.frontend import reductions
from autotune.compiler.frontend.values import Tensor, compute
from autotune.compiler.ir.definition import Definition, Stage
from autotune.compiler.ir.dtypes import DType, checked_axes
from autotune.compiler.ir.extents import most
from autotune.compiler.operators.operator import Computation, Inputs, Options
from autotune.compiler.operators.traced import TracedOperator
from autotune.compiler.transforms.inlining import inlined_where
from autotune.compiler.transforms.merging import merged_axes

Function = Callable[..., Any]


class NumpyReduction(TracedOperator):
    """NumPy has a function of this name. Templates know its stages as `T` and the output."""

    @property
    def function(self) -> Function:
        raise AttributeError(f"the method {self.name} has NumPy's signature, and not its body's.")

    def resolve(self, inputs: Inputs, options: Options) -> Computation:
        found = super().resolve(inputs, options)
        last = "choose" if self.name.startswith("arg") else "finish"
        definition: Definition = merged_axes(inlined_where(found.definition, lambda _: True))

        def named(stage: Stage) -> Stage:
            return replace(stage, name="T" if stage.reducer else last)

        return replace(found, definition=definition.edited(stage=named))


def mean(x: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """Integers are added as integers, if that cannot overflow."""
    dtype, count = x.type.dtype, _count(x, axis)
    if dtype.is_float or not DType.holding(dtype.lowest * most(count), dtype.highest * most(count)):
        return reductions.mean(x, axis, keepdims=keepdims)
    return reductions.sum(x, axis, keepdims=keepdims) / (count * 1.0)


def _on_numbers(reduce: Function) -> Function:
    """Bools are compared as bytes."""

    def function(x: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
        locates = reduce.__name__.startswith("arg")
        checked_axes(x.type, axis, only_one=locates)
        found = reduce(_as(x, "u8") if x.dtype == bool else x, axis, keepdims=keepdims)
        return found.astype(bool) if x.dtype == bool and not locates else found

    return function


def _on_flags(reduce: Function, extreme: Function) -> Function:
    """`any` or `all`, as the maximum or minimum of flags that are as wide as the elements."""

    def function(x: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
        if not _count(x, axis):
            return reduce(x, axis, keepdims=keepdims)
        flag = DType.integer(x.type.dtype.computed.size, signed=False)
        return extreme(_as(_as(x, bool), flag.name), axis, keepdims=keepdims).astype(bool)

    return function


def _as(x: Tensor, dtype: Any) -> Any:
    """A tensor, even of no axes."""
    return compute(x.shape, lambda *point: x[point].astype(dtype))


def _count(x: Tensor, axis: Any) -> int:
    return math.prod(x.shape[place] for place in checked_axes(x.type, axis))


def _spelling(inputs: Inputs, options: Options) -> Options:
    axes = checked_axes(inputs[0], options["axis"])
    axis: int | tuple[int, ...] | None = axes[0] if len(axes) == 1 else axes
    if len(axes) == len(inputs[0].shape):
        axis = None
    if "ddof" not in options:
        return {"axis": axis}
    ddof = float(options["ddof"])
    return {"axis": axis, "ddof": int(ddof) if ddof.is_integer() else ddof}


_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(reductions, name) for name in ("sum", "prod", "var", "std")},
    **{n: _on_numbers(getattr(reductions, n)) for n in ("max", "min", "argmax", "argmin")},
    "mean": mean,
    "any": _on_flags(reductions.any, reductions.max),
    "all": _on_flags(reductions.all, reductions.min),
}
OPERATORS = tuple(
    NumpyReduction(name, function, built_in=True, spelling=_spelling)
    for name, function in _FUNCTIONS.items()
)
