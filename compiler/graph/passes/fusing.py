"""Fusion. From the last operator to the first, each joins the group that holds all its consumers.

A group has at most one contraction, with its epilogue; or any reductions along the same rows, with
the elementwise work around them; or attention, with both its products. A reshape that is in no
group costs nothing when the model runs.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from autotune.compiler.frontend.shapes import runs
from autotune.compiler.graph import ir
from autotune.compiler.graph.operators import OPERATORS
from autotune.compiler.graph.operators.operator import Kind
from autotune.compiler.graph.operators.quantized import INTEGER_PRODUCTS
from autotune.compiler.graph.operators.views import GENERATORS
from autotune.compiler.graph.passes.outlining import each_block, outlined
from autotune.compiler.ir.extents import is_dynamic

MAX_GROUP = 24  # operators; a definition's depth and its stages have limits


class _Reach(IntEnum):
    """How a group reads a value. Each later member lets fewer kinds of producer be fused in."""

    ONCE = 0  # each element for one element of the result
    SCORES = 1  # each element for one of attention's scores
    ROWS = 2  # through a reduction, or broadcast
    PICKED = 3  # at computed indices
    OPERAND = 4  # as an operand of the contraction


@dataclass(eq=False)
class _Group:
    lets: list[ir.Let] = field(default_factory=list)  # in reverse order
    core: object = None  # a kind of operator, or the rows that its reductions run along
    has_scores: bool = False  # attention's first product is in it


def fuse(module: ir.Module) -> ir.Module:
    return each_block(module, _fused)


def _fused(lets: list[ir.Let], result: ir.Atom) -> list[ir.Let]:
    consumers: dict[ir.Atom, list[tuple[_Group | None, _Reach]]] = defaultdict(list)
    consumers[result].append((None, _Reach.ONCE))
    found: list[ir.Let | _Group] = []
    repeated = {let.var for let in lets if _name(let) == "broadcast"}
    requantized = _requantized(lets)

    def admits(group: _Group, let: ir.Let, reach: _Reach) -> bool:
        # An integer product's epilogue stays with it, so that only narrow results are stored.
        if (size := requantized.get(let.var)) and (
            group.core or len(group.lets) + size > MAX_GROUP
        ):
            return False
        # Heads that share their keys read them in place, through a broadcast and a reshape.
        repeats = let.var in repeated or (_name(let) == "reshape" and let.value.args[0] in repeated)
        is_operand = group.core is Kind.ATTEND and reach is _Reach.OPERAND
        return (is_operand and repeats) or _admits(group, let, reach)

    for let in reversed(lets):
        homes, reaches = zip(*consumers[let.var] or [(None, _Reach.ONCE)], strict=True)
        group, reach = homes[0] if len(set(homes)) == 1 else None, max(reaches)
        if not (isinstance(value := let.value, ir.Apply) and group and admits(group, let, reach)):
            runs_alone = isinstance(value, ir.Apply) and value.operator != "reshape"
            group, reach = _Group() if runs_alone else None, _Reach.ONCE
            found.append(group or let)
        if group and isinstance(value, ir.Apply):
            group.lets.append(let)
            group.has_scores |= group.core is Kind.ATTEND and _kind(let) is Kind.CONTRACT
            group.core = group.core if group.core is Kind.ATTEND else _core(value) or group.core
        for var in ir.used_by(let):
            consumers[var].append((group, max(reach, _reach(let, var))))
    return [
        new for own in found[::-1] for new in ([own] if isinstance(own, ir.Let) else _closed(own))
    ]


def _requantized(lets: list[ir.Let]) -> dict[ir.Atom, int]:
    """Where an integer product's results are quantised, and after how many operators."""
    sizes, found = dict[ir.Atom, int](), dict[ir.Atom, int]()
    for let in lets:
        before = max((sizes.get(arg, 0) for arg in let.value.args), default=0)
        if _name(let) in INTEGER_PRODUCTS or (before and _kind(let) is Kind.MAP):
            (found if _name(let) == "quantize" else sizes)[let.var] = before + 1
    return found


def _closed(group: _Group) -> list[ir.Let]:
    """The group as a `Fused` binding. Reshapes of the group's inputs stay outside it."""
    inside, outside = list[ir.Let](), list[ir.Let]()
    for let in reversed(group.lets):
        reads_inside = any(let.value.args[0] is other.var for other in inside)
        (inside if _name(let) != "reshape" or reads_inside else outside).append(let)
    return [*outside, outlined(inside, lambda let, c: c.value.size == 1 and _kind(let) is Kind.MAP)]


def _admits(group: _Group, let: ir.Let, reach: _Reach) -> bool:
    assert isinstance(let.value, ir.Apply)
    name, kind, shapes = _name(let), _kind(let), [_shape(let.value.args[0]), _shape(let.var)]
    if len(group.lets) >= MAX_GROUP or Kind.ALONE in (kind, group.core):
        return False
    if name == "reshape":  # one that joins axes would need a division for each element
        inner = (shapes[1][axis] for _, new in runs(*shapes) for axis in new[1:])
        is_linear = all(len(old) == 1 for old, _ in runs(*shapes)) and not any(
            map(is_dynamic, inner)
        )
        return reach < _Reach.OPERAND and is_linear
    if reach is _Reach.OPERAND:
        return name == "transpose"
    if kind is Kind.MAP:
        return reach <= _Reach.ROWS
    if kind is Kind.REDUCE:
        return reach <= _Reach.ROWS and group.core in (None, _core(let.value))
    if kind is Kind.CONTRACT:
        is_scores = group.core is Kind.ATTEND and name == "matmul" and not group.has_scores
        return (reach is _Reach.ONCE and group.core is None) or (
            is_scores and reach is _Reach.SCORES
        )
    if kind is Kind.ATTEND:
        return reach is _Reach.ONCE and group.core is None
    if name in GENERATORS:
        return True
    return group.core is None and (reach <= _Reach.ROWS or name != "concatenate")


def _core(value: ir.Apply) -> object:
    kind, axis = OPERATORS[value.operator].kind, dict(value.options).get("axis")
    if kind is Kind.REDUCE:
        return _shape(value.args[0]), axis if isinstance(axis, tuple) else (axis,)
    return kind if kind in (Kind.CONTRACT, Kind.ATTEND, Kind.ALONE) else None


def _reach(let: ir.Let, var: ir.Var) -> _Reach:
    """How one operator reads one of its operands."""
    kind = _kind(let)
    if kind is Kind.ATTEND and var is let.value.args[0] and var is not let.value.args[1]:
        return _Reach.SCORES
    if kind in (Kind.CONTRACT, Kind.ATTEND):
        return _Reach.OPERAND
    if kind is Kind.MOVE or (kind is Kind.MAP and _shape(var) == _shape(let.var)):
        return _Reach.ONCE
    return _Reach.PICKED if kind is Kind.PICK and _name(let) not in GENERATORS else _Reach.ROWS


def _name(let: ir.Let) -> str:
    return let.value.operator if isinstance(let.value, ir.Apply) else ""


def _kind(let: ir.Let) -> Kind | None:
    return OPERATORS[name].kind if (name := _name(let)) else None


def _shape(atom: ir.Atom) -> Any:
    return getattr(atom.type, "shape", None)
