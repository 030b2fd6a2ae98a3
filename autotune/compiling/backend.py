"""`torch.compile(module, backend="autotune")`."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition

from autotune.applying.kernel_cache import KernelCache
from autotune.applying.settings import Settings
from autotune.compiler.errors import InvalidValueError, unknown
from autotune.compiler.graph.importers.aten.decomposing import decompositions
from autotune.compiler.graph.importers.aten.graphs import Graph
from autotune.compiler.graph.importers.aten.source import AtenSource
from autotune.compiling.partition import Load, Partition, Run
from autotune.compiling.partitioning import partitioned
from autotune.compiling.tensors import backend_for
from autotune.files import write_whole
from autotune.models.builds import BuildSettings
from autotune.models.misses import LayerMisses
from autotune.models.model import Model
from autotune.records import FROM_ENVIRONMENT, read_bests

OPTIONS = ("db", "strict", "record_misses")


def backend(
    module: Any,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """Dynamo calls it for each graph. The options are those of a `Library`."""
    if mode:
        raise InvalidValueError(f"the autotune backend has no mode {mode!r}. See autotune.tune.")
    for name in (given := dict(options or {})).keys() - OPTIONS:
        raise InvalidValueError(unknown("option", name, OPTIONS))
    records, strict = read_bests(given.get("db", FROM_ENVIRONMENT)), bool(given.get("strict"))
    settings = Settings(records, "cpu", strict, given.get("record_misses"))

    @cache
    def kernels_of(device: Any) -> KernelCache:
        return replace(settings, target=device.type).kernel_cache(device.index)

    def load(graph: Graph, source: AtenSource, device: Any) -> Run:
        kernels = kernels_of(device)
        misses = LayerMisses(_file_of(graph, kernels), kernels.misses, strict)
        backend = backend_for(kernels.dispatch.target)
        return Model(source, BuildSettings(backend, lambda: kernels.dispatch, misses)).on_handles

    return compiled(module, examples, load, strict=strict)


def compiled(module: Any, examples: Sequence[Any], load: Load, *, strict: bool) -> Any:
    def compiler(aten: Any, _: Sequence[Any], *, packs: bool = False) -> Callable[..., Any]:
        weights = _weights(aten.graph) if packs else ()
        runner = partial(Partition, weights=weights, load=load, strict=strict)
        return make_boxed_func(partitioned(aten, runner).forward)  # type: ignore[no-any-return]

    return aot_autograd(
        fw_compiler=compiler,
        inference_compiler=partial(compiler, packs=True),
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )(module, examples)


def _weights(graph: Any) -> set[Any]:
    """The parameters and buffers of fixed shapes that it does not write to; and constants."""
    facts = torch._guards.TracingContext.get().fw_metadata
    inputs = graph.find_nodes(op="placeholder")
    if len(inputs) != len(facts.input_info):  # tensor subclasses have been taken apart
        return set()
    kept = (inputs[n] for n in facts.static_input_indices if not facts.input_info[n].mutates_data)
    nodes = (*kept, *graph.find_nodes(op="get_attr"))
    tensors = [node for node in nodes if torch.is_tensor(node.meta.get("val"))]
    return {own for own in tensors if all(type(n) is int for n in own.meta["val"].shape)}


def _file_of(graph: Graph, kernels: KernelCache) -> str:
    """A miss names the file that defines its layer, so the graph is written beside the misses."""
    if not kernels.misses:
        return "the compiled graph"
    text = graph.model_dump_json(exclude_defaults=False).encode()
    path = kernels.misses.folder / f"graph-{hashlib.sha256(text).hexdigest()[:16]}.aten"
    write_whole(path, text)
    return str(path)
