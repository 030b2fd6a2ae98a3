"""PyTorch's symbolic sizes, as text that is parsed and never run."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.frontend.workload_text import shallow
from autotune.compiler.ir.extents import larger, smaller

MAX_TEXT, MAX_POWER = 4000, 8

_SIGNS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
# SymPy writes the first few in its long form, which a .pt2 file has.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Integer": int,
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": lambda *terms: reduce(larger, terms),
    "Min": lambda *terms: reduce(smaller, terms),
}


class Size(str):
    """An extent that follows from named ones, such as `2*s0 + 1`."""

    def at(self, sizes: Mapping[str, Any]) -> Any:
        def value(node: ast.expr) -> Any:
            match node:
                case ast.Constant(int(number)):
                    return number
                case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
                    return sizes[name]
                case ast.UnaryOp(ast.USub(), inner):
                    return -value(inner)
                case ast.BinOp(base, ast.Pow(), ast.Constant(int(n))) if 0 <= n <= MAX_POWER:
                    return math.prod([value(base)] * n)
                case ast.BinOp(left, sign, right) if type(sign) in _SIGNS:
                    return _SIGNS[type(sign)](value(left), value(right))
                case ast.Call(ast.Name(name), operands) if name in _FUNCTIONS:
                    return _FUNCTIONS[name](*map(value, operands))
            raise InvalidValueError(f"the size {self} is beyond whole-number arithmetic")

        return value(_parsed(str(self)))


@lru_cache(maxsize=1024)
def _parsed(text: str) -> ast.expr:
    try:
        tree = ast.parse(text if len(text) <= MAX_TEXT else "", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InvalidValueError(f"{text[:80]!r} is no size") from None
    return shallow(tree)
