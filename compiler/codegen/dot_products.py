"""The instruction table's dot products as LLVM's intrinsics, on vectors of any width."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from autotune.compiler.codegen.operations import (
    I32,
    Value,
    call_intrinsic,
    constant,
    lanes_of,
    llvm_type,
    packed,
)
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.targets.dot_products import DotProduct


def call_dot_product(
    builder: Value, row: DotProduct, left: Value, right: Value, sums: Value | None = None
) -> Value:
    """A shorter vector fills the instruction's first lanes, and a longer one takes several."""
    kind = llvm_type(row.sums, lanes := lanes_of(left))
    given = (left, right, kind(None) if sums is None else sums)
    if lanes == row.lanes:
        return _call(builder, row, *given)
    parts = [
        _call(
            builder, row, *(_lanes(builder, own, range(first, first + row.lanes)) for own in given)
        )
        for first in range(0, lanes, row.lanes)
    ]
    if len(parts) == 1:
        return _lanes(builder, parts[0], range(lanes))
    each = (_lanes(builder, part, [lane]) for part in parts for lane in range(row.lanes))
    return packed(builder, kind, each)


def _call(builder: Value, row: DotProduct, left: Value, right: Value, sums: Value) -> Value:
    if row.lanes > 1:  # a GPU takes the words as they are
        element = _BFloat() if row.left is DType.bf16 else llvm_type(row.left)
        elements = ir.VectorType(element, row.lanes * row.depth)
        left, right = builder.bitcast(left, elements), builder.bitcast(right, elements)
    arguments = [{"s": sums, "l": left, "r": right}[own] for own in row.arguments]
    if row.then:
        pairs = llvm_type(row.then.left, row.lanes * row.then.depth)
        added = call_intrinsic(builder, row.intrinsic, pairs, arguments)
        return _call(builder, row.then, added, constant(pairs, 1), sums)
    found = call_intrinsic(builder, row.intrinsic, sums.type, arguments)
    return found if "s" in row.arguments else builder.add(sums, found)


def _lanes(builder: Value, value: Value, picks: Sequence[int]) -> Value:
    """These lanes of a vector or a scalar. One past the end is zero."""
    if lanes_of(value) == 1:
        value = packed(builder, ir.VectorType(value.type, 2), [value])
    if len(picks) == 1:
        return builder.extract_element(value, I32(picks[0]))
    mask = ir.VectorType(I32, len(picks))([min(pick, lanes_of(value)) for pick in picks])
    return builder.shuffle_vector(value, value.type(None), mask)


class _BFloat(ir.Type):  # type: ignore[misc]
    """LLVM's own type for bf16, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)
