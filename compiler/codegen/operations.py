"""What each primitive operation means in LLVM IR, for scalars and vectors alike."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from llvmlite import ir

from autotune.compiler.ir.dtypes import DType

Value = Any  # llvmlite has no annotations

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
POINTER = ir.PointerType()

# The builder's method for floats, and for integers and bools. Integers divide as unsigned.
_BINARY = {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "div": ("fdiv", "udiv"),
    "and": ("", "and_"),
    "or": ("", "or_"),
    "xor": ("", "xor"),
    "shift_left": ("", "shl"),
}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_FLOAT_INTRINSICS = {
    "sqrt": "sqrt", "abs": "fabs", "multiply_add": "fmuladd", "fma": "fma", "trunc": "trunc",
    "floor": "floor", "ceil": "ceil", "round": "roundeven", "copysign": "copysign",
}  # fmt: skip


@cache  # llvmlite keeps the text of each object, and writing that out takes most of its time
def llvm_type(dtype: DType, lanes: int = 1) -> Value:
    """f16 and bf16 are held as their bits: they are only ever moved, shuffled and converted."""
    floats = {DType.f32: ir.FloatType(), DType.f64: ir.DoubleType(), DType.bool: I1}
    return widened(floats.get(dtype) or ir.IntType(dtype.size * 8), lanes)


@cache
def widened(element: Value, lanes: int) -> Value:
    return ir.VectorType(element, lanes) if lanes > 1 else element


def lanes_of(value: Value) -> int:
    return int(value.type.count) if isinstance(value.type, ir.VectorType) else 1


def constant(kind: Value, number: float) -> Value:
    """`number` in every lane."""
    if not isinstance(kind, ir.VectorType):
        return ir.Constant(kind, number)
    vector = ir.FormattedConstant(kind.element, f"splat ({ir.Constant(kind.element, number)})")
    vector.type = kind  # given this at first, llvmlite would write out every lane, which is slow
    return vector


@cache
def undefined(element: Value, lanes: int) -> Value:
    return widened(element, lanes)(ir.Undefined)


@cache
def lane_picks(picks: tuple[int, ...]) -> Value:
    """A shuffle's mask."""
    return ir.VectorType(I32, len(picks))(list(picks))


def packed(builder: Value, kind: Value, scalars: Iterable[Value]) -> Value:
    """A vector with these first lanes, and zero in the rest."""
    vector = kind(None)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, I32(lane))
    return vector


def call_intrinsic(builder: Value, name: str, result: Value, args: Sequence[Value]) -> Value:
    function = builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(result, [arg.type for arg in args]), name
    )
    return builder.call(function, args)


def apply(builder: Value, name: str, args: Sequence[Value], operand: DType, result: DType) -> Value:
    """The operation `name` on arguments of equal width, the last of which has dtype `operand`."""
    if name in _BINARY:
        for_floats, for_integers = _BINARY[name]
        return getattr(builder, for_floats if operand.is_float else for_integers)(*args)
    if name in _COMPARISONS:
        return _compare(builder, _COMPARISONS[name], args, operand)
    if name in _FLOAT_INTRINSICS:
        stem, lanes = _FLOAT_INTRINSICS[name], lanes_of(args[0])
        suffix = f"v{lanes}{operand.name}" if lanes > 1 else operand.name
        return call_intrinsic(builder, f"llvm.{stem}.{suffix}", args[0].type, args)
    match name:
        case "where":
            return builder.select(*args)
        case "not":
            return builder.not_(*args)
        case "neg" if operand.is_float:
            return builder.fneg(*args)
        case "neg":
            return builder.sub(args[0].type(None), *args)
        case "shift_right":
            return (builder.ashr if operand.is_signed else builder.lshr)(*args)
        case "bits":
            lanes = lanes_of(args[0]) * operand.size // result.size
            return builder.bitcast(args[0], llvm_type(result, lanes))
        case "mask":  # a bit for each lane
            return builder.bitcast(args[0], llvm_type(result))
        case "count_ones":
            return builder.ctpop(*args)
        case "pack":
            return packed(builder, llvm_type(result, len(args)), args)
        case "cast":
            return _cast(builder, args[0], operand, result)
        case "maximum" | "minimum":
            return _extreme(builder, ">" if name == "maximum" else "<", args, operand)
        case "any_lane":
            bits = builder.bitcast(args[0], ir.IntType(lanes_of(args[0])))
            return builder.icmp_unsigned("!=", bits, bits.type(0))
    raise AssertionError(f"no operation is called {name!r}")


