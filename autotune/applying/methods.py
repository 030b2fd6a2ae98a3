"""Operators as functions of arrays. Each finds its kernel by the types and strides of a call."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np

from autotune.compiler.dtypes import ArrayType
from autotune.compiler.errors import InvalidTypeError
from autotune.compiler.operators.operator import Operator
from autotune.compiler.operators.traced import TracedOperator
from autotune.compiler.runtime.hosts import on_arrays
from autotune.compiler.workload import Workload

Function = Callable[..., Any]

_ARRAY = np.ndarray
_PLAIN = (int, float, str, tuple, np.generic, type(None))


class Source(Protocol):
    on_gpu: bool
    seen: dict[Hashable, Any]

    def remember(self, key: Hashable, value: Any) -> Any: ...

    def runner(self, workload: Workload, strides: Sequence[int] | None) -> Function:
        """What runs the workload on a first array with these strides."""


def method_of(operator: Operator, source: Source) -> Function:
    if isinstance(operator, TracedOperator):
        method, about = _general(operator, source), operator.function.__doc__
    else:
        method, about = _like_numpy(operator, source), f"As numpy.{operator.name}."
    method.__name__ = method.__qualname__ = operator.name
    method.__doc__ = about
    return method


def _like_numpy(operator: Operator, source: Source) -> Function:
    """The usual call has a short way of its own, as it may take only a microsecond."""
    general, find, name = _general(operator, source), source.seen.get, operator.name

    def method(a: Any, axis: Any = None, *, out: Any = None, **options: Any) -> Any:
        if type(a) is not _ARRAY or options or not (type(axis) is int or axis is None):
            return general(a, axis=axis, out=out, **options)
        run = find(call := (name, a.shape, a.strides, a.dtype, axis))
        if run is None:
            workload = Workload.of(operator, [ArrayType.of(a)], {"axis": axis})
            run = source.remember(call, source.runner(workload, a.strides))
        return run(a) if out is None else run(a, out=out)

    return method


def _general(operator: Operator, source: Source) -> Function:
    traced = operator if isinstance(operator, TracedOperator) else None
    first = next(iter(traced.parameters), "") if traced else "a"

    def method(*given: Any, out: Any = None, **named: Any) -> Any:
        values = (*given, *named.values())
        call: list[Any] = [operator, *named]
        for place, value in enumerate(values):
            if type(value) is _ARRAY:
                call.append((value.shape, value.strides, value.dtype))
            elif type(value) is float and traced:
                call.append(float)
            elif not is_array(place, given, named):
                call.append(repr(value))  # 1, 1.0 and True are equal keys, but not equal axes
            elif source.on_gpu and (view := _on_gpu(value)):
                call.append((view.type, view.strides))
            else:
                return converted(given, named, out)
        key = tuple(call)
        run, arrays, scalars = source.seen.get(key) or source.remember(key, prepared(given, named))
        if not scalars:
            return run(*map(values.__getitem__, arrays), out=out)
        floats = {name: values[place] for name, place in scalars}
        return run(*map(values.__getitem__, arrays), out=out, **floats)

    def is_array(place: int, given: Sequence[Any], named: dict[str, Any]) -> bool:
        """The first parameter always is. After it, numbers, tuples and None are not."""
        if place >= len(given):
            name, value = [*named.items()][place - len(given)]
            return bool(traced) and (name == first or not isinstance(value, _PLAIN))
        return place == 0 or not isinstance(given[place], _PLAIN)

    def converted(given: Sequence[Any], named: dict[str, Any], out: Any) -> Any:
        values = [*given, *named.values()]
        places = [place for place in range(len(values)) if is_array(place, given, named)]

        def run(arrays: Sequence[Any], out: Any) -> Any:
            for place, array in zip(places, arrays, strict=True):
                values[place] = array
            rest = dict(zip(named, values[len(given) :], strict=True))
            return method(*values[: len(given)], out=out, **rest)

        if source.on_gpu and any(_on_gpu(values[place]) for place in places):
            raise InvalidTypeError("the arrays of one call, and out, must come from one library.")
        return on_arrays(run, [values[place] for place in places], out)

    def prepared(
        given: Sequence[Any], named: dict[str, Any]
    ) -> tuple[Function, list[int], list[tuple[str, int]]]:
        """What to run, and the places among the call's values of its arrays and its floats."""
        values = [*given, *named.values()]
        views = {
            place: (ArrayType.of(v), v.strides)
            if type(v) is _ARRAY
            else ((w := _on_gpu(v)).type, w.strides)
            for place, v in enumerate(values)
            if is_array(place, given, named)
        }
        typed = [views[place][0] if place in views else v for place, v in enumerate(values)]
        options = dict(zip(named, typed[len(given) :], strict=True))
        workload = Workload.of(operator, *operator.bind(typed[: len(given)], options))
        arrays, scalars = [0], []
        if traced:
            marks = [*map(_Place, range(len(values)))]
            bound = traced.by_name(
                marks[: len(given)], dict(zip(named, marks[len(given) :], strict=True))
            )
            places = {name: int(mark) for name, mark in bound.items() if isinstance(mark, _Place)}
            arrays = [place for place in places.values() if place in views]
            scalars = [(n, p) for n, p in places.items() if type(values[p]) is float]
        return source.runner(workload, views[arrays[0]][1]), arrays, scalars

    return method


class _Place(int):
    """Stands for an argument, to find which parameter it goes to."""


def _on_gpu(value: object) -> Any:
    from autotune.compiler.cuda.arrays import device_array

    return device_array(value)
