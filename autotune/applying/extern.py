"""The kernel of a user's own code for a chosen config, which is checked unless a record vouches.

Our compiler's configs are right for any shape. A user's tile may be right for only some, and
nothing but a check shows that a C function's pointers have the arrays' dtypes.
"""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace

from autotune.applying.dispatch import Choice
from autotune.compiler.codegen.binary import Binary
from autotune.compiler.errors import Error, WrongResultError
from autotune.compiler.runtime.base import BaseKernel
from autotune.compiler.runtime.codecache import cached
from autotune.compiler.targets import Target
from autotune.compiler.targets.cpu import CpuTarget
from autotune.db.records import config_text
from autotune.extern.operator import ExternOperator
from autotune.extern.results import output_hint
from autotune.formats import format_config


def extern_kernel(choice: Choice, target: Target) -> tuple[Choice, BaseKernel]:
    """The kernel, and the choice that it has: the default, if a borrowed config fails its check."""
    default = choice.template.space.default
    try:
        return choice, _kernel(choice, target, choice.origin)
    except Error as error:
        if choice.config == default:
            raise
        reason = f"{choice.reason}, but {error}"
    choice = replace(choice, config=default, origin="default", reason=reason)
    return choice, _kernel(choice, target, "borrowed")


def _kernel(choice: Choice, target: Target, origin: str) -> BaseKernel:
    workload, config = choice.workload, choice.config
    assert isinstance(workload.operator, ExternOperator)
    recipe = workload.operator.recipe(workload, config)
    # A Python function that was never tuned is just what its author would call by hand.
    is_trusted = origin == "tuned" or (origin == "default" and not recipe.is_native)

    def make() -> Binary:
        return Binary(recipe.compile(target) if is_trusted else _checked(choice, target), 0)

    if is_trusted and not recipe.is_native:
        return recipe.kernel(workload, target, make().code)
    machine = target if isinstance(target, CpuTarget) else replace(target, ordinal=0)
    code = cached((workload.key, config_text(config), recipe.tools, machine), make).code
    return recipe.kernel(workload, target, code)


def _checked(choice: Choice, target: Target) -> bytes:
    """Build and check a config in a worker, where a crash does no harm."""
    from autotune.measure.local import LocalMeasurer
    from autotune.measure.workers.jobs import Failure, Task
    from autotune.measure.workers.pool import WorkerPool

    with closing(WorkerPool(1)) as pool:
        measurer = LocalMeasurer(Task(choice.workload, target), pool)
        (built,) = measurer.build([choice.config])
        failure = built if isinstance(built, Failure) else measurer.check(built)
    if failure:
        raise WrongResultError(
            f"the config {format_config(choice.config)} fails for {choice.workload}: "
            f"{failure.status}: {failure.reason}{output_hint(choice.workload)}"
        )
    assert not isinstance(built, Failure)
    return built.code
