"""A model's builds: one for each bucket of its dynamic extents, or for one set of shapes."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from autotune.compiler.graph.assumptions import NONE_SEEN, Assumptions, Seen, served
from autotune.compiler.graph.importers.source import Source
from autotune.compiler.ir.dtypes import Array, symbols_of
from autotune.compiler.ir.extents import Sizes
from autotune.compiler.runtime.base import Usage
from autotune.compiler.system.forks import lock_held_over_fork
from autotune.compiler.workloads.signatures import Matcher, is_among
from autotune.models.backends.base import Backend
from autotune.models.execution_plan import ExecutionPlan
from autotune.models.executor import CompiledModel, Executor
from autotune.models.misses import LayerMisses
from autotune.models.model_cache import ModelCache
from autotune.models.ranges import Types, generalized
from autotune.models.weights import WeightPool

if TYPE_CHECKING:
    from autotune.applying.dispatch import Dispatch
    from autotune.models.compiling import ModelCompiler

KEPT_BUILDS = 32  # for each, a model keeps its kernels and the memory between them

# Separate from a model's own lock, so that a call that is ready never waits for a build.
_lock = lock_held_over_fork()

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class BuildSettings:
    backend: Backend
    dispatch: Callable[[], Dispatch]  # which a model from the disk cache never imports
    misses: LayerMisses | None = None
    cache: ModelCache | None = None


@dataclass(eq=False)
class Build:
    executor: Executor
    matcher: Matcher
    misses: Sequence[tuple[Usage, int]]  # each untuned layer's counter, and its calls in a run
    state: Mapping[Hashable, Array]  # its variables' first values
    used: float = field(default_factory=time.monotonic)  # when a call last looked it up

    @cached_property
    def is_plain(self) -> bool:
        """Whether a run has no misses to count, state to carry, sizes to set or device to enter."""
        return self.executor.is_static_on_cpu and not (self.misses or self.state)


def _sizes_in(plan: ExecutionPlan, matcher: Matcher, shapes: Shapes, seen: Seen) -> Sizes | None:
    """The sizes of a plan's symbols, if it serves inputs of these shapes, and the sizes `seen`."""
    if seen and served(plan.measured, seen) is None:
        return None
    sizes = matcher(shapes)
    return None if sizes is None or is_among(sizes, plan.tuned_sizes) else sizes


@contextmanager
def _building(backend: Backend) -> Iterator[None]:
    """A build makes millions of objects, and collecting them at Python's pace took 10% longer."""
    with _lock, backend.active():
        usual = gc.get_threshold()
        gc.set_threshold(usual[0] and max(usual[0], 100_000), *usual[1:])
        try:
            yield
        finally:
            gc.set_threshold(*usual)


class Builds:
    def __init__(self, source: Source, settings: BuildSettings) -> None:
        self._source, self._settings, self._pool = source, settings, WeightPool()
        # It is replaced and never edited, so that readers need no lock.
        self._builds: tuple[Build, ...] = ()
        self._unit_sizes: Seen = {}

    def ready(self, shapes: Shapes, seen: Seen = NONE_SEEN) -> tuple[Build, Sizes] | None:
        """A build for just these shapes comes before one for a range that holds them."""
        found = None
        for build in self._builds:
            sizes = _sizes_in(build.executor.plan, build.matcher, shapes, seen)
            if sizes is not None and not (found and sizes):
                found = build, sizes
        if found:
            found[0].used = time.monotonic()
        return found

    def for_types(
        self, types: Types, seen: Seen = NONE_SEEN, *, fixed: bool = False
    ) -> tuple[Build, Sizes]:
        """With `fixed`, it is built for these very shapes."""
        shapes = tuple(array.shape if array else () for array in types)
        with _building(self._settings.backend):
            # A size that has been 0 or 1 is likely to be so again, which may spare a build.
            self._unit_sizes = {
                n: size for n, size in {**self._unit_sizes, **seen}.items() if size < 2
            }
            if not (found := self.ready(shapes, seen)) or (fixed and found[1]):
                build = self._add(
                    self._compiled(types, shapes, {**self._unit_sizes, **seen}, fixed)
                )
                found = build, build.matcher(shapes) or {}
        return found

    def for_ranges(self, signature: Types) -> None:
        with _building(self._settings.backend):
            models = self._stored(request := ("ranges", signature))
            if models is None:
                self._store(request, models := self._compiler.for_ranges(signature))
            for each in models:
                self._add(each)

    def for_typical_sizes(self, signature: Types) -> None:
        with _building(self._settings.backend):
            self._add(self._compiler.for_typical_sizes(signature))

    def _compiled(self, types: Types, shapes: Shapes, seen: Seen, fixed: bool) -> CompiledModel:
        """The first build in a bucket is stored for all of it, and later ones for their types."""
        signature = () if fixed or None in types else generalized(self._source.inputs, types)
        bucket, exact = ("bucket", signature, seen), ("types", types, seen, fixed)
        first: CompiledModel | None = self._stored(bucket) if symbols_of(signature) else None
        if first and _sizes_in(first.plan, Matcher(first.plan.signature), shapes, seen):
            return first
        if not (model := cast(CompiledModel | None, self._stored(exact))):
            model = self._compiler.for_types(types, Assumptions(seen), fixed=fixed)
            self._store(bucket if symbols_of(model.plan.signature) and not first else exact, model)
        return model

    def _add(self, model: CompiledModel) -> Build:
        plan, (backend, misses) = model.plan, (self._settings.backend, self._settings.misses)
        names = [spec.name for spec in self._source.inputs]
        counters = misses.of(plan, names, backend.target.key) if misses else ()
        executor = Executor(model, backend, self._pool)
        build = Build(executor, Matcher(plan.signature), counters, plan.first_state())
        recent = sorted(self._builds, key=lambda own: own.used, reverse=True)
        self._builds = (build, *recent[: KEPT_BUILDS - 1])
        return build

    def _stored(self, request: object) -> Any:
        return (cache := self._settings.cache) and cache.get(request, self._pool)

    def _store(self, request: object, value: object) -> None:
        if self._settings.cache:
            self._settings.cache.put(request, value)

    @cached_property
    def _compiler(self) -> ModelCompiler:
        from autotune.models.compiling import ModelCompiler

        own = self._settings
        return ModelCompiler(
            self._source, own.backend, self._pool, own.dispatch().for_models, own.misses
        )
