"""The instructions that a loop can be tensorized with, one row of data for each.

Each computes a small matrix product, `sums[m, n] += left[m, k] * right[k, n]`. For integers, an
element is a word, and `*` is one of the rows in `dot_products`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from autotune.compiler.ir.dtypes import Array, DType
from autotune.compiler.targets.dot_products import DOT_PRODUCTS, DotProduct


class Digit(NamedTuple):
    """One digit of the number of a thread or a lane, and how far it moves along an axis."""

    axis: str  # m, n or k
    extent: int
    stride: int


@dataclass(frozen=True)
class Fragment:
    """Which elements of a matrix each thread holds in its lanes. The last digit counts fastest."""

    dtype: DType
    register: tuple[DType, int]  # the dtype and lanes of each of the intrinsic's arguments
    lanes: tuple[Digit, ...]
    threads: tuple[Digit, ...] = ()  # none if one thread holds it all
    conversion: str = "cast"  # the primitive that makes a factor of an element

    @property
    def size(self) -> int:
        return math.prod(digit.extent for digit in self.lanes)


def offsets(digits: tuple[Digit, ...], axis: str) -> list[int]:
    """For each number that the digits count through, how far it lies along the axis."""
    steps = ([n * d.stride * (d.axis == axis) for n in range(d.extent)] for d in digits)
    return [*map(sum, product(*steps))]


@dataclass(frozen=True)
class Instruction:
    name: str
    shape: tuple[int, int, int]  # m, n, k
    left: Fragment
    right: Fragment
    sums: Fragment
    intrinsic: str  # LLVM's name
    feature: str  # what a target's `features` must have
    dot_product: DotProduct | None = None  # what multiplies two elements, if those are words

    def numpy(self, left: Array, right: Array, sums: Array) -> Array:
        """On whole matrices."""
        if not self.dot_product:
            return np.asarray(sums + left.astype(np.float64) @ right.astype(np.float64))
        products = self.dot_product.numpy(left[..., None], right[..., None, :, :])
        return np.asarray(sums + products.sum(-2, products.dtype))

    @property
    def factors(self) -> tuple[DType, DType]:
        """The dtypes of the numbers that it multiplies."""
        own = self.dot_product
        return (own.left, own.right) if own else (self.left.dtype, self.right.dtype)

    @property
    def depth(self) -> int:
        """How many products of elements it adds to each sum."""
        return self.shape[2]

    @cached_property
    def warp(self) -> tuple[int, int]:
        """The rows and the columns of the threads that share the sums."""
        rows, columns = (len({*offsets(self.sums.threads, axis)}) for axis in "mn")
        return rows, columns

    @property
    def thread_tile(self) -> tuple[int, int]:
        """The rows and the columns of the sums that one thread holds."""
        return self.shape[0] // self.warp[0], self.shape[1] // self.warp[1]


def _mma(
    kind: str, dtype: DType, register: tuple[DType, int], suffix: str, conversion: str = "cast"
) -> Instruction:
    """`mma.sync`, with the fragments of NVIDIA's PTX manual."""
    word = 4 // dtype.size  # elements in a register
    halves, elements, quad = Digit("k", 2, 4 * word), Digit("k", word, 1), Digit("k", 4, word)
    rows, lower, depth = Digit("m", 8, 1), Digit("m", 2, 8), 8 * word
    return Instruction(
        f"mma.m16n8k{depth}.{kind}",
        (16, 8, depth),
        Fragment(dtype, register, (halves, lower, elements), (rows, quad), conversion),
        Fragment(dtype, register, (halves, elements), (Digit("n", 8, 1), quad), conversion),
        Fragment(DType.f32, (DType.f32, 1), (lower, Digit("n", 2, 1)), (rows, Digit("n", 4, 2))),
        f"llvm.nvvm.mma.m16n8k{depth}.row.col.{suffix}",
        "sm_80",
    )


def _integer_mma(left: str, right: str) -> Instruction:
    """Its words lie in the threads as TF32's elements do."""
    suffix = f"{left}8" if left == right else f"{left}8.{right}8"
    like = _mma(suffix, DType.u32, (DType.i32, 1), suffix)
    return replace(
        like,
        name=f"mma.m16n8k32.{left}8.{right}8",
        sums=replace(like.sums, dtype=DType.i32, register=(DType.i32, 1)),
        intrinsic=f"llvm.nvvm.mma.m16n8k32.row.col.{suffix}",
        dot_product=DOT_PRODUCTS[f"dp4a.{left}32.{right}32"],
    )


_ROWS = (
    _mma("f16", DType.f16, (DType.f16, 2), "f32.f32"),
    _mma("bf16", DType.bf16, (DType.i32, 1), "bf16"),
    _mma("tf32", DType.f32, (DType.i32, 1), "tf32", conversion="tf32"),
    *(_integer_mma(left, right) for left in "su" for right in "su"),
)
INSTRUCTIONS = {row.name: row for row in _ROWS}


def instructions_for(left: DType, right: DType) -> list[Instruction]:
    """The rows that multiply numbers of these dtypes, on any target."""
    return [row for row in _ROWS if row.factors == (left, right)]
