"""`Quantized`, a node of f32 that is held as integers, and the operators that can keep it so."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.compiler.errors import InvalidValueError
from autotune.compiler.frontend.shapes import runs
from autotune.compiler.graph import ir
from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import maths, shapes
from autotune.compiler.graph.quantization import packing, products
from autotune.compiler.graph.quantization.encoding import Encoding, is_zero, symmetric
from autotune.compiler.ir.dtypes import ArrayType, DType
from autotune.compiler.ir.extents import is_one

BIAS_TOLERANCE = 1e-5  # a converter rounds the product of two scales, which a bias should have
Ends = tuple[float, float]
_UNLIMITED = (-math.inf, math.inf)


class Quantized(Node):
    """Any operator takes it. One with no rule here gets its own copy of the dequantising steps."""

    def __init__(
        self, stored: Node, encoding: Encoding, ends: Ends = _UNLIMITED, largest: float = math.inf
    ) -> None:
        """Its values are clipped to `ends`. For a product, `largest` bounds `stored - zero`."""
        if stored.dtype.is_float or stored.dtype is DType.bool:
            raise InvalidValueError(f"quantised values are integers, not {stored.type}")
        self.builder, self.narrow = stored.builder, None
        self._folded: Node | None = None
        self.stored, self.encoding, self.ends, self.largest = stored, encoding, ends, largest

    @property
    def type(self) -> ArrayType:
        return ArrayType(DType.f32, self.stored.shape)

    @property
    def is_constant(self) -> bool:
        return self.stored.is_constant and self.encoding.is_constant and super().is_constant

    @property
    def atom(self) -> ir.Atom:
        return self.dequantized().atom

    @property
    def key(self) -> object:
        return self

    def dequantized(self) -> Node:
        if self._folded:
            return self._folded
        found = self.encoding.centred(self.stored) * self.encoding.unblocked(self.shape).scale
        found = found if self.ends == _UNLIMITED else maths.clip(found, *self.ends)
        self._folded = found if found.is_constant else None
        return found

    def astype(self, dtype: DType) -> Node:
        return self if dtype is DType.f32 else self.dequantized().astype(dtype)

    def overridden(self, name: str, args: Sequence[Node], options: dict[str, Any]) -> Node | None:
        if name in RULES and (found := RULES[name](name, *args, **options)):
            return found
        reals = (arg.dequantized() if isinstance(arg, Quantized) else arg for arg in args)
        return self.builder.apply(name, *reals, **options)

    def like(self, stored: Node, encoding: Encoding | None = None) -> Quantized:
        return Quantized(stored, encoding or self.encoding, self.ends, self.largest)


def quantized(x: Node, encoding: Encoding, dtype: DType, ends: Ends | None = None) -> Quantized:
    """Round to the nearest step, with ties to even, and saturate: at `ends`, or at the dtype's."""
    own = encoding.unblocked(x.shape)
    if own.scale.is_constant and not own.scale.value.all():
        raise InvalidValueError("it quantises with a scale of 0")
    low, high = ends or (dtype.lowest, dtype.highest)
    if isinstance(x, Quantized) and own.is_constant and own.is_uniform and own.scale.value > 0:
        edges = np.rint(np.array(x.ends, "f4") / own.scale.value) + own.zero.value
        low, high = np.clip(edges, low, high).tolist()
        if x.encoding.same_as(encoding) and x.stored.dtype is dtype:
            return Quantized(_clipped(x.stored, dtype, int(low), int(high)), encoding)
        steps = x.encoding.centred(x.stored) * (x.encoding.unblocked(x.shape).scale / own.scale)
    else:
        steps = x.astype(DType.f32) / own.scale
    if own.zero.is_constant and not own.zero.rank and dtype.size <= 2:
        limits = {"zero": int(own.zero.value), "low": int(low), "high": int(high)}
        return Quantized(steps.apply("quantize", **limits, dtype=dtype), encoding)
    whole = steps.apply("round")
    whole = whole if is_zero(own.zero) else whole + own.zero.astype(DType.f32)
    return Quantized(_clipped(whole, dtype, low, high).astype(dtype), encoding)


def by_blocks_of_bytes(x: Node, weight: Quantized) -> Node:
    """`x @ weight`, with `x` quantised to i8 for each block of the weight's rows."""
    if not (bits := packing.bits_of(weight.stored, weight.encoding)):
        return x.apply("matmul", weight)
    packed = packing.Packed(weight.stored, weight.encoding, bits)
    encoding = symmetric(blocks := packed.in_blocks(x), [2])
    return packed.times_bytes(x, quantized(blocks, encoding, DType.i8).stored, encoding.scale)


