"""Expressions and loop IR as text for people to read."""

from collections.abc import Iterator

from autotune.compiler.ir.definition import Read
from autotune.compiler.ir.expr import Const, Expr, Index, Op, Size, Var
from autotune.compiler.ir.loopir import (
    Assign,
    Await,
    Barrier,
    Block,
    Copy,
    For,
    If,
    Last,
    Let,
    Load,
    Nested,
    Prefetch,
    Program,
    Ramp,
    Scope,
    Shuffle,
    Statement,
)
from autotune.compiler.ir.words import Element

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|",
    "lt": "<", "le": "<=", "eq": "==", "ne": "!=",
}  # fmt: skip


def format_program(program: Program) -> str:
    """A program as Python-like text. `x[i : 5 of 8 by 3]` fills 5 of 8 lanes from every third."""
    scratch = (b for s in (Scope.WORKSPACE, Scope.SHARED, Scope.LOCAL) for b in program.buffers(s))
    header = [
        f"{b.scope} {b.name}: {b.dtype.name}[{b.length}]" for b in (*program.arguments, *scratch)
    ]
    return "\n".join([*header, *_block(program.body, 0)])


def _block(block: Block, depth: int) -> Iterator[str]:
    for statement in block:
        yield "  " * depth + _statement(statement)
        if isinstance(statement, Nested):
            yield from _block(statement.body, depth + 1)


def _statement(statement: Statement) -> str:
    match statement:
        case Let(var, value):
            return f"let {var.name} = {format_expr(value)}"
        case Assign(places, values):
            return f"{_list(places)} = {_list(values)}"
        case Prefetch(buffer, index):
            return f"prefetch {buffer.name}[{format_expr(index)}]"
        case Copy(place, source, wanted):
            loaded = f"{format_expr(source)} if {format_expr(wanted)} else 0"
            return f"start {format_expr(place)} = {loaded}"
        case Await(pending):
            return f"await all but {pending} groups"
        case Barrier():
            return "barrier"
        case For(var, trip_count=trip_count, threads=(width, height)):
            blocks = f"in blocks of {width} x {height} threads"
            return f"for {var.name} < {format_expr(trip_count)}, {blocks}:"
        case For(var, trip_count=trip_count, parallel=parallel):
            keyword = "parallel for" if parallel else "for"
            return f"{keyword} {var.name} < {format_expr(trip_count)}:"
        case If(condition):
            return f"if {format_expr(condition)}:"
        case Last(counter, count):
            return f"if last of {count} to reach {format_expr(counter)}:"


def _list(exprs: tuple[Expr, ...]) -> str:
    return ", ".join(map(format_expr, exprs))


def format_expr(expr: Expr) -> str:
    match expr:
        case Const(value):
            return str(value)
        case Var(name):
            return name
        case Element(count):
            return f"element_of_{count}"
        case Size(extent):
            return str(extent)
        case Index(offset, terms):
            parts = [name if factor == 1 else f"{factor}*{name}" for name, factor in terms]
            parts += [str(offset)] if offset or not terms else []
            return " + ".join(parts).replace("+ -", "- ")
        case Op("cast", args, dtype):
            return f"{dtype.name}({_list(args)})"
        case Op(name, (left, right)) if name in _INFIX:
            return f"{_operand(left)} {_INFIX[name]} {_operand(right)}"
        case Op(name, args):
            return f"{name}({_list(args)})"
        case Read(source, indices, field):
            name = [*source.fields][field] if len(source.fields) > 1 else source.name
            return f"{name}[{_list(indices)}]"
        case Load(buffer, index, lanes, active, stride):
            width = f" : {format_expr(expr.count or Index(active))}" if lanes > 1 else ""
            if active < lanes or expr.count:
                width += f" of {lanes}"
            if stride != 1:
                width += f" by {format_expr(Index().plus(stride))}"
            for at, end in expr.within:
                width += f" where 0 <= {format_expr(at)}.. < {format_expr(end)}"
            return f"{buffer.name}[{format_expr(index)}{width}]"
        case Ramp(start, stride, lanes):
            return f"ramp({format_expr(start)}, {stride}, {lanes})"
        case Shuffle(sources, picks):
            return f"shuffle({_list(sources)}, {list(picks)})"
    raise AssertionError(f"{expr} is not loop IR")


def _operand(expr: Expr) -> str:
    text = format_expr(expr)
    compound = isinstance(expr, Op) and expr.name in _INFIX
    return f"({text})" if compound or (isinstance(expr, Index) and " " in text) else text
