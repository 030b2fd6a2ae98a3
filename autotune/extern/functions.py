"""What a Python function's code is: its source, and the user's functions and constants it names.

Records are filed under a hash of this, so it leaves out comments, layout, paths and whatever
differs between versions of Python.
"""

from __future__ import annotations

import ast
import dis
import functools
import linecache
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autotune.compiler.ir.source_locations import is_installed

_CONSTANTS = (bool, int, float, complex, str, bytes, type(None), range, np.number, np.dtype)
# Where a wrapper keeps its code: functools, Numba, Triton and its constexpr, and CuPy's RawKernel.
_INNER = ("__wrapped__", "py_func", "fn", "value", "code")
_WRAPPERS = ("functools", "numba", "triton", "cupy")


class Reach:
    """Follows names from a function. Installed packages are named, but not entered."""

    def __init__(self, function: object, module: str) -> None:
        """`module` defines the tunable. Its package is entered, whether installed or not."""
        self.modules: set[str] = set()  # the top-level packages that it uses
        self._seen: dict[int, object] = {}
        self._package, self._root = module.partition(".")[0], function
        self.identity = self._of(function)  # JSON data that changes when the code does

    def _of(self, value: Any) -> object:
        if isinstance(value, _CONSTANTS):
            return str(value) if isinstance(value, np.number | np.dtype) else repr(value)
        if isinstance(value, tuple):
            return [*map(self._of, value)]
        if id(value) in self._seen:
            return None
        self._seen[id(value)] = value
        self.modules.add(_package_of(value))
        if isinstance(value, functools.partial):
            return self._of((value.func, value.args, *value.keywords.items()))
        if isinstance(value, MethodType):
            return self._of(value.__self__)
        if isinstance(value, FunctionType) and self._is_users(value, value.__code__.co_filename):
            return self._of_function(value)
        if isinstance(value, FunctionType) or _package_of(type(value)) in _WRAPPERS:
            inner = (getattr(value, name, None) for name in _INNER)
            if code := next((own for own in inner if own is not None), None):
                return self._of(code) if self._holds_users(code) else _name_of(value)
        # Lists and dicts may change as a program runs, so only the functions in them count.
        if isinstance(value, dict | list):
            items = value.values() if isinstance(value, dict) else value
            return [self._of(item) for item in items if callable(item)] or None
        return self._of_object(value)

    def _of_function(self, function: FunctionType) -> object:
        code = function.__code__
        read, written = _global_names(code)
        named = {n: function.__globals__[n] for n in read if n in function.__globals__}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not assigned yet
                named[name] = cell.cell_contents
        attributes = sorted({name for own in _nested(code) for name in own.co_names})
        found = {}
        for name in sorted(named.keys() - written):
            if isinstance(value := named[name], ModuleType):
                self.modules.add(value.__name__.partition(".")[0])
                own = vars(value) if self._is_users(value, getattr(value, "__file__", "")) else {}
                value = tuple(own[each] for each in attributes if each in own)
            found[name] = self._of(value)
        imports = (i.argval for i in _instructions(code) if i.opname == "IMPORT_NAME")
        self.modules.update(name.partition(".")[0] for name in imports)
        defaults = (function.__defaults__, *sorted((function.__kwdefaults__ or {}).items()))
        # The decorators of the tunable itself hold its knobs, which may change freely.
        return [_source(code, decorated=function is not self._root), found, self._of(defaults)]

    def _of_object(self, value: Any) -> object:
        """A user's class counts by its methods. Any other function counts by its name."""
        kind = value if isinstance(value, type) else type(value)
        members = (getattr(own, "__func__", own) for own in vars(kind).values())
        methods = [own for own in members if isinstance(own, FunctionType)]
        users = [self._of(m) for m in methods if self._is_users(m, m.__code__.co_filename)]
        return users or (_name_of(value) if callable(value) else None)

    def _holds_users(self, code: object) -> bool:
        return not isinstance(code, FunctionType) or self._is_users(code, code.__code__.co_filename)

    def _is_users(self, value: object, path: str | None) -> bool:
        if not path or (package := _package_of(value)) == "autotune":
            return False
        return package == self._package or not is_installed(path)


def _name_of(value: object) -> str:
    return str(getattr(value, "__name__", type(value).__name__))


def _package_of(value: object) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    return (each for own in _nested(code) for each in dis.get_instructions(own))


@functools.lru_cache(1024)
def _global_names(code: CodeType) -> tuple[set[str], set[str]]:
    """The outer names that it reads, and those that it assigns, which are no constants."""
    steps = [*_instructions(code)]
    read = {each.argval for each in steps if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return read, {each.argval for each in steps if each.opname in ("STORE_GLOBAL", "STORE_DEREF")}


def _source(code: CodeType, *, decorated: bool) -> object:
    """Its syntax tree, or its bytecode if it has no source, as in `python -c`."""
    if not (nodes := _definitions(code, code.co_filename)):
        constants = (c for own in _nested(code) for c in own.co_consts if type(c) is not CodeType)
        texts = [repr(sorted(c, key=repr) if type(c) is frozenset else c) for c in constants]
        return [[(own.co_code.hex(), own.co_names) for own in _nested(code)], texts]
    return [_tree(node, () if decorated else ("decorator_list",)) for node in nodes]


@functools.lru_cache(1024)
def _definitions(code: CodeType, path: str) -> list[ast.AST]:
    """The first answer is kept, since a file may be edited while its old code goes on running."""
    linecache.checkcache(path)
    try:
        module = _parsed("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):
        return []
    found: list[ast.AST] = []
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            found += [node] if first_line == code.co_firstlineno else []
        elif isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
            found += [node] if _is_code_of(node.body, node.lineno, code) else []
    return found


def _is_code_of(body: ast.expr, line: int, code: CodeType) -> bool:
    """Tell a lambda from others on its line, by where its instructions come from."""
    places = {(row, column) for row, _, column, _ in code.co_positions()}
    starts = {(n.lineno, n.col_offset) for n in ast.walk(body) if isinstance(n, ast.expr)}
    return line == code.co_firstlineno and not places.isdisjoint(starts)


_parsed = functools.lru_cache(8)(ast.parse)


def _tree(node: object, left_out: tuple[str, ...] = ()) -> object:
    """As `ast.dump`, but without empty fields, which each version of Python adds to."""
    if isinstance(node, list):
        return [*map(_tree, node)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = ((n, v) for n, v in ast.iter_fields(node) if v not in (None, []) and n not in left_out)
    return [type(node).__name__, {name: _tree(value) for name, value in sorted(fields)}]
