"""ONNX's RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from autotune.compiler.errors import InvalidValueError, unknown
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import lookups, maths, shapes
from autotune.compiler.graph.composites.recurrent import (
    Cell,
    Function,
    Lstm,
    clipped,
    dense,
    over_time,
)
from autotune.compiler.graph.importers.onnx.context import Context
from autotune.compiler.graph.importers.translation import Translate

# Each function, with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Node], tuple[float, ...]]] = {
    **{n: (lambda x, name=n: x.apply(name), ()) for n in ("relu", "tanh", "sigmoid")},
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "leakyrelu": (maths.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: x.builder.where(x > alpha, x, 0), (1,)),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).apply("tanh") * alpha, (1, 1)),
    "hardsigmoid": (lambda x, alpha, beta: maths.clip(x * alpha + beta, 0, 1), (0.2, 0.5)),
    "elu": (maths.elu, (1,)),
    "softsign": (lambda x: x / (1 + x.apply("abs")), ()),
    "softplus": (maths.softplus, ()),
}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_LSTM_GATES = (0, 2, 3, 1)  # where ONNX has the input, forget, cell and output gates
# (the inputs, weights, recurrent weights, both biases, activations, clip) -> sums, and the cell
Layer = Callable[..., tuple[Node, Cell]]


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[Function]:
    """The parameters go, in order, to the functions that take them."""
    given = iter(alphas), iter(betas)
    for name in map(str.lower, names):
        if name not in _ACTIVATIONS:
            raise InvalidValueError(unknown("activation", name, _ACTIVATIONS))
        function, defaults = _ACTIVATIONS[name]
        own = [next(each, usual) for each, usual in zip(given, defaults, strict=False)]
        yield lambda x, function=function, own=own: function(x, *own)  # type: ignore[misc]


def _of_clipped(function: Function, clip: float) -> Function:
    return lambda x: function(clipped(x, clip))


def _layer(make: Layer, usual: Sequence[str], states: int) -> Translate:
    def translate(
        op: Context,
        x: Node,
        weights: Node,
        recurrent: Node,
        *optional: Node | None,
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float = 0,
        direction: str = "forward",
        hidden_size: int = 0,
        layout: int = 0,
        **own: int,
    ) -> list[Node]:
        bias, lengths, *rest = [*optional] + [None] * 5
        real, ways, width = x.dtype.computed, _DIRECTIONS[direction.lower()], recurrent.shape[-1]
        if hidden_size not in (0, width) or weights.shape[0] != len(ways):
            raise InvalidValueError(
                f"its weights {recurrent.type} are not for {direction} and {hidden_size} units"
            )
        functions = [*_activations(activations or [*usual] * 2, activation_alpha, activation_beta)]
        inputs, found = (x.transpose(1, 0, 2) if layout else x).astype(real), []
        zeros = op.constant(0, real)
        bias = bias or zeros.broadcast(len(ways), 2 * weights.shape[1])
        if lengths:  # looking each one up refuses those that are out of range
            lengths = lookups.take(shapes.places(x, inputs.shape[0] + 1), lengths, 0)
        for way, reverse in enumerate(ways):

            def part(whole: Node, axis: int = 0, way: int = way) -> Node:
                return shapes.squeezed(shapes.chunks(whole, 1, axis)[way], [axis]).astype(real)

            biases = shapes.chunks(part(bias), weights.shape[1], 0)
            given = (part(weights), part(recurrent), biases, functions[way * len(usual) :], clip)
            sums, cell = make(inputs, *given, *map(part, filter(None, rest[states:])), **own)
            empty = zeros.broadcast(inputs.shape[1], width)
            start = [part(each, layout) if each else empty for each in rest[:states]]
            if lengths:  # as in ONNX Runtime, an empty sequence ends in a state of zeros
                start = [x.builder.where(lengths.reshape(-1, 1) > 0, own, 0) for own in start]
            found.append(over_time(cell, sums, start, reverse=reverse, lengths=lengths))
        outputs, *last = zip(*found, strict=True)
        whole = shapes.stacked(outputs, 1)
        whole = whole.transpose(2, 0, 1, 3) if layout else whole
        return [
            each.astype(x.dtype) for each in (whole, *(shapes.stacked(s, layout) for s in last))
        ]

    return translate


def _rnn(x: Node, weight: Node, recurrent: Node, biases: Any, functions: Any, clip: float) -> Any:
    activation = _of_clipped(functions[0], clip)
    sums = dense(x, weight) + (biases[0] + biases[1])
    return sums, lambda own, state: [activation(own + dense(state, recurrent))]


def _gru(
    x: Node,
    weight: Node,
    recurrent: Node,
    biases: Any,
    functions: Any,
    clip: float,
    *,
    linear_before_reset: int = 0,
) -> Any:
    width, (opening, new) = recurrent.shape[1], (_of_clipped(f, clip) for f in functions[:2])
    halves = [shapes.chunks(own, 2 * width, 0) for own in (recurrent, biases[1])]
    (of_gates, of_new), (gates_bias, new_bias) = halves

    def cell(own: Node, state: Node) -> list[Node]:
        gates, fresh = shapes.chunks(own, 2 * width, 1)
        keep, reset = shapes.chunks(opening(gates + dense(state, of_gates) + gates_bias), width, 1)
        if linear_before_reset:
            fresh += reset * (dense(state, of_new) + new_bias)
        else:
            fresh += dense(reset * state, of_new) + new_bias
        return [(1 - keep) * new(fresh) + keep * state]

    return dense(x, weight) + biases[0], cell


def _lstm(
    x: Node,
    weight: Node,
    recurrent: Node,
    biases: Any,
    functions: Any,
    clip: float,
    peepholes: Node | None = None,
    *,
    input_forget: int = 0,
) -> Any:
    width = recurrent.shape[1]

    def in_order(whole: Node) -> Node:
        gates = shapes.chunks(whole, width, 0)
        return shapes.joined([gates[place] for place in _LSTM_GATES], 0)

    taking, last, keeping = shapes.chunks(peepholes, width, 0) if peepholes else [None] * 3
    ordered = in_order(recurrent)
    cell = Lstm(
        lambda output: dense(output, ordered),
        [*(_of_clipped(own, clip) for own in functions[:2]), functions[2]],
        [taking, keeping, None, last],
        couple="forget" if input_forget else "",
    )
    return dense(x, in_order(weight)) + in_order(biases[0] + biases[1]), cell


TABLE = {
    "RNN": _layer(_rnn, ["tanh"], 1),
    "GRU": _layer(_gru, ["sigmoid", "tanh"], 1),
    "LSTM": _layer(_lstm, ["sigmoid", "tanh", "tanh"], 2),
}
