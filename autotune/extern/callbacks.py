"""Calling a user's small function, such as `defines` or `grid`, with just what it asks for."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidTypeError
from autotune.compiler.ir.dtypes import Array, ArrayType
from autotune.compiler.ir.source_locations import at_users_line


def call_back(
    role: str, function: Callable[..., Any], arrays: Sequence[Array], named: Mapping[str, Any]
) -> Any:
    """A parameter gets the value of its name. Those before the first such get the arrays."""
    waiting, positional, keywords = list(arrays), list[Any](), dict[str, Any]()
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional += waiting
        elif parameter.kind is parameter.VAR_KEYWORD:
            keywords |= named
        elif name in named:
            keywords[name] = named[name]
        elif waiting and not keywords and parameter.kind is not parameter.KEYWORD_ONLY:
            positional.append(waiting.pop(0))
        elif parameter.default is parameter.empty:
            others = f", and then by name any of: {', '.join(named)}" if named else ""
            raise InvalidTypeError(
                f"{role} has the parameter {name!r}. It can take the {len(arrays)} input "
                f"array(s){others}."
            )
    with at_users_line():
        return function(*positional, **keywords)


def placeholders(inputs: Sequence[ArrayType]) -> list[Array]:
    """Arrays of zeros that take no memory, for a function that reads shapes and dtypes."""
    return [np.broadcast_to(np.zeros((), each.dtype.numpy), each.shape) for each in inputs]
