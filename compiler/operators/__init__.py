"""The built-in operators, by name."""

from autotune.compiler.operators import extremes, products, sums, variance
from autotune.compiler.operators.operator import Operator

OPERATORS: dict[str, Operator] = {
    operator.name: operator
    for module in (sums, products, variance, extremes)
    for operator in module.OPERATORS
}
