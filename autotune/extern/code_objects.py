"""What one Python code object says: its syntax tree, and the names that it uses."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


class Names(NamedTuple):
    read: set[str]  # globals
    assigned: set[str]  # outer variables, which are therefore no constants
    attributes: set[str]
    assigned_attributes: set[str]
    imports: list[tuple[Any, ...]]  # each one's level, members and module


@functools.lru_cache(1024)
def names_in(code: CodeType) -> Names:
    steps = [step for own in _nested(code) for step in dis.get_instructions(own)]
    steps = [step for step in steps if step.opname != "EXTENDED_ARG"]

    def of(*operations: str) -> set[str]:
        return {step.argval for step in steps if step.opname in operations}

    imports = (n for n, step in enumerate(steps) if step.opname == "IMPORT_NAME")
    return Names(
        of("LOAD_GLOBAL", "LOAD_NAME"),
        of("STORE_GLOBAL", "STORE_DEREF"),
        of("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"),
        of("STORE_ATTR"),
        [tuple(step.argval for step in steps[n - 2 : n + 1]) for n in imports],
    )


def syntax_of(code: CodeType, *, decorated: bool) -> object:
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
        return [_tree(each) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = ((n, v) for n, v in ast.iter_fields(node) if v not in (None, []) and n not in left_out)
    return [type(node).__name__, {name: _tree(value) for name, value in sorted(fields)}]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
