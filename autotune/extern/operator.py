"""An operator whose kernel is a user's own code, with knobs and a reference."""

from __future__ import annotations

import hashlib
import json
import math
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from autotune.compiler.codegen.binary import Binary
from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.ir.dtypes import ArrayType, DType
from autotune.compiler.operators.base import BaseOperator
from autotune.compiler.operators.operator import ExternCall, Inputs, Options
from autotune.compiler.runtime.base import BaseKernel
from autotune.compiler.runtime.codecache import cached
from autotune.compiler.runtime.cuda.driver import Device
from autotune.compiler.runtime.cuda.launcher import Launchable
from autotune.compiler.targets import Target
from autotune.compiler.workloads.workload import Workload
from autotune.extern.examples import Reference
from autotune.extern.functions import Reach
from autotune.search_space.knobs import Settings
from autotune.search_space.users_knobs import Constraints, Knobs, KnobTemplate

TEMPLATE_PREFIX = "tunable:"


class Recipe(Protocol):
    """All that a worker needs to build and run one config. It can be pickled."""

    @property
    def is_native(self) -> bool:
        """Whether it is compiled ahead, takes raw pointers and never waits for the host."""

    @property
    def writes_out(self) -> bool:
        """Whether it is given its outputs, rather than making them."""

    @property
    def tools(self) -> tuple[str, ...]:
        """The command that compiles it, which its workload's digest leaves out."""

    def compile(self, target: Target) -> bytes:
        """Its code. Configs with equal code are the same kernel."""

    def kernel(self, workload: Workload, target: Target, code: bytes) -> BaseKernel: ...

    def launcher(self, workload: Workload, device: Device, code: bytes) -> Launchable: ...


@dataclass(frozen=True, eq=False)
class ExternBinary:
    """A built config, which can travel between processes as a `Binary` does."""

    recipe: Recipe
    code: bytes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExternBinary) and self.code == other.code

    def __hash__(self) -> int:
        return hash(self.code)


def build(recipe: Recipe, target: Target) -> ExternBinary:
    return ExternBinary(recipe, recipe.compile(target))


@dataclass(frozen=True, eq=False, kw_only=True)
class ExternOperator(BaseOperator):
    """`body` is the function that has its parameters."""

    module: str  # that defines it
    check: Reference
    knobs: Knobs = field(repr=False)
    constraints: Constraints = field(repr=False)
    timeout: float | None = None  # seconds for one trial

    def __post_init__(self) -> None:
        if not (self.name.isascii() and self.name.isidentifier()):
            raise InvalidTypeError(
                f"a kernel's name has ASCII letters, digits and underscores, not {self.name!r}."
            )
        limit = self.timeout
        if not (limit is None or (isinstance(limit, int | float) and 0 < limit < math.inf)):
            raise InvalidValueError(f"timeout is a number of seconds above 0, not {limit!r}.")

    def __reduce__(self) -> tuple[object, ...]:
        """A worker gets the code in a recipe, and needs only the name here."""
        return _NameOnly, (self.name, len)

    @abstractmethod
    def recipe(self, workload: Workload, config: Settings) -> Recipe: ...

    @abstractmethod
    def read_source(self, inputs: Inputs, options: Options) -> tuple[Any, object]:
        """The code as it is now, and JSON data that changes when the code does."""

    def template(self, workload: Workload, target: Target) -> KnobTemplate:
        name = TEMPLATE_PREFIX + self.name
        return KnobTemplate(name, 1, workload, self.knobs, self.constraints)

    def resolve(self, inputs: Inputs, options: Options) -> ExternCall:
        options = self._shown(self._options(inputs, options))
        scalars = tuple(name for name, value in options.items() if self.is_scalar(name, value))
        fixed = {name: value for name, value in options.items() if name not in scalars}
        source, identity = self.read_source(inputs, fixed)
        # A verdict holds only for the check that gave it, so the check is hashed too.
        check = self.check
        checks = [*map(self._identity, (check.function, check.inputs)), check.rtol, check.atol]
        digest = hashlib.sha256(json.dumps([identity, checks]).encode()).hexdigest()[:16]
        key = ("outputs", self.name, digest, inputs, repr(fixed))
        results = partial(self._output_types, key, inputs, options)
        return ExternCall(self.name, options, fixed, scalars, digest, results, source)

    def _identity(self, function: object) -> object:
        return Reach(function, self.module).identity

    def _output_types(
        self, key: tuple[object, ...], inputs: Inputs, options: Options
    ) -> tuple[Inputs, bool]:
        """They are kept in the disk cache, so that a program need not run a slow reference."""

        def describe() -> Binary:
            outputs, several = self.check.output_types(inputs, options)
            listed = [(each.dtype.name, each.shape) for each in outputs]
            return Binary(json.dumps([listed, several]).encode(), 0)

        listed, several = json.loads(cached(key, describe).code)
        return tuple(ArrayType(DType[name], tuple(shape)) for name, shape in listed), several


class _NameOnly(BaseOperator):
    def resolve(self, inputs: Inputs, options: Options) -> ExternCall:
        raise InvalidTypeError(f"{self.name} was unpickled, and its code did not come with it.")


def source_of(workload: Workload) -> Any:
    assert isinstance(workload.computation, ExternCall)
    return workload.computation.source
