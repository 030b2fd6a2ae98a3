"""The time of each of a model's layers, as they run one after another."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from autotune.compiler.ir.dtypes import Array, ArrayType
from autotune.models.execution_plan import Layer
from autotune.models.executor import Executor

RUNS, SECONDS = range(5, 1001), 0.5  # always the minimum, up to the maximum while time remains


class LayerTime(NamedTuple):
    layer: Layer
    calls: int
    seconds: float  # of all its calls in one run


def sample_input(array: ArrayType) -> Array:
    """Whole numbers are ones, which serve as indices, lengths and masks alike."""
    if array.dtype.is_float:
        return np.random.default_rng(0).standard_normal(array.shape).astype(array.dtype.numpy)
    return np.ones(array.shape, array.dtype.numpy)


def profile(executor: Executor, inputs: Sequence[Array]) -> tuple[float, list[LayerTime]]:
    """The median time of a whole run, and each layer's time from runs that synchronise after it."""
    run, spent = partial(executor.outputs, inputs), defaultdict[Layer, list[float]](list)
    backend, segments = executor.backend, executor.segments.values()

    def timed(chains: dict[Layer, Callable[..., object]], *given: Any) -> None:
        for layer, chain in chains.items():
            start = time.perf_counter()
            chain(*given)
            backend.wait()
            spent[layer].append(time.perf_counter() - start)

    with backend.active():
        whole, plain = median(_times(run)), [segment.chain for segment in segments]
        for segment in segments:
            segment.chain = partial(
                timed, {own: backend.chained(steps) for own, steps in segment.steps.items()}
            )
        try:
            runs = len(_times(run))
        finally:
            for segment, chain in zip(segments, plain, strict=True):
                segment.chain = chain
    calls = {layer: len(times) // runs for layer, times in spent.items()}
    return whole, [LayerTime(layer, n, n * median(spent[layer])) for layer, n in calls.items()]


def _times(run: Callable[[], object]) -> list[float]:
    times = list[float]()
    while len(times) < RUNS[0] or (len(times) < RUNS[-1] and sum(times) < SECONDS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times
