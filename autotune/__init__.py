"""Finds the fastest way to run a tensor operator on this machine, checks it, and remembers it.

The names in `__all__` are public. Every module but `te` is internal.

To follow one kernel, read `api` and `kernels`, then `compiler` and `search_space`. For tuning, read
`tuner`, which joins `search`, `measure` and `db`. `applying` runs the stored winners, `models` does
so for whole networks, `compiling` for torch.compile, and `exporting` writes them for C. `tunables`
and `extern` take in the kernels that users have written themselves. `nightly`, `report` and `cli`
sit on top.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autotune import te
    from autotune.api import build, space, workload
    from autotune.applying.library import Library
    from autotune.compiler.errors import Error
    from autotune.compiling.fallbacks import fallbacks
    from autotune.defining import grad, operator
    from autotune.minimizing import minimize
    from autotune.models.model import load_model
    from autotune.tunables import tunable, tunable_c, tunable_cuda
    from autotune.tuner.run import tune

__all__ = [
    "Error",
    "Library",
    "build",
    "fallbacks",
    "grad",
    "load_model",
    "minimize",
    "operator",
    "space",
    "te",
    "tunable",
    "tunable_c",
    "tunable_cuda",
    "tune",
    "workload",
]

# Names load on first use, so that applying a record never imports the search.
_HOMES = {
    "Error": "autotune.compiler.errors",
    "Library": "autotune.applying.library",
    "build": "autotune.api",
    "fallbacks": "autotune.compiling.fallbacks",
    "grad": "autotune.defining",
    "load_model": "autotune.models.model",
    "minimize": "autotune.minimizing",
    "operator": "autotune.defining",
    "space": "autotune.api",
    "tunable": "autotune.tunables",
    "tunable_c": "autotune.tunables",
    "tunable_cuda": "autotune.tunables",
    "tune": "autotune.tuner.run",
    "workload": "autotune.api",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'autotune' has no attribute {name!r}")
    if name != "Error":
        importlib.import_module(_HOMES["Error"]).check_platform()
    if name == "te":
        return importlib.import_module("autotune.te")
    value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