def _clipped(x: Node, dtype: DType, low: float, high: float) -> Node:
    return x if (low, high) == (dtype.lowest, dtype.highest) else maths.clip(x, low, high)


def _is_plain(x: Node, *summed: int) -> bool:
    """Whether an integer kernel can take it as it is stored."""
    if not isinstance(x, Quantized) or x.ends != _UNLIMITED or x.encoding.block:
        return False
    return x.stored.dtype.size <= 2 and x.rank > 1 and not x.encoding.varies_along(*summed)


def _sums(product: products.Product, scale: Node) -> Quantized | None:
    """None if the sums may not fit in 32 bits. The product is then one of floats."""
    scale, zero = (
        shapes.with_rank(own, product.sums.rank) if own.rank else own
        for own in (scale, product.zero)
    )
    found = Quantized(product.sums, Encoding(scale, zero), largest=product.largest)
    return found if product.largest <= DType.i32.highest else None


def _matmul(_: str, a: Any, b: Any) -> Node | None:
    if not isinstance(b, Quantized) or b.ends != _UNLIMITED or a.dtype is not DType.f32:
        return None
    bits, is_plain = packing.bits_of(b.stored, b.encoding), _is_plain(a, -1)
    takes_bytes = is_plain and a.stored.dtype.size == 1 and (bits == 4 or b.encoding.block)
    if bits and takes_bytes and (b.encoding.block or b.shape[1] >= packing.PANEL):
        return _bytes_by_packed(a, packing.Packed(b.stored, b.encoding, bits))
    if is_plain and _is_plain(b, -2):
        product = products.matmul(a.stored, a.encoding.zero, b.stored, b.encoding.zero)
        if found := _sums(product, a.encoding.scale * b.encoding.scale):
            return found
    return packing.Packed(b.stored, b.encoding, bits).times_floats(a) if bits else None


def _bytes_by_packed(a: Quantized, packed: packing.Packed) -> Node:
    """The zero point of `a` comes out as a multiple of the weights' sums."""
    shift = 0 if a.stored.dtype.is_signed else int(DType.i8.lowest)
    signed = (a.stored.astype(DType.i32) + shift).astype(DType.i8) if shift else a.stored
    found = packed.times_bytes(a, packed.in_blocks(signed), a.builder.constant([[1]], DType.f32))
    if not is_zero(zero := a.encoding.zero + shift):
        found -= zero.astype(DType.f32) * a.builder.constant(packed.column_sums())
    return found * a.encoding.scale


def _conv(_: str, x: Any, weight: Any, **options: Any) -> Node | None:
    if not all(_is_plain(own, *range(1, own.rank)) for own in (x, weight)):
        return None
    left, right = x.encoding, weight.encoding
    product = products.conv(x.stored, left.zero, weight.stored, right.zero, **options)
    scale = (
        products.along_channels(right.scale, options["layout"]) if right.scale.rank else right.scale
    )
    return _sums(product, left.scale * scale)


def _add(_: str, *operands: Any) -> Node | None:
    """A bias in the steps of a product's sums joins their zero point."""
    if not all(isinstance(own, Quantized) and own.ends == _UNLIMITED for own in operands):
        return None
    sums, bias = sorted(operands, key=lambda own: own.largest)
    own, theirs = sums.encoding, bias.encoding
    is_known = bias.stored.is_constant and theirs.is_constant and own.scale.is_constant
    if not is_known or theirs.block or bias.rank > sums.rank or not bias.type.elements:
        return None
    values = bias.stored.value.astype(np.int64) - theirs.zero.value
    largest = sums.largest + float(np.abs(values).max())
    fits = all(
        is_one(n) or n == m for n, m in zip(bias.shape[::-1], sums.shape[::-1], strict=False)
    )
    is_alike = np.allclose(theirs.scale.value, own.scale.value, rtol=BIAS_TOLERANCE, atol=0)
    if not (fits and is_alike and largest <= DType.i32.highest):
        return None
    each = values.reshape((1,) * (sums.rank - bias.rank) + bias.shape).astype(np.int32)
    zero = own.zero - sums.builder.constant(each)
    return Quantized(sums.stored, replace(own, zero=zero), largest=largest)


