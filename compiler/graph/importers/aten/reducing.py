"""ATen's reductions, scans and norms."""

import math
from collections.abc import Sequence
from typing import Any

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import maths, rows, shapes, sorting
from autotune.compiler.graph.importers.aten.context import Context, axes_of
from autotune.compiler.graph.importers.translation import Translate, UnsupportedError
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.reducers.ranking import MAX_COUNT


def _reduction(name: str) -> Translate:
    def translate(op: Context, x: Node, dims: Any = None, keepdim: bool = False) -> Node:
        if name == "any":
            axes = [] if dims == [] else axes_of(x, dims)
            return op.typed(rows.reduce(name, x.astype(DType.bool), axes, keepdim))
        if name == "mean" and not x.type.elements:
            return op.typed(math.nan).broadcast(*op.type.shape)
        return rows.reduce(name, op.typed(x).rounded(), axes_of(x, dims), keepdim)

    return translate


def _located(name: str, x: Node, dim: int | None) -> Node:
    return (
        rows.locate(name, x, dim)
        if x.rank and dim is not None
        else rows.locate(name, x.reshape(-1), 0)
    )


def _locating(name: str) -> Translate:
    return lambda op, x, dim, keepdim: _located(name, x, dim).reshape(*op.type.shape)


def _extreme(name: str) -> Translate:
    def translate(op: Context, x: Node, dim: int, keepdim: bool) -> list[Node]:
        values = rows.reduce(name, x, axes_of(x, dim), keepdim)
        return [values, _located(f"arg{name}", x, dim).reshape(*values.shape)]

    return translate


def _var(op: Context, x: Node, dims: Any, *, correction: Any, keepdim: bool) -> Node:
    ddof = 1 if correction is None else correction
    return x.apply("var", axis=tuple(sorted(axes_of(x, dims))), ddof=ddof, keepdims=keepdim)


def _var_mean(op: Context, x: Node, dims: Any, *, correction: Any, keepdim: bool) -> list[Node]:
    variance = _var(op, x, dims, correction=correction, keepdim=keepdim)
    return [variance, rows.reduce("mean", x, axes_of(x, dims), keepdim)]


def _along(name: str) -> Translate:
    def translate(op: Context, x: Node, dim: int, *_: bool) -> Node:
        own = op.typed(x if x.rank else x.reshape(1)).rounded()
        found = (
            rows.running(name, own, dim) if "cum" in name else own.apply(name, axis=own.axis(dim))
        )
        return op.typed(found).reshape(*x.shape)

    return translate


def _topk(op: Context, x: Node, k: int, dim: int, largest: bool, in_order: bool) -> list[Node]:
    if k > MAX_COUNT:
        raise UnsupportedError(f"its k is more than {MAX_COUNT}")
    return (sorting.top if largest else sorting.bottom)(x, k, dim)


def _normalized(op: Context, x: Node, axes: Sequence[int], eps: float) -> list[Any]:
    """The result before its weight, the mean, and one over the deviation."""
    if not any(op.results[1:]):
        return [rows.normalized("layer_norm", x, axes, eps), None, None]
    wide = x.astype(x.dtype.computed)
    mean = rows.reduce("mean", wide, axes)
    scale = maths.rsqrt(rows.reduce("mean", maths.square(wide - mean), axes) + eps)
    moments = zip((mean, scale), op.results[1:], strict=True)
    return [(wide - mean) * scale, *(t and m.astype(t.dtype).reshape(*t.shape) for m, t in moments)]


def _affine(normal: Node, weight: Node | None, bias: Node | None, dtype: DType) -> Node:
    wide = normal.astype(dtype.computed)
    wide = wide * weight.astype(wide.dtype) if weight else wide
    return (wide + bias.astype(wide.dtype) if bias else wide).astype(dtype)


def _layer_norm(op: Context, x: Node, shape: Any, weight: Any, bias: Any, eps: float) -> list[Any]:
    normal, *moments = _normalized(op, x, range(x.rank - len(shape), x.rank), eps)
    return [_affine(normal, weight, bias, x.dtype), *moments]


def _group_norm(op: Context, x: Node, weight: Any, bias: Any, *sizes: Any) -> list[Any]:
    groups, eps = sizes[-2:]
    grouped = x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)
    normal, *moments = _normalized(op, grouped, [2], eps)
    weight, bias = (own and shapes.along(own, 1, x.rank) for own in (weight, bias))
    return [_affine(normal.reshape(*x.shape), weight, bias, x.dtype), *moments]


def _batch_norm(op: Context, x: Node, *given: Any) -> list[Any]:
    *operands, _, eps = given
    wide = x.dtype.computed
    weight, bias, mean, variance = (own and own.astype(wide) for own in operands)
    scale = maths.rsqrt(variance + eps) * (weight or 1)
    scale, shift = (shapes.along(own, 1, x.rank) for own in (scale, (bias or 0) - mean * scale))
    return [_affine(x, scale, shift, x.dtype), None, None]


TABLE: dict[str, Translate] = {
    **{name: _reduction(name) for name in ("sum", "mean", "prod", "any")},
    **dict.fromkeys(("amax", "max.default"), _reduction("max")),
    **dict.fromkeys(("amin", "min.default"), _reduction("min")),
    **{name: _locating(name) for name in ("argmax", "argmin")},
    **{f"{name}.dim": _extreme(name) for name in ("max", "min")},
    **{
        name: _along(name.lstrip("_")) for name in ("cumsum", "cumprod", "_softmax", "_log_softmax")
    },
    "var.correction": _var,
    "var_mean.correction": _var_mean,
    "topk": _topk,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "_native_batch_norm_legit_no_training": _batch_norm,
}
