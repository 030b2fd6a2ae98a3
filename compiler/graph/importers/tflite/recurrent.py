"""TFLite's RNNs, LSTMs and SVDF. Their state is in variable tensors, which last from run to run.

A quantised one computes in f32, and rounds its state to that tensor's steps at each time step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import rows, shapes
from autotune.compiler.graph.composites.recurrent import Cell, Lstm, clipped, dense, over_time
from autotune.compiler.graph.importers.tflite.entry import Context
from autotune.compiler.graph.importers.tflite.layers import activated
from autotune.compiler.graph.importers.tflite.quantization import hybrid
from autotune.compiler.graph.importers.translation import UnsupportedError
from autotune.compiler.graph.quantization.nodes import Quantized, quantized
from autotune.compiler.ir.dtypes import DType

# The places of one direction's operands: its weights and biases, its state, and further weights.
Places = tuple[range, range, range]
Layer = Callable[..., tuple[Node, Cell]]


def _real(x: Node | None) -> Any:
    """As plain f32. An empty tensor is one that is left out."""
    return Node(x.builder, hybrid(x).astype(DType.f32).atom) if x and x.type.elements else None


def _rounded_as(state: Node, x: Node) -> Node:
    if isinstance(state, Quantized):
        return quantized(x, state.encoding, state.stored.dtype).dequantized()
    return x


def _rnn(op: Context, x: Node, given: Sequence[Any], state: Sequence[Node]) -> tuple[Node, Cell]:
    weight, recurrent, bias = given

    def cell(own: Node, last: Node) -> list[Node]:
        return [_rounded_as(state[0], activated(op, own + dense(last, recurrent)))]

    return dense(x, weight) + bias, cell


def _gates(given: Sequence[Any]) -> Node:
    """One array for all four. A coupled input gate has no weights, and is given the next's."""
    return shapes.joined([given[0] or given[1], *given[1:]], 0)


def _lstm(op: Context, x: Node, given: Sequence[Any], state: Sequence[Node]) -> tuple[Node, Cell]:
    weights, recurrent, peepholes, biases = given[:4], _gates(given[4:8]), given[8:11], given[11:15]
    (projection, offset), scales, options = given[15:17], given[17:] or [None] * 4, op.options

    def from_last(output: Node) -> Node:
        is_diagonal = recurrent.rank == 1
        return shapes.tiled(output, (1, 4)) * recurrent if is_diagonal else dense(output, recurrent)

    def projected(output: Node) -> Node:
        if projection:
            output = dense(output, projection)
            output = clipped(output + offset if offset else output, options.ProjClip())
        return _rounded_as(state[0], output)

    cell = Lstm(
        from_last,
        [lambda gate: gate.apply("sigmoid"), *[partial(activated, op)] * 2],
        [*peepholes[:2], None, peepholes[2]],
        [scale and (scale, bias) for scale, bias in zip(scales, biases, strict=True)],
        "" if weights[0] else "input",
        lambda cells: _rounded_as(state[1], clipped(cells, options.CellClip())),
        projected,
    )
    sums = dense(x, _gates(weights))
    return sums if scales[1] else sums + _gates(biases), cell


def _direction(
    op: Context,
    layer: Layer,
    x: Node,
    given: Sequence[Any],
    places: Places,
    more: Node | None = None,
    *,
    reverse: bool = False,
) -> Node:
    """The further weights are for `more`, a second input. With none, they are layer norms'."""
    weights, state, further = ([given[n] if given[n:] else None for n in own] for own in places)

    def by_time(own: Node) -> Node:
        if own.rank == 2:
            return shapes.expanded(own, 0)
        return own if op.options.TimeMajor() else own.transpose(1, 0, 2)

    reals = [*map(_real, weights if more else weights + further)]
    sums, cell = layer(op, by_time(_real(x)), reals, state)
    if more:
        joined = _gates([*map(_real, further)]) if further[1:] else _real(further[0])
        sums += dense(by_time(_real(more)), joined)
    start = [_real(own).reshape(sums.shape[1], -1) for own in state]
    outputs, *last = over_time(cell, sums, start, reverse=reverse)
    for place, value in zip(places[1], last, strict=True):
        op.assign(place, value.reshape(*given[place].shape))
    return shapes.squeezed(outputs, [0]) if x.rank == 2 else by_time(outputs)


def rnn(op: Context, *given: Any) -> Node:
    return _direction(op, _rnn, given[0], given, (range(1, 4), range(4, 5), range(0)))


def lstm(op: Context, *given: Any) -> Node:
    if getattr(op.options, "KernelType", int)():
        raise UnsupportedError("it is the basic kernel, and not the full one")
    return _direction(op, _lstm, given[0], given, (range(1, 18), range(18, 20), range(20, 24)))


def _bidirectional(
    op: Context, layer: Layer, given: Sequence[Any], second: int, *ways: Places
) -> Any:
    """A second input with no weights of its own is the backward direction's input."""
    other, weight = (_real(given[n]) if given[n:] else None for n in (second, ways[0][2][-1]))
    more = weight and other
    inputs = (given[0], given[0] if more else other or given[0])
    found = [
        _direction(
            op, layer, x, given, places if more else (*places[:2], range(0)), more, reverse=reverse
        )
        for x, places, reverse in zip(inputs, ways, (False, True), strict=True)
    ]
    return shapes.joined(found, -1) if op.options.MergeOutputs() else found


def bidirectional_rnn(op: Context, *given: Any) -> Any:
    forward = range(1, 4), range(4, 5), range(10, 11)
    return _bidirectional(op, _rnn, given, 9, forward, (range(5, 8), range(8, 9), range(11, 12)))


def bidirectional_lstm(op: Context, *given: Any) -> Any:
    forward = range(1, 18), range(35, 37), range(40, 44)
    backward = range(18, 35), range(37, 39), range(44, 48)
    return _bidirectional(op, _lstm, given, 39, forward, backward)


def svdf(op: Context, x: Node, features: Node, times: Node, bias: Node | None, state: Node) -> Node:
    """Each filter remembers its last values, and weighs them. A unit sums `rank` filters."""
    memory = _real(state).reshape(x.shape[0], *times.shape)
    newest = shapes.expanded(_rounded_as(state, dense(_real(x), _real(features))), -1)
    memory = shapes.joined([shapes.sliced(memory, {2: slice(1, None)}), newest], 2)
    op.assign(4, memory.reshape(*state.shape))
    terms = (memory * _real(times)).reshape(x.shape[0], -1, op.options.Rank() * times.shape[1])
    total = rows.reduce("sum", terms, [2], keepdims=False)
    return total + _real(bias) if bias else total
