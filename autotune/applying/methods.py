"""Operators as functions of arrays. Each finds its kernel by the types and strides of a call."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, Protocol

import numpy as np

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.operators.base import BaseOperator
from autotune.compiler.operators.reductions import NumpyReduction
from autotune.compiler.runtime.cpu.loader import conformity
from autotune.compiler.runtime.frameworks import DYNAMO, adapter_for, is_compiling, uncompiled
from autotune.compiler.runtime.hosts import on_arrays
from autotune.compiler.schedule.plan import Strides
from autotune.compiler.workloads.workload import Workload

Function = Callable[..., Any]

_ARRAY = np.ndarray
_FLOATS = (float, np.float32, np.float64)
_PLAIN = (int, float, str, tuple, np.generic, type(None))


class Source(Protocol):
    on_gpu: bool
    seen: dict[Hashable, Any]

    def remember(self, key: Hashable, value: Any) -> Any: ...

    def runner(self, workload: Workload, strides: Sequence[Strides]) -> Function:
        """What runs the workload on arrays with these strides."""


def method_of(operator: BaseOperator, source: Source) -> Function:
    if isinstance(operator, NumpyReduction):
        method, about = _like_numpy(operator, source), f"As numpy.{operator.name}."
    else:
        method, about = _Method(operator, source).function(), operator.function.__doc__ or ""
    method.__name__ = method.__qualname__ = operator.name
    method.__doc__ = about
    return method


def _like_numpy(operator: BaseOperator, source: Source) -> Function:
    """A method with a fast path for the usual call, which may take only a microsecond."""
    slow, find, name = _Method(operator, source), source.seen.get, operator.name
    general, layout_getter = slow.function(), slow.layout_getter

    def method(a: Any, axis: Any = None, *, out: Any = None, **options: Any) -> Any:
        if DYNAMO in sys.modules and is_compiling():
            return uncompiled(method)(a, axis, out=out, **options)
        if options or not (type(axis) is int or axis is None):
            return general(a, axis=axis, out=out, **options)
        if type(a) is _ARRAY:
            call: Hashable = (name, a.shape, a.strides, a.dtype, axis)
        elif layout := layout_getter(type(a))(a):
            call = (name, layout, axis)
        else:
            return general(a, axis=axis, out=out)
        run = find(call)
        if run is None:
            own, strides = slow.view(a)
            workload = Workload.of(operator, [own], {"axis": axis})
            run = source.remember(call, source.runner(workload, [strides]))
        return run(a) if out is None else run(a, out=out)

    return method


class _Route(NamedTuple):
    """What runs calls of one kind, and the positions of its arguments among a call's values."""

    run: Function
    arrays: Callable[[Sequence[Any]], Sequence[Any]]  # picks them out
    floats: Sequence[int]
    names: Sequence[str]  # of the floats
    usual: list[float] | None  # the floats that `run` uses by default
    fits: Function | None  # for a call of only contiguous NumPy arrays: a quick test for another


