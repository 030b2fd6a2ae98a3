"""The values that the database holds."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Key:
    """What a timing is a timing of. Trials compete only within one key."""

    workload: str
    target: str
    cache: str
    template: str
    version: int


@dataclass(frozen=True)
class Trial:
    """One config, and what became of it."""

    config: dict[str, Any]
    status: str  # "ok", "wrong", "crashed", "timeout" or "error"
    seconds: float | None = None
    spread: float | None = None
    reason: str | None = None
    features: dict[str, float] = field(default_factory=dict, repr=False)
    code: str | None = field(default=None, repr=False)  # a hash of the machine code
    contested: bool = field(default=False, repr=False)  # it has been timed beside an incumbent
    drift: float = field(default=1.0, repr=False)  # the default's time then, over its first time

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
    trials: int


def config_text(config: Mapping[str, object]) -> str:
    """The one spelling of a config."""
    return json.dumps(dict(config), sort_keys=True)
