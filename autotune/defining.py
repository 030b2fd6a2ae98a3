"""`@autotune.operator`: a user's function as an operator."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

from autotune.compiler.errors import InvalidTypeError
from autotune.compiler.frontend.values import Traced
from autotune.compiler.frontend.workload_text import parse_types
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.operators import define, operator_named
from autotune.compiler.operators.base import BaseOperator
from autotune.compiler.operators.traced import TracedOperator
from autotune.compiler.runtime.frameworks import adapter_for, uncompiled
from autotune.compiler.workloads.workload import Workload

Function = Callable[..., Any]


class Operator:
    """A user's operator. Workloads and libraries know it by its function's name from now on."""

    def __init__(self, traced: TracedOperator) -> None:
        functools.update_wrapper(self, traced.body)
        self.traced, self.__name__ = traced, traced.name
        self._method: Function | None = None

    def __reduce__(self) -> Any:
        """Pickle by name, as a function is. A copy is therefore the same object."""
        return self.traced.body.__qualname__

    def __repr__(self) -> str:
        return f"<operator {self.traced.name}>"

    def workload(self, *arguments: Any, **named: Any) -> Workload:
        """The workload of a call. Give each array as a text like "f32[64,16]", or an example."""
        return workload_of(self.traced, arguments, named)

    @uncompiled
    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Inside another definition this is inlined. Elsewhere `Library()` runs it."""
        if any(isinstance(each, Traced) for each in (*arguments, *named.values())):
            return self.traced.body(*arguments, **named)
        if self._method is None:
            # Here, so that defining an operator loads no database code.
            from autotune.applying.library import Library

            self._method = Library()._method_of(self.traced)
        return self._method(*arguments, **named)


@overload
def operator(function: Function, *, reference: Function | None = None) -> Operator: ...
@overload
def operator(*, reference: Function | None = None) -> Callable[[Function], Operator]: ...
def operator(function: Function | None = None, *, reference: Function | None = None) -> Any:
    """Decorates a function of `te` tensors. `reference` is the same in NumPy, for the checker."""
    if function is None:
        return functools.partial(operator, reference=reference)
    name = getattr(function, "__name__", "")
    if not (callable(function) and name.isidentifier()):
        raise InvalidTypeError(f"an operator is a function with a name, not {function!r}.")
    define(traced := TracedOperator(name, function, reference))
    return Operator(traced)


class _Gradient(Operator):
    forward: Any  # as `grad` was given it

    def __reduce__(self) -> Any:
        return grad, (self.forward,)


def grad(forward: Any) -> Operator:
    """The operator from the inputs, and a gradient for each float result, to the inputs' gradients.

    `forward` is an operator, or the name of one. Its other arguments go by name, and `wrt` may list
    the places of the inputs whose gradients are wanted.
    """
    from autotune.compiler.operators.gradients import gradient_of

    name = forward if isinstance(forward, str) else getattr(forward, "__name__", "")
    is_ours = getattr(forward, "__module__", "autotune").partition(".")[0] == "autotune"
    if not isinstance(forward, Operator) and not (
        name and (is_ours or hasattr(forward, "workload"))
    ):
        raise InvalidTypeError(f"grad takes an @autotune.operator, or its name, not {forward!r}.")
    own = forward.traced if isinstance(forward, Operator) else operator_named(name)
    found = _Gradient(gradient_of(own))
    found.forward = forward if isinstance(forward, Operator) else name
    return found


def workload_of(
    operator: BaseOperator, arguments: Sequence[Any], named: Mapping[str, Any]
) -> Workload:
    values = operator.by_name(arguments, named)
    types = {name: own for name, value in values.items() if (own := _typed(value)) is not None}
    arrays, constants = parse_types([*types.values()])
    typed = values | dict(zip(types, arrays, strict=True))
    return Workload.of(operator, *operator.bind((), typed), constants)


def _typed(value: Any) -> ArrayType | str | None:
    if isinstance(value, ArrayType | str):
        return value
    if adapter := adapter_for(type(value)):
        return adapter.type_and_strides(value)[0]
    return ArrayType.of(value) if getattr(value, "ndim", 0) else None
