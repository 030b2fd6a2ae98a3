"""How often each fused group runs in one run of a module, found with no data."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from typing import Any

from autotune.compiler.errors import Error
from autotune.compiler.graph import ir
from autotune.compiler.graph.building import SMALL
from autotune.compiler.graph.interpreter import Interpreter
from autotune.compiler.ir.dtypes import ArrayType
from autotune.compiler.ir.extents import typical

GUESSED_ITERATIONS = 16  # of a loop whose trip count depends on data
MAX_BRANCHES = 20_000  # counting stops after this many, when the proportions are known


def count_calls(module: ir.Module) -> dict[ir.Let, int]:
    """Loop counters are followed. A group that this run would not reach counts once."""
    counting = _Counting(module)
    with suppress(_EnoughError):
        counting.run(*(_unknown(parameter.type) for parameter in module.main.parameters))
    lets = (let for function in module.functions for let in ir.lets(function.body))
    return {let: counting.calls[let.var] or 1 for let in lets if isinstance(let.value, ir.Fused)}


class _EnoughError(Exception):
    pass


class _Counting(Interpreter):
    """An interpreter in which an array is None if it is large, or depends on an input."""

    def __init__(self, module: ir.Module) -> None:
        super().__init__(module)
        self.calls, self._guesses, self._branches = Counter[ir.Var](), Counter[ir.Var](), 0
        self._exact = Interpreter(module)

    def is_true(self, condition: Any, let: ir.Let) -> bool:
        self._branches += 1
        if self._branches > MAX_BRANCHES:
            raise _EnoughError
        if condition is not None:
            return super().is_true(condition, let)
        self._guesses[let.var] += 1
        return self._guesses[let.var] % (GUESSED_ITERATIONS + 1) != 0

    def trip_count(self, count: int) -> int:
        return min(typical(count), MAX_BRANCHES)

    def stacked(self, rows: list[Any], array: ArrayType) -> None:
        return None

    def compute(self, let: ir.Let, args: list[Any]) -> Any:
        self.calls[let.var] += 1
        small = isinstance(let.var.type, ArrayType) and let.var.type.largest.elements <= SMALL
        if small and all(arg is not None for arg in args) and not _is_dynamic(let):
            with suppress(Error):
                return self._exact.compute(let, args)
        return _unknown(let.var.type)


def _is_dynamic(let: ir.Let) -> bool:
    return isinstance(let.value, ir.Fused) and bool(ir.symbols(let.value.function))


def _unknown(own: ir.Type) -> Any:
    return tuple(map(_unknown, own.items)) if isinstance(own, ir.TupleType) else None
