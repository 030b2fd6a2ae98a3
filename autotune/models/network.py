"""A model for inputs of certain types: its fused graph, and the workloads in that."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

from autotune.compiler.errors import Error, InvalidValueError
from autotune.compiler.graph import ir
from autotune.compiler.graph.assumptions import NONE_SEEN, PREFIX, Assumptions, Seen
from autotune.compiler.graph.counting import count_calls
from autotune.compiler.graph.importers import open_model
from autotune.compiler.graph.importers.source import Problem, Source, UnsupportedModelError, listed
from autotune.compiler.graph.passes import optimized
from autotune.compiler.graph.workloads import Workloads, computed_at_load
from autotune.compiler.ir.dtypes import ArrayType, symbols_of
from autotune.compiler.ir.extents import (
    Sizes,
    Symbol,
    UnknownExtentError,
    is_dynamic,
    least,
    most,
    symbols_in,
)
from autotune.compiler.ir.integers import bucket_of
from autotune.compiler.transforms.attention import attention_in
from autotune.compiler.workloads.buckets import MAX_BUCKETS
from autotune.compiler.workloads.signatures import matched, solved
from autotune.compiler.workloads.workload import Workload
from autotune.db.paths import path_of
from autotune.models.ranges import Types, has_ranges, narrowed
from autotune.models.shapes import Shapes, input_types

MAX_NARROWINGS = 8  # of one bucket; each reads the model again


class Network:
    needs_size = ""  # if a range was asked for and it has one size alone: the cause

    def __init__(
        self,
        source: Source,
        types: Sequence[ArrayType | None],
        assumptions: Assumptions | None = None,
        *,
        rewrites: bool = True,
        attention: bool = True,
    ) -> None:
        self.source, self._assumptions = source, assumptions
        self.signature: Any = tuple(types)
        reading = source.read(types, assumptions, rewrites=rewrites)
        self.state, self.unseeded = reading.state, reading.unseeded
        self._is_rewritten = reading.is_rewritten
        self.seen = dict(assumptions.seen if assumptions else {})
        self.module = optimized(reading.module, attention=attention)
        self.problems = list(reading.problems)
        results = getattr(self.module.main.body.result.type, "items", ())
        # One row reads its weights as they lie, so a packed copy would be for the prompt alone.
        workloads = Workloads(packs_ranges=not _decodes_one_sequence(types, results))
        self.workloads: dict[ir.Var, Workload] = {}
        lets = [let for own in self.module.functions for let in ir.lets(own.body)]
        measures = (let.value for let in lets if isinstance(let.value, ir.Measure))
        self.measured: dict[str, Any] = dict(pair for own in measures for pair in own.extents)
        self.at_load = computed_at_load(lets)
        for let in lets:
            try:
                if isinstance(let.value, ir.Fused):
                    self.workloads[let.var] = workloads.of(let.value, self.at_load)
            except UnknownExtentError:
                raise
            except Error as error:
                self.problems.append(Problem("layer", let.label, str(error)))
        ends = zip(
            (*(p.name for p in source.inputs), *source.outputs), (*types, *results), strict=False
        )
        odd = [name for name, own in ends if not isinstance(own, ArrayType)]
        odd += (let.label for let in lets if isinstance(let.value, ir.Unknown))
        self.problems = self.problems or [Problem("value", n, "it is no plain array") for n in odd]

    @cached_property
    def calls(self) -> Counter[Workload]:
        """How often each workload is called in one run."""
        found = Counter[Workload]()
        for let, count in count_calls(self.module).items():
            if let.var in self.workloads and let.var not in self.at_load:
                found[self.workloads[let.var]] += count
        return found

    @cached_property
    def weight_bytes(self) -> int:
        """Of the constants that the products of one run read."""
        calls = self.calls.items()
        return sum(n * sum(own.inputs[c].nbytes for c in own.constants) for own, n in calls)

    def check(self) -> None:
        """Raise if it cannot run."""
        if self.problems:
            pairs = zip(self.source.inputs, self.signature, strict=True)
            free = (f"{s.name}: {own}" for s, own in pairs if own and own.shape != s.extents)
            blames_shapes = not self.source.unsupported()
            raise UnsupportedModelError.of(self.problems, ", ".join(free) if blames_shapes else "")

    @cached_property
    def earlier_forms(self) -> list[Network]:
        """The same model in the layers of earlier releases, the latest first.

        Convolutions kept the file's layout and algorithm. Before that, attention was three layers.
        """
        forms = [{"rewrites": False}] if self._is_rewritten else []
        layers = (each for each in self.calls if not each.symbols)
        if any(attention_in(each.definition) for each in layers):
            forms.append({"rewrites": False, "attention": False})
        found = []
        for form in forms:
            with suppress(Error):
                found.append(Network(self.source, self.signature, self._assumptions, **form))
        return [own for own in found if not own.problems]

    def joined(self, others: Sequence[Network]) -> Network:
        """With the workloads and the calls of other buckets too, for tuning. It cannot be run."""
        every, whole = (self, *others), copy.copy(self)
        whole.module = ir.Module(tuple(f for own in every for f in own.module.functions))
        whole.workloads = {var: each for own in every for var, each in own.workloads.items()}
        whole.at_load = {var for own in every for var in own.at_load}
        problems = dict[tuple[str, str], Problem]()  # each node's first
        for own in every:
            sizes = f" The inputs are {', '.join(map(repr, own.signature))}."
            for each in own.problems:
                is_general = all(each in other.problems for other in every)
                problems.setdefault(
                    each[:2], each._replace(cause=each.cause + ("" if is_general else sizes))
                )
        whole.problems = [*problems.values()]
        whole.weight_bytes = max(own.weight_bytes for own in every)
        whole.calls = sum((own.calls for own in every), Counter[Workload]())
        return whole


def _decodes_one_sequence(inputs: Sequence[object], outputs: Sequence[object]) -> bool:
    """Whether it takes a key-value cache for a batch of one: an input that comes back longer."""

    def grows(old: ArrayType, new: ArrayType) -> bool:
        gaps = [after - before for before, after in zip(old.shape, new.shape, strict=False)]
        longer = [gap for gap in gaps if gap != 0]
        is_alike = (old.dtype, len(old.shape), old.shape[:1]) == (new.dtype, len(new.shape), (1,))
        return is_alike and len(gaps) > 2 and len(longer) == 1 and least(longer[0]) > 0

    old, new = ({own for own in each if isinstance(own, ArrayType)} for each in (inputs, outputs))
    return any(grows(*pair) for pair in product(old, new))


def network_around(
    source: Source, signature: Types, types: Types, assumptions: Assumptions | None = None
) -> Network:
    """The network for as much of a signature's ranges, around these types, as one graph serves.

    Where the model compares an extent, as a slice of its table of positions does, the range ends.
    Where it needs the very number, that symbol is fixed.
    """
    cause, own, given_signature = "", assumptions or Assumptions(), signature
    for _ in range(MAX_NARROWINGS):
        try:
            network = Network(source, signature, own)
            break
        except UnknownExtentError as error:
            from_data = [s for s in symbols_in(error.extent) if s.name.startswith(PREFIX)]
            given = solved(signature, types) if None not in signature else {}
            ranges = narrowed(error, {**(given or {}), **{s: own.size(s) for s in from_data}})
            signature = tuple(array and array.at(ranges) for array in signature)
            own = replace(own, narrowed={**own.narrowed, **{s.name: ranges[s] for s in from_data}})
            if not any(map(is_dynamic, ranges.values())):
                cause = f"{error.node or 'a layer'} needs the very size of {error.extent}"
    else:
        network = Network(source, types, replace(own, exact=True))
    if network.problems and not own.shared and len({*own.seen.values()}) < len(own.seen):
        shared = replace(assumptions or own, shared=True)
        return network_around(source, given_signature, types, shared)
    network.needs_size = cause
    return network


def fixed_network(source: Source, types: Types, assumptions: Assumptions) -> Network:
    """For inputs of these very shapes. A size in the data is a constant, if no range serves it."""
    network = network_around(source, types, types, assumptions)
    if network.problems and network.measured and not source.unsupported():
        return Network(source, types, replace(assumptions, exact=True))
    return network


def network_at(source: Source, signature: Types, sizes: Sizes, seen: Seen = NONE_SEEN) -> Network:
    """The network for the bucket of a signature that holds these sizes."""
    whole = {own: Symbol(own.name, *bucket_of(size)).extent for own, size in sizes.items()}
    bucket, types = (tuple(array.at(own) for array in signature) for own in (whole, sizes))
    return network_around(source, bucket, types, Assumptions(seen))


def networks_over(source: Source, signature: Types, seen: Seen = NONE_SEEN) -> Iterator[Network]:
    """The networks for every size in a signature's ranges: the same ones that runs build."""
    if not has_ranges(signature):
        yield fixed_network(source, signature, Assumptions(seen))
        return
    symbols, done = symbols_of(signature), set[Types]()
    waiting = [{symbol: symbol.low for symbol in symbols}]
    while waiting:
        sizes = waiting.pop(0)
        types = tuple(array.at(sizes) for array in signature)
        if any(matched(own, types) is not None for own in done):
            continue
        yield (network := network_at(source, signature, sizes, seen))
        done.add(network.signature)
        if len(done) > MAX_BUCKETS:
            raise InvalidValueError(
                f"the model's ranges need over {MAX_BUCKETS} builds"
                f"{network.needs_size and ', since ' + network.needs_size}. Narrow them."
            )
        served = solved(signature, network.signature) or sizes
        waiting += (sizes | {s: most(n) + 1} for s, n in served.items() if most(n) < s.high)


def whole_network(source: Source, shapes: Shapes, seen: Seen = NONE_SEEN) -> Network:
    """The network for these shapes, or those for all the buckets of their ranges together."""
    signature: Any = input_types(source.inputs, shapes)
    first, *others = networks_over(source, signature, seen)
    return first.joined(others) if others else first


def tunable(path: str | os.PathLike[str], shapes: Shapes, seen: Seen = NONE_SEEN) -> Network:
    """Load a network that has at least one workload. It may have unsupported parts too."""
    source = open_model(path_of(path, InvalidValueError))
    if fed := source.optional.intersection(shapes):  # as in the misses of a run that gave them
        source = source.also_taking(fed)
    if not (network := whole_network(source, shapes, seen)).calls:
        reasons = [f"{path} has no workload to tune.", *listed(network.problems)]
        raise InvalidValueError("\n  ".join(reasons))
    return network
