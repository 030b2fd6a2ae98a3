"""Operators along axes, by the definitions of the built-in ones."""

from functools import partial

from autotune.compiler.frontend import reductions, scans, scatters
from autotune.compiler.graph.operators.operator import Kind, Operator
from autotune.compiler.operators import rows, selection

_SHARED = ("sum", "prod", "mean", "var", "max", "min", "any", "all", "argmax", "argmin")

OPERATORS = {
    **{
        n: Operator(Kind.REDUCE, getattr(reductions, n), n in ("max", "min"), True) for n in _SHARED
    },
    "softmax": Operator(Kind.REDUCE, rows.softmax, built_in=True),
    "log_softmax": Operator(Kind.REDUCE, rows.log_softmax, built_in=True),
    **{n: Operator(Kind.REDUCE, getattr(rows, n)) for n in ("layer_norm", "rms_norm", "logsumexp")},
    **{n: Operator(Kind.REDUCE, getattr(scans, n), built_in=True) for n in ("cumsum", "cumprod")},
    "scatter": Operator(Kind.REDUCE, partial(scatters.scattered, checked=False)),
    "topk": Operator(Kind.ALONE, selection.topk, exact=True, built_in=True),
}
