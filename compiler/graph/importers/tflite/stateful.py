"""TFLite's resource variables and random operators, which keep state from run to run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import random
from autotune.compiler.graph.importers.tflite.entry import Context
from autotune.compiler.graph.importers.translation import UnsupportedError
from autotune.compiler.ir.dtypes import DType


def handle(op: Context) -> Node:
    """A handle is a constant: the variable's number."""
    handles, name = op.importer.handles, (op.options.Container(), op.options.SharedName())
    found: Node = op.importer.builder.constant(handles.setdefault(name, len(handles)), DType.i32)
    return found


def read(op: Context, variable: Node) -> Any:
    return op.importer.variables.read(_key(variable))


def assign(op: Context, variable: Node, value: Node) -> list[Node]:
    op.importer.variables.write(_key(variable), value)
    return []


def call_once(op: Context) -> list[Node]:
    """What its subgraph assigns are the variables' first values."""
    with op.importer.variables.initializing():
        op.importer.subgraph(op.options.InitSubgraphIndex())
    return []


def _key(variable: Node) -> tuple[str, int]:
    if not variable.is_constant:
        raise UnsupportedError("which variable it names depends on the data")
    return "resource", variable.value.item()


def drawing(draw: Callable[..., Any]) -> Callable[..., Any]:
    return lambda op, shape: _drawn(op, draw, shape.numbers())


def multinomial(op: Context, logits: Node, count: Node) -> Any:
    return _drawn(op, random.categorical, logits, count.value.item())


def _drawn(op: Context, draw: Callable[..., Any], *given: Any) -> Any:
    """With both seeds at 0, each model that is loaded draws other numbers."""
    state: Any = np.array([op.options.Seed(), 0, op.options.Seed2()], np.int64)
    state = state.astype(np.int32).astype(np.uint64)  # LiteRT keeps 32 bits of each
    return op.importer.drawn(op.key, state if state.any() else None, draw, *given)
