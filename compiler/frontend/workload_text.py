"""Parsing the text of a workload. What the arguments mean is left to the operator."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from autotune.compiler.errors import InvalidTypeError, InvalidValueError
from autotune.compiler.ir.dtypes import MAX_ELEMENTS, MAX_RANK, ArrayType, DType, symbols_of
from autotune.compiler.ir.extents import ROWS, Extent, Symbol, is_dynamic, least, most

MAX_TEXT = 2000  # characters; the highest rank with every axis named needs under 600
MAX_DEPTH = 100  # levels of its syntax tree

_EXAMPLE = "A workload looks like: argmax(f32[64,128256], axis=1)"
_WORDS = {"true": True, "false": False, "none": None, "inf": math.inf, "nan": math.nan}
_NAMES = "nmpqrstu"  # of the ranges in a record's key
_SIGNS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


@dataclass(frozen=True)
class Call:
    name: str
    arrays: tuple[ArrayType, ...]  # their extents may be dynamic
    others: tuple[Any, ...]  # the arguments that follow them
    options: Mapping[str, Any]
    constants: tuple[int, ...] = ()  # the positions of the arrays that never change between calls

    def __str__(self) -> str:
        is_unnamed = (rows := leading_symbol(self.arrays)) and rows.name == ROWS
        seen: set[Symbol] = set()

        def spelled(symbol: Symbol) -> str:
            if is_unnamed:
                return f"{symbol.low}:{symbol.high}"
            is_first = symbol not in seen
            seen.add(symbol)
            return repr(symbol) if is_first else symbol.name

        def text_of(array: ArrayType) -> str:
            extents = (n.text(spelled) if isinstance(n, Extent) else str(n) for n in array.shape)
            return f"{array.dtype.name}[{','.join(extents)}]"

        texts = [*map(text_of, self.arrays)]
        texts = [f"const({t})" if n in self.constants else t for n, t in enumerate(texts)]
        named = (f"{name}={value!r}".replace(" ", "") for name, value in self.options.items())
        return f"{self.name}({', '.join([*texts, *map(repr, self.others), *named])})"

    @property
    def canonical(self) -> Call:
        """With its symbols named by their order, so that users' own names do not matter."""
        if not (symbols := symbols_of(self.arrays)):
            return self
        names = [ROWS] if leading_symbol(self.arrays) else _NAMES
        sizes = {s: Symbol(n, s.low, s.high).extent for s, n in zip(symbols, names, strict=False)}
        return replace(self, arrays=tuple(array.at(sizes) for array in self.arrays))


def leading_symbol(arrays: Sequence[ArrayType]) -> Symbol | None:
    """The symbol, if there is one alone and it is only ever an array's whole first extent."""
    symbol, *others = symbols_of(arrays) or [None]
    extents = ((axis, n) for array in arrays for axis, n in enumerate(array.shape) if is_dynamic(n))
    return symbol if symbol and not others and {*extents} == {(0, symbol.extent)} else None


def parse_call(text: str) -> Call:
    if not isinstance(text, str):
        raise InvalidTypeError(f"a workload is text, not {type(text).__name__}. {_EXAMPLE}")
    call = _parsed(text)
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise InvalidValueError(f"{text!r} is not a call. {_EXAMPLE}")
    options: dict[str, Any] = {}
    for keyword in call.keywords:
        if keyword.arg is None or keyword.arg in options:
            raise InvalidValueError(f"in {text!r}, each argument must be named once. {_EXAMPLE}")
        options[keyword.arg] = _literal(keyword.value)
    nodes = list(takewhile(lambda node: isinstance(node, ast.Subscript | ast.Call), call.args))
    arrays, constants = _types(nodes)
    others = tuple(map(_literal, call.args[len(nodes) :]))
    return Call(call.func.id, arrays, others, options, constants)


def parse_types(given: Sequence[str | ArrayType]) -> tuple[tuple[ArrayType, ...], tuple[int, ...]]:
    """A call's types and the places of its constants, from texts such as `const(f32[8,8])`."""
    return _types([_parsed(each) if isinstance(each, str) else each for each in given])


def _types(nodes: Sequence[ast.expr | ArrayType]) -> tuple[tuple[ArrayType, ...], tuple[int, ...]]:
    symbols = _symbols([node for node in nodes if isinstance(node, ast.expr)])
    arrays, constants = [], []
    for place, node in enumerate(nodes):
        match node:
            case ast.Call(func=ast.Name(id="const"), args=[inner], keywords=[]):
                arrays.append(_array_type(inner, symbols))
                constants.append(place)
                for each in symbols_of(arrays[-1:]):
                    raise InvalidValueError(
                        f"a constant has one shape, not the range {each.low}:{each.high}."
                    )
            case _:
                arrays.append(node if isinstance(node, ArrayType) else _array_type(node, symbols))
    return tuple(arrays), tuple(constants)


