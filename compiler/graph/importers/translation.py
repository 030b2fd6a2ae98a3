"""Translating a file's operators one by one. One that fails is noted, and the rest go on."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from autotune.compiler.errors import Error, InvalidValueError
from autotune.compiler.graph import ir
from autotune.compiler.graph.building import Builder, Node, NotStaticError
from autotune.compiler.graph.composites import control
from autotune.compiler.graph.importers.source import ModelFileError, Problem, Reading
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.ir.extents import UnknownExtentError

MAX_OPERATORS = 250_000  # to translate; a large language model has about ten thousand
MAX_NESTING = 24  # of loops, branches and functions
MAX_UNROLLED = 1024  # iterations of a loop whose shapes change

Translate = Callable[..., Any]  # (context, its inputs, any attributes by name) -> its results

LOST = ir.TupleType(())  # the type of a value whose real type is unknown
# What a translation can raise for operands of the wrong number, rank or size.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error)


class UnsupportedError(InvalidValueError):
    """An operator is legal in its format, and has no translation."""


def plain(function: Translate | str, *more: Any) -> Translate:
    """For an operator with no options: a function of nodes, or the name of the graph's operator."""
    if isinstance(function, str):
        return lambda _, x, *others: x.apply(function, *others)
    return lambda _, *inputs: function(*inputs, *more)


class Translation:
    def __init__(self) -> None:
        self.builder, self.problems = Builder(), dict[Problem, None]()
        self._count, self._depth = 0, 0
        self.expansion_depth = 0  # the depth of operators that are being expanded into others

    def reading(self, types: Sequence[ArrayType | None], body: control.Body) -> Reading:
        builder, known = self.builder, [own or LOST for own in types]
        main = builder.closed("main", known, lambda *own: builder.together(body(*own)))
        return Reading(ir.Module((main,)), tuple(self.problems))

    def attempt(
        self,
        operator: str,
        node: str,
        inputs: Sequence[Node | None],
        translate: Callable[[], Any],
        declared: Callable[[], Sequence[ArrayType | None]],
        refusal: str | None = None,
    ) -> list[Node]:
        """An operator's results. If it fails they are unknown, and of the `declared` types."""
        self._count += 1
        if self._count > MAX_OPERATORS:
            raise ModelFileError(f"a model has at most {MAX_OPERATORS:,} operators, once inlined.")
        given, before = [each for each in inputs if each], len(self.problems)
        self.builder.label = node
        try:
            if refusal:
                raise UnsupportedError(refusal)
            if not (before and any(each.atom.type == LOST for each in given)):
                found = translate()
                results = [found] if isinstance(found, Node) else list(found)
                return results if self.expansion_depth else [each.rounded() for each in results]
        except ModelFileError:
            raise
        except UnknownExtentError as error:
            error.node = error.node or f"{operator} at {node!r}"
            raise
        except _MALFORMED as error:
            cause = str(error) if isinstance(error, Error) else f"it is malformed ({error})"
            if len(self.problems) == before:  # otherwise a nested operator has given the cause
                dynamic = isinstance(error, NotStaticError)
                self.problems[Problem(operator, node, cause, dynamic)] = None
        return [self.unknown(own, *given) for own in declared()]

    def unknown(self, own: ArrayType | None, *sources: Node) -> Node:
        return self.builder.emit(ir.Unknown(tuple(each.atom for each in sources), own or LOST))

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth >= MAX_NESTING:
            raise ModelFileError(f"a model's graphs are nested at most {MAX_NESTING} deep.")
        label, self._depth = self.builder.label, self._depth + 1
        try:
            yield
        finally:
            self.builder.label, self._depth = label, self._depth - 1

    def loop(
        self,
        state: Sequence[Node],
        keep_going: Callable[..., Node],
        step: control.Body,
        invariant: Sequence[bool] = (),
    ) -> list[Node]:
        """As `control.loop`. A loop whose shapes change is unrolled, if it can be."""
        before = dict(self.problems)
        try:
            found = control.loop(state, keep_going, step, invariant)
            if not any(each.dynamic for each in self.problems.keys() - before):
                return found
        except NotStaticError:
            pass
        rolled, self.problems = self.problems, before
        try:
            return unrolled(state, keep_going, step)
        except NotStaticError:
            self.problems |= rolled
            raise


def unrolled(
    state: Sequence[Node], keep_going: Callable[..., Node], step: control.Body
) -> list[Node]:
    for _ in range(MAX_UNROLLED + 1):
        if not (condition := keep_going(*state)).is_constant:
            raise NotStaticError("its shapes change between iterations, and only the data ends it.")
        if not condition.value.item():
            return list(state)
        state = step(*state)
    raise NotStaticError(f"its shapes change between iterations, for over {MAX_UNROLLED} of them.")
