"""What C and CUDA C kernels share: a source, macros from a config, and a list of arguments."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidTypeError, InvalidValueError, unknown
from autotune.compiler.operators.operator import Inputs, Options
from autotune.compiler.workloads.workload import Workload
from autotune.extern.callbacks import call_back, placeholders
from autotune.extern.operator import ExternOperator, source_of
from autotune.extern.sources import SourceFiles
from autotune.search_space.knobs import Settings, Value

ALIGNMENT = 16  # bytes, as malloc gives. A kernel may assume this and no more, so others are copied

Defines = Mapping[str, Value] | Callable[..., Mapping[str, Value]]

# A line end, or a backslash or a comment that would reach into the next line.
_LEAVES_ITS_LINE = re.compile(r"[\n\r\0]|\\\s*$|/\*")


@dataclass(frozen=True)
class Argument:
    """What one parameter of the user's function is given."""

    name: str
    array: int | None = None  # a position among the inputs and then the outputs
    scalar: int | None = None  # or a position among the floats of the call
    number: int | float = 0  # or else a constant


@dataclass(frozen=True)
class NativeCall:
    """One config of a C or CUDA kernel, as its compiler needs it."""

    source: SourceFiles
    function: str
    flags: tuple[str, ...]
    macros: tuple[tuple[str, str], ...]
    arguments: tuple[Argument, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class NativeOperator(ExternOperator):
    """Its parameters are those of its reference, which is its `body`."""

    path: Path
    text: str | None = field(repr=False)  # the source, if it has no file
    folders: tuple[Path, ...]  # of headers
    flags: tuple[str, ...]
    defines: Defines
    arguments: tuple[str, ...] | None

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.parameters, SourceFiles.read(self.path, self.text, self.folders)
        for name, values in self.knobs.items() if isinstance(self.knobs, Mapping) else ():
            for value in (own for own in values if isinstance(own, str)):
                _macro(name, value)
            _macro(name, 0)

    def read_source(self, inputs: Inputs, options: Options) -> tuple[Any, object]:
        files, defines = SourceFiles.read(self.path, self.text, self.folders), self.defines
        if callable(defines):
            defines = call_back("defines", defines, placeholders(inputs), options)
        if not isinstance(defines, Mapping):
            raise InvalidTypeError(f"defines gives a dict of macros, not {defines!r:.200}.")
        values = {n: v.item() if isinstance(v, np.generic) else v for n, v in defines.items()}
        macros = sorted(_macro(name, value) for name, value in values.items())
        return (files, values), [files.identity, self.flags, macros, self.arguments]

    def native_call(self, workload: Workload, config: Settings) -> NativeCall:
        files, defines = source_of(workload)
        if both := defines.keys() & config.keys():
            raise InvalidValueError(f"{min(both)} of {self.name} is both a knob and in defines.")
        values = {**defines, **config}
        arguments = self._arguments(workload, values)
        passed = {argument.name for argument in arguments}
        macros = tuple(_macro(name, own) for name, own in values.items() if name not in passed)
        return NativeCall(files, self.name, self.flags, macros, arguments)

    def _arguments(self, workload: Workload, values: Settings) -> tuple[Argument, ...]:
        count = len(workload.outputs)
        outputs = [f"out{n}" for n in range(count)] if workload.computation.several else ["out"]
        arrays = [*list(self.parameters)[: len(workload.inputs)], *outputs]
        known = {
            name: Argument(name, number=own)
            for name, own in {**workload.options, **values}.items()
            if isinstance(own, int | float)
        }
        known |= {name: Argument(name, scalar=n) for n, name in enumerate(workload.scalars)}
        known |= {name: Argument(name, array=n) for n, name in enumerate(arrays)}
        names = self.arguments or (*arrays, *workload.scalars)
        for name in names:
            if name not in known:
                raise InvalidValueError(f"{self.name}: {unknown('name in arguments', name, known)}")
        for name in outputs:
            if name not in names:
                raise InvalidValueError(f"{self.name}: arguments leaves out the output {name!r}.")
        return tuple(known[name] for name in names)

    def _declared(self) -> dict[str, inspect.Parameter]:
        """A library's function, such as np.sum, stands for the call with no optional argument."""
        if isinstance(self.body, np.ufunc):
            names = [f"x{n + 1}" for n in range(self.body.nin)] if self.body.nin > 1 else ["x"]
            return {n: inspect.Parameter(n, inspect.Parameter.POSITIONAL_ONLY) for n in names}
        try:
            parameters = inspect.signature(self.body).parameters
        except ValueError:
            raise InvalidTypeError(
                f"the reference of {self.name} has no signature. Put it in a lambda."
            ) from None
        is_written = isinstance(self.body, FunctionType)
        return {
            name: own
            for name, own in parameters.items()
            if own.kind is not own.VAR_KEYWORD
            and (own.default is own.empty or (is_written and isinstance(own.default, int | float)))
        }


def split_flags(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """The folders that `-I` names, and the other flags."""
    if isinstance(flags, str) or not all(isinstance(flag, str) for flag in flags):
        raise InvalidTypeError(f"flags is a list such as ['-O2', '-ffast-math'], not {flags!r}.")
    folders, others, waiting = [], [], iter(flags)
    for flag in waiting:
        if flag.startswith("-I"):
            folders.append(flag[2:] or next(waiting, "."))
        else:
            others.append(flag)
    return folders, others


def _macro(name: object, value: object) -> tuple[str, str]:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise InvalidValueError(f"{name!r} cannot be the name of a macro.")
    if isinstance(value, str) and not _LEAVES_ITS_LINE.search(value):
        return name, str.__str__(value)
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return name, repr(int(value) if isinstance(value, int) else value)
    raise InvalidValueError(
        f"the macro {name} is a finite number, a bool or one line of C, not {value!r:.200}."
    )
