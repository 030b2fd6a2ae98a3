"""What a report says, read from a database."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from autotune.compiler.errors import InvalidValueError
from autotune.db.nights import Figures, Night, Nights, Visit
from autotune.db.records import Key
from autotune.db.store import Store

NIGHTS, REASONS = 60, 50  # the most that are shown


@dataclass(frozen=True)
class Standing:
    key: Key
    figures: Figures
    weight: float | None  # if the last night had it
    trials: int
    curve: list[float]  # after each trial, the best's speed-up over the default in its contest


@dataclass(frozen=True)
class Past:
    night: Night
    trials: int
    improved: int
    regressions: int
    failures: int
    speed_up: float | None  # of the weighted total time, over the defaults'


@dataclass(frozen=True)
class Reason:
    status: str
    example: str
    count: int
    workloads: list[str]


@dataclass(frozen=True)
class Facts:
    tonight: Past | None
    changes: list[Visit]
    standings: list[Standing]  # the most time first
    history: list[Past]
    reasons: list[Reason]


def gather(store: Store, job: str | None) -> Facts:
    nights = Nights(store.database)
    if not (last := nights.newest(1, job)) and job is not None:
        raise InvalidValueError(f"the job {job!r} has never run on this database.")
    history, visits, latest = [], list[Visit](), dict[Key | None, Figures]()
    for night in nights.newest(NIGHTS, last[0].job) if last else ():
        history.append(_past(night, visits := nights.visits(night)))
        latest |= {visit.key: visit.after for visit in visits if visit.after}
    weights, standings = {visit.key: visit.weight for visit in visits}, []
    progress = store.progress()
    for best in store.bests():
        figures = latest.get(best.key)
        if not (figures and figures.config == best.config):
            figures = Figures(best.config, best.seconds, best.default_seconds)
        curve = [1.0] * best.trials
        for place, speed_up in progress.get(best.key, ()):
            curve[place - 1 :] = [speed_up] * len(curve[place - 1 :])
        standings.append(Standing(best.key, figures, weights.get(best.key), best.trials, curve))
    standings.sort(key=lambda s: (-(s.weight or 0) * s.figures.seconds, -s.figures.seconds))
    changes = [v for v in visits if v.failure or _regressed(v) or v.improved]
    changes.sort(key=lambda v: (not _regressed(v), not v.failure, -(v.gain or 0)))
    return Facts(
        history[-1] if history else None, changes, standings, history, _reasons(store.failures())
    )


def _regressed(visit: Visit) -> bool:
    return visit.verdict in ("regression", "wrong")


def _past(night: Night, visits: list[Visit]) -> Past:
    timed = [
        (v.weight, own) for v in visits if (own := v.after or v.before) and own.default_seconds
    ]
    total = sum(weight * own.seconds for weight, own in timed)
    return Past(
        night,
        sum(visit.trials for visit in visits),
        sum(visit.improved for visit in visits),
        sum(map(_regressed, visits)),
        sum(bool(visit.failure) for visit in visits),
        sum(weight * (own.default_seconds or 0) for weight, own in timed) / total
        if total
        else None,
    )


def _reasons(failures: list[tuple[str, str, str]]) -> list[Reason]:
    """Reasons that differ only in their numbers are one."""
    examples, workloads = {}, defaultdict[tuple[str, str], Counter[str]](Counter)
    for workload, status, reason in failures:
        kind = (status, re.sub(r"[-+]?\d[\d.e+-]*", "0", reason))
        examples[kind] = reason
        workloads[kind][workload] += 1
    found = [
        Reason(kind[0], examples[kind], own.total(), [w for w, _ in own.most_common()])
        for kind, own in workloads.items()
    ]
    return sorted(found, key=lambda reason: -reason.count)[:REASONS]
