"""Reporting a mistake in a definition or a template at the user's own source line."""

import functools
import inspect
import linecache
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from types import FrameType

from autotune.compiler.errors import Error, InvalidTypeError, InvalidValueError, OutOfRangeError

_NEAREST = ((TypeError, InvalidTypeError), (IndexError, OutOfRangeError))
_TRACER = "autotune.compiler.operators.traced"  # which calls a definition's function


@contextmanager
def at_users_line() -> Iterator[None]:
    """Re-raise any exception as one of our errors, prefixed with the user's innermost line."""
    try:
        yield
    except Exception as error:
        frames = list(traceback.walk_tb(error.__traceback__))[::-1]
        frames.sort(key=lambda at: is_installed(at[0].f_code.co_filename))  # such as Numba's own
        line = _users_line(frames)
        if line is None or hasattr(error, "users_line"):
            raise
        ours = isinstance(error, Error)
        nearest = (own for builtin, own in _NEAREST if isinstance(error, builtin))
        kind = type(error) if ours else next(nearest, InvalidValueError)
        cause = str(error) if ours else f"{type(error).__name__}: {error}"
        raise located_error(kind, cause, line).with_traceback(error.__traceback__) from None


def current_line() -> str | None:
    """The user's line that is running now, for a mistake that only shows later."""
    return _users_line(traceback.walk_stack(inspect.currentframe()))


def defining_line() -> tuple[str, int] | None:
    """The file and line that is running within a user's definition. A built-in one has none."""
    frames = traceback.walk_stack(inspect.currentframe())
    return _users_place(takewhile(lambda at: at[0].f_globals.get("__name__") != _TRACER, frames))


def is_called_by_definition() -> bool:
    """Whether the function that asks was itself called by a user's definition, as it is traced."""
    frame = sys._getframe(1).f_back
    while frame and _is_pythons(frame.f_code.co_filename):  # such as an abstract base class
        frame = frame.f_back
    if not (frame and _users_place([(frame, 0)])):
        return False
    return any(own.f_globals.get("__name__") == _TRACER for own, _ in traceback.walk_stack(frame))


def located_error(kind: type[Exception], cause: str, line: str | None) -> Exception:
    """An error whose message has the source location `line`, as `current_line` gives it."""
    place, _, source = (line or "").partition("\n")
    error = kind(f"{place}: {cause}\n    {source}".rstrip() if line else cause)
    error.users_line = line  # type: ignore[attr-defined]
    return error


def _users_line(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    """`file:line`, and on a second line the source text."""
    place = _users_place(frames)
    return f"{place[0]}:{place[1]}\n{linecache.getline(*place).strip()}" if place else None


def _users_place(frames: Iterable[tuple[FrameType, int]]) -> tuple[str, int] | None:
    """The file and line of the first frame that is not autotune's, NumPy's or Python's."""
    for frame, number in frames:
        package, path = frame.f_globals.get("__name__", "").split(".")[0], frame.f_code.co_filename
        if package not in ("autotune", "numpy") and not _is_pythons(path):
            return path, number
    return None


def is_installed(path: str) -> bool:
    """Whether a file is Python's or an installed package's, rather than one that a user edits."""
    return "-packages/" in path or _is_pythons(path)


@functools.cache
def _is_pythons(path: str) -> bool:
    standard = path.startswith(sysconfig.get_path("stdlib")) and "-packages" not in path
    return standard or path.startswith("<frozen")
