"""The dtype of each operation, by NumPy's rules. An index is like a Python int."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidTypeError
from autotune.compiler.ir.dtypes import DType
from autotune.compiler.ir.extents import UnknownExtentError, is_dynamic, least, most
from autotune.compiler.ir.formula import Term, constant, walk
from autotune.compiler.ir.primitives import PRIMITIVES, Typing

_ON_BOOLS = {"add": "or", "maximum": "or", "mul": "and", "minimum": "and"}


def operation(op: str, *operands: Term) -> Term:
    """`op` on its operands, converted to one dtype."""
    primitive = PRIMITIVES[op]
    if primitive.typing is Typing.COMPARISON:
        return _compared(op, *operands)
    dtype, weak = result_dtype(operands)
    if primitive.typing is Typing.INTEGER and dtype.is_float:
        hint = "te.floor(a / b)" if op in ("floordiv", "mod") else "(a < b) & (c < d)"
        raise InvalidTypeError(f"{primitive.symbol} is for integers, not {dtype.name}. See: {hint}")
    if primitive.typing is Typing.FLOAT and not dtype.is_float:
        dtype = DType.f64
    if primitive.typing is Typing.ROUNDING and not dtype.is_float:
        return operands[0]
    if dtype is DType.bool and op not in ("and", "or", "xor", "not"):
        if op in ("sub", "neg"):
            raise InvalidTypeError("bools have no minus. Use ^ or ~, or astype('i32') first.")
        op, dtype = (_ON_BOOLS[op], dtype) if op in _ON_BOOLS else (op, DType.i8)
    return Term(op, tuple(convert(operand, dtype) for operand in operands), dtype, weak=weak)


def _compared(op: str, left: Term, right: Term) -> Term:
    dtype, _ = common(operands := (left, right))
    dtype = DType.i8 if dtype is DType.bool else dtype
    plain = Term(op, tuple(convert(operand, dtype) for operand in operands), DType.bool)
    if dtype.is_float and not (left.dtype.is_float or right.dtype.is_float):
        # A u64 and a signed integer, which f64 cannot hold. A negative one is less than any u64.
        below = [_compared("lt", operand, literal(0)) for operand in operands]
        unsigned = Term(op, tuple(convert(operand, DType.u64) for operand in operands), DType.bool)
        signs = _compared(op, *below[::-1])
        return choice(operation("or", *below), signs, unsigned).hashed_as(plain)
    if dtype.is_narrow and any(_may_round(t, dtype) for t in operands if t.weak):
        # As in NumPy, the number takes the array's dtype. The other side is rounded to match.
        return Term(op, tuple(narrowed(t, dtype) for t in operands), DType.bool).hashed_as(plain)
    return plain


def _may_round(number: Term, dtype: DType) -> bool:
    """Infinity counts, since a comparison with it asks whether a value overflows the dtype."""
    held = narrowed(number, dtype)
    return held.op != "const" or held.detail != number.detail or math.isinf(held.detail)


def narrowed(term: Term, dtype: DType) -> Term:
    """`term`, rounded once to f16 or bf16."""
    if term.op == "const":
        with np.errstate(over="ignore"):
            return constant(float(np.array(float(term.detail)).astype(dtype.numpy)), dtype)
    return Term("narrow", (term if term.dtype.is_float else convert(term, DType.f64),), dtype)


def choice(condition: Term, then: Term, otherwise: Term) -> Term:
    dtype, weak = result_dtype([then, otherwise])
    args = (convert(condition, DType.bool), convert(then, dtype), convert(otherwise, dtype))
    return Term("where", args, dtype, weak=weak)


def convert(term: Term, dtype: DType) -> Term:
    """`term` as another dtype. To f16 or bf16, it is only rounded to f32."""
    if term.dtype is dtype:
        return term
    if term.op == "const" and (dtype.is_float or not term.dtype.is_float):
        with np.errstate(over="ignore"):
            held = bool if dtype is DType.bool else dtype.computed.numpy
            return constant(np.array(term.detail).astype(held).item(), dtype)
    return Term("convert", (term,), dtype)


def result_dtype(terms: Sequence[Term]) -> tuple[DType, bool]:
    """As `common`, but an integer scalar of NumPy's keeps its own dtype beside an integer array."""
    dtype, weak = common(terms)
    if weak or dtype.is_float:
        return dtype, weak
    _refuse_widening_by_size(terms)
    own = [constant(0, DType.named(t.name)) if t.op == "const" and t.name else t for t in terms]
    return common(own)


