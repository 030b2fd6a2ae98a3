"""A workload: a call of an operator, with types in place of arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from autotune.compiler.errors import Error, InvalidValueError
from autotune.compiler.frontend.canonical import digest
from autotune.compiler.frontend.workload_text import Call, leading_symbol, parse_call
from autotune.compiler.ir.definition import Definition, Stage
from autotune.compiler.ir.dtypes import ArrayType, symbols_of
from autotune.compiler.ir.extents import Symbol
from autotune.compiler.ir.hints import hinted
from autotune.compiler.operators import operator_named
from autotune.compiler.operators.base import BaseOperator
from autotune.compiler.operators.operator import Computation, ExternCall
from autotune.compiler.operators.traced import TracedOperator
from autotune.compiler.transforms.batching import batch_dimensions, resized
from autotune.compiler.workloads.signatures import occurrences


@dataclass(frozen=True)
class Workload:
    """Equal for all spellings of one call. `str` gives text that parses back to it."""

    name: str
    signature: tuple[ArrayType, ...]  # the inputs' types, whose extents may be dynamic
    arguments: str  # as text, in which 1 and True differ, and so do 0.0 and -0.0
    digest: str | None  # of a user's definition
    operator: BaseOperator = field(compare=False)
    computation: Computation | ExternCall = field(compare=False)
    constants: tuple[int, ...] = ()  # the positions of the inputs that never change between calls
    sizes: tuple[int, ...] = field(default=(), compare=False)  # if it is one call of a range

    @staticmethod
    def of(
        operator: str | BaseOperator,
        inputs: Sequence[ArrayType],
        options: Mapping[str, Any],
        constants: tuple[int, ...] = (),
    ) -> Workload:
        found = operator_named(operator) if isinstance(operator, str) else operator
        signature = tuple(inputs)
        try:
            resolved = _resolved(found, signature, options, constants)
        except Error:
            if not (own := _with_rows_inferred(found, signature, options, constants)):
                raise
            resolved = own
        arguments = repr(resolved.options)
        made = Workload(
            found.name, signature, arguments, resolved.digest, found, resolved, constants
        )
        if made.digest and resolved.symbolic and not made.rows:
            return replace(made, digest=digest(resolved.symbolic))
        return made

    def with_inputs(self, inputs: Sequence[ArrayType]) -> Workload:
        return Workload.of(self.operator, inputs, self.options, self.constants)

    def over(self, *ranges: tuple[int, int]) -> Workload:
        """The same call with another (low, high) for each symbol. One of a single size is fixed."""
        pairs = zip(self.symbols, ranges, strict=True)
        sizes = {symbol: Symbol(symbol.name, *ends).extent for symbol, ends in pairs}
        return self.with_inputs([array.at(sizes) for array in self.signature])

    def rearranged(self, inputs: Sequence[ArrayType], along: Sequence[int]) -> Workload:
        """The same call with other input types, along other axes of its first input."""
        axis = along[0] if len(along) == 1 else tuple(sorted(along))
        return Workload.of(self.operator, inputs, self.options | {"axis": axis}, self.constants)

    def sizes_of(self, symbols: Sequence[Symbol]) -> tuple[int, ...]:
        """What code with these symbols takes for this call, at the typical size of a range."""
        if not symbols:
            return ()
        return self.sizes or tuple(own.typical for own in self.symbols) or self.output.shape[:1]

    @cached_property
    def inputs(self) -> tuple[ArrayType, ...]:
        """Like `outputs`, these have the typical size of each dynamic extent."""
        return tuple(array.typical for array in self.signature) if self.symbols else self.signature

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        return symbols_of(self.signature)

    @cached_property
    def rows(self) -> Symbol | None:
        """Its one range, if that counts rows which do not depend on each other."""
        places = tuple(n for n, array in enumerate(self.signature) if symbols_of([array]))
        return leading_symbol(self.signature) if places and places == self.batched else None

    @property
    def results(self) -> tuple[ArrayType, ...]:
        """The outputs' types, in terms of `symbols`."""
        if symbolic := self.computation.symbolic:
            plain = {symbol: symbol.extent for symbol in self.symbols}
            return tuple(array.at(plain) for array in symbolic.output_types)
        if rows := self.rows:
            return tuple(ArrayType(a.dtype, (rows.extent, *a.shape[1:])) for a in self.outputs)
        return self.outputs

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
        return size + sum(int(stage.points) for stage in self.stages)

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
        return Call(self.name, self.signature, (), options, self.constants).canonical

    def __str__(self) -> str:
        return str(Call(self.name, self.signature, (), self.options, self.constants))

    def __repr__(self) -> str:
        return f"workload({str(self)!r})"


def _resolved(
    operator: BaseOperator,
    signature: tuple[ArrayType, ...],
    options: Mapping[str, Any],
    constants: tuple[int, ...],
) -> Computation | ExternCall:
    symbols = symbols_of(signature)
    for symbol in (symbol for symbol in symbols if symbol not in occurrences(signature)):
        raise InvalidValueError(
            f"the inputs' shapes must give {symbol}: some extent is {symbol} alone, or is like "
            f"2*{symbol}+1."
        )
    if (symbols or constants) and not isinstance(operator, TracedOperator):
        raise InvalidValueError(
            f"{operator.name} is a kernel with its own source, so its workloads have no range "
            "and no const(). Tune some shapes; others borrow from the nearest."
        )
    resolved = operator.resolve(signature, options)
    if isinstance(resolved, ExternCall) or not constants:
        return resolved
    names = tuple(resolved.definition.inputs[place].name for place in constants)
    return replace(resolved, definition=replace(resolved.definition, constants=names))


def _with_rows_inferred(
    operator: BaseOperator,
    signature: tuple[ArrayType, ...],
    options: Mapping[str, Any],
    constants: tuple[int, ...],
) -> Computation | None:
    """For a function that needs its number of rows as an int, as `len(x)` does.

    If its rows are independent at the typical size, that definition is resized. It may branch on
    the size, so each size that it is called with is traced and compared: see `buckets.agrees`.
    """
    if not (rows := leading_symbol(signature)) or operator.built_in or operator.is_layer:
        return None
    sized = Workload.of(operator, [array.typical for array in signature], options, constants)
    if sized.batched != tuple(n for n, array in enumerate(signature) if symbols_of([array])):
        return None
    assert isinstance(sized.computation, Computation)
    definition = resized(sized.definition, rows.typical, hinted(rows.extent))
    return replace(sized.computation, definition=definition)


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
    return Workload.of(operator, inputs, options, call.constants)
