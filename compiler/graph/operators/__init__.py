"""The graph's operators. They are few: readers compose the rest, and fusion joins them again."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from autotune.compiler.dtypes import Array, ArrayType
from autotune.compiler.formula.terms import Term
from autotune.compiler.formula.values import Tensor, output_term
from autotune.compiler.graph.ir import TupleType, Type
from autotune.compiler.graph.operators import contractions, elementwise, reductions, views
from autotune.compiler.graph.operators.operator import Kind

Options = tuple[tuple[str, Any], ...]

OPERATORS = elementwise.OPERATORS | views.OPERATORS | reductions.OPERATORS | contractions.OPERATORS


@lru_cache(maxsize=4096)
def result_type(name: str, types: tuple[ArrayType, ...], options: Options) -> Type:
    """As the operator's definition has it, so that no rule for shapes is written twice."""
    if (operator := OPERATORS[name]).kind is Kind.MAP:
        return elementwise.result_type(name, types, dict(options))
    tensors = [Tensor(Term("input", (), t.dtype, (n, t.shape))) for n, t in enumerate(types)]
    result = operator.define(*tensors, **dict(options))
    terms = map(output_term, result if isinstance(result, tuple) else [result])
    found = tuple(ArrayType(term.dtype, term.shape) for term in terms)
    return TupleType(found) if isinstance(result, tuple) else found[0]


def evaluate(name: str, arrays: Sequence[Array], options: Options, wanted: Any) -> Any:
    """By NumPy. `wanted` is the result's type."""
    with np.errstate(all="ignore"):
        result = OPERATORS[name].evaluate(*arrays, **dict(options))
        if isinstance(wanted, TupleType):
            return tuple(result)
        return np.asarray(result).astype(wanted.dtype.numpy, copy=False)
