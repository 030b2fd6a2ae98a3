"""Matrix products whose constant weights stay packed, with a scale for each block of a column.

The weights are laid out in panels of columns, so that a kernel reads them as one stream and a
vector's lanes are columns. The rows and the columns are padded to whole blocks and panels.
"""

from __future__ import annotations

import numpy as np

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.composites import rows, shapes
from autotune.compiler.graph.quantization.encoding import Encoding
from autotune.compiler.ir.dtypes import Array, DType
from autotune.compiler.ir.integers import ceil_div
from autotune.compiler.targets.dot_products import WORD_BYTES

PANEL = 32  # columns: four vectors of AVX2, or two of AVX-512
WORD_FIELDS = 8  # of 4 bits; a block is a whole number of words


def unpacked(raw: Array, bits: int, *, signed: bool = False) -> Array:
    """A byte for each field of a file's bytes, which have their first field in the lowest bits."""
    at_top = (raw << 8 - bits - shift for shift in range(0, 8, bits))
    fields = np.stack([own.view(np.int8 if signed else np.uint8) >> 8 - bits for own in at_top], -1)
    return fields.reshape(*raw.shape[:-1], -1)


def bits_of(stored: Node, encoding: Encoding) -> int | None:
    """The bits that each weight takes when packed: 4 or 8, or None if they cannot be packed."""
    is_matrix = stored.rank == 2 and stored.is_constant and stored.type.elements
    if not (is_matrix and encoding.is_constant):
        return None
    axis, size = encoding.block or (0, 0)
    if axis or size % WORD_FIELDS or (encoding.varies_along(0) and not size):
        return None
    low, high = _ends(stored, encoding)
    return next((bits for bits in (4, 8) if high - low < 2**bits), None)


def _ends(stored: Node, encoding: Encoding) -> tuple[int, int]:
    ends = [int(end(own.value)) for own in (stored, encoding.zero) for end in (np.min, np.max)]
    return min(ends), max(ends)


class Packed:
    """A matrix of weights, as unsigned fields in `[panel, block, row of the block, column]`."""

    def __init__(self, stored: Node, encoding: Encoding, bits: int) -> None:
        self._builder, self._bits = stored.builder, bits
        self._depth, self._columns = stored.shape
        whole = ceil_div(self._depth, WORD_FIELDS) * WORD_FIELDS
        self.size = encoding.block[1] if encoding.block else whole
        self.blocks, self._panels = ceil_div(self._depth, self.size), ceil_div(self._columns, PANEL)
        values, zero, middle = stored.value, encoding.zero.value, 2 ** (bits - 1)
        low, high = _ends(stored, encoding)
        is_middle = not zero.ndim and -middle <= low - zero and high - zero < middle
        base = int(zero) - middle if is_middle else low
        self._fields = self._in_panels((values.astype(np.int32) - base).astype(np.uint8), self.size)
        each = (encoding.scale.value, *([] if is_middle else [(zero - base).astype(np.uint8)]))
        self._parameters = [
            self._builder.constant(self._in_panels(own, 1)[:, :, 0])
            for own in (np.broadcast_to(own, (self.blocks, self._columns)) for own in each)
        ]

    def times_floats(self, x: Node) -> Node:
        """`x @ weights`, in f32."""
        count = 8 * WORD_BYTES // self._bits
        fields = self._fields.reshape(self._panels, self.blocks, -1, count, PANEL)
        words = self._builder.constant(self._joined(fields, np.uint32).view(np.int32))
        left = self.in_blocks(x).reshape(-1, self.blocks, self.size // count, count)
        return self._shaped(
            left.apply("unpacking_matmul", words, *self._parameters, bits=self._bits), x
        )

    def times_bytes(self, x: Node, blocks: Node, steps: Node) -> Node:
        """`x @ weights`, where `blocks` is `in_blocks(x)` as i8, and `steps` has their scales."""
        count = 8 // self._bits
        fields = self._fields.reshape(self._panels, self.blocks, -1, count, WORD_BYTES, PANEL)
        by_column = self._joined(fields, np.uint8).swapaxes(-1, -2)
        packed = self._builder.constant(by_column.reshape(*by_column.shape[:3], -1))
        sums = rows.reduce("sum", blocks.astype(DType.f32), [2], keepdims=False)
        left = blocks.reshape(-1, self.blocks, self.size // count // WORD_BYTES, count, WORD_BYTES)
        others = (sums, steps.reshape(-1, steps.shape[1]).broadcast(*sums.shape), packed)
        return self._shaped(
            left.apply("block_matmul", *others, *self._parameters, bits=self._bits), x
        )

    def column_sums(self) -> Array:
        """Of the dequantised weights."""
        scales, *zeros = (own.value for own in self._parameters)
        counts = np.minimum(self._depth - np.arange(self.blocks) * self.size, self.size)[:, None]
        zero = zeros[0] if zeros else 2 ** (self._bits - 1)
        each = (self._fields.sum(2, np.float64) - counts * zero) * scales
        return np.asarray(each.sum(1).reshape(-1)[: self._columns], np.float32)

    def in_blocks(self, x: Node) -> Node:
        """The left operand as `[row, block, place in the block]`."""
        margins = [(0, 0), (0, self.blocks * self.size - self._depth)]
        flat = shapes.padded(x.reshape(-1, self._depth), margins)
        return flat.reshape(-1, self.blocks, self.size)

    def _in_panels(self, matrix: Array, size: int) -> Array:
        rows, columns = self.blocks * size - len(matrix), self._panels * PANEL - self._columns
        whole = np.pad(matrix, [(0, rows), (0, columns)]) if rows or columns else matrix
        return whole.reshape(self.blocks, size, self._panels, PANEL).transpose(2, 0, 1, 3)

    def _joined(self, fields: Array, dtype: type) -> Array:
        """Each run of fields along axis 3 as one integer, with the first in its lowest bits."""
        found: Array = np.zeros(fields[:, :, :, 0].shape, dtype)
        for place in range(fields.shape[3]):
            found |= fields[:, :, :, place].astype(dtype) << place * self._bits
        return found

    def _shaped(self, panels: Node, x: Node) -> Node:
        flat = panels.reshape(-1, self._panels * PANEL)
        return shapes.sliced(flat, {1: slice(self._columns)}).reshape(*x.shape[:-1], self._columns)
