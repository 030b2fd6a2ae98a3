"""The inputs that candidates are checked on: random data, and traps at the edges of tiles."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from autotune.compiler.dtypes import Array, DType
from autotune.compiler.workload import Workload
from autotune.measure.memory import fenced

CHUNK = 1 << 20  # elements made at a time, to bound the temporaries
TRAPPED_ROWS = 192
LARGE = 1000.0  # stands out among floats, yet no sum or product of a few overflows


@dataclass(frozen=True)
class Probe:
    """An input, with a few elements replaced while it is in use."""

    name: str
    array: Array
    whole: bool  # its finite elements are whole numbers, small enough to add up exactly
    places: Array | None = None  # in the flattened array
    values: Array | None = None

    @contextmanager
    def applied(self) -> Iterator[Array]:
        if self.places is None:
            yield self.array
            return
        flat = self.array.reshape(-1)
        saved, flat[self.places] = flat[self.places], self.values
        yield self.array
        flat[self.places] = saved


def make_probes(workload: Workload, seed: int) -> list[Probe]:
    """The probes for a workload. The first is plain random data, as a user would allocate it."""
    (array,), rng = workload.inputs, np.random.default_rng(seed)
    dtype, length = array.dtype, array.elements // max(workload.output.elements, 1)
    random, whole = np.empty(array.shape, dtype.numpy), fenced(array)
    for target, draw in ((random, _random), (whole, _whole)):
        flat = target.reshape(-1)
        for start in range(0, flat.size, CHUNK):
            values = draw(rng, min(CHUNK, flat.size - start), dtype).astype(dtype.numpy, copy=False)
            flat[start : start + CHUNK] = workload.operator.tame(values, length, rng)
    probes = [Probe("random values", random, False), Probe("small whole numbers", whole, True)]
    if not array.elements:
        return probes

    low, high = (-LARGE, LARGE) if dtype.is_float else (dtype.lowest, dtype.highest)
    ends = [length - 1, max(length - 2, 0)]
    traps: dict[str, tuple[list[float], list[int] | None]] = {
        "a high value last": ([high, low], ends),
        "a low value last": ([low, high], ends),
        "ties at tile edges": ([high, low, high, low], None),
    }
    if dtype.is_float:
        traps["NaN and infinity at tile edges"] = ([math.inf, math.nan, -math.inf, math.nan], None)
    for name, (planted, columns) in traps.items():
        places = _places(workload, whole, rng, len(planted), columns)
        values = np.broadcast_to(np.array(planted, dtype.numpy), places.shape)[:, ::-1]
        probes.append(Probe(name, whole, dtype.is_float, places[:, ::-1].ravel(), values.ravel()))
    return probes


def _random(rng: np.random.Generator, count: int, dtype: DType) -> Array:
    if dtype.is_float:
        return rng.standard_normal(count, np.float64 if dtype is DType.f64 else np.float32)
    return rng.integers(int(dtype.lowest), int(dtype.highest), count, dtype.numpy, endpoint=True)


def _whole(rng: np.random.Generator, count: int, dtype: DType) -> Array:
    """No zeros, so that every element shows in a sum; where it can, the sum stays near zero."""
    choices = (0, 1) if dtype is DType.bool else (1, 2) if dtype.lowest == 0 else (-2, -1, 1, 2)
    return np.array(choices, dtype.numpy).take(rng.integers(0, len(choices), count, np.uint8))


def _places(
    workload: Workload,
    array: Array,
    rng: np.random.Generator,
    count: int,
    columns: list[int] | None,
) -> Array:
    """`count` places in each of the first, the last and some other rows."""
    view, reduced = workload.operator.rows(array, workload.options)
    rows, length = (
        math.prod(view.shape[: view.ndim - reduced]),
        view.size // workload.output.elements,
    )
    some = np.arange(TRAPPED_ROWS // 3)
    chosen = np.unique(np.r_[some, rows - 1 - some, rng.integers(0, rows, some.size)] % rows)
    if columns is None:  # tiles are powers of two, counted from the start or cut off by the end
        steps = 1 << np.arange(length.bit_length())
        edges = np.r_[steps - 1, steps, length // steps * steps, length // steps * steps - 1]
        along = rng.choice(edges[edges < length], (chosen.size, count))
    else:
        along = np.array([columns])
    position = np.unravel_index(chosen[:, None] * length + along, view.shape or (1,))
    strides = view.strides or (0,)
    return np.asarray(
        sum(p * (s // array.itemsize) for p, s in zip(position, strides, strict=True))
    )
