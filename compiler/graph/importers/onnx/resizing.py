"""ONNX's Resize: along each axis in turn, each element is a weighted sum of a few."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import shapes, windows
from autotune.compiler.graph.importers.onnx.context import Context, numbers
from autotune.compiler.graph.importers.translation import UnsupportedError
from autotune.compiler.ir.dtypes import Array, DType
from autotune.compiler.ir.extents import is_dynamic, most

MAX_TAPS = 256  # elements in one sum, which antialiasing makes many
TIE = 1e-6  # a coordinate this close to a half counts as a tie, as in ONNX Runtime

_ROUNDINGS = {
    "round_prefer_floor": (-0.5 - TIE, "ceil"),
    "round_prefer_ceil": (0.5 + TIE, "floor"),
    "floor": (0.0, "floor"),
    "ceil": (0.0, "ceil"),
}
# Where in the input a place lies, from the scale, the input's length and the gaps between places.
# These work on arrays and on nodes alike.
_AT_RUN_TIME: dict[str, Callable[[Any, Any, Any, Any], Any]] = {
    **dict.fromkeys(
        ("half_pixel", "pytorch_half_pixel"), lambda places, scale, *_: (places + 0.5) / scale - 0.5
    ),
    "asymmetric": lambda places, scale, *_: places / scale,
    "align_corners": lambda places, _, length, gaps: places * (length - 1) / gaps,
}


def resize(
    op: Context,
    x: Node,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: Any = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Node:
    along, how = [*map(x.axis, axes or range(x.rank))], coordinate_transformation_mode
    lengths, crops = [x.shape[axis] for axis in along], how == "tf_crop_and_resize"
    ends = np.reshape(numbers(roi), (2, -1)).T.tolist() if crops else [(0, 1)] * len(along)
    is_plain = mode != "cubic" and not antialias and keep_aspect_ratio_policy == "stretch"
    if is_plain and how in _AT_RUN_TIME and any(map(is_dynamic, (*lengths, *numbers(sizes)))):
        rounding = nearest_mode if mode == "nearest" else None
        return _at_run_time(x, along, numbers(scales), numbers(sizes), how, rounding)
    if numbers(sizes):  # the other modes are built for each size: `index` raises for a range
        lengths, _ = ([*map(operator.index, own)] for own in (lengths, numbers(sizes)))
    targets = _targets(lengths, numbers(scales), numbers(sizes), keep_aspect_ratio_policy)
    if not crops and [count for _, count in targets] == lengths:  # as in ONNX Runtime and PyTorch
        return x
    inside = op.constant(True)
    for axis, length, (scale, count), span in zip(along, lengths, targets, ends, strict=True):
        if count == length and scale == 1 and not crops:
            continue
        places = x.builder.counting(count).astype("f4" if mode == "nearest" else "f8")
        sources = _sources(how, places, length, scale, *span)
        if mode == "nearest":
            shift, name = _ROUNDINGS[nearest_mode]
            x = shapes.picked(x, getattr(np, name)(sources + shift), axis)
        elif x.dtype.is_float:
            places, weights = _taps(sources, mode, min(scale, 1) if antialias else 1, cubic_coeff_a)
            if exclude_outside:
                weights *= (places >= 0) & (places < length)
            x = windows.resampled(x, axis, places, weights / weights.sum(0))
        else:
            raise UnsupportedError(f"it interpolates {x.dtype.name}")
        inside &= shapes.along(op.constant((sources >= 0) & (sources <= length - 1)), axis, x.rank)
    return x.builder.where(inside, x, extrapolation_value) if crops else x


def upsample(
    op: Context, x: Node, given: Any = None, *, mode: str = "nearest", scales: Any = None
) -> Node:
    """Resize's predecessor."""
    return resize(
        op,
        x,
        scales=given or scales,
        mode=mode.removeprefix("bi"),
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    )


