"""What every operator has: a name, and parameters that a call's arguments are bound to."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidTypeError, unknown
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.ir.source_locations import located_error
from autotune.compiler.operators.operator import Computation, ExternCall, Inputs, Options

GRADIENT_SUFFIX = "_grad"  # ends the name of an operator's gradient
_BY_PLACE = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True, eq=False)
class BaseOperator(ABC):
    """Arrays come first. Float arguments are passed at run time; all others are compiled in."""

    name: str
    body: Callable[..., Any] = field(repr=False)
    reference: Callable[..., Any] | None = None  # in NumPy, to check a traced definition by
    built_in: bool = False  # its key has no hash, so its records outlive a change of definition
    is_layer: bool = False  # a model's fused layer, whose definition only a release can change
    # Gives the options' canonical form. An operator that has it also takes strings as options,
    # has its floats compiled in, and leaves defaults out of its workloads' text.
    spelling: Callable[[Inputs, Options], Options] | None = None

    @abstractmethod
    def resolve(self, inputs: Inputs, options: Options) -> Computation | ExternCall:
        """What a call with arrays of these types computes."""

    @property
    def targets(self) -> tuple[str, ...]:
        """The kinds of target that it runs on."""
        return ("cpu", "cuda")

    def __deepcopy__(self, memo: object) -> BaseOperator:
        return self

    @property
    def function(self) -> Callable[..., Any]:
        """What a library's method takes its signature and its docstring from."""
        return self.body

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        parameters = self._declared()
        if "out" in parameters or any(
            p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters.values()
        ):
            raise self._at_def("an operator names each of its parameters, and none is called out.")
        return parameters

    @property
    def has_axes(self) -> bool:
        return self.built_in and "axis" in self.parameters

    def bind(self, given: Sequence[Any], named: Options) -> tuple[Inputs, Options]:
        values = self.by_name(given, named)
        arrays = [name for name, value in values.items() if isinstance(value, ArrayType)]
        if arrays != list(self.parameters)[: len(arrays)] or not arrays:
            raise InvalidTypeError(
                f"{self.name} takes one or more arrays first, and other arguments after them: "
                f"{self.name}({', '.join(self._mentioned)}). An option is a plain number."
            )
        return tuple(values.pop(name) for name in arrays), values

    @cached_property
    def _mentioned(self) -> list[str]:
        """For messages. A gradient's arrays have no names that a user would know."""
        return [
            n
            for n, p in self.parameters.items()
            if not (p.kind is p.POSITIONAL_ONLY and p.default is None)
        ]

    @cached_property
    def _places(self) -> list[str]:
        return [name for name, parameter in self.parameters.items() if parameter.kind in _BY_PLACE]

    @cached_property
    def _spelled(self) -> dict[str, str]:
        return {name.lower(): name for name in self.parameters}

    def by_name(self, given: Sequence[Any], named: Options) -> dict[str, Any]:
        """Every parameter's value, in their order. Names may be in any letter case."""
        places = self._places
        if len(given) > len(places):
            raise InvalidTypeError(
                f"{self.name} takes {', '.join(places)}: not {len(given)} arguments."
            )
        values = dict(zip(places, given, strict=False))
        for word, value in named.items():
            name = word if word in self.parameters else self._spelled.get(word.lower())
            if name is None:
                raise InvalidTypeError(f"{self.name}: {unknown('argument', word, self._mentioned)}")
            if name in values:
                raise InvalidTypeError(f"{self.name}: {name} is given twice.")
            values[name] = value
        for name, parameter in self.parameters.items():
            if name not in values and parameter.default is parameter.empty:
                raise InvalidTypeError(f"{self.name} needs the argument {name}.")
        return {name: values.get(name, p.default) for name, p in self.parameters.items()}

    def is_scalar(self, name: str, value: object) -> bool:
        """Whether this argument is given at run time."""
        parameter = self.parameters[name]
        declared = isinstance(parameter.default, float) or parameter.annotation in (float, "float")
        whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
        return not self.spelling and (
            isinstance(value, float | np.floating) or (declared and whole)
        )

    def _declared(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.body).parameters)

    def _options(self, inputs: Inputs, given: Options) -> dict[str, Any]:
        """Every argument after the arrays, as a plain value."""
        values = self.by_name(inputs, given)
        return {name: self._plain(name, values[name]) for name in list(values)[len(inputs) :]}

    def _shown(self, options: Options) -> dict[str, Any]:
        """The options that a workload's text has: all but those that are None by default."""
        return {
            name: value
            for name, value in options.items()
            if value is not None or self.parameters[name].default is not None
        }

    def _plain(self, name: str, value: Any, nested: bool = False) -> Any:
        default = self.parameters[name].default
        if self.spelling and isinstance(default, bool):
            if not isinstance(value, int | float | np.number | np.bool):
                raise InvalidTypeError(f"{self.name}: {name} is True or False, not {value!r}.")
            return bool(value)
        if self.spelling and isinstance(value, str):  # the operator's function validates it
            return value.lower()
        if not nested and self.is_scalar(name, value):
            return float(value)
        if isinstance(default, float) and value is not None:
            raise InvalidTypeError(f"{self.name}: {name} is a number, not {value!r}.")
        if isinstance(value, tuple | list) and not nested:
            return tuple(self._plain(name, item, True) for item in value)
        value = value.item() if isinstance(value, np.generic) else value
        if not (value is None or isinstance(value, int | float)):
            raise InvalidTypeError(
                f"{self.name}: {name} is a number, a tuple of them, a bool or None, not {value!r}."
            )
        return value

    def _at_def(self, cause: str, kind: type[Exception] = InvalidTypeError) -> Exception:
        code = getattr(self.body, "__code__", None)
        line = f"{code.co_filename}:{code.co_firstlineno}" if code and not self.built_in else None
        return located_error(kind, f"{self.name}: {cause}", line)