def _symbols(nodes: Sequence[ast.expr]) -> dict[str, Symbol]:
    """Each range by its name. Its bounds may stand at any of its uses."""
    found: dict[str, Symbol] = {}
    types = (node.args[0] if isinstance(node, ast.Call) and node.args else node for node in nodes)
    for part in (part for node in types for part in _extents(node)):
        for node in ast.walk(part):
            match node:
                case ast.Slice() if node is part:
                    symbol = _range(ROWS, node)
                case ast.Subscript(ast.Name(name), ast.Slice() as ends):
                    symbol = _range(name, ends)
                case _:
                    continue
            if (first := found.setdefault(symbol.name, symbol)) != symbol:
                raise InvalidValueError(
                    f"a call has one range of {symbol.name}, not {first.low}:{first.high} and "
                    f"{symbol.low}:{symbol.high}. Give each its own name, as in n[1:64]."
                )
    if len(found) > len(_NAMES):
        raise InvalidValueError(f"a call has at most {len(_NAMES)} ranges, not {len(found)}.")
    return found


def _parsed(text: str) -> ast.expr:
    if len(text) > MAX_TEXT:
        raise InvalidValueError(f"a workload has at most {MAX_TEXT} characters, not {len(text)}.")
    source = " ".join(text.removeprefix("\ufeff").lower().split())
    try:
        tree = ast.parse(source.replace("[]", "[()]"), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InvalidValueError(
            f"cannot read the workload {text!r}. {_EXAMPLE}, or with a range, sum(f32[8,n[1:64]])"
        ) from None
    return shallow(tree)


def shallow(tree: ast.expr) -> ast.expr:
    """The tree, unless it is too deep to walk by recursion."""
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise InvalidValueError(f"brackets and signs nest at most {MAX_DEPTH} deep.")
    return tree


def _extents(node: ast.expr) -> Sequence[ast.expr]:
    if not (isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name)):
        raise InvalidValueError(f"arrays come as types, and other arguments by name. {_EXAMPLE}")
    return node.slice.elts if isinstance(node.slice, ast.Tuple | ast.List) else [node.slice]


def _array_type(node: Any, symbols: Mapping[str, Symbol]) -> ArrayType:
    parts, dtype = _extents(node), DType.named(node.value.id)
    for part in (part for part in parts[1:] if isinstance(part, ast.Slice)):
        raise InvalidValueError(
            f"only the leading extent can be a range with no name. Write n[{ast.unparse(part)}]."
        )
    shape = tuple(_extent(part, symbols) for part in parts)
    for extent in (n for n in shape if is_dynamic(n) and least(n) < 1):
        raise InvalidValueError(
            f"extents are ranges from 1 up, and {extent!r} can be {least(extent)}."
        )
    if not all(is_dynamic(n) or (type(n) is int and n >= 0) for n in shape):
        raise InvalidValueError(
            f"extents are whole numbers of 0 or more, or ranges from 1 up, not {list(shape)}."
        )
    if len(shape) > MAX_RANK:
        raise InvalidValueError(f"an array has at most {MAX_RANK} axes, not {len(shape)}.")
    if math.prod(most(extent) or 1 for extent in shape) > MAX_ELEMENTS:
        raise InvalidValueError(
            f"{ArrayType(dtype, shape).largest} is larger than any memory (2^56 elements)."
        )
    return ArrayType(dtype, shape)


def _extent(node: ast.expr, symbols: Mapping[str, Symbol]) -> Any:
    match node:
        case ast.Slice():
            return symbols[ROWS].extent
        case ast.Name(name) | ast.Subscript(ast.Name(name), ast.Slice()) if name in symbols:
            return symbols[name].extent
        case ast.Name(name) if name not in _WORDS:
            raise InvalidValueError(f"the extent {name} needs its range once, as in {name}[1:512].")
        case ast.BinOp(left, sign, right) if type(sign) in _SIGNS and symbols:
            pair = _extent(left, symbols), _extent(right, symbols)
            divides_badly = isinstance(sign, ast.FloorDiv) and not least(pair[1]) > 0
            if all(is_dynamic(n) or type(n) is int for n in pair) and not divides_badly:
                return _SIGNS[type(sign)](*pair)
    if isinstance(node, ast.BinOp | ast.Subscript):
        raise InvalidValueError(
            f"an extent is a plain number, a range such as n[1:64], or is made of ranges with "
            f"+ - * and //, not {ast.unparse(node)}."
        )
    return _literal(node)


def _range(name: str, node: ast.Slice) -> Symbol:
    low, high = (end and _literal(end) for end in (node.lower, node.upper))
    if node.step or not (type(low) is int and type(high) is int and 1 <= low <= high):
        raise InvalidValueError(
            f"a range of {name} is LOW:HIGH, from 1 up and with both ends, not {ast.unparse(node)}."
        )
    if not name.isascii() or name in _WORDS:
        raise InvalidValueError(f"{name!r} cannot name a range. Use letters, digits and _.")
    return Symbol(name, low, high)


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Name(id=word) if word in _WORDS:
            return _WORDS[word]
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Constant(value=str() as word) if word.isascii() and word.isalpha():
            return word
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Name(id="inf")):
            return -math.inf
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return tuple(map(_literal, items))
    raise InvalidValueError(
        "extents and arguments are plain numbers, tuples, quoted words, True, False or None. "
        + _EXAMPLE
    )