def _at_run_time(
    x: Node, along: list[int], scales: list[float], sizes: list[int], how: str, rounding: str | None
) -> Node:
    """The usual modes where extents are dynamic, with each position worked out by the kernel."""
    real = DType.f32 if rounding else DType.f64
    if not (rounding or x.dtype.is_float):
        raise UnsupportedError(f"it interpolates {x.dtype.name}")
    counts = sizes or [_scaled(x.shape[axis], own) for axis, own in zip(along, scales, strict=True)]
    if counts == [x.shape[axis] for axis in along]:
        return x
    for place, (axis, count) in enumerate(zip(along, counts, strict=True)):
        if count == (length := x.shape[axis]) and (sizes or scales[place] == 1):
            continue
        old, new = (x.builder.constant(n, DType.i64).astype(real) for n in (length, count))
        scale = new / old if sizes else scales[place]
        places = shapes.places(x, count).astype(real)
        sources = _AT_RUN_TIME[how](places, scale, old, x.builder.map("maximum", new - 1, 1))
        if how == "pytorch_half_pixel":
            sources = x.builder.where(new > 1, sources, 0)
        if rounding:
            shift, name = _ROUNDINGS[rounding]
            x = shapes.picked(x, (sources + shift).apply(name).astype(DType.i32), axis)
            continue
        low = sources.apply("floor")
        weight = shapes.along(
            (sources - low).astype(x.dtype.computed).astype(x.dtype), axis, x.rank
        )
        left, right = (shapes.picked(x, low.astype(DType.i32) + n, axis) for n in (0, 1))
        x = left * (1 - weight) + right * weight
    return x


def _scaled(length: int, scale: float) -> int:
    """An exporter's scale is rounded to f32. A dynamic length needs an exact product."""
    top, bottom = float(scale).as_integer_ratio()
    if is_dynamic(length) and most(length) * top < 2**24:
        return length * top // bottom
    return int(np.float32(scale) * np.float32(operator.index(length)))


def _targets(
    lengths: list[int], scales: list[float], sizes: list[int], policy: str
) -> list[tuple[float, int]]:
    """The scale and the new length of each axis."""
    if not sizes:
        pairs = zip(scales, lengths, strict=True)
        return [(scale, _scaled(n, scale)) for scale, n in pairs]
    scales = [size / length for size, length in zip(sizes, lengths, strict=True)]
    if policy == "stretch":
        return [*zip(scales, sizes, strict=True)]
    scale = {"not_larger": min, "not_smaller": max}[policy](scales)
    return [(scale, int(scale * length + 0.5)) for length in lengths]


def _sources(how: str, places: Array, length: int, scale: float, start: float, end: float) -> Any:
    """Where in the input each element lies. Runtimes choose the nearest by arithmetic in f32."""
    count, own = len(places), places.dtype.type
    if not count:
        return places
    gaps, spread = (count - 1, places) if count > 1 else (1, places + 0.5)
    offset = length / 2 * (1 - count / (own(scale) * length))
    usual = {name: each(places, scale, length, gaps) for name, each in _AT_RUN_TIME.items()}
    found = {
        **usual,
        "half_pixel_symmetric": own(offset + (places.astype("f8") + 0.5) / own(scale) - 0.5),
        "pytorch_half_pixel": usual["half_pixel"] if count > 1 else places * 0,
        "tf_half_pixel_for_nn": usual["half_pixel"] + 0.5,
        "tf_crop_and_resize": start * (length - 1) + spread * (end - start) * (length - 1) / gaps,
    }[how]
    return found.astype("f8").round(9)  # so that a whole number stays on its side of a floor


def _taps(sources: Array, mode: str, narrowing: float, a: float) -> tuple[Array, Array]:
    """The places around each source, and their weights by a triangle or by Keys' cubic."""
    reach = math.ceil({"linear": 1, "cubic": 2}[mode] / narrowing)
    if 2 * reach > MAX_TAPS:
        raise UnsupportedError(f"it averages over {MAX_TAPS} elements along an axis")
    places = np.floor(sources) + np.arange(1 - reach, reach + 1)[:, None]
    gap = abs(places - sources) * narrowing
    if mode == "linear":
        return places, np.maximum(1 - gap, 0)
    near, far = ((a + 2) * gap - (a + 3)) * gap**2 + 1, a * (gap - 1) * (gap - 2) ** 2
    return places, np.select([gap <= 1, gap < 2], [near, far])
