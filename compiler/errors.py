"""The errors that autotune raises. Each is also the builtin that NumPy would raise."""

import difflib
import sys
from collections.abc import Iterable
from importlib.util import find_spec

import numpy as np


class Error(Exception):
    """The base of every error that autotune raises on purpose."""

    def __reduce__(self) -> tuple[object, ...]:
        """Without this, importing Dask makes unpickling an error skip its `__init__`."""
        return type(self), self.args, vars(self)


class InvalidValueError(Error, ValueError):
    """A workload, a target, a config or an array has a value that cannot be used."""


class InvalidTypeError(Error, TypeError):
    """An argument, or an array's dtype, is of a kind that cannot be used."""


class AxisError(Error, np.exceptions.AxisError):
    """An axis lies outside the array's rank."""


class OutOfRangeError(Error, IndexError):
    """An index lies outside its axis."""


class ScheduleError(Error, ValueError):
    """A schedule step is illegal."""


class WrongResultError(Error, ValueError):
    """A user's function gave a result of the wrong kind, or one that its reference refutes."""


class NotTunedError(Error, LookupError):
    """A strict library has no exact record for a workload."""


class BuildError(Error, RuntimeError):
    """A C or CUDA compiler refused a user's source."""


class MissingToolError(Error, OSError):
    """This machine lacks a program that building needs, which is no fault of a config."""


class OutOfMemoryError(Error, MemoryError):
    """A workload does not fit in this machine's memory."""

    @staticmethod
    def of(error: MemoryError, subject: object) -> MemoryError:
        """Python's own MemoryError has no message, so this replaces it with one that does."""
        message = f"{subject} needs more memory than this process may use."
        return error if isinstance(error, Error) else OutOfMemoryError(message)


class PlatformError(Error, OSError):
    """This operating system is not supported."""


def check_platform() -> None:
    if sys.platform == "win32":
        raise PlatformError("Windows is not supported. Use Linux, such as WSL 2, or macOS.")


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """The message for a name that is not among `choices`, with the nearest one that is."""
    choices = list(choices)
    nearest = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}"


def lacking(owner: str, name: str, names: Iterable[str]) -> str:
    """The message for a missing attribute, with the public ones that are spelled most like it."""
    nearest = difflib.get_close_matches(name, [n for n in names if n[0] != "_"], n=1, cutoff=0.6)
    return f"{owner} has no {name!r}." + (f" The nearest is {nearest[0]!r}." if nearest else "")


def require(extra: str, *modules: str) -> None:
    """Refuse to go on without the modules that an extra installs."""
    for name in modules:
        if not find_spec(name):
            raise InvalidValueError(
                f"this needs {name}. In autotune's folder, run: pip install '.[{extra}]'"
            )
