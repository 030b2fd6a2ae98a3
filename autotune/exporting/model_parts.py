"""What a model's export holds: a planned model for each bucket of its ranges, or just one."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from autotune.applying.dispatch import Dispatch
from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.importers import open_model
from autotune.compiler.graph.importers.source import Source
from autotune.compiler.ir.dtypes import Array, ArrayType, symbols_of
from autotune.compiler.ir.extents import Sizes, least, most
from autotune.compiler.ir.loopir import Program
from autotune.compiler.lowering import lower
from autotune.compiler.workloads.signatures import solved
from autotune.exporting.interface import STATE, Interface, parameters, size_names
from autotune.models.compiling import checked_plan
from autotune.models.misses import LayerMisses
from autotune.models.network import Network, networks_over
from autotune.models.planning import PlannedModel
from autotune.models.shapes import Shapes, input_types


@dataclass(frozen=True)
class ModelPart:
    served: Sizes  # what stands for each of the export's symbols here: a number, or a bucket
    model: PlannedModel
    programs: Sequence[Program]


@dataclass(frozen=True)
class ModelExport:
    name: str
    source: Source
    signature: tuple[ArrayType, ...]
    parts: Sequence[ModelPart]

    @cached_property
    def state(self) -> Mapping[Hashable, Array]:
        """Its variables' first values. A caller's state has a byte that says if it is in use."""
        return {key: own for part in self.parts for key, own in part.model.plan.state.items()}

    @cached_property
    def interface(self) -> Interface:
        sizes, last = size_names(symbols_of(self.signature), [STATE]), self._outputs(self.parts[-1])
        arrays = parameters(
            [spec.name for spec in self.source.inputs], self.signature, last, sizes, [STATE]
        )
        labels = [*(spec.name for spec in self.source.inputs), *self.source.outputs]
        arrays = [
            replace(own, label=label, quantization=self.source.quantization.get(label))
            for own, label in zip(arrays, labels, strict=True)
        ]
        state_bytes = 1 + sum(own.nbytes for own in self.state.values()) if self.state else 0
        found = Interface(self.name, "A model.", arrays, sizes, state_bytes)
        return replace(found, notes=[*self._other_shapes(found)])

    def _outputs(self, part: ModelPart) -> list[ArrayType]:
        """In terms of the export's own symbols."""
        by_name = {own.name: own.extent for own in part.served}
        wider = {own: by_name[own.name] for own in symbols_of(part.model.plan.signature)}
        return [own.at(wider) for own in part.model.plan.results[: len(self.source.outputs)]]

    def _other_shapes(self, interface: Interface) -> Iterator[str]:
        """One formula need not hold in all buckets, as where a model cuts its input short."""
        outputs = [own for own in interface.arrays if own.is_output]
        for part in self.parts:
            ranges = (
                f"{interface.sizes[s]} from {least(n)} to {most(n)}" for s, n in part.served.items()
            )
            where = " and ".join(ranges)
            for array, own in zip(outputs, self._outputs(part), strict=True):
                if array.type.at(part.served) != own.at(part.served):
                    yield f"But with {where}, {interface.described(replace(array, type=own))}"


def model_export_of(
    path: Path, shapes: Shapes, dispatch: Dispatch, name: str, *, strict: bool
) -> ModelExport:
    source = open_model(path)
    signature: Any = input_types(source.inputs, shapes)

    def part(network: Network) -> ModelPart:
        model = checked_plan(network, dispatch, LayerMisses(str(path), None, strict))
        if model.plan.measured:
            raise InvalidValueError(
                f"{path} has a size that comes from its data, such as a count of nonzeros. An "
                "export's sizes must follow from its inputs' shapes."
            )
        served = solved(signature, network.signature) or {}
        return ModelPart(served, model, [*map(lower, model.kernels)])

    parts = [*map(part, networks_over(source, signature))]
    return ModelExport(name, source, signature, parts)
