"""Recurrent layers: a loop over time, whose inputs were all multiplied by their weights at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import control, maths, rows, shapes
from autotune.compiler.ir.dtypes import DType

Function = Callable[[Node], Node]
Cell = Callable[
    ..., Sequence[Node]
]  # (one step's input, *state) -> the state, with the output first
NORM_EPSILON = 1e-8  # LiteRT's, for a gate's layer norm


def dense(x: Node, weight: Node) -> Node:
    """The weight has a row for each result."""
    return x.apply("matmul", weight.transpose(1, 0))


def over_time(
    cell: Cell, inputs: Node, state: Sequence[Node], *, reverse: bool, lengths: Node | None = None
) -> list[Node]:
    """The outputs of all steps, and then the last state. `inputs` is [time, batch, width].

    Beyond a sequence's length its state stays, and its output is zero.
    """
    count, where = inputs.shape[0], inputs.builder.where

    def step(number: Node, *before: Node) -> list[Node]:
        time = count - 1 - number if reverse else number
        after = cell(shapes.picked(inputs, time, 0), *before)
        if not lengths:
            return [*after, after[0]]
        is_inside = time < lengths.astype(DType.i32).reshape(-1, 1)
        kept = (where(is_inside, *pair) for pair in zip(after, before, strict=True))
        return [*kept, where(is_inside, after[0], 0)]

    *last, outputs = control.repeated(inputs.builder, count, state, step)
    return [shapes.flipped(outputs, [0]) if reverse else outputs, *last]


@dataclass(frozen=True)
class Lstm:
    """A cell. Its lists, and its input's columns, have the gates input, forget, cell and output."""

    recurrent: Function  # the last output's share of all four gates
    activations: Sequence[Function]  # of the gates, of the new cell values, and of the output
    peepholes: Sequence[Node | None] = (None,) * 4
    norms: Sequence[tuple[Node, Node] | None] = (None,) * 4  # a layer norm's weight and bias
    couple: str = ""  # the gate that is one less the other: "input" or "forget"
    kept: Function = lambda cells: cells  # what becomes of the new cells, such as a clip
    projected: Function = lambda output: output

    def __call__(self, x: Node, output: Node, cells: Node) -> list[Node]:
        sums = shapes.chunks(x + self.recurrent(output), cells.shape[-1], -1)
        opening, new, last = self.activations

        def gate(number: int, peeked: Node, activation: Function = opening) -> Node:
            peephole, norm = self.peepholes[number], self.norms[number]
            total = sums[number] + peephole * peeked if peephole else sums[number]
            if norm:
                total = rows.normalized("layer_norm", total, [-1], NORM_EPSILON) * norm[0] + norm[1]
            return activation(total)

        taking, keeping = gate(0, cells), gate(1, cells)
        taking = 1 - keeping if self.couple == "input" else taking
        keeping = 1 - taking if self.couple == "forget" else keeping
        cells = self.kept(keeping * cells + taking * gate(2, cells, new))
        return [self.projected(gate(3, cells) * last(cells)), cells]


def clipped(x: Node, limit: float | None) -> Node:
    return maths.clip(x, -limit, limit) if limit and limit > 0 else x
