"""The values that the database holds."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, get_args

CacheState = Literal["warm", "cold", "cold-weights"]
CACHE_STATES: tuple[str, ...] = get_args(CacheState)
STATUSES = ("ok", "wrong", "crashed", "timeout", "error")
# The reasons that the measurer gives for a crash that the code need not have caused.
_FROM_OUTSIDE = ("the worker died of SIGKILL", "it lost ")


@dataclass(frozen=True, order=True)
class Key:
    """Identifies a tuning task. Trials compete only within one key."""

    workload: str
    target: str
    cache: str
    template: str
    version: int


@dataclass(frozen=True)
class Trial:
    """One config, and what became of it."""

    config: dict[str, Any]
    status: str
    seconds: float | None = None
    spread: float | None = None
    reason: str | None = None
    features: dict[str, float] = field(default_factory=dict, repr=False)
    code: str | None = field(default=None, repr=False)  # a hash of the machine code
    contested: bool = field(default=False, repr=False)  # it has been timed beside an incumbent
    drift: float = field(default=1.0, repr=False)  # the default's time then / its first time

    @property
    def steady_seconds(self) -> float:
        """The time with the machine's changes of speed taken out. A failure's is infinite."""
        return self.seconds / self.drift if self.seconds else math.inf


@dataclass(frozen=True)
class Best:
    """A key's latest promotion, with the timings that decided it."""

    key: Key
    config: dict[str, Any]
    seconds: float
    default_seconds: float | None
    promoted: str
    trials: int  # 0 if a log of bests does not say


@dataclass(frozen=True)
class Decision:
    """A promotion or a rollback."""

    config: dict[str, Any]
    seconds: float
    default_seconds: float | None
    decided: str


@dataclass
class TaskRecords:
    """All that is known under one key."""

    key: Key
    decisions: list[Decision] = field(default_factory=list)
    barred: set[str] = field(default_factory=set)  # configs as text
    trials: list[tuple[str, Trial]] = field(default_factory=list)  # with their creation times
    skipped_trials: int = 0  # a log's trials that were counted but not loaded

    @property
    def history(self) -> list[Decision]:
        """The decisions, oldest first. Ties are ordered by config, so that all databases agree."""
        distinct = {(each.decided, config_text(each.config)): each for each in self.decisions}
        return [distinct[place] for place in sorted(distinct)]

    @property
    def best(self) -> Best | None:
        if not self.decisions:
            return None
        last = self.history[-1]
        timings = (last.seconds, last.default_seconds)
        trials = len(self.trials) + self.skipped_trials
        return Best(self.key, last.config, *timings, last.decided, trials)


def is_faulty(status: str, reason: str | None) -> bool:
    """Whether a trial shows its config to be at fault, rather than an OOM killer or a lost host."""
    from_outside = (reason or "").removeprefix("while building: ").startswith(_FROM_OUTSIDE)
    return status == "wrong" or (status == "crashed" and not from_outside)


def config_text(config: Mapping[str, object]) -> str:
    """The canonical text of a config."""
    return json.dumps(dict(config), sort_keys=True)


def mapping_of(text: str) -> dict[str, Any]:
    value = json.loads(text)
    if not isinstance(value, dict):
        raise json.JSONDecodeError("expected an object", text, 0)
    return value


def time_text(utc: datetime) -> str:
    """A time as text that sorts in time order."""
    return utc.isoformat(timespec="microseconds")
