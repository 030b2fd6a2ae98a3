"""How kernels reach the tensors of a framework such as PyTorch, whose code is not in the compiler.

A framework's adapter is imported when its first tensor arrives, so no other program pays for it.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, cast

from autotune.compiler.ir.dtypes import Array, ArrayType
from autotune.compiler.runtime.cpu.loader import Call

if TYPE_CHECKING:
    from autotune.compiler.workloads.workload import Workload

# For each framework's module: its class of tensors, and the module that has its ADAPTER.
_ADAPTERS = {"torch": ("Tensor", "autotune.integrations.torch.adapter")}

# Runs a CPU kernel's code on tensors and float arguments. It returns an empty list if it cannot.
DirectCall = Callable[[Call, Sequence[Any], Sequence[Array]], list[Any]]


class Adapter(Protocol):
    def to_numpy(self, tensor: Any, *, written: bool = False) -> Array:
        """A view of a tensor in the host's memory. One that is to be `written` is never a copy."""

    def from_numpy(self, array: Any) -> Any: ...

    def mark_written(self, tensor: Any) -> None:
        """Tell autograd that a kernel has overwritten it."""

    def layout_key(self, tensor: Any) -> Hashable:
        """A key of the tensor's shape, strides and dtype; false for a tensor that is not dense."""

    def type_and_strides(self, tensor: Any) -> tuple[ArrayType, tuple[int, ...]]: ...

    def direct_call(self, workload: Workload) -> DirectCall: ...

    def device_array(self, tensor: Any) -> Any:
        """The `runtime.cuda.arrays.DeviceArray` of a tensor on a GPU."""

    def needs_gradient(self, arrays: Sequence[Any]) -> bool: ...

    def recorded(self, run: Callable[..., Any], gradient: Any, arrays: Sequence[Any]) -> Any:
        """`run(*arrays)`, recorded with autograd. `gradient` is as `BaseKernel.backward`."""

    def register_operator(self, name: str, kernel: Any) -> Any:
        """Make a kernel one of the framework's own operators."""


@functools.cache
def adapter_named(framework: str) -> Adapter:
    return cast(Adapter, importlib.import_module(_ADAPTERS[framework][1]).ADAPTER)


def adapter_for(kind: type) -> Adapter | None:
    """The adapter for a class of tensors. A framework that is not imported can have no tensors."""
    for framework, (tensor, _) in _ADAPTERS.items():
        if framework in sys.modules and issubclass(kind, getattr(sys.modules[framework], tensor)):
            return adapter_named(framework)
    return None


# torch.compile also traces calls on NumPy arrays, so each entry point guards itself with these.

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

DYNAMO = "torch._dynamo"  # quick paths look for it in sys.modules before they ask `is_compiling`


def is_compiling() -> bool:
    return DYNAMO in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def uncompiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make torch.compile break its graph at this function, and run it eagerly.

    It does not ask `is_compiling`: Dynamo may skip this frame, and still trace those that it calls.
    """
    disabled = None

    @functools.wraps(function)
    def call(*given: Arguments.args, **named: Arguments.kwargs) -> Result:
        nonlocal disabled
        if DYNAMO not in sys.modules:
            return function(*given, **named)
        disabled = disabled or sys.modules["torch"].compiler.disable(function)
        return cast(Result, disabled(*given, **named))

    return call
