"""ONNX's branches and loops, and the sequences that loops build."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import shapes
from autotune.compiler.graph.importers.onnx.context import Context
from autotune.compiler.graph.importers.onnx.protobuf import Graph
from autotune.compiler.graph.importers.translation import unrolled
from autotune.compiler.ir.dtypes import DType


def branch(op: Context, condition: Node, *, then_branch: Graph, else_branch: Graph) -> list[Node]:
    bodies = partial(op.run, then_branch), partial(op.run, else_branch)
    return list(op.importer.branch(condition, *bodies))


def scan(
    op: Context,
    *given: Node,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Node]:
    count = len(given) - num_scan_inputs
    ways = zip_longest(given[count:], scan_input_axes, scan_input_directions)
    inputs = [
        shapes.flipped(shapes.moved(x, a or 0, 0), [0] if back else []) for x, a, back in ways
    ]
    if len({own.shape[0] for own in inputs}) != 1:
        raise InvalidValueError(f"it scans {[own.type for own in inputs]}, whose lengths differ")

    def step(number: Node, *state: Node) -> list[Node]:
        return op.run(body, *state, *(shapes.picked(own, number, 0) for own in inputs))

    found = op.importer.repeated(inputs[0].shape[0], given[:count], step)
    ways = zip_longest(found[count:], scan_output_axes, scan_output_directions)
    stacks = (
        shapes.moved(shapes.flipped(x, [0] if back else []), 0, a or 0) for x, a, back in ways
    )
    return [*found[:count], *stacks]


def loop(op: Context, limit: Any = None, condition: Any = None, *start: Node, body: Graph) -> Any:
    """Scan outputs have a row for each iteration, so a loop that has any is unrolled."""
    count, stacks = len(start), [list[Node]() for _ in body.outputs[len(start) + 1 :]]

    def keep_going(iteration: Node, wanted: Node, *_: Node) -> Node:
        return wanted & (iteration < limit.reshape()) if limit else wanted

    def step(iteration: Node, wanted: Node, *state: Node) -> list[Node]:
        wanted, *results = op.run(body, iteration, wanted, *state)
        for stack, result in zip(stacks, results[count:], strict=True):
            stack.append(result)
        return [iteration + 1, wanted.reshape(), *results[:count]]

    state = [op.constant(0, DType.i64), (condition or op.constant(True)).reshape(), *start]
    invariant = [False, False, *map(str.__eq__, body.inputs[2:], body.outputs[1:])]
    final = (
        unrolled(state, keep_going, step)
        if stacks
        else op.importer.loop(state, keep_going, step, invariant)
    )
    if any(stacks) or not stacks:
        return [*final[2:], *(shapes.stacked(stack, 0) for stack in stacks)]
    types = [body.types.get(name) for name in body.outputs[count + 1 :]]
    if not all(types):  # the loop never ran, so one iteration is built just to see its types
        step(*state)
        types = [stack[0].type for stack in stacks]
    return [*final[2:], *(op.constant(np.empty((0, *t.shape)), t.dtype) for t in types if t)]


def sequence(op: Context, *items: Node, dtype: int = 0) -> Any:
    return op.importer.builder.together(items)


def insert(op: Context, whole: Node, item: Node, place: Node | None = None) -> Any:
    items = whole.items()
    items.insert(place.value.item() if place else len(items), item)
    return sequence(op, *items)


def erase(op: Context, whole: Node, place: Node | None = None) -> Any:
    items = whole.items()
    del items[place.value.item() if place else -1]
    return sequence(op, *items)


def join(_: Context, whole: Node, *, axis: int, new_axis: int = 0) -> Node:
    return (shapes.stacked if new_axis else shapes.joined)(whole.items(), axis)


def split(
    op: Context, x: Node, sizes: Node | None = None, *, axis: int = 0, keepdims: int = 1
) -> Any:
    if sizes and sizes.rank:
        return sequence(op, *shapes.split(x, sizes.numbers(), axis))
    parts = shapes.chunks(x, sizes.value.item() if sizes else 1, axis)
    if not (sizes or keepdims):
        parts = [shapes.squeezed(part, [axis]) for part in parts]
    return sequence(op, *parts)
