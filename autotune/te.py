"""Tensor expressions: what an `@autotune.operator` is written with. See docs/te.md."""

from autotune.compiler.errors import lacking as _lacking
from autotune.compiler.frontend.angles import atan2
from autotune.compiler.frontend.einsum import einsum
from autotune.compiler.frontend.folds import reducer
from autotune.compiler.frontend.functions import (
    abs,
    cast,
    ceil,
    clip,
    cos,
    erf,
    exp,
    exp2,
    expm1,
    floor,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    maximum,
    minimum,
    round,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sqrt,
    tanh,
    where,
)
from autotune.compiler.frontend.images import avg_pool2d, conv2d, max_pool2d
from autotune.compiler.frontend.matmul import matmul
from autotune.compiler.frontend.methods import add_methods as _add_methods
from autotune.compiler.frontend.reductions import (
    all,
    any,
    argmax,
    argmin,
    max,
    mean,
    min,
    prod,
    reduce_axis,
    std,
    sum,
    var,
)
from autotune.compiler.frontend.scans import cumprod, cumsum, scan
from autotune.compiler.frontend.scatters import scatter
from autotune.compiler.frontend.shapes import (
    arange,
    broadcast_to,
    concatenate,
    pad,
    reshape,
    stack,
    transpose,
)
from autotune.compiler.frontend.values import Tensor, Value, asarray, compute
from autotune.compiler.operators.attention import attention
from autotune.compiler.operators.rows import layer_norm, log_softmax, logsumexp, rms_norm, softmax
from autotune.compiler.operators.selection import topk
from autotune.compiler.schedule import Schedule
from autotune.search_space.users import template

__all__ = [
    "Schedule", "Tensor", "Value", "abs", "all", "any", "arange", "argmax", "argmin", "asarray",
    "atan2", "attention", "avg_pool2d", "broadcast_to", "cast", "ceil", "clip", "compute",
    "concatenate", "conv2d", "cos", "cumprod", "cumsum", "einsum", "erf", "exp", "exp2", "expm1",
    "floor", "isfinite", "isinf", "isnan", "layer_norm", "log", "log1p", "log2", "log_softmax",
    "logsumexp", "matmul", "max", "max_pool2d", "maximum", "mean", "min", "minimum", "pad", "prod",
    "reduce_axis", "reducer", "reshape", "rms_norm", "round", "rsqrt", "scan", "scatter", "sigmoid",
    "sign", "sin", "softmax", "sqrt", "stack", "std", "sum", "tanh", "template", "topk",
    "transpose", "var", "where",
]  # fmt: skip

_add_methods()


def __getattr__(name: str) -> object:
    if name[0] != "_" and hasattr(Tensor, name):
        raise AttributeError(f"te has no {name!r}, but a tensor does: write x.{name}.")
    raise AttributeError(_lacking("te", name, __all__))
