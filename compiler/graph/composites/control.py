"""Loops and branches as local functions, which capture whatever they read from outside."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.graph import ir
from autotune.compiler.graph.building import Builder, Node, NotStaticError
from autotune.compiler.ir.dtypes import DType

Body = Callable[..., Sequence[Node]]


def branch(condition: Node, then: Body, otherwise: Body) -> list[Node]:
    builder = condition.builder
    if condition.is_constant:
        return [*(then if condition.value.item() else otherwise)()]
    one, other = (
        builder.function(name, (), lambda body=body: builder.together(body()))
        for name, body in (("then", then), ("otherwise", otherwise))
    )
    try:
        return builder.choose(condition, one, other).items()
    except InvalidTypeError as error:
        raise NotStaticError(str(error)) from None


def loop(
    state: Sequence[Node],
    keep_going: Callable[..., Node],
    step: Body,
    invariant: Sequence[bool] = (),
) -> list[Node]:
    """`while keep_going(*state): state = step(*state)`.

    The parts of the state that are `invariant` are captured, and not passed.
    """
    moving = [
        place for place in range(len(state)) if place >= len(invariant) or not invariant[place]
    ]

    def whole(own: Sequence[Node]) -> list[Node]:
        return list((dict(enumerate(state)) | dict(zip(moving, own, strict=True))).values())

    def iteration(*own: Node) -> list[Node]:
        after = step(*whole(own))
        return [after[place] for place in moving]

    start = [state[place] for place in moving]
    return whole(_looped(start, lambda *own: keep_going(*whole(own)), iteration) if start else [])


def repeated(builder: Builder, count: int, state: Sequence[Node], step: Body) -> list[Node]:
    """`count` times: `*state, *rows = step(number, *state)`. It gives the state, and the stacks."""
    start = [builder.constant(0, DType.i32), *(own.rounded() for own in state)]

    def iteration(number: Node, *own: Node) -> Node:
        found = [number + 1, *(each.rounded() for each in step(number, *own))]
        if (after := [each.type for each in found[1 : len(start)]]) != [x.type for x in own]:
            raise InvalidValueError(
                f"an iteration takes {[x.type for x in own]}, and gives {after}."
            )
        return builder.together(found)

    with _in_a_loop(builder):
        function = builder.function("turn", [own.type for own in start], iteration)
    return builder.emit(ir.Repeat(tuple(own.atom for own in (function, *start)), count)).items()[1:]


@contextmanager
def _in_a_loop(builder: Builder) -> Iterator[None]:
    builder.loops += 1
    try:
        yield
    finally:
        builder.loops -= 1


def _looped(state: Sequence[Node], keep_going: Callable[..., Node], step: Body) -> list[Node]:
    builder, types = state[0].builder, tuple(each.atom.type for each in state)
    with _in_a_loop(builder):
        test = builder.function("going", types, keep_going)
        iteration = builder.function("turn", types, lambda *own: builder.together(step(*own)))
    signature = ir.FunctionType(types, ir.TupleType(types))
    if isinstance(found := iteration.atom.type, ir.FunctionType) and found != signature:
        raise NotStaticError(
            f"an iteration of the loop takes {signature.result}, and gives {found.result}."
        )
    again = Node(builder, name := ir.Var("loop", signature))

    def body(*own: Node) -> Node:
        return builder.choose(
            test(*own), lambda: again(*iteration(*own).items()), lambda: builder.together(own)
        )

    function = builder.closed("loop", types, body)
    builder.define([ir.Function(name, function.parameters, function.body)])
    return again(*state).items()
