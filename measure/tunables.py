"""What can be tuned: a workload that our compiler builds, or a user's own kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from autotune.compiler.targets import Target
from autotune.compiler.workloads.buckets import as_call_of, checked_at
from autotune.compiler.workloads.workload import Workload
from autotune.extern import operator as extern
from autotune.measure.checker import Checker
from autotune.measure.checker.checker import BaseChecker
from autotune.measure.checker.examples import ExampleChecker
from autotune.measure.checker.references import users_references
from autotune.measure.timing.runner import Built
from autotune.measure.workers import jobs
from autotune.measure.workers.jobs import Task
from autotune.search_space.knobs import Settings
from autotune.search_space.template import Template
from autotune.search_space.users import template_of

# A first trial may import libraries and run a JIT compiler. Its time then shows what others need.
FIRST_TRIAL_SECONDS = 50.0
SLOWER = 5  # times the longest trial so far


class Tunable(Protocol):
    """One task as the tuner sees it.

    Its methods run in the tuner's process, where a user's templates and references are. What they
    return is pickled, and called in a worker.
    """

    @property
    def template(self) -> Template:
        """Its space, its features, and the name and version in its key."""

    @property
    def largest(self) -> Workload:
        """The largest call that it is checked at."""

    def builder(self, config: Settings) -> Callable[[Target], Built]:
        """The job that builds a config. Raises if the config can be seen to fail."""

    def checkers(self) -> Sequence[Callable[[], BaseChecker]]:
        """A maker of a checker for each size. Kernels are timed on the first one's inputs."""

    def trial_seconds(self, usual: float, longest: float | None) -> float:
        """A trial's time limit, given the usual one and the longest that a right trial took."""


def tunable_for(task: Task) -> Tunable:
    return ExternTunable(task) if task.workload.is_extern else CompiledTunable(task)


class CompiledTunable:
    """A worker gets a plan and a formula, and none of the user's code."""

    def __init__(self, task: Task) -> None:
        self.template = template_of(task.source or task.workload, task.target)
        workload, symbols = task.workload, task.workload.symbols
        self._sizes = [workload]
        if symbols:
            # The size below the top leaves every tail, if the top leaves none.
            each = [(own.typical, own.low, max(own.high - 1, own.low), own.high) for own in symbols]
            sizes = dict.fromkeys(zip(*each, strict=True))
            self._sizes = [checked_at(workload, *own) for own in sizes]
        if task.source and task.source.symbols:
            self._sizes = [as_call_of(task.source, own) for own in self._sizes]
        self.largest = max(self._sizes, key=lambda own: own.work)

    def builder(self, config: Settings) -> Callable[[Target], Built]:
        return partial(jobs.build, self.template.plan(config))

    def checkers(self) -> Sequence[Callable[[], BaseChecker]]:
        return [partial(Checker, own, references=users_references(own)) for own in self._sizes]

    def trial_seconds(self, usual: float, longest: float | None) -> float:
        return usual


class ExternTunable:
    """A worker gets the kernel's code, and the results of its reference."""

    def __init__(self, task: Task) -> None:
        assert isinstance(task.workload.operator, extern.ExternOperator)
        self.largest, self._operator = task.workload, task.workload.operator
        self.template = template_of(task.workload, task.target)

    def builder(self, config: Settings) -> Callable[[Target], Built]:
        return partial(extern.build, self._operator.recipe(self.largest, config))

    def checkers(self) -> Sequence[Callable[[], BaseChecker]]:
        return [partial(ExampleChecker, self.largest, self._operator.check.examples(self.largest))]

    def trial_seconds(self, usual: float, longest: float | None) -> float:
        more = FIRST_TRIAL_SECONDS if longest is None else SLOWER * longest
        return self._operator.timeout or usual + more
