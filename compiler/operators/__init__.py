"""The operators, by name."""

from collections import ChainMap

from autotune.compiler.errors import InvalidValueError, unknown
from autotune.compiler.operators import (
    contractions,
    extremes,
    products,
    rows,
    selection,
    sums,
    variance,
)
from autotune.compiler.operators.operator import Operator

BUILT_IN: dict[str, Operator] = {
    operator.name: operator
    for module in (sums, products, variance, extremes, rows, selection, contractions)
    for operator in module.OPERATORS
}
# By name in lower case. Users' own come first, so that a later built-in never displaces one.
OPERATORS: ChainMap[str, Operator] = ChainMap({}, BUILT_IN)


def operator_named(name: str) -> Operator:
    if name.lower() not in OPERATORS:
        raise InvalidValueError(
            f"{unknown('operator', name, OPERATORS)}. For one of your own, import the file that "
            "defines it, or pass --module FILE."
        )
    return OPERATORS[name.lower()]
