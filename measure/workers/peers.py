"""A user's function that is timed beside our kernels: finding it, and checking its result."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from autotune.compiler.errors import Error, InvalidValueError, WrongResultError
from autotune.extern.results import as_outputs
from autotune.measure.checker.checker import WROTE_TO_INPUT, BaseChecker
from autotune.measure.checker.tolerance import far_outside
from autotune.measure.timing.timer import Run
from autotune.modules import load_modules


@dataclass(frozen=True)
class Peer:
    """Only these names go to the worker, which imports the function for itself."""

    module: str  # a file's path, or an importable name
    function: str  # may have dots, as in `linalg.norm`

    @staticmethod
    def parse(text: str) -> Peer:
        module, _, function = text.rpartition(":")
        if not module or not all(name.isidentifier() for name in function.split(".")):
            raise InvalidValueError(
                f"{text!r} names no function to time. Write MODULE:FUNCTION, such as "
                "numpy:argmax or mine.py:softmax."
            )
        return Peer(module, function)

    def __str__(self) -> str:
        return f"{self.module}:{self.function}"


def checked_run(peer: Peer, checker: BaseChecker) -> Run | str:
    """Its call on the inputs that kernels are timed on, or why it cannot be timed.

    The check makes the first call, so that no timing includes a JIT compiler's work.
    """
    try:
        module = _import(peer.module)
    except Exception as error:
        return f"its module cannot be imported: {_describe(error)}"
    function: Any = module
    for name in peer.function.split("."):
        function = getattr(function, name, None)
    if not callable(function):
        return f"{peer.module} has no function {peer.function!r}"
    workload = checker.workload
    run = functools.partial(function, *checker.test_inputs[0].arrays, **workload.options)
    try:
        result = run()
    except Exception as error:
        arguments = [*map(str, workload.inputs), *(f"{k}={v!r}" for k, v in run.keywords.items())]
        return f"the call {peer.function}({', '.join(arguments)}) raised {_describe(error)}"
    if checker.restore_inputs():
        return WROTE_TO_INPUT
    return _fault(result, checker) or run


@functools.cache
def _import(module: str) -> ModuleType:
    if module.endswith(".py") or os.sep in module:
        return load_modules([Path(module)])[0]
    sys.path.append(os.getcwd())
    return importlib.import_module(module)


def _fault(result: object, checker: BaseChecker) -> str | None:
    workload, test_input = checker.workload, checker.test_inputs[0]
    try:
        results = as_outputs(result, workload)
    except WrongResultError as error:
        return str(error)
    from_floats = any(each.dtype.is_float for each in workload.inputs)
    for (name, array), bounds in zip(results.items(), checker.bounds[0], strict=True):
        if wrong := far_outside(array, bounds, from_floats=from_floats):
            return f"{name} differs from the reference: on {test_input.name}, element {wrong}"
    return None


def _describe(error: Exception) -> str:
    kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
    return f"{kind}{error}".rstrip(".")
