"""What a tuner can ask about one task, wherever it is measured."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from autotune.compiler.errors import Error
from autotune.compiler.targets import Target
from autotune.measure.timing.runner import Built
from autotune.measure.timing.timer import Timing
from autotune.measure.tunables import tunable_for
from autotune.measure.waiting import ATTEMPT_SECONDS, when_free
from autotune.measure.workers import jobs
from autotune.measure.workers.jobs import Baseline, Comparison, Failure, Task
from autotune.measure.workers.peers import Peer
from autotune.measure.workers.pool import LONG_JOB, Builder, TaskSpec, usual_trial_seconds
from autotune.search_space.knobs import Config

Result = TypeVar("Result")
Item = TypeVar("Item")

KEPT_BUILDS = 256


class Measurer(ABC):
    width = 1  # how many trials it can time at once

    def __init__(self, task: Task) -> None:
        self.task, self.tunable = task, tunable_for(task)
        self.template = self.tunable.template
        self.spec = TaskSpec(task, self.tunable.checkers(), self.tunable.largest)
        self._longest: float | None = None  # the seconds of a trial whose kernel was right
        self._built: dict[str, Built | Failure] = {}  # cached, since contests need them again
        self.is_up: Callable[[], bool] = lambda: False  # whether the time limit has passed

    @abstractmethod
    def start(self) -> None:
        """Start the workers, without waiting for them."""

    @abstractmethod
    def lock_device(self, seconds: float) -> AbstractContextManager[object]:
        """Lock the device against other tuners. Raise `BusyError` after waiting `seconds`."""

    @abstractmethod
    def each(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Map `function` over `items`, up to `width` at a time. Yield results as they finish."""

    def build(self, configs: Sequence[Config]) -> list[Built | Failure]:
        if len(self._built) > KEPT_BUILDS * self.width:
            self._built.clear()
        # Skip an empty build: it could restart a worker, whose start-up would disturb a timing.
        if new := [config for config in configs if _name(config) not in self._built]:
            self._built.update(zip(map(_name, new), self._build(new), strict=True))
        return [self._built[_name(config)] for config in configs]

    def check(self, binary: Built) -> Failure | None:
        return self._run(1, jobs.check, binary)

    def check_and_time(
        self, binary: Built, best: float, baseline: Baseline | None = None
    ) -> Timing | Failure:
        """A kernel much slower than `best` seconds is timed only briefly."""
        start = time.monotonic()
        found = self._run(1, jobs.check_and_time, binary, best, baseline)
        if not isinstance(found, Failure):
            self._longest = max(self._longest or 0, time.monotonic() - start)
        return found

    def contest(self, configs: Sequence[Config], *, to_win: bool = False) -> list[Timing] | Failure:
        """Time configs that have passed the checker, interleaved on one device."""
        return self._run_on_built(jobs.contest, configs, to_win)

    def share_of_ceiling(self, config: Config) -> tuple[float, float] | Failure:
        """The fraction of the roofline that a checked config reaches, and the noise in it."""
        return self._run_on_built(jobs.share_of_ceiling, [config])

    def check_peer(self, peer: Peer) -> Failure | None:
        """A job of its own, so that a crash or a hang is known to be this peer's."""
        return self._run(LONG_JOB, jobs.check_peer, peer)

    def compare(
        self, configs: Sequence[Config], *, numpy: bool = True, peers: Sequence[Peer] = ()
    ) -> Comparison | Failure:
        """Check configs, and time them beside the roofline's microbenchmarks, NumPy and `peers`."""
        return self._run_on_built(jobs.compare, configs, numpy, peers)

    @abstractmethod
    def _build(self, configs: Sequence[Config]) -> list[Built | Failure]: ...

    @abstractmethod
    def _run(self, trials: int, job: Callable[..., Result], *args: Any) -> Result | Failure:
        """Run `job` on the timing worker, with the time limit of `trials` trials."""

    def _builder(self, config: Config) -> Builder | Failure:
        try:
            return self.tunable.builder(config)
        except Error as error:
            return Failure("error", str(error))

    def _seconds(self, trials: int) -> float:
        """The time limit of a job that is as long as so many trials."""
        usual = usual_trial_seconds(self.tunable.largest, self.task.target)
        return trials * self.tunable.trial_seconds(usual, self._longest)

    def _run_on_built(
        self, job: Callable[..., Result], configs: Sequence[Config], *more: Any
    ) -> Result | Failure:
        built = self.build(configs)
        failure = next((each for each in built if isinstance(each, Failure)), None)
        return failure or self._run(LONG_JOB, job, built, *more)


class MeasureBackend(Protocol):
    """Where measuring happens: this machine, or a farm."""

    def targets(self, text: str) -> list[Target]:
        """One target for each kind of device that the text names. Raises if there is none."""

    def start(self) -> None:
        """Start any workers, so that their imports overlap with the caller's."""

    def measurer(self, task: Task) -> Measurer: ...

    def close(self) -> None: ...


def wait_for_device(measurer: Measurer) -> AbstractContextManager[object]:
    """Lock the measurer's device. Say who holds it meanwhile, and give up at the time limit."""
    return when_free(lambda: measurer.lock_device(ATTEMPT_SECONDS), measurer.is_up)


def _name(config: Config) -> str:
    return repr(sorted(config.items()))
