"""The instruction table's dot products: `sums += left[0] * right[0] + left[1] * right[1] + ...`.

Each lane of a vector has one 32-bit sum, and a 32-bit word of each operand's elements.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from autotune.compiler.ir.dtypes import Array, DType

WORD_BYTES = 4


@dataclass(frozen=True)
class DotProduct:
    mnemonic: str  # the same for every width, and so what a config holds
    lanes: int
    left: DType
    right: DType
    intrinsic: str  # LLVM's name
    feature: str  # what a target's `features` must have
    # The order of the intrinsic's arguments: sums, left and right. With no sums, an add follows.
    arguments: str = "slr"
    # The intrinsic adds pairs of products in 16 bits, with saturation. This row adds up the pairs.
    then: DotProduct | None = None

    @property
    def name(self) -> str:
        return f"{self.mnemonic}.{self.lanes * WORD_BYTES * 8}" if self.lanes > 1 else self.mnemonic

    @property
    def depth(self) -> int:
        """How many products it adds to each sum."""
        return WORD_BYTES // self.left.size

    @property
    def sums(self) -> DType:
        return DType.f32 if self.left.is_float else DType.i32

    @property
    def largest_product(self) -> float:
        """The magnitude up to which it is exact."""
        return self.then.left.highest // 2 if self.then else math.inf

    @property
    def operations(self) -> int:
        """The machine instructions that it takes."""
        return 1 + (self.then.operations if self.then else 0 if "s" in self.arguments else 1)

    def numpy(self, left: Array, right: Array, sums: Array | int = 0) -> Array:
        """On arrays of words. Integer sums wrap around."""
        wide = np.float64 if self.left.is_float else np.int64
        one, other = (
            np.ascontiguousarray(words)[..., None].view(dtype.numpy).astype(wide)
            for words, dtype in ((left, self.left), (right, self.right))
        )
        products = one * other
        if self.then:
            ends = self.then.left.lowest, self.then.left.highest
            products = np.clip(products[..., ::2] + products[..., 1::2], *ends)
        return np.asarray(sums + products.sum(-1)).astype(self.sums.numpy)


def _without_vnni(lanes: int, feature: str, words: str, pairs: str) -> tuple[DotProduct, ...]:
    x86 = "llvm.x86.{}".format
    exact = DotProduct("vpmaddwd", lanes, DType.i16, DType.i16, x86(words), feature, "lr")
    return exact, DotProduct(
        "vpmaddubsw", lanes, DType.u8, DType.i8, x86(pairs), feature, "lr", exact
    )


def _vnni(lanes: int, feature: str) -> tuple[DotProduct, ...]:
    kinds = {"vpdpbusd": (DType.u8, DType.i8), "vpdpwssd": (DType.i16, DType.i16)}
    return tuple(
        DotProduct(name, lanes, *dtypes, f"llvm.x86.avx512.{name}.{lanes * 32}", feature)
        for name, dtypes in kinds.items()
    )


def _neon(name: str, left: DType, right: DType, feature: str) -> DotProduct:
    return DotProduct(name, 4, left, right, f"llvm.aarch64.neon.{name}.v4i32.v16i8", feature)


def _dp4a(left: str, right: str) -> DotProduct:
    name, intrinsic = f"dp4a.{left}32.{right}32", f"llvm.nvvm.idp4a.{left}.{right}"
    dtypes = {"s": DType.i8, "u": DType.u8}
    return DotProduct(name, 1, dtypes[left], dtypes[right], intrinsic, "sm_75", "lrs")


_BF16 = (DType.bf16, DType.bf16, "llvm.x86.avx512bf16.dpbf16ps.512", "avx512bf16")
_ROWS = (
    *_without_vnni(4, "ssse3", "sse2.pmadd.wd", "ssse3.pmadd.ub.sw.128"),
    *_without_vnni(8, "avx2", "avx2.pmadd.wd", "avx2.pmadd.ub.sw"),
    *_without_vnni(16, "avx512bw", "avx512.pmaddw.d.512", "avx512.pmaddubs.w.512"),
    *_vnni(8, "avxvnni"),
    *_vnni(16, "avx512vnni"),
    DotProduct("vdpbf16ps", 16, *_BF16),
    _neon("sdot", DType.i8, DType.i8, "dotprod"),
    _neon("udot", DType.u8, DType.u8, "dotprod"),
    _neon("usdot", DType.u8, DType.i8, "i8mm"),
    *(_dp4a(left, right) for left in "su" for right in "su"),
)
DOT_PRODUCTS = {row.name: row for row in _ROWS}