def _clip(_: str, x: Node, *limits: Node) -> Node | None:
    if not (isinstance(x, Quantized) and all(n.is_constant and not n.rank for n in limits)):
        return None
    low, high = (float(own.value) for own in limits) if limits else (0.0, math.inf)
    if not low <= high:
        return None
    ends = np.clip(x.ends, low, high).tolist()
    return Quantized(x.stored, x.encoding, (ends[0], ends[1]), x.largest)


def _reshape(name: str, x: Quantized, shape: tuple[int, ...]) -> Node | None:
    """Joining axes repeats the parameters along them, which only a constant's are worth."""
    encoding, every = x.encoding, [*runs(x.shape, shape)]
    varying = [(old, new) for old, new in every if encoding.varies_along(*old)]
    whole = {old[0]: new[0] for old, new in varying if len(old) == len(new) == 1}
    if encoding.block and encoding.block[0] not in whole:
        return None
    if not (x.type.elements and (x.stored.is_constant or all(not old[1:] for old, _ in varying))):
        return None

    def reshaped(own: Node) -> Node:
        before, after = [*own.shape], [1] * len(shape)
        for old, new in (run for run in varying if run[0][0] not in whole):
            before[old[0] : old[-1] + 1] = x.shape[old[0] : old[-1] + 1]
            after[new[0] : new[-1] + 1] = shape[new[0] : new[-1] + 1]
        for axis, place in whole.items():
            after[place] = own.shape[axis]
        return own.broadcast(*before).reshape(*after)

    block = encoding.block and (whole[encoding.block[0]], encoding.block[1])
    return x.like(x.stored.apply(name, shape=shape), replace(encoding.moved(reshaped), block=block))


def _slice(name: str, x: Quantized, walks: tuple[Any, ...]) -> Node | None:
    def sliced(own: Node) -> Node:
        pairs = zip(own.shape, walks, strict=True)
        return own.apply(name, walks=tuple(range(1) if is_one(n) else walk for n, walk in pairs))

    return (
        None
        if x.encoding.block
        else x.like(x.stored.apply(name, walks=walks), x.encoding.moved(sliced))
    )


def _transpose(_: str, x: Quantized, order: tuple[int, ...]) -> Node:
    encoding = x.encoding.moved(lambda own: own.transpose(*order))
    block = encoding.block and (order.index(encoding.block[0]), encoding.block[1])
    return x.like(x.stored.transpose(*order), replace(encoding, block=block))


def _gather(name: str, x: Quantized, *indices: Node, axis: int, checked: bool) -> Node | None:
    """A table's rows are looked up first, and so only those are dequantised."""
    block, end = x.encoding.block, axis + len(indices)
    if block and axis <= block[0] < end:
        return None
    stored = x.stored.apply(name, *indices, axis=axis, checked=checked)
    added = stored.rank - x.rank

    def looked_up(own: Node) -> Node:
        if all(map(is_one, own.shape[axis:end])):
            return own.reshape(*own.shape[:axis], *[1] * (len(indices) + added), *own.shape[end:])
        return own.apply(name, *indices, axis=axis, checked=False)

    block = block and (block[0] + (added if block[0] >= end else 0), block[1])
    return x.like(stored, replace(x.encoding.moved(looked_up), block=block))


def _selecting(name: str, *operands: Any, **options: Any) -> Node | None:
    """For an operator whose results are among the elements of operands with one encoding."""
    first, *others = operands
    if not all(isinstance(x, Quantized) and x.encoding.is_uniform for x in operands):
        return None
    kind, encoding = (first.stored.dtype, first.ends), first.encoding
    if any((x.stored.dtype, x.ends) != kind or not x.encoding.same_as(encoding) for x in others):
        return None
    is_rising = encoding.scale.is_constant and encoding.scale.value > 0
    if name in ("max_pool", "max", "min") and not is_rising:
        return None
    if name == "pad":
        if options["fill"] or not encoding.zero.is_constant or first.ends != _UNLIMITED:
            return None
        options["fill"] = int(encoding.zero.value)
    found: Node = first.like(first.builder.apply(name, *(x.stored for x in operands), **options))
    return found


RULES: dict[str, Callable[..., Node | None]] = {
    "matmul": _matmul,
    "conv": _conv,
    "add": _add,
    "relu": _clip,
    "clip": _clip,
    "reshape": _reshape,
    "transpose": _transpose,
    "gather": _gather,
    "slice": _slice,
    **dict.fromkeys(("broadcast", "pad", "concatenate"), _selecting),
    **dict.fromkeys(("max_pool", "max", "min"), _selecting),
}
