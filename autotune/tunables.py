"""`tunable`, `tunable_c` and `tunable_cuda`: a user's own kernel as an operator with knobs."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidTypeError
from autotune.compiler.operators import define, operator_named
from autotune.compiler.runtime.frameworks import DYNAMO, is_compiling, uncompiled
from autotune.compiler.workloads.workload import Workload
from autotune.defining import Function, workload_of
from autotune.extern.c import COperator
from autotune.extern.examples import Reference
from autotune.extern.native import Defines, split_flags
from autotune.extern.operator import ExternOperator
from autotune.extern.python import PythonOperator
from autotune.search_space.users import TEMPLATES
from autotune.search_space.users_knobs import Constraints, Knobs, knob_values

Source = str | os.PathLike[str]
Extents = int | Sequence[int] | Function


class TunableKernel:
    """A user's kernel. Workloads and libraries know it by its function's name from now on."""

    def __init__(self, operator: ExternOperator) -> None:
        self._operator, self._methods = operator, dict[str, Function]()
        self.__name__ = operator.name

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle by name, as a function is."""
        return _imported, (self._operator.module, self._operator.name)

    def __repr__(self) -> str:
        return f"<tunable {self._operator.name}>"

    def workload(self, *arguments: Any, **named: Any) -> Workload:
        """The workload of a call. Give each array as a text like "f32[64,16]", or an example."""
        return workload_of(self._operator, arguments, named)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Run it as `Library()` would, on the device that its first array is on."""
        if DYNAMO in sys.modules and is_compiling():
            return uncompiled(self.__call__)(*arguments, **named)
        first = arguments[0] if arguments else next(iter(named.values()), None)
        target = "cpu" if type(first) is np.ndarray else _target_of(first)
        return (self._methods.get(target) or self._method_for(target))(*arguments, **named)

    def _method_for(self, target: str) -> Function:
        from autotune.applying.library import Library  # defining a kernel loads no database code

        own = target if target in self._operator.targets else self._operator.targets[0]
        self._methods[target] = Library(target=own)._method_of(self._operator)
        return self._methods[target]


def tunable(
    *,
    knobs: Knobs,
    reference: Function,
    constraints: Constraints = (),
    inputs: Function | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float | None = None,
) -> Callable[[Function], TunableKernel]:
    """Decorates any Python function of arrays, which takes each knob as a keyword argument.

    `knobs` maps each name to its values. The default is the first combination that keeps the
    `constraints`, which are tests of a config. `reference` gives the right results from NumPy
    arrays, within `rtol` and `atol`. `inputs` makes valid arrays from random ones. `timeout` is
    the seconds that one trial may take. docs/tunables.md has the details.
    """

    def decorate(function: Function) -> TunableKernel:
        if not (callable(function) and hasattr(function, "__name__")):
            raise InvalidTypeError(f"a tunable is a function with a name, not {function!r}.")
        operator = PythonOperator(
            function.__name__,
            function,
            module=function.__module__,
            check=Reference(reference, inputs, rtol, atol),
            knobs=_settled(function.__name__, knobs),
            constraints=constraints,
            timeout=timeout,
        )
        return functools.update_wrapper(_registered(operator), function, updated=())  # type: ignore[return-value]

    return decorate


def tunable_c(
    source: Source,
    function: str,
    *,
    knobs: Knobs,
    reference: Function,
    defines: Defines | None = None,
    arguments: Sequence[str] | None = None,
    flags: Sequence[str] = (),
    constraints: Constraints = (),
    inputs: Function | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float | None = None,
) -> TunableKernel:
    """A C function, from a file or from its text, built by `$CC` or `cc` with each knob as a macro.

    It takes pointers to the inputs and then to the outputs, unless `arguments` names another order.
    `defines` gives more macros, from the arrays' shapes. The rest is as for `tunable`.
    """
    check = Reference(reference, inputs, rtol, atol)
    shared = _native(source, function, ".c", knobs, defines, arguments, flags)
    return _registered(
        COperator(
            function, reference, check=check, constraints=constraints, timeout=timeout, **shared
        )
    )


def tunable_cuda(
    source: Source,
    function: str,
    *,
    knobs: Knobs,
    reference: Function,
    grid: Extents,
    block: Extents,
    shared_bytes: int | Function = 0,
    defines: Defines | None = None,
    arguments: Sequence[str] | None = None,
    flags: Sequence[str] = (),
    constraints: Constraints = (),
    inputs: Function | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float | None = None,
) -> TunableKernel:
    """A `__global__` function, as for `tunable_c`.

    `grid`, `block` and `shared_bytes` may be functions, of the arrays and of any knobs by name.
    """
    from autotune.extern.cuda import CudaOperator

    check = Reference(reference, inputs, rtol, atol)
    shared = _native(source, function, ".cu", knobs, defines, arguments, flags)
    shared |= {"grid": grid, "block": block, "shared_bytes": shared_bytes}
    return _registered(
        CudaOperator(
            function, reference, check=check, constraints=constraints, timeout=timeout, **shared
        )
    )


def _native(
    source: Source,
    function: str,
    suffix: str,
    knobs: Knobs,
    defines: Defines | None,
    arguments: Sequence[str] | None,
    flags: Sequence[str],
) -> dict[str, Any]:
    """The fields of a `NativeOperator`, for a call from the user's module."""
    if not (isinstance(source, str | os.PathLike) and isinstance(function, str)):
        raise InvalidTypeError(
            f"give a source's path and then a function's name, not {source!r:.99} and {function!r}."
        )
    if isinstance(arguments, str):
        arguments = arguments.replace(",", " ").split()
    caller = sys._getframe(2).f_globals
    home = Path(caller.get("__file__") or "notebook").absolute().parent
    is_text = isinstance(source, str) and "{" in source and not os.path.exists(source)
    folders, others = split_flags(flags)
    return {
        "module": caller.get("__name__", ""),
        "path": home / (function + suffix) if is_text else _located(source, home),
        "text": source if is_text else None,
        "folders": tuple(_located(folder, home) for folder in folders),
        "flags": tuple(others),
        "knobs": _settled(function, knobs),
        "defines": {} if defines is None else defines,
        "arguments": None if arguments is None else tuple(arguments),
    }


def _located(path: Source, home: Path) -> Path:
    """A relative path is sought beside the Python file that names it, and then in this folder."""
    path = os.path.expanduser(path)
    return Path(os.path.abspath(home / path if os.path.exists(home / path) else path))


def _settled(name: str, knobs: Knobs) -> Knobs:
    """Read the values now: a mistake then shows at once, and an iterator can be read only once."""
    return knobs if callable(knobs) else knob_values(name, knobs)


def _registered(operator: ExternOperator) -> TunableKernel:
    define(operator)
    for kind in operator.targets:
        TEMPLATES[operator, kind] = operator.template
    return TunableKernel(operator)


def _target_of(array: object) -> str:
    # Every PyTorch tensor's class has the interface, which is slow to read.
    on_gpu = getattr(array, "is_cuda", hasattr(type(array), "__cuda_array_interface__"))
    return "cuda" if on_gpu else "cpu"


def _imported(module: str, name: str) -> TunableKernel:
    importlib.import_module(module)
    operator = operator_named(name)
    assert isinstance(operator, ExternOperator)
    return TunableKernel(operator)
