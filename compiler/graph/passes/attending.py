"""Finds attention, so that fusion makes one layer of it, whose keys the search space can tile.

    p = softmax(f(matmul(q * s, k * t)))
    matmul(where(isnan(p), 0, p), v)       ->       attend(f(matmul(q, k) * (s * t)), v)

`f` is any elementwise work, such as a mask. The scales move so that no scaled copy of `k` is made.
"""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.compiler.graph import ir
from autotune.compiler.graph.operators import OPERATORS
from autotune.compiler.graph.operators.operator import Kind
from autotune.compiler.graph.passes.outlining import each_block
from autotune.compiler.graph.passes.pruning import drop_dead_code
from autotune.compiler.ir.dtypes import DType

MAX_STEPS = 8  # elementwise operators between the scores and their softmax


def find_attention(module: ir.Module) -> ir.Module:
    return drop_dead_code(each_block(module, lambda lets, result: _Block(lets, result).edited()))


class _Block:
    def __init__(self, lets: list[ir.Let], result: ir.Atom) -> None:
        self._lets: dict[ir.Atom, ir.Let] = {let.var: let for let in lets}
        self._readers = Counter([result, *(var for let in lets for var in {*ir.used_by(let)})])

    def edited(self) -> list[ir.Let]:
        new: dict[ir.Atom, list[ir.Let]] = {}
        for let in self._lets.values():
            if not (product := self._source(let.var, "matmul", shared=True)):
                continue
            weights, values = product.args
            powers = self._without_nans(weights)
            softmax = self._source(powers or weights, "softmax", shared=bool(powers))
            rank = len(_shape(weights))
            if not softmax or dict(softmax.options)["axis"] != rank - 1:
                continue
            is_plain = not (product.dtype or softmax.dtype) and min(rank, len(_shape(values))) > 1
            if is_plain and (scores := self._scores(softmax.args[0], MAX_STEPS)):
                options = (("zero_nans", bool(powers)),)
                value = ir.Apply((softmax.args[0], values), "attend", options)
                new |= {let.var: [replace(let, value=value)], scores.var: self._unscaled(scores)}
        return [each for let in self._lets.values() for each in new.get(let.var, [let])]

    def _source(self, atom: ir.Atom, *names: str, shared: bool = False) -> ir.Apply | None:
        """What makes a value, if that is one of these operators and the value has one reader."""
        value = self._lets[atom].value if atom in self._lets else None
        is_wanted = isinstance(value, ir.Apply) and (not names or value.operator in names)
        is_free = shared or self._readers[atom] == 1
        return value if isinstance(value, ir.Apply) and is_wanted and is_free else None

    def _without_nans(self, weights: ir.Atom) -> ir.Atom | None:
        """`p`, if the weights are `where(p != p, 0, p)`, as PyTorch exports them."""
        if not (choice := self._source(weights, "where")):
            return None
        test, zero, powers = choice.args
        differs = self._source(test, "not_equal")
        is_nan = differs and differs.args == (powers, powers) and self._readers[powers] == 2
        return powers if is_nan and _number(zero) == 0 else None

    def _scores(self, atom: ir.Atom, steps: int) -> ir.Let | None:
        """The matrix product that a value comes from, element by element."""
        if not (steps and (value := self._source(atom))):
            return None
        if value.operator == "matmul":
            return self._lets[atom]
        is_map = OPERATORS[value.operator].kind is Kind.MAP
        alike = (arg for arg in value.args if is_map and _shape(arg) == _shape(atom))
        return next(filter(None, (self._scores(arg, steps - 1) for arg in alike)), None)

    def _unscaled(self, scores: ir.Let) -> list[ir.Let]:
        operands, factors = [], []
        for operand in scores.value.args:
            scaling = self._source(operand, "multiply")
            is_single = getattr(operand.type, "dtype", None) is DType.f32
            for own, factor in (scaling.args, scaling.args[::-1]) if scaling and is_single else ():
                if _number(factor) is not None and own.type == operand.type:
                    operand = own
                    factors.append(_number(factor))
                    break
            operands.append(operand)
        if not factors:
            return [scores]
        plain, scale = replace(scores.var), ir.Constant(np.array(math.prod(factors), np.float32))
        return [
            ir.Let(plain, replace(scores.value, args=tuple(operands)), scores.label),
            replace(scores, value=ir.Apply((plain, scale), "multiply")),
        ]


def _number(atom: ir.Atom) -> Any:
    return atom.value.item() if isinstance(atom, ir.Constant) and atom.value.size == 1 else None


def _shape(atom: ir.Atom) -> Any:
    return getattr(atom.type, "shape", ())