class _Method:
    def __init__(self, operator: BaseOperator, source: Source) -> None:
        self.operator, self.source = operator, source
        self.layout_getter: Callable[[type], Callable[[Any], Hashable]]
        self.layout_getter = _on_gpu_layout if source.on_gpu else _on_host_layout

    def function(self) -> Function:
        operator, source, takes_floats = self.operator, self.source, not self.operator.spelling
        layout_getter, find = self.layout_getter, source.seen.get
        last: tuple[Function, Function] | None = None  # the `fits` and `run` of the latest route

        def method(*given: Any, out: Any = None, **named: Any) -> Any:
            nonlocal last
            if DYNAMO in sys.modules and is_compiling():
                return uncompiled(method)(*given, out=out, **named)
            if (quick := last) and not named and quick[0](*given):
                return quick[1](*given) if out is None else quick[1](*given, out=out)
            values = (*given, *named.values()) if named else given
            call: list[Any] = [operator, *named]
            for value in values:
                if (kind := type(value)) is _ARRAY:
                    call.append((value.shape, value.strides, value.dtype))
                elif kind is int or value is None:
                    call.append(value)
                elif kind in _FLOATS and takes_floats:
                    call.append(float)
                elif isinstance(value, _PLAIN):
                    call.append((kind, repr(value)))  # 1, 1.0 and True are equal keys
                elif layout := layout_getter(kind)(value):
                    call.append(layout)
                elif kind is list and not isinstance(operator, NumpyReduction):
                    return self._with_lists(method, given, named, out)
                else:
                    return self._converted(method, given, named, out)
            route = find(key := tuple(call)) or self._route(key, given, named)
            if route is None:
                return self._converted(method, given, named, out)
            run, arrays, floats, names, usual, fits = route
            if fits:
                last = fits, run
            if floats and (own := [float(values[place]) for place in floats]) != usual:
                return run(*arrays(values), out=out, **dict(zip(names, own, strict=True)))
            return run(*arrays(values)) if out is None else run(*arrays(values), out=out)

        return method

    def _array_places(self, given: Sequence[Any], named: Mapping[str, Any]) -> list[int]:
        """The first parameter always is an array. After it, numbers, tuples and None are not."""
        first = next(iter(self.operator.parameters), "").lower()
        names = [first, *[""] * len(given)][: len(given)] + [name.lower() for name in named]
        pairs = enumerate(zip(names, (*given, *named.values()), strict=True))
        return [n for n, (name, value) in pairs if name == first or not isinstance(value, _PLAIN)]

    def _converted(
        self, method: Function, given: Sequence[Any], named: Mapping[str, Any], out: Any
    ) -> Any:
        """Repeat the call, with array-likes converted to NumPy arrays."""
        values, places = [*given, *named.values()], self._array_places(given, named)
        self.operator.by_name(given, named)  # which refuses an unknown name
        if self.source.on_gpu and any(_on_gpu(values[place]) for place in places):
            raise InvalidTypeError("the arrays of one call, and out, must come from one library.")

        def run(arrays: Sequence[Any], out: Any) -> Any:
            for place, array in zip(places, arrays, strict=True):
                values[place] = array
            rest = dict(zip(named, values[len(given) :], strict=True))
            return method(*values[: len(given)], out=out, **rest)

        return on_arrays(run, [values[place] for place in places], out)

    def _with_lists(
        self, method: Function, given: Sequence[Any], named: Mapping[str, Any], out: Any
    ) -> Any:
        """Treat a list as a tuple if its parameter's default suggests so, or if an array fails."""
        (_, first), *rest = self.operator.by_name(given, named).items()
        lists = {name: tuple(value) for name, value in rest if type(value) is list}
        defaults = (self.operator.parameters[name].default for name in lists)
        key = (self.operator, repr(lists))
        if not (key in self.source.seen or any(isinstance(d, tuple | int) for d in defaults)):
            try:
                return self._converted(method, given, named, out)
            except (InvalidTypeError, InvalidValueError):
                if not lists or np.ndim(next(iter(lists.values()))) > 1:
                    raise
        found = method(first, out=out, **dict(rest) | lists)
        self.source.remember(key, True)
        return found

    def _route(
        self, key: Hashable, given: Sequence[Any], named: Mapping[str, Any]
    ) -> _Route | None:
        """Work out and cache how to run this kind of call. None if a number stands for an array."""
        values, count = [*given, *named.values()], len(given)
        arrays = self._array_places(given, named)
        if any(isinstance(values[place], _PLAIN) for place in arrays):
            return None
        views = {place: self.view(values[place]) for place in arrays}
        typed = [views[place][0] if place in views else value for place, value in enumerate(values)]
        options = dict(zip(named, typed[count:], strict=True))
        workload = Workload.of(self.operator, *self.operator.bind(typed[:count], options))
        marks = [*map(_Place, range(len(values)))]
        bound = self.operator.by_name(marks[:count], dict(zip(named, marks[count:], strict=True)))
        places = {name: int(mark) for name, mark in bound.items() if isinstance(mark, _Place)}
        arrays = [place for place in places.values() if place in views]
        floats = {name: places[name] for name in workload.scalars if name in places}
        usual = [float(values[place]) for place in floats.values()]
        run = self.source.runner(workload, [views[place][1] for place in arrays])
        pick = itemgetter(*arrays) if arrays[1:] else itemgetter(slice(arrays[0], arrays[0] + 1))
        fits = conformity(workload.inputs)
        # 0.0 equals -0.0 but is another value, so a zero is never taken for the default.
        defaults = usual if all(usual) else None
        plain = not named and fits(*given)
        route = _Route(run, pick, [*floats.values()], [*floats], defaults, fits if plain else None)
        self.source.remember(key, route)
        return route

    def view(self, value: Any) -> tuple[ArrayType, Strides]:
        if adapter := adapter_for(type(value)):
            return adapter.type_and_strides(value)
        if view := self.source.on_gpu and _on_gpu(value):
            return view.type, view.strides
        return ArrayType.of(value), value.strides


class _Place(int):
    """Stands for an argument, to find which parameter it goes to."""


@cache
def _on_host_layout(kind: type) -> Callable[[Any], Hashable]:
    """A function that gives a key for the shape, strides and dtype of a value of this class.

    The key is false for a value that a kernel cannot take as it is.
    """
    return adapter.layout_key if (adapter := adapter_for(kind)) else lambda value: None


@cache
def _on_gpu_layout(kind: type) -> Callable[[Any], Hashable]:
    if adapter := adapter_for(kind):
        return lambda tensor: adapter.layout_key(tensor) or _on_gpu(tensor)  # which refuses it
    if _is_from(kind, "cupy", "ndarray") or _is_from(kind, "pycuda.gpuarray", "GPUArray"):
        return attrgetter("shape", "strides", "dtype")
    return lambda value: (view := _on_gpu(value)) and (view.type, view.strides)


def _is_from(kind: type, module: str, name: str) -> bool:
    return module in sys.modules and issubclass(kind, getattr(sys.modules[module], name))


def _on_gpu(value: object) -> Any:
    from autotune.compiler.runtime.cuda.arrays import device_array

    return device_array(value)
