"""An operator's gradient, as another operator."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any

from autotune.compiler.errors import Error, InvalidTypeError, InvalidValueError
from autotune.compiler.frontend.gradients.backward import gradients
from autotune.compiler.frontend.gradients.elements import NoGradientError
from autotune.compiler.frontend.values import Tensor, Value, compute, output_term
from autotune.compiler.ir.formula import Term
from autotune.compiler.operators.base import GRADIENT_SUFFIX, BaseOperator
from autotune.compiler.operators.traced import TracedOperator

MAX_RESULTS = 32  # that take a gradient
_ARRAY = "array"  # begins the name of each parameter that is an input, or a result's gradient


def gradient_of(forward: BaseOperator) -> TracedOperator:
    """The same object for each call, as kernels are cached by their operator."""
    if not isinstance(forward, TracedOperator):
        raise NoGradientError(
            f"{forward.name} is a kernel with its own source, so it has no gradient."
        )
    if "gradient" not in forward.derived:
        spelling = forward.spelling and (lambda *_: {})
        own = TracedOperator(
            forward.name + GRADIENT_SUFFIX, _definition(forward), spelling=spelling
        )
        forward.derived["gradient"] = own
    return forward.derived["gradient"]


def wrt_name(forward: BaseOperator) -> str:
    """The argument that chooses inputs. A gradient has one already, so its own has another."""
    name = "wrt"
    while name in forward.parameters:
        name += "2"
    return name


def _definition(forward: TracedOperator) -> Any:
    wrt = wrt_name(forward)

    def definition(*given: Any, **named: Any) -> Any:
        given = tuple(map(_as_tensor, given))
        chosen = named.pop(wrt, None)
        inputs, outputs, seeds = _split(forward, [*given, *_numbers(forward, named)], named)
        places = _chosen(forward, inputs, chosen)
        terms = [inputs[place]._term for place in places]
        try:
            found = gradients(outputs, seeds, terms)
        except NoGradientError as error:
            raise NoGradientError(f"{forward.name}: {error}") from None
        results = [_typed(forward, *each) for each in zip(places, terms, found, strict=True)]
        return results[0] if len(results) == 1 else tuple(results)

    definition.__doc__ = (
        f"The gradients of the inputs of {forward.name}, given those of its results."
    )
    definition.__signature__ = _signature(forward, wrt)  # type: ignore[attr-defined]
    return definition


def _as_tensor(given: Any) -> Any:
    return compute((), lambda: given) if isinstance(given, Value | float) else given


def _numbers(forward: TracedOperator, named: Mapping[str, Any]) -> list[Tensor]:
    """A float that follows the arrays is the gradient of a result with no axes."""
    given = [own for name, own in named.items() if re.fullmatch(rf"{_ARRAY}\d+", name)]
    if not all(isinstance(own, Value | float | None) for own in given):
        raise InvalidTypeError(
            f"the gradient of {forward.name} takes the inputs and the results' gradients by place, "
            "and every other argument by name."
        )
    return [_as_tensor(own) for own in given if own is not None]


def _signature(forward: TracedOperator, wrt: str) -> Signature:
    """Arrays by place, and then the operator's other arguments by name."""
    count = len(forward.parameters) + MAX_RESULTS
    arrays = [
        Parameter(f"{_ARRAY}{n}", Parameter.POSITIONAL_ONLY, default=None) for n in range(count)
    ]
    named = [
        own.replace(
            kind=own.KEYWORD_ONLY, default=None if own.default is own.empty else own.default
        )
        for own in [*forward.parameters.values()][1:]
        if own.name not in {array.name for array in arrays}
    ]
    return Signature([*arrays, *named, Parameter(wrt, Parameter.KEYWORD_ONLY, default=None)])


def _split(
    forward: TracedOperator, arrays: Sequence[Tensor], named: Mapping[str, Any]
) -> tuple[Sequence[Tensor], list[Term], Sequence[Tensor]]:
    """The inputs, the float results, and their gradients. Only a trace shows which are inputs."""
    faults: list[Exception] = []
    for count in range(min(len(arrays), len(forward.parameters)), 0, -1):
        inputs, seeds = arrays[:count], arrays[count:]
        rest = [*forward.parameters.values()][count:]
        options = {own.name: named[own.name] for own in rest if own.name in named}
        # A required argument that is None may have been left out, and its faults would mislead.
        lacks = any(options.get(own.name) is None and own.default is own.empty for own in rest)
        told = [] if lacks else faults
        try:
            result = forward.body(*inputs, **options)
            outputs = [*map(output_term, result if isinstance(result, tuple | list) else [result])]
        except (
            Error,
            ArithmeticError,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
        ) as error:
            told.append(error)
            continue
        if not (floats := [own for own in outputs if own.dtype.is_float]):
            raise NoGradientError(f"{forward.name} has no gradient, since no result is a float.")
        if len(seeds) == len(outputs):
            seeds = [seed for seed, own in zip(seeds, outputs, strict=True) if own.dtype.is_float]
        if [repr(own.shape) for own in floats] == [repr(seed.shape) for seed in seeds]:
            return inputs, floats, seeds
        sides = (", ".join(str(own.type) for own in each) for each in (map(Tensor, floats), seeds))
        wanted = ", not ".join(side or "none" for side in sides)
        cause = f"after the inputs of {forward.name} comes a gradient for each result: {wanted}."
        told.insert(0 if seeds else len(told), InvalidValueError(cause))
    names = ", ".join(forward.parameters)
    raise next(
        iter(faults),
        InvalidTypeError(f"the gradient needs each argument of {forward.name}({names})."),
    )


def _chosen(forward: TracedOperator, inputs: Sequence[Tensor], given: Any) -> Sequence[int]:
    floats = [place for place, own in enumerate(inputs) if own.type.dtype.is_float]
    places = floats if given is None else given if isinstance(given, tuple) else [given]
    if not (places and all(type(place) is int and place in floats for place in places)):
        raise NoGradientError(
            f"{forward.name} has gradients only for its float inputs, at the places {floats}."
        )
    return places


class NoPathError(NoGradientError):
    """No float result depends on an input through floats."""

    place: int


def _typed(forward: TracedOperator, place: int, array: Term, found: Tensor | None) -> Any:
    if found is None and 0 in array.shape:
        found = Tensor(array)
    if found is None:
        error = NoPathError(
            f"{forward.name} has no gradient for its input {place}, on which its results depend "
            "through comparisons and integers, or not at all. Leave it out with "
            f"{wrt_name(forward)}=."
        )
        error.place = place
        raise error
    return compute(array.shape, lambda *point: found[point].astype(array.dtype.name))
