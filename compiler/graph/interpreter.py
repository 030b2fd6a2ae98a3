"""Runs the graph IR with NumPy."""

from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.graph import ir
from autotune.compiler.graph.control_flow import ControlFlow
from autotune.compiler.graph.operators import evaluate
from autotune.compiler.ir.dtypes import ArrayType


class Interpreter(ControlFlow):
    def constant(self, constant: ir.Constant) -> Any:
        return constant.value

    def is_true(self, condition: Any, let: ir.Let) -> bool:
        return bool(condition.item())

    def trip_count(self, count: int) -> int:
        return count

    def stacked(self, rows: list[Any], array: ArrayType) -> Any:
        return np.array(rows, array.dtype.numpy).reshape(array.shape)

    def compute(self, let: ir.Let, args: list[Any]) -> Any:
        if isinstance(value := let.value, ir.Fused):
            return self.call(value.function, args)
        if not isinstance(value, ir.Apply):
            raise InvalidValueError(f"cannot run {let.label}: it is not supported.")
        return evaluate(value.operator, args, value.options, let.var.type)
