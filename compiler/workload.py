"""A workload: a call of an operator, with types in place of arrays."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from autotune.compiler.definition import Definition
from autotune.compiler.dtypes import ArrayType, DType
from autotune.compiler.errors import InvalidTypeError, InvalidValueError, unknown
from autotune.compiler.operators import OPERATORS
from autotune.compiler.operators.operator import Operator

MAX_TEXT = 2000  # characters; the highest rank with every axis named needs under 600
MAX_RANK = 64  # NumPy's own limit
MAX_ELEMENTS = 2**56  # so that byte offsets fit in 63 bits

_EXAMPLE = "A workload looks like: argmax(f32[64,128256], axis=1)"
_WORDS = {"true": True, "false": False, "none": None}


@dataclass(frozen=True)
class Workload:
    """Equal for all spellings of one call. `str` gives text that parses back to it."""

    name: str
    inputs: tuple[ArrayType, ...]
    arguments: tuple[tuple[str, Any], ...]

    @staticmethod
    def of(name: str, inputs: Sequence[ArrayType], options: Mapping[str, Any]) -> Workload:
        if name not in OPERATORS:
            raise InvalidValueError(unknown("operator", name, OPERATORS))
        normal = OPERATORS[name].normalize(tuple(inputs), options)
        return Workload(name, tuple(inputs), tuple(normal.items()))

    @property
    def operator(self) -> Operator:
        return OPERATORS[self.name]

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.arguments)

    @cached_property
    def definition(self) -> Definition:
        return self.operator.define(self.inputs, self.options)

    @cached_property
    def output(self) -> ArrayType:
        shape = self.operator.output_shape(self.inputs, self.options)
        return ArrayType(self.definition.output_type.dtype, shape)

    @property
    def key(self) -> str:
        """The text that records are filed under."""
        return self._text(self.operator.identifying(self.options))

    def __str__(self) -> str:
        return self._text(self.options)

    def __repr__(self) -> str:
        return f"workload({str(self)!r})"

    def _text(self, options: Mapping[str, Any]) -> str:
        named = (f"{name}={value!r}".replace(" ", "") for name, value in options.items())
        return f"{self.name}({', '.join([*map(str, self.inputs), *named])})"


def parse_workload(text: str | Workload) -> Workload:
    """The workload that a text such as `argmax(f32[64,128256], axis=1)` describes."""
    if isinstance(text, Workload):
        return text
    if not isinstance(text, str):
        raise InvalidTypeError(f"a workload is text, not {type(text).__name__}. {_EXAMPLE}")
    if len(text) > MAX_TEXT:
        raise InvalidValueError(f"a workload has at most {MAX_TEXT} characters, not {len(text)}.")
    source = " ".join(text.removeprefix("\ufeff").lower().split())
    try:
        call = ast.parse(source.replace("[]", "[()]"), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InvalidValueError(f"cannot read the workload {text!r}. {_EXAMPLE}") from None
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise InvalidValueError(f"{text!r} is not a call. {_EXAMPLE}")
    options: dict[str, Any] = {}
    for keyword in call.keywords:
        if keyword.arg is None or keyword.arg in options:
            raise InvalidValueError(f"in {text!r}, each argument must be named once. {_EXAMPLE}")
        options[keyword.arg] = _literal(keyword.value)
    return Workload.of(call.func.id, [_array_type(node) for node in call.args], options)


def _array_type(node: ast.expr) -> ArrayType:
    if not (isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name)):
        raise InvalidValueError(f"arrays come as types, and other arguments by name. {_EXAMPLE}")
    dtype, extents = DType.named(node.value.id), _literal(node.slice)
    shape = extents if isinstance(extents, tuple) else (extents,)
    if not all(type(extent) is int and extent >= 0 for extent in shape):
        raise InvalidValueError(f"extents are whole numbers of 0 or more, not {list(shape)}.")
    if len(shape) > MAX_RANK:
        raise InvalidValueError(f"an array has at most {MAX_RANK} axes, not {len(shape)}.")
    if math.prod(extent or 1 for extent in shape) > MAX_ELEMENTS:
        raise InvalidValueError(
            f"{ArrayType(dtype, shape)} is larger than any memory (2^56 elements)."
        )
    return ArrayType(dtype, shape)


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Name(id=word) if word in _WORDS:
            return _WORDS[word]
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return tuple(map(_literal, items))
    raise InvalidValueError(
        f"extents and arguments are plain numbers, tuples, True, False or None. {_EXAMPLE}"
    )
