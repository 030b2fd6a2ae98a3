"""A workload: a call of an operator, with types in place of arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.frontend.workload_text import Call, Rows, parse_call
from autotune.compiler.ir.definition import Definition, Stage
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.operators import operator_named
from autotune.compiler.operators.base import BaseOperator
from autotune.compiler.operators.operator import Computation, ExternCall
from autotune.compiler.transforms.batching import batch_dimensions


@dataclass(frozen=True)
class Workload:
    """Equal for all spellings of one call. `str` gives text that parses back to it."""

    name: str
    inputs: tuple[ArrayType, ...]
    arguments: str  # as text, in which 1 and True differ, and so do 0.0 and -0.0
    digest: str | None  # of a user's definition
    operator: BaseOperator = field(compare=False)
    computation: Computation | ExternCall = field(compare=False)
    rows: Rows | None = None  # a range; the inputs and the computation then have its typical size
    constants: tuple[int, ...] = ()  # the positions of the inputs that never change between calls

    @staticmethod
    def of(
        operator: str | BaseOperator,
        inputs: Sequence[ArrayType],
        options: Mapping[str, Any],
        rows: Rows | None = None,
        constants: tuple[int, ...] = (),
    ) -> Workload:
        found = operator_named(operator) if isinstance(operator, str) else operator
        resolved = found.resolve(tuple(inputs), options)
        arguments = repr(resolved.options)
        if isinstance(resolved, ExternCall):
            if rows or constants:
                raise InvalidValueError(
                    f"{found.name} is a kernel with its own source, so its workloads have no range "
                    "of rows and no const(). Tune some shapes; others borrow from the nearest."
                )
        elif constants:
            names = tuple(resolved.definition.inputs[place].name for place in constants)
            resolved = replace(resolved, definition=replace(resolved.definition, constants=names))
        sized = Workload(
            found.name, tuple(inputs), arguments, resolved.digest, found, resolved, None, constants
        )
        if not rows or rows.places == sized.batched:
            return replace(sized, rows=rows) if rows else sized
        raise InvalidValueError(
            f"{replace(sized, rows=rows)} cannot have that range. Each row of the results must "
            "come from the same row of the inputs alone, whatever its number, and just those "
            "inputs have the range."
        )

    def over(self, rows: Rows) -> Workload:
        """The same call for another range of rows, or for one number of them."""
        inputs = rows.applied(self.inputs, rows.typical)
        ranged = rows if rows.low < rows.high else None
        return Workload.of(self.operator, inputs, self.options, ranged, self.constants)

    def rearranged(
        self, inputs: Sequence[ArrayType], along: Sequence[int], rows: Rows | None = None
    ) -> Workload:
        """The same call with other input types, along other axes of its first input."""
        axis = along[0] if len(along) == 1 else tuple(sorted(along))
        options = self.options | {"axis": axis}
        return Workload.of(self.operator, inputs, options, rows, self.constants)

    @cached_property
    def batched(self) -> tuple[int, ...]:
        """The positions of the inputs whose leading axis is a batch axis of two or more rows."""
        if self.is_extern:
            return ()
        dimensions, sources = batch_dimensions(self.definition), self.definition.inputs
        places = tuple(place for place, source in enumerate(sources) if source.name in dimensions)
        places = places if all(place < len(self.inputs) for place in places) else ()
        places = () if set(places) & set(self.constants) else places
        leading = {a.shape[:1] for a in (*(self.inputs[place] for place in places), *self.outputs)}
        return places if len(leading) == 1 and leading.pop() > (1,) else ()

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.computation.options)

    @property
    def is_extern(self) -> bool:
        """Whether its kernel is a user's own, so that it has no definition."""
        return isinstance(self.computation, ExternCall)

    @property
    def stages(self) -> Sequence[Stage]:
        return () if self.is_extern else self.definition.stages

    @property
    def work(self) -> int:
        """The bytes that a call moves plus the points that it computes, as a guide to its time."""
        size = sum(array.nbytes for array in (*self.inputs, *self.outputs))
        return size + sum(stage.points for stage in self.stages)

    @property
    def reads_all_inputs(self) -> bool:
        """Whether it surely does, so that the time to read them bounds its own."""
        return not self.is_extern and self.definition.reads_all_inputs

    @property
    def definition(self) -> Definition:
        return self.computation.definition

    @property
    def outputs(self) -> tuple[ArrayType, ...]:
        return self.computation.outputs

    @property
    def output(self) -> ArrayType:
        """The type of the first output."""
        return self.outputs[0]

    @property
    def scalars(self) -> dict[str, float]:
        """The arguments that a kernel takes when it runs, in its order."""
        return {name: self.options[name] for name in self.computation.scalars}

    @property
    def key(self) -> str:
        """The key of this workload's records. `call_of` strips the digest from it."""
        return f"{self.call}#{self.digest}" if self.digest else str(self.call)

    @property
    def call(self) -> Call:
        """The call with only those options that change the generated code."""
        options = self.computation.identifying
        return Call(self.name, self.inputs, (), options, self.rows, self.constants)

    def __str__(self) -> str:
        return str(replace(self.call, options=self.options))

    def __repr__(self) -> str:
        return f"workload({str(self)!r})"


def call_of(key: str) -> str:
    """What a record's key shares with those of other versions of its definition."""
    return key.partition("#")[0]


def parse_workload(text: str | Workload) -> Workload:
    """The workload that a text such as `argmax(f32[64,128256], axis=1)` describes."""
    if isinstance(text, Workload):
        return text
    call = parse_call(text)
    operator = operator_named(call.name)
    inputs, options = operator.bind([*call.arrays, *call.others], call.options)
    return Workload.of(operator, inputs, options, call.rows, call.constants)
