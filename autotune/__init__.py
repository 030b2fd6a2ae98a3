"""Finds the fastest way to run a tensor operator on this machine, checks it, and remembers it.

The names in `__all__` are public. Every module is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autotune.api import build, space, workload
    from autotune.compiler.errors import Error
    from autotune.library import Library
    from autotune.tuner.run import tune

__all__ = ["Error", "Library", "build", "space", "tune", "workload"]

# Names load on first use, so that applying a record never imports the search.
_HOMES = {
    "Error": "autotune.compiler.errors",
    "Library": "autotune.library",
    "build": "autotune.api",
    "space": "autotune.api",
    "tune": "autotune.tuner.run",
    "workload": "autotune.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'autotune' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
