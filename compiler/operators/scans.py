"""cumsum and cumprod."""

from autotune.compiler.frontend.scans import cumprod, cumsum
from autotune.compiler.operators.traced import TracedOperator

OPERATORS = tuple(TracedOperator(f.__name__, f, built_in=True) for f in (cumsum, cumprod))
