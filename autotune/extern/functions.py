"""What a Python function's code is: its source, and the user's functions and constants it names.

Records are filed under a hash of this, so it leaves out comments, layout, paths and whatever
differs between versions of Python.
"""

from __future__ import annotations

import argparse
import functools
import sys
from contextlib import suppress
from enum import Enum
from importlib.util import find_spec
from types import (
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from autotune.compiler.ir.source_locations import is_installed
from autotune.extern.code_objects import names_in, syntax_of

_CONSTANTS = (bool, int, float, complex, str, bytes, type(None), range, np.number, np.dtype)
# Where a wrapper keeps its code: Python's, Numba, Triton and its constexpr, and CuPy's RawKernel.
_INNER = ("__wrapped__", "fget", "func", "py_func", "fn", "value", "code")
_DESCRIPTORS = (FunctionType, property, staticmethod, classmethod)
_NAMESPACES = (SimpleNamespace, argparse.Namespace)
_CONSTRUCTORS, _SPECIAL = ("__init__", "__post_init__"), ("__call__", "__getitem__")
_WRAPPERS = ("functools", "numba", "triton", "cupy")


class Reach:
    """Follows names from a function. Installed packages are named, but not entered."""

    def __init__(self, function: object, module: str) -> None:
        """`module` defines the tunable. Its package is entered, whether installed or not."""
        self.modules: set[str] = set()  # the top-level packages that it uses
        self._package, self._root = module.partition(".")[0], function
        # An attribute counts if any code that is reached names it, and none assigns it later.
        self._named, self._assigned, known = set[str](), set[str](), -1
        while known < (known := len(self._named) + len(self._assigned)):
            self._seen: dict[int, object] = {}
            self._attributes = frozenset(self._named - self._assigned)
            self.identity = self._of(function)  # JSON data that changes when the code does

    def _of(self, value: Any) -> object:
        if isinstance(value, Enum):
            return self._of(value.value)
        if isinstance(value, _CONSTANTS):
            return str(value) if isinstance(value, np.number | np.dtype) else repr(value)
        if isinstance(value, tuple):
            return [*map(self._of, value)]
        if isinstance(value, frozenset):
            return sorted(repr(each) for each in value if isinstance(each, _CONSTANTS))
        if id(value) in self._seen:
            return None
        self._seen[id(value)] = value
        self.modules.add(_package_of(value))
        if isinstance(value, functools.partial):
            return self._of((value.func, value.args, *value.keywords.items()))
        if isinstance(value, MethodType):
            return self._of((value.__func__, value.__self__))
        if isinstance(value, FunctionType) and self._holds_users(value):
            return self._of_function(value)
        if isinstance(value, _DESCRIPTORS) or _package_of(type(value)) in _WRAPPERS:
            inner = (getattr(value, name, None) for name in _INNER)
            if (code := next((own for own in inner if own is not None), None)) is not None:
                return self._of(code) if self._holds_users(code) else _name_of(value)
        # Lists and dicts may change as a program runs, so only the functions in them count.
        if isinstance(value, dict | list):
            items = value.values() if isinstance(value, dict) else value
            return [self._of(item) for item in items if callable(item)] or None
        return self._of_members(value) or (_name_of(value) if callable(value) else None)

    def _of_function(self, function: FunctionType) -> object:
        code = function.__code__
        names = names_in(code)
        self._named |= names.attributes
        self._assigned |= set() if code.co_name in _CONSTRUCTORS else names.assigned_attributes
        outer = {n: function.__globals__[n] for n in names.read if n in function.__globals__}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not assigned yet
                outer[name] = cell.cell_contents
        found = {name: self._of(outer[name]) for name in sorted(outer.keys() - names.assigned)}
        imported = [self._of(self._imported(function, *each)) for each in names.imports]
        defaults = (function.__defaults__, *sorted((function.__kwdefaults__ or {}).items()))
        # The decorators of the tunable itself hold its knobs, which may change freely.
        source = syntax_of(code, decorated=function is not self._root)
        return [source, found, imported, self._of(defaults)]

    def _imported(self, function: FunctionType, level: int, members: Any, name: str) -> object:
        """A user's module that a function imports when it runs. It may not have run yet."""
        if not level:
            self.modules.add(package := name.partition(".")[0])
        with suppress(ImportError, ValueError):
            spec = None if level else find_spec(package)
            places = (spec.origin, *(spec.submodule_search_locations or ())) if spec else ()
            if level or any(self._is_users(package, path) for path in places):
                return __import__(name, function.__globals__, None, members, level)
        return None

    def _of_members(self, value: Any) -> dict[str, object]:
        """The named attributes of a user's module, class or object, and its special methods."""
        members: dict[str, Any] = {}
        if isinstance(value, ModuleType):
            places = (vars(value).get("__file__"), *vars(value).get("__path__", ()))
            if any(self._is_users(_package_of(value), path) for path in places):
                members = vars(value)
        else:
            kinds = reversed((value if isinstance(value, type) else type(value)).__mro__)
            for kind in filter(self._is_users_class, kinds):
                # An overridden method still counts, as `super()` may call it.
                members |= {f"{n} {kind.__name__}": members[n] for n in vars(kind) if n in members}
                members |= vars(kind)
            if not isinstance(value, type) and (members or isinstance(value, _NAMESPACES)):
                slots = (n for n, own in members.items() if isinstance(own, MemberDescriptorType))
                members |= {name: getattr(value, name, None) for name in slots}
                members |= getattr(value, "__dict__", {})
        wanted = {*_CONSTRUCTORS, *_SPECIAL, *self._attributes}
        return {
            name: self._of(members[name])
            for name in sorted(members)
            if name.split()[0] in wanted
            if not _is_generated(name, members[name])
        }

    def _is_users_class(self, kind: type) -> bool:
        path = getattr(sys.modules.get(kind.__module__), "__file__", None)
        return self._is_users(_package_of(kind), path or (kind.__module__ == "__main__" and "."))

    def _holds_users(self, code: object) -> bool:
        if not isinstance(code, FunctionType):
            return True
        return self._is_users(_package_of(code), code.__code__.co_filename)

    def _is_users(self, package: str, path: object) -> bool:
        if not isinstance(path, str) or path in ("built-in", "frozen") or package == "autotune":
            return False
        return package == self._package or not is_installed(path)


def _is_generated(name: str, member: object) -> bool:
    """Such as `__file__` or a dataclass's `__init__`, which differ by machine or by Python."""
    is_written = isinstance(member, FunctionType) and member.__code__.co_filename != "<string>"
    return name.startswith("__") and not is_written


def _name_of(value: object) -> str:
    return str(getattr(value, "__name__", type(value).__name__))


def _package_of(value: object) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]
