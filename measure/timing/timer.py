"""Timing: medians with their spread, and contests that interleave several kernels."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import median

Run = Callable[[], object]

SAMPLE_SECONDS = 200e-6  # calls are grouped up to this, so that the clock's own cost vanishes
REPEATS = range(5, 16)  # always the minimum, and up to the maximum while time remains
TIMING_SECONDS = 0.01
# Samples that have taken this long have averaged out brief disturbances, so a few will do.
SLOW_SECONDS, SLOW_REPEATS = 0.02, 3
LONG_SECONDS = 1.5e-3  # a run this long hardly depends on what ran before it
LOSER = 1.5  # a kernel this much slower than the best is dropped after a few samples
LOSER_SAMPLES = 2
ROUNDS = range(9, 42)
TRAILING_ROUNDS = 5
# After so many rounds, a long run leaves a contest if even its best sample is this far behind the
# worst of another's.
LOSER_ROUNDS, CLEAR_GAIN = 3, 1.1
CONTEST_SECONDS = 0.15
MIN_GAIN = 0.01  # code placement alone moves a timing by this much


class LateSample(float):
    """Seconds that include a GPU's wait for the host to queue the launch."""


@dataclass(frozen=True)
class Timing:
    samples: tuple[float, ...]  # seconds a call
    slowdown: float = 1.0  # other programs may have made it up to this much slower
    drift: float = 1.0  # the default's time on this device just now, over its first time

    @property
    def seconds(self) -> float:
        return median(self.samples)

    @property
    def late(self) -> bool:
        """Whether so many samples were late that `seconds` is too long."""
        count = sum(isinstance(sample, LateSample) for sample in self.samples)
        return 2 * count >= len(self.samples)

    @property
    def spread(self) -> float:
        """The standard deviation in seconds, estimated so that outliers do not count."""
        return _deviation(self.samples)

    def beats(self, other: Timing) -> bool:
        """Whether this timing is faster by more than noise or other programs can explain.

        Both timings must come from one contest.
        """
        gains = _gains(self.samples, other.samples)
        noise = 1.25 * _deviation(gains) / math.sqrt(len(gains))  # the standard error of a median
        if other.slowdown > 1 and min(self.samples) * other.slowdown > min(other.samples):
            return False
        return median(gains) > max(2.5 * noise, MIN_GAIN) + math.log(other.slowdown)


class Timer:
    """Times with warm caches, or with cold ones if it is given a way to `evict` them."""

    def __init__(self, evict: Run | None = None) -> None:
        self.evict = evict

    def time(self, run: Run, best: float = math.inf) -> Timing:
        # A kernel whose first two runs are both long needs no warm-up, so those runs are samples.
        firsts = (self._sample(run, 1) for _ in range(LOSER_SAMPLES))
        samples = [*takewhile(lambda seconds: seconds > LONG_SECONDS, firsts)]
        calls, samples = (1, samples) if len(samples) == LOSER_SAMPLES else (self._calls(run), [])
        start = time.perf_counter() - sum(samples)
        while not _enough(len(samples), REPEATS, start + TIMING_SECONDS):
            if len(samples) >= LOSER_SAMPLES and min(samples) > LOSER * best:
                break
            if len(samples) >= SLOW_REPEATS and time.perf_counter() > start + SLOW_SECONDS:
                break
            samples.append(self._sample(run, calls))
        return Timing(tuple(samples))

    def contest(self, runs: Sequence[Run], *, to_win: bool = False) -> list[Timing]:
        """Take one sample of each run in every round, so that drift affects all of them alike.

        With `to_win`, the contest ends early once every challenger trails the first run, and a
        long run that is clearly behind gets only a few samples. If that is the first, it ends soon.
        """
        calls = [self._calls(run) for run in runs]
        samples: list[list[float]] = [[] for _ in runs]
        start, rounds, playing = time.perf_counter(), 0, [*range(len(runs))]
        while not _enough(rounds, ROUNDS, start + CONTEST_SECONDS):
            for offset in range(len(playing)):
                who = playing[(offset + rounds) % len(playing)]
                # An untimed call warms the caches and the thread pool for the timed one.
                if not self.evict and min(samples[who], default=0) < LONG_SECONDS:
                    self._sample(runs[who], calls[who])
                samples[who].append(self._sample(runs[who], calls[who]))
            rounds += 1
            if to_win and rounds >= LOSER_ROUNDS:
                behind = max(CLEAR_GAIN * min(max(samples[who]) for who in playing), LONG_SECONDS)
                playing = [who for who in playing if min(samples[who]) <= behind]
                if len(playing) == 1 or (0 not in playing and rounds >= TRAILING_ROUNDS):
                    break
            gains = (median(_gains(own, samples[0])) for own in samples[1:])
            if to_win and rounds >= TRAILING_ROUNDS and all(gain < 0 for gain in gains):
                break
        return [Timing(tuple(own)) for own in samples]

    def _calls(self, run: Run) -> int:
        """Warm up, and say how many calls make a sample."""
        if self.evict:
            return 1
        if (first := self._sample(run, 1)) > SLOW_SECONDS:
            return 1
        fastest = min(first, self._sample(run, 1))
        calls = math.ceil(SAMPLE_SECONDS / fastest)
        return math.ceil(SAMPLE_SECONDS / self._sample(run, calls)) if calls > 1 else 1

    def _sample(self, run: Run, calls: int) -> float:
        if self.evict:
            self.evict()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        return (time.perf_counter() - start) / calls


def is_loser(seconds: float, best: float) -> bool:
    """Whether a run is long enough to trust, and so slow that it needs no more samples."""
    return seconds > max(LOSER * best, LONG_SECONDS)


def _enough(count: int, wanted: range, deadline: float) -> bool:
    return count >= wanted[-1] or (count >= wanted[0] and time.perf_counter() > deadline)


def _gains(own: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [math.log(b / a) for a, b in zip(own, theirs, strict=False)]


def _deviation(values: Sequence[float]) -> float:
    middle = median(values)
    return 1.4826 * median(abs(value - middle) for value in values)
