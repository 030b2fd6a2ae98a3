"""What the other layers know of an operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from autotune.compiler.definition import Definition
from autotune.compiler.dtypes import ArrayType

if TYPE_CHECKING:
    from autotune.compiler.formula.terms import Formula

Inputs = tuple[ArrayType, ...]
Options = Mapping[str, Any]


@dataclass(frozen=True)
class Computation:
    """What one call comes to, as plain data."""

    options: Options  # in their one spelling
    identifying: Options  # those that change the code, not just a shape or a run-time number
    definition: Definition  # its arrays have the call's elements, perhaps with axes merged
    outputs: tuple[ArrayType, ...]
    several: bool = False  # the result is a tuple
    formula: Formula | None = None  # where the definition was traced with `te`
    guard: Formula | None = None  # true for a call whose data holds an index out of range
    digest: str | None = None  # of a user's formula
    # If it treats all other axes of its first array alike: those that `axis` names, and whether
    # their order makes no difference.
    along: tuple[int, ...] | None = None
    any_order: bool = False


class Operator(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def has_axes(self) -> bool:
        """Whether it works along the axes that `axis` names, and treats all others alike."""

    def bind(self, given: Sequence[Any], named: Options) -> tuple[Inputs, Options]:
        """Sort a call's arguments into the types of its arrays, and its options by name."""

    def resolve(self, inputs: Inputs, options: Options) -> Computation:
        """Check a call, and work out what it computes."""
