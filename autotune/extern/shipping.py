"""Sending a user's function to a worker, though it was defined in a script or a notebook."""

from __future__ import annotations

import functools
import io
import linecache
import marshal
import pickle
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle

from autotune.compiler.errors import InvalidTypeError
from autotune.compiler.ir.source_locations import is_installed

_CACHED = type(functools.cache(len))
_TRITON_SETTINGS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def packed(function: Callable[..., Any]) -> bytes:
    """What its own module defines goes by value, so that no worker runs that module again."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    is_ours = (
        module is not None
        and not is_installed(getattr(module, "__file__", None) or "")
        and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
    )
    pickler = _Pickler(buffer := io.BytesIO(), getattr(module, "__name__", None))
    if is_ours:
        cloudpickle.register_pickle_by_value(module)
    try:
        pickler.dump(function)
    except Exception as error:
        raise InvalidTypeError(
            f"{function.__name__} cannot be sent to a worker: {error}. Make that object inside a "
            "function with @functools.cache, or import the module that holds it."
        ) from None
    finally:
        if is_ours:
            cloudpickle.unregister_pickle_by_value(module)
    return pickle.dumps((pickler.lines, buffer.getvalue()))


@functools.lru_cache(1)
def unpacked(data: bytes) -> Callable[..., Any]:
    """One copy serves every config, so that what it has compiled or cached is kept."""
    sources, pickled = pickle.loads(data)
    for path, lines in sources.items():  # Triton reads its source, and tracebacks show it
        linecache.cache[path] = (sum(map(len, lines)), None, lines, path)
    function: Callable[..., Any] = pickle.loads(pickled)
    return function


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Wrappers that hold locks or caches are made anew from the functions inside them."""

    def __init__(self, file: io.BytesIO, module: str | None) -> None:
        super().__init__(file)
        self._module, self.lines = module, dict[str, list[str]]()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the name of its file
            self.lines[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is _CACHED and value.__module__ in (self._module, "__main__"):
            return _rewrapped, (functools.lru_cache, value.cache_parameters(), value.__wrapped__)
        jit = getattr(sys.modules.get("triton"), "JITFunction", ())
        if isinstance(value, jit):
            settings = {name: own for name in _TRITON_SETTINGS if (own := vars(value).get(name))}
            return _rewrapped, (sys.modules["triton"].jit, settings, vars(value)["fn"])
        return super().reducer_override(value)


def _rewrapped(decorator: Callable[..., Any], settings: dict[str, Any], function: Any) -> Any:
    return decorator(**settings)(function)
