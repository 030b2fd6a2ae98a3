"""ONNX's random operators. Each node has a generator of its own, which goes on from run to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import random
from autotune.compiler.graph.importers.onnx.context import Context, dtype_of
from autotune.compiler.graph.importers.onnx.schemas import NUMBERS
from autotune.compiler.graph.importers.source import random_state
from autotune.compiler.graph.importers.translation import Translate

FLOAT, INT32 = 1, 6  # ONNX's numbers for these dtypes


def _drawn(op: Context, seed: float | None, draw: Callable[..., Any], *given: Any) -> Node:
    state = None if seed is None else random_state(np.float64(seed).view(np.uint64).item())
    found: Node = op.importer.drawn((op.operator.name, *op.operator.outputs), state, draw, *given)
    return found


def _uniform(
    op: Context,
    *,
    shape: Sequence[int],
    dtype: int = FLOAT,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
) -> Node:
    return _scaled(_drawn(op, seed, random.uniform, shape), high - low, low, dtype)


def _normal(
    op: Context,
    *,
    shape: Sequence[int],
    dtype: int = FLOAT,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
) -> Node:
    return _scaled(_drawn(op, seed, random.normal, shape), scale, mean, dtype)


def _scaled(x: Node, scale: float, offset: float, dtype: int) -> Node:
    return (x.astype(dtype_of(dtype).computed) * scale + offset).astype(dtype_of(dtype))


def _like(draw: Translate) -> Translate:
    def translate(op: Context, x: Node, **attributes: Any) -> Any:
        usual = {} if "dtype" in attributes else {"dtype": NUMBERS[x.dtype]}
        return draw(op, shape=x.shape, **attributes, **usual)

    return translate


def _bernoulli(op: Context, x: Node, *, dtype: int = 0, seed: float | None = None) -> Node:
    hits = _drawn(op, seed, random.uniform, x.shape) < x.astype(dtype_of(FLOAT))
    return hits.astype(dtype_of(dtype) if dtype else x.dtype)


def _multinomial(
    op: Context, x: Node, *, dtype: int = INT32, sample_size: int = 1, seed: float | None = None
) -> Node:
    return _drawn(op, seed, random.categorical, x, sample_size).astype(dtype_of(dtype))


TABLE: dict[str, Translate] = {
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
    "RandomNormal": _normal,
    "RandomNormalLike": _like(_normal),
    "RandomUniform": _uniform,
    "RandomUniformLike": _like(_uniform),
}
