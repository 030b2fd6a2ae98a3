"""What every importer returns: a model's inputs, and its graph for any shapes of them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, Protocol

import numpy as np

from autotune.compiler.errors import Error, InvalidValueError
from autotune.compiler.graph import ir
from autotune.compiler.graph.assumptions import Assumptions
from autotune.compiler.ir.dtypes import Array, ArrayType, DType

NAMED_NODES = 3  # in a message, for each operator and cause


class ModelFileError(Error, OSError, ValueError):
    """A model's file is missing, malformed or beyond a limit."""


@dataclass(frozen=True)
class TensorSpec:
    """A model's input. An extent that is not a number is dynamic; those with one name are equal."""

    name: str
    dtype: DType | None  # None if no kernel has it
    extents: tuple[int | str | None, ...] | None  # None if even the rank is free
    usual: tuple[int, ...] | None = None  # the shape that the file suggests
    alias: str | None = None

    def __str__(self) -> str:
        extents = ("?" if n is None else str(n) for n in self.extents or ())
        shape = "..." if self.extents is None else ",".join(extents)
        return f"{self.name}: {self.dtype.name if self.dtype else '?'}[{shape}]"


class Support(NamedTuple):
    status: str  # "supported", "partly" or "not"
    note: str = ""
    # How its quantised form runs: on "integers", in "f32" between conversions, or "no".
    quantized: str = "no"


class Problem(NamedTuple):
    operator: str
    node: str
    cause: str
    dynamic: bool = False  # a shape depends on data

    def summary(self) -> dict[str, str]:
        return {"operator": self.operator, "node": self.node, "cause": self.cause}


class UnsupportedModelError(InvalidValueError):
    @classmethod
    def of(cls, problems: Sequence[Problem], inputs: str = "") -> UnsupportedModelError:
        heading = f"the model cannot be run{inputs and ' on ' + inputs}:"
        return cls("\n  ".join([heading, *listed(problems)]))


@dataclass(frozen=True)
class Reading:
    """An imported graph. The module returns a tuple, and can run only if there are no problems."""

    module: ir.Module
    problems: tuple[Problem, ...]
    # The first value of each variable. They follow the module's inputs, and its outputs too.
    state: Mapping[Hashable, Array] = field(default_factory=dict)
    unseeded: frozenset[Hashable] = frozenset()  # those that each load fills with `random_state`
    is_rewritten: bool = False  # whether `rewrites` changed anything


def random_state(seed: int | None = None) -> Array:
    """Of a random generator."""
    return np.random.SeedSequence(seed).generate_state(3, np.uint64)


class Source(Protocol):
    inputs: Sequence[TensorSpec]
    outputs: Sequence[str]
    operators: Counter[str]
    optional: frozenset[str] = frozenset()  # further inputs, for which the file has a default
    quantization: Mapping[str, tuple[float, int]] = MappingProxyType({})  # see `Model`
    data_files: Sequence[str] = ()  # others that it has read, relative to its file's folder

    def also_taking(self, names: frozenset[str]) -> Source:
        """The same model, with these `optional` inputs among its `inputs`."""
        return self

    def unsupported(self) -> list[Problem]:
        """The problems that show whatever the shapes are."""

    def read(
        self,
        types: Sequence[ArrayType | None],
        assumptions: Assumptions | None = None,
        *,
        rewrites: bool = True,
    ) -> Reading:
        """Without `rewrites`, a float convolution keeps the file's layout and algorithm."""


def listed(problems: Iterable[Problem]) -> list[str]:
    """A line for each operator and cause."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for problem in problems:
        groups[problem.operator, problem.cause.rstrip(".")].append(repr(problem.node))
    lines = []
    for (operator, cause), nodes in groups.items():
        line = f"{operator}: {cause}. At {', '.join(nodes[:NAMED_NODES])}"
        if len(nodes) > NAMED_NODES:
            line += f" and {len(nodes) - NAMED_NODES} more"
        lines.append(line)
    return lines
