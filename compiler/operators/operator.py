"""What one call of an operator computes: a traced definition, or else a user's own kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.ir.definition import Definition
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.ir.formula import Formula

Inputs = tuple[ArrayType, ...]
Options = Mapping[str, Any]


@dataclass(frozen=True)
class Computation:
    options: Options  # in canonical form
    identifying: Options  # those that change the code, not just a shape or a run-time number
    definition: Definition  # its arrays have the call's elements, perhaps with axes merged
    outputs: tuple[ArrayType, ...]
    formula: Formula  # like `outputs`, at the typical size of any dynamic extent
    several: bool = False  # the result is a tuple
    guard: Formula | None = None  # true for a call whose data holds an index out of range
    digest: str | None = None  # the hash of a user's formula; None for a built-in
    # For an operator that treats all other axes of its first array as a batch: the axes that
    # `axis` names, and whether they can be reordered without changing the result.
    along: tuple[int, ...] | None = None
    any_order: bool = False
    symbolic: Formula | None = None  # with dynamic extents, if the call has any

    @property
    def scalars(self) -> tuple[str, ...]:
        """The options that a kernel takes when it runs, in its order."""
        return self.formula.scalars


@dataclass
class ExternCall:
    """A call of a kernel that a user has written. It has what `Computation` has, but no stages."""

    name: str
    options: Options
    identifying: Options
    scalars: tuple[str, ...]
    digest: str
    # Running the reference shows the outputs. That may be slow, so it waits until they are needed.
    results: tuple[Inputs, bool] | Callable[[], tuple[Inputs, bool]] = field(repr=False)
    source: Any = field(default=None, repr=False)  # as it was when it was hashed

    guard = along = symbolic = None
    any_order = False

    def __reduce__(self) -> tuple[object, ...]:
        """None of the user's code travels with a workload."""
        plain = (self.name, self.options, self.identifying, self.scalars, self.digest)
        return ExternCall, (*plain, self._results)

    @property
    def outputs(self) -> tuple[ArrayType, ...]:
        return self._results[0]

    @property
    def several(self) -> bool:
        return self._results[1]

    @property
    def definition(self) -> NoReturn:
        raise InvalidValueError(
            f"{self.name} is a kernel with its own source, and this needs an operator that "
            "autotune compiles. It can be tuned, timed and run from a Library."
        )

    formula = definition

    @property
    def _results(self) -> tuple[Inputs, bool]:
        if callable(self.results):
            self.results = self.results()
        return self.results
