"""Which workload the next trials go to: the one where a second of tuning is likely to save most."""

from __future__ import annotations

import math
from dataclasses import dataclass

from autotune.compiler.workloads.workload import Workload

SLICE = 16  # trials in a row, for each device; switching workloads costs about five trials
FIRST_GAIN = 0.25  # the fraction of the gap to the ceiling that a first slice should close
LEAST_DISTANCE, UNKNOWN_DISTANCE = 0.02, 0.5
# A workload gets the full number of trials if it takes a quarter as long as the heaviest. Gains
# fall off with trials, so a lighter one's quota shrinks only as the square root of its time. The
# lightest get about as many trials as switching to them costs.
FULL_SHARE, LEAST_TRIALS = 0.25, 4
# Guesses for a workload that has not run. Only their order matters.
BYTES_PER_SECOND, CALL_SECONDS = 20e9, 1e-6
TRIAL_SECONDS, RUNS_IN_TRIAL = 0.1, 25


@dataclass(frozen=True)
class GainEstimate:
    weight: float  # calls
    seconds: float  # of one call
    share: float | None = None  # of the ceiling
    trials: int = 0  # in this run
    since_best: int = 0  # trials
    last_gain: float = 0.0  # the share of its time that the last slice saved
    trial_seconds: float | None = None

    @property
    def load(self) -> float:
        """The seconds of all its calls."""
        return self.weight * self.seconds


def expected_saving(estimate: GainEstimate) -> float:
    """The weighted seconds that the next slice should save."""
    share = estimate.share
    distance = UNKNOWN_DISTANCE if share is None else max(1 - share, LEAST_DISTANCE)
    expected_gain = distance * FIRST_GAIN / (1 + estimate.since_best / SLICE)
    return estimate.load * max(expected_gain, min(estimate.last_gain, distance))


def saving_rate(estimate: GainEstimate) -> float:
    """The expected saving for each second that a trial takes."""
    cost = estimate.trial_seconds or TRIAL_SECONDS + RUNS_IN_TRIAL * estimate.seconds
    return expected_saving(estimate) / cost


def quota(estimate: GainEstimate, heaviest_load: float, most: int) -> int:
    """How many of the `most` trials a workload gets, given the load of the heaviest one."""
    share = min(estimate.load / heaviest_load / FULL_SHARE, 1) if heaviest_load else 1
    return min(most, max(math.ceil(most * math.sqrt(share)), LEAST_TRIALS))


def guessed_seconds(workload: Workload) -> float:
    return CALL_SECONDS + workload.work / BYTES_PER_SECOND