def _refuse_widening_by_size(terms: Sequence[Term]) -> None:
    """An index widens an integer array only if it does not fit, which every size must agree on."""
    own = reduce(_promoted, (term.dtype for term in terms if not term.weak))
    for term in (term for term in terms if term.weak and own is not DType.bool):
        if own.lowest <= term.bounds[0] and term.bounds[1] <= own.highest:
            continue
        low, high = term.reach
        sized = [
            t.detail for t in walk([term]) if t.op in ("axis", "extent") and is_dynamic(t.detail)
        ]
        never_fits = most(low) < own.lowest or least(high) > own.highest
        if sized and not (never_fits and (is_dynamic(low) or is_dynamic(high))):
            need = f"whether the result is {own.name} or i64, unless you use astype, depends on"
            raise UnknownExtentError.of(sized[0], f"{need} {sized[0]}")


def common(terms: Sequence[Term]) -> tuple[DType, bool]:
    """The dtype that these terms are promoted to, and whether it is weak."""
    strong, weak = [t.dtype for t in terms if not t.weak], [t for t in terms if t.weak]
    dtype = reduce(_promoted, strong or [DType.i64])
    if any(term.dtype.is_float for term in weak):
        return dtype if dtype.is_float else DType.f64, not strong
    fits = all(dtype.lowest <= t.bounds[0] and t.bounds[1] <= dtype.highest for t in weak)
    if weak and (dtype is DType.bool or not fits):
        dtype = _promoted(dtype, DType.i64)
    return dtype, not strong


def _promoted(one: DType, other: DType) -> DType:
    pair = {one, other}
    if len(pair) == 1 or pair == {DType.f16, DType.bf16}:
        return one if one is other else DType.f32
    known = (DType.f16 if dtype is DType.bf16 else dtype for dtype in pair)
    result = DType.named(np.promote_types(*(dtype.numpy for dtype in known)).name)
    return DType.bf16 if result is DType.f16 and DType.bf16 in pair else result


def literal(number: Any) -> Term:
    """A Python or NumPy number as a term. So is a dynamic extent."""
    if is_dynamic(number):
        return Term("extent", (), DType.i64, number, weak=True)
    if isinstance(number, bool | np.bool):
        return constant(bool(number), DType.bool)
    if isinstance(number, float):  # NumPy's f64 too, so that `x / np.sqrt(n)` stays in f32
        return constant(float(number), DType.f64, weak=True)
    if isinstance(number, np.generic) and number.dtype.name in ("float16", "bfloat16", "float32"):
        return constant(float(number), DType.named(number.dtype.name))
    whole = operator.index(number) if isinstance(number, int | np.integer) else math.nan
    if -(2**63) <= whole < 2**64:
        own = number.dtype.name if isinstance(number, np.integer) else None
        signed = whole < 2**63
        return Term("const", (), DType.i64 if signed else DType.u64, whole, weak=signed, name=own)
    what = "a NumPy array. See te.asarray" if isinstance(number, np.ndarray) else repr(number)
    raise InvalidTypeError(
        f"a definition computes with its arguments and with numbers of up to 64 bits, not {what}."
    )


def dtype_of(spelling: Any) -> DType:
    """Our name for a dtype, NumPy's, or a NumPy dtype."""
    return DType.named(spelling if isinstance(spelling, str) else np.dtype(spelling).name)
