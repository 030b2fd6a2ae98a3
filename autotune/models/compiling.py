"""Compiles a model for inputs of certain types: for their whole bucket, if one graph serves it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache

import numpy as np

from autotune.applying.dispatch import Dispatch
from autotune.compiler.errors import Error, NotTunedError
from autotune.compiler.graph.assumptions import Assumptions
from autotune.compiler.graph.importers.source import Source
from autotune.compiler.ir.dtypes import Array, symbols_of
from autotune.compiler.runtime.arrays import aligned
from autotune.compiler.schedule.plan import Plan
from autotune.compiler.targets.cpu import CpuTarget
from autotune.compiler.workloads.signatures import is_among, matched
from autotune.models.backends.base import Backend, Code
from autotune.models.executor import CompiledModel
from autotune.models.forms import as_recorded, tuned_sizes, untuned_share
from autotune.models.misses import LayerMisses
from autotune.models.network import (
    Network,
    fixed_network,
    network_around,
    network_at,
    networks_over,
)
from autotune.models.parallel import KERNELS_PER_WORKER, KernelBuilder
from autotune.models.planning import OnKernel, PlannedModel, WeightRecipe, planned
from autotune.models.ranges import Types, generalized
from autotune.models.weights import WeightPool

# A file with fewer operators seldom has enough distinct kernels for a worker. ResNet-18 has 49.
OPERATORS_FOR_A_WORKER = 24


def checked_plan(
    network: Network,
    dispatch: Dispatch,
    misses: LayerMisses | None,
    on_kernel: OnKernel = lambda _: None,
) -> PlannedModel:
    """It raises if the network cannot run, or lacks a record that `misses` insists on."""
    network.check()
    found = planned(as_recorded(network, dispatch), dispatch, on_kernel)
    if misses:
        misses.of(found.plan, [spec.name for spec in network.source.inputs], dispatch.target.key)
    return found


class ModelCompiler:
    def __init__(
        self,
        source: Source,
        backend: Backend,
        pool: WeightPool,
        dispatch: Dispatch,
        misses: LayerMisses | None,
    ) -> None:
        self._source, self._backend, self._pool = source, backend, pool
        self._dispatch, self._misses = dispatch, misses
        self._is_simulated = not isinstance(backend.target, CpuTarget) and backend.target.simulated
        self._refused = set[Types]()  # signatures that no one graph serves

    def for_types(self, types: Types, assumptions: Assumptions, *, fixed: bool) -> CompiledModel:
        """With `fixed`, it is for these very shapes."""
        with self._kernel_builder() as builder:
            dynamic = None if fixed else self._dynamic(types, assumptions, builder)
            return dynamic or self.compiled(
                fixed_network(self._source, types, assumptions), builder
            )

    def for_ranges(self, signature: Types) -> list[CompiledModel]:
        with self._kernel_builder() as builder:
            return [self.compiled(own, builder) for own in networks_over(self._source, signature)]

    def for_typical_sizes(self, signature: Types) -> CompiledModel:
        sizes = {own: own.typical for own in symbols_of(signature)}
        with self._kernel_builder() as builder:
            return self.compiled(network_at(self._source, signature, sizes), builder)

    @contextmanager
    def _kernel_builder(self) -> Iterator[KernelBuilder]:
        """The first worker imports the compiler while this process reads the model."""
        with closing(KernelBuilder(self._backend.target)) as builder:
            if self._source.operators.total() >= OPERATORS_FOR_A_WORKER and not self._is_simulated:
                builder.expect(KERNELS_PER_WORKER)
            yield builder

    def compiled(self, network: Network, builder: KernelBuilder) -> CompiledModel:
        codes: list[Callable[[], Code]] = []

        def add(plan: Plan) -> None:
            codes.append((lambda: plan) if self._is_simulated else builder.add(plan))

        builder.expect(0 if self._is_simulated else len(network.calls))
        model = checked_plan(network, self._dispatch, self._misses, add)
        self._backend.check_room(model.plan.memory_bytes)
        loaded = cache(lambda number: self._backend.loaded(codes[number]()))

        def prepared(recipe: WeightRecipe) -> Array:
            array = recipe.constant.value
            if recipe.transform is not None:
                shape = model.kernels[recipe.transform].definition.output.shape
                given, array = np.ascontiguousarray(array), aligned(shape, array.dtype)
                self._backend.run_once(codes[recipe.transform](), given, array)
            if recipe.packer:
                kernel, place = recipe.packer
                array = loaded(kernel).packed(place, np.ascontiguousarray(array))
            return array

        # This process builds the last kernels, and packs their weights while workers build others.
        weights = [self._pool.add(prepared(own)) for own in reversed(model.weights)][::-1]
        return CompiledModel(model.plan, [code() for code in codes], weights)

    def _dynamic(
        self, types: Types, assumptions: Assumptions, builder: KernelBuilder
    ) -> CompiledModel | None:
        if None in types or not symbols_of(signature := generalized(self._source.inputs, types)):
            return None
        if signature in self._refused:
            return None
        is_guess = False  # of a size in the data, which a run will show
        try:
            network = as_recorded(self._best_tuned(signature, types, assumptions), self._dispatch)
            is_guess = bool(network.measured.keys() - assumptions.seen.keys())
            sizes = matched(network.signature, types) or {}
            if is_among(sizes, tuned_sizes(network, self._dispatch)):
                return None
            if not network.problems:
                return self.compiled(network, builder)
        except NotTunedError:
            raise
        except Error:  # the fixed shapes will work, or show the real cause
            pass
        if not is_guess:
            self._refused.add(signature)
        return None

    def _best_tuned(self, signature: Types, types: Types, assumptions: Assumptions) -> Network:
        """Equal sizes are taken for one extent, unless there are more records for them apart."""
        guessed = network_around(self._source, signature, types, assumptions)
        apart = generalized(self._source.inputs, types, guesses=False)
        if apart == signature or not self._dispatch.has_records:
            return guessed
        if not (untuned := untuned_share(guessed, self._dispatch)):
            return guessed
        with suppress(Error):
            other = network_around(self._source, apart, types, assumptions)
            if not other.problems and untuned_share(other, self._dispatch) < untuned:
                return other
        return guessed