def _compare(builder: Value, symbol: str, args: Sequence[Value], dtype: DType) -> Value:
    if dtype.is_float:  # as in IEEE 754, only "not equal" holds for a NaN
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, *args)
    return (builder.icmp_signed if dtype.is_signed else builder.icmp_unsigned)(symbol, *args)


def _extreme(builder: Value, symbol: str, args: Sequence[Value], dtype: DType) -> Value:
    # llvm.maximum also orders the two zeros, which costs x86 several more instructions.
    kept, new = args
    chosen = builder.select(_compare(builder, symbol, (new, kept), dtype), new, kept)
    if not dtype.is_float:
        return chosen
    # The select keeps an old NaN. A new one turns every bit on, and that is a NaN too.
    bits = widened(ir.IntType(dtype.size * 8), lanes_of(new))
    is_nan = builder.sext(builder.fcmp_unordered("uno", new, new), bits)
    return builder.bitcast(builder.or_(builder.bitcast(chosen, bits), is_nan), new.type)


def _cast(builder: Value, value: Value, source: DType, result: DType) -> Value:
    lanes = lanes_of(value)
    half, target = widened(ir.HalfType(), lanes), llvm_type(result, lanes)
    if source is DType.f16:
        single = builder.fpext(builder.bitcast(value, half), llvm_type(DType.f32, lanes))
        return _cast(builder, single, DType.f32, result)
    if result is DType.f16:  # through f32: from anything else, LLVM would call a helper
        single = _toward_narrow(builder, value, source)
        return builder.bitcast(builder.fptrunc(single, half), target)
    if source is DType.bf16:  # the upper half of an f32
        word = llvm_type(DType.u32, lanes)
        bits = builder.shl(builder.zext(value, word), constant(word, 16))
        return _cast(builder, builder.bitcast(bits, llvm_type(DType.f32, lanes)), DType.f32, result)
    if result is DType.bf16:
        return _round_to_bf16(builder, _toward_narrow(builder, value, source))
    if value.type == target:
        return value
    grows = result.size > source.size or source is DType.bool
    if source.is_float and result.is_float:
        convert = builder.fpext if grows else builder.fptrunc
    elif source.is_float:
        convert = builder.fptosi if result.is_signed else builder.fptoui
    elif result.is_float:
        convert = builder.sitofp if source.is_signed else builder.uitofp
    else:
        convert = (builder.sext if source.is_signed else builder.zext) if grows else builder.trunc
    return convert(value, target)


def _toward_narrow(builder: Value, value: Value, source: DType) -> Value:
    """As f32. An f64 is rounded to odd, so that rounding it again is as good as rounding once."""
    single = _cast(builder, value, source, DType.f32)
    if source is not DType.f64:
        return single
    word, back = llvm_type(DType.u32, lanes_of(value)), builder.fpext(single, value.type)
    sizes = [apply(builder, "abs", [each], source, source) for each in (back, value)]
    grew, inexact = (builder.zext(builder.fcmp_ordered(s, *sizes), word) for s in (">", "!="))
    bits = builder.or_(builder.sub(builder.bitcast(single, word), grew), inexact)
    return builder.bitcast(bits, single.type)


def _round_to_bf16(builder: Value, single: Value) -> Value:
    """To nearest, ties to even. LLVM's own conversion would call a helper that the JIT lacks."""
    word = llvm_type(DType.u32, lanes_of(single))
    bits, sixteen = builder.bitcast(single, word), constant(word, 16)
    odd = builder.and_(builder.lshr(bits, sixteen), constant(word, 1))
    rounded = builder.lshr(builder.add(builder.add(bits, constant(word, 0x7FFF)), odd), sixteen)
    is_nan = builder.fcmp_unordered("uno", single, single)
    chosen = builder.select(is_nan, constant(word, 0x7FC0), rounded)
    return builder.trunc(chosen, llvm_type(DType.bf16, lanes_of(single)))
