"""Translating a file's operators one by one. One that fails is noted, and the rest go on."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

from autotune.compiler.errors import Error, InvalidValueError
from autotune.compiler.graph import convolutions, ir
from autotune.compiler.graph.assumptions import Assumptions, UnmeasuredError
from autotune.compiler.graph.building import Builder, Node, NotStaticError
from autotune.compiler.graph.composites import control, windows, winograd
from autotune.compiler.graph.composites.windows import Window
from autotune.compiler.graph.importers.source import ModelFileError, Problem, Reading, random_state
from autotune.compiler.graph.importers.variables import Variables
from autotune.compiler.graph.quantization.nodes import Quantized
from autotune.compiler.ir.dtypes import Array, ArrayType, DType
from autotune.compiler.ir.extents import UnknownExtentError

MAX_OPERATORS = 250_000  # to translate; a large language model has about ten thousand
MAX_NESTING = 24  # of loops, branches and functions
MAX_UNROLLED = 1024  # iterations of a loop whose shapes change

Translate = Callable[..., Any]  # (context, its inputs, any attributes by name) -> its results

Wrap = Callable[[control.Body], control.Body]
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
    rewrites = True  # see `Source.read`

    def __init__(self, assumptions: Assumptions | None) -> None:
        self.builder, self.problems = Builder(assumptions), dict[Problem, None]()
        self.variables = Variables(self.builder)
        self._count, self._depth = 0, 0
        self._unseeded, self._is_rewritten = set[Hashable](), False
        self.expansion_depth = 0  # the depth of operators that are being expanded into others

    def reading(self, types: Sequence[ArrayType | None], body: control.Body) -> Reading:
        builder, variables = self.builder, self.variables

        def results(*inputs: Node) -> Node:
            try:
                return builder.together([*body(*inputs), *map(variables.read, variables.initial)])
            except UnmeasuredError:  # no run gets further than that
                return builder.together(())

        main = builder.closed("main", [own or LOST for own in types], results)
        main = ir.Function.of("main", (*main.parameters, *variables.parameters.values()), main.body)
        return Reading(
            ir.Module((main,)),
            tuple(self.problems),
            variables.initial,
            frozenset(self._unseeded),
            self._is_rewritten,
        )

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
        except (ModelFileError, UnmeasuredError):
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
        self._depth += 1
        try:
            with self.builder.labelled(self.builder.label):
                yield
        finally:
            self._depth -= 1

    def conv(self, x: Node, weight: Node, window: Window) -> Node:
        """Quantised operands have rules of their own. Only images are known to gain."""
        is_float = x.dtype is DType.f32 and not isinstance(weight, Quantized)
        gains = self.rewrites and is_float and x.rank == 4 and weight.is_constant
        if not (gains and (window.layout == "nchw" or winograd.pays(x, weight, window))):
            return windows.conv(x, weight, window)
        self._is_rewritten = True
        return convolutions.conv(x, weight, window)

    def drawn(
        self, key: Hashable, first: Array | None, draw: Callable[..., Any], *given: Any
    ) -> Node:
        """Random numbers from a generator whose state is a variable. `first` is its seed."""
        self._unseeded |= {key} if first is None else set()
        self.variables.declare(key, random_state() if first is None else first)
        found, after = draw(self.variables.read(key), *given)
        self.variables.write(key, after)
        return cast(Node, found)

    def branch(self, condition: Node, then: control.Body, otherwise: control.Body) -> list[Node]:
        """As `control.branch`, for bodies that may use variables."""

        def build(state: list[Node], wrap: Wrap) -> list[Node]:
            try:
                return control.branch(
                    condition, *(partial(wrap(own), *state) for own in (then, otherwise))
                )
            except UnmeasuredError as error:
                raise (error if condition.is_constant else NotStaticError(str(error))) from None

        return self._with_variables(build)

    def repeated(self, count: int, state: Sequence[Node], step: control.Body) -> list[Node]:
        """As `control.repeated`, likewise."""

        def build(own: list[Node], wrap: Wrap) -> list[Node]:
            def numbered(number: Node, *given: Node) -> Sequence[Node]:
                return wrap(partial(step, number))(*given)

            return control.repeated(self.builder, count, [*own, *state], numbered)

        return self._with_variables(build)

    def loop(
        self,
        state: Sequence[Node],
        keep_going: Callable[..., Node],
        step: control.Body,
        invariant: Sequence[bool],
    ) -> list[Node]:
        """As `control.loop`, likewise. A loop whose shapes change is unrolled, if it can be."""

        def build(own: list[Node], wrap: Wrap) -> list[Node]:
            def test(*given: Node) -> Node:
                *after, condition = wrap(lambda *rest: [keep_going(*rest)])(*given)
                if any(new.atom is not old.atom for new, old in zip(after, given, strict=False)):
                    raise UnsupportedError("its condition writes to a variable")
                return condition

            return self._loop([*own, *state], test, wrap(step), [*[False] * len(own), *invariant])

        return self._with_variables(build)

    def _with_variables(self, build: Callable[[list[Node], Wrap], list[Node]]) -> list[Node]:
        """Control flow takes and gives the variables first. If it shows new ones, it is redone."""
        variables, keys, before = self.variables, [*self.variables.initial], self.variables.written
        state = [*map(variables.read, keys)]

        def wrap(body: control.Body) -> control.Body:
            def wrapped(*given: Node) -> list[Node]:
                variables.written = dict(zip(keys, given, strict=False))
                found = body(*given[len(keys) :])
                return [*map(variables.read, keys), *found]

            return wrapped

        try:
            found = build(state, wrap)
        finally:
            variables.written = before
        if len(variables.initial) > len(keys):
            return self._with_variables(build)
        variables.written = dict(zip(keys, found, strict=False))
        return found[len(keys) :]

    def _loop(
        self,
        state: Sequence[Node],
        keep_going: Callable[..., Node],
        step: control.Body,
        invariant: Sequence[bool],
    ) -> list[Node]:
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
