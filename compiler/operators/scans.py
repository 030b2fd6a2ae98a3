"""cumsum and cumprod."""

from autotune.compiler.frontend.scans import cumprod, cumsum
from autotune.compiler.operators.operator import Inputs, Options
from autotune.compiler.operators.traced import TracedOperator


def _spelling(inputs: Inputs, options: Options) -> Options:
    """A vector has one axis to scan, which needs no name."""
    return {"axis": None} if len(inputs[0].shape) < 2 else {}


OPERATORS = tuple(
    TracedOperator(function.__name__, function, built_in=True, spelling=_spelling)
    for function in (cumsum, cumprod)
)
