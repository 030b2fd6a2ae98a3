"""`load_model`: a model file as something to run."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autotune.applying.settings import Settings
from autotune.compiler.errors import InvalidTypeError, InvalidValueError, OutOfMemoryError, unknown
from autotune.compiler.graph.assumptions import OtherSizeError
from autotune.compiler.graph.importers import open_model
from autotune.compiler.graph.importers.source import Source, TensorSpec, UnsupportedModelError
from autotune.compiler.ir.dtypes import Array, ArrayType
from autotune.compiler.ir.extents import Sizes
from autotune.compiler.ir.fingerprint import fingerprint
from autotune.compiler.runtime.cpu.loader import conformity
from autotune.compiler.runtime.frameworks import uncompiled
from autotune.compiler.runtime.hosts import on_arrays
from autotune.compiler.system.forks import lock_freed_in_child
from autotune.compiler.targets.cpu import CpuTarget
from autotune.db.files import Place
from autotune.db.paths import path_of
from autotune.models.backends import backend_for
from autotune.models.builds import Build, Builds, BuildSettings
from autotune.models.executor import Executor
from autotune.models.misses import LayerMisses
from autotune.models.model_cache import ModelCache
from autotune.models.opening import opened
from autotune.models.ranges import has_ranges
from autotune.models.shapes import FreeShapeError, Shapes, check_shape, input_types
from autotune.records import FROM_ENVIRONMENT, read_bests

if TYPE_CHECKING:
    from autotune.applying.dispatch import Dispatch

MAX_ATTEMPTS = 256  # of one run; each settles at least one more size that comes from the data


def load_model(
    path: str | os.PathLike[str],
    db: Place | None = FROM_ENVIRONMENT,
    target: str = "cpu",
    *,
    shapes: Shapes | None = None,
    strict: bool = False,
    record_misses: Place | None = None,
) -> Model:
    """Read a .tflite, .onnx or .pt2 file, and build its kernels with a database's or log's records.

    `shapes` gives inputs' shapes, or named extents, each a number or a range such as "1:512". An
    extent that stays free is a run-time value, and the first run in each bucket builds that.
    With `strict`, a layer that has no exact record raises. `record_misses` names a folder for the
    list of those.
    """
    file = path_of(path, InvalidValueError)
    try:
        return _loaded(str(file), Settings(read_bests(db), target, strict, record_misses), shapes)
    except MemoryError as error:
        raise OutOfMemoryError.of(error, f"loading {path}") from None


@uncompiled
def _loaded(path: str, settings: Settings, shapes: Shapes | None) -> Model:
    target, listed, file = settings.resolved_target(), settings.misses(), os.path.abspath(path)
    source, identity = (
        opened(Path(path)) if isinstance(target, CpuTarget) else (open_model(path), None)
    )
    records = [(own.key, own.config, own.trials) for own in settings.records]
    stored = ModelCache(identity, fingerprint(target), records) if identity else None

    def dispatch() -> Dispatch:
        from autotune.applying.dispatch import Dispatch

        return Dispatch(settings.records, target)

    misses = LayerMisses(file, listed, settings.strict)
    model = Model(source, BuildSettings(backend_for(target), dispatch, misses, stored))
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


class _Last(NamedTuple):
    """The latest call, whose shapes the next one often has."""

    build: Build
    sizes: Sizes
    fits: Callable[..., bool]  # a quick test of the inputs


class Model:
    """A loaded model. `inputs` and `outputs` list their names, in the file's order.

    `quantization` has the scale and the zero point of each of those that is quantised.
    """

    _arguments: tuple[object, ...]  # what `_loaded` needs to load it again

    def __init__(self, source: Source, settings: BuildSettings) -> None:
        self.inputs, self.outputs = [spec.name for spec in source.inputs], list(source.outputs)
        self.quantization = dict(source.quantization)
        self._source, self.backend = source, settings.backend
        self._running = lock_freed_in_child()
        self._builds = Builds(source, settings)
        self._settings, self._variants = settings, dict[frozenset[str], Model]()
        self._last: _Last | None = None
        self._state: dict[Hashable, Array] = {}  # the variables that a run has written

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
                if last.build.is_plain:  # which saves a small model 4 µs
                    with self._running:
                        return last.build.executor.outputs(inputs)
                return self._outputs(last.build, last.sizes, inputs)
            return self._run_carefully(inputs, named)
        except MemoryError as error:
            raise OutOfMemoryError.of(error, "the model") from None

    def reset(self) -> None:
        """Give the model's variables, such as an LSTM's state, their first values again."""
        with self._running:
            self._state.clear()

    def _also_taking(self, optional: frozenset[str]) -> Model:
        """This model with more inputs. The two share their variables."""
        if optional not in self._variants:
            other = Model(self._source.also_taking(optional), replace(self._settings, cache=None))
            other._state, other._running = self._state, self._running
            self._variants[optional] = other
        return self._variants[optional]

    def _run_carefully(self, inputs: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        in_dict = len(inputs) == 1 and isinstance(inputs[0], Mapping)
        inputs, named = ((), {**inputs[0], **named}) if in_dict else (inputs, named)
        if fed := frozenset(self._source.optional.intersection(named)):
            other = self._also_taking(fed)
            rest = {name: own for name, own in named.items() if name not in fed}
            given = dict(zip(self.inputs, self._in_order(inputs, rest), strict=True))
            return other.run(named | given)
        return list(on_arrays(self._run, self._in_order(inputs, named), None))

    def prepare(self, signature: Any) -> None:
        if has_ranges(signature):
            self._builds.for_ranges(signature)
        else:
            self._builds.for_types(signature, fixed=True)

    def rehearsed(self, signature: Any, arrays: Sequence[Array]) -> tuple[Executor, list[Array]]:
        """The executor that has run these inputs of typical sizes; and all that it takes."""
        if has_ranges(signature):
            self._builds.for_typical_sizes(signature)
        else:
            self.prepare(signature)
        self._run(arrays, None)
        assert self._last
        return self._last.build.executor, [*arrays, *self._last.build.state.values()]

    def on_handles(self, inputs: Sequence[Any]) -> list[Any]:
        """The outputs, for inputs that the backend takes as they are. They are not checked."""
        shapes = tuple([own.shape for own in inputs])
        if not (last := self._last) or not last.fits(shapes):
            pairs = zip(self._source.inputs, shapes, strict=True)
            types: Any = tuple(spec.dtype and ArrayType(spec.dtype, tuple(n)) for spec, n in pairs)
            found = self._builds.ready(shapes) or self._builds.for_types(types)
            last = self._last = _Last(*found, shapes.__eq__)
        return self._attempt(last.build, last.sizes, inputs)

    def _run(self, arrays: Sequence[Array], _: None) -> tuple[Array, ...]:
        if (last := self._last) and last.fits(*arrays):
            return tuple(self._outputs(last.build, last.sizes, arrays))
        specs = self._source.inputs
        arrays = [*map(self._fitted, specs, arrays)]
        if not (found := self._builds.ready(shapes := tuple(array.shape for array in arrays))):
            for spec, shape in zip(specs, shapes, strict=True):
                check_shape(spec, shape)
        types: Any = tuple(
            p.dtype and ArrayType(p.dtype, n) for p, n in zip(specs, shapes, strict=True)
        )
        build, sizes = found or self._builds.for_types(types)
        self._last = _Last(build, sizes, conformity(types))
        return tuple(self._outputs(build, sizes, arrays))

    def _outputs(self, build: Build, sizes: Sizes, arrays: Sequence[Array]) -> list[Array]:
        """A run that finds another size in its data starts again, on a build that serves it."""
        for _ in range(MAX_ATTEMPTS):
            try:
                return self._attempt(build, sizes, arrays)
            except OtherSizeError as error:
                types = tuple(map(ArrayType.of, arrays))
                build, sizes = self._builds.for_types(types, error.seen)
                self._last = _Last(build, sizes, conformity(types))
        raise InvalidValueError(f"the sizes in the data fit none of {MAX_ATTEMPTS} builds in turn.")

    def _attempt(self, build: Build, sizes: Sizes, arrays: Sequence[Array]) -> list[Array]:
        with self._running, self.backend.active():
            for usage, calls in build.misses:
                usage.calls += calls
            if sizes or build.executor.plan.measured:
                build.executor.resize(sizes)
            if not build.state:
                return build.executor.outputs(arrays)
            state = [self._state.setdefault(key, first) for key, first in build.state.items()]
            found = build.executor.outputs([*arrays, *state])
            self._state.update(zip(build.state, found[len(self.outputs) :], strict=True))
            return found[: len(self.outputs)]

    def _fitted(self, spec: TensorSpec, array: Array) -> Array:
        if not spec.dtype:
            return array
        if array.dtype is not spec.dtype.numpy and array.dtype.name != spec.dtype.value:
            check_shape(spec, array.shape)
            advice = "Use astype."
            if own := self.quantization.get(spec.name):
                advice = "It is quantised: give round(x / {:g}) + {}, clipped to that.".format(*own)
            raise InvalidTypeError(f"the model's input is {spec}, not {array.dtype}. {advice}")
        return np.asarray(array, spec.dtype.numpy, order="C")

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
