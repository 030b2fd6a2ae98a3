"""A model's builds: one for each bucket of its dynamic extents, or for one set of shapes."""

from __future__ import annotations

import time
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from autotune.applying.dispatch import Dispatch
from autotune.applying.kernel_cache import NotTunedError
from autotune.compiler.errors import Error
from autotune.compiler.graph.assumptions import NONE_SEEN, Assumptions, Seen, served
from autotune.compiler.graph.importers.source import Source
from autotune.compiler.ir.dtypes import Array, symbols_of
from autotune.compiler.ir.extents import Sizes
from autotune.compiler.runtime.base import Usage
from autotune.compiler.system.forks import lock_held_over_fork
from autotune.compiler.transforms.attention import attention_in
from autotune.compiler.workloads.signatures import Matcher, matched
from autotune.compiler.workloads.workload import Workload
from autotune.models.backends.base import Backend
from autotune.models.executor import Executor
from autotune.models.misses import LayerMisses
from autotune.models.network import Network, UnsupportedModelError, fixed_network, network_around
from autotune.models.ranges import Types, generalized

KEPT_BUILDS = 32  # for each, a model keeps its kernels and the memory between them

# Separate from a model's own lock, so that a call that is ready never waits for a build.
_building = lock_held_over_fork()

Shapes = tuple[tuple[int, ...], ...]


@dataclass(eq=False)
class Build:
    executor: Executor
    matcher: Matcher
    misses: Sequence[tuple[Usage, int]]  # each untuned layer's counter, and its calls in a run
    # Sizes at which some layer has a record for that very shape. They get a build of their own.
    tuned: Sequence[Sizes] = ()
    measured: Mapping[str, int | None] = field(default_factory=dict)  # the sizes from its data
    state: Mapping[Hashable, Array] = field(default_factory=dict)  # its variables' first values
    used: float = field(default_factory=time.monotonic)  # when a call last looked it up

    def sizes_of(self, shapes: Shapes, seen: Seen) -> Sizes | None:
        """The sizes of its symbols, if it serves inputs of these shapes, and the sizes `seen`."""
        if seen and served(self.measured, seen) is None:
            return None
        sizes = self.matcher(shapes)
        return None if sizes is None or _is_among(sizes, self.tuned) else sizes


class Builds:
    def __init__(
        self, source: Source, backend: Backend, dispatch: Dispatch, misses: LayerMisses | None
    ) -> None:
        self._source, self._backend = source, backend
        self._dispatch, self._misses = dispatch, misses
        # It is replaced and never edited, so that readers need no lock.
        self._builds: tuple[Build, ...] = ()
        self._unit_sizes: Seen = {}
        self._refused = set[Types]()  # signatures that no one graph serves

    def ready(self, shapes: Shapes, seen: Seen = NONE_SEEN) -> tuple[Build, Sizes] | None:
        """A build for just these shapes comes before one for a range that holds them."""
        found = None
        for build in self._builds:
            if (sizes := build.sizes_of(shapes, seen)) is not None and not (found and sizes):
                found = build, sizes
        if found:
            found[0].used = time.monotonic()
        return found

    def for_types(
        self, types: Types, seen: Seen = NONE_SEEN, *, fixed: bool = False
    ) -> tuple[Build, Sizes]:
        """With `fixed`, it is built for these very shapes."""
        shapes = tuple(array.shape if array else () for array in types)
        with _building, self._backend.active():
            # A size that has been 0 or 1 is likely to be so again, which may spare a build.
            self._unit_sizes = {
                n: size for n, size in {**self._unit_sizes, **seen}.items() if size < 2
            }
            own = Assumptions({**self._unit_sizes, **seen})
            if not (found := self.ready(shapes, seen)) or (fixed and found[1]):
                build = (not fixed and self._dynamic(types, own)) or self.add(
                    self._fixed(types, own)
                )
                found = build, build.matcher(shapes) or {}
        return found

    def add(self, network: Network) -> Build:
        if network.problems:
            pairs = zip(self._source.inputs, network.signature, strict=True)
            free = (f"{s.name}: {own}" for s, own in pairs if own and own.shape != s.extents)
            blames_shapes = not self._source.unsupported()
            raise UnsupportedModelError.of(
                network.problems, ", ".join(free) if blames_shapes else ""
            )
        with _building, self._backend.active():
            names, dispatch = [spec.name for spec in self._source.inputs], self._dispatch
            misses = self._misses.of(network, names, dispatch) if self._misses else ()
            executor, tuned = Executor(network, self._backend, dispatch), self._tuned_sizes(network)
            build = Build(
                executor, Matcher(network.signature), misses, tuned, network.measured, network.state
            )
            recent = sorted(self._builds, key=lambda own: own.used, reverse=True)
            self._builds = (build, *recent[: KEPT_BUILDS - 1])
        return build

    def _fixed(self, types: Types, assumptions: Assumptions) -> Network:
        """Attention is one layer, unless the records are for its products and its softmax apart."""
        whole = fixed_network(self._source, types, assumptions)
        joined = [each for each in whole.calls if attention_in(each.definition)]
        if not (joined and self._dispatch.has_records) or any(map(self._is_tuned, joined)):
            return whole
        apart = fixed_network(self._source, types, assumptions, attention=False)
        return apart if any(map(self._is_tuned, apart.calls.keys() - whole.calls)) else whole

    def _is_tuned(self, layer: Workload) -> bool:
        return self._dispatch.choose(layer, sized=True).origin == "tuned"

    def _dynamic(self, types: Types, assumptions: Assumptions) -> Build | None:
        if None in types or not symbols_of(signature := generalized(self._source.inputs, types)):
            return None
        if signature in self._refused:
            return None
        is_guess = False  # of a size in the data, which a run will show
        try:
            network = self._best_tuned(signature, types, assumptions)
            is_guess = bool(network.measured.keys() - assumptions.seen.keys())
            sizes = matched(network.signature, types) or {}
            if _is_among(sizes, self._tuned_sizes(network)):
                return None
            if not network.problems:
                return self.add(network)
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
        if not (untuned := self._untuned(guessed)):
            return guessed
        with suppress(Error):
            other = network_around(self._source, apart, types, assumptions)
            if not other.problems and self._untuned(other) < untuned:
                return other
        return guessed

    def _untuned(self, network: Network) -> float:
        return sum(not self._is_tuned(each) for each in network.calls) / max(len(network.calls), 1)

    def _tuned_sizes(self, network: Network) -> list[Sizes]:
        return [own for each in network.calls for own in self._dispatch.tuned_sizes(each)]


def _is_among(sizes: Sizes, tuned: Sequence[Sizes]) -> bool:
    return any(own.items() <= sizes.items() for own in tuned)
