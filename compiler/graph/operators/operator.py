"""What the passes know of a graph's operator."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class Kind(Enum):
    """How an operator reads its operands, which decides what it is fused with."""

    MAP = auto()  # elementwise, with broadcasting
    MOVE = auto()  # each element once, to another place
    PICK = auto()  # elements are left out, repeated or added
    REDUCE = auto()
    CONTRACT = auto()
    ATTEND = auto()  # a softmax and a contraction, which the scores' own contraction may join
    ALONE = auto()  # never fused


@dataclass(frozen=True)
class Operator:
    kind: Kind
    define: Callable[..., Any]  # on te's tensors; for a MAP, on single values
    exact: bool = False  # its results are among its operands' values, or need no rounding
    built_in: bool = False  # unfused, it is the operator of this name, and shares its records
    at_load: bool = False  # on constants it is not folded: a kernel runs it once, in an export too
    view: Callable[..., Any] | None = None  # the same on NumPy's arrays, if it only moves elements
