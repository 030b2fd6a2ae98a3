"""The types of a model's inputs, from what the file says and what the user adds."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

from autotune.compiler.errors import InvalidTypeError, InvalidValueError, unknown
from autotune.compiler.frontend.workload_text import parse_types
from autotune.compiler.graph.importers.source import TensorSpec
from autotune.compiler.ir.dtypes import MAX_ELEMENTS, MAX_RANK, ArrayType
from autotune.models.ranges import identifier

# An input's shape, or a named extent. Text is a range such as "1:512", or a sum of named extents.
Shapes = Mapping[str, int | str | Sequence[int | str]]
_EXAMPLE = "NAME=1,128 for an input, or NAME=1, NAME=1:512 or NAME=past+1 for a named extent"


class FreeShapeError(InvalidValueError):
    """Neither the file nor the user has given an extent."""


def parse_shapes(texts: Sequence[str]) -> dict[str, tuple[int | str, ...]]:
    found = {}
    for text in texts:
        name, _, extents = text.rpartition("=")
        listed = re.sub(r"\s*([:+])\s*", r"\1", extents.lower().strip("[]() ,"))
        parts = re.split(r"[\s,]+|(?<=\d)x(?=\d)", listed.replace(" x ", ","))
        pattern = r"\d{1,17}(:\d{1,17})?|[a-z_]\w*(\+\w+)*|\d+(\+\w+)+|"
        if not (name and all(re.fullmatch(pattern, part, re.ASCII) for part in parts)):
            raise InvalidValueError(f"a shape is like {_EXAMPLE}, not {text!r}.")
        found[name.strip()] = tuple(int(own) if own.isdigit() else own for own in parts if own)
    return found


def input_types(specs: Sequence[TensorSpec], shapes: Shapes) -> tuple[ArrayType | None, ...]:
    if not isinstance(shapes, Mapping):
        example = f"{{{specs[0].name if specs else 'x'!r}: (1, 3)}}"
        raise InvalidTypeError(f"shapes is a dict by name, such as {example}, not {shapes!r:.80}.")
    given = {name: _extents(name, own) for name, own in shapes.items()}
    inputs = [name for spec in specs for name in (spec.name, spec.alias) if name]
    names = list(
        dict.fromkeys(n for spec in specs for n in spec.extents or () if isinstance(n, str))
    )
    for name, own in given.items():
        if name not in (*inputs, *names):
            raise InvalidValueError(unknown("input or extent", name, (*inputs, *names)))
        if name not in inputs and len(own) != 1:
            raise InvalidValueError(
                f'{name} is one extent, not {list(own)}. A range is text, as "1:512".'
            )
    named: dict[Any, Any] = {name: own[0] for name, own in given.items() if name not in inputs}
    whole = [given.get(spec.name, given.get(spec.alias or "")) for spec in specs]
    for spec, shape in zip(specs, whole, strict=True):
        if shape is not None:
            check_shape(spec, shape)
            pairs = zip(spec.extents or (), shape, strict=False)
            named = {name: n for name, n in pairs if isinstance(name, str)} | named
    found = [
        _filled(spec, named) if own is None else own for spec, own in zip(specs, whole, strict=True)
    ]
    if free := [
        str(spec) for spec, own in zip(specs, found, strict=True) if own is None and spec.dtype
    ]:
        lacking = [name for name in names if name not in named]
        where = f" in {', '.join(lacking)}" if named and lacking else ""
        example = f"{lacking[0]}=1, or {lacking[0]}=1:16 for a range" if lacking else _EXAMPLE
        raise FreeShapeError(
            f"the shapes of {'; '.join(free)} are free{where}. Give each with --shape, or in "
            f"shapes=. For example: {example}."
        )
    typed = zip(specs, _with_ranges(specs, [own or () for own in found], named), strict=True)
    types = tuple(spec.dtype and ArrayType(spec.dtype, own) for spec, own in typed)
    for array in types:
        if array and array.largest.elements > MAX_ELEMENTS:
            raise InvalidValueError(f"the input {array} is larger than any memory (2^56 elements).")
    return types


def check_shape(spec: TensorSpec, shape: tuple[int | str, ...]) -> None:
    extents = shape if spec.extents is None else spec.extents
    pairs = zip(extents, shape, strict=False)
    if len(extents) != len(shape) or any(isinstance(a, int) and a != b for a, b in pairs):
        raise InvalidValueError(f"the model's input is {spec}, not of the shape {list(shape)}.")


def _filled(spec: TensorSpec, named: Mapping[Any, int]) -> tuple[int, ...] | None:
    shape: Any = spec.extents and tuple(named.get(extent, extent) for extent in spec.extents)
    known = (type(own) is int or own in named for own in spec.extents or ())
    return shape if shape is not None and all(known) else spec.usual


def _with_ranges(
    specs: Sequence[TensorSpec], shapes: Sequence[tuple[Any, ...]], named: Mapping[str, Any]
) -> list[tuple[int, ...]]:
    """The shapes, with a dynamic extent in place of each text."""
    ours = {identifier(name): own for name, own in named.items()}

    def spelled(name: str, own: int | str, depth: int = 0) -> str:
        if isinstance(own, int) or own.isdigit() or "[" in own or depth > len(ours):  # as in a miss
            return str(own)
        if re.fullmatch(r"0+:\d+", own):
            raise InvalidValueError(f"a range is from 1 up, not {own}. Give a size of 0 by itself.")
        if re.fullmatch(r"\d+:\d+", own):
            return f"{identifier(name)}[{own}]"
        parts = [part.strip() for part in own.lower().split("+")]
        if not all(part in ours or part.isdigit() for part in parts):
            raise InvalidValueError(
                f"an extent is a number, a range such as 1:512, or a sum of extents that are "
                f"given by name, not {own!r}."
            )
        return "+".join(spelled(x, ours[x], depth + 1) if x in ours else x for x in parts)

    def text_of(spec: TensorSpec, shape: tuple[Any, ...]) -> str:
        # Ranges that the file does not name are one, if they are alike.
        names = (own if isinstance(own, str) else None for own in spec.extents or shape)
        return (
            f"f32[{','.join(spelled(a or str(n), n) for a, n in zip(names, shape, strict=True))}]"
        )

    if not any(isinstance(own, str) for shape in shapes for own in shape):
        return [*shapes]
    return [array.shape for array in parse_types([*map(text_of, specs, shapes)])[0]]


def _extents(name: str, given: Any) -> tuple[int | str, ...]:
    try:
        each = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
        shape = tuple(own if isinstance(own, str) else operator.index(own) for own in each)
    except TypeError:
        shape = (-1,)
    if any(isinstance(own, int) and own < 0 for own in shape) or len(shape) > MAX_RANK:
        raise InvalidValueError(
            f"the shape of {name} is whole numbers of 0 or more, or ranges, not {given!r}."
        )
    return shape
