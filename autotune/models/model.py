"""`load_model`: a model file as something to run."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from autotune.applying.dispatch import Dispatch
from autotune.applying.kernel_cache import Settings
from autotune.compiler.errors import InvalidTypeError, InvalidValueError, OutOfMemoryError, unknown
from autotune.compiler.graph.importers import open_model
from autotune.compiler.graph.importers.source import Source, TensorSpec
from autotune.compiler.ir.dtypes import Array, ArrayType
from autotune.compiler.runtime.base import Usage
from autotune.compiler.runtime.cpu.loader import conformity
from autotune.compiler.runtime.frameworks import uncompiled
from autotune.compiler.runtime.hosts import on_arrays
from autotune.compiler.system.forks import lock_freed_in_child, lock_held_over_fork
from autotune.db.paths import path_of
from autotune.models.backends import backend_for
from autotune.models.executor import Executor
from autotune.models.misses import LayerMisses
from autotune.models.network import Network, UnsupportedModelError
from autotune.models.shapes import FreeShapeError, Shapes, check_shape, input_types
from autotune.records import FROM_ENVIRONMENT, Path, read_bests

KEPT_SHAPES = 32  # for each, a model keeps its kernels and the memory between them

Types = tuple[ArrayType | None, ...]  # of the inputs

# Separate from a model's own lock, so that a shape that is built never waits for a new one.
_building = lock_held_over_fork()


def load_model(
    path: str | os.PathLike[str],
    db: Path | None = FROM_ENVIRONMENT,
    target: str = "cpu",
    *,
    shapes: Shapes | None = None,
    strict: bool = False,
    record_misses: Path | None = None,
) -> Model:
    """Read a .tflite or .onnx file, and build its kernels with the records of a database or a log.

    `shapes` gives inputs' shapes, or named extents. If some stay free, the first run builds it.
    With `strict`, a layer that has no exact record raises. `record_misses` names a folder for the
    list of those.
    """
    file = path_of(path, InvalidValueError)
    try:
        return _loaded(file, Settings(read_bests(db), target, strict, record_misses), shapes)
    except MemoryError as error:
        raise OutOfMemoryError.of(error, f"loading {path}") from None


@uncompiled
def _loaded(path: Path, settings: Settings, shapes: Shapes | None) -> Model:
    kernel_cache, source = settings.kernel_cache(), open_model(path)
    file = os.path.abspath(path)
    model = Model(
        source, kernel_cache.dispatch, LayerMisses(file, kernel_cache.misses, settings.strict)
    )
    model._arguments = file, settings, shapes
    try:
        model.prepare(input_types(source.inputs, shapes or {}))
    except FreeShapeError:
        if problems := source.unsupported():
            raise UnsupportedModelError.of(problems) from None
    except UnsupportedModelError:  # the shape that a file suggests need not be one that works
        is_free = any(None in (spec.extents or ()) for spec in source.inputs)
        if shapes or source.unsupported() or not is_free:
            raise
    return model


class _Built(NamedTuple):
    """A model for one set of shapes."""

    executor: Executor
    fits: Callable[..., bool]  # a quick test of the inputs
    misses: Sequence[tuple[Usage, int]]  # each untuned layer's counter, and its calls in a run


class Model:
    """A loaded model. `inputs` and `outputs` list their names, in the file's order."""

    _arguments: tuple[object, ...]  # what `_loaded` needs to load it again

    def __init__(
        self, source: Source, dispatch: Dispatch, misses: LayerMisses | None = None
    ) -> None:
        self.inputs, self.outputs = [spec.name for spec in source.inputs], list(source.outputs)
        self._source, self._dispatch, self.backend = source, dispatch, backend_for(dispatch.target)
        self._misses, self._running = misses, lock_freed_in_child()
        self._built = OrderedDict[Types, _Built]()
        self._also_taking = cache(lambda names: Model(source.also_taking(names), dispatch, misses))
        self._last: _Built | None = None

    def __repr__(self) -> str:
        return f"<Model ({', '.join(map(str, self._source.inputs))}) -> {', '.join(self.outputs)}>"

    def __reduce__(self) -> tuple[object, ...]:
        """Another process gets the records, and reads the file itself."""
        return _loaded, self._arguments

    @uncompiled
    def run(self, /, *inputs: Any, **named: Any) -> list[Any]:
        """The outputs. Inputs go in the file's order, or by name: as keywords, or in one dict."""
        try:
            if (last := self._last) and not named and last.fits(*inputs):
                return self._outputs(last, inputs)
            return self._run_carefully(inputs, named)
        except MemoryError as error:
            raise OutOfMemoryError.of(error, "the model") from None

    def _run_carefully(self, inputs: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        in_dict = len(inputs) == 1 and isinstance(inputs[0], Mapping)
        inputs, named = ((), {**inputs[0], **named}) if in_dict else (inputs, named)
        if fed := frozenset(self._source.optional.intersection(named)):
            other: Model = self._also_taking(fed)
            return other.run(dict(zip(self.inputs, inputs, strict=False)) | named)
        return list(on_arrays(self._run, self._in_order(inputs, named), None))

    def prepare(self, types: Types) -> Executor:
        return self._for(types).executor

    def _for(self, types: Types) -> _Built:
        if not (built := self._built.get(types)):
            with _building, self.backend.active():
                built = self._built[types] = self._built.get(types) or self._build(types)
                if len(self._built) > KEPT_SHAPES:
                    self._built.popitem(last=False)
        with suppress(KeyError):  # another thread has just dropped it
            self._built.move_to_end(types)
        self._last = built
        return built

    def _build(self, types: Any) -> _Built:
        if (network := Network(self._source, types)).problems:
            raise UnsupportedModelError.of(network.problems)
        shapes = {name: own.shape for name, own in zip(self.inputs, types, strict=True) if own}
        misses = self._misses.of(network, shapes, self._dispatch) if self._misses else ()
        return _Built(Executor(network, self.backend, self._dispatch), conformity(types), misses)

    def _run(self, arrays: Sequence[Array], _: None) -> tuple[Array, ...]:
        if not ((built := self._last) and built.fits(*arrays)):
            specs = self._source.inputs
            arrays = [*map(_fitted, specs, arrays)]
            pairs = zip(specs, arrays, strict=True)
            built = self._for(tuple(p.dtype and ArrayType(p.dtype, a.shape) for p, a in pairs))
        return tuple(self._outputs(built, arrays))

    def _outputs(self, built: _Built, arrays: Sequence[Array]) -> list[Array]:
        with self._running, self.backend.active():
            for usage, calls in built.misses:
                usage.calls += calls
            return built.executor.outputs(arrays)

    def _in_order(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        specs, found = self._source.inputs, dict(enumerate(inputs))
        places = {
            name: n for n, spec in enumerate(specs) for name in (spec.alias, spec.name) if name
        }
        for name, value in named.items():
            if name not in places:
                raise InvalidTypeError(unknown("input", str(name), places))
            if found.setdefault(places[name], value) is not value or places[name] < len(inputs):
                raise InvalidTypeError(f"the input {name} is given twice.")
        if found.keys() != {*range(len(specs))}:
            raise InvalidTypeError(
                f"the model takes {len(specs)} input(s), not {len(found)}: "
                f"{', '.join(map(str, specs))}."
            )
        return [_typed(spec, found[place]) for place, spec in enumerate(specs)]


def _typed(spec: TensorSpec, value: Any) -> Any:
    """Give a Python number or list the input's dtype, since it has none of its own."""
    if not (spec.dtype and type(value) in (list, tuple, int, float, bool)):
        return value
    try:
        array = np.asarray(value)
        fits = spec.dtype.is_float or np.array_equal(array.astype(spec.dtype.numpy), array)
        return array.astype(spec.dtype.numpy) if fits else array
    except (TypeError, ValueError) as error:
        raise InvalidValueError(f"the model's input is {spec}: {error}") from None


def _fitted(spec: TensorSpec, array: Array) -> Array:
    check_shape(spec, array.shape)
    if not spec.dtype:
        return array
    if array.dtype.name != spec.dtype.value:
        raise InvalidTypeError(f"the model's input is {spec}, not {array.dtype}. Use astype.")
    return np.asarray(array, spec.dtype.numpy, order="C")
