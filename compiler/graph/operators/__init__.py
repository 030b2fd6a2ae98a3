"""The graph's operators. They are few: importers compose the rest, and fusion joins them again."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from autotune.compiler.frontend.values import Tensor, output_term
from autotune.compiler.graph.ir import TupleType, Type
from autotune.compiler.graph.operators import (
    contractions,
    elementwise,
    quantized,
    random,
    reductions,
    views,
    winograd,
)
from autotune.compiler.graph.operators.operator import Kind
from autotune.compiler.ir.dtypes import Array, ArrayType
from autotune.compiler.ir.formula import Formula, Term
from autotune.compiler.reference.evaluate import evaluate as evaluation

Options = tuple[tuple[str, Any], ...]

OPERATORS = elementwise.OPERATORS | views.OPERATORS | reductions.OPERATORS | contractions.OPERATORS
OPERATORS |= quantized.OPERATORS | random.OPERATORS | winograd.OPERATORS


@lru_cache(maxsize=4096)
def result_type(name: str, types: tuple[ArrayType, ...], options: Options) -> Type:
    """The type that the operator's definition gives, so that no shape rule is written twice."""
    if OPERATORS[name].kind is Kind.MAP:
        return elementwise.result_type(name, types, options)
    formula, several = _formula(name, types, options)
    return TupleType(formula.output_types) if several else formula.output_types[0]


def evaluate(name: str, arrays: Sequence[Array], options: Options, wanted: Any) -> Any:
    """Run an operator with NumPy, from its kernels' definition. `wanted` is the result's type."""
    operator, types = OPERATORS[name], tuple(map(ArrayType.of, arrays))
    with np.errstate(all="ignore"):
        if operator.view:
            results = [operator.view(*arrays, **dict(options))]
        elif operator.kind is Kind.MAP:
            results = [elementwise.evaluate(name, arrays, options)]
        else:
            results = [e.value for e in evaluation(_formula(name, types, options)[0], arrays)]
        pairs = zip(results, getattr(wanted, "items", [wanted]), strict=True)
        found = tuple(np.asarray(x).astype(own.dtype.numpy, copy=False) for x, own in pairs)
    return found if isinstance(wanted, TupleType) else found[0]


def _formula(name: str, types: Sequence[ArrayType], options: Options) -> tuple[Formula, bool]:
    inputs = tuple(Term("input", (), own.dtype, (n, own.shape)) for n, own in enumerate(types))
    result = OPERATORS[name].define(*map(Tensor, inputs), **dict(options))
    several = isinstance(result, tuple)
    return Formula(inputs, (), tuple(map(output_term, result if several else [result]))), several
